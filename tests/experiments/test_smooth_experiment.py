"""The design of Part I's sample, from the stored results."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from lensutils.experiments.enzi import SmoothExperiment
from lensutils.workflow import Project


@pytest.fixture(scope="module")
def experiment():
    return SmoothExperiment(Project("standard", Path(__file__).parents[2]))


def test_each_halo_lenses_each_source_once(experiment):
    pairs = Counter((scene.deflector.halo, scene.source_kind) for scene in experiment.scenes)
    assert len(pairs) == 30 and len({kind for _, kind in pairs}) == 3
    assert set(Counter(fit.scene.source_kind for fit in experiment.controls).values()) == {20}


def test_cores_span_the_published_range(experiment):
    cores = [mock["core"] for mock in experiment.mocks.values()]
    counts, _ = np.histogram(cores, np.linspace(0.15, 0.5, 5))
    assert counts.min() >= 3 and counts.sum() >= 0.8 * len(cores)


def test_morphology_cut_drops_the_lenses_with_large_relative_cores(experiment):
    """The cut sees only the image, so the true core is an independent check of it."""

    def measure_relative_cores(scenes):
        mocks = [experiment.mocks[scene] for scene in scenes]
        return [mock["core"] / mock["einstein_radius"] for mock in mocks]

    kept = measure_relative_cores(fit.scene for fit in experiment.analogues)
    assert min(measure_relative_cores(experiment.dropped_scenes)) > np.median(kept)
