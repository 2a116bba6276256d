"""The Levenberg-Marquardt iteration, for problems that supply their own linear algebra."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from lensutils.core.validation import check_positive

_INITIAL_DAMPING = 1e-4
_MIN_RETRY_DAMPING = 1e-3
_MAX_ATTEMPTS = 6  # in one iteration


class Linearisation(Protocol):
    """A least-squares problem, linearised about one iterate."""

    predicted_gain: float  # the decrease in χ² that a full step predicts

    def try_step(self, damping: float) -> Any:
        """Return the iterate after a step with this `damping`, or None to reject the step."""


_Linearised = TypeVar("_Linearised", bound=Linearisation)


def run_levenberg_marquardt(
    linearise: Callable[[Any], _Linearised], start: Any, max_iterations: int, min_gain: float
) -> tuple[Any, _Linearised]:
    """Take damped Gauss-Newton steps until one predicts little gain, or six in a row are rejected.

    The damping falls tenfold after an accepted step, and rises tenfold after a rejected one.

    Parameters
    ----------
    linearise : maps an iterate to an object with `predicted_gain`, in χ², and `try_step(damping)`,
        which returns the next iterate, or None to reject the step.
    start : the first iterate, of any type that `linearise` accepts.
    max_iterations : the maximum number of calls of `linearise`; at least 1.
    min_gain : the iteration stops when `predicted_gain` is below this decrease in χ².

    Returns
    -------
    The last iterate and the last linearisation, which is one step behind after `max_iterations`.
    """
    check_positive(max_iterations=max_iterations)
    iterate = start
    damping = _INITIAL_DAMPING
    for _ in range(max_iterations):
        linearisation = linearise(iterate)
        if linearisation.predicted_gain < min_gain:
            break
        for _ in range(_MAX_ATTEMPTS):
            if (accepted := linearisation.try_step(damping)) is not None:
                iterate = accepted
                damping /= 10
                break
            damping = max(10 * damping, _MIN_RETRY_DAMPING)
        else:
            break
    return iterate, linearisation
