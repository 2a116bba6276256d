"""One NFW halo: its prior, and its fit together with the lens and the source."""

import math
from dataclasses import dataclass

import numpy as np

from lensutils.modelling.real_lens.map_estimate import MapEstimate, find_map_estimate
from lensutils.modelling.real_lens.masked_data import MaskedData
from lensutils.modelling.real_lens.source_prior import SourcePrior
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.modelling.substructure.flexible_fit import (
    FlexibleMacroModel,
    get_fields,
    marginalise_images,
)
from lensutils.modelling.substructure.linearised_fit import LinearisedFit
from lensutils.physics.lens import Array, Lens
from lensutils.physics.nfw import NFW
from lensutils.physics.perturbations import Multipole
from lensutils.physics.subhaloes import HaloModel

# To the mean concentration of Duffy et al. 2008; stripped haloes are denser (Moliné et al. 2017).
CONCENTRATION_RATIO = 2.0
LOG_MASS_PRIOR = 9.5, 1.0  # mean and sigma of log10(M / Msun)
LOG_CONCENTRATION_PRIOR = math.log10(CONCENTRATION_RATIO), 0.4  # of log10 of that ratio
_POSITION_SIGMA = 1.0  # arcsec; only stabilises the fit, since the prior is uniform
_HALO_NAMES = "halo_x", "halo_y", "halo_log_mass", "halo_log_concentration"
# With orders up to 4 marginalised, the next ones resemble a halo most.
_EXTRA_ORDERS = 5, 6
_EXTRA_MULTIPOLE_SIGMA = 0.005  # of each cosine and sine amplitude
_MAX_SPLINE_COUNT = 32
_MAX_ITERATIONS = 5  # from a point near the maximum
_ITERATIONS_PER_ROUND = 3
_MAX_ROUNDS = 6
_MIN_ROUND_GAIN = 0.5  # in the log posterior


def make_halo(halo_model: HaloModel, parameters: Array) -> NFW:
    """Return the halo of this x, y, log10 mass and log10 ratio to the mean concentration."""
    x, y, log_mass, log_ratio = parameters
    concentration = 10**log_ratio * halo_model.concentration(10**log_mass)
    (halo,) = halo_model.haloes(10**log_mass, x, y, concentration=concentration)
    return halo


@dataclass(frozen=True, kw_only=True)
class _SubhaloModel(FlexibleMacroModel):
    """A lens with one NFW halo near `position`."""

    halo_model: HaloModel
    position: tuple[float, float]

    @property
    def gaussian_priors(self) -> dict[str, tuple[float, float]]:
        positions = [(mean, _POSITION_SIGMA) for mean in self.position]
        priors = *positions, LOG_MASS_PRIOR, LOG_CONCENTRATION_PRIOR
        return super().gaussian_priors | dict(zip(_HALO_NAMES, priors))

    def _build_lens(self, row: dict[str, float]) -> Lens:
        parameters = np.array([row[name] for name in _HALO_NAMES])
        return super()._build_lens(row) + make_halo(self.halo_model, parameters)


@dataclass(frozen=True, eq=False)
class HaloFit:
    """The best `estimate` with a halo, and the `smooth` one without."""

    estimate: MapEstimate
    smooth: MapEstimate

    @property
    def parameters(self) -> Array:
        """The halo's parameters, as `make_halo` takes them."""
        return self.estimate.point[-len(_HALO_NAMES) :]

    @property
    def chi2_gain(self) -> float:
        """Twice the gain in the log posterior, without the halo's own prior."""
        mean, sigma = self.estimate.model.moments[:, -len(_HALO_NAMES) :]
        gain = 2 * (self.estimate.log_posterior - self.smooth.log_posterior)
        return float(gain + (((self.parameters - mean) / sigma) ** 2).sum())

    def compute_log_bayes_factor(self, area: float) -> float:
        """Return Laplace's approximation, for a halo that is uniform over `area` arcsec²."""
        smooth, perturbed = (
            fit.log_posterior - np.linalg.slogdet(fit.precision)[1] / 2
            for fit in (self.smooth, self.estimate)
        )
        prior_volume = area / (2 * np.pi) * LOG_MASS_PRIOR[1] * LOG_CONCENTRATION_PRIOR[1]
        return float(perturbed - smooth - np.log(prior_volume))


def fit_halo(smooth: MapEstimate, halo_model: HaloModel, starts: list[Array]) -> HaloFit:
    """Fit a halo from each of `starts`, dropping those that cannot overtake the best.

    For speed, the source has at most `_MAX_SPLINE_COUNT` splines along each axis.
    """
    evidence = smooth.evidence
    if evidence.spline_count > _MAX_SPLINE_COUNT:
        evidence = _make_evidence(smooth, evidence.data, _MAX_SPLINE_COUNT, evidence.prior)
    smooth = find_map_estimate(evidence, smooth.model, smooth.point, _MAX_ITERATIONS)

    def start_fit(start: Array) -> MapEstimate:
        settings = get_fields(smooth.model, FlexibleMacroModel)
        model = _SubhaloModel(**settings, halo_model=halo_model, position=(start[0], start[1]))
        point = np.r_[smooth.point, start]
        return find_map_estimate(smooth.evidence, model, point, _ITERATIONS_PER_ROUND)

    fits = [start_fit(start) for start in starts]
    gains = [fit.log_posterior - smooth.log_posterior for fit in fits]
    for _ in range(_MAX_ROUNDS - 1):
        for index, fit in enumerate(fits):
            best = max(fit.log_posterior for fit in fits)
            # Each round gains less than the previous one.
            if abs(gains[index]) > max(_MIN_ROUND_GAIN, 2 * (best - fit.log_posterior)):
                fits[index] = find_map_estimate(
                    fit.evidence, fit.model, fit.point, _ITERATIONS_PER_ROUND
                )
                gains[index] = fits[index].log_posterior - fit.log_posterior
    return HaloFit(max(fits, key=lambda fit: fit.log_posterior), smooth)


def repeat_comparison(
    halo_fit: HaloFit, refined: MapEstimate, linearised: LinearisedFit
) -> HaloFit:
    """Refit with higher multipoles marginalised, and with a source prior for each hypothesis.

    A prior that was fitted without the halo has adapted to its absence. `refined` is the smooth
    fit at the source's full resolution, and `linearised` is its linear model.
    """
    smooth = halo_fit.smooth
    coordinates = smooth.model.split_coordinates(smooth.point)
    frame = smooth.einstein_radius, float(coordinates["x0"]), float(coordinates["y0"])
    deflections = np.array(
        [
            Multipole(order, _EXTRA_MULTIPOLE_SIGMA, phase / order, *frame).deflection(
                linearised.x, linearised.y
            )
            for order in _EXTRA_ORDERS
            for phase in (0, np.pi / 2)
        ]
    )
    images = np.array([linearised.compute_response(deflection) for deflection in deflections])
    data = marginalise_images(smooth.evidence.data, images)

    def refit_estimate(estimate: MapEstimate) -> MapEstimate:
        evidence = _make_evidence(
            estimate, data, refined.evidence.spline_count, refined.evidence.prior
        )
        return find_map_estimate(evidence, estimate.model, estimate.point, _MAX_ITERATIONS)

    return HaloFit(refit_estimate(halo_fit.estimate), refit_estimate(smooth))


def _make_evidence(
    estimate: MapEstimate, data: MaskedData, spline_count: int, start: SourcePrior
) -> SplineEvidence:
    psf = estimate.evidence.scalable_psf, estimate.psf_width
    return SplineEvidence(
        data, estimate.lens, spline_count, *psf, is_adaptive=True, coarse_prior=start
    )
