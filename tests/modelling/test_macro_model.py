import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lensutils.modelling.macro_model import MULTIPOLE_NAMES, MacroModel

MODEL = MacroModel(1.2)
PARAMETERS = {
    "einstein_radius": 1.1,
    "slope": 2.1,
    "axis_ratio": 0.7,
    "angle": 0.4,
    "shear": 0.05,
    "shear_angle": 2.0,
    "x0": 0.03,
    "y0": -0.1,
    "log_core": np.log(0.3),
}
(POINT,) = MODEL.to_points(PARAMETERS)


def test_to_parameters_inverts_to_points():
    actual = MODEL.to_parameters(POINT[None])
    assert_allclose([actual[name][0] for name in PARAMETERS], [*PARAMETERS.values()], atol=1e-7)


def test_named_coordinates_transfer_a_point_between_models():
    coordinates = MODEL.split_coordinates(POINT)
    assert coordinates["y0"] == POINT[MODEL.get_index("y0")] == -0.1
    assert_array_equal(MODEL.stack_coordinates(coordinates), POINT)
    expected = np.delete(POINT, MODEL.get_index("log_core"))
    assert_array_equal(MacroModel(1.2, core=0.0).stack_coordinates(coordinates), expected)


def test_lens_has_the_einstein_radius_of_its_point():
    power_law, _ = MODEL.make_lens(POINT).parts
    assert power_law.einstein_radius == pytest.approx(1.1)


def test_density_in_coordinates_includes_the_jacobian():
    """The Jacobian by finite differences, and the prior from its definition."""
    perturbed = [PARAMETERS | {name: value + 1e-6} for name, value in PARAMETERS.items()]
    jacobian = np.linalg.det((np.vstack([*map(MODEL.to_points, perturbed)]) - POINT) / 1e-6)
    prior = np.prod([1 / (high - low) for low, high in MODEL.uniform_priors.values()])
    for name, (mean, sigma) in MODEL.gaussian_priors.items():
        z_score = (PARAMETERS[name] - mean) / sigma
        prior *= np.exp(-(z_score**2) / 2) / np.sqrt(2 * np.pi) / sigma
    actual = np.exp(MODEL.compute_log_density(POINT[None]))
    assert_allclose(actual, prior / abs(jacobian), rtol=1e-3)


@pytest.mark.parametrize(
    "name, offset",
    [("einstein_radius", 5), ("effective_slope", 5), ("shape_cos", 50), ("shear_cos", 5)],
)
def test_points_where_no_lens_exists_have_zero_density(name, offset):
    points = POINT[None].copy()
    points[:, MODEL.get_index(name)] += offset
    assert MODEL.compute_log_density(points) == -np.inf
    assert not MODEL.is_allowed(points)


def test_deflection_jacobian_spans_a_small_change_of_the_lens_but_not_a_multipole():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    jacobian = MODEL.compute_deflection_jacobian(POINT, x, y).reshape(POINT.size, -1).T

    def compute_residual_fraction(lens):
        change = np.subtract(lens.deflection(x, y), MODEL.make_lens(POINT).deflection(x, y)).ravel()
        _, (residual,), _, _ = np.linalg.lstsq(jacobian, change)
        return residual / (change @ change)

    assert compute_residual_fraction(MODEL.make_lens(POINT + 1e-4)) < 1e-5
    model = MacroModel(1.2, multipoles=True)
    (point,) = model.to_points(PARAMETERS | dict.fromkeys(MULTIPOLE_NAMES, 0.0) | {"cos3": 1e-3})
    assert compute_residual_fraction(model.make_lens(point)) > 0.3
