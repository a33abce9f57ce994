"""The run folder, its checkpoints, and importers of other tools' files."""
