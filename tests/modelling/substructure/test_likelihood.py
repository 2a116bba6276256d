import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import gamma, poisson

from lensutils.errors import InputError
from lensutils.modelling.substructure import (
    EXTENDED_GRID,
    F_SUB_GRID,
    PRIOR,
    FractionLikelihood,
    Ranking,
    combine,
)
from lensutils.modelling.substructure.accept_half import compute_log_kernels
from lensutils.modelling.substructure.likelihood import compute_prior_quantile

RATE = 49_363.0


def test_prior_limit_matches_the_closed_form():
    assert PRIOR.limit() == pytest.approx((1e-3 + 0.6827 * (0.1**0.5 - 1e-3)) ** 2, rel=1e-3)
    assert compute_prior_quantile(0.6827) == pytest.approx(PRIOR.limit(), rel=1e-3)


def test_combining_lenses_counts_the_prior_once():
    """24 likelihoods exp(-f/f0) under the prior are a gamma density of shape 1/2."""
    posterior = gamma(0.5, scale=0.1 / 24)
    expected = posterior.ppf(posterior.cdf(1e-6) + 0.6827 * posterior.sf(1e-6))
    actual = combine(24 * [FractionLikelihood(-F_SUB_GRID / 0.1)]).limit()
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("count", [0, 3, 84, 4900])
def test_kernel_matches_eq_15_by_quadrature(count):
    def compute_density(f_sub):
        return poisson.pmf(count, RATE * f_sub) / np.sqrt(f_sub)

    total, _ = quad(compute_density, 1e-6, 0.1, points=[1e-5, 1e-4, 1e-3, 3e-3, 0.09], limit=200)
    (actual,) = np.exp(compute_log_kernels(np.array([count]), RATE))
    assert_allclose(actual, compute_density(F_SUB_GRID) / total, rtol=1e-6, atol=1e-12)


def test_ranking_recovers_the_acceptance_probability():
    """Draws are accepted with a known probability; eq. 14 tends to the prior times that."""
    rng = np.random.default_rng(0)
    f_sub = compute_prior_quantile(rng.random(40_000))
    is_accepted = rng.random(f_sub.size) < np.exp(-f_sub / 0.02)
    counts = rng.poisson(RATE * f_sub)
    actual = Ranking(counts[np.argsort(~is_accepted)], RATE).likelihood(is_accepted.mean()).limit()
    assert actual == pytest.approx(FractionLikelihood(-F_SUB_GRID / 0.02).limit(), rel=0.03)
    kernels = np.exp(compute_log_kernels(counts[is_accepted], RATE))
    literal = FractionLikelihood(np.log(kernels.mean(axis=0) * np.sqrt(F_SUB_GRID)))
    assert actual == pytest.approx(literal.limit(), rel=0.03)


def make_gaussian_likelihood(mean, std):
    return FractionLikelihood(-0.5 * ((F_SUB_GRID - mean) / std) ** 2)


@pytest.mark.parametrize(
    ("mean", "std", "status", "has_limit"),
    [
        (0, 1e6, "no constraint", False),
        (0, 0.035, "no constraint", False),
        (0.1, 0.05, "no constraint", False),
        (0, 0.03, "upper limit", True),
        (0.0029, 0.001, "upper limit", True),
        (0.0031, 0.001, "detection", True),
        (0.007, 0.001, "detection", True),
        (0.14, 0.02, "detection", False),
    ],
)
def test_status_follows_the_distance_of_each_end_from_the_peak(mean, std, status, has_limit):
    likelihood = make_gaussian_likelihood(mean, std)
    assert likelihood.status == status
    assert likelihood.limit_95 == (likelihood.limit(0.95) if has_limit else None)


@pytest.mark.parametrize(
    ("mean", "std", "is_extended"),
    [(0.2, 0.02, True), (0.09, 0.01, True), (0.3, 0.2, True), (0.05, 0.01, False), (0, 1, False)],
)
def test_grid_is_extended_where_its_edge_would_cut_the_peak(mean, std, is_extended):
    likelihood = FractionLikelihood(-0.5 * ((EXTENDED_GRID - mean) / std) ** 2)
    assert likelihood.grid.size == likelihood.log_likelihood.size == (286 if is_extended else 251)
    if mean > 4 * std:
        # The prior, which is locally exp(-f / 2 mean), shifts a Gaussian by -std² / 2 mean.
        expected = mean - std**2 / (2 * mean) + 1.96 * std
        assert likelihood.interval()[2] == pytest.approx(expected, rel=0.01)


def test_joint_likelihood_extends_the_grid_where_a_lens_alone_does_not():
    lenses = [FractionLikelihood(-0.5 * ((EXTENDED_GRID - x) / 0.04) ** 2) for x in (0.02, 0.38)]
    assert lenses[0].grid.size == 251
    joint = combine(lenses)
    assert joint.grid[joint.log_likelihood.argmax()] == pytest.approx(0.2, rel=0.03)
    assert combine([*lenses, PRIOR]).grid.size == 251


def test_weakest_reported_limit_is_independent_of_the_end_of_the_prior():
    """With L = exp(-a f) and an unbounded prior, 2 a f is χ² with one degree of freedom."""
    likelihood = FractionLikelihood(-45.1 * F_SUB_GRID)
    assert likelihood.limit_95 == pytest.approx(3.8415 / (2 * 45.1), rel=0.03)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: combine([]), "likelihoods"),
        (lambda: combine([None]), r"likelihoods\[0\]"),
        (lambda: make_gaussian_likelihood(0, 1).limit(95), "level"),
        (lambda: make_gaussian_likelihood(0, 1).interval(-0.5), "level"),
        (lambda: make_gaussian_likelihood(np.nan, 1), "log_likelihood"),
        (lambda: FractionLikelihood(np.zeros(10)), "log_likelihood"),
    ],
)
def test_invalid_arguments_are_refused(call, name):
    with pytest.raises(InputError, match=f"`{name}`"):
        call()
