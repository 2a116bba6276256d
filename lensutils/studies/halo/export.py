"""The files that `lensutils halo` writes; see book/halo_outputs.md."""

import csv
import io
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from lensutils.core.output_directory import SUMMARY_FILE, OutputDirectory
from lensutils.core.plotting import render_png
from lensutils.core.reporting import Report, format_text_table
from lensutils.core.settings import hash_file
from lensutils.diagnostics.bias import Comparison
from lensutils.errors import Refusal
from lensutils.imaging.cutouts import write_observation
from lensutils.studies.halo.plots import plot_halo_and_twins
from lensutils.studies.halo.report import LENS_KINDS, make_table_rows
from lensutils.studies.halo.study import HaloStudy
from lensutils.workflow.project import Project

TABLE_FILE = "table.csv"
FIGURE_FILE = "halo.png"


def export_study(
    study: HaloStudy,
    input_path: Path,
    output_directory: Path,
    *,
    profile: str,
    workers: int | None,
    scheduler: str | None,
    format_note: Callable[[str], str],
) -> str:
    """Run `study`, write its files into `output_directory`, and return the text to print.

    Finished tasks are cached there too, so that an interrupted run resumes. `format_note` rewrites
    the Python arguments that notes name.
    """
    study.read_map()  # refuses an oversized map before `study.key` hashes its file
    mock_names = [_get_mock_name(name, kind) for name in study.scenes for kind in LENS_KINDS]
    directory = OutputDirectory(output_directory, study.key, [TABLE_FILE, FIGURE_FILE, *mock_names])
    directory.check_writable()
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        result = study.run(Project(profile, output_directory, workers, scheduler).compute)
    except Refusal:
        with suppress(OSError):
            output_directory.rmdir()  # succeeds only if it is empty
        raise
    report: Report = {"input": input_path.name, "input_sha256": hash_file(input_path)}
    report |= {"profile": profile, **result.report}
    if profile == "quick":
        report["flags"] = ["the quick profile is too small for conclusions", *report["flags"]]
    report["notes"] = list(map(format_note, report["notes"]))
    for by_kind in report["projections"].values():
        for lens in by_kind.values():
            if "skipped" in lens:
                lens["skipped"] = format_note(lens["skipped"])
    files = {
        TABLE_FILE: _encode_csv(make_table_rows(report)),
        FIGURE_FILE: render_png(plot_halo_and_twins(result, input_path.name)),
    }
    for name, by_kind in result.comparisons.items():
        for kind, comparison in by_kind.items():
            files[_get_mock_name(name, kind)] = _encode_mock(comparison)
    directory.write(report, files)
    file_list = f"{SUMMARY_FILE}, {TABLE_FILE}, {FIGURE_FILE} and the mocks"
    return f"{_format_report(report)}\nWrote {file_list} in {output_directory}"


def _get_mock_name(projection: str, kind: str) -> str:
    return f"mock_{projection}_{kind}.fits"


def _encode_mock(comparison: Comparison) -> bytes:
    """Return a FITS file that `lensutils fit` reads, with the mask, the model and both κ maps."""
    fit = comparison.fit
    true_kappa, fitted_kappa = comparison.convergences
    content = io.BytesIO()
    write_observation(
        content,
        fit.observation,
        USED=fit.observation.mask.astype(float),
        MODEL=fit.reconstruction.model,
        KAPPA=true_kappa,
        KAPPA_FIT=fitted_kappa,
    )
    return content.getvalue()


def _encode_csv(rows: list[dict[str, str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue().encode()


def _format_report(report: Report) -> str:
    rows = make_table_rows(report)
    for row in rows:
        del row["Flags"]
    flags = [f"Flag: {flag}" for flag in report["flags"]]
    notes = [f"Note: {note}" for note in report["notes"]]
    return "\n".join([format_text_table(rows, alignment="right"), *flags, *notes])
