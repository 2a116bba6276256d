"""Repeating the book's computations with another seed."""

from collections.abc import Iterator
from contextlib import contextmanager

from lensutils.core.rng import get_book_seed, set_book_seed
from lensutils.core.validation import convert_integer


@contextmanager
def reseeded(seed: int) -> Iterator[None]:
    """Change every random stream and every task key. Create and use the `Project` inside.

    Parameters
    ----------
    seed : the book's seed; 0 is that of the published book.

    Returns
    -------
    A context manager that restores the previous seed on exit.
    """
    previous_seed = get_book_seed()
    set_book_seed(convert_integer("seed", seed, 0))
    try:
        yield
    finally:
        set_book_seed(previous_seed)
