"""Reading and validating files of predictions and truths, grouped by shift."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import numpy as np

from lensutils.diagnostics.estimators.archives import read_arrays
from lensutils.diagnostics.estimators.bias_tests import UNSHIFTED
from lensutils.diagnostics.estimators.likelihoods import GridLikelihoods, Likelihoods
from lensutils.diagnostics.estimators.posteriors import make_posterior_likelihoods
from lensutils.diagnostics.estimators.priors import Prior, convert_prior
from lensutils.diagnostics.estimators.samples import orient_samples, summarise_samples
from lensutils.diagnostics.estimators.tables import read_table
from lensutils.errors import InputError

PARAMETER_NAMES = "f_sub", "sigma_sub"
TRUTH_NAMES = "truth", *PARAMETER_NAMES
_LABEL_ARRAYS = *TRUTH_NAMES, "shift", "beta", "checksum"
_PREDICTION_ARRAYS = (
    "grid",
    "log_ratio",
    "marginal_log_ratio",
    "at_beta",
    "mean",
    "sigma",
    "samples",
)
_MAX_SHIFTS = 200
MIN_LENSES_PER_SHIFT = 10


def read_predictions(
    paths: Sequence[Path],
    truth_paths: Sequence[Path] = (),
    prior: tuple[float, float] | None = None,
    uniform_prior: tuple[float, float] | None = None,
) -> dict[str, Likelihoods]:
    """Read an estimator's predictions, in the formats of `lensutils audit`.

    Parameters
    ----------
    paths : .npz files of log ratios or posterior samples, or tables of posteriors' moments.
    truth_paths : one file from `lensutils simulate` for each path, unless those hold the truths.
    prior : the mean and sigma of the posteriors' Gaussian prior, in the parameter's unit.
    uniform_prior : in place of `prior`, the lower and upper bounds of a uniform prior.

    Returns
    -------
    The lenses' likelihoods by shift name, for `evaluate_shifts`.
    """
    training_prior = convert_prior(prior, uniform_prior)
    if truth_paths and len(truth_paths) != len(paths):
        raise InputError(
            "`truth_paths` needs one file for each file of predictions, in the same order, got "
            f"{len(truth_paths)} for {len(paths)}."
        )
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A file of predictions is named twice, so its lenses would count twice.")
    inputs = {}
    for index, path in enumerate(paths):
        if path.is_file() and not is_zipfile(path) and path.suffix != ".npz":
            predictions = read_table(path)
        else:
            predictions = read_arrays(path, _PREDICTION_ARRAYS + _LABEL_ARRAYS)
        if truth_paths:
            labels = read_arrays(truth_paths[index], _LABEL_ARRAYS)
            inputs[f"{path} with {truth_paths[index]}"] = predictions, labels
        else:
            inputs[str(path)] = predictions, predictions
    return group_by_shift(inputs, training_prior)


def group_by_shift(
    inputs: Mapping[str, tuple[Mapping[str, Any], Mapping[str, Any]]], prior: Prior | None
) -> dict[str, Likelihoods]:
    """Merge named (predictions, labels) pairs by shift name, ignoring letter case."""
    groups = defaultdict[str, list](list)
    spellings = {UNSHIFTED: UNSHIFTED}
    for source, (predictions, labels) in inputs.items():
        grid, columns, shifts = _validate_input(source, predictions, labels, prior)
        names, first_rows, name_indices = np.unique(shifts, return_index=True, return_inverse=True)
        if (shift_count := len(names) + len(groups)) > _MAX_SHIFTS:
            raise InputError(
                f"With {source} there are {shift_count} shifts; the maximum is {_MAX_SHIFTS}. "
                "Does `shift` hold names?"
            )
        for index in np.argsort(first_rows):
            name = spellings.setdefault(names[index].casefold(), str(names[index]))
            rows = name_indices == index if len(names) > 1 else slice(None)
            groups[name].append((grid, [column[rows] for column in columns]))
    truths = [np.concatenate([columns[0] for _, columns in group]) for group in groups.values()]
    return {name: _make_likelihoods(name, group, prior, truths) for name, group in groups.items()}


def _make_likelihoods(name: str, group: list, prior: Any, all_truths: list) -> Likelihoods:
    """Concatenate one shift's (grid, columns) pairs."""
    (grid, *other_grids), tables = zip(*group)
    shapes = {table[1].shape[1:] for table in tables}
    if len(shapes) > 1 or not all(np.array_equal(grid, other) for other in other_grids):
        raise InputError(f"The files with the shift {name!r} differ in their format or their grid.")
    truth, *outputs = (
        np.concatenate(parts) if len(parts) > 1 else parts[0] for parts in zip(*tables)
    )
    if truth.size < MIN_LENSES_PER_SHIFT:
        raise InputError(
            f"The shift {name!r} has {truth.size} lenses; the minimum is {MIN_LENSES_PER_SHIFT}."
        )
    if grid is None:
        return make_posterior_likelihoods(name, truth, outputs, prior, all_truths)
    # A Gaussian prior's rare draws may lie beyond any grid.
    is_inside = np.abs(truth - truth.clip(grid[0], grid[-1])) <= 1e-6 * np.ptp(grid)
    if is_inside.mean() < 0.98:
        outliers = truth[~is_inside]
        raise InputError(
            f"Under {name!r}, {outliers.size} truths, such as {outliers[0]:g}, are outside the "
            f"grid, {grid[0]:g} to {grid[-1]:g}. Are they the same parameter, in the same unit?"
        )
    rows = slice(None) if is_inside.all() else is_inside
    (log_ratio,) = outputs
    return GridLikelihoods(truth[rows].clip(grid[0], grid[-1]), grid, log_ratio[rows])


def _validate_input(
    source: str, predictions: Mapping, labels: Mapping, prior: Prior | None
) -> tuple[np.ndarray | None, list[np.ndarray], np.ndarray]:
    """Return the grid if any, the truth followed by the estimator's outputs, and the shifts."""

    def check_rows(is_valid: np.ndarray, problem: str) -> None:
        if not is_valid.all():
            row = is_valid.argmin()
            where = f"Line {predictions['line'][row]}" if "line" in predictions else f"Lens {row}"
            raise InputError(f"{where} of {source}: {problem}.")

    def get_numbers(arrays: Mapping, name: str, *shape: int) -> np.ndarray:
        values = np.asarray(arrays[name])
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.dtype.kind not in "iuf" or values.shape != (shape or (values.size,)):
            expected_shape = " × ".join(map(str, shape)) or "one row of"
            raise InputError(
                f"In {source}, `{name}` must be {expected_shape} real numbers, got {values.dtype} "
                f"of shape {values.shape}."
            )
        return values if values.ndim == 2 and values.itemsize > 2 else values.astype(float)

    has_grid = {"grid", "log_ratio"} <= set(predictions)
    if not (has_grid or "samples" in predictions or {"mean", "sigma"} <= set(predictions)):
        raise InputError(
            f"{source} holds neither `grid` and `log_ratio`, nor `samples`, nor `mean` and `sigma`."
        )
    truth_name = next((name for name in TRUTH_NAMES if name in labels), None)
    if truth_name is None or "shift" not in {*labels, *predictions}:
        raise InputError(
            f"{source} has no `{'shift' if truth_name else 'truth'}`. Add it, or pass the file "
            "that `simulate` wrote as `truth_paths`."
        )
    has_checksums = "checksum" in predictions and "checksum" in labels
    if has_checksums and not np.array_equal(predictions["checksum"], labels["checksum"]):
        raise InputError(f"{source}: the checksums are of other images. Check the files' order.")
    truth = get_numbers(labels, truth_name)
    if not truth.size:
        raise InputError(f"{source} holds no lenses.")
    check_rows(np.isfinite(truth), "the truth is not finite")
    shifts = np.ravel(labels.get("shift", predictions.get("shift", "")))
    if shifts.size not in (1, truth.size):
        raise InputError(f"{source} has {truth.size} truths, but {shifts.size} names of shifts.")
    shifts = np.strings.decode(shifts, "utf-8", "replace") if shifts.dtype.kind == "S" else shifts
    shifts = np.broadcast_to(np.strings.strip(shifts.astype(str)), truth.shape)
    check_rows(shifts != "", f"the shift has no name; the unshifted one is {UNSHIFTED!r}")

    if not has_grid:
        if prior is None:
            raise InputError(
                f"{source} holds posteriors, which depend on their prior. Pass a uniform prior's "
                "bounds as `uniform_prior`, or a Gaussian's mean and sigma as `prior`; there, 0 "
                "and inf are for estimates that have none."
            )
        if "samples" in predictions:
            samples = orient_samples(source, predictions["samples"], truth.size)
            check_rows(np.isfinite(samples).all(axis=1), "a sample is not finite")
            means, sigmas, *shapes = summarise_samples(samples)
            check_rows((sigmas > 0).all(axis=1), "the samples do not vary")
            return None, [truth, means, sigmas, *shapes], shifts
        mean, sigma = (get_numbers(predictions, name, truth.size) for name in ("mean", "sigma"))
        check_rows(np.isfinite(mean), "the mean is not finite")
        check_rows(np.isfinite(sigma) & (sigma > 0), "sigma is not positive and finite")
        return None, [truth, mean[:, None], sigma[:, None]], shifts

    grid = get_numbers(predictions, "grid")
    ratio_name = _select_ratio_name(source, predictions, labels)
    log_ratio = get_numbers(predictions, ratio_name, truth.size, grid.size)
    if (np.diff(grid) < 0).any():
        log_ratio = log_ratio[:, np.argsort(grid)]
        grid = np.sort(grid)
    if grid.size < 4 or not (np.isfinite(grid).all() and (np.diff(grid) > 0).all()):
        raise InputError(f"The `grid` of {source} needs four or more distinct, finite values.")
    maxima = log_ratio.max(axis=1)
    check_rows(np.isfinite(maxima), "`log_ratio` has NaN, +inf or no finite value")
    if np.isinf(log_ratio.min()):  # the logarithm of a density that underflowed
        minima = log_ratio.min(axis=1, where=log_ratio > -np.inf, initial=np.inf)
        log_ratio = np.maximum(log_ratio, np.minimum(minima, maxima - 10)[:, None])
    return grid, [truth, log_ratio], shifts


def _select_ratio_name(source: str, predictions: Mapping, labels: Mapping) -> str:
    """Choose the array to audit: `predict`'s `log_ratio` holds only for lenses at `at_beta`."""
    has_beta = "at_beta" in predictions and "beta" in labels
    if not has_beta or np.allclose(labels["beta"], predictions["at_beta"]):
        return "log_ratio"
    if np.ptp(labels["beta"]) and "marginal_log_ratio" in predictions:
        return "marginal_log_ratio"
    beta = labels["beta"][0]
    raise InputError(
        f"{source}: `at_beta` is {predictions['at_beta']}, but the lenses have beta = {beta:g}. "
        f"Run `predict` with beta fixed to {beta:g}."
    )
