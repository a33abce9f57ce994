"""How representations and the gain of adapting change over the checkpoints.

It takes the arguments of `maml-analysis through-training`.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("through-training")
