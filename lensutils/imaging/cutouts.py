"""Reading and writing FITS cutouts of lenses, in the forms that archives and pipelines use."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from lensutils.core.validation import check_choice, check_type, convert_positive
from lensutils.errors import InputError
from lensutils.imaging import astrometry, noise_maps
from lensutils.imaging.extensions import Plane, describe_extensions
from lensutils.imaging.kernels import centre_kernel, estimate_kernel_size, normalise_kernel
from lensutils.imaging.masks import find_padding, read_masks
from lensutils.imaging.noise import BackgroundNoise, measure_background_noise
from lensutils.imaging.observation import Observation, find_bad_pixels
from lensutils.imaging.psf import Psf
from lensutils.imaging.psf_files import read_psf_samples
from lensutils.imaging.selection import find_candidates, select_image
from lensutils.physics.lens import Array

_FILL_VALUE_SIGMAS = 50.0  # a pixel this far below the background holds a value such as -9999


@dataclass(frozen=True, eq=False)
class LensImage:
    """The contents of a FITS cutout. Whatever neither the file nor the caller gave is None.

    Parameters
    ----------
    image, sigma : the flux in each pixel and its 1σ noise, in the file's unit. Flagged pixels and
        padding are NaN in `image`.
    psf, oversampling : the PSF, and its number of samples per pixel along each axis.
    pixel_scale : the width of a pixel, in arcsec.
    to_sky : the matrix that maps a step in (x, y) to one in (east, north), both in pixels.
        North is equatorial (ICRS), at the image's centre.
    mask : true where a pixel is used.
    sky : the noise measured on the background.
    wcs : the header cards that define sky positions.
    unit : the image's BUNIT.
    sky_level : the constant that was subtracted from `image`.
    notes : what reading changed in the file's values, and what they still lack.
    extensions : the file, index, name and use of every HDU in the files that were read.
    """

    image: Array
    sigma: Array | None
    psf: Array | None
    oversampling: int
    pixel_scale: float | None
    to_sky: Array | None
    mask: np.ndarray
    sky: BackgroundNoise
    wcs: fits.Header
    unit: str | None = None
    sky_level: float = 0.0
    notes: tuple[str, ...] = ()
    extensions: tuple[dict[str, Any], ...] = ()

    @property
    def missing(self) -> list[str]:
        """The inputs that a fit still needs, each with the ways to give it."""
        inputs = {
            "a pixel scale (a WCS, or `pixel_scale`)": self.pixel_scale,
            "its noise (an ERR extension, or `noise`)": self.sigma,
            "a PSF (a PSF extension, or `psf`)": self.psf,
        }
        return [description for description, value in inputs.items() if value is None]

    @property
    def bad(self) -> np.ndarray:
        """True where a pixel is not finite, or its sigma is not finite and positive."""
        return find_bad_pixels(self.image, self.sigma)

    def position_angle(self, angle: float) -> float | None:
        """Convert the direction of an axis from the image to the sky.

        Parameters
        ----------
        angle : in radians from +x towards +y.

        Returns
        -------
        The angle in degrees east of north, from 0 to 180; None without a WCS.
        """
        if self.to_sky is None:
            return None
        east, north = self.to_sky @ (np.cos(angle), np.sin(angle))
        return float(np.degrees(np.arctan2(east, north)) % 180)

    def sky_position(self, column: float, row: float) -> tuple[float, float] | None:
        """Convert a position from the image to the sky.

        Parameters
        ----------
        column, row : in pixels, from 0.

        Returns
        -------
        The right ascension and declination in degrees (ICRS); None without a WCS.
        """
        if (wcs := astrometry.read_wcs(self.wcs)) is None:
            return None
        position = astrometry.convert_to_icrs(wcs, column, row)
        return float(position.ra.degree), float(position.dec.degree)

    def observation(self, psf_side: int | None = None) -> Observation:
        """Build the input of a fit.

        Parameters
        ----------
        psf_side : the PSF's width, an odd number of pixels; by default 21, or more for a wide PSF.

        Returns
        -------
        The observation, with the PSF centred, cropped and sampled on the image's pixels.
        """
        if self.sigma is None or self.psf is None or self.pixel_scale is None:
            raise InputError(f"The image lacks {' and '.join(self.missing)}.")
        psf = Psf(centre_kernel(normalise_kernel(self.psf)), self.oversampling)
        size = psf_side or max(21, estimate_kernel_size(psf.sample_kernel()))
        kernel = psf.crop_to_size(size).sample_kernel()
        return Observation(self.image, self.sigma, kernel, self.pixel_scale, self.mask)


def read_lens_image(
    path: str | Path,
    *,
    extension: int | str | None = None,
    noise: str | Path | None = None,
    noise_kind: str | None = None,
    psf: str | Path | None = None,
    psf_oversampling: int | None = None,
    pixel_scale: float | None = None,
    mask: str | Path | None = None,
    band: str | None = None,
) -> LensImage:
    """Read a FITS cutout with its noise, PSF and WCS. Arguments override the file's contents.

    Flagged pixels and padding are masked, a flat sky is subtracted, and the noise map is checked
    against the background. Every file may be given as `FILE[EXT]`, with an HDU's name or index.

    Parameters
    ----------
    path : the FITS file, which may be gzipped or tile-compressed.
    extension : the index or name of the image's HDU; by default the only science image.
    noise, psf : files that replace the image's own noise and PSF extensions.
    noise_kind : "sigma", "variance" or "inverse-variance"; by default it follows from the
        extension's name, or else is "sigma". "relative" rescales that default to the background.
    psf_oversampling : the PSF's samples per pixel along each axis; by default from its header.
    pixel_scale : the width of a pixel, in arcsec; by default that of the WCS.
    mask : a file that is true where a pixel is used, or an extension of flags such as DQ.
    band : the band to read, if the file has several; for a cube, also a plane's number from 0.

    Returns
    -------
    The file's contents, with the noise measured on its background.
    """
    if noise_kind is not None:
        check_choice("noise_kind", noise_kind, noise_maps.NOISE_KINDS)
    if pixel_scale is not None:
        pixel_scale = convert_positive("pixel_scale", pixel_scale, "arcsec")
    for name, file in {"path": path, "noise": noise, "psf": psf, "mask": mask}.items():
        if file is not None or name == "path":
            check_type(name, file, str, Path)
    science = select_image(path, extension, band)
    image = science.read().astype(float)
    header_scale, to_sky, wcs = _read_geometry(science, image.shape)
    pixel_scale = pixel_scale or header_scale
    is_flagged, is_used, mask_planes = read_masks(science, image.shape, mask or None)
    planes = [science, *mask_planes]
    notes = []

    sigma = None
    if candidates := find_candidates("noise", noise or None, noise_maps.NOISE_ROLES, science):
        noise_plane, kind, sigma = noise_maps.read_sigma(candidates, noise_kind, image.shape)
        _check_not_image("noise", noise_plane, noise_plane.read(), image)
        planes.append(noise_plane)
    kernel = None
    if candidates := find_candidates("psf", psf or None, ["psf"], science):
        samples = read_psf_samples(candidates, psf_oversampling, [pixel_scale, header_scale])
        _check_not_image("psf", samples.plane, samples.values, image)
        kernel = samples.values
        psf_oversampling = samples.oversampling
        planes.append(samples.plane)
        notes.append(samples.resampling_note)

    is_filled = find_padding(image) & ~is_flagged
    image[is_flagged | is_filled] = np.nan
    valid = np.where(find_bad_pixels(image, sigma), np.nan, image)
    sky = measure_background_noise(valid, sigma)
    scatter = sky.scatter * (1 if sigma is None else np.median(sigma[np.isfinite(valid)]))
    is_filled |= valid < np.nanpercentile(valid, 25) - _FILL_VALUE_SIGMAS * scatter
    image[is_filled] = valid[is_filled] = np.nan
    if is_flagged.any():
        notes.append(f"{is_flagged.sum()} flagged pixels were masked.")
    if is_filled.any():
        notes.append(f"{is_filled.sum()} pixels of padding or fill values were masked.")
    if sky_level := noise_maps.measure_sky_level(valid, scatter):
        image -= sky_level
        notes.append(f"A sky level of {sky_level:.4g} was subtracted.")
    if sigma is not None:
        role = noise_plane.role
        factor = noise_maps.compute_sigma_factor(valid, sigma, sky, kind, role, noise_kind)
        if factor != 1:
            sky = replace(sky, scatter=1.0)
            notes.append(f"σ was multiplied by {factor:.3g}, to match the blank sky's scatter.")
        sigma, note = noise_maps.add_poisson_noise(valid - sky_level, factor * sigma, science.cards)
        notes.append(note)
    return LensImage(
        image=image,
        sigma=sigma,
        psf=kernel,
        oversampling=psf_oversampling or 1,
        pixel_scale=pixel_scale,
        to_sky=to_sky,
        mask=is_used,
        sky=sky,
        wcs=wcs,
        unit=str(science.cards.get("BUNIT") or "") or None,
        sky_level=sky_level,
        notes=tuple(filter(None, notes)),
        extensions=describe_extensions(planes),
    )


def write_observation(file: Any, observation: Observation, **extra_planes: np.ndarray) -> None:
    """Write a float32 FITS file, with north up, that `read_lens_image` reads.

    Parameters
    ----------
    file : a path that does not exist, or a binary file.
    observation : gives the extensions SCI, ERR and PSF.
    extra_planes : further images, by extension name.
    """
    degrees = observation.pixel_scale / 3600
    header = fits.Header({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"})
    header.update(CDELT1=-degrees, CDELT2=degrees)
    planes = {"SCI": observation.image, "ERR": observation.sigma, "PSF": observation.psf}
    hdus = fits.HDUList([fits.PrimaryHDU()])
    for name, plane in (planes | extra_planes).items():
        hdus.append(fits.ImageHDU(plane.astype(np.float32), header, name))
    hdus.writeto(file)


def _read_geometry(
    science: Plane, shape: tuple[int, ...]
) -> tuple[float | None, Array | None, fits.Header]:
    """Return the pixel scale, the matrix to the sky and the WCS's cards."""
    # An extension without a WCS inherits that of the primary header.
    for header in science.cards.maps:
        if (wcs := astrometry.read_wcs(header)) is not None:
            return *astrometry.compute_local_geometry(wcs, shape), wcs.to_header(relax=True)
    return astrometry.read_pixel_scale(science.header, science.cards), None, fits.Header()


def _check_not_image(argument: str, plane: Plane, values: Array, image: Array) -> None:
    if np.array_equal(values, image, equal_nan=True):
        raise InputError(f"`{argument}` {plane} holds the science image itself.")
