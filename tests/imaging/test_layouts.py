"""One scene, written as each archive writes it, is read as the same observation."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.nddata import CCDData, InverseVariance, StdDevUncertainty
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import erf
from typer.testing import CliRunner

from lensutils import InputError, cli, read_lens_image
from lensutils.core.settings import hash_settings
from lensutils.imaging import make_pixel_grid, read_image, read_psf
from lensutils.imaging.files import to_key_input
from lensutils.studies.image.inspection import format_inspection, inspect_file

GAIN = 40.0
SKY_SIGMA = 0.7


def make_gaussian(size, sigma):
    return np.exp(-(np.hypot(*make_pixel_grid((size, size), 1 / sigma)) ** 2) / 2)


def integrate_gaussian(size, sigma):
    """Return the closed-form integral of a unit Gaussian over each pixel."""
    profile = np.diff(erf((np.arange(size + 1) - size / 2) / sigma / np.sqrt(2))) / 2
    return np.outer(profile, profile)


def make_wcs(scale=0.06, rotation=0.5, **cards):
    cos = scale / 3600 * np.cos(rotation)
    sin = scale / 3600 * np.sin(rotation)
    position = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 40.0, "CRVAL2": -20.0}
    matrix = {"CD1_1": -cos, "CD1_2": sin, "CD2_1": sin, "CD2_2": cos}
    return position | {"CRPIX1": 30.0, "CRPIX2": 35.0} | matrix | cards


def draw_scene(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(64, 80, 2))
    x, y = make_pixel_grid(shape, 1.0)
    light = rng.uniform(40, 90) * np.exp(-np.hypot(x - 1, 1.3 * y) / 3)
    sigma = np.sqrt(SKY_SIGMA**2 + light / GAIN)
    scale = rng.uniform(0.03, 0.2)
    psf_width = rng.uniform(0.9, 1.5)
    return SimpleNamespace(
        image=rng.normal(light, sigma),
        sigma=sigma,
        psf=integrate_gaussian(15, psf_width),
        psf_width=psf_width,
        bad=rng.random(shape) < 0.01,
        detected=light > 2,
        scale=scale,
        wcs=make_wcs(scale, rng.uniform(0, 6)),
    )


def write_hdus(path, *extensions, primary=None, hdu_type=fits.ImageHDU):
    """Write (name, array) or (name, array, cards) after an empty primary HDU."""
    hdus = [fits.PrimaryHDU(header=fits.Header(primary or {}))]
    for name, array, *cards in extensions:
        hdus.append(hdu_type(array, fits.Header(*cards), name=name))
    fits.HDUList(hdus).writeto(path, overwrite=True)
    return path


def corrupt_pixels(scene, value=500.0):
    return np.where(scene.bad, value, scene.image)


def write_hst(path, scene):
    other_chip = [("SCI", -scene.image), ("ERR", 9 * scene.sigma), ("DQ", 0 * scene.bad + 4)]
    chip = [("SCI", corrupt_pixels(scene)), ("ERR", scene.sigma), ("DQ", 4096 * scene.bad)]
    extensions = [
        (name, array, scene.wcs | {"EXTVER": version})
        for version, planes in enumerate((other_chip, chip), start=1)
        for name, array in planes
    ]
    write_hdus(path, *extensions, ("PSF", scene.psf), primary={"TELESCOP": "HST"})
    return f"{path}[sci, 2]", {}


def write_drizzled(path, scene):
    weights = ("WHT", np.where(scene.bad, 0, scene.sigma**-2))
    context = ("CTX", np.ones((2, *scene.bad.shape), "i4"))
    write_hdus(
        path, ("SCI", corrupt_pixels(scene), scene.wcs), weights, context, ("PSF", scene.psf)
    )
    return path, {}


def write_jwst(path, scene):
    quality = (scene.bad + 4 * scene.detected + 2**31 * scene.detected).astype("u4")
    others = [(name, 5 * scene.sigma) for name in ("WHT", "VAR_POISSON", "VAR_RNOISE", "AREA")]
    extensions = ("SCI", corrupt_pixels(scene), scene.wcs), ("ERR", scene.sigma), ("DQ", quality)
    write_hdus(path, *extensions, *others, primary={"TELESCOP": "JWST"})
    optics = make_gaussian(60, 4 * scene.psf_width), {"PIXELSCL": scene.scale / 4, "OVERSAMP": 4}
    detector = make_gaussian(15, 1), {"PIXELSCL": 2 * scene.scale}  # other pixels than the image's
    psf = write_hdus(path.with_name("psf.fits"), ("OVERSAMP", *optics), ("DET_SAMP", *detector))
    return path, {"psf": psf}


def write_euclid(path, scene):
    rms = np.where(scene.bad, 1e16, scene.sigma)
    infrared = ("NIR_J_BGSUB", 3 * scene.image), ("NIR_J_PSF", scene.psf**2), ("NIR_J_RMS", 3 * rms)
    flags = ("VIS_FLAG", 2**24 * scene.detected)
    visible = ("VIS_FLUX", scene.image, scene.wcs), ("VIS_PSF", scene.psf), ("VIS_RMS", rms), flags
    return write_hdus(path, *infrared, *visible), {"band": "vis"}


def write_hsc(path, scene):
    bits = {"MP_BAD": 0, "MP_CR": 3, "HIERARCH MP_DETECTED": 5, "HIERARCH MP_INEXACT_PSF": 15}
    mask = (8 * scene.bad + (32 + 2**15) * scene.detected).astype("i2")
    extensions = [
        (None, corrupt_pixels(scene).astype("f4"), scene.wcs | {"EXTTYPE": "IMAGE"}),
        (None, mask, bits | {"EXTTYPE": "MASK"}),
        (None, (scene.sigma**2).astype("f4"), {"EXTTYPE": "VARIANCE"}),
    ]

    def compress(array, header, name):
        return fits.CompImageHDU(array, header, compression_type="GZIP_2", quantize_level=0)

    fits.writeto(path.with_name("psf.fits"), scene.psf)
    return write_hdus(path, *extensions, hdu_type=compress), {"psf": path.with_name("psf.fits")}


def write_rubin(path, scene):
    mask = ("MASK", 2 * scene.bad + scene.detected, {"MSKN0000": "DETECTED", "MSKN0001": "SAT"})
    image = ("IMAGE", corrupt_pixels(scene), scene.wcs)
    write_hdus(path, image, mask, ("VARIANCE", scene.sigma**2), ("PSF", scene.psf))
    fits.append(path, np.zeros(3, [("id", "i4")]))
    return path, {}


def write_legacy_psfs(path, scene):
    kernels = [(None, scene.psf**power, {"BAND": band}) for band, power in (("g", 2), ("r", 1))]
    return write_hdus(path.with_name("psf.fits"), *kernels)


def write_legacy_cube(path, scene):
    cards = scene.wcs | {"BANDS": "gr", "BAND0": "g", "BAND1": "r"}
    saturated_in_g_or_galaxy = (4 + 4096) * scene.detected
    arrays = {
        "IMAGE": np.stack([2 * scene.image, corrupt_pixels(scene)]),
        "INVVAR": np.stack([scene.sigma, scene.sigma**-2]),
        "MASKBITS": 8 * scene.bad + saturated_in_g_or_galaxy,
    }
    for name, array in arrays.items():
        fits.append(path, array, fits.Header(cards | {"IMAGETYP": name}))
    return path, {"band": "r", "psf": write_legacy_psfs(path, scene)}


def write_legacy_subimages(path, scene):
    extensions = [
        (None, factor * array, scene.wcs | {"BAND": band, "IMAGETYP": name})
        for band, factor in (("g", 2), ("r", 1))
        for name, array in (("image", corrupt_pixels(scene, np.nan)), ("invvar", scene.sigma**-2))
    ]
    return write_hdus(path, *extensions), {"band": "r", "psf": write_legacy_psfs(path, scene)}


def write_astrocut(path, scene):
    extensions = [
        ("CUTOUT", factor * array, scene.wcs | {"O_EXT_NM": name, "ORIG_FLE": origin})
        for name, array in (("SCI", corrupt_pixels(scene, np.nan)), ("ERR", scene.sigma))
        for origin, factor in (("a.fits", 2), ("b.fits", 1))
    ]
    return write_hdus(path, *extensions, ("PSF", scene.psf)), {"extension": 2}


def write_ccd_data(path, scene, uncertainty=None):
    uncertainty = uncertainty or StdDevUncertainty(scene.sigma)
    options = {"wcs": WCS(scene.wcs), "mask": scene.bad, "psf": scene.psf, "unit": "electron"}
    CCDData(corrupt_pixels(scene), uncertainty=uncertainty, **options).write(path)
    return path, {}


def write_ccd_data_weights(path, scene):
    return write_ccd_data(path, scene, InverseVariance(scene.sigma**-2))


def write_named_extensions(path, scene):
    arrays = {"A": corrupt_pixels(scene, -9999), "B": scene.sigma, "C": scene.psf}
    write_hdus(path, *((name, array, scene.wcs) for name, array in arrays.items()))
    return f"{path}[A]", {"noise": f"{path}[2]", "psf": f"{path}[c]"}


def write_repeated_file(path, scene):
    extensions = ("ERR", scene.sigma), ("VAR", scene.sigma**2), ("PSF", scene.psf)
    image = ("SCI", corrupt_pixels(scene))
    write_hdus(path, image, *extensions, ("MASK", 1 * scene.bad), primary=scene.wcs)
    return path, {"noise": path, "psf": path, "mask": path}


def write_separate_arrays(path, scene):
    fits.writeto(path, corrupt_pixels(scene), fits.Header({"PIXSCALE": scene.scale}))
    archive = path.with_suffix(".npz")
    np.savez(archive, psf=scene.psf, noise_map=scene.sigma, good=~scene.bad)
    return path, {"noise": archive, "psf": archive, "mask": f"{archive}[good]"}


LAYOUTS = [value for name, value in list(globals().items()) if name.startswith("write_")]
LAYOUTS = [layout for layout in LAYOUTS if layout not in (write_hdus, write_legacy_psfs)]
SCENE = draw_scene(0)


@pytest.fixture
def write_scene(tmp_path):
    def write_file(name="lens.fits", cards=None, **changes):
        arrays = {"SCI": SCENE.image, "ERR": SCENE.sigma, "PSF": SCENE.psf} | changes
        header = make_wcs() | (cards or {})
        extensions = [
            (key, array, header if key == "SCI" else {})
            for key, array in arrays.items()
            if array is not None
        ]
        return write_hdus(tmp_path / name, *extensions)

    return write_file


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("write_layout", LAYOUTS)
def test_every_layout_gives_the_same_observation(tmp_path, write_layout, seed):
    scene = draw_scene(seed)
    path, options = write_layout(tmp_path / "lens.fits", scene)
    actual = read_lens_image(path, **options).observation(11)
    assert_array_equal(actual.mask, ~scene.bad)
    assert_allclose(actual.image[actual.mask], scene.image[actual.mask], rtol=1e-6)
    assert_allclose(actual.sigma[actual.mask], scene.sigma[actual.mask], rtol=1e-6)
    assert actual.pixel_scale == pytest.approx(scene.scale)
    margin = (len(actual.psf) - 9) // 2
    assert_allclose(actual.psf[margin:-margin, margin:-margin], scene.psf[3:-3, 3:-3], atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"RMS": 2 * SCENE.sigma}, {}, r"`noise`.*lens.fits\[EXT\]: 2 \(ERR\), 4 \(RMS\)"),
        ({"KERNEL": SCENE.psf}, {}, r"`psf`.*3 \(PSF\), 4 \(KERNEL\)"),
        ({}, {"mask": "lens.fits"}, r"no extension that is named as the `mask`"),
        ({"ERR": None, "PSF": None}, {"psf": "lens.fits"}, "no extension that is named as"),
        ({}, {"psf": "lens.fits[SCI]"}, "science image itself"),
        ({}, {"noise": "lens.fits[WHT]"}, r"no image in extension WHT; it has 1 \(SCI\), 2"),
        ({"SCI": None, "G": SCENE.image, "R": SCENE.image}, {}, "`band`: G, R"),
        ({"cards": {"FILTER": "F814W"}}, {"band": "g"}, "`band` must be one of F814W"),
        ({"MASK": 1 * (SCENE.image > 1.5)}, {}, "the used pixels or the bad ones"),
        ({"DQ": np.ones(SCENE.bad.shape, "i2")}, {}, "flags 100% of the pixels"),
        ({"ERR": 50 * SCENE.sigma}, {}, "`noise_kind` to relative"),
        ({"SCI": 6 * SCENE.image, "ERR": (6 * SCENE.sigma) ** 2}, {}, "`noise_kind=variance`"),
    ],
)
def test_ambiguous_input_is_refused_with_its_remedy(write_scene, changes, options, message):
    path = write_scene(**changes)
    files = {key: path.parent / value for key, value in options.items() if key != "band"}
    with pytest.raises(InputError, match=message):
        read_lens_image(path, **options | files)


def test_another_bands_psf_is_not_used(write_scene):
    path = write_scene(SCI=None, PSF=None, VIS_FLUX=SCENE.image, NIR_Y_PSF=SCENE.psf)
    assert read_lens_image(path).psf is None


@pytest.mark.parametrize("argument", ["path", "noise", "psf", "mask"])
def test_oversized_input_is_refused_from_its_header(write_scene, tmp_path, argument):
    """The file has no data, so reading any would report it as truncated."""
    cards = {"SIMPLE": True, "BITPIX": -64, "NAXIS": 2, "NAXIS1": 30_000, "NAXIS2": 30_000}
    fits.Header(cards).tofile(tmp_path / "huge.fits")
    with pytest.raises(InputError, match="30000×30000 pixels; the limit is 2000"):
        read_lens_image(**{"path": write_scene(), argument: tmp_path / "huge.fits"})


@pytest.mark.parametrize("name", ["a.fits", "a.npy", "a.npz"])
def test_read_image_limits_the_size_of_every_format(tmp_path, name):
    save = {"a.fits": fits.writeto, "a.npy": np.save, "a.npz": np.savez}[name]
    save(tmp_path / name, SCENE.image)
    with pytest.raises(InputError, match="limit is 50×50"):
        read_image(tmp_path / name, max_size=50)


def test_extension_enters_the_key_only_if_it_is_given(write_scene):
    path = write_scene()
    keys = [hash_settings(to_key_input(f"{path}{suffix}")) for suffix in ("", "[1]", "[ERR]")]
    assert keys[0] == hash_settings(path) and len(set(keys)) == 3
    assert_array_equal(read_image(f"{path}[err]"), SCENE.sigma)


WIDTH = 1.1  # of the optical PSF, in pixels of 0.06″
PSF_FORMS = {
    "finer pixels": (integrate_gaussian(31, 2 * WIDTH), {"PIXELSCL": 0.03}),
    "fractional ratio": (integrate_gaussian(24, 1.5 * WIDTH), {"PIXSCL": 0.04}),
    "coarser pixels": (integrate_gaussian(13, 0.8 * WIDTH), {"PIXSCALE": 0.075}),
    "CDELT alone": (integrate_gaussian(31, 2 * WIDTH), {"CDELT2": 0.03 / 3600}),
    "WCS": (integrate_gaussian(45, 3 * WIDTH), make_wcs(0.02)),
    # An effective PSF includes the pixel, whose variance is 1/12.
    "effective": (make_gaussian(45, 3 * np.sqrt(WIDTH**2 + 1 / 12)), {"OVERSAMP": 3}),
    "effective, with the detector's scale": (
        make_gaussian(45, 3 * np.sqrt(WIDTH**2 + 1 / 12)),
        {"OVERSAMP": 3, "PIXSCALE": 0.06},
    ),
    "effective, of a finer detector": (
        make_gaussian(121, 8 * np.sqrt(WIDTH**2 + 1 / 48)),
        {"OVERSAMP": 4, "PIXELSCL": 0.0075},
    ),
    "optics": (make_gaussian(60, 4 * WIDTH), {"OVERSAMP": 2, "DET_SAMP": 4}),
}


@pytest.mark.parametrize("form", PSF_FORMS)
def test_psf_includes_the_pixel_exactly_once(write_scene, tmp_path, form):
    """Omitting the pixel's area, or including it twice, changes the peak by 6%."""
    psf = write_hdus(tmp_path / "psf.fits", ("PSF", *PSF_FORMS[form]))
    expected = integrate_gaussian(5, WIDTH)
    for kernel in (
        read_lens_image(write_scene(), psf=psf).observation().psf,
        read_psf(psf, pixel_scale=0.06).sample_kernel(),
    ):
        margin = (len(kernel) - 5) // 2
        assert_allclose(
            kernel[margin:-margin, margin:-margin], expected, atol=0.02 * expected.max()
        )


def test_stpsf_detector_extension_is_preferred(write_scene, tmp_path):
    names = "OVERSAMP", "DET_SAMP", "OVERDIST", "DET_DIST"
    extensions = [(name, make_gaussian(15, 1 + index)) for index, name in enumerate(names)]
    actual = read_lens_image(write_scene(), psf=write_hdus(tmp_path / "psf.fits", *extensions))
    assert_array_equal(actual.psf, make_gaussian(15, 4))


def test_stsci_library_needs_no_index(write_scene, tmp_path):
    """Its 56 planes identify WFC3/UVIS, whose pixels are 0.04″."""
    cube = np.array([make_gaussian(101, 6 * np.sqrt(WIDTH**2 + 1 / 27))] * 56, "f4")
    cube[:20, 0] = -0.6
    fits.writeto(tmp_path / "psf.fits", cube, fits.Header({"NXPSFS": 7}))
    actual = read_lens_image(write_scene(), psf=tmp_path / "psf.fits").observation().psf
    assert actual.max() == pytest.approx(integrate_gaussian(1, WIDTH).item(), rel=0.01)


def test_unnamed_weights_near_one_are_not_taken_as_sigma(write_scene, tmp_path):
    np.save(tmp_path / "noise.npy", (1.4 * SCENE.sigma) ** -2)
    with pytest.raises(InputError, match="as weights do"):
        read_lens_image(write_scene(SCI=1.4 * SCENE.image), noise=tmp_path / "noise.npy")


def test_inverse_variance_selects_the_weights(write_scene):
    path = write_scene(WHT=(1.2 * SCENE.sigma) ** -2)
    assert_allclose(read_lens_image(path).sigma, SCENE.sigma)
    assert_allclose(read_lens_image(path, noise_kind="inverse-variance").sigma, 1.2 * SCENE.sigma)


@pytest.mark.parametrize(
    ("changes", "noise_kind"),
    [
        ({"ERR": 4 * SCENE.sigma}, None),
        ({"ERR": 500 * SCENE.sigma}, "relative"),
        ({"ERR": None, "WHT": 900 * SCENE.sigma**-2}, None),
    ],
)
def test_noise_map_is_rescaled_to_the_sky(write_scene, changes, noise_kind):
    actual = read_lens_image(write_scene(**changes), noise_kind=noise_kind)
    assert_allclose(actual.sigma, SCENE.sigma, rtol=0.05)
    assert "multiplied" in actual.notes[0]


@pytest.mark.parametrize(
    "cards",
    [
        {"GAIN": GAIN},
        {"BUNIT": "ELECTRONS/S", "EXPTIME": GAIN, "CCDGAIN": 2.0},
        {"BUNIT": "adu s-1", "EXPTIME": GAIN / 4, "GAIN": 4.0},
        {"BUNIT": "counts", "EXPTIME": 900.0, "GAIN": GAIN},
    ],
)
def test_missing_poisson_noise_is_added_once(write_scene, cards):
    weights = np.full(SCENE.bad.shape, SKY_SIGMA**-2)
    actual = read_lens_image(write_scene(cards=cards, ERR=None, WHT=weights))
    assert_allclose(actual.sigma, SCENE.sigma, rtol=0.08)
    assert_array_equal(read_lens_image(write_scene(cards=cards)).sigma, SCENE.sigma)


@pytest.mark.parametrize("cards", [{}, {"BUNIT": "nanomaggy", "EXPTIME": 90.0}])
def test_missing_poisson_noise_is_reported_without_a_gain(write_scene, cards):
    weights = np.full(SCENE.bad.shape, SKY_SIGMA**-2)
    actual = read_lens_image(write_scene(cards=cards, ERR=None, IVAR=weights))
    assert_allclose(actual.sigma, SKY_SIGMA)
    assert "Poisson" in actual.notes[0]


@pytest.mark.parametrize("fill_value", [-9999.0, 0.0, 7.5])
@pytest.mark.parametrize("sky_level", [0.0, 2.0, -3.0, 300.0])
def test_padding_is_masked_and_the_sky_subtracted(write_scene, fill_value, sky_level):
    widths = (1, 30), (0, 12)
    image = np.pad(SCENE.image + sky_level, widths, constant_values=fill_value)
    sigma = np.pad(SCENE.sigma, widths, constant_values=1)
    actual = read_lens_image(write_scene(SCI=image, ERR=sigma)).image
    assert_allclose(actual, np.pad(SCENE.image, widths, constant_values=np.nan), atol=0.05)


def test_a_galaxys_wings_and_integer_noise_are_kept(write_scene):
    radius = np.hypot(*make_pixel_grid(SCENE.bad.shape, 1.0))
    image = np.round(SCENE.image + 300 / (1 + radius)).astype("i2")
    assert_array_equal(read_lens_image(write_scene(SCI=image)).image, image)


@pytest.mark.parametrize(
    ("cards", "frame"),
    [
        ({"CRVAL2": -70.0, "CRPIX1": 40_000.0}, "icrs"),
        ({"CTYPE1": "GLON-TAN", "CTYPE2": "GLAT-TAN"}, "galactic"),
        ({"CTYPE1": "ELON-TAN", "CTYPE2": "ELAT-TAN"}, "barycentricmeanecliptic"),
        ({"RADESYS": "FK4", "EQUINOX": 1950.0, "CRVAL2": 80.0}, "fk4"),
    ],
)
def test_position_angle_is_equatorial_at_the_lens(write_scene, cards, frame):
    row, column = (np.array(SCENE.bad.shape) - 1) / 2
    world = WCS(make_wcs() | cards).all_pix2world([column] * 2, [row, row + 1], 0)
    start, end = SkyCoord(*world, unit="deg", frame=frame).icrs
    actual = read_lens_image(write_scene(cards=cards))
    expected = start.position_angle(end).degree % 180
    assert actual.position_angle(np.pi / 2) == pytest.approx(expected, abs=1e-3)
    assert_allclose(actual.sky_position(column, row), [start.ra.degree, start.dec.degree])


@pytest.mark.parametrize(
    "cards",
    [
        {"A_ORDER": 2, "B_ORDER": 2, "A_2_0": 1e-3, "B_0_2": -1e-3},
        {"CPDIS1": "Lookup", "DP1.EXTVER": 1, "D2IMDIS1": "Lookup", "D2IMEXT": "jref$a.fits"},
    ],
)
def test_stale_distortion_cards_are_dropped(write_scene, cards):
    path = write_scene(cards=cards)
    report = json.loads(CliRunner().invoke(cli.app, ["inspect", str(path), "--json"]).output)
    assert report["pixel_scale"] == pytest.approx(0.06)
    wcs = read_lens_image(path).wcs
    assert wcs["CTYPE1"] == "RA---TAN" and not set(cards) & set(wcs)


def test_inspect_reports_every_extension(tmp_path):
    path, _ = write_euclid(tmp_path / "a.fits", SCENE)
    output = CliRunner().invoke(cli.app, ["inspect", str(path), "--band", "VIS", "--json"]).output
    assert [row["use"] for row in json.loads(output)["extensions"]] == [
        "not used: it holds no image",
        *(
            f"not used: an unselected {role} extension of band NIR_J"
            for role in ("image", "psf", "sigma")
        ),
        *("the image", "the PSF", "the noise, as sigma", "flags, which mask 0 pixels"),
    ]
    assert format_inspection(inspect_file(f"{path}[4]"))["a.fits[5] VIS_PSF"] == "the PSF"


@pytest.mark.real_data
def test_real_euclid_and_jwst_files_are_read(real_data):
    path = real_data / "euclid/q1_102018665.fits"
    with pytest.raises(InputError, match="`band`: DES_G, DES_R, VIS,"):
        read_lens_image(path)
    for band in "VIS", "NIR_H":
        assert_array_equal(read_lens_image(path, band=band).psf, fits.getdata(path, f"{band}_PSF"))
    ring = real_data / "jwst_ring"
    actual = read_lens_image(ring / "data.fits", noise=ring / "noise_map.fits")
    corner = actual.image[:25, :25] / actual.sigma[:25, :25]
    assert corner.std() == pytest.approx(1, abs=0.2)


@pytest.mark.real_data
def test_clean_hst_cutouts_are_read_unchanged(real_data):
    for path in sorted((real_data / "dinos").glob("*.fits")):
        actual = read_lens_image(path)
        for name, array in ("SCI", actual.image), ("ERR", actual.sigma), ("PSF", actual.psf):
            assert_array_equal(array, fits.getdata(path, name))
