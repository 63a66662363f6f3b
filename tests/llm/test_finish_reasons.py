"""A provider's failure is a failed request, and the model's invalid output is an invalid reply."""

import json

import pytest

from surveygate.datasets.recordings import convert_export_record
from surveygate.datasets.replies import FailedRequestError
from surveygate.errors import NoVerdict
from surveygate.llm.apis import APIS
from surveygate.llm.apis.base import PARSE_ERRORS, REJECTED_FINISH_REASON, extract_rejected_output
from surveygate.llm.request import TokenCounts
from tests.harness.response_bodies import RESPONSE_BUILDERS

TEXT = '{"title": "Lunch",'
REJECTION = {"code": "json_validate_failed", "failed_generation": TEXT}


def build_body(api, raw_reason):
    body = RESPONSE_BUILDERS[api]("m", TEXT, None, 9, False)
    match api:
        case "chat":
            body["choices"][0]["finish_reason"] = raw_reason
        case "gemini":
            body["candidates"][0]["finishReason"] = raw_reason
        case "responses":
            body |= {"status": "incomplete", "incomplete_details": {"reason": raw_reason}}
        case "messages":
            body["stop_reason"] = raw_reason
        case "interactions":
            body["status"] = raw_reason
    return body


FAILURES = [
    *(("chat", reason) for reason in ("error", "insufficient_system_resource", "abort", "network_error", "timeout")),
    ("responses", "server_error"),
    ("messages", "server_timeout"),
    ("messages", "pause_turn"),
    ("gemini", "OTHER"),
]


@pytest.mark.parametrize(("api", "raw_reason"), FAILURES)
def test_provider_failure_raises_parse_error(api, raw_reason):
    with pytest.raises(PARSE_ERRORS):
        APIS[api].parse_response(build_body(api, raw_reason), False)


@pytest.mark.parametrize(("api", "raw_reason"), [*FAILURES, ("gemini", "PUP_LIMITED_DISABLED")])
def test_logged_provider_failure_is_failed_request(api, raw_reason):
    with pytest.raises(FailedRequestError):
        convert_export_record({"input": "Ask", "response": build_body(api, raw_reason)})


@pytest.mark.parametrize(
    ("api", "raw_reason", "expected_reason"),
    [
        ("chat", "eos_token", None),
        ("chat", "model_length", "cut off"),
        ("chat", "content_filter: RECITATION", "filtered"),
        ("messages", "schema_enforcement_failed", "cut off"),
        ("gemini", "CONTINUATION", "cut off"),
        ("gemini", "ESCALATION", "filtered"),
        ("gemini", "MALFORMED_RESPONSE", REJECTED_FINISH_REASON),
    ],
)
def test_finish_reason_is_normalized(api, raw_reason, expected_reason):
    assert APIS[api].parse_response(build_body(api, raw_reason), False).finish_reason == expected_reason


def test_malformed_tool_call_behind_router_error_is_invalid_reply():
    body = build_body("chat", "error")
    body["choices"][0]["native_finish_reason"] = "MALFORMED_FUNCTION_CALL"
    assert APIS["chat"].parse_response(body, True).finish_reason == "a tool call"


def test_disabled_account_ends_run():
    with pytest.raises(NoVerdict, match="disabled the account"):
        APIS["gemini"].parse_response(build_body("gemini", "PUP_LIMITED_DISABLED"), False)


@pytest.mark.parametrize("api", RESPONSE_BUILDERS)
def test_usage_of_failed_response_is_parsed(api):
    assert APIS[api].parse_usage(build_body(api, "error")) == TokenCounts(250, 9)


@pytest.mark.parametrize(
    ("error_body", "expected_output"),
    [
        (REJECTION, TEXT),
        ({"error": REJECTION}, TEXT),
        ({"error": {"code": 400, "metadata": {"raw": json.dumps({"error": REJECTION})}}}, TEXT),
        ({"code": "tool_use_failed"}, ""),
        ({"error": {"code": "invalid_value", "message": "failed_generation"}}, None),
        ("Bad request", None),
    ],
)
def test_rejected_output_is_extracted(error_body, expected_output):
    assert extract_rejected_output(error_body) == expected_output


def test_logged_rejection_is_invalid_reply():
    record = {"custom_id": "1", "response": {"status_code": 400, "body": {"error": REJECTION}}}
    assert convert_export_record(record)["stopped"] == REJECTED_FINISH_REASON
