"""Time the public functions: a first call in a new process, a later one, and ten times the input.

Each case takes a `size` of 1 or 10, prepares its input, and returns the call that is timed.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import lensutils

CASES = {}
RNG = np.random.default_rng(2027)


def register_case(label):
    return lambda function: CASES.setdefault(
        function.__name__.removeprefix("prepare_"), (label, function)
    )


def make_lens():
    return lensutils.PowerLaw(1.25, 1.93, 0.71, 2.2, core=0.02) + lensutils.Shear(0.03, 1.4)


def make_mock(size):
    """The same lens and source, enlarged until they cover `size` times the pixels."""
    from lensutils.mocks.hst import observe
    from lensutils.physics.light import Sersic

    zoom = size**0.5
    mass = lensutils.PowerLaw.from_einstein_radius(zoom, axis_ratio=0.8) + lensutils.Shear(0.03, 1)
    source = Sersic(1.0, 0.12 * zoom, x0=0.06 * zoom, core=0.03 * zoom)
    return mass, lambda: observe(mass, source, RNG, side=round(90 * zoom)).observation


def make_masked_mock(size):
    from lensutils.modelling.masks import make_arc_mask

    mass, observe = make_mock(size)
    observation = observe()
    return mass, observation.with_mask(make_arc_mask(observation))


def prepare_fit_lens(size):
    """With as many vertices at either size."""
    from lensutils.studies.halo.profiles import TINY_BUDGET

    observation = make_masked_mock(size)[1]
    return lambda: lensutils.fit_lens(observation, step=round(3 * size**0.5), budget=TINY_BUDGET)


@register_case("`PowerLaw`, `Shear` and `Multipole`: deflection and potential of 50,000 rays")
def prepare_profiles(size):
    total = make_lens() + lensutils.Multipole(4, 0.01, 0.3, 1.2)
    rays = RNG.normal(size=(2, 50_000 * size))
    return lambda: (total.deflection(*rays), total.potential(*rays))


@register_case("`MassMap` of 200×200 pixels, and its `circular_einstein_radius`")
def prepare_mass_map(size):
    from lensutils.physics.lens import make_pixel_centres
    from lensutils.physics.mass_map import circular_einstein_radius

    x = make_pixel_centres(round(200 * size**0.5), 0.04 / size**0.5)
    kappa = make_lens().convergence(x, x[:, None])
    return lambda: circular_einstein_radius(lensutils.MassMap(kappa, x[1] - x[0]))


@register_case("`find_images` of 5 sources, and `critical_curves` on 200×200 points")
def prepare_images(size):
    from lensutils.physics.images import critical_curves, find_images

    positions = RNG.normal(0, 0.1, (5 * size, 2))
    grid_size = round(200 * size**0.5)
    return lambda: (
        [find_images(make_lens(), *p) for p in positions],
        critical_curves(make_lens(), 3, grid_size),
    )


@register_case("`analogue_halo`, `smoothing_lengths` and `project`: 200,000 particles")
def prepare_particles(size):
    from lensutils.mocks.analogues import analogue_halo
    from lensutils.mocks.particles import project, smoothing_lengths
    from lensutils.mocks.table1 import HALOES

    thinning = 20 * len(analogue_halo(HALOES[55], RNG, 20.0)) / (200_000 * size)

    def call():
        halo = analogue_halo(HALOES[55], RNG, thinning)
        return project(halo, lensutils.Geometry(0.2, 0.6), smoothing_lengths(halo))

    return call


@register_case("`galaxy_from_image` of 300×300 pixels")
def prepare_galaxy_image(size):
    from lensutils.imaging.observation import make_pixel_grid
    from lensutils.mocks.galaxies import clumpy_galaxy, galaxy_from_image

    image_size = round(300 * size**0.5)
    image = clumpy_galaxy(RNG).brightness(
        *make_pixel_grid((image_size, image_size), 1.5 / image_size)
    )
    return lambda: galaxy_from_image(image)


@register_case("`observe`: 90×90 pixels")
def prepare_observe(size):
    return make_mock(size)[1]


@register_case("`read_lens_image` of 600×600 pixels, as an `Observation`")
def prepare_read_lens_image(size):
    from lensutils.imaging.cutouts import write_observation

    noise = RNG.normal(size=2 * [round(600 * size**0.5)])
    directory = tempfile.TemporaryDirectory()
    observation = lensutils.Observation(noise, 1.0, np.outer(*2 * [[1, 4, 1]]), 0.05)
    write_observation(Path(directory.name, "lens.fits"), observation)
    return lambda: lensutils.read_lens_image(Path(directory.name, "lens.fits")).observation()


@register_case(
    "`Inversion`: set-up, `best_strength` and `reconstruct`, with every third pixel a vertex"
)
def prepare_inversion(size):
    mass, observation = make_masked_mock(size)

    def call():
        inversion = lensutils.Inversion(observation)
        return inversion.reconstruct(mass, inversion.best_strength(mass))

    return call


register_case("`fit_lens` at `quick`'s budget, with a fixed number of vertices")(prepare_fit_lens)


@register_case("`infer_f_sub` of that fit")
def prepare_infer_f_sub(size):
    from lensutils.modelling.macro_model import MacroModel
    from lensutils.modelling.posterior import PointEstimate

    observation = make_masked_mock(size)[1]
    model = MacroModel(size**0.5)
    truth = {"einstein_radius": size**0.5, "slope": 2, "axis_ratio": 0.8, "angle": 0, "x0": 0}
    truth |= {"y0": 0, "shear": 0.03, "shear_angle": 1, "log_core": -6}
    fit = PointEstimate(observation, model, model.to_points(truth)[0])
    return lambda: lensutils.infer_f_sub(fit, lensutils.Geometry(0.2, 0.6))


@register_case("`Alarm` on 3,000 simulations of 100 summaries, and one reading")
def prepare_alarm(size):
    truth = RNG.uniform(size=(3000 * size, 2))
    summaries = RNG.normal(truth @ RNG.normal(size=(2, 100)))
    return lambda: lensutils.Alarm(summaries, truth)(summaries[:100])


@register_case("`calibrate` on 5,000 lenses")
def prepare_calibrate(size):
    from lensutils.neural.calibration import calibrate
    from lensutils.neural.population import RAW_TERMS, draw_prior, evaluate_basis

    truth = draw_prior(RNG, 5000 * size)
    raw = RNG.normal(evaluate_basis(truth, RAW_TERMS))
    return lambda: calibrate(raw, truth)


@register_case("`Hierarchy` of 100 lenses: `estimate` and `sample`")
def prepare_hierarchy(size):
    from lensutils.neural.hierarchy import Hierarchy

    means = RNG.normal(1.5e-3, 6e-4, 100 * size)

    def call():
        hierarchy = Hierarchy(means, np.full(means.size, 6e-4), (2e-3, 1e-3))
        return hierarchy.estimate, hierarchy.sample(RNG)

    return call


@register_case("`audit` of a function on 200 lenses, unshifted and with shear")
def prepare_audit(size):
    def estimator(images):
        return 0.1 + 1e-7 * images.mean(axis=(1, 2)), np.full(len(images), 0.05)

    return lambda: lensutils.audit(estimator, "nre", ["shear"], 200 * size, (0.1, 0.057))


def measure_case(name):
    """Seconds of CPU for the three calls, and the process's peak megabytes after each size."""

    def time_call(call):
        start = time.process_time()
        call()
        return time.process_time() - start

    def get_peak_megabytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    start = time.process_time()
    small = CASES[name][1](1)
    small()
    first = time.process_time() - start
    later = time_call(small)
    memory = get_peak_megabytes()
    return first, later, time_call(CASES[name][1](10)), memory, get_peak_megabytes()


if __name__ == "__main__":
    print("| Function | First | Later | Ten times | Peak memory |\n|---|--:|--:|--:|--:|")
    for name in sys.argv[1:] or CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            first, later, large, *memory = pool.submit(measure_case, name).result()
        times = f"{first:.1f} s | {later:.2g} s | {large:.3g} s"
        print("| {} | {} | {:.0f}, {:.0f} MB |".format(CASES[name][0], times, *memory), flush=True)
