from dataclasses import replace

import numpy as np
import pytest

from lensutils import Inversion
from lensutils.diagnostics.bias import Comparison
from lensutils.physics.perturbations import apply_mass_sheet_transform


def plant_lens(lens, fit, step):
    """Return `fit` with `lens` as its best lens."""
    inversion = Inversion(fit.observation, step)
    planted = replace(fit, inversion=inversion, strength=inversion.best_strength(lens))
    vars(planted)["lens"] = lens
    return planted


@pytest.mark.parametrize("step", [2, 3])
@pytest.mark.parametrize("factor", [1.0, 0.7])
def test_a_planted_mass_sheet_is_measured(blind_fit, true_lens, quad, step, factor):
    fit = plant_lens(apply_mass_sheet_transform(true_lens, factor), blind_fit, step)
    comparison = Comparison(fit, true_lens, quad)
    assert comparison.size_ratio == pytest.approx(factor, rel=0.03)
    assert comparison.delay_ratio() == pytest.approx(factor)
    assert comparison.arc_delay_error == pytest.approx(1 - factor, abs=1e-9)
    assert comparison.pair_error == pytest.approx(1 - factor, abs=1e-9)


def test_residuals_of_a_good_fit_have_the_noise_power(blind_fit, true_lens, quad):
    comparison = Comparison(blind_fit, true_lens, quad)
    data, model, residuals = comparison.image_spectra
    assert comparison.arc_residual == pytest.approx(1, abs=0.1)
    assert model[2] == pytest.approx(data[2], rel=0.02)
    assert residuals[-1] == pytest.approx(data[-1], rel=0.25)
    assert np.isfinite(comparison.source_spectra).all()
