"""The commands that simulate lenses and apply the book's estimators to them."""

from pathlib import Path
from typing import Annotated

import typer

from lensutils.cli.options import (
    PAIR_OPTION_SETTINGS,
    ForceOption,
    OutputFileOption,
    ProfileOption,
    SchedulerOption,
    WorkersOption,
    open_output_file,
    parse_fixed_values,
)
from lensutils.errors import InputError

app = typer.Typer()


@app.command(context_settings=PAIR_OPTION_SETTINGS)
def simulate(
    arguments: Annotated[list[str], typer.Argument(metavar="nre|snpe")],
    output_path: OutputFileOption,
    count: Annotated[int, typer.Option(help="The number of lenses.")] = 100,
    seed: Annotated[int, typer.Option(help="One seed gives the same lenses for every shift.")] = 0,
    shift: Annotated[str, typer.Option(help="An unknown name lists the shifts.")] = "none",
    amplitude: Annotated[float, typer.Option(help="The multiple of the shift to apply.")] = 1.0,
    galaxies: Annotated[str | None, typer.Option(metavar="PATH", help="Source images.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    force: ForceOption = False,
) -> None:
    """Simulate lenses from the prior. `--fix NAME VALUE` fixes f_sub, beta or sigma_sub."""
    import numpy as np

    from lensutils.studies import exchange

    (kind,), fixed = parse_fixed_values(arguments, "nre|snpe")
    with open_output_file(output_path, force) as file:
        lenses = exchange.simulate(
            kind, count, seed, shift, amplitude, fixed, galaxies, workers, scheduler
        )
        np.savez(file, allow_pickle=False, **lenses)


@app.command(context_settings=PAIR_OPTION_SETTINGS)
def predict(
    arguments: Annotated[list[str], typer.Argument(metavar="nre|snpe FILE")],
    output_path: OutputFileOption,
    profile: ProfileOption = "standard",
    check_images: Annotated[
        bool, typer.Option(help="Refuse images that are plainly unlike the training simulations.")
    ] = True,
    network: Annotated[
        str | None,
        typer.Option(metavar="pixels|residual", help="What the network of snpe reads."),
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    force: ForceOption = False,
) -> None:
    """Run the book's estimator on a file's `images`. `--fix beta VALUE` sets nre's `at_beta`."""
    import numpy as np

    from lensutils.studies import exchange
    from lensutils.workflow.project import Project
    from lensutils.workflow.sources import find_installed_book

    (kind, input_path), fixed = parse_fixed_values(arguments, "nre|snpe FILE")
    images = exchange.read_images(Path(input_path))
    if output_path.exists() and output_path.samefile(input_path):
        raise InputError(f"--out would overwrite the images in {input_path}.")
    with open_output_file(output_path, force) as file:
        root = find_installed_book() if profile == "standard" else None
        project = Project(profile, root, workers, scheduler)
        predictions = exchange.predict(kind, images, project, fixed, check_images, network)
        np.savez(file, allow_pickle=False, **predictions)
