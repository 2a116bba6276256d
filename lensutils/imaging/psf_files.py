"""Reading a PSF from a file, and bringing it to the pixels of an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lensutils.core.validation import convert_integer
from lensutils.errors import InputError
from lensutils.imaging.astrometry import read_pixel_scale
from lensutils.imaging.extensions import Plane, get_positive_number
from lensutils.imaging.kernels import normalise_kernel, resample_kernel
from lensutils.imaging.selection import require_one
from lensutils.physics.lens import Array

_SCALE_TOLERANCE = 0.02  # relative; nominal and measured scales of one detector differ by this
_MAX_MAGNIFICATION = 4.0  # a much coarser PSF does not resolve its core on the image's pixels
_LIBRARY_SHAPE = 101, 101
_LIBRARY_OVERSAMPLING = 4
# STScI's libraries state no scale; their number of planes identifies WFC3/UVIS and ACS/WFC.
_LIBRARY_PIXEL_SCALES = {56: 0.04, 90: 0.05}
# STPSF's extensions, best first: the DIST ones add distortion and the detector's effects.
_STPSF_DETECTOR_NAMES = "DET_DIST", "DET_SAMP"
_STPSF_OPTICS_NAMES = "OVERDIST", "OVERSAMP"


@dataclass(frozen=True)
class PsfSamples:
    """An effective PSF with `oversampling` samples per image pixel, and the plane it came from."""

    plane: Plane
    values: Array
    oversampling: int
    resampling_note: str | None = None


def read_psf_samples(
    candidates: list[Plane],
    oversampling: int | None,
    image_scales: Sequence[float | None],
    argument: str = "psf_oversampling",
) -> PsfSamples:
    """Read the PSF among `candidates`, including the area of the image's pixel exactly once.

    `image_scales` holds the image's pixel scale, then any that its header states and the caller
    overrides. `oversampling`, whose name is `argument`, overrides the PSF's header.
    """
    if oversampling is not None:
        oversampling = convert_integer(argument, oversampling, 1)
    pixel_scale = image_scales[0]

    def is_image_scale(scale: float | None) -> bool:
        if scale is None or pixel_scale is None:
            return True
        return any(abs(scale / other - 1) < _SCALE_TOLERANCE for other in image_scales if other)

    detector = [plane for plane in candidates if _has_name(plane, _STPSF_DETECTOR_NAMES)]
    is_usable = oversampling in (None, 1) and all(is_image_scale(_read_scale(p)) for p in detector)
    for name in (*(_STPSF_DETECTOR_NAMES if is_usable else ()), *_STPSF_OPTICS_NAMES, "DET_DIST"):
        candidates = [plane for plane in candidates if name in plane.names] or candidates
    plane, values, plane_count = _read_values(candidates)
    plane.record_use("the PSF")
    normalise_kernel(values)  # validates the values
    cards = _get_cards(plane)
    scale = _read_scale(plane)
    is_optics = _has_name(plane, _STPSF_OPTICS_NAMES) or "DET_SAMP" in cards
    is_optics &= not _has_name(plane, _STPSF_DETECTOR_NAMES)
    # In STPSF's headers, OVERSAMP is that of the Fourier transform, and DET_SAMP the array's.
    keywords = ("DET_SAMP", "OVERSAMP") if is_optics else ("OVERSAMP", "OVERSAMPLING", "OSAMP")
    factor = get_positive_number(cards, *keywords) or 1.0
    if plane_count:
        factor = _LIBRARY_OVERSAMPLING
        if "NXPSFS" in cards and plane_count in _LIBRARY_PIXEL_SCALES:
            scale = _LIBRARY_PIXEL_SCALES[plane_count] / factor
    elif scale and pixel_scale and not is_optics and is_image_scale(scale):
        scale = None  # the header states the detector's scale, not that of the samples
    if oversampling is not None:
        step = factor = float(oversampling)
    elif scale is None or pixel_scale is None or is_image_scale(scale * factor):
        step = factor
    else:
        step = pixel_scale / scale
    if step == factor and factor % 1 == 0 and (factor == 1 or not is_optics):
        return PsfSamples(plane, values, int(factor))
    if step < 1 / _MAX_MAGNIFICATION:
        raise InputError(
            f"The header of the PSF {plane} states pixels of {scale:g}″, and the image's are "
            f"{pixel_scale:g}″. Give a finer PSF, or set `{argument}` if the header is wrong."
        )
    # An oversampled effective PSF already includes a pixel of `factor` samples; widths add in
    # quadrature. Any other includes only the area of its own samples, which the boxes replace.
    width = step if is_optics or factor == 1 else math.sqrt(max(step**2 - factor**2, 0) + 1)
    note = f"The PSF has {step:.4g} samples per pixel of the image, and was resampled to 1."
    return PsfSamples(plane, resample_kernel(values, step, width), 1, note)


def _has_name(plane: Plane, names: Sequence[str]) -> bool:
    return any(name in plane.names for name in names)


def _get_cards(plane: Plane) -> Any:
    """Return the plane's header; in a file of one HDU with data, with the primary header."""
    return plane.cards if len({other.index for other in plane.file.planes}) == 1 else plane.header


def _read_scale(plane: Plane) -> float | None:
    return read_pixel_scale(plane.header, _get_cards(plane))


def _read_values(candidates: list[Plane]) -> tuple[Plane, Array, int]:
    """Return the plane, its values, and the size of the STScI library it belongs to, or else 0.

    Of a whole library, the complete plane that is nearest to the median is returned.
    """
    first = candidates[0]
    values = first.read().astype(float)
    plane_count = sum(plane.index == first.index for plane in first.file.planes)
    is_library = values.shape == _LIBRARY_SHAPE and plane_count > 1 and not first.bands
    if not is_library or any(plane.index != first.index for plane in candidates):
        return require_one("psf", candidates), values, 0
    stack = np.array([plane.read() for plane in candidates], float)
    # Rows of -0.1, far below any PSF's noise, pad the planes at a chip's edge.
    complete = np.flatnonzero(stack.min(axis=(1, 2)) > -0.25 * stack.max(axis=(1, 2)))
    if not complete.size:
        raise InputError(
            f"Plane {first.number} of {first} contains fill values. Change or omit `index`."
        )
    deviations = np.abs(stack[complete] - np.median(stack[complete], axis=0)).sum(axis=(1, 2))
    selected = complete[deviations.argmin()]
    return candidates[selected], stack[selected], plane_count
