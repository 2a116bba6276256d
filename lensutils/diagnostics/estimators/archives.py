"""Reading named arrays from .npz files, within a size limit."""

import math
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from lensutils.core.files import require_file
from lensutils.errors import InputError

Arrays = dict[str, np.ndarray]


def compute_checksums(images: np.ndarray) -> np.ndarray:
    """Return each image's CRC-32, by which predictions are matched to their truths."""
    return np.array([zlib.crc32(image.astype("<f4").tobytes()) for image in images], np.uint32)


def read_arrays(path: Path, names: Collection[str], max_bytes: float = 2e9) -> Arrays:
    """Return the arrays among `names`, ignoring letter case, unless they exceed `max_bytes`."""
    path = require_file(path)
    try:
        with ZipFile(path) as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            members_to_read = {key: name for key, name in members.items() if key in names}
            size = sum(_read_byte_count(archive.open(name)) for name in members_to_read.values())
            arrays = {
                key: npy.read_array(archive.open(name))
                for key, name in members_to_read.items()
                if size <= max_bytes
            }
    except (BadZipFile, ValueError, OSError, EOFError, zlib.error) as error:
        hint = "Save names as np.array(names, str). " if "pickle" in str(error) else ""
        raise InputError(f"{path} is not an .npz of plain arrays. {hint}({error})") from error
    if {"[content_types].xml", "mimetype"} & set(members):
        raise InputError(f"{path} is a spreadsheet workbook. Save it as CSV UTF-8.")
    if size > max_bytes:
        raise InputError(
            f"The arrays of {path} take {size / 1e9:,.2f} GB; the maximum is {max_bytes / 1e9:.2f} "
            "GB. Use float32, or fewer lenses in each file."
        )
    return arrays


def _read_byte_count(file: IO[bytes]) -> int:
    """Return the size of an .npy file's array, from its header."""
    with file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    return math.prod(shape) * dtype.itemsize
