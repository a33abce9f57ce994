"""Every layer of one run or checkpoint against every layer of another.

It takes the arguments of `maml-analysis between-runs`.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("between-runs")
