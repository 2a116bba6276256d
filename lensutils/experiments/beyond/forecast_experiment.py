"""The samples of the forecast, and the steps from the mocks of Part I to real SLACS lenses."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from astropy.table import Table
from numpy.typing import ArrayLike

from lensutils.core.rng import make_rng
from lensutils.core.validation import check_choice, convert_integer
from lensutils.diagnostics.resampling import Estimate, bootstrap_interval
from lensutils.experiments.beyond.forecast_lenses import ForecastLens, InformationConfig
from lensutils.mocks.galaxies import HALF_LIGHT_RADIUS
from lensutils.mocks.instruments import HST, INSTRUMENTS, get_instrument
from lensutils.modelling.substructure.flexible_fit import DEFAULT_PRIORS, NO_NUISANCES
from lensutils.modelling.substructure.likelihood import MIN_SIGNIFICANCE
from lensutils.physics.lens import Array
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result

SLACS_TABLE_PATH = Path(__file__).with_name("slacs_arcs.csv")  # from benchmarks/slacs_arcs.py
MIN_LOG_RATIO = MIN_SIGNIFICANCE**2 / 2
DEFAULT_LENS = ForecastLens()
_MAX_LENS_COUNT = 1_000_000
_SAMPLE_COUNT = 1000  # simulated samples for each truth
_PART_ONE_MAGNITUDE = 22.75  # gives the peak signal-to-noise ratio of 30
_SLACS_BLUR_SIGMA = 0.027  # arcsec; gives the median width of the real lenses' PSFs


def _list_steps() -> dict[str, ForecastLens]:
    """Return lenses that each differ from the previous one in a single field."""
    lens = ForecastLens(
        source_magnitude=_PART_ONE_MAGNITUDE,
        source_radius=HALF_LIGHT_RADIUS,
        lens_magnitude=None,
        priors=NO_NUISANCES,
    )
    coarse = replace(HST, pixel_scale=0.05)
    blurred = replace(coarse, optics=replace(HST.optics, blur_sigma=_SLACS_BLUR_SIGMA))
    changes: dict[str, dict] = {
        "Start at the depth of Part I": {},
        "Marginalise the nuisances": {"priors": DEFAULT_PRIORS},
        "Add the lens light's noise": {"lens_magnitude": DEFAULT_LENS.lens_magnitude},
        "Shrink the source": {"source_radius": DEFAULT_LENS.source_radius},
        "Dim the source: the forecast": {"source_magnitude": DEFAULT_LENS.source_magnitude},
        "Use pixels of 0.05″": {"instrument": coarse},
        "Broaden the PSF": {"instrument": blurred},
        "Use J0252+0039's redshifts": {"z_lens": 0.28, "z_source": 0.982},
    }
    return {label: (lens := replace(lens, **fields)) for label, fields in changes.items()}


STEPS = _list_steps()


@dataclass(frozen=True)
class ForecastProfileConfig:
    """The sizes of one profile. The defaults are those of `standard`."""

    instrument_count: int = len(INSTRUMENTS)
    mock_count: int = 12
    step_count: int = len(STEPS)
    step_mock_count: int = 6
    simulation_count: int = 4000
    control_count: int = 24


_PROFILE_CONFIGS = {
    "quick": ForecastProfileConfig(
        instrument_count=1,
        mock_count=1,
        step_count=1,
        step_mock_count=1,
        simulation_count=1000,
        control_count=2,
    ),
    "standard": ForecastProfileConfig(),
    "paper": ForecastProfileConfig(mock_count=100, step_mock_count=100, control_count=200),
}


@dataclass(frozen=True)
class ForecastSample:
    """The results of several mock lenses. `sample[name]` has one row for each.

    Parameters
    ----------
    results : those of `InformationConfig.task`.
    """

    results: list[Result]

    def __getitem__(self, name: str) -> Array:
        return np.array([result[name] for result in self.results], float)

    def get_information(self, test: str) -> Array:
        """Average Δln L over the subhaloes, the noise and both truths.

        Parameters
        ----------
        test : "abundance" or "warm".

        Returns
        -------
        The expected Δln L of each lens.
        """
        return self[f"{test}/quantiles"].mean(axis=(1, 2))

    def estimate_lens_count(self, test: str) -> Estimate:
        """Find the sample size at which the expected Δln L is 4.5, which is 3σ.

        Parameters
        ----------
        test : "abundance" or "warm".

        Returns
        -------
        The number of lenses to two digits, with its 95% interval from resampling the mocks.
        """
        mean = _bootstrap_rows(np.mean, self.get_information(test))
        with np.errstate(divide="ignore"):
            counts = MIN_LOG_RATIO / np.maximum([mean.value, mean.high, mean.low], 0)
        return Estimate(*(float(f"{count:.2g}") for count in counts))

    def compute_power(self, test: str, lens_count: int) -> float:
        """Simulate samples from each lens's whole distribution of Δln L, which is skewed.

        Parameters
        ----------
        test, lens_count : "abundance" or "warm", and the size of a sample.

        Returns
        -------
        The probability that a sample favours the truth by a Δln L of 4.5 or more.
        """
        values = self[f"{test}/quantiles"].swapaxes(0, 1).reshape(2, -1)
        probabilities = np.full(values.shape[1], 1 / values.shape[1])
        counts = make_rng(0, test, "samples").multinomial(lens_count, probabilities, _SAMPLE_COUNT)
        return float(np.mean(counts @ values.T >= MIN_LOG_RATIO))


class ForecastExperiment:
    """The mocks of the forecast for each instrument, with and without the nuisances.

    Parameters
    ----------
    project : supplies the profile and the results.
    lens : the depth, redshifts and brightness of all mocks. Any but the default's are computed.
    instrument : "hst", "jwst" or "euclid"; by default all three, or HST at the quick profile.
    lens_count : the size of the planned sample, up to a million.
    """

    def __init__(
        self,
        project: Project,
        lens: ForecastLens = DEFAULT_LENS,
        instrument: str | None = None,
        lens_count: int = 100,
    ) -> None:
        self.project = copy(project)
        self.project.may_compute |= lens != DEFAULT_LENS
        self.config = _PROFILE_CONFIGS[project.profile]
        self.lens = lens
        self.instruments = list(INSTRUMENTS)[: self.config.instrument_count]
        if instrument is not None:
            check_choice("instrument", instrument.lower(), INSTRUMENTS)
            self.instruments = [instrument.lower()]
        self.lens_count = convert_integer("lens_count", lens_count, 1, _MAX_LENS_COUNT)
        self.slacs_lenses = Table.read(SLACS_TABLE_PATH)

    def load_sample(self, instrument: str, has_nuisances: bool = True) -> ForecastSample:
        """Load the mocks of one forecast.

        Parameters
        ----------
        instrument, has_nuisances : its name, and whether the likelihood marginalises nuisances.

        Returns
        -------
        Their results. Every instrument observes the same lenses.
        """
        priors = DEFAULT_PRIORS if has_nuisances else NO_NUISANCES
        lens = replace(self.lens, instrument=get_instrument(instrument), priors=priors)
        return self._load(lens, self.config.mock_count)

    def load_default_sample(self) -> ForecastSample:
        """Load the HST mocks with default settings, which are meant to resemble SLACS.

        Returns
        -------
        Their results.
        """
        return self._load(DEFAULT_LENS, self.config.mock_count)

    def load_steps(self) -> dict[str, ForecastSample]:
        """Load the steps from the mocks of Part I to SLACS, which no parameter affects.

        Returns
        -------
        The results of the same few lenses, by the change that each step makes.
        """
        steps = list(STEPS.items())[: self.config.step_count]
        return {label: self._load(lens, self.config.step_mock_count) for label, lens in steps}

    def estimate_control_ratio(self, test: str, name: str) -> Estimate:
        """Divide the information of a control by the forecast's, over all the mocks.

        Parameters
        ----------
        test, name : "abundance" or "warm", and "control", "null" or "gaussian".

        Returns
        -------
        The ratio of the sums, with its 95% interval from resampling the lenses.
        """
        samples = [self.load_sample(n, flag) for n in self.instruments for flag in (True, False)]
        pairs = [[sample[f"{test}/{name}"], sample.get_information(test)] for sample in samples]
        return estimate_sum_ratio(np.sum(pairs, axis=0).T)

    def _load(self, lens: ForecastLens, mock_count: int) -> ForecastSample:
        counts = self.config.simulation_count, self.config.control_count
        configs = [InformationConfig(replace(lens, index=i), *counts) for i in range(mock_count)]
        return ForecastSample(self.project.load([config.task for config in configs]))


def _bootstrap_rows(statistic: Callable[[Array], ArrayLike], rows: ArrayLike) -> Estimate:
    """Return a statistic of independent `rows`, with its 95% bootstrap interval."""
    table = np.asarray(rows)
    return bootstrap_interval(statistic, table, list(map(str, range(len(table)))))


def estimate_sum_ratio(pairs: Array) -> Estimate:
    """Return the sum of the first column of `pairs` over that of the second."""
    return _bootstrap_rows(lambda rows: np.divide(*rows.sum(axis=0)), pairs)
