import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils import fit_lens
from lensutils.errors import InputError
from lensutils.inference import AbcConfig
from lensutils.modelling import PAPER_METHOD, AbcMethod, Budget, predict_sheet_factor
from lensutils.modelling import fit as fit_module

MINIMAL_BUDGET = Budget(2, 0, AbcConfig(1, 40, 15), AbcConfig(1, 40, 15))


@pytest.mark.parametrize(
    ("method", "regime_count", "refit_count", "regularisation"),
    [
        (AbcMethod(), 2, 3, "gradient"),
        (AbcMethod(restart=False), 1, 3, "gradient"),
        (AbcMethod(scale_free=False, strength_refit="each_regime"), 2, 5, "vertex_gradient"),
        (PAPER_METHOD, 1, 2, "vertex_gradient"),
    ],
)
def test_switches_select_the_phases(
    quad, monkeypatch, method, regime_count, refit_count, regularisation
):
    """Every count of refits includes the initial one."""
    starts = []
    refit_points = []
    refit_strength = fit_module.EvidenceFunction.refit_strength

    def record_start(_evidence, _model, start, *_):
        starts.append(start)
        return start, -len(starts)

    def record_refit(evidence, point):
        refit_points.append(point)
        refit_strength(evidence, point)

    monkeypatch.setattr(fit_module, "maximise_noisy_density", record_start)
    monkeypatch.setattr(fit_module.EvidenceFunction, "refit_strength", record_refit)
    fit = fit_lens(quad.observation, step=6, budget=MINIMAL_BUDGET, method=method)
    assert (len(starts), len(refit_points)) == (regime_count, refit_count)
    if not method.restart:
        assert fit.model.get_core(fit.model.split_coordinates(starts[0].mean)) == pytest.approx(
            method.core_median, rel=0.01
        )
    assert fit.inversion.regularisation == regularisation
    assert fit.model.gaussian_priors["log_core"][0] == pytest.approx(np.log(method.core_median))


def test_paper_method_recovers_a_coreless_lens(quad, blind_fit):
    budget = Budget(1, 2, AbcConfig(1, 80, 25), AbcConfig(1, 80, 25))
    fit = fit_lens(quad.observation, step=4, budget=budget, start=blind_fit, method=PAPER_METHOD)
    assert fit.interval("einstein_radius")[0] == pytest.approx(0.9, abs=0.01)
    assert fit.interval("slope")[0] == pytest.approx(2.05, abs=0.1)
    assert fit.interval("core")[0] < 0.05


def test_invalid_methods_are_refused(quad):
    for name, value in {"restart": "maybe", "strength_refit": "never", "core_median": 0}.items():
        with pytest.raises(InputError, match=f"`{name}`"):
            AbcMethod(**{name: value})
    with pytest.raises(InputError, match="`method`"):
        fit_lens(quad.observation, method="paper")
    with pytest.raises(InputError, match="got 'curvature'"):
        fit_lens(quad.observation, regularisation="curvature", method=PAPER_METHOD)


def test_sheet_factor_matches_the_closed_form_for_a_cored_isothermal_sphere():
    """Its deflection is b (√(r² + c²) − c) / r. A coreless power law has 1 − κ = (ξ + 2) / 4."""
    core = np.array([0.0, 0.125, 0.25])
    radii = np.array([[0.999], [1.0], [1.001]])
    inner, central, outer = (np.hypot(radii, core) - core) / radii / (np.hypot(1, core) - core)
    kappa = (central + (outer - inner) / 0.002) / 2
    xi = (inner - 2 * central + outer) / 0.001**2 / (1 - kappa)
    assert_allclose(predict_sheet_factor(2.0, core), (xi + 2) / 4 / (1 - kappa), rtol=1e-4)
