"""Estimates, and the claims that they allow: numbers in, and numbers out.

`__init__.pyi` lists the names. They load on first use, so that `--help` does not wait for pandas.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
