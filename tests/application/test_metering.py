"""`ModelCallMeter` between HTTP messages and the fake provider."""

import asyncio
import json
import sys
import threading
from contextlib import closing

import httpx2
import pytest

from surveygate.application import metering
from surveygate.application.http import HttpRequest
from surveygate.application.routing import prepare_environment
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import InputError, MissingKeyError, NoVerdict
from surveygate.llm import retry
from surveygate.llm.request import TokenCounts
from tests.harness.metering import (
    CALLS,
    CHAT_BODY,
    CHAT_PATH,
    PROMPT,
    REPLY,
    TURNS,
    assert_steps_are_metered,
    open_runs,
)
from tests.harness.provider import API_KEY, FakeProvider, create_error_response
from tests.harness.repository import ROOT
from tests.harness.response_bodies import EMBEDDING_TOKENS, RESPONSE_BUILDERS, get_token_limit
from tests.harness.response_streams import STREAM_HEADERS, render_event, render_stream

OWN_KEY = "own0123456789abcdefghij"


@pytest.fixture
async def start_run(tmp_path, provider, monkeypatch):
    monkeypatch.setattr(retry, "compute_backoff_seconds", lambda failure_count: 0)
    async with open_runs(tmp_path, provider) as start_run:
        yield start_run


def queue_faults(provider, *faults):
    remaining_faults = iter(faults)
    provider.inject_fault = lambda request: next(remaining_faults, None)


def build_stream(api):
    return render_stream(api, RESPONSE_BUILDERS[api]("m", REPLY, None, 600, False), {})


@pytest.mark.parametrize("tools", [{}, {"tools": [{"name": "add_question"}]}], ids=["text", "tool"])
@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("api", CALLS)
async def test_application_receives_provider_bytes_live_and_from_cache(start_run, provider, api, is_streamed, tools):
    request = start_run().build_api_request(api, is_streamed, **tools)
    for run in (first_run := start_run(), start_run()):
        response = await (meter := run.create_meter()).handle_request(request)
        assert len(provider.requests) == 1
        [metered_response] = meter.responses
        assert (metered_response.tokens, metered_response.finish_reason) == (TokenCounts(250, 600), None)
        assert metered_response.list_cost == first_run.client.usage.cost > 0
    with httpx2.Client(verify=False, trust_env=False) as http_client:
        expected = http_client.post(request.target, content=request.body)
    assert (response.body, response.headers["content-type"]) == (expected.content, expected.headers["content-type"])
    assert provider.requests[0].headers["authorization"] == f"Bearer {API_KEY}"


async def test_usage_chunk_is_kept_if_application_asked(start_run):
    run = start_run()
    request = run.build_api_request("chat", True, stream_options={"include_usage": True})
    assert b'"completion_tokens": 600' in (await run.create_meter().handle_request(request)).body


async def test_server_that_rejects_stream_options_is_called_without(start_run, provider):
    run = start_run()
    rejection = create_error_response(422, "Extra inputs are not permitted: stream_options")
    provider.inject_fault = lambda request: rejection if "stream_options" in request.json else None
    assert (await run.create_meter().handle_request(run.build_api_request("chat", True))).status == 200
    assert run.client.usage.output_tokens > 0


@pytest.mark.parametrize("fault", ["early end", "lost connection", "error event"])
@pytest.mark.parametrize("api", CALLS)
async def test_failed_stream_is_billed_and_retried(start_run, provider, api, fault):
    stream, headers = build_stream(api).partition("\n\n")[0] + "\n\n", dict(STREAM_HEADERS)
    if fault == "error event":
        stream += render_event({"type": "error", "error": {"type": "api_error", "message": "Failed."}})
    elif fault == "lost connection":
        headers |= {"content-length": 10**6, "connection": "close"}
    queue_faults(provider, (200, stream, headers))
    run = start_run()
    await (meter := run.create_meter()).handle_request(run.build_api_request(api, True))
    assert [response.text for response in meter.responses] == [REPLY]
    assert run.client.usage.call_count == len(provider.requests) == 2


@pytest.mark.parametrize(
    ("path", "body", "variable"),
    [
        ("/v1/embeddings", {"model": "text-embedding-3-small", "input": "tea"}, "OPENAI_API_KEY"),
        ("/v1beta/models/gemini-embedding-001:embedContent", {"content": {"parts": []}}, "GEMINI_API_KEY"),
        ("/v1beta/models/gemini-embedding-001:batchEmbedContents", {"requests": [{}]}, "GEMINI_API_KEY"),
    ],
)
async def test_embedding_is_priced_without_token_limit(start_run, provider, path, body, variable):
    run = start_run(max_cost=0.001)
    await (meter := run.create_meter()).handle_request(run.build_request(path, body, variable))
    [response] = meter.responses
    assert provider.requests[0].json == body
    assert response.list_cost > 0
    assert response.tokens.output_tokens == 0
    assert 0 < response.tokens.input_tokens <= EMBEDDING_TOKENS


async def test_sides_share_call_in_flight_despite_volatile_parts(start_run, provider):
    run = start_run()
    base, head = run.create_meter(side="base"), run.create_meter()
    reordered_body = {"messages": TURNS, "model": "gpt-6-luna", "user": "b"}
    await asyncio.gather(
        base.handle_request(run.build_request(body=CHAT_BODY | {"user": "a"}, traceparent="1")),
        head.handle_request(run.build_request(body=reordered_body, traceparent="2")),
    )
    assert base.responses[0].request == head.responses[0].request
    assert [(request.json["user"], request.headers["traceparent"]) for request in provider.requests] == [("a", "1")]


@pytest.mark.parametrize(
    "scope",
    [{"replicate_index": 1}, {"prompt": UserPrompt("Other", {})}, {"prompt": PROMPT._replace(occurrence_index=1)}],
)
async def test_other_prompt_or_replicate_gets_own_response(start_run, provider, scope):
    run = start_run()
    for meter in (run.create_meter(), run.create_meter(**scope)):
        await meter.handle_request(run.build_request())
    assert len(provider.requests) == 2


async def test_tool_call_id_from_gemini_client_is_sent_but_not_part_of_key(start_run, provider):
    def build_contents(call_id):
        return [*TURNS, {"role": "model", "parts": [{"functionCall": {"id": call_id, "name": "save"}}]}]

    run = start_run()
    base, head = run.create_meter(side="base"), run.create_meter()
    for meter, call_id in ((base, "a"), (head, "b")):
        await meter.handle_request(run.build_api_request("gemini", False, contents=build_contents(call_id)))
    assert base.responses[0].request == head.responses[0].request
    assert [request.json["contents"] for request in provider.requests] == [build_contents("a")]


async def test_order_of_schema_properties_is_part_of_key(start_run, provider):
    run = start_run()
    for properties in ({"a": {}, "b": {}}, {"b": {}, "a": {}}):
        body = CHAT_BODY | {"response_format": {"properties": properties}}
        await run.create_meter().handle_request(run.build_request(body=body))
    assert len(provider.requests) == 2


async def test_parallel_and_later_repeats_are_new_occurrences(start_run, provider):
    for run in (start_run(), start_run()):
        meter = run.create_meter()
        await asyncio.gather(meter.handle_request(run.build_request()), meter.handle_request(run.build_request()))
        await meter.handle_request(run.build_request())
        assert len(meter.responses) == len(provider.requests) == 3


@pytest.mark.parametrize("is_disconnect_noticed", [True, False])
async def test_retry_of_undelivered_call_is_billed_once(start_run, provider, is_disconnect_noticed):
    def hold_response(request):
        has_arrived.set()
        may_respond.wait(10)
        return 0

    has_arrived, may_respond = threading.Event(), threading.Event()
    provider.latency = hold_response
    meter = (run := start_run()).create_meter()
    first_attempt = asyncio.create_task(meter.handle_request(run.build_request()))
    await asyncio.to_thread(has_arrived.wait, 10)
    headers = {} if is_disconnect_noticed else {"x-stainless-retry-count": "1"}
    second_attempt = asyncio.create_task(meter.handle_request(run.build_request(**headers)))
    await asyncio.sleep(0)  # the retry arrives before the cancellation
    if is_disconnect_noticed:
        first_attempt.cancel()
    may_respond.set()
    await asyncio.gather(first_attempt, second_attempt, return_exceptions=True)
    assert len(meter.responses) == len(provider.requests) == run.client.usage.call_count == 1


async def test_final_error_reaches_application_and_is_not_sent_again(start_run, provider):
    provider.inject_fault = lambda request: create_error_response(400, "Bad schema.", {"x-request-id": "7"})
    meter = (run := start_run()).create_meter()
    for _ in range(2):
        response = await meter.handle_request(run.build_request())
        assert (response.status, response.headers["x-request-id"]) == (400, "7")
        assert json.loads(response.body) == {"error": {"message": "Bad schema."}}
    assert (meter.failure.reason, meter.responses, len(provider.requests)) == ("HTTP 400: Bad schema.", [], 1)


@pytest.mark.parametrize("details", [{"code": "content_filter"}, {"failed_generation": "{"}])
async def test_filtered_or_rejected_output_keeps_its_status_in_cache(start_run, provider, details):
    provider.inject_fault = lambda request: create_error_response(400, "No.", **details)
    for run in (start_run(), start_run()):
        assert (await run.create_meter().handle_request(run.build_request())).status == 400
    assert len(provider.requests) == 1


async def test_application_can_fall_back_from_unknown_model(start_run, provider):
    queue_faults(provider, create_error_response(404, "No.", code="model_not_found"))
    meter = (run := start_run()).create_meter()
    assert (await meter.handle_request(run.build_request(body=CHAT_BODY | {"model": "old"}))).status == 404
    assert (await meter.handle_request(run.build_request())).status == 200
    assert "openai/old is unknown or retired" in str(meter.model_error)


async def test_paused_turn_reaches_application(start_run, provider):
    queue_faults(provider, (200, {"content": [], "stop_reason": "pause_turn"}))
    meter = (run := start_run()).create_meter()
    request = run.build_api_request("messages", False, tools=[{"type": "web_search_20250305", "name": "web_search"}])
    assert b"pause_turn" in (await meter.handle_request(request)).body
    assert meter.unmetered_endpoints == {"127.0.0.1: fees of the tool web_search"}


async def test_expired_stored_response_names_the_fix(start_run, provider):
    await (run := start_run()).create_meter().handle_request(run.build_api_request("responses", False))
    meter = (run := start_run()).create_meter()
    await meter.handle_request(run.build_api_request("responses", False))
    queue_faults(provider, create_error_response(400, "Previous response with id '1' not found."))
    with pytest.raises(NoVerdict, match=r"no longer stores.*--fresh"):
        await meter.handle_request(run.build_api_request("responses", False, previous_response_id="1"))


@pytest.mark.parametrize("api", CALLS)
async def test_budget_stops_loop(start_run, provider, api):
    provider.output_tokens = 2000
    meter = (run := start_run(max_cost=0.2 if api not in ("chat", "responses") else 0.01)).create_meter()
    with pytest.raises(NoVerdict, match="The budget is spent"):
        while True:
            await meter.handle_request(run.build_api_request(api, True))
    assert 0 < run.client.usage.cost <= run.client._max_cost
    assert run.client.usage.call_count == len(provider.requests)
    assert all(get_token_limit(request.json) for request in provider.requests)


async def test_call_limit_stops_loop_that_costs_nothing(start_run, provider, monkeypatch):
    monkeypatch.setattr(metering, "MAX_MODEL_CALLS", 3)
    for run in (start_run(), start_run()):
        meter = run.create_meter()
        with pytest.raises(NoVerdict, match="more than 3 model calls for one survey on head"):
            while True:
                await meter.handle_request(run.build_request(body=CHAT_BODY | {"model": "local"}))
    assert len(provider.requests) == 3


async def test_statistics_are_shared_by_step_across_prompts(start_run):
    async def list_statistics_keys(text, *system_prompts):
        meter = run.create_meter(UserPrompt(text, {}))
        for system_prompt in system_prompts:
            turns = [{"role": "system", "content": system_prompt}, {"role": "user", "content": text}]
            await meter.handle_request(run.build_request(body=CHAT_BODY | {"messages": turns}))
        return [response.request.statistics_key for response in meter.responses]

    run = start_run()
    keys = await list_statistics_keys("About tea", "Outline.", "Write.")
    assert keys == await list_statistics_keys("About cats", "Outline.", "Write.")
    assert len({*keys, *await list_statistics_keys("About dogs", "Write.")}) == 3


async def test_invalidated_response_is_requested_again(start_run, provider):
    await (run := start_run()).create_meter().handle_request(run.build_request())
    provider.model_version = "2027-02-02"
    base, head = (run := start_run()).create_meter(), run.create_meter(replicate_index=1)
    for meter in (base, head):
        await meter.handle_request(run.build_request())
    run.client.record_cache_hits(base.responses)
    assert run.client.usage.cache_hit_count == 1
    run.client.invalidate_outdated_versions([base.responses, head.responses])
    assert run.client.is_invalidated(base.responses[0])
    assert b"2027-02-02" in (await run.create_meter().handle_request(run.build_request())).body


def test_only_model_keys_that_are_set_get_dummy_values(tmp_path):
    environment = {"ANTHROPIC_API_KEY": "sk-ant-real", "PINECONE_API_KEY": "p", "DATABASE_TOKEN": "d"}
    prepared = prepare_environment(environment, tmp_path)
    assert prepared.pop("ANTHROPIC_API_KEY").startswith("sk-ant-surveygate-dummy")
    assert prepared == {"PINECONE_API_KEY": "p", "DATABASE_TOKEN": "d"}


@pytest.mark.parametrize(("file_name", "has_dummy"), [(".env", False), (".env.example", True)])
def test_dummy_key_does_not_shadow_dotenv_file(tmp_path, file_name, has_dummy):
    (tmp_path / file_name).write_text(f"OPENAI_API_KEY={OWN_KEY}")
    assert ("OPENAI_API_KEY" in prepare_environment({}, tmp_path)) == has_dummy


@pytest.mark.parametrize("unset_suffix", ["_KEY", "OPENAI_API_KEY"])
async def test_cache_serves_without_key(start_run, provider, unset_suffix):
    await (run := start_run()).create_meter().handle_request(run.build_request())
    run = start_run(**{name: None for name in provider.get_environment() if name.endswith(unset_suffix)})
    meter = run.create_meter()
    assert (await meter.handle_request(run.build_request())).status == 200
    with pytest.raises(MissingKeyError, match="OPENAI_API_KEY is not set"):
        await meter.handle_request(run.build_request())


@pytest.mark.parametrize(
    ("url", "variable", "expected_path", "expected_model"),
    [
        ("https://api.openai.com/v1/chat/completions", "OPENAI_API_KEY", CHAT_PATH, "openai/gpt-6-luna"),
        ("https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY", "/v1/messages", "anthropic/gpt-6-luna"),
        (
            "https://openrouter.ai/api/v1/chat/completions",
            "OPENROUTER_API_KEY",
            "/router/chat/completions",
            "openrouter/gpt-6-luna",
        ),
    ],
)
async def test_fixed_url_is_redirected_with_its_own_key(
    start_run, provider, url, variable, expected_path, expected_model
):
    run = start_run(SURVEYGATE_OPENROUTER_BASE_URL=f"{provider.url}/router", **{variable: OWN_KEY})
    await (meter := run.create_meter()).handle_request(run.build_request(url, variable=variable))
    assert [(r.path, r.headers["authorization"]) for r in provider.requests] == [(expected_path, f"Bearer {OWN_KEY}")]
    assert meter.responses[0].request.model == expected_model


async def test_key_in_query_is_replaced_and_not_part_of_cache_key(start_run, provider):
    path, body, variable = CALLS["gemini"]
    for run in (start_run(), start_run(GEMINI_API_KEY="AIza-rotated")):
        url = f"{provider.url}{path}?key={run.dummy_keys[variable]}"
        await run.create_meter().handle_request(HttpRequest("POST", url, {}, json.dumps(body).encode()))
    assert [request.query for request in provider.requests] == [{"key": API_KEY}]


@pytest.mark.parametrize("source", ["other provider", ".env"])
async def test_dummy_key_for_other_host_is_an_error(start_run, tmp_path, source):
    with closing(FakeProvider()) as other_server:
        if source == ".env":
            (tmp_path / ".env").write_text(f"OPENAI_BASE_URL={other_server.url}/v1")
        run = start_run(ANTHROPIC_BASE_URL=None if source == ".env" else other_server.url)
        meter = run.create_meter()
        assert other_server.url.removeprefix("http://") in meter.intercepted_hosts
        with pytest.raises(InputError, match=r"sent OPENAI_API_KEY to http://127.*set OPENAI_BASE_URL"):
            await meter.handle_request(run.build_request(other_server.url + CHAT_PATH))
        assert other_server.requests == []


async def test_malformed_base_url_is_an_error(start_run):
    run = start_run(OPENAI_BASE_URL="127.0.0.1:1/v1")
    with pytest.raises(InputError, match="OPENAI_BASE_URL is not an address"):
        await run.create_meter().handle_request(run.build_request("http://127.0.0.1:1" + CHAT_PATH))


async def test_redirect_is_not_followed(start_run, provider):
    queue_faults(provider, (307, "", {"location": f"{provider.url}/elsewhere"}))
    meter = (run := start_run()).create_meter()
    response = await meter.handle_request(run.build_request())
    assert (response.status, response.headers["location"]) == (307, f"{provider.url}/elsewhere")
    assert (len(provider.requests), meter.failure) == (1, None)


@pytest.mark.parametrize("key", [API_KEY, OWN_KEY])
async def test_echoed_key_is_neither_delivered_nor_stored(start_run, provider, key):
    provider.write_reply = lambda body: f"Your key is {key}"
    headers = {"authorization": f"Bearer {key}"} if key == OWN_KEY else {}
    for run in (start_run(), start_run()):
        response = await (meter := run.create_meter()).handle_request(run.build_request(**headers))
        assert b"Your key is ***" in response.body
        assert key not in repr([meter.responses, meter.responses[0].request])
    assert [request.headers["authorization"] for request in provider.requests] == [f"Bearer {key}"]


async def test_other_endpoint_is_forwarded_and_listed(start_run, provider):
    provider.inject_fault = lambda request: (200, {"id": "file-1"})
    meter = (run := start_run()).create_meter()
    response = await meter.handle_request(run.build_request("/v1/files/file-1/content", method="GET"))
    assert json.loads(response.body) == {"id": "file-1"}
    assert provider.requests[0].headers["authorization"] == f"Bearer {API_KEY}"
    assert (meter.unmetered_endpoints, meter.responses) == ({"GET 127.0.0.1/v1/files/*/content"}, [])


@pytest.mark.parametrize(("name", "counts"), [("steps_openai.py", (9, 1, 2)), ("steps_anthropic.py", (5, 1, 0))])
async def test_real_sdk_works_through_proxy(start_run, name, counts):
    await assert_steps_are_metered(run := start_run(), [sys.executable, ROOT / "tests/data/examples" / name], *counts)
    assert run.client.usage.call_count == counts[0]
