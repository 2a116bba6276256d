"""The table of findings on the book's pages: one row for each claim, with its variants folded."""

from collections.abc import Sequence
from dataclasses import replace
from html import escape
from itertools import groupby

from lensutils.claims.repeats import attach_repeats
from lensutils.core.reporting import Table
from lensutils.experiments.verdicts import BEYOND, FAILS, HOLDS, STAND_INS, Finding
from lensutils.workflow.project import Project

_CSS_CLASSES = {HOLDS: "holds", FAILS: "fails"}


def make_findings_table(findings: Sequence[Finding], project: Project) -> Table:
    """Tabulate findings, each linked to its figure and with its variants folded beneath it.

    Parameters
    ----------
    findings : the result of `evaluate_claims`. A variant whose claim is absent gets its own row.
    project : the book whose recorded repeats and chapter titles are shown.

    Returns
    -------
    The table.
    """
    findings = attach_repeats(findings, project)
    ids = {finding.id for finding in findings}
    claims = [finding for finding in findings if finding.variant_of not in ids]
    is_one_chapter = len({finding.chapter for finding in findings}) == 1
    rows = []
    for chapter, group in groupby(claims, lambda claim: claim.chapter):
        if not is_one_chapter:
            rows.append(f'<tr><th colspan="2">{escape(read_title(project, chapter))}</th></tr>')
        for claim in group:
            variants = [finding for finding in findings if finding.variant_of == claim.id]
            rows.append(_format_row(claim, variants, is_open=is_one_chapter and bool(variants)))
    html = f'<table class="results findings tex2jax_ignore">{"".join(rows)}</table>'
    return Table(html, "\n".join(f"{row.id}: {row.ours}: {row.verdict}" for row in findings))


def read_title(project: Project, chapter: str) -> str:
    """Return the first heading of a chapter's notebook, or `chapter` if there is none."""
    path = project.root / "notebooks" / f"{chapter}.py"
    lines = path.read_text(encoding="utf-8").splitlines() if path.is_file() else []
    return next((line.removeprefix("# # ") for line in lines if line.startswith("# # ")), chapter)


def _format_row(claim: Finding, variants: Sequence[Finding], is_open: bool) -> str:
    summary = ["Details"]
    if variants:
        summary = [f"{len(variants)} variant{'s' * (len(variants) > 1)}"]
        if count := sum(_get_outcome(variant) != _get_outcome(claim) for variant in variants):
            summary[0] += f" ({count} disagreeing)"
    items = "".join(
        f'<li id="finding-{escape(variant.id)}">{_format_link(variant, variant.variant)}: '
        f"{_format_verdict(variant)}<br>{escape(variant.ours)}<br><small>"
        f"{' · '.join([*_get_labels(variant), *_format_details(variant, claim)])}</small></li>"
        for variant in variants
    )
    title = f"{claim.claim} (variant: {claim.variant})" if claim.variant_of else claim.claim
    reference = "Target" if claim.paper == BEYOND else "Paper"
    return (
        f'<tr id="finding-{escape(claim.id)}"><td>{_format_verdict(claim)}</td>'
        f"<td>{_format_link(claim, title)}<br><b>{reference}:</b> {escape(claim.published)} · "
        f"<b>Ours:</b> {escape(claim.ours)} <details{' open' * is_open}>"
        f"<summary>{' · '.join(summary + _get_labels(claim))}</summary>"
        f"<small>{'<br>'.join(_format_details(claim))}</small>"
        f"{items and f'<ul>{items}</ul>'}</details></td></tr>"
    )


def _get_outcome(finding: Finding) -> str:
    return finding.verdict.removesuffix(STAND_INS)


def _get_labels(finding: Finding) -> list[str]:
    labels = {
        "post hoc": finding.post_hoc,
        "not repeated": not finding.seeds,
        "depends on the seed": finding.depends_on_seed,
    }
    return [label for label, applies in labels.items() if applies]


def _format_verdict(finding: Finding) -> str:
    outcome = _get_outcome(finding)
    suffix = f"<small>{STAND_INS}</small>" if finding.verdict != outcome else ""
    return f'<strong class="{_CSS_CLASSES.get(outcome, "open")}">{outcome}</strong>{suffix}'


def _format_link(finding: Finding, text: str) -> str:
    url = f"{finding.chapter}.html#{finding.figure}".removesuffix("#")
    return f'<a href="{escape(url)}">{escape(text or finding.claim)}</a>'


def _format_details(finding: Finding, claim: Finding | None = None) -> list[str]:
    """Return lines of HTML. Those of a variant omit what it shares with its `claim`."""
    names = {"where": "Source", "variant": "Test", "rule": "Rule", "substituted": "Stand-ins"}
    if claim:
        shared = claim.substituted.split("; ")
        extra = [name for name in finding.substituted.split("; ") if name not in shared]
        finding = replace(finding, substituted="; ".join(extra))
        names = {"published": "Compared with", "rule": "Rule", "substituted": "Also"}
    lines = [
        f"{label}: {text}"
        for name, label in names.items()
        if (text := getattr(finding, name)) and text != getattr(claim, name, None)
    ]
    runs = finding.seeds if finding.depends_on_seed else finding.seeds[1:]
    lines += [f"Seed {run.seed}: {run.ours}: {run.verdict.removesuffix(STAND_INS)}" for run in runs]
    return list(map(escape, lines))
