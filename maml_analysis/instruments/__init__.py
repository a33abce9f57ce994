"""What analyses are built from: the policy under study, its layers, and the controls.

`__init__.pyi` lists the names. They load on first use, so that `--help` does not wait for PyTorch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
