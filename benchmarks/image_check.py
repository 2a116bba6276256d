"""The statistics behind `predict`'s test of its input, and how often that test refuses.

Run `python benchmarks/image_check.py [IMAGES [SEED]]`. The limits were set with seed 77.
"""

import sys
import time

import numpy as np

from lensutils.diagnostics.estimators.image_check import (
    STATISTICS,
    check_training_distribution,
    measure_images,
)
from lensutils.errors import InputError
from lensutils.mocks.surveys import hubble, lsst
from lensutils.studies.exchange import SIMULATORS

DEPTHS = {"nre": lsst.DEPTH, "snpe": hubble.DEPTH}


def count_refusals(images, kind, size):
    catalogues = np.arange(len(images) // size * size).reshape(-1, size)
    refusal_count = 0
    for indices in catalogues:
        try:
            check_training_distribution(images, kind, indices)
        except InputError:
            refusal_count += 1
    return f"{refusal_count} of {len(catalogues)}"


def main(image_count=3000, seed=1):
    for kind, simulator in SIMULATORS.items():
        images = simulator.simulate(image_count, seed)["images"]
        start = time.process_time()
        count_refusals(images[:500], kind, 500)
        print(f"{kind}: 500 images take {time.process_time() - start:.2f} s")
        statistics = np.vstack([measure_images(batch) for batch in np.array_split(images, 20)])
        for name, values in zip(STATISTICS, statistics.T):
            summary = np.round([values.min(), values.max(), values.mean(), values.std()], 3)
            print(f"  {name}: min, max, mean and std {summary}")
        subset = images[:500]
        noise = np.random.default_rng(seed).normal(0, simulator.variance**0.5, subset.shape)
        cases = {
            "unchanged": images,
            "sky left in": subset + DEPTHS[kind].compute_sky_level(simulator.camera.pixel_scale),
            "shifted by 2 pixels": np.roll(images, 2, axis=2),
            "divided by 1.6": subset / 1.6,
            "blank noise": noise.astype(np.float32),
        }
        for name, edited in cases.items():
            counts = [count_refusals(edited, kind, size) for size in (1, 20, 500)]
            print(f"  {name}, refused in sets of 1, 20 and 500:", ", ".join(counts), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
