"""Fitting one FITS file into one output directory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lensutils import __version__
from lensutils.core.output_directory import OutputDirectory
from lensutils.core.reporting import Report
from lensutils.core.settings import hash_file, hash_settings
from lensutils.errors import NotLensed
from lensutils.imaging.cutouts import read_lens_image
from lensutils.imaging.files import split_extension, to_key_input
from lensutils.modelling.real_lens.outputs import FILE_NAMES

F_SUB_FIGURE = "f_sub.png"
SCAN_FILES = "sensitivity.fits", "scan.png"
_NULL_KEYS = "einstein_radius", "slope", "axis_ratio", "reduced_chi2"  # where no lens is found


@dataclass(frozen=True)
class FitResult:
    """A summary and the other files' contents. `failure` says why no lens was found."""

    summary: Report
    files: dict[str, bytes]
    failure: str | None = None


@dataclass(frozen=True)
class FitJob:
    """The input and the options of `lensutils fit`, for one image.

    `read_options` are keywords of `read_lens_image`. `model_options` are those of `multipoles`,
    `deflector` and `priors` that were given. With `scan`, the fit is searched for a subhalo.
    """

    image: Path
    read_options: Mapping[str, Any]
    model_options: Mapping[str, Any]
    lens_light: bool
    centre: tuple[float, float] | None
    reach: float
    subhaloes: bool
    z_lens: float | None
    z_source: float | None
    seed: int
    scan: bool = False

    def open_directory(self, path: Path) -> OutputDirectory:
        """Return the output directory at `path`, keyed by the input's contents and the options."""
        inputs = self.image, *self.read_options.values()
        values: list[Any] = [to_key_input(v) if isinstance(v, Path) else v for v in inputs]
        values += [self.lens_light, self.centre, self.reach, self.subhaloes]
        values += [self.z_lens, self.z_source, self.seed]
        for name, value in sorted(self.model_options.items()):
            values.append((name, sorted(value.items()) if isinstance(value, dict) else value))
        file_names = [*FILE_NAMES, F_SUB_FIGURE] if self.subhaloes else [*FILE_NAMES]
        if self.scan:
            values.append("scan")
            file_names += SCAN_FILES
        return OutputDirectory(path, hash_settings(values), file_names)

    def run(self, workers: int | None = 1) -> FitResult:
        """Read and fit the image with `workers` threads."""
        geometry = None
        if self.z_lens is not None and self.z_source is not None:
            from lensutils.physics.cosmology import Geometry

            geometry = Geometry(self.z_lens, self.z_source)
        lens_image = read_lens_image(self.image, **self.read_options)
        observation = lens_image.observation()

        # These imports are slow, so they follow the validation of the input.
        from lensutils.core.plotting import render_png
        from lensutils.modelling.real_lens.fit import fit_image
        from lensutils.modelling.real_lens.outputs.files import export_fit
        from lensutils.modelling.real_lens.outputs.plots import plot_light_subtracted
        from lensutils.modelling.real_lens.outputs.summary import summarise_fit
        from lensutils.studies.image.plots import plot_subhalo_likelihood
        from lensutils.studies.lens_report import summarise

        path, _ = split_extension(self.image)
        provenance = {"input": path.name, "input_sha256": hash_file(path)}
        try:
            fit = fit_image(
                observation,
                lens_light=self.lens_light,
                centre=self.centre,
                reach=self.reach,
                seed=self.seed,
                workers=workers,
                **self.model_options,
            )
        except NotLensed as error:
            summary = {**dict.fromkeys(_NULL_KEYS), "flags": str(error).splitlines()[:1]}
            figure = render_png(plot_light_subtracted(error.light_subtracted))
            return FitResult(summary | provenance, {"fit.png": figure}, str(error))
        summary = (summarise if self.subhaloes else summarise_fit)(fit, lens_image, geometry)
        files = export_fit(fit, lens_image, geometry, (self.z_lens, self.z_source))
        if "f_sub" in summary:
            files[F_SUB_FIGURE] = render_png(plot_subhalo_likelihood(summary["f_sub"]))
        if self.scan and geometry is None:
            summary["notes"] = [*summary["notes"], "Not scanned: both redshifts are required."]
        if self.scan and geometry is not None:
            from lensutils.modelling.substructure.detection import find_subhalo
            from lensutils.studies.image.scan import add_subhalo, encode_figure, encode_sensitivity

            search = find_subhalo(fit, geometry, self.seed)
            summary = add_subhalo(summary, search, fit)
            contents = encode_sensitivity(search, fit, lens_image), encode_figure(search, fit)
            files |= dict(zip(SCAN_FILES, contents))
        return FitResult(summary | provenance, files)


def write_result(
    directory: OutputDirectory, result: FitResult, format_message: Callable[[str], str]
) -> Report:
    """Write `result`, and return its summary. `format_message` rewrites Python arguments."""
    summary = dict(result.summary)
    for key in summary.keys() & {"flags", "notes"}:
        summary[key] = list(map(format_message, summary[key]))
    directory.check_writable()
    for name in directory.file_names:  # an interrupted rerun must not leave a mixture of two fits
        (directory.path / name).unlink(missing_ok=True)
    directory.write(summary, result.files)
    return summary


def read_finished_summary(directory: OutputDirectory) -> Report | None:
    """Return the summary if this version finished the same run in `directory`, or else None."""
    summary = directory.read_summary()
    if summary is None or summary.get("version") != __version__:
        return None
    expected = directory.file_names if summary["einstein_radius"] else ["fit.png"]
    if "f_sub" not in summary:
        expected = [name for name in expected if name != F_SUB_FIGURE]
    if "subhalo" not in summary:
        expected = [name for name in expected if name not in SCAN_FILES]
    return summary if all((directory.path / name).is_file() for name in expected) else None
