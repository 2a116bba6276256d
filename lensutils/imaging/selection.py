"""Selecting the image, noise, PSF and mask among a file's extensions: by role, band or name."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from lensutils.core.files import require_file
from lensutils.errors import InputError
from lensutils.imaging.extensions import ImageFile, Plane, normalise_name, open_image_file
from lensutils.imaging.files import ARRAY_SUFFIXES, split_extension

_MAX_LISTED_CHOICES = 30


def select_image(specification: str | Path, extension: int | str | None, band: str | None) -> Plane:
    """Return the science image of `FILE` or `FILE[EXT]`; raise `InputError` unless it is unique."""
    path, suffix = split_extension(specification)
    if None not in (suffix, extension) and suffix != extension:
        raise InputError(f"{specification} contradicts `extension={extension}`; give only one.")
    if path.suffix.lower() in ARRAY_SUFFIXES:
        raise InputError(f"{path} is not a FITS file; the science image must be one.")
    file = open_image_file(path)
    extension = extension if suffix is None else suffix
    planes = _list_images(file) if extension is None else _select_extension(file, extension)
    if not planes:
        raise InputError(
            f"{path} has no science image. Choose one with `extension`: {_format(file.planes)}."
        )
    if band is not None:
        planes = _select_band(planes, normalise_name(band))
    labels = [_get_band_label(plane) for plane in planes]
    if len(planes) > 1 and all(labels) and len(set(labels)) == len(planes):
        raise InputError(f"Choose a band of {path} with `band`: {_join(labels)}.")
    if len(planes) > 1:
        raise InputError(f"Choose an image of {path} with `extension`: {_format(planes)}.")
    planes[0].record_use("the image")
    return planes[0]


def find_candidates(
    argument: str,
    specification: str | Path | None,
    roles: Sequence[str],
    image: Plane | None = None,
    index: int | str | None = None,
) -> list[Plane]:
    """Return the planes with one of `roles` that belong to `image`.

    They come from `specification`, which is `FILE` or `FILE[EXT]` and must give at least one,
    or else from the image's file. `index` selects a plane by its position or name instead.
    """
    if specification is None:
        assert image is not None
        return _keep_companions([p for p in image.file.planes if p.role in roles], image)
    path, extension = split_extension(specification)
    if image is not None and require_file(path).samefile(image.file.path):
        file = image.file
    else:
        file = open_image_file(path)
    if extension is not None:
        planes = _select_extension(file, extension)
    else:
        planes = [plane for plane in file.planes if plane.role in roles]
        # A file of its own often has no name, or one that was copied with the image's header.
        is_separate = image is None or file is not image.file
        if is_separate and {plane.role for plane in file.planes} in ({None}, {"image"}):
            planes = file.planes
    if index is not None:
        return [_select_position(planes or file.planes, index)]
    is_explicit = len(planes) == 1 and (extension is not None or len(file.planes) == 1)
    if image is not None and not is_explicit:
        planes = _keep_companions(planes, image)
    if not planes:
        raise InputError(
            f"{path} has no extension that is named as the `{argument}` of this image. "
            f"Choose one as {path.name}[EXT]: {_format(file.planes)}."
        )
    return planes


def require_one(argument: str, planes: list[Plane]) -> Plane:
    """Return the only one of `planes`, or raise an `InputError` that lists them."""
    name = planes[0].file.path.name
    if len({plane.index for plane in planes}) > 1:
        raise InputError(
            f"Several extensions could be the `{argument}`. "
            f"Choose one as {name}[EXT]: {_format(planes)}."
        )
    if len(planes) > 1:
        raise InputError(
            f"`{argument}` {planes[0]} has planes 0 to {len(planes) - 1}, and none is named after "
            "the image's band. Save one plane of it."
        )
    return planes[0]


def prefer(planes: list[Plane], condition: Callable[[Plane], object]) -> list[Plane]:
    """Return the planes that meet `condition`, or all of them if none does."""
    return list(filter(condition, planes)) or planes


def _list_images(file: ImageFile) -> list[Plane]:
    planes = [plane for plane in file.planes if plane.role in ("image", None)]
    if any(plane.role for plane in planes):
        planes = [plane for plane in planes if plane.role or plane.index == 0]
    planes = prefer(planes, lambda plane: "SCI" in plane.names)
    return planes or [plane for plane in file.planes if plane.role == "other"]


def _select_extension(file: ImageFile, extension: int | str) -> list[Plane]:
    name = str(extension).upper()
    if planes := [plane for plane in file.planes if name in (str(plane.index), *plane.names)]:
        return planes
    raise InputError(
        f"{file.path} has no image in extension {extension}; it has {_format(file.planes)}."
    )


def _select_position(planes: list[Plane], index: int | str) -> Plane:
    for position, plane in enumerate(planes):
        suffix = "" if plane.number is None else f"[{plane.number}]"
        if str(index).upper() in (str(position), *(name + suffix for name in plane.names)):
            return plane
    raise InputError(
        f"`index` must be a name or a number from 0 to {len(planes) - 1}, got {index}."
    )


def _select_band(planes: list[Plane], band: str) -> list[Plane]:
    if not any(map(_get_band_label, planes)):
        return [replace(plane, bands=(band,)) for plane in planes]  # for the noise and PSF files
    matches = [p for p in planes if _shares_band(p, [band]) or str(p.number) == band]
    if not matches:
        labels = _join([_get_band_label(plane) for plane in planes])
        raise InputError(f"`band` must be one of {labels} for {planes[0].file.path}; got {band}.")
    return prefer(matches, lambda plane: _get_band_label(plane) == band)


def _get_band_label(plane: Plane) -> str:
    return plane.bands[0] if plane.bands else "" if plane.number is None else str(plane.number)


def _shares_band(plane: Plane, bands: Sequence[str]) -> bool:
    """Compare names with and without their instrument, so that HSC_I matches I."""
    pairs = ((f"_{first}", f"_{second}") for first in plane.bands for second in bands)
    return any(first.endswith(second) or second.endswith(first) for first, second in pairs)


def _keep_companions(planes: list[Plane], image: Plane) -> list[Plane]:
    """Remove the planes that belong to another band, chip or exposure than `image`."""
    if not planes:
        return []
    is_same_file = planes[0].file is image.file
    images = _list_images(planes[0].file)
    is_multi_band = len({plane.bands for plane in images}) > 1
    is_multi_chip = is_same_file and len({_get_version(plane) for plane in images}) > 1
    cube_sizes = Counter(plane.index for plane in planes)
    image_cube_size = sum(plane.index == image.index for plane in image.file.planes)

    def is_companion(plane: Plane) -> bool:
        if plane.bands and image.bands and (is_multi_band or (plane.name_band and image.name_band)):
            return _shares_band(plane, image.bands)
        if cube_sizes[plane.index] == image_cube_size > 1:
            return plane.number == image.number
        is_shared = plane.role == "psf" and len(planes) == 1
        return not is_multi_chip or is_shared or _get_version(plane) == _get_version(image)

    companions = [plane for plane in planes if is_companion(plane) and plane.read is not image.read]
    conditions: list[Callable[[Plane], object]] = [
        lambda plane: _shares_band(plane, image.bands),
        lambda plane: image.bands and plane.bands[:1] == image.bands[:1],
        lambda plane: "EXTVER" in image.header and _get_version(plane) == _get_version(image),
        lambda plane: plane.header.get("ORIG_FLE", "") == image.header.get("ORIG_FLE"),  # astrocut
    ]
    selected = []
    for role in dict.fromkeys(plane.role for plane in companions):
        group = reduce(prefer, conditions, [plane for plane in companions if plane.role == role])
        # Where each image is followed by its own extensions, their order identifies them.
        owners = [sum(other.index < plane.index for other in images) for plane in group]
        if is_same_file and len(images) > 1 and owners == list(range(1, len(images) + 1)):
            group = [group[sum(other.index < image.index for other in images)]]
        selected += group
    return selected


def _get_version(plane: Plane) -> int:
    return plane.header.get("EXTVER", 1)


def _format(planes: list[Plane]) -> str:
    names = {plane.index: plane.file.names[plane.index] for plane in planes}
    return _join([f"{index} ({name})" if name else str(index) for index, name in names.items()])


def _join(choices: list[str]) -> str:
    is_short = len(choices) <= _MAX_LISTED_CHOICES
    return ", ".join(choices if is_short else [*choices[:3], "...", choices[-1]])
