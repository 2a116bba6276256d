import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.errors import InputError
from lensutils.physics.lens import make_pixel_centres
from lensutils.physics.nested_maps import NestedMaps

# Gaussians of all widths add up to a nearly isothermal halo. Offsets give it real shear.
WIDTHS = 0.15 * 2.0 ** np.arange(10)
CENTRES = 0.3 * WIDTHS * np.exp(1j * np.arange(10))
PEAKS = 0.3 / WIDTHS
RAYS = np.geomspace(0.05, 2.8, 300) * np.exp(1j * np.arange(300))


def compute_convergence(z):
    return np.exp(-(abs(z[..., None] - CENTRES) ** 2) / (2 * WIDTHS**2)) @ PEAKS


def compute_deflection(z):
    offset = z[:, None] - CENTRES
    return (
        -np.expm1(-(abs(offset) ** 2) / (2 * WIDTHS**2)) / offset.conj() @ (2 * PEAKS * WIDTHS**2)
    )


@pytest.fixture(scope="module")
def maps():
    layout = NestedMaps.compute_layout(160, 0.04, half_width=700)
    axes = [make_pixel_centres(*level) for level in layout]
    kappa = tuple(compute_convergence(x + 1j * x[:, None]) for x in axes)
    return NestedMaps(kappa, tuple(scale for _, scale in layout))


def test_lens_matches_the_untruncated_halo_without_spurious_shear(maps):
    alpha_x, alpha_y = maps.lens.deflection(RAYS.real, RAYS.imag)
    assert_allclose(alpha_x + 1j * alpha_y, compute_deflection(RAYS), atol=4e-4)
    assert_allclose(
        maps.lens.convergence(RAYS.real, RAYS.imag), compute_convergence(RAYS), rtol=1e-3
    )


def test_deflection_is_accurate_across_map_boundaries_and_outside_all_maps(maps):
    z = np.geomspace(2.8, 3000, 300) * np.exp(1j * np.arange(300))
    alpha_x, alpha_y = maps.lens.deflection(z.real, z.imag)
    assert_allclose(alpha_x + 1j * alpha_y, compute_deflection(z), rtol=1e-3)


def test_stored_maps_are_small_and_preserve_the_deflection(maps, tmp_path):
    np.savez_compressed(tmp_path / "maps.npz", **maps.to_arrays())
    assert (tmp_path / "maps.npz").stat().st_size < 80_000
    with np.load(tmp_path / "maps.npz") as stored:
        lens = NestedMaps.from_arrays(stored).lens
    rays = RAYS.real, RAYS.imag
    assert_allclose(lens.deflection(*rays), maps.lens.deflection(*rays), atol=2e-4)


def test_a_map_that_would_overflow_is_not_stored():
    with pytest.raises(InputError, match="float16"):
        NestedMaps((np.full((8, 8), 1e5),), (0.1,)).to_arrays()
