"""Findings on the shifts that the paper left out, and on mitigations of the estimator's bias."""

from typing import Any

import numpy as np

from lensutils.diagnostics.resampling import Estimate, wilson_interval
from lensutils.experiments.beyond.extra_shifts import estimate_imperfect_populations
from lensutils.experiments.beyond.mitigations import (
    BASELINE,
    CATALOGUE_SIZE,
    ENSEMBLE,
    MEAN_MASS_REMOVED,
    SCORED_SHIFTS,
    UNTEMPERED,
    Mitigation,
    MitigationExperiment,
)
from lensutils.experiments.filipp.posterior_claims import SUBSTITUTED
from lensutils.experiments.filipp.posterior_summary import TWO_SIGMA
from lensutils.experiments.filipp.ratio_claims import NETWORK, estimate_miss_rate
from lensutils.experiments.filipp.ratio_experiment import RatioExperiment
from lensutils.experiments.verdicts import BEYOND, Chapter, Finding, check_condition, check_interval
from lensutils.mocks.surveys.imperfections import IMPERFECTION_SHIFTS
from lensutils.workflow.project import Project

# A mitigation, with any tempering, must pass this many held-out shifts of Table 3 at no more than
# this multiple of the baseline's unshifted width of f_sub.
TARGET_PASS_COUNT = 11
TARGET_WIDTH_RATIO = 2


def evaluate_extra_shift_claims(project: Project) -> list[Finding]:
    """Evaluate the claims of `beyond_shifts`. A shift biases if most catalogues miss the truth.

    Parameters
    ----------
    project : supplies the profile and the stored results.

    Returns
    -------
    One finding for each estimator.
    """

    def make_finding(id: str, name: str, substituted: str, rates: dict[str, Estimate]) -> Finding:
        harmful = [
            shift.title
            for key, shift in IMPERFECTION_SHIFTS.items()
            if key != "several" and rates[key].value > 0.5
        ]
        note = f" of catalogues miss the truth; harmful alone: {', '.join(harmful) or 'none'}"
        return Chapter(BEYOND, "beyond_shifts", substituted).make_finding(
            f"beyond-shifts-{id}",
            "Shifts left out",
            f"Five imperfections of real images together bias the {name} estimator",
            "none; a question",
            check_interval(rates["several"], 0.5, np.inf, ".0%", note),
            figure=f"omitted-shifts-{id}",
        )

    ratio_rates = {
        name: estimate_miss_rate(result, CATALOGUE_SIZE)
        for name, result in RatioExperiment(project).load_results(IMPERFECTION_SHIFTS).items()
    }
    posterior_rates = {}
    for name, estimates in estimate_imperfect_populations(project).items():
        is_missed = estimates.credible_level > TWO_SIGMA
        posterior_rates[name] = wilson_interval(float(is_missed.mean()), is_missed.size)
    return [
        make_finding("nre", "ratio", NETWORK, ratio_rates),
        make_finding("snpe", "posterior", SUBSTITUTED, posterior_rates),
    ]


def evaluate_mitigation_claims(experiment: MitigationExperiment) -> list[Finding]:
    """Evaluate the claims of the chapter `beyond_remedy`.

    Parameters
    ----------
    experiment : the estimators and their scores.

    Returns
    -------
    One finding for broadened training, its recalibrated variant, and one for other mitigations.
    """
    baseline = experiment.score_estimator(BASELINE)
    max_width = TARGET_WIDTH_RATIO * baseline.widths[UNTEMPERED]
    target = f"{TARGET_PASS_COUNT} of {len(SCORED_SHIFTS)} shifts"
    target += f", at {TARGET_WIDTH_RATIO} times the width"
    rule = (
        f"half of the catalogues of {CATALOGUE_SIZE} cover the truth in {TARGET_PASS_COUNT} shifts"
    )

    def make_finding(
        id: str, claim: str, mitigations: dict[str, Mitigation], **fields: Any
    ) -> Finding:
        counts = {
            name: mitigation.find_max_pass_count(max_width)
            for name, mitigation in (mitigations | {"tempering alone": baseline}).items()
        }
        ours = "; ".join(
            f"{name}: {'fails the control' if count is None else f'{count} shifts'}"
            for name, count in counts.items()
        )
        meets_target = any((counts[name] or 0) >= TARGET_PASS_COUNT for name in mitigations)
        return Chapter(BEYOND, "beyond_remedy", NETWORK).make_finding(
            f"beyond-remedy-{id}",
            "Mitigations",
            claim,
            target,
            check_condition(meets_target, ours, rule),
            figure="mitigation-trade-off",
            **fields,
        )

    broadened = {"broadened": experiment.score_broadening(held_out=True)}
    recalibrated = {"recalibrated": experiment.score_broadening(held_out=True, recalibrated=True)}
    others = {
        "ensemble": experiment.score_estimator(ENSEMBLE),
        "mean mass removed": experiment.score_estimator(MEAN_MASS_REMOVED),
    }
    claim = "Broadened training protects the ratio estimator from unforeseen shifts"
    return [
        make_finding("widened", claim, broadened),
        make_finding(
            "recalibrated",
            claim,
            recalibrated,
            variant_of="beyond-remedy-widened",
            variant="The broadened networks are recalibrated on unshifted lenses",
            post_hoc=True,
        ),
        make_finding(
            "others",
            "An ensemble, or ignoring the subhaloes' mean mass, protects the ratio estimator",
            others,
        ),
    ]
