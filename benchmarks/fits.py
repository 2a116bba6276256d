"""Time a blind fit by each sampler, and f_sub, on one 100×100 lens."""

import resource
import time

import numpy as np

from lensutils import Geometry, PowerLaw, Shear, fit_lens, infer_f_sub
from lensutils.mocks.galaxies import clumpy_galaxy
from lensutils.mocks.hst import observe
from lensutils.modelling import AbcMethod, Budget


def time_call(label, function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    print(f"{label:40} {time.process_time() - start:5.1f} s")
    return result


def main():
    rng = np.random.default_rng(11)
    lens = PowerLaw(1.15, slope=2.05, axis_ratio=0.78, angle=0.9) + Shear(0.05, 0.2)
    observation = observe(lens, clumpy_galaxy(rng).shifted(0.07, -0.04), rng).observation
    fit_lens(observation, budget=Budget(starts=1))  # loads the compiled code
    fit = time_call("blind fit", fit_lens, observation)
    time_call("blind fit by ABC", fit_lens, observation, method=AbcMethod())
    time_call("infer_f_sub", infer_f_sub, fit, Geometry(0.2, 0.6))
    print(f"{fit.observation.mask.sum()} pixels, {fit.inversion.vertex_count} vertices")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
