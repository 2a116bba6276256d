import re
from dataclasses import replace

import pytest

from lensutils.claims import make_findings_table, make_tally, plot_verdicts
from lensutils.experiments.verdicts import Chapter, check_condition
from lensutils.workflow import Project


def make_finding(id, chapter, holds, **fields):
    judgement = check_condition(holds, f"{id} <b>", "it does")
    return Chapter("A", chapter, "mocks").make_finding(id, "§1", "claim", "1", judgement, **fields)


FINDINGS = [
    make_finding("size", "first", True, figure="sizes"),
    make_finding("delay", "first", False, figure="delays"),
    make_finding(
        "cored", "second", False, figure="cores", variant_of="size", variant="Cored", post_hoc=True
    ),
    replace(make_finding("shear", "third", True), paper="B"),
]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/first.py").write_text("# %% [markdown]\n# # First title\n")
    return Project("standard", tmp_path)


def test_a_variant_is_folded_into_its_claims_row_and_links_to_its_own_figure(project):
    html = make_findings_table(FINDINGS, project).html
    size, delay, shear = re.findall("<tr id=.*?</tr>", html)
    unfolded, folded = size.split("<details>")
    assert ">holds<" in unfolded and 'href="first.html#sizes"' in unfolded
    assert ">does not hold<" in folded and '<a href="second.html#cores">Cored</a>' in folded
    assert "1 variant (1 disagreeing)" in folded and "post hoc" in folded
    assert "variant" not in delay and "post hoc" not in delay and "delay &lt;b&gt;" in delay
    assert 'href="third.html"' in shear and "First title" in html


def test_a_variant_without_its_claim_gets_a_row_that_says_so(project):
    assert "claim (variant: Cored)" in make_findings_table(FINDINGS[2:3], project).html


def test_the_tally_and_its_figure_count_claims_but_not_variants(project):
    lines = make_tally(FINDINGS).text.splitlines()
    assert lines[:3] == ["Verdict | A | B", "holds | 1 | 1", "does not hold | 1 | 0"]
    panels = plot_verdicts(FINDINGS, project).axes
    widths = [[bar.get_width() for bar in axes.patches] for axes in panels]
    assert widths == [[1, 1, 0, 0], [1, 0, 0, 0]]
