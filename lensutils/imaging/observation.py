"""An image with its noise, PSF, pixel scale and mask."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import map_coordinates

from lensutils.core.validation import convert_array, convert_integer, convert_positive, get_unit
from lensutils.errors import InputError
from lensutils.imaging.kernels import bin_kernel, centre_kernel, normalise_kernel
from lensutils.physics.lens import Array, as_points, make_pixel_centres


def make_pixel_grid(shape: tuple[int, ...], pixel_scale: float) -> tuple[Array, Array]:
    """Compute the coordinates of an image's pixel centres.

    Parameters
    ----------
    shape : the numbers of rows and columns.
    pixel_scale : the width of a pixel, in arcsec.

    Returns
    -------
    x (along columns) and y (along rows) of each pixel, in arcsec from the array's centre.
    """
    pixel_scale = convert_positive("pixel_scale", pixel_scale, "arcsec")
    y, x = (make_pixel_centres(size, pixel_scale) for size in shape)
    x, y = np.meshgrid(x, y)
    return x, y


def reshape_to_blocks(image: NDArray, factor: int) -> NDArray:
    """Return a 4-D array whose axes 1 and 3 run over each block of `factor` × `factor` pixels."""
    return image.reshape(len(image) // factor, factor, -1, factor)


def find_bad_pixels(image: Array, sigma: Array | None) -> NDArray[np.bool_]:
    """Return true where `image` is not finite, or `sigma` is not finite and positive."""
    return ~(np.isfinite(image) & (True if sigma is None else np.isfinite(sigma) & (sigma > 0)))


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Observation:
    """An image with everything that a fit needs to know about it. Its arrays are read-only.

    The attribute `bad` is true where a value is not finite, or its sigma is not finite and
    positive. Such a pixel is masked, and then holds zero with the median sigma.

    Parameters
    ----------
    image : the flux in each pixel, in any unit.
    sigma : the 1σ noise, in the unit of `image`; one number, or one for each pixel.
    psf : the kernel on the image's pixels. It is normalised; if a dimension is even, it has no
        central pixel and is also resampled about its centroid.
    pixel_scale : the width of a pixel, in arcsec.
    mask : true where a pixel is used; by default everywhere.
    centre : x and y of the array's centre, in arcsec. Only `binned` changes it.
    """

    image: Array
    sigma: Array
    psf: Array
    pixel_scale: float
    mask: NDArray[np.bool_]
    bad: NDArray[np.bool_]
    centre: tuple[float, float]

    def __init__(
        self,
        image: ArrayLike,
        sigma: ArrayLike,
        psf: ArrayLike,
        pixel_scale: float,
        mask: ArrayLike | None = None,
        *,
        centre: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        unit = get_unit(image, sigma)
        image = convert_array("image", image, unit, finite=False)
        sigma = convert_array("sigma", sigma, unit, finite=False)
        if image.ndim != 2:
            raise InputError(f"`image` must be 2-D, got shape {image.shape}.")
        pixel_scale = convert_positive("pixel_scale", pixel_scale, "arcsec")
        if (position := convert_array("centre", centre, "arcsec")).shape != (2,):
            raise InputError(f"`centre` must be (x, y), got shape {position.shape}.")
        sigma = np.full(image.shape, sigma) if sigma.ndim == 0 else sigma
        mask = np.ones(image.shape) if mask is None else mask
        mask = convert_array("mask", mask, finite=False) > 0
        check_image_shape(image.shape, sigma=sigma, mask=mask)
        bad = find_bad_pixels(image, sigma)
        if not (mask & ~bad).any():
            raise InputError(
                f"No pixel is usable: `mask` selects {mask.sum()} (true means used), "
                f"and {bad.sum()} have a NaN or a sigma that is not finite and positive."
            )
        psf = normalise_kernel(convert_array("psf", psf, get_unit(psf), finite=False))
        arrays = {
            "image": np.where(bad, 0.0, image),
            "sigma": np.where(bad, np.median(sigma[~bad]), sigma),
            "psf": psf if psf.size % 2 else centre_kernel(psf),
            "mask": mask & ~bad,
            "bad": bad,
        }
        for name, array in arrays.items():
            vars(self)[name] = np.ascontiguousarray(array)
            vars(self)[name].flags.writeable = False
        vars(self).update(pixel_scale=pixel_scale, centre=tuple(position.tolist()))

    @property
    def bad_pixels(self) -> int:
        """The number of bad pixels in the whole image."""
        return int(self.bad.sum())

    @property
    def grid(self) -> tuple[Array, Array]:
        """x and y of each pixel, in arcsec."""
        x, y = make_pixel_grid(self.image.shape, self.pixel_scale)
        centre_x, centre_y = self.centre
        return x + centre_x, y + centre_y

    def values_at(self, image: NDArray, x: Array, y: Array) -> NDArray:
        """Sample an array by nearest-neighbour interpolation.

        Parameters
        ----------
        image : any array on this observation's pixels.
        x, y : the positions, in arcsec.

        Returns
        -------
        The value at each position; zero outside the array.
        """
        check_image_shape(self.image.shape, image=np.asarray(image))
        x, y = as_points(x, y)
        left, bottom = (axis[0, 0] for axis in self.grid)
        indices = np.array([y - bottom, x - left]) / self.pixel_scale
        return map_coordinates(image, indices, order=0, mode="grid-constant")

    def with_mask(self, mask: ArrayLike | None) -> "Observation":
        """Replace the mask.

        Parameters
        ----------
        mask : true where a pixel is used; None uses all.

        Returns
        -------
        A new observation, in which bad pixels remain masked.
        """
        image = np.where(self.bad, np.nan, self.image)
        return Observation(image, self.sigma, self.psf, self.pixel_scale, mask, centre=self.centre)

    def with_data(self, image: Array, sigma: Array) -> "Observation":
        """Replace the pixel values.

        Parameters
        ----------
        image, sigma : the flux and its 1σ noise, on the same pixels.

        Returns
        -------
        A new observation, in which bad pixels remain masked.
        """
        check_image_shape(self.image.shape, image=np.asarray(image))
        image = np.where(self.bad, np.nan, image)
        return Observation(image, sigma, self.psf, self.pixel_scale, self.mask, centre=self.centre)

    def around(self, row: int, column: int, reach: int) -> "Observation":
        """Cut out a square of 2 × `reach` + 1 pixels along each axis.

        Parameters
        ----------
        row, column : the indices of its central pixel, which becomes the origin.
        reach : its half-width, in pixels.

        Returns
        -------
        A new observation, in which pixels beyond this image's edge are bad.
        """
        height, width = self.image.shape
        row = convert_integer("row", row, 0, height - 1)
        column = convert_integer("column", column, 0, width - 1)
        reach = convert_integer("reach", reach, 0)
        region = np.s_[row : row + 2 * reach + 1, column : column + 2 * reach + 1]
        image = np.pad(self.image, reach)[region]
        sigma = np.pad(np.where(self.bad, 0, self.sigma), reach)[region]
        mask = np.pad(self.mask, reach)[region]
        return Observation(image, sigma, self.psf, self.pixel_scale, mask)

    def binned(self, factor: int) -> "Observation":
        """Sum square blocks of pixels, preserving sky positions.

        Remaining rows and columns are cut from both edges. An odd number of them moves `centre` by
        half an original pixel: splitting pixels instead would correlate the noise.

        Parameters
        ----------
        factor : the width of a block, in pixels.

        Returns
        -------
        A new observation, in which a block is used only if all of its pixels were.
        """
        shape = self.image.shape
        factor = convert_integer("factor", factor, 1, min(shape))
        region = tuple(slice(n % factor // 2, n - (n % factor + 1) // 2) for n in shape)
        image = np.where(self.bad, np.nan, self.image)
        x, y = self.grid
        return Observation(
            image=reshape_to_blocks(image[region], factor).sum(axis=(1, 3)),
            sigma=np.sqrt(reshape_to_blocks(self.sigma[region] ** 2, factor).sum(axis=(1, 3))),
            psf=bin_kernel(self.psf, factor),
            pixel_scale=self.pixel_scale * factor,
            mask=reshape_to_blocks(self.mask[region], factor).all(axis=(1, 3)),
            centre=(float(x[region].mean().round(12)), float(y[region].mean().round(12))),
        )


def check_observation(observation: object) -> None:
    """Raise `InputError`, with the remedy, unless the argument is an `Observation`."""
    if not isinstance(observation, Observation):
        raise InputError(
            f"`observation` must be an Observation, got {type(observation).__name__}. "
            "For a FITS file, use read_lens_image(path).observation()."
        )


def check_image_shape(shape: tuple[int, ...], **arrays: NDArray | None) -> None:
    """Raise `InputError` unless every keyword's array has the image's `shape` or is None."""
    for name, array in arrays.items():
        if array is not None and array.shape != shape:
            raise InputError(f"The image has shape {shape}, but `{name}` has {array.shape}.")
