"""Each stage's `algorithm_check` is repeatable, and detects a change to the code that it covers."""

from functools import cache

import numpy as np
import pytest

from lensutils.experiments.filipp.posterior_evaluation import REFINEMENT
from lensutils.neural import calibration, posterior, ratio, sequential, training
from lensutils.studies.estimators.posterior_training import POSTERIOR
from lensutils.studies.estimators.ratio_training import ANNULI, RATIO
from lensutils.studies.estimators.training import EPOCH


def skip_augmentation(batch, rng):
    rng.integers(8)
    return batch


def make_optimiser_without_decay(rate, decay, step_count, original=training._make_optimiser):
    return original(rate, 0.0, step_count)


@cache
def compute_reference(stage):
    return stage.algorithm_check()


@pytest.mark.parametrize(
    "stage", [EPOCH, ANNULI, RATIO, POSTERIOR, REFINEMENT], ids=lambda s: s.name
)
def test_check_is_repeatable(stage):
    assert np.abs(stage.algorithm_check() - compute_reference(stage)).max() < stage.tolerance / 100


@pytest.mark.parametrize(
    ("stage", "module", "name", "replacement"),
    [
        (EPOCH, training, "_make_optimiser", make_optimiser_without_decay),
        (ANNULI, calibration, "_COMPONENT_COUNT", 5),
        (RATIO, calibration, "_COMPONENT_COUNT", 5),
        (RATIO, ratio, "augment_batch", skip_augmentation),
        (POSTERIOR, posterior, "augment_batch", skip_augmentation),
        (REFINEMENT, sequential, "_VALIDATION_FRACTION", 0.25),
    ],
)
def test_check_detects_a_changed_algorithm(monkeypatch, stage, module, name, replacement):
    reference = compute_reference(stage)
    monkeypatch.setattr(module, name, replacement)
    assert np.abs(stage.algorithm_check() - reference).max() > stage.tolerance
