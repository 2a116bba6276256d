"""The last stage of `fit_image`: the PSF's width, the user's options and the spline count."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lensutils.core.validation import (
    check_choice,
    check_type,
    convert_array,
    convert_boolean,
)
from lensutils.errors import InputError
from lensutils.imaging.observation import Observation
from lensutils.modelling.macro_model import MULTIPOLE_NAMES
from lensutils.modelling.real_lens.cutout import PreparedCutout
from lensutils.modelling.real_lens.map_estimate import (
    MapEstimate,
    find_map_estimate,
    measure_shift,
    refine_map_estimate,
)
from lensutils.modelling.real_lens.masked_data import MaskedData
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.psf_operator import ScalablePsf, replace_psf
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.lens import Array

_MIN_REFINEMENT_GAIN = 10.0  # the increase in ln E that justifies more splines
_WING_SPLINE_COUNT = 2  # added to the first grid, so that its wider support is not coarser
_MAX_OPERATION_COUNT = 9e9  # pixels times splines squared; one evidence then takes about 0.1 s
_PSF_WIDTH_TOLERANCE = 0.02  # the lens light is refitted after a change above this and its σ
_MIN_PRIOR_SIGMA = 1e-5  # the optimiser's finite differences resolve no narrower prior
_INITIAL_VALUES = {"psf_width": 1.0, "deflector_einstein_radius": 0.01}


class ModelOptions:
    """The validated `multipoles`, `deflector` and `priors` of `fit_image`, for `observation`."""

    def __init__(
        self,
        observation: Observation,
        multipoles: bool = False,
        deflector: tuple[float, float] | None = None,
        priors: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        self._pixel_scale = observation.pixel_scale
        self._size = np.array(observation.image.shape[::-1])
        self._multipoles = convert_boolean("multipoles", multipoles)
        self._deflector = None
        if deflector is not None:
            self._deflector = _convert_pair("deflector", deflector, "a column and a row")
            if (abs(self._deflector - (self._size - 1) / 2) > self._size / 2).any():
                width, height = self._size
                raise InputError(
                    f"`deflector` {deflector} lies outside the image's {width}×{height} pixels."
                )
        priors = {} if priors is None else priors
        check_type("priors", priors, Mapping)
        model = GalaxyMacroModel(
            1.0, 0.0, self._multipoles, free_psf_width=True, deflector=deflector
        )
        limits = dict.fromkeys([*model.uniform_priors, *model.gaussian_priors], (-np.inf, np.inf))
        limits |= {name: pair for name, pair in model.limits.items() if "angle" not in name}
        limits |= {name: (0, np.inf) for name in limits if name.endswith("einstein_radius")}
        self._priors = {}
        for name, pair in priors.items():
            check_choice("priors", name, limits)
            mean, sigma = _convert_pair("priors", pair, f"a mean and a sigma for {name}")
            low, high = limits[name]
            if not (low <= mean <= high and sigma >= _MIN_PRIOR_SIGMA):
                raise InputError(
                    f"`priors` needs a mean in [{low:g}, {high:g}] and a sigma of at least "
                    f"{_MIN_PRIOR_SIGMA:g} for {name}, got {mean:g} and {sigma:g}."
                )
            self._priors[name] = float(mean), float(sigma)

    def extend_model(self, model: GalaxyMacroModel, origin: tuple[int, int]) -> GalaxyMacroModel:
        """Return `model` with these options, in coordinates about the pixel (row, column)."""
        x_offset, y_offset = (origin[::-1] - (self._size - 1) / 2) * self._pixel_scale
        offsets = {"x0": x_offset, "y0": y_offset}
        priors = tuple(
            (name, mean - offsets.get(name, 0), sigma)
            for name, (mean, sigma) in self._priors.items()
        )
        model = replace(model, multipoles=self._multipoles, free_psf_width=True, user_priors=priors)
        if self._deflector is None:
            return model
        x, y = ((self._deflector - origin[::-1]) * self._pixel_scale).tolist()
        return replace(model, deflector=(x, y))


def fit_final_model(
    cutout: PreparedCutout,
    data: MaskedData,
    initial: MapEstimate,
    spline_counts: tuple[int, ...],
    options: ModelOptions,
) -> tuple[PreparedCutout, MapEstimate]:
    """Maximise the posterior on `data`, starting at `initial`; `cutout` gains the fitted PSF.

    Each of the `spline_counts` is tried while the previous one improved the evidence.
    """
    spline_counts = spline_counts[0] + _WING_SPLINE_COUNT, *spline_counts[1:]
    original = cutout.input_observation
    bin_factor = round(data.psf.observation.pixel_scale / original.pixel_scale)
    psf = ScalablePsf(original.psf, bin_factor)
    model = options.extend_model(initial.model, cutout.centre_pixel)
    coordinates = dict.fromkeys(MULTIPOLE_NAMES, 0.0) | _INITIAL_VALUES
    start = _limit_slope(initial)
    point = model.stack_coordinates(coordinates | initial.model.split_coordinates(start))

    def fit_splines(data: MaskedData, start: MapEstimate, spline_count: int) -> MapEstimate:
        evidence = SplineEvidence(
            data,
            start.lens,
            spline_count,
            psf,
            start.psf_width,
            is_adaptive=True,
            has_envelope=True,
        )
        return find_map_estimate(evidence, model, start.point, 12, start.log_det_gradient)

    def refit_galaxy(estimate: MapEstimate) -> MaskedData:
        data = estimate.evidence.data
        width = estimate.psf_width
        source = estimate.solution.source
        image = data.image.refit_galaxy(psf.make_kernel(width), estimate.lens, source, width)
        return MaskedData(image, data.mask, data.background_mask)

    # The determinants penalise a narrow PSF, so their gradient is needed from the start.
    evidence = SplineEvidence(
        data, model.make_lens(point), spline_counts[0], psf, is_adaptive=True, has_envelope=True
    )
    best = refine_map_estimate(find_map_estimate(evidence, model, point, max_iterations=2))
    if _has_width_changed(best):
        data = refit_galaxy(best)
    best = fit_splines(data, best, spline_counts[0])
    for spline_count in spline_counts[1:]:
        if data.values.size * spline_count**4 > _MAX_OPERATION_COUNT:
            break
        estimate = fit_splines(data, best, spline_count)
        if estimate.log_posterior < best.log_posterior + _MIN_REFINEMENT_GAIN:
            break
        best = estimate
    best = refine_map_estimate(best)
    if _has_width_changed(best):
        best = fit_splines(refit_galaxy(best), best, best.evidence.spline_count)
        best = refine_map_estimate(best)
    source = best.evidence.spline_count, psf, best.psf_width
    global_evidence = SplineEvidence(best.evidence.data, best.lens, *source, has_envelope=True)
    best = replace(best, source_prior_shift=measure_shift(best, global_evidence))
    fitted = replace_psf(original, ScalablePsf(original.psf).make_kernel(best.psf_width))
    return replace(cutout, input_observation=fitted), best


def _limit_slope(estimate: MapEstimate) -> Array:
    """Return the most probable point whose slope is within 1σ of the prior's mean.

    The source's prior is adapted to the starting lens, and could hold an extreme slope there.
    """
    index = estimate.model.get_index("effective_slope")
    mean, sigma = estimate.model.moments[:, index]
    change = np.clip(estimate.point[index], mean - sigma, mean + sigma) - estimate.point[index]
    covariance = np.linalg.inv(estimate.precision)[index]
    point = estimate.point + change * covariance / covariance[index]
    return point if estimate.model.is_allowed(point[None])[0] else estimate.point


def _has_width_changed(estimate: MapEstimate) -> bool:
    """Return whether the PSF differs significantly from that of the lens light's last fit."""
    index = estimate.model.get_index("psf_width")
    sigma = np.sqrt(np.linalg.inv(estimate.precision)[index, index])
    change = estimate.psf_width - estimate.evidence.data.image.psf_width
    return abs(change) > max(_PSF_WIDTH_TOLERANCE, sigma)


def _convert_pair(name: str, value: object, expected: str) -> Array:
    pair = convert_array(name, value)
    if pair.shape != (2,):
        raise InputError(f"`{name}` must have {expected}, got {value!r}.")
    return pair
