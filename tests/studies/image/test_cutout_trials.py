import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.modelling.real_lens import fit as fit_module
from lensutils.studies import cutout_trials
from lensutils.studies.cutout_trials import TRIAL_STAGE, CutoutTrialResults


@pytest.fixture(scope="module")
def check_values():
    return TRIAL_STAGE.algorithm_check()


def test_algorithm_check_is_reproducible(check_values):
    assert_allclose(TRIAL_STAGE.algorithm_check(), check_values, atol=TRIAL_STAGE.tolerance / 100)


def test_algorithm_check_detects_a_changed_proposal(check_values, monkeypatch):
    monkeypatch.setattr(cutout_trials.draw_importance_samples, "__defaults__", (40,))  # batch_size
    assert np.abs(TRIAL_STAGE.algorithm_check() - check_values).max() > TRIAL_STAGE.tolerance


def test_algorithm_check_detects_wider_intervals(check_values, monkeypatch):
    sample_posterior = fit_module.sample_posterior

    def sample_too_widely(estimate, *arguments, **options):
        samples = sample_posterior(estimate, *arguments, **options)
        samples.points[:] += 0.5 * (samples.points - estimate.point)
        return samples

    monkeypatch.setattr(fit_module, "sample_posterior", sample_too_widely)
    assert np.abs(TRIAL_STAGE.algorithm_check() - check_values).max() > TRIAL_STAGE.tolerance


def test_statistics_use_only_detected_lenses():
    """Each posterior is 2 ± 0.2, so these truths lie at 0.5σ and -1.5σ."""
    quantiles = np.tile([1.6, 1.8, 2.0, 2.2, 2.4], (3, 1))
    lenses = [{"found": True, "default": quantiles, "truth": [truth] * 3} for truth in (2.1, 1.7)]
    results = CutoutTrialResults([*lenses, {"found": False}], controls=[])
    assert_allclose(results.compute_pulls("default", "slope"), [-0.5, 1.5])
    assert_allclose(results.radius_errors, [2 / 2.1 - 1, 2 / 1.7 - 1])
    assert results.compute_coverage("default", "slope", 1).value == 0.5
    assert results.compute_coverage("default", "slope", 2).value == 1
