import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.experiments.beyond.mitigations import (
    F_SUB_PRIOR_STD,
    RECALIBRATED,
    Mitigation,
    MitigationExperiment,
    Score,
    apply_recalibration,
    score_ensemble,
)
from lensutils.mocks.surveys.broadened import NUISANCE_GROUPS
from lensutils.mocks.surveys.lsst import FIDUCIAL
from lensutils.neural.calibration import Calibration
from lensutils.neural.population import RAW_TERMS, Grid, evaluate_basis
from lensutils.workflow.project import Project

WIDTHS = np.array([0.003, 0.03])
RADIUS_95 = np.sqrt(-2 * np.log(0.05))  # of a Gaussian's 95% region in two parameters


def make_gaussian(offset):
    """Return one catalogue whose posterior is `offset` standard deviations off in f_sub."""
    points = Grid(40, 30).points
    log_ratio = -(((points - FIDUCIAL) / WIDTHS - [offset, 0]) ** 2).sum(axis=1) / 2
    return np.linalg.lstsq(evaluate_basis(points), log_ratio)[0][None]


def test_tempering_widens_a_gaussian_until_it_covers():
    score = score_ensemble(np.array([make_gaussian(2 * RADIUS_95)]), (1, 1.9, 2.1))
    assert_allclose(score.sigma, np.outer((1, 1.9, 2.1), WIDTHS), rtol=0.01)
    assert_allclose(score.bias[:, 0], 2 * RADIUS_95 * WIDTHS[0], rtol=0.01)
    assert score.covered.tolist() == [0, 0, 1]


def test_an_ensemble_is_the_mixture_of_its_members():
    """The law of total variance; and half of the mixture lies about the truth."""
    score = score_ensemble(np.array([make_gaussian(0.5), make_gaussian(10.5)]), (1,))
    assert_allclose(score.bias[0, 0], 5.5 * WIDTHS[0], rtol=0.01)
    assert_allclose(score.sigma[0], WIDTHS * [np.hypot(1, 5), 1], rtol=0.01)
    assert score.covered[0] == 1
    assert score_ensemble(np.array([make_gaussian(-3), make_gaussian(3)]), (1,)).covered[0] == 0


def test_an_estimator_that_is_uninformative_covers_but_does_not_pass():
    score = score_ensemble(np.array([1e-5 * make_gaussian(0.5)]), (1,))
    assert score.sigma[0, 0] == pytest.approx(F_SUB_PRIOR_STD, rel=0.02)
    assert score.covered[0] == 1 and not score.passed[0]


def test_recalibrating_a_sum_is_recalibrating_each_lens():
    rng = np.random.default_rng(0)
    lenses = rng.normal(size=(7, 320))
    terms = rng.normal(size=(len(RAW_TERMS) + 1, 320))
    calibration = Calibration(terms[1:], terms[0])
    expected = calibration(
        np.array([[lens.reshape(16, 20)[term] for term in RAW_TERMS] for lens in lenses])
    )
    assert_allclose(
        apply_recalibration(lenses.sum(axis=0), vars(calibration), 7), expected.sum(axis=0)
    )


def make_score(*covered):
    return Score(np.array(covered), np.zeros((3, 2)), np.outer([1, 2, 4], WIDTHS))


def test_a_mitigation_that_fails_its_control_has_no_pass_count():
    shifts = {"a": make_score(1, 1, 1), "b": make_score(0, 0.4, 0.5)}
    mitigation = Mitigation(shifts, (make_score(1, 1, 1), make_score(0.2, 1, 1)))
    assert [mitigation.find_max_pass_count(n * WIDTHS[0]) for n in (1, 2, 4)] == [None, 1, 2]
    assert [mitigation.find_min_width(n) for n in (1, 2, 3)] == [2 * WIDTHS[0], 4 * WIDTHS[0], None]


@pytest.mark.parametrize("recalibrated", [False, True])
def test_a_held_out_shift_is_scored_by_the_network_of_the_other_nuisance_group(
    tmp_path, recalibrated
):
    experiment = MitigationExperiment(Project("standard", tmp_path))
    shifts = ["none", *experiment._score_tasks]
    trainings = {
        name: experiment.broadened[group]
        for group in NUISANCE_GROUPS
        for name in (group, RECALIBRATED[group])
    }
    experiment.scores = {
        name: dict.fromkeys(shifts, training) for name, training in trainings.items()
    }
    for group, group_shifts in NUISANCE_GROUPS.items():
        for shift in group_shifts:
            for held_out in True, False:
                training = experiment.score_broadening(held_out, recalibrated).shifts[shift]
                assert (group not in training.simulator.nuisance_groups) is held_out
