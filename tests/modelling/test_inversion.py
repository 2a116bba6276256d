from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import LinearNDInterpolator
from scipy.linalg import null_space
from scipy.signal import fftconvolve
from scipy.spatial import ConvexHull, Delaunay, KDTree

from lensutils import Inversion, MassSheet, Observation, PowerLaw, Refusal, Shear
from lensutils.errors import DegenerateMesh
from lensutils.physics.light import Sersic
from lensutils.physics.perturbations import apply_mass_sheet_transform

SCALE_FREE = ["laplacian", "gradient", "curvature"]
REGULARISATIONS = [*SCALE_FREE, "vertex_gradient"]
ACCURACY = 0.01  # in ln E, as `log_evidence` states it
GALAXY = PowerLaw(1.1, slope=2.1, axis_ratio=0.8, angle=0.5, x0=0.013, y0=-0.007, core=0.01)
SHEAR = Shear(0.04, 1.1)
LENS = GALAXY + SHEAR
SOURCE = Sersic(40.0, 0.15, index=0.5, x0=0.05, y0=0.03)


def make_grid(shape, pixel_scale):
    rows, columns = np.indices(shape)
    return pixel_scale * (columns - (shape[1] - 1) / 2), pixel_scale * (rows - (shape[0] - 1) / 2)


@cache
def make_observation(shape=(46, 51), pixel_scale=0.08, psf_shape=(5, 7), noise=0.05):
    """Simulate non-uniform noise, an asymmetric PSF, and a mask with holes that meets the edge."""
    rng = np.random.default_rng(0)
    x, y = make_grid(shape, pixel_scale)
    u, v = make_grid(psf_shape, 1)
    psf = np.exp(-((u - 0.3) ** 2 + 1.4 * (v + 0.2) ** 2 + 0.5 * u * v) / 2.5)
    lensed = SOURCE.brightness(*LENS.trace(x, y)) * pixel_scale**2
    noise_free = fftconvolve(lensed, psf / psf.sum(), "same")
    sigma = noise * np.sqrt(1 + np.abs(noise_free))
    mask = (np.hypot(x, y) > 0.5) & (np.hypot(x, y) < 1.85) & (rng.random(shape) > 0.02)
    return Observation(
        noise_free + sigma * rng.standard_normal(shape), sigma, psf, pixel_scale, mask
    )


def build_dense_prior(mesh, regularisation):
    """Return H, from the mesh's edges or from the gradient of each vertex's basis function."""
    matrix = np.zeros((mesh.npoints, mesh.npoints))
    planes = np.insert(mesh.points[mesh.simplices], 2, 1, axis=2)
    areas = abs(np.linalg.det(planes)) / 2
    vertex_areas = np.bincount(mesh.simplices.ravel(), areas.repeat(3))
    if regularisation == "vertex_gradient":  # each vertex averages |∇s|² over its triangles
        areas *= (1 / vertex_areas[mesh.simplices]).sum(axis=1)
    for corners, plane, area in zip(mesh.simplices, planes, areas):
        if regularisation == "laplacian":
            matrix[np.ix_(corners, corners)] = -1
        else:
            gradients = np.linalg.inv(plane)[:2]
            matrix[np.ix_(corners, corners)] += area * gradients.T @ gradients
    matrix -= np.diag(matrix.sum(axis=1))
    return matrix @ matrix if regularisation == "curvature" else matrix


@cache
def build_dense_model(observation, lens, step):
    """Return the mesh, and the image of each vertex's basis function in units of the noise."""
    mask = observation.mask
    x, y = make_grid(mask.shape, observation.pixel_scale)
    rays = np.zeros((*mask.shape, 2))
    rays[mask] = np.transpose(lens.trace(x[mask], y[mask]))
    mesh = Delaunay(rays[::step, ::step][mask[::step, ::step]])
    identity = np.eye(mesh.npoints)
    # Rounding may put a vertex's ray outside the hull; that vertex is then the nearest.
    basis = LinearNDInterpolator(mesh, identity)(rays[mask])
    nearest = identity[KDTree(mesh.points).query(rays[mask])[1]]
    lensed = np.zeros((*mask.shape, mesh.npoints))
    lensed[mask] = np.where(np.isnan(basis), nearest, basis)
    convolved = fftconvolve(lensed, observation.psf[..., None], "same", axes=(0, 1))
    return mesh, convolved[mask] / observation.sigma[mask, None]


def solve_dense(observation, lens, step, regularisation, strength):
    """Return ln E and the most probable source, from the Gaussian integral over all sources.

    The prior has unit precision, though no mean, along the constant source, which H leaves free.
    """
    mesh, design = build_dense_model(observation, lens, step)
    sigma = observation.sigma[observation.mask]
    data = observation.image[observation.mask] / sigma
    prior = strength * build_dense_prior(mesh, regularisation)
    precision = design.T @ design + prior
    source = np.linalg.solve(precision, design.T @ data)
    varying = null_space(np.ones((1, mesh.npoints)))
    penalised_chi2 = np.sum((data - design @ source) ** 2) + source @ prior @ source
    occam_term = np.linalg.slogdet(precision)[1] - np.linalg.slogdet(varying.T @ prior @ varying)[1]
    return -(penalised_chi2 + occam_term + np.log(2 * np.pi * sigma**2).sum()) / 2, source


def assert_dense_evidence(inversion, lens, strength):
    settings = inversion.step, inversion.regularisation, strength
    expected, _ = solve_dense(inversion.observation, lens, *settings)
    assert_allclose(inversion.log_evidence(lens, strength), expected, rtol=0, atol=ACCURACY)


@pytest.mark.parametrize("strength", [1e-3, 5.0, 1e5])
@pytest.mark.parametrize("step", [2, 3])
@pytest.mark.parametrize("regularisation", REGULARISATIONS)
def test_evidence_matches_dense_reference(regularisation, step, strength):
    assert_dense_evidence(Inversion(make_observation(), step, regularisation), LENS, strength)


@pytest.mark.parametrize("regularisation", REGULARISATIONS)
def test_evidence_matches_dense_reference_for_a_sequence_of_wrong_lenses(regularisation):
    """The inversion is reused, so stale values in its workspace would change the result."""
    inversion = Inversion(make_observation(), 3, regularisation)
    for change in {"kappa0": 0.25}, {"kappa0": 3.3}, {"slope": 1.3}, {"axis_ratio": 0.3}, {}:
        assert_dense_evidence(inversion, replace(GALAXY, **change) + SHEAR, 5.0)


@pytest.mark.parametrize("psf_shape", [(1, 1), (1, 9), (13, 3), (21, 21)])
def test_evidence_matches_dense_reference_for_any_shape_of_psf(psf_shape):
    assert_dense_evidence(Inversion(make_observation(psf_shape=psf_shape)), LENS, 5.0)


@pytest.mark.parametrize("step", [1, 5])
def test_evidence_matches_dense_reference_on_the_finest_and_a_tiny_mesh(step):
    assert_dense_evidence(Inversion(make_observation((17, 20), 0.2), step), LENS, 1.0)


@pytest.mark.parametrize("regularisation", REGULARISATIONS)
def test_evidence_matches_dense_reference_where_single_precision_fails(regularisation):
    """A peak 20,000 times the noise, and a very weak prior."""
    assert_dense_evidence(Inversion(make_observation(noise=1e-4), 2, regularisation), LENS, 1e-3)


@pytest.mark.parametrize("regularisation", REGULARISATIONS)
def test_reconstruction_matches_dense_reference(regularisation):
    observation = make_observation()
    mask = observation.mask
    actual = Inversion(observation, 3, regularisation).reconstruct(LENS, 5.0)
    mesh, design = build_dense_model(observation, LENS, 3)
    log_evidence, source = solve_dense(observation, LENS, 3, regularisation, 5.0)
    order = KDTree(mesh.points).query(np.column_stack([actual.source.x, actual.source.y]))[1]
    assert_allclose(actual.log_evidence, log_evidence, rtol=0, atol=ACCURACY)
    assert_allclose(actual.source.values * 0.08**2, source[order], atol=1e-3)
    prior = 5.0 * build_dense_prior(mesh, regularisation)[np.ix_(order, order)]
    assert_allclose(actual.prior.toarray(), prior, rtol=1e-6, atol=1e-6)
    residuals = observation.image[mask] / observation.sigma[mask] - design @ source
    assert_allclose(actual.residuals[mask], residuals, atol=0.01)
    lensed = np.zeros(mask.shape)
    lensed[mask] = actual.mapping @ source[order]
    assert_allclose(actual.model, mask * fftconvolve(lensed, observation.psf, "same"), atol=1e-3)
    assert not actual.residuals[~mask].any()


@pytest.mark.parametrize("regularisation", SCALE_FREE)
def test_mass_sheet_shrinks_the_source_and_preserves_the_evidence(regularisation):
    """Falco et al. 1985: the image is the same, and the source plane scales with the sheet."""
    inversion = Inversion(make_observation(), 3, regularisation)
    original = inversion.reconstruct(LENS, 5.0)
    transformed = inversion.reconstruct(apply_mass_sheet_transform(LENS, 0.7), 5.0)
    assert_allclose(transformed.log_evidence, original.log_evidence, rtol=0, atol=ACCURACY)
    assert_allclose(transformed.source.x, 0.7 * original.source.x, atol=1e-12)
    assert_allclose(transformed.source.flux, 0.7**2 * original.source.flux, rtol=1e-4)


def test_gradient_per_arcsec_opposes_a_mass_sheet_unless_the_strength_is_rescaled():
    """Rescaling the source plane by 0.5 multiplies every squared gradient by 4."""
    inversion = Inversion(make_observation(), 3, "vertex_gradient")
    strength = inversion.best_strength(LENS)
    expected = inversion.log_evidence(LENS, strength)
    transformed = apply_mass_sheet_transform(LENS, 0.5)
    assert_allclose(inversion.log_evidence(transformed, strength / 4), expected, atol=ACCURACY)
    assert inversion.log_evidence(transformed, strength) < expected - 10


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_unit_of_the_image_only_shifts_the_evidence(unit):
    """It is a density in each pixel's value, minus one for the source's free mean."""
    original = make_observation()
    scaled = Observation(
        original.image * unit, original.sigma * unit, original.psf, 0.08, original.mask
    )
    expected = Inversion(original).log_evidence(LENS, 5.0) - (original.mask.sum() - 1) * np.log(
        unit
    )
    actual = Inversion(scaled).log_evidence(LENS, 5.0 / unit**2)
    assert_allclose(actual, expected, rtol=0, atol=ACCURACY)


@pytest.mark.parametrize("regularisation", REGULARISATIONS)
def test_flat_source_integrates_to_the_area_of_the_hull(regularisation):
    """SciPy gives the area."""
    mask = make_observation().mask
    psf = make_observation().psf
    flat = Observation(fftconvolve(mask * 3 * 0.08**2, psf, "same"), 0.001, psf, 0.08, mask)
    source = Inversion(flat, 3, regularisation).reconstruct(LENS, 1e4).source
    hull = ConvexHull(build_dense_model(flat, LENS, 3)[0].points)
    assert_allclose(source.flux, 3 * hull.volume, rtol=1e-4)


@pytest.mark.parametrize("step", [2, 3])
def test_true_lens_returns_the_true_flux_and_half_light_radius(step):
    inversion = Inversion(make_observation((96, 101), 0.04, noise=0.002), step)
    source = inversion.reconstruct(LENS, inversion.best_strength(LENS)).source
    x, y = make_grid((250, 250), 0.004)
    radius = np.hypot(x, y)
    flux = source.brightness(x + SOURCE.x0, y + SOURCE.y0) * 0.004**2
    total = flux[radius < 0.5].sum()
    assert_allclose(total, SOURCE.flux, rtol=0.03)
    assert flux[radius < 0.97 * 0.15].sum() < total / 2 < flux[radius < 1.03 * 0.15].sum()


@pytest.mark.parametrize("regularisation", REGULARISATIONS)
def test_best_strength_is_the_peak_of_the_dense_evidence(regularisation):
    best = Inversion(make_observation(), 3, regularisation).best_strength(LENS)
    below, peak, above = (
        solve_dense(make_observation(), LENS, 3, regularisation, best * factor)[0]
        for factor in (0.9, 1, 1.1)
    )
    assert below < peak > above


@dataclass(frozen=True)
class FunctionLens(MassSheet):
    """A lens whose ray tracing is an arbitrary function."""

    function: object

    def trace(self, x, y):
        return self.function(x, y)


@pytest.mark.parametrize(
    "lens, message",
    [
        (MassSheet(1.0), "coincide"),
        (MassSheet(0.5) + Shear(0.5, 0.0), "one line"),
        (FunctionLens(0.0, lambda x, y: (x * np.nan, y)), "not finite"),
        (FunctionLens(0.0, lambda x, y: (np.abs(x + 0.08), y)), "coincide"),
    ],
)
def test_degenerate_lens_raises_and_does_not_affect_the_next_call(lens, message):
    """These map the image to a point, a line, NaN, and a fold with coincident vertices."""
    inversion = Inversion(make_observation())
    with pytest.raises(DegenerateMesh, match=message):
        inversion.log_evidence(lens, 5.0)
    assert_dense_evidence(inversion, LENS, 5.0)


def test_prior_whose_rounding_error_exceeds_the_data_term_is_degenerate():
    with pytest.raises(DegenerateMesh, match="singular"):
        Inversion(make_observation()).log_evidence(LENS, 1e20)


@pytest.mark.parametrize("strength", [0, -1, np.nan, np.inf])
def test_invalid_strength_is_refused(strength):
    with pytest.raises(Refusal, match="`strength` must be positive"):
        Inversion(make_observation()).log_evidence(LENS, strength)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"regularisation": "entropy"}, "laplacian, gradient, curvature"),
        ({"step": 0}, "`step` must be"),
        ({"step": 2.5}, "`step` must be"),
        ({"step": np.nan}, "`step` must be"),
        ({"step": 40}, "vertices"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(Refusal, match=message):
        Inversion(make_observation(), **settings)


@pytest.mark.parametrize("step, psf_size, message", [(1, 3, "vertices"), (4, 81, "Trim the PSF")])
def test_problem_too_large_for_memory_is_refused(step, psf_size, message):
    observation = Observation(np.zeros((200, 210)), 1.0, np.ones((psf_size, psf_size)), 0.04)
    with pytest.raises(Refusal, match=message):
        Inversion(observation, step)
