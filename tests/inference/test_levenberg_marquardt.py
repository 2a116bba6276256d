from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.errors import InputError
from lensutils.inference.finite_differences import compute_jacobian
from lensutils.inference.levenberg_marquardt import run_levenberg_marquardt


def compute_rosenbrock_residuals(points):
    x, y = points.T
    return np.array([10 * (y - x**2), 1 - x]).T


def linearise_rosenbrock(point):
    residuals, jacobian = compute_jacobian(compute_rosenbrock_residuals, point, 1e-8)
    hessian = jacobian @ jacobian.T
    gradient = -jacobian @ residuals

    def try_step(damping):
        trial = point + np.linalg.solve(hessian + damping * np.diag(hessian.diagonal()), gradient)
        chi2 = (compute_rosenbrock_residuals(trial) ** 2).sum()
        return trial if chi2 < residuals @ residuals else None

    gain = gradient @ np.linalg.solve(hessian, gradient)
    return SimpleNamespace(predicted_gain=gain, try_step=try_step)


def test_rosenbrock_minimum_is_reached():
    point, final = run_levenberg_marquardt(linearise_rosenbrock, np.array([-1.2, 1]), 100, 1e-12)
    assert_allclose(point, [1, 1], atol=1e-5)
    assert final.predicted_gain < 1e-12


def test_rejected_steps_raise_the_damping_and_then_stop_the_iteration():
    dampings = []
    rejecting = SimpleNamespace(predicted_gain=1.0, try_step=dampings.append)
    iterate, _ = run_levenberg_marquardt(lambda _: rejecting, "start", 5, 0.1)
    assert iterate == "start"
    assert_allclose(dampings, np.geomspace(1e-4, 10, 6))


def test_zero_iterations_are_rejected():
    with pytest.raises(InputError, match="max_iterations"):
        run_levenberg_marquardt(linearise_rosenbrock, np.zeros(2), 0, 0.1)


def test_jacobian_reverses_a_step_that_leaves_the_domain():
    """The derivatives of √(1 − x) + 3y, within one step of the boundary x = 1."""

    def evaluate(points):
        x, y = points.T
        return np.sqrt(1 - x) + 3 * y

    def is_allowed(points):
        x, _ = points.T
        return x <= 1

    value, jacobian = compute_jacobian(evaluate, np.array([0.99, 0]), [0.03, 0.1], is_allowed)
    assert value == pytest.approx(0.1)
    assert_allclose(jacobian, [(0.1 - 0.2) / 0.03, 3])
