"""The stage that tests whether a fit differs from its truth by a source-position transformation."""

from typing import Any

from lensutils.physics.perturbations import Shear
from lensutils.studies.halo.biases import BiasTable, restore_comparison
from lensutils.studies.halo.fits import FitConfig
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Stage, Task

# The negative control: a shear moves the multiple images of one point to different positions.
_CONTROL_SHEAR = Shear(0.02, 0.5)


def load_transformations(project: Project, fits: list[FitConfig]) -> BiasTable:
    """Load the result of `Comparison.measure_ray_errors` for each fit.

    Parameters
    ----------
    project, fits : the book, and the fits to compare with their true lenses.

    Returns
    -------
    A table with the columns "sheet_factor" and "ray_errors", and with "control_sheet_factor" and
    "control_ray_errors" for the true lens plus a shear of 0.02.
    """
    tasks = [Task(STAGE, f"rays of {fit.scene.name}", fit, fit.input_tasks) for fit in fits]
    return BiasTable(fits, project.load(tasks))


def _measure_transformation(config: FitConfig, *inputs: Result) -> dict[str, Any]:
    comparison = restore_comparison(config, *inputs)
    result: dict[str, Any] = {}
    for prefix, lens in ("", comparison.fit.lens), ("control_", comparison.true + _CONTROL_SHEAR):
        factor, errors = comparison.measure_ray_errors(lens)
        result |= {f"{prefix}sheet_factor": factor, f"{prefix}ray_errors": errors}
    return result


def _check_transformation(config: FitConfig, _: Result, *inputs: Result) -> Any:
    return _measure_transformation(config, *inputs)["ray_errors"]


STAGE = Stage(
    "source-transformation",
    1,
    _measure_transformation,
    _check_transformation,
    tolerance=1e-5,
    cpu_seconds=0.5,
)
