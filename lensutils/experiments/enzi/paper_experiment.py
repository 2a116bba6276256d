"""The lenses of Part I fitted with the paper's method, and its switches crossed."""

from dataclasses import replace

import numpy as np

from lensutils.experiments.enzi.core_switches import METHODS, SwitchConfig
from lensutils.experiments.enzi.smooth_experiment import SmoothExperiment
from lensutils.inference.abc import AbcConfig
from lensutils.modelling.fit import PAPER_BUDGET, Budget
from lensutils.modelling.method import PAPER_METHOD
from lensutils.studies.halo.biases import BiasTable
from lensutils.studies.halo.fits import ChainConfig, FitConfig, select_coarse_step

# By profile: the budget of each fit, and the indices of the lenses whose switches are crossed.
_SIZES = {
    "quick": (Budget(6, 1, AbcConfig(1, 80, 25), AbcConfig(2, 80, 25)), slice(-1, None)),
    "standard": (Budget(24, 6, AbcConfig(1, 150, 30), AbcConfig(3, 150, 30)), slice(None)),
    "paper": (PAPER_BUDGET, slice(None)),
}
_CONTROL_CORE = 0.3  # arcsec
_REFIT_LABELS = {"each_phase": "", "once": ", frozen", "each_regime": ", refitted"}


class PaperExperiment:
    """Fits with `PAPER_METHOD`, which start from the lens's fit without a core unless blind.

    Parameters
    ----------
    smooth : supplies the lenses, and loads the results of `fits` and `controls`.
    """

    def __init__(self, smooth: SmoothExperiment) -> None:
        self.smooth = smooth
        self.budget, self._crossed = _SIZES[smooth.project.profile]
        self.fits = self.make_fits(smooth.analogues)
        self.controls = self.make_fits(smooth.controls[: smooth.config.subset_size])

    @property
    def subset_fits(self) -> list[FitConfig]:
        """Fits on a coarse mesh of the two lenses of `subset` with the largest relative cores."""
        smooth = self.smooth
        mocks = {fit: smooth.mocks[fit.scene] for fit in smooth.subset}
        ranked = sorted(mocks, key=lambda fit: mocks[fit]["einstein_radius"] / mocks[fit]["core"])
        fits = []
        for blind, fit in zip(ranked[:2], self.make_fits(ranked)):
            pixel_count = int(mocks[blind]["pixels"])
            step = select_coarse_step(fit.step, pixel_count, smooth.coarse_vertex_count)
            fits.append(replace(fit, step=step))
        return fits

    @property
    def longest_fits(self) -> list[FitConfig]:
        """The `subset_fits` with the paper's own budget."""
        return [replace(fit, budget=self.smooth.config.longest_budget) for fit in self.subset_fits]

    @property
    def central_image_fits(self) -> list[FitConfig]:
        """Blind fits with a central image, which a start without a core would prejudge."""
        fits = self.smooth.central_image_fits
        return [replace(fit, budget=self.budget, method=PAPER_METHOD) for fit in fits]

    @property
    def chain(self) -> ChainConfig:
        """An MCMC run on the evidence of the first of `longest_fits`."""
        return ChainConfig(self.longest_fits[0], self.smooth.config.chain_steps)

    @property
    def switch_configs(self) -> list[SwitchConfig]:
        """The crossed switches on the analogues, then on a coreless and a cored control."""
        smooth = self.smooth
        free_fits = [*smooth.analogues[self._crossed], smooth.controls[0]]
        coreless_fits = smooth.make_variants(free_fits, core=0.0)
        free_fits += smooth.make_cored_controls(_CONTROL_CORE)[:1]
        coreless_fits += smooth.make_cored_controls(_CONTROL_CORE, core=0.0)[:1]
        sizes = self.budget.ascent, smooth.coarse_vertex_count
        return [SwitchConfig(*pair, *sizes) for pair in zip(coreless_fits, free_fits)]

    def is_adequate(self) -> bool:
        """Return whether `fits` may carry verdicts, by the last rule of `core_switches`."""
        unconverged_count = self.smooth.load_biases(self.fits).count_flags("not converged")
        control_size = self.smooth.load_biases(self.controls)["size_ratio"].mean()
        return unconverged_count <= len(self.fits) / 4 and 0.9 <= control_size <= 1.1

    def load_switches(self) -> BiasTable:
        """Return a table with a row for each of `switch_configs`, and a column for each method."""
        configs = self.switch_configs
        results = self.smooth.project.load([config.task for config in configs])
        return BiasTable([config.free_fit for config in configs], results)

    def summarise_switches(self) -> list[dict[str, str]]:
        """Return a row of text for each method, by the rules of `core_switches`."""
        table = self.load_switches()
        true_cores = self.smooth.load_biases(list(table.configs[:-2]))["true_core"]
        core_ratios = table["core"][:-2] / true_cores[:, None]
        is_fitted = table["is_at_noise_level"][:-2].astype(bool)
        small_counts = (is_fitted & (core_ratios < 0.1)).sum(axis=0)
        restored_counts = (is_fitted & (core_ratios > 0.5) & (core_ratios < 2)).sum(axis=0)
        log_odds = np.median(table["log_odds"][:-2], axis=0)
        *sizes, coreless_sizes, cored_sizes = table["size_ratio"]
        return [
            {
                "Restart": "yes" if method.restart else "no",
                "Source prior": ("scale-free" if method.scale_free else "per arcsec")
                + _REFIT_LABELS[method.strength_refit],
                "Core prior": f"{method.core_median:g}″",
                "Median ln odds": f"{log_odds[index]:+.0f}" if method.restart else "",
                "Small cores": f"{small_counts[index]} of {len(sizes)}",
                "Restored cores": f"{restored_counts[index]} of {len(sizes)}",
                "Mean size ratio": f"{np.mean(sizes, axis=0)[index]:.2f}",
                "Coreless control": f"{coreless_sizes[index]:.2f}",
                "Cored control": f"{cored_sizes[index]:.2f}",
            }
            for index, method in enumerate(METHODS)
        ]

    def make_fits(self, fits: list[FitConfig]) -> list[FitConfig]:
        """Configure fits of the same images with the paper's method.

        Parameters
        ----------
        fits : blind fits with the default method.

        Returns
        -------
        One fit for each, which starts from its variant without a core.
        """
        parents = self.smooth.make_variants(fits, core=0.0)
        return [fit.make_variant(self.budget, core=None, method=PAPER_METHOD) for fit in parents]
