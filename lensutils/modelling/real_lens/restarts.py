"""Other modes of the posterior, from restarts of the spline fit at other Einstein radii.

The search's few Gaussians can fit a complex source better under a wrong lens than under the right
one. A spline source has no such preference, so its evidence checks the search on the same pixels.
"""

from collections.abc import Callable

import numpy as np

from lensutils.modelling.real_lens.map_estimate import MapEstimate, find_map_estimate
from lensutils.modelling.real_lens.masked_data import MaskedData
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.lens import Array

_RADIUS_FACTORS = 0.7, 0.8, 0.9, 1.0, 1.12, 1.25
_MAX_PIXEL_COUNT = 3000  # a larger mask is binned
_SPLINE_COUNT = 14
_MODEL_TOLERANCE = 0.05  # of the light in a pixel; so few splines describe no source better
_MAX_ITERATIONS = 6
_MAX_ROUNDS = 3  # each is centred on the best lens so far
_REFINED_COUNT = 3  # the best restarts, whose source's prior is estimated again
# The source's prior is estimated from each lens, so ln E scatters between fits of one mode.
_MIN_GAIN = 10.0
_RELATIVE_SCATTER = 0.01
_MAX_RIVAL_DEFICIT = 5.0  # in ln E


def restart_fit(
    estimate: MapEstimate, parallel_map: Callable = map
) -> tuple[MapEstimate, list[float]]:
    """Return `estimate` or a clearly better one, and the Einstein radii that fit as well."""
    model = estimate.model
    data = estimate.evidence.data
    coarse = data.coarsen(_MAX_PIXEL_COUNT, _MODEL_TOLERANCE)

    def fit_from(
        point: Array, data: MaskedData = coarse, spline_count: int = _SPLINE_COUNT
    ) -> MapEstimate:
        evidence = SplineEvidence(data, model.make_lens(point), spline_count)
        return find_map_estimate(evidence, model, point, _MAX_ITERATIONS)

    def restart_around(radius: float) -> list[MapEstimate]:
        starts = np.tile(model.moments[0], (len(_RADIUS_FACTORS), 1))
        starts[:, model.get_index("einstein_radius")] = radius * np.array(_RADIUS_FACTORS)
        modes = parallel_map(fit_from, starts[model.is_allowed(starts)])
        best_modes = sorted(modes, key=lambda mode: -mode.log_posterior)[:_REFINED_COUNT]
        return list(parallel_map(fit_from, [mode.point for mode in best_modes]))

    initial = selected = fit_from(fit_from(estimate.point).point)
    modes = []
    for _ in range(_MAX_ROUNDS):
        modes += restart_around(selected.einstein_radius)
        best = max([selected, *modes], key=lambda mode: mode.log_posterior)
        gain = best.log_posterior - selected.log_posterior
        if gain < _MIN_GAIN + _RELATIVE_SCATTER * abs(selected.log_posterior):
            break
        selected = best
    if selected is not initial:
        estimate = fit_from(selected.point, data, estimate.evidence.spline_count)
    threshold = selected.log_posterior - _MAX_RIVAL_DEFICIT
    return estimate, [mode.einstein_radius for mode in modes if mode.log_posterior > threshold]
