"""The prior on the mass of a galaxy whose centre is approximately known, and on the PSF's width."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lensutils.modelling.macro_model import MULTIPOLE_NAMES, MacroModel, Parameters
from lensutils.physics.angular_series import EllipticalMultipoles, SingularPowerLaw
from lensutils.physics.ellipticity import decompose_ellipticity
from lensutils.physics.lens import Array, Lens, LensSum
from lensutils.physics.perturbations import Shear
from lensutils.physics.power_law import Isothermal, PowerLaw, compute_unit_mean_convergence

_SLOPE_PRIOR = 2.0, 0.3  # mean and sigma; twice the scatter among early-type lenses
_SHAPE_SIGMA = 0.2  # of each component of (1 − q) / (1 + q), if isothermal
_SHEAR_SIGMA = 0.15  # of each component of the shear over 1 − κ; 0.075 of shear, if isothermal
_PSF_WIDTH_PRIOR = 1.0, 0.15  # mean and sigma, as ratios to the given PSF's width
_PSF_WIDTH_RANGE = 0.5, 2.0
MIN_DEFLECTOR_RADIUS = 2e-4  # arcsec
_DIFFERENCE_STEP = 1e-5


@dataclass(frozen=True)
class GalaxyMacroModel(MacroModel):
    """A `MacroModel` whose prior is Gaussian in the samplers' coordinates, within its limits.

    A faint double image cannot constrain both a power law and a shear, and a uniform prior would
    let the two cancel at values that no galaxy has. Multipoles are elliptical. `deflector` is the
    x and y of an isothermal sphere. `user_priors` has a name, a mean and a sigma in each row: that
    of a coordinate replaces its default prior, and any other multiplies the prior.
    """

    centre: tuple[float, float] = (0.0, 0.0)
    centre_sigma: float = 0.05
    free_psf_width: bool = False
    deflector: tuple[float, float] | None = None
    user_priors: tuple[tuple[str, float, float], ...] = ()

    @property
    def gaussian_priors(self) -> dict[str, tuple[float, float]]:
        x0, y0 = ((mean, self.centre_sigma) for mean in self.centre)
        priors = super().gaussian_priors | {"x0": x0, "y0": y0}
        if self.deflector is not None:
            priors["deflector_einstein_radius"] = 0.0, self.ring_radius
        return priors | ({"psf_width": _PSF_WIDTH_PRIOR} if self.free_psf_width else {})

    @cached_property
    def limits(self) -> dict[str, tuple[float, float]]:
        """The lower and upper limits of each bounded parameter."""
        limits = self.uniform_priors
        if self.deflector is not None:
            limits["deflector_einstein_radius"] = MIN_DEFLECTOR_RADIUS, math.inf
        return limits | ({"psf_width": _PSF_WIDTH_RANGE} if self.free_psf_width else {})

    @cached_property
    def coordinate_limits(self) -> Array:
        """The lower and the upper limit of each coordinate, as two rows."""
        limits = self.limits | ({"effective_slope": self.limits["slope"]} if self.core == 0 else {})
        return np.array([limits.get(name, (-np.inf, np.inf)) for name in self.coordinate_names]).T

    @cached_property
    def moments(self) -> Array:
        """The prior's mean in each coordinate, and its sigma."""
        radius = self.ring_radius, self.ring_radius
        quadrupoles = [(0, _SHAPE_SIGMA)] * 2 + [(0, _SHEAR_SIGMA)] * 2
        rows = [radius, _SLOPE_PRIOR, *quadrupoles, *self.gaussian_priors.values()]
        for name, mean, sigma in self.user_priors:
            if (index := self._find_coordinate(name)) is not None:
                rows[index] = mean, sigma
        return np.array(rows).T

    def get_psf_widths(self, points: Array) -> Array:
        """Return the PSF's width, as a ratio to the given one's, at one point or at each row."""
        return self.split_coordinates(points).get("psf_width", np.ones(points.shape[:-1]))

    def to_parameters(self, points: Array) -> Parameters:
        parameters = (
            self._convert_coreless(points) if self.core == 0 else super().to_parameters(points)
        )
        in_range = [
            (low <= parameters[name]) & (parameters[name] <= high)
            for name, (low, high) in self.limits.items()
        ]
        mean, sigma = self.moments
        scores = np.hstack([(points - mean) / sigma, self._compute_derived_scores(parameters)])
        log_density = -(scores**2).sum(axis=1) / 2
        return parameters | {"log_density": np.where(np.all(in_range, 0), log_density, -np.inf)}

    def linearise_prior(self, point: Array) -> tuple[Array, Array]:
        """Return the gradient of the log density, and a positive approximation of its −Hessian."""
        mean, sigma = self.moments
        gradient = (mean - point) / sigma**2
        precision = np.diag(sigma**-2)
        if self.user_priors:
            steps = _DIFFERENCE_STEP * np.vstack([np.zeros(point.size), np.eye(point.size)])
            points = (point + steps + steps[:, None]).reshape(-1, point.size)
            scores = np.nan_to_num(self._compute_derived_scores(self.to_parameters(points)))
            for score in scores.T.reshape(-1, len(steps), len(steps)):
                first = (score[1:] - score[0]) / _DIFFERENCE_STEP
                second = (first[:, 1:] - first[:, :1]) / _DIFFERENCE_STEP
                # Gauss-Newton alone would miss the curvature of a prior such as |shear| ≈ 0.
                curvatures, axes = np.linalg.eigh(score[0, 0] * second)
                gradient -= score[0, 0] * first[:, 0]
                precision += np.outer(first[:, 0], first[:, 0]) + axes * curvatures.clip(0) @ axes.T
        return gradient, precision

    def build_lenses(self, parameters: Parameters) -> list[Lens]:
        table = {name: np.atleast_1d(values) for name, values in parameters.items()}
        profile = [table[name] for name in ("einstein_radius", "slope", "axis_ratio", "core")]
        table["kappa0"] = 1 / compute_unit_mean_convergence(*profile)
        columns = (values.tolist() for values in table.values())
        return [self._build_lens(dict(zip(table, row))) for row in zip(*columns)]

    def compute_deflection_jacobian(self, point: Array, x: Array, y: Array) -> Array:
        mass_model = replace(self, free_psf_width=False)
        point = mass_model.stack_coordinates(self.split_coordinates(point))
        return MacroModel.compute_deflection_jacobian(mass_model, point, x, y)

    def _convert_coreless(self, points: Array) -> Parameters:
        """Return the parameters in closed form: the slope is the effective one."""
        coordinates = self.split_coordinates(points)
        slope = coordinates["effective_slope"]
        kappa = (3 - slope) / 2
        shape = (coordinates["shape_cos"] + 1j * coordinates["shape_sin"]) * (1 - kappa) / kappa
        shear = (coordinates["shear_cos"] + 1j * coordinates["shear_sin"]) * (1 - kappa)
        axis_ratio, angle = decompose_ellipticity(shape)
        return {name: coordinates[name] for name in (*self.gaussian_priors, "einstein_radius")} | {
            "slope": slope,
            "axis_ratio": axis_ratio,
            "angle": angle % math.pi,
            "shear": abs(shear),
            "shear_angle": np.angle(shear) / 2 % math.pi,
            "core": np.zeros(len(points)),
        }

    def _build_lens(self, row: dict[str, float]) -> Lens:
        shape = row["axis_ratio"], row["angle"], row["x0"], row["y0"]
        profile = PowerLaw if row["core"] else SingularPowerLaw
        parts = [
            profile(row["kappa0"], row["slope"], *shape, row["core"]),
            Shear(row["shear"], row["shear_angle"]),
        ]
        if self.multipoles:
            cos3, sin3, cos4, sin4 = (row[name] for name in MULTIPOLE_NAMES)
            parts += [
                EllipticalMultipoles((cos3, sin3, cos4, sin4), row["einstein_radius"], *shape)
            ]
        if self.deflector is not None:
            x, y = self.deflector
            parts += [Isothermal(row["deflector_einstein_radius"], x0=x, y0=y)]
        return LensSum(tuple(parts))

    def _find_coordinate(self, name: str) -> int | None:
        name = "effective_slope" if name == "slope" else name
        return self.get_index(name) if name in self.coordinate_names else None

    def _compute_derived_scores(self, parameters: Parameters) -> Array:
        """Return a column of z-scores for each user's prior on a parameter of the quadrupoles."""
        scores = [np.empty((parameters["slope"].size, 0))]
        for name, mean, sigma in self.user_priors:
            if name in ("axis_ratio", "shear"):
                scores.append((parameters[name] - mean) / sigma)
            elif name in ("angle", "shear_angle"):
                scores.append(((parameters[name] - mean + np.pi / 2) % np.pi - np.pi / 2) / sigma)
        return np.column_stack(scores)
