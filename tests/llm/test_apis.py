"""Parsing of each API's response bodies."""

import json

import pytest

from surveygate.datasets.recordings import convert_export_record
from surveygate.llm.apis import APIS
from surveygate.llm.apis.base import PARSE_ERRORS
from surveygate.llm.request import TokenCounts
from tests.harness.response_bodies import PROSE, RESPONSE_BUILDERS

SURVEY = json.dumps({"title": "Café"}, ensure_ascii=False)
USAGE_BY_API = {
    "chat": {
        "prompt_tokens": 100,
        "completion_tokens": 10,
        "total_tokens": 130,
        "prompt_tokens_details": {"cached_tokens": 60},
    },
    "responses": {"input_tokens": 100, "output_tokens": 30, "input_tokens_details": {"cached_tokens": 60}},
    "messages": {"input_tokens": 40, "output_tokens": 30, "cache_read_input_tokens": 60},
    "gemini": {
        "promptTokenCount": 100,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 20,
        "cachedContentTokenCount": 60,
    },
}


def build_body(api, text=SURVEY, tool_name=None, is_truncated=False):
    return RESPONSE_BUILDERS[api]("m", text, tool_name, 9, is_truncated)


def build_gemini_body(finish_reason, *parts):
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": finish_reason}]}


@pytest.mark.parametrize("api", RESPONSE_BUILDERS)
@pytest.mark.parametrize(
    ("tool_name", "has_tools", "expected_text"),
    [("survey", True, SURVEY), ("survey", False, PROSE), (None, True, SURVEY)],
)
def test_tool_call_is_the_text_only_if_tools_were_offered(api, tool_name, has_tools, expected_text):
    assert APIS[api].parse_response(build_body(api, tool_name=tool_name), has_tools).text == expected_text


@pytest.mark.parametrize("api", RESPONSE_BUILDERS)
def test_truncated_tool_call_is_cut_off(api):
    assert (
        APIS[api].parse_response(build_body(api, SURVEY[:5], "survey", is_truncated=True), True).finish_reason
        == "cut off"
    )


@pytest.mark.parametrize("api", RESPONSE_BUILDERS)
def test_tool_call_in_logged_response_is_the_reply(api):
    assert convert_export_record({"input": "Ask", "response": build_body(api, tool_name="survey")})["reply"] == SURVEY


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "content": PROSE, "tool_calls": [{"function": {"arguments": SURVEY}}]},
        {"type": "ai", "content": "", "tool_calls": [{"name": "survey", "args": json.loads(SURVEY)}]},
        {"role": "assistant", "content": [{"type": "tool_use", "input": json.loads(SURVEY)}]},
        [{"type": "reasoning"}, {"type": "function_call", "arguments": SURVEY}],
    ],
)
def test_tool_call_in_logged_message_is_the_reply(message):
    assert convert_export_record({"input": "Ask", "output": message})["reply"] == SURVEY


@pytest.mark.parametrize(
    ("api", "body", "expected_reason"),
    [
        ("chat", {"choices": [{"message": {"content": None, "refusal": "No."}}]}, "refused"),
        ("chat", {"choices": [{"finish_reason": "content_filter"}]}, "filtered"),
        ("responses", {"output": [{"type": "function_call", "arguments": "{}"}]}, "a tool call"),
        ("messages", {"content": [{"type": "tool_use", "input": {}}]}, "a tool call"),
        ("messages", {"content": [{"type": "redacted_thinking"}], "stop_reason": "end_turn"}, "only reasoning"),
        ("messages", {"content": [], "stop_reason": "refusal"}, "refused"),
        ("gemini", build_gemini_body("STOP", {"functionCall": {"args": {}}}), "a tool call"),
        ("gemini", build_gemini_body("STOP", {"text": "Hm.", "thought": True}), "only reasoning"),
        ("gemini", build_gemini_body("RECITATION"), "filtered"),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, "filtered"),
    ],
)
def test_response_without_text_has_finish_reason(api, body, expected_reason):
    assert APIS[api].parse_response(body, False).finish_reason == expected_reason


@pytest.mark.parametrize(("api", "usage"), USAGE_BY_API.items())
def test_token_counts_include_thinking_and_cached_tokens(api, usage):
    body = build_body(api) | {"usage": usage, "usageMetadata": usage}
    assert APIS[api].parse_response(body, False).tokens == TokenCounts(100, 30, 60)


@pytest.mark.parametrize("api", RESPONSE_BUILDERS)
def test_empty_body_raises_parse_error(api):
    with pytest.raises(PARSE_ERRORS):
        APIS[api].parse_response({"choices": [], "output": [], "content": [], "candidates": [{}]}, False)
