"""`lensutils halo`, and the lenses that it builds from the user's files."""

import csv
import json
import re
import shutil
from pathlib import Path
from zipfile import ZipFile

import h5py
import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from lensutils import Geometry, PowerLaw, Refusal, __version__
from lensutils.cli import app
from lensutils.core.settings import hash_file
from lensutils.imaging import make_pixel_grid, read_lens_image
from lensutils.physics import circular_einstein_radius, find_images
from lensutils.studies.halo import PROFILE_CONFIGS, HaloStudy, create_scene
from lensutils.studies.halo.fits import FitConfig
from lensutils.studies.halo.fractions import make_fraction_task
from lensutils.studies.halo.haloes import Cutout
from lensutils.studies.halo.scenes import RandomPowerLaw, Scene
from lensutils.studies.halo.twins import GEOMETRY
from lensutils.studies.halo.user_lenses import ConvergenceFile, MapTwin

CONFIG = PROFILE_CONFIGS["quick"]
MAP_OPTIONS = "--pixel-scale 0.07 --z-lens 0.5 --z-source 1.5"
LENS = PowerLaw.from_einstein_radius(0.6, axis_ratio=0.8, angle=0.4, core=0.1, x0=0.4, y0=-0.2)
KAPPA = LENS.convergence(*make_pixel_grid((90, 101), 0.07))
OUTPUTS_PAGE = Path(__file__).parents[3] / "book/halo_outputs.md"


def run_halo(arguments, is_screened=True):
    command = f"halo --profile quick --workers 1 {arguments}".split()
    with pytest.MonkeyPatch.context() as patch:
        if not is_screened:  # so that the blind fit itself fails
            patch.setattr("lensutils.studies.halo.study.require_power_law_fit", lambda *_: None)
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def read_table(directory):
    return list(csv.DictReader((directory / "table.csv").read_text().splitlines()))


def flatten_keys(report, prefix=""):
    for key, value in report.items():
        if isinstance(value, dict):
            yield from flatten_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def write_cutout(path, redshift=0.25, particle_count=2000):
    with h5py.File(path, "w") as file:
        header = {"BoxSize": 35e3, "HubbleParam": 0.6774, "Omega0": 0.3089, "Redshift": redshift}
        file.create_group("Header").attrs.update(header | {"MassTable": [0, 1e-4, 0, 0, 0, 0]})
        shape = particle_count, 3
        positions = file.create_dataset("PartType1/Coordinates", shape, float, chunks=True)
        positions[:2000] = np.random.default_rng(0).normal(900, 5, (2000, 3))


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("haloes")
    np.savez(directory / "maps.npz", kappa=[KAPPA, KAPPA / 10, 1e9 * KAPPA, KAPPA * np.nan])
    images = {"GAMMA1": KAPPA[::-1] - 1, "KAPPA": KAPPA.astype(">f4")}
    extensions = [fits.ImageHDU(image, name=name) for name, image in images.items()]
    fits.HDUList([fits.PrimaryHDU(), *extensions]).writeto(directory / "maps.fits.gz")
    # Headers of 25,000² pixels, without their data.
    size_cards = {"XTENSION": "IMAGE", "BITPIX": -32, "NAXIS": 2, "NAXIS1": 25000, "NAXIS2": 25000}
    fits.writeto(directory / "large.fits", KAPPA)
    with open(directory / "large.fits", "ab") as file:
        file.write(fits.Header(size_cards | {"PCOUNT": 0, "GCOUNT": 1}).tostring().encode())
        file.truncate(file.tell() + 2880 * 868_056)  # sparse
    header = {"descr": "<f4", "fortran_order": False, "shape": (25000, 25000)}
    np.lib.format.open_memmap(directory / "large.npy", "w+", "<f4", header["shape"])
    with ZipFile(directory / "large.npz", "w") as archive, archive.open("kappa.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    (directory / "notes.txt").write_text("no map")
    write_cutout(directory / "subcritical.hdf5")
    write_cutout(directory / "redshift_zero.hdf5", redshift=2.2e-16)
    write_cutout(directory / "box.hdf5", particle_count=10**9)
    return directory


@pytest.fixture(autouse=True)
def work_outside_any_book(input_directory, monkeypatch):
    monkeypatch.chdir(input_directory)


@pytest.fixture(scope="module")
def finished_run(input_directory):
    """The arguments, output directory and stdout for a cropped map with a satellite on the ring."""
    satellite = PowerLaw.from_einstein_radius(0.12, slope=2.6, core=0.04, x0=0.95, y0=-0.1)
    kappa = (LENS + satellite).convergence(*make_pixel_grid(KAPPA.shape, 0.07))
    np.save(input_directory / "satellite.npy", [kappa[:, :70], KAPPA[:, :70]])
    arguments = f"satellite.npy {MAP_OPTIONS} --index 0"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(input_directory)
        return arguments, input_directory / "run", run_halo(f"{arguments} --out run", False)


def test_satellite_makes_the_fit_of_the_halo_fail_but_not_that_of_its_twin(finished_run):
    _, directory, stdout = finished_run
    summary = read_summary(directory)
    halo, smooth_twin, noise_twin = summary["projections"]["map"].values()
    assert_allclose(list(summary["map"]["centre"].values()), [55.71, 41.64], atol=0.3)
    for expected in "not fitted to the noise", "the map ends":
        assert f"Flag: map, halo: {expected}" in stdout
        assert any(flag.startswith(f"map, halo: {expected}") for flag in summary["flags"])
    radius = smooth_twin["true_einstein_radius"]
    assert smooth_twin["einstein_radius"]["median"] == pytest.approx(radius, rel=0.03)
    # A mass sheet scales both by the same factor.
    assert smooth_twin["delay_ratio"] == pytest.approx(smooth_twin["size_ratio"], abs=0.15)
    assert smooth_twin["f_sub"]["significance"] < 3
    assert smooth_twin["f_sub"]["significance"] < halo["failed_fit"]["f_sub"]["significance"]
    assert "--particle-mass" in noise_twin["skipped"]
    assert "too small for conclusions" in stdout
    expected_biases = ["none", f"{smooth_twin['h0_bias']:+.0%}"]
    assert [row["H₀ bias"] for row in read_table(directory)] == expected_biases
    assert read_lens_image(directory / "mock_map_halo.fits").pixel_scale == pytest.approx(0.04)


def test_lens_that_no_power_law_fits_is_refused_before_any_blind_fit(tmp_path):
    satellite = PowerLaw.from_einstein_radius(0.15, slope=2.6, core=0.04, x0=0.4, y0=0.4)
    np.save(tmp_path / "map.npy", (LENS + satellite).convergence(*make_pixel_grid((90, 90), 0.07)))
    with pytest.raises(Refusal, match="does not fit this lens") as refusal:
        run_halo(f"{tmp_path}/map.npy {MAP_OPTIONS} --out {tmp_path}/run")
    position = [float(value) for value in re.findall(r"[xy] = (\S+)″", str(refusal.value))]
    assert_allclose(position, [satellite.x0 - LENS.x0, satellite.y0 - LENS.y0], atol=0.1)
    assert not list(tmp_path.glob("run/_build/cache/fit/*"))


@pytest.mark.real_data
def test_real_map_with_a_compact_companion_is_refused(real_data, tmp_path):
    with pytest.raises(Refusal, match="does not fit this lens"):
        run_halo(f"{real_data}/tng/kappa_maps.npz --index 3 {MAP_OPTIONS} --out {tmp_path}")


def test_summary_identifies_the_input_and_the_version(finished_run):
    _, directory, _ = finished_run
    summary = read_summary(directory)
    assert summary["input"] == "satellite.npy"
    assert summary["input_sha256"] == hash_file(Path("satellite.npy"))
    assert summary["version"] == __version__


def test_every_output_is_documented(finished_run):
    _, directory, _ = finished_run
    summary = read_summary(directory)
    lenses = summary["projections"]["map"]
    written = {*flatten_keys(summary | {"projections": None}), *lenses, *read_table(directory)[0]}
    for lens in lenses.values():
        written.update(flatten_keys(lens | {"failed_fit": None}))
    for path in directory.iterdir():
        written.add(re.sub(r"(?<=mock_)\w+", "PROJECTION_KIND", path.name))
    with fits.open(directory / "mock_map_halo.fits") as hdus:
        written.update(hdu.name for hdu in hdus[1:])
    first_cells = re.findall(r"(?m)^\|([^|]*)\|", OUTPUTS_PAGE.read_text())
    documented = set(re.findall(r"`([^`]+)`", "".join(first_cells)))
    assert written - documented == set()


def test_interrupted_run_resumes_without_refitting(finished_run, tmp_path):
    arguments, original, _ = finished_run
    directory = shutil.copytree(original, tmp_path / "run")
    fit_times = {path: path.stat().st_mtime_ns for path in directory.glob("_build/cache/fit/*")}
    # The state after a kill before the last task.
    for path in [next(directory.glob("_build/cache/bias/*")), *directory.glob("*.*")]:
        path.unlink()
    run_halo(f"{arguments} --out {directory}", is_screened=False)
    assert read_summary(directory) == read_summary(original)
    assert len(fit_times) == 2
    assert {path: path.stat().st_mtime_ns for path in fit_times} == fit_times


@pytest.mark.parametrize("changed_option", ["--core 0", "--z-source 2", "--index 1"])
def test_run_with_other_settings_is_not_overwritten(finished_run, changed_option):
    arguments, directory, _ = finished_run
    with pytest.raises(Refusal, match="summary.json exists"):
        run_halo(f"{arguments} {changed_option} --out {directory}")


def test_input_is_not_overwritten(tmp_path):
    fits.writeto(tmp_path / "mock_map_halo.fits", KAPPA)
    with pytest.raises(Refusal, match="mock_map_halo.fits exists"):
        run_halo(f"{tmp_path}/mock_map_halo.fits {MAP_OPTIONS} --out {tmp_path}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"absent.npz {MAP_OPTIONS}", "no file absent.npz"),
        ("maps.npz --z-source 1", "needs --pixel-scale and --z-lens"),
        (f"maps.npz {MAP_OPTIONS}", "--index must .* from 0 to 3"),
        (f"maps.npz {MAP_OPTIONS} --index -1", "--index must .* from 0 to 3"),
        (f"maps.npz {MAP_OPTIONS} --index 1", "does not lens"),
        (f"maps.npz {MAP_OPTIONS} --index 2", "check the units"),
        (f"maps.npz {MAP_OPTIONS} --index 3", "NaN"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --pixel-scale 0.02", "Einstein radius is 0.17″"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --pixel-scale 0.7", "Einstein radius is 5.9"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --pixel-scale nan", "must be positive"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --centre 200 3", "not inside the map"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --z-lens 2", "lens redshift < source redshift"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --z-lens 1.49", "too close behind"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --particle-mass -1", "--particle-mass must .* got -1"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --smoothing 1", "--smoothing 1 needs --particle-mass"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --instrument roman", "--instrument must be one of"),
        (f"maps.npz {MAP_OPTIONS} --index 0 --mock-pixel-scale 1", "--mock-pixel-scale must be in"),
        (f"maps.fits.gz {MAP_OPTIONS}", r"1 \(GAMMA1\), 2 \(KAPPA\)"),
        (f"maps.fits.gz[psi] {MAP_OPTIONS}", r"1 \(GAMMA1\), 2 \(KAPPA\)"),
        (f"large.fits {MAP_OPTIONS} --index 1", "the limit is 8192×8192"),
        (f"large.npy {MAP_OPTIONS}", "the limit is 8192×8192"),
        (f"large.npz {MAP_OPTIONS}", "the limit is 8192×8192"),
        (f"notes.txt {MAP_OPTIONS}", "not a readable"),
        (f"subcritical.hdf5 {MAP_OPTIONS}", "read as a cutout"),
        ("subcritical.hdf5 --z-source 1 --axes xw", "--axes must be one of x, y, z; got 'w'"),
        ("subcritical.hdf5 --z-source 1", "does not lens"),
        ("redshift_zero.hdf5 --z-source 1", "--z-lens"),
        ("box.hdf5 --z-source 1", "the limit is 200,000,000"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(tmp_path, arguments, message):
    with pytest.raises(Refusal, match=message):
        run_halo(f"{arguments} --out {tmp_path}")
    assert not list(tmp_path.glob("*.*"))


@pytest.mark.parametrize("index", ["kappa", 2, "2"])
def test_extension_is_selected_by_name_or_number(index):
    mass_map = ConvergenceFile(Path("maps.fits.gz"), 0.07, index).read_map()
    assert_allclose(mass_map.kappa, KAPPA, rtol=1e-6)
    scene, _ = create_scene(CONFIG, kappa_map=f"maps.fits.gz[{index}]", pixel_scale=0.07)
    assert_allclose(scene.deflector.read_map().kappa, KAPPA, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "scale"),
    [((101, 101), 0.08), ((100, 100), 0.08), ((90, 121), 0.08), ((900, 1201), 0.009)],
)
def test_off_centre_gaussian_matches_its_closed_form(tmp_path, shape, scale):
    """α = 2κσ² (1 − exp(−r²/2σ²)) / r. The last map is wide enough to be binned and nested."""
    x, y = make_pixel_grid(shape, scale)
    np.save(tmp_path / "map.npy", 2 * np.exp(-((x - 0.61) ** 2 + (y + 0.33) ** 2) / (2 * 0.6**2)))
    file = ConvergenceFile(tmp_path / "map.npy", scale)
    mass_map = file.read_map()
    peak = complex(0.61 + mass_map.x0, -0.33 + mass_map.y0)
    assert abs(peak) < scale / 2
    if scale < 0.02:  # nested maps are centred on the nearest pixel
        nearest_pixel = complex(x.flat[abs(x - 0.61).argmin()], y.flat[abs(y + 0.33).argmin()])
        peak = complex(0.61, -0.33) - nearest_pixel
    z = np.geomspace(0.2, 8, 40) * np.exp(1j * np.arange(40))
    expected = 4 * 0.6**2 * -np.expm1(-(abs(z - peak) ** 2) / 0.72) / np.conj(z - peak)
    actual = file.build_lens().deflection(z.real, z.imag)
    assert_allclose(actual, [expected.real, expected.imag], atol=1e-3)


def test_default_centre_is_the_main_galaxy_and_not_the_highest_pixel(tmp_path):
    kappa = KAPPA.copy()
    kappa[70, 12] = 10 * kappa.max()
    np.save(tmp_path / "map.npy", kappa)
    default = ConvergenceFile(tmp_path / "map.npy", 0.07).read_map()
    assert_allclose([default.x0, default.y0], [-0.4, 0.2], atol=0.02)
    explicit = ConvergenceFile(tmp_path / "map.npy", 0.07, centre=(12, 70)).read_map()
    assert explicit.convergence(0, 0) == pytest.approx(kappa.max())


def test_truncated_map_has_a_twin(tmp_path):
    x, y = make_pixel_grid(KAPPA.shape, 0.07)
    np.save(tmp_path / "masked.npy", KAPPA * (np.hypot(x - 0.4, y + 0.2) < 2))
    np.save(tmp_path / "cropped.npy", KAPPA[:, :68])
    for name in "masked.npy", "cropped.npy":
        twin = MapTwin(ConvergenceFile(tmp_path / name, 0.07)).build_lens()
        assert circular_einstein_radius(twin) == pytest.approx(0.6, rel=0.03)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_map_noise_twin_has_poisson_variance(smoothing):
    """The variance is κ m / A, where A is a pixel's area, or 4πσ² for a Gaussian."""
    file = ConvergenceFile(Path("maps.npz"), 0.07, index=0)
    mass = 1e-5
    noise = MapTwin(file, mass, smoothing).build_lens().parts[-1].kappa
    kappa = MapTwin(file).build_lens().convergence(*make_pixel_grid(noise.shape, 0.07))
    area = 4 * np.pi * smoothing**2 if smoothing else 0.07**2
    assert np.mean(noise**2 / kappa) == pytest.approx(mass / area, rel=0.2 if smoothing else 0.05)


def test_source_is_moved_only_if_it_would_have_one_image():
    def count_images(scene):
        lens = scene.deflector.build_lens()
        radius = circular_einstein_radius(lens)
        position = scene._draw_position(lens, radius, scene.max_source_offset)
        return len(find_images(lens, *position, 4).without_central())

    cusped = Scene("your halo, y", RandomPowerLaw(2, core=0.0))
    cored = Scene("your halo, y", RandomPowerLaw(2, core=2.0))
    assert cusped.ensure_multiple_images(cusped.deflector.build_lens()) is cusped
    assert count_images(cored) == 1
    assert count_images(cored.ensure_multiple_images(cored.deflector.build_lens())) > 1


def test_redshift_zero_snapshot_is_moved_at_its_physical_size():
    scene, _ = create_scene(CONFIG, cutout="redshift_zero.hdf5", z_source=1.0, z_lens=0.4)
    geometry = HaloStudy({"z": scene}, CONFIG).geometry
    assert (geometry.z_lens, geometry.z_source, geometry.cosmology.Om0) == (0.4, 1.0, 0.3089)
    particles = Cutout(Path("redshift_zero.hdf5"), z_source=1.0, z_lens=0.4).load_particles()
    assert particles.redshift == 0.4
    assert particles.positions.std() == pytest.approx(5 / 0.6774, rel=0.03)


def test_fraction_task_includes_the_redshifts():
    scene, _ = create_scene(CONFIG)
    fit = FitConfig(scene, CONFIG.blind_budget)
    assert (
        make_fraction_task(fit, Geometry(GEOMETRY.z_lens, 0.6)).key == make_fraction_task(fit).key
    )
    task = make_fraction_task(fit, Geometry(0.5, 1.5))
    assert task.key != make_fraction_task(fit).key
    expected = Geometry(0.5, 1.5).critical_density
    assert task.settings.geometry.critical_density == pytest.approx(expected)


@pytest.mark.real_data
def test_real_maps_of_tng_galaxies(real_data):
    """The highest pixel of the last map belongs to a satellite, whose ring is too small to fit."""
    path = real_data / "tng/kappa_maps.npz"
    lenses = [ConvergenceFile(path, 0.07, index).build_lens() for index in range(3)]
    assert_allclose(list(map(circular_einstein_radius, lenses)), [1.10, 0.63, 0.86], atol=0.02)
    assert abs(ConvergenceFile(path, 0.07, index=3).read_map().x0) < 0.3
    with pytest.raises(Refusal, match="Einstein radius is 0.2"):
        run_halo(f"{path} {MAP_OPTIONS} --index 3 --centre 30 65 --out satellite")
