r"""The cored elliptical power law of Enzi et al., eq. 3.

Its deflection has no closed form, but it is a continuous sum of profiles that do:

$$(r_c^2+\rho^2)^{-\eta} = \frac{1}{B(3/2-\eta,\,\eta)}
  \int_0^\infty t^{1/2-\eta}\,(r_c^2+t+\rho^2)^{-3/2}\,dt .$$

The trapezoid rule in $\ln t$ converges exponentially, so about 40 terms, each a square root and a
division, give any slope, axis ratio and core to 1e-7 or better.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from lensutils.core.jit import jit
from lensutils.core.validation import (
    check_range,
    convert_fields,
    convert_float,
    convert_positive,
    set_fields,
)
from lensutils.errors import InputError
from lensutils.physics.lens import Array, Lens, as_points

_STEP = 0.5  # of the trapezoid rule
_TAIL_E_FOLDINGS = 21.0  # of decay, after which each tail of the integral is truncated
_LOG_LIMIT = 400.0  # beyond this in ln t, a term is a sheet or a point mass, and would overflow


@dataclass(frozen=True)
class PowerLaw(Lens):
    r"""$\kappa = \kappa_0 (2-\gamma/2)\,q^{-1/2} / [2\,(r_c^2+\rho^2)^{(\gamma-1)/2}]$.

    $\rho^2 = X^2 + Y^2/q^2$, with $X$ along the major axis. The potential is zero at the centre.

    Parameters
    ----------
    kappa0 : normalisation $\kappa_0$, in arcsec$^{\gamma-1}$.
    slope : γ, in (1, 3); 2 is isothermal.
    axis_ratio : q, in (0, 1].
    angle : of the major axis, in radians from +x towards +y.
    x0, y0 : centre, in arcsec.
    core : core radius $r_c$, in arcsec.
    """

    kappa0: float
    slope: float = 2.0
    axis_ratio: float = 1.0
    angle: float = 0.0
    x0: float = 0.0
    y0: float = 0.0
    core: float = 0.0

    def __post_init__(self) -> None:
        # Fits create a lens for each evaluation, so valid floats skip the conversions.
        if (
            type(self.kappa0) is type(self.slope) is type(self.axis_ratio) is float
            and type(self.angle) is type(self.x0) is type(self.y0) is type(self.core) is float
            and self.kappa0 > 0
            and 1 < self.slope < 3
            and 0 < self.axis_ratio <= 1
            and self.core >= 0
            and math.isfinite(self.kappa0 + self.angle + self.x0 + self.y0 + self.core)
        ):
            return
        convert_fields(self, slope="", axis_ratio="", angle="rad", x0="arcsec", y0="arcsec")
        check_range("slope", self.slope, 1, 3, "()")
        check_range("axis_ratio", self.axis_ratio, 0, 1, "(]")
        unit = "arcsec" if self.slope == 2 else ""  # an isothermal lens's kappa0 is an angle
        set_fields(
            self,
            kappa0=convert_positive("kappa0", self.kappa0, unit),
            core=convert_float("core", self.core, "arcsec", 0),
        )

    @classmethod
    def from_einstein_radius(cls, radius: float, **shape: float) -> "PowerLaw":
        """Create a power law with a given Einstein radius.

        Parameters
        ----------
        radius : the Einstein radius, in arcsec.
        shape : any fields of `PowerLaw` except `kappa0`.

        Returns
        -------
        The normalised power law.
        """
        unit_lens = cls(1.0, **shape)
        return replace(unit_lens, kappa0=1 / unit_lens.mean_convergence(radius))

    def mean_convergence(self, radius: float) -> float:
        """Compute the mean convergence inside an iso-density ellipse.

        Parameters
        ----------
        radius : geometric mean of the ellipse's semi-axes, in arcsec.

        Returns
        -------
        The mean convergence, dimensionless.
        """
        radius = convert_positive("radius", radius, "arcsec")
        unit_mean = compute_unit_mean_convergence(radius, self.slope, self.axis_ratio, self.core)
        return self.kappa0 * float(unit_mean)

    @property
    def einstein_radius(self) -> float:
        """The geometric-mean radius of the ellipse with mean convergence 1 (eq. A4), in arcsec."""

        def compute_log_mean(log_radius: float) -> float:
            return math.log(self.mean_convergence(math.exp(log_radius)))

        if compute_log_mean(-30.0) <= 0:
            raise InputError(f"{self} does not lens: its central convergence is at most 1.")
        return math.exp(brentq(compute_log_mean, -30.0, 30.0, xtol=1e-14))

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        rotated = (x - self.x0 + 1j * (y - self.y0)) * np.exp(-1j * self.angle)
        r2 = self.core**2 + rotated.real**2 + (rotated.imag / self.axis_ratio) ** 2
        with np.errstate(divide="ignore"):  # the centre of a coreless lens is infinite
            return self._amplitude * r2 ** ((1 - self.slope) / 2)

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        x, y = as_points(x, y)
        alpha_x, alpha_y = _compute_deflection(x.flatten(), y.flatten(), self._kernel_parameters)
        return alpha_x.reshape(x.shape), alpha_y.reshape(x.shape)

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        psi = _compute_potential(x.flatten(), y.flatten(), self._kernel_parameters)
        return psi.reshape(x.shape)

    @property
    def _amplitude(self) -> float:
        return self.kappa0 * (2 - self.slope / 2) / (2 * math.sqrt(self.axis_ratio))

    @property
    def _kernel_parameters(self) -> tuple[float, ...]:
        shape = self._amplitude, self.slope, self.axis_ratio, self.core
        return tuple(map(float, (*shape, self.angle, self.x0, self.y0)))


@dataclass(frozen=True)
class Isothermal(PowerLaw):
    """The singular isothermal ellipsoid, in closed form; `kappa0` is its Einstein radius."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.slope != 2 or self.core:
            raise InputError(f"An isothermal lens needs `slope=2` and `core=0`, got {self}.")

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        x, y = as_points(x, y)
        q = self.axis_ratio
        eccentricity = math.sqrt(max(1 - q**2, 1e-16))  # avoids 0 / 0 at q = 1
        major, minor = _to_lens_frame(x.ravel(), y.ravel(), self.angle, self.x0, self.y0)
        scale = eccentricity / np.sqrt((q * major) ** 2 + minor**2 + 1e-300)
        alpha_x, alpha_y = _to_lens_frame(
            np.arctan(scale * major), np.arctanh(scale * minor), -self.angle, 0.0, 0.0
        )
        amplitude = self.kappa0 * math.sqrt(q) / eccentricity
        return amplitude * alpha_x.reshape(x.shape), amplitude * alpha_y.reshape(x.shape)


def compute_unit_mean_convergence(
    radius: ArrayLike, slope: ArrayLike, axis_ratio: ArrayLike, core: ArrayLike
) -> Array:
    r"""Return `PowerLaw.mean_convergence` at $\kappa_0 = 1$, for arrays of lenses."""
    radius, slope, axis_ratio, core = map(np.asarray, (radius, slope, axis_ratio, core))
    major_squared = radius**2 / axis_ratio
    power = (3 - slope) / 2
    # (core² + major²)^power - core^(2 power), without cancellation deep inside the core.
    with np.errstate(divide="ignore"):
        outside_core = -np.expm1(-power * np.log1p(major_squared / core**2))
    enclosed = (core**2 + major_squared) ** power * outside_core
    return (4 - slope) / (4 * power) * np.sqrt(axis_ratio) * enclosed / radius**2


@jit()
def _to_lens_frame(x: Array, y: Array, angle: float, x0: float, y0: float) -> tuple[Array, Array]:
    cos = math.cos(angle)
    sin = math.sin(angle)
    return cos * (x - x0) + sin * (y - y0), cos * (y - y0) - sin * (x - x0)


@jit()
def _compute_terms(
    major: Array, minor: Array, amplitude: float, slope: float, q: float, core: float
) -> tuple[Array, Array]:
    """Return each term's core radius s and mass / π, with nodes that span the rays' radii."""
    min_r2 = np.inf
    max_r2 = 1e-12
    for i in range(major.size):
        r2 = major[i] ** 2 + minor[i] ** 2
        if 0 < r2 < np.inf:
            min_r2 = min(min_r2, r2)
            max_r2 = max(max_r2, r2)
    high = math.log(core**2 + max_r2 / q**2) + 0.5
    low = math.log(max(core**2 if core > 0 else min(min_r2, max_r2), 1e-40)) - 0.5
    eta = (slope - 1) / 2
    decay = 1 - eta if core == 0 else 1.5 - eta
    first_node = low - math.log(_TAIL_E_FOLDINGS / decay)
    node = np.arange(first_node, high + math.log(_TAIL_E_FOLDINGS / eta) + _STEP, _STEP)
    # The node spacing grows doubly exponentially in the tails, which decay slowly.
    upper_stretch = np.exp(node - high)
    lower_stretch = np.exp(low - node)
    log_t = node + upper_stretch - lower_stretch
    log_s = np.logaddexp(log_t, 2 * np.log(core)) / 2
    clipped = np.minimum(np.maximum(log_s, -_LOG_LIMIT / 2), _LOG_LIMIT / 2)
    log_mass = (1.5 - eta) * log_t - log_s - 2 * np.maximum(log_s - clipped, 0)
    beta = math.gamma(1.5 - eta) * math.gamma(eta) / math.gamma(1.5)
    weight = _STEP * (1 + upper_stretch + lower_stretch)
    return np.exp(clipped), 2 * q * amplitude / beta * weight * np.exp(log_mass)


@jit(error_model="numpy", fastmath={"contract"})
def _compute_deflection(x: Array, y: Array, parameters: tuple[float, ...]) -> tuple[Array, Array]:
    amplitude, slope, q, core, angle, x0, y0 = parameters
    major, minor = _to_lens_frame(x, y, angle, x0, y0)
    core_radii, masses = _compute_terms(major, minor, amplitude, slope, q, core)
    major_factor = np.zeros(x.size)
    minor_factor = np.zeros(x.size)
    for term in range(core_radii.size):
        s = core_radii[term]
        mass = masses[term]
        for i in range(x.size):
            root = math.sqrt(q**2 * (s**2 + major[i] ** 2) + minor[i] ** 2)
            common = mass / (root * ((root + s) ** 2 + (1 - q**2) * major[i] ** 2))
            major_factor[i] += common * (root + q**2 * s)
            minor_factor[i] += common * (root + s)
    return _to_lens_frame(major_factor * major, minor_factor * minor, -angle, 0.0, 0.0)


@jit(error_model="numpy")
def _compute_potential(x: Array, y: Array, parameters: tuple[float, ...]) -> Array:
    amplitude, slope, q, core, angle, x0, y0 = parameters
    major, minor = _to_lens_frame(x, y, angle, x0, y0)
    core_radii, masses = _compute_terms(major, minor, amplitude, slope, q, core)
    r2 = (q * major) ** 2 + minor**2
    total = np.zeros(x.size)
    for term in range(core_radii.size):
        s = core_radii[term]
        root_increment = r2 / (np.sqrt((q * s) ** 2 + r2) + q * s)
        excess = root_increment * (root_increment + 2 * (1 + q) * s) + (1 - q**2) * major**2
        total += masses[term] / 2 * np.log1p(excess / ((1 + q) * s) ** 2)
    return total
