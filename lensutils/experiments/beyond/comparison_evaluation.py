"""The stages that apply the explicit likelihood and the pixel network to the same HST mocks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.experiments.beyond.comparison_fit import fit_point_estimate, make_tidal_estimator
from lensutils.experiments.filipp.posterior_population import select_abundance
from lensutils.mocks.surveys.hubble import Hubble
from lensutils.mocks.surveys.simulator import LensSystem
from lensutils.physics.lens import Array, Lens, make_circle
from lensutils.physics.mass_map import circular_einstein_radius
from lensutils.studies.estimators.pixel_training import HubbleTraining
from lensutils.studies.halo.fractions import pack_log_likelihood
from lensutils.studies.halo.scenes import Deflector
from lensutils.workflow.tasks import Result, Stage, Task

_PURPOSE = "compared"  # labels the random streams


@dataclass(frozen=True)
class RescaledLens(Lens):
    """A lens's convergence, enlarged by `scale` and moved to (`x0`, `y0`).

    (`offset_x`, `offset_y`) is subtracted from its deflection, which translates the source plane.
    """

    lens: Lens
    scale: float
    x0: float
    y0: float
    offset_x: float
    offset_y: float

    @classmethod
    def from_lens(cls, lens: Lens, einstein_radius: float, x0: float, y0: float) -> "RescaledLens":
        """Rescale `lens` to `einstein_radius`, with its caustic centred behind (`x0`, `y0`)."""
        original_radius = circular_einstein_radius(lens)
        ring = make_circle(original_radius)
        offset_x, offset_y = np.mean(lens.deflection(ring.real, ring.imag), axis=1)
        return cls(lens, einstein_radius / original_radius, x0, y0, offset_x, offset_y)

    def deflection(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        alpha_x, alpha_y = self.lens.deflection(*self._to_lens_frame(x, y))
        return self.scale * (alpha_x - self.offset_x), self.scale * (alpha_y - self.offset_y)

    def convergence(self, x: ArrayLike, y: ArrayLike) -> Array:
        return self.lens.convergence(*self._to_lens_frame(x, y))

    def potential(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = self._to_lens_frame(x, y)
        return self.scale**2 * (self.lens.potential(x, y) - self.offset_x * x - self.offset_y * y)

    def _to_lens_frame(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        return np.subtract(x, self.x0) / self.scale, np.subtract(y, self.y0) / self.scale


@dataclass(frozen=True)
class CustomHostHubble(Hubble):
    """The same draws, with `host` replacing the power law at its Einstein radius and centre."""

    host: Lens = field(kw_only=True)

    def draw(self, rng: np.random.Generator) -> LensSystem:
        system = super().draw(rng)
        radius, x0, y0 = (system.truth[name] for name in ("einstein_radius", "x0", "y0"))
        return replace(system, host=RescaledLens.from_lens(self.host, radius, x0, y0))


@serialised_as("ComparisonBatch")
@dataclass(frozen=True)
class ComparisonBatch:
    """The lenses of `simulator` in `index_range`, each with its own of the `hosts` if any."""

    simulator: Hubble
    index_range: tuple[int, int]
    hosts: tuple[Deflector, ...] = ()

    @property
    def halo_tasks(self) -> tuple[Task, ...]:
        """One task for each host."""
        return tuple(task for host in self.hosts for task in host.upstream)

    def make_explicit_task(self, name: str, max_steps: int) -> Task:
        """Return the task of the explicit likelihood, labelled with the test case's `name`."""
        label = f"explicit likelihood on {name}, from {self.index_range[0]}"
        return Task(EXPLICIT_LIKELIHOOD, label, (self, max_steps), self.halo_tasks)

    def make_network_task(self, name: str, training: HubbleTraining) -> Task:
        """Return the task of the network of `training`, labelled with the test case's `name`."""
        label = f"pixel network on {name}, from {self.index_range[0]}"
        return Task(PIXEL_NETWORK, label, (self, training), (*self.halo_tasks, *training.tasks))

    def simulate_images(self, *results: Result) -> Iterator[np.ndarray]:
        """Yield each lens's image, given the results of `halo_tasks`."""
        settings = {
            item.name: getattr(self.simulator, item.name) for item in fields(self.simulator)
        }
        for offset, index in enumerate(range(*self.index_range)):
            simulator = self.simulator
            if self.hosts:
                host = self.hosts[offset].build_lens(results[offset])
                simulator = CustomHostHubble(**settings, host=host)
            yield simulator.simulate([index], purpose=_PURPOSE)["images"][0]


def _run_explicit(settings: tuple[ComparisonBatch, int], *results: Result) -> dict[str, Any]:
    batch, max_steps = settings
    rows = []
    for index, image in zip(range(*batch.index_range), batch.simulate_images(*results)):
        fit = fit_point_estimate(image, max_steps)
        power = make_tidal_estimator(fit, make_rng(index, _PURPOSE, "likelihood"))
        curve = pack_log_likelihood(power.compute_likelihood(power.source.data).full_log_likelihood)
        rows.append([curve, power.reduced_chi2, fit.parameters["slope"], fit.parameters["core"]])
    names = "log_likelihood", "reduced_chi2", "slope", "core"
    return {name: np.array(column, np.float32) for name, column in zip(names, zip(*rows))}


def _run_network(
    settings: tuple[ComparisonBatch, HubbleTraining], *results: Result
) -> dict[str, Any]:
    batch, training = settings
    images = np.array(list(batch.simulate_images(*results)))
    posteriors = training.restore(*results[len(batch.halo_tasks) :])(images)
    return dict(zip(("mean", "sigma", "coefficients"), select_abundance(vars(posteriors))))


def _check_image(settings: tuple[ComparisonBatch, Any], _: Result, *results: Result) -> Array:
    image = next(settings[0].simulate_images(*results)).astype(float)
    return np.log([image.sum(), np.square(np.diff(image)).sum()])


def _check_explicit_method() -> Array:
    """Return one mock's fitted slope, reduced χ² and median f_sub, scaled to the tolerance."""
    (image,) = Hubble(members=(0,)).simulate([4], seed=3)["images"]
    fit = fit_point_estimate(image, max_steps=2)
    power = make_tidal_estimator(fit, np.random.default_rng(0))
    median = power.compute_likelihood(power.source.data).limit(0.5)
    return np.array([10 * fit.parameters["slope"], np.log(power.reduced_chi2), np.log(median) / 4])


EXPLICIT_LIKELIHOOD = Stage(
    "compared",
    version=2,
    compute=_run_explicit,
    regression_check=_check_image,
    tolerance=0.05,
    cpu_seconds=30,
    algorithm_check=_check_explicit_method,
)
PIXEL_NETWORK = Stage(
    "compared-network",
    version=1,
    compute=_run_network,
    regression_check=_check_image,
    tolerance=0.01,
    cpu_seconds=1,
)
