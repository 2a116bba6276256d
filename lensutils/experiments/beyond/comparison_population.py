r"""The HST simulator's subhaloes, in the terms of the explicit likelihood.

That likelihood measures a projected fraction: the subhaloes' mass per unit area, divided by the
critical density. For eq. 15 of Filipp et al., with the pivot $m_p$ and masses before truncation,

$$f = \Sigma_\mathrm{sub}\,m_p \left\langle \int u^{\beta + 1} du \right\rangle_\beta
      / \Sigma_\mathrm{crit}, \qquad u = m / m_p .$$
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from lensutils.core.rng import get_book_seed, make_rng
from lensutils.mocks.surveys.distributions import ParameterDraws
from lensutils.mocks.surveys.hubble import Hubble
from lensutils.physics.filipp_subhaloes import GEOMETRY, NumberDensityPopulation, PeakHeightRelation
from lensutils.physics.lens import Array
from lensutils.physics.mass_function import integrate_power_law
from lensutils.physics.subhaloes import Subhaloes, WeightedPopulation

_MIN_MASS = 7e7  # Msun
_MAX_MASS = 1e10  # Msun; also the pivot
_POOL_LENS_COUNT = 500
_POOL_SIGMA_SUB = 2e-3  # kpc⁻²
_POOL_RADIUS = 3.3  # arcsec
_RELATION_PARAMETERS = "concentration", "concentration_evolution", "concentration_tilt"
_HALO_FIELDS = "kappa_s", "scale_radius", "x0", "y0", "tau", "mass"


@cache
def compute_f_sub_per_sigma_sub() -> float:
    """Compute the conversion from Σ_sub to f_sub, averaged over the simulator's slopes.

    Returns
    -------
    The ratio f_sub / Σ_sub, in kpc².
    """
    slopes = Hubble.mass_slope.quantile(np.linspace(0, 1, 41)[1::2])
    integrals = [integrate_power_law(slope + 1, _MIN_MASS / _MAX_MASS, 1) for slope in slopes]
    mass = _MAX_MASS * np.mean(integrals)
    return float(mass * GEOMETRY.kpc_per_arcsec**2 / GEOMETRY.critical_density)


@dataclass(frozen=True)
class TidalPopulation(WeightedPopulation):
    """Haloes resampled from the simulator's, uniform within `radius` arcsec of `centre`.

    The simulator draws a slope and a concentration relation for each lens. Here they are drawn
    for each halo, which keeps the mean signal and omits a little of the scatter between lenses.
    """

    radius: float
    centre: tuple[float, float] = 0.0, 0.0

    def draw(self, f_sub: float, rng: np.random.Generator) -> Subhaloes:
        pool_size = len(_get_pool())
        count = rng.poisson(f_sub * self._rate * pool_size)
        area, azimuth = rng.random((2, count))
        return self._position_haloes(rng.integers(pool_size, size=count), np.sqrt(area), azimuth)

    def library(self, uniforms: Array) -> tuple[Subhaloes, Array]:
        # Heavy and inner haloes matter most, so they are oversampled.
        mass_quantile, distance, azimuth = uniforms.T
        probabilities = _get_pool().mass / _get_pool().mass.sum()
        indices = np.searchsorted(probabilities.cumsum()[:-1], mass_quantile)
        rates = self._rate * 2 * distance / probabilities[indices] / len(indices)
        return self._position_haloes(indices, distance, azimuth), rates

    @property
    def _rate(self) -> float:
        """The expected number of copies of each pooled halo at f_sub = 1."""
        pooled_f_sub = _POOL_LENS_COUNT * _POOL_SIGMA_SUB * compute_f_sub_per_sigma_sub()
        return (self.radius / _POOL_RADIUS) ** 2 / pooled_f_sub

    def _position_haloes(self, indices: np.ndarray, distance: Array, azimuth: Array) -> Subhaloes:
        """Return pooled haloes at a `distance` in units of `radius`, and an `azimuth` in turns."""
        position = complex(*self.centre) + self.radius * distance * np.exp(2j * np.pi * azimuth)
        columns = {name: getattr(_get_pool(), name)[indices] for name in _HALO_FIELDS}
        return Subhaloes(**columns | {"x0": position.real, "y0": position.imag})


def _get_pool() -> Subhaloes:
    return _draw_pool(get_book_seed())


@cache
def _draw_pool(_book_seed: int) -> Subhaloes:
    """Return the subhaloes of many lenses from the training distribution, lightest first."""
    rng = make_rng(0, "tidal population", "pool")
    realisations = []
    for _ in range(_POOL_LENS_COUNT):
        draws = ParameterDraws(Hubble(), rng)
        relation = PeakHeightRelation(*map(draws.get_value, _RELATION_PARAMETERS))
        population = NumberDensityPopulation(draws.get_value("mass_slope"), _POOL_RADIUS, relation)
        realisations.append(population.draw(_POOL_SIGMA_SUB, rng))
    columns = {
        name: np.concatenate([getattr(haloes, name) for haloes in realisations])
        for name in _HALO_FIELDS
    }
    order = columns["mass"].argsort()
    return Subhaloes(**{name: values[order] for name, values in columns.items()})
