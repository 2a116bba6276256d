import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose
from scipy import ndimage
from typer.testing import CliRunner

from lensutils import InputError, cli, read_lens_image
from lensutils.imaging.observation import make_pixel_grid
from lensutils.studies.image.inspection import format_inspection, inspect_file

X, Y = make_pixel_grid((90, 110), 0.05)
LIGHT = 40 * np.exp(-np.hypot(X - 0.1, 1.3 * Y) / 0.3)
SIGMA = np.sqrt(0.01 + LIGHT / 200)
IMAGE = np.random.default_rng(0).normal(LIGHT, SIGMA)
ROTATION = np.radians(37)
CD = (
    0.05
    / 3600
    * np.array([[-np.cos(ROTATION), np.sin(ROTATION)], [np.sin(ROTATION), np.cos(ROTATION)]])
)


def make_star(size=15, oversampling=1, x0=0.0):
    x, y = make_pixel_grid((size * oversampling,) * 2, 1 / oversampling)
    return np.exp(-((x - x0) ** 2 + y**2) / (2 * 1.5**2))


def make_header(matrix=CD, form="CD"):
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 30.0, "CRVAL2": 50.0}
    if form == "PC":
        cards |= {"CDELT1": -1e-5, "CDELT2": 1e-5}
        matrix = matrix / [[-1e-5], [1e-5]]
    return fits.Header(
        cards | {f"{form}{i + 1}_{j + 1}": value for (i, j), value in np.ndenumerate(matrix)}
    )


@pytest.fixture
def write_fits(tmp_path):
    def write_file(name="lens.fits", cards=None, **changes):
        arrays = {"SCI": IMAGE, "ERR": SIGMA, "PSF": make_star()} | changes
        hdus = [fits.PrimaryHDU()]
        for key, data in arrays.items():
            if data is not None:
                hdus.append(fits.ImageHDU(data, make_header() if cards is None else cards))
                hdus[-1].header["EXTNAME"] = key.removesuffix("2")
                hdus[-1].header["EXTVER"] = 1 + key.endswith("2")
        fits.HDUList(hdus).writeto(tmp_path / name, overwrite=True)
        return tmp_path / name

    return write_file


EQUIVALENT_FORMS = {
    "float32": ({"SCI": IMAGE.astype(">f4")}, {}),
    "lower case": ({"SCI": None, "ERR": None, "sci": IMAGE, "err": SIGMA}, {}),
    "gzip": ({"name": "lens.fits.gz"}, {}),
    "CDELT and PC": ({"cards": make_header(form="PC")}, {}),
    "no WCS": ({"cards": fits.Header()}, {"pixel_scale": 0.05}),
    "singleton axis": ({"SCI": IMAGE[None]}, {}),
    "PSF of 25": ({"PSF": 25 * make_star()}, {}),
    "even PSF": ({"PSF": make_star(16)}, {}),
    "PSF off centre": ({"PSF": make_star(17, x0=0.4)}, {}),
    "oversampled PSF": ({"PSF": make_star(15, 4)}, {"psf_oversampling": 4}),
    "variance": ({"ERR": SIGMA**2}, {"noise_kind": "variance"}),
    "named inverse variance": ({"ERR": None, "IVAR": SIGMA**-2}, {}),
    "weights": ({"ERR": None, "WHT": SIGMA**-2}, {"noise_kind": "inverse-variance"}),
    "second chip": (
        {"SCI": 0 * X, "ERR": 9 * SIGMA, "SCI2": IMAGE, "ERR2": SIGMA},
        {"extension": 4},
    ),
}


@pytest.mark.parametrize("form", EQUIVALENT_FORMS)
def test_equivalent_files_give_the_same_observation(write_fits, form):
    file_changes, read_options = EQUIVALENT_FORMS[form]
    actual = read_lens_image(write_fits(**file_changes), **read_options).observation(11)
    assert_allclose(actual.image, IMAGE, rtol=1e-6)
    assert_allclose(actual.sigma, SIGMA, rtol=1e-6)
    assert actual.pixel_scale == pytest.approx(0.05)
    margin = (len(actual.psf) - 9) // 2
    expected = make_star(9) / make_star().sum()
    assert_allclose(
        actual.psf[margin:-margin, margin:-margin], expected, atol=0.03 * expected.max()
    )
    x, _ = make_pixel_grid(actual.psf.shape, 1.0)
    assert_allclose([(actual.psf * x).sum(), (actual.psf * x**2).sum()], [0, 1.5**2], atol=0.02)


def test_separate_files_replace_the_extensions(write_fits, tmp_path):
    fits.writeto(tmp_path / "psf.fits", make_star(15, 3), fits.Header({"OVERSAMP": 3}))
    np.save(tmp_path / "noise.npy", SIGMA)
    np.save(tmp_path / "mask.npy", X < 2)
    files = {name: next(tmp_path.glob(f"{name}.*")) for name in ("psf", "noise", "mask")}
    report = inspect_file(write_fits(ERR=50 * SIGMA), **files)
    assert report["psf"]["oversampling"] == 3 and report["masked_pixels"] == (X >= 2).sum()
    assert report["blank_sky"]["scatter_over_sigma"] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("matrix", [CD, CD * [-1, 1], CD[:, ::-1]])
def test_position_angles_match_astropy(write_fits, matrix):
    start, end = WCS(make_header(matrix)).pixel_to_world([0, np.cos(0.6)], [0, np.sin(0.6)])
    actual = read_lens_image(write_fits(cards=make_header(matrix))).position_angle(0.6)
    assert actual == pytest.approx(start.position_angle(end).degree % 180, abs=0.01)


def test_orientation_bad_pixels_and_psf_are_reported(write_fits):
    image = IMAGE.copy()
    image[3, 4] = np.nan
    sigma = SIGMA.copy()
    sigma[10, :4] = np.nan, 0, -1, np.inf
    report = inspect_file(
        write_fits(SCI=image, ERR=sigma, PSF=0.9 * make_star(x0=0.4) / make_star().sum())
    )
    assert (report["bad_pixels"], report["mirrored"], report["notes"]) == (5, False, [])
    assert report["north"] == pytest.approx(-37, abs=1e-3)
    assert_allclose([report["psf"]["sum"], *report["psf"]["centroid"]], [0.9, 0.4, 0], atol=1e-3)
    assert inspect_file(write_fits(cards=make_header(CD * [-1, 1])))["mirrored"]
    assert format_inspection(report)["pixel scale"] == "0.05 arcsec"


def test_correlated_noise_is_measured(write_fits):
    """Sums of 2×2 white pixels share half of their terms with each neighbour."""
    noise = 2 * ndimage.uniform_filter(
        np.random.default_rng(1).normal(size=X.shape), 2, mode="wrap"
    )
    report = inspect_file(write_fits(SCI=LIGHT + SIGMA * noise))
    assert report["blank_sky"]["neighbour_correlation"] == pytest.approx(0.5, abs=0.06)
    assert report["blank_sky"]["scatter_over_sigma"] == pytest.approx(1, abs=0.08)
    assert "correlated" in report["notes"][0]


def test_missing_inputs_are_named(write_fits):
    image_only = write_fits(
        cards=fits.Header({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}), ERR=None, PSF=None
    )
    assert len(inspect_file(image_only)["notes"]) == 3
    with pytest.raises(InputError, match="`pixel_scale`.*`noise`.*`psf`"):
        read_lens_image(image_only).observation()
    output = CliRunner().invoke(cli.app, ["inspect", str(image_only)]).output
    assert all(f"or {option})" in output for option in ("--pixel-scale", "--noise", "--psf"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"SCI2": IMAGE}, r"`extension`: 1 \(SCI\), 4 \(SCI\)"),
        ({"ERR": SIGMA.T}, r"`noise` has \(110, 90\)"),
        ({"ERR": SIGMA**-2}, "Blank sky scatters by 0.001.*\n.*`noise_kind`"),
        ({"ERR": SIGMA**2}, "Blank sky scatters by"),
        ({"SCI": np.zeros((2001, 50), np.uint8)}, "limit is 2000"),
        ({"SCI": np.stack([IMAGE, IMAGE])}, "`band`: 0, 1"),
        ({"SCI": np.nan * IMAGE}, "too little blank sky"),
        ({"cards": make_header(CD * [1, 1.1])}, "squares"),
        ({"SCI": None, "ERR": None, "PSF": None}, "no image"),
    ],
)
def test_an_ambiguous_or_invalid_file_names_its_cause(write_fits, changes, message):
    with pytest.raises(InputError, match=message):
        read_lens_image(write_fits(**changes))


@pytest.mark.parametrize("byte_count", [100, 20_000])
def test_a_truncated_file_is_rejected(write_fits, byte_count):
    file = write_fits()
    file.write_bytes(file.read_bytes()[:byte_count])
    with pytest.raises(InputError, match="truncated"):
        read_lens_image(file)


@pytest.mark.real_data
def test_a_slacs_cutout_is_read(real_data):
    actual = read_lens_image(real_data / "slacs" / "J0029-0055.fits")
    assert actual.observation().pixel_scale == pytest.approx(0.05, rel=0.01)
