"""Fitting a lens in a real image, with its lens light, its neighbours and its noise."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
