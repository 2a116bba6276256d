"""Dividing work into batches."""


def split_ranges(count: int, batch_size: int) -> list[tuple[int, int]]:
    """Return the (start, stop) indices of consecutive batches that cover `count` items."""
    return [(start, min(start + batch_size, count)) for start in range(0, count, batch_size)]
