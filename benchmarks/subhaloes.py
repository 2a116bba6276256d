"""Time the summed deflection of a subhalo population beside lenstronomy's, on one core.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/subhaloes.py

Both codes get a new population at each call, alternately, and their set-up for it is timed. The
first call, which compiles and fills the tables, is not. Prints Markdown tables.
"""

import os
from collections.abc import Callable
from importlib.metadata import version
from time import process_time
from typing import Any

import numpy as np
from lenstronomy.LensModel.lens_model import LensModel
from numpy.typing import ArrayLike

from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import Array
from lensutils.physics.mass_function import MassFunction
from lensutils.physics.subhaloes import EnziPopulation, HaloModel, Subhaloes

GEOMETRY = Geometry(0.2, 0.6)
MODEL = HaloModel(GEOMETRY, "virial")
RNG = np.random.default_rng(0)


def draw_ring(ray_count: int) -> tuple[Array, Array]:
    radius = np.sqrt(RNG.uniform(0.6**2, 1.55**2, ray_count))
    angle = RNG.uniform(0, 2 * np.pi, ray_count)
    return radius * np.cos(angle), radius * np.sin(angle)


def draw_population(halo_count: int, tau: float = np.inf) -> Subhaloes:
    mass = MassFunction(2 * halo_count, -1.9, 1e6, 1e10).draw(RNG)[:halo_count]
    return MODEL.haloes(mass, *RNG.uniform(-2, 2, (2, halo_count)), tau=tau, keep="density")


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = process_time()
    result = function(*arguments)
    return 1e3 * (process_time() - start), result


def compute_rms_mas(first: ArrayLike, second: ArrayLike) -> float:
    return float(1e3 * np.sqrt(np.sum(np.subtract(first, second) ** 2, axis=0).mean()))


def deflect_lensutils(haloes: Subhaloes, x: Array, y: Array) -> tuple[Array, Array]:
    lens = Subhaloes(haloes.kappa_s, haloes.scale_radius, haloes.x0, haloes.y0, haloes.tau)
    return lens.deflection(x, y)


def deflect_lenstronomy(
    model: LensModel, haloes: Subhaloes, x: Array, y: Array
) -> tuple[Array, Array]:
    strengths = 4 * (1 - np.log(2)) * haloes.kappa_s * haloes.scale_radius
    columns = zip(haloes.scale_radius, strengths, haloes.x0, haloes.y0)
    names = ("Rs", "alpha_Rs", "center_x", "center_y")
    return model.alpha(x, y, [dict(zip(names, halo)) for halo in columns])


def compare_with_lenstronomy(
    halo_count: int = 1600, ray_count: int = 4000, round_count: int = 30
) -> None:
    x, y = draw_ring(ray_count)
    # lenstronomy's interpolating option is slower than its closed form.
    model = LensModel(["NFW"] * halo_count)
    rows = []
    for _ in range(round_count + 1):
        haloes = draw_population(halo_count)
        warm_populations = [draw_population(halo_count) for _ in range(5)]
        peer_time, peer_alpha = time_call(deflect_lenstronomy, model, haloes, x, y)
        # lenstronomy has just evicted the CPU caches, which slows only the first call.
        cold_time, alpha = time_call(deflect_lensutils, haloes, x, y)
        warm_time = np.mean(
            [time_call(deflect_lensutils, population, x, y)[0] for population in warm_populations]
        )
        rows.append((peer_time, cold_time, warm_time, compute_rms_mas(alpha, peer_alpha)))
    max_error = max(error for *_, error in rows)
    peer_time, cold_time, warm_time, _ = np.median(rows[1:], axis=0)
    print(f"| {halo_count:,} haloes, {ray_count:,} rays | Time | Ratio |\n" + "|---" * 3 + "|")
    for name, time in [
        (f"lenstronomy {version('lenstronomy')}", peer_time),
        ("lensutils, first call after it", cold_time),
        ("lensutils, next five calls", warm_time),
    ]:
        print(f"| {name} | {time:.3g} ms | {peer_time / time:.0f} |")
    print(f"\nWorst rms difference: {max_error:.3f} mas\n")


def measure_scaling(round_count: int = 9) -> None:
    print("| Haloes | Rays | τ | Time | rms error |\n" + "|---" * 5 + "|")
    sizes = [(100, 1000), (400, 4000), (1600, 4000), (6400, 16_000), (25_600, 64_000)]
    for halo_count, ray_count, tau in [(*size, np.inf) for size in sizes] + [(1600, 4000, 5.0)]:
        x, y = draw_ring(ray_count)
        times = []
        for _ in range(round_count + 1):
            haloes = draw_population(halo_count, tau)
            time, alpha = time_call(deflect_lensutils, haloes, x, y)
            times.append(time)
        error = compute_rms_mas(np.array(alpha)[:, :300], haloes.exact_deflection(x[:300], y[:300]))
        median = np.median(times[1:])
        print(f"| {halo_count:,} | {ray_count:,} | {tau:g} | {median:.2f} ms | {error:.3f} mas |")


def time_over_prior(ray_count: int = 4000, draw_count: int = 2000) -> None:
    x, y = draw_ring(ray_count)
    enzi = EnziPopulation(GEOMETRY, 4.0)
    fractions = RNG.uniform(1e-6**0.5, 0.1**0.5, draw_count) ** 2  # Jeffreys' prior
    times = [time_call(lambda f: enzi.draw(f, RNG).deflection(x, y), f)[0] for f in fractions]
    print(
        f"\nDraw and deflection over Enzi's prior, {ray_count:,} rays: mean {np.mean(times):.2f} ms"
    )


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    compare_with_lenstronomy()
    measure_scaling()
    time_over_prior()
