import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from lensutils.errors import InputError
from lensutils.imaging.files import read_extension, read_image, select_image_hdus

IMAGE = 3.0 * np.arange(48).reshape(6, 8)


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
def test_first_image_of_a_fits_file_is_read_as_native_float64(tmp_path, name):
    table = fits.BinTableHDU.from_columns([fits.Column("a", "E", array=[1.0])])
    images = [fits.ImageHDU(image.astype(">f4")) for image in (IMAGE, -IMAGE)]
    fits.HDUList([fits.PrimaryHDU(), table, *images]).writeto(tmp_path / name)
    assert_array_equal(read_image(tmp_path / name), IMAGE, strict=True)


@pytest.mark.parametrize(
    "extension, expected", [(None, [2, 3]), (3, [3]), ("SCI", [2]), (0, []), (1, []), ("DQ", [])]
)
def test_image_hdus_are_selected_by_index_or_name(extension, expected):
    images = [fits.ImageHDU(IMAGE, name=name) for name in ("SCI", "ERR")]
    hdus = fits.HDUList([fits.PrimaryHDU(), fits.BinTableHDU(), *images])
    assert [index for index, _ in select_image_hdus(hdus, extension)] == expected


def test_extension_is_read_with_its_stored_dtype(tmp_path):
    for image in IMAGE, -IMAGE:
        fits.append(tmp_path / "a.fits", image.astype(">f4"))
    assert_array_equal(read_extension(tmp_path / "a.fits", 1), (-IMAGE).astype(">f4"), strict=True)
    with pytest.raises(InputError, match="no image in extension 2"):
        read_extension(tmp_path / "a.fits", 2)


@pytest.mark.parametrize("name, tolerance", [("a.png", 1e-4), ("a.JPG", 3)])
def test_top_of_a_png_or_jpeg_is_the_last_row(tmp_path, name, tolerance):
    Image.fromarray(IMAGE.astype("u1")).convert("RGB").save(tmp_path / name, quality=95)
    assert_allclose(read_image(tmp_path / name), IMAGE[::-1], atol=tolerance)


@pytest.mark.parametrize("axis", [0, -1])
def test_stack_needs_an_index(tmp_path, axis):
    np.save(tmp_path / "a.npy", np.stack([IMAGE, 2 * IMAGE, 3 * IMAGE], axis))
    assert_array_equal(read_image(tmp_path / "a.npy", 1), 2 * IMAGE)
    for index in None, 3, -1:
        with pytest.raises(InputError, match="0 to 2"):
            read_image(tmp_path / "a.npy", index)


def test_archive_is_read_by_name_or_number(tmp_path):
    np.savez(tmp_path / "a.npz", scale=0.04, light=IMAGE, mass=2 * IMAGE)
    for index in 1, "mass":
        assert_array_equal(read_image(tmp_path / "a.npz", index), 2 * IMAGE)
    with pytest.raises(InputError, match="light, mass"):
        read_image(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.fits", "a.npy", "a.npz", "a.png"])
def test_missing_and_corrupt_files_are_rejected(tmp_path, name):
    with pytest.raises(InputError, match="no file"):
        read_image(tmp_path / name)
    (tmp_path / name).write_text("not an image")
    with pytest.raises(InputError, match="not a readable"):
        read_image(tmp_path / name)


@pytest.mark.real_data
def test_real_convergence_map_is_read_unchanged(real_data):
    path = real_data / "tng/kappa_maps.npz"
    assert_array_equal(read_image(path, 2), np.load(path)["kappa_maps"][2])
