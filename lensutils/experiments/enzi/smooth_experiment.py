"""The lenses of Part I at each profile, and every smooth fit of them."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.diagnostics.bias import Comparison
from lensutils.diagnostics.profiles import fit_power_law
from lensutils.errors import InputError
from lensutils.mocks.hst import Mock
from lensutils.mocks.table1 import HALOES
from lensutils.modelling.masks import make_arc_mask
from lensutils.modelling.posterior import Posterior
from lensutils.physics.lens import Lens
from lensutils.physics.mass_map import circular_einstein_radius
from lensutils.studies.halo.biases import BiasTable, make_bias_task, restore_comparison
from lensutils.studies.halo.fits import FitConfig
from lensutils.studies.halo.haloes import AXES, Analogue, Halo, make_halo_task
from lensutils.studies.halo.observing import DEFAULT_OBSERVING, ObservingConfig
from lensutils.studies.halo.profiles import PROFILE_CONFIGS
from lensutils.studies.halo.scenes import SOURCE_KINDS, Deflector, Projection, RandomPowerLaw, Scene
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Stage, Task

# The morphology cut, fixed before this sample was drawn. A lens with more of its light than this
# inside half of its Einstein radius has a radial arc, or a central image that rivals the others.
MAX_CENTRAL_LIGHT = 0.05
_COARSE_VERTEX_COUNT = 400  # in the runs that evaluate the mesh's evidence most often
_SOFTENING_RANGE = 0.15, 1.05  # of the factors, which give cores of about 0.15″ to 0.5″


def make_mock_task(scene: Scene) -> Task:
    """Return the task that measures a scene's lens and image, without a fit."""
    return Task(MOCK, f"mock {scene.name}", scene, scene.deflector.upstream)


class SmoothExperiment:
    """The lenses of Part I and the settings of their fits; the `load_*` methods give the results.

    Parameters
    ----------
    project : supplies the profile and the results.
    observing : the instrument, depth and redshifts. Any but the default's results are computed.
    """

    paper_smoothing_factor = 4.0  # gives the analogues about the paper's shortest smoothing length

    def __init__(self, project: Project, observing: ObservingConfig = DEFAULT_OBSERVING) -> None:
        if not observing.is_default:
            project = copy(project)
            project.may_compute = True
        self.project = project
        self.observing = observing
        self.config = PROFILE_CONFIGS[project.profile]
        self.coarse_vertex_count = None if project.profile == "paper" else _COARSE_VERTEX_COUNT
        factors = np.linspace(*_SOFTENING_RANGE, len(HALOES)).round(2)
        softening = dict(
            zip(HALOES, make_rng(0, "haloes", "softening").permutation(factors).tolist())
        )
        settings = 0, self.config.thinning, observing.z_source, observing.z_lens
        self.haloes: list[Halo] = [
            Analogue(fof_id, *settings, softening[fof_id]) for fof_id in self.config.fof_ids
        ]
        self.scenes = self.make_scenes()

    @cached_property
    def halo_results(self) -> list[Result]:
        """The maps and particle statistics of each of `haloes`."""
        return self.project.load([make_halo_task(halo) for halo in self.haloes])

    @cached_property
    def mocks(self) -> dict[Scene, Result]:
        """The result of `make_mock_task` for every projection."""
        results = self.project.load([make_mock_task(scene) for scene in self.scenes])
        return dict(zip(self.scenes, results, strict=True))

    @cached_property
    def ranked_scenes(self) -> list[Scene]:
        """The projections in descending order of their central light."""
        return sorted(self.scenes, key=lambda scene: -self.mocks[scene]["central_light"])

    @cached_property
    def dropped_scenes(self) -> list[Scene]:
        """The projections that fail the morphology cut, the worst first."""
        return [s for s in self.ranked_scenes if self.mocks[s]["central_light"] > MAX_CENTRAL_LIGHT]

    @cached_property
    def analogues(self) -> list[FitConfig]:
        """Blind fits of the projections that are not dropped."""
        scenes = [scene for scene in self.scenes if scene not in self.dropped_scenes]
        if len(scenes) < 2:
            raise InputError(
                f"Only {len(scenes)} of {len(self.scenes)} projections pass the morphology cut, "
                "because their rings are small beside their cores. Raise `z_source`."
            )
        return list(map(self._make_blind_fit, scenes))

    @cached_property
    def controls(self) -> list[FitConfig]:
        """Blind fits of power laws without cores, the same number for each kind of source."""
        indices = range(len(SOURCE_KINDS) * self.config.control_count)
        return [self._make_blind_fit(self._make_control_scene(index)) for index in indices]

    @cached_property
    def subset(self) -> list[FitConfig]:
        """The `analogues` with the fewest fitted pixels, at most one for each halo."""
        smallest_by_halo: dict[str, FitConfig] = {}
        for fit in sorted(self.analogues, key=lambda fit: self.mocks[fit.scene]["pixels"]):
            smallest_by_halo.setdefault(fit.halo_name, fit)
        return list(smallest_by_halo.values())[: self.config.subset_size]

    @property
    def coreless_fits(self) -> list[FitConfig]:
        """The `analogues` refitted with the core fixed at zero."""
        return self.make_variants(self.analogues, core=0.0)

    @property
    def central_image_fits(self) -> list[FitConfig]:
        """Blind fits of the projections with the most central light, including that light."""
        scenes = self.ranked_scenes[: self.config.subset_size]
        return [self._make_blind_fit(scene, include_centre=True) for scene in scenes]

    def make_scenes(self) -> list[Scene]:
        """Return every projection of `haloes`. Each halo lenses each kind of source once."""
        return [
            self._make_scene(halo.name + axis, Projection(halo, axis), halo_index + axis_index)
            for halo_index, halo in enumerate(self.haloes)
            for axis_index, axis in enumerate(AXES)
        ]

    def make_variants(self, fits: list[FitConfig], **changes: Any) -> list[FitConfig]:
        """Configure short fits that start from others.

        Parameters
        ----------
        fits, changes : the parent fits, and new values for fields of `FitConfig`.

        Returns
        -------
        One variant of each fit.
        """
        return [fit.make_variant(self.config.variant_budget, **changes) for fit in fits]

    def make_cored_controls(self, true_core: float, **changes: Any) -> list[FitConfig]:
        """Configure short blind fits of the first few controls, each given a core.

        Parameters
        ----------
        true_core, changes : the core radius in arcsec, and new values for fields of `FitConfig`.

        Returns
        -------
        Half as many fits as `subset` has.
        """
        indices = range(self.config.subset_size // 2)
        scenes = [self._make_control_scene(index, true_core) for index in indices]
        budget = self.config.variant_budget
        return [self._make_blind_fit(scene, budget=budget, **changes) for scene in scenes]

    def load_mock(self, scene: Scene) -> tuple[Lens, Mock]:
        """Render a scene from its stored inputs.

        Parameters
        ----------
        scene : such as one of `scenes`.

        Returns
        -------
        The true lens and its image.
        """
        return scene.simulate_mock(*self.project.load(scene.deflector.upstream))

    def load_comparison(self, fit: FitConfig) -> Comparison:
        """Restore a fit and its truth.

        Parameters
        ----------
        fit : such as one of `analogues`.

        Returns
        -------
        The comparison of the two.
        """
        return restore_comparison(fit, *self.project.load(fit.input_tasks))

    def load_posterior(self, fit: FitConfig) -> Posterior:
        """Restore a fit's samples, without rendering its image.

        Parameters
        ----------
        fit : such as one of `analogues`.

        Returns
        -------
        The posterior.
        """
        return fit.restore_posterior(*self.project.load([fit.task]))

    def load_biases(self, fits: list[FitConfig]) -> BiasTable:
        """Load how each fit differs from its truth.

        Parameters
        ----------
        fits : such as `analogues`.

        Returns
        -------
        A table with one row for each fit.
        """
        return BiasTable(fits, self.project.load([make_bias_task(fit) for fit in fits]))

    def _make_blind_fit(self, scene: Scene, **changes: Any) -> FitConfig:
        step = scene.convert_step(self.config.step)
        return replace(FitConfig(scene, self.config.blind_budget, step=step), **changes)

    def _make_control_scene(self, index: int, core: float = 0.0) -> Scene:
        return self._make_scene(f"control {index}", RandomPowerLaw(index, core), index)

    def _make_scene(self, name: str, deflector: Deflector, source_index: int) -> Scene:
        source_kind = SOURCE_KINDS[source_index % len(SOURCE_KINDS)]
        return replace(self.observing.make_scene(name, deflector), source_kind=source_kind)


def _measure_mock(scene: Scene, *upstream: Result) -> dict[str, Any]:
    lens, mock = scene.simulate_mock(*upstream)
    observation = mock.observation
    radius = circular_einstein_radius(lens)
    power_law = fit_power_law(lens, radius)
    is_central = np.hypot(*observation.grid) < radius / 2
    return {
        "einstein_radius": radius,
        "core": power_law.core,
        "slope": power_law.slope,
        "axis_ratio": power_law.axis_ratio,
        "central_light": mock.noise_free[is_central].sum() / mock.noise_free.sum(),
        "peak_signal_to_noise": (mock.noise_free / observation.sigma).max(),
        "pixels": make_arc_mask(observation, centre=False).sum(),
    }


def _check_mock(scene: Scene, _: Result, *upstream: Result) -> list[float]:
    measurements = _measure_mock(scene, *upstream)
    return [measurements[name] for name in ("einstein_radius", "core", "central_light")]


MOCK = Stage("mock", 2, _measure_mock, _check_mock, tolerance=1e-4, cpu_seconds=0.5)
