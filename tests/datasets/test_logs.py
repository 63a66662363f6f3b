"""Reading logs and exports, as user prompts and as recordings."""

import csv
import io
import json

import pytest

from surveygate.datasets.log_formats import LOG_FORMATS, LogEntry
from surveygate.datasets.user_prompts import read_prompt_file
from surveygate.errors import InputError
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.recordings import read_recording
from surveygate.surveys.settings import SurveyMapping
from tests.datasets.test_prompts import create_workbook

PROMPT = "Ask guests about the food"
SURVEY = {"title": "Dinner", "questions": [{"text": "How was it?", "type": "nps"}]}
REPLY = json.dumps(SURVEY)
PARSER = SurveyParser(SurveyMapping())


def create_message(role, content):
    return {"role": role, "content": content}


CHAT = [
    create_message("system", "Old rules"),
    create_message("user", "An example"),
    create_message("assistant", "{}"),
    create_message("user", PROMPT),
]
BLOCKS = [
    create_message("user", [{"type": "text", "text": PROMPT}]),
    create_message("user", [{"type": "tool_result", "content": "42"}]),
]
LANGCHAIN = [{"type": "constructor", "id": ["langchain", "HumanMessage"], "kwargs": {"content": PROMPT}}]
LOGS = {
    "bare": CHAT,
    "messages": {"messages": CHAT},
    "string": {"input": json.dumps({"messages": CHAT})},
    "twice encoded": {"input": json.dumps(json.dumps(CHAT))},
    "python": {"prompt": repr(CHAT)},
    "any key": {"message": "model called", "payload": {"messages": CHAT}},
    "batch": {"custom_id": "1", "body": {"messages": CHAT}},
    "responses": {"body": {"input": PROMPT, "instructions": "Old rules", "text": {"format": {}}}},
    "responses items": {
        "input": [create_message("user", [{"type": "input_text", "text": PROMPT}]), {"type": "reasoning"}]
    },
    "anthropic": {"params": {"system": "Old rules", "messages": BLOCKS}},
    "gemini": {"request": {"contents": [{"parts": [{"text": PROMPT}]}, {"parts": [{"functionResponse": {}}]}]}},
    "langsmith": {"inputs": {"messages": [LANGCHAIN]}, "outputs": {"messages": CHAT[:2]}},
    "human": {"input": [["system", "Old rules"], ["human", PROMPT]]},
    "history": {"input": PROMPT, "chat_history": CHAT[:3]},
}


def read_prompt_texts(record, suffix, column=None):
    if suffix == "jsonl":
        data = f"{json.dumps(record)}\n".encode() * 2
    else:
        record = record if isinstance(record, dict) else {"messages": record}
        cells = [value if isinstance(value, str) else json.dumps(value) for value in record.values()]
        csv.writer(text := io.StringIO()).writerows(rows := [list(record), cells, cells])
        data = create_workbook(rows) if suffix == "xlsx" else text.getvalue().encode()
    return [prompt.text for prompt in read_prompt_file(data, f"a.{suffix}", column)]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "xlsx"])
@pytest.mark.parametrize("log_format", LOGS)
def test_chat_yields_last_user_message(log_format, suffix):
    assert read_prompt_texts(LOGS[log_format], suffix) == [PROMPT, PROMPT]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("record", "column"),
    [
        ({"inputs": {"topic": PROMPT}}, "inputs.topic"),
        ({"inputs": {"topic": "No"}, "inputs.topic": PROMPT}, "inputs.topic"),
        ({"request": {"messages": [*CHAT, create_message("user", "Shorter")]}}, "request.messages[3].content"),
        ({"messages": [create_message("user", json.dumps({"topic": PROMPT}))]}, "messages[-1].content.topic"),
        ({"a": CHAT[:2], "b": CHAT}, "b"),
    ],
)
def test_column_selects_nested_key(record, column, suffix):
    assert read_prompt_texts(record, suffix, column) == [PROMPT, PROMPT]


@pytest.mark.parametrize(
    ("record", "column", "expected_message"),
    [
        ({"input": json.dumps({"topic": PROMPT})}, None, "among input.topic"),
        ({"input": json.dumps(CHAT)[:-9]}, None, "cut off"),
        ({"inputs": {"topic": PROMPT}}, "inputs.topc", "Did you mean 'topic'"),
        ({"messages": CHAT}, "messages[9]", "nothing at"),
        ({"a": CHAT[:2], "b": CHAT}, None, "both 'a' and 'b'"),
    ],
)
def test_object_without_identifiable_prompt_raises_input_error(record, column, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_prompt_texts(record, "jsonl", column)


@pytest.mark.parametrize("text", ["[Urgent] Ask staff", '{"title": "Tea"} needs more questions', "{name}'s party"])
def test_prompt_may_start_with_bracket(text):
    assert read_prompt_texts({"prompt": text}, "csv") == [text, text]


def test_log_with_one_message_per_row_yields_user_messages():
    assert [prompt.text for prompt in read_prompt_file(json.dumps(CHAT).encode(), "a.json")] == ["An example", PROMPT]


def create_batch_result(body, status=200):
    return {"id": "random", "custom_id": "u1", "response": {"status_code": status, "body": body}, "error": None}


def create_completion(reason="stop", **message):
    return {"choices": [{"finish_reason": reason, "message": {"content": REPLY, **message}}]}


def create_response(part=None, **fields):
    items = [{"type": "reasoning"}, create_message("assistant", [part or {"type": "output_text", "text": REPLY}])]
    return {"object": "response", "status": "completed", "error": None, "output": items, **fields}


def create_anthropic_result(reason):
    message = {"content": [{"type": "text", "text": REPLY}], "stop_reason": reason}
    return {"custom_id": "u1", "result": {"type": "succeeded", "message": message}}


@pytest.mark.parametrize(
    ("record", "finish_reason"),
    [
        (create_batch_result(create_completion()), None),
        (create_batch_result(create_completion("length")), "cut off"),
        (create_batch_result(create_completion("content_filter")), "filtered"),
        (create_batch_result(create_completion(refusal="No")), "refused"),
        (create_batch_result(create_response()), None),
        (
            create_batch_result(create_response(status="incomplete", incomplete_details={"reason": "content_filter"})),
            "filtered",
        ),
        (create_batch_result(create_response({"type": "refusal", "refusal": "No"})), "refused"),
        (create_batch_result(create_response(output=[{"type": "reasoning"}])), "only reasoning"),
        (create_anthropic_result("end_turn"), None),
        (create_anthropic_result("max_tokens"), "cut off"),
        ({"id": "u1", "reply": REPLY, "stopped": "a tool call"}, "a tool call"),
    ],
)
def test_batch_result_keeps_id_and_finish_reason(record, finish_reason):
    (row,) = read_recording([record], PARSER, "a", print)
    assert row.record_id == "u1"
    if finish_reason:
        assert row.survey.reason == finish_reason
    else:
        assert row.survey == PARSER.parse_reply(REPLY)


@pytest.mark.parametrize(
    "record",
    [
        {"input": PROMPT, "output": SURVEY},
        {"input": json.dumps(CHAT), "output": json.dumps(create_message("assistant", REPLY))},
        {"inputs": {"messages": CHAT}, "outputs": {"output": REPLY}},
        {"inputs": {"input": PROMPT}, "outputs": {"generations": [[{"text": REPLY}]]}},
        {"prompt": PROMPT, "completion": REPLY},
        {"input": f"{PROMPT}\xa0", "output": SURVEY | {"candidates": ["Ann"], "parts": [], "status": "queued"}},
        {"Prompt": PROMPT, "Response": REPLY},
        {"request": {"messages": CHAT}, "response": create_completion()},
        {"request": PROMPT, "response": {"candidates": [{"content": {"parts": [{"text": REPLY}]}}]}},
        {"messages": [*CHAT, create_message("assistant", REPLY)]},
        [*CHAT, create_message("assistant", REPLY)],
        {"prompt": PROMPT, "reply": REPLY, "response": "Other", "error": "Other"},
    ],
)
def test_export_is_read_as_recording(record):
    (row,) = read_recording([record], PARSER, "a", print)
    assert row.record_id is None
    assert row.prompt.text == PROMPT
    assert row.survey == PARSER.parse_reply(REPLY)


FAILED_RECORDS = [
    create_batch_result({"error": {"message": "Busy"}}, 500),
    create_batch_result(create_response(status="failed")),
    {"custom_id": "u1", "response": None, "error": {"code": "batch_expired"}},
    {"custom_id": "u1", "result": {"type": "expired"}},
    {"inputs": PROMPT, "outputs": {}, "error": "Timeout"},
    {"request": PROMPT, "response": {"error": {"message": "Busy"}}},
]


@pytest.mark.parametrize("failed_record", FAILED_RECORDS)
def test_failed_request_is_omitted_with_note(failed_record):
    records, notes = [*[create_batch_result(create_completion())] * 19, failed_record], []
    assert len(read_recording(records, PARSER, "a", notes.append)) == 19
    assert notes == ["1 of 20 requests failed (the first: a, record 20). Their rows were left out."]


@pytest.mark.parametrize("failed_record", FAILED_RECORDS)
def test_over_a_quarter_failed_requests_raise_input_error(failed_record):
    records = [*[create_batch_result(create_completion())] * 2, failed_record]
    with pytest.raises(InputError, match="more than 25%"):
        read_recording(records, PARSER, "a", print)


@pytest.fixture
def custom_record(monkeypatch):
    """Register a new log format, and return a record in it."""

    def parse_span(record):
        return LogEntry(record["span.in"], record["span.out"]) if "span.in" in record else None

    monkeypatch.setattr("surveygate.datasets.log_formats.LOG_FORMATS", [*LOG_FORMATS, parse_span])
    return {"span.in": PROMPT, "span.out": REPLY}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_registered_format_is_read_as_prompts(custom_record, suffix):
    assert read_prompt_texts(custom_record, suffix) == [PROMPT, PROMPT]


def test_registered_format_is_read_as_recording(custom_record):
    (row,) = read_recording([custom_record], PARSER, "a", print)
    assert row.prompt.text == PROMPT
    assert row.survey == PARSER.parse_reply(REPLY)
