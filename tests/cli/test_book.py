import json
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder

from lensutils import __version__
from lensutils.cli import replace_arguments
from lensutils.cli.options import parse_pairs

REPOSITORY = Path(__file__).parents[2]
BOOK = [
    file.relative_to(REPOSITORY).as_posix()
    for pattern in ("_*.yml", "book/**/*.*", "notebooks/[!.]*.*", "results/*/*.npz")
    for file in REPOSITORY.glob(pattern)
]


@pytest.fixture
def run_command(tmp_path):
    """Run the installed command outside any project."""
    command = Path(sys.executable).with_name("lensutils")
    return lambda *arguments: subprocess.run(
        [command, *arguments], cwd=tmp_path, capture_output=True, text=True
    )


def test_help_needs_no_heavy_library():
    code = "import sys, lensutils.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "typer" in modules and not {"numpy", "papermill", "sphinx"} & set(modules)


def test_new_writes_the_book_but_never_over_other_files(run_command, tmp_path):
    assert run_command("new", "copy").returncode == 0
    for name in BOOK:
        assert (tmp_path / "copy" / name).read_bytes() == (REPOSITORY / name).read_bytes()
    second_run = run_command("new", "copy")
    assert (second_run.returncode, second_run.stderr) == (
        1,
        "copy exists and is not an empty directory.\n",
    )


def test_wheel_carries_the_book(tmp_path):
    (wheel,) = WheelBuilder(str(REPOSITORY)).build(directory=str(tmp_path), versions=["standard"])
    assert {f"lensutils/_book/{name}" for name in BOOK} <= set(ZipFile(wheel).namelist())


def test_book_outside_a_project_says_how_to_make_one(run_command):
    process = run_command("book")
    assert process.returncode == 1
    assert "lensutils new" in process.stderr and process.stderr.count("\n") == 1


@pytest.mark.parametrize("arguments", [("-p", "core"), ("--frseh",)])
def test_run_refuses_an_option_it_cannot_read(run_command, arguments):
    process = run_command("run", "findings", *arguments)
    assert process.returncode == 1 and f"Cannot parse {arguments[0]};" in process.stderr


def test_every_plain_argument_is_kept_beside_the_pairs():
    assert parse_pairs(["a", "b", "c", "-p", "x", "-1.5", "d"], "-p") == (
        ["a", "b", "c", "d"],
        {"x": "-1.5"},
    )


def test_claims_outside_a_project_reads_the_installed_results(run_command):
    process = run_command("claims", "--json")
    assert process.returncode == 0, process.stderr
    rows = json.loads(process.stdout)
    claims = {row["id"]: row["claim"] for row in rows if not row["variant_of"]}
    assert len(set(claims.values())) == len(claims), "A claim has two verdicts."
    for row in rows:
        assert row["id"] in claims or (row["variant_of"] in claims and row["variant"]), row["id"]
        source = (REPOSITORY / "notebooks" / f"{row['chapter']}.py").read_text(encoding="utf-8")
        assert f'"name": "{row["figure"]}"' in source or f"({row['figure']})=" in source, row["id"]
    first = rows[0]
    assert all(first[name] for name in ("id", "paper", "published", "ours", "verdict"))
    assert f"{first['id']}: {first['verdict']}" in run_command("claims").stdout


def test_version_is_the_installed_one(run_command):
    assert run_command("--version").stdout == f"lensutils {__version__}\n"


def test_errors_name_the_option_in_place_of_the_python_argument(run_command):
    assert run_command("book", "--profile", "fast").stderr.startswith("--profile must be one of")
    options = {"noise_kind": "--noise-kind", "lens_light": "--lens-light", "centre": "--centre"}
    message = 'Give `noise_kind="sigma"`, `lens_light=False`, `centre=(3, 4)` or `images`.'
    expected = "Give --noise-kind sigma, --no-lens-light, --centre 3 4 or `images`."
    assert replace_arguments(message, options) == expected
