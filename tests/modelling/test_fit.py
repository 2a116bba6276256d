from dataclasses import replace

import numpy as np
import pytest

from lensutils import MassSheet, Observation, PowerLaw, fit_lens
from lensutils.errors import InputError
from lensutils.inference import AbcConfig
from lensutils.modelling import (
    BRIEF_BUDGET,
    AbcMethod,
    Budget,
    PointEstimate,
    make_arc_mask,
    run_mcmc,
)
from lensutils.modelling.delaunay import draw_source
from lensutils.modelling.fit import EvidenceFunction
from lensutils.modelling.flags import check_convergence, check_multiple_images, check_prior_edges
from lensutils.modelling.masks import detect_arcs, measure_ring_radius

TINY_BUDGET = Budget(
    starts=8,
    ascent=8,
    first=AbcConfig(step_count=1, draw_count=150, min_accepted=30),
    final=AbcConfig(step_count=2, draw_count=150, min_accepted=30),
)


def replace_radii(fit, einstein_radii):
    coordinates = fit.model.split_coordinates(fit.points) | {"einstein_radius": einstein_radii}
    return replace(fit, points=fit.model.stack_coordinates(coordinates))


def test_blind_fit_recovers_the_true_lens(blind_fit):
    medians = {name: np.median(values) for name, values in blind_fit.samples.items()}
    assert blind_fit.flags == []
    assert blind_fit.interval("einstein_radius")[0] == pytest.approx(0.9, abs=0.01)
    assert medians["slope"] == pytest.approx(2.05, abs=0.1)
    assert medians["axis_ratio"] == pytest.approx(0.72, abs=0.05)
    assert blind_fit.reduced_chi2 == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "factor, is_allowed", [(0.2, False), (0.55, True), (1.5, True), (3.0, False)]
)
def test_distant_start_does_not_bias_the_fit(quad, blind_fit, factor, is_allowed):
    """The prior discards a start outside its support; one inside must lose on evidence."""
    start = replace_radii(blind_fit, factor * blind_fit.samples["einstein_radius"])
    assert (start.model.is_allowed(start.points) == is_allowed).all()
    fit = fit_lens(quad.observation, core=0.0, budget=TINY_BUDGET, start=start, step=4)
    assert np.median(fit.samples["einstein_radius"]) == pytest.approx(0.9, abs=0.02)


def test_source_that_copies_the_arcs_is_flagged(blind_fit):
    inversion = blind_fit.inversion
    weak_lens = PowerLaw(0.05)
    model_image = inversion.reconstruct(weak_lens, inversion.best_strength(weak_lens)).model
    assert check_multiple_images(blind_fit.observation, weak_lens, model_image)


def test_wrong_lens_is_flagged(blind_fit):
    wrong_fit = replace_radii(blind_fit, blind_fit.samples["einstein_radius"] + 0.08)
    assert any("not fitted to the noise" in flag for flag in wrong_fit.flags)


def test_rising_evidence_and_a_prior_edge_are_flagged(blind_fit):
    assert check_convergence(np.array([0.0, 5, 10, 15]))
    assert check_prior_edges(blind_fit.model, blind_fit.samples | {"slope": np.array([1.06])})


def test_degenerate_mesh_is_counted_as_a_failure(blind_fit):
    evidence = EvidenceFunction(blind_fit.inversion, blind_fit.model, blind_fit.strength)
    assert evidence.evaluate_lens(MassSheet(1.0)) == -np.inf  # every ray maps to one point
    assert evidence.failure_count == 1


def test_mcmc_agrees_with_abc(quad):
    """The walkers start 5σ from ABC's mean, so a chain that does not move cannot agree."""
    abc_fit = fit_lens(quad.observation, budget=BRIEF_BUDGET, core=0.0, method=AbcMethod())
    abc_radii = abc_fit.samples["einstein_radius"]
    assert abc_fit.flags == [] and np.median(abc_radii) == pytest.approx(0.9, abs=0.01)
    start = replace_radii(abc_fit, abc_radii + 5 * abc_radii.std())
    chain, _ = run_mcmc(start, 240, np.random.default_rng(0))
    mcmc_radii = chain.samples["einstein_radius"]
    assert abs(abc_radii.mean() - mcmc_radii.mean()) < 2 * min(abc_radii.std(), mcmc_radii.std())
    assert 0.3 < abc_radii.std() / mcmc_radii.std() < 2


def test_point_estimate_has_the_lens_and_parameters_of_its_point(blind_fit):
    estimate = PointEstimate(blind_fit.observation, blind_fit.model, blind_fit.best)
    log_posterior = blind_fit.log_evidence + blind_fit.model.compute_log_density(blind_fit.points)
    expected = blind_fit.samples["slope"][log_posterior.argmax()]
    assert estimate.parameters["slope"] == pytest.approx(expected)
    assert estimate.lens.parts == blind_fit.lens.parts


def test_mask_contains_the_arcs_and_can_exclude_the_centre(quad):
    observation = quad.observation
    assert measure_ring_radius(observation) == pytest.approx(0.9, abs=0.1)
    assert make_arc_mask(observation)[quad.noise_free > 2 * observation.sigma].all()
    assert make_arc_mask(observation)[38, 38]
    assert not make_arc_mask(observation, centre=False)[38, 38]


@pytest.mark.parametrize("function", [detect_arcs, fit_lens])
def test_blank_sky_is_refused(function):
    sky = Observation(np.random.default_rng(0).normal(size=(80, 90)), 1.0, [[1.0]], 0.05)
    with pytest.raises(InputError, match="no arcs"):
        function(sky)


def test_prior_draw_has_the_expected_penalty(blind_fit):
    """sᵀλHs is χ² with one degree of freedom fewer than the vertices."""
    values = draw_source(blind_fit, np.random.default_rng(0)).values * 0.04**2
    penalty = values @ blind_fit.reconstruction.prior @ values
    assert penalty == pytest.approx(values.size - 1, abs=4 * np.sqrt(2 * values.size))


def test_model_has_flux_in_bad_pixels_on_the_arcs(quad, blind_fit):
    """The light of a masked pixel still reaches its neighbours."""
    intact = blind_fit.observation
    bad = (quad.noise_free > 0.5 * quad.noise_free.max()) & (np.indices((76, 76)).sum(0) % 5 == 0)
    image = np.where(bad, np.nan, intact.image)
    observation = Observation(image, intact.sigma, intact.psf, intact.pixel_scale, intact.mask)
    fit = fit_lens(observation, core=0.0, budget=TINY_BUDGET, start=blind_fit)
    assert bad.sum() > 10
    assert fit.reduced_chi2 == pytest.approx(blind_fit.reduced_chi2, abs=0.015)
    assert np.median(fit.reconstruction.model[bad] / quad.noise_free[bad]) > 0.9
