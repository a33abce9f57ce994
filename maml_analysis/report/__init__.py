"""From tables to figures, text, LaTeX and HTML. Tables carry `method` and `seed` columns."""
