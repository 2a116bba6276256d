"""Another seed redraws everything, in every process, and leaves the published results alone."""

import numpy as np

from lensutils.core.rng import make_rng
from lensutils.experiments.beyond.comparison_population import TidalPopulation
from lensutils.mocks.galaxy_sets.library import open_galaxies
from lensutils.workflow.project import Project
from lensutils.workflow.streams import reseeded


def test_workers_draw_from_the_seed_and_store_apart(book):
    tasks = book.make_total_tasks(1)[0].upstream

    def load_draws():
        (drawn,) = Project("standard", book.root, workers=1).compute(tasks)
        np.testing.assert_array_equal(drawn["x"], make_rng(1, "0", "x").normal(size=50))
        return drawn["x"]

    published = load_draws()
    with reseeded(3):
        assert not np.isin(load_draws(), published).any()
    np.testing.assert_array_equal(load_draws(), published)
    assert book.pop_log() == ["draw0", "draw0"]


def test_a_book_with_another_seed_is_computed_marked_and_never_published(book):
    assert book.run_command("book", "--update").returncode == 0
    stored = sorted((book.root / "results").rglob("*"))
    all_tasks = book.pop_log()
    assert book.run_command("book", "--seed", "1").returncode == 0
    assert book.pop_log() == all_tasks
    assert "another seed" in (book.root / "_build/html/notebooks/findings.html").read_text()
    assert "seed 0" in book.run_command("book", "--seed", "1", "--update").stderr
    assert sorted((book.root / "results").rglob("*")) == stored


def test_cached_draws_follow_the_seed():
    def read_cached():
        haloes = TidalPopulation(3.0).library(np.full((1, 3), 0.5))[0]
        return open_galaxies("spirals")[0].relative_size, haloes.mass[0]

    published = read_cached()
    with reseeded(1):
        assert not set(read_cached()) & set(published)
    assert read_cached() == published


def test_environment_does_not_change_an_explicit_seed(monkeypatch):
    expected = make_rng(3, "lens", "noise").random()
    monkeypatch.setenv("LENSUTILS_SEED", "5")
    assert make_rng(3, "lens", "noise").random() == expected
