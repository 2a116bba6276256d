"""Mock observations of a simulated halo, their fits, and the biases of those fits."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
