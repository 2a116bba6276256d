"""Findings on the precision and robustness of our two methods on the same lenses."""

from lensutils.diagnostics.resampling import Estimate
from lensutils.experiments.beyond.comparison_experiment import (
    CATALOGUE_SIZE,
    METHODS,
    ComparisonExperiment,
)
from lensutils.experiments.verdicts import (
    BEYOND,
    Chapter,
    Finding,
    Judgement,
    check_condition,
    check_interval,
)
from lensutils.modelling.substructure.likelihood import FractionLikelihood

_MAX_CHANGE = 0.5  # in 0.001 kpc⁻²; a third of the true Σ_sub
_MAX_SIGNIFICANCE = 2.5  # in σ, without subhaloes
_CHAPTER = Chapter(BEYOND, "beyond_compared", "generated galaxies and haloes; our two estimators")


def evaluate_comparison_claims(experiment: ComparisonExperiment) -> list[Finding]:
    """Evaluate the claims of the chapter `beyond_compared`.

    Parameters
    ----------
    experiment : both methods' results.

    Returns
    -------
    The findings on the null control, on precision, on shifted sources and on shifted hosts.
    """

    def check_change(change: Estimate, note: str) -> Judgement:
        note = f" ×0.001 kpc⁻², {note}"
        return check_interval(change.scale(1e3), -_MAX_CHANGE, _MAX_CHANGE, "+.2f", note)

    def make_finding(
        id: str, claim: str, target: str, judgement: Judgement, figure: str = "method-changes"
    ) -> Finding:
        id = f"beyond-compared-{id}"
        return _CHAPTER.make_finding(id, "Our two methods", claim, target, judgement, figure=figure)

    sources = {case: experiment.estimate_change(case, "explicit") for case in ("spirals", "blobs")}
    hosts = {method: experiment.estimate_change("analogues", method) for method in METHODS}
    worse_case = max(sources, key=lambda case: abs(1e3 * sources[case].value))
    better_method = min(hosts, key=lambda method: abs(1e3 * hosts[method].value))
    precision_note = f" times the network's scatter, for {CATALOGUE_SIZE} lenses"
    hosts_note = f"for the {METHODS[better_method].lower()}, the better"
    target = f"a change below {_MAX_CHANGE / 1e3:g} kpc⁻²"
    empty = experiment.results["empty"]["log_likelihood"].astype(float)
    significance = FractionLikelihood(empty.sum(axis=0)).significance
    null_rule = f"all the lenses together are below {_MAX_SIGNIFICANCE}σ"
    null_text = f"{significance:.1f}σ, from {len(empty)} lenses"
    return [
        make_finding(
            "null",
            "The explicit likelihood finds no subhaloes in HST mocks that have none",
            f"below {_MAX_SIGNIFICANCE}σ",
            check_condition(significance < _MAX_SIGNIFICANCE, null_text, null_rule),
            figure="method-estimates",
        ),
        make_finding(
            "precision",
            "With no shift, the explicit likelihood is more precise than the pixel network",
            "less scatter",
            check_interval(experiment.scatter_ratio, 0, 1, ".2f", precision_note),
            figure="method-precision",
        ),
        make_finding(
            "sources",
            "Spirals and blobs in the source do not bias the explicit likelihood",
            target,
            check_change(sources[worse_case], f"for {worse_case}, the worse"),
        ),
        make_finding(
            "hosts",
            "One of our two methods is unbiased with Illustris analogues as the lenses",
            target,
            check_change(hosts[better_method], hosts_note),
        ),
    ]
