"""The claims of Enzi et al. about the mass fraction in subhaloes."""

from typing import Any

import numpy as np

from lensutils.diagnostics.resampling import bootstrap_interval
from lensutils.experiments.enzi.smooth_claims import PAPER, describe_stand_ins
from lensutils.experiments.enzi.subhalo_experiment import (
    INJECTED_F_SUB,
    SubhaloExperiment,
)
from lensutils.experiments.enzi.subhalo_trials import TRIAL_FRACTIONS
from lensutils.experiments.verdicts import (
    BEYOND,
    NOT_TESTABLE,
    Chapter,
    Finding,
    Judgement,
    check_condition,
    check_ratio,
)
from lensutils.modelling.substructure.likelihood import PRIOR, FractionLikelihood, combine
from lensutils.physics.lens import Array
from lensutils.studies.halo.fits import FitConfig

_INTERPRETATIONS = {
    "iterated": "The macro-models' proposal is iterated, as in the paper",
    "as drawn": "Macro-models are drawn from the smooth posterior",
    "adapted": "Macro-models cancel each realisation's mean convergence and shear",
}
_METHOD = "Our residual-power estimator"


def evaluate_limit_claims(experiment: SubhaloExperiment) -> list[Finding]:
    """Evaluate the paper's limits, with macro-models that do and do not adapt to the subhaloes.

    Parameters
    ----------
    experiment : on all the analogues.

    Returns
    -------
    The findings of the chapter enzi_limits. How far the paper's macro-models adapt is unknown.
    """
    limit = PRIOR.limit()
    prior = Chapter(PAPER, "enzi_limits", "").make_finding(
        "enzi-f-sub-prior",
        "§4.2",
        "The prior alone limits f_sub to below 0.047, at 68%",
        "0.047",
        check_condition(round(limit, 3) == 0.047, f"{limit:.4f}", "it rounds to theirs"),
        figure="enzi-fig-6",
    )
    limits = [_evaluate_limits(experiment, name) for name in ("as drawn", "adapted")]
    recoveries = [_evaluate_recovery(experiment.subset, name) for name in _INTERPRETATIONS]
    return [prior, *limits[0], *limits[1], *recoveries]


def evaluate_estimator_claims(experiment: SubhaloExperiment) -> list[Finding]:
    """Evaluate our own targets for `infer_f_sub`, on mocks with the errors of real images.

    Parameters
    ----------
    experiment : on all the analogues.

    Returns
    -------
    The findings of the chapter enzi_estimator.
    """
    chapter = Chapter(
        BEYOND, "enzi_estimator", "generated spiral sources; a refit, not a blind fit"
    )
    nulls = [experiment.load_trials(trials) for trials in experiment.null_trials.values()]
    single = max(lens.significance for null in nulls for lens in null.likelihoods)
    joint = max(null.joint.significance for null in nulls)
    counts = [null.count_covering(f_sub) for null in nulls for f_sub in TRIAL_FRACTIONS[1:]]
    trial_count = experiment.config.trial_count
    injected = experiment.load_trials(experiment.injection_trials).joint
    _, low, high = injected.interval()

    def make_finding(name: str, claim: str, target: str, condition: bool, ours: str) -> Finding:
        judgement = check_condition(condition, ours, f"the target is met: {target}")
        id = f"beyond-f-sub-{name}"
        return chapter.make_finding(id, _METHOD, claim, target, judgement, figure=f"f-sub-{name}")

    return [
        make_finding(
            "null",
            "Our estimator does not mistake source detail, PSF errors or multipoles for subhaloes",
            "each lens below 3σ, and each sample below 2.5σ",
            single < 3 and joint < 2.5,
            f"at most {single:.1f}σ for one lens, and {joint:.1f}σ for a sample",
        ),
        make_finding(
            "injection",
            "Our estimator recovers f_sub = 0.05 in spite of those errors",
            "at least 5σ, with 0.05 inside the 95% interval",
            injected.significance >= 5 and low < 0.05 < high,
            _format_likelihood(injected),
        ),
        make_finding(
            "coverage",
            "Our estimator's 95% interval covers the true f_sub in linearised simulations",
            "in at least 85% of the samples, at each depth and f_sub",
            min(counts) >= 0.85 * trial_count,
            f"{min(counts)} to {max(counts)} of {trial_count} samples",
        ),
    ]


def evaluate_imitation_claims(experiment: SubhaloExperiment) -> list[Finding]:
    """Evaluate the claim that a galaxy's complexity does not imitate subhaloes.

    Parameters
    ----------
    experiment : on all the analogues.

    Returns
    -------
    The findings of the chapter enzi_imitation: by the paper's method, and by our estimator.
    """
    stand_ins = describe_stand_ins(experiment.smooth_experiment)

    def make_finding(id: str, judgement: Judgement, figure: str, **options: Any) -> Finding:
        return Chapter(PAPER, "enzi_imitation", stand_ins).make_finding(
            id,
            "§4.2, §5",
            "A simulated galaxy's complexity does not imitate subhaloes",
            "f_sub is consistent with zero",
            judgement,
            figure=figure,
            **options,
        )

    def check_null(joint: FractionLikelihood, ours: str) -> Judgement:
        return check_condition(joint.significance < 3, ours, "no subhaloes are found at 3σ")

    abc = combine(experiment.load_abc_likelihoods(experiment.analogues, "as drawn"))
    injected = experiment.subset.make_power_laws(INJECTED_F_SUB)
    control = combine(experiment.load_abc_likelihoods(injected, "iterated"))
    ours = (
        f"{abc.significance:.1f}σ with no subhaloes, and {control.significance:.1f}σ with an "
        "injected f_sub of 0.05"
    )
    rule = "not testable if the method does not detect a true f_sub of 0.05 at 3σ"
    is_sensitive = control.significance >= 3
    paper_factor = experiment.smooth_experiment.paper_smoothing_factor
    variants = {paper_factor: ("", "the paper's smoothing")}
    variants.setdefault(1.0, ("-short-smoothing", "our shorter smoothing lengths"))
    findings = [
        make_finding(
            "enzi-no-degeneracy",
            check_null(abc, ours) if is_sensitive else Judgement(ours, rule, NOT_TESTABLE),
            "imitation-table",
            variant="The paper's acceptance criterion",
            post_hoc=True,
        ),
    ]
    for factor, (suffix, label) in variants.items():
        sample = experiment if factor == 1 else experiment.subset
        joint = combine(experiment.load_likelihoods(sample.change_smoothing(factor)))
        finding = make_finding(
            f"enzi-no-degeneracy-residual-power{suffix}",
            check_null(joint, _format_likelihood(joint)),
            "imitation-smoothing",
            variant_of="enzi-no-degeneracy",
            variant=f"{_METHOD}, on {len(sample.analogues)} lenses with {label}",
        )
        findings.append(finding)
    return findings


def _format_likelihood(joint: FractionLikelihood) -> str:
    median, low, high = joint.interval()
    return f"f_sub = {median:.2g} ({low:.2g} to {high:.2g}), at {joint.significance:.1f}σ"


def _compute_limit(log_likelihoods: Array) -> float:
    return FractionLikelihood(log_likelihoods.sum(axis=0)).limit()


def _compute_limit_ratio(pairs: Array) -> float:
    analogues, controls = pairs.swapaxes(0, 1)
    return _compute_limit(analogues) / _compute_limit(controls)


def _evaluate_recovery(experiment: SubhaloExperiment, interpretation: str) -> Finding:
    null, injected = (
        combine(experiment.load_abc_likelihoods(experiment.make_power_laws(f_sub), interpretation))
        for f_sub in (0.0, INJECTED_F_SUB)
    )
    is_covered = injected.limit(0.025) < INJECTED_F_SUB < injected.limit(0.975)
    limits = (
        f"68% limits of {null.limit():.2g} for 0, and {injected.limit():.2g} for {INJECTED_F_SUB}"
    )
    id = "enzi-f-sub-recovery"
    is_variant = interpretation != "iterated"
    chapter = Chapter(PAPER, "enzi_limits", describe_stand_ins(experiment.smooth_experiment))
    return chapter.make_finding(
        f"{id}-{interpretation.replace(' ', '-')}" if is_variant else id,
        "§3.3",
        "The paper's acceptance criterion recovers an injected f_sub",
        "tested, but not shown",
        check_condition(is_covered, limits, "the 95% interval holds the injected f_sub"),
        figure="injection-table",
        variant_of=id if is_variant else "",
        variant=_INTERPRETATIONS[interpretation],
    )


def _evaluate_limits(experiment: SubhaloExperiment, interpretation: str) -> list[Finding]:
    adapted = interpretation == "adapted"

    def load_curves(fits: list[FitConfig]) -> Array:
        likelihoods = experiment.load_abc_likelihoods(fits, interpretation)
        return np.array([likelihood.log_likelihood for likelihood in likelihoods])

    haloes = [fit.halo_name for fit in experiment.analogues]
    analogues = load_curves(experiment.analogues)
    controls = load_curves(experiment.controls)
    ratio = bootstrap_interval(
        _compute_limit_ratio, np.stack([analogues, controls], axis=1), haloes
    )
    stand_ins = describe_stand_ins(experiment.smooth_experiment)
    chapter = Chapter(PAPER, "enzi_limits", stand_ins)

    def make_finding(
        name: str, where: str, claim: str, published: str, judgement: Judgement
    ) -> Finding:
        id = f"enzi-f-sub-{name}"
        return chapter.make_finding(
            f"{id}-adapted" if adapted else id,
            where,
            claim,
            published,
            judgement,
            figure="enzi-sample-limits",
            variant_of=id if adapted else "",
            variant=_INTERPRETATIONS[interpretation],
        )

    def check_limit(curves: Array, published: float) -> Judgement:
        return check_ratio(bootstrap_interval(_compute_limit, curves, haloes), published, 2, ".2g")

    return [
        make_finding(
            "limit",
            "§4.2, Fig. 6",
            "The simulated lenses limit f_sub to below 0.0017, at 68%",
            "0.0017",
            judgement=check_limit(analogues, 1.7e-3),
        ),
        make_finding(
            "control",
            "§4.2, Fig. 6",
            "The control sample limits f_sub to below 0.0020, at 68%",
            "0.0020",
            judgement=check_limit(controls, 2e-3),
        ),
        make_finding(
            "agreement",
            "§4.2",
            "The simulated lenses and the control sample give the same limit on f_sub",
            "a ratio of 0.85",
            judgement=check_ratio(ratio, 1, 1.5, ".2f"),
        ),
    ]
