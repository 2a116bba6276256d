"""The calibration of `fit_image`'s intervals, on mock lenses whose sources are real galaxies.

    python benchmarks/calibration.py GALAXIES... [--count 40] [--first 0] [--psf-width 1]

Each of GALAXIES is a set that `open_galaxies` reads. Every mock has a lens galaxy and a neighbour,
and every second one has correlated noise. The fits are blind, with the default settings.
"""

import argparse
import time

import numpy as np

from lensutils import NotLensed, fit_image
from lensutils.core.rng import make_rng
from lensutils.imaging.rendering import render
from lensutils.mocks.galaxy_sets import open_galaxies
from lensutils.mocks.raw_cutouts import simulate_raw_cutout
from lensutils.modelling.real_lens.psf_operator import ScalablePsf, replace_psf
from lensutils.modelling.size import measure_extent

NAMES = "einstein_radius", "slope", "axis_ratio", "source_flux", "source_size"
HALF_LIGHT_RADII = 0.08, 0.3  # arcsec
SIGNAL_TO_NOISE = 10, 50  # of the arcs' brightest pixel


def simulate_lens(index, galaxies):
    """Return mock `index`, whose source's size and brightness are log-uniform."""
    rng = make_rng(index, "calibration", "trial")
    galaxy_set, galaxy_index = galaxies[rng.integers(len(galaxies))]
    galaxy = galaxy_set[galaxy_index]
    radius, signal_to_noise = np.exp(rng.uniform(*np.log([HALF_LIGHT_RADII, SIGNAL_TO_NOISE]).T))
    source = galaxy.make_stamp(1.0, radius / galaxy.relative_size, rng.uniform(0, 2 * np.pi))
    return simulate_raw_cutout(rng, signal_to_noise, drizzled=index % 2 == 1, source=source)


def list_galaxies(paths):
    """Return the set and the index of every galaxy."""
    galaxy_sets = map(open_galaxies, paths)
    return [(galaxy_set, index) for galaxy_set in galaxy_sets for index in range(len(galaxy_set))]


def measure_truth(mock):
    """Return the true value of each of `NAMES`. The mock's `source` has unit flux."""
    shape = mock.arcs.shape
    images = render(mock.mass + mock.shear, mock.source, shape, mock.observation.pixel_scale, None)
    size = measure_extent(mock.source, mock.mass.x0, mock.mass.y0, scale=0.3).radius
    return *(getattr(mock.mass, name) for name in NAMES[:3]), mock.arcs.sum() / images.sum(), size


def measure_errors(mock, psf_width):
    """Return the medians' errors, in half-widths of the 68% interval and relative, and the fit."""
    kernel = ScalablePsf(mock.observation.psf).make_kernel(psf_width)
    fit = fit_image(replace_psf(mock.observation, kernel), workers=1)
    median, low, high = np.transpose([fit.interval(name) for name in NAMES])
    truth = measure_truth(mock)
    return np.array([2 * (median - truth) / (high - low), median / truth - 1]), fit


def print_table(label, errors):
    print(f"\n{label}: {len(errors)} lenses\n")
    print("| | rms | mean | within 1σ | within 2σ | median error |\n|---|---|---|---|---|---|")
    for name, (pulls, fractions) in zip(NAMES, np.transpose(errors)):
        moments = f"{np.sqrt(np.mean(pulls**2)):.2f} | {pulls.mean():+.2f}"
        coverage = " | ".join(f"{np.mean(abs(pulls) < limit):.0%}" for limit in (1, 2))
        print(f"| {name} | {moments} | {coverage} | {np.median(fractions):+.1%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("galaxies", nargs="+")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--first", type=int, default=0, help="the first mock's index, or seed")
    parser.add_argument("--psf-width", type=float, default=1.0, help="given over true")
    arguments = parser.parse_args()
    galaxies = list_galaxies(arguments.galaxies)
    results = []
    for index in range(arguments.first, arguments.first + arguments.count):
        mock = simulate_lens(index, galaxies)
        start = time.process_time()
        try:
            errors, fit = measure_errors(mock, arguments.psf_width)
        except NotLensed:
            print(f"{index}: no lens", flush=True)
            continue
        results.append((errors, fit.flags))
        width, *_ = fit.interval("psf_width")
        details = f"PSF {width:.2f}, {fit.drawn.method}, {time.process_time() - start:.0f} s"
        print(f"{index}: {errors[0].round(2)} {details} {fit.flags}", flush=True)
    print_table("All fits", [errors for errors, _ in results])
    print_table("Fits without a flag", [errors for errors, flags in results if not flags])
