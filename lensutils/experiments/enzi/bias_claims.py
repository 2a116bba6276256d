"""The claims of Enzi et al. about the sources and time delays of their smooth fits."""

import math
from dataclasses import replace

import numpy as np

from lensutils.diagnostics.resampling import compute_correlation, compute_rms
from lensutils.experiments.enzi.paper_experiment import PaperExperiment
from lensutils.experiments.enzi.smooth_claims import (
    PAPER,
    Claim,
    check_mean_size,
    describe_stand_ins,
    evaluate_methods,
)
from lensutils.experiments.enzi.smooth_experiment import SmoothExperiment
from lensutils.experiments.enzi.source_transformation import load_transformations
from lensutils.experiments.verdicts import (
    NOT_TESTABLE,
    Chapter,
    Finding,
    Judgement,
    check_condition,
    check_interval,
)
from lensutils.studies.halo.biases import BiasTable

_UNDEFINED_DELAY = "the paper does not define its delay statistic"
_LATER_H0 = "25 (+37, −19)%"


def evaluate_bias_claims(experiment: SmoothExperiment) -> list[Finding]:
    """Evaluate the claims about biases on the paper's method, with our own fits as variants.

    Parameters
    ----------
    experiment : the result of `create_smooth_experiment`.

    Returns
    -------
    The findings of the chapter enzi_bias.
    """
    paper = PaperExperiment(experiment)
    chapter = Chapter(PAPER, "enzi_bias", describe_stand_ins(experiment))
    control_chapter = replace(chapter, substituted="random power laws, not the paper's own fits")
    coreless = experiment.load_biases(experiment.coreless_fits)
    findings = []
    for claim in _BIAS_CLAIMS:
        findings += evaluate_methods([claim], chapter, paper)
        # These fits were added after our method had found the cores.
        variant = replace(claim, post_hoc=True)
        findings.append(variant.evaluate(chapter, coreless, "Our method, with no core", "-no-core"))

    def check_transformation(biases: BiasTable) -> Judgement:
        return _check_transformation(load_transformations(experiment.project, list(biases.configs)))

    transformation_claim = Claim(
        "enzi-source-position-transformation",
        "§4.1.3",
        "The fits differ from the truth by a source-position transformation",
        "most fits",
        "enzi-ray-errors",
        check_transformation,
        post_hoc=True,
    )
    findings += evaluate_methods([transformation_claim, _POWER_CLAIM], chapter, paper)
    clumpy = experiment.load_biases([f for f in paper.fits if f.scene.source_kind == "clumpy disc"])
    label = "The paper's method, on the source with the least true power at those scales"
    power_claim = replace(_POWER_CLAIM, figure="enzi-by-source", post_hoc=True)
    findings.append(power_claim.evaluate(chapter, clumpy, label, "-clumpy-disc"))
    return findings + evaluate_methods([_CONTROL_CLAIM], control_chapter, paper, controls=True)


def _check_transformation(table: BiasTable) -> Judgement:
    fitted, control = (
        np.median(1 - (table[column][:, -1] / table[column][:, 0]) ** 2)
        for column in ("ray_errors", "control_ray_errors")
    )
    return check_condition(
        bool(fitted > 0.9 and control < 0.5),
        f"explains {fitted:.2%} of the rays' squared error, and {control:.0%} of an added shear's",
        "the median is over 90% for the fits, and under 50% for the added shear",
    )


def _check_correlation(biases: BiasTable) -> Judgement:
    powers = np.column_stack([biases["kappa_power"], biases["large_scale_power"]])
    return check_interval(biases.estimate_statistic(compute_correlation, powers), 0.85, 1, ".2f")


def _describe_rms_delay_error(biases: BiasTable) -> Judgement:
    error = biases.estimate_statistic(compute_rms, "arc_delay_error")
    return Judgement(f"{error:.1%}, by our definition", _UNDEFINED_DELAY, NOT_TESTABLE)


def _describe_max_delay_error(biases: BiasTable) -> Judgement:
    ours = f"{biases['arc_delay_error'].max():.0%} for the worst lens, by our definition"
    return Judgement(ours, _UNDEFINED_DELAY, NOT_TESTABLE)


def _check_small_scale_power(biases: BiasTable) -> Judgement:
    ratio = biases.estimate_statistic(np.median, 10 ** -biases["small_scale_power"])
    return check_interval(ratio, 1, math.inf, ".1f", " times the true power")


def _check_h0_error(biases: BiasTable, low: float, high: float) -> Judgement:
    note = ", the median absolute error"
    return check_interval(biases.estimate_h0_error(), low, high, ".1%", note)


_BIAS_CLAIMS = (
    Claim(
        "enzi-source-size",
        "§4.1.2",
        "Fitted sources have half of their true size",
        "0.5 of the true size",
        "enzi-bias-summary",
        lambda biases: check_mean_size(biases, 0.4, 0.6),
    ),
    Claim(
        "enzi-h0",
        "later abstract",
        "The inferred Hubble constant is wrong by about a quarter",
        _LATER_H0,
        "enzi-bias-summary",
        lambda biases: _check_h0_error(biases, 0.06, 0.62),
    ),
    Claim(
        "enzi-delay-rms",
        "§4.1.2, §5",
        "Time delays have an rms error of 7.4%",
        f"7.4%, which a later abstract replaces by an error in H₀ of {_LATER_H0}",
        "enzi-bias-summary",
        _describe_rms_delay_error,
    ),
    Claim(
        "enzi-delay-worst",
        "§4.1.2",
        "Time delays near the arcs are wrong by up to 53%",
        "53%",
        "enzi-bias-summary",
        _describe_max_delay_error,
    ),
    Claim(
        "enzi-spectral-correlation",
        "§4.1.2",
        "Errors in the power spectra of ln κ and of the source are correlated",
        "0.95",
        "enzi-spectral-summary",
        _check_correlation,
    ),
)
_POWER_CLAIM = Claim(
    "enzi-small-scale-power",
    "§4.1.2, Fig. 5",
    "Fitted sources have too much power at small scales",
    "an excess",
    "enzi-spectral-summary",
    _check_small_scale_power,
)
_CONTROL_CLAIM = Claim(
    "enzi-h0-control",
    "later abstract",
    "The Hubble constant is wrong by 12% even if the lens is a power law",
    "12 (+6, −3)%",
    "enzi-bias-summary",
    lambda biases: _check_h0_error(biases, 0.09, 0.18),
)
