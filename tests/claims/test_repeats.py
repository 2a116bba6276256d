from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from lensutils.claims import evaluate_claims
from lensutils.claims.repeats import attach_repeats, record_repeats
from lensutils.claims.table import make_findings_table
from lensutils.errors import Refusal
from lensutils.experiments.verdicts import Chapter, check_condition
from lensutils.workflow.project import Project


def make_finding(id, value, substituted="analogues"):
    judgement = check_condition(value < 1, f"{value} <σ>", "it is below 1")
    return Chapter("paper", "chapter", substituted).make_finding(
        id, "§1", "claim", "0.5", judgement
    )


PUBLISHED = [
    make_finding("stable", 0.4),
    make_finding("marginal", 0.9),
    make_finding("no stand-in", 1.1, ""),
    make_finding("unrepeated", 0.2),
]


@pytest.fixture
def project(tmp_path):
    project = Project("standard", tmp_path)
    record_repeats(
        project, PUBLISHED[:2], 1, [make_finding("stable", 0.5), make_finding("marginal", 0.8)]
    )
    record_repeats(
        project,
        PUBLISHED[1:3],
        2,
        [make_finding("marginal", 1.2), make_finding("no stand-in", 0.9, "")],
    )
    return project


def test_a_verdict_that_changes_with_any_seed_is_inconclusive(project):
    actual = attach_repeats(PUBLISHED, project)
    assert [(finding.verdict, [run.seed for run in finding.seeds]) for finding in actual] == [
        ("holds on stand-ins", [0, 1]),
        ("inconclusive on stand-ins", [0, 1, 2]),
        ("inconclusive", [0, 2]),
        ("holds on stand-ins", []),
    ]
    html = make_findings_table(PUBLISHED, project).html
    assert "Seed 0: 0.9 &lt;σ&gt;: holds<br>Seed 1: 0.8 &lt;σ&gt;: holds<br>" in html
    assert "Seed 2: 1.2 &lt;σ&gt;: does not hold" in html


def test_repeats_that_end_at_once_are_all_kept(project):
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda seed: record_repeats(project, PUBLISHED, seed, PUBLISHED), range(1, 33))
        )
    assert [run.seed for run in attach_repeats(PUBLISHED, project)[0].seeds] == list(range(33))


def test_a_repeat_applies_only_to_the_number_that_it_stood_beside(project):
    changed = [replace(PUBLISHED[1], ours="0.3")]
    assert attach_repeats(changed, project) == changed
    assert "not repeated" in make_findings_table(changed, project).html
    assert "not repeated" not in make_findings_table(PUBLISHED[:2], project).html
    assert attach_repeats(PUBLISHED, Project("quick", project.root)) == PUBLISHED


def test_a_chapter_without_findings_is_refused(project):
    with pytest.raises(Refusal, match="must be one of enzi_mocks.*got 'enzi'"):
        evaluate_claims(project, "enzi")


def test_rewording_a_finding_keeps_its_repeat(project):
    (actual,) = attach_repeats([replace(PUBLISHED[1], ours="H0 ratio of 0.90, reworded")], project)
    assert [run.seed for run in actual.seeds] == [0, 1, 2]
