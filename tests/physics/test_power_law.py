import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad, quad_vec

from lensutils.errors import InputError
from lensutils.physics.power_law import PowerLaw

REFERENCE = json.loads(Path(__file__).with_name("power_law_reference.json").read_text())
ACCURACY = 1e-7  # relative, as the module states it
X, Y = np.random.default_rng(1).uniform(-2, 2, (2, 5, 8))
POSE = {"angle": 0.5, "x0": 0.13, "y0": -0.07}
LENSES = [
    PowerLaw(1.2, 2.1, 0.8, **POSE, core=0.01),
    PowerLaw(0.9, 1.4, 0.35, **POSE),
    PowerLaw(1.1, 2.7, 0.6, **POSE, core=0.3),
]


def compute_alpha(lens, x=X, y=Y):
    """Return the deflection as a complex number, so that errors are relative to its modulus."""
    alpha_x, alpha_y = lens.deflection(x, y)
    return alpha_x + 1j * alpha_y


def to_lens_frame():
    return (X - POSE["x0"] + 1j * (Y - POSE["y0"])) * np.exp(-1j * POSE["angle"])


def make_lens(case):
    return PowerLaw(case["kappa_0"], case["gamma"], case["q"], core=case["r_c"])


@pytest.mark.parametrize("case", REFERENCE["cored_power_law"])
def test_profile_matches_mpmath(case):
    lens = make_lens(case)
    ray = (case["x"], case["y"])
    assert_allclose(
        compute_alpha(lens, *ray), case["alpha_x"] + 1j * case["alpha_y"], rtol=ACCURACY
    )
    assert_allclose(lens.potential(*ray), case["dpsi"], rtol=ACCURACY)
    assert_allclose(lens.convergence(*ray), case["kappa"], rtol=1e-12)


@pytest.mark.parametrize("case", REFERENCE["cored_einstein_radius"])
def test_einstein_radius_matches_mpmath(case):
    if case["R_E"] is None:
        with pytest.raises(InputError, match="does not lens"):
            _ = make_lens(case).einstein_radius
    else:
        assert_allclose(make_lens(case).einstein_radius, case["R_E"], rtol=1e-9)


@pytest.mark.parametrize("case", REFERENCE["epl"])
def test_coreless_lens_is_filipps_power_law(case):
    """Their eq. 10 by mpmath; it is normalised by its Einstein radius."""
    shape = {"slope": case["gamma"], "axis_ratio": case["q"], "angle": case["phi"]}
    lens = PowerLaw.from_einstein_radius(case["theta_E"], **shape)
    ray = (case["x"], case["y"])
    assert_allclose(
        compute_alpha(lens, *ray), case["alpha_x"] + 1j * case["alpha_y"], rtol=ACCURACY
    )
    assert_allclose(lens.potential(*ray), case["psi"], rtol=ACCURACY)
    assert_allclose(lens.convergence(*ray), case["kappa"], rtol=1e-12)


@pytest.mark.parametrize("core", [0, 1e-4, 0.05, 2])
@pytest.mark.parametrize("q", [0.1, 0.6, 1])
@pytest.mark.parametrize("slope", [1.02, 1.5, 2.08, 2.9])
def test_deflection_keeps_its_accuracy_over_six_decades_of_radius(slope, q, core):
    """Against the integral over elliptical shells, one ray at a time and all in one call.

    The nodes of the fast sum depend on the other rays in the call.
    """
    lens = PowerLaw(1.2, slope, q, core=core)
    z = np.geomspace(1e-4, 100, 7) * np.exp(1j * np.linspace(0.1, 6, 7))
    scale = np.abs(z) * (core**2 + np.abs(z) ** 2) ** ((1 - slope) / 2)

    def compute_shell(log_u):
        u = np.exp(log_u)
        q_u_squared = 1 - (1 - q**2) * u
        major_squared = u * (z.real**2 + z.imag**2 / q_u_squared)
        kappa = 1.2 * (1 - slope / 4) / q**0.5 * (core**2 + major_squared) ** ((1 - slope) / 2)
        return q * u * kappa * (z.real + 1j * z.imag / q_u_squared) / q_u_squared**0.5 / scale

    expected = scale * quad_vec(compute_shell, -600, 0, epsrel=1e-11, points=[-100, -30, -5, -1])[0]
    assert_allclose(compute_alpha(lens, z.real, z.imag), expected, rtol=ACCURACY)
    assert_allclose([compute_alpha(lens, ray.real, ray.imag) for ray in z], expected, rtol=ACCURACY)


@pytest.mark.parametrize("lens", LENSES)
def test_gradient_of_the_potential_is_the_deflection(lens):
    steps = 1e-5 * np.array([1, -1, 1j, -1j])[:, None, None]
    right, left, up, down = lens.potential(X + steps.real, Y + steps.imag)
    assert_allclose((right - left + 1j * (up - down)) / 2e-5, compute_alpha(lens), rtol=1e-7)


@pytest.mark.parametrize("lens", LENSES)
def test_half_the_laplacian_of_the_potential_is_the_convergence(lens):
    steps = 3e-4 * np.array([0, 1, -1, 1j, -1j])[:, None, None]
    centre, *neighbours = lens.potential(X + steps.real, Y + steps.imag)
    laplacian = (sum(neighbours) - 4 * centre) / 3e-4**2
    assert_allclose(laplacian / 2, lens.convergence(X, Y), rtol=1e-5)


@pytest.mark.parametrize("lens", LENSES)
def test_rotating_lens_and_rays_rotates_the_deflection(lens):
    rotation = np.exp(1j * np.radians(37))
    centre = rotation * (lens.x0 + 1j * lens.y0)
    z = rotation * (X + 1j * Y)
    rotated = replace(lens, angle=lens.angle + np.radians(37), x0=centre.real, y0=centre.imag)
    assert_allclose(
        compute_alpha(rotated, z.real, z.imag), rotation * compute_alpha(lens), rtol=1e-12
    )
    assert_allclose(rotated.potential(z.real, z.imag), lens.potential(X, Y), rtol=1e-12)
    assert_allclose(rotated.convergence(z.real, z.imag), lens.convergence(X, Y), rtol=1e-12)


@pytest.mark.parametrize("core", [0, 0.01, 0.4])
@pytest.mark.parametrize("q", [0.5, 0.8, 1])
def test_slope_two_is_the_isothermal_ellipsoid(q, core):
    """Its closed form for κ = b / 2√(r_c² + ρ²), where b = κ₀ / √q."""
    z = to_lens_frame()
    b = 1.2 / np.sqrt(q)
    e = np.sqrt(1 - q**2)
    root = np.sqrt(q**2 * (core**2 + z.real**2) + z.imag**2)
    major = z.real / (root + core)
    minor = z.imag / (root + q**2 * core)
    if e:
        major = np.arctan(e * major) / e
        minor = np.arctanh(e * minor) / e
    expected = b * q * (major + 1j * minor) * np.exp(1j * POSE["angle"])
    assert_allclose(compute_alpha(PowerLaw(1.2, 2, q, **POSE, core=core)), expected, rtol=ACCURACY)


@pytest.mark.parametrize("slope", [1.5, 2, 2.4])
@pytest.mark.parametrize("q", [0.5, 0.8, 1])
def test_vanishing_core_matches_no_core(q, slope):
    """The two use different nodes. The core's mass deficit is below 1e-8 of the total."""
    coreless = PowerLaw(1.2, slope, q, **POSE)
    assert_allclose(
        compute_alpha(replace(coreless, core=1e-15)), compute_alpha(coreless), rtol=ACCURACY
    )


@pytest.mark.parametrize("q", [0.5, 0.8, 1])
def test_large_core_is_a_uniform_ellipse(q):
    """Inside one, the deflection is 2κ (qX, Y) / (1 + q)."""
    z = to_lens_frame()
    kappa = 1.2 * (1 - 2.3 / 4) / np.sqrt(q) * 1e5**-1.3
    expected = 2 * kappa * (q * z.real + 1j * z.imag) / (1 + q) * np.exp(1j * POSE["angle"])
    assert_allclose(compute_alpha(PowerLaw(1.2, 2.3, q, **POSE, core=1e5)), expected, rtol=ACCURACY)


@pytest.mark.parametrize("lens", LENSES)
def test_mean_convergence_inside_the_einstein_radius_is_one(lens):
    """By quadrature over the ellipses along the major axis."""
    radius = lens.einstein_radius
    q = lens.axis_ratio

    def compute_annulus_mass(a):
        x = lens.x0 + a * np.cos(lens.angle)
        y = lens.y0 + a * np.sin(lens.angle)
        return 2 * np.pi * q * a * lens.convergence(x, y)

    assert_allclose(
        quad(compute_annulus_mass, 0, radius / np.sqrt(q))[0], np.pi * radius**2, rtol=1e-8
    )


@pytest.mark.parametrize("slope", [1.3, 2.08, 2.7])
@pytest.mark.parametrize("q", [0.5, 0.8, 1])
def test_coreless_lens_matches_lenstronomy(q, slope):
    reference = pytest.importorskip("lenstronomy.LensModel.Profiles.epl").EPL()
    ellipticity = (1 - q) / (1 + q) * np.exp(2j * POSE["angle"])
    arguments = X, Y, 1.3, slope, ellipticity.real, ellipticity.imag, POSE["x0"], POSE["y0"]
    lens = PowerLaw.from_einstein_radius(1.3, slope=slope, axis_ratio=q, **POSE)
    alpha_x, alpha_y = reference.derivatives(*arguments)
    assert_allclose(compute_alpha(lens), alpha_x + 1j * alpha_y, rtol=ACCURACY)
    assert_allclose(lens.potential(X, Y), reference.function(*arguments), rtol=ACCURACY)


@pytest.mark.parametrize("lens", [*LENSES, PowerLaw(1.2, 2.9, 0.7, **POSE)])
def test_centre_is_not_deflected(lens):
    """By symmetry."""
    assert lens.deflection(lens.x0, lens.y0) == (0, 0)
    assert lens.potential(lens.x0, lens.y0) == 0


@pytest.mark.parametrize("lens", LENSES)
def test_non_finite_ray_does_not_affect_other_rays(lens):
    actual = compute_alpha(lens, np.append(X, [np.nan, np.inf]), np.append(Y, [0, 0]))
    assert_allclose(actual[:-2], compute_alpha(lens).ravel(), rtol=1e-12)
    assert np.isnan(actual[-2:]).all()


@pytest.mark.parametrize(
    "change",
    [
        {"kappa0": 0},
        {"slope": 1},
        {"slope": 3},
        {"axis_ratio": 0},
        {"axis_ratio": 1.1},
        {"core": -0.01},
        {"angle": np.nan},
        {"x0": np.inf},
    ],
)
def test_invalid_lens_raises_input_error(change):
    (name,) = change
    with pytest.raises(InputError, match=f"`{name}`.* must be"):
        replace(LENSES[0], **change)
