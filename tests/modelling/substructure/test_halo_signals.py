"""The fast deflections that the scan and the estimator of f_sub share, against direct ones."""

from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose

from lensutils import Multipole
from lensutils.modelling.substructure.flexible_fit import FlexibleMacroModel
from lensutils.modelling.substructure.halo_signals import compute_halo_deflections
from lensutils.physics.subhaloes import Subhaloes

X, Y = np.random.default_rng(0).uniform(-2, 2, (2, 500))


def test_tabulated_deflections_match_the_closed_form():
    haloes = Subhaloes(0.03, [0.01, 0.2, 3.0], [0.5, X[0], -1], [0.1, Y[0], 1], [np.inf, 5, 12])
    actual = compute_halo_deflections(SimpleNamespace(x=X, y=Y), haloes) @ np.eye(3)
    expected = np.transpose([np.ravel(halo.deflection(X, Y)) for halo in haloes])
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-7)


def test_circular_multipoles_match_the_closed_form():
    model = FlexibleMacroModel(1.2, 0.0, multipoles=True)
    mean, _ = model.moments
    coordinates = model.split_coordinates(mean) | {"shape_cos": 0.1, "shape_sin": 0.2, "x0": 0.1}
    amplitudes = {"circular_sin3": 0.02, "circular_cos4": 0.01}
    smooth, perturbed = (
        model.make_lens(model.stack_coordinates(coordinates | extra)) for extra in ({}, amplitudes)
    )
    expected = smooth + Multipole(3, 0.02, np.pi / 6, 1.2, 0.1) + Multipole(4, 0.01, 0, 1.2, 0.1)
    assert_allclose(perturbed.deflection(X, Y), expected.deflection(X, Y), atol=1e-9)
