"""The logic of a batch, with a stub for the fit. test_fit_command.py has a batch of real fits."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose

from lensutils import InputError
from lensutils.modelling.real_lens.outputs import FILE_NAMES
from lensutils.modelling.substructure.likelihood import F_SUB_GRID, FractionLikelihood
from lensutils.studies.image import batch
from lensutils.studies.image.fit_job import FitJob, FitResult
from lensutils.studies.lens_report import describe_likelihood, format_likelihood

READ_OPTIONS = "extension", "noise", "noise_kind", "psf", "psf_oversampling", "pixel_scale", "mask"
TEMPLATE = FitJob(
    image=Path(),
    read_options=dict.fromkeys(READ_OPTIONS),
    model_options={},
    lens_light=True,
    centre=None,
    reach=4.0,
    subhaloes=False,
    z_lens=None,
    z_source=None,
    seed=0,
)
LOG_LIKELIHOOD = -30 * F_SUB_GRID  # falls by 3, so one lens sets no limit at 3σ, and two do


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Replace the fit by a stub that a file's text controls. This lists the texts that it read."""
    texts = []

    def fit_stub(job):
        texts.append(text := job.image.read_text())
        if text == "crash":
            return KeyError("first line\n`reach`")
        if text == "galaxy":
            summary = {"einstein_radius": None, "flags": ["no arcs"]}
            return FitResult(summary, {"fit.png": b""}, "no arcs")
        interval = {"median": float(text), "low": 0.0, "high": 9.0}
        summary = {"einstein_radius": interval, "deflector_einstein_radius": interval, "flags": []}
        summary["f_sub"] = describe_likelihood(FractionLikelihood(LOG_LIKELIHOOD))
        return FitResult(summary, dict.fromkeys(FILE_NAMES, b""))

    def map_stub(function, jobs, workers, scheduler):
        yield from reversed(list(enumerate(map(fit_stub, jobs))))

    monkeypatch.setattr(batch, "map_isolated", map_stub)
    monkeypatch.chdir(tmp_path)
    return texts


def run_files(contents, template=TEMPLATE):
    """Write each file whose content is not None, run the batch, and return its catalogue."""
    for name, text in contents.items():
        if text is not None:
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
    jobs = batch.make_jobs(template, list(map(Path, contents)), None)
    batch.run_batch(jobs, Path("out"), 1, None, lambda text: text.replace("`reach`", "--reach"))
    return Table.read("out/catalogue.ecsv")


def test_every_input_has_a_row_in_order_whatever_happens_to_it(calls):
    contents = {"a/x.fits": "1.1", "b/x.fits": "1.2", '#c, "d".fits': "crash", "e.fits": "galaxy"}
    table = run_files(contents | {"missing.fits": None})
    assert list(table["name"]) == ["a_x", "b_x", '#c, "d"', "e", "missing"]
    assert list(table["status"]) == ["fitted", "fitted", "failed", "not lensed", "failed"]
    assert table["einstein_radius"].tolist() == [1.1, 1.2, None, None, None]
    assert table["einstein_radius_low"].tolist() == [0, 0, None, None, None]
    assert table["deflector_einstein_radius_high"].unit == "arcsec"
    assert "KeyError" in table["message"][2] and "--reach" in table["message"][2]
    assert table["message"][4] == "There is no file missing.fits."


def test_a_summary_that_cannot_be_written_fails_only_its_input(calls):
    assert list(run_files({"a.fits": "1.1", "b.fits": "nan"})["status"]) == ["fitted", "failed"]


def test_a_rerun_repeats_only_failed_unfinished_and_new_inputs(calls):
    contents = {"a.fits": "1.1", "b.fits": "1.2", "c.fits": "crash", "d.fits": "galaxy"}
    run_files(contents)
    calls.clear()
    Path("out/b/model.fits").unlink()
    table = run_files(contents | {"e.fits": "1.3"})
    assert calls == ["1.2", "crash", "1.3"]
    assert table["einstein_radius"].tolist() == [1.1, 1.2, None, None, 1.3]


def test_other_results_are_refused_before_any_fit(calls):
    contents = {"a.fits": "1.1", "b.fits": "1.2"}
    run_files(contents)
    expected = Path("out/catalogue.ecsv").read_bytes()
    calls.clear()
    with pytest.raises(InputError, match="Choose another --out"):
        run_files({"new.fits": "1.0"} | contents, replace(TEMPLATE, seed=1))
    assert Path("out/catalogue.ecsv").read_bytes() == expected
    Path("out/catalogue.ecsv").write_text("the user's own")
    with pytest.raises(InputError, match="not from lensutils fit"):
        run_files({"new.fits": "1.0"} | contents)
    assert calls == []


def test_the_joint_likelihood_is_the_product(calls):
    table = run_files({"a.fits": "1.1", "b.fits": "1.2", "c.fits": "galaxy"})
    assert table["f_sub_status"][0] == "no constraint"
    assert table["f_sub_limit_95"].mask.all()
    joint = json.loads(Path("out/joint_f_sub.json").read_bytes())
    assert joint["lenses"] == ["a", "b"]
    assert joint["f_sub"]["status"] == "upper limit"
    assert_allclose(joint["f_sub"]["log_likelihood"], 2 * LOG_LIKELIHOOD)
    assert Path("out/joint_f_sub.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("log_likelihood", "expected"),
    [
        (0 * F_SUB_GRID, "no constraint"),
        (-500 * F_SUB_GRID, "upper limit: below 0.0039"),  # χ²(1) = 3.84 at 95%, over 2 × 500
        (245 * F_SUB_GRID, "detection at 7.0 sigma, which may not be subhaloes"),
    ],
)
def test_a_limit_is_printed_only_where_the_data_set_it(log_likelihood, expected):
    f_sub = describe_likelihood(FractionLikelihood(log_likelihood))
    assert format_likelihood(f_sub).startswith(expected)
    assert (f_sub["limit_95"] is not None) == ("below" in format_likelihood(f_sub))


def test_subdirectories_are_distinct_and_inside_the_output_directory():
    rng = np.random.default_rng(0)
    parents = ["", "a/", "b/", "c/a/", "A/"]
    files = ["x.fits", "X.fits", "x.fits.gz", "a_x.fits", "x.fits[2]", "x_2.fits", "...fits"]
    files += ["catalogue.ecsv.fits", ".fits"]
    for _ in range(100):
        images = [Path(rng.choice(parents) + rng.choice(files)) for _ in range(8)]
        named = batch.name_subdirectories(images)
        assert set(named.values()) == set(images)
        assert len({name.casefold() for name in named}) == len(set(images))
        assert not {"", ".", "..", "catalogue.ecsv"} & set(named)


def test_new_options_enter_the_key_only_when_given(tmp_path):
    (image := tmp_path / "lens.fits").write_text("lens")
    options = [{}, {"multipoles": True}, {"deflector": (3, 4)}, {"priors": {"slope": (2, 0.1)}}]
    options += [{"priors": {"slope": (2, 0.2)}}]
    jobs = [replace(TEMPLATE, image=image, model_options=given) for given in options]
    keys = [job.open_directory(tmp_path).key for job in jobs]
    assert keys[0] == "3f249ff40a7bbccd1a09"  # as release 8d35b60 computes it
    assert len(set(keys)) == len(keys)
