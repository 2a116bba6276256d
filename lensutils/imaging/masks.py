"""Finding the pixels that hold no usable data: flags in mask planes, padding and fill values."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from lensutils.errors import InputError
from lensutils.imaging.extensions import Plane
from lensutils.imaging.files import split_extension
from lensutils.imaging.observation import check_image_shape, make_pixel_grid
from lensutils.imaging.selection import find_candidates, require_one
from lensutils.physics.lens import Array

_MASK_ROLES = "flags", "mask"
# Rubin's and HSC's planes that describe a valid pixel. The others, such as SAT and CR, reject it.
_INFORMATIVE_BITS = (
    *("DETECTED", "DETECTED_NEGATIVE", "SOURCE", "NOT_DEBLENDED", "BRIGHT_OBJECT", "CROSSTALK"),
    *("CLIPPED", "REJECTED", "SENSOR_EDGE", "INEXACT_PSF", "FAKE", "INJECTED", "INJECTED_CORE"),
)
_JWST_BAD_BITS = 0, 9  # DO_NOT_USE and NON_SCIENCE, which its pipeline omits from mosaics
_LEGACY_BAD_BITS = {"G": (2, 5), "R": (3, 6), "Z": (4, 7), "I": (14, 15)}  # SATUR and ALLMASK
_EUCLID_INFORMATIVE_BITS = 18, 24  # STARSIGNAL and OBJECTS of VIS
# A plain MASK is nonzero on at most this fraction of the centre if it marks bad pixels,
_MAX_BAD_FRACTION = 0.15
_MIN_USED_FRACTION = 0.75  # and on at least this fraction if it marks the used ones.
_PADDING_WINDOW = 5  # noise makes no square of this width constant, even in integer images


def read_masks(
    image: Plane, shape: tuple[int, ...], mask: str | Path | None
) -> tuple[np.ndarray, np.ndarray, list[Plane]]:
    """Return the flagged pixels, the used pixels, and the planes that gave them.

    The mask planes of the image's own file always apply, and `mask` adds to them.
    """
    planes = find_candidates("mask", None, _MASK_ROLES, image)
    given = [] if mask is None else find_candidates("mask", mask, _MASK_ROLES, image)
    replaced = {(plane.file, plane.names) for plane in given}
    planes = given + [plane for plane in planes if (plane.file, plane.names) not in replaced]
    for file, names in {(plane.file, plane.names) for plane in planes}:
        require_one("mask", [p for p in planes if (p.file, p.names) == (file, names)])
    if any(plane.role not in _MASK_ROLES for plane in given):
        require_one("mask", given)
    has_extension = split_extension(mask or "")[1] is not None
    is_flagged = np.zeros(shape, bool)
    is_used = np.ones(shape, bool)
    for plane in planes:
        values = plane.read()
        check_image_shape(shape, mask=values)
        if plane in given and np.array_equal(values, image.read(), equal_nan=True):
            raise InputError(f"`mask` {plane} holds the science image itself.")
        is_ambiguous = False
        if _declares_flags(plane):
            is_set = _decode_flags(values, plane, image)
            marks_bad = True
        else:
            is_set = values > 0
            fraction = _measure_central_fraction(is_set)
            # `mask` is true where a pixel is used, unless it only names an image's file.
            is_by_role = plane.role == "mask" and len(plane.file.planes) > 1
            is_explicit = plane in given and (has_extension or not is_by_role)
            marks_bad = not is_explicit and fraction <= _MAX_BAD_FRACTION
            is_ambiguous = plane not in given and not marks_bad and fraction < _MIN_USED_FRACTION
        if is_ambiguous and not given:
            raise InputError(
                f"{plane} is nonzero on {fraction:.0%} of the image's centre, and could mark the "
                f"used pixels or the bad ones.\nSet `mask` to {plane} if they are the used ones; "
                "otherwise rename the extension to DQ."
            )
        if is_ambiguous:
            plane.record_use("not used: `mask` replaces it")
        elif marks_bad:
            is_flagged |= is_set
            plane.record_use(f"flags, which mask {is_set.sum()} pixels")
        else:
            is_used &= is_set
            plane.record_use(f"the mask, which is nonzero on the {is_set.sum()} used pixels")
    if is_flagged.mean() > 0.9:
        raise InputError(
            f"{', '.join(map(str, planes))} flags {is_flagged.mean():.0%} of the pixels as bad. "
            "Clear the bits that mark valid pixels, or remove the extension."
        )
    return is_flagged, is_used, planes


def find_padding(image: Array) -> np.ndarray:
    """Return true in constant regions, rows and columns, which hold a fill value and no noise."""
    is_finite = np.isfinite(image)
    values = np.where(is_finite, image, np.inf)
    maximum = ndimage.maximum_filter(values, _PADDING_WINDOW, mode="nearest")
    is_constant = maximum == ndimage.minimum_filter(values, _PADDING_WINDOW, mode="nearest")
    for axis in range(2):
        is_constant |= values.max(axis, keepdims=True) == values.min(axis, keepdims=True)
    is_constant &= is_finite
    if not is_constant.any():
        return is_constant
    return ndimage.binary_propagation(is_constant, mask=np.isin(image, image[is_constant]))


def _read_named_bits(plane: Plane) -> dict[str, int]:
    """Return the number of each named bit: `MP_name = bit`, or Rubin's newer `MSKNbit = name`."""
    bits = {}
    for keyword in plane.cards:
        if keyword.upper().startswith("MP_"):
            bits[keyword[3:].upper()] = plane.cards[keyword]
        elif keyword.startswith("MSKN") and keyword[4:].isdecimal():
            bits[str(plane.cards[keyword]).upper()] = int(keyword[4:])
    return {name: bit for name, bit in bits.items() if type(bit) is int and 0 <= bit < 64}


def _declares_flags(plane: Plane) -> bool:
    """Return whether the plane's format defines a nonzero value as a flag."""
    is_ccd_data = any({"UNCERT", "PSFIMAGE"} & set(other.names) for other in plane.file.planes)
    is_flag_mask = plane.role == "mask" and (is_ccd_data or bool(_read_named_bits(plane)))
    return plane.role == "flags" or is_flag_mask


def _decode_flags(values: np.ndarray, plane: Plane, image: Plane) -> np.ndarray:
    """Return true where a bit is set that makes the pixel unusable."""
    width = 8 * values.dtype.itemsize if values.dtype.kind in "iu" else 64
    flags = np.nan_to_num(values, nan=1).astype(np.int64).view(np.uint64)
    bad_bits = set(range(width))
    telescope = str(plane.cards.get("TELESCOP") or image.cards.get("TELESCOP")).upper()
    if named_bits := _read_named_bits(plane):
        bad_bits -= {named_bits[name] for name in _INFORMATIVE_BITS if name in named_bits}
    elif any("MASKBITS" in name for name in plane.names):
        bands = [band for band in image.bands if band in _LEGACY_BAD_BITS] or _LEGACY_BAD_BITS
        bad_bits = {bit for band in bands for bit in _LEGACY_BAD_BITS[band]}
    elif telescope == "JWST":
        bad_bits = set(_JWST_BAD_BITS)
    elif telescope == "EUCLID" or "VIS" in image.bands:
        bad_bits -= set(_EUCLID_INFORMATIVE_BITS)
    return (flags & np.uint64(sum(1 << bit for bit in bad_bits))) != 0


def _measure_central_fraction(is_set: np.ndarray) -> float:
    radius = np.hypot(*make_pixel_grid(is_set.shape, 1.0))
    return float(is_set[radius <= max(min(is_set.shape) / 4, 1)].mean())
