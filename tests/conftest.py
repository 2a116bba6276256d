import os
from pathlib import Path

import numpy as np
import pytest

from lensutils import PowerLaw, Shear, fit_lens
from lensutils.mocks.galaxies import clumpy_galaxy
from lensutils.mocks.hst import observe


@pytest.fixture(scope="session")
def real_data() -> Path:
    """The directory of real maps and images, which the repository does not carry."""
    directory = os.environ.get("LENSUTILS_REAL_DATA")
    if not directory:
        pytest.skip("set LENSUTILS_REAL_DATA to the directory of real data")
    assert Path(directory).is_dir(), f"LENSUTILS_REAL_DATA names no directory: {directory}"
    return Path(directory)


@pytest.fixture(scope="session")
def true_lens():
    main = PowerLaw.from_einstein_radius(0.9, slope=2.05, axis_ratio=0.72, angle=0.6, x0=0.02)
    return main + Shear(0.04, 1.9)


@pytest.fixture(scope="session")
def quad(true_lens):
    """A mock of four images, rendered on a finer grid than any model uses."""
    rng = np.random.default_rng(5)
    return observe(true_lens, clumpy_galaxy(rng).shifted(0.06, -0.03), rng, side=76)


@pytest.fixture(scope="session")
def blind_fit(quad):
    return fit_lens(quad.observation, core=0.0)
