"""The options that select how an image is read, and the command that reports it."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from lensutils.cli.options import JsonOption

app = typer.Typer()

ExtensionOption = Annotated[int | None, typer.Option(help="The index of the image's HDU, from 0.")]
NoiseOption = Annotated[
    Path | None, typer.Option(help="FILE or FILE[EXT]; by default the image's.")
]
NoiseKindOption = Annotated[
    str | None, typer.Option(metavar="sigma|variance|inverse-variance|relative")
]
PsfOption = Annotated[Path | None, typer.Option(help="FILE or FILE[EXT]; by default the image's.")]
OversamplingOption = Annotated[int | None, typer.Option(min=1, help="The PSF's samples per pixel.")]
PixelScaleOption = Annotated[float | None, typer.Option(help="In arcsec; by default the WCS's.")]
MaskOption = Annotated[
    Path | None, typer.Option(help="FILE or FILE[EXT], true where a pixel is used.")
]
BandOption = Annotated[str | None, typer.Option(metavar="NAME", help="One of the file's bands.")]
# The keywords of read_lens_image. Their order is part of the output directory's key.
_READ_OPTIONS = "extension", "noise", "noise_kind", "psf", "psf_oversampling", "pixel_scale", "mask"


@app.command("inspect")
def run_inspect(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A FITS image, or an Illustris or TNG cutout.")],
    z_source: Annotated[float | None, typer.Option(help="For particles; 0.6 by default.")] = None,
    extension: ExtensionOption = None,
    band: BandOption = None,
    noise: NoiseOption = None,
    noise_kind: NoiseKindOption = None,
    psf: PsfOption = None,
    psf_oversampling: OversamplingOption = None,
    pixel_scale: PixelScaleOption = None,
    mask: MaskOption = None,
    as_json: JsonOption = False,
) -> None:
    """Report how a file is read."""
    from lensutils.cli import replace_arguments
    from lensutils.core.reporting import format_fields
    from lensutils.studies.image.inspection import format_inspection, inspect_file

    report = inspect_file(file, z_source, **get_read_options(context))
    options = {parameter.name: parameter.opts[0] for parameter in context.command.params}
    report["notes"] = [replace_arguments(note, options) for note in report["notes"]]
    print(json.dumps(report, indent=2) if as_json else format_fields(format_inspection(report)))


def get_read_options(context: typer.Context) -> dict[str, Any]:
    """Return the keywords of `read_lens_image`; `band` is included only if it was given."""
    options = {name: context.params[name] for name in _READ_OPTIONS}
    paths = {name: Path(options[name]) for name in ("noise", "psf", "mask") if options[name]}
    band = context.params.get("band")
    return options | paths | ({} if band is None else {"band": band})
