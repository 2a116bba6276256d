from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.mocks.surveys import Hubble, Normal
from lensutils.neural.posterior import stack_parameters
from lensutils.neural.residuals import FEATURE_COUNT, extract_features
from lensutils.neural.smooth_fit import LENS_PARAMETER_COUNT, _linearise_model, fit_smooth_model


def fit_mocks(sigma_sub):
    lenses = replace(Hubble(), sigma_sub=Normal(sigma_sub, 0)).simulate(20)
    truth = stack_parameters(lenses)[:, :LENS_PARAMETER_COUNT]
    starts = np.random.default_rng(0).normal(truth, [0.01, 0.05, *6 * [0.015]])
    return truth, list(map(fit_smooth_model, lenses["images"], starts))


def extract_mock_features(sigma_sub):
    _, fits = fit_mocks(sigma_sub)
    return np.array([extract_features(fit) for fit in fits])


def test_smooth_lens_is_recovered_and_the_residual_is_noise():
    truth, fits = fit_mocks(sigma_sub=0.0)
    errors = np.abs([fit.lens for fit in fits] - truth)
    assert (np.median(errors, axis=0) < [1e-3, 0.01, *6 * [2e-3]]).all()
    assert np.median([np.mean(fit.residual**2) for fit in fits]) == pytest.approx(0.98, abs=0.03)


def test_subhaloes_increase_the_matched_filter_power():
    smooth = extract_mock_features(sigma_sub=0.0)
    perturbed = extract_mock_features(sigma_sub=3e-3)
    assert smooth.shape == (20, FEATURE_COUNT)
    power_index = -8  # the largest scale, in the most sensitive pixels
    assert np.mean(perturbed[:, power_index] > smooth[:, power_index]) >= 0.9


def test_jacobian_matches_finite_differences():
    rng = np.random.default_rng(1)
    rays = rng.normal(0, 0.3, (2, 50))
    ray_jacobian = rng.normal(size=(8, 2, 50))
    point = np.r_[rng.normal(0.5, 0.3, 45), 0.02, -0.03, 0.1, -0.2, np.zeros(8)]

    def linearise_at(point):
        splines, source, lens_offset = np.split(point, [45, 49])
        perturbed_rays = rays + np.tensordot(lens_offset, ray_jacobian, 1)
        return _linearise_model(perturbed_rays, ray_jacobian, source, splines, np.full(50, 3.0))

    def compute_model(point):
        _, model, _ = linearise_at(point)
        return model

    steps = 1e-7 * np.eye(point.size)
    differences = [compute_model(point + step) - compute_model(point - step) for step in steps]
    jacobian, _, _ = linearise_at(point)
    assert_allclose(jacobian, np.transpose(differences) / 2e-7, atol=1e-5)
