"""Separable linear maps of images, by a matrix whose nonzero entries lie near its diagonal."""

import numpy as np
from numpy.typing import NDArray

from lensutils.core.jit import jit
from lensutils.core.simd import LANES, Indices, broadcast_constant, load, store

Floats = NDArray[np.float32]

_TILE_HEIGHT = 4
_TILE_WIDTH = 2 * LANES


class BandedMatrix:
    """A float32 matrix, less its tiny entries, whose products would be slow denormal numbers."""

    def __init__(self, values: np.ndarray) -> None:
        is_kept = np.abs(values) > 1e-9
        self.matrix = np.ascontiguousarray(np.where(is_kept, values, 0), np.float32)
        self._transposed = self.matrix.T.copy()
        # The range of the nonzero entries in the tile that starts at each row.
        columns = [
            [np.flatnonzero(is_kept[i : i + count].any(axis=0)) for i in range(len(values))]
            for count in (_TILE_WIDTH, _TILE_HEIGHT)
        ]
        self._bands = np.array(
            [[(c[0], c[-1] + 1) if c.size else (0, 0) for c in part] for part in columns], np.intp
        )

    def transform(self, images: np.ndarray) -> np.ndarray:
        """Return `matrix @ images @ matrix.T`."""
        size, inner_size = self.matrix.shape
        is_tiled = size >= _TILE_WIDTH and inner_size >= _TILE_HEIGHT
        if not (is_tiled and images.dtype == np.float32 and images.shape[-2:] == (inner_size,) * 2):
            return self.matrix @ images @ self._transposed
        stack = np.ascontiguousarray(images).reshape(-1, inner_size, inner_size)
        result = _transform_stack(self.matrix, self._transposed, self._bands, stack)
        return result.reshape(*images.shape[:-2], size, size)


@jit(fastmath=False)
def _transform_stack(matrix: Floats, transposed: Floats, bands: Indices, stack: Floats) -> Floats:
    size, inner_size = matrix.shape
    partial = np.empty((inner_size, size), np.float32)
    result = np.empty((len(stack), size, size), np.float32)
    for index in range(len(stack)):
        _multiply(stack[index], transposed, bands, np.intp(0), partial)
        _multiply(matrix, partial, bands, np.intp(1), result[index])
    return result


@jit(_nrt=False, fastmath=False)
def _multiply(
    left: Floats, right: Floats, bands: Indices, is_left_banded: int, output: Floats
) -> None:
    """Multiply in tiles that stay in registers. The last two tiles of an axis may overlap."""
    height, width = output.shape
    for column in range(0, width, _TILE_WIDTH):
        j = min(column, width - _TILE_WIDTH)
        for row in range(0, height, _TILE_HEIGHT):
            i = np.uint64(min(row, height - _TILE_HEIGHT))
            start, stop = bands[1, i] if is_left_banded else bands[0, j]
            zeros = broadcast_constant(output, 0), broadcast_constant(output, 0)
            a = b = c = d = zeros
            for k in range(np.uint64(start), np.uint64(stop)):
                values = load(right, k * width + j), load(right, k * width + j + LANES)
                a = _add_scaled(a, left[i, k], values)
                b = _add_scaled(b, left[i + np.uint64(1), k], values)
                c = _add_scaled(c, left[i + np.uint64(2), k], values)
                d = _add_scaled(d, left[i + np.uint64(3), k], values)
            for offset, total in enumerate((a, b, c, d)):
                store(output, (i + offset) * width + j, total[0])
                store(output, (i + offset) * width + j + LANES, total[1])


@jit(forceinline=True, fastmath=False)
def _add_scaled(total: tuple, factor: float, values: tuple) -> tuple:
    return total[0] + factor * values[0], total[1] + factor * values[1]
