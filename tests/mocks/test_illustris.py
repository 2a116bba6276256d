import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.errors import InputError
from lensutils.mocks.illustris import read_cutout
from lensutils.mocks.particles import Species, project, smoothing_lengths
from lensutils.physics.cosmology import Geometry
from lensutils.physics.mass_map import circular_einstein_radius
from lensutils.studies.image.inspection import inspect_file

HEADER = {
    "BoxSize": 35_000.0,
    "HubbleParam": 0.6774,
    "Omega0": 0.3089,
    "Redshift": 0.25,
    "MassTable": [0, 0.003, 0, 0, 0, 0],
}
RNG = np.random.default_rng(0)
# A cusp, and a distant clump that pulls the centre of mass away from it.
DARK = np.r_[
    RNG.normal(size=(2000, 3)) * RNG.uniform(0, 20, (2000, 1)), RNG.normal(90, 9, (600, 3))
]
STARS = RNG.normal(size=(500, 3))


def write_cutout(path, centre=17_000.0, header=HEADER, **changes):
    datasets = {
        "PartType1/Coordinates": (DARK + centre) % 35_000,
        "PartType3/Coordinates": np.zeros((5, 3)),  # tracers have no mass
        "PartType4/Coordinates": (STARS + centre) % 35_000,
        "PartType4/Masses": np.full(500, 0.002, np.float32),
        "PartType4/GFM_StellarFormationTime": np.repeat([-0.1, 0, 0.5], [60, 40, 400]),
    }
    with h5py.File(path, "w") as file:
        file.create_group("Header").attrs.update(header)
        for name, values in datasets.items():
            if (values := changes.get(name.split("/")[1], values)) is not None:
                file[name] = values
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cutout.hdf5"


def test_cutout_is_in_physical_units_and_centred_with_wind_as_gas(path):
    halo = read_cutout(write_cutout(path))
    masses = [
        halo.sum_mass(species) for species in (Species.DARK_MATTER, Species.STARS, Species.GAS)
    ]
    assert_allclose(masses, np.array([7.8, 0.8, 0.2]) * 1e10 / 0.6774, rtol=1e-6)
    assert_allclose(halo.positions, np.r_[DARK, STARS] * 0.8 / 0.6774, atol=0.2)
    assert_allclose([halo.redshift, halo.cosmology.h, halo.cosmology.Om0], [0.25, 0.6774, 0.3089])


def test_a_halo_on_the_corner_of_the_box_gives_the_same_map(path):
    haloes = [read_cutout(write_cutout(path, centre)) for centre in (17_000.0, 0.0)]
    centred, corner = (project(halo, Geometry(0.25, 1), smoothing_lengths(halo)) for halo in haloes)
    for actual, expected in zip(centred.kappa, corner.kappa, strict=True):
        assert_allclose(actual, expected, atol=1e-6 * expected.max())


def test_incomplete_header_defaults_to_illustris_with_a_warning(path):
    with pytest.warns(UserWarning, match="assuming Illustris-1"):
        halo = read_cutout(write_cutout(path, header={"SnapNum": 120}))
    assert_allclose([halo.masses[0], halo.redshift], [6.26e6, 0.1973], rtol=1e-3)


def test_header_redshift_overrides_the_argument(path):
    header = {key: value for key, value in HEADER.items() if key != "Redshift"}
    assert read_cutout(write_cutout(path, header=header), redshift=0.4).redshift == 0.4
    assert read_cutout(write_cutout(path, header=header | {"Time": 0.5}), 0.4).redshift == 1
    with pytest.raises(InputError, match="no redshift"):
        read_cutout(write_cutout(path, header=header))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Masses": None}, "PartType4 .* no Masses"),
        ({"Masses": np.full(500, np.nan)}, "NaN"),
        ({"Masses": np.ones(3)}, r"Masses \(3,\)"),
        ({"Coordinates": None}, "no Coordinates"),
        ({"header": {"HubbleParam": 0.6774, "Redshift": 0.2}}, "lacks BoxSize"),
        ({"header": {"SimulationName": "L75n910FP", "Redshift": 0.2}}, "MassTable"),
        ({"header": HEADER | {"MassTable": np.zeros(6)}}, "PartType1 .* no Masses"),
    ],
)
def test_incomplete_cutouts_are_rejected(path, changes, message):
    with pytest.raises(InputError, match=message):
        read_cutout(write_cutout(path, **changes))


def test_missing_foreign_and_empty_files_are_rejected(path):
    with pytest.raises(InputError, match="no file"):
        read_cutout(path)
    path.write_text('{"detail": "Not found."}')
    with pytest.raises(InputError, match="not an HDF5"):
        read_cutout(path)
    write_cutout(path, Coordinates=None, Masses=None, GFM_StellarFormationTime=None)
    with pytest.raises(InputError, match="no particles"):
        read_cutout(path)


@pytest.mark.real_data
def test_real_tng_cutouts_are_read(real_data):
    halo = read_cutout(real_data / "tng/cutout_1.hdf5")
    assert_allclose(halo.sum_mass(Species.DARK_MATTER), 1790 * 3.6475561e5 / 0.6774)
    lens = project(halo, Geometry(0.2, 0.6), smoothing_lengths(halo)).lens
    with pytest.raises(InputError, match="does not lens"):
        circular_einstein_radius(lens)
    with pytest.raises(InputError, match="2 particles are too few"):
        smoothing_lengths(read_cutout(real_data / "tng/cutout_3.hdf5"))
    with pytest.raises(InputError, match="no particles"):
        read_cutout(real_data / "tng/cutout_67.hdf5")


def test_inspection_measures_an_isothermal_sphere_across_the_periodic_boundary(path):
    """Inside its edge at R, the mass within r on the sky is M (πr / 2R − r² / 2R²)."""
    rng = np.random.default_rng(1)
    count = 200_000
    mass = 1e12
    unit = 1 / (0.6774 * 1.25)
    directions = rng.normal(size=(count, 3))
    radii = rng.uniform(0, 60, count) / np.linalg.norm(directions, axis=1)
    with h5py.File(path, "w") as file:
        table = [0, mass / count * 0.6774 / 1e10, 0, 0, 0, 0]
        file.create_group("Header").attrs.update(HEADER | {"MassTable": table})
        file["PartType1/Coordinates"] = (directions * radii[:, None] + (3, 34_998, 500)) % 35_000
    report = inspect_file(path, z_source=1.0)
    assert_allclose(report["centre"], [3, 34_998, 500], atol=0.05)
    assert report["masses"] == {"dark_matter": pytest.approx(mass)}
    geometry = Geometry(0.25, 1.0, read_cutout(path).cosmology)
    edge = 60 * unit / geometry.kpc_per_arcsec
    expected = (
        mass * np.pi / (2 * edge) / (np.pi * geometry.critical_density + mass / (2 * edge**2))
    )
    assert_allclose(list(report["einstein_radius"].values()), expected, rtol=0.02)


def test_inspection_reports_a_subcritical_halo(path):
    report = inspect_file(write_cutout(path), z_source=0.26)
    assert report["einstein_radius"] == dict.fromkeys("xyz")
    assert "does not lens" in report["notes"][0]
    with pytest.raises(InputError, match="`pixel_scale`.* images"):
        inspect_file(path, pixel_scale=0.05)
