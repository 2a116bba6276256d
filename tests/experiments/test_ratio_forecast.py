from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp

from lensutils.experiments.filipp import ratio_forecast
from lensutils.mocks.surveys import Lsst
from lensutils.physics.filipp_subhaloes import F_SUB_PRIOR, HostFractionPopulation
from lensutils.physics.subhaloes import Subhaloes


@pytest.mark.parametrize("beta", [-1.2, -0.9, -0.6])
def test_catalogue_represents_the_mass_of_the_population(beta):
    """Eq. 13 of Filipp et al.: the subhaloes' total mass is f_sub times the host's."""
    counts = ratio_forecast.compute_expected_counts(1.3, beta)
    expected = HostFractionPopulation(1.3, beta).mass_in_disc
    assert counts @ ratio_forecast._make_haloes().mass == pytest.approx(expected, rel=0.05)


def test_linear_signal_matches_the_simulator():
    simulator = Lsst()
    camera = simulator.camera
    smooth = replace(simulator.draw_system(0, 0), subhaloes=Subhaloes([], [], [], []))
    perturbed = replace(smooth, subhaloes=Subhaloes(0.02, 0.5, 1.0, 0.6))
    smooth_rays, rays = (
        camera.trace_rays(system.host, simulator.compute_subhalo_deflection(system), (0, 0))
        for system in (smooth, perturbed)
    )
    (actual,) = ratio_forecast.compute_halo_signals(camera, smooth, (rays - smooth_rays)[None])
    expected = simulator.noise_free(perturbed) - simulator.noise_free(smooth)
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(("gain", "variance_gain"), [(20, 0), (0, 200)])
def test_scores_match_direct_inference_of_one_number(gain, variance_gain):
    """The datum is normal, with mean gain × f_sub and variance 1 + variance_gain × f_sub."""
    rng = np.random.default_rng(0)
    f_sub = rng.uniform(*F_SUB_PRIOR, 1500)
    variance = 1 + variance_gain * f_sub
    data = rng.normal(gain * f_sub, np.sqrt(variance))
    log_likelihood = -((data[:, None] - gain * f_sub) ** 2 / variance + np.log(variance)) / 2
    log_posterior = log_likelihood - logsumexp(log_likelihood, axis=1, keepdims=True)
    arguments = np.ones((1, 1)), np.full((16, 1), gain), np.full((16, 1), variance_gain)
    scores = [np.hstack(ratio_forecast.forecast_scores(*arguments, rng)) for _ in range(10)]
    log_score, correlation, _ = np.mean(scores, axis=0)
    assert log_score == pytest.approx(log_posterior.diagonal().mean() + np.log(1500), abs=0.04)
    expected = np.corrcoef(np.exp(log_posterior) @ f_sub, f_sub)[0, 1]
    assert correlation == pytest.approx(expected, abs=0.05)


def test_min_lens_count_matches_the_binary_divergence():
    expected = -np.log(4 * 0.0027 * 0.9973) / 2 / 0.02
    assert ratio_forecast.compute_min_lens_count(np.array([0.01, 0.03])) == pytest.approx(expected)
