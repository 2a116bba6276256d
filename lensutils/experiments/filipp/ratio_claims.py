"""The claims of Filipp et al., section 5.1, about the ratio estimator."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from lensutils.diagnostics.resampling import Estimate, wilson_interval
from lensutils.experiments.filipp.ratio_evaluation import CATALOGUE_SIZES
from lensutils.experiments.filipp.ratio_experiment import RatioExperiment, ShiftResult
from lensutils.experiments.filipp.ratio_forecast import load_ratio_forecast
from lensutils.experiments.verdicts import (
    NOT_TESTABLE,
    Chapter,
    Finding,
    Judgement,
    check_condition,
    check_interval,
)
from lensutils.mocks.surveys.lsst import TABLE_3, Lsst

PAPER = "Filipp et al."
NETWORK = "a smaller network, and our choices where the paper gives no number"
_THREE_SIGMA = 0.9973
_SERSIC_SHIFTS = list(TABLE_3)[7:13]
# The cause in each claim of a clear bias, by the shift of Table 3.
_CAUSES = {
    "shear": "External shear of 0.1",
    "tnfw": "Truncating the subhaloes",
    "more_noise": "More noise",
    "sky_flux": "A change of the sky's flux",
}
_FIGURES = {"modes": "filipp-fig-4", "epl": "ratio-slope", "epl_unconverted": "ratio-slope"}
_OTHER_INTERPRETATIONS = {
    "einstein_radius_clipped": ("einstein_radius", "Radii are clipped to their bounds"),
    "epl_unconverted": ("epl", "The Einstein radius is also divided by √q"),
    "tnfw_density": ("tnfw", "Truncation keeps the inner density"),
    "more_noise_variance": ("more_noise", "The added variance is 1% of the sky"),
    "sky_flux_unsubtracted": ("sky_flux", "The old sky level is subtracted"),
    "zero_point": ("sky_flux", "The zero point changes"),
}


def estimate_miss_rate(result: ShiftResult, size: int, level: float = 0.95) -> Estimate:
    """Estimate the fraction of catalogues whose credible region excludes the truth.

    Parameters
    ----------
    result : the catalogues under one shift.
    size, level : the number of lenses in a catalogue, and the probability of its credible region.

    Returns
    -------
    The fraction, with its 95% Wilson interval.
    """
    misses = ~result.is_covered(size, level)
    _, catalogue_count = misses.shape  # the networks are not independent trials
    return wilson_interval(misses.mean(), catalogue_count)


def _format_by_size(fractions: list[float]) -> str:
    return ", ".join(f"{value:.0%} at {size}" for value, size in zip(fractions, CATALOGUE_SIZES))


def _check_majority_misses(result: ShiftResult, size: int = 500, level: float = 0.95) -> Judgement:
    note = f" of catalogues of {size} miss the truth at {100 * level:.3g}%"
    return check_interval(estimate_miss_rate(result, size, level), 0.5, np.inf, ".0%", note)


def _judge_shift(shift: str, result: ShiftResult) -> tuple[str, str, Judgement]:
    """Return the claim about one row of Table 3, its published value and our judgement."""
    if shift == "einstein_radius":
        miss_rates = [estimate_miss_rate(result, size).value for size in CATALOGUE_SIZES]
        *smaller_rates, largest_rate = miss_rates
        ours = f"the truth is missed by {_format_by_size(miss_rates)}"
        rule = "under half miss at 50 and 100, and over half at 500"
        judgement = check_condition(max(smaller_rates) < 0.5 < largest_rate, ours, rule)
        claim = "Larger Einstein radii bias the ratio estimator only in large catalogues"
        return claim, "right at 50 and 100, biased at 500", judgement
    if shift == "epl":
        claim = "A 1% scatter in the lens's slope biases the ratio estimator"
        return claim, "beyond 3σ with 50 lenses", _check_majority_misses(result, 50, _THREE_SIGMA)
    claim = f"{_CAUSES[shift]} biases the ratio estimator"
    return claim, "a clear bias", _check_majority_misses(result)


def _judge_sources(results: Mapping[str, ShiftResult]) -> Iterator[tuple[str, str, str, Judgement]]:
    """Yield the name, claim, published value and judgement of each claim about the sources."""
    biased_count = sum(estimate_miss_rate(results[s], 500).value > 0.5 for s in _SERSIC_SHIFTS)
    ours = f"{biased_count} of 6 at 500 lenses"
    judgement = check_condition(biased_count >= 5, ours, "most catalogues miss under five shifts")
    claim = "Changes to the Sérsic sources bias the ratio estimator"
    yield "sources", claim, "almost every one", judgement
    offsets = {shift: results[shift].offset for shift in [*_SERSIC_SHIFTS, "probes"]}
    worst = max(offsets, key=offsets.__getitem__)
    ours = f"{offsets['probes']:.2f} of the prior's range; furthest: {TABLE_3[worst].title}"
    judgement = check_condition(worst == "probes", ours, "no change of the source moves it further")
    claim = "Real galaxies as sources bias the ratio estimator most"
    yield "real_galaxies", claim, "the strongest bias", judgement
    size_offset = offsets["sersic_radius"]
    shear_offset = results["shear"].offset
    ours = f"{size_offset:.2f} against {shear_offset:.2f} of the prior's range"
    judgement = check_condition(size_offset < shear_offset, ours, "the first is smaller")
    claim = "The source's size biases the ratio estimator less than shear does"
    yield "size_and_shear", claim, "a minor bias against a large one", judgement


def _make_id(name: str) -> str:
    return f"filipp-nre-{name.replace('_', '-')}"


def _make_finding(name: str, claim: str, published: str, judgement: Judgement) -> Finding:
    notes = {"real_galaxies": "Hubble deep field galaxies for PROBES"}
    note = Lsst.shifts[name].reading if name in Lsst.shifts else notes.get(name)
    chapter = Chapter(PAPER, "filipp_ratio_shifts", f"{NETWORK}; {note}" if note else NETWORK)
    where = "§5.1, Fig. 4"
    figure = "ratio-interpretations" if name in _OTHER_INTERPRETATIONS else "ratio-bias-table"
    figure = _FIGURES.get(name, figure)
    return chapter.make_finding(_make_id(name), where, claim, published, judgement, figure=figure)


def _evaluate_table_3(experiment: RatioExperiment) -> list[Finding]:
    """Evaluate each claim on the main interpretation of its row."""
    results = experiment.load_results(TABLE_3)
    coverages = [results["none"].is_covered(size).mean() for size in CATALOGUE_SIZES]
    ours = f"95% regions cover {_format_by_size(coverages)}"
    judgement = check_condition(min(coverages) >= 0.88, ours, "each is at least 88%")
    claim = "With no shift, the ratio estimator is unbiased"
    findings = [_make_finding("unbiased", claim, "up to 500 lenses", judgement)]
    forecast = load_ratio_forecast(experiment.project, experiment.simulator.shared_centre)
    *_, annuli_scores = experiment.load_held_out()["log_score"]
    gain = forecast["log_score"][:, 0, 0].mean() / annuli_scores.mean()
    for shift in "einstein_radius", "epl", *_CAUSES:
        claim, published, judgement = _judge_shift(shift, results[shift])
        is_untestable = shift == "epl" and gain < 2
        if is_untestable:
            ours = f"{judgement.ours}; "
            ours += f"our images have a forecast information of only {gain:.1f} times a baseline's"
            rule = "not testable if the forecast log score is under twice that of the annuli"
            judgement = Judgement(ours, rule, NOT_TESTABLE)
        finding = _make_finding(shift, claim, published, judgement)
        findings.append(replace(finding, post_hoc=is_untestable))
    return findings + [_make_finding(*arguments) for arguments in _judge_sources(results)]


def evaluate_ratio_claims(experiment: RatioExperiment) -> list[Finding]:
    """Evaluate the claims on all networks and catalogues.

    Parameters
    ----------
    experiment : the ratio estimators and their shifts.

    Returns
    -------
    One finding for each claim, then its variants for other interpretations of the paper.
    """
    findings = _evaluate_table_3(experiment)
    judgement = Judgement(
        "our log ratio is a polynomial, which hides small modes", "", NOT_TESTABLE
    )
    claim = "Larger Einstein radii give the ratio estimator's posterior several modes"
    findings.insert(2, _make_finding("modes", claim, "at 500 lenses", judgement))
    results = experiment.load_results(Lsst.shifts)
    for shift, (row, variant) in _OTHER_INTERPRETATIONS.items():
        finding = _make_finding(shift, *_judge_shift(row, results[shift]))
        findings.append(replace(finding, variant_of=_make_id(row), variant=variant))
    shared = RatioExperiment(experiment.project, galaxies=experiment.galaxies, shared_centre=True)
    return findings + [
        replace(
            finding,
            id=f"{finding.id}-shared-centre",
            variant_of=finding.id,
            variant="A source's components share one centre",
            figure="ratio-shared-centre",
        )
        for finding in _evaluate_table_3(shared)
    ]
