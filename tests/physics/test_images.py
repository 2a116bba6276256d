import numpy as np
import pytest
from lenstronomy.LensModel.lens_model import LensModel
from lenstronomy.LensModel.Solver.lens_equation_solver import LensEquationSolver
from numpy.testing import assert_allclose

from lensutils.errors import InputError
from lensutils.physics.images import compute_magnification, critical_curves, find_images
from lensutils.physics.perturbations import MassSheet, Shear, apply_mass_sheet_transform
from lensutils.physics.power_law import PowerLaw

QUAD = PowerLaw(1.2, 2.0, 0.7, 0.5, 0.03, -0.02) + Shear(0.05, 1.1)
CORED = PowerLaw(1.3, 2.1, 0.7, 0.5, 0.03, -0.02, 0.1) + Shear(0.05, 1.1)


def test_isothermal_sphere():
    """θ = β ± θ_E, μ = 1 ± θ_E/β and Δτ = 2βθ_E, with nothing at the singular centre."""
    images = find_images(PowerLaw(1.2), 0.18, -0.24)
    assert list(images.kind) == ["minimum", "saddle"]
    assert_allclose([images.x, images.y], np.outer([0.6, -0.8], [1.5, -0.9]), rtol=1e-6)
    assert_allclose(images.magnification, [5, -3], rtol=1e-6)
    assert_allclose(images.delays(80.0), [0, 80 * 2 * 0.3 * 1.2], rtol=1e-6)


def test_quad_matches_lenstronomy():
    reference = LensModel(["SIE", "SHEAR_GAMMA_PSI"])
    e = 0.3 / 1.7 * np.exp(1j)
    parameters = [
        {"theta_E": 1.2, "e1": e.real, "e2": e.imag, "center_x": 0.03, "center_y": -0.02},
        {"gamma_ext": 0.05, "psi_ext": 1.1},
    ]
    x, y = LensEquationSolver(reference).image_position_from_source(0.08, 0.03, parameters)
    images = find_images(QUAD, 0.08, 0.03)
    assert_allclose([images.x, images.y], [x, y], atol=1e-5)
    assert_allclose(images.magnification, reference.magnification(x, y, parameters), rtol=1e-4)
    fermat = reference.fermat_potential(x, y, parameters, 0.08, 0.03)
    assert_allclose(images.delays(1.0), fermat - fermat[0], atol=1e-6)


@pytest.mark.parametrize("core", [0.003, 0.03, 0.3])
def test_cored_lenses_obey_the_odd_number_theorem(core):
    """Burke 1981: minima and maxima outnumber saddles by one."""
    lens = PowerLaw(1.3, 2.1, 0.7, 0.5, 0.03, -0.02, core) + Shear(0.05, 1.1)
    solutions = [find_images(lens, *s) for s in np.random.default_rng(2).normal(0, 0.2, (60, 2))]
    assert all(len(images) == 2 * (images.kind == "saddle").sum() + 1 for images in solutions)
    assert all(images.kind[-1] == "maximum" for images in solutions if len(images) > 1)
    assert {3, 5} <= {len(images) for images in solutions}


@pytest.mark.parametrize("slope", [2.0, 2.3])
def test_source_behind_a_singular_centre_gives_a_cross(slope):
    assert len(find_images(PowerLaw(1.2, slope, 0.7), 0.0, 0.0)) == 4


def test_crossing_a_caustic_adds_a_close_pair():
    curve = critical_curves(CORED, 2.0, 400)[0]
    for point in (curve.caustic_x + 1j * curve.caustic_y - (0.03 - 0.02j))[10::97]:
        sources = point * np.array([0.998, 1.002]) + 0.03 - 0.02j
        assert [len(find_images(CORED, s.real, s.imag)) for s in sources] == [5, 3]


def test_mass_sheet_scales_delays_and_source():
    """Falco et al. 1985: image positions are unchanged, while the source plane and delays scale."""
    original = find_images(CORED, 0.08, 0.03)
    transformed = find_images(apply_mass_sheet_transform(CORED, 0.7), 0.7 * 0.08, 0.7 * 0.03)
    assert_allclose([transformed.x, transformed.y], [original.x, original.y], atol=1e-10)
    assert_allclose(transformed.delays(80.0), 0.7 * original.delays(80.0), rtol=1e-8)
    assert_allclose(transformed.magnification, original.magnification / 0.7**2, rtol=1e-6)


def test_magnification_of_sheet_and_shear():
    lens = MassSheet(0.3) + Shear(0.2, 0.6)
    assert_allclose(compute_magnification(lens, [0.3, -1.0], 0.7), 1 / (0.7**2 - 0.2**2))


def test_critical_curves_of_a_cored_sphere():
    """For α = b (sqrt(r² + c²) - c) / r, the ring is at r² = b² - 2bc and maps to a point."""
    b = 1.3
    c = 0.2
    ring, radial = critical_curves(PowerLaw(b, core=c), 2.0)
    assert_allclose(np.hypot(ring.x, ring.y), np.sqrt(b**2 - 2 * b * c), rtol=2e-4)
    assert_allclose([ring.caustic_x, ring.caustic_y], 0, atol=1e-4)
    radial_radius = np.sqrt(b * c - c**2 / 2 - c * np.sqrt(c**2 + 4 * b * c) / 2)
    assert_allclose(np.hypot(radial.x, radial.y), radial_radius, rtol=2e-3)


def test_search_stays_inside_its_extent():
    class BoundedSheet(MassSheet):
        def deflection(self, x, y):
            assert np.abs([x, y]).max() < 1.01 * 1.5
            return super().deflection(x, y)

    assert_allclose(find_images(BoundedSheet(0.5), 0.74, -0.2, extent=1.5).x, [1.48])
    assert len(find_images(BoundedSheet(0.5), 0.9, -0.2, extent=1.5).delays(80.0)) == 0


def test_einstein_ring_raises_input_error():
    with pytest.raises(InputError, match="ring"):
        find_images(PowerLaw(1.2), 0.0, 0.0)
