"""An audit's verdicts and its out-of-distribution test, as text, table rows and JSON."""

import json
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from lensutils.core.reporting import format_interval, format_text_table, to_json_interval
from lensutils.diagnostics.alarm import Alarm, AlarmResult
from lensutils.diagnostics.estimators.archives import read_arrays
from lensutils.diagnostics.estimators.bias_tests import (
    BIASED,
    CATALOGUE_SIZES,
    UNINFORMATIVE,
    UNSHIFTED,
    ShiftVerdict,
)
from lensutils.diagnostics.estimators.predictions import PARAMETER_NAMES
from lensutils.errors import InputError

_CAUTION = (
    "`no bias found` holds only for these shifts, and only up to the lower end of the usable "
    "lenses. Errors are 1σ, and ranges hold 95%."
)


@dataclass(frozen=True, repr=False)
class Audit:
    """An estimator's audit. It prints as a report, and `audit[name]` is one shift's verdict.

    Parameters
    ----------
    shifts : the verdicts, by shift name.
    alarm : the result of the out-of-distribution test, if it was run.
    """

    shifts: Mapping[str, ShiftVerdict]
    alarm: AlarmResult | None = None

    def __post_init__(self) -> None:
        if self.alarm and "alarm" in self.shifts:
            raise InputError("The shift name 'alarm' is reserved for the alarm's entry. Rename it.")

    def __getitem__(self, shift: str) -> ShiftVerdict:
        return self.shifts[shift]

    def to_json(self) -> str:
        """Return the JSON text that `lensutils audit` prints."""
        entries = {name: asdict(result) for name, result in self.shifts.items()}
        return json.dumps(entries | ({"alarm": asdict(self.alarm)} if self.alarm else {}), indent=2)

    @property
    def catalogue_size(self) -> int:
        """The size whose coverage is shown: the largest of which each shift has 20 catalogues."""
        min_lens_count = min((result.lenses for result in self.shifts.values()), default=0)
        return max(size for size in CATALOGUE_SIZES if size == 1 or min_lens_count >= 20 * size)

    def format_rows(self) -> list[dict[str, str]]:
        """Return one table row for each shift, as a mapping from heading to text."""
        size = self.catalogue_size
        return [
            {
                "Shift": name if name.isprintable() else repr(name),
                "Lenses": f"{result.lenses:,}",
                "Verdict": result.verdict,
                "Bias": _format_with_error(result.bias, result.bias_error, "+.3g"),
                "Scatter / width": _format_with_error(result.scatter, result.scatter_error, ".2f"),
                f"95% covers, {size} at a time": _format_coverage(result, size),
                "Usable lenses": _format_usable_lenses(result),
            }
            for name, result in self.shifts.items()
        ]

    def format_headline(self) -> str:
        """Return a sentence on whether the unshifted estimator is informative and calibrated."""
        if (control := self.shifts.get(UNSHIFTED)) is None:
            return f"No shift is named `{UNSHIFTED}`, so a bias may be the estimator's own."
        if control.verdict == UNINFORMATIVE:
            return "With no shift the estimator is uninformative, so no shift can be judged."
        state = "of undecided calibration" if control.calibrated is None else "NOT calibrated"
        if control.calibrated:
            state = "calibrated, as far as these lenses show"
        if control.verdict == BIASED:
            state += ": it is biased, and every shift's bias includes that"
        if control.informative:
            return (
                f"With no shift the estimator is informative (rank correlation with the truth "
                f"{control.correlation:.2f}) and {state}."
            )
        return (
            f"With no shift the estimator is {state}. The truths are too alike to show that it "
            "reads the image; add unshifted lenses from the whole prior."
        )

    def format_notes(self) -> list[str]:
        """Return every shift's notes, prefixed with its name."""
        pairs = zip(self.format_rows(), self.shifts.values())
        return [f"{row['Shift']}: {note}" for row, result in pairs for note in result.notes]

    def __repr__(self) -> str:
        parts = []
        if rows := self.format_rows():
            notes = "\n".join(map(_wrap, self.format_notes()))
            parts = [_wrap(self.format_headline()), format_text_table(rows), notes, _wrap(_CAUTION)]
        if self.alarm:
            parts.append(_wrap(str(self.alarm)))
        return "\n\n".join(filter(None, parts))


def run_alarm_on_files(simulated: Path, real: Path) -> AlarmResult:
    """Run the out-of-distribution test on two .npz files.

    Parameters
    ----------
    simulated : holds the simulations' `summaries`, and their true parameters as `truth`.
    real : holds the catalogue's `summaries`.

    Returns
    -------
    The test's result for that catalogue.
    """
    column_names = *PARAMETER_NAMES, "beta"
    names = "summaries", "truth", *column_names
    simulations, catalogue = (read_arrays(path, names) for path in (simulated, real))
    for path, arrays in (simulated, simulations), (real, catalogue):
        if "summaries" not in arrays:
            raise InputError(f"{path} has no array named `summaries`.")
    columns = [simulations[name] for name in column_names if name in simulations]
    truth = simulations.get("truth", list(zip(*columns)) or None)
    return Alarm(simulations["summaries"], truth)(catalogue["summaries"])


def _wrap(text: str) -> str:
    return textwrap.fill(text, 100)


def _format_with_error(value: float | None, error: float | None, spec: str) -> str:
    if value is None:
        return "-"
    return f"{value:{spec}}" + ("" if error is None else f" ± {error:.2{spec[-1]}}")


def _format_coverage(result: ShiftVerdict, size: int) -> str:
    if size not in result.coverage:
        return "-"
    interval = to_json_interval(result.coverage[size], *result.coverage_interval[size])
    return format_interval(interval, ".0%")


def _format_usable_lenses(result: ShiftVerdict) -> str:
    if result.usable_lenses is None or result.usable_lenses_interval is None:
        return "-"
    interval = to_json_interval(result.usable_lenses, *result.usable_lenses_interval, digits=2)
    if interval["high"] and result.verdict == BIASED:
        return format_interval(interval, ",g")
    return f"over {interval['low'] or 0:,g}"
