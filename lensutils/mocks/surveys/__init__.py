"""The two simulators of Filipp et al., and the shifts that test their estimators."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
