"""Simulated lenses and the stored estimators' predictions, as arrays for .npz files."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.core.validation import (
    check_choice,
    check_type,
    convert_boolean,
    convert_float,
    convert_integer,
)
from lensutils.diagnostics.estimators.archives import Arrays, compute_checksums, read_arrays
from lensutils.diagnostics.estimators.image_check import check_training_distribution
from lensutils.errors import InputError
from lensutils.mocks.galaxy_sets.library import resolve_galaxy_source
from lensutils.mocks.surveys.distributions import Uniform
from lensutils.mocks.surveys.imperfections import ImperfectHubble, ImperfectLsst
from lensutils.mocks.surveys.lsst import FIDUCIAL
from lensutils.mocks.surveys.simulator import Simulator
from lensutils.physics.filipp_subhaloes import BETA_PRIOR, F_SUB_PRIOR, Latents
from lensutils.workflow.executor import parallel_map
from lensutils.workflow.project import Project

SIMULATORS: dict[str, Simulator] = {"nre": ImperfectLsst(), "snpe": ImperfectHubble()}
_FIXABLE_RANGES = {
    "nre": {"f_sub": F_SUB_PRIOR, "beta": BETA_PRIOR},
    "snpe": {"sigma_sub": (0.0, 0.02)},
}
_MAX_TOTAL_PIXELS = 10**9
_PIXELS_PER_BATCH = 2**22
# Of every image from `simulate` in this process, so that `predict` accepts it with no label.
_simulated_checksums: set[int] = set()


def simulate(
    kind: str,
    count: int,
    seed: int = 0,
    shift: str = "none",
    amplitude: float = 1.0,
    fixed: Mapping[str, float] | None = None,
    galaxies: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Arrays:
    """Simulate lenses from an estimator's training prior, with an optional distribution shift.

    Parameters
    ----------
    kind : "nre" for LSST images, or "snpe" for HST images.
    count : the number of lenses.
    seed : each lens of a seed has the same random draws under every shift and count.
    shift : the name of a shift of the simulator.
    amplitude : 0 applies none of the shift and 1 all of it; larger values extrapolate it.
    fixed : values of "f_sub" and "beta" for "nre", or of "sigma_sub", in kpc⁻², for "snpe".
    galaxies : a galaxy set that replaces the shift's sources, or else the usual ones of "snpe".
    workers : the number of local processes; by default one for each core.
    scheduler : the address of a Dask scheduler, used in place of local processes.

    Returns
    -------
    `images` in electrons, and each lens's true parameters, `shift` and `checksum`.
    """
    check_type("shift", shift, str)
    count = convert_integer("count", count)
    seed = convert_integer("seed", seed)
    amplitude = convert_float("amplitude", amplitude)
    workers = None if workers is None else convert_integer("workers", workers, 1)
    simulator: Any = get_simulator(kind).shifted(shift, amplitude)
    fixed = _validate_fixed(fixed, _FIXABLE_RANGES[kind])
    simulator = replace(simulator, **{name: Uniform(value, value) for name, value in fixed.items()})
    if galaxies is not None:
        check_type("galaxies", galaxies, str, Path)
        if kind == "nre" and shift != "probes":
            raise InputError(f"For nre, `galaxies` requires the shift 'probes', got {shift!r}.")
        uses_other_galaxies = "other_share" in simulator.shifts[shift].changes
        field = "other_galaxies" if uses_other_galaxies else "galaxies"
        simulator = replace(simulator, **{field: resolve_galaxy_source(galaxies)})
    image_size = simulator.camera.pixel_count**2
    max_count = _MAX_TOTAL_PIXELS // image_size
    if not 0 < count <= max_count:
        raise InputError(
            f"`count` must be from 1 to {max_count:,}, got {count:,}. For more, use several seeds."
        )
    batches = [range(*bounds) for bounds in split_ranges(count, _PIXELS_PER_BATCH // image_size)]
    results = parallel_map(partial(_simulate_batch, simulator, seed), batches, workers, scheduler)
    lenses: Arrays = {}
    for result, indices in zip(results, batches):
        for name, values in result.items():
            output = lenses.setdefault(name, np.empty((count, *values.shape[1:]), values.dtype))
            output[indices.start : indices.stop] = values
    checksums = compute_checksums(lenses["images"])
    _simulated_checksums.update(checksums.tolist())
    return lenses | {"shift": np.full(count, shift), "checksum": checksums}


def predict(
    kind: str,
    images: np.ndarray | Mapping[str, np.ndarray],
    project: Project,
    fixed: Mapping[str, float] | None = None,
    check_images: bool = True,
    network: str | None = None,
) -> Arrays:
    """Apply one of the book's trained estimators to simulated images.

    Parameters
    ----------
    kind : "nre", which estimates f_sub, or "snpe", which estimates Σ_sub in kpc⁻².
    images : in electrons, of shape (n, 64, 64) for "nre" and (n, 128, 128) for "snpe"; or
        the result of `simulate`, or its loaded file.
    project : the project whose networks are loaded.
    fixed : for "nre", the "beta" at which `log_ratio` is evaluated; by default −0.9.
    check_images : whether to refuse images that are plainly unlike the training simulations.
        Unedited images from `simulate` always pass.
    network : for "snpe", "residual" reads the residual of a smooth fit, and "pixels" the image
        itself. The default is "residual", except at the profile "paper", which has only "pixels".

    Returns
    -------
    Each lens's posterior `mean` and `sigma`, its `log_ratio` on `grid`, and its `checksum`; for
    "nre" also `at_beta` and `marginal_log_ratio`.
    """
    simulator = get_simulator(kind)
    fixed = _validate_fixed(fixed, {"beta": BETA_PRIOR} if kind == "nre" else {})
    check_type("project", project, Project)
    if network is not None:
        if kind == "nre":
            raise InputError(f"`network` applies only to snpe, got {network!r} for nre.")
        check_choice("network", network, ("pixels", "residual"))
    arrays = images if isinstance(images, Mapping) else {"images": images}
    images = _validate_images(np.asarray(arrays.get("images")), simulator)
    checksums = compute_checksums(images)
    if convert_boolean("check_images", check_images):
        labelled = np.ravel(arrays.get("checksum", []) if "shift" in arrays else []).tolist()
        known = _simulated_checksums.union(labelled)
        if (indices := np.flatnonzero([value not in known for value in checksums.tolist()])).size:
            check_training_distribution(images, kind, indices)
    batches = np.array_split(images, -(-images.size // _PIXELS_PER_BATCH))
    if kind == "nre":
        predictions = _predict_f_sub(batches, project, fixed.get("beta", FIDUCIAL.beta))
    else:
        predictions = _predict_sigma_sub(batches, project, network)
    return predictions | {"checksum": checksums}


def read_images(path: Path) -> Arrays:
    """Read the `images` of an .npz file, and the labels that `simulate` gave them, if any."""
    arrays = read_arrays(path, ["images", "shift", "checksum"], 4.1 * _MAX_TOTAL_PIXELS)
    if "images" not in arrays:
        raise InputError(f"{path} is not an .npz file with an array named `images`.")
    return arrays


def get_simulator(kind: str) -> Simulator:
    """Return the simulator of the estimator "nre" or "snpe"."""
    check_choice("kind", kind, SIMULATORS)
    return SIMULATORS[kind]


def _validate_fixed(
    fixed: Mapping[str, float] | None, ranges: Mapping[str, tuple[float, float]]
) -> Mapping[str, float]:
    if fixed is None:
        return {}
    check_type("fixed", fixed, Mapping)
    for name in fixed:
        if name not in ranges:
            allowed = " and ".join(ranges) or "no parameter"
            raise InputError(f"{name!r} cannot be fixed here; {allowed} can.")
    return {name: convert_float(name, value, "", *ranges[name]) for name, value in fixed.items()}


def _validate_images(images: np.ndarray, simulator: Simulator) -> np.ndarray:
    """Return `images` as a float32 stack, if they are finite and have the size of `simulator`'s."""
    size = simulator.camera.pixel_count
    if images.shape[-2:] != (size, size) or images.ndim > 3 or not images.size:
        raise InputError(f"`images` must have {size}×{size} pixels, got shape {images.shape}.")
    if images.dtype.kind not in "iuf":
        raise InputError(f"`images` must hold real numbers, got dtype {images.dtype}.")
    images = images.reshape(-1, size, size).astype(np.float32, copy=False)
    if not (is_finite := np.isfinite(images.sum(axis=(1, 2)))).all():
        raise InputError(f"Image {is_finite.argmin()} has pixels that are not finite.")
    return images


def _simulate_batch(simulator: Simulator, seed: int, indices: range) -> Arrays:
    lenses = simulator.simulate(indices, seed)
    if "latents" in lenses:
        latents = Latents(lenses.pop("latents"))
        theta = lenses["f_sub"][:, None], lenses["beta"][:, None]
        lenses["joint_log_ratio"] = latents.compute_log_ratio(*theta)[:, 0]
        lenses["joint_score"] = latents.compute_score(*theta)[:, 0]
    return lenses


def _predict_f_sub(batches: list[np.ndarray], project: Project, beta: float) -> Arrays:
    # Imported here and below, so that `simulate` does not load JAX.
    from lensutils.neural.population import F_SUB_INDEX, SINGLE_LENS_GRID
    from lensutils.studies.estimators.ratio_training import RATIO_TRAININGS

    estimator = RATIO_TRAININGS[project.profile].load(project)
    grid = np.linspace(*F_SUB_PRIOR, 200)
    _, beta_axis = SINGLE_LENS_GRID.axes
    line = np.column_stack([grid, np.full(grid.size, beta)])[None]
    plane = np.stack(np.meshgrid(grid, beta_axis, indexing="ij"), axis=-1).reshape(1, -1, 2)
    outputs = defaultdict(list)
    for images in batches:
        posteriors = SINGLE_LENS_GRID.posteriors(estimator.compute_coefficients(images))
        ratios = np.exp(posteriors.log_ratio(plane).reshape(len(images), grid.size, -1).clip(-80))
        outputs["mean"].append(posteriors.mean[:, F_SUB_INDEX])
        outputs["sigma"].append(posteriors.sigma[:, F_SUB_INDEX])
        outputs["log_ratio"].append(posteriors.log_ratio(line))
        outputs["marginal_log_ratio"].append(np.log(ratios.mean(axis=2)))
    predictions = {name: np.concatenate(parts) for name, parts in outputs.items()}
    return predictions | {"grid": grid, "at_beta": np.array(beta)}


def _predict_sigma_sub(batches: list[np.ndarray], project: Project, network: str | None) -> Arrays:
    from lensutils.neural.abundance import compute_log_ratio
    from lensutils.neural.posterior import PRIOR_MEAN, PRIOR_SIGMA, SIGMA_SUB_INDEX
    from lensutils.studies.estimators.pixel_training import PIXEL_TRAININGS, POSTERIOR_TRAININGS

    if network == "residual" and project.profile == "paper":
        raise InputError("`network` must be 'pixels' at the profile paper, got 'residual'.")
    is_pixels = network == "pixels" or project.profile == "paper"
    training = (PIXEL_TRAININGS if is_pixels else POSTERIOR_TRAININGS)[project.profile]
    estimator = training.restore(*project.load(training.tasks))
    results: list[Any] = list(parallel_map(estimator, batches, project.workers, project.scheduler))
    mean = np.concatenate([result.mean[:, SIGMA_SUB_INDEX] for result in results])
    sigma = np.concatenate([result.sigma[:, SIGMA_SUB_INDEX] for result in results])
    standardised_grid = np.linspace(-4, 4, 401)
    grid = PRIOR_MEAN[SIGMA_SUB_INDEX] + PRIOR_SIGMA[SIGMA_SUB_INDEX] * standardised_grid
    if estimator.calibrate:
        log_ratio = compute_log_ratio(np.vstack([result.coefficients for result in results]), grid)
    else:
        log_ratio = (standardised_grid**2 - ((grid - mean[:, None]) / sigma[:, None]) ** 2) / 2
        log_ratio -= np.log(sigma / PRIOR_SIGMA[SIGMA_SUB_INDEX])[:, None]
    return {"mean": mean, "sigma": sigma, "grid": grid, "log_ratio": log_ratio}
