import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fft

from lensutils.core.banded import BandedMatrix
from lensutils.core.convolution import build_plan, convolve_maps, get_padded_width


@pytest.mark.parametrize("size", [24, 32, 40, 48, 64, 80])  # each radix, with and without a 2
def test_convolution_matches_scipy(size):
    rng = np.random.default_rng(size)
    kernels = rng.normal(size=(3, 2, 2 * size, 2 * size))
    kernels -= np.roll(kernels[..., ::-1, ::-1], 1, axis=(2, 3))
    maps = np.zeros((3, size, get_padded_width(size)), np.float32)
    maps[..., :size] = rng.normal(size=(3, size, size))
    spectra = fft.rfft2(maps[:, None, :, :size].astype(float), kernels.shape[2:])
    expected = fft.irfft2((fft.rfft2(kernels) * spectra).sum(axis=0))[:, :size, :size]
    actual = convolve_maps(maps, build_plan(kernels))[..., :size]
    assert_allclose(actual, expected, atol=1e-5 * expected.std())


@pytest.mark.parametrize("shape", [(37, 19), (35, 77), (64, 112), (5, 3)])
@pytest.mark.parametrize("stack_shape", [(), (2,)])
def test_banded_transform_matches_the_dense_product(shape, stack_shape):
    rng = np.random.default_rng(0)
    offsets = np.subtract.outer(np.linspace(0, 1, shape[0]), np.linspace(0, 1, shape[1]))
    matrix = rng.normal(size=shape) * (np.abs(offsets) < 0.2)
    matrix[1:7] = 0  # a whole tile without entries
    images = rng.normal(size=(*stack_shape, shape[1], shape[1])).astype(np.float32)
    expected = matrix @ images @ matrix.T
    assert_allclose(BandedMatrix(matrix).transform(images), expected, atol=1e-4)
