"""Opening a set of galaxies by its name or its path."""

import warnings
from functools import lru_cache
from os import PathLike
from pathlib import Path

import numpy as np
from scipy import ndimage

from lensutils.core.rng import get_book_seed
from lensutils.core.validation import check_choice, check_type
from lensutils.errors import InputError
from lensutils.imaging.files import (
    check_array_size,
    join_extension,
    read_extension,
    read_planes,
    split_extension,
)
from lensutils.mocks.galaxies import MAX_GALAXY_SIZE
from lensutils.mocks.galaxy_files import select_galaxy_extension
from lensutils.mocks.galaxy_sets import generated
from lensutils.mocks.galaxy_sets.galaxy import GalaxySet, ImageGalaxySet
from lensutils.physics.lens import Array

GalaxySource = str | Path | tuple[Path, int | str]
BUILT_IN_SETS = "ellipticals", "spirals", "hubble"
_IMAGE_SUFFIXES = ".fits", ".fit", ".fits.gz", ".npy", ".png", ".jpg", ".jpeg"
# The smooth galaxies and the face-on spirals, as numbered in astroNN's documentation.
_GALAXY10_CLASSES = {
    "DECaLS": {"ellipticals": (2, 3, 4), "spirals": (5, 6, 7)},
    "SDSS": {"ellipticals": (1, 2, 3), "spirals": (7, 8, 9)},
}
_MAX_GALAXY_COUNT = 10_000_000
_GALAXY10_SURVEY_BY_COUNT = {17_736: "DECaLS", 21_785: "SDSS"}


def resolve_galaxy_source(name: GalaxySource) -> GalaxySource:
    """Return a built-in set's name, or the absolute path whose contents define a user's set.

    `FILE[EXT]` gives the path and the extension, so that task keys depend on both.
    """
    if isinstance(name, tuple):
        return name
    check_type("source", name, str, PathLike)
    if name in BUILT_IN_SETS:
        return name
    path, extension = split_extension(name)
    path = path.expanduser().resolve()
    if not path.exists():
        names = ", ".join(BUILT_IN_SETS)
        raise InputError(f"There is no {name}. Give a file, a directory, or one of {names}.")
    if extension is None:
        if _is_cosmos_catalogue(path):
            return path.parent
        extension = select_galaxy_extension(path, "galaxies")
    return path if extension is None else (path, extension)


def open_galaxies(source: GalaxySource, kind: str = "spirals") -> GalaxySet:
    """Open a set of source galaxies for the survey simulators.

    Parameters
    ----------
    source : the generated "ellipticals" or "spirals"; "hubble", for galaxies of the Hubble deep
        field; a directory of FITS, .npy, PNG or JPEG images; one .npz, .npy or FITS file with a
        stack of images, or `FILE[EXT]`; GalSim's COSMOS catalogue; or Galaxy10, DECaLS or SDSS.
    kind : "ellipticals" or "spirals", which selects the classes of Galaxy10.

    Returns
    -------
    A sequence of standardised galaxies, each read when it is first used.
    """
    check_choice("kind", kind, ("ellipticals", "spirals"))
    source = resolve_galaxy_source(source)
    if isinstance(source, str):
        return _open_built_in(source, get_book_seed())
    path, extension = source if isinstance(source, tuple) else (source, None)
    return _open_path(path, extension, kind, path.stat().st_mtime_ns)


@lru_cache
def _open_built_in(name: str, _book_seed: int) -> GalaxySet:
    if name == "hubble":
        cutouts = _extract_deep_field_galaxies()
        label = "Hubble deep field galaxies (a stand-in)"
        return ImageGalaxySet(label, len(cutouts), cutouts.__getitem__)
    label = f"generated {name} (a stand-in)"
    if name == "spirals":
        return GalaxySet(label, generated.SPIRAL_COUNT, generated.generate_spiral)
    return GalaxySet(label, generated.ELLIPTICAL_COUNT, generated.generate_elliptical)


@lru_cache(4)
def _open_path(
    path: Path, extension: int | str | None, kind: str, _modification_time: int
) -> GalaxySet:
    if path.is_dir() and extension is None:
        if catalogues := sorted(filter(_is_cosmos_catalogue, path.iterdir())):
            return _open_cosmos(catalogues)
        files = sorted(
            file
            for file in path.iterdir()
            if file.name.lower().endswith(_IMAGE_SUFFIXES) and not file.name.startswith(".")
        )
        return ImageGalaxySet(path.name, len(files), lambda index: _sum_bands(files[index]))
    if path.suffix.lower() in (".h5", ".hdf5") and extension is None:
        return _open_galaxy10(path, kind)
    file = join_extension(path, extension)
    planes = list(read_planes(file, merge_bands=True, max_size=MAX_GALAXY_SIZE).values())
    return ImageGalaxySet(path.name, len(planes), planes.__getitem__)


def _sum_bands(file: Path) -> Array:
    """Read a file that holds one galaxy, with a plane for each band."""
    specification = join_extension(file, select_galaxy_extension(file))
    planes = list(read_planes(specification, max_size=MAX_GALAXY_SIZE).values())
    if len(shapes := {plane.shape for plane in planes}) > 1:
        raise InputError(f"{file} holds images of different shapes: {sorted(shapes)}.")
    return np.sum(planes, axis=0)


def _is_cosmos_catalogue(path: Path) -> bool:
    """Return whether `path` is a GalSim `RealGalaxyCatalog`, and not its table of Sérsic fits."""
    from astropy.io import fits

    if not (path.match("[!.]*.fits*") and "cat" in path.name.lower() and path.is_file()):
        return False
    try:
        return "GAL_FILENAME" in fits.getheader(path, 1)["TTYPE*"].values()
    except (OSError, IndexError):
        return False


def _open_cosmos(catalogues: list[Path]) -> GalaxySet:
    from astropy.io import fits

    directory = catalogues[0].parent
    if len(catalogues) > 1:
        raise InputError(f"{directory} holds {len(catalogues)} COSMOS catalogues; keep only one.")
    if (count := fits.getval(catalogues[0], "NAXIS2", 1)) > _MAX_GALAXY_COUNT:
        raise InputError(f"{catalogues[0]} has {count:,} rows; the limit is {_MAX_GALAXY_COUNT:,}.")
    rows = fits.getdata(catalogues[0])
    if missing := {name for name in set(rows["GAL_FILENAME"]) if not (directory / name).is_file()}:
        raise InputError(f"The COSMOS catalogue needs {min(missing)} in {directory}.")

    def read_image(index: int) -> Array:
        return read_extension(directory / rows["GAL_FILENAME"][index], int(rows["GAL_HDU"][index]))

    return ImageGalaxySet("COSMOS galaxies", len(rows), read_image)


def _open_galaxy10(path: Path, kind: str) -> GalaxySet:
    import h5py

    try:
        with h5py.File(path) as file:
            count, *shape = file["images"].shape
            check_array_size(f"Each image of {path}", tuple(shape), MAX_GALAXY_SIZE)
            if len(shape) != 3 or file["ans"].shape != (count,) or count > _MAX_GALAXY_COUNT:
                raise InputError(
                    f'{path} must hold up to {_MAX_GALAXY_COUNT:,} colour "images" and one "ans" '
                    f"for each; their shapes are {file['images'].shape} and {file['ans'].shape}."
                )
            # Both releases have the same keys, but only DECaLS has pixel scales.
            is_sdss = shape[:2] == [69, 69] and "pxscale" not in file
            survey = _GALAXY10_SURVEY_BY_COUNT.get(count, "SDSS" if is_sdss else "DECaLS")
            (indices,) = np.nonzero(np.isin(file["ans"], _GALAXY10_CLASSES[survey][kind]))
    except (OSError, KeyError) as error:
        raise InputError(f'{path} is not Galaxy10, which has "images" and "ans".') from error

    def read_image(index: int) -> Array:
        with h5py.File(path) as file:
            return file["images"][indices[index]].sum(axis=-1, dtype=float)

    return ImageGalaxySet(f"Galaxy10 {survey} {kind}", indices.size, read_image)


def _extract_deep_field_galaxies() -> list[Array]:
    """Isolate each large object in scikit-image's image, whose 8 bits are stretched for display."""
    # This imports pooch, whose progress bar warns in any notebook that lacks ipywidgets.
    with warnings.catch_warnings(action="ignore"):
        from skimage.data import hubble_deep_field

    field = hubble_deep_field().mean(axis=2)
    field -= np.median(field)
    labels, _ = ndimage.label(ndimage.gaussian_filter(field, 1.0) > 12)
    cutouts = []
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        mask = labels[box] == label
        at_edge = any(axis.start == 0 or axis.stop == size for axis, size in zip(box, field.shape))
        # Stars have spikes and blended objects have gaps, so both fill little of their box.
        if mask.sum() >= 120 and mask.mean() > 0.5 and not at_edge:
            margin = max(mask.shape) // 2
            padded_box = tuple(slice(axis.start, axis.stop + 2 * margin) for axis in box)
            taper = ndimage.gaussian_filter(np.pad(mask, margin).astype(float), 2.0)
            cutouts.append(np.pad(field, margin)[padded_box] * np.minimum(3 * taper, 1))
    return cutouts
