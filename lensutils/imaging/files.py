"""Reading images from FITS, NumPy, PNG and JPEG files."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from lensutils.core.files import require_file
from lensutils.errors import InputError
from lensutils.physics.lens import Array

ARRAY_SUFFIXES = ".npy", ".npz", ".png", ".jpg", ".jpeg"  # any other file is read as FITS
MAX_PLANE_SIZE = 8192  # a plane may have the square of this many pixels
MAX_VALUE_COUNT = 500_000_000  # in a stack of planes; 4 GB as float64


def split_extension(specification: str | Path) -> tuple[Path, int | str | None]:
    """Split `FILE[EXT]` into a path and an HDU index, a name or `NAME,VERSION`; None if absent.

    A file whose own name ends in brackets takes precedence.
    """
    match = re.fullmatch(r"(.+)\[([^][]+)\]", str(specification))
    if not match or Path(specification).expanduser().is_file():
        return Path(specification), None
    extension = re.sub(r"\s*,\s*", ",", match[2].strip())
    return Path(match[1]), int(extension) if extension.isdecimal() else extension


def join_extension(path: Path, extension: int | str | None) -> str | Path:
    """Return `FILE[EXT]`; the inverse of `split_extension`."""
    return path if extension is None else f"{path}[{extension}]"


def to_key_input(specification: str | Path) -> Path | tuple[Path, int | str]:
    """Return what `hash_settings` takes for `FILE[EXT]`; for a plain `FILE`, only its path."""
    path, extension = split_extension(specification)
    return path if extension is None else (path, extension)


def check_array_size(name: object, shape: tuple[int, ...], max_size: int = MAX_PLANE_SIZE) -> None:
    """Raise `InputError` if `shape` exceeds `max_size`² pixels a plane, or MAX_VALUE_COUNT."""
    if math.prod(sorted(shape[-3:])[-2:]) > max_size**2:
        raise InputError(
            f"{name} has shape {shape}; the limit is {max_size}×{max_size} pixels. Crop or bin it."
        )
    if math.prod(shape) > MAX_VALUE_COUNT:
        raise InputError(
            f"{name} has shape {shape}; the limit is {MAX_VALUE_COUNT:,} values. Save fewer planes."
        )


def select_image_hdus(
    hdus: Iterable[Any], extension: int | str | None = None, min_ndim: int = 2
) -> Iterator[tuple[int, Any]]:
    """Yield (index, HDU) for the images with this index, name or `NAME,VERSION`, or else for all.

    Only headers are read, and only as far as the caller iterates.
    """
    extension = extension.upper() if isinstance(extension, str) else extension
    for index, hdu in enumerate(hdus):
        is_match = extension in (None, index, hdu.name.upper(), f"{hdu.name.upper()},{hdu.ver}")
        if is_match and hdu.is_image and len(hdu.shape) >= min_ndim:
            yield index, hdu


def read_extension(path: str | Path, extension: int | str) -> np.ndarray:
    """Return the image in one extension of a FITS file, with its stored dtype."""
    from astropy.io import fits

    with fits.open(path) as hdus:
        for _, hdu in select_image_hdus(hdus, extension):
            check_array_size(path, hdu.shape)
            return hdu.data
    raise InputError(f"{path} has no image in extension {extension}.")


def read_planes(
    path: str | Path, merge_bands: bool = False, max_size: int = MAX_PLANE_SIZE
) -> dict[str, Array]:
    """Return every 2-D plane of `FILE` or `FILE[EXT]`, keyed by `name`, or `name[i]` in a stack.

    With `merge_bands`, each colour image of a stack gives one plane: the sum of its bands.
    Planes of over `max_size`² pixels are refused from the file's header.
    """
    path, extension = split_extension(path)
    path = require_file(path)
    try:
        arrays = _read_arrays(path, extension, max_size)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is not a readable FITS, .npy, .npz, PNG or JPEG file.") from error
    planes: dict[str, Array] = {}
    for name, array in arrays.items():
        if array.ndim < 2 or array.size == 0 or array.dtype.kind not in "biuf":
            continue
        if array.ndim > 2 and array.shape[-1] <= 4 < array.shape[-3]:  # the last axis holds bands
            array = np.moveaxis(array, -1, -3)
        if merge_bands and array.ndim == 4:
            array = array.sum(axis=1, dtype=float)
        stack = array.reshape(-1, *array.shape[-2:]).astype(float)
        for index, plane in enumerate(stack):
            planes[f"{name}[{index}]" if len(stack) > 1 else name] = plane
    if not planes:
        raise InputError(f"{path} contains no image.")
    return planes


def read_image(
    path: str | Path, index: int | str | None = None, *, max_size: int = MAX_PLANE_SIZE
) -> Array:
    """Read one 2-D image.

    Parameters
    ----------
    path : a FITS file (its first image HDU, or `FILE[EXT]`), .npy, .npz, PNG or JPEG (as grey).
    index : the number or the name of the image, if the file contains several.
    max_size : an image of more pixels than its square is refused from the file's header.

    Returns
    -------
    A float64 array in the file's unit, with y increasing along rows.
    """
    planes = read_planes(path, max_size=max_size)
    names = list(planes)
    choices = planes | {str(number): planes[name] for number, name in enumerate(names)}
    key = "0" if index is None and len(names) == 1 else str(index)
    if key not in choices:
        listed_names = names if len(names) <= 8 else [*names[:3], "...", names[-1]]
        raise InputError(
            f"`index` must be a name or a number from 0 to {len(names) - 1}, got {index}: "
            f"{path} contains {', '.join(listed_names)}."
        )
    return choices[key].copy()


def _read_arrays(path: Path, extension: int | str | None, max_size: int) -> dict[str, np.ndarray]:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return _read_archive(path, extension, max_size)
    if suffix in ARRAY_SUFFIXES and extension is not None:
        raise InputError(f"{path} has no extensions; remove [{extension}].")
    if suffix == ".npy":
        array = np.load(path, mmap_mode="r")
        check_array_size(path, array.shape, max_size)
        return {"image": np.asarray(array)}
    if suffix in (".png", ".jpg", ".jpeg"):
        from PIL import Image

        try:
            with Image.open(path) as image:
                check_array_size(path, (image.height, image.width), max_size)
                # These formats store the top row first, whereas y increases with the row index.
                return {"image": np.asarray(image.convert("F"))[::-1]}
        except Image.DecompressionBombError as error:
            raise InputError(f"{path} has over {max_size}×{max_size} pixels. Crop it.") from error
    from astropy.io import fits

    with fits.open(path, memmap=False, ignore_missing_end=True) as hdus:
        for _, hdu in select_image_hdus(hdus, extension):
            check_array_size(path, hdu.shape, max_size)
            return {hdu.name: hdu.data}
        if choices := [f"{index} ({hdu.name})" for index, hdu in select_image_hdus(hdus)]:
            raise InputError(f"{path} has no image [{extension}]; it has {', '.join(choices)}.")
    return {}


def _read_archive(path: Path, selected: int | str | None, max_size: int) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file, or only the one whose name is `selected`."""
    arrays = {}
    with ZipFile(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        if selected is not None and str(selected) not in members:
            raise InputError(f"{path} has no array [{selected}]; it has {', '.join(members)}.")
        for name in members if selected is None else [str(selected)]:
            with archive.open(members[name]) as file:
                is_version_1 = npy.read_magic(file) == (1, 0)
                read_header = (
                    npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
                )
                check_array_size(f"{path}[{name}]", read_header(file)[0], max_size)
                file.seek(0)
                arrays[name] = npy.read_array(file)
    return arrays
