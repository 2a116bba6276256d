"""The cost of `paper`: each kind of work is sampled at its own settings, and multiplied up.

Part I's counts come from the stored `standard` run, which has the same lenses. The rest are those
of `paper`'s own tasks.
"""

import json
import sys
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np

from lensutils.experiments.beyond import AlarmExperiment, ComparisonExperiment, MitigationExperiment
from lensutils.experiments.beyond.extra_shifts import make_posterior_tasks
from lensutils.experiments.enzi import PaperExperiment, SmoothExperiment, SubhaloExperiment
from lensutils.experiments.filipp import (
    EXTRA_TEST_CASES,
    TEST_CASES,
    PosteriorExperiment,
    RatioExperiment,
)
from lensutils.experiments.filipp.posterior_evaluation import ROUND_COUNT
from lensutils.inference import Gaussian, run_abc
from lensutils.mocks.surveys import IMPERFECTION_SHIFTS, Hubble, Lsst
from lensutils.modelling.fit import PAPER_BUDGET, EvidenceFunction
from lensutils.modelling.mcmc import WALKER_COUNT, run_mcmc
from lensutils.modelling.substructure import make_enzi_population
from lensutils.modelling.substructure.accept_half import accept_half
from lensutils.neural import posterior, ratio
from lensutils.neural.training import apply_batched
from lensutils.studies.cutout_trials import TRIAL_COUNTS
from lensutils.studies.estimators.ratio_training import RatioTraining
from lensutils.studies.halo.twins import GEOMETRY
from lensutils.workflow import Project
from lensutils.workflow.tasks import collect_dependencies

ROOT = Path(__file__).parents[1]
RNG = np.random.default_rng(2027)
PAPER = Project("paper", ROOT)


def time_call(call, warm_up=True):
    if warm_up:
        call()
    start = time.process_time()
    jax.block_until_ready(call())
    return time.process_time() - start


def read_cpu_seconds(stage):
    paths = (ROOT / "results" / stage).glob("*.npz")
    return [json.loads(np.load(path)["__about__"].item())["cpu_seconds"] for path in paths]


def count_draws(budget):
    return sum(config.step_count * config.draw_count for config in (budget.first, budget.final))


def time_part_one():
    """Yield rows of (work, count, seconds for one), from three lenses of typical size."""
    standard = SmoothExperiment(Project("standard", ROOT))
    config = SmoothExperiment(PAPER).config
    ranked = sorted(standard.analogues, key=lambda fit: standard.mocks[fit.scene]["pixels"])
    timings = [time_draws(standard.load_comparison(fit).fit) for fit in ranked[4::8]]
    abc_seconds, mcmc_seconds, rejection_seconds = np.mean(timings, axis=0)
    paper = PaperExperiment(standard)
    abc_count = len([*paper.fits, *paper.controls])
    yield "ABC draws of the paper's method", abc_count * count_draws(PAPER_BUDGET), abc_seconds
    yield "MCMC draws", config.chain_steps * WALKER_COUNT, mcmc_seconds
    subhalo_config = SubhaloExperiment(SmoothExperiment(PAPER)).config
    draw_count = len(read_cpu_seconds("rule")) * subhalo_config.draw_count
    yield "Draws of the f_sub rule", draw_count, rejection_seconds
    factor = subhalo_config.trial_count / SubhaloExperiment(standard).config.trial_count
    trial_seconds = read_cpu_seconds("trials")
    yield "Trials of f_sub, in twenties", factor * len(trial_seconds), np.mean(trial_seconds)


@np.errstate(invalid="ignore")  # so short a chain has no autocorrelation time
def time_draws(fit):
    """Return the seconds for one draw of ABC, of MCMC and of the f_sub rule."""
    evidence = EvidenceFunction(fit.inversion, fit.model, fit.strength)
    config = replace(PAPER_BUDGET.final, step_count=1, draw_count=200, min_accepted=20)
    start = Gaussian.from_points(fit.points)
    population = make_enzi_population(fit, GEOMETRY)
    accept_half(fit, population, 5, RNG)
    return (
        time_call(lambda: run_abc(evidence, fit.model, config, RNG, start), False)
        / config.draw_count,
        time_call(lambda: run_mcmc(fit, 9, RNG), False) / (10 * WALKER_COUNT),
        time_call(lambda: accept_half(fit, population, 50, RNG), False) / 50,
    )


def collect_neural_tasks():
    ratios = RatioExperiment(PAPER)
    posteriors = PosteriorExperiment(PAPER)
    tasks = [ratios.held_out_task, ratios.tarp_task, *make_posterior_tasks(posteriors).values()]
    tasks += map(ratios.make_shift_task, Lsst.shifts | IMPERFECTION_SHIFTS)
    tasks += [task for name in TEST_CASES for task in posteriors.make_refinement_tasks(name)]
    tasks += map(posteriors.make_prediction_task, TEST_CASES | EXTRA_TEST_CASES)
    for experiment in MitigationExperiment, AlarmExperiment, ComparisonExperiment:
        tasks += experiment(PAPER).tasks
    return collect_dependencies(tasks)


def count_images(task):
    """Return how many images a task simulates, trains on and predicts from."""
    settings = task.settings
    match task.stage.name:
        case "compared":
            return {"compared": len(range(*settings[0].index_range))}
        case "lsst" | "hubble":
            return {task.stage.name: len(range(*settings.index_range))}
        case "epoch":
            training, _ = settings
            fraction = len(getattr(training, "members", ())) / 8000 or 1
            kind = "train nre" if isinstance(training, RatioTraining) else "train snpe"
            return {kind: fraction * training.image_count}
        case "ratio":
            return {"predict nre": settings.calibration_image_count}
        case "ratio-catalogues" | "ratio-tarp" | "ratio-held-out" | "remedy-sums":
            network_count = sum(isinstance(t, RatioTraining) for t in settings.trainings)
            return {"lsst": settings.lens_count, "predict nre": network_count * settings.lens_count}
        case "posterior-reading":
            return {"hubble": settings.lens_count, "predict snpe": settings.lens_count}
        case "posterior-target":  # each round trains on all rounds so far
            round_size = settings.round_config.epoch_count * settings.draw_count
            pass_count = round_size * ROUND_COUNT * (ROUND_COUNT + 1) / 2
            return {"hubble": ROUND_COUNT * settings.draw_count, "train snpe": pass_count}
        case "summaries":
            _, simulator, _, index_range = settings
            is_lsst = isinstance(simulator, Lsst)
            kinds = ("lsst", "predict nre") if is_lsst else ("hubble", "predict snpe")
            return dict.fromkeys(kinds, len(range(*index_range)))
    return {}


@cache
def get_image_count(kind):
    return sum(count_images(task).get(kind, 0) for task in collect_neural_tasks())


def time_simulations():
    yield "LSST images", get_image_count("lsst"), time_call(lambda: Lsst().simulate(1000)) / 1000
    yield "HST images", get_image_count("hubble"), time_call(lambda: Hubble().simulate(200)) / 200
    seconds = np.mean(read_cpu_seconds("compared")) / 10
    yield "Lenses read by both methods", get_image_count("compared"), seconds
    yield "Trials of `fit`", sum(TRIAL_COUNTS["paper"]), np.mean(read_cpu_seconds("cutout-trial"))


def time_ratio_network():
    training = RatioExperiment(PAPER).trainings[0]
    batch_size = training.config.batch_size
    data = ratio.make_examples(Lsst().simulate(batch_size), RNG)
    trainer = training.create_trainer(training.create_network(RNG), (data,))
    seconds = time_call(lambda: trainer.run_epoch(RNG))
    yield "Ratio network, training passes", get_image_count("train nre"), seconds / batch_size
    predict = ratio.compute_raw_coefficients
    seconds = time_call(lambda: apply_batched(predict, trainer.network, data["images"]))
    yield "Ratio network, predictions", get_image_count("predict nre"), seconds / batch_size


def time_posterior_network():
    training = PosteriorExperiment(PAPER).training
    batch_size = training.config.batch_size
    lenses = Hubble().simulate(batch_size)
    inputs = posterior.preprocess_pixels(lenses["images"])
    data = posterior.make_examples(inputs, posterior.stack_parameters(lenses))
    trainer = training.create_trainer(training.create_network(RNG), (data,))
    seconds = time_call(lambda: trainer.run_epoch(RNG))
    yield "Posterior network, training passes", get_image_count("train snpe"), seconds / batch_size
    seconds = time_call(lambda: posterior.predict_posteriors(trainer.network, data["inputs"][:128]))
    yield "Posterior network, predictions", get_image_count("predict snpe"), seconds / 128


if __name__ == "__main__":
    print("| Work | How many | Each | Core-hours |\n|---|--:|--:|--:|")
    parts = {
        p.__name__.removeprefix("time_"): p
        for p in (time_part_one, time_simulations, time_ratio_network, time_posterior_network)
    }
    for part in sys.argv[1:] or parts:
        for name, count, seconds in parts[part]():
            hours = count * seconds / 3600
            print(f"| {name} | {count:,.0f} | {1e3 * seconds:,.2f} ms | {hours:,.1f} |")
