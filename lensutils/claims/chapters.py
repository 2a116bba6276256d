"""The findings of each chapter."""

from collections.abc import Callable

from lensutils.claims.repeats import attach_repeats
from lensutils.core.validation import check_choice
from lensutils.experiments import beyond, enzi, filipp
from lensutils.experiments.verdicts import Finding
from lensutils.workflow.project import Project


def _create_subhalo_experiment(project: Project) -> "enzi.SubhaloExperiment":
    return enzi.SubhaloExperiment(enzi.create_smooth_experiment(project))


# For each chapter, the function that evaluates its claims and the one that creates its argument.
_CHAPTERS: dict[str, tuple[Callable, Callable]] = {
    "enzi_mocks": (enzi.evaluate_mock_claims, enzi.create_smooth_experiment),
    "enzi_fits": (enzi.evaluate_fit_claims, enzi.create_smooth_experiment),
    "enzi_bias": (enzi.evaluate_bias_claims, enzi.create_smooth_experiment),
    "enzi_limits": (enzi.evaluate_limit_claims, _create_subhalo_experiment),
    "enzi_estimator": (enzi.evaluate_estimator_claims, _create_subhalo_experiment),
    "enzi_imitation": (enzi.evaluate_imitation_claims, _create_subhalo_experiment),
    "filipp_ratio_shifts": (filipp.evaluate_ratio_claims, filipp.RatioExperiment),
    "filipp_posterior_shifts": (filipp.evaluate_posterior_claims, filipp.PosteriorExperiment),
    "beyond_shifts": (beyond.evaluate_extra_shift_claims, lambda project: project),
    "beyond_alarm": (beyond.evaluate_alarm_claims, beyond.AlarmExperiment),
    "beyond_remedy": (beyond.evaluate_mitigation_claims, beyond.MitigationExperiment),
    "beyond_compared": (beyond.evaluate_comparison_claims, beyond.ComparisonExperiment),
    "beyond_forecast": (beyond.evaluate_forecast_claims, beyond.ForecastExperiment),
}


def evaluate_claims(project: Project, *chapters: str) -> list[Finding]:
    """Evaluate claims from the current seed's results alone.

    Parameters
    ----------
    project : the book.
    chapters : notebook names, such as "enzi_bias"; by default all that have findings.

    Returns
    -------
    One finding for each claim.
    """
    for chapter in chapters:
        check_choice("chapters", chapter, _CHAPTERS)
    evaluated = []
    for chapter in dict.fromkeys(chapters or _CHAPTERS):
        evaluate, create_experiment = _CHAPTERS[chapter]
        evaluated += evaluate(create_experiment(project))
    return evaluated


def findings(project: Project, *chapters: str) -> list[Finding]:
    """Evaluate claims as the book shows them: inconclusive where another seed disagrees.

    Parameters
    ----------
    project : the book.
    chapters : notebook names, such as "enzi_bias"; by default all that have findings.

    Returns
    -------
    One finding for each claim, with its recorded repeats in `seeds`.
    """
    return attach_repeats(evaluate_claims(project, *chapters), project)
