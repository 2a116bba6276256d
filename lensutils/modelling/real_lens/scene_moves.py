"""The search's moves: fitting a lens, and adding or removing sources and neighbours."""

from dataclasses import replace

import numpy as np

from lensutils.modelling.real_lens.scene import (
    CENTRE,
    LOG_FLUX,
    POSITION,
    Scene,
    make_galaxy,
    split_galaxies,
)
from lensutils.modelling.real_lens.scene_posterior import ScenePosterior, compute_robust_chi2
from lensutils.physics.lens import Array

_MAX_NEW_NEIGHBOURS = 20  # in one move
_MAX_SPLIT_COUNT = 3  # the brightest neighbours, which may need a core and an envelope
_MIN_ENVELOPE_SIGNIFICANCE = 60.0  # in σ; the envelope of such a galaxy could pass for a source
_MIN_OVERLAP = 0.1  # the fraction of a patch that arcs must supply to claim it
_SOURCE_WIDTHS = 0.04, 0.1, 0.25  # arcsec; the trial widths of a further source
# A galaxy is taken for a lens when its counter-images show. A scene loses this much ln E for each
# source whose counter-image is invisible, and as much again if all are.
_HIDDEN_PENALTY = 6.0
# A source without a second image rules a scene out, but a finite penalty lets further sources
# correct the lens: one source alone often fits a long arc best from outside the caustic.
_SINGLE_IMAGE_PENALTY = 30.0
_VISIBLE_SIGNIFICANCE = 5.0  # in σ
MIN_COUNTER_IMAGE_ANGLE = np.radians(105)  # around the lens, from the brightest arcs
_RING_OFFSET = 0.1  # in Einstein radii; a source that is nearer has bright images all round


def measure_arc_angles(x: Array, y: Array, arcs: Array) -> Array:
    """Return each pixel's angle around the origin, from the direction of the brightest `arcs`."""
    directions = (x + 1j * y) / (np.hypot(x, y) + 1e-9)
    return abs(np.angle(directions * np.conj(directions @ arcs**2)))


def _is_multiply_imaged(scene: Scene, positions: Array) -> np.ndarray:
    return np.hypot(*(positions - scene.lens[CENTRE]).T) < scene.einstein_radius


class SceneMoves:
    """Moves under `posterior`. The `unlensed` scene supplies the neighbours of lensed ones.

    `values` are the data without the corrections to the lens light that `unlensed` implies.
    """

    def __init__(self, posterior: ScenePosterior) -> None:
        self.posterior = posterior
        self.renderer = posterior.renderer
        self.unlensed = self._add_neighbours(self._add_neighbours(Scene(posterior.lens_mean)))
        self.unlensed = self._split_neighbours(self.unlensed, _MIN_ENVELOPE_SIGNIFICANCE)
        self.values = self._correct_values(self.unlensed)
        self._baseline = posterior(self.complete_scene(self.complete_scene(self.unlensed)))
        self._neighbour_images = self.renderer.render_galaxies(self.unlensed.neighbours)

    def compute_log_odds(self, scene: Scene) -> float:
        """Return the log odds against no lens; −∞ if the brightest image is beyond the cutout."""
        renderer = self.renderer
        position = scene.sources[0, POSITION]
        offset = (position - scene.lens[CENTRE]) / scene.einstein_radius
        if (distance := np.hypot(*offset)) > _RING_OFFSET:
            outer_image = position + scene.einstein_radius * offset / distance
            if not self.posterior.covers(*outer_image[:, None])[0]:
                return -np.inf
        images = renderer.render_galaxies(scene.sources, renderer.trace_rays(scene.lens))
        x0, y0 = scene.lens[CENTRE]
        for image in images:
            angles = measure_arc_angles(renderer.x - x0, renderer.y - y0, image)
            image *= angles > MIN_COUNTER_IMAGE_ANGLE
        significance = np.sqrt(abs((images * self.posterior.apply_weights(images)).sum(axis=1)))
        invisibility = (1 - significance / _VISIBLE_SIGNIFICANCE).clip(0)
        penalty = _HIDDEN_PENALTY * (invisibility.min() + invisibility.sum())
        is_single = ~_is_multiply_imaged(scene, scene.sources[:, POSITION])
        penalty += _SINGLE_IMAGE_PENALTY * is_single.sum()
        return float(self.posterior(scene) - self._baseline - penalty)

    def fit_lens(self, scene: Scene) -> Scene:
        """Fit the lens and the sources of `scene`, and select its neighbours anew."""
        posterior = self.posterior
        values = self._correct_values(scene) if len(scene.sources) > 1 else self.values
        pool = self.unlensed.neighbours
        images = self._neighbour_images
        # An isothermal lens makes multiple images only within two Einstein radii.
        is_far = np.hypot(*(pool[:, POSITION] - scene.lens[CENTRE]).T) > 2 * scene.einstein_radius
        values = values - images[is_far].sum(0)
        robust = posterior.optimise_scene(Scene(scene.lens, scene.sources), 10, values, robust=True)
        # The robust fit ignores what it misses by much, so the second fit must explain in full
        # every patch that its arcs touch.
        is_apart = is_far | (
            images @ (self.renderer.render_arcs(robust) - _MIN_OVERLAP * values) < 0
        )
        complete = posterior.optimise_scene(robust, 10, posterior.values - images[is_apart].sum(0))
        scenes = (posterior.select_neighbours(fitted, pool) for fitted in (robust, complete))
        return max(scenes, key=self.compute_log_odds)

    def add_sources(self, scene: Scene) -> Scene:
        """Return the best of `scene` refitted, with a source split, or with one or two more."""
        scene = max(scene, self._refine_scene(scene), key=self.compute_log_odds)
        initial_log_odds = self.compute_log_odds(scene)
        brightest = scene.sources[:, LOG_FLUX].argsort()[-1:]
        split = replace(scene, sources=split_galaxies(scene.sources, brightest))
        trials = [scene, self._refine_scene(self.fit_lens(split))]
        for _ in range(2):
            if (extended := self._propose_source(scene)) is None:
                break
            scene = self._refine_scene(self.fit_lens(extended))
            trials.append(scene)
            if max(map(self.compute_log_odds, trials[1:])) > initial_log_odds:
                break
        return max(trials, key=self.compute_log_odds)

    def complete_scene(self, scene: Scene) -> Scene:
        """Return `scene` with neighbours for the light that it leaves."""
        return self._split_neighbours(self._add_neighbours(scene), 0.0)

    def _split_neighbours(self, scene: Scene, min_significance: float) -> Scene:
        """Give the brightest neighbours a core and an envelope, if that raises the posterior."""
        significance = np.linalg.norm(self.renderer.render_galaxies(scene.neighbours), axis=1)
        count = min((significance > min_significance).sum(), _MAX_SPLIT_COUNT)
        if not count:
            return scene
        neighbours = split_galaxies(scene.neighbours, np.argsort(-significance)[:count])
        split = self._refine_scene(replace(scene, neighbours=neighbours), 12)
        return max(scene, split, key=self.posterior)

    def _refine_scene(self, scene: Scene, max_iterations: int = 8) -> Scene:
        """Fit all of `scene`, and remove the neighbours that it does not need."""
        scene = self.posterior.optimise_scene(scene, max_iterations)
        pruned = self.posterior.select_neighbours(scene, scene.neighbours)
        if len(pruned.neighbours) == len(scene.neighbours):
            return scene
        return self.posterior.optimise_scene(pruned, 4)

    def _correct_values(self, scene: Scene) -> Array:
        model = self.renderer.render_scene(scene)
        return model + self.posterior.apply_weights(self.posterior.values - model)

    def _add_neighbours(self, scene: Scene) -> Scene:
        """Add neighbours at the residuals' peaks, and keep those that raise the posterior."""
        posterior = self.posterior
        renderer = self.renderer
        width = posterior.observation.pixel_scale
        residuals = posterior.apply_weights(posterior.values - renderer.render_scene(scene))
        peaks = posterior.find_peaks(residuals)[:_MAX_NEW_NEIGHBOURS]
        fluxes = 2 * np.pi * width**2 * residuals[peaks].clip(1) / renderer.weights[peaks]
        added = map(make_galaxy, renderer.x[peaks], renderer.y[peaks], fluxes, [width] * peaks.size)
        trial = replace(scene, neighbours=np.vstack([scene.neighbours, *added]))
        return max(scene, self._refine_scene(trial, 12), key=posterior)

    def _propose_source(self, scene: Scene) -> Scene | None:
        """Return `scene` with the multiply imaged source that best fits a peak of its residuals."""
        residuals = self._correct_values(scene) - self.renderer.render_arcs(scene)
        rays = self.renderer.trace_rays(scene.lens)
        positions = rays[:2, self.posterior.find_peaks(residuals)].T
        positions = positions[_is_multiply_imaged(scene, positions)]
        if not positions.size:
            return None
        flux = np.exp(scene.sources[0, LOG_FLUX])
        sources = np.array(
            [make_galaxy(x, y, flux, width) for x, y in positions for width in _SOURCE_WIDTHS]
        )
        images = self.renderer.render_galaxies(sources, rays)
        amplitudes = (images @ residuals / ((images**2).sum(axis=1) + 1e-9)).clip(1e-3)
        sources[:, LOG_FLUX] += np.log(amplitudes)
        chi2, _ = compute_robust_chi2(residuals - amplitudes[:, None] * images)
        return replace(scene, sources=np.vstack([scene.sources, sources[chi2.argmin()]]))
