"""Return and success after 0..k inner steps on held-out tasks.

It takes the arguments of `maml-analysis adaptation`.
"""

from maml_analysis.cli import main

if __name__ == "__main__":
    main("adaptation")
