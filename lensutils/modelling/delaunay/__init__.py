"""The source of Enzi et al.: a Delaunay mesh, with the private kernels of its evidence."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
