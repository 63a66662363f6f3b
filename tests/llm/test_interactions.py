"""Gemini's Interactions API, from a request file to a response."""

import json

import pytest

from surveygate.attribution.edits import EditSet
from surveygate.datasets.recordings import convert_export_record
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import InputError
from surveygate.llm.apis import APIS
from surveygate.llm.apis.base import PARSE_ERRORS
from surveygate.llm.http import HttpTransport
from surveygate.llm.token_limits import TokenLimitPolicy
from surveygate.sources.request_file import parse_request_file
from surveygate.sources.request_parts import extract_request_parts, get_response_schema
from surveygate.sources.request_template import RequestTemplate
from surveygate.sources.source import Source
from tests.harness.provider import API_KEY
from tests.harness.response_bodies import RESPONSE_BUILDERS

SCHEMA = {"type": "object"}
TEXT_FORMAT = {"type": "text", "mime_type": "application/json", "schema": SCHEMA}


def create_step(step_type, text):
    return {"type": step_type, "content": [{"type": "text", "text": text}]}


def build_template(**fields):
    body = {"model": "gemini-m", "system_instruction": "Write.", "input": [create_step("user_input", "<<prompt>>")]}
    document = {"version": 1, "provider": "google", "api": "interactions", "body": body | fields}
    request = parse_request_file(json.dumps(document), "r.json")
    return RequestTemplate(Source("r.json"), request, extract_request_parts(request), is_request_file=True)


async def test_request_is_sent_with_gemini_key(provider):
    provider.write_reply = lambda body: "{}"
    transport = HttpTransport(provider.get_environment())
    await transport.send_request(build_template().build_request(UserPrompt("Tea", {})))
    await transport.close()
    assert [(sent.path, sent.headers["x-goog-api-key"]) for sent in provider.requests] == [
        ("/v1/interactions", API_KEY)
    ]


def test_token_limit_is_added_to_generation_config():
    request = build_template(generation_config={"seed": 1}).build_request(UserPrompt("Tea", {}))
    body = TokenLimitPolicy().choose_limit(request, is_required=True).apply_to_body(request.body)
    assert list(body["generation_config"]) == ["seed", "max_output_tokens"]


@pytest.mark.parametrize("response_format", [TEXT_FORMAT, [TEXT_FORMAT]])
def test_response_schema_is_found(response_format):
    assert get_response_schema(build_template(response_format=response_format).request) == SCHEMA


@pytest.mark.parametrize(
    "fields",
    [
        {"agent": "deep-research"},
        {"previous_interaction_id": "1"},
        {"webhook_config": {"uris": ["http://127.0.0.1"]}},
        {"tools": [{"type": "google_search"}]},
        {"input": [{"type": "text", "text": "<<prompt>>"}, {"type": "image", "uri": "http://127.0.0.1"}]},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_unsafe_field_is_refused(fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        build_template(**fields)


def test_moved_user_prompt_is_appended_as_step():
    base = build_template(system_instruction="Write. <<date:%Y>>")
    head = build_template(system_instruction="Write. <<date:%Y>>\n<<prompt>>", input=[create_step("user_input", "Go")])
    edit_set = EditSet(base, head)
    templates = [edit_set.build_template([index]) for index in range(len(edit_set.edits))]
    assert {step["type"] for template in templates for step in template.request.body["input"]} == {"user_input"}


@pytest.mark.parametrize("status", ["failed", "cancelled", "in_progress"])
def test_unfinished_interaction_raises_parse_error(status):
    with pytest.raises(PARSE_ERRORS):
        APIS["interactions"].parse_response({"status": status, "steps": [create_step("model_output", "{")]}, False)


def test_logged_interaction_has_prompt_and_reply():
    body = RESPONSE_BUILDERS["interactions"]("m", "{}", None, 9, False)
    body["steps"].insert(0, create_step("user_input", "Tea"))
    assert convert_export_record(body) == {"id": "1", "prompt": "Tea", "reply": "{}", "stopped": None, "model": "m"}
