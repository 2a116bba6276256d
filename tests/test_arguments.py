"""Public arguments are converted by type and unit, or refused with their name."""

import math
import pickle
from dataclasses import fields, replace

import astropy.units as u
import numpy as np
import pytest
from astropy.nddata import CCDData
from numpy.testing import assert_allclose, assert_array_equal

from lensutils import (
    NFW,
    Geometry,
    InputError,
    Inversion,
    MassMap,
    MassSheet,
    Multipole,
    Observation,
    PowerLaw,
    Shear,
    find_images,
    fit_lens,
    infer_f_sub,
)
from lensutils.core import make_rng
from lensutils.mocks.surveys import Count, Hubble, ImperfectLsst, Lsst, Normal, Shift, Uniform
from lensutils.modelling import Budget, PointEstimate, Posterior
from lensutils.modelling.macro_model import MacroModel
from lensutils.physics import (
    EnziPopulation,
    HaloModel,
    PixelatedLight,
    Sersic,
    Subhaloes,
    circular_einstein_radius,
    compute_virial_radius,
    critical_curves,
)
from lensutils.workflow import Project

GEOMETRY = Geometry(0.3, 1.4)
HALO_MODEL = HaloModel(GEOMETRY, "200c")
IMAGE = np.random.default_rng(0).random((9, 12))
OBSERVATION = Observation(IMAGE, 0.5, np.ones((3, 3)), 0.08)
LENS = PowerLaw(1.2, 2.1, 0.7, 0.4, 0.03, -0.02, 0.01)
MODEL = MacroModel(1.2)
POINTS = MODEL.draw_points(5, np.random.default_rng(0))
POSTERIOR = Posterior(MODEL, POINTS, np.zeros(5))
ESTIMATE = PointEstimate(OBSERVATION, MODEL, POINTS[0])
X = np.array([0.3, -1.1, 0.8])
Y = np.array([0.9, 0.2, -0.5])

PROFILES = [
    LENS,
    Shear(0.05, 0.3),
    MassSheet(0.1),
    Multipole(4, 0.01, 0.3, 1.2, 0.03, -0.02),
    NFW(0.1, 0.7, 0.03, -0.02, 5.0),
    MassMap(IMAGE, 0.3, 0.03, -0.02),
    Sersic(2.0, 0.3, 1.5, 0.7, 0.4, 0.03, -0.02, 0.01),
    PixelatedLight(IMAGE, 0.3, 0.03, -0.02),
]
LENGTHS = [
    "x0",
    "y0",
    "core",
    "einstein_radius",
    "scale_radius",
    "pixel_scale",
    "half_light_radius",
]
SCALAR_FIELDS = [
    pytest.param(instance, field.name, id=f"{type(instance).__name__}.{field.name}")
    for instance in [*PROFILES, GEOMETRY, EnziPopulation(GEOMETRY, 4.0), Uniform(0.5, 2.0)]
    for field in fields(instance)
    if isinstance(getattr(instance, field.name), float)
]


def evaluate_profile(profile, x, y):
    if hasattr(profile, "brightness"):
        return [profile.brightness(x, y), profile.shifted(0.1, 0.2).brightness(x, y)]
    return [*profile.trace(x, y), profile.convergence(x, y), profile.potential(x, y)]


@pytest.mark.parametrize(("instance", "name"), SCALAR_FIELDS)
def test_every_scalar_field_is_converted_or_refused(instance, name):
    for value in math.nan, -math.inf, "0.5", None, True, [0.5, 0.6], 0.5 * u.second:
        with pytest.raises(InputError, match=f"`{name}`"):
            replace(instance, **{name: value})
    expected = getattr(instance, name)
    quantities = dict.fromkeys([*LENGTHS, "side"], expected / 60 * u.arcmin)
    quantities["angle"] = math.degrees(expected) * u.deg
    actual = getattr(replace(instance, **{name: quantities.get(name, np.array(expected))}), name)
    assert type(actual) is float and actual == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("profile", [*PROFILES, HALO_MODEL.haloes([1e9, 1e10], [0.5, 1], 0.2)])
def test_positions_may_be_quantities(profile):
    actual = evaluate_profile(profile, X / 60 * u.arcmin, [y * 1000 * u.mas for y in Y])
    assert_allclose(actual, evaluate_profile(profile, X, Y), rtol=1e-9)


def test_functions_convert_angles_and_masses():
    sphere = PowerLaw.from_einstein_radius(1200 * u.mas)
    assert_allclose(np.sort(find_images(sphere, 100 * u.mas, 0, 0.05 * u.arcmin).x), [-1.1, 1.3])
    actual = HALO_MODEL.haloes((1e9 * u.Msun).to(u.kg), 1 * u.arcmin)
    assert_allclose([actual.mass, actual.x0], [[1e9], [60]])
    assert_allclose(actual.kappa_s, HALO_MODEL.haloes(1e9).kappa_s)


def test_observation_converts_its_scale_and_the_unit_of_sigma():
    image = CCDData(IMAGE, unit="uJy", mask=IMAGE.max() == IMAGE)
    actual = Observation(image, 500 * u.nJy, np.ones((3, 3)), 80 * u.mas, centre=[1, 2] * u.arcmin)
    assert_allclose(actual.sigma, 0.5)
    assert_allclose([actual.pixel_scale, *actual.centre, actual.bad_pixels], [0.08, 60, 120, 1])
    assert type(actual.image) is np.ndarray


REFUSALS = [
    ("radius", lambda: PowerLaw.from_einstein_radius(-1.2)),
    ("radius", lambda: PowerLaw.from_einstein_radius(5 * u.kpc)),
    ("kappa0", lambda: PowerLaw(-1.2)),
    ("core", lambda: PowerLaw(1.2, core=-0.1)),
    ("shear", lambda: Shear.from_components((0.01, 0.02))),
    ("order", lambda: Multipole(3.5, 0.01, 0, 1)),
    ("einstein_radius", lambda: Multipole(3, 0.01, 0, -1)),
    ("cosmology", lambda: Geometry(0.3, 1.4, "Planck18")),
    ("kappa", lambda: MassMap(IMAGE * u.Msun / u.kpc**2, 0.1)),
    ("x", lambda: LENS.deflection(None, 0)),
    ("x", lambda: LENS.deflection(1 * u.kpc, 0)),
    ("x", lambda: LENS.deflection([1, 2], [1, 2, 3])),
    ("lens", lambda: find_images(PowerLaw, 0.1, 0)),
    ("samples", lambda: critical_curves(LENS, samples=1)),
    ("largest", lambda: circular_einstein_radius(LENS, smallest=2, largest=1)),
    ("mass", lambda: compute_virial_radius(-1e12, 0.3)),
    ("mass", lambda: HALO_MODEL.haloes([1e9, math.inf])),
    ("concentration", lambda: HALO_MODEL.haloes(1e9, concentration=-5)),
    ("f_sub", lambda: EnziPopulation(GEOMETRY, 4).expected_count(-0.01)),
    ("image", lambda: Observation("lens.fits", 1, [[1]], 0.08)),
    ("sigma", lambda: Observation(IMAGE, None, [[1]], 0.08)),
    ("sigma", lambda: Observation(IMAGE * u.uJy, 1 * u.uJy**2, [[1]], 0.08)),
    ("psf", lambda: Observation(IMAGE, 1, "psf.fits", 0.08)),
    ("pixel_scale", lambda: Observation(IMAGE, 1, [[1]], None)),
    ("centre", lambda: Observation(IMAGE, 1, [[1]], 0.08, centre=1)),
    ("row", lambda: OBSERVATION.around(9, 5, 2)),
    ("reach", lambda: OBSERVATION.around(4, 5, 1.5)),
    ("image", lambda: OBSERVATION.with_data(IMAGE[0], 1)),
    ("observation", lambda: Inversion(IMAGE)),
    ("step", lambda: Inversion(OBSERVATION, "3")),
    ("lens", lambda: Inversion(OBSERVATION).log_evidence(1.2, 1)),
    ("strength", lambda: Inversion(OBSERVATION).log_evidence(LENS, None)),
    ("observation", lambda: fit_lens("lens.fits")),
    ("core", lambda: fit_lens(OBSERVATION, core=-1)),
    ("multipoles", lambda: fit_lens(OBSERVATION, multipoles=4)),
    ("budget", lambda: fit_lens(OBSERVATION, budget="brief")),
    ("start", lambda: fit_lens(OBSERVATION, start=LENS)),
    ("seed", lambda: fit_lens(OBSERVATION, seed=-1)),
    ("starts", lambda: Budget(starts=0)),
    ("name", lambda: POSTERIOR.interval("theta_E")),
    ("level", lambda: POSTERIOR.interval("slope", 68)),
    ("fit", lambda: infer_f_sub(LENS, GEOMETRY)),
    ("geometry", lambda: infer_f_sub(ESTIMATE, (0.3, 1.4))),
    ("correlation", lambda: infer_f_sub(ESTIMATE, GEOMETRY, correlation=[1, 0.3, 0.1])),
    ("seed", lambda: make_rng(1.5, "lens", "noise")),
    ("numbers", lambda: Lsst().simulate(0)),
    ("numbers", lambda: Lsst().simulate([])),
    ("numbers", lambda: Lsst().simulate([0.5])),
    ("components", lambda: Lsst(components=Count(5, 51))),
    ("components", lambda: Lsst(components=Count(0, 5))),
    ("blobs", lambda: Hubble(blobs=Count(60, 60))),
    ("f_sub", lambda: Lsst().at(5, -0.9)),
    ("magnitude", lambda: Lsst(magnitude=23.5)),
    ("picture_share", lambda: ImperfectLsst(picture_share=2)),
    ("mean", lambda: Hubble().with_proposal([1, 2], [1, 1])),
    ("high", lambda: Uniform(2, 1)),
    ("sigma", lambda: Normal(0, -1)),
    ("changes", lambda: Shift("misspelt", sky=22).apply(Lsst())),
    ("amplitude", lambda: Lsst().shifted("shear", "1")),
    ("workers", lambda: Project(root=".", workers=-1)),
]


@pytest.mark.parametrize(("name", "call"), REFUSALS, ids=[name for name, _ in REFUSALS])
def test_invalid_argument_is_refused_by_name(name, call):
    with pytest.raises(InputError, match=f"`{name}`"):
        call()


def test_simulate_takes_numpy_integers():
    expected = Lsst().simulate(2, seed=3)["images"]
    for numbers in np.int64(2), np.arange(2), np.arange(2.0):
        assert_array_equal(Lsst().simulate(numbers, seed=np.int32(3))["images"], expected)


@pytest.mark.parametrize(("amplitude", "expected"), [(0, 21.2), (0.5, 21.6), (1, 22)])
def test_shift_interpolates_to_an_integer(amplitude, expected):
    actual = Shift("s", sky_magnitude=22).apply(Lsst(), amplitude).sky_magnitude
    assert actual == pytest.approx(expected)


def test_changing_a_field_of_subhaloes_changes_the_lens():
    haloes = pickle.loads(pickle.dumps(Subhaloes([0.1, 0.2], 0.3, [0.0, 1.0], 0.1)))
    haloes.x0 = haloes.x0 + 0.5
    haloes.kappa_s *= 2
    haloes.y0[1] = -0.4
    expected = NFW(0.2, 0.3, 0.5, 0.1) + NFW(0.4, 0.3, 1.5, -0.4)
    assert_allclose(evaluate_profile(haloes, X, Y), evaluate_profile(expected, X, Y), atol=1e-4)
    with pytest.raises(InputError, match="`scale_radius`"):
        haloes.scale_radius = -1
