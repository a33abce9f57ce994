"""Meta-train ANIL with VPG. It takes the flags of `maml-analysis train`."""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("train", "--algo", "anil-vpg")
