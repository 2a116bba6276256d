"""From the search's best scene to a power law and a spline source, at full resolution."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from lensutils.imaging.observation import Observation
from lensutils.modelling.masks import compute_significance, detect_sources
from lensutils.modelling.real_lens.cutout import PreparedCutout
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight, fit_lens_light
from lensutils.modelling.real_lens.light_prior import SHAPE_RATIO, LightGuidedModel
from lensutils.modelling.real_lens.map_estimate import MapEstimate, find_map_estimate
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.prior import GalaxyMacroModel
from lensutils.modelling.real_lens.scene import (
    CENTRE,
    POSITION,
    Scene,
    SceneRenderer,
    find_galaxies_at,
)
from lensutils.modelling.real_lens.scene_posterior import FREE_CENTRE_SIGMA, make_renderer
from lensutils.modelling.real_lens.spline_evidence import SplineEvidence
from lensutils.physics.lens import Array

_MAX_MASK_PIXELS = 14_000  # a larger mask is binned
_MASK_MARGIN = 0.4  # in Einstein radii, beyond the outermost arc
_MIN_ARC_FRACTION = 0.15  # of the arcs' peak, for a pixel to count as part of them
_MAX_ARC_OVERLAP = 0.3  # a neighbour on brighter arcs than this fraction of it is a part of them
_MAX_SOURCE_OFFSET = 0.7  # in Einstein radii; the counter-image then has a sixth of the flux
_MAX_CLUMP_SEPARATION = 0.25  # in Einstein radii, of a faint source from the brightest one
_RAY_TOLERANCE = 0.002  # arcsec; the rms difference between the rays of two matching lenses
_MAX_RAY_COUNT = 300


def fit_initial_model(
    cutout: PreparedCutout,
    galaxy: MultiGaussianLight,
    scene: Scene,
    spline_count: int,
    deflector: Array | None = None,
) -> tuple[PreparedCutout, MaskedData, MapEstimate]:
    """Subtract the neighbours of `scene`, refit the lens light, choose a mask and fit the lens."""
    scene, neighbour_light = _separate_neighbours(cutout.input_observation, scene, deflector)
    cutout = replace(cutout, neighbour_light=neighbour_light)
    full = cutout.input_observation
    arcs = _render_arcs(full, scene)
    cutout = cutout.remeasure_sky(galaxy, arcs)
    full = cutout.noise_inflated
    significance = compute_significance(full.mask * arcs / full.sigma)
    radii = np.hypot(*full.grid)[significance >= _MIN_ARC_FRACTION * significance.max()]
    radius = max(np.quantile(radii, 0.98), scene.einstein_radius)
    radius = min(radius + _MASK_MARGIN * scene.einstein_radius, cutout.reach)
    middle = len(full.image) // 2
    half_width = min(int(1.3 * radius / full.pixel_scale), middle)
    bin_factor = np.ceil(radius / full.pixel_scale * np.sqrt(np.pi / _MAX_MASK_PIXELS))
    cropped = full.around(middle, middle, half_width).binned(bin_factor)
    mask = np.hypot(*cropped.grid) < radius
    if not cutout.has_user_mask:
        is_neighbour = cutout.neighbour_light > np.maximum(2 * full.sigma, arcs)
        mask &= ~full.values_at(ndimage.binary_dilation(is_neighbour), *cropped.grid)
    arcs = _render_arcs(cropped, scene)
    if not galaxy.is_zero:
        galaxy = fit_lens_light(cropped.with_data(cropped.image - arcs, cropped.sigma), galaxy)
    image = LightSubtractedImage(cropped, galaxy)
    subtracted = image.observation
    is_detected = detect_sources(subtracted.mask * subtracted.image / subtracted.sigma)
    data = MaskedData(image, mask, ~ndimage.binary_dilation(is_detected, iterations=3))
    radius = scene.einstein_radius
    if galaxy.is_zero:
        centre = tuple(scene.lens[CENTRE].tolist())
        model = GalaxyMacroModel(radius, core=0.0, centre=centre, centre_sigma=FREE_CENTRE_SIGMA)
    else:
        shape = tuple((SHAPE_RATIO * galaxy.measure_shape(radius)).tolist())
        model = LightGuidedModel(
            radius, core=0.0, centre=tuple(galaxy.centre.tolist()), shape=shape
        )
    point = _match_lens(model, scene, cropped, arcs * cropped.mask)
    evidence = SplineEvidence(data, model.make_lens(point), spline_count)
    return cutout, data, find_map_estimate(evidence, model, point, max_iterations=8)


def _render_arcs(observation: Observation, scene: Scene) -> Array:
    renderer = make_renderer(observation, np.ones_like(observation.mask), 1.0)
    return renderer.render_arcs(scene).reshape(observation.image.shape)


def _separate_neighbours(
    observation: Observation, scene: Scene, deflector: Array | None
) -> tuple[Scene, Array]:
    """Return `scene` without its isolated, outlying sources, and the image of all neighbours.

    Such a source has one visible image, as a neighbour does, or is faint and apart from the
    brightest, so that it may lie at another redshift. Neighbours that only add detail to the arcs
    are left to the spline source.
    """
    renderer = make_renderer(observation, np.ones_like(observation.mask), observation.sigma.ravel())
    offsets = scene.sources[:, POSITION] - scene.lens[CENTRE]
    distances = np.hypot(*offsets.T)
    is_outlying = distances > max(_MAX_SOURCE_OFFSET * scene.einstein_radius, distances.min())
    sources = renderer.render_galaxies(scene.sources, renderer.trace_rays(scene.lens)).astype(float)
    peaks = sources.max(axis=1)
    separations = np.hypot(*(offsets - offsets[peaks.argmax()]).T) / scene.einstein_radius
    is_faint = peaks < _MIN_ARC_FRACTION * sources.sum(axis=0).max()
    is_outlying |= is_faint & (separations > _MAX_CLUMP_SEPARATION)
    arcs = sources[~is_outlying].sum(axis=0)
    sources *= offsets @ [renderer.x, renderer.y] > 0  # the outer image alone
    is_isolated = is_outlying & (sources**2 @ arcs < _MAX_ARC_OVERLAP * (sources**3).sum(axis=1))
    neighbours = renderer.render_galaxies(scene.neighbours).astype(float)
    is_apart = neighbours @ arcs < _MAX_ARC_OVERLAP * (neighbours**2).sum(axis=1)
    is_apart |= find_galaxies_at(scene.neighbours, deflector)
    light = sources[is_isolated].sum(axis=0) + neighbours[is_apart].sum(axis=0)
    light = light.reshape(observation.image.shape) * observation.sigma
    return replace(scene, sources=scene.sources[~is_isolated]), light


def _match_lens(
    model: GalaxyMacroModel, scene: Scene, observation: Observation, arcs: Array
) -> Array:
    """Return the point of `model` that deflects the brightest `arcs` as the scene's lens does."""
    pixels = np.argsort(-arcs / observation.sigma, axis=None)[:_MAX_RAY_COUNT]
    x, y = (axis.flat[pixels] for axis in observation.grid)
    target = SceneRenderer(x, y, x, 0.0).trace_rays(scene.lens)[:2]
    mean, sigma = model.moments

    def compute_residuals(scores: Array) -> Array:
        point = mean + sigma * scores
        if not model.is_allowed(point[None])[0]:
            return np.full(target.size + point.size, 1e6)
        errors = np.array(model.make_lens(point).trace(x, y)) - target
        errors -= errors.mean(axis=1, keepdims=True)
        return np.r_[errors.ravel() / (_RAY_TOLERANCE * np.sqrt(x.size)), scores]

    return mean + sigma * least_squares(compute_residuals, 0 * mean, ftol=1e-2, max_nfev=12).x
