"""The outcome of each test case of the posterior estimator, relative to its control."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lensutils.diagnostics.resampling import Estimate, wilson_interval
from lensutils.experiments.filipp.posterior_population import PopulationEstimates
from lensutils.neural.posterior import PRIOR_MEAN, PRIOR_SIGMA, SIGMA_SUB_INDEX
from lensutils.physics.lens import Array

TWO_SIGMA = 0.9545
_MAX_RELATIVE_WIDTH = 0.9  # of an informative posterior, relative to the prior


@dataclass(frozen=True, eq=False)
class CaseSummary:
    """The first-round results of one test case, beside those of its control.

    Parameters
    ----------
    estimates : the population posteriors of the test case's catalogues.
    control : those of the same seeds without the shift.
    """

    estimates: PopulationEstimates
    control: PopulationEstimates

    @property
    def bias(self) -> Estimate:
        """The catalogues' mean error in the population's mean Σ_sub, in kpc⁻²."""
        return _estimate_mean(self.estimates.bias)

    @property
    def effect(self) -> Estimate:
        """The bias minus that of the control, in kpc⁻²."""
        return _estimate_mean(self.estimates.bias - self.control.bias)

    @property
    def miss_rate(self) -> Estimate:
        """The fraction of catalogues whose 2σ region excludes the true population."""
        misses = self.estimates.credible_level > TWO_SIGMA
        return wilson_interval(misses.mean(), misses.size)

    @property
    def relative_width(self) -> float:
        """The typical width of one lens's posterior over that of the prior."""
        return float(self.estimates.lens_sigma.mean() / PRIOR_SIGMA[SIGMA_SUB_INDEX])

    @property
    def outcome(self) -> str:
        """One of "uninformative", "no effect" and "biased"; or "control" without a shift."""
        is_wide = self.relative_width > _MAX_RELATIVE_WIDTH
        offset = self.estimates.lens_mean.mean() - PRIOR_MEAN[SIGMA_SUB_INDEX]
        if is_wide and abs(offset) < PRIOR_SIGMA[SIGMA_SUB_INDEX]:
            return "uninformative"
        if self.estimates is self.control:
            return "control"
        return "no effect" if self.effect.low <= 0 <= self.effect.high else "biased"


def _estimate_mean(values: Array) -> Estimate:
    half_width = 1.96 * values.std(ddof=1) / np.sqrt(values.size)
    return Estimate(*(values.mean() + np.array([0, -half_width, half_width])).tolist())


def summarise_cases(estimates: Mapping[str, PopulationEstimates]) -> dict[str, CaseSummary]:
    """Pair every test case with its control: no shift, or for the split, the training group.

    Parameters
    ----------
    estimates : by test case, including those controls.

    Returns
    -------
    A summary of each test case.
    """
    return {
        name: CaseSummary(case, estimates["split_control" if name.startswith("split") else "none"])
        for name, case in estimates.items()
    }
