"""Counting the verdicts of claims, without their variants."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from lensutils.claims.table import read_title
from lensutils.core.plotting import GREEN, GREY, RED, book_style, create_panels
from lensutils.core.reporting import Table, make_table
from lensutils.experiments.verdicts import (
    BEYOND,
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    NOT_TESTABLE,
    STAND_INS,
    Finding,
)
from lensutils.workflow.project import Project

_COLOURS = {HOLDS: GREEN, FAILS: RED, INCONCLUSIVE: "#bbbbbb", NOT_TESTABLE: "white"}


def make_tally(findings: Sequence[Finding]) -> Table:
    """Tabulate how many claims of each paper have each verdict.

    Parameters
    ----------
    findings : the result of `findings`. Variants are not counted.

    Returns
    -------
    The table, with one column for each paper.
    """
    counts = _count_verdicts(findings, "paper")
    rows = [
        {"Verdict": verdict} | {paper: counter[verdict] for paper, counter in counts.items()}
        for verdict in _COLOURS
    ]
    return make_table(rows)


@book_style
def plot_verdicts(findings: Sequence[Finding], project: Project) -> Figure:
    """Draw a bar for each chapter, divided by its claims' verdicts.

    Parameters
    ----------
    findings : the result of `findings`. Variants are not counted.
    project : the book, whose chapter titles label the bars.

    Returns
    -------
    The figure, which is narrow enough to read on a phone.
    """
    papers = list(_count_verdicts(findings, "paper"))
    groups = [
        _count_verdicts([finding for finding in findings if finding.paper == paper], "chapter")
        for paper in papers
    ]
    row_counts = list(map(len, groups))
    figure_height = 0.5 + 0.3 * len(papers) + 0.36 * sum(row_counts)
    figure, panels = create_panels(
        len(papers), 1, figure_height, sharex=True, height_ratios=row_counts
    )
    figure.set(figwidth=4.2, dpi=120)
    for axes, paper, counts in zip(panels, papers, groups):
        titles = [textwrap.fill(read_title(project, chapter), 28) for chapter in counts]
        offsets = np.zeros(len(counts))
        for verdict, colour in _COLOURS.items():
            widths = [counter[verdict] for counter in counts.values()]
            bars = axes.barh(titles, widths, 0.7, offsets, color=colour, edgecolor=GREY, lw=0.5)
            text_colour = "white" if verdict in (HOLDS, FAILS) else "black"
            axes.bar_label(bars, [n or "" for n in widths], label_type="center", color=text_colour)
            offsets += widths
        axes.set(xticks=[], ylim=(len(counts) - 0.5, -0.5), frame_on=False)
        axes.tick_params(length=0)
        axes.set_title(paper, loc="left", weight="bold")
    figure.legend(panels[0].containers, _COLOURS, loc="outside upper center", ncols=2)
    return figure


def _count_verdicts(findings: Sequence[Finding], field: str) -> dict[str, Counter[str]]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for finding in sorted(findings, key=lambda finding: finding.paper == BEYOND):
        if not finding.variant_of:
            counts[getattr(finding, field)][finding.verdict.removesuffix(STAND_INS)] += 1
    return counts
