"""Finding a lens in an image, and distinguishing it from a galaxy with neighbours.

Each patch of light is either an image of a source or an unlensed neighbour. The search fits scenes
that assign the patches differently, and one that has no lens, all to the same pixels.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lensutils.modelling.real_lens.masked_data import LightSubtractedImage
from lensutils.modelling.real_lens.matched_filter import run_matched_filter
from lensutils.modelling.real_lens.scene import CENTRE, POSITION, Scene, find_galaxies_at
from lensutils.modelling.real_lens.scene_moves import SceneMoves
from lensutils.modelling.real_lens.scene_posterior import ScenePosterior
from lensutils.physics.lens import Array

SECURE_LOG_ODDS = 15.0  # above those of chance alignments of neighbours
_ATYPICAL_LOG_ODDS = 60.0  # above those of the arms and clumps of discs
# De Vaucouleurs' profile exceeds this beyond a third of its half-light radius; an exponential disc
# does only beyond two.
_MIN_CONCENTRATION = 0.32
_MAX_PRIOR_CHI2 = 30.0  # of a scene's eight lens parameters
MAX_CLUTTER = 0.45  # most lenses have under 0.3, and spiral galaxies 0.5 to 1
_LOG_ODDS_TOLERANCE = 8.0  # the search cannot resolve smaller differences
_RELATIVE_TOLERANCE = 0.2  # of the best log odds, whose error grows with the arcs' complexity
_RADIUS_RESOLUTION = 0.06  # in ln of the Einstein radius
_BEAM_WIDTHS = 8, 6, 4, 3, 2, 2, 1  # the scenes that are kept before each further source is tried
_MAX_CANDIDATE_COUNT = 4
_MAX_LOG_ODDS_DEFICIT = 50.0  # a scene is abandoned if it and no lens are this far behind


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted scene, and its `log_odds` against unlensed galaxies in the same pixels.

    `clutter` is the fraction of the structure around the Einstein ring that its arcs leave.
    `is_typical` says whether the light and the mass are those of an early-type galaxy.
    """

    scene: Scene
    log_odds: float
    clutter: float
    is_typical: bool

    @property
    def is_significant(self) -> bool:
        """Whether `log_odds` exceeds what chance gives in a galaxy of this kind."""
        return self.log_odds > (SECURE_LOG_ODDS if self.is_typical else _ATYPICAL_LOG_ODDS)

    @property
    def is_secure(self) -> bool:
        """Whether neither neighbours nor the galaxy's own structure could imitate this lens."""
        return self.is_significant and self.clutter < MAX_CLUTTER

    @property
    def einstein_radius(self) -> float:
        return self.scene.einstein_radius


def find_candidates(
    image: LightSubtractedImage,
    reach: float,
    deflector: Array | None = None,
    parallel_map: Callable = map,
) -> list[Candidate]:
    """Return the distinct lenses that could have made `image`, best first.

    A galaxy at the position `deflector` is a neighbour in every scene.
    """
    posterior = ScenePosterior(image)
    moves = SceneMoves(posterior)
    known = moves.unlensed.neighbours[find_galaxies_at(moves.unlensed.neighbours, deflector)]
    if known.size:
        posterior.values = posterior.values - posterior.renderer.render_galaxies(known).sum(axis=0)
        moves = SceneMoves(posterior)
    get_log_odds = cache(moves.compute_log_odds)

    def rank_scenes(scenes: Iterable[Scene]) -> list[Scene]:
        """Return the best of each group of similar lenses, best first."""
        selected: list[Scene] = []
        for scene in sorted(scenes, key=get_log_odds, reverse=True):
            if np.isfinite(get_log_odds(scene)) and all(_are_distinct(scene, s) for s in selected):
                selected.append(scene)
        return selected

    def select_contenders(scenes: list[Scene], count: int) -> list[Scene]:
        threshold = max(map(get_log_odds, scenes), default=0) - _MAX_LOG_ODDS_DEFICIT
        return [
            scene for scene in scenes[:count] if threshold < 0 or get_log_odds(scene) > threshold
        ]

    def run_beam_search(scenes: list[Scene]) -> list[Scene]:
        converged: set[Scene] = set()
        for width in _BEAM_WIDTHS:
            active = [s for s in select_contenders(scenes, width) if s not in converged]
            extended = dict(zip(active, parallel_map(moves.add_sources, active), strict=True))
            converged |= {n for old, n in extended.items() if len(n.sources) == len(old.sources)}
            scenes = rank_scenes(extended.get(scene, scene) for scene in scenes)
        finalists = select_contenders(scenes, _MAX_CANDIDATE_COUNT)
        completed = parallel_map(moves.complete_scene, finalists)
        return [max(pair, key=get_log_odds) for pair in zip(finalists, completed, strict=True)]

    def make_candidate(scene: Scene) -> Candidate:
        concentration = image.galaxy.measure_concentration(scene.einstein_radius)
        return Candidate(
            scene=replace(scene, neighbours=np.vstack([scene.neighbours, known])),
            log_odds=get_log_odds(scene),
            clutter=_measure_clutter(posterior, scene),
            is_typical=concentration > _MIN_CONCENTRATION
            and posterior.compute_lens_chi2(scene.lens) < _MAX_PRIOR_CHI2,
        )

    peaks = posterior.find_peaks(moves.values)
    guesses = []
    for centre in _propose_centres(posterior, peaks):
        guesses += run_matched_filter(posterior, moves.values, peaks, centre, reach)
    starts = rank_scenes(parallel_map(moves.fit_lens, guesses))
    scenes = run_beam_search(starts[: _BEAM_WIDTHS[0]])
    # In a crowded image, the first source's fit says little about which start is right.
    if not any(make_candidate(scene).is_secure for scene in rank_scenes(scenes)[:1]):
        scenes += run_beam_search(starts[_BEAM_WIDTHS[0] :])
    return [make_candidate(scene) for scene in rank_scenes(scenes)]


def select_rivals(candidates: list[Candidate], best: Candidate) -> list[Candidate]:
    """Return those of `candidates` that are about as probable as `best`, and of another size."""
    tolerance = max(_LOG_ODDS_TOLERANCE, _RELATIVE_TOLERANCE * best.log_odds)
    return [
        candidate
        for candidate in candidates
        if candidate.log_odds > best.log_odds - tolerance
        and abs(np.log(candidate.einstein_radius / best.einstein_radius)) > _RADIUS_RESOLUTION
    ]


def _measure_clutter(posterior: ScenePosterior, scene: Scene) -> float:
    """Return the ratio of the power above the noise, without and with the arcs, near the ring."""
    renderer = posterior.renderer
    is_near = abs(np.hypot(renderer.x, renderer.y) / scene.einstein_radius - 1) < 0.5

    def measure_power(values: Array) -> float:
        significance = posterior.smooth_values(posterior.apply_weights(values))[is_near]
        return (significance**2 - 4).clip(0, 100).sum()  # one bright neighbour must not dominate

    unexplained = measure_power(posterior.values - renderer.render_arcs(scene))
    return float(unexplained / (measure_power(posterior.values) + 1))


def _are_distinct(first: Scene, second: Scene) -> bool:
    distance = np.hypot(*(first.sources[0, POSITION] - second.sources[0, POSITION]))
    ratio = first.einstein_radius / second.einstein_radius
    return abs(np.log(ratio)) > _RADIUS_RESOLUTION or distance > 0.2 * first.einstein_radius


def _propose_centres(posterior: ScenePosterior, peaks: np.ndarray) -> list[Array]:
    """Return the light's centre; without one, the image's and that of the peaks' bounding box."""
    if not peaks.size:
        return []
    centre = posterior.lens_mean[CENTRE]
    positions = np.array([posterior.renderer.x, posterior.renderer.y])[:, peaks]
    box_centre = (positions.min(axis=1) + positions.max(axis=1)) / 2
    return [centre, box_centre] if posterior.has_free_centre else [centre]
