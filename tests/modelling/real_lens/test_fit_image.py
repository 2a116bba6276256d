"""`fit_image`, on mocks that are rendered more finely than it models them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from lensutils import InputError, NotLensed, Observation, fit_image, read_lens_image
from lensutils.imaging import Psf, render
from lensutils.mocks import simulate_raw_cutout
from lensutils.modelling.real_lens import FAST
from lensutils.modelling.real_lens.restarts import restart_fit
from lensutils.physics import Sersic

fit_quickly = partial(fit_image, effort=FAST)


@pytest.mark.parametrize("lens_light", [True, False])
def test_pure_noise_is_not_a_lens(lens_light):
    noise = np.random.default_rng(0).normal(size=(60, 70))
    with pytest.raises(NotLensed):
        fit_quickly(Observation(noise, 1, np.ones((3, 3)), 0.1), lens_light=lens_light)


def test_invalid_settings_are_named():
    observation = simulate_raw_cutout(np.random.default_rng(1001), 15).observation
    x, _ = observation.grid
    with pytest.raises(InputError, match="true where a pixel is used"):
        fit_image(observation.with_mask(x > 2.3))
    with pytest.raises(InputError, match="Check the pixel scale"):
        fit_image(Observation(observation.image, observation.sigma, observation.psf, 0.04 / 3600))
    with pytest.raises(InputError, match="outside the image"):
        fit_image(observation, centre=(500, 3))
    with pytest.raises(InputError, match="`centre` must have a column and a row"):
        fit_image(observation, centre=(1, 2, 3))
    with pytest.raises(InputError, match="`observation` must be an Observation, got str"):
        fit_image("lens.fits")


@pytest.fixture(scope="module")
def bright_neighbour_case():
    """A mock with a bright neighbour and a user's mask, and its fit."""
    mock = simulate_raw_cutout(np.random.default_rng(1001), 15, neighbour_count=0)
    observation = mock.observation
    light = Sersic(1, 0.6, index=3, axis_ratio=0.7, angle=1, x0=1.5, y0=1.4)
    neighbour = render(None, light, observation.image.shape, 0.04, Psf(observation.psf), 2)
    neighbour *= observation.image.max() / neighbour.max() / 2
    rng = np.random.default_rng(0)
    image = rng.normal(observation.image + neighbour, np.sqrt(neighbour.clip(0)))
    observation = observation.with_data(image, np.sqrt(observation.sigma**2 + neighbour))
    x, y = observation.grid
    return mock, fit_quickly(observation.with_mask(y > -0.2 - abs(3 * x) ** 2))


def test_a_bright_neighbour_is_subtracted_and_the_user_mask_kept(bright_neighbour_case):
    mock, fit = bright_neighbour_case
    radius, _, _ = fit.interval("einstein_radius")
    assert radius == pytest.approx(mock.mass.einstein_radius, rel=0.02)
    assert np.max(fit.window.neighbour_light) > 100 * np.median(fit.observation.sigma)
    user_mask = fit.window.input_observation.mask
    assert not (fit.observation.mask & ~user_mask).any()
    assert (~user_mask & ~fit.observation.bad).any()


def test_restarts_keep_the_true_lens_and_replace_a_planted_wrong_one():
    mock = simulate_raw_cutout(np.random.default_rng(1001), 30, lens_light=False, neighbour_count=0)
    fit = fit_quickly(mock.observation, lens_light=False)
    estimate, rival_radii = restart_fit(fit.peak)
    assert estimate is fit.peak
    assert rival_radii == pytest.approx([mock.mass.einstein_radius] * len(rival_radii), rel=0.1)
    point = fit.best.copy()
    point[fit.model.get_index("einstein_radius")] *= 1.4
    estimate, _ = restart_fit(replace(fit.peak, point=point))
    assert estimate.einstein_radius == pytest.approx(mock.mass.einstein_radius, rel=0.03)


def test_injected_faults_are_flagged(bright_neighbour_case):
    _, fit = bright_neighbour_case
    best = fit.candidates[0]
    shallow = np.where(
        np.arange(fit.best.size) == fit.model.get_index("effective_slope"), 1.06, fit.best
    )
    negative_solution = replace(fit.peak.solution, model=fit.peak.solution.model - 3)
    low_background = replace(fit.window.background, scatter=0.7)
    faults = {
        "not converged": {"drawn": replace(fit.drawn, effective_sample_size=5)},
        "fits about as well": {"rival_radii": [1.2 * best.einstein_radius]},
        "unlensed galaxies": {"candidates": [replace(best, log_odds=0)]},
        "is not lensed": {"candidates": [replace(best, clutter=0.9)]},
        "slope is at the edge": {"peak": replace(fit.peak, point=shallow)},
        "barely constrained": {
            "points": fit.best + 50 * np.eye(fit.best.size)[0] * (fit.points - fit.best)
        },
        "negative light": {"peak": replace(fit.peak, solution=negative_solution)},
        "unlike that": {"model": replace(fit.model, centre=(0.5, 0))},
        "not fitted": {"window": replace(fit.window, background=low_background)},
    }
    for message, changes in faults.items():
        assert message not in " ".join(fit.flags)
        assert message in " ".join(replace(fit, **changes).flags)


@pytest.mark.real_data
def test_a_slacs_lens_has_its_published_radius(real_data):
    """Tan et al. 2024."""
    fit = fit_quickly(read_lens_image(real_data / "slacs" / "J1627-0053.fits").observation())
    radius, _, _ = fit.interval("einstein_radius")
    assert radius == pytest.approx(1.221, rel=0.02)


@pytest.mark.real_data
def test_a_counter_image_in_the_lens_light_is_found(real_data):
    """A straight arc beside a neighbour; its published radii are 0.78″ and 0.85″."""
    path = real_data / "dinos" / "SDSSJ0819+4534.fits"
    radius, _, _ = fit_quickly(read_lens_image(path).observation()).interval("einstein_radius")
    assert radius == pytest.approx(0.8, rel=0.15)
