import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from lensutils import MassSheet, Multipole, PowerLaw, Shear
from lensutils.diagnostics.profiles import fit_power_law, make_elliptical_control
from lensutils.diagnostics.resampling import bootstrap_interval
from lensutils.diagnostics.spectra import compute_power_spectrum
from lensutils.imaging.observation import make_pixel_grid
from lensutils.modelling.size import measure_extent
from lensutils.physics import transformation
from lensutils.physics.images import find_images
from lensutils.physics.light import Sersic
from lensutils.physics.perturbations import apply_mass_sheet_transform

RING = np.random.default_rng(0).uniform(0.7, 1.1, 300) * np.exp(1j * np.arange(300))


def test_white_noise_has_its_variance_times_the_pixel_area():
    noise = np.random.default_rng(0).normal(7, 3, (200, 300))
    assert_allclose(
        compute_power_spectrum(noise, 0.04, np.array([2, 6, 12])), 9 * 0.04**2, rtol=0.06
    )


def test_a_gaussian_has_the_spectrum_of_its_transform():
    """Its power falls as exp(-4π²σ²k²)."""
    x, y = make_pixel_grid((256, 256), 0.02)
    edges = np.array([1.9, 2.1, 3.9, 4.1])
    low, _, high = compute_power_spectrum(np.exp(-(x**2 + y**2) / 2 / 0.08**2), 0.02, edges)
    assert np.log(low / high) == pytest.approx(4 * np.pi**2 * 0.08**2 * (16 - 4), rel=0.02)


@pytest.mark.parametrize("radius", [0.02, 0.15])
def test_size_of_an_exponential_disc_is_the_closed_form(radius):
    """With u in scale lengths, the flux inside is 1 - (1 + u) exp(-u)."""

    def compute_flux(u):
        return 1 - (1 + u) * np.exp(-u)

    petrosian = brentq(lambda u: u**2 * np.exp(-u) / 2 / compute_flux(u) - 0.2, 1, 10)
    half = brentq(lambda u: compute_flux(u) - compute_flux(1.5 * petrosian) / 2, 0, 10)
    disc = Sersic(3.0, radius, x0=0.3, y0=-0.1)
    actual = measure_extent(disc, 0.3 + radius / 3, -0.1, 1.4 * radius)
    assert actual.radius == pytest.approx(radius * half / 1.67835, rel=0.005)
    assert_allclose([actual.x, actual.y], [0.3, -0.1], atol=radius / 100)


def test_a_mass_sheet_scales_rays_and_delays(true_lens):
    """Falco et al. 1985."""
    sheet = apply_mass_sheet_transform(true_lens, 0.7)
    images = find_images(true_lens, 0.06, -0.03)
    delays = [transformation.compute_pair_delays(lens, images) for lens in (sheet, true_lens)]
    assert len(delays[0]) == 6 and transformation.compute_delay_ratio(*delays) == pytest.approx(0.7)
    points = RING.real, RING.imag
    assert transformation.compute_arc_delay_error(
        true_lens, sheet, images, *points
    ) == pytest.approx(0.3)
    assert_allclose(transformation.fit_mass_sheet(true_lens, sheet, *points, abs(RING)), [0.7, 1])


def test_a_multipole_is_not_explained_by_a_mass_sheet(true_lens):
    perturbed = true_lens + Multipole(3, 0.02, 0.1, 0.9)
    _, explained_fraction = transformation.fit_mass_sheet(
        true_lens, perturbed, RING.real, RING.imag, abs(RING)
    )
    assert explained_fraction < 0.05


def test_fit_power_law_recovers_a_power_law():
    lens = PowerLaw(1.3, 1.9, 0.7, 0.4, 0.03, -0.02, 0.25)
    actual = fit_power_law(lens + Shear(0.05, 1), 1.1)
    assert_allclose(list(vars(actual).values()), list(vars(lens).values()), atol=1e-5)


def test_elliptical_control_keeps_the_profile_and_shear_but_not_a_multipole():
    smooth = PowerLaw(1.2, 2.2, 0.7, 0.4, core=0.3) + MassSheet(0.05) + Shear(0.05, 1)
    control = make_elliptical_control(smooth + Multipole(3, 0.01, 0.2, 1.0), 1.0)
    points = RING.real, RING.imag
    assert_allclose(control.convergence(*points), smooth.convergence(*points), rtol=0.03)
    assert_allclose(control.deflection(*points), smooth.deflection(*points), atol=0.01)
    ring = np.exp(2j * np.pi * np.arange(64) / 64)
    assert (
        abs(np.fft.rfft(control.convergence(ring.real, ring.imag))[3]) / 32 < 0.001
    )  # input: 0.005


def test_copies_within_a_group_do_not_narrow_an_interval():
    """The 95% interval of a mean is ±1.96 σ/√n, for n groups."""
    values = np.random.default_rng(0).normal(size=40)
    actual = bootstrap_interval(
        np.mean, np.repeat(values, 3), np.repeat(np.arange(40), 3).astype(str)
    )
    assert actual.high - actual.low == pytest.approx(2 * 1.96 * values.std() / np.sqrt(40), rel=0.1)


def test_ray_errors_separate_a_mass_sheet_from_a_nonlinear_transformation_and_a_shear(true_lens):
    """The planted map is β → 0.7 (1 + 3 |β|²) β, on rays within 0.25″ of the source's centre."""
    x, y = np.random.default_rng(0).uniform(-1.5, 1.5, (2, 4000))
    is_lit = np.hypot(*true_lens.trace(x, y)) < 0.25
    points = x[is_lit], y[is_lit], np.ones(is_lit.sum())

    class TransformedLens:
        def trace(self, x, y):
            rays = np.array(true_lens.trace(x, y))
            return 0.7 * (1 + 3 * (rays**2).sum(axis=0)) * rays

    sheet, nonlinear, shear = (
        transformation.measure_ray_errors(true_lens, lens, *points)
        for lens in (
            apply_mass_sheet_transform(true_lens, 0.7),
            TransformedLens(),
            true_lens + Shear(0.02, 0.5),
        )
    )
    source_rms = np.sqrt(np.var(true_lens.trace(*points[:2]), axis=1).sum())
    assert_allclose(sheet, [0.3 * source_rms, 0, 0], atol=1e-12)
    assert nonlinear[1] > 1e-3 and nonlinear[2] < 1e-12
    assert shear[2] > 0.7 * shear[0]
