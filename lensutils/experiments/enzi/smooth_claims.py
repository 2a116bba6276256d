"""The claims of Enzi et al. about their mocks and their smooth fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lensutils.diagnostics.resampling import bootstrap_interval, compute_rms
from lensutils.experiments.enzi.illustris_experiment import IllustrisExperiment
from lensutils.experiments.enzi.paper_experiment import PaperExperiment
from lensutils.experiments.enzi.smooth_experiment import SmoothExperiment
from lensutils.experiments.verdicts import (
    BEYOND,
    INCONCLUSIVE,
    NOT_TESTABLE,
    STAND_INS,
    Chapter,
    Finding,
    Judgement,
    check_condition,
    check_interval,
)
from lensutils.studies.halo.biases import BiasTable
from lensutils.studies.halo.report import has_fit_failed

PAPER = "Enzi et al."
COVERED_QUANTITIES = "einstein_radius", "slope", "delay_ratio"
_ANALOGUE_INPUTS = "Illustris analogues, whose cores are an input; three generated sources"
_PAPER_LABEL = "The paper's method, started from a fit without a core"
_PAPER_STAND_INS = "a short run; a core prior centred on the published cores"


def describe_stand_ins(experiment: SmoothExperiment, masked: bool = True) -> str:
    """Name the inputs that are not the paper's. With fetched haloes, the sources still are not."""
    is_fetched = isinstance(experiment, IllustrisExperiment)
    inputs = "three generated sources" if is_fetched else _ANALOGUE_INPUTS
    return f"{inputs}; the centre is masked" if masked else inputs


def evaluate_mock_claims(experiment: SmoothExperiment) -> list[Finding]:
    """Evaluate the claims about the haloes alone.

    Parameters
    ----------
    experiment : the result of `create_smooth_experiment`.

    Returns
    -------
    The findings of the chapter enzi_mocks.
    """
    cores = [experiment.mocks[fit.scene]["core"] for fit in experiment.analogues]
    halo_names = [fit.halo_name for fit in experiment.analogues]
    median_core = bootstrap_interval(np.median, cores, halo_names)
    lengths = [
        minimum for minimum, _ in (result["smoothing"] for result in experiment.halo_results)
    ]
    core_size = check_interval(median_core, 0.15, 0.5, ".2f", "″, the median")
    if isinstance(experiment, IllustrisExperiment):
        core_chapter = Chapter(PAPER, "enzi_mocks", "")
        smoothing_chapter = Chapter(PAPER, "enzi_mocks", "neighbours counted within each species")
        length = bootstrap_interval(np.median, lengths, [halo.name for halo in experiment.haloes])
        smoothing = check_interval(length, 0.6, 0.8, ".2f", " kpc, the median")
    else:
        core_chapter = smoothing_chapter = Chapter(PAPER, "enzi_mocks", _ANALOGUE_INPUTS)
        core_size = Judgement(core_size.ours, "the analogues' cores are our input", NOT_TESTABLE)
        ours = f"{min(lengths):.2f} to {max(lengths):.2f} kpc, in drawn particles"
        smoothing = Judgement(ours, "needs Illustris's own particles", NOT_TESTABLE)
    return [
        core_chapter.make_finding(
            "enzi-true-cores",
            "§4.1.1",
            "The simulated lenses have large cores",
            "0.15″ to 0.5″",
            core_size,
            figure="enzi-halo-measurements",
        ),
        smoothing_chapter.make_finding(
            "enzi-smoothing",
            "§2.2",
            "The particles' smoothing lengths are no shorter than 0.6 kpc",
            "0.6 to 0.8 kpc",
            smoothing,
            figure="enzi-halo-measurements",
        ),
    ]


@dataclass(frozen=True)
class Claim:
    """A claim's fields of `Finding`, and the rule that judges it on any sample of fits."""

    id: str
    where: str
    text: str
    published: str
    figure: str
    rule: Callable[[BiasTable], Judgement]
    post_hoc: bool = False

    def evaluate(self, chapter: Chapter, biases: BiasTable, variant: str, suffix: str) -> Finding:
        """Return the finding, which is a variant if its id has a `suffix`."""
        return chapter.make_finding(
            self.id + suffix,
            self.where,
            self.text,
            self.published,
            self.rule(biases),
            figure=self.figure,
            variant_of=self.id if suffix else "",
            variant=variant,
            post_hoc=self.post_hoc,
        )


def evaluate_methods(
    claims: Sequence[Claim], chapter: Chapter, paper: PaperExperiment, controls: bool = False
) -> list[Finding]:
    """Judge each claim on the paper's method, and on ours as a variant."""
    smooth = paper.smooth
    paper_biases = smooth.load_biases(paper.controls if controls else paper.fits)
    our_biases = smooth.load_biases(smooth.controls if controls else smooth.analogues)
    paper_chapter = replace(chapter, substituted=f"{chapter.substituted}; {_PAPER_STAND_INS}")
    is_adequate = paper.is_adequate()
    findings = []
    for claim in claims:
        finding = claim.evaluate(paper_chapter, paper_biases, _PAPER_LABEL, "")
        if not is_adequate and finding.verdict != NOT_TESTABLE:
            rule = "too many fits did not converge, or their controls failed"
            finding = replace(finding, rule=rule, verdict=INCONCLUSIVE + STAND_INS)
        findings += [finding, claim.evaluate(chapter, our_biases, "Our method", "-our-method")]
    return findings


def evaluate_fit_claims(experiment: SmoothExperiment) -> list[Finding]:
    """Evaluate the claims about the residuals and the fitted cores.

    Parameters
    ----------
    experiment : the result of `create_smooth_experiment`.

    Returns
    -------
    The findings of the chapter enzi_fits.
    """
    masked = Chapter(PAPER, "enzi_fits", describe_stand_ins(experiment))
    unmasked = Chapter(PAPER, "enzi_fits", describe_stand_ins(experiment, masked=False))
    central = experiment.load_biases(experiment.central_image_fits)
    paper = PaperExperiment(experiment)
    findings = evaluate_methods(_FIT_CLAIMS, masked, paper)
    # The mesh does not fit the spiral source to the noise even behind a true power law.
    resolved = experiment.load_biases([f for f in paper.fits if f.scene.source_kind != "spiral"])
    label = "The paper's method, without the spiral source that its mesh does not resolve"
    noise_claim = replace(_FIT_CLAIMS[0], figure="enzi-fits-by-source", post_hoc=True)
    findings.append(noise_claim.evaluate(masked, resolved, label, "-without-spirals"))
    paper_central = experiment.load_biases(paper.central_image_fits)
    paper_chapter = replace(unmasked, substituted=f"{unmasked.substituted}; {_PAPER_STAND_INS}")
    for claim in _CENTRAL_IMAGE_CLAIMS:
        findings += [
            _require_success(claim).evaluate(
                paper_chapter, paper_central, "The paper's method", ""
            ),
            claim.evaluate(unmasked, central, "Our method", "-our-method"),
        ]
    return findings + _evaluate_controls(experiment.load_biases(experiment.controls))


def _require_success(claim: Claim) -> Claim:
    """Return a claim that is inconclusive if over a quarter of its fits have failed."""

    def check_claim(biases: BiasTable) -> Judgement:
        flags = [list(result["flags"]) for result in biases.results]
        count = sum(map(has_fit_failed, flags, biases["reduced_chi2"]))
        if count <= len(biases) / 4:
            return claim.rule(biases)
        ours = f"{count} of our {len(biases)} short fits failed"
        return Judgement(ours, "inconclusive if over a quarter of the fits fail", INCONCLUSIVE)

    return replace(claim, rule=check_claim, post_hoc=True)


def _evaluate_controls(biases: BiasTable) -> list[Finding]:
    """Judge our own targets for the default `fit_lens`."""
    chapter = Chapter(BEYOND, "enzi_fits", "power laws without cores; three generated sources")
    inner, outer = (
        np.array([biases.count_covered(name, level) for name in COVERED_QUANTITIES]) / len(biases)
        for level in (0.6827, 0.95)
    )
    delay_error = compute_rms(biases["delay_ratio"] - 1)

    def make_finding(name: str, claim: str, target: str, condition: bool, ours: str) -> Finding:
        judgement = check_condition(condition, ours, f"the target is met: {target}")
        arguments = f"beyond-fit-{name}", "Our default fit", claim, target, judgement
        return chapter.make_finding(*arguments, figure="enzi-coverage")

    return [
        make_finding(
            "coverage",
            "Our fit's intervals cover the true Einstein radius, slope and time delays",
            "55% to 80% at 68%, and at least 85% at 95%",
            inner.min() >= 0.55 and inner.max() <= 0.8 and outer.min() >= 0.85,
            f"{inner.min():.0%} to {inner.max():.0%} at 68%, and {outer.min():.0%} to "
            f"{outer.max():.0%} at 95%",
        ),
        make_finding(
            "delays",
            "Our fit recovers the time delays of a power law",
            "an rms error below 3%",
            delay_error < 0.03,
            f"an rms error of {delay_error:.1%}",
        ),
    ]


def _check_noise_level(biases: BiasTable) -> Judgement:
    failure_count = biases.count_flags("not fitted to the noise")
    ours = f"{len(biases) - failure_count} of {len(biases)} have a χ² within 5σ of its mean"
    return check_condition(failure_count <= 2, ours, "at most two fits have a χ² above that")


def _check_worst_residual(biases: BiasTable) -> Judgement:
    residual = biases["arc_residual"].max()
    ours = f"{residual:.2f}σ rms over the arcs"
    return check_condition(residual < 1.35, ours, "the worst is below 1.35σ")


def _check_fitted_cores(biases: BiasTable) -> Judgement:
    cores = biases.get_medians("core")
    ratio = biases.estimate_statistic(np.median, cores / biases["true_core"])
    note = f" of the truth; the median is {np.median(cores):.2g}″"
    return check_interval(ratio, 0, 0.1, ".2f" if ratio.low > 0.01 else ".1g", note)


def _check_core_recovery(biases: BiasTable) -> Judgement:
    count = biases.count_covered("core", 0.6827)
    error = np.median(abs(biases.compute_errors("core") / biases["true_core"]))
    ours = f"within 1σ for {count} of {len(biases)}; the median error is {error:.0%}"
    return check_condition(
        count >= len(biases) / 2, ours, "half of the 68% intervals hold the truth"
    )


def check_mean_size(biases: BiasTable, low: float, high: float) -> Judgement:
    """Judge the mean ratio of fitted to true source size against the band `low` to `high`."""
    size_ratio = biases.estimate_statistic(np.mean, "size_ratio")
    return check_interval(size_ratio, low, high, ".2f", " of the true size")


_FIT_CLAIMS = (
    Claim(
        "enzi-noise-level",
        "§4.1.1",
        "A cored power law fits every mock to the noise level",
        "24 of 24",
        "enzi-fit-summary",
        _check_noise_level,
    ),
    Claim(
        "enzi-worst-residuals",
        "§4.1.1, Fig. 4",
        "Even the worst fit leaves small residuals",
        "1.3σ",
        "enzi-fit-summary",
        _check_worst_residual,
    ),
    Claim(
        "enzi-fitted-cores",
        "§4.1.1",
        "Fitted cores are far smaller than the true ones",
        "about 0.0005″",
        "enzi-fit-summary",
        _check_fitted_cores,
    ),
)
_CENTRAL_IMAGE_CLAIMS = (
    Claim(
        "enzi-core-recovery",
        "§4.1.1",
        "With a central image, the core is recovered",
        "within 1σ, for one lens",
        "enzi-central-images",
        _check_core_recovery,
    ),
    Claim(
        "enzi-size-recovery",
        "§4.1.1",
        "With a central image, the source has its true size",
        "the same size, for one lens",
        "enzi-central-images",
        lambda biases: check_mean_size(biases, 0.9, 1.1),
    ),
)
