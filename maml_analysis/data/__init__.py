"""Labelled samples, from the user's files to classes in three splits. It knows nothing of tasks."""
