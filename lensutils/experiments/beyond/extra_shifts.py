"""Both estimators under the shifts that the paper left out, on the lenses of its tables."""

from lensutils.experiments.filipp.posterior_evaluation import PredictionConfig
from lensutils.experiments.filipp.posterior_experiment import PosteriorExperiment
from lensutils.experiments.filipp.posterior_population import PopulationEstimates
from lensutils.mocks.surveys.hubble import POPULATION
from lensutils.mocks.surveys.imperfections import IMPERFECTION_SHIFTS, ImperfectHubble
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Task


def estimate_imperfect_populations(project: Project) -> dict[str, PopulationEstimates]:
    """Infer the population of Σ_sub with the first-round network, under each imperfection.

    Parameters
    ----------
    project : supplies the profile and the stored results.

    Returns
    -------
    The catalogues' estimates, for "none" and for each of `IMPERFECTION_SHIFTS`.
    """
    experiment = PosteriorExperiment(project)
    tasks = make_posterior_tasks(experiment)
    return {
        name: PopulationEstimates.from_predictions(result, experiment.config.target_count)
        for name, result in zip(tasks, project.load(list(tasks.values())))
    }


def make_posterior_tasks(experiment: PosteriorExperiment) -> dict[str, Task]:
    """Return the prediction task of "none" and of each imperfection."""
    simulator = ImperfectHubble(sigma_sub=POPULATION)
    tasks = {"none": experiment.make_prediction_task("none")}
    lens_count = tasks["none"].settings.lens_count
    for name in IMPERFECTION_SHIFTS:
        config = PredictionConfig(simulator.shifted(name), experiment.training, lens_count)
        tasks[name] = config.make_task(name)
    return tasks
