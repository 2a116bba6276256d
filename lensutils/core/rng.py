"""Random streams that depend on their purpose, and never on the order of execution."""

import hashlib
import json

import numpy as np

from lensutils.core.validation import convert_integer

_book_seed = 0


def get_book_seed() -> int:
    """Return the seed that `reseeded` mixes into every stream and task key; normally 0.

    Any cache of random draws must include it in its key.
    """
    return _book_seed


def set_book_seed(seed: int) -> None:
    """Set the book's seed for this process. Only the workflow calls this."""
    global _book_seed
    _book_seed = seed


def append_book_seed(identifier: list) -> list:
    """Return the identifier of a stream or a task, extended by the book's seed unless that is 0."""
    return [*identifier, _book_seed] if _book_seed else identifier


def convert_seed(seed: int | np.random.Generator) -> np.random.Generator:
    """Return `seed` if it is a generator, or else one that this non-negative integer seeds."""
    if isinstance(seed, np.random.Generator | np.random.SeedSequence | list | tuple | None):
        return np.random.default_rng(seed)
    return np.random.default_rng(convert_integer("seed", seed, 0))


def make_rng(seed: int, subject: str, purpose: str) -> np.random.Generator:
    """Create an independent generator for each combination of the arguments.

    Parameters
    ----------
    seed : any integer.
    subject, purpose : labels, such as a lens's name and "noise". Editing one changes the draws.

    Returns
    -------
    A PCG64 generator that gives the same draws on every machine.
    """
    identifier = json.dumps(append_book_seed([convert_integer("seed", seed), subject, purpose]))
    digest = hashlib.sha256(identifier.encode()).digest()
    words = np.frombuffer(digest[::-1], "<u4")  # NumPy's form of the digest as one integer
    return np.random.Generator(np.random.PCG64(words if words[-1] else int.from_bytes(digest)))
