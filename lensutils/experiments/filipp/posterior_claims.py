"""The claims of Filipp et al., section 5.2, about the sequential posterior estimator."""

from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

from lensutils.experiments.filipp.posterior_experiment import TEST_CASES, PosteriorExperiment
from lensutils.experiments.filipp.posterior_summary import TWO_SIGMA, CaseSummary, summarise_cases
from lensutils.experiments.filipp.ratio_claims import PAPER
from lensutils.experiments.verdicts import (
    FAILS,
    HOLDS,
    NOT_TESTABLE,
    Chapter,
    Finding,
    Judgement,
    check_condition,
    check_interval,
)
from lensutils.mocks.surveys.hubble import POPULATION

SUBSTITUTED = "generated galaxies; a small network on pixels in polar coordinates"
_EMBEDDING = "principal components for AstroCLIP"
_UNBIASED = 0, 0.2  # bands of the fraction of catalogues that miss the truth at 2σ
_BIASED = 0.5, np.inf


def evaluate_posterior_claims(experiment: PosteriorExperiment) -> list[Finding]:
    """Evaluate the claims on many first-round catalogues, since one of ten lenses is noisy.

    Parameters
    ----------
    experiment : the posterior estimator and its test cases.

    Returns
    -------
    One finding for each claim.
    """
    cases = summarise_cases(experiment.estimate_populations([*TEST_CASES, "split_control"]))
    hierarchies = experiment.load_hierarchies()
    findings = []

    def add_finding(
        id: str,
        claim: str,
        published: str,
        judgement: Judgement,
        substituted: str = SUBSTITUTED,
        **fields: Any,
    ) -> None:
        chapter = Chapter(PAPER, "filipp_posterior_shifts", substituted)
        fields = {"figure": "snpe-outcomes"} | fields
        id = f"filipp-snpe-{id}"
        findings.append(
            chapter.make_finding(id, "§5.2, Fig. 5", claim, published, judgement, **fields)
        )

    def add_miss_rate(id: str, name: str, claim: str, published: str, band: tuple) -> None:
        judgement = _override_judgement(cases[name], expects_bias=band == _BIASED)
        misses = hierarchies[name].level(POPULATION.mean, POPULATION.sigma) > TWO_SIGMA
        note = " of catalogues miss the truth at 2σ"
        note += f", {'including' if misses else 'but not'} the plotted one"
        judgement = judgement or check_interval(
            cases[name].miss_rate, band[0], band[1], ".0%", note
        )
        add_finding(id, claim, published, judgement)

    claim = "With no shift, SNPE recovers the subhalo population"
    add_miss_rate("unbiased", "none", claim, "no bias", _UNBIASED)
    for size in ("bigger", "smaller"):
        claim = f"{size.title()} Einstein radii do not bias SNPE"
        add_miss_rate(f"{size}-radius", f"{size}_einstein_radius", claim, "no bias", _UNBIASED)
    bigger_sigma = float(np.median(cases["bigger_einstein_radius"].estimates.sigma))
    smaller_sigma = float(np.median(cases["smaller_einstein_radius"].estimates.sigma))
    ours = f"their posteriors are {bigger_sigma / smaller_sigma:.2f} times as wide"
    judgement = check_condition(bigger_sigma < smaller_sigma, ours, "that ratio is below 1")
    claim = "Bigger lenses constrain the subhalo abundance more than smaller ones"
    add_finding("radius-precision", claim, "narrower contours", judgement)
    for name, claim, published in [
        ("nfw", "Untruncated subhaloes bias SNPE", "a bias"),
        ("spirals", "Spiral sources bias SNPE", "a strong bias"),
        ("blobs", "Barely visible blobs on the sources bias SNPE", "the truth is outside 2σ"),
    ]:
        add_miss_rate(name, name, claim, published, _BIASED)

    split, blobs = (1e3 * cases[name].effect.value for name in ("split", "blobs"))
    ours = f"an effect of {split:+.2f} against {blobs:+.2f}, in 0.001 kpc⁻²".replace("-", "−")
    judgement = check_condition(abs(split) < abs(blobs), ours, "the first is smaller in size")
    claim = "Training on another group of ellipticals biases SNPE less than blobs do"
    substituted = f"{SUBSTITUTED}; {_EMBEDDING}"
    add_finding("split", claim, "a smaller bias", judgement, substituted)
    auc = compute_size_auc(experiment)
    ours = f"size separates the groups with an AUC of {auc:.0%}"
    judgement = check_condition(auc > 0.9, ours, "that is over 90%")
    claim = "The two groups of ellipticals differ mainly in size"
    add_finding(
        "split-by-size", claim, "a conjecture", judgement, substituted, figure="filipp-fig-7"
    )
    judgement = Judgement("we train on the paper's prior only", "", NOT_TESTABLE)
    claim = "A wider training prior would raise the biases of SNPE"
    add_finding("wider-prior", claim, "expected, not run", judgement, figure="filipp-fig-5")
    return findings


def _override_judgement(case: CaseSummary, expects_bias: bool) -> Judgement | None:
    """Judge a test case that is uninformative or has no effect; return None for any other."""
    if case.outcome == "uninformative":
        ours = f"uninformative: posteriors are {case.relative_width:.0%} as wide as the prior"
        rule = "posteriors within 1σ of the prior, and over 90% as wide, test nothing"
        return Judgement(ours, rule, NOT_TESTABLE)
    if case.outcome == "no effect":
        ours = f"no effect: the bias changes by {case.effect.scale(1e3):+.2f}, in 0.001 kpc⁻²"
        rule = "a shift whose bias is the control's, within its 95% interval, has no effect"
        return Judgement(ours, rule, FAILS if expects_bias else HOLDS)
    return None


def compute_size_auc(experiment: PosteriorExperiment) -> float:
    """Measure how well size alone separates the two groups of galaxies.

    Parameters
    ----------
    experiment : supplies the groups.

    Returns
    -------
    The area under the ROC curve: the fraction of pairs, one from each group, that size orders.
    """
    sizes = experiment.groups["size"]
    is_first = experiment.groups["first"]
    statistic = mannwhitneyu(sizes[is_first], sizes[~is_first]).statistic
    auc = statistic / is_first.sum() / (~is_first).sum()
    return float(max(auc, 1 - auc))
