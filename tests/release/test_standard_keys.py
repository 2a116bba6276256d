"""The keys of the `standard` tasks are those under which results were stored.

A key changes if a stage's version, a serialised name or a setting changes. After raising a stage's
version, replace the affected entries of standard_keys.json with those in the failure report.
"""

import hashlib
import json
from collections import defaultdict
from pathlib import Path

from lensutils.claims import findings
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import collect_dependencies

REPOSITORY = Path(__file__).parents[2]


def test_standard_keys_match_their_pinned_count_and_digest():
    keys_by_stage = defaultdict(set)

    class RecordingProject(Project):
        def load(self, tasks):
            for task in collect_dependencies(tasks):
                keys_by_stage[task.stage.name].add(task.key)
            return super().load(tasks)

    findings(RecordingProject("standard", REPOSITORY))
    actual = {
        stage: f"{len(keys)} {hashlib.sha256(' '.join(sorted(keys)).encode()).hexdigest()[:16]}"
        for stage, keys in keys_by_stage.items()
    }
    assert actual == json.loads(Path(__file__).with_name("standard_keys.json").read_bytes())
