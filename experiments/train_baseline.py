"""Make a baseline: --algo untrained, multitask-{vpg,ppo,trpo} or oracle-{vpg,ppo,trpo}.

It takes the flags of `maml-analysis train`, and trains multitask-trpo unless told otherwise.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("train", algo="multitask-trpo")
