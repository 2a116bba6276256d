"""The linear map from surface brightness along rays to PSF-convolved pixels."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from lensutils.core.jit import jit
from lensutils.core.simd import LANES, Indices, add_product, broadcast, load, store
from lensutils.imaging.kernels import bin_kernel, estimate_kernel_size
from lensutils.imaging.observation import Observation
from lensutils.imaging.psf import Psf
from lensutils.physics.lens import Array, Lens
from lensutils.physics.light import Light

_MIN_PSF_SIZE = 15  # pixels; the source and the lens light absorb the PSF beyond the cropped size
_TILE_SHAPE = 8, 8  # rows and columns
MIN_RAY_VALUE = 1e-12  # in σ; smaller values are skipped, because subnormal floats are very slow


@dataclass(frozen=True, eq=False)
class ScalablePsf:
    """The input's PSF `kernel`, for data whose pixels are `bin_factor` times as wide."""

    kernel: Array
    bin_factor: int = 1

    def make_kernel(self, width: float) -> Array:
        """Return the kernel stretched about its centre by the factor `width`, then binned."""
        offset = (np.array(self.kernel.shape) - 1) / 2 * (1 - 1 / width)
        kernel = ndimage.affine_transform(
            self.kernel, np.eye(2) / width, offset, mode="grid-constant"
        )
        return bin_kernel(kernel / kernel.sum(), self.bin_factor)


def replace_psf(observation: Observation, kernel: Array) -> Observation:
    """Return `observation` with `kernel` as its PSF."""
    image = np.where(observation.bad, np.nan, observation.image)
    arguments = observation.sigma, kernel, observation.pixel_scale, observation.mask
    return Observation(image, *arguments, centre=observation.centre)


class Tiling(NamedTuple):
    """The used pixels, grouped into rectangular tiles.

    Tile t holds the used pixels `order[starts[t]:starts[t + 1]]`. Row p of `reached` lists the
    tiles that the stamp of ray pixel p may overlap, followed by −1.
    """

    order: Indices
    starts: Indices
    reached: Indices


class PsfOperator:
    """Rays (`x`, `y`), 1 or 2² in each pixel, and their convolution onto the used pixels.

    `data` holds the used pixels of `observation`, in units of their noise. The rays of each pixel
    add `stamps`, one for each subpixel position, to a padded buffer at the index in `corners`.
    """

    def __init__(self, observation: Observation, oversampling: int = 2) -> None:
        self.observation = observation
        self._oversampling = oversampling
        psf_size = max(_MIN_PSF_SIZE, estimate_kernel_size(observation.psf))
        self._margin = psf_size + LANES
        kernel = Psf(observation.psf).sample_kernel(oversampling)
        height, width = (min(n // oversampling, psf_size) for n in kernel.shape)
        self._stamp_shape = height, width
        self.stamps = self._split_kernel(kernel)

        padded = np.pad(observation.mask, self._margin)
        distance = ndimage.distance_transform_edt(~padded)
        rows, columns = np.nonzero(distance <= max(height, width) // 2)
        subpixels = np.indices((oversampling, oversampling)).reshape(2, -1, 1)
        row_offsets, column_offsets = (subpixels + 0.5) / oversampling - 0.5 - self._margin
        x_min, y_min = (axis[0, 0] for axis in observation.grid)
        self.x = (x_min + observation.pixel_scale * (columns + column_offsets)).ravel()
        self.y = (y_min + observation.pixel_scale * (rows + row_offsets)).ravel()
        self._ray_pixels = np.tile(rows * padded.shape[1] + columns, oversampling**2)
        self.corners = (rows - height // 2) * padded.shape[1] + columns - width // 2
        self.padded_shape = padded.shape
        self.used_pixels = np.flatnonzero(padded)
        self.weights = observation.pixel_scale**2 / observation.sigma[observation.mask]
        self.data = (observation.image / observation.sigma)[observation.mask]

    def __call__(self, brightness: Array) -> Array:
        """Return the used pixels, in units of their noise, for each row of `brightness`."""
        values = np.ascontiguousarray(brightness, float).reshape(-1, self.x.size)
        layout = self.corners, self.stamps, self.padded_shape, self.used_pixels
        # Stamps are summed in float32, whose range the image's unit could exceed.
        unit = self.weights.mean()
        return _convolve_rays(values, unit, *layout, self.weights / unit)

    @cached_property
    def tiling(self) -> Tiling:
        row_stride = self.padded_shape[1]
        tile_shape = np.array(_TILE_SHAPE)[:, None]
        rows, columns = np.divmod(self.used_pixels, row_stride) // tile_shape
        keys, tiles = np.unique(rows * row_stride + columns, return_inverse=True)
        lookup = np.full(self.padded_shape, -1)
        lookup.flat[keys] = np.arange(keys.size)
        corners = np.array(np.divmod(self.corners, row_stride))
        first = corners // tile_shape
        last = (corners + np.array(self._stamp_shape)[:, None] - 1) // tile_shape
        reached = [
            np.where((tile <= last).all(axis=0), lookup[tuple(tile)], -1)
            for offset in np.ndindex(*(last - first).max(axis=1) + 1)
            for tile in [first + np.array(offset)[:, None]]
        ]
        starts = np.r_[0, np.bincount(tiles).cumsum()]
        return Tiling(tiles.argsort(kind="stable"), starts, -np.sort(-np.column_stack(reached)))

    def with_kernel(self, kernel: Array) -> "PsfOperator":
        """Return a copy with the same rays that convolves with `kernel`, of the PSF's shape."""
        self.tiling  # noqa: B018 (the copies share it)
        operator = copy(self)
        operator.stamps = self._split_kernel(Psf(kernel).sample_kernel(self._oversampling))
        return operator

    def render_brightness(self, brightness: Array) -> Array:
        """Return the image of one `brightness` along the rays, in the observation's unit."""
        return self.observation.sigma * self.to_image(self(brightness)[0])

    def render_light(self, light: Light) -> Array:
        """Return the image of unlensed `light`, in the observation's unit."""
        return self.render_brightness(light.brightness(self.x, self.y))

    def render_arcs(self, lens: Lens, source: Light) -> Array:
        """Return the image of the lensed `source`, in the observation's unit."""
        return self.render_brightness(source.brightness(*lens.trace(self.x, self.y)))

    def sample_at_rays(self, image: np.ndarray) -> np.ndarray:
        """Return the value of `image` in the pixel that contains each ray."""
        return np.pad(image, self._margin).flat[self._ray_pixels]

    def to_image(self, values: Array) -> Array:
        """Return an image for each row of `values` on the used pixels; others are zero."""
        image = np.zeros(values.shape[:-1] + self.observation.mask.shape)
        image[..., self.observation.mask] = values
        return image

    def _split_kernel(self, kernel: Array) -> np.ndarray:
        """Return a stamp for each subpixel position, with rows padded to whole SIMD vectors."""
        factor = self._oversampling
        height, width = self._stamp_shape
        top, left = (np.array(kernel.shape) - (factor * height, factor * width)) // 2
        kernel = kernel[top : top + factor * height, left : left + factor * width]
        stamps = np.zeros((factor**2, height, width + -width % LANES), np.float32)
        phases = kernel.reshape(height, factor, width, factor)[:, ::-1, :, ::-1] / kernel.sum()
        stamps[..., :width] = phases.transpose(1, 3, 0, 2).reshape(-1, height, width)
        return stamps


@jit(nogil=True, fastmath=False, inline="always")
def add_stamps(
    buffer: np.ndarray, corner: int, row_stride: int, stamps: np.ndarray, values: np.ndarray, i: int
) -> None:
    """Add the 1 or 4 `stamps` of one pixel to `buffer`, with the weights `values[i:i + 4]`."""
    phase_count, height, width = stamps.shape
    size = height * width
    first = broadcast(values, i)
    second = broadcast(values, i + 1)
    third = broadcast(values, i + 2)
    fourth = broadcast(values, i + 3)
    for column in range(0, width, LANES):
        target = corner + column
        for source in range(column, size, width):
            total = add_product(load(buffer, target), load(stamps, source), first)
            if phase_count > 1:
                total = add_product(total, load(stamps, source + size), second)
                total = add_product(total, load(stamps, source + 2 * size), third)
                total = add_product(total, load(stamps, source + 3 * size), fourth)
            store(buffer, target, total)
            target += row_stride


@jit(nogil=True, fastmath=False)
def _convolve_rays(
    brightness: Array,
    unit: float,
    corners: Indices,
    stamps: np.ndarray,
    padded_shape: tuple[int, int],
    used_pixels: Indices,
    weights: Array,
) -> Array:
    row_count, row_stride = padded_shape
    images = np.empty((len(brightness), used_pixels.size))
    values = np.zeros(4, np.float32)
    for image in range(len(images)):
        buffer = np.zeros(row_count * row_stride, np.float32)
        for pixel in range(corners.size):
            is_empty = True
            for phase in range(len(stamps)):
                value = unit * brightness[image, phase * corners.size + pixel]
                is_small = abs(value) < MIN_RAY_VALUE
                values[phase] = 0.0 if is_small else value
                is_empty &= is_small
            if not is_empty:
                add_stamps(buffer, corners[pixel], row_stride, stamps, values, 0)
        for pixel in range(used_pixels.size):
            images[image, pixel] = buffer[np.uintp(used_pixels[pixel])] * weights[pixel]
    return images
