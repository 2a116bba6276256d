import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils import Alarm
from lensutils.diagnostics.estimators.image_statistics import compute_image_statistics
from lensutils.errors import InputError


def draw_summaries(rng, truth):
    """Draw twelve heavy-tailed summaries; two depend on `truth`, one of them nonlinearly."""
    values = rng.standard_t(4, (truth.size, 12))
    values[:, :2] += np.transpose([3 * truth, 4 * (truth - 0.5) ** 2])
    return values @ np.triu(np.ones((12, 12)))


@pytest.fixture(scope="module")
def simulations():
    rng = np.random.default_rng(0)
    truth = rng.random(20_000)
    return draw_summaries(rng, truth), truth


@pytest.fixture(scope="module")
def alarm(simulations):
    return Alarm(*simulations)


def compute_rejection_rate(alarm, lenses, size):
    features = alarm.compute_features(lenses)
    means = features.reshape(-1, size, features.shape[1]).mean(axis=1)
    return np.mean(alarm.compute_p_values(means, size) <= 0.05)


@pytest.mark.parametrize("size", [1, 7, 150])
@pytest.mark.parametrize("truth", [0.05, 0.5, 0.9])
def test_false_positive_rate_is_five_percent_for_any_population(alarm, size, truth):
    lenses = draw_summaries(np.random.default_rng(size), np.full(600 * size, truth))
    assert compute_rejection_rate(alarm, lenses, size) == pytest.approx(
        0.05, abs=0.027
    )  # 3σ of 600 trials


def test_without_parameters_a_single_valued_population_is_rejected(simulations):
    reference, _ = simulations
    result = Alarm(reference)(draw_summaries(np.random.default_rng(1), np.full(100, 0.9)))
    assert result.fires and "no `truth`" in result.notes[0]


def test_a_planted_shift_is_rejected_and_its_summary_identified(alarm):
    rng = np.random.default_rng(2)
    lenses = draw_summaries(rng, np.full(5000, 0.3))
    assert compute_rejection_rate(alarm, lenses + np.eye(12)[7], 50) > 0.95
    assert (
        compute_rejection_rate(
            alarm, lenses.mean(axis=0) + 1.5 * (lenses - lenses.mean(axis=0)), 50
        )
        > 0.95
    )
    gaussian_alarm = Alarm(rng.normal(size=(2000, 6)))
    result = gaussian_alarm(rng.normal(size=(60, 6)) + np.eye(6)[4])
    assert (result.fires, result.furthest) == (True, 4)


def test_p_value_is_invariant_to_units_and_constant_summaries():
    reference, real = np.split(np.random.default_rng(3).normal(size=(530, 3)), [500])

    def rescale_and_pad(rows):
        return np.column_stack([1e3 + rows * [1e-6, 1, 1e9], np.full(len(rows), 0.1)])

    expected = Alarm(reference)(real).p_value
    assert Alarm(rescale_and_pad(reference))(rescale_and_pad(real)).p_value == pytest.approx(
        expected, abs=0.01
    )


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda x, y: (x[:50], y[:50], x), "200 simulations"),
        (lambda x, y: (x, y[:-1], x), "300 rows, got 299"),
        (lambda x, y: (x, y, x[:, :5]), "12 columns.*got 5"),
        (lambda x, y: (x, y, np.where(x == x[2, 3], np.nan, x)), "Row 2 of the real"),
        (lambda x, y: (x, y, x[:0]), "one lens per row"),
        (lambda x, y: (0 * x, y, x), "No summary is left"),
        (lambda x, y: (y, y, y), "No summary is left"),
    ],
)
def test_invalid_summaries_raise_input_error(simulations, make_arguments, message):
    reference, truth, real = make_arguments(*(array[:300] for array in simulations))
    with pytest.raises(InputError, match=message):
        Alarm(reference, truth)(real)


def test_image_statistics_are_reflection_invariant_and_measure_the_sky():
    images = np.random.default_rng(4).normal(0.5, 2, (200, 40, 40))
    images[:, 14:19, 21:29] += 30
    statistics = compute_image_statistics(images, 12)
    for reflected in images[:, ::-1], images[:, :, ::-1], images.swapaxes(1, 2):
        assert_allclose(compute_image_statistics(reflected, 12), statistics, atol=5e-3)
    assert_allclose(statistics[:, :2].mean(axis=0), [np.arcsinh(0.5), np.log(2 * 2**2)], atol=0.02)
