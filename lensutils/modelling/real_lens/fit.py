"""Fitting a lens in an unprocessed cutout, without a starting point."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import loky
import numpy as np
from threadpoolctl import threadpool_limits

from lensutils.core.rng import convert_seed
from lensutils.core.settings import serialised_as
from lensutils.core.validation import (
    check_type,
    convert_array,
    convert_boolean,
    convert_integer,
    convert_positive,
)
from lensutils.errors import InputError, NotLensed
from lensutils.imaging.observation import Observation, check_observation
from lensutils.modelling.real_lens.cutout import PreparedCutout, find_galaxy_centres
from lensutils.modelling.real_lens.final_model import ModelOptions, fit_final_model
from lensutils.modelling.real_lens.flags import measure_counter_images
from lensutils.modelling.real_lens.initial_fit import fit_initial_model
from lensutils.modelling.real_lens.lens_light import MultiGaussianLight, fit_lens_light
from lensutils.modelling.real_lens.map_estimate import MapEstimate
from lensutils.modelling.real_lens.masked_data import LightSubtractedImage, MaskedData
from lensutils.modelling.real_lens.restarts import restart_fit
from lensutils.modelling.real_lens.result import ImageFit
from lensutils.modelling.real_lens.sampling import sample_posterior
from lensutils.modelling.real_lens.search import (
    SECURE_LOG_ODDS,
    Candidate,
    find_candidates,
    select_rivals,
)
from lensutils.physics.lens import Array

DEFAULT_REACH = 4.0  # arcsec
_MIN_REACH_PIXELS = 10
_MAX_REACH_PIXELS = 600
# A fit is refused if it is below the first limit, or is not secure and below the second.
_MIN_LOG_ODDS = -15.0
_MIN_SIGNIFICANCE = 4.0  # of the counter-images, in σ
# The evidence of most early-type galaxies peaks at this fraction of the lens light's default
# errors, which would let that light absorb a counter-image near the centre.
_LIGHT_ERROR_SCALE = 0.5


@serialised_as("Effort", spline_counts="splines", target_ess="samples")
@dataclass(frozen=True)
class ImageFitConfig:
    """The resolution and the sample size of `fit_image`.

    Parameters
    ----------
    spline_counts : increasing numbers of splines along each axis of the source. Each is tried
        while the previous one improved the evidence. The final fit adds 2 to the first.
    target_ess : the effective sample size at which importance sampling stops.
    """

    spline_counts: tuple[int, ...] = (18, 24, 32)
    target_ess: int = 200


DEFAULT = ImageFitConfig()
FAST = ImageFitConfig(spline_counts=(16,), target_ess=60)


def fit_image(
    observation: Observation,
    *,
    lens_light: bool = True,
    centre: tuple[float, float] | None = None,
    reach: float = DEFAULT_REACH,
    multipoles: bool = False,
    deflector: tuple[float, float] | None = None,
    priors: Mapping[str, tuple[float, float]] | None = None,
    effort: ImageFitConfig = DEFAULT,
    seed: int = 0,
    workers: int | None = None,
) -> ImageFit:
    """Fit a power law with shear, a source and the lens galaxy's light.

    Raises `NotLensed` if no lens makes multiple images of one source.

    Parameters
    ----------
    observation : the cutout. Neighbours are masked automatically, unless it has a mask.
    lens_light : False if the lens galaxy's light is already subtracted.
    centre : the lens's column and row, in pixels from 0. By default, the brightest galaxy near the
        image's centre is the lens.
    reach : the radius within which the lensed images lie, in arcsec.
    multipoles : whether to add elliptical multipoles of order 3 and 4.
    deflector : the column and row of a second mass, an isothermal sphere. Its light is subtracted.
    priors : the mean and sigma of a Gaussian prior, by parameter name. Lengths are in arcsec, with
        x0 and y0 from the image's centre, and angles are in radians.
    effort : the source's resolution and the sample size.
    seed : seeds the posterior samples.
    workers : the number of threads; by default, one for each core.

    Returns
    -------
    The posterior, with the model images and the warning flags.
    """
    check_observation(observation)
    check_type("effort", effort, ImageFitConfig)
    options = ModelOptions(observation, multipoles, deflector, priors)
    lens_light = convert_boolean("lens_light", lens_light)
    rng = convert_seed(seed)
    workers = loky.cpu_count() if workers is None else convert_integer("workers", workers, low=1)
    reach = convert_positive("reach", reach, "arcsec")
    reach_pixels = reach / observation.pixel_scale
    if not _MIN_REACH_PIXELS <= reach_pixels <= _MAX_REACH_PIXELS:
        raise InputError(
            f"`reach` must span {_MIN_REACH_PIXELS} to {_MAX_REACH_PIXELS} pixels, got {reach:g}″, "
            f"which is {reach_pixels:.3g} pixels of {observation.pixel_scale:.3g}″."
            "\nCheck the pixel scale, or change `reach`."
        )
    with threadpool_limits(1), ThreadPoolExecutor(workers) as pool:
        searches = []
        for centre_pixel in _select_centre_pixels(observation, lens_light, centre):
            cutout = PreparedCutout.from_observation(observation, centre_pixel, reach)
            searches.append(_search_cutout(cutout, lens_light, deflector, pool.map))
            if searches[-1].log_odds > SECURE_LOG_ODDS:
                break
        search = max(searches, key=lambda search: search.log_odds)
        if (selected := _select_candidate(search, effort.spline_counts[0])) is None:
            raise searches[0].make_error()
        best, (cutout, data, estimate) = selected
        estimate, rival_radii = restart_fit(estimate, pool.map)
        rival_radii += [rival.einstein_radius for rival in select_rivals(search.candidates, best)]
        cutout, estimate = fit_final_model(cutout, data, estimate, effort.spline_counts, options)
        samples = sample_posterior(estimate, effort.target_ess, rng, pool.map)
    return ImageFit(
        model=estimate.model,
        points=samples.points,
        log_evidence=samples.log_posterior - estimate.model.compute_log_density(samples.points),
        window=cutout,
        peak=estimate,
        candidates=sorted(search.candidates, key=lambda candidate: candidate is not best),
        rival_radii=rival_radii,
        drawn=samples,
        input_observation=observation,
    )


def _select_centre_pixels(
    observation: Observation, lens_light: bool, centre: tuple[float, float] | None
) -> list[tuple[int, int]]:
    """Return the (row, column) of each lens position to try."""
    height, width = observation.image.shape
    if centre is None:
        return find_galaxy_centres(observation) if lens_light else [(height // 2, width // 2)]
    if (position := convert_array("centre", centre)).shape != (2,):
        raise InputError(f"`centre` must have a column and a row, got {centre!r}.")
    column, row = position.tolist()
    if not (0 <= column <= width - 1 and 0 <= row <= height - 1):
        raise InputError(f"`centre` {centre} lies outside the image's {width}×{height} pixels.")
    return [(round(row), round(column))]


@dataclass(frozen=True, eq=False)
class _SearchResult:
    """The `candidates` about one galaxy. `deflector` is in the coordinates of `cutout`."""

    cutout: PreparedCutout
    image: LightSubtractedImage
    deflector: Array | None
    candidates: list[Candidate]

    @property
    def log_odds(self) -> float:
        return self.candidates[0].log_odds if self.candidates else -np.inf

    def make_error(self) -> NotLensed:
        cause = "no counter-image is detected" if self.candidates else "no arcs are detected"
        row, column = self.cutout.centre_pixel
        return NotLensed(
            f"No multiple images were found about column {column}, row {row}: {cause}.\n"
            "If this is a lens, try `centre`, `reach` or a `mask` without its neighbours.",
            self.image.observation,
        )


def _search_cutout(
    cutout: PreparedCutout,
    lens_light: bool,
    deflector: tuple[float, float] | None,
    parallel_map: Callable,
) -> _SearchResult:
    """Subtract the lens galaxy from the binned `cutout`, and search what remains."""
    galaxy = fit_lens_light(cutout.coarse) if lens_light else MultiGaussianLight.zero()
    cutout = cutout.remeasure_sky(galaxy)
    image = LightSubtractedImage(
        cutout.coarse, galaxy, oversampling=1, error_scale=_LIGHT_ERROR_SCALE
    )
    position = None
    if deflector is not None:
        offset = convert_array("deflector", deflector) - cutout.centre_pixel[::-1]
        position = offset * cutout.input_observation.pixel_scale
    candidates = find_candidates(image, cutout.reach, position, parallel_map)
    return _SearchResult(cutout, image, position, candidates)


def _select_candidate(
    search: _SearchResult, spline_count: int
) -> tuple[Candidate, tuple[PreparedCutout, MaskedData, MapEstimate]] | None:
    """Return the best candidate with its initial fit, or None if there is no evidence of a lens.

    The counter-images at full resolution decide between scenes that the search cannot rank.
    """
    if search.log_odds < _MIN_LOG_ODDS:
        return None
    first = search.candidates[0]
    secure = [candidate for candidate in search.candidates if candidate.is_secure]
    fits = {}
    scores = {}
    for candidate in dict.fromkeys(
        [first, *select_rivals(search.candidates, first)[:1], *secure[:1]]
    ):
        fits[candidate] = fit_initial_model(
            search.cutout, search.image.galaxy, candidate.scene, spline_count, search.deflector
        )
        significance = measure_counter_images(fits[candidate][2])
        if candidate.is_secure or significance >= _MIN_SIGNIFICANCE:
            scores[candidate] = candidate.log_odds + significance
    best = max(scores, key=scores.__getitem__, default=None)
    return None if best is None else (best, fits[best])
