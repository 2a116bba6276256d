"""Findings recomputed with other seeds. A verdict that changes with the seed is inconclusive.

Those runs are too large to store, so results/repeats.json keeps only their measurements and
verdicts. Each entry also holds the published measurement (`beside`), and applies only while the
numbers in that text are unchanged; rewording it has no effect.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from lensutils.core.files import acquire_lock, write_atomically
from lensutils.experiments.verdicts import INCONCLUSIVE, STAND_INS, Finding, Repeat
from lensutils.workflow.project import Project

_FILE_NAME = "repeats.json"
_NUMBER = re.compile(r"(?<![\w.])[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")


def attach_repeats(findings: Sequence[Finding], project: Project) -> list[Finding]:
    """Add the recorded repeats to findings.

    Parameters
    ----------
    findings : the result of `evaluate_claims`.
    project : the book. Only the published one, `standard` with seed 0, has repeats.

    Returns
    -------
    The findings with their `seeds`; inconclusive where those disagree.
    """
    entries = _read_entries(project) if project.published else []

    def attach(finding: Finding) -> Finding:
        repeats = [
            Repeat(entry["seed"], entry["ours"], entry["verdict"])
            for entry in entries
            if entry["id"] == finding.id
            and _parse_numbers(entry["beside"]) == _parse_numbers(finding.ours)
        ]
        seeds = (Repeat(0, finding.ours, finding.verdict), *repeats) if repeats else ()
        finding = replace(finding, seeds=seeds)
        if finding.depends_on_seed:
            return replace(
                finding, verdict=INCONCLUSIVE + (STAND_INS if finding.substituted else "")
            )
        return finding

    return list(map(attach, findings))


def record_repeats(
    project: Project, published: Sequence[Finding], seed: int, repeated: Sequence[Finding]
) -> None:
    """Store the findings of one seed, keeping those of other chapters and seeds."""
    with acquire_lock(project.results / _FILE_NAME):
        entries = {(entry["id"], entry["seed"]): entry for entry in _read_entries(project)}
        for original, repeat in zip(published, repeated, strict=True):
            values = {"beside": original.ours, "ours": repeat.ours, "verdict": repeat.verdict}
            entries[repeat.id, seed] = {"id": repeat.id, "seed": seed, **values}
        text = json.dumps([entries[key] for key in sorted(entries)], indent=1, ensure_ascii=False)
        write_atomically(project.results / _FILE_NAME, f"{text}\n".encode())


def _parse_numbers(text: str) -> list[float]:
    return [float(number.replace(",", "")) for number in _NUMBER.findall(text.replace("−", "-"))]


def _read_entries(project: Project) -> list[dict]:
    path = project.results / _FILE_NAME
    return json.loads(path.read_bytes()) if path.exists() else []
