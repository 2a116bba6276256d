"""Task keys, the result store, the executor and the notebook runner. Independent of lensing."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
