"""Rendering the noise-free image of a lensed source."""

from collections.abc import Callable

import numpy as np
from scipy.fft import irfft2, next_fast_len, rfft2

from lensutils.core.validation import check_type, convert_integer, convert_positive
from lensutils.errors import InputError
from lensutils.imaging.observation import make_pixel_grid
from lensutils.imaging.psf import Psf
from lensutils.physics.lens import Array, Lens
from lensutils.physics.light import Light

# A cell with a larger fraction of the total flux is subdivided, which integrates a cusp to 1%.
_MAX_FLUX_FRACTION = 1e-3
_MAX_SUBDIVISIONS = 20


def render(
    lens: Lens | None,
    source: Light,
    shape: tuple[int, int],
    pixel_scale: float,
    psf: Psf | None,
    oversampling: int = 4,
) -> Array:
    r"""Compute the noise-free image $\int_\mathrm{pixel} p * I(\theta - \alpha(\theta))$.

    Rays are traced on a finer grid, which extends as far beyond the image as the PSF does.
    The PSF includes the pixel's area, so one convolution both blurs and bins.

    Parameters
    ----------
    lens : the deflector; None gives the unlensed source.
    source : the brightness, in flux per arcsec².
    shape : the numbers of rows and columns.
    pixel_scale : the width of a pixel, in arcsec.
    psf : the effective PSF; None only integrates over the pixels.
    oversampling : the number of rays per pixel along each axis.

    Returns
    -------
    The flux in each pixel.
    """
    if lens is not None:
        check_type("lens", lens, Lens)
    check_type("source", source, Light)
    if np.shape(shape) != (2,):
        raise InputError(f"`shape` must be the numbers of rows and columns, got {shape}.")
    sizes = [convert_integer("shape", size, 1) for size in shape]
    pixel_scale = convert_positive("pixel_scale", pixel_scale, "arcsec")
    oversampling = convert_integer("oversampling", oversampling, 1)
    if psf is None:
        kernel = np.full((oversampling, oversampling), 1 / oversampling**2)
    else:
        check_type("psf", psf, Psf)
        kernel = psf.sample_kernel(oversampling)
    ray_shape = [(size - 1) * oversampling + padding for size, padding in zip(sizes, kernel.shape)]

    def compute_brightness(x: Array, y: Array) -> Array:
        return source.brightness(x, y) if lens is None else source.brightness(*lens.trace(x, y))

    flux = _integrate_cells(compute_brightness, tuple(ray_shape), pixel_scale / oversampling)
    if count := np.count_nonzero(~np.isfinite(flux)):
        raise InputError(f"The lensed `source` is not finite in {count} of {flux.size} cells.")
    fft_shape = [next_fast_len(size, real=True) for size in ray_shape]
    blurred = irfft2(rfft2(flux, fft_shape) * rfft2(kernel, fft_shape), fft_shape)
    rows, columns = (
        slice(padding - 1, size, oversampling) for size, padding in zip(ray_shape, kernel.shape)
    )
    return oversampling**2 * blurred[rows, columns]


def _integrate_cells(
    compute_brightness: Callable[[Array, Array], Array], shape: tuple[int, ...], cell_width: float
) -> Array:
    """Return each cell's flux by the midpoint rule, dividing bright cells 3 × 3 recursively."""
    # The offset keeps rays off a singular centre, where the deflection has no direction.
    x, y = (axis.ravel() + 1e-9 * cell_width for axis in make_pixel_grid(shape, cell_width))
    flux = compute_brightness(x, y) * cell_width**2
    width = np.full(x.size, cell_width)
    cell_index = np.arange(x.size)
    offset_x, offset_y = make_pixel_grid((3, 3), 1 / 3)
    for _ in range(_MAX_SUBDIVISIONS):
        split = np.abs(flux) > _MAX_FLUX_FRACTION * np.abs(flux).sum()
        if not split.any():
            break
        child_width = np.repeat(width[split] / 3, 9)
        child_x = (x[split, None] + np.outer(width[split], offset_x)).ravel()
        child_y = (y[split, None] + np.outer(width[split], offset_y)).ravel()
        child_flux = compute_brightness(child_x, child_y) * child_width**2
        x = np.concatenate([x[~split], child_x])
        y = np.concatenate([y[~split], child_y])
        flux = np.concatenate([flux[~split], child_flux])
        width = np.concatenate([width[~split], child_width])
        cell_index = np.concatenate([cell_index[~split], np.repeat(cell_index[split], 9)])
    return np.bincount(cell_index, flux).reshape(shape).astype(float)
