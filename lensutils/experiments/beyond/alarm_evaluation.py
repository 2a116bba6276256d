"""Stages that measure the out-of-distribution test's power and false positive rate."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.diagnostics.alarm import SIGNIFICANCE_LEVEL, Alarm
from lensutils.diagnostics.estimators.coverage import find_usable_lens_count
from lensutils.diagnostics.estimators.image_statistics import compute_image_statistics
from lensutils.experiments.filipp.posterior_population import make_hierarchy, select_abundance
from lensutils.mocks.surveys.hubble import POPULATION, Hubble
from lensutils.mocks.surveys.lsst import Lsst
from lensutils.mocks.surveys.simulator import Simulator
from lensutils.neural.posterior import PosteriorEstimator, to_network_input
from lensutils.neural.ratio import RatioEstimator, compute_raw_coefficients, crop_images
from lensutils.neural.training import apply_batched
from lensutils.physics.lens import Array
from lensutils.studies.estimators.pixel_training import HubbleTraining
from lensutils.studies.estimators.ratio_training import RatioTraining
from lensutils.workflow.tasks import Result, Stage, Task

NULL_CATALOGUE_SIZES = 1, 10, 50, 200
_MAX_NULL_CATALOGUES = 1000  # of each size
_POWER_CATALOGUE_COUNT = 400
_BATCH_PIXELS = 2**25


def compute_summaries(estimator: RatioEstimator | PosteriorEstimator, images: np.ndarray) -> Array:
    """Summarise images for `Alarm`.

    Parameters
    ----------
    estimator : a trained ratio estimator for LSST images, or posterior estimator for HST images.
    images : the lenses' images, in electrons.

    Returns
    -------
    A row for each lens: image statistics, any smooth fit's features, and the last hidden layer.
    """
    if isinstance(estimator, RatioEstimator):
        statistics = compute_image_statistics(images / Lsst().variance ** 0.5, arc_radius=16)
        embeddings = apply_batched(_embed_lsst, estimator.network, crop_images(images))
        return np.hstack([statistics, embeddings])
    inputs = estimator.preprocess(images)
    statistics = compute_image_statistics(images / Hubble().variance ** 0.5, arc_radius=64)
    fit_features = [inputs] if inputs.ndim == 2 else []
    embeddings = apply_batched(_embed_hubble, estimator.network, inputs)
    return np.hstack([statistics, *fit_features, embeddings])


def _embed_lsst(network: Any, crops: Any) -> Any:
    return compute_raw_coefficients(network.embed, crops)


def _embed_hubble(network: Any, inputs: Any) -> Any:
    return network.embed(to_network_input(network, inputs))


@serialised_as("Lenses", lens_count="count")
@dataclass(frozen=True)
class LensSet:
    """`lens_count` lenses of a simulator. Sets with another `purpose` are independent."""

    name: str
    simulator: Simulator
    purpose: str
    lens_count: int


@serialised_as("Watch", unshifted="quiet")
@dataclass(frozen=True)
class ShiftTestConfig:
    """An `Alarm` on one network, fitted to `reference` and run on the other sets of lenses."""

    training: RatioTraining | HubbleTraining
    reference: LensSet
    shifted: tuple[LensSet, ...]
    unshifted: tuple[LensSet, ...] = ()

    @property
    def task(self) -> Task:
        """The task that measures the test's power and false positive rate."""
        lens_sets = self.reference, *self.shifted, *self.unshifted
        batches = (task for lenses in lens_sets for task in self.make_summary_tasks(lenses))
        upstream = *self.training.tasks, *batches
        return Task(SHIFT_TEST, f"alarm on {self.reference.name}", self, upstream)

    def make_summary_tasks(self, lenses: LensSet) -> list[Task]:
        """Return one task for each batch of `lenses`."""
        batch_size = _BATCH_PIXELS // lenses.simulator.camera.pixel_count**2
        settings = self.training, lenses.simulator, lenses.purpose
        name = f"summaries of {lenses.name}"
        return [
            Task(SUMMARIES, name, (*settings, index_range), self.training.tasks)
            for index_range in split_ranges(lenses.lens_count, batch_size)
        ]


def make_catalogue_sizes(lens_count: int) -> np.ndarray:
    """Return sizes up to a quarter of `lens_count`; larger catalogues would overlap too much."""
    return np.unique(np.geomspace(1, lens_count // 4, 40).round().astype(int))


def _summarise_batch(settings: tuple, *network: Result) -> dict[str, Any]:
    training, simulator, purpose, index_range = settings
    lenses = simulator.simulate(range(*index_range), purpose=f"alarm {purpose}")
    truth = [lenses[name] for name in ("f_sub", "beta", "sigma_sub") if name in lenses]
    summaries = compute_summaries(training.restore(*network), lenses["images"])
    return {"summaries": summaries.astype(np.float32), "truth": np.transpose(truth)}


def _check_summaries(settings: tuple, _: Result, *network: Result) -> Array:
    training, simulator, purpose, *_index_range = settings
    summaries = _summarise_batch((training, simulator, purpose, (0, 5)), *network)["summaries"]
    # A median, since a failed smooth fit gives different values on every machine.
    return np.median(summaries.mean(axis=1))


def _run_shift_test(config: ShiftTestConfig, *upstream: Result) -> dict[str, Any]:
    batches = iter(upstream[len(config.training.tasks) :])

    def take_batches(lenses: LensSet) -> list[Array]:
        results = list(islice(batches, len(config.make_summary_tasks(lenses))))
        return [np.vstack([result[name] for result in results]) for name in ("summaries", "truth")]

    reference, truth = take_batches(config.reference)
    alarm = Alarm(reference, truth)
    arrays = {}
    for lenses in config.shifted:
        summaries, _ = take_batches(lenses)
        arrays[f"power/{lenses.name}"] = _estimate_power(alarm, summaries)
    # The naive control gets no parameters, and so expects the whole prior.
    alarms = {"quiet": alarm, "naive": Alarm(reference)} if config.unshifted else {}
    for lenses in config.unshifted:
        summaries, _ = take_batches(lenses)
        for prefix, test in alarms.items():
            arrays[f"{prefix}/{lenses.name}"] = _count_false_positives(test, summaries)
    return arrays


def _estimate_power(alarm: Alarm, summaries: Array) -> np.ndarray:
    """Return the fraction of random catalogues rejected, at each of `make_catalogue_sizes`."""
    features = alarm.compute_features(summaries)
    sizes = make_catalogue_sizes(len(features))
    starts = np.r_[0, sizes[:-1]]
    rng = make_rng(0, "alarm", "catalogues")
    catalogues = (
        rng.choice(len(features), sizes[-1], replace=False) for _ in range(_POWER_CATALOGUE_COUNT)
    )
    sums = np.cumsum([np.add.reduceat(features[indices], starts) for indices in catalogues], axis=1)
    p_values = [alarm.compute_p_values(sums[:, n] / size, size) for n, size in enumerate(sizes)]
    return np.mean(np.array(p_values) <= SIGNIFICANCE_LEVEL, axis=1)


def _count_false_positives(alarm: Alarm, summaries: Array) -> np.ndarray:
    """Return the numbers of rejected and of all disjoint catalogues, by `NULL_CATALOGUE_SIZES`."""
    features = alarm.compute_features(summaries)
    counts = []
    for size in NULL_CATALOGUE_SIZES:
        count = min(len(features) // size, _MAX_NULL_CATALOGUES)
        means = features[: count * size].reshape(count, size, features.shape[1]).mean(axis=1)
        counts.append([(alarm.compute_p_values(means, size) <= SIGNIFICANCE_LEVEL).sum(), count])
    return np.array(counts)


def _check_shift_test(config: ShiftTestConfig, result: Result, *network: Result) -> Array:
    settings = config.training, config.reference.simulator, "probe"
    flux = config.shifted[-1].simulator.simulate(1)["images"].sum(dtype=float)
    draws = make_rng(0, "alarm", "probe").normal(size=(420, 5))
    catalogue, simulations = np.split(draws, [20])
    truth, noise = np.hsplit(simulations, [1])
    p_value = Alarm(noise + truth, truth)(catalogue[:, 1:]).p_value
    return np.r_[_check_summaries(settings, result, *network), 10 * np.log(flux), p_value]


def _check_test_algorithm() -> Array:
    """Return the power and the false positive rates on Gaussian summaries."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(400, 1))
    alarm = Alarm(rng.normal(size=(400, 4)) + truth, truth)
    power = _estimate_power(alarm, rng.normal([0.7, 0, 0, 0], size=(40, 4)))
    rejected, total = _count_false_positives(alarm, rng.normal(size=(1000, 4))).T
    return np.r_[2 * power, 10 * rejected.sum() / total.sum()]


def _find_usable_lenses(_: None, predictions: Result) -> dict[str, Any]:
    """Find the catalogue size at which the posterior network's bias reaches 2σ."""
    lens_count = len(predictions["mean"])
    rng = make_rng(0, "usable", "catalogues")
    max_size = lens_count // 4

    def compute_levels(sizes: np.ndarray) -> Array:
        draws = [rng.choice(lens_count, max_size, replace=False) for _ in range(min(41, max_size))]
        levels = np.ones(sizes.size)
        for index, size in enumerate(sizes):
            catalogues = (draw[:size] for draw in draws)
            levels[index] = np.median([_find_level(predictions, rows) for rows in catalogues])
            if levels[index] > 0.95:  # larger catalogues cannot change the result
                break
        return levels

    return {"usable": find_usable_lens_count(compute_levels, max_size)}


def _find_level(predictions: Result, rows: np.ndarray | slice) -> float:
    """Return the credible level of the true population, given the lenses in `rows`."""
    columns = (values[rows] for values in select_abundance(predictions))
    return make_hierarchy(*columns).level(POPULATION.mean, POPULATION.sigma)


def _check_usable_lenses(_: None, __: Result, predictions: Result) -> float:
    return _find_level(predictions, slice(5))


def _check_usable_algorithm() -> float:
    """Return the usable catalogue size of an estimator with a known bias."""
    mean = np.random.default_rng(0).normal(POPULATION.mean + 7e-4, 3e-4, (40, 1))
    return _find_usable_lenses(None, {"mean": mean, "sigma": np.full_like(mean, 5e-4)})["usable"]


SUMMARIES = Stage(
    "summaries",
    version=1,
    compute=_summarise_batch,
    regression_check=_check_summaries,
    tolerance=0.02,
    cpu_seconds=20,
    intermediate=True,
)
SHIFT_TEST = Stage(
    "alarm",
    version=1,
    compute=_run_shift_test,
    regression_check=_check_shift_test,
    tolerance=0.02,
    cpu_seconds=25,
    algorithm_check=_check_test_algorithm,
)
USABLE_LENSES = Stage(
    "posterior-usable",
    version=1,
    compute=_find_usable_lenses,
    regression_check=_check_usable_lenses,
    tolerance=0.01,
    cpu_seconds=2,
    algorithm_check=_check_usable_algorithm,
)
