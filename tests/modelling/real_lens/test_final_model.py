from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils import Geometry, InputError, Observation, PowerLaw, Shear, infer_f_sub
from lensutils.imaging.psf import Psf
from lensutils.imaging.rendering import render
from lensutils.modelling.posterior import PointEstimate
from lensutils.modelling.real_lens.cutout import PreparedCutout
from lensutils.modelling.real_lens.final_model import ModelOptions, fit_final_model
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight, fit_lens_light
from lensutils.modelling.real_lens.light_prior import LightGuidedModel
from lensutils.modelling.real_lens.map_estimate import find_map_estimate
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.psf_operator import ScalablePsf
from lensutils.modelling.real_lens.sampling import sample_posterior
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.angular_series import EllipticalMultipoles
from lensutils.physics.light import Sersic
from lensutils.physics.power_law import Isothermal

SHAPE = 41, 41
PIXEL_SCALE = 0.08
SIGMA = 0.8  # the arcs peak at about 40 times this
MASS = PowerLaw.from_einstein_radius(0.9, slope=2.05, axis_ratio=0.7, angle=0.7)
LENS = MASS + Shear(0.04, 2.0)
SOURCE = Sersic(500, 0.13, 0.8, axis_ratio=0.7, angle=1.0, x0=0.08, y0=-0.04)
SOURCE += Sersic(90, 0.04, 0.5, x0=-0.05, y0=0.08)
GALAXY = Sersic(4000, 0.4, 2.0, axis_ratio=0.8, angle=0.6)


def make_gaussian_psf(width=1.0):
    squared_radius = np.sum(np.square(np.indices((11, 11)) - 5), axis=0)
    return Psf(np.exp(-squared_radius / (2 * (1.1 * width) ** 2))).values


def fit_mock(
    lens=LENS, given_width=1.0, galaxy=None, source=SOURCE, spline_counts=(16,), **options
):
    """Run the final stage from the best plain lens, as `fit_image` does."""
    psf = Psf(make_gaussian_psf())
    arcs = render(lens, source, SHAPE, PIXEL_SCALE, psf)
    image = np.random.default_rng(1).normal(arcs, SIGMA)
    light = render(None, galaxy, SHAPE, PIXEL_SCALE, psf) if galaxy else 0
    observation = Observation(image + light, SIGMA, make_gaussian_psf(given_width), PIXEL_SCALE)
    fitted_galaxy = MultiGaussianLight.zero()
    if galaxy:
        fitted_galaxy = fit_lens_light(observation.with_data(image + light - arcs, SIGMA))
    mask = np.hypot(*observation.grid) < 1.55
    data = MaskedData(
        LightSubtractedImage(observation, fitted_galaxy), mask, ~mask & (arcs < SIGMA / 3)
    )
    model = GalaxyMacroModel(0.9, core=0.0)
    start = np.array([0.9, 2.0, 0.03, 0.17, -0.05, -0.06, 0.0, 0.0])
    initial = find_map_estimate(SplineEvidence(data, model.make_lens(start), 12), model, start, 5)
    cutout = PreparedCutout.from_observation(observation, (20, 20), 1.65)
    return fit_final_model(
        cutout, data, initial, spline_counts, ModelOptions(observation, **options)
    )


def summarise_laplace(estimate, name):
    """Return one parameter's mean and sigma in the Laplace approximation."""
    covariance = np.linalg.inv(estimate.precision)
    points = np.random.default_rng(0).multivariate_normal(estimate.point, covariance, 2000)
    values = estimate.model.to_parameters(points)[name]
    return values.mean(), values.std()


def assert_recovered(estimate, name, expected, max_sigma):
    mean, sigma = summarise_laplace(estimate, name)
    assert sigma < max_sigma
    assert mean == pytest.approx(expected, abs=3 * sigma)


@pytest.mark.parametrize("width", [0.85, 1.0, 1.15])
def test_stretched_psf_is_a_wider_gaussian(width):
    actual = ScalablePsf(make_gaussian_psf()).make_kernel(width)
    assert_allclose(actual, make_gaussian_psf(width), atol=0.01 * actual.max())


@pytest.mark.parametrize("given_width", [0.85, 1.0, 1.15])
def test_wrong_psf_width_is_recovered_and_leaves_the_lens_unbiased(given_width):
    cutout, estimate = fit_mock(given_width=given_width)
    assert_recovered(estimate, "psf_width", 1 / given_width, 0.04)
    assert_recovered(estimate, "slope", MASS.slope, 0.1)
    assert_recovered(estimate, "axis_ratio", MASS.axis_ratio, 0.05)
    assert cutout.input_observation.psf.max() == pytest.approx(make_gaussian_psf().max(), rel=0.12)


def test_lens_light_is_refitted_with_the_fitted_psf():
    cutout, estimate = fit_mock(given_width=1.2, galaxy=GALAXY)
    assert estimate.evidence.data.image.psf_width == pytest.approx(estimate.psf_width, abs=0.03)
    assert estimate.psf_width < 0.92
    expected = render(None, GALAXY, SHAPE, PIXEL_SCALE, Psf(make_gaussian_psf()))
    actual = estimate.render_lens_light(cutout.input_observation)
    assert_allclose(actual, expected, rtol=0.02, atol=SIGMA)


@pytest.mark.parametrize("cos4", [0.0, 0.04])
def test_planted_multipole_is_recovered(cos4):
    """The grid is refined, as by default: 16 splines miss the source's knot, which biases cos4."""
    multipoles = EllipticalMultipoles((0, 0, cos4, 0), 0.9, MASS.axis_ratio, MASS.angle)
    _, estimate = fit_mock(LENS + multipoles, spline_counts=(16, 24), multipoles=True)
    assert_recovered(estimate, "cos4", cos4, 0.008)
    for name in "cos3", "sin3", "sin4":
        assert_recovered(estimate, name, 0, 0.015)


@pytest.mark.parametrize("radius", [1e-6, 0.15])
def test_planted_deflector_is_recovered(radius):
    deflector = Isothermal(radius, x0=1.2, y0=-0.4)
    shift_x, shift_y = deflector.deflection(0, 0)
    source = SOURCE.shifted(-shift_x, -shift_y)
    _, estimate = fit_mock(LENS + deflector, source=source, deflector=(35, 15))
    samples = sample_posterior(estimate, 60, np.random.default_rng(0))
    values = estimate.model.to_parameters(samples.points)["deflector_einstein_radius"]
    assert values.min() > 0
    assert values.std() < 0.03
    assert values.mean() == pytest.approx(radius, abs=3 * values.std())


@pytest.mark.parametrize(("name", "mean"), [("slope", 2.15), ("axis_ratio", 0.74), ("shear", 0.0)])
def test_narrow_prior_sets_its_parameter(name, mean):
    _, estimate = fit_mock(priors={name: (mean, 2e-4)})
    samples = sample_posterior(estimate, 60, np.random.default_rng(0))
    offsets = estimate.model.to_parameters(samples.points)[name] - mean
    assert 1e-4 < np.sqrt(np.mean(offsets**2)) < 1e-3


def test_shift_between_source_priors_adds_half_of_its_square_to_the_variance():
    _, estimate = fit_mock()
    assert estimate.source_prior_shift.any()
    shift = np.eye(estimate.point.size)[0] * 0.1  # in the Einstein radius, whose σ is under 0.005
    samples = sample_posterior(
        replace(estimate, source_prior_shift=shift), 60, np.random.default_rng(0)
    )
    assert samples.points[:, 0].var() == pytest.approx(0.1**2 / 2, rel=0.15)


def test_options_are_converted_to_the_frame_of_the_fit():
    """The image's centre is at column 24.5 and row 14.5, and the fit's at column 30 and row 10."""
    observation = Observation(np.zeros((30, 50)), 1, [[1]], 0.1)
    options = ModelOptions(observation, deflector=(40, 5), priors={"x0": (0.6, 0.3), "y0": (0, 1)})
    model = options.extend_model(GalaxyMacroModel(1.0, core=0.0), origin=(10, 30))
    assert_allclose(model.deflector, (1.0, -0.5))
    indices = [model.get_index("x0"), model.get_index("y0")]
    assert_allclose(model.moments[:, indices], [[0.05, 0.45], [0.3, 1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"gamma": (2, 0.1)}}, "einstein_radius, slope, axis_ratio.*'gamma'"),
        ({"priors": {"cos4": (0, 0.1)}}, "'cos4'"),
        ({"priors": {"slope": (2, 0)}}, "sigma"),
        ({"priors": {"slope": (np.nan, 1)}}, "`priors`"),
        ({"priors": {"axis_ratio": (1.4, 0.1)}}, r"\[0.3, 1\]"),
        ({"priors": {"slope": 2}}, "a mean and a sigma"),
        ({"priors": [("slope", 2, 0.1)]}, "`priors`"),
        ({"deflector": (60, 5)}, "outside"),
        ({"deflector": 5}, "a column and a row"),
        ({"multipoles": "perhaps"}, "`multipoles`"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ModelOptions(Observation(np.zeros((30, 50)), 1, [[1]], 0.1), **options)


def test_cored_refit_and_f_sub_accept_every_option():
    cutout, estimate = fit_mock(multipoles=True, deflector=(35, 15), priors={"angle": (0.7, 0.05)})
    model = replace(estimate.model, core=0.01)
    cored = find_map_estimate(
        estimate.evidence, model, estimate.point, 4, estimate.log_det_gradient
    )
    assert cored.log_posterior == pytest.approx(estimate.log_posterior, abs=2)
    fit = PointEstimate(cutout.input_observation, estimate.model, estimate.point)
    likelihood = infer_f_sub(fit, Geometry(0.3, 1.0))
    assert np.isfinite(likelihood.log_likelihood).all()
    assert likelihood.significance < 3


def test_shape_prior_leaves_the_marginal_prior_of_the_slope_gaussian():
    model = LightGuidedModel(1.0, core=0.0, shape=(0.1, -0.05))
    points = np.tile(model.moments[0], (81**2, 1))
    points[:, 2:4] = np.mgrid[-0.8:0.8:81j, -0.8:0.8:81j].reshape(2, -1).T
    log_marginals = []
    for points[:, 1] in 1.7, 2.0, 2.3:
        log_marginals.append(np.log(np.exp(model.compute_log_density(points)).sum()))
    assert_allclose(np.diff(log_marginals), [0.5, -0.5], atol=0.01)
