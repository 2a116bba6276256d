from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.mocks.surveys import Hubble
from lensutils.mocks.surveys.hubble import CAMERA
from lensutils.neural import SIGMA_SUB_INDEX, polar, ring_network
from lensutils.studies.estimators.pixel_training import RING_TRAININGS
from lensutils.workflow import Project

X, Y = np.meshgrid(*2 * [np.arange(128) - 63.5])


def make_ring(wiggle=0.0):
    """A ring at (5, −3) with a Gaussian profile of width 3, at the radius 28 + wiggle × cos 5θ."""
    radius = np.hypot(X - 5, Y + 3) - 28 - wiggle * np.cos(5 * np.arctan2(Y + 3, X - 5))
    return 3000 * np.exp(-((radius / 3) ** 2) / 2)


def test_unrolled_ring_has_its_centre_and_a_wiggle_of_a_tenth_of_a_pixel():
    (inputs,) = polar.unroll_images(make_ring(wiggle=0.1)[None])
    # A blur of variance 4/3 shrinks the ring, and the ridge's smoothing damps harmonic 5.
    expected = 28 - 4 / 3 / (2 * 28) + 0.1 * np.exp(-1 / 8) * np.cos(5 * polar.ANGLES)
    centre_error = 5 * inputs[:, -2] - polar.RADIAL @ [5, -3]
    assert_allclose(4 * (inputs[:, -3] + 7) + centre_error, expected, atol=0.02)
    assert_allclose(5 * inputs[0, -2:], [5, -3], atol=0.05)


def test_unrolled_brightness_is_that_of_a_blurred_gaussian_profile():
    (inputs,) = polar.unroll_images(make_ring()[None])
    variance = 3**2 + 1 + 1 / 3 + 1.3**2  # the ring, the blur, the spline and the radial window
    brightness = 4 * Hubble().variance ** 0.5 * np.sinh(inputs[:, 7] + 3)
    assert_allclose(brightness, 3000 * 3 / variance**0.5, rtol=3e-3)


def test_images_without_a_ring_give_finite_inputs():
    images = np.zeros((3, 128, 128))
    images[1] = -100
    images[2, 1, 1] = 1e6
    assert np.isfinite(polar.unroll_images(images)).all()


def test_radial_harmonic_of_the_deflection_is_in_one_label():
    cells = CAMERA.node_grid.reshape(2, 33, 4, 33, 4).mean(axis=(2, 4))
    angle = np.arctan2(cells[1], cells[0])
    deflection = 1e-3 * np.cos(6 * angle)[..., None] * np.dstack([np.cos(angle), np.sin(angle)])
    labels = ring_network.make_deflection_labels(deflection, 50 * polar.RADIAL)
    expected = np.zeros((32, 8))
    expected[:, 2] = np.arcsinh(1e-3 * 6**2 / 3**0.5 * np.cos(6 * polar.ANGLES[::2]) / 0.02)
    assert_allclose(labels, expected, atol=0.04)


@pytest.mark.parametrize("seed", range(16))
def test_symmetry_keeps_the_deflection_the_gradient_of_its_potential(seed):
    """The potential stands in for the image, which is transformed as a scalar."""

    def differentiate(potential):
        return np.stack(np.gradient(potential, axis=(2, 1)), axis=-1)

    rng = np.random.default_rng(seed)
    potential = rng.normal(size=(1, 6, 6))
    batch = {"inputs": potential, "deflection": differentiate(potential), "truth": np.ones((1, 9))}
    augmented = ring_network.augment_batch(batch, rng, map_weight=1, noise_level=1)
    assert_allclose(augmented["deflection"], differentiate(augmented["inputs"]))


def test_training_noise_is_the_simulators():
    simulator = Hubble(members=(0,))
    signal = simulator.noise_free(simulator.draw_system(0, 0))
    unit_sigma = ring_network.add_noise(signal, 1.0) - signal
    errors = (simulator.simulate(1)["images"][0] - signal) / unit_sigma
    assert errors[signal > 200].std() == pytest.approx(1, abs=0.05)
    assert errors[signal < 200].std() == pytest.approx(1, abs=0.03)


def test_stored_network_measures_sigma_sub_of_new_lenses_with_calibrated_widths():
    training = RING_TRAININGS["standard"]
    estimator = training.restore(*Project(root=Path(__file__).parents[2]).load(training.tasks))
    lenses = Hubble(members=tuple(range(40))).simulate(256, seed=7)
    posteriors = estimator(lenses["images"])
    mean = posteriors.mean[:, SIGMA_SUB_INDEX]
    errors = (mean - lenses["sigma_sub"]) / posteriors.sigma[:, SIGMA_SUB_INDEX]
    assert np.corrcoef(mean, lenses["sigma_sub"])[0, 1] > 0.55
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(1, abs=0.15)
