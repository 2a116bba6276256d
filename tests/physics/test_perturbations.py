from dataclasses import replace

import numpy as np
import pytest
from lenstronomy.LensModel.Profiles.multipole import Multipole as ReferenceMultipole
from lenstronomy.LensModel.Profiles.shear import ShearGammaPsi
from numpy.testing import assert_allclose

from lensutils.errors import InputError
from lensutils.physics.perturbations import MassSheet, Multipole, Shear, apply_mass_sheet_transform
from lensutils.physics.power_law import PowerLaw

X, Y = np.random.default_rng(5).uniform(-2, 2, (2, 4, 6))
SHEAR = Shear(0.07, 1.1)
MULTIPOLES = [Multipole(m, 0.03, angle=0.4, einstein_radius=1.3, x0=0.05, y0=-0.1) for m in (3, 4)]
LENSES = [
    SHEAR,
    MassSheet(0.3),
    *MULTIPOLES,
    apply_mass_sheet_transform(SHEAR + MULTIPOLES[0], 0.7),
]


@pytest.mark.parametrize("lens", LENSES)
def test_potential_deflection_and_convergence_agree(lens):
    h = 1e-4
    right, left, up, down = (
        lens.potential(X + dx, Y + dy) for dx, dy in [(h, 0), (-h, 0), (0, h), (0, -h)]
    )
    assert_allclose(lens.deflection(X, Y), np.array([right - left, up - down]) / (2 * h), atol=1e-8)
    laplacian = (right + left + up + down - 4 * lens.potential(X, Y)) / h**2
    assert_allclose(lens.convergence(X, Y), laplacian / 2, atol=1e-6)


@pytest.mark.parametrize("lens", [SHEAR, *(replace(m, x0=0, y0=0) for m in MULTIPOLES)])
def test_rotating_the_lens_rotates_the_deflection(lens):
    angle = np.radians(37)
    z = (X + 1j * Y) * np.exp(1j * angle)
    rotated = replace(lens, angle=lens.angle + angle).deflection(z.real, z.imag)
    alpha = lens.deflection(X, Y)
    assert_allclose(rotated[0] + 1j * rotated[1], (alpha[0] + 1j * alpha[1]) * np.exp(1j * angle))


def test_shear_matches_lenstronomy():
    assert_allclose(SHEAR.deflection(X, Y), ShearGammaPsi().derivatives(X, Y, 0.07, 1.1))


@pytest.mark.parametrize("lens", MULTIPOLES)
def test_multipole_matches_lenstronomy(lens):
    """Its a_m is our amplitude times the Einstein radius."""
    arguments = X, Y, lens.order, 0.03 * 1.3, 0.4, 0.05, -0.1
    assert_allclose(lens.deflection(X, Y), ReferenceMultipole().derivatives(*arguments), atol=1e-12)
    assert_allclose(lens.potential(X, Y), ReferenceMultipole().function(*arguments), atol=1e-12)


@pytest.mark.parametrize("lens", MULTIPOLES)
def test_amplitude_is_the_contours_fractional_deviation(lens):
    phi = np.linspace(0, 6, 17)
    z = 0.8 * (1 + 0.03 * np.cos(lens.order * (phi - 0.4))) * np.exp(1j * phi) + 0.05 - 0.1j
    total = PowerLaw(1.3, x0=0.05, y0=-0.1) + lens
    assert_allclose(total.convergence(z.real, z.imag), 1.3 / (2 * 0.8))
    assert_allclose([*lens.deflection(0.05, -0.1), lens.convergence(0.05, -0.1)], 0)


def test_dipole_raises_input_error():
    with pytest.raises(InputError, match="order"):
        Multipole(order=1, amplitude=0.03, angle=0.4, einstein_radius=1.3)
