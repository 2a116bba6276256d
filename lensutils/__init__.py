"""Systematic errors in strong gravitational lensing."""

import lazy_loader

__version__ = "0.3.0"

# Names are imported on first use, since Numba and SciPy take a second to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
