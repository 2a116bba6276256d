"""The mass fraction in subhaloes, f_sub, as Enzi et al. define it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
