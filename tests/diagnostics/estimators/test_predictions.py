"""The files that `lensutils audit` reads, through the command."""

import json
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from lensutils import cli

RNG = np.random.default_rng(0)
SHIFT = np.repeat(["none", "PSF"], 40)
TRUTH = RNG.normal(size=80).round(4)
MEAN = (TRUTH + 0.3 * RNG.normal(size=80) + 0.4 * (SHIFT == "PSF")).round(4)
BIAS = (MEAN - TRUTH)[40:].mean()
GRID = np.linspace(-5, 5, 21)
ARRAYS = {"grid": GRID, "log_ratio": -(((GRID - MEAN[:, None]) / 0.3) ** 2) / 2}
LABELS = {"truth": TRUTH, "shift": SHIFT}
ROWS = [f"{s},{t},{m},0.3" for s, t, m in zip(SHIFT, TRUTH, MEAN)]
STANDARD_CSV = "\n".join(["shift,truth,mean,sigma", *ROWS])
DECIMAL_COMMA_CSV = STANDARD_CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def run_audit(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command and gives its output or its error message."""
    monkeypatch.chdir(tmp_path)

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["lensutils", "audit", *arguments.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        output = capsys.readouterr().out
        return exit_info.value.code or (json.loads(output) if "--json" in arguments else output)

    return run


def assert_expected_verdicts(report):
    assert [(name, entry["verdict"]) for name, entry in report.items()] == [
        ("none", "no bias found"),
        ("PSF", "biased"),
    ]
    assert report["PSF"]["bias"] == pytest.approx(BIAS, rel=1e-3)
    assert report["PSF"]["usable_lenses"] == pytest.approx((2 * 0.3 / BIAS) ** 2, rel=2e-3)


TABLE_VARIANTS = {
    "clean": STANDARD_CSV,
    "decimal commas": DECIMAL_COMMA_CSV,
    "excel": "\ufeffsep=;\r\n" + DECIMAL_COMMA_CSV.replace("\n", ";;\r\n") + "\r\n;;;\r\n",
    "quoted commas": '"' + DECIMAL_COMMA_CSV.replace(";", '","').replace("\n", '"\n"') + '"',
    "letter case": STANDARD_CSV.upper(),
    "title and gaps": "Our mean and sigma\n\n" + STANDARD_CSV.replace("\n", "\n\n,,,\n"),
    "tabs and minus signs": STANDARD_CSV.replace(",", "\t").replace("-", "−"),
    "savetxt": "# " + STANDARD_CSV.replace(",", "  "),
    "index column": "\n".join(f"{n}, {row}" for n, row in enumerate(STANDARD_CSV.splitlines())),
    "joined": "\n".join(
        ["shift,truth,mean,sigma", *ROWS[50:], "shift,truth,mean,sigma", *ROWS[:50]]
    ),
}


@pytest.mark.parametrize("text", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_a_table_is_read_as_spreadsheets_save_it(run_audit, text):
    Path("t.csv").write_bytes(text.encode())
    assert_expected_verdicts(run_audit("t.csv --prior -1 inf --json"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (STANDARD_CSV.replace(".", ","), "Decimal commas need semicolons"),
        (DECIMAL_COMMA_CSV + "\nnone;1.200;1,5;0,3", "decimals or thousands"),
        (STANDARD_CSV + "\n\nnone,1,#N/A,0.3", "Line 83 of t.csv: mean is '#N/A'"),
        (STANDARD_CSV + "\nnone,1,nan,0.3", "Line 82 of t.csv: the mean is not finite"),
        (STANDARD_CSV + "\nnone,1,1,0", "sigma is not positive"),
        (STANDARD_CSV + "\n,1,1,0.3", "no name"),
        (STANDARD_CSV + "\nnone,1", "has 2 cells"),
        (STANDARD_CSV + "\nrare,1,1,0.3", "'rare' has 1 lenses"),
        (STANDARD_CSV.replace("sigma", "error"), "no column named sigma"),
        (STANDARD_CSV.replace("truth", "mean"), "2 columns named mean"),
        (STANDARD_CSV.replace("truth", "real"), "no `truth`"),
        ("shift,truth,mean,sigma\n", "no rows"),
        ("", "no column named"),
        (STANDARD_CSV.encode("utf-16"), "CSV UTF-8"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_an_invalid_table_is_rejected_with_its_cause(run_audit, content, cause):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in run_audit("t.csv --prior 0 inf")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"grid": GRID[::-1], "log_ratio": ARRAYS["log_ratio"][:, ::-1].astype(">f4")},
        {"shift": SHIFT.astype(bytes), "truth": TRUTH[:, None]},
        {"log_ratio": np.where(ARRAYS["log_ratio"] < -60, -np.inf, ARRAYS["log_ratio"])},
    ],
)
def test_an_npz_is_read(run_audit, changes):
    np.savez("p.npz", **ARRAYS | LABELS | changes)
    assert_expected_verdicts(run_audit("p.npz --json"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"log_ratio": ARRAYS["log_ratio"].T}, "must be 80 × 21"),
        (
            {"log_ratio": ARRAYS["log_ratio"] * np.where(TRUTH[7] == TRUTH, np.nan, 1)[:, None]},
            "Lens 7",
        ),
        ({"truth": 100 * TRUTH}, "outside the grid"),
        ({"grid": GRID.round(-1)}, "distinct"),
        ({"shift": SHIFT.astype(object)}, "np.array(names, str)"),
        ({"shift": SHIFT[:7]}, "7 names"),
        ({"at_beta": -0.9, "beta": np.full(80, -1.2)}, "beta fixed to -1.2"),
    ],
)
def test_an_invalid_npz_is_rejected_with_its_cause(run_audit, changes, cause):
    np.savez("p.npz", **ARRAYS | LABELS | changes)
    assert cause in run_audit("p.npz")


@pytest.fixture
def split_files(run_audit):
    for n, rows in enumerate((slice(40), slice(40, None))):
        checksums = np.arange(80)[rows]
        np.savez(f"p{n}.npz", grid=GRID, log_ratio=ARRAYS["log_ratio"][rows], checksum=checksums)
        np.savez(f"t{n}.npz", f_sub=TRUTH[rows], shift=SHIFT[rows], checksum=checksums)
    Path("t.csv").write_text(STANDARD_CSV)
    with ZipFile("book.xlsx", "w") as workbook:
        workbook.writestr("[Content_Types].xml", "")


@pytest.mark.parametrize(
    "arguments",
    [
        "p0.npz p1.npz --truth t0.npz t1.npz",
        "p1.npz p0.npz --truth t1.npz --truth=t0.npz",
        "--truth t0.npz p0.npz p1.npz --truth t1.npz",
    ],
)
def test_truths_pair_with_predictions_in_order(run_audit, split_files, arguments):
    assert_expected_verdicts(run_audit(f"{arguments} --json"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("p0.npz p1.npz --truth t1.npz t0.npz", "of other images"),
        ("p0.npz p1.npz --truth t0.npz", "got 1 for 2"),
        ("p0.npz ./p0.npz --truth t0.npz t0.npz", "named twice"),
        ("p0.npz", "--truth"),
        ("p0.npz --truth", "needs a file"),
        ("t0.npz", "holds neither"),
        ("t.csv", "bounds as --uniform-prior, or a Gaussian's mean and sigma as --prior"),
        ("t.csv --prior 0 0", "positive sigma"),
        ("t.csv --uniform-prior 0.1 0.057", "low < high"),
        ("t.csv --uniform-prior 0 1", "outside --uniform-prior"),
        ("t.csv --uniform-prior -9 9 --prior 0 1", "not both"),
        ("t.csv --jsno", "no option --jsno"),
        ("book.xlsx", "Save it as CSV"),
        ("missing.csv", "no file missing.csv"),
        ("", "Name a file"),
        ("--real p0.npz", "both"),
        ("--real p0.npz --simulated t0.npz", "`summaries`"),
        ("t.csv --figure t.csv --force", ".png"),
    ],
)
def test_an_invalid_command_names_its_cause(run_audit, split_files, arguments, cause):
    assert cause in run_audit(arguments)


@pytest.mark.parametrize(
    "arrange",
    [np.asarray, np.transpose, lambda s: s.T[..., None].astype(np.float32), lambda s: s[:, :80].T],
    ids=["lenses first", "samples first", "sbi", "square"],
)
def test_samples_are_read_in_either_order_of_axes(run_audit, arrange):
    samples = np.random.default_rng(1).normal(MEAN[:, None], 0.3, (80, 2000))
    np.savez("p.npz", samples=arrange(samples), **LABELS)
    report = run_audit("p.npz --uniform-prior -9 9 --json")
    assert [entry["verdict"] for entry in report.values()] == ["no bias found", "biased"]
    assert report["PSF"]["bias"] == pytest.approx(BIAS, abs=0.03)


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (RNG.normal(size=(80, 80)), "which axis holds the lenses"),
        (np.sort(RNG.normal(size=(80, 80))), "which axis holds the lenses"),
        (RNG.normal(size=(100, 80, 2)), "several parameters"),
        (RNG.normal(size=(100, 79)), "one axis for the 80 lenses"),
        (RNG.normal(size=(80, 5)), "5 samples for each lens"),
        (np.ones((80, 100)), "do not vary"),
        (np.full((80, 80), np.nan), "not finite"),
    ],
)
def test_invalid_samples_are_rejected_with_their_cause(run_audit, samples, cause):
    np.savez("p.npz", samples=samples, **LABELS)
    assert cause in run_audit("p.npz --prior 0 1")


def test_oversized_files_are_refused_unread(run_audit):
    """The archive holds only a header, and the table is a sparse file."""
    with ZipFile("p.npz", "w") as archive, archive.open("log_ratio.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**5)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "take 800.00 GB" in run_audit("p.npz")
    with open("t.csv", "wb") as file:
        file.truncate(10**9)
    assert "has 1,000 MB" in run_audit("t.csv --prior 0 inf")


def test_the_figure_shows_names_as_text_and_replaces_nothing(run_audit):
    Path("t.csv").write_text(STANDARD_CSV.replace("PSF", r"$\oops_{$"))
    assert len(run_audit("t.csv --prior 0 inf --figure f.png --json")) == 2
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in run_audit("t.csv --prior 0 inf --figure f.png")


def test_summaries_run_the_alarm(run_audit):
    rng = np.random.default_rng(1)
    truth = rng.normal(size=2000)
    np.savez(
        "s.npz", summaries=rng.normal(size=(2000, 4)) + np.outer(truth, [1, 0, 0, 0]), truth=truth
    )
    for offset, fires in ([1.5, 0, 0, 0], False), ([0, 0, 1, 0], True):
        np.savez("r.npz", summaries=rng.normal(size=(50, 4)) + offset)
        assert run_audit("--simulated s.npz --real r.npz --json")["alarm"]["fires"] is fires
    np.savez("p.npz", **ARRAYS | LABELS)
    output = run_audit("p.npz --simulated s.npz --real r.npz")
    assert output.startswith("With no shift the estimator is informative") and "Summary 2" in output


def test_an_audit_loads_neither_jax_nor_numba():
    code = "import sys, lensutils.studies.estimators.plots; print(*sys.modules)"
    assert not {"jax", "numba"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
