"""How often `audit` calls an exact estimator biased, and how often it finds a planted bias.

Run `python benchmarks/audit_rates.py [AUDITS [LENSES]]`. The parameter's range is 0.001 to 0.2.
Each audit has the shift `none`, whose truths come from the prior, and a second shift.
"""

import sys
from collections import Counter

import numpy as np
from scipy.special import softmax

from lensutils.diagnostics import evaluate_shifts
from lensutils.diagnostics.estimators.predictions import group_by_shift
from lensutils.diagnostics.estimators.priors import convert_prior
from lensutils.errors import InputError

LOW, HIGH = BOUNDS = 0.001, 0.2
GAUSSIAN = convert_prior((0.1, 0.057), None)
UNIFORM = convert_prior(None, BOUNDS)
SAMPLE_COUNT = 100
# name: the real prior, the stated one, the likelihood, and the output or the grid's size
CASES = {
    "Gaussian prior, moments": ("gaussian", GAUSSIAN, "gaussian", "moments"),
    "Gaussian prior, samples": ("gaussian", GAUSSIAN, "gaussian", "samples"),
    "uniform prior, moments": ("uniform", UNIFORM, "gaussian", "moments"),
    "uniform prior, samples": ("uniform", UNIFORM, "gaussian", "samples"),
    "uniform prior, Poisson, moments": ("uniform", UNIFORM, "poisson", "moments"),
    "uniform prior, Poisson, samples": ("uniform", UNIFORM, "poisson", "samples"),
    "uniform prior stated as Gaussian": ("uniform", GAUSSIAN, "gaussian", "moments"),
    "Poisson, 6 nodes": ("uniform", None, "poisson", 6),
    "Poisson, 50 nodes": ("uniform", None, "poisson", 50),
}


def predict_exactly(case, truth, noise, rng, bias=0.0):
    """Return the exact estimator's output for data that were drawn at `truth` + `bias`."""
    form, _, likelihood, output = case
    edges = np.linspace(*(BOUNDS if form == "uniform" else (-0.25, 0.45)), 151)
    grid = np.linspace(*BOUNDS, output) if isinstance(output, int) else (edges[1:] + edges[:-1]) / 2
    if likelihood == "poisson":
        rate = 0.1 / noise**2  # gives that noise in the middle of the range
        counts = rng.poisson(1 + rate * (truth + bias))[:, None]
        log_ratio = counts * np.log(1 + rate * grid) - rate * grid
    else:
        log_ratio = -(((rng.normal(truth + bias, noise)[:, None] - grid) / noise) ** 2) / 2
    if isinstance(output, int):
        return {"grid": grid, "log_ratio": log_ratio}
    posterior = softmax(log_ratio - (form == "gaussian") * ((grid - 0.1) / 0.057) ** 2 / 2, axis=1)
    if output == "moments":
        mean = posterior @ grid
        return {"mean": mean, "sigma": np.sqrt(posterior @ grid**2 - mean**2)}
    cumulative = np.r_[0, posterior.ravel().cumsum()]  # rises by 1 for each lens
    rows = np.arange(truth.size)[:, None]
    levels = rows + np.sort(rng.random((truth.size, SAMPLE_COUNT)))
    cells = np.interp(levels, cumulative, np.arange(cumulative.size)) - rows * grid.size
    return {"samples": edges[0] + cells * (edges[1] - edges[0])}


def run_audit(case, seed, lens_count, is_fixed, bias_z_score=0.0):
    """Return "biased", "refused" or "passed", for a random noise level and fixed truth."""
    rng = np.random.default_rng(seed)
    noise = rng.choice([0.02, 0.05, 0.1])
    inputs = {}
    for name in "none", "second":
        truth = rng.uniform(*BOUNDS, lens_count)
        if case[0] == "gaussian":
            truth = rng.normal(0.1, 0.057, lens_count)
        if name == "second" and is_fixed:
            truth[:] = rng.uniform(*BOUNDS)
        bias = (name == "second") * bias_z_score * noise / lens_count**0.5
        inputs[name] = (
            predict_exactly(case, truth, noise, rng, bias),
            {"truth": truth, "shift": name},
        )
    try:
        verdicts = evaluate_shifts(group_by_shift(inputs, case[1]))
    except InputError:
        return "refused"
    return "biased" if any(result.verdict == "biased" for result in verdicts.values()) else "passed"


def main(audit_count=200, lens_count=500):
    print("Case | Truths | Exact: biased, refused | Bias of 6σ: biased, refused")
    for index, (name, case) in enumerate(CASES.items()):
        for is_fixed in False, True:
            cells = [name, "one value" if is_fixed else "from the prior"]
            for z_score, count in (0, audit_count), (6, audit_count // 5):
                seeds = ([index, is_fixed, z_score, n] for n in range(count))
                outcomes = Counter(run_audit(case, s, lens_count, is_fixed, z_score) for s in seeds)
                cells.append(f"{outcomes['biased']}, {outcomes['refused']} of {count}")
            print(*cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
