"""The evaluation of a profile's posterior estimators, with and without each shift."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from lensutils.core.validation import check_choice
from lensutils.experiments.filipp.posterior_blobs import (
    BLOB_AMPLITUDES,
    measure_blob_contrasts,
    select_blob_amplitude,
)
from lensutils.experiments.filipp.posterior_evaluation import PredictionConfig, RefinementConfig
from lensutils.experiments.filipp.posterior_population import (
    PopulationEstimates,
    make_hierarchy,
    select_abundance,
)
from lensutils.mocks.galaxy_sets.library import GalaxySource, resolve_galaxy_source
from lensutils.mocks.surveys.hubble import PARAMETERS, POPULATION, TABLE_4, Hubble
from lensutils.neural.hierarchy import Hierarchy
from lensutils.neural.posterior import PosteriorEstimator
from lensutils.neural.training import TrainingConfig
from lensutils.studies.estimators.galaxy_groups import GroupingConfig
from lensutils.studies.estimators.pixel_training import PIXEL_TRAININGS, HubbleTraining
from lensutils.studies.estimators.posterior_training import POSTERIOR_TRAININGS
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Task

# "split" trains on the second group of galaxies, and takes its targets from the first.
TEST_CASES = {name: shift.title for name, shift in TABLE_4.items()} | {"split": "AstroCLIP split"}
EXTRA_TEST_CASES = {
    "hubble": "Real Hubble galaxies",
    "split_control": "Targets from the training group",
}
_TRAININGS: dict[str, Mapping[str, HubbleTraining]] = {
    "pixels": PIXEL_TRAININGS,
    "residual": POSTERIOR_TRAININGS,
}


@dataclass(frozen=True)
class PosteriorConfig:
    """The sizes of a profile's evaluations. The defaults are those of `standard`."""

    round_config: TrainingConfig = TrainingConfig(epoch_count=2, batch_size=40, learning_rate=5e-4)
    draw_count: int = 400  # simulations in each sequential round
    target_count: int = 10  # lenses in each catalogue
    catalogue_count: int = 100
    held_out_count: int = 3000


POSTERIOR_CONFIGS = {
    "quick": PosteriorConfig(
        TrainingConfig(epoch_count=1, batch_size=16),
        draw_count=20,
        target_count=2,
        catalogue_count=4,
        held_out_count=50,
    ),
    "standard": PosteriorConfig(),
    "paper": PosteriorConfig(
        TrainingConfig(epoch_count=15, batch_size=256, learning_rate=1e-4), draw_count=500_000
    ),
}


class PosteriorExperiment:
    """The posterior estimator's test cases. With other than the default inputs, they are computed.

    Parameters
    ----------
    project : the profile and its stored results.
    galaxies : the name or path of the training sources.
    spirals : the name or path of the sources of the "spirals" shift.
    embeddings : a .npy file with one row for each of the `galaxies`, by which they are split.
    network : "pixels", or "residual" for the network that reads the residual of a smooth fit.
    """

    def __init__(
        self,
        project: Project,
        galaxies: GalaxySource = "ellipticals",
        spirals: str | Path = "spirals",
        embeddings: str | Path | None = None,
        network: str = "pixels",
    ) -> None:
        check_choice("network", network, _TRAININGS)
        self.config = POSTERIOR_CONFIGS[project.profile]
        galaxies = resolve_galaxy_source(galaxies)
        self.simulator = Hubble(galaxies=galaxies, other_galaxies=resolve_galaxy_source(spirals))
        self.training = _TRAININGS[network][project.profile].with_simulator(
            Hubble(galaxies=galaxies)
        )
        self._grouping = GroupingConfig(galaxies, Path(embeddings) if embeddings else None)
        has_user_inputs = embeddings or self.simulator != Hubble()
        self._load = project.compute if has_user_inputs else project.load

    @cached_property
    def groups(self) -> Result:
        """Whether each galaxy is in the `first` group, and its relative `size`."""
        return self._load([self._grouping.task])[0]

    @cached_property
    def blob_amplitude(self) -> float:
        """The amplitude of the "blobs" shift in its test case, chosen by the blobs' visibility."""
        return select_blob_amplitude(measure_blob_contrasts(self.simulator))

    def load_estimator(self) -> PosteriorEstimator:
        """Return the first-round estimator."""
        return self.training.restore(*self._load(self.training.tasks))

    def load_held_out(self) -> Result:
        """Return the `mean`, `sigma` and `truth`, by parameter, of new lenses from the prior."""
        count = self.config.held_out_count
        config = PredictionConfig(self.training.simulator, self.training, count, len(PARAMETERS))
        return self._load([config.make_task("the prior")])[0]

    def load_predictions(self, name: str, size_factor: int = 1) -> Result:
        """Load the first-round posteriors of Σ_sub for all catalogues of a test case.

        Parameters
        ----------
        name, size_factor : the test case, and a factor on its number of catalogues.

        Returns
        -------
        Each lens's `mean`, `sigma` and `truth`, in one column, and any `coefficients`.
        """
        config = self.make_prediction_task(name, self._get_amplitude(name)).settings
        config = replace(config, lens_count=size_factor * config.lens_count)
        return self._load([config.make_task(name)])[0]

    def estimate_populations(self, names: Iterable[str]) -> dict[str, PopulationEstimates]:
        """Infer the population from independent catalogues, with the first-round network.

        Parameters
        ----------
        names : the test cases.

        Returns
        -------
        The estimates of each test case.
        """
        tasks = {name: self.make_prediction_task(name, self._get_amplitude(name)) for name in names}
        return dict(zip(tasks, self._load_estimates(list(tasks.values()))))

    def estimate_blob_populations(self) -> dict[float, PopulationEstimates]:
        """Return the estimates for several ratios of the blobs' flux to the galaxy's."""
        flux_ratios = [self.simulator.shifted("blobs", a).blob_share for a in BLOB_AMPLITUDES]
        tasks = [self.make_prediction_task("blobs", amplitude) for amplitude in BLOB_AMPLITUDES]
        return dict(zip(flux_ratios, self._load_estimates(tasks)))

    def load_targets(self) -> dict[str, Result]:
        """Return each test case's `truth`, and `mean` and `sigma` by target, round, parameter."""
        tasks = [task for name in TEST_CASES for task in self.make_refinement_tasks(name)]
        results = iter(self._load(tasks))
        cases = {name: list(islice(results, self.config.target_count)) for name in TEST_CASES}
        return {
            name: {key: np.array([target[key] for target in targets]) for key in targets[0]}
            for name, targets in cases.items()
        }

    def load_hierarchies(self) -> dict[str, Hierarchy]:
        """Return the population posterior of each case's first catalogue, after the last round."""
        hierarchies = {}
        for name, targets in self.load_targets().items():
            last_round = {key: values[:, -1] for key, values in targets.items()}
            hierarchies[name] = make_hierarchy(*select_abundance(last_round))
        return hierarchies

    def make_prediction_task(self, name: str, amplitude: float = 1.0) -> Task:
        """Describe the first-round prediction for all catalogues of a test case.

        Parameters
        ----------
        name, amplitude : the test case, and the fraction of its shift that is applied.

        Returns
        -------
        The task that `estimate_populations` loads.
        """
        simulator, training = self.make_test_case(name, amplitude)
        lens_count = self.config.target_count * self.config.catalogue_count
        return PredictionConfig(simulator, training, lens_count).make_task(name)

    def make_refinement_tasks(self, name: str) -> list[Task]:
        """Describe the sequential rounds of a test case.

        Parameters
        ----------
        name : the test case.

        Returns
        -------
        One task for each target.
        """
        simulator, training = self.make_test_case(name, self._get_amplitude(name))
        rounds = self.config.draw_count, self.config.round_config
        return [
            RefinementConfig(simulator, training, index, *rounds).make_task(name)
            for index in range(self.config.target_count)
        ]

    def make_test_case(self, name: str, amplitude: float = 1.0) -> tuple[Hubble, HubbleTraining]:
        """Look up the settings of a test case.

        Parameters
        ----------
        name, amplitude : the test case, and the fraction of its shift that is applied.

        Returns
        -------
        The simulator of its targets, and the training of the network that is applied to them.
        """
        simulator = replace(self.simulator, sigma_sub=POPULATION)
        if not name.startswith("split"):
            return simulator.shifted(name, amplitude), self.training
        members = self._select_group(is_first=name == "split")
        return replace(simulator, members=members), self._second_group_training

    @cached_property
    def _second_group_training(self) -> HubbleTraining:
        return self.training.with_members(self._select_group(is_first=False))

    def _get_amplitude(self, name: str) -> float:
        return self.blob_amplitude if name == "blobs" else 1.0

    def _select_group(self, is_first: bool) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.groups["first"] == is_first).tolist())

    def _load_estimates(self, tasks: list[Task]) -> list[PopulationEstimates]:
        size = self.config.target_count
        return [PopulationEstimates.from_predictions(result, size) for result in self._load(tasks)]
