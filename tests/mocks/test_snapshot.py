"""One halo in the layouts of several codes. The conventions are those of each code's writer."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lensutils.errors import InputError
from lensutils.mocks.illustris import describe_cutout, read_cutout
from lensutils.mocks.particles import Species, project, smoothing_lengths
from lensutils.physics.cosmology import Geometry
from lensutils.studies.halo import PROFILE_CONFIGS, create_scene
from lensutils.studies.halo.haloes import Cutout, make_halo_task

H = 0.68
A = 0.8
KPC = 3.085678e21
SOLAR_MASS = 1.989e33
BOX_SIZE = 40_000  # physical kpc
RNG = np.random.default_rng(0)
# Physical kpc and Msun, by particle type.
POSITIONS = {
    number: RNG.normal(size=(count, 3)) * RNG.uniform(0, radius, (count, 1)) * (1, 0.7, 0.5)
    for number, count, radius in [(0, 100, 50), (1, 900, 30), (4, 300, 5), (5, 2, 1)]
}
MASSES = {0: 1e8, 1: 9e8, 4: 2e8, 5: 3e9}
TOTAL_MASS = sum(MASSES[number] * len(POSITIONS[number]) for number in MASSES)
LAYOUTS = "header", "gadget4", "h-free gadget4", "arepo", "physical", "eagle", "swift", "gizmo"
SWIFT_FACTOR = "Conversion factor to CGS (not including cosmological corrections)"


def write_halo(path, layout="header", kpc=1.0, msun=1e10, split=(), table_types=(1,), centre=0.3):
    """`split` gives the dark matter's indices at which PartType2 and PartType3 start."""
    h = 1 if layout in ("swift", "physical", "h-free gadget4") else H
    a = 1 if layout == "physical" else A
    length_unit = kpc * a / h
    mass_unit = msun / h
    cgs = {"UnitLength_in_cm": kpc * KPC, "UnitMass_in_g": msun * SOLAR_MASS}
    cosmology = {"HubbleParam": H, "Omega0": 0.31}
    header = {"BoxSize": BOX_SIZE / length_unit, "Redshift": 1 / A - 1, "Time": A}
    groups = {
        "header": {"Header": cosmology | cgs},
        "gadget4": {"Parameters": cosmology | cgs | {"Hubble": 0.1 * kpc}},
        "h-free gadget4": {
            "Parameters": cosmology | cgs | {"HubbleParam": 1.0, "Hubble": 0.1 * kpc * H}
        },
        "eagle": {"Header": cosmology, "Units": cgs},
        "swift": {
            "Header": {"BoxSize": [header["BoxSize"]] * 3, "Time": [0.011], "Redshift": [0.25]},
            "Cosmology": {"h": [H], "Omega_cdm": [0.26], "Omega_b": [0.05]},
            "Units": {
                "Unit length in cgs (U_L)": [kpc * KPC],
                "Unit mass in cgs (U_M)": [msun * SOLAR_MASS],
            },
        },
        "gizmo": {
            "Header": {
                "HubbleParam": H,
                "Omega_Matter": 0.31,
                "UnitLength_In_CGS": kpc * KPC / H,
                "UnitMass_In_CGS": msun * SOLAR_MASS / H,
            }
        },
    }.get(layout, {"Header": cosmology})
    attribute_names = {
        "arepo": ("to_cgs", "a_scaling", "h_scaling"),
        "physical": ("to_cgs", "a_scaling", "h_scaling"),
        "eagle": ("CGSConversionFactor", "aexp-scale-exponent", "h-scale-exponent"),
        "swift": (SWIFT_FACTOR, "a-scale exponent", "h-scale exponent"),
    }.get(layout, ())
    h_exponent = 0 if h == 1 else -1
    table = np.zeros(6)
    with h5py.File(path, "w") as file:
        for number, positions in (
            POSITIONS | dict(enumerate(np.split(POSITIONS[1], split), 1))
        ).items():
            group = file.create_group(f"PartType{number}")
            group["Coordinates"] = (positions + centre * BOX_SIZE) % BOX_SIZE / length_unit
            values = kpc * KPC, int(a != 1), h_exponent
            group["Coordinates"].attrs.update(zip(attribute_names, values))
            mass = MASSES.get(number, MASSES[1]) / mass_unit
            if number in table_types:
                table[number] = mass
                continue
            names = {"eagle": "Mass", "swift": "DynamicalMasses" if number == 5 else "Masses"}
            masses = group.create_dataset(names.get(layout, "Masses"), data=[mass] * len(positions))
            masses.attrs.update(zip(attribute_names, (msun * SOLAR_MASS, 0, h_exponent)))
        file.create_group("Header").attrs.update(header | {"MassTable": table})
        for name, attributes in groups.items():
            file.require_group(name).attrs.update(attributes)
    return path


def edit_file(path, changes):
    """Set each "GROUP@ATTRIBUTE" or dataset, or delete it if its value is None."""
    with h5py.File(path, "r+") as file:
        for name, value in changes.items():
            group, _, key = name.rpartition("@")
            target = file.require_group(group).attrs if group else file
            target.pop(key, None)
            if value is not None:
                target[key] = value
    return path


def project_file(path):
    halo = read_cutout(path)
    geometry = Geometry(halo.redshift, 1.0, halo.cosmology)
    return project(halo, geometry, smoothing_lengths(halo), pixels=40, pixel_scale=0.2).kappa[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "halo.hdf5"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_units_and_types_give_the_same_map(path, layout):
    expected = project_file(write_halo(path))
    rng = np.random.default_rng(LAYOUTS.index(layout))
    for _ in range(4):
        write_halo(
            path,
            layout,
            kpc=rng.choice([1e-3, 1, 1e3]),
            msun=rng.choice([1, 1e10]),
            split=np.sort(rng.integers(0, 900, rng.integers(3))),
            table_types=rng.choice(range(1, 6), 3),
            centre=rng.choice([0, rng.random()]),
        )
        halo = read_cutout(path)
        assert halo.masses.sum() == pytest.approx(TOTAL_MASS)
        assert_allclose([halo.redshift, halo.cosmology.h, halo.cosmology.Om0], [0.25, H, 0.31])
        assert_allclose(halo.positions, np.concatenate([*POSITIONS.values()]), atol=0.2)
        assert_allclose(project_file(path), expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize(
    "changes",
    [
        {"PartType3/TracerID": np.arange(9), "Header@MassTable": [0, 0.0612, 0, 1, 0, 0]},
        {"PartType3/Coordinates": np.ones((9, 3))},
        {"PartType2/Coordinates": np.ones((9, 3)), "PartType2/Masses": np.zeros(9)},
        {"PartType2/Coordinates": np.ones((9, 3)), "Config@TRACER_PARTICLE": 2.0},
    ],
)
def test_tracers_are_omitted(path, changes):
    halo = read_cutout(edit_file(write_halo(path), changes))
    assert (len(halo), halo.masses.sum()) == (1302, pytest.approx(TOTAL_MASS))
    assert "massless tracers, omitted" in describe_cutout(path)["types"].values()


def test_description_names_each_type_and_unit(path):
    description = describe_cutout(write_halo(path, "gadget4", kpc=1e3, split=[600]))
    assert description["types"]["PartType2"] == "300 read as dark matter, with masses from Masses"
    assert description["units"]["length"].startswith("1000 × kpc a^1 h^-1, from the attribute Unit")
    assert read_cutout(path).sum_mass(Species.DARK_MATTER) == pytest.approx(900 * MASSES[1])


COUNTS = np.array([100, 900, 0, 0, 300, 2])
FOUR_FILES = {"Header@NumFilesPerSnapshot": 4, "Header@NumPart_Total": 4 * COUNTS}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (FOUR_FILES, "one of the 4 files"),
        (FOUR_FILES | {"Header@NumPart_ThisFile": COUNTS}, "one of the 4 files"),
        ({"Header@NumFilesPerSnapshot": [2]}, "one of the 2 files"),
        ({"PartType2/Coordinates": np.ones((9, 3))}, "PartType2 .* no Masses"),
        ({"Header@UnitLength_in_cm": None}, "declares no length unit.*3.085678e24 for Mpc/h"),
        ({"Header@UnitLength_in_cm": 0.0}, "UnitLength_in_cm .* not a positive number"),
        ({"Header@HubbleParam": 68.0}, "HubbleParam .* is 68"),
        ({"Header@Redshift": None, "Header@Time": 13.0}, "a redshift of -0.9"),
    ],
)
def test_incomplete_or_ambiguous_file_is_refused(path, changes, message):
    edit_file(write_halo(path, kpc=1e3), changes)
    with pytest.raises(InputError, match=message):
        read_cutout(path)
    with pytest.raises(InputError, match=message):  # before any cached result is looked up
        create_scene(PROFILE_CONFIGS["quick"], cutout=path)


def test_contradictory_length_units_are_refused(path):
    edit_file(write_halo(path, "arepo", kpc=1e3), {"Header@UnitLength_in_cm": KPC})
    with pytest.raises(InputError, match="two length units: 1 × kpc.* 1000 × kpc"):
        read_cutout(path)


@pytest.mark.parametrize(
    "changes",
    [
        FOUR_FILES | {"Header@NumPart_Total": COUNTS},  # merged
        FOUR_FILES | {"Header@NumPart_ThisFile": 77 * COUNTS},  # a cutout with a copied header
        {"Header@UnitLength_in_cm": None, "Header@BoxSize": 2000.0},
    ],
)
def test_whole_halo_with_an_unusual_header_is_read(path, changes):
    halo = read_cutout(edit_file(write_halo(path), changes))
    assert_allclose(halo.positions, np.concatenate([*POSITIONS.values()]), atol=0.2)


def test_virtual_snapshot_without_its_files_is_refused(path):
    layout = h5py.VirtualLayout((900, 3), float)
    layout[:] = h5py.VirtualSource("halo.0.hdf5", "PartType1/Coordinates", (900, 3))
    with h5py.File(edit_file(write_halo(path), {"PartType1/Coordinates": None}), "r+") as file:
        file["PartType1"].create_virtual_dataset("Coordinates", layout)
    with pytest.raises(InputError, match="halo.0.hdf5, which is missing"):
        read_cutout(path)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("PartType2/Coordinates", (10**10, 3), "the limit is 200,000,000"),
        ("PartType2/Coordinates", (9, 10**10), r"Coordinates \(9, 10000000000\)"),
        ("PartType1/Masses", (10**11,), r"Masses \(100000000000,\)"),
    ],
)
def test_oversized_dataset_is_refused_from_its_shape(path, name, shape, message):
    edit_file(write_halo(path), {"Header@MassTable": [0, 1, 1, 0, 0, 0]})
    with h5py.File(path, "r+") as file:
        file.create_dataset(name, shape, float, chunks=True)
    with pytest.raises(InputError, match=message):
        read_cutout(path)


@pytest.mark.parametrize(
    ("options", "is_key_unchanged"),
    [
        ({}, True),
        ({"kpc": 1e3}, True),
        ({"layout": "arepo"}, True),
        ({"layout": "arepo", "kpc": 1e3}, False),
        ({"layout": "arepo", "msun": 1}, False),
        ({"layout": "physical"}, False),
        ({"layout": "gadget4"}, False),
        ({"split": [450]}, False),
    ],
)
def test_task_key_changes_only_for_files_that_were_misread(path, options, is_key_unchanged):
    scene, _ = create_scene(PROFILE_CONFIGS["quick"], cutout=write_halo(path, **options))
    (task,) = scene.deflector.upstream
    assert (task.key == make_halo_task(Cutout(path)).key) == is_key_unchanged
