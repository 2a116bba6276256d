"""Forward finite differences of a function that evaluates many points in one call."""

from collections.abc import Callable

import numpy as np

BatchFunction = Callable[[np.ndarray], np.ndarray]


def compute_differences(
    function: BatchFunction,
    point: np.ndarray,
    step: float | np.ndarray,
    is_allowed: BatchFunction | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the value at `point`, its change along each coordinate, and the signed steps.

    The arguments are those of `compute_jacobian`. The changes are not divided by the steps.
    """
    offsets = step * np.eye(point.size)
    if is_allowed is not None:
        offsets[~is_allowed(point + offsets)] *= -1
    values = function(np.vstack([point, point + offsets]))
    return values[0], values[1:] - values[0], offsets.diagonal()


def compute_jacobian(
    function: BatchFunction,
    point: np.ndarray,
    step: float | np.ndarray,
    is_allowed: BatchFunction | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Differentiate `function` by forward differences.

    Parameters
    ----------
    function : maps points of shape (n, d) to values of shape (n, ...).
    point : the d coordinates at which to differentiate.
    step : one step for all coordinates, or one for each, in the coordinates' units.
    is_allowed : maps points to booleans. A step to a point that is not allowed is reversed.

    Returns
    -------
    The value at `point`, and the derivatives, of shape (d, ...).
    """
    value, differences, steps = compute_differences(function, point, step, is_allowed)
    return value, (differences.T / steps).T
