"""How each layer's representation changes with each inner step, beside three controls.

It takes the arguments of `maml-analysis rep-change`.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("rep-change")
