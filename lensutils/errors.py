"""The exceptions that lensutils raises deliberately."""

from typing import Any


class Refusal(ValueError):
    """Base class: the input or state cannot give a correct result. The message names the cause.

    A message writes a Python argument in backticks, as `name` or `name=value`. The command line
    replaces it with the corresponding option.
    """


class InputError(Refusal):
    """An argument or an input file is invalid, ambiguous or beyond a stated limit."""


class ConvergenceError(Refusal):
    """An optimiser or a sampler found no usable solution."""


class StoredResultError(Refusal):
    """A stored result is missing, stale or corrupt."""


class StaleResultError(StoredResultError):
    """The current code no longer reproduces a stored result's regression check."""


class CorruptResultError(StoredResultError):
    """A stored result is unreadable or does not match its checksum."""


class DownloadError(Refusal):
    """A download failed, or returned unexpected data."""


class DegenerateMesh(Refusal):
    """The source mesh of a lens model has no finite evidence. Samplers count it and continue."""


class NotLensed(Refusal):
    """An image shows no evidence of strong lensing.

    Parameters
    ----------
    message : the cause.
    light_subtracted : the `Observation` after subtracting the main galaxy's light, if available.
    """

    def __init__(self, message: str, light_subtracted: Any = None) -> None:
        super().__init__(message)
        self.light_subtracted = light_subtracted
