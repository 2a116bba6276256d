from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytest

from lensutils.core.rng import make_rng
from lensutils.core.settings import hash_settings, optional_field, serialised_as
from lensutils.errors import Refusal
from lensutils.workflow.tasks import Stage, Task

STAGE = Stage("stage", 1, dict, list, tolerance=0.0, cpu_seconds=1.0)


@dataclass(frozen=True)
class Settings:
    value: Any


def compute_key(value, stage=STAGE, upstream=()):
    return Task(stage, "label", Settings(value), upstream).key


def test_key_changes_with_everything_that_changes_the_numbers():
    keys = [compute_key(v) for v in (1, 1 + 1e-15, "1", None, (1,), (1, 2), (2, 1), Settings(1))]
    keys += [
        compute_key(1, replace(STAGE, version=2)),
        compute_key(1, replace(STAGE, name="other")),
    ]
    keys += [compute_key(1, upstream=(Task(STAGE, "label", Settings(v)),)) for v in (1, 2)]
    assert len(set(keys)) == len(keys)


def test_equal_numbers_share_a_key():
    assert (
        compute_key(2) == compute_key(2.0) == compute_key(np.int64(2)) == compute_key(np.float64(2))
    )


def test_file_enters_the_key_by_its_bytes(tmp_path):
    for name, content in {"a": b"lens", "b": b"lens", "c": b"lent"}.items():
        (tmp_path / name).write_bytes(content)
    assert compute_key(tmp_path / "a") == compute_key(tmp_path / "b") != compute_key(tmp_path / "c")
    with pytest.raises(Refusal, match="no file"):
        compute_key(tmp_path / "d")


def test_setting_without_a_stable_form_is_rejected():
    with pytest.raises(TypeError, match="ndarray"):
        compute_key(np.zeros(3))


def test_streams_repeat_and_differ_by_seed_task_and_purpose():
    labels = [(1, "a", "bc"), (2, "a", "bc"), (1, "b", "bc"), (1, "a", "c"), (1, "ab", "c")]
    draws = [make_rng(*label).random() for label in labels]
    assert len(set(draws)) == len(labels)
    assert make_rng(*labels[0]).random() == draws[0]


def test_serialised_names_keep_the_key_of_a_renamed_class_and_field():
    @serialised_as("Settings", amplitude="value")
    @dataclass(frozen=True)
    class Renamed:
        amplitude: float
        offset: float = optional_field(0.0)

    @dataclass(frozen=True)
    class Subclass(Renamed):
        pass

    assert hash_settings(Renamed(3)) == hash_settings(Settings(3))
    assert hash_settings(Renamed(3, offset=1.0)) != hash_settings(Settings(3))
    assert hash_settings(Subclass(3)) != hash_settings(Settings(3))
