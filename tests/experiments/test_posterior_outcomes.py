from dataclasses import replace

import numpy as np
import pytest

from lensutils.experiments import filipp
from lensutils.mocks.surveys import Hubble


def make_estimates(offset=0.0, lens_sigma=7e-4, lens_mean=1.8e-3, seed=0):
    """Return 100 catalogues with a common bias of 2e-4, and errors that every seed shares."""
    shared = np.random.default_rng(10).normal(1.7e-3, 3e-4, 100)
    mean = shared + offset + np.random.default_rng(seed).normal(0, 2e-5, 100)
    constants = np.full((100, 5), [3e-4, 0.5, 0.5, lens_sigma, lens_mean]).T
    return filipp.PopulationEstimates(mean, *constants)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "no effect"),
        ({"offset": 3e-5}, "biased"),  # only the pairing resolves this
        ({"offset": -1e-3, "lens_sigma": 9.8e-4}, "uninformative"),
        ({"offset": 3e-3, "lens_sigma": 9.8e-4, "lens_mean": 3.5e-3}, "biased"),
    ],
)
def test_outcome_of_a_planted_shift(settings, expected):
    estimates = {"none": make_estimates(), "blobs": make_estimates(**settings, seed=1)}
    cases = filipp.summarise_cases(estimates)
    assert (cases["none"].outcome, cases["blobs"].outcome) == ("control", expected)


def test_split_is_compared_with_its_own_control():
    shifted = make_estimates(offset=5e-4)
    estimates = {"none": make_estimates(), "split": replace(shifted), "split_control": shifted}
    assert filipp.summarise_cases(estimates)["split"].outcome == "no effect"


def test_brightest_blobs_under_the_contrast_limit_are_selected():
    assert filipp.select_blob_amplitude({0.0: 0, 0.03: 0.01, 0.1: 0.04, 0.3: 0.06}) == 0.1
    assert filipp.select_blob_amplitude({0.0: 0, 0.03: 0.07, 0.1: 0.2}) == 0.03


def test_blob_contrast_grows_between_the_root_and_the_first_power_of_flux():
    """√(G + aB) − √G is linear in a where the galaxy dominates, and √a where the blobs do."""
    contrasts = filipp.measure_blob_contrasts(Hubble(members=(0, 1)))
    assert contrasts[0.0] == pytest.approx(0, abs=1e-6)
    assert 10**0.5 < contrasts[1.0] / contrasts[0.1] < 10
