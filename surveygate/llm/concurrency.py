"""Transports that schedule concurrent requests: deduplication, cancellation, concurrency limits and warm-up."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass

from surveygate.llm.request import RawResponse, Request, RequestFailedError, Response, Transport
from surveygate.support.progress import Progress

DEFAULT_CONCURRENCY = 64
# Event loop iterations for a cancellation or a group of new requests to pass through the callers' nested tasks.
PROPAGATION_ITERATIONS = 10
_WARM_UP_TIMEOUT_SECONDS = 3.0


async def wait_for_propagation() -> None:
    for _ in range(PROPAGATION_ITERATIONS):
        await asyncio.sleep(0)


class _SharedCall:
    """The task that serves all equal requests."""

    def __init__(self, transport: Transport, request: Request) -> None:
        self.caller_count = 0
        self.is_sent = False  # an attempt is awaiting the provider's response
        self.is_dropped = False
        self.has_response = False  # its last attempt got one, which is stored even if the call is then cancelled
        self.task = asyncio.create_task(self._send_request(transport, request))

    def drop_if_unused(self) -> None:
        if not self.caller_count and not self.is_sent and not self.is_dropped:
            self.is_dropped = True
            self.task.cancel()

    async def _send_request(self, transport: Transport, request: Request) -> Response:
        _current_call.set(self)
        await wait_for_propagation()  # so that nothing is spent if another of the caller's requests fails at once
        return await transport.send_request(request)


_current_call: ContextVar[_SharedCall] = ContextVar("current_call")


class DeduplicatingTransport:
    """Makes one call for all requests with the same key, and repeats its `RequestFailedError` for later ones.

    A call with no callers left is cancelled, but not while it is inside a `ShieldTransport`.
    """

    def __init__(self, inner: Transport, compute_key: Callable[[Request], Hashable], progress: Progress) -> None:
        self._inner, self._compute_key, self._progress = inner, compute_key, progress
        self._calls: dict[Hashable, _SharedCall] = {}
        self._tasks: set[asyncio.Task[Response]] = set()  # includes those that are being cancelled
        self._failures: dict[Hashable, tuple[str, bool, RawResponse | None]] = {}
        self.busy_since = 0.0  # loop time at which pending_count last rose from 0

    @property
    def pending_count(self) -> int:
        return len(self._tasks)

    @property
    def sent_tasks(self) -> list[asyncio.Task[Response]]:
        return [call.task for call in self._calls.values() if call.is_sent]

    async def send_request(self, request: Request) -> Response:
        key = self._compute_key(request)
        if key in self._failures:
            raise RequestFailedError(*self._failures[key])
        call = self._calls.get(key)
        if not call or call.is_dropped:
            call = self._start_call(key, request)
        call.caller_count += 1
        try:
            await asyncio.wait([call.task])
        finally:
            call.caller_count -= 1
            call.drop_if_unused()
        return call.task.result()

    async def cancel_calls(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start_call(self, key: Hashable, request: Request) -> _SharedCall:
        def finish_call(task: asyncio.Task[Response]) -> None:
            self._tasks.remove(task)
            if self._calls.get(key) is call:
                del self._calls[key]
            if task.cancelled():
                self._progress.record_outcome("replies", "completed" if call.has_response else "cancelled")
                return
            if isinstance(error := task.exception(), RequestFailedError):
                self._failures[key] = error.reason, error.is_rejected, error.raw
            self._progress.record_outcome("replies", "failed" if error else "completed")

        if not self._tasks:
            self.busy_since = asyncio.get_running_loop().time()
        call = self._calls[key] = _SharedCall(self._inner, request)
        self._tasks.add(call.task)
        call.task.add_done_callback(finish_call)
        self._progress.record_start("replies")
        return call


@dataclass(frozen=True)
class ShieldTransport:
    """Defers `DeduplicatingTransport`'s cancellation until an attempt ends, because a sent request is billed.

    The deferred cancellation arrives when the task next suspends. So the outer transports still store a response,
    but they do not retry.
    """

    inner: Transport

    async def send_request(self, request: Request) -> Response:
        call = _current_call.get()
        if call.is_dropped:
            raise asyncio.CancelledError
        call.is_sent, call.has_response = True, False
        try:
            response = await self.inner.send_request(request)
            call.has_response = True
            return response
        finally:
            call.is_sent = False
            call.drop_if_unused()


class ConcurrencyLimitTransport:
    """Applies `concurrency` to all requests or, if it is None, the default limit to each concurrency group."""

    def __init__(self, inner: Transport, concurrency: int | None) -> None:
        self._inner, self._limit, self._is_per_group = inner, concurrency or DEFAULT_CONCURRENCY, not concurrency
        self._semaphores: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(self._limit))

    @property
    def total_limit(self) -> int:
        return self._limit * len(self._semaphores)

    async def send_request(self, request: Request) -> Response:
        async with self._semaphores[request.group.concurrency_group if self._is_per_group else ""]:
            return await self._inner.send_request(request)


class PromptCacheWarmUpTransport:
    """Delays requests with a long shared prefix until the first one has written it to the provider's prompt cache."""

    def __init__(self, inner: Transport) -> None:
        self._inner = inner
        self._warm_ups: dict[Hashable, tuple[asyncio.Event, float]] = {}  # with the loop time of the timeout

    async def send_request(self, request: Request) -> Response:
        key, now = request.statistics_key, asyncio.get_running_loop().time()
        is_first = key not in self._warm_ups
        is_warm, deadline = self._warm_ups.setdefault(key, (asyncio.Event(), now + _WARM_UP_TIMEOUT_SECONDS))
        if request.group.has_long_shared_prefix and not is_first and now < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await is_warm.wait()
        try:
            return await self._inner.send_request(request)
        finally:
            is_warm.set()
