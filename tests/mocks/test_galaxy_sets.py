from itertools import islice

import h5py
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose
from PIL import Image

from lensutils.core.settings import hash_settings
from lensutils.errors import InputError
from lensutils.imaging.observation import make_pixel_grid
from lensutils.mocks.galaxy_sets.galaxy import X, Y
from lensutils.mocks.galaxy_sets.library import BUILT_IN_SETS, open_galaxies, resolve_galaxy_source

WIDTHS = 4.0, 5.0, 7.5


def make_gaussian(width):
    x, y = make_pixel_grid((70, 80), 1.0)
    return 10 + 200 * np.exp(-((x - 3) ** 2 + (y + 2) ** 2) / (2 * width**2))


def measure_half_light_radius(galaxy):
    order = np.argsort(np.hypot(X, Y), axis=None)
    return np.interp(0.5, galaxy.image.ravel()[order].cumsum(), np.hypot(X, Y).ravel()[order])


def write_directory(directory, images):
    fits.writeto(directory / "a.FITS", images[0])
    np.save(directory / "b.npy", np.stack(3 * [images[1]]))
    Image.fromarray(images[2].round().astype(np.uint8)).save(directory / "c.png")
    (directory / "notes.txt").write_text("no image")
    (directory / "._a.FITS").write_text("left by macOS")
    return directory


def write_npz(directory, images):
    np.savez(directory / "set.npz", galaxies=np.stack(3 * [images], axis=-1), ids=np.arange(3))
    return directory / "set.npz"


def write_galaxy10(directory, images):
    with h5py.File(directory / "Galaxy10_DECals.h5", "w") as file:
        stack = np.array([make_gaussian(2.0), *images]).round().astype(np.uint8)
        file["images"] = np.stack(3 * [stack], axis=-1)
        file["ans"] = [2, 5, 6, 7]
    return directory / "Galaxy10_DECals.h5"


def write_cosmos(directory, images):
    hdus = [fits.PrimaryHDU(images[2]), *map(fits.ImageHDU, images[:2])]
    fits.HDUList(hdus).writeto(directory / "images_n1.fits")
    rows = np.array(
        [("images_n1.fits", n) for n in (1, 2, 0)], [("GAL_FILENAME", "S20"), ("GAL_HDU", "i4")]
    )
    fits.writeto(directory / "real_galaxy_catalog_23.5.fits", rows)
    return directory / "real_galaxy_catalog_23.5.fits"


@pytest.mark.parametrize("write_set", [write_directory, write_npz, write_galaxy10, write_cosmos])
def test_every_format_gives_the_same_galaxies(write_set, tmp_path):
    galaxies = open_galaxies(
        write_set(tmp_path, np.array([make_gaussian(width) for width in WIDTHS]))
    )
    assert_allclose([galaxy.relative_size for galaxy in galaxies], np.array(WIDTHS) / 5, rtol=0.02)
    expected = 0.5 ** (X**2 + Y**2)  # a Gaussian, in half-light radii
    for galaxy in galaxies:
        assert_allclose(galaxy.image, expected / expected.sum(), atol=0.025 / expected.sum())


def test_galaxy10_classes_are_selected_by_kind(tmp_path):
    file = write_galaxy10(tmp_path, [make_gaussian(width) for width in WIDTHS])
    assert [len(open_galaxies(file, kind)) for kind in ("ellipticals", "spirals")] == [1, 3]


def test_galaxy10_sdss_has_its_own_classes(tmp_path):
    """In astroNN's list, 1-3 are smooth, 4-6 edge-on, and 7-9 face-on spirals."""
    classes = np.repeat(np.arange(10), 2 ** np.arange(10))  # the length identifies the classes
    with h5py.File(tmp_path / "Galaxy10.h5", "w") as file:
        file.create_dataset("images", (len(classes), 69, 69, 3), np.uint8)
        file["ans"] = classes
    assert len(open_galaxies(tmp_path / "Galaxy10.h5", "ellipticals")) == 2 + 4 + 8
    spirals = open_galaxies(tmp_path / "Galaxy10.h5", "spirals")
    assert (len(spirals), spirals.label) == (128 + 256 + 512, "Galaxy10 SDSS spirals")


@pytest.mark.parametrize("stem", ["real_galaxy_catalog_23.5_example", "AEGIS_F606w_catalog"])
def test_galsim_catalogue_is_recognised_by_its_columns(tmp_path, stem):
    images = [make_gaussian(width) for width in WIDTHS]
    catalogue = write_cosmos(tmp_path, images).rename(tmp_path / f"{stem}.fits")
    fits.writeto(tmp_path / f"{stem}_fits.fits", np.zeros(3, [("IDENT", "i4")]))
    for source in catalogue, tmp_path:
        sizes = [galaxy.relative_size for galaxy in open_galaxies(source)]
        assert_allclose(sizes, np.array(WIDTHS) / 5, rtol=0.02)


def test_blank_image_is_skipped_but_blank_set_is_rejected(tmp_path):
    np.save(tmp_path / "some.npy", [np.ones((70, 80)), make_gaussian(5.0)])
    assert measure_half_light_radius(open_galaxies(tmp_path / "some.npy")[0]) == pytest.approx(
        1, abs=0.03
    )
    np.save(tmp_path / "none.npy", np.ones((2, 70, 80)))
    with pytest.raises(InputError, match="no usable image.*no galaxy"):
        open_galaxies(tmp_path / "none.npy")[0]


def test_missing_and_empty_sets_are_rejected(tmp_path):
    with pytest.raises(InputError, match="no galaxies in"):
        open_galaxies(tmp_path)
    with pytest.raises(InputError, match="There is no .*one of ellipticals"):
        open_galaxies(tmp_path / "missing")


@pytest.mark.parametrize("name", BUILT_IN_SETS)
def test_built_in_sets_are_standardised_and_labelled_as_stand_ins(name):
    galaxies = open_galaxies(name)
    assert len(galaxies) > 50 and "stand-in" in galaxies.label
    for index in range(20):
        assert galaxies[index].image.sum() == pytest.approx(1, abs=1e-5)
        assert measure_half_light_radius(galaxies[index]) == pytest.approx(1, abs=0.35)


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "count"), [("probes.npz", 4), ("cosmos", 10), ("cosmos100", 100)])
def test_real_sets_open(real_data, name, count):
    galaxies = open_galaxies(real_data / name)
    assert len(galaxies) == count
    radii = [measure_half_light_radius(galaxy) for galaxy in islice(galaxies, 10)]
    assert_allclose(radii, 1, atol=0.2)


def test_extension_selects_the_set_and_enters_its_key(tmp_path):
    stack = np.array([make_gaussian(width) for width in WIDTHS])
    hdus = [fits.PrimaryHDU(), fits.ImageHDU(stack[:2], name="A"), fits.ImageHDU(stack, name="B")]
    fits.HDUList(hdus).writeto(tmp_path / "sets.fits")
    sources = [resolve_galaxy_source(f"{tmp_path}/sets.fits[{name}]") for name in "AB"]
    assert [len(open_galaxies(source)) for source in sources] == [2, 3]
    assert len(set(map(hash_settings, sources))) == 2


def test_oversized_galaxies_are_refused_from_their_headers(tmp_path):
    np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.uint8, (5000, 5000))
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file.create_dataset("images", (1, 50_000, 50_000, 3), np.uint8, chunks=True)
        file["ans"] = [5]
    for source in tmp_path, tmp_path / "large.npy", tmp_path / "large.h5":
        with pytest.raises(InputError, match="the limit is 4096×4096"):
            open_galaxies(source)[0]


def test_science_image_is_selected_by_its_role(tmp_path):
    def write_extensions(**images):
        hdus = [fits.ImageHDU(image, name=name) for name, image in images.items()]
        fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "a.fits", overwrite=True)

    image = make_gaussian(5.0)
    write_extensions(SCI=image)
    expected = open_galaxies(tmp_path / "a.fits")[0].image
    write_extensions(ERR=np.sqrt(image), SCI=image, PSF=make_gaussian(2.0))
    for source in tmp_path, tmp_path / "a.fits":
        assert_allclose(open_galaxies(source)[0].image, expected)
    write_extensions(G=image, R=image)
    with pytest.raises(InputError, match=r"a.fits\[EXT\]: 1 \(G\), 2 \(R\)"):
        open_galaxies(tmp_path / "a.fits")
