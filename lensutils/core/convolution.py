"""The sum of many maps' convolutions with pairs of odd kernels, by a vectorised float32 FFT.

Each transform is of `LANES` columns at once and skips the zero padding, which makes the whole
several times as fast as SciPy's. A complex vector is a tuple of its real and imaginary parts.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from lensutils.core.jit import jit
from lensutils.core.simd import LANES, Indices, broadcast_constant, load, store, transpose

Floats = NDArray[np.float32]

_PAIR = 2 * LANES  # the floats in a complex vector
_BLOCK = LANES * LANES
_inline = jit(_nrt=False, forceinline=True, fastmath=False)


class Plan(NamedTuple):
    """The constants of `convolve_maps`, for transforms of twice the maps' size."""

    roots: NDArray[np.complex64]  # exp(-2πi qn / length), by q of the first pass and by n
    positions: Indices  # the index in a transform's output of each frequency, and of 0 again
    frequencies: Indices  # the inverse permutation
    spectra: Floats  # by block of y frequencies, position in x, map, kernel of the pair, and lane


def build_plan(kernels: NDArray[np.float64]) -> Plan:
    """Transform odd `kernels` of shape (maps, 2, 2 size, 2 size), whose origin is at index 0.

    The size must be a multiple of 8, and at least `LANES`.
    """
    length = kernels.shape[-1]
    radices = [length // (length & -length) if length & (length - 1) else 2]
    exponent = (length // radices[0]).bit_length() - 1
    radices += [2] * (exponent % 2) + [4] * (exponent // 2)
    positions = np.arange(length).reshape(radices).T.ravel()
    frequencies = np.argsort(positions)
    roots = np.exp(-2j * np.pi / length * np.outer(range(radices[0]), range(length)))
    # The spectrum of an odd kernel is imaginary.
    spectra = fft.rfft2(kernels, axes=(3, 2), norm="forward").imag[..., frequencies] / 2
    spectra = np.pad(spectra, [(0, 0), (0, 0), (0, -spectra.shape[2] % LANES), (0, 0)])
    spectra = spectra.reshape(len(kernels), 2, -1, LANES, length).transpose(2, 4, 0, 1, 3)
    return Plan(
        roots.astype(np.complex64),
        _PAIR * np.append(positions, 0),
        frequencies,
        np.ascontiguousarray(spectra, np.float32),
    )


@_inline
def get_padded_width(size: int) -> int:
    """Return the row length that `convolve_maps` needs for maps with `size` rows."""
    return -(-size // _PAIR) * _PAIR


@_inline
def _load_complex(array: Floats, index: int) -> Any:
    return load(array, index), load(array, index + LANES)


@_inline
def _load_row(columns: tuple[Floats, int, int, int], row: int) -> Any:
    source, stride, imaginary_offset, row_count = columns
    if row < row_count:
        return load(source, row * stride), load(source, row * stride + imaginary_offset)
    return broadcast_constant(source, 0), broadcast_constant(source, 0)


@_inline
def _store_complex(array: Floats, index: int, z: Any) -> None:
    store(array, index, z[0])
    store(array, index + LANES, z[1])


@_inline
def _add_and_subtract(a: Any, b: Any) -> Any:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@_inline
def _add_and_subtract_rotated(a: Any, b: Any) -> Any:
    """Return a + ib and a - ib."""
    return (a[0] - b[1], a[1] + b[0]), (a[0] + b[1], a[1] - b[0])


@_inline
def _multiply(z: Any, factor: complex) -> Any:
    return z[0] * factor.real - z[1] * factor.imag, z[0] * factor.imag + z[1] * factor.real


@jit(_nrt=False, fastmath=False)
def _transform(
    source: Floats, stride: int, imaginary_offset: int, row_count: int, roots: Any, output: Floats
) -> None:
    """Write the FFT of `row_count` rows of `source`, then zeros, in the order of `positions`."""
    radix, length = roots.shape
    span = length // radix
    zero = broadcast_constant(output, 0)
    columns = source, stride, imaginary_offset, row_count
    for j in range(span if radix == 3 else 0):  # the most common radix, at half the general cost
        a = _load_row(columns, j)
        b, c = _add_and_subtract(_load_row(columns, j + span), _load_row(columns, j + 2 * span))
        real_part = a[0] - 0.5 * b[0], a[1] - 0.5 * b[1]
        z2, z1 = _add_and_subtract_rotated(real_part, (0.75**0.5 * c[0], 0.75**0.5 * c[1]))
        _store_complex(output, j * _PAIR, (a[0] + b[0], a[1] + b[1]))
        _store_complex(output, (j + span) * _PAIR, _multiply(z1, roots[1, j]))
        _store_complex(output, (j + 2 * span) * _PAIR, _multiply(z2, roots[2, j]))
    for j in range(0 if radix == 3 else span):
        for q in range(radix):
            real = zero
            imaginary = zero
            n = j
            while n < row_count:
                root = roots[np.uint64(q), np.uint64(n)]
                z = _load_row(columns, n)
                real = real + z[0] * root.real - z[1] * root.imag
                imaginary = imaginary + z[0] * root.imag + z[1] * root.real
                n += span
            _store_complex(output, (q * span + j) * _PAIR, (real, imaginary))
    if span & 0xAAAAAAAA:  # an odd power of two
        span //= 2
        for j in range(span):
            root = roots[1, j * radix]
            for i in range(j * _PAIR, length * _PAIR, 2 * span * _PAIR):
                k = i + span * _PAIR
                even, odd = _add_and_subtract(_load_complex(output, i), _load_complex(output, k))
                _store_complex(output, i, even)
                _store_complex(output, k, _multiply(odd, root))
    while span > 1:
        root_step = length // span
        span //= 4
        step = span * _PAIR
        for j in range(span):
            n = j * root_step
            factors = roots[1, n], roots[1, 2 * n], roots[1, 3 * n]
            i = j * _PAIR
            while i < length * _PAIR:
                a, b = _add_and_subtract(
                    _load_complex(output, i), _load_complex(output, i + 2 * step)
                )
                c, d = _add_and_subtract(
                    _load_complex(output, i + step), _load_complex(output, i + 3 * step)
                )
                z0, z2 = _add_and_subtract(a, c)
                z3, z1 = _add_and_subtract_rotated(b, d)
                if j:
                    z1 = _multiply(z1, factors[0])
                    z2 = _multiply(z2, factors[1])
                    z3 = _multiply(z3, factors[2])
                _store_complex(output, i, z0)
                _store_complex(output, i + step, z1)
                _store_complex(output, i + 2 * step, z2)
                _store_complex(output, i + 3 * step, z3)
                i += 4 * step


@jit(_nrt=False, fastmath=False)
def _transpose_block(blocks: Floats, index: int, target: Floats, start: int) -> None:
    transpose(blocks, index * _BLOCK, target[start:])


@jit(fastmath=False)
def convolve_maps(maps: Floats, plan: Plan) -> Floats:
    """Return the two sums of convolutions, of maps that are zero-padded to `get_padded_width`."""
    map_count, size, width = maps.shape
    roots, positions, frequencies, spectra = plan
    length = 2 * size
    block_count = len(spectra)
    plane = width * LANES
    column = (length + 1) * _PAIR
    blocks = np.empty(4 * _BLOCK, np.float32)
    modes = np.empty(map_count * column, np.float32)
    totals = np.empty(2 * column, np.float32)
    # Along y, with two strips of real columns as one complex strip.
    pixels = maps.reshape(-1)
    half = np.empty(block_count * map_count * 2 * plane, np.float32)
    for k in range(map_count):
        for x in range(0, width, _PAIR):
            _transform(pixels[k * size * width + x :], width, LANES, size, roots, modes)
            for block in range(block_count):
                for lane in range(LANES):
                    frequency = block * LANES + lane
                    z = _load_complex(modes, positions[frequency])
                    mirrored = _load_complex(modes, positions[length - frequency])
                    store(blocks, lane * LANES, z[0] + mirrored[0])
                    store(blocks, lane * LANES + _BLOCK, z[1] - mirrored[1])
                    store(blocks, lane * LANES + 2 * _BLOCK, z[1] + mirrored[1])
                    store(blocks, lane * LANES + 3 * _BLOCK, mirrored[0] - z[0])
                start = (block * map_count + k) * 2 * plane + x * LANES
                for i in range(4):
                    _transpose_block(blocks, i, half, start + i % 2 * plane + i // 2 * _BLOCK)
    # Along x and back. A second forward transform is the inverse with its output reversed.
    rows = block_count * _BLOCK
    mixed = np.empty(4 * width * block_count * LANES, np.float32)
    for block in range(block_count):
        for k in range(map_count):
            source = half[(block * map_count + k) * 2 * plane :]
            _transform(source, LANES, plane, size, roots, modes[k * column :])
        for position in range(length):
            zero = broadcast_constant(modes, 0)
            first = (zero, zero)
            second = (zero, zero)
            for k in range(map_count):
                z = _load_complex(modes, k * column + position * _PAIR)
                index = ((block * length + position) * map_count + k) * _PAIR
                a, b = _load_complex(spectra, index)
                first = (first[0] - a * z[1], first[1] + a * z[0])
                second = (second[0] - b * z[1], second[1] + b * z[0])
            _store_complex(totals, frequencies[position] * _PAIR, first)
            _store_complex(totals, frequencies[position] * _PAIR + column, second)
        for axis in range(2):
            _transform(totals[axis * column :], _PAIR, LANES, length, roots, modes)
            for x in range(0, size, LANES):
                for lane in range(LANES):
                    z = _load_complex(modes, positions[length - x - lane])
                    store(blocks, lane * LANES, z[0])
                    store(blocks, lane * LANES + _BLOCK, z[1])
                for i in range(2):
                    start = (4 * (x // LANES) + 2 * axis + i) * rows + block * _BLOCK
                    _transpose_block(blocks, i, mixed, start)
    # Back along y, with the two real results as one complex result.
    result = np.empty((2, size, width), np.float32)
    for x in range(0, size, LANES):
        for frequency in range(size + 1):
            index = 4 * (x // LANES) * rows + frequency * LANES
            first = load(mixed, index), load(mixed, index + rows)
            second = load(mixed, index + 2 * rows), load(mixed, index + 3 * rows)
            positive, negative = _add_and_subtract_rotated(first, second)
            _store_complex(totals, frequency * _PAIR, positive)
            _store_complex(totals, (length - frequency) * _PAIR, (negative[0], 0 - negative[1]))
        _transform(totals, _PAIR, LANES, length, roots, modes)
        for y in range(size):
            z = _load_complex(modes, positions[length - y])
            store(result, y * width + x, z[0])
            store(result, (size + y) * width + x, z[1])
    return result
