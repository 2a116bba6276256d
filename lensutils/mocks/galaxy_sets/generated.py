"""Generated stand-ins for the DESI ellipticals and the SKIRT spirals of Filipp et al.

Lengths are in half-light radii, to within about 20%. Each profile has a core, to imitate seeing.
"""

from functools import cache

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.mocks.galaxy_sets.galaxy import StandardGalaxy, X, Y, standardise_galaxy

ELLIPTICAL_COUNT = 8000
SPIRAL_COUNT = 2000
_RADIUS = np.hypot(X, Y)
_AZIMUTH = np.arctan2(Y, X)
_RAMP = np.tanh(_RADIUS)
# An elliptical's smooth light is point-symmetric, so only its lower half is evaluated.
_HALF_RADIUS, _HALF_AZIMUTH = np.split(np.array([_RADIUS, _AZIMUTH]), 2, axis=1)[0]
_SLOW_RAMP, _FAST_RAMP = np.tanh([_HALF_RADIUS / 2, 2 * _HALF_RADIUS])


def generate_elliptical(index: int) -> StandardGalaxy:
    """Generate a bulge and an envelope, with a twist, boxy or discy isophotes, and ripples."""
    rng = make_rng(index, "elliptical", "galaxy")
    q = np.clip(rng.uniform(0.55, 1) + rng.normal(0, 0.08) * _SLOW_RAMP, 0.4, 1)
    cos = np.cos(_HALF_AZIMUTH - rng.normal(0, 0.2) * _SLOW_RAMP)
    major_squared = cos**2 * q  # in units of the circular radius
    stretch_squared = major_squared + (1 - cos**2) / q
    cos_4_anomaly = 2 * (2 * major_squared / stretch_squared - 1) ** 2 - 1
    discyness = rng.normal(0, 0.012) * _FAST_RAMP
    radius = _HALF_RADIUS * np.sqrt(stretch_squared) / (1 + discyness * cos_4_anomaly)
    core = rng.uniform(0.15, 0.3)
    bulge_fraction = rng.uniform(0.25, 0.6)
    bulge = _evaluate_sersic(radius, rng.uniform(0.25, 0.45), rng.uniform(1.5, 4), core)
    envelope = _evaluate_sersic(radius, rng.uniform(1.2, 1.7), rng.uniform(0.8, 2), core)
    ripples = rng.uniform(0, 0.02) * _draw_gaussian_field(rng, 0.2) * _RAMP
    half = bulge_fraction * bulge + (1 - bulge_fraction) * envelope
    light = np.concatenate([half, half[::-1, ::-1]]) * (1 + ripples)
    return standardise_galaxy(light, _draw_relative_size(rng))


def generate_spiral(index: int) -> StandardGalaxy:
    """Generate an inclined disc with two to four clumpy logarithmic arms, and a small bulge."""
    rng = make_rng(index, "spiral", "galaxy")
    sqrt_q = rng.uniform(0.45, 1) ** 0.5
    radius = np.hypot(X * sqrt_q, Y / sqrt_q)
    azimuth = np.arctan2(Y / sqrt_q, X * sqrt_q)
    winding = rng.choice([-1, 1]).item() / float(np.tan(np.radians(rng.uniform(12, 30))))
    arm_count = int(rng.integers(2, 5))
    phase = arm_count * (azimuth - winding * np.log(radius + 0.2)) + rng.uniform(0, 7)
    arms = rng.uniform(0.3, 0.7) * np.tanh(2 * radius**2) * np.cos(phase)
    fluctuations = rng.uniform(0.2, 0.5) * _draw_gaussian_field(rng, 0.08)
    clumps = np.exp(fluctuations * (1 + arms) * np.tanh(2 * radius))
    disc = _evaluate_sersic(radius, half_light_radius=1.1, index=1.0) * (1 + arms) * clumps
    bulge = _evaluate_sersic(_RADIUS, half_light_radius=0.2, index=2.0)
    bulge_fraction = rng.uniform(0.03, 0.2)
    light = (1 - bulge_fraction) * disc / disc.sum() + bulge_fraction * bulge
    return standardise_galaxy(light, _draw_relative_size(rng))


def _evaluate_sersic(
    radius: np.ndarray, half_light_radius: float, index: float, core: float = 0.15
) -> np.ndarray:
    radius_squared = (radius**2 + core**2) / half_light_radius**2
    # NumPy vectorises the float32 logarithm and exponential, but not the power.
    light = np.exp((1 / 3 - 2 * index) * np.exp(0.5 / index * np.log(radius_squared)))
    return light / light.sum()


@cache
def _build_smoothing_matrix(sigma: float) -> np.ndarray:
    nodes = np.arange(X.min() - 2 * sigma, X.max() + 2 * sigma, sigma, dtype=np.float32)
    kernel = np.exp(np.maximum(-(((X[0, :, None] - nodes) / sigma) ** 2) / 2, -20))
    return kernel / np.linalg.norm(kernel, axis=1, keepdims=True)


def _draw_gaussian_field(rng: np.random.Generator, sigma: float) -> np.ndarray:
    """Draw white noise smoothed by a Gaussian of width `sigma`, with unit variance."""
    kernel = _build_smoothing_matrix(sigma)
    return kernel @ rng.standard_normal((kernel.shape[1],) * 2, np.float32) @ kernel.T


def _draw_relative_size(rng: np.random.Generator) -> float:
    return min(max(rng.lognormal(0, 0.25), 0.5), 2.0)
