import numpy as np
from lenstronomy.Util.param_util import phi_q2_ellipticity
from numpy.testing import assert_allclose

from lensutils.physics.ellipticity import compose_ellipticity, decompose_ellipticity

AXIS_RATIOS = np.array([0.1, 0.5, 0.8, 0.99])
ANGLES = np.array([-1.5, -0.3, 0.7, 1.4])


def test_conversions_match_lenstronomy():
    e1, e2 = phi_q2_ellipticity(ANGLES, AXIS_RATIOS)
    assert_allclose(compose_ellipticity(AXIS_RATIOS, ANGLES), e1 + 1j * e2, rtol=1e-13)
    assert_allclose(decompose_ellipticity(e1 + 1j * e2), [AXIS_RATIOS, ANGLES], rtol=1e-13)


def test_zero_ellipticity_is_a_circle():
    assert decompose_ellipticity(0j) == (1, 0)
