import pytest

from lensutils.errors import InputError
from lensutils.experiments.filipp import RatioExperiment
from lensutils.workflow import Project


@pytest.fixture
def project(tmp_path):
    return Project("standard", tmp_path)


def test_amplitude_scales_every_shift_that_can_grow(project):
    default = RatioExperiment(project)
    doubled = RatioExperiment(project, amplitude=2)
    assert doubled.make_shift_task("tnfw").settings.simulator.inverse_tau == 1 / 2.5
    for shift in "none", "probes":
        assert doubled.make_shift_task(shift).key == default.make_shift_task(shift).key
    with pytest.raises(InputError, match="`amplitude`"):
        RatioExperiment(project, amplitude=-1)


@pytest.mark.parametrize("shift", ["shear", "psf"])
def test_shared_centre_applies_to_training_and_test_lenses(project, shift):
    config = RatioExperiment(project, shared_centre=True).make_shift_task(shift).settings
    assert config.simulator.shared_centre
    assert all(training.simulator.shared_centre for training in config.trainings)
