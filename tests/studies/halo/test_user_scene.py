"""Scenes made from the user's files."""

import numpy as np
import pytest
from astropy.io import fits

from lensutils.errors import InputError
from lensutils.imaging import make_pixel_grid
from lensutils.physics import PowerLaw, circular_einstein_radius
from lensutils.studies.halo import PROFILE_CONFIGS, create_scene

CONFIG = PROFILE_CONFIGS["quick"]


@pytest.fixture
def map_path(tmp_path):
    """A file with an off-centre circular lens, and a subcritical copy of it."""
    x, y = make_pixel_grid((120, 128), 0.07)
    kappa = PowerLaw.from_einstein_radius(1.0, core=0.15, x0=0.4).convergence(x, y)
    np.savez(tmp_path / "maps.npz", kappa=[kappa, kappa / 10])
    return str(tmp_path / "maps.npz")


def test_map_becomes_a_centred_mock(map_path):
    scene, note = create_scene(CONFIG, kappa_map=map_path, index=0, pixel_scale=0.07)
    lens, mock = scene.simulate_mock()
    assert "your convergence map" in note
    assert circular_einstein_radius(lens) == pytest.approx(1.0, abs=0.01)
    assert (mock.noise_free / mock.observation.sigma).max() == pytest.approx(30)


def test_subcritical_map_is_rejected(map_path):
    scene, _ = create_scene(CONFIG, kappa_map=map_path, index=1, pixel_scale=0.07)
    with pytest.raises(InputError, match="does not lens"):
        scene.simulate_mock()


def test_note_says_that_the_default_lens_is_a_mock():
    _, note = create_scene(CONFIG)
    assert "mock" in note


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kappa_map": "absent.npz", "pixel_scale": 0.07}, "no file absent.npz"),
        ({"source": "absent.png"}, "no file absent.png"),
        ({"kappa_map": "maps.npz"}, "together"),
        ({"pixel_scale": 0.07}, "together"),
        ({"kappa_map": "a", "cutout": "b"}, "not both"),
        ({"z_source": "0.6"}, "`z_source` must be a number"),
        ({"cutout": 3}, "`cutout` must be of type"),
        ({"kappa_map": "a", "pixel_scale": 0.07, "centre": 4}, "`centre` needs both"),
        ({"axis": "xy"}, "`axis` must be one of x, y, z; got 'xy'"),
    ],
)
def test_invalid_input_does_not_fall_back_to_the_default_lens(arguments, message):
    with pytest.raises(InputError, match=message):
        create_scene(CONFIG, **arguments)


def test_source_is_the_science_extension_unless_another_is_given(tmp_path):
    hdus = [fits.ImageHDU(np.ones((9, 9)), name=name) for name in ("WHT", "SCI")]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "galaxy.fits")
    for suffix, expected in ("", 2), ("[1]", 1):
        scene, _ = create_scene(CONFIG, source=f"{tmp_path}/galaxy.fits{suffix}")
        assert scene.galaxy.extension == expected
