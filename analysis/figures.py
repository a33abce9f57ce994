"""Redraw figures, summary tables and reports from stored tables.

It takes the arguments of `maml-analysis figures`.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("figures")
