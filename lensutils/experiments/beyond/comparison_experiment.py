"""The test cases on which our two methods are compared, and their estimates of Σ_sub."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.diagnostics.resampling import Estimate, bootstrap_interval
from lensutils.experiments.beyond.comparison_evaluation import ComparisonBatch
from lensutils.experiments.beyond.comparison_population import compute_f_sub_per_sigma_sub
from lensutils.experiments.filipp.posterior_experiment import PosteriorExperiment
from lensutils.experiments.filipp.posterior_population import make_hierarchy
from lensutils.mocks.surveys.distributions import Normal
from lensutils.mocks.surveys.hubble import POPULATION
from lensutils.modelling.substructure.likelihood import EXTENDED_GRID
from lensutils.physics.lens import Array
from lensutils.studies.halo.haloes import AXES, Analogue
from lensutils.studies.halo.profiles import PROFILE_CONFIGS
from lensutils.studies.halo.scenes import Deflector, Projection
from lensutils.studies.halo.twins import SmoothTwin
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Task

METHODS = {"explicit": "Explicit likelihood", "network": "Pixel network"}
SIGMA_SUB_GRID = np.linspace(0, 4.9e-3, 197)  # kpc⁻², up to f_sub = 0.1
CATALOGUE_SIZE = 10  # as in Filipp et al.
MAX_REDUCED_CHI2 = 5.0  # beyond what subhaloes explain; set post hoc, after seeing a failed fit
_BATCH_SIZE = 10
_CATALOGUE_COUNT = 100


@dataclass(frozen=True)
class ComparisonCase:
    """Lenses with one `sigma_sub`, one `shift` of the simulator, and optionally other `hosts`."""

    title: str
    sigma_sub: float = POPULATION.mean
    shift: str = "none"
    hosts: str = ""
    relative_size: float = 1.0


COMPARISON_CASES = {
    "empty": ComparisonCase("No subhaloes", sigma_sub=0.0, relative_size=1.5),
    "none": ComparisonCase("No shift", relative_size=2.0),
    "double": ComparisonCase("Twice the subhaloes", sigma_sub=2 * POPULATION.mean),
    "spirals": ComparisonCase("Spiral sources", shift="spirals"),
    "blobs": ComparisonCase("Blobs on the sources", shift="blobs"),
    "twins": ComparisonCase("Elliptical controls as lenses", hosts="twins"),
    "analogues": ComparisonCase("Analogues as lenses", hosts="analogues"),
}


@dataclass(frozen=True)
class ComparisonConfig:
    """A profile's sizes. A case has `lens_count` times its `relative_size` lenses."""

    lens_count: int = 20
    max_steps: int = 8


_CONFIGS = {
    "quick": ComparisonConfig(lens_count=1, max_steps=2),
    "standard": ComparisonConfig(),
    "paper": ComparisonConfig(lens_count=600),
}


@dataclass(frozen=True, eq=False)
class SigmaSubLikelihoods:
    """The likelihoods of lenses that share one Σ_sub.

    Parameters
    ----------
    log_likelihood : one row for each lens, on 197 values of Σ_sub from 0 to 0.0049 kpc⁻².
    """

    log_likelihood: Array

    @classmethod
    def from_f_sub(cls, log_likelihood: Array) -> "SigmaSubLikelihoods":
        """Convert the explicit method's output.

        Parameters
        ----------
        log_likelihood : one row for each lens, on `EXTENDED_GRID`.

        Returns
        -------
        The same likelihoods, as functions of Σ_sub.
        """
        f_sub = SIGMA_SUB_GRID * compute_f_sub_per_sigma_sub()
        return cls(np.array([np.interp(f_sub, EXTENDED_GRID, row) for row in log_likelihood]))

    @classmethod
    def from_posteriors(
        cls, mean: Array, sigma: Array, coefficients: Array | None = None
    ) -> "SigmaSubLikelihoods":
        """Convert the network's output by eq. 9 of Filipp et al., with no population scatter.

        Parameters
        ----------
        mean, sigma : each lens's posterior mean and standard deviation of Σ_sub, in kpc⁻².
        coefficients : from `AbundanceCalibration`. Without them, the posteriors are Gaussian.

        Returns
        -------
        The posteriors divided by the training prior.
        """
        columns = [values[:, None] for values in (mean, sigma, coefficients) if values is not None]
        hierarchies = map(make_hierarchy, *columns)
        return cls(np.array([lens.log_likelihood(SIGMA_SUB_GRID, 1e-7) for lens in hierarchies]))

    @property
    def estimate(self) -> Estimate:
        """The joint maximum, with its 95% likelihood-ratio interval, in kpc⁻²."""
        joint = self.log_likelihood.sum(axis=0)
        allowed = SIGMA_SUB_GRID[joint > joint.max() - 1.96**2 / 2]
        return Estimate(_find_joint_maximum(self.log_likelihood), allowed[0], allowed[-1])

    @property
    def scatter(self) -> float:
        """The standard deviation of the estimates of `draw_catalogues`, in kpc⁻²."""
        return float(SIGMA_SUB_GRID[self.draw_catalogues().argmax(axis=1)].std())

    def draw_catalogues(self) -> Array:
        """Return the joint log likelihoods of 100 catalogues of ten, the same for any method."""
        lens_count = len(self.log_likelihood)
        probabilities = np.full(lens_count, 1 / lens_count)
        rng = np.random.default_rng(0)
        return (
            rng.multinomial(CATALOGUE_SIZE, probabilities, _CATALOGUE_COUNT) @ self.log_likelihood
        )


class ComparisonExperiment:
    """Both methods on `COMPARISON_CASES`. A lens has the same draws in all, so tests are paired.

    Parameters
    ----------
    project : supplies the profile and the stored results.
    """

    def __init__(self, project: Project) -> None:
        self.project = project
        self.config = _CONFIGS[project.profile]
        self.posteriors = PosteriorExperiment(project)
        profile = PROFILE_CONFIGS[project.profile]
        haloes = [Analogue(fof_id, thinning=profile.thinning) for fof_id in profile.fof_ids]
        analogues = [Projection(halo, axis) for halo in haloes for axis in AXES]
        self._hosts: dict[str, list[Deflector]] = {
            "analogues": [*analogues],
            "twins": [*map(SmoothTwin, analogues)],
        }
        self._batches = {name: self._make_batches(name) for name in COMPARISON_CASES}

    @property
    def tasks(self) -> list[Task]:
        """One task for each method, for each batch of each case."""
        return [
            task
            for case in self._batches
            for method in METHODS
            for task in self._make_tasks(case, method)
        ]

    @cached_property
    def results(self) -> dict[str, Result]:
        """The stored arrays of both methods for each case, with one lens per row."""
        loaded = dict(zip((task.key for task in self.tasks), self.project.load(self.tasks)))
        results: dict[str, Result] = {case: {} for case in self._batches}
        for case, method in product(results, METHODS):
            parts = [loaded[task.key] for task in self._make_tasks(case, method)]
            results[case] |= {
                key: np.concatenate([part[key] for part in parts]) for key in parts[0]
            }
        return results

    def simulate_first_image(self, case: str) -> np.ndarray:
        """Simulate a case's first lens.

        Parameters
        ----------
        case : a key of `COMPARISON_CASES`.

        Returns
        -------
        The image, in electrons.
        """
        batch = self._batches[case][0]
        return next(batch.simulate_images(*self.project.load(batch.halo_tasks[:1])))

    def load_likelihoods(self, case: str, method: str) -> SigmaSubLikelihoods:
        """Load one method's output for a case.

        Parameters
        ----------
        case, method : keys of `COMPARISON_CASES` and `METHODS`.

        Returns
        -------
        Each lens's likelihood of Σ_sub.
        """
        result = self.results[case]
        if method == "explicit":
            return SigmaSubLikelihoods.from_f_sub(result["log_likelihood"])
        return SigmaSubLikelihoods.from_posteriors(
            result["mean"], result["sigma"], result.get("coefficients")
        )

    def estimate_sigma_sub(
        self, case: str, method: str, mask: np.ndarray | None = None
    ) -> Estimate:
        """Estimate Σ_sub from a case's lenses together.

        Parameters
        ----------
        case, method : keys of `COMPARISON_CASES` and `METHODS`.
        mask : true for the lenses to use; by default all.

        Returns
        -------
        The joint maximum and its bootstrap interval, in kpc⁻².
        """
        curves = self.load_likelihoods(case, method).log_likelihood
        rows = slice(None) if mask is None else mask
        groups = np.array(self._label_groups(case, len(curves)))[rows].tolist()
        return bootstrap_interval(_find_joint_maximum, curves[rows], groups)

    def estimate_change(self, case: str, method: str) -> Estimate:
        """Estimate how much a case moves Σ_sub from that of the same lenses with no shift.

        Parameters
        ----------
        case, method : keys of `COMPARISON_CASES` and `METHODS`.

        Returns
        -------
        The difference and its paired bootstrap interval, in kpc⁻².
        """

        def compute_change(pairs: Array) -> float:
            shifted, unshifted = map(_find_joint_maximum, pairs.swapaxes(0, 1))
            return shifted - unshifted

        pairs = _pair_lenses(*(self.load_likelihoods(name, method) for name in (case, "none")))
        return bootstrap_interval(compute_change, pairs, self._label_groups(case, len(pairs)))

    @cached_property
    def scatter_ratio(self) -> Estimate:
        """With no shift, the scatter of the explicit method's catalogues over the network's."""
        resolution = SIGMA_SUB_GRID[1]  # the grid's spacing

        def compute_ratio(pairs: Array) -> float:
            explicit, network = map(SigmaSubLikelihoods, pairs.swapaxes(0, 1))
            return max(explicit.scatter, resolution) / max(network.scatter, resolution)

        pairs = _pair_lenses(*(self.load_likelihoods("none", method) for method in METHODS))
        return bootstrap_interval(compute_ratio, pairs, self._label_groups("none", len(pairs)))

    def _make_batches(self, name: str) -> list[ComparisonBatch]:
        case = COMPARISON_CASES[name]
        simulator = replace(self.posteriors.simulator, sigma_sub=Normal(case.sigma_sub, 0))
        hosts = self._hosts.get(case.hosts)
        lens_count = int(self.config.lens_count * case.relative_size)
        return [
            ComparisonBatch(
                simulator.shifted(case.shift),
                index_range=(start, stop),
                hosts=tuple(hosts[n % len(hosts)] for n in range(start, stop)) if hosts else (),
            )
            for start, stop in split_ranges(lens_count, _BATCH_SIZE)
        ]

    def _make_tasks(self, case: str, method: str) -> list[Task]:
        batches = self._batches[case]
        if method == "explicit":
            return [batch.make_explicit_task(case, self.config.max_steps) for batch in batches]
        return [batch.make_network_task(case, self.posteriors.training) for batch in batches]

    def _label_groups(self, case: str, lens_count: int) -> list[str]:
        """Return bootstrap groups; the projections of one halo are not independent."""
        hosts = self._hosts.get(COMPARISON_CASES[case].hosts)
        return [str(n % len(hosts) // len(AXES) if hosts else n) for n in range(lens_count)]


def _find_joint_maximum(log_likelihood: Array) -> float:
    return SIGMA_SUB_GRID[log_likelihood.sum(axis=0).argmax()]


def _pair_lenses(first: SigmaSubLikelihoods, second: SigmaSubLikelihoods) -> Array:
    """Return shape (lenses, 2, grid), truncated to the lenses that both have."""
    return np.array(list(zip(first.log_likelihood, second.log_likelihood)))
