"""Storing and restoring a fit's samples."""

import numpy as np

from lensutils.modelling.macro_model import SLOPE_RANGE, MacroModel
from lensutils.modelling.posterior import Posterior
from lensutils.studies.halo.fits import FitConfig, _pack_posterior
from lensutils.studies.halo.profiles import TINY_BUDGET
from lensutils.studies.halo.scenes import RandomPowerLaw, Scene


def test_sample_that_rounding_moves_outside_the_prior_is_dropped():
    model = MacroModel(1.0, core=0.0)
    points = np.tile([1.0, 2.0, 0.1, 0.05, 0.06, -0.04, 0.0, 0.0], (3, 1))
    points[1, model.get_index("effective_slope")] = SLOPE_RANGE[0]  # float32 rounds it down
    assert model.is_allowed(points).all()
    result = _pack_posterior(Posterior(model, points, np.array([50.0, 0.0, 1.0])))
    config = FitConfig(Scene("control", RandomPowerLaw(0)), TINY_BUDGET, core=0.0)
    restored = config.restore_posterior(result)
    assert restored.log_evidence.tolist() == [50.0, 1.0]
    assert len(model.make_lenses(restored.points)) == 2
