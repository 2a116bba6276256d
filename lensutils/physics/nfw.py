r"""The NFW profile, with optional truncation.

$$\rho = \frac{\rho_s}{u (1 + u)^2} \frac{\tau^2}{u^2 + \tau^2}, \qquad u = r / r_s$$

(Baltz, Marshall & Oguri 2009); an infinite τ means no truncation. The functions take the
projected radius $x$ in scale radii. Their closed forms are rearranged so that no leading terms
cancel at $x = 1$ or as $x \to 0$.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lensutils.core.validation import convert_fields, convert_positive
from lensutils.physics.lens import Array, Lens, as_points

# The cusp is logarithmic, so a ray through the exact centre is given the convergence at this x.
_MIN_X = 1e-30


def _compute_nfw_terms(x: Array) -> tuple[Array, Array, Array]:
    r"""Return $F$, $h = F + \ln(x/2)$ and $\int_0^x h\,d\ln x$.

    Here $F = \mathrm{arcosh}(1/x) / \sqrt{1 - x^2}$.
    """
    root = np.sqrt(np.maximum(np.abs((1 - x) * (1 + x)), 1e-100))  # makes F(1) = 1
    arc = np.where(x < 1, np.arcsinh(root / x), np.arctan(root))
    f = arc / root
    log = np.log(2 / x)
    one_minus_root = x**2 / (1 + root)
    is_small = x < 0.5
    excess = np.log1p(np.where(is_small, -one_minus_root, 0) / 2)  # arc - log
    h = np.where(is_small, (excess + one_minus_root * log) / root, f - log)
    integral = np.where(is_small, -excess * (2 * log + excess), log**2 + np.sign(x - 1) * arc**2)
    return f, h, integral / 2


def _compute_tidal_terms(x: Array, tau: ArrayLike) -> tuple[Array, Array, Array, Array, Array]:
    r"""Return $1/\tau$, $s - 1$, $\ln\frac{1 + s}{2}$, $\ln(2/y)$ and $k$.

    Here $y = x/\tau$, $s = \sqrt{1 + y^2}$ and $k = s\,\mathrm{arsinh}(1/y) + \ln(y/2)$.
    """
    t = 1 / np.asarray(tau, float)
    y = np.maximum(x * t, 1e-100)  # keeps the logarithm finite for an infinite τ
    s_minus_1 = y**2 / (1 + np.sqrt(1 + y**2))
    excess = np.log1p(s_minus_1 / 2)
    log = np.log(2 / y)
    return t, s_minus_1, excess, log, s_minus_1 * np.arcsinh(1 / y) + excess


def compute_projected_mass(x: Array, tau: ArrayLike = np.inf) -> Array:
    r"""Return the mass inside a cylinder, in $4\pi\rho_s r_s^3$."""
    f, h, _ = _compute_nfw_terms(x)
    t, s_minus_1, _, _, k = _compute_tidal_terms(x, tau)
    return ((1 - t**2) * (h - k) + 2 * (t * x) ** 2 * f - np.pi * t * s_minus_1) / (1 + t**2) ** 2


def compute_mean_convergence(x_squared: Array, tau: ArrayLike = np.inf) -> Array:
    r"""Return $\bar\kappa / \kappa_s$ inside the projected radius $x$."""
    return 4 * compute_projected_mass(np.sqrt(x_squared), tau) / x_squared


def compute_spherical_mass(radius: ArrayLike) -> Array:
    r"""Return an untruncated halo's mass inside `radius` scale radii, in $4\pi\rho_s r_s^3$."""
    return np.log1p(radius) - np.divide(radius, np.add(1, radius))


def compute_total_mass(tau: ArrayLike) -> Array:
    r"""Return the total mass of a truncated halo, in $4\pi\rho_s r_s^3$."""
    t = 1 / np.asarray(tau, float)
    return ((1 - t**2) * np.log(tau) + np.pi * t - 1 - t**2) / (1 + t**2) ** 2


def _compute_surface_density(x: Array, tau: float) -> Array:
    r"""Return $\Sigma$ in $2\rho_s r_s$."""
    f, _, _ = _compute_nfw_terms(x)
    t, s_minus_1, excess, log, _ = _compute_tidal_terms(x, tau)
    w = (1 - x) * (1 + x)
    is_near_one = np.abs(w) < 0.01
    series = np.polynomial.polynomial.polyval(np.where(is_near_one, w, 0), 1 / np.arange(3, 19, 2))
    untruncated = np.where(is_near_one, series, (f - 1) / np.where(is_near_one, 1, w))
    correction = ((1 - t**2) * (log + excess) + np.pi * t) / (1 + s_minus_1) - 2 * f
    return ((1 + t**2) * untruncated - t**2 * correction) / (1 + t**2) ** 2


def _compute_potential(x: Array, tau: float) -> Array:
    r"""Return the integral of the projected mass over $\ln x$, from the centre."""
    f, h, untruncated = _compute_nfw_terms(x)
    t, s_minus_1, excess, log, k = _compute_tidal_terms(x, tau)
    leading = (1 - t**2) * (untruncated - k + excess * (log + excess / 2))
    numerator = leading + 2 * t**2 * (x**2 * f - h) - np.pi * t * (s_minus_1 - excess)
    return numerator / (1 + t**2) ** 2


@dataclass(frozen=True)
class NFW(Lens):
    r"""A spherical NFW halo. `HaloModel` creates one from a mass.

    Parameters
    ----------
    kappa_s : $\rho_s r_s / \Sigma_\mathrm{crit}$, dimensionless.
    scale_radius : $r_s$, in arcsec.
    x0, y0 : centre, in arcsec.
    tau : truncation radius, in scale radii; infinite for no truncation.
    """

    kappa_s: float
    scale_radius: float
    x0: float = 0.0
    y0: float = 0.0
    tau: float = np.inf

    def __post_init__(self) -> None:
        convert_fields(self, kappa_s="", x0="arcsec", y0="arcsec")
        convert_fields(self, convert_positive, scale_radius="arcsec")
        if not (isinstance(self.tau, float | np.floating) and self.tau == np.inf):
            convert_fields(self, convert_positive, tau="")

    def _compute_offsets(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array, Array]:
        """Return the offsets from the centre in arcsec, and their length in scale radii."""
        x, y = as_points(x, y)
        dx = x - self.x0
        dy = y - self.y0
        return dx, dy, np.maximum(np.sqrt(dx**2 + dy**2) / self.scale_radius, _MIN_X)

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        dx, dy, radius = self._compute_offsets(x, y)
        mean_kappa = self.kappa_s * compute_mean_convergence(radius**2, self.tau)
        return mean_kappa * dx, mean_kappa * dy

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        _, _, radius = self._compute_offsets(x, y)
        return 2 * self.kappa_s * _compute_surface_density(radius, self.tau)

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        _, _, radius = self._compute_offsets(x, y)
        return 4 * self.kappa_s * self.scale_radius**2 * _compute_potential(radius, self.tau)
