import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from lensutils.errors import InputError
from lensutils.mocks.particles import Particles, Species, project, smoothing_lengths
from lensutils.physics.cosmology import Geometry
from lensutils.physics.lens import make_pixel_centres
from lensutils.physics.mass_map import circular_einstein_radius

GEOMETRY = Geometry(0.2, 0.6)
KPC = GEOMETRY.kpc_per_arcsec
CRITICAL_DENSITY = GEOMETRY.critical_density


def make_stars(positions, total=CRITICAL_DENSITY):
    count = len(positions)
    return Particles(positions, np.full(count, total / count), np.full(count, Species.STARS), 0.2)


def measure_moments(maps):
    """Return the mass, centroid and variance along x of the finest map."""
    mass = maps.kappa[0] * 0.04**2
    x = make_pixel_centres(160, 0.04)
    x0 = np.sum(mass * x)
    y0 = np.sum(mass * x[:, None])
    return mass.sum(), (x0, y0), np.sum(mass * (x - x0) ** 2)


def test_lengths_match_a_brute_force_search():
    species = np.repeat([Species.STARS, Species.DARK_MATTER, Species.BLACK_HOLES], [200, 150, 70])
    rng = np.random.default_rng(0)
    species = rng.permutation(np.r_[species, [Species.GAS] * 3])
    positions = rng.normal(size=(len(species), 3))
    distances = cdist(positions, positions)
    is_abundant = np.isin(species, [Species.STARS, Species.DARK_MATTER])
    distances[is_abundant[:, None] & (species[:, None] != species)] = np.inf
    lengths = smoothing_lengths(Particles(positions, np.ones(len(species)), species, 0.2))
    assert_allclose(lengths, np.sort(distances)[:, 64])


@pytest.mark.parametrize("support", [0, 0.01, 0.05, 0.1, 0.33, 0.639, 0.641, 2.0])
def test_kernels_of_any_width_preserve_mass_and_position(support):
    particle = make_stars(np.array([[0.313, -0.527, 9.0]]) * KPC)
    mass, centre, _ = measure_moments(project(particle, GEOMETRY, np.array([support * KPC / 2])))
    assert_allclose(mass, 1, rtol=1e-4)
    assert_allclose(centre, (0.313, -0.527), atol=0.002)


@pytest.mark.parametrize("length", [0.15, 0.9])
def test_kernel_has_the_peak_and_width_of_a_cubic_spline(length):
    """With support 2h its central column is 3/(2πh²) and its variance 0.3h² along each axis."""
    maps = project(make_stars(np.zeros((1, 3))), GEOMETRY, np.array([length * KPC]))
    assert_allclose(maps.lens.convergence(0, 0), 1.5 / np.pi / length**2, rtol=5e-3)
    _, _, variance = measure_moments(maps)
    assert_allclose(variance, 0.3 * length**2, rtol=2e-3)


@pytest.mark.parametrize(("axis", "sky"), [("x", (-1, 2)), ("y", (2, 0.5)), ("z", (0.5, -1))])
def test_each_axis_gives_a_right_handed_sky(axis, sky):
    maps = project(make_stars(np.array([[0.5, -1, 2]]) * KPC), GEOMETRY, np.ones(1), axis)
    _, centre, _ = measure_moments(maps)
    assert_allclose(centre, sky, atol=1e-3)


def test_a_distant_particle_deflects_as_a_point_mass():
    maps = project(make_stars(np.array([[120.0, -90, 0]]) * KPC), GEOMETRY, np.array([20 * KPC]))
    expected = 1 / np.pi / np.conj(1 + 1j - (120 - 90j))
    assert_allclose(complex(*maps.lens.deflection(1, 1)), expected, rtol=1e-3)


def test_plummer_sphere_matches_its_closed_form():
    """α = E² θ / (θ² + a²), so the Einstein radius is √(E² − a²); here E = 2″ and a = 1.2″."""
    fraction, cos, azimuth_fraction = qmc.Sobol(3, rng=1).random(2**15).T
    radius = 1.2 * KPC / np.sqrt(fraction ** (-2 / 3) - 1)
    cos = 2 * cos - 1
    transverse = np.sqrt(1 - cos**2) * np.exp(2j * np.pi * azimuth_fraction)
    sphere = make_stars(
        radius[:, None] * np.c_[transverse.real, transverse.imag, cos], 4 * np.pi * CRITICAL_DENSITY
    )
    lens = project(sphere, GEOMETRY, smoothing_lengths(sphere) / 2, "y").lens
    z = np.geomspace(0.5, 100, 50) * np.exp(1j * np.arange(50))
    alpha_x, alpha_y = lens.deflection(z.real, z.imag)
    assert_allclose(alpha_x + 1j * alpha_y, 4 * z / (abs(z) ** 2 + 1.2**2), rtol=0.02)
    assert_allclose(circular_einstein_radius(lens), 1.6, rtol=0.01)


def test_invalid_particles_are_rejected():
    particles = make_stars(np.eye(3))
    with pytest.raises(InputError, match="too few"):
        smoothing_lengths(particles)
    with pytest.raises(InputError, match="NaN"):
        make_stars(np.array([[0, np.nan, 0]]))
    with pytest.raises(InputError, match="axis"):
        project(particles, GEOMETRY, np.ones(3), "w")
    with pytest.raises(InputError, match="`lengths` must be finite.*nan"):
        project(particles, GEOMETRY, np.array([1, np.nan, 1]))


def test_lengths_and_map_match_pynbody(monkeypatch):
    """Its kernel's table is read at each bin's inner edge, which makes its map 1% heavier."""
    import pynbody

    monkeypatch.setitem(pynbody.config["sph"], "smooth-particles", 65)  # it counts the particle
    particles = make_stars(
        np.random.default_rng(3).normal((0.4, -0.2, 0), (1, 0.6, 2), (5000, 3)) * KPC
    )
    snapshot = pynbody.new(dm=len(particles))
    snapshot["pos"] = pynbody.array.SimArray(particles.positions, "kpc")
    snapshot["mass"] = pynbody.array.SimArray(particles.masses, "Msol")
    snapshot["smooth"] = 2 * snapshot["smooth"]  # its length is half of the distance
    snapshot["rho"] = pynbody.array.SimArray(np.ones(len(particles)), "Msol kpc^-3")  # it cancels
    options = {"width": 6.4 * KPC, "resolution": 160, "out_units": "Msol kpc^-2"}
    expected = np.array(pynbody.sph.render_image(snapshot, threaded=False, **options))
    lengths = smoothing_lengths(particles)
    assert_allclose(lengths, snapshot["smooth"], rtol=1e-5)
    actual = project(particles, GEOMETRY, lengths).kappa[0] * CRITICAL_DENSITY / KPC**2
    assert_allclose(actual, expected, rtol=0.015, atol=1e-4 * expected.max())
