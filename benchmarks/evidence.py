"""Time `Inversion.log_evidence` beside PyAutoLens's evidence, on one core.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/evidence.py --peer-python PATH

PyAutoLens needs its own Python, so it runs in a child process on the same core. The two alternate
on batches of new lenses, and each measures its CPU time from the nine parameters to ln E.
Set-up and the first call, which compiles, are not timed. Prints a Markdown table, and fails if
any lens's ln E differs by more than 0.01.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import fftconvolve

from lensutils import Inversion, Observation, PowerLaw, Shear
from lensutils.imaging.observation import make_pixel_grid, reshape_to_blocks
from lensutils.physics.lens import Array, Lens

STRENGTH = 25.0
TOLERANCE = 0.01
GALAXY = PowerLaw.from_einstein_radius(1.2, slope=2.08, axis_ratio=0.8)
# The fields of PowerLaw, then those of Shear.
TRUTH = np.array([GALAXY.kappa0, 2.08, 0.8, 0.5, 0.013, -0.007, 0.0, 0.04, 1.1])
SCATTER = np.array([0.01, 0.02, 0.01, 0.02, 0.005, 0.005, 0.0, 0.003, 0.03])
CORE_INDEX = 6
SHEAR_INDEX = 7


class Camera(NamedTuple):
    size: int
    pixel_scale: float
    psf_size: int
    mask_radii: tuple[float, float]  # inner and outer, in arcsec


STANDARD = Camera(size=100, pixel_scale=0.04, psf_size=11, mask_radii=(0.6, 1.55))
LARGE = Camera(size=200, pixel_scale=0.02, psf_size=21, mask_radii=(0.65, 1.53))
# The camera, the vertex step and the core radius.
CASES = [(STANDARD, 3, 0.01), (STANDARD, 3, 0.0), (STANDARD, 2, 0.0), (LARGE, 3, 0.0)]


def make_lens(parameters: Array) -> Lens:
    return PowerLaw(*parameters[:SHEAR_INDEX]) + Shear(*parameters[SHEAR_INDEX:])


def render_disc(offset: np.ndarray, radius: float, ellipticity: complex) -> Array:
    """Return an exponential that is 1 near its half-light radius. Positions are x + iy."""
    stretched = np.abs(offset - ellipticity * offset.conj()) / np.sqrt(1 - abs(ellipticity) ** 2)
    return np.exp(1.6721 * (1 - stretched / radius))


def simulate_observation(camera: Camera) -> Observation:
    """Simulate two lensed discs with a peak of 1, through an asymmetric Moffat PSF."""
    size, scale, psf_size, (inner, outer) = camera
    x, y = make_lens(TRUTH).trace(*make_pixel_grid((3 * size, 3 * size), scale / 3))
    brightness = render_disc(x - 0.05 + 1j * (y - 0.03), 0.12, 0.15 - 0.1j)
    brightness += 0.7 * render_disc(x + 0.06 + 1j * (y - 0.1), 0.04, 0.1j)
    x, y = make_pixel_grid((psf_size, psf_size), scale)
    psf = (1 + ((x - 0.003) ** 2 + 0.1 * x * y + 1.15 * y**2) / 0.08**2) ** -2.5
    image = fftconvolve(reshape_to_blocks(brightness, 3).sum(axis=(1, 3)), psf, "same")
    image /= image.max()
    sigma = np.sqrt(0.02**2 + np.maximum(image, 0) / 1000)
    image += sigma * np.random.default_rng(0).standard_normal(image.shape)
    radius = np.hypot(*make_pixel_grid(image.shape, scale))
    return Observation(image, sigma, psf, scale, (inner < radius) & (radius < outer))


class Peer:
    """autolens_evidence.py in another interpreter. Messages are lines of JSON."""

    def __init__(self, python: str, directory: Path) -> None:
        self.directory = directory
        threads = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
        self.process = subprocess.Popen(
            [os.path.abspath(python), Path(__file__).resolve().with_name("autolens_evidence.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=directory,  # PyAutoLens writes logs where it runs
            env=os.environ | threads,
        )

    def send_request(self, **request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit("The peer stopped."))

    def load_observation(self, observation: Observation, step: int) -> str:
        """Send the observation to the peer, and return the peer's version."""
        names = "image", "sigma", "psf", "mask", "pixel_scale"
        np.savez(
            self.directory / "problem.npz", **{key: getattr(observation, key) for key in names}
        )
        return self.send_request(problem_path="problem.npz", step=step, strength=STRENGTH)


def time_evidence(inversion: Inversion, parameters: Array) -> tuple[float, float]:
    start = process_time()
    log_evidence = inversion.log_evidence(make_lens(parameters), STRENGTH)
    return process_time() - start, log_evidence


def compare_codes(peer: Peer, camera: Camera, step: int, core: float, batch_count: int) -> float:
    """Print a table row, and return the largest difference in ln E."""
    observation = simulate_observation(camera)
    inversion = Inversion(observation, step, "laplacian")
    version = peer.load_observation(observation, step)
    rng = np.random.default_rng(1)
    lenses = TRUTH + SCATTER * rng.standard_normal((batch_count + 1, 5, TRUTH.size))
    lenses[..., CORE_INDEX] = core
    rows = [
        (
            peer.send_request(lenses=batch.tolist()),
            [time_evidence(inversion, parameters) for parameters in batch],
        )
        for batch in lenses
    ]
    (peer_times, lensutils_times), (expected, actual) = np.transpose(rows[1:], (3, 1, 0, 2))
    low, high = np.quantile(peer_times.sum(axis=1) / lensutils_times.sum(axis=1), [0.1, 0.9])
    peer_ms = 1e3 * peer_times.mean()
    lensutils_ms = 1e3 * lensutils_times.mean()
    difference = np.abs(actual - expected).max()
    print(
        f"| {observation.mask.sum():,} | {inversion.vertex_count:,} | {core:g}″ | {version} "
        f"| {peer_ms:.1f} ms | {lensutils_ms:.2f} ms "
        f"| {peer_ms / lensutils_ms:.1f} ({low:.1f}–{high:.1f}) "
        f"| {difference:.1e} |",
        flush=True,
    )
    return difference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer-python", required=True, help="a Python with autolens and numba")
    parser.add_argument(
        "--turns", type=int, default=12, help="the number of batches of five lenses"
    )
    options = parser.parse_args()
    if not os.access(options.peer_python, os.X_OK) or options.turns < 1:
        parser.error("--peer-python must be the path of an interpreter, and --turns positive")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| Pixels | Vertices | Core | Version | PyAutoLens | lensutils | Ratio | Worst Δ ln E |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as directory:
        peer = Peer(options.peer_python, Path(directory))
        with peer.process:
            differences = [compare_codes(peer, *case, options.turns) for case in CASES]
    if not np.max(differences) <= TOLERANCE:
        sys.exit(f"The two codes' ln E differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
