"""Part I runs on the paper's haloes once all ten are fetched, and otherwise on their analogues."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path

from lensutils.core.settings import optional_field, serialised_as
from lensutils.errors import InputError, Refusal
from lensutils.experiments.enzi.smooth_experiment import SmoothExperiment
from lensutils.mocks.illustris import read_cutout
from lensutils.mocks.instruments import get_instrument
from lensutils.mocks.paper_haloes import get_cutout_path, read_download_records
from lensutils.mocks.particles import Particles
from lensutils.mocks.table1 import HALOES, REDSHIFT
from lensutils.studies.halo.haloes import AXES, Z_SOURCE, Halo
from lensutils.studies.halo.observing import DEFAULT_OBSERVING, ObservingConfig
from lensutils.studies.halo.scenes import Scene
from lensutils.studies.halo.study import require_fittable_radius
from lensutils.workflow.project import Project

_MIN_PROJECTION_COUNT = 5


@serialised_as("PaperHalo")
@dataclass(frozen=True)
class PaperHalo(Halo):
    """The fetched cutout of one row of Table 1."""

    path: Path
    fof_id: int
    z_source: float = Z_SOURCE
    z_lens: float = optional_field(REDSHIFT)
    smoothing_factor: float = optional_field(1.0)

    @property
    def name(self) -> str:
        return str(self.fof_id)

    def load_particles(self) -> Particles:
        particles = read_cutout(self.path, REDSHIFT)
        return particles if self.z_lens == REDSHIFT else replace(particles, redshift=self.z_lens)


class IllustrisExperiment(SmoothExperiment):
    """The same experiment, with the fetched haloes as its `analogues`.

    Parameters
    ----------
    project : its root holds the cutouts. Missing results are computed, since none are published.
    observing : the instrument, depth and redshifts.
    """

    paper_smoothing_factor = 1.0

    def __init__(self, project: Project, observing: ObservingConfig = DEFAULT_OBSERVING) -> None:
        super().__init__(copy(project), observing)
        self.project.may_compute = True
        redshifts = observing.z_source, observing.z_lens
        self.haloes = [
            PaperHalo(get_cutout_path(project.root, fof_id), fof_id, *redshifts)
            for fof_id in self.config.fof_ids
        ]
        self.scenes = _make_fittable_scenes(self)


def create_smooth_experiment(
    project: Project, observing: ObservingConfig = DEFAULT_OBSERVING
) -> SmoothExperiment:
    """Create the experiment of Part I's chapters and findings.

    Parameters
    ----------
    project : supplies the profile and the results.
    observing : the instrument, depth and redshifts.

    Returns
    -------
    An `IllustrisExperiment` if all ten haloes have been fetched, and else a `SmoothExperiment`.
    """
    if len(read_download_records(project.root)) == len(HALOES):
        return IllustrisExperiment(project, observing)
    experiment = SmoothExperiment(project, observing)
    if (observing.z_lens, observing.z_source) != (REDSHIFT, Z_SOURCE):
        experiment.scenes = _make_fittable_scenes(experiment)
    return experiment


def _make_fittable_scenes(experiment: SmoothExperiment) -> list[Scene]:
    """Return the projections whose rings can be fitted; `get_wording` counts the others."""
    observing = experiment.observing
    scenes = []
    for scene in experiment.make_scenes():
        with suppress(Refusal):
            lens = scene.deflector.build_lens(*experiment.project.load(scene.deflector.upstream))
            require_fittable_radius(lens)
            scenes.append(scene.ensure_multiple_images(lens))
    if len(scenes) < _MIN_PROJECTION_COUNT:
        raise InputError(
            f"Only {len(scenes)} projections of the haloes are lenses at `z_lens="
            f"{observing.z_lens:g}` and `z_source={observing.z_source:g}`; the minimum is "
            f"{_MIN_PROJECTION_COUNT}."
        )
    return scenes


def get_wording(experiment: SmoothExperiment) -> dict[str, str]:
    """Return the prose that depends on whether the haloes are analogues or fetched.

    Parameters
    ----------
    experiment : the result of `create_smooth_experiment`.

    Returns
    -------
    The nouns "galaxy" and "galaxies", and a "caveat" for a page's first paragraph.
    """
    is_fetched = isinstance(experiment, IllustrisExperiment)
    changes = ["the Illustris-1 haloes that you fetched"] if is_fetched else []
    if not (observing := experiment.observing).is_default:
        changes.append(
            f"{get_instrument(observing.instrument).name} at a peak signal-to-noise ratio of "
            f"{observing.peak_signal_to_noise:g}, with the lens at z = {observing.z_lens:g} and "
            f"the source at z = {observing.z_source:g}"
        )
    caveat = ""
    if changes:
        caveat = (
            f"This run used {', and '.join(changes)}. Its numbers, figures and verdicts follow "
            "from that, but the sentences that interpret them do not, and may not hold."
        )
    if skipped_count := len(AXES) * len(experiment.haloes) - len(experiment.scenes):
        caveat += f" Projections left out for want of a ring that can be fitted: {skipped_count}."
    galaxy, galaxies = ("galaxy", "galaxies") if is_fetched else ("analogue", "analogues")
    return {"galaxy": galaxy, "galaxies": galaxies, "caveat": caveat}
