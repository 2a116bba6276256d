"""Networks, their training, and the two estimators of Filipp et al."""

import os

import lazy_loader

# Only this package uses JAX, which would otherwise reserve 75% of a GPU in each process.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
