"""Which layers earn the gain of adapting.

It takes the arguments of `maml-analysis attribution`.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("attribution")
