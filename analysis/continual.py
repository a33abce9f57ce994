"""Adapt to tasks in sequence, and score all of them after each.

It takes the arguments of `maml-analysis continual`.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("continual")
