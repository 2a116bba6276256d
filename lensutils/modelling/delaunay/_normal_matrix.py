r"""The normal matrix $F = L^T W L$, where $W = P^T N^{-1} P$ couples pixels through the PSF.

$W$ does not depend on the lens, so it is tabulated once. The image is divided into tiles of `LANES`
pixels, so that one vector holds a pixel's coupling to a whole tile. Only couplings to the same
and later tiles are stored, as $W = V + V^T$.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lensutils.core.jit import jit
from lensutils.core.simd import (
    LANES,
    Indices,
    add_product,
    allocate_aligned,
    any_nonzero,
    broadcast,
    broadcast_constant,
    load,
    prefetch,
    store,
    transpose,
)
from lensutils.modelling.delaunay._cholesky import Panels
from lensutils.modelling.delaunay._regularisation import group_by_key
from lensutils.physics.lens import Array

_TILE_WIDTH = 4
_TILE_HEIGHT = LANES // _TILE_WIDTH
_BLOCK_SIZE = LANES * LANES
_PREFETCH_DISTANCE = 6  # in loop iterations


class Tiling(NamedTuple):
    """The used pixels, listed tile by tile."""

    rows: Indices
    columns: Indices
    tile_starts: Indices  # tile t holds the pixels from tile_starts[t] to tile_starts[t + 1]
    lanes: Indices  # each pixel's index in its tile
    tile_map: Indices  # the index of each tile of the image, or -1 where it has no used pixel

    @classmethod
    def from_mask(cls, mask: NDArray[np.bool_]) -> "Tiling":
        """List the pixels where `mask` is true."""
        rows, columns = np.nonzero(mask)
        tile_map = np.full((rows.max() // _TILE_HEIGHT + 1, columns.max() // _TILE_WIDTH + 1), -1)
        tiles = rows // _TILE_HEIGHT * tile_map.shape[1] + columns // _TILE_WIDTH
        order = np.argsort(tiles, kind="stable")
        used_tiles, starts = np.unique(tiles[order], return_index=True)
        tile_map.flat[used_tiles] = np.arange(used_tiles.size)
        lanes = rows % _TILE_HEIGHT * _TILE_WIDTH + columns % _TILE_WIDTH
        return cls(
            rows[order], columns[order], np.append(starts, rows.size), lanes[order], tile_map
        )


class Couplings(NamedTuple):
    """$V$ and scratch space, in one precision."""

    starts: Indices  # pixel p's entries run from starts[p] to starts[p + 1]
    tiles: NDArray[np.int32]
    values: Panels
    scratch: Panels  # zero between calls

    @classmethod
    def from_psf(cls, tiling: Tiling, weight: Array, psf: Array, dtype: DTypeLike) -> "Couplings":
        """Tabulate $V$. `weight` is the inverse variance, and zero where a pixel is not used."""
        starts, tiles = _find_coupled_tiles(tiling, psf.shape)
        values = allocate_aligned(tiles.size * LANES, dtype)
        padded = np.pad(weight, [(size // 2, size // 2 + _TILE_WIDTH) for size in psf.shape])
        _fill_couplings(tiling, starts, tiles, padded, psf, values)
        scratch = allocate_aligned(tiling.tile_starts.size * _BLOCK_SIZE, dtype)
        return cls(starts, tiles, values, scratch)


@jit()
def _find_coupled_tiles(tiling: Tiling, psf_shape: tuple[int, int]) -> tuple[Indices, NDArray]:
    height, width = psf_shape
    starts = np.zeros(tiling.rows.size + 1, np.intp)
    tiles = []
    for pixel in range(tiling.rows.size):
        row = tiling.rows[pixel]
        column = tiling.columns[pixel]
        pixel_tile = tiling.tile_map[row // _TILE_HEIGHT, column // _TILE_WIDTH]
        row_stop = (row + height - 1) // _TILE_HEIGHT + 1
        column_start = max(column - width + 1, 0) // _TILE_WIDTH
        column_stop = (column + width - 1) // _TILE_WIDTH + 1
        for tile in tiling.tile_map[row // _TILE_HEIGHT : row_stop, column_start:column_stop].flat:
            if tile >= pixel_tile:
                tiles.append(np.int32(tile))
        starts[pixel + 1] = len(tiles)
    return starts, np.array(tiles)


@jit(fastmath={"contract"})
def _fill_couplings(
    tiling: Tiling, starts: Indices, tiles: NDArray, weight: Array, psf: Array, values: Panels
) -> None:
    height, width = psf.shape
    flipped = psf[::-1, ::-1].copy()
    overlap = np.empty((2 * height - 1, 2 * width - 1))
    for pixel in range(tiling.rows.size):
        row = tiling.rows[pixel]
        column = tiling.columns[pixel]
        overlap[:] = 0
        for i in range(height):
            for j in range(width):
                weighted_psf = psf[i, j] * weight[row + i, column + j]
                for k in range(max(0, height - _TILE_HEIGHT - i), height if weighted_psf else 0):
                    overlap_row = overlap[i + k, j:]
                    for m in range(width):
                        overlap_row[m] += weighted_psf * flipped[k, m]
        for entry in range(starts[pixel], starts[pixel + 1]):
            fraction = 0.5 if entry == starts[pixel] else 1.0  # the first tile contains the pixel
            tile = tiles[entry]
            for neighbour in range(tiling.tile_starts[tile], tiling.tile_starts[tile + 1]):
                row_offset = tiling.rows[neighbour] - row
                column_offset = tiling.columns[neighbour] - column
                if abs(row_offset) < height and abs(column_offset) < width:
                    value = overlap[row_offset + height - 1, column_offset + width - 1]
                    values[entry * LANES + tiling.lanes[neighbour]] = fraction * value


@jit()
def sort_into_strips(x: Array, y: Array) -> Indices:
    """Order vertices in strips, so that each group of `LANES` is spatially compact."""
    order = np.argsort(x)
    strip_size = LANES * max(1, round((x.size / LANES) ** 0.5))
    for start in range(0, x.size, strip_size):
        strip = order[start : start + strip_size]
        strip[:] = strip[np.argsort(y[strip])]
    return order


@jit()
def fill_normal_matrix(
    vertices: Indices,
    weights: Array,
    tiling: Tiling,
    couplings: Couplings,
    panels: Panels,
    size: int,
) -> Indices:
    """Write $F$ into `panels`, and return the first row of each panel."""
    starts, tiles, values, scratch = couplings
    tile_starts = tiling.tile_starts
    lanes = tiling.lanes
    vertex = vertices.ravel()
    weight = weights.ravel().astype(panels.dtype)
    order, panel_starts = group_by_key(vertex // LANES, size // LANES)
    is_dirty = np.zeros(tile_starts.size - 1, np.bool_)
    zero = broadcast_constant(panels, 0)
    transposed = scratch[-_BLOCK_SIZE:]
    for panel in range(size // LANES):
        # V times this panel's columns of L: a block for each tile, with a row for each vertex.
        i = panel_starts[panel]
        while i < panel_starts[panel + 1]:
            # One pass over a pixel's couplings serves all of its vertices in this panel.
            pixel = order[i] // 3
            count = 1
            while i + count < panel_starts[panel + 1] and order[i + count] // 3 == pixel:
                count += 1
            first, second, third = order[i], order[i + count // 2], order[i + count - 1]
            row_1, weight_1 = vertex[first] % LANES * LANES, broadcast(weight, first)
            row_2, weight_2 = vertex[second] % LANES * LANES, broadcast(weight, second)
            row_3, weight_3 = vertex[third] % LANES * LANES, broadcast(weight, third)
            # V exceeds the cache, and the hardware prefetcher cannot predict the next pixel.
            prefetch_pixel = order[min(i + _PREFETCH_DISTANCE, order.size - 1)] // 3
            prefetch_offset = starts[prefetch_pixel] - starts[pixel]
            for entry in range(starts[pixel], starts[pixel + 1]):
                prefetch(values, (entry + prefetch_offset) * LANES)
                tile = tiles[np.uintp(entry)]
                is_dirty[np.uint32(tile)] = True
                block = tile * _BLOCK_SIZE
                coupling = load(values, entry * LANES)
                total = add_product(load(scratch, block + row_1), weight_1, coupling)
                store(scratch, block + row_1, total)
                if count > 1:
                    total = add_product(load(scratch, block + row_2), weight_2, coupling)
                    store(scratch, block + row_2, total)
                if count > 2:
                    total = add_product(load(scratch, block + row_3), weight_3, coupling)
                    store(scratch, block + row_3, total)
            i += count
        base = panel * size * LANES
        for row in range(size):
            store(panels, base + row * LANES, zero)
        # Then Lᵀ times that, with the blocks transposed to have a row for each pixel.
        for tile in np.flatnonzero(is_dirty):
            is_dirty[tile] = False
            transpose(scratch, tile * _BLOCK_SIZE, transposed)
            for row in range(LANES):
                store(scratch, tile * _BLOCK_SIZE + row * LANES, zero)
            for pixel in range(tile_starts[tile], tile_starts[tile + 1]):
                coupled = load(transposed, lanes[np.uintp(pixel)] * LANES)
                for k in range(3):
                    offset = base + vertex[np.uintp(3 * pixel + k)] * LANES
                    multiplier = broadcast(weight, 3 * pixel + k)
                    store(panels, offset, add_product(load(panels, offset), coupled, multiplier))
    return _add_transpose(panels, size, transposed)


@jit()
def _add_transpose(panels: Panels, size: int, block: Panels) -> Indices:
    """Add the lower triangle to the upper, through scratch `block`; return the first rows."""
    first_rows = np.arange(0, size, LANES)
    one = broadcast_constant(panels, 1)
    for panel in range(first_rows.size):
        for block_row in range(panel, -1, -1):
            transpose(panels, (block_row * size + panel * LANES) * LANES, block)
            upper = (panel * size + block_row * LANES) * LANES
            for i in range(LANES):
                total = add_product(load(panels, upper + i * LANES), one, load(block, i * LANES))
                store(panels, upper + i * LANES, total)
                first_rows[panel] = block_row * LANES if any_nonzero(total) else first_rows[panel]
    return first_rows
