"""The validated settings. A field's docstring is its `--help` text."""
