"""The files that `lensutils fit` and `ImageFit.save` write beside summary.json."""

import io
from typing import TYPE_CHECKING

import numpy as np
from astropy.io import fits

from lensutils.imaging.cutouts import LensImage
from lensutils.modelling.real_lens.outputs.coolest import export_coolest
from lensutils.modelling.real_lens.outputs.plots import encode_png, plot_corner, plot_image_fit
from lensutils.modelling.real_lens.outputs.summary import collect_samples, compute_origin
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.physics.lens import Array

if TYPE_CHECKING:
    from lensutils.physics.cosmology import Geometry

_SOURCE_SIZE = 201  # pixels along each axis
_SOURCE_HALF_WIDTH = 6.0  # half-light radii


def export_fit(
    fit: ImageFit,
    lens_image: LensImage | None,
    geometry: "Geometry | None",
    redshifts: tuple[float | None, float | None],
) -> dict[str, bytes]:
    """Return the content of each of `FILE_NAMES`. COOLEST also records a lone redshift."""
    samples = collect_samples(fit, lens_image, geometry)
    csv = io.BytesIO()
    rows = np.column_stack(list(samples.values()))
    np.savetxt(csv, rows, fmt="%.8g", delimiter=",", header=",".join(samples), comments="")
    documents, images = export_coolest(fit, lens_image, *redshifts)
    return {
        "samples.csv": csv.getvalue(),
        "model.fits": _encode_model(fit, lens_image),
        "source.fits": _encode_source(fit),
        "fit.png": encode_png(plot_image_fit(fit)),
        "corner.png": encode_png(plot_corner(samples)),
        **documents,
        **{name: _encode_fits(fits.PrimaryHDU(image)) for name, image in images.items()},
    }


def _encode_source(fit: ImageFit) -> bytes:
    extent = fit.source_extent
    pixel_scale = 2 * _SOURCE_HALF_WIDTH * extent.radius / _SOURCE_SIZE
    image = fit.observation.pixel_scale**2 * extent.render(fit.source, _SOURCE_SIZE, pixel_scale)
    centre = compute_origin(fit) + (extent.x, extent.y)
    header = fits.Header({"COMMENT": "Brightness for each pixel of the input, from its centre."})
    for axis, (name, position) in enumerate(zip("XY", centre), start=1):
        header[f"CTYPE{axis}"] = name
        header[f"CUNIT{axis}"] = "arcsec"
        header[f"CRPIX{axis}"] = (_SOURCE_SIZE + 1) / 2
        header[f"CRVAL{axis}"] = position
        header[f"CDELT{axis}"] = pixel_scale
    return _encode_fits(fits.PrimaryHDU(image, header))


def embed_plane(fit: ImageFit, plane: np.ndarray) -> Array:
    """Return a `plane` of the fit's window on the input's pixels, with NaN outside the window."""
    row_count, column_count = fit.input_observation.image.shape
    row, column = fit.window.centre_pixel
    margin = len(plane) // 2
    padded = np.full((row_count + 2 * margin, column_count + 2 * margin), np.nan)
    region = np.s_[row : row + len(plane), column : column + len(plane)]
    padded[region] = np.where(fit.observation.bad, np.nan, plane)
    return padded[margin:-margin, margin:-margin]


def _encode_model(fit: ImageFit, lens_image: LensImage | None) -> bytes:
    """Return model.fits, on the input's pixels and with its WCS."""
    wcs = lens_image and lens_image.wcs
    lens_light = fit.lens_light + (lens_image.sky_level if lens_image else 0)
    return _encode_fits(
        fits.PrimaryHDU(embed_plane(fit, lens_light + fit.arcs), wcs),
        fits.ImageHDU(embed_plane(fit, lens_light), wcs, "LENS_LIGHT"),
        fits.ImageHDU(embed_plane(fit, fit.arcs), wcs, "ARCS"),
        fits.ImageHDU(embed_plane(fit, fit.residuals), wcs, "RESIDUALS"),
        fits.ImageHDU((embed_plane(fit, fit.observation.mask) == 1).astype(np.uint8), wcs, "MASK"),
    )


def _encode_fits(*hdus: fits.PrimaryHDU | fits.ImageHDU) -> bytes:
    content = io.BytesIO()
    fits.HDUList(list(hdus)).writeto(content)
    return content.getvalue()
