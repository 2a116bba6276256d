"""`predict`'s test of its input, on fresh simulations and on edited copies of them."""

import numpy as np
import pytest

from lensutils.diagnostics.estimators.image_check import (
    TRAINING_LIMITS,
    check_training_distribution,
    measure_images,
)
from lensutils.errors import InputError
from lensutils.studies.exchange import SIMULATORS

COUNTS = {"nre": 200, "snpe": 60}
SKY_LEVELS = {"nre": 160_000, "snpe": 50}  # electrons


@pytest.fixture(scope="module", params=COUNTS)
def simulation(request):
    kind = request.param
    return kind, SIMULATORS[kind].simulate(COUNTS[kind], seed=11)["images"]


def check_images(images, kind):
    check_training_distribution(images.astype(np.float32), kind, np.arange(len(images)))


def make_noise(images, kind):
    return np.random.default_rng(0).normal(0, SIMULATORS[kind].variance ** 0.5, images.shape)


def make_galaxy(images):
    """Return an unlensed exponential disc with the lenses' median flux."""
    size = images.shape[1]
    disc = np.exp(-np.hypot(*np.indices((size, size)) - (size - 1) / 2) / (size / 20))
    return disc / disc.sum() * np.median(images.sum(axis=(1, 2)))


def translate_images(images, kind):
    """Move the lenses up by a quarter of the image, and fill the rest with noise."""
    step = images.shape[1] // 4
    return np.hstack([make_noise(images, kind)[:, :step], images[:, :-step]])


EDITS = {
    "sky left in": (lambda images, kind: images + SKY_LEVELS[kind], "sky must be subtracted"),
    "sky removed twice": (lambda images, kind: images - SKY_LEVELS[kind], "must be subtracted"),
    "divided by a gain": (lambda images, _: images / 1.6, "in electrons"),
    "multiplied by a gain": (lambda images, _: images * 1.6, "in electrons"),
    "normalised": (lambda images, _: images / images.max(), "in electrons"),
    "zeros": (lambda images, _: 0 * images, "in electrons"),
    "blank noise": (make_noise, "one lens's arcs"),
    "unlensed": (lambda images, kind: make_noise(images, kind) + make_galaxy(images), "arcs"),
    "lens light": (lambda images, _: images + 3 * make_galaxy(images), "no lens galaxy"),
    "off centre": (translate_images, "centred"),
}


def test_simulations_pass_alone_and_together(simulation):
    kind, images = simulation
    for catalogue in images, images[:10], *images[:, None]:
        check_images(catalogue, kind)


def test_limits_describe_the_current_simulators(simulation):
    kind, images = simulation
    _, _, mean, std, _ = np.transpose(TRAINING_LIMITS[kind])
    assert (np.abs(measure_images(images).mean(axis=0) - mean) < 4 * std / len(images) ** 0.5).all()


def test_a_ring_is_measured():
    y, x = np.indices((64, 64)) - 31.5
    ring = 1e3 * np.exp(-(((np.hypot(x - 3, y + 1) - 12) / 1.5) ** 2) / 2)
    image = ring + np.random.default_rng(0).normal(40, 2, ring.shape)
    noise, sky, _, radius, _, x0, y0 = measure_images(image[None])[0]
    assert (noise, sky, radius, x0, y0) == pytest.approx((2, 40, 12.2, 3, -1), abs=0.35)


@pytest.mark.parametrize("count", [1, None], ids=["one", "all"])
@pytest.mark.parametrize(("edit", "cause"), EDITS.values(), ids=EDITS)
def test_edited_images_are_refused_with_the_cause(simulation, edit, cause, count):
    kind, images = simulation
    with pytest.raises(InputError, match=cause):
        check_images(edit(images, kind)[:count], kind)


def test_an_offset_of_two_pixels_is_refused(simulation):
    """The snpe lenses' own centres scatter by 4 pixels, so only their mean can show it."""
    kind, images = simulation
    catalogue = images[:1]
    if kind == "snpe":
        catalogue = np.vstack([np.rot90(images, turns, (1, 2)) for turns in range(4)])
        check_images(catalogue, kind)
    for axis, name in (1, "y"), (2, "x"):
        with pytest.raises(InputError, match=f"{name} offset"):
            check_images(np.roll(catalogue, 2, axis), kind)


def test_one_blank_image_among_many_is_named(simulation):
    kind, images = simulation
    edited = images.copy()
    edited[7] = make_noise(images[0], kind)
    with pytest.raises(InputError, match="In image 7"):
        check_images(edited, kind)
