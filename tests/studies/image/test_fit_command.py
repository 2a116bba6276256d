"""`lensutils fit`, on mocks that are rendered more finely than it models them."""

import hashlib
import json
import re
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from astropy import constants, units
from astropy.coordinates import SkyCoord
from astropy.cosmology import FlatLambdaCDM
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from coolest.api.composable_models import ComposableLensModel
from coolest.api.util import get_coolest_object
from lenstronomy.LensModel.lens_model import LensModel
from lenstronomy.Util.coolest_interface import create_lenstronomy_from_coolest
from numpy.testing import assert_allclose
from scipy import ndimage

from lensutils import (
    Geometry,
    InputError,
    PowerLaw,
    __version__,
    cli,
    fit_image,
    read_lens_image,
)
from lensutils.imaging.observation import make_pixel_grid
from lensutils.mocks import clumpy_galaxy, observe, simulate_raw_cutout
from lensutils.modelling.real_lens import degeneracies
from lensutils.modelling.real_lens import fit as fit_module
from lensutils.modelling.real_lens.outputs import FILE_NAMES
from lensutils.modelling.real_lens.source_properties import measure_lensed_flux
from lensutils.physics import EnziPopulation, Sersic
from lensutils.studies.lens_report import DETECTION_WARNING, format_summary

OUTPUTS_PAGE = Path(__file__).parents[3] / "book" / "outputs.md"
ROTATION = np.radians(37)
CD = (0.04 / 3600) * np.array(
    [[-np.cos(ROTATION), np.sin(ROTATION)], [np.sin(ROTATION), np.cos(ROTATION)]]
)
fit_quickly = partial(fit_image, effort=fit_module.FAST)


def write_fits(path, image, sigma, psf, matrix=CD):
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 30.0, "CRVAL2": 50.0}
    cards["BUNIT"] = "electron"
    cards |= {f"CD{i + 1}_{j + 1}": value for (i, j), value in np.ndenumerate(matrix)}
    for name, array in ("SCI", image), ("ERR", sigma), ("PSF", psf):
        fits.append(path, array, fits.Header(cards | {"EXTNAME": name}))
    return path


def run_fit(image, output_directory, *options, fits_made=None):
    """Return the command's error message, or 0. The `ImageFit` is appended to `fits_made`."""
    arguments = ["lensutils", "fit", str(image), "--out", str(output_directory), *map(str, options)]
    fits_made = [] if fits_made is None else fits_made

    def record_fit(observation, **keywords):
        fits_made.append(fit_quickly(observation, **keywords))
        return fits_made[-1]

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(fit_module, "fit_image", record_fit)
        patch.setattr(sys, "argv", arguments)
        cli.main()
    return exit_info.value.code


def read_summary(output_directory):
    return json.loads((output_directory / "summary.json").read_bytes())


def is_consistent(interval, truth, max_pull=3.5):
    return abs(interval["median"] - truth) < max_pull * (interval["high"] - interval["low"]) / 2


def read_documented_names(heading):
    """Return the names in the first table column under one heading of the page."""
    section = OUTPUTS_PAGE.read_text().split(f"# {heading}\n")[1].split("\n## ")[0]
    first_cells = re.findall(r"^\|([^|]*)\|", section, re.MULTILINE)
    return set(re.findall(r"`([^`]+)`", " ".join(first_cells)))


def collect_key_paths(value, prefix=""):
    """Yield the dotted path of every leaf of a JSON value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from collect_key_paths(item, f"{prefix}{key}.")
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for item in value:
            yield from collect_key_paths(item, prefix)
    else:
        yield prefix.removesuffix(".")


def find_undocumented_keys(summary):
    documented = read_documented_names("summary.json")
    # The page describes the keys of an interval, and those of a refit with a core, only once.
    parents = read_documented_names("samples.csv")
    parents |= {"not_excluded.core", "not_excluded.cores_tried"}
    parents |= {"magnification", "source_flux", "source_size", "source_size_kpc"}
    valid = documented | parents | {f"{parent}.{key}" for parent in parents for key in documented}
    return set(collect_key_paths(summary)) - valid


@pytest.fixture(scope="module")
def mock():
    return simulate_raw_cutout(np.random.default_rng(1001), 15, drizzled=True)


@pytest.fixture(scope="module")
def main_run(mock, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fit")
    observation = mock.observation
    file = write_fits(
        directory / "lens.fits", observation.image, observation.sigma, observation.psf
    )
    (directory / "z.csv").write_text("name,z_lens,z_source\nlens,0.25,0.9\n")
    fits_made = []
    options = "--redshifts", directory / "z.csv"
    assert run_fit(file, directory / "out", *options, fits_made=fits_made) == 0
    return directory / "out", *fits_made


@pytest.fixture
def output_directory(main_run):
    return main_run[0]


@pytest.fixture
def fit(main_run):
    return main_run[1]


def test_summary_is_consistent_with_the_truth(mock, output_directory):
    summary = read_summary(output_directory)
    for name in "einstein_radius", "slope", "axis_ratio", "x0", "y0":
        assert is_consistent(summary[name], getattr(mock.mass, name)), name
    assert summary["einstein_radius"]["high"] - summary["einstein_radius"]["low"] < 0.03
    assert summary["reduced_chi2"] == pytest.approx(1, abs=0.15)
    assert summary["flags"] == []
    assert summary["noise"]["neighbour_correlation"] == pytest.approx(0.33, abs=0.06)
    samples = np.genfromtxt(output_directory / "samples.csv", delimiter=",", names=True)
    assert np.median(samples["slope"]) == pytest.approx(summary["slope"]["median"])


def test_summary_records_the_version_and_the_input(output_directory):
    summary = read_summary(output_directory)
    content = (output_directory.parent / "lens.fits").read_bytes()
    assert summary["version"] == __version__
    assert summary["input"] == "lens.fits"
    assert summary["input_sha256"] == hashlib.sha256(content).hexdigest()


def test_every_file_key_column_and_plane_is_documented(output_directory):
    file_names = {path.name for path in output_directory.iterdir()}
    assert file_names | {"f_sub.png"} == read_documented_names("Outputs of `fit`")
    assert find_undocumented_keys(read_summary(output_directory)) == set()
    samples = np.genfromtxt(output_directory / "samples.csv", delimiter=",", names=True)
    assert set(samples.dtype.names) <= read_documented_names("samples.csv")
    for name in "model.fits", "source.fits":
        with fits.open(output_directory / name) as hdus:
            assert {hdu.name for hdu in hdus} == read_documented_names(name)
    metadata = json.loads((output_directory / "coolest.json").read_bytes())["meta"]
    assert {f"meta.{key}" for key in metadata} <= read_documented_names("COOLEST files")


def test_an_undocumented_key_is_detected():
    summary = {"new": 1, "slope": {"median": 2, "mean": 2}, "noise": {"low": 0}}
    assert find_undocumented_keys(summary) == {"new", "slope.mean", "noise.low"}


def test_model_is_aligned_with_the_input_pixels(mock, output_directory):
    observation = mock.observation
    with fits.open(output_directory / "model.fits") as hdus:
        mask = hdus["MASK"].data > 0
        residuals = (observation.image - hdus["PRIMARY"].data) / observation.sigma
        assert np.std(residuals[mask]) == pytest.approx(1, abs=0.1)
        assert np.corrcoef(hdus["ARCS"].data[mask], mock.arcs[mask])[0, 1] > 0.98
        assert_allclose(WCS(hdus["PRIMARY"].header).pixel_scale_matrix, CD)


def test_einstein_mass_and_sizes_follow_from_the_distances(output_directory):
    """M = c² θ² D_l D_s / (4 G D_ls), with astropy's distances."""
    summary = read_summary(output_directory)
    cosmology = FlatLambdaCDM(H0=70.4, Om0=0.2726)
    d_l, d_s = cosmology.angular_diameter_distance([0.25, 0.9])
    d_ls = d_s - d_l * 1.25 / 1.9  # comoving distances subtract in a flat universe
    for key in "median", "low", "high":
        radius, size = (
            np.radians(summary[name][key] / 3600) for name in ("einstein_radius", "source_size")
        )
        mass = constants.c**2 * radius**2 * d_l * d_s / (4 * constants.G * d_ls)
        assert summary["einstein_mass"][key] == pytest.approx(mass.to_value("Msun"), rel=1e-5)
        assert summary["einstein_radius_kpc"][key] == pytest.approx(radius * d_l.to_value("kpc"))
        assert summary["source_size_kpc"][key] == pytest.approx(size * d_s.to_value("kpc"))


def test_lensed_flux_has_the_closed_form_of_an_isothermal_sphere():
    """A point source is magnified by 2θ/β, whose mean over a centred Gaussian is √(2π) θ/σ."""
    sigma = 0.12
    source = Sersic(3.0, sigma * np.sqrt(2 * np.log(2)), index=0.5)
    actual = measure_lensed_flux(PowerLaw.from_einstein_radius(1.1), source, radius=2.0)
    assert actual == pytest.approx(3.0 * np.sqrt(2 * np.pi) * 1.1 / sigma, rel=2e-3)


def test_save_writes_the_files_of_the_command(fit, output_directory, tmp_path):
    lens_image = read_lens_image(output_directory.parent / "lens.fits")
    fit.save(tmp_path, lens_image, Geometry(0.25, 0.9))
    assert {path.name for path in tmp_path.iterdir()} == {*FILE_NAMES, "summary.json"}
    for name in "samples.csv", "model.fits", "coolest.json":
        assert (tmp_path / name).read_bytes() == (output_directory / name).read_bytes()
    fit.save(str(tmp_path))
    assert read_summary(tmp_path)["x0"] == read_summary(output_directory)["x0"]
    with pytest.raises(InputError, match="Choose another `directory`"):
        fit.save(output_directory)
    with pytest.raises(InputError, match="`name` must be one of .*einstein_radius.*magnification"):
        fit.interval("theta_E")


def test_source_panel_is_framed_on_the_source(fit):
    axes = fit.plot().axes[-1]
    (image,) = axes.images
    assert (*axes.get_xlim(), *axes.get_ylim()) == pytest.approx(image.get_extent())
    is_bright = image.get_array() > 0.1 * image.get_array().max()
    assert is_bright.sum() == is_bright[1:-1, 1:-1].sum()
    assert is_bright.mean() > 0.1


def render_coolest(directory):
    """Return the arcs that the `coolest` package draws."""
    model = get_coolest_object(str(directory / "coolest"), verbose=False)
    selections = {"entity_selection": [2]}, {"entity_selection": [0, 1]}
    rendered, _ = ComposableLensModel(model, str(directory), *selections).model_image(2)
    return rendered


def test_coolest_renderer_reproduces_the_arcs(fit, output_directory):
    assert_allclose(render_coolest(output_directory), fit.arcs, atol=0.04 * fit.arcs.max())


def test_coolest_origin_is_the_sky_position_of_the_central_pixel(fit, output_directory):
    document = json.loads((output_directory / "coolest.json").read_bytes())
    wcs = WCS(fits.getheader(output_directory.parent / "lens.fits"))
    expected = wcs.pixel_to_world(*fit.window.centre_pixel[::-1])
    origin = document["coordinates_origin"]
    assert SkyCoord(origin["ra"], origin["dec"]).separation(expected).arcsec < 1e-3
    assert document["meta"]["image_units"] == "electron"


def load_lenstronomy(directory):
    """Return the names and the arguments of the profiles that lenstronomy reads."""
    loaded = create_lenstronomy_from_coolest(str(directory / "coolest_mass"))
    return loaded["kwargs_model"]["lens_model_list"], loaded["kwargs_result"]["kwargs_lens"]


def assert_equal_deflections(names, arguments, lens):
    """lenstronomy's x runs east, which is opposite to COOLEST's."""
    x, y = np.random.default_rng(0).uniform(-2, 2, (2, 50))
    alpha_east, alpha_y = LensModel(names).alpha(-x, y, arguments)
    assert_allclose((-alpha_east, alpha_y), lens.deflection(x, y), atol=1e-4)


def test_lenstronomy_reads_the_same_deflections(fit, output_directory):
    assert_equal_deflections(*load_lenstronomy(output_directory), fit.lens)


def test_multipoles_a_deflector_and_priors_reach_every_output(true_lens, tmp_path):
    rng = np.random.default_rng(0)
    lens = true_lens + PowerLaw.from_einstein_radius(0.15, x0=1.3, y0=-0.9)
    observation = observe(lens, clumpy_galaxy(rng).shifted(-0.06, 0.1), rng, side=81).observation
    file = write_fits(tmp_path / "a.fits", observation.image, observation.sigma, observation.psf)
    options = "--no-lens-light --multipoles --deflector 72.5 17.5 --prior slope 2.05 0.002"
    options += " --prior cos3 -0.002 0.0001 --subhaloes --z-lens 0.2 --z-source 0.6"
    fits_made = []
    assert run_fit(file, tmp_path / "out", *options.split(), fits_made=fits_made) == 0
    summary = read_summary(tmp_path / "out")
    truths = {"deflector_einstein_radius": 0.15, "cos4": 0, "psf_width": 1, "cos3": -0.002}
    for name, truth in truths.items():
        assert is_consistent(summary[name], truth), name
    assert summary["slope"]["high"] - summary["slope"]["low"] < 0.005
    assert find_undocumented_keys(summary) == set()
    (fit,) = fits_made
    assert np.corrcoef(render_coolest(tmp_path / "out").ravel(), fit.arcs.ravel())[0, 1] > 0.99
    power_law, shear, _, deflector = fit.lens.parts
    assert_equal_deflections(*load_lenstronomy(tmp_path / "out"), power_law + shear + deflector)


def test_a_batch_fits_in_other_processes_and_survives_bad_files(output_directory, tmp_path):
    """The lens's directory is that of a single fit, which the batch takes as finished."""
    shutil.copytree(output_directory, tmp_path / "out" / "lens")
    (tmp_path / "text.fits").write_text("not FITS")
    noise = np.random.default_rng(0).normal(size=(40, 40))
    write_fits(tmp_path / "noise.fits", noise, np.ones_like(noise), np.ones((3, 3)), 5 * CD)
    options = tmp_path / "text.fits", tmp_path / "noise.fits", "--workers", 1
    options += "--redshifts", output_directory.parent / "z.csv"
    assert run_fit(output_directory.parent / "lens.fits", tmp_path / "out", *options) == 0
    table = Table.read(tmp_path / "out" / "catalogue.ecsv")
    assert list(table["status"]) == ["fitted", "failed", "not lensed"]
    expected = read_summary(output_directory)["einstein_mass"]["high"] * units.Msun
    assert table["einstein_mass_high"].quantity[0] == expected
    documented = read_documented_names("catalogue.ecsv") | read_documented_names("summary.json")
    documented |= read_documented_names("samples.csv")
    assert {re.sub("_(low|high)$", "", name) for name in table.colnames} <= documented


def test_a_core_is_a_flag_only_if_it_moves_the_einstein_radius():
    coreless = degeneracies.CoredFit(0.0, 0.0, 1.2, 2.0, 1.0, 1.0)

    def count_messages(**changes):
        cored_fits = [coreless, replace(coreless, core=0.1, **changes)]
        return list(map(len, degeneracies.check_core_preference(cored_fits)))

    assert count_messages(log_posterior=1, einstein_radius=1.3) == [0, 0]
    assert count_messages(log_posterior=9, einstein_radius=1.21) == [0, 1]
    assert count_messages(log_posterior=9, einstein_radius=1.3) == [1, 0]


def test_no_core_is_said_to_fit_unless_one_does(output_directory):
    summary = read_summary(output_directory)
    coreless, smallest, *_ = summary["not_excluded"]["cores_tried"]
    for tried, expected in ([coreless], "not tried"), ([coreless, smallest], "fits worse"):
        summary["not_excluded"] |= {"core": coreless, "cores_tried": tried}
        lines = format_summary(summary)
        assert lines["A core"].startswith(expected) and "A core fits as well" not in lines


def test_a_mirrored_copy_with_defects_gives_the_same_lens(mock, output_directory, tmp_path):
    observation = mock.observation
    image = np.array(observation.image[6:, ::-1], ">f4")
    image[40, 30:40] = np.nan
    image[55, 90] += 1e5
    variance = np.array(observation.sigma[6:, ::-1] ** 2, ">f4")
    variance[70, 80] = -1
    variance[50, 50] = 1e-6
    file = write_fits(
        tmp_path / "lens.fits",
        image=1e-18 * image,
        sigma=1e-36 * variance.astype(float),
        psf=25 * observation.psf[:, ::-1],
        matrix=CD * [-1, 1],
    )
    assert run_fit(file, tmp_path / "out", "--noise-kind", "variance") == 0
    actual = read_summary(tmp_path / "out")
    expected = read_summary(output_directory)
    for name in "einstein_radius", "slope", "axis_ratio", "position_angle":
        assert is_consistent(actual[name], expected[name]["median"], max_pull=1), name
    assert [actual["pixels"][name] for name in ("bad", "sigma_raised", "hot")] == [11, 1, 1]


def test_existing_results_and_inputs_are_not_overwritten(output_directory, tmp_path):
    expected = read_summary(output_directory)
    file = output_directory.parent / "lens.fits"
    assert "Choose another --out" in run_fit(file, output_directory, "--seed", "1")
    assert read_summary(output_directory) == expected
    (tmp_path / "model.fits").write_bytes(file.read_bytes())
    assert "Choose another --out" in run_fit(tmp_path / "model.fits", tmp_path)
    assert "Cannot write" in run_fit(file, file / "inside")
    assert "--z-lens" in run_fit(file, tmp_path / "new", "--subhaloes")
    assert "--pixel-scale must be" in run_fit(file, tmp_path / "new", "--pixel-scale", "0")


def test_a_galaxy_with_neighbours_is_not_reported_as_a_lens(tmp_path):
    observation = simulate_raw_cutout(np.random.default_rng(3), 0, neighbour_count=2).observation
    file = write_fits(tmp_path / "a.fits", observation.image, observation.sigma, observation.psf)
    message = run_fit(file, tmp_path / "out")
    summary = read_summary(tmp_path / "out")
    assert "No multiple images" in message and "No multiple images" in summary["flags"][0]
    assert summary["einstein_radius"] is None
    assert summary["input"] == "a.fits"
    assert find_undocumented_keys(summary) == set()


def test_an_injected_core_is_not_excluded_without_lens_light_or_centre():
    rng = np.random.default_rng(2)
    shape = {"slope": 2.3, "axis_ratio": 0.75, "angle": 0.6, "x0": 0.3, "y0": -0.2}
    lens = PowerLaw.from_einstein_radius(0.85, core=0.17, **shape)
    observation = observe(lens, clumpy_galaxy(rng).shifted(0.42, -0.15), rng, side=80).observation
    fit = fit_quickly(observation, lens_light=False)
    radius, _, _ = fit.interval("einstein_radius")
    assert radius == pytest.approx(0.85, rel=0.03)
    cored_fits = degeneracies.fit_cored_lenses(fit)
    largest = degeneracies.select_largest_core(cored_fits)
    assert largest.core == pytest.approx(0.17, rel=0.35)  # adjacent cores differ by a factor of 1.5
    assert largest is not cored_fits[-1]


def assert_source_is_recovered(summary, lens, source, lensed_flux, max_size_deficit=0.0):
    """The true values are sums over a grid of 0.01″; `source` has unit flux."""
    x, y = make_pixel_grid((400, 400), 0.01)
    magnification = source.brightness(*lens.trace(x, y)).sum() * 0.01**2
    brightness = source.brightness(x, y).ravel()
    x, y = (axis.ravel() - np.average(axis.ravel(), weights=brightness) for axis in (x, y))
    size = np.quantile(np.hypot(x, y), 0.5, weights=brightness, method="inverted_cdf")
    truths = magnification, lensed_flux / magnification, size
    for name, truth in zip(("magnification", "source_flux", "source_size"), truths):
        assert summary[name]["median"] == pytest.approx(truth, rel=0.15), name
        deficit = max_size_deficit if name == "source_size" else 0
        nearest = np.clip(summary[name]["median"], (1 - deficit) * truth, truth)
        assert is_consistent(summary[name], nearest), name


@pytest.mark.parametrize("f_sub", [0, 0.05])
def test_subhaloes_are_detected_in_correlated_noise_only_if_present(f_sub, true_lens, tmp_path):
    rng = np.random.default_rng(0)
    source = clumpy_galaxy(rng).shifted(0.06, -0.03)
    lens = true_lens
    if f_sub:
        lens += EnziPopulation(Geometry(0.2, 0.6), 3.2).draw(f_sub, rng)
    mock = observe(lens, source, rng, side=80, peak_signal_to_noise=60, oversampling=2)
    sigma = mock.observation.sigma
    kernel = np.outer([0.17, 0.97, 0.17], [0.17, 0.97, 0.17])
    image = mock.noise_free + sigma * ndimage.convolve(rng.standard_normal(sigma.shape), kernel)
    file = write_fits(tmp_path / "lens.fits", image, sigma, mock.observation.psf)
    options = "--no-lens-light --subhaloes --z-lens 0.2 --z-source 0.6"
    assert run_fit(file, tmp_path / "out", *options.split()) == 0
    summary = read_summary(tmp_path / "out")
    assert (summary["f_sub"]["status"] == "detection") == bool(f_sub)
    assert (DETECTION_WARNING in summary["flags"]) == bool(f_sub)
    assert (tmp_path / "out" / "f_sub.png").exists()
    if not f_sub:
        # On this bright mock the size is 3.5% low, which its interval omits, as outputs.md says.
        lensed_flux = mock.noise_free.sum()
        assert_source_is_recovered(summary, lens, source, lensed_flux, max_size_deficit=0.04)
    assert len(summary["f_sub"]["grid"]) == len(summary["f_sub"]["log_likelihood"])
    assert any("correlated" in flag for flag in summary["flags"])
    assert find_undocumented_keys(summary) == set()
