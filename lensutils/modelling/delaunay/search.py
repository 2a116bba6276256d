"""A multi-start search for the initial proposal of a fit.

A mesh can reproduce the arcs through a lens that is far too weak, and only a tiny part of the prior
has a higher evidence than that. So the search uses a source that cannot: a few shapelets centred on
the traced light. Its χ² is smooth, and is minimised by least squares.
"""

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import OptimizeResult, least_squares
from scipy.special import expit, factorial

from lensutils.imaging.observation import Observation
from lensutils.inference.densities import Gaussian
from lensutils.modelling.macro_model import CORE_SIGMA, MacroModel, Parameters, build_lenses
from lensutils.physics.lens import Array, Lens

_MAX_PIXELS = 2000  # the image is binned down to this many
_COARSE_ORDER = 2  # the shapelets' highest order, for every start
_FINE_ORDER = 6  # and for the best three


class _ShapeletSource:
    """A linear fit of shapelets, whose centre and covariance are those of the traced light."""

    def __init__(self, observation: Observation) -> None:
        binned = observation.binned(int(np.ceil(np.sqrt(observation.mask.sum() / _MAX_PIXELS))))
        self.x, self.y = (axis[binned.mask] for axis in binned.grid)
        self.inverse_sigma = 1 / binned.sigma[binned.mask]
        self.data = binned.image[binned.mask] * self.inverse_sigma
        self.weights = np.maximum(self.data, 0) ** 2 / (np.maximum(self.data, 0) ** 2).sum()

    def compute_residuals(self, lens: Lens, order: int) -> Array:
        rays = np.array(lens.trace(self.x, self.y))
        rays -= (rays @ self.weights)[:, None]
        u, v = np.linalg.solve(np.linalg.cholesky(rays * self.weights @ rays.T), rays)
        norms = np.sqrt(factorial(np.arange(order + 1)))
        u_basis, v_basis = (hermevander(axis, order).T / norms[:, None] for axis in (u, v))
        u_basis *= self.inverse_sigma * np.exp(-(u**2 + v**2) / 4)
        basis = np.vstack([u_basis[i] * v_basis[: order + 1 - i] for i in range(order + 1)])
        normal_matrix = basis @ basis.T
        normal_matrix += 1e-9 * normal_matrix.trace() * np.eye(len(basis))
        return self.data - cho_solve(cho_factor(normal_matrix), basis @ self.data) @ basis


def _constrain_parameters(model: MacroModel, unconstrained: Array) -> Parameters:
    """Map real vectors, ordered like the model's coordinates, onto the prior's support."""
    values = model.split_coordinates(unconstrained)
    shape = values["shape_cos"] + 1j * values["shape_sin"]
    shear = values["shear_cos"] + 1j * values["shear_sin"]
    quantiles = {
        "einstein_radius": expit(values["einstein_radius"]),
        "slope": expit(values["effective_slope"]),
        "axis_ratio": 1 - np.tanh(abs(shape)),
        "angle": np.angle(shape) / (2 * np.pi) % 1,
        "shear": np.tanh(abs(shear)),
        "shear_angle": np.angle(shear) / (2 * np.pi) % 1,
    }
    parameters = {}
    for name, (low, high) in model.uniform_priors.items():
        parameters[name] = low + (high - low) * quantiles[name]
    for name, (mean, sigma) in model.gaussian_priors.items():
        parameters[name] = mean + sigma * values[name]
    return parameters | {"core": np.asarray(model.get_core(parameters))}


def find_initial_proposals(
    observation: Observation,
    model: MacroModel,
    start_count: int,
    rng: np.random.Generator,
    large_cores: bool = True,
) -> list[Gaussian]:
    """Return Gaussians around the best three minima reached from `start_count` random lenses.

    Without `large_cores`, a free core is held at its prior's median and keeps the prior's width.
    """
    source = _ShapeletSource(observation)
    is_varied = np.array([large_cores or name != "log_core" for name in model.coordinate_names])

    def compute_residuals(unconstrained: Array, order: int) -> Array:
        (lens,) = build_lenses(_constrain_parameters(model, is_varied * unconstrained))
        return np.concatenate([source.compute_residuals(lens, order), unconstrained])

    def minimise_chi2(start: Array, order: int, tolerance: float) -> OptimizeResult:
        return least_squares(compute_residuals, start, args=(order,), ftol=tolerance, max_nfev=30)

    starts = rng.normal(0, 0.4, (start_count, len(model.coordinate_names)))
    if model.core is None and large_cores:  # a third of the ring radius gives a central image
        max_z_score = np.log(model.ring_radius / 3 / model.core_median) / CORE_SIGMA
        starts[:, model.get_index("log_core")] = rng.uniform(0, max_z_score, start_count)
    coarse_fits = [minimise_chi2(start, _COARSE_ORDER, tolerance=1e-2) for start in starts]
    proposals = []
    for coarse_fit in sorted(coarse_fits, key=lambda fit: fit.cost)[:3]:
        fit = minimise_chi2(coarse_fit.x, _FINE_ORDER, tolerance=1e-3)
        covariance = np.linalg.inv(fit.jac.T @ fit.jac) * max(1, np.mean(fit.fun**2))
        # Finite differences transform the covariance to the model's coordinates.
        steps = 1e-4 * np.linalg.cholesky(covariance).T
        parameters = _constrain_parameters(model, np.vstack([fit.x, fit.x + steps]))
        mean, *perturbed = model.to_points(parameters)
        proposals.append(Gaussian.from_deviations(mean, (np.array(perturbed) - mean) / 1e-4))
    return proposals
