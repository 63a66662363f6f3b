"""Deduplication, cancellation, concurrency limits, prompt-cache warm-up and draining."""

import asyncio
from unittest.mock import Mock

import pytest

from surveygate.errors import MissingKeyError
from surveygate.llm.request import RequestFailedError
from tests.llm.fakes import (
    CHAT,
    FOREVER,
    MESSAGES,
    SURVEY,
    cancel_tasks,
    create_error,
    create_replicates,
    get_time,
    send_requests,
    set_group,
    start_requests,
)

pytestmark = pytest.mark.looptime


async def test_equal_requests_share_one_call(create_client, network):
    await send_requests(create_client(), [CHAT, set_group(CHAT, name="other", cache_policy="bypass")])
    assert len(network.requests) == 1


async def test_shared_response_has_its_callers_request(create_client):
    requests = [CHAT, set_group(CHAT, name="other")]
    responses = await send_requests(create_client(), requests)
    assert [response.request.group.name for response in responses] == ["the new side", "other"]


async def test_call_continues_while_one_caller_remains(create_client):
    _, cancelled, remaining = tasks = await start_requests(create_client(concurrency=1), [MESSAGES, CHAT, CHAT], 0.5)
    cancelled.cancel()
    assert (await remaining).text == SURVEY
    await cancel_tasks(tasks)


async def test_failure_is_repeated_without_a_call(create_client, network):
    client = create_client()
    network.queue_faults(create_error(400, "Too long"))
    for _ in range(2):
        with pytest.raises(RequestFailedError, match="Too long"):
            await client.send_request(CHAT)
    assert len(network.requests) == 1


@pytest.mark.parametrize("iteration_count", [1, 2, 5])
async def test_request_cancelled_within_a_few_iterations_is_never_sent(create_client, network, iteration_count):
    task = asyncio.create_task(create_client().send_request(CHAT))
    for _ in range(iteration_count):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.sleep(10)
    assert network.requests == []


async def test_missing_key_for_one_provider_prevents_calls_to_another(create_client, network):
    with pytest.raises(MissingKeyError, match="ANTHROPIC_API_KEY is not set"):
        await send_requests(create_client({"ANTHROPIC_API_KEY": ""}), [CHAT, MESSAGES])
    await asyncio.sleep(10)
    assert network.requests == []


async def test_missing_key_raises_without_suspending(create_client):
    with pytest.raises(MissingKeyError) as raised:
        create_client({"OPENAI_API_KEY": ""}).send_request(CHAT).send(None)
    assert raised.value.subject == "the new side"


async def test_cancellation_drops_queued_requests(create_client, network):
    await cancel_tasks(await start_requests(create_client(concurrency=2), create_replicates(CHAT, 10), 0.5))
    await asyncio.sleep(10)
    assert len(network.requests) == 2


async def test_dropped_request_can_be_sent_again(create_client):
    client = create_client(concurrency=1)
    await cancel_tasks(await start_requests(client, [MESSAGES, CHAT], 0.5))
    assert (await client.send_request(CHAT)).text == SURVEY


async def test_sent_request_is_stored_after_cancellation(create_client):
    await cancel_tasks(await start_requests(create_client(), [CHAT], 0.5))
    await asyncio.sleep(1)
    assert create_client().get_cached_response(CHAT).text == SURVEY


async def test_new_caller_joins_sent_request_after_cancellation(create_client, network):
    client = create_client()
    await cancel_tasks(await start_requests(client, [CHAT], 0.5))
    await client.send_request(CHAT)
    assert len(network.requests) == 1


async def test_cancelled_request_is_not_retried_after_error(create_client, network):
    network.queue_faults(create_error(500))
    await cancel_tasks(await start_requests(create_client(), [CHAT], 0.001))
    await asyncio.sleep(10)
    assert len(network.requests) == 1


async def test_cancelled_request_is_not_repeated_after_truncation(create_client, network):
    network.output_tokens = 10_000
    await cancel_tasks(await start_requests(create_client(max_cost=5), [CHAT], 0.5))
    await asyncio.sleep(10)
    assert network.billed_tokens == [8192]


@pytest.mark.parametrize(("concurrency", "expected_count"), [(None, 128), (5, 5)])
async def test_concurrency_is_per_group_unless_set(create_client, network, concurrency, expected_count):
    requests = [
        set_group(request, concurrency_group=str(index % 2))
        for index, request in enumerate(create_replicates(CHAT, 140))
    ]
    await send_requests(create_client(concurrency=concurrency), requests)
    assert network.max_pending_count == expected_count


async def test_requests_are_sent_in_order(create_client, network):
    await send_requests(create_client(), requests := create_replicates(CHAT, 100))
    assert network.requests == requests


@pytest.mark.parametrize(
    ("has_long_shared_prefix", "latency", "expected_delay"), [(False, 2, 0), (True, 2, 2), (True, 20, 3)]
)
async def test_long_shared_prefix_waits_up_to_three_seconds_for_first_response(
    create_client, network, has_long_shared_prefix, latency, expected_delay
):
    network.latency = latency
    request = set_group(CHAT, has_long_shared_prefix=has_long_shared_prefix)
    await send_requests(create_client(), create_replicates(request, 2))
    assert network.start_times[1] - network.start_times[0] == pytest.approx(expected_delay, abs=0.01)


async def test_progress_counts_each_call_once_with_its_outcome(create_client, network):
    client = create_client(progress=(progress := Mock()), concurrency=1)
    network.latency = 0.5
    network.queue_faults(create_error(400))
    first, second, third = create_replicates(CHAT, 3)
    tasks = await start_requests(client, [first, second, second, third], 0.1)
    tasks[-1].cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert progress.record_start.call_count == 3
    assert [call.args[1] for call in progress.record_outcome.call_args_list] == ["failed", "cancelled", "completed"]


async def test_progress_counts_reply_to_sent_request_whose_caller_was_cancelled(create_client, network):
    client = create_client(progress=(progress := Mock()))
    network.latency = 0.5
    (task,) = await start_requests(client, [CHAT], 0.1)
    task.cancel()
    await asyncio.sleep(1)
    progress.record_outcome.assert_called_once_with("replies", "completed")


@pytest.mark.parametrize(
    ("latency", "should_wait", "expected_seconds", "is_stored", "is_slow"),
    [
        (0.2, True, 0.1, True, False),
        (2, True, 1.9, True, True),
        (FOREVER, True, 3, False, True),
        (2, False, 0, False, False),
    ],
)
async def test_drain_waits_for_one_and_a_half_median_latencies(
    create_client, network, latency, should_wait, expected_seconds, is_stored, is_slow
):
    client, on_slow = create_client(), Mock()
    network.latency = 2
    await client.send_request(MESSAGES)
    network.latency = latency
    await cancel_tasks(await start_requests(client, [CHAT], 0.1))
    start_time = get_time()
    await client.drain_requests(should_wait, on_slow)
    assert get_time() - start_time == pytest.approx(expected_seconds, abs=0.01)
    assert bool(client.get_cached_response(CHAT)) == is_stored
    assert on_slow.called == is_slow
    assert client.usage.call_count == 2
    assert client.usage.unpriced_call_count == (not is_stored)


async def test_no_task_outlives_close(create_client):
    client = create_client(concurrency=2)
    await cancel_tasks(await start_requests(client, create_replicates(CHAT, 5), 0.5))
    await client.close()
    assert asyncio.all_tasks() == {asyncio.current_task()}
