import json
from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.cosmology import FlatLambdaCDM
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad

from lensutils.errors import InputError
from lensutils.physics import halo_sum
from lensutils.physics.cosmology import ILLUSTRIS, Geometry
from lensutils.physics.filipp_subhaloes import (
    HostFractionPopulation,
    NumberDensityPopulation,
    PeakHeightRelation,
)
from lensutils.physics.mass_function import MassFunction
from lensutils.physics.nfw import compute_projected_mass
from lensutils.physics.perturbations import Shear
from lensutils.physics.subhaloes import EnziPopulation, HaloModel, Subhaloes

REFERENCE = json.loads(Path(__file__).with_name("subhalo_reference.json").read_text())
COSMOLOGIES = {"illustris": ILLUSTRIS, "planck18_matter_only": FlatLambdaCDM(67.66, 0.3111)}
GEOMETRY = Geometry(0.2, 0.6)
ENZI = EnziPopulation(GEOMETRY, 4.0)
MODEL_200C = HaloModel(Geometry(0.5, 1.5), "200c")
X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 4000)) * [[2.2], [1.7]]


def compute_error_mas(lens, x, y, rays=150):
    """Return the rms difference from the closed forms, on a sample of the rays."""
    indices = np.random.default_rng(1).choice(x.size, min(rays, x.size), replace=False)
    fast = np.reshape(lens.deflection(x, y), (2, -1))[:, indices]
    exact = np.zeros_like(fast)
    if len(lens):
        # One broadcast over haloes, as adding thousands one at a time takes seconds.
        offsets = np.array([x.flat[indices] - lens.x0[:, None], y.flat[indices] - lens.y0[:, None]])
        radius = np.hypot(*offsets) / lens.scale_radius[:, None]
        mass = compute_projected_mass(radius, lens.tau[:, None])
        exact = (4 * lens.kappa_s[:, None] * mass / radius**2 * offsets).sum(axis=1)
    return 1e3 * np.sqrt(np.mean(np.sum((fast - exact) ** 2, axis=0)))


@pytest.fixture
def direct_pair_counts(monkeypatch):
    """Record the number of halo-ray pairs in each direct sum."""
    pair_counts = []
    sum_directly = halo_sum._sum_directly

    def count_and_sum(haloes, table, x, y):
        pair_counts.append(haloes.shape[1] * len(x))
        return sum_directly(haloes, table, x, y)

    monkeypatch.setattr(halo_sum, "_sum_directly", count_and_sum)
    return pair_counts


@pytest.mark.parametrize("case", REFERENCE["halo"])
def test_halo_matches_mpmath(case):
    geometry = Geometry(case["z_l"], case["z_s"], COSMOLOGIES[case["cosmology"]])
    model = HaloModel(geometry, {"vir": "virial", "200c": "200c"}[case["mass_definition"]])
    (halo,) = model.haloes(case["mass"])
    assert_allclose(model.concentration(case["mass"]), case["concentration"], rtol=1e-10)
    assert_allclose([halo.scale_radius, halo.kappa_s], [case["theta_s"], case["kappa_s"]], 1e-7)


def test_halo_integrated_to_its_radius_returns_its_mass():
    (halo,) = MODEL_200C.haloes(3e9, concentration=12)
    geometry = MODEL_200C.geometry
    r_s = halo.scale_radius
    radius = MODEL_200C.radius(3e9)
    density = halo.kappa_s * geometry.critical_density / r_s
    mass = quad(lambda r: 4 * np.pi * r * r_s * density / (1 + r / r_s) ** 2, 0, radius)[0]
    assert_allclose(mass, 3e9, rtol=1e-9)
    critical = ILLUSTRIS.critical_density(0.5).to_value(units.Msun / units.kpc**3)
    assert_allclose(mass, 200 * critical * 4 / 3 * np.pi * (radius * geometry.kpc_per_arcsec) ** 3)


@pytest.mark.parametrize("keep", ["mass", "density"])
def test_truncation_preserves_the_quantity_named_by_keep(keep):
    """At large radii a halo is a point mass. The remaining fraction is the density's integral."""
    truncated_mass = quad(lambda u: u / (1 + u) ** 2 * 25 / (25 + u**2), 0, np.inf)[0]
    fraction = 1 if keep == "mass" else truncated_mass / quad(lambda u: u / (1 + u) ** 2, 0, 15)[0]
    lens = MODEL_200C.haloes(3e9, concentration=15, tau=5, keep=keep)
    mass = np.pi * 1e5 * lens.exact_deflection(1e5, 0)[0] * MODEL_200C.geometry.critical_density
    assert_allclose(mass / 3e9, fraction, rtol=1e-3)


@pytest.mark.parametrize("case", REFERENCE["enzi_counts"])
def test_enzi_count_matches_mpmath(case):
    assert_allclose(ENZI.expected_count(case["f_sub"]), case["mu"], rtol=1e-8)


def test_mean_projected_mass_is_the_requested_fraction():
    rng = np.random.default_rng(2)
    population = EnziPopulation(GEOMETRY, 5.0)
    draws = [population.draw(0.05, rng) for _ in range(500)]
    fractions = np.array([lens.mass.sum() for lens in draws]) / 25 / GEOMETRY.critical_density
    assert_allclose(fractions.mean(), 0.05, rtol=0.04)  # its standard error is 1%
    positions = [draws[0].x0, draws[0].y0]
    assert_allclose(np.quantile(positions, [0, 0.5, 1], axis=1).T, [[-2.5, 0, 2.5]] * 2, atol=0.1)


@pytest.mark.parametrize(
    "population",
    [
        ENZI,
        HostFractionPopulation(1.2, beta=-0.9),
        NumberDensityPopulation(-1.9, 3.0, PeakHeightRelation()),
    ],
)
def test_count_of_every_population_is_proportional_to_its_abundance(population):
    rng = np.random.default_rng(11)
    assert len(population.draw(0.0, rng)) == 0
    ratio = len(population.draw(0.6, rng)) / len(population.draw(0.2, rng))
    assert ratio == pytest.approx(3, rel=0.1)


def test_empty_population_has_no_lensing_effect():
    lens = ENZI.draw(0, np.random.default_rng(3))
    assert len(lens) == 0
    assert_array_equal(lens.deflection(X, Y), np.zeros((2, 4000)))
    assert_array_equal([lens.convergence(X, Y), lens.potential(X, Y)], np.zeros((2, 4000)))


def test_population_matches_lenstronomy():
    lens_model = pytest.importorskip("lenstronomy.LensModel.lens_model")
    rng = np.random.default_rng(4)
    lens = MODEL_200C.haloes(
        10 ** rng.uniform(8, 10, 60),
        *rng.uniform(-2, 2, (2, 60)),
        tau=np.append(rng.uniform(1, 30, 40), [np.inf] * 20),
        keep="density",
    )
    reference = lens_model.LensModel(["TNFW"] * 40 + ["NFW"] * 20)
    settings = [
        {"Rs": h.scale_radius, "center_x": h.x0, "center_y": h.y0}
        | {"alpha_Rs": 4 * h.kappa_s * h.scale_radius * (1 - np.log(2))}
        | ({"r_trunc": h.tau * h.scale_radius} if h.tau < np.inf else {})
        for h in lens
    ]
    assert_allclose(lens.exact_deflection(X, Y), reference.alpha(X, Y, settings), atol=1e-8)
    assert_allclose(lens.deflection(X, Y), reference.alpha(X, Y, settings), atol=3e-4)
    assert_allclose(lens.convergence(X, Y), reference.kappa(X, Y, settings), rtol=1e-6)
    gradient = (lens.potential(X + 1e-5, Y) - lens.potential(X - 1e-5, Y)) / 2e-5
    assert_allclose(gradient, reference.alpha(X, Y, settings)[0], atol=1e-7)


@pytest.mark.parametrize("f_sub", [1e-4, 1e-3, 0.01, 0.033, 0.1])
def test_fast_sum_is_accurate_to_a_tenth_of_a_mas(f_sub, direct_pair_counts):
    assert compute_error_mas(ENZI.draw(f_sub, np.random.default_rng(5)), X, Y) < 0.1
    assert sum(direct_pair_counts) < 200_000


@pytest.mark.parametrize("truncated", [False, True])
@pytest.mark.parametrize("pixel_scale, shape", [(0.2, (64, 60)), (0.02, (250, 256))])
def test_fast_sum_is_accurate_on_pixel_grids(pixel_scale, shape, truncated, direct_pair_counts):
    """Concentrated haloes up to 1e11 Msun, on the two surveys' pixels."""
    rng = np.random.default_rng(6)
    mass = MassFunction(3000, -1.9, 1e7, 1e11).draw(rng)
    lens = MODEL_200C.haloes(
        mass,
        *rng.uniform(-3, 3, (2, mass.size)),
        concentration=16 * 10 ** rng.normal(0, 0.15, mass.size),
        tau=10 ** rng.uniform(-0.5, 2, mass.size) if truncated else np.inf,
        keep="density",
    )
    y, x = np.indices(shape) * pixel_scale - 30 * pixel_scale
    assert lens.deflection(x, y)[0].shape == shape
    assert compute_error_mas(lens, x, y) < 0.1
    assert sum(direct_pair_counts) < 0.03 * len(lens) * x.size


@pytest.mark.parametrize("distance", [8, 30, 1e3, 1e9])
def test_distant_ray_does_not_degrade_other_rays(distance):
    lens = ENZI.draw(0.05, np.random.default_rng(7))
    assert compute_error_mas(lens, np.append(X, distance), np.append(Y, 0)) < 0.1


def test_coarse_mesh_is_inaccurate_without_the_tolerance_check():
    lens = ENZI.draw(0.05, np.random.default_rng(7))
    rays = (np.append(X, 100), np.append(Y, 0))
    unchecked = lens.deflection(*rays, tolerance=np.inf)
    assert np.std(np.subtract(unchecked, lens.deflection(*rays))) > 2e-4


def test_extreme_haloes_are_summed_accurately():
    """A host, a halo stripped to its cusp, and a nearly point-like one."""
    small = ENZI.draw(0.01, np.random.default_rng(8))
    extreme_haloes = [
        [0.1, 1, 50],
        [15, 0.04, 1e-5],
        [0.1, -1, 1],
        [0.2, 0.5, -0.7],
        [np.inf, 0.01, 1e6],
    ]
    columns = [small.kappa_s, small.scale_radius, small.x0, small.y0, small.tau]
    assert compute_error_mas(Subhaloes(*np.hstack([columns, extreme_haloes])), X, Y) < 0.1


def test_rays_may_be_scalar_empty_nan_or_on_a_halo():
    lens = ENZI.draw(0.005, np.random.default_rng(9))
    assert_allclose(lens.deflection(0.3, 1), lens.exact_deflection(0.3, 1), atol=1e-5)
    assert lens.deflection([], [])[0].shape == (0,)
    x = np.append(X, lens.x0[0])
    y = np.append(Y, lens.y0[0])
    expected = np.array(lens.deflection(x, y))
    assert_allclose(expected[:, -1], lens.exact_deflection(x[-1], y[-1]), atol=1e-4)
    y[5] = np.nan
    expected[:, 5] = np.nan
    assert_allclose(lens.deflection(x, y)[1], expected[1], atol=1e-4)


def test_population_adds_to_other_lenses():
    lens = ENZI.draw(0.005, np.random.default_rng(10))
    shear = Shear(0.04, 1.1)
    expected = np.add(shear.deflection(X, Y), lens.deflection(X, Y))
    assert_allclose((shear + lens).deflection(X, Y), expected)


@pytest.mark.parametrize(
    "construct, message",
    [
        (lambda: Subhaloes([1, 2], [1, 2, 3], 0, 0), "length"),
        (lambda: Subhaloes(0.01, 0.1, np.nan, 0), "finite"),
        (lambda: Subhaloes(0.01, -0.1, 0, 0), "positive"),
        (lambda: HaloModel(GEOMETRY, "200m"), "definition"),
        (lambda: MODEL_200C.haloes(-1e8), "`mass` must be positive"),
        (lambda: MODEL_200C.haloes(1e8, tau=5), "keep"),
        (lambda: MODEL_200C.haloes(1e8, keep="mass"), "finite `tau`"),
        (lambda: EnziPopulation(GEOMETRY, 0), "side"),
        (lambda: ENZI.expected_count(-0.1), "`f_sub`"),
    ],
)
def test_invalid_input_raises_input_error(construct, message):
    with pytest.raises(InputError, match=message):
        construct()
