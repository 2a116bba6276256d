"""An image's fit, repeated with the freedom that real lenses need before subhaloes are sought."""

from copy import copy
from dataclasses import dataclass, fields, replace
from functools import lru_cache

import numpy as np
from scipy import linalg, ndimage

from lensutils.core.validation import convert_float, set_fields
from lensutils.modelling.macro_model import MULTIPOLE_NAMES, MULTIPOLE_SIGMA
from lensutils.modelling.real_lens.map_estimate import MapEstimate, find_map_estimate
from lensutils.modelling.real_lens.masked_data import MaskedData
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.psf_operator import ScalablePsf
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.angular_series import EllipticalMultipoles
from lensutils.physics.lens import Array, Lens, LensSum

CIRCULAR_NAMES = tuple(f"circular_{name}" for name in MULTIPOLE_NAMES)
# Along each axis. Unresolved detail imitates subhaloes, and the prior suppresses unneeded splines.
SPLINE_COUNTS = 24, 32, 40, 48
_MIN_REFINEMENT_GAIN = 10.0  # in ln E, from one spline count to the next
_MIN_REFIT_GAIN = 100.0
_MIN_MULTIPOLE_SIGMA = 1e-7  # stands for zero
_PSF_WIDTH_SIGMA = 0.1  # about the fitted width; `NuisancePriors.psf` rescales all the PSF's terms
# The sigma of the PSF's fractional error at one radius, for each angular order.
_PSF_SHAPE_SIGMAS = {0: 0.1, 1: 0.05, 2: 0.1, 3: 0.05, 4: 0.05}
_PSF_RADII = 1, 2, 4  # in fitted pixels
_PSF_WING_SIGMA = 0.03  # the fraction of light in a halo beyond the kernel
_PSF_WING_WIDTH = 8  # pixels
_LIGHT_RADII = [0.25, 0.5, 1, 2]  # in Einstein radii
_LIGHT_WEIGHTS = {0: 1.0, 2: 0.5, 4: 0.25}  # the relative sigma of each angular order
_STEP = 0.1  # of the finite differences, in σ


@dataclass(frozen=True)
class NuisancePriors:
    """The sigmas of the Gaussian priors on errors that imitate subhaloes. Zero omits a term.

    Parameters
    ----------
    multipoles : of each cosine and sine amplitude of order 3 and 4. It is at least 0.02 for a fit
        that has multipoles.
    psf : of the PSF's fractional width. The errors of its shape and wings are in proportion.
    lens_light : of the residual lens light at the Einstein radius, in units of a pixel's noise. It
        applies if the light was subtracted before the fit; otherwise the fit's own prior does.
    """

    multipoles: float = 0.01
    psf: float = _PSF_WIDTH_SIGMA
    lens_light: float = 0.5

    def __post_init__(self) -> None:
        for name, high in ("multipoles", 0.1), ("psf", 0.5), ("lens_light", 100):
            set_fields(self, **{name: convert_float(name, getattr(self, name), "", 0, high)})


DEFAULT_PRIORS = NuisancePriors()
NO_NUISANCES = NuisancePriors(multipoles=0.0, psf=0.0, lens_light=0.0)


@dataclass(frozen=True)
class _MixedMultipoles(EllipticalMultipoles):
    """Elliptical multipoles, with the amplitudes of `circular` ones added to the same series."""

    circular: tuple[float, ...] = (0.0,) * 4

    def _compute_profile(self, direction: np.ndarray) -> Array:
        cos3, sin3, cos4, sin4 = self.circular
        total = complex(cos3, -sin3) * direction**3 + complex(cos4, -sin4) * direction**4
        return super()._compute_profile(direction) + self.einstein_radius * total.real


@dataclass(frozen=True)
class FlexibleMacroModel(GalaxyMacroModel):
    """A lens with elliptical and circular multipoles, seen with a PSF of fixed `psf_width`."""

    psf_width: float = 1.0
    multipole_sigma: float = DEFAULT_PRIORS.multipoles  # of the sum of both kinds

    @property
    def gaussian_priors(self) -> dict[str, tuple[float, float]]:
        names = *MULTIPOLE_NAMES, *CIRCULAR_NAMES
        sigma = max(self.multipole_sigma / 2**0.5, _MIN_MULTIPOLE_SIGMA)
        return super().gaussian_priors | dict.fromkeys(names, (0.0, sigma))

    def get_psf_widths(self, points: Array) -> Array:
        return np.full(points.shape[:-1], self.psf_width)

    def _build_lens(self, row: dict[str, float]) -> Lens:
        circular = tuple(row[name] for name in CIRCULAR_NAMES)
        lens = super()._build_lens(row)
        assert isinstance(lens, LensSum)
        return LensSum(
            tuple(
                _MixedMultipoles(**vars(part), circular=circular)
                if isinstance(part, EllipticalMultipoles)
                else part
                for part in lens.parts
            )
        )


def get_fields(model: GalaxyMacroModel, base: type[GalaxyMacroModel]) -> dict:
    """Return those fields of `model` that its class `base` has."""
    return {field.name: getattr(model, field.name) for field in fields(base)}


@lru_cache(maxsize=1)  # `infer_f_sub` and `find_subhalo` often follow each other
def refine_source(estimate: MapEstimate, priors: NuisancePriors) -> MapEstimate:
    """Refit with multipoles, errors of the PSF and lens light, and a finer source.

    The spline count is raised until the evidence stops growing, and that last count is kept.
    """
    settings = get_fields(estimate.model, GalaxyMacroModel)
    settings.update(multipoles=True, free_psf_width=False, psf_width=estimate.psf_width)
    sigma = max(priors.multipoles, MULTIPOLE_SIGMA * estimate.model.multipoles)
    model = FlexibleMacroModel(**settings, multipole_sigma=sigma)
    coordinates = dict.fromkeys(model.coordinate_names, 0.0)
    point = model.stack_coordinates(coordinates | estimate.model.split_coordinates(estimate.point))
    # The multipoles are fitted first, so that the source's prior does not adapt to their absence.
    estimate = find_map_estimate(estimate.evidence, model, point, max_iterations=4)
    data = estimate.evidence.data
    if priors.lens_light and data.image.galaxy.is_zero:
        data = marginalise_images(data, priors.lens_light * _render_light_errors(estimate))
    if priors.psf:
        errors = _render_psf_errors(estimate)
        data = marginalise_images(data, priors.psf / _PSF_WIDTH_SIGMA * errors)
    psf = estimate.evidence.scalable_psf
    fitted_count = min(estimate.evidence.spline_count, SPLINE_COUNTS[-1])
    previous = -np.inf
    prior = None
    for count in (count for count in SPLINE_COUNTS if count >= fitted_count):
        evidence = SplineEvidence(
            data, estimate.lens, count, psf, model.psf_width, is_adaptive=True, coarse_prior=prior
        )
        solution = evidence.solve_source(estimate.lens, model.psf_width)
        estimate = replace(estimate, evidence=evidence, solution=solution)
        gain = solution.log_evidence - previous
        if gain < _MIN_REFINEMENT_GAIN:
            break
        if _MIN_REFIT_GAIN < gain < np.inf and count < SPLINE_COUNTS[-1]:
            # The coarser source has biased the lens.
            estimate = find_map_estimate(evidence, model, estimate.point, max_iterations=2)
        previous = estimate.solution.log_evidence
        # A source that needs many splines is given the choice of a local prior again.
        is_settled = evidence.prior.local_strengths is not None or count == SPLINE_COUNTS[0]
        prior = evidence.prior if is_settled else None
    return estimate


def marginalise_images(data: MaskedData, images: Array) -> MaskedData:
    """Return `data` with each row of `images` as one more nuisance, of unit Gaussian prior."""
    weighted = data.apply_weights(images)
    factor = linalg.cholesky(images @ weighted.T + np.eye(len(images)), lower=True)
    extended = copy(data)
    extended.nuisance_basis = np.vstack(
        [data.nuisance_basis, linalg.solve_triangular(factor, weighted, lower=True)]
    )
    extended.weighted_values = extended.apply_weights(data.values)
    return extended


def _render_light_errors(estimate: MapEstimate) -> Array:
    """Return smooth images about the lens that fall as 1 / r, at the noise level on the ring."""
    observation = estimate.solution.psf.observation
    coordinates = estimate.model.split_coordinates(estimate.point)
    x, y = np.array(observation.grid)[:, observation.mask]
    offsets = (x - coordinates["x0"] + 1j * (y - coordinates["y0"])) / estimate.einstein_radius
    radius = np.hypot(abs(offsets), 0.1)
    sigma = observation.sigma[observation.mask]
    rings = (
        np.exp(-(np.log2(radius / np.c_[_LIGHT_RADII]) ** 2)) / radius * np.median(sigma) / sigma
    )
    harmonics = [weight * (offsets / radius) ** order for order, weight in _LIGHT_WEIGHTS.items()]
    return np.vstack([rings * part for z in harmonics for part in (z.real, z.imag) if part.any()])


def _render_psf_errors(estimate: MapEstimate) -> Array:
    """Return the change of the arcs from a 1σ error in each of the PSF's degrees of freedom."""
    solution = estimate.solution
    psf = solution.psf
    kernel = estimate.evidence.scalable_psf.make_kernel(estimate.psf_width)
    rows, columns = np.indices(kernel.shape) - (np.array(kernel.shape)[:, None, None] - 1) / 2
    offsets = columns + 1j * rows
    radius = np.maximum(abs(offsets), 1e-9)
    kernels = [ScalablePsf(kernel).make_kernel(1 + _STEP * _PSF_WIDTH_SIGMA)]
    for ring_radius in _PSF_RADII:
        ring = np.exp(-(np.log2(radius / ring_radius) ** 2))
        for order, sigma in _PSF_SHAPE_SIGMAS.items():
            change = _STEP * sigma * ring * (offsets / radius) ** order
            kernels += [kernel * (1 + part) for part in (change.real, change.imag) if part.any()]
    brightness = solution.source.brightness(*estimate.lens.trace(psf.x, psf.y))
    arcs = psf(brightness)
    changes = np.vstack([psf.with_kernel(kernel)(brightness) for kernel in kernels]) - arcs
    halo = ndimage.gaussian_filter(psf.render_brightness(brightness), _PSF_WING_WIDTH)
    wings = (halo / psf.observation.sigma)[psf.observation.mask]
    errors = np.vstack([changes / _STEP, _PSF_WING_SIGMA * wings])
    # The part that a source can imitate is removed, or it would replace the source's fine detail.
    projections = solution.images.project(estimate.evidence.data.apply_weights(errors))
    coefficients = linalg.cho_solve((solution.cholesky_factor.T, False), projections)
    return errors - coefficients.T @ solution.images.to_dense()
