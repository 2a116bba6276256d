"""Time the two survey simulators beside caustics and paltax, alternating on one core.

    python benchmarks/simulators.py --caustics ../caustics/bin/python --paltax ../paltax/bin/python

Each peer runs in its own environment; see book/performance.md. Compilation is not timed. Both codes
draw their own lenses from the same distributions, and add noise. Prints Markdown tables.
"""

import argparse
import os
import subprocess
from pathlib import Path
from subprocess import PIPE
from time import process_time
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from lensutils.mocks.surveys.hubble import Hubble
from lensutils.mocks.surveys.lsst import FIDUCIAL, Lsst
from lensutils.mocks.surveys.simulator import Simulator


class Workload(NamedTuple):
    peer: str
    simulator: Simulator
    image_count: int  # in each round
    peer_image_count: int


WORKLOADS = {
    "fiducial": Workload("caustics", Lsst().at(*FIDUCIAL), image_count=400, peer_image_count=48),
    "prior": Workload("caustics", Lsst(), image_count=400, peer_image_count=32),
    "hubble": Workload("paltax", Hubble(), image_count=100, peer_image_count=2),
}


def time_per_image(simulator: Simulator, count: int, seed: int) -> float:
    start = process_time()
    simulator.simulate(count, seed)
    return (process_time() - start) / count


def measure_chi2(simulator: Simulator, count: int) -> tuple[float, float]:
    """Return the median and the largest Δχ² between an image and its direct sum."""
    values = []
    for index in range(count):
        system = simulator.draw_system(99, index)
        grid = simulator.camera.ray_grid
        # With `strongest` at zero, every halo is summed on every ray.
        rays = np.subtract(system.host.trace(*grid), system.subhaloes.deflection(*grid, 1, 0))
        direct = simulator.camera.integrate_brightness(system.source.brightness(*rays))
        residuals = simulator.noise_free(system) - direct
        values.append((residuals**2 / (simulator.variance + direct)).sum())
    return float(np.median(values)), float(max(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caustics", help="a Python interpreter with this package")
    parser.add_argument("--paltax", help="a Python interpreter with this package")
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the peers inherit this
    print("| Work | Peer | lensutils | Ratio | Δχ², median and worst of 100 |\n" + "|---" * 5 + "|")
    peers: dict[str, subprocess.Popen] = {}
    for name, (peer, simulator, count, peer_count) in WORKLOADS.items():
        if not getattr(options, peer):
            continue
        if peer not in peers:
            command = [getattr(options, peer), str(Path(__file__).with_name(f"{peer}_images.py"))]
            peers[peer] = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, bufsize=1)
        times = []
        for seed in range(options.rounds + 1):
            print(name, peer_count, seed, file=peers[peer].stdin)
            times.append(
                (float(peers[peer].stdout.readline()), time_per_image(simulator, count, seed))
            )
        peer_ms, our_ms = 1e3 * np.mean(times[1:], axis=0)
        ratios = np.divide(*np.transpose(times[1:]))
        print(
            f"| {name} | {peer_ms:.3g} ms | {our_ms:.3g} ms | {peer_ms / our_ms:.1f} "
            f"({ratios.min():.1f}–{ratios.max():.1f}) | "
            "{:.2f}, {:.2f} |".format(*measure_chi2(simulator, 100)),
            flush=True,
        )
    for process in peers.values():
        process.communicate()


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
