"""How well each measure's change ranks the change in behaviour.

It takes the arguments of `maml-analysis grounding`.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("grounding")
