import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from lensutils.errors import InputError
from lensutils.physics.mass_function import MassFunction, compute_mean_mass

REFERENCE = json.loads(Path(__file__).with_name("subhalo_reference.json").read_text())


def get_mass_limits(case):
    return {"lightest": case["m_min"], "heaviest": case["m_max"]}


@pytest.mark.parametrize("case", REFERENCE["mean_mass"])
def test_mean_mass_matches_mpmath(case):
    """The cases include slopes -1 and -2."""
    assert_allclose(
        compute_mean_mass(case["slope"], case["m_min"], case["m_max"]),
        case["mean_mass"],
        rtol=1e-12,
    )


@pytest.mark.parametrize("case", REFERENCE["filipp_nre_counts"])
def test_count_from_host_fraction_matches_mpmath(case):
    function = MassFunction.from_host_fraction(
        case["f_sub"], log_slope=case["beta"], host_mass=case["M_host"], **get_mass_limits(case)
    )
    assert_allclose(function.expected_count, case["n_mean"], rtol=1e-12)
    assert function.slope == case["beta"] - 1


@pytest.mark.parametrize("case", REFERENCE["filipp_snpe_counts"])
def test_count_from_number_density_matches_mpmath(case):
    settings = {
        "slope": case["beta"],
        "area": 30,
        "pivot": case["m_pivot"],
        **get_mass_limits(case),
    }
    function = MassFunction.from_number_density(case["sigma_sub"], **settings)
    assert_allclose(function.expected_count, 30 * case["n_per_kpc2"], rtol=1e-12)
    assert MassFunction.from_number_density(-1e-3, **settings).expected_count == 0


@pytest.mark.parametrize("slope", [-2.5, -2, -1.9, -1, -1 + 1e-14, -0.5])
def test_masses_follow_the_power_law(slope):
    """Against a distribution function from the trapezium rule."""
    mass = MassFunction(20_000, slope, 1e7, 3e9).draw(np.random.default_rng(2))
    grid = np.geomspace(1e7, 3e9, 2000)
    cdf = integrate.cumulative_trapezoid(grid**slope, grid, initial=0)
    assert stats.kstest(mass, lambda m: np.interp(m, grid, cdf / cdf[-1])).pvalue > 0.01
    assert 1e7 <= mass.min() < mass.max() <= 3e9


@pytest.mark.parametrize("expected", [0, 0.5, 30])
def test_count_is_poisson(expected):
    rng = np.random.default_rng(3)
    function = MassFunction(expected, -1.9, 1e6, 1e10)
    counts = [len(function.draw(rng)) for _ in range(4000)]
    assert_allclose([np.mean(counts), np.var(counts)], expected, rtol=0.1)


def test_count_has_no_upper_limit():
    mass = MassFunction(1e6, -1.9, 1e6, 1e10).draw(np.random.default_rng(4))
    assert abs(len(mass) - 1e6) < 4e3


@pytest.mark.parametrize(
    "values", [(-1, -2, 1, 9), (np.nan, -2, 1, 9), (5, np.nan, 1, 9), (5, -2, 9, 1), (5, -2, 0, 9)]
)
def test_invalid_mass_function_raises_input_error(values):
    with pytest.raises(InputError):
        MassFunction(*values)
