"""Point-spread functions: a telescope's from its pupil, or the user's from a file."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from lensutils.core.validation import check_type, convert_positive
from lensutils.errors import InputError
from lensutils.imaging import kernels
from lensutils.physics.lens import Array, make_pixel_centres

WFC3_PIXEL_SCALE = 0.04  # arcsec
F606W = (480e-9, 700e-9)  # the band's edges, in metres
MIRROR_DIAMETER = 2.4  # metres
# These three are from Tiny Tim's WFC3 parameters.
OBSCURATION = 0.330  # pupil radii
SPIDER_WIDTH = 0.022  # pupil radii
CHARGE_DIFFUSION = 0.108  # to each adjacent row or column at 600 nm; 0.616 stays in the pixel


@dataclass(frozen=True)
class Optics:
    """A circular pupil without aberrations, and the detector's blur.

    `diameter` and the edges of `band` are in metres, `obscuration` and `spider_width` in pupil
    radii, and the Gaussian `blur_sigma` in arcsec. `charge_diffusion` is the fraction of charge
    that moves to each adjacent row or column.
    """

    diameter: float
    obscuration: float
    band: tuple[float, float]
    spider_width: float = 0.0
    charge_diffusion: float = 0.0
    blur_sigma: float = 0.0


WFC3_OPTICS = Optics(MIRROR_DIAMETER, OBSCURATION, F606W, SPIDER_WIDTH, CHARGE_DIFFUSION)


@dataclass(frozen=True, eq=False)
class Psf:
    """An effective PSF: the light that a detector pixel collects at each offset from a star.

    It includes the pixel's area and charge diffusion, so an image convolved with it is sampled
    at the pixel centres and not summed again.

    Parameters
    ----------
    values : the samples, with the star at the array's centre. They are normalised to unit sum.
    oversampling : the number of samples per detector pixel along each axis.
    """

    values: Array
    oversampling: int = 1

    def __post_init__(self) -> None:
        if self.oversampling < 1 or self.oversampling % 1:
            raise InputError(f"`oversampling` must be a positive integer, got {self.oversampling}.")
        object.__setattr__(self, "values", kernels.normalise_kernel(self.values))
        self.values.flags.writeable = False

    @classmethod
    def from_optics(cls, values: Array, oversampling: int) -> "Psf":
        """Convolve an optical PSF with the pixel's area.

        Parameters
        ----------
        values : the samples of a PSF that does not include that area.
        oversampling : the number of samples per detector pixel along each axis.

        Returns
        -------
        The effective PSF.
        """
        values = cls(values, oversampling).values
        for _axis in range(2):
            padded_centres = make_pixel_centres(len(values) + oversampling // 2 * 2)
            distance = padded_centres[:, None] - make_pixel_centres(len(values))
            values = (kernels.compute_box_overlap(distance, oversampling) @ values).T
        return cls(values, oversampling)

    def sample_kernel(self, oversampling: int = 1) -> Array:
        """Interpolate the PSF onto a regular grid.

        Parameters
        ----------
        oversampling : the cells per pixel along each axis; 1 gives the kernel that a fit uses.

        Returns
        -------
        A normalised kernel that covers an odd number of whole pixels.
        """
        values = self.values
        for _axis in range(2):
            size = 2 * int(len(values) / self.oversampling / 2) + 5
            targets = make_pixel_centres(size * oversampling) * self.oversampling / oversampling
            weights = kernels.compute_cubic_weights(targets, make_pixel_centres(len(values)))
            margin = weights.any(axis=1).argmax() // oversampling * oversampling
            values = (weights[margin : len(weights) - margin] @ values).T
        return kernels.normalise_kernel(values)

    def crop_to_size(self, size: int) -> "Psf":
        """Keep the central square.

        Parameters
        ----------
        size : its width, an odd number of detector pixels.

        Returns
        -------
        The cropped PSF, normalised again.
        """
        if size < 1 or size % 2 != 1:
            raise InputError(f"The PSF's `size` must be a positive odd integer, got {size}.")
        row_weights, column_weights = (
            kernels.compute_box_overlap(make_pixel_centres(length), size * self.oversampling)
            for length in self.values.shape
        )
        values = self.values * np.outer(row_weights, column_weights)
        return Psf(values[row_weights > 0][:, column_weights > 0], self.oversampling)


def make_wfc3_psf(
    band: tuple[float, float] = F606W,
    size: int = 13,
    charge_diffusion: float = CHARGE_DIFFUSION,
    blur_sigma: float = 0.0,
) -> Psf:
    """Compute the WFC3/UVIS PSF for an unaberrated pupil and a flat photon spectrum.

    Parameters
    ----------
    band : the shortest and the longest wavelength, in metres.
    size : the width, an odd number of pixels.
    charge_diffusion : the fraction of charge that moves to each adjacent row or column.
    blur_sigma : the σ of an additional Gaussian blur, in arcsec.

    Returns
    -------
    The effective PSF for pixels of 0.04″.
    """
    optics = replace(
        WFC3_OPTICS, band=band, charge_diffusion=charge_diffusion, blur_sigma=blur_sigma
    )
    return make_optical_psf(optics, WFC3_PIXEL_SCALE, size)


@cache
def make_optical_psf(optics: Optics, pixel_scale: float, size: int) -> Psf:
    r"""Return the effective PSF, `size` pixels wide, of a pupil P with a flat photon spectrum.

    $p(\theta) \propto \int |\int P(u) e^{2\pi i u\theta/\lambda} d^2u|^2 d\lambda/\lambda^2$.
    """
    oversampling = 8
    pupil_size = 364  # each of Hubble's spider vanes is then four samples wide
    u = make_pixel_centres(pupil_size) * 2 / pupil_size
    radius = np.hypot(u, u[:, None])
    outside_vane = np.abs(u) > optics.spider_width / 2
    pupil = (radius < 1) & (radius > optics.obscuration) & outside_vane & outside_vane[:, None]
    cells = make_pixel_centres((size + 6) * oversampling + 1)
    theta = cells * pixel_scale / oversampling
    optical_psf = np.zeros((len(cells), len(cells)))
    for wavelength in np.linspace(*optics.band, 25)[1::2]:
        # The pupil is even in both axes, so its Fourier transform is a cosine transform.
        phase = np.pi * optics.diameter / wavelength * np.outer(np.radians(theta / 3600), u)
        transform = np.cos(phase)
        optical_psf += (transform @ pupil @ transform.T / wavelength) ** 2
    lag = np.abs(cells[:, None] - cells)
    diffusion = optics.charge_diffusion
    blur = (1 - 2 * diffusion) * (lag == 0) + diffusion * (lag == oversampling)
    if optics.blur_sigma:
        blur = blur @ np.exp(-0.5 * ((theta[:, None] - theta) / optics.blur_sigma) ** 2)
    return Psf.from_optics(blur @ optical_psf @ blur.T, oversampling).crop_to_size(size)


def read_psf(
    path: str | Path,
    oversampling: int | None = None,
    *,
    index: int | str | None = None,
    includes_pixel: bool = True,
    pixel_scale: float | None = None,
) -> Psf:
    """Read a PSF from a file.

    Parameters
    ----------
    path : `FILE` or `FILE[EXT]`, in any format that `read_image` reads.
    oversampling : the samples per pixel along each axis. The default is the header's, 4 for
        STScI's libraries (cubes of 101 × 101 planes), and otherwise 1.
    index : the plane of a stack. For a library, the default is the plane nearest to the median.
    includes_pixel : whether the PSF includes the pixel's area, as stars and empirical PSFs do.
        An oversampled optical model, such as Tiny Tim's, does not.
    pixel_scale : the width of a pixel, in arcsec. A PSF whose header states another is resampled.

    Returns
    -------
    The effective PSF, centred on its centroid.
    """
    # These modules import astropy's FITS and WCS packages, which simulations do not need.
    from lensutils.imaging.psf_files import read_psf_samples
    from lensutils.imaging.selection import find_candidates

    check_type("path", path, str, Path)
    if pixel_scale is not None:
        pixel_scale = convert_positive("pixel_scale", pixel_scale, "arcsec")
    candidates = find_candidates("psf", path, ["psf"], index=index)
    samples = read_psf_samples(candidates, oversampling, [pixel_scale], "oversampling")
    values = kernels.centre_kernel(kernels.normalise_kernel(samples.values))
    if includes_pixel or samples.resampling_note:
        return Psf(values, samples.oversampling)
    return Psf.from_optics(values, samples.oversampling)
