"""Cache keys, cache policies, hit counting and invalidation."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from surveygate.llm.cache import CACHE_FILE_NAME, SECONDS_PER_DAY, CacheKey, ReplyCache
from surveygate.llm.request import Request, Route
from surveygate.llm.store import ResponseStore
from tests.harness.provider import API_KEY
from tests.llm.fakes import CHAT, GEMINI, MESSAGES, MESSAGES_BETA, create_replicates, send_requests, set_group

pytestmark = pytest.mark.looptime

BASE, HEAD = create_replicates(CHAT, 2)
KEY_ENVIRONMENT = {
    "OPENAI_BASE_URL": "http://127.0.0.1:1/v1",
    "ANTHROPIC_BASE_URL": "http://127.0.0.1:1",
    "OPENAI_API_KEY": "k",
}


@pytest.fixture
def populate_cache(create_client, monkeypatch):
    async def populate_cache(*requests, age_days=0.1):
        past_time = time.time() - age_days * SECONDS_PER_DAY
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: past_time)
            return await send_requests(create_client(), requests)

    return populate_cache


@pytest.mark.parametrize(
    ("model_request", "is_private", "expected_id"),
    [
        (Request("openai", "chat", {"model": "m"}, (1, 2)), False, "a5248ed86b6bedb45e7273982e7631ed2fde4f27bc6f4117"),
        (Request("openai", "chat", {"model": "m"}, (1, 2)), True, "0f68d7515c6a73161e1a83ffc78ba0b0da4800fa89ab3e61"),
        (Request("anthropic", "messages", {"model": "m"}), False, "d667c0fb34d9120e03a9998363f56254e70c8956faf779a9"),
        (
            Request("openai", "responses", {"model": "m"}, route=Route("a", "b", "c", "d")),
            False,
            "b917c01fd32453a0e267ce1473f9bc923f7a13fd793dcb28",
        ),
    ],
)
def test_cache_key_is_pinned(model_request, is_private, expected_id):
    assert ResponseStore(None, KEY_ENVIRONMENT, is_private).compute_key(model_request).id == expected_id


@pytest.mark.parametrize(("is_private", "api_key"), [(False, ""), (True, "k")])
def test_value_key_is_pinned(tmp_path, is_private, api_key):
    with closing(ReplyCache(tmp_path)) as cache:
        ResponseStore(cache, KEY_ENVIRONMENT, is_private).store_value(["name"], {"a": 1}, "openai")
        assert cache.load_value(CacheKey.from_parts("kept", api_key, ["name"])) == {"a": 1}


async def test_stored_value_is_loaded_by_later_run(create_client):
    create_client().store_value("name", {"a": 1})
    assert create_client().load_value("name") == {"a": 1}


async def test_value_of_undefined_provider_is_missing(create_client):
    assert create_client(is_private=True).load_value("name", "local") is None


async def test_api_and_route_are_in_cache_key(create_client, network):
    requests = MESSAGES, MESSAGES_BETA, replace(MESSAGES, api="chat"), GEMINI, replace(GEMINI, route=Route("another"))
    for _ in range(2):
        await send_requests(create_client(), requests)
    assert len(network.requests) == 5


async def test_cache_hit_needs_no_key_and_does_not_suspend(create_client, populate_cache):
    (original,) = await populate_cache(CHAT)
    with pytest.raises(StopIteration) as completion:
        create_client({"OPENAI_API_KEY": ""}).send_request(CHAT).send(None)
    assert completion.value.value == replace(original, is_cached=True)


@pytest.mark.parametrize(
    ("cache_policy", "age_days", "is_hit"),
    [("recent", 29, True), ("recent", 31, False), ("any_age", 400, True), ("bypass", 0.1, False)],
)
async def test_cache_policy_selects_stored_responses(create_client, populate_cache, cache_policy, age_days, is_hit):
    await populate_cache(CHAT, age_days=age_days)
    client, request = create_client(), set_group(CHAT, cache_policy=cache_policy)
    assert bool(client.get_cached_response(request)) == is_hit
    assert (await client.send_request(request)).is_cached == is_hit


async def test_expired_response_adds_notice(create_client, populate_cache):
    await populate_cache(CHAT, age_days=40)
    await (client := create_client()).send_request(CHAT)
    assert client.notices == ["Cached replies over 30 days old were not reused."]


async def test_bypass_reuses_response_within_run(create_client):
    client, request = create_client(), set_group(CHAT, cache_policy="bypass")
    assert await client.send_request(request) == await client.send_request(request)


async def test_bypass_stores_response(create_client, populate_cache):
    await populate_cache(set_group(CHAT, cache_policy="bypass"))
    assert create_client().get_cached_response(CHAT)


async def test_stored_response_is_redacted(create_client, network, populate_cache):
    network.text = f"The key is {API_KEY}."
    await populate_cache(CHAT)
    assert create_client().get_cached_response(CHAT).text == "The key is ***."


async def test_only_recorded_cached_responses_count_as_hits(create_client, populate_cache):
    original, _ = await populate_cache(BASE, HEAD)
    client = create_client()
    cached, _, new = await send_requests(client, [BASE, HEAD, MESSAGES])
    client.record_cache_hits([cached, cached, new])
    assert client.usage.cache_hit_count == 1
    assert client.usage.saved_cost == original.cost


@pytest.fixture
async def outdated_pair(create_client, network, populate_cache):
    """A client, a cached base response of model version v1, and a new head response of v2."""
    network.latency = 0  # fixtures run on the real clock
    await populate_cache(BASE)
    client, network.model_version = create_client(), "v2"
    base, head = await send_requests(client, [BASE, HEAD])
    client.record_cache_hits([base])
    client.invalidate_outdated_versions([[base], [head]])
    return client, base, head


async def test_outdated_version_is_invalidated_with_notice(outdated_pair):
    client, base, head = outdated_pair
    assert client.is_invalidated(base)
    assert not client.is_invalidated(head)
    assert "another snapshot" in client.notices[0]


async def test_invalidated_response_is_not_a_hit(outdated_pair):
    client, base, _ = outdated_pair
    client.record_cache_hits([base])
    assert client.usage.cache_hit_count == 0


async def test_invalidated_response_is_replaced_once(outdated_pair):
    client, base, head = outdated_pair
    replacement = await client.send_request(BASE)
    client.invalidate_outdated_versions([[base], [head]])
    assert replacement.model_version == "v2"
    assert await client.send_request(BASE) == replacement
    assert client.is_invalidated(base)


async def test_any_age_policy_ignores_invalidation(outdated_pair):
    client, base, _ = outdated_pair
    response = await client.send_request(set_group(BASE, cache_policy="any_age"))
    assert response == base
    assert not client.is_invalidated(response)


async def test_latest_group_defines_version_without_new_responses(create_client, network, populate_cache):
    await populate_cache(HEAD, age_days=2)
    network.model_version = "v2"
    await populate_cache(BASE, age_days=1)
    base, head = await send_requests(client := create_client(), [BASE, HEAD])
    client.invalidate_outdated_versions([[base], [head]])
    assert list(filter(client.is_invalidated, [base, head])) == [head]


@pytest.mark.parametrize(
    ("base_age_days", "head_age_days", "expected_requests"), [(1.1, 1, [BASE]), (1, 1.9, []), (1, 2.1, [HEAD])]
)
async def test_response_older_than_its_pair_is_invalidated(
    create_client, populate_cache, base_age_days, head_age_days, expected_requests
):
    await populate_cache(BASE, age_days=base_age_days)
    await populate_cache(HEAD, age_days=head_age_days)
    base, head = await send_requests(client := create_client(), [BASE, HEAD])
    client.invalidate_older_responses([base], [head])
    assert [response.request for response in (base, head) if client.is_invalidated(response)] == expected_requests


async def test_notices_include_those_of_cache_file(create_client, tmp_path):
    (tmp_path / CACHE_FILE_NAME).write_bytes(b"garbage" * 999)
    assert "damaged" in create_client().notices[0]
