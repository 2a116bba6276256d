"""Expected values are those of a Gaussian measurement x = θ + noise, in closed form."""

import json

import numpy as np
import pytest

from lensutils.diagnostics.estimators.audit_report import Audit
from lensutils.diagnostics.estimators.bias_tests import evaluate_shifts
from lensutils.diagnostics.estimators.likelihoods import GridLikelihoods
from lensutils.diagnostics.estimators.posteriors import make_posterior_likelihoods
from lensutils.diagnostics.estimators.priors import Prior

EVEN_GRID = np.linspace(-6, 6, 61)
UNEVEN_GRID = 6 * np.sinh(np.linspace(-2.5, 2.5, 41)) / np.sinh(2.5)
GRIDS = {"table": None, "even": EVEN_GRID, "uneven": UNEVEN_GRID}
parametrize_grid = pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)


def make_likelihoods(x, truth, stated_sigma, grid, scale=1.0, offset=0.0):
    """Return posteriors under N(0, 1), or log ratios on `grid`, in a rescaled unit."""
    truth = offset + scale * truth
    if grid is None:
        variance = np.broadcast_to(1 / (1 + stated_sigma**-2.0), x.shape)
        mean = offset + scale * x * variance / stated_sigma**2
        sigma = scale * variance[:, None] ** 0.5
        return make_posterior_likelihoods(
            "", truth, [mean[:, None], sigma], Prior(offset, scale), [truth]
        )
    constants = np.random.default_rng(1).normal(0, 30, (x.size, 1))
    log_ratio = constants - ((grid - x[:, None]) / np.reshape(stated_sigma, (-1, 1))) ** 2 / 2
    return GridLikelihoods(truth, offset + scale * grid, log_ratio.astype(np.float32))


def simulate_likelihoods(
    grid, count=2000, noise=0.5, stated_sigma=None, bias=0.0, fixed_truth=None, seed=0, **unit
):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=count) if fixed_truth is None else np.full(count, fixed_truth)
    x = truth + bias + noise * rng.normal(size=count)
    return make_likelihoods(x, truth, noise if stated_sigma is None else stated_sigma, grid, **unit)


@parametrize_grid
def test_an_exact_estimator_is_informative_and_calibrated(grid):
    noise = np.random.default_rng(2).uniform(0.3, 1, 2000)
    actual = evaluate_shifts({"none": simulate_likelihoods(grid, noise=noise)})["none"]
    assert (actual.verdict, actual.informative, actual.calibrated) == ("no bias found", True, True)
    assert actual.bias_error == pytest.approx(np.sum(noise**-2) ** -0.5, rel=0.07)
    assert actual.scatter == pytest.approx(1, abs=3 * actual.scatter_error)
    assert actual.coverage[1] == pytest.approx(0.95, abs=0.015)


@parametrize_grid
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e-3, 1e4), (1e8, -3e9)])
def test_an_offset_of_one_sigma_fails_in_any_unit(grid, scale, offset):
    actual = evaluate_shifts(
        {"none": simulate_likelihoods(grid, bias=0.5, scale=scale, offset=offset)}
    )["none"]
    assert (actual.verdict, actual.calibrated) == ("biased", False)
    assert actual.bias / scale == pytest.approx(0.5, abs=0.03)
    assert actual.usable_lenses == pytest.approx(4, rel=0.1)
    assert actual.coverage[1] == pytest.approx(0.83, abs=0.03)  # Φ(0.96) − Φ(−2.96)
    assert actual.coverage[10] == pytest.approx(0.115, abs=0.07)  # Φ(1.96 − √10)


@parametrize_grid
@pytest.mark.parametrize("fixed_truth", [None, 0.0, 1.7])
def test_shrinkage_towards_the_prior_is_no_bias(grid, fixed_truth):
    """At 1.7 the posterior means are low by 1.5, which is 1.6 of their widths."""
    unshifted, shifted = (
        simulate_likelihoods(grid, 4000, 3.0, bias=bias, fixed_truth=fixed_truth)
        for bias in (0, -0.6)
    )
    actual = evaluate_shifts({"none": unshifted, "shifted": shifted})
    assert (actual["none"].verdict, actual["none"].calibrated) == ("no bias found", True)
    assert actual["none"].informative is (True if fixed_truth is None else None)
    assert actual["shifted"].verdict == "biased"
    assert actual["shifted"].bias == pytest.approx(-0.6, abs=0.12)
    low, high = actual["shifted"].usable_lenses_interval
    assert low < (2 * 3 / 0.6) ** 2 < high


@parametrize_grid
@pytest.mark.parametrize(
    ("scatter", "stated_sigma", "fixed_truth"),
    [(0, 1e4, None), (0, 1e4, 0.7), (0, 0.3, None), (0, 0.3, 0.0), (0.5, 0.5, None)],
    ids=["the prior", "the prior, one truth", "a constant", "a constant at the truth", "noise"],
)
def test_an_estimator_that_ignores_the_image_is_uninformative(
    grid, scatter, stated_sigma, fixed_truth
):
    rng = np.random.default_rng(3)
    truth = rng.normal(size=500) if fixed_truth is None else np.full(500, fixed_truth)
    uninformative = make_likelihoods(scatter * rng.normal(size=500), truth, stated_sigma, grid)
    audit = Audit(evaluate_shifts({"shifted": uninformative, "none": uninformative}))
    assert [result.verdict for result in audit.shifts.values()] == 2 * ["uninformative"]
    assert audit["shifted"].usable_lenses is None and "uninformative" in audit.format_headline()


@parametrize_grid
def test_a_shift_that_makes_the_output_constant_does_not_pass(grid):
    truth = np.random.default_rng(4).normal(size=500)
    constant, flat = (
        make_likelihoods(np.full(500, 2.0), truth, stated_sigma, grid)
        for stated_sigma in (0.5, 1e4)
    )
    actual = evaluate_shifts(
        {"none": simulate_likelihoods(grid), "constant": constant, "flat": flat}
    )
    assert (actual["constant"].verdict, actual["flat"].verdict) == ("biased", "uninformative")
    assert actual["constant"].bias == pytest.approx(2 - truth.mean(), abs=0.01)


@parametrize_grid
@pytest.mark.parametrize(
    ("stated_sigma", "expected_note"), [(0.25, "Overconfident"), (1.0, "Underconfident")]
)
def test_wrong_widths_are_not_calibrated(grid, stated_sigma, expected_note):
    actual = evaluate_shifts({"none": simulate_likelihoods(grid, stated_sigma=stated_sigma)})[
        "none"
    ]
    assert actual.calibrated is False and expected_note in actual.notes[0]
    assert actual.scatter == pytest.approx(0.5 / stated_sigma, rel=0.05)


@parametrize_grid
def test_a_scatter_of_1_19_with_an_error_of_0_04_is_not_calibrated(grid):
    truth, noise = np.random.default_rng(9).normal(size=(2, 450))
    x = truth + 0.5 * 1.19 * (noise - noise.mean()) / noise.std()
    actual = evaluate_shifts({"none": make_likelihoods(x, truth, 0.5, grid)})["none"]
    assert (actual.scatter, actual.scatter_error) == pytest.approx((1.19, 0.04), abs=0.005)
    assert (actual.verdict, actual.calibrated) == ("no bias found", False)


@parametrize_grid
def test_a_bias_that_averages_to_zero_over_the_prior_is_detected(grid):
    rng = np.random.default_rng(5)
    truth = rng.normal(size=2000)
    shrunk = make_likelihoods(0.8 * truth + 0.5 * rng.normal(size=2000), truth, 0.5, grid)
    actual = evaluate_shifts({"none": shrunk})["none"]
    assert actual.verdict == "biased" and abs(actual.bias) < 0.04
    assert float(actual.notes[0].split()[4]) == pytest.approx(-0.2, abs=0.03)


def test_an_exact_estimator_is_rarely_called_biased_among_many_shifts():
    """At 1%, six or more of 150 audits have a chance of 0.4%. Uncorrected, 50 would be."""
    audits = (
        evaluate_shifts(
            {str(n): simulate_likelihoods(None, 60, seed=20 * audit + n) for n in range(20)}
        )
        for audit in range(150)
    )
    assert (
        sum(any(result.verdict == "biased" for result in actual.values()) for actual in audits) < 6
    )


def test_a_likelihood_that_is_not_gaussian_peaks_at_the_analytic_maximum():
    """Poisson counts with 1.3 times the mean that the estimator assumes."""
    rng = np.random.default_rng(6)
    grid = np.geomspace(0.2, 20, 50)
    counts = {"none": rng.poisson(2, 3000), "more": rng.poisson(2.6, 3000)}
    curves = {name: np.outer(n, np.log(grid)) - grid for name, n in counts.items()}
    actual = evaluate_shifts(
        {
            name: GridLikelihoods(np.full(3000, 2.0), grid, log_ratio)
            for name, log_ratio in curves.items()
        }
    )
    mean = counts["more"].mean()
    assert actual["none"].calibrated and actual["more"].bias == pytest.approx(mean - 2, rel=3e-3)
    assert actual["more"].usable_lenses == pytest.approx(
        2 / (mean * np.log(mean / 2) - mean + 2), 3e-3
    )


def test_a_peak_beyond_the_grid_or_far_from_a_floored_tail_is_biased():
    beyond = evaluate_shifts({"far": simulate_likelihoods(EVEN_GRID, bias=9, fixed_truth=1.0)})[
        "far"
    ]
    assert (beyond.verdict, beyond.bias, beyond.bias_error) == ("biased", 5, None)
    grid = np.linspace(0, 1, 500)
    x = np.random.default_rng(7).normal(0.7, 0.01, (200, 1))
    floored = np.log(np.exp(-(((grid - x) / 0.01) ** 2) / 2) + 1e-12)
    actual = evaluate_shifts({"far": GridLikelihoods(np.full(200, 0.3), grid, floored)})["far"]
    assert actual.verdict == "biased" and actual.bias == pytest.approx(0.4, abs=0.003)


def test_a_hundred_thousand_float32_ratios_give_the_float64_answer():
    x = np.random.default_rng(8).normal(0.31, 1, 100_000)
    actual = make_likelihoods(x, np.full(x.size, 0.3), 1.0, np.linspace(-5, 5, 9))
    assert actual.find_best_offset() == pytest.approx(x.mean() - 0.3, abs=1e-5)


def test_the_report_is_strict_json_and_never_says_safe():
    uninformative = make_likelihoods(np.zeros(50), np.zeros(50), 1e4, None)
    audit = Audit(
        evaluate_shifts(
            {
                "a": simulate_likelihoods(None, bias=1),
                "b": uninformative,
                "none": simulate_likelihoods(None),
            }
        )
    )
    actual = json.loads(audit.to_json(), parse_constant=pytest.fail)
    assert [entry["verdict"] for entry in actual.values()] == [
        "no bias found",
        "biased",
        "uninformative",
    ]
    assert "safe" not in f"{audit}{audit.to_json()}".lower()
