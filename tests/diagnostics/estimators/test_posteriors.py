"""Exact estimators with bounded priors or coarse grids. Their posteriors come from SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import gamma, truncnorm

from lensutils.diagnostics.estimators.bias_tests import evaluate_shifts
from lensutils.diagnostics.estimators.predictions import group_by_shift
from lensutils.diagnostics.estimators.priors import convert_prior
from lensutils.errors import InputError

BOUNDS = 0.001, 0.2
UNIFORM = convert_prior(None, BOUNDS)
GAUSSIAN = convert_prior((0.1, 0.057), None)


def run_audit(outputs, truth, prior=None):
    inputs = {"the test": (outputs, {"truth": truth, "shift": "none"})}
    return evaluate_shifts(group_by_shift(inputs, prior))["none"]


def draw_truths(rng, fixed_truth, count=2000):
    return rng.uniform(*BOUNDS, count) if fixed_truth is None else np.full(count, fixed_truth)


def make_posteriors(x, noise):
    return truncnorm(*(np.array(BOUNDS)[:, None] - x) / noise, x, noise)


def compute_moments(x, noise):
    """Return the truncated Gaussians' moments; SciPy takes long over each, so few are distinct."""
    nodes, indices = np.unique(np.round(x / noise, 1) * noise, return_inverse=True)
    mean, variance = make_posteriors(nodes, noise).stats()
    return {"mean": mean[indices], "sigma": variance[indices] ** 0.5}


@pytest.mark.parametrize("noise", [0.001, 0.02, 0.3])
def test_truncated_gaussians_give_back_their_likelihoods(noise):
    x = np.linspace(BOUNDS[0] - 4 * noise, BOUNDS[1] + 4 * noise, 41)
    mean, variance, *expected_shapes = make_posteriors(x, noise).stats("mvsk")
    score, information, skewness, kurtosis = UNIFORM.fit_likelihoods(mean, mean, variance**0.5)
    assert_allclose([skewness, kurtosis - 3], expected_shapes, atol=0.01)
    assert_allclose(information * noise**2, 1, rtol=0.01)
    assert_allclose(score * noise, (x - mean) / noise, atol=0.01)


@pytest.mark.parametrize("fixed_truth", [None, 0.002, 0.05])
@pytest.mark.parametrize("sample_count", [None, 100])
def test_a_uniform_prior_is_divided_out(fixed_truth, sample_count):
    rng = np.random.default_rng(0)
    truth = draw_truths(rng, fixed_truth)
    for bias, verdict in (0, "no bias found"), (0.01, "biased"):
        x = rng.normal(truth + bias, 0.05)
        outputs = compute_moments(x, 0.05)
        if sample_count:
            outputs = {"samples": make_posteriors(x, 0.05).rvs((sample_count, x.size), rng)}
        actual = run_audit(outputs, truth, UNIFORM)
        assert (actual.verdict, actual.calibrated) == (verdict, not bias)
        assert actual.bias == pytest.approx(bias, abs=0.004)


@pytest.mark.parametrize(("fixed_truth", "noise"), [(0.05, 0.05), (0.002, 0.02), (0.15, 0.01)])
def test_a_uniform_prior_stated_as_gaussian_is_refused_at_one_truth(fixed_truth, noise):
    rng = np.random.default_rng(1)
    truth = draw_truths(rng, fixed_truth)
    with pytest.raises(InputError, match="give its bounds as `uniform_prior`"):
        run_audit(compute_moments(rng.normal(truth, noise), noise), truth, GAUSSIAN)


def test_the_form_of_the_prior_does_not_matter_for_its_own_draws():
    rng = np.random.default_rng(2)
    truth = draw_truths(rng, None)
    for bias, verdict in (0, "no bias found"), (0.01, "biased"):
        outputs = compute_moments(rng.normal(truth + bias, 0.05), 0.05)
        assert run_audit(outputs, truth, GAUSSIAN).verdict == verdict


def test_moments_of_skewed_posteriors_decide_only_a_large_bias_at_one_truth():
    """Under a flat prior, a Poisson count n gives a gamma posterior of shape n + 1."""
    rng = np.random.default_rng(3)
    flat = convert_prior((0, np.inf), None)
    exact, biased = (gamma(rng.poisson(rate, 2000) + 1) for rate in (1, 12))
    with pytest.raises(InputError, match="not exactly Gaussian.*`log_ratio`"):
        run_audit({"mean": exact.mean(), "sigma": exact.std()}, np.ones(2000), flat)
    actual = run_audit({"mean": biased.mean(), "sigma": biased.std()}, np.ones(2000), flat)
    assert actual.verdict == "biased"


def test_skewed_samples_of_an_exact_estimator_are_not_called_biased():
    rng = np.random.default_rng(5)
    samples = rng.gamma(rng.poisson(1, (500, 1)) + 1, size=(500, 100))
    with pytest.raises(InputError, match="not exactly Gaussian"):
        run_audit({"samples": samples}, np.ones(500), convert_prior((0, np.inf), None))


def test_samples_of_the_prior_are_uninformative():
    rng = np.random.default_rng(4)
    outputs = {"samples": rng.uniform(*BOUNDS, (500, 100))}
    assert run_audit(outputs, draw_truths(rng, None, 500), UNIFORM).verdict == "uninformative"


def test_a_coarse_grid_is_refused_and_a_fine_one_decides():
    rng = np.random.default_rng(0)
    truth = draw_truths(rng, None)

    def audit_counts(node_count, bias):
        grid = np.linspace(*BOUNDS, node_count)
        counts = np.random.default_rng(1).poisson(1 + 200 * (truth + bias))
        log_ratio = np.outer(counts, np.log(1 + 200 * grid)) - 200 * grid
        return run_audit({"grid": grid, "log_ratio": log_ratio}, truth).verdict

    with pytest.raises(InputError, match="`grid` of 6 nodes"):
        audit_counts(6, 0)
    assert (audit_counts(24, 0), audit_counts(24, 0.003)) == ("no bias found", "biased")


def test_exact_estimators_are_rarely_called_biased_on_any_grid():
    """At 1%, four or more of 60 audits have a chance of 0.3%."""
    verdicts = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        truth = draw_truths(rng, rng.uniform(*BOUNDS) if seed % 2 else None, 1000)
        grid = np.linspace(*BOUNDS, rng.integers(4, 12))
        log_ratio = np.outer(rng.poisson(1 + 500 * truth), np.log(1 + 500 * grid)) - 500 * grid
        try:
            verdicts.append(run_audit({"grid": grid, "log_ratio": log_ratio}, truth).verdict)
        except InputError as error:
            assert "too coarse" in str(error)
    assert verdicts.count("biased") < 4 and verdicts.count("no bias found") > 20
