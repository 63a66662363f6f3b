"""The table that opens the reports of `compare` with three or more recordings."""

import json
from dataclasses import replace
from importlib.resources import files

import jsonschema
import pytest

from surveygate.config.load import load_config
from surveygate.pipeline.compare import compare_recordings
from surveygate.report.json_report import serialize_run_result
from surveygate.report.tables import build_recording_table
from surveygate.report.terminal import render_terminal
from tests.report.helpers import V1, V1_AGAIN, render_visible_comment


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Only `first` and `second` are compared, and the last 3 rows of `second` are invalid and have no partner."""
    usage = {"model": "openai/gpt-4o-mini", "usage": {"input_tokens": 1000, "output_tokens": 1000}}
    recordings = {
        "first": [record | usage | {"latency_seconds": index} for index, record in enumerate(V1[:61])],
        "second": [*V1_AGAIN[:57], *(record | {"reply": "Sorry."} for record in V1_AGAIN[100:103])],
        "third": [record | {"reply": "Sorry."} for record in V1[:4]],
    }
    paths = [tmp_path_factory.mktemp("recordings") / f"{name}.jsonl" for name in recordings]
    for path, records in zip(paths, recordings.values(), strict=True):
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return compare_recordings(paths, load_config(None), None, {}, ["first:second"])


def test_each_row_describes_whole_recording(result):
    _, rows = build_recording_table(result)
    assert [[*row[:2], *row[3:]] for row in rows] == [
        ["first", "0%", "–", "$0.75", "30.0s", "57.0s"],
        ["second", "5%", "0", "–", "–", "–"],
        ["third", "100%", "–", "–", "–", "–"],
    ]


def test_column_without_known_value_is_omitted(result):
    headers, rows = build_recording_table(replace(result, recordings=result.recordings[1:]))
    assert headers == ["Recording", "Invalid replies", "Faults", "Drifted features"]
    assert rows[1] == ["third", "100%", "–", "–"]


def test_table_precedes_summary_within_limits(result):
    comment, terminal = render_visible_comment(result), render_terminal(result)
    for report in (comment, terminal):
        assert report.index("$0.75") < report.index("pairs of surveys")
    assert len(comment.split()) <= 80
    assert max(map(len, terminal.splitlines())) <= 80


def test_json_report_lists_recordings(result):
    report = serialize_run_result(result)
    jsonschema.validate(report, json.loads(files("surveygate.report").joinpath("report.schema.json").read_text()))
    assert [recording["invalid_replies"] for recording in report["recordings"]] == [0, 3, 4]
