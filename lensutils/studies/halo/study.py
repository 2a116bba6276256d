"""Fits of the user's halo and of its elliptical controls, the smooth twin and the noise twin."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from lensutils.core.reporting import Report
from lensutils.core.settings import hash_settings
from lensutils.core.validation import (
    check_type,
    convert_boolean,
    convert_float,
    convert_positive,
    set_fields,
)
from lensutils.diagnostics.bias import Comparison
from lensutils.errors import InputError, Refusal
from lensutils.mocks.illustris import open_snapshot
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Lens
from lensutils.physics.mass_map import MassMap, circular_einstein_radius
from lensutils.studies.halo.biases import make_bias_task, restore_comparison
from lensutils.studies.halo.fits import FitConfig
from lensutils.studies.halo.fractions import make_fraction_task
from lensutils.studies.halo.haloes import Analogue, Cutout
from lensutils.studies.halo.observing import check_geometry
from lensutils.studies.halo.profiles import ProfileConfig
from lensutils.studies.halo.report import (
    HALO_KIND,
    LENS_KINDS,
    NOISE_TWIN,
    SMOOTH_TWIN,
    summarise_lens,
    summarise_study,
)
from lensutils.studies.halo.scenes import MAX_SOURCE_OFFSET, Deflector, Projection, Scene
from lensutils.studies.halo.screening import require_power_law_fit
from lensutils.studies.halo.twins import GEOMETRY, SmoothTwin
from lensutils.studies.halo.user_lenses import ConvergenceFile, MapTwin
from lensutils.workflow.tasks import Result, Task

MIN_EINSTEIN_RADIUS = 0.3  # arcsec; a smaller ring is no wider than the source
MAX_EINSTEIN_RADIUS = 5.0  # arcsec; a larger ring belongs to a group or a cluster
_MAX_DENSE_MESH_RADIUS = 2.0  # arcsec; above it the step grows, to limit the vertex count


@dataclass(frozen=True)
class HaloStudyResult:
    """The outcome of `HaloStudy.run`.

    Parameters
    ----------
    report : the values of summary.json.
    comparisons : each fit with its truth, by projection and then by "halo", "smooth_twin" or
        "noise_twin".
    """

    report: Report
    comparisons: dict[str, dict[str, Comparison]]


@dataclass(frozen=True)
class HaloStudy:
    """Blind fits of one halo's projections, each with a smooth twin and a noise twin.

    Parameters
    ----------
    scenes : the results of `create_scene`, by the projection's name.
    config : an entry of `PROFILE_CONFIGS`.
    z_lens, z_source : a map's redshifts; without `z_lens` it has no f_sub. The scene of a cutout
        holds its redshifts itself.
    particle_mass : for a map's noise twin, in Msun.
    smoothing : the Gaussian σ of those particles, in kpc.
    mask_centre : whether to exclude the middle of the ring from the fits.
    core : fixes the fitted core radius, in arcsec.
    """

    # The order of these fields enters `key`.
    scenes: Mapping[str, Scene]
    config: ProfileConfig
    z_lens: float | None = None
    z_source: float = GEOMETRY.z_source
    particle_mass: float | None = None
    smoothing: float = 0.0
    mask_centre: bool = True
    core: float | None = None

    def __post_init__(self) -> None:
        check_type("scenes", self.scenes, Mapping)
        if not self.scenes or not all(isinstance(scene, Scene) for scene in self.scenes.values()):
            raise InputError("`scenes` must map at least one name to a scene of `create_scene`.")
        check_type("config", self.config, ProfileConfig)
        units = {"z_lens": "", "particle_mass": "Msun", "smoothing": "kpc", "core": "arcsec"}
        for name, unit in units.items():
            if (value := getattr(self, name)) is not None:
                set_fields(self, **{name: convert_float(name, value, unit, low=0)})
        set_fields(self, z_source=convert_positive("z_source", self.z_source))
        set_fields(self, mask_centre=convert_boolean("mask_centre", self.mask_centre))
        is_map = isinstance(self._deflector, ConvergenceFile)
        if (self.particle_mass or self.smoothing) and not is_map:
            raise InputError("`particle_mass` and `smoothing` apply to a map, not to particles.")
        if self.smoothing and not self.particle_mass:
            raise InputError(f"`smoothing={self.smoothing:g}` needs `particle_mass`.")
        geometry = self.geometry
        if self.particle_mass and not geometry:
            raise InputError("`particle_mass` needs `z_lens`, to be converted to a convergence.")
        if geometry:
            check_geometry(geometry)

    @property
    def geometry(self) -> Geometry | None:
        """The redshifts and the cosmology, or None for a map without `z_lens`."""
        geometry, _ = self._geometry_and_notes
        return geometry

    @property
    def key(self) -> str:
        """A hash of the settings and of the input files' contents."""
        settings = [getattr(self, field.name) for field in fields(self) if field.name != "scenes"]
        return hash_settings([*self.scenes.items(), *settings])

    def run(self, get_results: Callable[[Sequence[Task]], list[Result]]) -> HaloStudyResult:
        """Fit every lens that can be fitted; raise `InputError` if no projection can.

        Parameters
        ----------
        get_results : a project's `compute` or `load`.

        Returns
        -------
        The report and the fits.
        """
        upstream = get_results(self._deflector.upstream)
        lenses: dict[str, dict[str, Report]] = {name: {} for name in self.scenes}
        configs: dict[tuple[str, str], FitConfig] = {}
        for name, scene in self.scenes.items():
            for kind in LENS_KINDS:
                try:
                    configs[name, kind] = self._configure_fit(scene, kind, upstream)
                    scene = configs[name, HALO_KIND].scene  # the twins have the halo's source
                except Refusal as refusal:
                    lenses[name][kind] = {"skipped": str(refusal)}
                    if kind == HALO_KIND:
                        break
        if not configs:
            raise InputError(next(iter(lenses.values()))[HALO_KIND]["skipped"])

        tasks_by_lens = {lens: self._make_tasks(config) for lens, config in configs.items()}
        tasks = [task for group in tasks_by_lens.values() for task in group]
        results = dict(zip((task.key for task in tasks), get_results(tasks), strict=True))
        comparisons: dict[str, dict[str, Comparison]] = {}
        geometry, assumptions = self._geometry_and_notes
        notes = list(assumptions)
        for (name, kind), config in configs.items():
            fit_result, *measurements = (results[task.key] for task in tasks_by_lens[name, kind])
            comparison = restore_comparison(config, fit_result, *upstream)
            comparisons.setdefault(name, {})[kind] = comparison
            lenses[name][kind] = summarise_lens(comparison, *measurements)
            offset = config.scene.max_source_offset
            if kind == HALO_KIND and offset != MAX_SOURCE_OFFSET:
                notes.append(
                    f"{name}: the caustic is small, so the source is within {offset:g}″ of its "
                    "centre."
                )
        psf = "your PSF" if scene.psf else "a model PSF, which is a stand-in"
        notes.append(f"The mocks are of {scene.instrument.name}, with {psf}.")
        report = summarise_study(lenses, geometry, notes, self.read_map())
        report["instrument"] = {
            "name": scene.instrument.name,
            "pixel_scale": scene.instrument.pixel_scale,
            "psf": scene.psf.name if scene.psf else None,
            "peak_signal_to_noise": scene.peak_signal_to_noise,
        }
        return HaloStudyResult(report, comparisons)

    def read_map(self) -> MassMap | None:
        """Return the convergence map, centred on the lens; None for a halo of particles."""
        deflector = self._deflector
        return deflector.read_map() if isinstance(deflector, ConvergenceFile) else None

    @property
    def _deflector(self) -> Deflector:
        """The first scene's deflector. All scenes have the same halo or map."""
        return next(iter(self.scenes.values())).deflector

    @cached_property
    def _geometry_and_notes(self) -> tuple[Geometry | None, list[str]]:
        """The geometry, and the assumptions that determined it."""
        if not isinstance(self._deflector, Projection):
            if self.z_lens is None:
                return None, ["Without the lens's redshift there is no f_sub."]
            notes = ["The map is taken to be the convergence for these redshifts."]
            if self.particle_mass:
                notes.append("The noise twin has particles of one mass and one smoothing length.")
            return Geometry(self.z_lens, self.z_source), notes
        halo = self._deflector.halo
        if not isinstance(halo, Cutout):
            assert isinstance(halo, Analogue)
            return Geometry(halo.z_lens, halo.z_source), []
        with (
            warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught,
            open_snapshot(halo.path, halo.z_lens) as snapshot,
        ):
            redshift = snapshot.redshift
        notes = [str(warning.message) for warning in caught]
        if not snapshot.length_unit.origin:
            notes.append(f"{halo.path.name} declares no length unit; assuming comoving kpc/h.")
        # The redshift of a z = 0 snapshot is stored with a rounding error.
        if halo.z_lens is None and not 1e-6 < redshift < halo.z_source:
            raise InputError(
                f"{halo.path.name} is a snapshot at z = {abs(redshift):.2f}, which cannot lens a "
                f"source at z = {halo.z_source:g}. Move it with `z_lens`."
            )
        if halo.z_lens is not None and abs(halo.z_lens - redshift) > 1e-3:
            notes.append(f"The snapshot at z = {redshift:.2f} is moved, at its physical size.")
        z_lens = redshift if halo.z_lens is None else halo.z_lens
        return Geometry(z_lens, halo.z_source, snapshot.cosmology), notes

    def _configure_fit(self, scene: Scene, kind: str, upstream: list[Result]) -> FitConfig:
        if kind != HALO_KIND:
            scene = replace(scene, deflector=self._make_twin(scene.deflector, kind))
        lens = scene.deflector.build_lens(*upstream)
        radius = require_fittable_radius(lens)
        config = FitConfig(
            scene.ensure_multiple_images(lens) if kind == HALO_KIND else scene,
            self.config.blind_budget,
            include_centre=not self.mask_centre,
            step=scene.convert_step(self.config.step * max(1, radius / _MAX_DENSE_MESH_RADIUS)),
            core=self.core,
        )
        if kind == HALO_KIND:
            require_power_law_fit(lens, config.simulate_observation(*upstream))
        return config

    def _make_twin(self, original: Any, kind: str) -> Deflector:
        if isinstance(original, Projection):
            return SmoothTwin(original, shot_noise=kind == NOISE_TWIN)
        if kind == SMOOTH_TWIN:
            return MapTwin(original)
        if not (self.particle_mass and self.geometry):
            raise InputError("A map has no particles, so its noise twin needs `particle_mass`.")
        mass = self.particle_mass / self.geometry.critical_density
        smoothing = self.smoothing / self.geometry.kpc_per_arcsec
        # Rounding keeps the task key independent of the CPU's last digits.
        return MapTwin(original, *np.round([mass, smoothing], 12))

    def _make_tasks(self, config: FitConfig) -> list[Task]:
        fraction_tasks = [make_fraction_task(config, self.geometry)] if self.geometry else []
        return [config.task, make_bias_task(config), *fraction_tasks]


def require_fittable_radius(lens: Lens) -> float:
    """Return the circular Einstein radius, or raise `InputError` if a mock cannot be fitted."""
    radius = circular_einstein_radius(lens)
    if not MIN_EINSTEIN_RADIUS <= radius <= MAX_EINSTEIN_RADIUS:
        raise InputError(
            f"The Einstein radius is {radius:.2f}″, and mocks are fitted from "
            f"{MIN_EINSTEIN_RADIUS:g}″ to {MAX_EINSTEIN_RADIUS:g}″. Check the redshifts, and a "
            "map's pixel scale and centre."
        )
    return radius
