"""Arrays in, numbers out: no simulator and no files."""
