"""Perturbations of a main lens: external shear, a mass sheet and multipoles."""

import cmath
import math
from dataclasses import dataclass
from numbers import Complex

import numpy as np
from numpy.typing import ArrayLike

from lensutils.core.validation import (
    check_type,
    convert_fields,
    convert_float,
    convert_integer,
    convert_positive,
    set_fields,
)
from lensutils.errors import InputError
from lensutils.physics.lens import Array, Lens, as_points, convert_coordinates


@dataclass(frozen=True)
class Shear(Lens):
    r"""External shear, $\alpha_x + i\alpha_y = \Gamma e^{2i\phi} (x - iy)$.

    Parameters
    ----------
    strength : Γ, dimensionless.
    angle : φ, in radians from +x towards +y.
    """

    strength: float
    angle: float

    def __post_init__(self) -> None:
        # Fits create a lens for each evaluation, so valid floats skip the conversions.
        is_float = type(self.strength) is type(self.angle) is float
        if not (is_float and math.isfinite(self.strength + self.angle)):
            convert_fields(self, strength="", angle="rad")

    @classmethod
    def from_components(cls, shear: complex) -> "Shear":
        r"""Create a shear from its Cartesian components.

        Parameters
        ----------
        shear : $\gamma_1 + i\gamma_2$, dimensionless.

        Returns
        -------
        The shear.
        """
        if not (isinstance(shear, Complex) and cmath.isfinite(shear)):
            raise InputError(f"`shear` must be a finite complex number, got {shear!r}.")
        return cls(abs(shear), math.atan2(shear.imag, shear.real) / 2)

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        x, y = convert_coordinates(x, y)
        gamma1 = self.strength * math.cos(2 * self.angle)
        gamma2 = self.strength * math.sin(2 * self.angle)
        return gamma1 * x + gamma2 * y, gamma2 * x - gamma1 * y

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        return np.zeros_like(as_points(x, y)[0])

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        alpha_x, alpha_y = self.deflection(x, y)
        return (x * alpha_x + y * alpha_y) / 2


@dataclass(frozen=True)
class MassSheet(Lens):
    r"""A uniform sheet, $\psi = \kappa r^2 / 2$.

    Parameters
    ----------
    kappa : its convergence, dimensionless.
    """

    kappa: float

    def __post_init__(self) -> None:
        convert_fields(self, kappa="")

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        x, y = as_points(x, y)
        return self.kappa * x, self.kappa * y

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        return np.full_like(as_points(x, y)[0], self.kappa)

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        return self.kappa * (x**2 + y**2) / 2


@dataclass(frozen=True)
class Multipole(Lens):
    r"""An angular multipole, $\kappa = a \theta_E \cos m(\phi - \phi_m) / 2r$.

    Added to an isothermal sphere of the same Einstein radius, it moves each iso-density contour
    to $r [1 + a \cos m(\phi - \phi_m)]$. At the centre itself every quantity is zero, its mean
    over directions.

    Parameters
    ----------
    order : m, an integer of at least 2.
    amplitude : a, dimensionless.
    angle : $\phi_m$, in radians from +x towards +y.
    einstein_radius : $\theta_E$ of the main lens, in arcsec.
    x0, y0 : centre, in arcsec.
    """

    order: int
    amplitude: float
    angle: float
    einstein_radius: float
    x0: float = 0.0
    y0: float = 0.0

    def __post_init__(self) -> None:
        set_fields(self, order=convert_integer("order", self.order, 2))
        convert_fields(self, amplitude="", angle="rad", x0="arcsec", y0="arcsec")
        convert_fields(self, convert_positive, einstein_radius="arcsec")

    def _to_polar(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, np.ndarray, np.ndarray]:
        r"""Return $r$, $e^{i\phi}$ and $a \theta_E e^{im(\phi - \phi_m)}$."""
        x, y = as_points(x, y)
        z = (x - self.x0) + 1j * (y - self.y0)
        radius = np.abs(z)
        direction = z / np.where(radius > 0, radius, 1)
        harmonic = (direction * np.exp(-1j * self.angle)) ** self.order
        return radius, direction, self.amplitude * self.einstein_radius * harmonic

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        _, direction, harmonic = self._to_polar(x, y)
        alpha = direction * (harmonic.real - 1j * self.order * harmonic.imag) / (1 - self.order**2)
        return alpha.real, alpha.imag

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        radius, _, harmonic = self._to_polar(x, y)
        return harmonic.real / (2 * np.where(radius > 0, radius, 1))

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        radius, _, harmonic = self._to_polar(x, y)
        return radius * harmonic.real / (1 - self.order**2)


@dataclass(frozen=True)
class _ScaledLens(Lens):
    lens: Lens
    factor: float

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        alpha_x, alpha_y = self.lens.deflection(x, y)
        return self.factor * alpha_x, self.factor * alpha_y

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        return self.factor * self.lens.convergence(x, y)

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        return self.factor * self.lens.potential(x, y)


def apply_mass_sheet_transform(lens: Lens, factor: float) -> Lens:
    r"""Transform the convergence as $\kappa \to \lambda\kappa + 1 - \lambda$.

    Parameters
    ----------
    lens : any lens.
    factor : λ, dimensionless.

    Returns
    -------
    A lens with the same image positions, whose source plane and time delays are scaled by λ.
    """
    check_type("lens", lens, Lens)
    factor = convert_float("factor", factor)
    return _ScaledLens(lens, factor) + MassSheet(1 - factor)
