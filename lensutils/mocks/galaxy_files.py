"""Finding the science image of a galaxy's FITS file."""

from functools import lru_cache
from pathlib import Path

from astropy.io import fits

from lensutils.errors import InputError
from lensutils.imaging.files import ARRAY_SUFFIXES, select_image_hdus
from lensutils.imaging.selection import find_candidates, prefer, require_one


def select_galaxy_extension(path: Path, argument: str | None = None) -> int | None:
    """Return the index of the HDU with the science image; None if that is the file's first image.

    If several fit, the first is taken, unless `argument` names a parameter that takes `FILE[EXT]`.
    """
    if path.is_dir() or path.suffix.lower() in (*ARRAY_SUFFIXES, ".h5", ".hdf5"):
        return None
    return _select_extension(path, argument, path.stat().st_mtime_ns)


@lru_cache(1000)
def _select_extension(path: Path, argument: str | None, _modification_time: int) -> int | None:
    try:
        with fits.open(path, ignore_missing_end=True) as hdus:
            indices = [index for index, _ in select_image_hdus(hdus)]
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a readable FITS, .npy, .npz, PNG or JPEG file.") from error
    if len(indices) < 2:
        return None
    planes = find_candidates(argument or "galaxies", path, ("image", None))  # type: ignore[arg-type]
    planes = prefer(planes, lambda plane: plane.role or plane.index == 0)
    planes = list({plane.index: plane for plane in planes}.values())
    index = require_one(argument, planes).index if argument else planes[0].index
    return None if index == indices[0] else index
