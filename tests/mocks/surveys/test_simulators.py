from dataclasses import replace

import numpy as np
import pytest
from lenstronomy.LensModel.lens_model import LensModel
from lenstronomy.LightModel.light_model import LightModel
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

from lensutils import Shear
from lensutils.errors import InputError
from lensutils.imaging.observation import make_pixel_grid, reshape_to_blocks
from lensutils.mocks.surveys.distributions import Count, Normal, Uniform
from lensutils.mocks.surveys.hubble import Hubble, make_host_lens
from lensutils.mocks.surveys.lsst import FIDUCIAL, Lsst
from lensutils.physics.sersic_mix import SersicMix
from lensutils.physics.subhaloes import Subhaloes

LSST = Lsst().at(*FIDUCIAL)
HUBBLE = Hubble()
SHIFTS = [
    (simulator, name) for simulator in (LSST, HUBBLE) for name in simulator.shifts if name != "none"
]


def compute_chi2(first, second, simulator):
    return ((first - second) ** 2 / (simulator.variance + np.abs(second))).sum()


def test_quantiles_match_scipy():
    probability = np.linspace(0.01, 0.99, 50)
    assert_allclose(
        Normal(1.4, 0.2, 1, 1.5).quantile(probability),
        stats.truncnorm.ppf(probability, -2, 0.5, 1.4, 0.2),
    )
    clipped = Normal(1.4, 0.2, 1, 1.5, clipped=True).quantile(probability)
    assert_allclose(clipped, stats.norm.ppf(probability, 1.4, 0.2).clip(1, 1.5))
    assert_array_equal(Count(5, 50).quantile(probability), stats.randint.ppf(probability, 5, 51))


@pytest.mark.parametrize(("simulator", "name"), SHIFTS, ids=[name for _, name in SHIFTS])
def test_a_shift_vanishes_at_zero_amplitude_and_acts_at_one(simulator, name):
    unshifted, at_zero, at_one = (
        variant.simulate(2, seed=3)["images"]
        for variant in (simulator, simulator.shifted(name, 0), simulator.shifted(name))
    )
    assert compute_chi2(at_zero, unshifted, simulator) < 1e-3
    # The general power law at slope 2 is the isothermal lens, which is what that control shows.
    assert (compute_chi2(at_one, unshifted, simulator) < 1e-3) == (name == "epl_no_scatter")


def test_a_shift_leaves_the_other_draws_unchanged():
    unshifted, shifted = (
        variant.draw_system(1, 4) for variant in (LSST, LSST.shifted("sersic_radius"))
    )
    assert unshifted.host == shifted.host
    assert_array_equal(unshifted.subhaloes.x0, shifted.subhaloes.x0)
    assert (unshifted.source.table != shifted.source.table).any(axis=1).tolist() == [
        0,
        1,
        0,
        0,
        0,
        0,
        0,
    ]
    noises = [
        (
            variant.simulate([4], 1)["images"][0]
            - (signal := variant.noise_free(variant.draw_system(1, 4)))
        )
        / np.sqrt(variant.variance + np.maximum(signal, 0))
        for variant in (HUBBLE, HUBBLE.shifted("spirals"))
    ]
    assert_allclose(*noises, atol=1e-4)
    assert noises[0].std() == pytest.approx(1, abs=0.02)


def test_normal_repr_omits_default_fields():
    assert repr(Normal(2, 0.5, low=0.8)) == "Normal(mean=2.0, sigma=0.5, low=0.8)"


def test_a_lens_does_not_depend_on_its_batch():
    assert_array_equal(LSST.simulate(5, 2)["images"][3], LSST.simulate([3], 2)["images"][0])


def test_unknown_shift_and_invalid_amplitude_are_rejected():
    with pytest.raises(InputError, match="choose from none, einstein_radius"):
        LSST.shifted("sheer")
    with pytest.raises(InputError, match=r"`amplitude` must be in \[0, inf\), got nan"):
        LSST.shifted("shear", float("nan"))
    with pytest.raises(InputError, match="`amplitude=2` is too large for Probes"):
        LSST.shifted("probes", 2)


def test_an_amplitude_above_one_extrapolates_a_shift():
    probability = np.linspace(0.01, 0.99, 50)
    shear = LSST.shifted("shear", 2.5).shear
    assert_allclose(shear.quantile(probability), stats.norm.ppf(probability, 0, 0.25))
    truncated = LSST.shifted("tnfw", 2)
    assert (truncated.inverse_tau, truncated.mass_kept) == (1 / 2.5, 1)
    assert LSST.shifted("sersic_radius", 3).sersic_radius.quantile(probability).min() == 0.05
    assert LSST.shifted("sersic_count", 3).components.quantile(probability).max() == 50
    for name in Lsst.shifts.keys() - {"probes"}:
        assert np.isfinite(LSST.shifted(name, 3).simulate(2)["images"]).all()


def test_shared_centres_follow_the_distributions_of_tables_1_and_3():
    def draw_centres(simulator):
        tables = [simulator.draw_system(0, index).source.table for index in range(200)]
        assert all((table[5:, 2:] == table[5:, :-2]).all() for table in tables)
        return np.array([table[5:, :2] for table in tables]).reshape(-1, 2).T

    shared = replace(LSST, shared_centre=True)
    assert_array_equal(*draw_centres(shared))
    first, second = draw_centres(shared.shifted("two_centres"))
    assert stats.kstest(first, stats.norm(0, 0.1).cdf).pvalue > 0.01
    assert stats.kstest(second, stats.norm(-0.2, 0.1).cdf).pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.15


@pytest.mark.parametrize(("simulator", "count"), [(LSST, 3), (Lsst(), 2), (HUBBLE, 1)])
def test_images_agree_with_a_direct_sum(simulator, count):
    for lens_index in range(count):
        system = simulator.draw_system(0, lens_index)
        assert (
            compute_chi2(simulator.noise_free(system), simulator.direct_sum(system), simulator) < 1
        )
    smooth = replace(system, subhaloes=Subhaloes([], [], [], []))
    assert compute_chi2(simulator.noise_free(smooth), simulator.noise_free(system), simulator) > 30


def trace_with_lenstronomy(system, host, x, y):
    models = [name for name, _ in host]
    settings = [values for _, values in host]
    for halo in system.subhaloes:
        models.append("NFW" if np.isinf(halo.tau) else "TNFW")
        alpha_rs = 4 * (1 - np.log(2)) * halo.kappa_s * halo.scale_radius
        parameters = {
            "Rs": halo.scale_radius,
            "alpha_Rs": alpha_rs,
            "center_x": halo.x0,
            "center_y": halo.y0,
        }
        settings.append(
            parameters | ({} if np.isinf(halo.tau) else {"r_trunc": halo.tau * halo.scale_radius})
        )
    return LensModel(models).ray_shooting(x, y, settings)


def to_lenstronomy_ellipticity(q, angle):
    modulus = (1 - q) / (1 + q)
    return {"e1": modulus * np.cos(2 * angle), "e2": modulus * np.sin(2 * angle)}


@pytest.mark.parametrize("lens_index", [0, 1])
def test_lsst_image_matches_lenstronomy(lens_index):
    """lenstronomy samples unsmoothed cusps on a 0.04″ grid; we smooth them, at `fineness=2`."""
    simulator = replace(LSST, f_sub=Uniform(0.01, 0.01)).shifted("finer")
    system = simulator.draw_system(7, lens_index)
    x, y = make_pixel_grid((240, 240), 0.04)
    host = {"theta_E": system.host.kappa0} | to_lenstronomy_ellipticity(
        system.host.axis_ratio, system.host.angle
    )
    rays = trace_with_lenstronomy(system, [("SIE", host)], x.ravel(), y.ravel())
    light = 0
    model = LightModel(["SERSIC_ELLIPSE"])
    for flux, radius, index, q, angle, x0, y0 in system.source.table.T:
        shape = {"amp": 1, "R_sersic": radius, "n_sersic": index, "center_x": x0, "center_y": y0}
        settings = [shape | to_lenstronomy_ellipticity(q, angle)]
        light += flux / model.total_flux(settings)[0] * model.surface_brightness(*rays, settings)
    blurred = ndimage.gaussian_filter(light.reshape(x.shape), 0.87 / 2.35482 / 0.04, truncate=5)
    expected = reshape_to_blocks(blurred * 0.04**2, 5).sum(axis=(1, 3))[8:-8, 8:-8]
    actual = simulator.noise_free(system)[16:-16, 16:-16]
    assert np.abs(actual - expected).max() < 0.01 * expected.max()


def test_hubble_rays_match_lenstronomy():
    system = HUBBLE.draw_system(7, 0)
    truth = system.truth
    x, y = HUBBLE.camera.ray_grid[:, 3::9, 5::9].reshape(2, -1).astype(float)
    host = {
        "theta_E": truth["einstein_radius"],
        "gamma": truth["slope"],
        "e1": truth["e1"],
        "e2": truth["e2"],
    }
    host |= {"center_x": truth["x0"], "center_y": truth["y0"]}
    shear = {"gamma1": truth["shear1"], "gamma2": truth["shear2"]}
    expected = trace_with_lenstronomy(system, [("EPL", host), ("SHEAR", shear)], x, y)
    actual = HUBBLE.camera.trace_rays(
        system.host, HUBBLE.compute_subhalo_deflection(system), system.centre
    )
    assert np.sqrt(np.mean((actual[:, 3::9, 5::9].reshape(2, -1) - expected) ** 2)) < 1e-4
    assert make_host_lens([1, 2, 0, 0, 0, 0, 0.03, 0]).parts[1] == Shear(0.03, 0)


@pytest.mark.parametrize("simulator", [LSST, HUBBLE])
def test_steep_sersic_flux_is_independent_of_position(simulator):
    camera = simulator.camera
    errors = []
    for x0, y0, angle in np.random.default_rng(0).uniform(-0.2, 0.2, (300, 3)):
        table = np.transpose([[1, 0.05, 5.5, 0.7, 8 * angle, x0, y0]])
        light = SersicMix(table, 2 * camera.ray_spacing).brightness(*camera.ray_grid)
        errors.append(camera.integrate_brightness(light).sum() - 1)
    assert np.sqrt(np.mean(np.square(errors))) < 0.01 and np.abs(errors).max() < 0.015


def test_sky_noise_matches_the_survey_depth():
    sky = 10 ** (0.4 * (28.13 - 21.2)) * 0.2**2 * 6900
    images = replace(LSST, magnitude=Normal(40, 0)).simulate(20)["images"]
    assert images.std() == pytest.approx(np.sqrt(sky + 460 * 10**2), rel=0.01)
    assert LSST.shifted("sky_flux_unsubtracted").sky_residual == pytest.approx(
        sky * (10**-0.08 - 1)
    )


def test_removing_the_mean_mass_leaves_none_in_the_ring():
    means = []
    grid = LSST.camera.field_grid
    radius = np.hypot(*grid)
    for simulator in Lsst().at(0.2, -1.1), Lsst(mean_mass_removed=True).at(0.2, -1.1):
        radial = (simulator.compute_subhalo_deflection(simulator.draw_system(0, 0)) * grid).sum(
            axis=0
        ) / radius
        means.append(radial[np.abs(radius - 1.25) < 0.3].mean())
    with_mass, without_mass = means
    assert with_mass > 0.02 and abs(without_mass) < 0.01 * with_mass


def test_extremes_of_the_prior_give_finite_images():
    corners = [Lsst().at(f_sub, beta) for f_sub in (0.001, 0.2) for beta in (-1.5, -1.0, -0.5)]
    broad = HUBBLE.with_proposal([1.1, 2, 0, 0, 0, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1, 1, 1, 3e-3])
    for simulator, count in [*((variant, 20) for variant in corners), (Lsst(), 1000), (broad, 30)]:
        assert np.isfinite(simulator.simulate(count)["images"]).all()
