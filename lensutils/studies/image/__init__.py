"""The inspection and the fit of a user's image, with their reports, files and figures."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
