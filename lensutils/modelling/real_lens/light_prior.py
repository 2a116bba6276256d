"""A prior on a lens galaxy's mass, given the shape of its light."""

from dataclasses import dataclass

import numpy as np

from lensutils.modelling.macro_model import Parameters
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.physics.lens import Array

# The mass of early-type lenses is aligned with their light, and rounder (Shajib et al. 2021).
SHAPE_RATIO = 0.7  # of the mass's ellipticity (1 − q) / (1 + q) to the light's
SHAPE_SIGMA = 0.1  # of each component of the mass's ellipticity, about that
_DIFFERENCE_STEP = 1e-6


@dataclass(frozen=True)
class LightGuidedModel(GalaxyMacroModel):
    """A model whose two components of ellipticity lie near `shape`, unless the user has a prior."""

    shape: tuple[float, float] = (0.0, 0.0)

    def to_parameters(self, points: Array) -> Parameters:
        parameters = super().to_parameters(points)
        penalty = np.nan_to_num((self._compute_shape_scores(points) ** 2).sum(axis=1)) / 2
        penalty += self._compute_log_normalisation(points)
        return parameters | {"log_density": parameters["log_density"] - penalty}

    def linearise_prior(self, point: Array) -> tuple[Array, Array]:
        gradient, precision = super().linearise_prior(point)
        (scores,) = self._compute_shape_scores(point[None])
        points = point + _DIFFERENCE_STEP * np.eye(point.size)
        jacobian = (self._compute_shape_scores(points) - scores) / _DIFFERENCE_STEP
        change = self._compute_log_normalisation(points) - self._compute_log_normalisation(point)
        gradient -= change / _DIFFERENCE_STEP
        return gradient - jacobian @ scores, precision + jacobian @ jacobian.T

    @property
    def _has_user_shape(self) -> bool:
        return any(name in ("axis_ratio", "angle") for name, _, _ in self.user_priors)

    def _compute_log_normalisation(self, points: Array) -> Array:
        """Return the log of the shape prior's integral at each slope, over that at slope 2.

        Without this factor, the shape's prior would favour shallow slopes.
        """
        kappa = ((3 - self.split_coordinates(points)["effective_slope"]) / 2).clip(0.01)
        sigma = self.moments[1, self.get_index("shape_cos")]
        variance = SHAPE_SIGMA**2 + (sigma * (1 - kappa) / kappa) ** 2
        reference = SHAPE_SIGMA**2 + sigma**2
        offset = np.square(self.shape).sum() / 2 * (1 / reference - 1 / variance)
        return (np.log(reference / variance) + offset) * (not self._has_user_shape)

    def _compute_shape_scores(self, points: Array) -> Array:
        """Return the z-scores of the ellipticity, which the coordinates scale by κ / (1 − κ)."""
        if self._has_user_shape:
            return np.zeros((len(points), 2))
        coordinates = self.split_coordinates(points)
        kappa = ((3 - coordinates["effective_slope"]) / 2).clip(0.01)
        shape = np.array([coordinates["shape_cos"], coordinates["shape_sin"]]) * (1 - kappa) / kappa
        return (shape.T - self.shape) / SHAPE_SIGMA
