"""Simulated images equal those that the stored networks were trained and evaluated on.

Reordering a simulator's distribution fields, editing a random stream's label or changing a module
constant changes the images without changing any task key. The digest is a fixed random projection,
and not a hash, so that it tolerates the rounding differences between CPUs.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.studies.exchange import simulate

DIGESTS = json.loads(Path(__file__).with_name("image_digests.json").read_bytes())
TOLERANCE_ELECTRONS = 0.05  # a new noise realisation moves the digest by tens of electrons


def compute_digest(kind, shift, seed=7):
    images = simulate(kind, 2, seed=seed, shift=shift, workers=1)["images"].ravel()
    projection = np.random.default_rng(0).normal(size=(4, images.size))
    return projection @ images / np.sqrt(images.size)


@pytest.mark.parametrize("case", DIGESTS)
def test_images_match_their_pinned_digest(case):
    assert_allclose(compute_digest(*case.split()), DIGESTS[case], atol=TOLERANCE_ELECTRONS)


@pytest.mark.parametrize("kind", ["nre", "snpe"])
def test_digest_detects_another_seed(kind):
    difference = compute_digest(kind, "none", seed=8) - DIGESTS[f"{kind} none"]
    assert np.abs(difference).max() > 20 * TOLERANCE_ELECTRONS
