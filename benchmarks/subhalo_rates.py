"""False and true detections of `infer_f_sub` and `find_subhalo`, on mocks with real sources.

    python benchmarks/subhalo_rates.py COSMOS PROBES CACHE [TEST...]

COSMOS and PROBES are sets that `open_galaxies` reads; every third source is from PROBES. Results
are stored in the directory CACHE, so a run can resume, and different tests can run at once. The
tests take turns, and the report covers all stored results. Without a TEST, it is only printed.

    null75, null30   blind fits without subhaloes at that peak S/N, with f_sub and the scan. The
                     first also adds linearised populations and noise, for the coverage
    fraction         blind fits with f_sub = 0.05, at a peak S/N of 75
    unprotected      f_sub on the fits of null75, with no nuisance marginalised but the source
    nulls            more scans without subhaloes, with fits that start near the truth
    planted          those lenses with new noise, and a halo of 1 to 3 times their map's limit
    contaminated     as nulls, with light, dust, a cosmic ray or multipoles that no fit models
"""

import pickle
import sys
import time
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np
from subhalo_mocks import CONTAMINANTS, GEOMETRY, fit_from_truth, simulate_lens

from lensutils import NotLensed, combine, find_subhalo, fit_image, infer_f_sub
from lensutils.core.files import write_atomically
from lensutils.mocks.galaxy_sets import open_galaxies
from lensutils.modelling.real_lens.fit import ImageFitConfig
from lensutils.modelling.substructure import ResidualPower, make_enzi_population
from lensutils.modelling.substructure.flexible_fit import DEFAULT_PRIORS, NO_NUISANCES
from lensutils.modelling.substructure.halo_fit import CONCENTRATION_RATIO, make_halo
from lensutils.physics.subhaloes import EnziPopulation, HaloModel

SEEDS = {
    **dict.fromkeys(("null75", "unprotected"), range(1000, 1024)),
    "null30": range(2000, 2024),
    "fraction": range(3000, 3024),
    "nulls": range(4000, 4053),
    "planted": range(4000, 4024),
    "contaminated": range(5000, 5016),
}
FIT_CONFIG = ImageFitConfig(target_ess=30)  # both methods use only the posterior's maximum
POPULATION_SIDE = 7.0  # arcsec
MAX_PLANTED_RATIO = 3.0
MAX_PLANTED_LIMIT = 2e11  # Msun
POSITION_TOLERANCE = 0.1  # arcsec
SAMPLE_COUNT = 20
SIMULATED_F_SUB = 0.0, 0.01, 0.05


class Benchmark:
    """The tests, each of which maps a seed to a dictionary of results."""

    def __init__(self, cosmos, probes, cache):
        self.galaxy_paths = cosmos, probes
        self.cache = Path(cache)
        self.cache.mkdir(exist_ok=True)

    def load_or_compute(self, label, seed, function):
        path = self.cache / f"{label}_{seed}.pkl"
        if not path.exists():
            write_atomically(path, pickle.dumps(function()))
        return pickle.loads(path.read_bytes())

    def get_result(self, test, seed):
        return self.load_or_compute(test, seed, lambda: getattr(self, f"run_{test}")(seed))

    def list_results(self, test):
        """Return the stored results, by seed."""
        seeds = [seed for seed in SEEDS[test] if (self.cache / f"{test}_{seed}.pkl").exists()]
        return {seed: self.get_result(test, seed) for seed in seeds}

    def simulate(self, seed, signal_to_noise=None, **options):
        galaxies = open_galaxies(self.galaxy_paths[seed % 3 == 0])
        signal_to_noise = signal_to_noise or (30 if seed % 4 > 1 else 75)
        return simulate_lens(seed, galaxies, signal_to_noise, **options)

    def get_blind_fit(self, seed, signal_to_noise=75, perturber=None):
        """Return the fit, or None if it is refused, and the true Einstein radius."""

        def fit_mock():
            observation, _, truth = self.simulate(seed, signal_to_noise, perturber=perturber)
            try:
                fit = fit_image(observation, effort=FIT_CONFIG, workers=1)
            except NotLensed:
                fit = None
            return fit, truth["einstein_radius"]

        return self.load_or_compute("fit", seed, fit_mock)

    def run_blind(self, seed, signal_to_noise, perturber=None, has_repeats=False):
        fit, radius = self.get_blind_fit(seed, signal_to_noise, perturber)
        if fit is None:
            return {}
        result = {"radius_ratio": fit.peak.einstein_radius / radius, "flags": fit.flags}
        result |= measure_call("f_sub", infer_f_sub, fit)
        if has_repeats:
            result |= simulate_likelihoods(fit, DEFAULT_PRIORS, seed)
        # The scan's time then excludes the refit of the source, which is cached.
        return result if perturber is not None else result | measure_call("scan", find_subhalo, fit)

    def run_null75(self, seed):
        return self.run_blind(seed, 75, has_repeats=True)

    def run_null30(self, seed):
        return self.run_blind(seed, 30)

    def run_fraction(self, seed):
        rng = np.random.default_rng([seed, 1])
        return self.run_blind(seed, 75, EnziPopulation(GEOMETRY, POPULATION_SIDE).draw(0.05, rng))

    def run_unprotected(self, seed):
        fit, _ = self.get_blind_fit(seed)
        return {} if fit is None else simulate_likelihoods(fit, NO_NUISANCES, seed)

    def run_nulls(self, seed, **options):
        fit = fit_from_truth(*self.simulate(seed, **options), seed)
        return measure_call("scan", find_subhalo, fit) | {"grid": np.array(fit.observation.grid)}

    def run_contaminated(self, seed):
        contaminant = CONTAMINANTS[seed // 2 % len(CONTAMINANTS)]
        result = self.run_nulls(seed, signal_to_noise=75, contaminant=contaminant)
        return result | {"contaminant": contaminant}

    def run_planted(self, seed):
        null = self.get_result("nulls", seed)
        limits = null["scan"].sensitivity
        if not (limits < MAX_PLANTED_LIMIT).any():
            return {}
        rng = np.random.default_rng([seed, 1])
        row, column = rng.choice(np.argwhere(limits < MAX_PLANTED_LIMIT))
        mass = limits[row, column] * MAX_PLANTED_RATIO ** rng.uniform()
        parameters = *null["grid"][:, row, column], *np.log10([mass, CONCENTRATION_RATIO])
        halo = make_halo(HaloModel(GEOMETRY, "200c"), parameters)
        result = self.run_nulls(seed, perturber=halo)
        offset = np.hypot(result["scan"].x - halo.x0, result["scan"].y - halo.y0)
        return result | {"mass": mass, "limit": limits[row, column], "offset": offset}


def measure_call(name, function, fit):
    start = time.process_time()
    return {name: function(fit, GEOMETRY), f"{name}_seconds": time.process_time() - start}


def simulate_likelihoods(fit, priors, seed):
    """Return the data's likelihood, and `SAMPLE_COUNT` others for each of `SIMULATED_F_SUB`."""
    population = make_enzi_population(fit, GEOMETRY)
    power = ResidualPower(fit, population, np.random.default_rng(0), priors=priors)
    source = power.source
    rng = np.random.default_rng([seed, 2])

    def simulate_likelihood(f_sub):
        deflection = np.array(population.draw(f_sub, rng).deflection(source.x, source.y))
        return power.compute_likelihood(source.compute_response(deflection) + power.draw_noise(rng))

    repeats = {f: [simulate_likelihood(f) for _ in range(SAMPLE_COUNT)] for f in SIMULATED_F_SUB}
    return {"f_sub": power.compute_likelihood(source.data), "repeats": repeats}


def format_fractions(results):
    likelihoods = [result["f_sub"] for result in results]
    joint = combine(likelihoods)
    median, low, high = joint.interval()
    significance = np.array([likelihood.significance for likelihood in likelihoods])
    return (
        f"f_sub: {(significance > 3).sum()} above 3σ, at most {significance.max():.1f}σ; together "
        f"{joint.significance:.1f}σ, {median:.4f} ({low:.4f} to {high:.4f}), limit {joint.limit_95}"
    )


def format_repeats(results, f_sub):
    samples = zip(*(result["repeats"][f_sub] for result in results))
    joint = [combine(sample) for sample in samples]
    _, low, high = np.transpose([likelihood.interval() for likelihood in joint])
    count = ((low <= f_sub) & (f_sub <= high)).sum()
    return (
        f"repeats at {f_sub}: median {np.median([sample.significance for sample in joint]):.1f}σ, "
        f"median interval {np.median(low):.4f} to {np.median(high):.4f}"
    ) + (f", covered in {count} of {SAMPLE_COUNT}" if f_sub else "")


def format_scans(results):
    searches = [result["scan"] for result in results]
    p_values = np.array([search.p_value for search in searches])
    return (
        f"scan: {sum(search.detected for search in searches)} detected, "
        f"{sum(bool(search.flags) and not search.detected for search in searches)} rejected, "
        f"{(p_values < 0.05).sum()} with p below 0.05, lowest p {p_values.min():.2g}"
    )


def print_report(test, stored):
    results = [result for result in stored if result]
    print(f"{test}: {len(results)} lenses, and {len(stored) - len(results)} refused or unsuitable")
    keys = results[0].keys() if results else ()
    lines = [format_fractions(results)] if "f_sub" in keys else []
    if "repeats" in keys:
        lines += map(partial(format_repeats, results), SIMULATED_F_SUB)
    if "scan" in keys:
        lines.append(format_scans(results))
    if "offset" in keys:
        offsets = np.array([result["offset"] for result in results if result["scan"].detected])
        lines.append(f"{(offsets < POSITION_TOLERANCE).sum()} detected within the tolerance")
    if "flags" in keys:
        wrong_count = sum(abs(result["radius_ratio"] - 1) > 0.1 for result in results)
        flagged_count = sum(bool(result["flags"]) for result in results)
        lines.append(f"fits: {flagged_count} flagged, {wrong_count} with a radius wrong by 10%")
    for key in (key for key in keys if key.endswith("seconds")):
        seconds = [result[key] for result in results]
        lines.append(f"{key}: median {np.median(seconds):.1f}, at most {max(seconds):.1f}")
    print(*(f"  {line}\n" for line in lines), sep="", end="")


def main(cosmos, probes, cache, *tests):
    benchmark = Benchmark(cosmos, probes, cache)
    for seeds in zip_longest(*(SEEDS[test] for test in tests)):
        for test, seed in zip(tests, seeds):
            if seed is not None:
                result = benchmark.get_result(test, seed)
                shown = {key: result[key] for key in result.keys() - {"grid", "repeats", "f_sub"}}
                print(test, seed, dict(sorted(shown.items())), flush=True)
    for test in SEEDS:
        print_report(test, list(benchmark.list_results(test).values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
