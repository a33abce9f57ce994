"""Task families, one module each, behind the interface in `family`."""
