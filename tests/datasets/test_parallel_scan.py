"""A parallel scan has the result of a sequential one."""

import codecs
import gzip
import json

import pytest

from surveygate.datasets import parallel_scan
from surveygate.datasets.recordings import read_recorded_rows
from surveygate.errors import InputError
from tests.datasets.test_logs import REPLY
from tests.datasets.test_sampling import create_rows
from tests.datasets.test_telemetry import GENAI_SPAN, LANGSMITH_RUN, create_otlp_document, create_trace, encode_lines

ROWS = create_rows(600, 600)


def add_column(name, get_value):
    return encode_lines(row | {name: get_value(row["id"])} for row in ROWS)


MERGEABLE_LOGS = {
    "distinct prompts": encode_lines(ROWS),
    "repeated prompts": encode_lines(create_rows(7, 600)),
    "repeated ids": encode_lines(row | {"id": 1, "reply": row["id"]} for row in create_rows(7, 600)),
    "under the limit": encode_lines(ROWS[:90]),
    "each range under the limit": encode_lines(ROWS[:150]),
    "rare value": add_column("topic", lambda index: "rare" if index in (3, 590) else "common"),
    "too many values in the union": add_column("topic", lambda index: max(0, index % 12 + index // 200 * 12 - 3)),
    "traces": encode_lines(row for index in range(100) for row in create_trace(index)),
    "top-level steps": encode_lines(LANGSMITH_RUN | {"run_type": "chain", "trace_id": index} for index in range(300)),
    "OTLP": encode_lines(create_otlp_document(GENAI_SPAN | {"traceId": f"t{index}"}) for index in range(200)),
    "line breaks": codecs.BOM_UTF8 + encode_lines(ROWS).replace(b"\n", b"\r", 9).replace(b"\n", b"\r\n\n") + b"{",
}
SEQUENTIAL_LOGS = {
    "document": json.dumps(ROWS, indent=1).encode(),
    "gzip": gzip.compress(encode_lines(ROWS), compresslevel=0),
    "UTF-16": encode_lines(ROWS).decode().encode("utf-16"),
    "truncated first line": encode_lines(ROWS)[5:],
    "too many columns": encode_lines(row | {f"key {row['id']}": 1} for row in ROWS),
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("surveygate.datasets.log_reader.MAX_SAMPLE_ROWS", 100)
    monkeypatch.setattr("surveygate.support.parallel.count_cpus", lambda: 3)
    monkeypatch.setattr("surveygate.support.parallel._can_fork", lambda: True)
    monkeypatch.setattr(parallel_scan, "_BLOCK_BYTES", 100)
    return tmp_path / "log.jsonl"


def read_log(path):
    notes = []
    return list(read_recorded_rows(path, "log", notes.append, lambda reply: reply.content == REPLY)), notes


@pytest.mark.parametrize("name", MERGEABLE_LOGS | SEQUENTIAL_LOGS)
def test_rows_and_notes_equal_those_of_sequential_scan(name, path, monkeypatch):
    path.write_bytes((MERGEABLE_LOGS | SEQUENTIAL_LOGS)[name])
    expected = read_log(path)
    monkeypatch.setattr(parallel_scan, "_MIN_RANGE_BYTES", 1000)
    assert read_log(path) == expected
    assert bool(parallel_scan.scan_in_parallel(path, "log", print)) == (name in MERGEABLE_LOGS)


def test_invalid_byte_in_last_range_raises_input_error(path, monkeypatch):
    monkeypatch.setattr(parallel_scan, "_MIN_RANGE_BYTES", 1000)
    monkeypatch.setattr("surveygate.support.streams._ENCODING_SAMPLE_BYTES", 1000)
    path.write_bytes(encode_lines(ROWS) + b"\xff\n")
    with pytest.raises(InputError, match="Save the file as UTF-8"):
        read_log(path)
