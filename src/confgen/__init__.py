"""Conformal generation: one calibrated threshold, so that what a model returns is admissible."""

import lazy_loader

__version__ = "0.3.0"

# The names in __init__.pyi are imported on first use, so that `confgen --help` is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
