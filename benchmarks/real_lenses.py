"""`lensutils fit` with default options, on published lenses and on galaxies that lens nothing.

    python benchmarks/real_lenses.py DIRECTORY [--probes FILE] [--cosmos FILE] [--mocks COUNT]

DIRECTORY holds published.csv, with the columns `name` and `einstein_radius`, and NAME.fits with
SCI, ERR and PSF (Tan et al. 2024). The options add unlensed controls: an .npz stack of PROBES
spirals, a FITS file of COSMOS stamps in GalSim's format, and simulated galaxies with neighbours.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from astropy.io import fits
from astropy.stats import mad_std
from scipy import ndimage

from lensutils import NotLensed, Observation, fit_image
from lensutils.mocks import simulate_raw_cutout


def run_command(image_path):
    """Return the command's summary, CPU seconds and peak memory in MB, on one thread."""
    with TemporaryDirectory() as directory:
        executable = Path(sys.executable).with_name("lensutils")
        command = [executable, "fit", image_path, "--out", directory, "--workers", "1"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, _, usage = os.wait4(process.pid, 0)
        summary = json.loads(Path(directory, "summary.json").read_bytes())
    return summary, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def benchmark_lenses(directory, worker_count):
    """Print each lens's error against its published Einstein radius, then the totals."""
    with (directory / "published.csv").open() as file:
        published = {row["name"]: float(row["einstein_radius"]) for row in csv.DictReader(file)}
    rows = []
    with ThreadPoolExecutor(worker_count) as pool:
        results = pool.map(run_command, [directory / f"{name}.fits" for name in published])
        for name, (summary, seconds, megabytes) in zip(published, results):
            radius = (summary["einstein_radius"] or {"median": np.nan})["median"]
            error = radius / published[name] - 1
            print(f"{name:15} {error:+6.1%} {seconds:3.0f} s {summary['flags']}", flush=True)
            rows.append((abs(error), bool(summary["flags"]), seconds, megabytes))
    errors, is_flagged, seconds, megabytes = map(np.array, zip(*rows))
    is_good = errors < 0.05
    print(f"within 5%: {is_good.sum()} of {len(rows)}; refused: {np.isnan(errors).sum()}")
    print(f"off by over 10% with no flag: {((errors > 0.1) & ~is_flagged).sum()}")
    print(f"good fits with a flag: {(is_good & is_flagged).sum()} of {is_good.sum()}")
    print(f"CPU time: median {np.median(seconds):.1f} s, worst {seconds.max():.1f} s")
    print(f"peak memory: {megabytes.max():.0f} MB")


def make_gaussian_psf(sigma_pixels):
    return ndimage.gaussian_filter(np.pad([[1.0]], 7), sigma_pixels)


def generate_controls(arguments):
    """Yield the name and the observation of each unlensed galaxy."""
    rng = np.random.default_rng(0)
    if arguments.probes:
        (stack,) = np.load(arguments.probes).values()
        for index, spiral in enumerate(stack):
            image = ndimage.gaussian_filter(spiral.squeeze().astype(float), 2)[::2, ::2]
            image *= 100 / image.max()
            sigma = np.sqrt(1 + image.clip(0) / 50)
            noisy = rng.normal(image, sigma)
            yield f"PROBES {index}", Observation(noisy, sigma, make_gaussian_psf(1.0), 0.05)
    if arguments.cosmos:
        with fits.open(arguments.cosmos) as hdus:
            for index, hdu in enumerate(hdus[: arguments.stamps]):
                sigma = mad_std(hdu.data[[0, 1, -2, -1]])
                yield f"COSMOS {index}", Observation(hdu.data, sigma, make_gaussian_psf(1.5), 0.03)
    for index in range(arguments.mocks):
        mock = simulate_raw_cutout(rng, 0, neighbour_count=2 + index % 3)
        yield f"mock {index}", mock.observation


def benchmark_controls(arguments):
    """Print how many unlensed galaxies are refused, flagged, or reported as lenses."""
    counts = dict.fromkeys(["refused", "flagged", "reported as a lens"], 0)
    for name, observation in generate_controls(arguments):
        try:
            flags = " ".join(fit_image(observation, workers=1).flags)
            outcome = "flagged" if "may not be a lens" in flags else "reported as a lens"
        except NotLensed:
            outcome = "refused"
        counts[outcome] += 1
        print(f"{name:15} {outcome}", flush=True)
    print(f"unlensed galaxies: {counts}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--probes", type=Path)
    parser.add_argument("--cosmos", type=Path)
    parser.add_argument("--stamps", type=int, help="the number of COSMOS stamps; by default, all")
    parser.add_argument("--mocks", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1, help="the lenses fitted at once")
    arguments = parser.parse_args()
    if arguments.directory:
        benchmark_lenses(arguments.directory, arguments.workers)
    if arguments.probes or arguments.cosmos or arguments.mocks:
        benchmark_controls(arguments)
