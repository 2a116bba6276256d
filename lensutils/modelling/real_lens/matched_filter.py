"""Initial scenes, from a matched filter for the other images of each peak of light."""

import numpy as np

from lensutils.modelling.real_lens.scene import (
    CENTRE,
    LOG_FLUX,
    LOG_RADIUS,
    SHEAR,
    Scene,
    make_galaxy,
)
from lensutils.modelling.real_lens.scene_posterior import ScenePosterior
from lensutils.physics.lens import Array

_RADIUS_RANGE = 0.075, 0.75  # the trial Einstein radii, as fractions of the reach
_LOG_RADIUS_STEP = 0.06
_MAX_OFFSET = 0.9  # of a source from the lens, in Einstein radii
_SHEARS = [(0.0, 0.0)] + [
    (shear * np.cos(angle), shear * np.sin(angle))
    for shear, angle_count in ((0.08, 6), (0.16, 10))
    for angle in np.linspace(0, 2 * np.pi, angle_count, endpoint=False)
]
# The source's width in Einstein radii, the shears that it is tried with, and the number of peaks.
_COMPACT_TRIALS = 0.06, _SHEARS, 8
_EXTENDED_TRIALS = 0.2, _SHEARS[:1], 4
_SATURATION = 3.0  # in σ, so that a bright neighbour counts for little more than its area


def run_matched_filter(
    posterior: ScenePosterior, values: Array, peaks: np.ndarray, centre: Array, reach: float
) -> list[Scene]:
    """Return lenses at `centre` that make each pixel in `peaks` an image of a round source.

    Many lenses can match one peak of `values`. For each, the scenes are therefore the two whose
    images on the opposite side add the most χ², and the one that fits best as a whole.
    """
    return [
        scene
        for width, shears, peak_count in (_COMPACT_TRIALS, _EXTENDED_TRIALS)
        for scene in _match_peaks(
            posterior, values, peaks[:peak_count], centre, reach, width, shears
        )
    ]


def _match_peaks(
    posterior: ScenePosterior,
    values: Array,
    peaks: np.ndarray,
    centre: Array,
    reach: float,
    width: float,
    shears: list[tuple[float, float]],
) -> list[Scene]:
    renderer = posterior.renderer
    offsets = np.array([renderer.x, renderer.y]).T - centre
    is_near = (offsets[peaks] @ offsets.T > 0).astype(np.float32)
    data = (_SATURATION * np.arcsinh(values / _SATURATION)).astype(np.float32)
    low, high = np.log(reach * np.array(_RADIUS_RANGE))
    log_radii = np.arange(low, high, _LOG_RADIUS_STEP)
    scores = np.full((2, peaks.size, log_radii.size, len(shears)), -np.inf)
    scenes = {}
    for radius_index, shear_index in np.ndindex(scores.shape[2:]):
        lens = posterior.lens_mean.copy()
        lens[LOG_RADIUS] = log_radii[radius_index]
        lens[SHEAR] = shears[shear_index]
        lens[CENTRE] = centre
        radius = np.exp(lens[LOG_RADIUS])
        distances = np.hypot(*offsets[peaks].T) + 1e-9
        outer_images = offsets[peaks].T * (radius + abs(distances - radius)) / distances
        is_possible = abs(distances / radius - 1) < _MAX_OFFSET
        (indices,) = np.nonzero(is_possible & posterior.covers(*(outer_images + centre[:, None])))
        if not indices.size:
            continue
        rays = renderer.trace_rays(lens)
        unit = radius**2 / np.median(renderer.weights)
        positions = rays[:2, peaks[indices]].T
        sources = np.array([make_galaxy(x, y, unit, width * radius) for x, y in positions])
        images = renderer.render_galaxies(sources, rays)
        near = images * is_near[indices]
        power = np.einsum("ij,ij->i", images, images) + 1e-9
        chi2 = (images @ data).clip(0) ** 2 / power
        near_chi2 = (near @ data) ** 2 / (np.einsum("ij,ij->i", near, near) + 1e-9)
        chi2 -= posterior.compute_lens_chi2(lens)
        scores[:, indices, radius_index, shear_index] = chi2 - 0.95 * near_chi2, chi2
        sources[:, LOG_FLUX] += np.log((images @ values / power).clip(1e-3))
        for index, source in zip(indices.tolist(), sources, strict=True):
            scenes[index, radius_index, shear_index] = Scene(lens, source[None])
    selected = []
    for index in range(peaks.size):
        is_available = np.ones((log_radii.size, 1), bool)
        for score in scores[[0, 0, 1], index]:
            remaining = np.where(is_available, score, -np.inf)
            radius_index, shear_index = divmod(int(remaining.argmax()), len(shears))
            if np.isfinite(remaining.max()):
                selected.append(scenes[index, radius_index, shear_index])
                is_available[max(radius_index - 2, 0) : radius_index + 3] = False
    return selected
