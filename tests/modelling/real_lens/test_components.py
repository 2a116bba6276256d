from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, stats
from scipy.interpolate import BSpline

from lensutils import Observation, PowerLaw, Shear
from lensutils.imaging.noise import measure_background_noise
from lensutils.imaging.psf import Psf
from lensutils.imaging.rendering import render
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight, fit_lens_light
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.psf_operator import PsfOperator
from lensutils.modelling.real_lens.source_prior import fit_envelope_prior, fit_local_prior
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.modelling.real_lens.spline_images import SplineImages, make_spline_axis
from lensutils.physics.light import Sersic
from lensutils.physics.perturbations import apply_mass_sheet_transform

SHAPE = 44, 50
PIXEL_SCALE = 0.08
LENS = PowerLaw.from_einstein_radius(0.9, axis_ratio=0.8, angle=0.7) + Shear(0.03, 2.0)
SOURCE = Sersic(300, 0.15, 0.8, axis_ratio=0.7, angle=1.0, x0=0.2, y0=-0.1)
GALAXY = Sersic(3e4, 0.7, 3.0, axis_ratio=0.6, angle=0.4, x0=0.03, y0=-0.02)
NEIGHBOUR = Sersic(500, 0.12, 1.0, x0=-1.2, y0=-1.0)
# Asymmetric, so that a flipped kernel is detected.
PSF = ndimage.gaussian_filter(np.pad([[0, 0, 0], [0, 1, 0.4], [0.2, 0, 0]], 3), 0.8)


def render_image(light, lens=None, oversampling=4):
    return render(lens, light, SHAPE, PIXEL_SCALE, Psf(PSF), oversampling)


def make_observation(image):
    return Observation(np.random.default_rng(0).normal(image, 1), 1, PSF, PIXEL_SCALE)


@pytest.fixture(scope="module")
def evidence():
    observation = make_observation(render_image(SOURCE, LENS) + render_image(GALAXY))
    image = LightSubtractedImage(observation, fit_lens_light(observation))
    mask = np.hypot(*observation.grid) < 1.5
    return SplineEvidence(MaskedData(image, mask, np.zeros(SHAPE, bool)), LENS, 10)


@pytest.mark.parametrize("unit", [1.0, 1e-30, 1e30])
def test_psf_operator_agrees_with_the_fourier_renderer_in_any_unit(unit):
    """Only to 1%, because the renderer subdivides bright cells."""
    psf = PsfOperator(Observation(np.zeros(SHAPE), unit, PSF, PIXEL_SCALE))
    brightness = unit * SOURCE.brightness(*LENS.trace(psf.x, psf.y))
    expected = render_image(SOURCE, LENS, oversampling=2)
    assert_allclose(psf.render_brightness(brightness) / unit, expected, atol=0.01 * expected.max())


def test_lens_light_is_fitted_despite_arcs_and_a_neighbour():
    expected = render_image(GALAXY)
    image = expected + render_image(SOURCE, LENS) + render_image(NEIGHBOUR)
    galaxy = fit_lens_light(make_observation(image))
    assert_allclose(galaxy.centre, (GALAXY.x0, GALAXY.y0), atol=0.005)
    assert (abs(render_image(galaxy) - expected) < 1 + 0.05 * expected).all()


def test_evidence_is_the_ratio_of_two_gaussian_densities(evidence):
    """The reference treats the source and the corrections as dense covariances of the pixels."""
    data = evidence.data
    solution = evidence.solve_source(LENS)
    design = data.image.corrections[:, data.mask] / data.image.observation.sigma[data.mask]
    without_source = np.eye(data.values.size) + design.T @ design
    images = solution.images.project(np.eye(data.values.size))
    with_source = without_source + images.T @ np.linalg.solve(evidence._prior_precision, images)

    def compute_log_density(covariance):
        factor = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        return stats.multivariate_normal(cov=factor).logpdf(data.values)

    expected = compute_log_density(with_source) - compute_log_density(without_source)
    assert expected > 100
    assert solution.log_evidence == pytest.approx(expected, abs=0.02)


def test_mass_sheet_preserves_the_evidence_and_scales_the_source(evidence):
    original = evidence.solve_source(LENS)
    transformed = evidence.solve_source(apply_mass_sheet_transform(LENS, 0.7))
    assert transformed.log_evidence == pytest.approx(original.log_evidence, abs=0.02)
    assert transformed.source.width == pytest.approx(0.7 * original.source.width)


def test_gradient_matches_a_central_difference(evidence):
    def add_shear(shear):
        return LENS + Shear(shear, 0.3)

    solution = evidence.solve_source(add_shear(0.02))
    brightness = evidence.trace_source(solution, [add_shear(0.02), add_shear(0.02001)])
    (gradient,), _ = evidence.compute_derivatives(solution, np.diff(brightness, axis=0))
    upper, lower = (evidence.solve_source(add_shear(shear)).log_fit for shear in (0.021, 0.019))
    assert gradient / 1e-5 == pytest.approx((upper - lower) / 0.002, rel=0.02)


def test_zero_lens_light_leaves_the_observation_unchanged():
    expected = make_observation(render_image(SOURCE, LENS))
    actual = LightSubtractedImage(expected, MultiGaussianLight.zero()).observation
    assert_allclose([actual.image, actual.sigma], [expected.image, expected.sigma])


def test_correlated_noise_is_propagated_to_sums():
    """The reference is the kernel that made the noise."""
    rng = np.random.default_rng(0)
    kernel = np.outer([0.17, 0.97, 0.17], [0.17, 0.97, 0.17])
    noise = ndimage.convolve(rng.standard_normal((300, 300)), kernel)
    background = measure_background_noise(noise, np.ones((300, 300)))
    assert background.effective_scatter == pytest.approx(kernel.sum(), rel=0.05)


@pytest.mark.parametrize("oversampling", [1, 2])
def test_tiled_spline_images_equal_dense_convolutions_of_scipy_splines(oversampling):
    rng = np.random.default_rng(0)
    mask = rng.uniform(size=SHAPE) < 0.7
    psf = PsfOperator(Observation(np.zeros(SHAPE), 0.5, PSF, PIXEL_SCALE, mask), oversampling)
    coordinates = 7 * np.array(LENS.trace(psf.x, psf.y))  # some rays miss the support
    axis = make_spline_axis(9, 6.0)
    splines = BSpline(np.pad(axis.knots, 3, mode="edge"), np.eye(11)[:, 1:-1], 3, extrapolate=False)
    along_x, along_y = np.nan_to_num(splines(coordinates))
    expected = psf(3 * (along_x[:, :, None] * along_y[:, None]).reshape(-1, 81).T)
    images = SplineImages(psf, coordinates, axis, unit=3.0)
    coefficients = rng.normal(size=81)
    assert_allclose(images.combine(coefficients), coefficients @ expected, atol=1e-6)
    assert_allclose(images.compute_gram_matrix(float), np.tril(expected @ expected.T), atol=1e-6)


def test_local_prior_finds_where_the_source_is_rough():
    """The left half is drawn with 30 times the curvature of the right half."""
    rng = np.random.default_rng(0)
    stencil = 2.05 * np.eye(16) - np.eye(16, k=1) - np.eye(16, k=-1)
    laplacian = np.kron(stencil, np.eye(16)) + np.kron(np.eye(16), stencil)
    sigma = np.tile(np.repeat([300.0, 10.0], 8), 16)
    values = rng.normal(np.linalg.solve(laplacian, rng.normal(0, sigma)))
    prior = fit_local_prior(np.eye(256), values, amplitude=np.full(256, 50.0))
    curvature_covariance = laplacian @ np.linalg.solve(prior.precision, laplacian)
    ratios = (np.sqrt(curvature_covariance.diagonal()) / sigma).reshape(16, 16)
    assert_allclose([np.median(ratios[:, :5]), np.median(ratios[:, -4:])], 1, rtol=0.3)
    assert prior.log_determinant == pytest.approx(np.linalg.slogdet(prior.precision)[1])


@pytest.mark.parametrize("is_local", [True, False])
def test_envelope_prior_keeps_wings_that_are_fainter_than_the_noise(is_local):
    """Each coefficient is measured directly, with a noise of 1; the wings are below 0.6."""
    positions = np.linspace(-8, 8, 20)
    radii = np.hypot(positions, positions[:, None]).ravel()
    expected = 30 * np.exp(-(radii**2) / 2) + np.exp(-(radii**2) / 32)
    values = np.random.default_rng(0).normal(expected)
    amplitude = 0.02 + 30 * np.exp(-(radii**2) / 2)
    prior = fit_envelope_prior(np.eye(400), values, amplitude, positions, is_local)
    actual = np.linalg.solve(np.eye(400) + prior.precision, values)
    assert actual[radii > 4].sum() == pytest.approx(expected[radii > 4].sum(), rel=0.3)
    assert prior.log_determinant == pytest.approx(np.linalg.slogdet(prior.precision)[1])


def test_lens_light_jacobian_matches_a_central_difference():
    rng = np.random.default_rng(0)
    widths = np.array([0.2, 0.5, 1.0])
    light = MultiGaussianLight(rng.normal(0, 0.2, (3, 2)), widths, rng.uniform(size=7))
    x, y = rng.normal(0, 0.5, (2, 50))
    step = rng.normal(0, 3e-3, (3, 2))
    upper, lower = (replace(light, geometry=light.geometry + sign * step) for sign in (1, -1))
    expected = (upper.brightness(x, y) - lower.brightness(x, y)) / 2
    assert_allclose(step.ravel() @ light.compute_geometry_jacobian(x, y), expected, atol=1e-5)
