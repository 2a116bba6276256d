r"""The smooth lens that is fitted, its prior, and the coordinates that samplers use.

Images fix the Einstein radius, $\xi = R\,\alpha''/(1-\kappa)$ there, and the quadrupoles divided by
$1-\kappa$. They barely fix the core, so in the profile's parameters the posterior has a long curved
degeneracy, which no Gaussian proposal can follow. Samplers therefore use those combinations as
coordinates, and the prior's density includes the Jacobian.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lensutils.inference.finite_differences import compute_differences
from lensutils.physics.ellipticity import compose_ellipticity, decompose_ellipticity
from lensutils.physics.lens import Array, Lens
from lensutils.physics.perturbations import Multipole, Shear
from lensutils.physics.power_law import PowerLaw, compute_unit_mean_convergence

Parameters = dict[str, Array]

SLOPE_RANGE = (1.05, 2.9)
AXIS_RATIO_RANGE = (0.3, 1.0)
SHEAR_RANGE = (0.0, 0.3)
RADIUS_RANGE = (0.5, 1.6)  # in ring radii
CENTRE_SIGMA = 0.2  # arcsec
CORE_MEDIAN = 0.01  # arcsec
CORE_SIGMA = math.log(10)  # of ln core
MULTIPOLE_SIGMA = 0.02  # of each cosine and sine amplitude
MULTIPOLE_NAMES = ("cos3", "sin3", "cos4", "sin4")


def _evaluate_at_ring(slope: Array, core: Array) -> tuple[Array, Array]:
    """Return a round lens's κ at its unit Einstein radius, and the coreless slope of equal ξ."""
    kappa = (1 - slope / 4) * (1 + core**2) ** ((1 - slope) / 2)
    kappa = kappa / compute_unit_mean_convergence(1.0, slope, 1.0, core)
    return kappa, 3 - (slope - 1) * kappa / ((1 + core**2) * (1 - kappa))


def predict_sheet_factor(slope: Array, relative_core: Array) -> Array:
    """Predict the mass-sheet factor of a coreless fit to a round, cored power law.

    The fit has the same Einstein radius and ξ, unless that needs a slope outside the prior.

    Parameters
    ----------
    slope, relative_core : the true lens's slope, and its core radius over its Einstein radius.

    Returns
    -------
    The fit's 1 − κ at the Einstein radius over the true value, which scales sizes and delays.
    """
    kappa, effective_slope = _evaluate_at_ring(slope, relative_core)
    return (np.clip(effective_slope, *SLOPE_RANGE) - 1) / 2 / (1 - kappa)


def _solve_slope(effective_slope: Array, core: Array) -> tuple[Array, Array]:
    """Return the slope, or NaN if there is none in range, and d(effective slope) / d(slope)."""
    slope = np.clip(effective_slope, *SLOPE_RANGE)
    for _ in range(6):
        _, value = _evaluate_at_ring(slope, core)
        _, perturbed = _evaluate_at_ring(slope + 1e-6, core)
        derivative = (perturbed - value) / 1e-6
        slope = np.clip(slope + (effective_slope - value) / derivative, *SLOPE_RANGE)
    return np.where(np.abs(effective_slope - value) < 1e-8, slope, np.nan), derivative


@dataclass(frozen=True)
class MacroModel:
    """A cored power law with shear, near the image's centre.

    The prior is uniform in Einstein radius, slope, axis ratio, shear and both angles, Gaussian in
    position and log-normal in the core. Lengths are in arcsec and angles in radians.

    Parameters
    ----------
    ring_radius : the arcs' mean radius, in arcsec, which scales the prior on the Einstein radius.
    core : a fixed core radius, in arcsec; None leaves it free.
    multipoles : whether to add multipoles of order 3 and 4.
    core_median : the median of a free core's prior, in arcsec.
    """

    ring_radius: float
    core: float | None = None
    multipoles: bool = False
    core_median: float = field(default=CORE_MEDIAN, kw_only=True)

    @property
    def coordinate_names(self) -> tuple[str, ...]:
        """The name of each element of a point."""
        quadrupoles = "shape_cos", "shape_sin", "shear_cos", "shear_sin"
        return "einstein_radius", "effective_slope", *quadrupoles, *self.gaussian_priors

    @property
    def gaussian_priors(self) -> dict[str, tuple[float, float]]:
        """The mean and sigma of each parameter with a Gaussian prior; each is also a coordinate."""
        priors = dict.fromkeys(("x0", "y0"), (0.0, CENTRE_SIGMA))
        if self.core is None:
            priors["log_core"] = math.log(self.core_median), CORE_SIGMA
        if self.multipoles:
            priors |= dict.fromkeys(MULTIPOLE_NAMES, (0.0, MULTIPOLE_SIGMA))
        return priors

    @property
    def uniform_priors(self) -> dict[str, tuple[float, float]]:
        """The lower and upper limits of each parameter with a uniform prior."""
        low, high = RADIUS_RANGE
        return {
            "einstein_radius": (low * self.ring_radius, high * self.ring_radius),
            "slope": SLOPE_RANGE,
            "axis_ratio": AXIS_RATIO_RANGE,
            "angle": (0.0, math.pi),
            "shear": SHEAR_RANGE,
            "shear_angle": (0.0, math.pi),
        }

    def get_index(self, name: str) -> int:
        """Return the index of the coordinate `name` in a point."""
        return self.coordinate_names.index(name)

    def split_coordinates(self, points: Array) -> dict[str, Array]:
        """Return the elements of one point, or the columns of several, by coordinate name."""
        return dict(zip(self.coordinate_names, points.T, strict=True))

    def stack_coordinates(self, coordinates: Mapping[str, ArrayLike]) -> Array:
        """Invert `split_coordinates`, ignoring names that are not this model's coordinates."""
        columns = [coordinates[name] for name in self.coordinate_names]
        return np.stack(np.broadcast_arrays(*columns), axis=-1)

    def get_core(self, parameters: Parameters) -> Array | float:
        """Return the core radius, in arcsec, whether it is fixed or one of `parameters`."""
        return np.exp(parameters["log_core"]) if self.core is None else self.core

    def draw_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` points from the prior, one in each row."""
        parameters = {}
        for name, (low, high) in self.uniform_priors.items():
            parameters[name] = rng.uniform(low, high, count)
        for name, (mean, sigma) in self.gaussian_priors.items():
            parameters[name] = rng.normal(mean, sigma, count)
        return self.to_points(parameters)

    def to_points(self, parameters: Parameters) -> Array:
        """Convert named parameters to coordinates, with one lens in each row."""
        relative_core = self.get_core(parameters) / parameters["einstein_radius"]
        kappa, effective_slope = _evaluate_at_ring(parameters["slope"], relative_core)
        ellipticity = compose_ellipticity(parameters["axis_ratio"], parameters["angle"])
        shape = ellipticity * kappa / (1 - kappa)
        shear = parameters["shear"] * np.exp(2j * parameters["shear_angle"]) / (1 - kappa)
        coordinates = parameters | {"effective_slope": effective_slope}
        coordinates |= {"shape_cos": shape.real, "shape_sin": shape.imag}
        coordinates |= {"shear_cos": shear.real, "shear_sin": shear.imag}
        return np.atleast_2d(self.stack_coordinates(coordinates))

    def to_parameters(self, points: Array) -> Parameters:
        """Invert `to_points`, and add "core" and the prior's "log_density" in coordinates."""
        coordinates = self.split_coordinates(points)
        radius = coordinates["einstein_radius"]
        parameters = {name: coordinates[name] for name in self.gaussian_priors}
        # A point that corresponds to no lens gives NaN parameters and zero density.
        with np.errstate(all="ignore"):
            core = self.get_core(parameters) * np.ones(len(points))
            slope, derivative = _solve_slope(coordinates["effective_slope"], core / radius)
            kappa, _ = _evaluate_at_ring(slope, core / radius)
            shape = (coordinates["shape_cos"] + 1j * coordinates["shape_sin"]) * (1 - kappa) / kappa
            shear = (coordinates["shear_cos"] + 1j * coordinates["shear_sin"]) * (1 - kappa)
            axis_ratio, angle = decompose_ellipticity(shape)
            parameters |= {
                "einstein_radius": radius,
                "slope": slope,
                "axis_ratio": axis_ratio,
                "angle": angle % math.pi,
                "shear": abs(shear),
                "shear_angle": np.angle(shear) / 2 % math.pi,
                "core": core,
            }
            polar_jacobian = 1 / (abs(shape) * (1 + abs(shape)) ** 2) / (2 * abs(shear))
            log_density = np.log(polar_jacobian * (1 - kappa) ** 4 / kappa**2 / derivative)
        for name, (low, high) in self.uniform_priors.items():
            inside = (low <= parameters[name]) & (parameters[name] <= high)
            log_density = np.where(inside, log_density - math.log(high - low), -np.inf)
        for name, (mean, sigma) in self.gaussian_priors.items():
            z_score = (parameters[name] - mean) / sigma
            log_density -= (z_score**2 + math.log(2 * math.pi * sigma**2)) / 2
        return parameters | {"log_density": log_density}

    def compute_log_density(self, points: Array) -> Array:
        """Return the prior's normalised log density, in coordinates, at each row of `points`."""
        return self.to_parameters(points)["log_density"]

    def is_allowed(self, points: Array) -> NDArray[np.bool_]:
        """Return whether each row of `points` lies inside the prior's support."""
        return np.isfinite(self.compute_log_density(points))

    def compute_sheet_factor(self, points: Array) -> Array:
        """Return 1 − κ at the Einstein radius, which a mass-sheet transform rescales."""
        parameters = self.to_parameters(points)
        relative_core = parameters["core"] / parameters["einstein_radius"]
        kappa, _ = _evaluate_at_ring(parameters["slope"], relative_core)
        return 1 - kappa

    def make_lenses(self, points: Array) -> list[Lens]:
        """Return the lens at each row of `points`, all of which must lie inside the prior."""
        return self.build_lenses(self.to_parameters(points))

    def build_lenses(self, parameters: Parameters) -> list[Lens]:
        """Return the lenses that arrays of named parameters describe."""
        return build_lenses(parameters)

    def make_lens(self, point: Array) -> Lens:
        """Return the lens at one point inside the prior."""
        return self.make_lenses(point[None])[0]

    def compute_deflection_jacobian(self, point: Array, x: Array, y: Array) -> Array:
        """Return the deflection's derivative by each free parameter, each up to a factor."""
        base = {name: values[0] for name, values in self.to_parameters(point[None]).items()}
        steps = dict.fromkeys([*self.uniform_priors, *self.gaussian_priors], -1e-4)
        if steps.pop("log_core", None):
            steps["core"] = 1e-4 + base["core"] / 1000

        def compute_deflections(rows: Array) -> Array:
            lenses = (self.build_lenses(base | dict(zip(steps, row)))[0] for row in rows)
            return np.array([lens.deflection(x, y) for lens in lenses])

        values = np.array([base[name] for name in steps])
        _, differences, _ = compute_differences(compute_deflections, values, np.r_[*steps.values()])
        return differences


def build_lenses(parameters: Parameters) -> list[Lens]:
    """Return the lenses that arrays of named parameters describe."""
    table = {name: np.atleast_1d(values) for name, values in parameters.items()}
    profile = [table[name] for name in ("einstein_radius", "slope", "axis_ratio", "core")]
    table["kappa0"] = 1 / compute_unit_mean_convergence(*profile)
    columns = (values.tolist() for values in table.values())
    return [_build_lens(dict(zip(table, row, strict=True))) for row in zip(*columns, strict=True)]


def _build_lens(row: dict[str, float]) -> Lens:
    names = "kappa0", "slope", "axis_ratio", "angle", "x0", "y0", "core"
    lens = PowerLaw(**{name: row[name] for name in names}) + Shear(row["shear"], row["shear_angle"])
    for order in (3, 4) if "cos3" in row else ():
        cos = row[f"cos{order}"]
        sin = row[f"sin{order}"]
        amplitude = math.hypot(cos, sin)
        angle = math.atan2(sin, cos) / order
        lens += Multipole(order, amplitude, angle, row["einstein_radius"], row["x0"], row["y0"])
    return lens
