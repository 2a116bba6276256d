import os
import re

import jupytext
import pytest

from lensutils.errors import Refusal
from lensutils.workflow.project import Project
from lensutils.workflow.runner import run_notebooks

ALL_TASKS = ["draw0", "draw1", "total0", "total1"]


def test_update_stores_exactly_what_the_book_loads(book):
    stale = book.root / "results/old/stale.npz"
    stale.parent.mkdir(parents=True)
    stale.touch()
    executed = book.root / "notebooks/findings.ipynb"

    process = book.run_command("run", "notebooks/findings.ipynb", "-p", "count", "3", "--fresh")
    assert "_build/notebooks/findings.ipynb" in process.stdout, process.stderr
    assert len(book.pop_log()) == 6 and not executed.exists()

    assert book.run_command("run", "findings", "--update").returncode == 0
    assert stale.exists()
    first_output = executed.read_text()

    process = book.run_command("book", "--update")
    assert process.returncode == 0, process.stderr
    assert book.pop_log() == []
    stages = sorted(file.parent.name for file in book.root.glob("results/*/*"))
    assert stages == ["draw", "draw", "total", "total"]
    assert executed.read_text() == first_output
    source = jupytext.read(executed.with_suffix(".py"))
    assert [c.source for c in jupytext.read(executed).cells] == [c.source for c in source.cells]

    page = (book.root / "_build/html/notebooks/findings.html").read_text()
    assert "./results" in page and str(book.root) not in page + first_output
    assert "too small for conclusions" not in page and "book.css" in page
    reference = (book.root / "_build/html/book/reference.html").read_text()
    assert r"\(x_i \sim N(0, 1)\)" in reference and r"\[s = \sum_i |x_i| * c\]" in reference
    assert re.search(r"Task</span></code>s, and", reference)


def test_quick_book_has_a_banner_and_a_broken_link_fails_it(book):
    with open(book.root / "book/reference.md", "a") as page:
        page.write("\n{ref}`nowhere`")
    process = book.run_command("book", "--profile", "quick")
    assert (
        process.returncode == 1
        and "nowhere" in process.stderr
        and "Traceback" not in process.stderr
    )
    for page in ("notebooks/findings", "book/reference"):
        assert "too small for conclusions" in (book.root / f"_build/html/{page}.html").read_text()
    assert not (book.root / "results").exists()


def test_killed_fresh_run_resumes_and_a_finished_one_does_not(book):
    (book.root / "kill1").touch()
    assert book.run_command("run", "findings", "--fresh").returncode != 0
    assert book.pop_log() == ["draw0", "draw1", "total0"]
    assert book.run_command("run", "findings", "--fresh", "--update").returncode == 0
    assert book.pop_log() == ["total1"]

    (book.root / "drift").write_text("0.002")
    process = book.run_command("book")
    assert process.returncode == 1
    assert process.stderr.splitlines() == [
        "The regression check of draw (draw 0) changed by 0.002 (tolerance 0.001).",
        "Recompute with `lensutils book --fresh --update`.",
    ]
    assert book.run_command("run", "findings", "--fresh", "--update").returncode == 0
    assert book.pop_log() == ALL_TASKS


def test_cell_exception_fails_and_updates_nothing(book):
    with open(book.root / "notebooks/findings.py", "a") as source:
        source.write("1 / 0\n")
    process = book.run_command("run", "findings", "--update")
    assert process.returncode == 1 and "ZeroDivisionError" in process.stderr
    assert book.pop_log() == ALL_TASKS and not (book.root / "results").exists()


@pytest.mark.parametrize(
    ("name", "profile", "parameters", "update", "message"),
    [
        ("findings", "standard", {"cuont": 1}, False, "'cuont'; it has profile, root, count"),
        ("findings", "standard", {"count": 1}, True, "no -p"),
        ("findings", "quick", {}, True, "needs `standard`"),
        ("fndings", "standard", {}, False, "no notebook"),
    ],
)
def test_bad_requests_are_refused(book, name, profile, parameters, update, message):
    with pytest.raises(Refusal, match=message):
        run_notebooks(Project(profile, book.root), [name], parameters, update=update)


def test_chapters_run_in_parallel_and_compute_each_task_once(book):
    # Each chapter waits until the other has begun.
    barrier = "\nimport os, time\nos.mkdir('{}')\nwhile not os.path.exists('{}'): time.sleep(0.05)"
    source = (book.root / "notebooks/findings.py").read_text()
    for name, other in ("ab", "ba"):
        text = source.replace("\nimport toy", barrier.format(name, other) + "\nimport toy")
        # A kernel that waits for its pool's trackers is killed before it runs its exit hooks.
        text += f"import atexit\natexit.register(os.mkdir, '{name}/ended');\n"
        (book.root / f"notebooks/{name}.py").write_text(text)
    with open(book.root / "_toc.yml", "w") as toc:
        toc.write("format: jb-book\nroot: notebooks/findings\n")
        toc.write("chapters: [file: notebooks/a, file: notebooks/b]")
    (book.root / "delay_seconds").write_text("0.5")
    process = book.run_command("book", "--profile", "quick", workers=2)
    assert (process.returncode, process.stderr) == (0, "")
    assert book.pop_log() == ALL_TASKS and book.list_lock_files() == []
    assert process.stdout.splitlines()[2] == "Running findings"
    assert len(list(book.root.glob("[ab]/ended"))) == 2


def test_options_reach_the_kernel_without_changing_the_environment(book):
    (book.root / "notebooks/workers.py").write_text(
        '# %% tags=["parameters"]\nprofile = "standard"\n# %%\nimport os\n'
        'print("workers:", os.environ["LENSUTILS_WORKERS"])'
    )
    expected = dict(os.environ)
    (output,) = run_notebooks(Project("quick", book.root, workers=7), ["workers"], {}, fresh=True)
    assert "workers: 7" in output.read_text()
    assert dict(os.environ) == expected
