"""The pixel scale, orientation and sky position that a FITS header defines."""

import re
import warnings
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning
from astropy.wcs import WCS

from lensutils.errors import InputError
from lensutils.imaging.extensions import get_positive_number
from lensutils.physics.lens import Array

# In arcsec per pixel: STPSF; Tiny Tim and PyAutoLens; grizli; variants; GalSim.
_SCALE_KEYWORDS = "PIXELSCL", "PIXSCALE", "PIXSCL", "PIXSCAL", "PIXEL_SCALE", "GS_SCALE"
_MATRIX_KEYWORDS = {"CD1_1", "CD1_2", "CDELT1", "PC1_1", "PC1_2"}
_LOOKUP_PATTERN = r"C[PQ](DIS|ERR).*|D[PQ]\d.*|D2IM.*|AXISCORR"
_SIP_PATTERN = r"[AB]P?_(ORDER|DMAX|\d+_\d+)"
_MAX_ASPECT_RATIO = 1.02
_SCALE_TOLERANCE = 1e-3  # below this, the projection's local scale is taken to be the nominal one


def read_wcs(header: Any) -> WCS | None:
    """Return a header's celestial WCS, or None if it has none.

    Lookup tables are dropped: they shift pixels by a fraction of their width, and cutouts keep
    their cards without their data. SIP terms are dropped unless CTYPE declares them.
    """
    if not _MATRIX_KEYWORDS & set(header):
        return None  # astropy would assume one degree per pixel
    has_sip = str(header.get("CTYPE1")).endswith("-SIP")
    pattern = _LOOKUP_PATTERN if has_sip else f"{_LOOKUP_PATTERN}|{_SIP_PATTERN}"
    cards = [card for card in header.cards if not re.fullmatch(pattern, card.keyword)]
    try:
        with warnings.catch_warnings(action="ignore", category=AstropyWarning):
            wcs = WCS(fits.Header(cards), naxis=2)
    except (ValueError, KeyError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"The image's WCS cannot be read: {cause}") from error
    return wcs if wcs.has_celestial else None


def read_pixel_scale(header: Any, cards: Any) -> float | None:
    """Return the scale in arcsec from a keyword of `cards`, or else from the WCS of `header`."""
    if scale := get_positive_number(cards, *_SCALE_KEYWORDS):
        return scale
    if (wcs := read_wcs(header)) is not None:
        return _compute_scale(3600 * wcs.pixel_scale_matrix)
    # Without CTYPE, a step is an angle if its unit says so, or if it can only be in degrees.
    step = get_positive_number(header, "CD2_2", "CDELT2")
    if step and str(header.get("CUNIT2")).lower() == "arcsec":
        return step
    return 3600 * step if step and step < 1e-3 and not header.get("CD1_2") else None


def compute_local_geometry(wcs: WCS, shape: tuple[int, ...]) -> tuple[float, Array]:
    """Return the pixel scale in arcsec, and the matrix from (x, y) to ICRS (east, north).

    Both hold at the image's centre, where north may differ from that at the reference pixel.
    """
    row, column = (np.array(shape) - 1) / 2
    points = convert_to_icrs(wcs, column + np.r_[0, 1, 0, -1, 0], row + np.r_[0, 0, 1, 0, -1])
    offsets = np.array([angle.arcsec for angle in points[0].spherical_offsets_to(points[1:])])
    matrix = (offsets[:, :2] - offsets[:, 2:]) / 2
    if not np.isfinite(matrix).all():
        raise InputError("The WCS gives no sky position for the image's centre. Check its CRPIX.")
    length, width = np.linalg.svd(matrix, compute_uv=False)
    if length > _MAX_ASPECT_RATIO * width:
        raise InputError(f"The pixels are {length:.4g}″ by {width:.4g}″. Resample them to squares.")
    scale = _compute_scale(matrix)
    nominal = _compute_scale(3600 * wcs.pixel_scale_matrix[[wcs.wcs.lng, wcs.wcs.lat]])
    return nominal if abs(scale / nominal - 1) < _SCALE_TOLERANCE else scale, matrix / scale


def convert_to_icrs(wcs: WCS, column: Any, row: Any) -> Any:
    """Return the `SkyCoord` in ICRS of pixels that are counted from 0."""
    from astropy.coordinates import SkyCoord
    from astropy.wcs.utils import wcs_to_celestial_frame

    frames = {"GLON": "galactic", "ELON": "barycentricmeanecliptic", "SLON": "supergalactic"}
    axis_type = wcs.wcs.lngtyp
    if axis_type not in ("RA", *frames):
        raise InputError(f"The WCS's longitude must be RA, {', '.join(frames)}; got {axis_type}.")
    world = wcs.all_pix2world(column, row, 0)
    frame = frames.get(axis_type) or wcs_to_celestial_frame(wcs)
    return SkyCoord(world[wcs.wcs.lng], world[wcs.wcs.lat], unit="deg", frame=frame).icrs


def _compute_scale(matrix: Array) -> float:
    return float(np.sqrt(abs(np.linalg.det(matrix))))
