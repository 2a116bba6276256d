"""Scale-free lenses whose deflections are Fourier series in an angle."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lensutils.core.jit import jit
from lensutils.core.simd import LANES, broadcast_constant, load_masked, store, view
from lensutils.core.validation import check_range
from lensutils.errors import InputError
from lensutils.physics.lens import Array, Lens, as_points
from lensutils.physics.power_law import PowerLaw

_LOG_TOLERANCE = -20.0  # a series ends when its terms fall to this
_BATCH_SIZE = 256  # rays; their partial sums stay in the fastest cache
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_EXP2_SERIES = np.array([math.log(2) ** n / math.factorial(n) for n in range(11, -1, -1)])


@dataclass(frozen=True)
class SingularPowerLaw(PowerLaw):
    """A `PowerLaw` without a core, deflected by the faster series of Tessore & Metcalf (2015)."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.core:
            raise InputError(f"A singular power law needs `core=0`, got {self.core}.")

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        x, y = as_points(x, y)
        term_count = _count_terms(self.axis_ratio)
        alpha = _compute_deflection(x.ravel(), y.ravel(), term_count, self._kernel_parameters)
        return alpha[0].reshape(x.shape), alpha[1].reshape(x.shape)


@dataclass(frozen=True)
class EllipticalMultipoles(Lens):
    r"""Multipoles of order 3 and 4 that follow an ellipse (Paugnat & Gilman 2025).

    $$\kappa = \frac{\theta_E}{2R} \sum_m (a_m \cos m\varphi + b_m \sin m\varphi),
      \quad R e^{i\varphi} = \sqrt{q} X + i Y / \sqrt{q},$$

    with $X$ along the major axis. Added to an isothermal ellipsoid of the same shape and Einstein
    radius, they scale each iso-density contour by one plus that sum. A positive $a_4$ is discy.

    Parameters
    ----------
    amplitudes : $a_3$, $b_3$, $a_4$ and $b_4$, dimensionless.
    einstein_radius : $\theta_E$ of the main lens, in arcsec.
    axis_ratio : q, in (0, 1].
    angle : of the major axis, in radians from +x towards +y.
    x0, y0 : centre, in arcsec.
    """

    amplitudes: tuple[float, float, float, float]
    einstein_radius: float
    axis_ratio: float = 1.0
    angle: float = 0.0
    x0: float = 0.0
    y0: float = 0.0

    def __post_init__(self) -> None:
        check_range("axis_ratio", self.axis_ratio, 0, 1, "(]")

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        radius, direction = self._to_polar(x, y)
        return self._compute_profile(direction) / (2 * radius)

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        # Each harmonic solves ψ = r F with F + F″ = 2rκ; that of order 1 needs r ln r instead.
        radius, direction = self._to_polar(x, y)
        orders = np.arange(self._harmonics.size)
        series = _sum_series(
            self._harmonics * (orders > 1) / (1 - orders**2 + (orders == 1)), direction
        )
        constant, dipole = self._harmonics[:2]
        return radius * (constant + 2 * series + dipole * direction * np.log(radius)).real

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        radius, direction = self._to_polar(x, y)
        harmonics = self._harmonics
        orders = np.arange(harmonics.size)
        alpha = direction * _sum_series(harmonics / (1 + orders), direction)
        negative = direction * _sum_series(harmonics[2:] / (1 - orders[2:]), direction)
        alpha += np.conj(negative + harmonics[1] * (np.log(radius) + 0.5))
        return alpha.real, alpha.imag

    @cached_property
    def _harmonics(self) -> np.ndarray:
        """The Fourier coefficients of 2rκ in the polar angle, for orders from 0."""
        count = 2 * _count_terms(self.axis_ratio) + 10
        directions = np.exp(1j * np.pi * np.arange(2 * count) / count)
        return np.fft.rfft(self._compute_profile(directions), norm="forward")[:count]

    def _compute_profile(self, direction: np.ndarray) -> Array:
        """Return 2rκ in each unit `direction`."""
        rotated = direction * np.exp(-1j * self.angle)
        root = math.sqrt(self.axis_ratio)
        stretched = root * rotated.real + 1j * rotated.imag / root
        phase = stretched / abs(stretched)
        cos3, sin3, cos4, sin4 = self.amplitudes
        total = complex(cos3, -sin3) * phase**3 + complex(cos4, -sin4) * phase**4
        return self.einstein_radius * total.real / abs(stretched)

    def _to_polar(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, np.ndarray]:
        x, y = as_points(x, y)
        offsets = (x - self.x0 + 1e-30) + 1j * (y - self.y0)  # finite at the centre
        radius = np.hypot(offsets.real, offsets.imag)
        return radius, offsets / radius


def _count_terms(axis_ratio: float) -> int:
    return 2 + int(_LOG_TOLERANCE / math.log((1 - axis_ratio) / (1 + axis_ratio) + 1e-30))


def _sum_series(coefficients: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the complex polynomial with `coefficients`, in rising powers, at each `z`."""
    return _apply_horner_rule(coefficients, np.ravel(z)).reshape(np.shape(z))


@jit(forceinline=True, error_model="numpy", fastmath={"contract"})
def _raise_to_power(x: float, power: float) -> float:
    """Return `x**power` to 1e-13, by series that vectorise where the C library's does not."""
    bits = view(x, np.int64)
    octaves = np.int32((bits - _ROOT_HALF_BITS) >> 52)  # leaves a mantissa between √½ and √2
    mantissa = view(bits - (np.int64(octaves) << 52), np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for n in range(15, 0, -2):
        series = series * (s * s) + 2 / (n * math.log(2))
    log2 = power * (octaves + s * series)
    fraction = log2 - np.rint(log2)
    series = 0.0
    for n in range(_EXP2_SERIES.size):
        series = series * fraction + _EXP2_SERIES[n]
    return series * view((np.int32(np.rint(log2)) + 1023) << 52, np.float64)


@jit(nogil=True, error_model="numpy", fastmath={"contract"})
def _compute_deflection(
    x: Array, y: Array, term_count: int, parameters: tuple[float, ...]
) -> Array:
    """Sum a series in z² / |z|², with z = qX + iY, by Clenshaw's recurrence."""
    amplitude, slope, q, _, angle, x0, y0 = parameters
    t = slope - 1
    coefficients = np.full(term_count, 4 * amplitude * q**t / (2 - t) / (1 + q))
    for n in range(1, term_count):
        ratio = (q - 1) / (1 + q) * (2 * n - 2 + t) / (2 * n + 2 - t)
        coefficients[n] = coefficients[n - 1] * ratio
    cos = math.cos(angle)
    sin = math.sin(angle)
    stride = x.size + LANES
    rows = np.empty((3, stride))  # the deflection's two components, and |z|²
    for i in range(0, x.size, LANES):
        dx = load_masked(x, i, x.size) - x0
        dy = load_masked(y, i, x.size) - y0
        major = q * (cos * dx + sin * dy)
        minor = cos * dy - sin * dx
        r2 = major * major + minor * minor + 1e-100
        twice_cos = 2 * (major * major - minor * minor) / r2
        total = broadcast_constant(x, 0)
        previous = total
        for n in range(term_count - 1, -1, -1):
            total, previous = twice_cos * total + (coefficients[np.uint64(n)] - previous), total
        major = major * (total - previous)
        minor = minor * (total + previous)
        store(rows, i, cos * major - sin * minor)
        store(rows, stride + i, sin * major + cos * minor)
        store(rows, 2 * stride + i, r2)
    for i in range(x.size):
        scale = _raise_to_power(rows[2, i], -t / 2)
        rows[0, i] *= scale
        rows[1, i] *= scale
    return rows[:2, : x.size]


@jit(nogil=True, fastmath={"contract"})
def _apply_horner_rule(coefficients: np.ndarray, z: np.ndarray) -> np.ndarray:
    totals = np.empty(z.size, np.complex128)
    x = np.zeros(_BATCH_SIZE)
    y = np.zeros(_BATCH_SIZE)
    real = np.zeros(_BATCH_SIZE)
    imag = np.zeros(_BATCH_SIZE)
    for start in range(0, z.size, _BATCH_SIZE):
        count = min(_BATCH_SIZE, z.size - start)
        for i in range(count):
            x[i] = z[start + i].real
            y[i] = z[start + i].imag
            real[i] = 0.0
            imag[i] = 0.0
        for n in range(coefficients.size - 1, -1, -1):
            coefficient = coefficients[n]
            for i in range(count):
                previous = real[i]
                real[i] = previous * x[i] - imag[i] * y[i] + coefficient.real
                imag[i] = previous * y[i] + imag[i] * x[i] + coefficient.imag
        for i in range(count):
            totals[start + i] = complex(real[i], imag[i])
    return totals
