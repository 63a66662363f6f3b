"""The sample that is read from a recording with more than `MAX_SAMPLE_ROWS` rows."""

from collections import Counter

import pytest

from surveygate.datasets.recordings import read_recorded_rows
from tests.datasets.test_logs import REPLY
from tests.datasets.test_telemetry import create_generation, create_trace

CAPACITY = 200


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr("surveygate.datasets.log_reader.MAX_SAMPLE_ROWS", CAPACITY)


def create_rows(prompt_count, row_count=2000):
    return [{"id": index, "prompt": f"Ask {index % prompt_count}", "reply": REPLY} for index in range(row_count)]


def read_rows(records, add_note=print):
    return list(read_recorded_rows(records, "log", add_note, lambda reply: reply.content == REPLY))


def test_recording_at_limit_is_read_whole():
    rows, notes = create_rows(7, CAPACITY), []
    assert (read_rows(rows, notes.append), notes) == (rows, [])


@pytest.mark.parametrize("prompt_count", [1, 40, 2000])
def test_sample_does_not_depend_on_row_order(prompt_count):
    rows, notes = create_rows(prompt_count), []
    sample = read_rows(rows, notes.append)
    assert sample == read_rows(rows[::-1])
    assert len(sample) == CAPACITY
    assert notes == [
        "log has 2,000 model calls, over the limit of 200, so a seeded, stratified sample of 200 was read."
    ]


def test_repeated_prompts_are_sampled_equally():
    assert set(Counter(row["prompt"] for row in read_rows(create_rows(40))).values()) == {5}


def test_paired_logs_in_different_formats_keep_same_prompts():
    rows = create_rows(2000)
    generations = [create_generation(f"trace-{row['id']}", row["prompt"]) for row in rows]
    assert {row["prompt"] for row in read_rows(rows)} == {row["prompt"] for row in read_rows(generations)}


def test_rare_value_is_represented_with_bounded_bias():
    rows = [row | {"topic": "rare" if row["id"] < 3 else f"common {row['id'] % 2}"} for row in create_rows(2000)]
    counts = Counter(row["topic"] for row in read_rows(rows))
    assert counts["rare"] == 3
    assert counts.total() <= 1.02 * CAPACITY


def test_traces_are_sampled_whole():
    sample = read_rows([row for index in range(200) for row in create_trace(index)])
    assert len(sample) > 30
    assert all(row["prompt"].startswith("Ask guests") and len(row["usage"]) == 2 for row in sample)
