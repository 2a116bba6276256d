"""Measure real SLACS arcs as the forecast measures its mocks, and write the chapter's table.

    python benchmarks/slacs_arcs.py DIRECTORY

DIRECTORY holds published.csv and NAME.fits, as for real_lenses.py (Tan et al. 2024). The sample is
every second SLACS lens in that file, and J1627-0053. A lens is omitted if its fit is refused, or if
its Einstein radius is over 5% from the published one.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from astropy.table import Table

from lensutils import NotLensed, fit_image, read_lens_image
from lensutils.experiments.beyond.forecast_experiment import SLACS_TABLE_PATH
from lensutils.experiments.beyond.forecast_lenses import (
    ForecastLens,
    InformationConfig,
    measure_lens,
)
from lensutils.imaging import Psf
from lensutils.modelling.real_lens.fit import ImageFitConfig

PSF_SIZE = 11  # pixels of 0.05″, the width of the mocks' kernel


def select_lenses(directory):
    with (directory / "published.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["survey"] == "SLACS"]
    return [row for index, row in enumerate(rows) if index % 2 == 0 or "J1627" in row["name"]]


def fit_lens(directory, name):
    """Return a short fit, since the estimator refines the source and needs no posterior."""
    observation = read_lens_image(directory / f"{name}.fits").observation()
    return fit_image(observation, effort=ImageFitConfig((18,), target_ess=10), workers=1)


def measure_image(fit):
    """Return the properties that the forecast's mocks take as settings."""
    observation = fit.observation
    kernel = Psf(observation.psf).crop_to_size(PSF_SIZE).sample_kernel()
    weights = (fit.arcs * observation.mask) ** 2
    return {
        "pixel_scale": observation.pixel_scale,
        "psf_width": observation.pixel_scale / np.linalg.norm(kernel),
        "source_radius": fit.source_extent.radius,
        "lens_light_ratio": (weights * fit.lens_light).sum() / (weights * fit.arcs).sum(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    rows = []
    for published in select_lenses(directory):
        name = published["name"]
        try:
            fit = fit_lens(directory, name)
        except NotLensed:
            print(f"{name}: refused")
            continue
        if abs(fit.peak.einstein_radius / float(published["einstein_radius"]) - 1) > 0.05:
            print(f"{name}: the Einstein radius is {fit.peak.einstein_radius:.2f}″")
            continue
        redshifts = {key: float(published[key]) for key in ("z_lens", "z_source")}
        result = measure_lens(fit, InformationConfig(ForecastLens(**redshifts), control_count=1))
        row = redshifts | measure_image(fit)
        row |= {key: value for key, value in result.items() if "/" not in key}
        row["information"] = result["abundance/quantiles"].mean()
        rows.append({"name": name} | {key: float(f"{value:.3g}") for key, value in row.items()})
        print(rows[-1], flush=True)
    Table(rows).write(SLACS_TABLE_PATH, overwrite=True)


if __name__ == "__main__":
    main()
