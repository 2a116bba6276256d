"""The public functions of `lensutils.mocks` convert or refuse their arguments."""

import astropy.units as u
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils import mocks
from lensutils.errors import InputError
from lensutils.imaging import make_pixel_grid
from lensutils.mocks.galaxy_sets import open_galaxies
from lensutils.physics import Geometry, PowerLaw, Sersic

RNG = np.random.default_rng(0)
PARTICLES = {
    "positions": RNG.normal(size=(100, 3)),
    "masses": np.full(100, 1e9),
    "species": np.ones(100, int),
    "redshift": 0.3,
}
HALO = mocks.Particles(**PARTICLES)
IMAGE = np.exp(-(np.hypot(*make_pixel_grid((30, 36), 0.25)) ** 2))
VALID_ARGUMENTS = {
    mocks.observe: {
        "lens": PowerLaw.from_einstein_radius(0.3),
        "source": Sersic(1.0, 0.1),
        "rng": RNG,
    },
    mocks.Particles: PARTICLES,
    mocks.smoothing_lengths: {"particles": HALO},
    mocks.project: {"particles": HALO, "geometry": Geometry(0.3, 1), "lengths": np.ones(100)},
    mocks.analogue_halo: {"row": mocks.HALOES[140], "rng": RNG},
    mocks.clumpy_galaxy: {},
    mocks.galaxy_from_image: {"image": IMAGE},
    mocks.read_cutout: {"path": __file__},
    open_galaxies: {"source": "spirals"},
}
INVALID_VALUES = {
    mocks.observe: {
        "lens": [1.2],
        "source": [IMAGE],
        "rng": [0, None],
        "side": [0, 10.5, 10**6],
        "psf": [IMAGE],
        "peak_signal_to_noise": [-1, np.nan, "30"],
        "oversampling": [0, 1000],
    },
    mocks.Particles: {
        "positions": [PARTICLES["positions"] * u.s],
        "masses": [1e9],
        "species": [["stars"] * 100],
        "redshift": [-1, np.nan],
    },
    mocks.smoothing_lengths: {"particles": [IMAGE], "neighbours": [0, 2.5, True]},
    mocks.project: {
        "particles": [HALO[:0]],
        "geometry": [0.3],
        "pixels": [0, 10**5],
        "pixel_scale": [-0.04, 1 * u.kpc],
    },
    mocks.analogue_halo: {"row": [140], "rng": [0], "thinning": [1e-6, np.inf]},
    mocks.clumpy_galaxy: {"rng": [0]},
    mocks.galaxy_from_image: {
        "image": ["galaxy.fits", IMAGE * 1j, np.broadcast_to(0.0, (30_000, 30_000))],
        "half_light_radius": [0, 1 * u.kpc],
    },
    mocks.read_cutout: {"path": [None], "redshift": [-1, "0.2"]},
    open_galaxies: {"source": [None], "kind": ["spiral"]},
}


@pytest.mark.parametrize("function", INVALID_VALUES)
def test_invalid_argument_is_refused_by_name(function):
    for name, values in INVALID_VALUES[function].items():
        for value in values:
            with pytest.raises(InputError, match=f"`{name}`"):
                function(**VALID_ARGUMENTS[function] | {name: value})


def test_quantities_and_lists_give_the_same_map():
    changes = {"positions": HALO.positions * 1e3 * u.pc, "masses": HALO.masses.tolist()}
    halo = mocks.Particles(**PARTICLES | changes)
    geometry = Geometry(0.3, 1)
    expected = mocks.project(HALO, geometry, np.full(100, 2.0), "z", 32, 0.06)
    actual = mocks.project(halo, geometry, [0.002] * 100 * u.Mpc, "z", 32.0, 60 * u.mas)
    assert_allclose(actual.kappa[0], expected.kappa[0], atol=1e-6)


def test_galaxy_takes_quantities_and_leaves_its_image_unchanged():
    image = IMAGE + 5
    expected = mocks.galaxy_from_image(image, 0.2).brightness(0.1, 0.05)
    actual = mocks.galaxy_from_image(image * u.nJy, 200 * u.mas).brightness(0.1, 0.05)
    assert actual == pytest.approx(expected)
    assert_allclose(image, IMAGE + 5)
