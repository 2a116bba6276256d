"""Part I of the book: the experiments, claims and figures of Enzi et al."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
