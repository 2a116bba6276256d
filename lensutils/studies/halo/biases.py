"""The stage that compares a fit with its truth, and tables of its results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lensutils.diagnostics.bias import SOURCE_FREQUENCY_EDGES, Comparison, compute_bin_centres
from lensutils.diagnostics.profiles import fit_power_law
from lensutils.diagnostics.resampling import Estimate, bootstrap_interval
from lensutils.physics.lens import Array
from lensutils.physics.mass_map import circular_einstein_radius
from lensutils.studies.halo.fits import FitConfig
from lensutils.workflow.tasks import Result, Stage, Task

PARAMETERS = "einstein_radius", "slope", "core"
_LARGE_WAVELENGTHS = 0.45, np.inf  # arcsec; above 3 kpc at z = 0.6
_SMALL_WAVELENGTHS = 0.06, 0.12  # arcsec; 0.4 to 0.8 kpc at z = 0.6


def make_bias_task(config: FitConfig) -> Task:
    """Return the task that measures a fit's biases."""
    return Task(BIAS, f"bias of {config.scene.name}", config, config.input_tasks)


def restore_comparison(config: FitConfig, result: Result, *upstream: Result) -> Comparison:
    """Return a stored fit with its truth, from the results of `config.input_tasks`."""
    return Comparison(config.restore_fit(result, *upstream), *config.scene.simulate_mock(*upstream))


@dataclass(frozen=True, eq=False)
class BiasTable:
    """The results of `make_bias_task` for several fits. `table[column]` has one row per fit."""

    configs: Sequence[FitConfig]
    results: Sequence[Result]

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, column: str) -> Array:
        return np.array([result[column] for result in self.results])

    @property
    def names(self) -> list[str]:
        return [config.scene.name for config in self.configs]

    @property
    def flagged_count(self) -> int:
        """The number of fits with at least one flag."""
        return sum(result["flags"].size > 0 for result in self.results)

    def count_flags(self, prefix: str) -> int:
        """Return the number of fits with a flag that starts with `prefix`."""
        return sum(
            any(flag.startswith(prefix) for flag in result["flags"]) for result in self.results
        )

    def estimate_h0_error(self) -> Estimate:
        """Return the median over fits of |inferred H0 / true H0 - 1|."""
        return self.estimate_statistic(np.median, abs(self["delay_ratio"] - 1))

    def sort_configs(self, column: str) -> list[FitConfig]:
        """Return the fits in ascending order of `column`."""
        return [self.configs[index] for index in np.argsort(self[column])]

    def estimate_statistic(self, statistic: Callable[[Array], Any], rows: str | Array) -> Estimate:
        """Return a statistic of a named column, or of one row per fit, bootstrapped by halo."""
        haloes = [config.halo_name for config in self.configs]
        return bootstrap_interval(statistic, self[rows] if isinstance(rows, str) else rows, haloes)

    def get_medians(self, parameter: str) -> Array:
        """Return each posterior's median."""
        medians, _, _ = self[parameter].T
        return medians

    def compute_errors(self, parameter: str) -> Array:
        """Return each posterior's median minus the truth."""
        return self.get_medians(parameter) - self[f"true_{parameter}"]

    def count_covered(self, parameter: str, level: float) -> int:
        """Return how many central intervals of probability `level` contain the truth."""
        return int((np.abs(self[f"rank_{parameter}"] - 0.5) <= level / 2).sum())


def _average_log_power_ratio(spectra: Array, wavelength_range: tuple[float, float]) -> float:
    """Return the mean of log10(true / fitted) over one band of a source's two spectra."""
    true, fitted = spectra
    shortest, longest = wavelength_range
    wavelengths = 1 / compute_bin_centres(SOURCE_FREQUENCY_EDGES)
    return float(np.log10(true / fitted)[(shortest < wavelengths) & (wavelengths < longest)].mean())


def _measure_biases(config: FitConfig, result: Result, *upstream: Result) -> dict[str, Any]:
    comparison = restore_comparison(config, result, *upstream)
    fit = comparison.fit
    power_law = fit_power_law(comparison.true, circular_einstein_radius(comparison.true))
    true_kappa_power, fitted_kappa_power = comparison.kappa_spectra
    source_spectra = comparison.source_spectra
    delay_ratios = [comparison.delay_ratio(lens) for lens in fit.model.make_lenses(fit.points[::4])]
    biases = {
        "size_ratio": comparison.size_ratio,
        "delay_ratio": comparison.delay_ratio(),
        "delay_ratio_interval": np.quantile(delay_ratios, [0.1587, 0.8413]),
        "rank_delay_ratio": np.mean(np.less(delay_ratios, 1)),
        "pair_error": comparison.pair_error,
        "arc_delay_error": comparison.arc_delay_error,
        "arc_residual": comparison.arc_residual,
        "kappa_power": np.nanmean(np.log10(true_kappa_power / fitted_kappa_power)),
        "large_scale_power": _average_log_power_ratio(source_spectra, _LARGE_WAVELENGTHS),
        "small_scale_power": _average_log_power_ratio(source_spectra, _SMALL_WAVELENGTHS),
        "reduced_chi2": result["reduced_chi2"],
        "flags": result["flags"],
    }
    biases["sheet_factor"], biases["sheet_share"] = comparison.mass_sheet
    for name in PARAMETERS:
        truth = getattr(power_law, name)
        biases[name] = fit.interval(name)
        biases[f"true_{name}"] = truth
        biases[f"rank_{name}"] = np.mean(fit.samples[name] < truth)
    return biases


def _check_biases(config: FitConfig, _: Result, *inputs: Result) -> list[float]:
    comparison = restore_comparison(config, *inputs)
    return [comparison.size_ratio, comparison.delay_ratio(), comparison.arc_delay_error]


BIAS = Stage("bias", 1, _measure_biases, _check_biases, tolerance=1e-3, cpu_seconds=1)
