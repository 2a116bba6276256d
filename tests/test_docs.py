"""The contributing page's examples work as written."""

import re
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from lensutils import Shear
from lensutils.mocks.surveys import lsst

PAGE = (Path(__file__).parents[1] / "book" / "contributing.md").read_text(encoding="utf-8")
SHIFT, PROFILE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_example_shift_dims_the_sources():
    (shift,) = eval(f"{{{SHIFT}}}", vars(lsst)).values()
    unshifted, shifted = (
        simulator.simulate(4, seed=0)["images"]
        for simulator in (lsst.Lsst(), shift.apply(lsst.Lsst()))
    )
    assert (shifted.max(axis=(1, 2)) < unshifted.max(axis=(1, 2))).all()


def test_example_profile_is_the_gradient_and_laplacian_of_its_potential():
    namespace = {"__name__": "builtins"}  # a dataclass looks up its module
    exec(PROFILE, namespace)
    lens = namespace["Plummer"](0.9, 0.2) + Shear(0.05, 0.3)
    x, y = np.random.default_rng(0).normal(size=(2, 20))
    step = 1e-4
    right, left, up, down = (
        lens.potential(x + step * i, y + step * j) for i, j in ((1, 0), (-1, 0), (0, 1), (0, -1))
    )
    assert_allclose(
        lens.deflection(x, y), np.array([right - left, up - down]) / (2 * step), atol=1e-6
    )
    laplacian = (right + left + up + down - 4 * lens.potential(x, y)) / step**2
    assert_allclose(lens.convergence(x, y), laplacian / 2, atol=1e-5)
