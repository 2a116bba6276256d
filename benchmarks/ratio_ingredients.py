"""Train ratio networks with and without an auxiliary convergence map and a noise curriculum.

    python benchmarks/ratio_ingredients.py [--lenses 48000] [--cache FILE.npz]

To afford many trainings, the network is a small dense one. It reads the whitened Fourier-Bessel
modes of an image, in the frame of its quadrupole. Each lens gets new noise in every epoch. The test
lenses are the book's held-out ones, and no network is calibrated. Prints a Markdown table.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import jn_zeros, jv, logsumexp
from threadpoolctl import threadpool_limits

from lensutils.core.batching import split_ranges
from lensutils.core.rng import make_rng
from lensutils.experiments.filipp.ratio_experiment import RatioExperiment
from lensutils.imaging.observation import make_pixel_grid
from lensutils.mocks.surveys.lsst import Lsst
from lensutils.neural import ratio
from lensutils.neural.networks import Architecture, ResNet
from lensutils.neural.population import RAW_TERMS, Grid, evaluate_basis
from lensutils.neural.training import Trainer, TrainingConfig, apply_batched
from lensutils.workflow.project import Project

SIMULATORS = Lsst(), Lsst(mean_mass_removed=True)
# The weight of the map's squared error, and the initial noise relative to the real noise.
INGREDIENTS = {"neither": (0, 1), "map": (3, 1), "curriculum": (0, 0.1), "both": (3, 0.1)}
CONFIG = TrainingConfig(epoch_count=8, batch_size=512, learning_rate=6e-3)
SKY_SIGMA = Lsst().variance ** 0.5
PIXELS = np.array(make_pixel_grid((32, 32), 0.2))
NODES = Lsst().camera.field_grid
QUADRUPOLE = np.ravel((PIXELS[0] + 1j * PIXELS[1]) ** 2 * np.exp(-(PIXELS**2).sum(axis=0) / 2))


def build_modes(grid, radius, max_wavenumber):
    """Return the Fourier-Bessel modes of a disc, with one column for each, and their orders."""
    position = (grid[0] + 1j * grid[1]).ravel()
    distance = np.abs(position)
    pairs = [(m, k) for m in range(16) for k in jn_zeros(m, 12) / radius if k < max_wavenumber]
    modes = np.transpose([jv(m, k * distance) * (position / distance) ** m for m, k in pairs])
    modes *= distance[:, None] < radius
    return modes / np.linalg.norm(modes, axis=0), np.array([m for m, _ in pairs])


IMAGE_MODES, IMAGE_ORDERS = build_modes(PIXELS, 3.3, 8)
MAP_MODES, MAP_ORDERS = build_modes(NODES, 2.2, 7)
MAP_MODES *= np.exp(-2 * (np.hypot(*NODES).reshape(-1, 1) - 1.25) ** 2)  # weighted to the arcs
PROJECTION = np.column_stack([IMAGE_MODES, QUADRUPOLE, np.ones(1024)]).astype(np.complex64, "C")


def simulate_training_lenses(start, stop):
    """Return noise-free crops, the convergence's modes and the labels, for both simulators."""
    systems = [SIMULATORS[0].draw_system(0, index, "ingredients") for index in range(start, stop)]
    fields = list(map(SIMULATORS[0].compute_subhalo_deflection, systems))
    fields = np.array([fields, list(map(SIMULATORS[1].remove_mean_mass, fields))])
    images = np.array([list(map(SIMULATORS[0]._render, systems, part)) for part in fields])
    axis = NODES[0, 0]
    convergence = sum(np.gradient(fields[:, :, i], axis, axis=-1 - i) for i in range(2)) / 2
    maps = np.arcsinh(convergence / 0.05).reshape(2, len(systems), -1) @ MAP_MODES
    lenses = {name: np.array([s.truth[name] for s in systems]) for name in systems[0].truth}
    examples = ratio.make_examples(lenses | {"images": images[0]}, make_rng(start, "", "contrasts"))
    examples = {name: np.array([values] * 2) for name, values in examples.items()}
    return examples | {"images": np.array([*map(ratio.crop_images, images)]), "maps": maps}


def simulate_data(lens_count, test_count):
    batches = [simulate_training_lenses(*bounds) for bounds in split_ranges(lens_count, 200)]
    data = {name: np.concatenate([batch[name] for batch in batches], 1) for name in batches[0]}
    tests = [simulator.simulate(test_count, purpose="held out") for simulator in SIMULATORS]
    data["test_images"] = np.array([ratio.crop_images(test["images"]) for test in tests])
    data["test_truth"] = np.array([np.transpose([test["f_sub"], test["beta"]]) for test in tests])
    return data


def rotate_modes(modes, orders, angles, is_mirrored):
    rotation = np.exp(-1j * np.outer(angles, range(orders.max() + 1))).astype(np.complex64)
    rotated = modes * rotation[:, orders]
    return np.hstack([rotated.real, rotated.imag[:, orders > 0] * (-1 if is_mirrored else 1)])


def compute_features(crops, symmetry=0):
    """Return the modes over the flux and the log flux, and the angle of the frame."""
    modes = np.float32(crops).reshape(-1, 1024) @ PROJECTION.view(np.float32)
    modes = modes.view(np.complex64)
    angles = np.angle(modes[:, -2]) / 2 + np.pi * (symmetry // 2)
    flux = np.maximum(modes[:, -1:].real, 100) / 1e4
    aligned = rotate_modes(modes[:, :-2], IMAGE_ORDERS, angles, symmetry % 2)
    return np.hstack([aligned / flux, np.log(flux)]), angles


def compute_loss(network, batch):
    outputs = network(batch["features"])
    map_loss = ((outputs[:, len(RAW_TERMS) :] - batch["maps"]) ** 2).mean()
    loss = ratio.compute_coefficient_loss(outputs[:, : len(RAW_TERMS)], batch)
    return loss + batch["map_weight"] * map_loss


def train_network(data, map_weight, initial_noise):
    """Return a function from crops to the coefficients of `RAW_TERMS`."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(2**23, np.float32)  # each batch takes a random slice of these

    def add_noise(crops, level):
        start = rng.integers(noise.size - crops.size)
        sigma = np.float32(level) * np.sqrt(1 + crops / np.float32(SKY_SIGMA))
        return crops + sigma * noise[start : start + crops.size].reshape(crops.shape)

    features, angles = compute_features(add_noise(data["images"][:5000], 1))
    maps = rotate_modes(data["maps"][:5000], MAP_ORDERS, angles, False)
    mean = features.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(features.T))
    whitening = np.float32(axes / np.sqrt(variances + 1e-9))
    map_mean = maps.mean(axis=0)
    map_scale = maps.std(axis=0)

    def whiten_features(features):
        return 2 * np.arcsinh((features - mean) @ whitening / 2)

    def augment_batch(level, batch, rng):
        symmetry = rng.integers(4)
        features, angles = compute_features(add_noise(batch.pop("images"), level), symmetry)
        maps = (
            rotate_modes(batch["maps"], MAP_ORDERS, angles, symmetry % 2) - map_mean
        ) / map_scale
        weight = np.array(map_weight, np.float32)
        return batch | {"features": whiten_features(features), "maps": maps, "map_weight": weight}

    network = ResNet(Architecture(), mean.shape, len(RAW_TERMS) + map_mean.size, rng)
    trainer = Trainer(network, compute_loss, CONFIG, [data])
    for progress in (np.arange(CONFIG.epoch_count) + 0.5) / CONFIG.epoch_count:
        level = initial_noise ** np.interp(progress, (0.3, 0.7), (1, 0))
        trainer.run_epoch(rng, partial(augment_batch, level))
    return lambda crops: np.asarray(trainer.network(whiten_features(compute_features(crops)[0])))


def format_scores(outputs, truth):
    """Return the log score with its standard error, and the correlation with f_sub."""
    coefficients = outputs[:, : len(RAW_TERMS)]
    points = Grid(30, 20).points.reshape(-1, 2)
    log_ratios = coefficients @ evaluate_basis(points, RAW_TERMS).T
    log_sums = logsumexp(log_ratios, axis=1)
    scores = (coefficients * evaluate_basis(truth, RAW_TERMS)).sum(axis=1)
    scores += np.log(len(points)) - log_sums
    means = np.exp(log_ratios - log_sums[:, None]) @ points[:, 0]
    correlation = np.corrcoef(means, truth[:, 0])[0, 1]
    return f"{scores.mean():.3f} ± {scores.std() / scores.size**0.5:.3f} | {correlation:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lenses", type=int, default=48_000)
    parser.add_argument("--test-lenses", type=int, default=10_000)
    parser.add_argument("--cache", type=Path, help="an .npz file that keeps the simulations")
    options = parser.parse_args()
    if options.cache and options.cache.exists():
        data = dict(np.load(options.cache))
    else:
        data = simulate_data(options.lenses, options.test_lenses)
        if options.cache:
            np.savez(options.cache, **data)
    tests = list(zip(data.pop("test_images"), data.pop("test_truth")))
    data["images"] = data["images"].astype(np.float32)
    data["maps"] = data["maps"].astype(np.complex64)
    print("| Ingredients | Lenses | Log score | Correlation | Removed: log score | Correlation |")
    print("|---" * 6 + "|")
    cells = []
    for is_removed, (crops, truth) in enumerate(tests):
        network = RatioExperiment(Project(), bool(is_removed)).load_estimator().network
        outputs = apply_batched(ratio.compute_raw_coefficients, network, crops)
        cells.append(format_scores(outputs, truth))
    print("| the stored networks | 160,000", *cells, sep=" | ", end=" |\n", flush=True)
    lens_count = data["images"].shape[1]
    runs = [(name, lens_count // divisor) for divisor in (4, 2) for name in ("neither", "both")]
    for name, count in runs + [(name, lens_count) for name in INGREDIENTS]:
        cells = []
        for index, (crops, truth) in enumerate(tests):
            subset = {key: values[index, :count] for key, values in data.items()}
            cells.append(format_scores(train_network(subset, *INGREDIENTS[name])(crops), truth))
        print(f"| {name} | {count:,}", *cells, sep=" | ", end=" |\n", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
