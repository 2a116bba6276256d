"""The report and the figure of planted results, without running a fit."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import gamma

from lensutils import PowerLaw
from lensutils.modelling.flags import check_chi2, check_convergence
from lensutils.modelling.substructure.likelihood import F_SUB_GRID
from lensutils.studies.halo.biases import PARAMETERS
from lensutils.studies.halo.plots import _draw_biases
from lensutils.studies.halo.report import make_table_rows, summarise_lens, summarise_study


def summarise_planted(log_likelihood, flags=(), reduced_chi2=1.0):
    """Return the lens's report, its table row, the notes, and the figure's three axes."""
    names = "size_ratio", "delay_ratio", "arc_delay_error", "sheet_factor"
    bias = dict.fromkeys([*names, *(f"true_{name}" for name in PARAMETERS)], 0.8)
    bias |= dict.fromkeys(PARAMETERS, (1.0, 0.9, 1.1))
    bias |= {"flags": np.array(flags, str), "delay_ratio_interval": (0.7, 0.9)}
    bias["reduced_chi2"] = reduced_chi2
    comparison = SimpleNamespace(true=PowerLaw.from_einstein_radius(1.0))
    lens = summarise_lens(comparison, bias, {"log_likelihood": log_likelihood})
    report = summarise_study({"z": {"halo": lens}}, None, [], None)
    axes = Figure().subplots(3)
    _draw_biases(axes, 0, lens, {"color": "black"})
    return lens, *make_table_rows(report), report["notes"], axes


@pytest.mark.parametrize(
    ("mean", "sigma", "status", "limit"),
    [
        (0, 10, "no constraint", None),
        (0, 0.01, "upper limit", 0.01 * np.sqrt(2 * gamma(1 / 4).ppf(0.95))),  # of f²/2σ²
        (0.03, 0.001, "detection", 0.03 + 1.645 * 0.001),
        (0.1, 0.01, "detection", None),
    ],
)
def test_limit_is_reported_only_if_the_data_set_it(mean, sigma, status, limit):
    lens, row, notes, _ = summarise_planted(-0.5 * ((F_SUB_GRID - mean) / sigma) ** 2)
    assert lens["f_sub"]["status"] == row["f_sub, status"] == status
    assert lens["f_sub"]["limit_95"] == (limit and pytest.approx(limit, rel=0.03))
    assert (row["f_sub, 95% limit"] == "none") == (limit is None) == bool(notes)
    assert (row["H₀ bias"], lens["failed_fit"]) == ("-20%", None)


def test_small_excess_of_chi2_is_flagged_but_keeps_its_biases():
    lens, row, _, _ = summarise_planted(-F_SUB_GRID * 1e3, check_chi2(1.2, 3000), 1.2)
    assert (len(lens["flags"]), row["H₀ bias"]) == (1, "-20%")


@pytest.mark.parametrize(
    ("flags", "reduced_chi2"),
    [(check_chi2(3.0, 3000), 3.0), (check_convergence(np.arange(20.0)), 1.0), ([], np.nan)],
)
def test_failed_fit_has_no_bias_in_the_summary_the_table_or_the_figure(flags, reduced_chi2):
    lens, row, notes, axes = summarise_planted(-F_SUB_GRID * 1e3, flags, reduced_chi2)
    assert {lens[key] for key in ("size_ratio", "delay_ratio", "h0_bias", "f_sub")} == {None}
    assert lens["failed_fit"]["h0_bias"] == pytest.approx(-0.2)
    assert {row[key] for key in ("Size ratio", "Delay ratio", "H₀ bias", "f_sub, σ")} == {"none"}
    assert "the fit failed" in notes[0]
    assert not any(panel.lines for panel in axes)
