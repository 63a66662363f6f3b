"""The exports of tracing tools, read as recordings and as user prompts."""

import csv
import gzip
import io
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest

from surveygate.datasets.user_prompts import read_prompt_file
from surveygate.errors import InputError
from surveygate.llm.request import TokenCounts, TokenPrice
from surveygate.surveys.recorded_usage import price_samples
from surveygate.surveys.recordings import read_recording
from surveygate.surveys.survey import Survey
from tests.datasets.test_logs import PARSER, PROMPT, REPLY, create_message

SYSTEM_PROMPT = "Write a survey."
START_TIME, END_TIME = "2027-01-05T10:00:00.000Z", "2027-01-05T10:00:02.500Z"


def create_generation(trace_id, prompt=PROMPT, reply=REPLY, system=SYSTEM_PROMPT, **fields):
    return {
        "id": f"{trace_id}-call",
        "traceId": str(trace_id),
        "type": "GENERATION",
        "name": "OpenAI-generation",
        "startTime": START_TIME,
        "endTime": END_TIME,
        "input": json.dumps([create_message("system", system), create_message("user", prompt)]),
        "output": json.dumps(create_message("assistant", reply)),
        "providedModelName": "large",
        "usageDetails": json.dumps({"input": 100, "input_cached_tokens": 20, "output": 45, "total": 165}),
        "metadata": json.dumps({"use_case": "quiz", "user_id": "u7", "release": "1.2"}),
        "promptVersion": 3,
    } | fields


def create_span(attributes):
    encoded = [
        {"key": key, "value": {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}}
        for key, value in attributes.items()
    ]
    times = {"startTimeUnixNano": "1799400000000000000", "endTimeUnixNano": "1799400002500000000"}
    return {"traceId": "a1", "spanId": "b1", "name": "chat large", **times, "attributes": encoded}


def create_otlp_document(*spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {"name": "a"}, "spans": list(spans)}]}]}


def encode_parts(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


GENAI_SPAN = create_span(
    {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "large",
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.output_tokens": 45,
        "gen_ai.input.messages": encode_parts("user", PROMPT),
        "gen_ai.output.messages": encode_parts("assistant", REPLY),
        "app.use_case": "quiz",
    }
)
OPENINFERENCE_SPAN = create_span(
    {
        "openinference.span.kind": "LLM",
        "llm.model_name": "large",
        "llm.token_count.prompt": 120,
        "llm.token_count.completion": 45,
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.contents.0.message_content.text": PROMPT,
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": REPLY,
        "metadata": '{"use_case": "quiz"}',
    }
)
LANGSMITH_RUN = {
    "id": "r1",
    "trace_id": "a1",
    "run_type": "llm",
    "start_time": "2027-01-05 10:00:00",
    "end_time": "2027-01-05 10:00:02.500",
    "inputs": {"messages": [[{"type": "human", "content": PROMPT}]]},
    "outputs": {"generations": [[{"text": REPLY}]]},
    "error": None,
    "extra": {"metadata": {"ls_model_name": "large", "ls_provider": "openai", "use_case": "quiz"}},
    "prompt_tokens": 120,
    "completion_tokens": 45,
}
TOOL_OBSERVATION = create_generation("a1", type="TOOL", input='{"tier": 2}', output='{"limit": 12}')
LANGFUSE_ROWS = [create_generation("a1"), TOOL_OBSERVATION]
LANGSMITH_ROWS = [LANGSMITH_RUN, LANGSMITH_RUN | {"run_type": "retriever", "inputs": {"query": "food"}}]
TOOL_SPAN = create_span({"gen_ai.operation.name": "execute_tool"})


def encode_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def encode_csv(records):
    writer = csv.writer(text := io.StringIO())
    writer.writerow(records[0])
    writer.writerows([json.dumps(cell) if isinstance(cell, dict) else cell for cell in row.values()] for row in records)
    return text.getvalue().encode()


def encode_parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


EXPORTS = {
    "genai.json": json.dumps(create_otlp_document(GENAI_SPAN, TOOL_SPAN), indent=2).encode(),
    "openinference.jsonl": encode_lines(map(create_otlp_document, (OPENINFERENCE_SPAN, TOOL_SPAN))),
    "langfuse.jsonl.gz": gzip.compress(encode_lines(LANGFUSE_ROWS)),
    "langfuse-array.json": json.dumps(LANGFUSE_ROWS, indent=2).encode(),
    "langfuse-page.json": json.dumps({"data": LANGFUSE_ROWS, "meta": {"cursor": None}}).encode(),
    "langfuse.csv.gz": gzip.compress(encode_csv(LANGFUSE_ROWS)),
    "langfuse.parquet": encode_parquet(LANGFUSE_ROWS),
    "langsmith.jsonl": encode_lines(LANGSMITH_ROWS),
    "langsmith.csv": encode_csv(LANGSMITH_ROWS),
}


@pytest.fixture
def notes():
    return []


@pytest.fixture
def read_log(tmp_path, notes):
    def read_log(data, name="log.jsonl"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else encode_lines(data))
        return read_recording(tmp_path / name, PARSER, name, notes.append)

    return read_log


@pytest.mark.parametrize("name", EXPORTS)
def test_export_yields_model_call_with_usage_and_columns(name, read_log, notes):
    (sample,) = read_log(EXPORTS[name], name)
    metadata = {"use_case": "quiz"}
    nested_columns = {"extra": {"metadata": metadata}} if "langsmith" in name else {"metadata": metadata}
    assert (sample.prompt.text, sample.prompt.columns) == (PROMPT, metadata | nested_columns)
    assert sample.survey == PARSER.parse_reply(REPLY)
    usage = sample.usage
    assert (usage.tokens, usage.latency_seconds, usage.model) == (TokenCounts(120, 45), 2.5, "large")
    assert notes == [f"1 of 2 rows of {name} are not model calls, and were left out."]


@pytest.mark.parametrize("name", EXPORTS)
def test_export_yields_user_prompt(name, notes):
    (prompt,) = read_prompt_file(EXPORTS[name], name, warn=notes.append)
    assert (prompt.text, prompt.columns["usecase"], len(notes)) == (PROMPT, "quiz", 1)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "create_document",
    [list, lambda spans: {"meta": {}, "data": spans}, lambda spans: create_otlp_document(*spans)],
    ids=["array", "page", "otlp"],
)
def test_document_larger_than_buffer_is_streamed(create_document, indent, read_log, monkeypatch):
    monkeypatch.setattr("surveygate.datasets.json_records._WINDOW_CHARACTERS", 300)
    monkeypatch.setattr("surveygate.datasets.json_records.MAX_RECORD_CHARACTERS", 5000)
    document = create_document([GENAI_SPAN | {"traceId": f"t{index}"} for index in range(20)])
    assert len(read_log(json.dumps(document, indent=indent).encode())) == 20


def test_csv_recording_has_usage_and_columns(read_log):
    row = {"ID": 1, "Prompt": PROMPT, "Reply": REPLY, "topic": "food", "input_tokens": 9, "output_tokens": 4}
    (sample,) = read_log(encode_csv([row]), "log.csv")
    assert (sample.record_id, sample.prompt.text, sample.prompt.columns["topic"]) == ("1", PROMPT, "food")
    assert (sample.survey, sample.usage.tokens) == (PARSER.parse_reply(REPLY), TokenCounts(9, 4))


PLAN = "First ask about taste, and then about price."


def create_trace(index, reply=REPLY):
    return [
        create_generation(index, f"Rate this survey: {reply}", '{"score": 4}', "You are a judge.", startTime=END_TIME),
        create_generation(index, f"Follow this plan: {PLAN}", reply, startTime="2027-01-05T10:00:01Z"),
        create_generation(index, f"{PROMPT} {index}", PLAN, "Plan a survey.", providedModelName="small"),
        create_generation(f"summary-{index}", "Summarize the answers", "Most liked it.", "You summarize answers."),
    ]


def test_trace_yields_first_prompt_and_survey(read_log, notes):
    rows = [row for index in range(3) for row in create_trace(index)]
    expected_prompts = [f"{PROMPT} {index}" for index in range(3)]
    assert [(sample.prompt.text, type(sample.survey)) for sample in read_log(rows)] == [
        (prompt, Survey) for prompt in expected_prompts
    ]
    assert notes[0].startswith("9 of 12 model calls of log.jsonl are not counted as surveys")
    assert [prompt.text for prompt in read_prompt_file(encode_lines(rows), "a.jsonl", warn=print)] == expected_prompts


def test_invalid_reply_of_survey_step_is_kept(read_log):
    rows = [*create_trace(0), *create_trace(1), *create_trace(2, "Sorry, I cannot write that survey.")]
    assert [isinstance(sample.survey, Survey) for sample in read_log(rows)] == [True, True, False]


def test_trace_cost_prices_each_model_and_excludes_judge(read_log):
    samples = read_log([row for index in range(3) for row in create_trace(index)])
    usage = price_samples(samples, {"small": TokenPrice(1, 0), "large": TokenPrice(10, 0)})[0].usage
    assert (usage.call_count, usage.latency_seconds, usage.cost) == (2, 4, pytest.approx(120 * 11 / 1e6))


def test_retried_failure_is_not_counted_as_failed_request(read_log):
    (sample,) = read_log([create_generation(1, output=None, level="ERROR"), create_generation(1, startTime=END_TIME)])
    assert isinstance(sample.survey, Survey)


def test_log_without_model_calls_yields_top_level_steps(read_log, notes):
    (sample,) = read_log([LANGSMITH_RUN | {"run_type": "chain", "parent_run_id": parent} for parent in (None, "r1")])
    assert sample.prompt.text == PROMPT
    assert "no model calls" in notes[0]


@pytest.mark.parametrize("line_index", [0, 7, 20])
@pytest.mark.parametrize("line", [b'{"id": "cut\n', b"42\n", encode_lines([create_generation("x", output=None)])])
def test_unreadable_row_is_counted(line, line_index, read_log, notes):
    lines = encode_lines(map(create_generation, range(20))).splitlines(keepends=True)
    lines.insert(line_index, line)
    assert len(read_log(b"".join(lines))) == 20
    assert notes[0].startswith("1 of 21 rows of log.jsonl could not be read")
    assert f"line {line_index + 1}:" in notes[0]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (encode_lines(map(create_generation, range(9))) + b"{\n", "line 10: not valid JSON.* 1 of 10 rows"),
        (encode_lines([create_otlp_document(create_span({"gen_ai.operation.name": "chat"}))]), "content capture"),
        (encode_lines([create_otlp_document(TOOL_SPAN)]), "none of its 1 rows is a model call"),
        (gzip.compress(b" " * 2**25), "expands to over 500 times"),
        (EXPORTS["langfuse.jsonl.gz"][:-20], "truncated or corrupt"),
        (EXPORTS["langfuse.parquet"][:-20], "not a readable Parquet file"),
    ],
    ids=["invalid rows", "no content", "no calls", "gzip bomb", "truncated gzip", "truncated Parquet"],
)
def test_unusable_file_raises_input_error(data, expected_message, read_log):
    with pytest.raises(InputError, match=expected_message):
        read_log(data)


def test_parquet_without_pyarrow_names_extra(read_log, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match=r"surveygate\[parquet\]"):
        read_log(EXPORTS["langfuse.parquet"])


def test_stored_prompt_reference_is_not_user_prompt():
    data = encode_lines([{"prompt": {"id": "pmpt_1", "version": "2"}, "input": PROMPT}])
    assert [prompt.text for prompt in read_prompt_file(data, "a.jsonl")] == [PROMPT]


def test_step_whose_surveys_are_all_truncated_is_kept(read_log):
    quizzes = [create_generation(index, reply=REPLY[:-9], system="Write a quiz.") for index in range(3)]
    samples = read_log([create_generation("a1"), *quizzes])
    assert [isinstance(sample.survey, Survey) for sample in samples] == [True, False, False, False]


def test_single_trace_excludes_judge_and_finds_wrapped_prompt(read_log):
    rows = [
        create_generation(1, PROMPT, '{"goals": ["taste"]}', "Plan a survey."),
        create_generation(1, f"Request: {PROMPT}\nGoals: taste"),
        create_generation(1, "Rate: How was it?", "4", "You are a judge."),
    ]
    (sample,) = read_log(rows)
    assert (sample.prompt.text, sample.survey) == (PROMPT, PARSER.parse_reply(REPLY))


def test_metadata_keeps_placeholder_values(read_log):
    (sample,) = read_log([create_generation(1, metadata={"question_count": 5, "type": "quiz", "model": "large"})])
    columns = {"question_count": 5, "type": "quiz"}
    assert sample.prompt.columns == columns | {"metadata": columns}


def test_csv_recording_accepts_spreadsheet_numbers(read_log):
    row = {"reply": REPLY, "input_tokens": "1.200", "output_tokens": "2,000", "latency_seconds": "2,5"}
    (sample,) = read_log(encode_csv([row]), "log.csv")
    assert (sample.usage.tokens, sample.usage.latency_seconds) == (TokenCounts(1200, 2000), 2.5)


def test_csv_row_of_totals_is_not_an_invalid_reply(read_log, notes):
    rows = [{"id": index, "prompt": PROMPT, "reply": REPLY} for index in range(20)]
    assert len(read_log(encode_csv([*rows, {"id": "Total", "prompt": "", "reply": ""}]), "log.csv")) == 20
    assert notes[0].startswith("1 of 21 rows of log.csv could not be read")


def test_new_system_prompt_that_yields_only_prose_counts_as_invalid(read_log):
    working = [create_generation(index, f"{PROMPT} {index}") for index in range(5)]
    broken = [
        create_generation(9 + index, f"Lunch {index}", "Sure!", "Now draft a questionnaire.") for index in range(5)
    ]
    assert len(read_log(working + broken)) == 10


@pytest.mark.parametrize("name", ["genai.json", "langfuse-array.json", "langsmith.jsonl", "langsmith.csv"])
def test_markdown_fence_around_export_is_ignored(name, read_log, notes):
    fenced_data = b"```%s\n%s\n```\n" % (name.split(".")[1].encode(), EXPORTS[name])
    assert read_log(fenced_data, name) == read_log(EXPORTS[name], name)
    assert notes == [f"1 of 2 rows of {name} are not model calls, and were left out."] * 2


def test_markdown_fence_is_not_invalid_reply(read_log, notes):
    (sample,) = read_log(b"```csv\n%s```\n" % encode_csv([{"reply": REPLY, "topic": "food"}]), "log.csv")
    assert (sample.survey, notes) == (PARSER.parse_reply(REPLY), [])


@pytest.mark.parametrize(("name", "header"), [("a.csv", "prompt\n"), ("a.txt", "")])
def test_markdown_fence_is_not_user_prompt(name, header):
    assert [prompt.text for prompt in read_prompt_file(f"```\n{header}Lunch\n```\n".encode(), name)] == ["Lunch"]


@pytest.mark.parametrize("format_kind", [str.title, " {} ".format])
def test_step_type_ignores_case_and_spaces(format_kind, read_log, notes):
    (sample,) = read_log([row | {"type": format_kind(row["type"])} for row in LANGFUSE_ROWS])
    assert "type" not in sample.prompt.columns
    assert notes == ["1 of 2 rows of log.jsonl are not model calls, and were left out."]


def test_uppercase_header_yields_no_telemetry_columns(read_log):
    (sample,) = read_log(encode_csv([{key.upper(): cell for key, cell in create_generation(1).items()}]), "log.csv")
    assert sample.prompt.columns.keys() == {"use_case", "METADATA"}


def test_null_token_count_is_unknown_not_zero(read_log):
    (sample,) = read_log([create_generation(1, usageDetails={"input": None, "output": 45})])
    assert sample.usage.tokens == TokenCounts()
