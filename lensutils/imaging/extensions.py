"""The images in a file, each with the role and the band that its header declares."""

import re
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from lensutils.core.files import require_file
from lensutils.errors import InputError
from lensutils.imaging.files import ARRAY_SUFFIXES, read_planes

MAX_IMAGE_SIZE = 2000  # pixels along each axis
_MAX_PLANE_COUNT = 10_000
_TOKENS_BY_ROLE = {
    "image": "SCI SCIENCE IMAGE IMG DATA FLUX BGSUB",
    "sigma": "ERR ERROR SIGMA RMS NOISE UNCERT UNCERTAINTY STDDEVUNCERTAINTY",
    "variance": "VAR VARIANCE VARIANCEUNCERTAINTY",
    "inverse-variance": "IVAR IVM",
    "weight": "WHT WEIGHT WEIGHTS",
    "psf": "PSF EPSF PSFIMAGE KERNEL OVERSAMP OVERDIST",
    "flags": "DQ FLAG FLAGS FLG BPM QUALITY MASKBITS",
    "mask": "MASK",
    "other": "CTX CON POISSON RNOISE FLAT AREA SAMP TIME EXP BKG BACKGROUND MODEL RESIDUALS SEG "
    "SEGMENTATION WCSDVARR D2IMARR",
}
_ROLES_BY_TOKEN = {token: role for role, text in _TOKENS_BY_ROLE.items() for token in text.split()}
_GENERIC_TOKENS = "", "PRIMARY", "CUTOUT", "MAP"
# In order of precedence: CCDData, the FITS standard, astrocut, Rubin and HSC, the Legacy Surveys.
_NAME_KEYWORDS = "UTYPE", "EXTNAME", "O_EXT_NM", "EXTTYPE", "IMAGETYP", "IMTYPE"
_BAND_KEYWORDS = "BAND", "FILTER", "FILTER1", "FILTER2"


@dataclass(eq=False)
class ImageFile:
    """A file's 2-D planes, the name of every HDU, and how each HDU was used, by its index."""

    path: Path
    planes: list["Plane"] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    uses: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Plane:
    """A 2-D image of which only the header has been read.

    `names` are those that `FILE[EXT]` accepts. `role` is a key of _TOKENS_BY_ROLE, or None.
    `name_band` is the band in a name such as VIS_PSF, and `bands` adds those of the header.
    `number` counts the planes of a cube from 0. `cards` is `header`, then the primary header.
    """

    file: ImageFile
    index: int
    read: Callable[[], np.ndarray]
    names: tuple[str, ...]
    role: str | None
    name_band: str = ""
    bands: tuple[str, ...] = ()
    number: int | None = None
    header: Any = field(default_factory=dict)
    cards: Any = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.file.path.name}[{self.index}]"

    def record_use(self, use: str) -> None:
        """Store what `lensutils inspect` says about this plane's HDU."""
        self.file.uses[self.index] = use if self.number is None else f"{use} (plane {self.number})"


def open_image_file(path: str | Path) -> ImageFile:
    """List the planes of a FITS file from its headers, or those of a NumPy, PNG or JPEG file."""
    file = ImageFile(require_file(path))
    if file.path.suffix.lower() in ARRAY_SUFFIXES:
        for label, array in read_planes(file.path, max_size=MAX_IMAGE_SIZE).items():
            name, _, number = label.upper().removesuffix("]").partition("[")
            if number in ("", "0"):
                file.names[len(file.names)] = name
            role, _ = _parse_name(name)
            plane_number = int(number) if number else None
            index = len(file.names) - 1
            file.planes.append(Plane(file, index, array.copy, (name,), role, number=plane_number))
        return file
    with _open_fits(file.path) as hdus:
        for index, hdu in enumerate(hdus):
            file.names[index] = str(hdu.header.get("O_EXT_NM") or hdu.name)
            if hdu.is_image and sum(size > 1 for size in hdu.shape) >= 2:
                file.planes += _list_planes(file, index, hdu, hdus[0].header)
            else:
                file.uses[index] = "not used: it holds no image"
    if not file.planes:
        raise InputError(f"{file.path} contains no image.")
    return file


def describe_extensions(planes: list[Plane]) -> tuple[dict[str, Any], ...]:
    """Return the file, index, name and use of every HDU in the files that `planes` came from."""
    rows = []
    for file in dict.fromkeys(plane.file for plane in planes):
        for index, name in file.names.items():
            use = file.uses.get(index)
            if use is None:
                plane = next(plane for plane in file.planes if plane.index == index)
                band = f" of band {plane.bands[0]}" if plane.bands else ""
                is_unknown = plane.role in (None, "other")
                reason = (
                    "its name has no role"
                    if is_unknown
                    else f"an unselected {plane.role} extension{band}"
                )
                use = f"not used: {reason}"
            rows.append({"file": file.path.name, "index": index, "name": name, "use": use})
    return tuple(rows)


def normalise_name(text: object) -> str:
    """Return `text` in upper case, with underscores as the only separators."""
    return re.sub(r"[^A-Z0-9]+", "_", str(text).upper()).strip("_")


def get_positive_number(cards: Any, *keywords: str) -> float | None:
    """Return the value of the first of `keywords` that holds a positive number, or None."""
    for keyword in keywords:
        with suppress(TypeError, ValueError):
            if 0 < (value := float(cards.get(keyword))) < np.inf:
                return value
    return None


@contextmanager
def _open_fits(path: Path) -> Iterator[fits.HDUList]:
    try:
        # Archives' headers break minor rules of the standard, which astropy fixes with a warning.
        with (
            warnings.catch_warnings(action="ignore", category=AstropyWarning),
            fits.open(path, memmap=False, ignore_missing_end=True) as hdus,
        ):
            yield hdus
    except InputError:
        raise
    except (OSError, TypeError, ValueError, EOFError, fits.VerifyError) as error:
        raise InputError(f"{path} is not a FITS file, or is truncated.") from error


def _parse_name(name: object) -> tuple[str | None, str]:
    """Return the role that an extension's name declares, and the rest of the name: its band."""
    text = re.sub(r"INV(ERSE)?_?VAR(IANCE)?", "IVAR", normalise_name(name))
    text = re.sub(r"DET_SAMP|DET_DIST|PSF_MODEL", "PSF", text).replace("COMPRESSED_IMAGE", "")
    tokens = [token for token in text.split("_") if token not in _GENERIC_TOKENS]
    roles = {_ROLES_BY_TOKEN[token] for token in tokens if token in _ROLES_BY_TOKEN}
    roles = roles - {"image"} or roles  # FLUX_ERR is noise, whereas PSF_ERR has no use here
    role = "other" if len(roles) > 1 else next(iter(roles), None)
    return role, "_".join(token for token in tokens if token not in _ROLES_BY_TOKEN)


def _list_planes(file: ImageFile, index: int, hdu: Any, primary: fits.Header) -> list[Plane]:
    header = hdu.header
    names = [str(header[keyword]).upper() for keyword in _NAME_KEYWORDS if header.get(keyword)]
    role, name_band = next((pair for pair in map(_parse_name, names) if pair[0]), (None, ""))
    if role is None and header["BITPIX"] > 0 and "MP_BAD" in header:
        role = "mask"
    names += [hdu.name.upper(), f"{hdu.name.upper()},{hdu.ver}"]
    cards = ChainMap(header, primary)
    read = partial(_read_plane, file.path, index)
    make_plane = partial(Plane, file, index, names=tuple(names), role=role, header=header)
    axes = [axis for axis, size in enumerate(hdu.shape) if size > 1]
    if len(axes) == 2:
        # An extension without a role may be named after its band.
        bands = [name_band, *_read_bands(header), "" if role else _parse_name(hdu.name)[1]]
        bands = list(filter(None, bands)) or _read_bands(primary)
        return [make_plane(read, name_band=name_band, bands=tuple(bands), cards=cards)]
    axis = axes[-1] if hdu.shape[axes[-1]] <= 4 < hdu.shape[axes[0]] else axes[0]
    if hdu.shape[axis] > _MAX_PLANE_COUNT:
        raise InputError(
            f"{file.path.name}[{index}] has shape {hdu.shape}; the limit is {_MAX_PLANE_COUNT} "
            "planes. Save one plane of it."
        )
    labels = _read_cube_bands(cards, hdu.shape[axis])
    return [
        make_plane(
            partial(read, (slice(None),) * axis + (number,)),
            name_band=label,
            bands=(label,) if label else (),
            number=number,
            cards=cards,
        )
        for number, label in enumerate(labels)
    ]


def _read_bands(header: fits.Header) -> list[str]:
    keywords = _BAND_KEYWORDS if "BAND1" in header else (*_BAND_KEYWORDS, "BAND0")
    bands = (normalise_name(header.get(keyword) or "") for keyword in keywords)
    return [band for band in bands if band and not band.startswith("CLEAR")]


def _read_cube_bands(cards: Any, plane_count: int) -> list[str]:
    """Return each plane's band from BANDn or FILTERn, counted from 0 or 1, or from BANDS."""
    text = str(cards.get("BANDS", ""))
    choices = [
        [cards.get(f"{prefix}{first + number}") for number in range(min(plane_count, 99))]
        for prefix in ("BAND", "FILTER")
        for first in (0, 1)
    ]
    for labels in *choices, re.split(r"[,\s]+", text), list(text):
        if len(labels) == plane_count and all(labels):
            return [normalise_name(label) for label in labels]
    return [""] * plane_count


def _read_plane(path: Path, index: int, key: tuple = ()) -> np.ndarray:
    """Return one plane with its stored dtype, after checking its shape in the header."""
    with _open_fits(path) as hdus:
        hdu = hdus[index]
        shape = [size for axis, size in enumerate(hdu.shape) if size > 1 and axis != len(key) - 1]
        if len(shape) != 2:
            raise InputError(f"{path.name}[{index}] has shape {hdu.shape}; save one plane of it.")
        if max(shape) > MAX_IMAGE_SIZE:
            raise InputError(
                f"{path.name}[{index}] has {shape[1]}×{shape[0]} pixels; the limit is "
                f"{MAX_IMAGE_SIZE} along each axis.\n"
                "Cut about 8″ around the lens, for example with astropy's Cutout2D."
            )
        return np.reshape(hdu.section[key] if key else hdu.data, shape)
