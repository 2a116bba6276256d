import inspect
import json
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import truncnorm

from lensutils import audit, cli, predict
from lensutils.errors import InputError
from lensutils.mocks.surveys.distributions import Normal
from lensutils.mocks.surveys.lsst import Lsst
from lensutils.studies import exchange
from lensutils.studies.exchange import simulate
from lensutils.workflow.project import Project


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Provide a function that runs a command outside any project; it returns the error, or 0."""
    monkeypatch.chdir(tmp_path)

    def run_line(line):
        monkeypatch.setattr(exchange, "_simulated_checksums", set())  # as in a new process
        monkeypatch.setattr(sys, "argv", ["lensutils", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code

    return run_line


@pytest.mark.parametrize(
    ("kind", "name", "count", "shift"),
    [("nre", "f_sub", 600, "sersic_index"), ("snpe", "sigma_sub", 150, "blobs --amplitude 0.3")],
)
def test_stored_estimators_recover_the_truth_from_the_images_alone(
    run_command, capsys, kind, name, count, shift
):
    assert run_command(f"simulate {kind} --count {count} --seed 5 --out lenses.npz") == 0
    lenses = np.load("lenses.npz")
    np.savez("images.npz", images=lenses["images"].astype(">f8"))
    assert run_command(f"predict {kind} images.npz --out predictions.npz") == 0
    actual = np.load("predictions.npz")
    assert np.corrcoef(actual["mean"], lenses[name])[0, 1] > 0.45
    assert np.std((actual["mean"] - lenses[name]) / actual["sigma"]) == pytest.approx(1, abs=0.2)
    assert actual["log_ratio"].shape == (count, actual["grid"].size)

    run_command(f"simulate {kind} --count 60 --shift {shift} --out shifted.npz")
    run_command(f"predict {kind} shifted.npz --out shifted_predictions.npz")
    capsys.readouterr()
    assert (
        run_command(
            "audit shifted_predictions.npz predictions.npz --truth shifted.npz lenses.npz --json"
        )
        == 0
    )
    unshifted, shifted = json.loads(capsys.readouterr().out).values()
    assert unshifted["informative"] and unshifted["calibrated"]
    assert shifted["verdict"] == "biased"


def test_network_option_selects_the_posterior_estimator(run_command):
    """Each log ratio, times the prior N(0.002, 0.001), has the stated mean."""
    run_command("simulate snpe --count 8 --out lenses.npz")
    means = {}
    for option in ("", "--network residual", "--network pixels"):
        assert run_command(f"predict snpe lenses.npz {option} --out out.npz --force") == 0
        result = dict(np.load("out.npz"))
        means[option] = result["mean"]
        weights = np.exp(result["log_ratio"] - (1e3 * result["grid"] - 2) ** 2 / 2)
        assert np.abs(weights @ result["grid"] / weights.sum(axis=1) - result["mean"]).max() < 2e-5
        assert np.median(result["sigma"]) < 8.5e-4
    assert_array_equal(means[""], means["--network residual"])
    assert np.abs(means[""] - means["--network pixels"]).max() > 1e-4


def test_log_ratios_of_a_catalogue_peak_at_its_f_sub(run_command):
    run_command("simulate nre --fix f_sub 0.12 --count 300 --fix beta -1.1 --out lenses.npz")
    assert_allclose(np.load("lenses.npz")["beta"], -1.1)
    run_command("predict nre lenses.npz --fix beta -1.1 --out predictions.npz")
    actual = np.load("predictions.npz")
    assert actual["grid"][actual["log_ratio"].sum(axis=0).argmax()] == pytest.approx(
        0.12, abs=0.015
    )


def test_a_shift_passes_on_its_label_only_while_it_is_unedited(run_command):
    assert run_command("simulate nre --shift sky_flux_unsubtracted --count 3 --out lenses.npz") == 0
    lenses = dict(np.load("lenses.npz"))
    assert run_command("predict nre lenses.npz --out labelled.npz") == 0
    np.savez("bare.npz", images=lenses["images"])
    assert "--no-check-images" in run_command("predict nre bare.npz --out out.npz")
    assert run_command("predict nre bare.npz --no-check-images --out out.npz") == 0
    assert_array_equal(np.load("out.npz")["mean"], np.load("labelled.npz")["mean"])
    lenses["images"][2] /= 1.6
    np.savez("edited.npz", **lenses)
    assert "In image 2, the sky noise" in run_command("predict nre edited.npz --out edited_out.npz")


def test_python_predict_takes_bare_shifted_images_and_a_custom_simulator():
    fainter = replace(Lsst().at(0.05, -0.9), magnitude=Normal(23.6, 0.1)).simulate(500)["images"]
    assert predict("nre", fainter, Project())["mean"].shape == (500,)
    noisy = simulate("nre", 3, shift="more_noise")["images"]
    assert predict("nre", noisy, Project())["mean"].shape == (3,)
    with pytest.raises(InputError, match="check_images=False"):
        predict("nre", noisy + 1, Project())


def test_numpy_arguments_are_converted():
    actual = simulate("nre", np.int64(2), np.uint8(3), fixed={"beta": np.float32(-1)})
    assert_array_equal(actual["images"], simulate("nre", 2, 3, fixed={"beta": -1.0})["images"])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("count", 0),
        ("count", 20.5),
        ("count", True),
        ("count", "20"),
        ("seed", 0.5),
        ("seed", None),
        ("kind", ["nre"]),
        ("fixed", 0.05),
        ("amplitude", "half"),
        ("workers", 0),
        ("shift", None),
        ("shifts", 3),
        ("prior", 0.1),
        ("uniform_prior", ("a", "b")),
        ("estimator", "model.pt"),
    ],
)
def test_an_invalid_python_argument_is_named(name, value):
    for function, arguments in (simulate, {}), (audit, {"estimator": print}):
        if name in inspect.signature(function).parameters:
            with pytest.raises(InputError, match=f"`{name}`"):
                function(**arguments | {"kind": "nre", "count": 20, name: value})


def test_a_python_function_may_return_samples_in_sbi_order():
    """The estimator ignores the images, and measures the truth with a bias of 1σ under `shear`."""
    truth = simulate("nre", 60)["f_sub"]
    rng = np.random.default_rng(0)
    biases = iter([0, 0.002])

    def draw_samples(images):
        centre = rng.normal(truth + next(biases), 0.002)
        limits = (np.array([[0.001], [0.2]]) - centre) / 0.002
        return truncnorm.rvs(*limits, centre, 0.002, (200, len(images)), random_state=rng)[
            ..., None
        ]

    verdicts = audit(draw_samples, "nre", ["shear"], np.int64(60), uniform_prior=(0.001, 0.2))
    assert (verdicts["none"].verdict, verdicts["shear"].verdict) == ("no bias found", "biased")
    assert verdicts["shear"].bias == pytest.approx(0.002, abs=0.0008)


def test_workers_do_not_change_the_lenses():
    serial, parallel = (simulate("nre", 1100, shift="shear", workers=count) for count in (1, 2))
    assert {"joint_log_ratio", "joint_score"} < set(serial)
    for name, values in serial.items():
        assert_array_equal(values, parallel[name])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("simulate npe", "one of nre, snpe; got 'npe'"),
        ("simulate nre --shift blobs", "no shift 'blobs'"),
        ("simulate nre --fix sigma_sub 0.002", "f_sub and beta can"),
        ("simulate nre --fix beta -1.9", "[-1.5, -0.5], got -1.9"),
        ("simulate nre --fix beta steep", "a name and a number"),
        ("simulate nre --count 0", "--count must be from 1 to"),
        ("simulate snpe --count 100000000", "1 to"),
        ("simulate nre --galaxies hubble", "--galaxies requires the shift 'probes'"),
        ("simulate snpe --galaxies nowhere", "There is no nowhere"),
        ("predict nre", "Expected nre|snpe FILE"),
        ("predict nre missing.npz", "no file"),
        ("predict nre text.npz", "not an .npz"),
        ("predict nre other.npz", "named `images`"),
        ("predict snpe lenses.npz", "128×128"),
        ("predict nre lenses.npz --network pixels", "--network applies only to snpe"),
        ("predict snpe lenses.npz --network fits", "one of pixels, residual; got 'fits'"),
        ("predict nre rates.npz", "in electrons"),
        ("predict nre non_finite.npz", "Image 1 has pixels"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_no_file(run_command, tmp_path, line, cause):
    images = simulate("nre", 3)["images"]
    np.savez("lenses.npz", images=images)
    np.savez("other.npz", pixels=images)
    np.savez("rates.npz", images=images / 6900)
    images[1, 30, 30] = np.nan
    np.savez("non_finite.npz", images=images)
    (tmp_path / "text.npz").write_text("images")
    assert cause in run_command(f"{line} --out out.npz")
    assert not list(tmp_path.glob("out*"))


def test_overwriting_requires_force_and_never_replaces_the_input(run_command, tmp_path):
    assert run_command("simulate nre --count 2 --out lenses.npz") == 0
    before = (tmp_path / "lenses.npz").read_bytes()
    assert "--force" in run_command("simulate nre --count 3 --out lenses.npz")
    assert "overwrite" in run_command("predict nre lenses.npz --out ./lenses.npz --force")
    assert (tmp_path / "lenses.npz").read_bytes() == before
    assert run_command("simulate nre --count 3 --out lenses.npz --force") == 0
    assert len(np.load("lenses.npz")["images"]) == 3


def test_a_python_function_is_audited_on_the_simulator():
    """This estimator is linear in the log flux, which a fainter zero point lowers."""

    def estimate_from_flux(images):
        flux = np.log(images[:, 16:48, 16:48].sum(axis=(1, 2)))
        mean_fluxes.append(flux.mean())
        return 0.05 + 0.1 * (flux - mean_fluxes[0]), np.full(len(flux), 0.02)

    mean_fluxes = []
    verdicts = audit(
        estimate_from_flux,
        "nre",
        ["zero_point"],
        count=60,
        prior=(0, np.inf),
        fixed={"f_sub": 0.05},
    )
    assert (verdicts["none"].verdict, verdicts["zero_point"].verdict) == ("no bias found", "biased")
    assert verdicts["zero_point"].bias == pytest.approx(-0.1 * 0.2 * np.log(10) / 2.5, rel=0.05)
    with pytest.raises(InputError, match="must return"):
        audit(lambda images: images.sum(axis=(1, 2)), "nre", [], 10)
