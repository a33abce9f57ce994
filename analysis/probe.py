"""How well a linear model reads the task from each adapted layer.

It takes the arguments of `maml-analysis probe`.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("probe")
