"""Findings, and the rules that turn measurements into verdicts."""

import math
from dataclasses import dataclass
from typing import Any

from lensutils.diagnostics.resampling import Estimate

HOLDS = "holds"
FAILS = "does not hold"
INCONCLUSIVE = "inconclusive"
NOT_TESTABLE = "not testable here"
STAND_INS = " on stand-ins"  # the suffix of a verdict that rests on substituted inputs
BEYOND = "Beyond the papers"  # the `paper` of our own questions, whose `published` is our target


@dataclass(frozen=True)
class Repeat:
    """A finding's measurement and verdict when everything is recomputed with `seed`."""

    seed: int
    ours: str
    verdict: str


@dataclass(frozen=True)
class Finding:
    """One claim of a paper, with our measurement and its verdict.

    Parameters
    ----------
    id : a stable identifier.
    paper, where : the paper, and the section, figure or table that makes the claim.
    claim, published : the claim, and the paper's value.
    ours : our measurement, with its 95% interval if it has one.
    substituted : the stand-ins for the paper's inputs, separated by semicolons.
    rule, verdict : the rule that decides the verdict, and its result.
    chapter : the notebook that shows the measurement.
    seeds : every run, the published one first; empty if the finding was not repeated.
    figure : the name, in `chapter`, of the figure or table that shows the number in `ours`.
    variant_of : the `id` of the finding that carries this claim's verdict; empty if this one does.
    variant : what distinguishes this test of the claim from the others, as a short phrase.
    post_hoc : whether the analysis or its rule was chosen after a result had been seen.
    """

    id: str
    paper: str
    where: str
    claim: str
    published: str
    ours: str
    substituted: str
    rule: str
    verdict: str
    chapter: str
    seeds: tuple[Repeat, ...] = ()
    figure: str = ""
    variant_of: str = ""
    variant: str = ""
    post_hoc: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "post_hoc", bool(self.post_hoc))  # JSON rejects NumPy's boolean

    @property
    def depends_on_seed(self) -> bool:
        """Whether the runs in `seeds` disagree on the verdict."""
        return len({repeat.verdict for repeat in self.seeds}) > 1


@dataclass(frozen=True)
class Judgement:
    """A formatted measurement, the rule applied to it, and the verdict."""

    ours: str
    rule: str
    verdict: str


def check_interval(
    estimate: Estimate, low: float, high: float, spec: str, note: str = ""
) -> Judgement:
    """Judge a claim: it holds if the whole interval is in the band, and fails if none of it is."""
    if low <= estimate.low and estimate.high <= high:
        verdict = HOLDS
    else:
        verdict = FAILS if estimate.high < low or estimate.low > high else INCONCLUSIVE
    band = f"{low:{spec}} to {high:{spec}}" if math.isfinite(high) else f"above {low:{spec}}"
    return Judgement(f"{estimate:{spec}}{note}", f"our interval against the band {band}", verdict)


def check_ratio(
    estimate: Estimate, published: float, factor: float, spec: str, note: str = ""
) -> Judgement:
    """Apply `check_interval` with a band from `published / factor` to `published * factor`."""
    return check_interval(estimate, published / factor, published * factor, spec, note)


def check_condition(condition: bool, ours: str, rule: str) -> Judgement:
    """Judge a claim that holds exactly if `condition` is true."""
    return Judgement(ours, f"holds if {rule}", HOLDS if condition else FAILS)


@dataclass(frozen=True)
class Chapter:
    """The fields that the findings of one chapter share."""

    paper: str
    name: str
    substituted: str

    def make_finding(
        self, id: str, where: str, claim: str, published: str, judgement: Judgement, **fields: Any
    ) -> Finding:
        """Combine a claim, its judgement and optional `fields` of `Finding` with this chapter's."""
        verdict = judgement.verdict
        if self.substituted and verdict != NOT_TESTABLE:
            verdict += STAND_INS
        return Finding(
            id=id,
            paper=self.paper,
            where=where,
            claim=claim,
            published=published,
            ours=judgement.ours,
            substituted=self.substituted,
            rule=judgement.rule,
            verdict=verdict,
            chapter=self.name,
            **fields,
        )
