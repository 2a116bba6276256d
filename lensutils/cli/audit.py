"""The `audit` command."""

import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from lensutils.cli.options import PAIR_OPTION_SETTINGS, ForceOption, JsonOption, open_output_file
from lensutils.errors import InputError

app = typer.Typer()
_FIGURE_SUFFIXES = ".png", ".pdf", ".svg"


@app.command(context_settings=PAIR_OPTION_SETTINGS)
def audit(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PREDICTIONS... [--truth F.npz...]",
            help="Each an .npz of shift, truth and either samples or grid and log_ratio; or a "
            "table of shift, truth, mean and sigma. After --truth, one file from `simulate` for "
            "each.",
        ),
    ] = None,
    prior: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="MEAN SIGMA", help="The posteriors' Gaussian prior; `0 inf` if none."),
    ] = None,
    uniform_prior: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The bounds of the posteriors' uniform prior."),
    ] = None,
    simulated: Annotated[
        Path | None, typer.Option(metavar="F.npz", help="`summaries` and `truth`, for the alarm.")
    ] = None,
    real: Annotated[
        Path | None, typer.Option(metavar="F.npz", help="`summaries` of the real images.")
    ] = None,
    figure: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw a .png, .pdf or .svg.")
    ] = None,
    as_json: JsonOption = False,
    force: ForceOption = False,
) -> None:
    """Report an estimator's bias, coverage and usable lenses under each shift."""
    from lensutils.diagnostics.estimators.audit_report import Audit, run_alarm_on_files
    from lensutils.diagnostics.estimators.bias_tests import evaluate_shifts
    from lensutils.diagnostics.estimators.predictions import read_predictions

    paths, truth_paths = _parse_paths(arguments or [])
    if bool(simulated) != bool(real):
        raise InputError("The alarm needs both --simulated and --real.")
    if not paths and (figure or truth_paths or not real):
        raise InputError("Name a file of predictions, or give only --simulated and --real.")
    if figure and figure.suffix.lower() not in _FIGURE_SUFFIXES:
        raise InputError(f"--figure must end in {', '.join(_FIGURE_SUFFIXES)}, got {figure}.")
    input_paths = [path.resolve() for path in (*paths, *truth_paths, simulated, real) if path]
    if figure and figure.resolve() in input_paths:
        raise InputError(f"--figure would overwrite the input {figure}.")
    figure_context = open_output_file(figure, force, "--figure") if figure else nullcontext()
    with redirect_stdout(sys.stderr), figure_context as file:
        try:
            likelihoods = read_predictions(paths, truth_paths, prior, uniform_prior)
            verdicts = evaluate_shifts(likelihoods) if paths else {}
        except InputError as error:  # Typer does not know --truth, so it is not translated there
            raise InputError(str(error).replace("`truth_paths`", "--truth")) from error
        alarm = run_alarm_on_files(simulated, real) if simulated and real else None
        report = Audit(verdicts, alarm)
        if figure and file:
            from lensutils.studies.estimators.plots import plot_audit

            plot_audit(report).savefig(file, format=figure.suffix[1:].lower())
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(report.to_json() if as_json else report)


def _parse_paths(arguments: list[str]) -> tuple[list[Path], list[Path]]:
    """Split off the truth files: `--truth` takes all later files, unless repeated for each."""
    tokens = []
    for argument in arguments:
        tokens += argument.split("=", 1) if argument.startswith("--truth=") else [argument]
    flag_indices = [index for index, token in enumerate(tokens) if token == "--truth"]
    paths = {index: Path(token) for index, token in enumerate(tokens) if token != "--truth"}
    for index in paths:
        if tokens[index].startswith("-"):
            raise InputError(f"There is no option {tokens[index]}; see `lensutils audit --help`.")
    if any(index + 1 not in paths for index in flag_indices):
        raise InputError("--truth needs a file.")
    if len(paths) == 2 * len(flag_indices):
        truth_indices = [index + 1 for index in flag_indices]
    else:
        truth_indices = [index for index in paths if flag_indices and index > flag_indices[0]]
    truth_paths = [paths.pop(index) for index in truth_indices]
    return list(paths.values()), truth_paths
