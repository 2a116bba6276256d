"""The sample sizes and fit budgets of each profile, for halo studies and for Part I."""

from dataclasses import dataclass, replace

from lensutils.core.settings import serialised_as
from lensutils.inference.abc import AbcConfig
from lensutils.mocks.table1 import HALOES
from lensutils.modelling.fit import BRIEF_BUDGET, PAPER_BUDGET, STANDARD_BUDGET, Budget


@serialised_as(
    "Plan",
    fof_ids="haloes",
    control_count="controls",
    subset_size="few",
    blind_budget="blind",
    variant_budget="variant",
    longest_budget="longest",
    core_radii="cores",
)
@dataclass(frozen=True)
class ProfileConfig:
    """One profile; the defaults are those of `standard`. Every field enters `HaloStudy.key`."""

    fof_ids: tuple[int, ...] = tuple(HALOES)
    thinning: float = 1.0  # multiplies the analogues' particle masses
    control_count: int = 20  # for each kind of source
    subset_size: int = 6  # lenses in the more expensive tests
    step: int = 3  # pixels between mesh vertices
    blind_budget: Budget = STANDARD_BUDGET
    variant_budget: Budget = BRIEF_BUDGET
    longest_budget: Budget = PAPER_BUDGET
    chain_steps: int = 1800
    core_radii: tuple[float, ...] = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)  # arcsec


TINY_BUDGET = Budget(starts=6, ascent=4, first=AbcConfig(1, 100, 25), final=AbcConfig(2, 120, 25))
PROFILE_CONFIGS = {
    "quick": ProfileConfig(
        fof_ids=(91, 140),
        thinning=10.0,
        control_count=2,
        subset_size=2,
        step=6,
        blind_budget=TINY_BUDGET,
        variant_budget=TINY_BUDGET,
        longest_budget=replace(TINY_BUDGET, ascent=6),
        chain_steps=30,
        core_radii=(0.0, 0.3),
    ),
    "standard": ProfileConfig(),
    "paper": ProfileConfig(
        blind_budget=PAPER_BUDGET, variant_budget=STANDARD_BUDGET, chain_steps=24_000
    ),
}
