"""Pipelines that the commands run on users' files, with their reports, exports and figures."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
