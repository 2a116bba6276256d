"""Each quantitative claim of the papers, with our measurement and a computed verdict."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
