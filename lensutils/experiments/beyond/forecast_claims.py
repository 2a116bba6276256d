"""Findings on the number of lenses that a measurement of subhaloes needs."""

from dataclasses import replace

import numpy as np

from lensutils.diagnostics.resampling import Estimate
from lensutils.experiments.beyond.forecast_experiment import ForecastExperiment, estimate_sum_ratio
from lensutils.experiments.verdicts import BEYOND, Chapter, Finding, check_interval, check_ratio
from lensutils.mocks.instruments import get_instrument
from lensutils.physics.lens import Array

_CHAPTER = Chapter(BEYOND, "beyond_forecast", "generated sources; model PSFs")
_CLAIMS = {
    "abundance": "A sample of {} lenses tells f_sub = 0.005 from 0.02 at 3σ",
    "warm": "A sample of {} lenses tells cold from warm dark matter at 3σ",
}


def evaluate_forecast_claims(experiment: ForecastExperiment) -> list[Finding]:
    """Evaluate the claims of the chapter `beyond_forecast`.

    Parameters
    ----------
    experiment : the forecast.

    Returns
    -------
    The findings on both tests with each instrument, on the nuisances, and on real lenses.
    """
    findings = []
    lens_count = experiment.lens_count
    for test, claim in _CLAIMS.items():
        parent_id = f"beyond-forecast-{test}"
        for instrument in experiment.instruments:
            count = experiment.load_sample(instrument).estimate_lens_count(test)
            name = get_instrument(instrument).name
            finding = _CHAPTER.make_finding(
                parent_id,
                "Our forecast",
                claim.format(lens_count),
                f"at most {lens_count} lenses",
                check_interval(count, 0, lens_count, ",.0f", f" lenses with {name}"),
                figure="forecast-counts",
                variant=name,
            )
            if instrument != experiment.instruments[0]:
                finding = replace(finding, id=f"{parent_id}-{instrument}", variant_of=parent_id)
            findings.append(finding)
    instrument = experiment.instruments[0]
    note = f" times as many, for f_sub with {get_instrument(instrument).name}"
    return [
        *findings,
        _CHAPTER.make_finding(
            "beyond-forecast-nuisances",
            "Our forecast",
            "Marginalising the nuisances at most doubles the number of lenses needed",
            "at most 2 times as many",
            check_interval(estimate_nuisance_cost(experiment, instrument), 0, 2, ".2f", note),
            figure="forecast-counts",
        ),
        _CHAPTER.make_finding(
            "beyond-forecast-slacs",
            "Our forecast",
            "The forecast's HST mocks are as informative as real SLACS lenses",
            "within a factor of 2",
            check_ratio(estimate_slacs_ratio(experiment), 1, 2, ".2f", " times their mean Δln L"),
            figure="forecast-slacs",
            post_hoc=True,
        ),
    ]


def estimate_nuisance_cost(experiment: ForecastExperiment, instrument: str) -> Estimate:
    """Compare the lenses needed for the test of f_sub with and without the nuisances.

    Parameters
    ----------
    experiment, instrument : the forecast, and the name of one of its instruments.

    Returns
    -------
    The ratio of the two sample sizes, with its 95% interval.
    """
    samples = [experiment.load_sample(instrument, has_nuisances) for has_nuisances in (False, True)]
    pairs = np.transpose([sample.get_information("abundance") for sample in samples])
    return estimate_sum_ratio(pairs)


def estimate_slacs_ratio(experiment: ForecastExperiment) -> Estimate:
    """Compare the default HST mocks with the real lenses, in the test of f_sub.

    Parameters
    ----------
    experiment : the forecast.

    Returns
    -------
    The mocks' mean expected Δln L over that of the real lenses, with its 95% interval.
    """
    mock = experiment.load_default_sample().get_information("abundance")
    real = np.asarray(experiment.slacs_lenses["information"])
    rng = np.random.default_rng(0)

    def resample_means(values: Array) -> Array:
        return rng.choice(values, (2000, values.size)).mean(axis=1)

    low, high = np.quantile(resample_means(mock) / resample_means(real), [0.025, 0.975])
    return Estimate(mock.mean() / real.mean(), low, high)
