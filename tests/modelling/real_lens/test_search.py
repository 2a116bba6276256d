"""The search among scenes, against the exact power law and the Fourier renderer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, special

from lensutils import Observation, PowerLaw, Shear
from lensutils.imaging import Psf, render
from lensutils.modelling.real_lens.cutout import PreparedCutout
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight, fit_lens_light
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage
from lensutils.modelling.real_lens.scene import POSITION, Scene, SceneRenderer, make_galaxy
from lensutils.modelling.real_lens.search import SECURE_LOG_ODDS, find_candidates
from lensutils.physics import Sersic

SHAPE = 50, 56
PIXEL_SCALE = 0.09
PSF = ndimage.gaussian_filter(np.pad([[1.0]], 5), 0.8)
LENS = PowerLaw.from_einstein_radius(0.9, axis_ratio=0.8, angle=0.7) + Shear(0.03, 2.0)
SCENE = Scene(
    lens=np.array([np.log(0.9), 0, np.cos(1.4) / 9, np.sin(1.4) / 9, 0.02, -0.03, 0.01, 0.02]),
    sources=np.array([[0.2, -0.1, 0.3, -2.5, 0.4, -0.2, 0.3]]),
    neighbours=np.array([[-1.2, 0.7, 0.1, -2.0, -0.3, 0.5, -0.4]]),
)
GALAXY = Sersic(1e4, 0.7, 3.0, axis_ratio=0.7, angle=0.6)
SOURCE = Sersic(300, 0.12, 0.8, axis_ratio=0.7, angle=1.0, x0=0.25, y0=-0.1)
NEIGHBOUR = Sersic(3000, 0.15, 1.0, x0=-1.2, y0=-1.0)


def render_image(light, lens=None):
    return render(lens, light, SHAPE, PIXEL_SCALE, Psf(PSF), 3)


def make_observation(image):
    return Observation(np.random.default_rng(0).normal(image, 1), 1, PSF, PIXEL_SCALE)


def search_image(image, **options):
    observation = make_observation(image + render_image(GALAXY))
    subtracted = LightSubtractedImage(observation, fit_lens_light(observation), 1)
    return find_candidates(subtracted, reach=3.0, **options)[0]


@pytest.fixture(scope="module")
def renderer():
    x, y = (axis.ravel() for axis in make_observation(np.zeros(SHAPE)).grid)
    return SceneRenderer(x, y, np.full(x.size, PIXEL_SCALE**2), psf_variance=0.06**2)


def test_rays_follow_the_exact_isothermal_ellipsoid_with_shear(renderer):
    mass = PowerLaw.from_einstein_radius(0.9, axis_ratio=0.8, angle=0.7, x0=0.01, y0=0.02)
    shear = Shear(np.hypot(0.02, 0.03), np.arctan2(-0.03, 0.02) / 2)
    expected = (mass + shear).trace(renderer.x, renderer.y)
    assert_allclose(renderer.trace_rays(SCENE.lens)[:2], expected, atol=0.008)


def test_a_neighbour_keeps_its_flux(renderer):
    image = renderer.render_galaxies(make_galaxy(0.3, -0.2, flux=7.0, width=0.15)[None])
    assert image.sum() == pytest.approx(7.0, rel=0.002)


def test_jacobian_matches_central_differences(renderer):
    steps = 1e-3 * np.eye(SCENE.vector.size)
    forward, backward = (
        np.array([renderer.render_scene(SCENE.with_vector(vector)) for vector in vectors])
        for vectors in (SCENE.vector + steps, SCENE.vector - steps)
    )
    expected = (forward - backward) / 2e-3
    errors = np.linalg.norm(renderer.compute_jacobian(SCENE) - expected, axis=1)
    assert (errors < 0.03 * np.linalg.norm(expected, axis=1)).all()


def test_light_shape_is_that_of_the_rendered_galaxy():
    galaxy = fit_lens_light(make_observation(render_image(GALAXY)))
    expected = 0.3 / 1.7 * np.array([np.cos(1.2), np.sin(1.2)])
    assert_allclose(galaxy.measure_shape(1.0), expected, atol=0.02)
    assert not MultiGaussianLight.zero().measure_shape(1.0).any()


def test_arcs_are_lensed_and_a_brighter_neighbour_is_not():
    best = search_image(render_image(SOURCE, LENS) + render_image(NEIGHBOUR))
    assert best.einstein_radius == pytest.approx(0.9, rel=0.03)
    assert best.log_odds > SECURE_LOG_ODDS
    assert best.clutter < 0.3
    assert_allclose(best.scene.neighbours[0, POSITION], (-1.2, -1.0), atol=0.05)


def test_very_bright_arcs_are_a_secure_lens():
    source = Sersic(3e4, 0.2, 0.4, axis_ratio=0.6, angle=1.0, x0=0.3, y0=-0.1)
    best = search_image(render_image(source, LENS))
    assert best.einstein_radius == pytest.approx(0.9, rel=0.05)
    assert best.is_secure


def test_two_neighbours_on_opposite_sides_are_no_secure_lens():
    best = search_image(render_image(NEIGHBOUR) + render_image(NEIGHBOUR.shifted(2.5, 1.8)))
    assert best.log_odds < SECURE_LOG_ODDS


def test_a_named_deflector_is_never_an_image():
    """Without the name, the two patches are the images of one source."""
    arcs = render_image(SOURCE.shifted(0.2, -0.1), LENS) * 3
    x, y = make_observation(arcs).grid
    position = np.array([x.flat[arcs.argmax()], y.flat[arcs.argmax()]])
    for deflector, expected in (None, False), (position, True):
        neighbours = search_image(arcs, deflector=deflector).scene.neighbours
        assert (np.hypot(*(neighbours[:, POSITION] - position).T) < 0.15).any() == expected


def test_a_cosmic_ray_and_a_dead_pixel_are_masked_and_a_star_is_not():
    image = render_image(GALAXY)
    image[5:16, 5:16] += 3000 * PSF
    expected = np.zeros(SHAPE, bool)
    expected[[38, 39, 39, 40], [10, 11, 12, 13]] = True
    image[expected] += 200
    image[24, 32] = 0
    expected[24, 32] = True
    cutout = PreparedCutout.from_observation(make_observation(image), (25, 28), reach=2.6)
    actual = cutout.input_observation.bad[3:53, :56]
    assert actual[expected].all()
    assert not actual[~ndimage.binary_dilation(expected, np.ones((3, 3)))].any()


@pytest.mark.parametrize("index", [1.0, 4.0])
def test_concentration_is_that_of_the_sersic_profile(index):
    """The enclosed light is an incomplete gamma function (Graham & Driver 2005)."""
    galaxy = fit_lens_light(make_observation(render_image(Sersic(1e4, 0.7, index))))
    scale = special.gammaincinv(2 * index, 0.5)
    inner, outer = special.gammainc(2 * index, scale * (np.array([0.3, 1]) / 0.7) ** (1 / index))
    assert galaxy.measure_concentration(1.0) == pytest.approx(inner / outer, abs=0.02)
