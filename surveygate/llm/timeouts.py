"""The deadline of a run, and the adaptive timeout of one attempt."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from statistics import median

from surveygate.errors import RunAbortedError
from surveygate.llm.errors import AttemptTimeoutError
from surveygate.llm.options import RunOptions
from surveygate.llm.request import Request, Response, Transport

_INITIAL_TIMEOUT_SECONDS = 180.0
_MIN_TIMEOUT_SECONDS = 10.0
_MAX_LATENCY_MULTIPLIER = 10  # high enough that only a hung request times out
_CHECK_INTERVAL_SECONDS = 1.0


class DeadlineTransport:
    """Raises `RunAbortedError` in every caller once `options.deadline_minutes` have passed since construction."""

    def __init__(self, inner: Transport, options: RunOptions) -> None:
        self._inner, self._options = inner, options
        try:
            now = asyncio.get_running_loop().time()
        except RuntimeError:
            now = time.monotonic()  # the clock of the loop that will run
        self._deadline = now + 60 * options.deadline_minutes

    async def send_request(self, request: Request) -> Response:
        try:
            async with asyncio.timeout_at(self._deadline):
                return await self._inner.send_request(request)
        except TimeoutError:
            saved_work = (
                "submitted batches are picked up, not sent again" if self._options.batch else "replies are cached"
            )
            raise RunAbortedError(
                f"Generation passed its deadline of {self._options.deadline_minutes:g} minutes. "
                f"Run again: {saved_work}."
            ) from None


@dataclass(eq=False)
class _Attempt:
    request: Request
    waiting_since: float
    timeout: asyncio.Timeout
    check_timer: asyncio.TimerHandle | None = None


class AdaptiveTimeoutTransport:
    """Measures latency, and raises `AttemptTimeoutError` for an attempt that is far slower than similar ones."""

    def __init__(self, inner: Transport) -> None:
        self._inner = inner
        self._latencies: dict[Hashable, list[float]] = defaultdict(list)
        self._pending_counts: Counter[Hashable] = Counter()
        self._attempts_by_model: dict[str, list[_Attempt]] = defaultdict(list)  # in the order sent
        self._timeout_counts: Counter[bytes] = Counter()

    @property
    def median_latency_seconds(self) -> float | None:
        latencies = [seconds for group in self._latencies.values() for seconds in group]
        return median(latencies) if latencies else None

    async def send_request(self, request: Request) -> Response:
        loop, attempts = asyncio.get_running_loop(), self._attempts_by_model[request.model]
        started = loop.time()
        attempts.append(attempt := _Attempt(request, started, asyncio.timeout(None)))
        self._pending_counts[request.statistics_key] += 1
        self._schedule_check(attempt)
        try:
            async with attempt.timeout:
                response = await self._inner.send_request(request)
        except TimeoutError:
            self._timeout_counts[request.digest] += 1
            raise AttemptTimeoutError from None
        finally:
            if attempt.check_timer:
                attempt.check_timer.cancel()
            self._pending_counts[request.statistics_key] -= 1
            del attempts[index := attempts.index(attempt)]
        now = loop.time()
        self._latencies[request.statistics_key].append(now - started)
        for later_attempt in attempts[index:]:  # a server that handles requests serially starts on these only now
            later_attempt.waiting_since = now
        return replace(response, latency_seconds=now - started)

    def _schedule_check(self, attempt: _Attempt) -> None:
        loop = asyncio.get_running_loop()
        attempt.check_timer = loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_timeout, attempt)

    def _check_timeout(self, attempt: _Attempt) -> None:
        """Expire `attempt` if it is overdue. The timeout changes as other responses arrive, so it is polled."""
        now = asyncio.get_running_loop().time()
        if now - attempt.waiting_since > self._compute_timeout_seconds(attempt.request):
            attempt.timeout.reschedule(now)
        else:
            self._schedule_check(attempt)

    def _compute_timeout_seconds(self, request: Request) -> float:
        """Return 10 times the maximum latency of similar requests, at least 10 s, doubled for each earlier timeout.

        The base is 180 s until completed requests outnumber pending ones, because early latencies are biased low.
        """
        latencies, seconds = self._latencies[request.statistics_key], _INITIAL_TIMEOUT_SECONDS
        if len(latencies) > self._pending_counts[request.statistics_key]:
            seconds = max(_MIN_TIMEOUT_SECONDS, _MAX_LATENCY_MULTIPLIER * max(latencies))
        return seconds * 2.0 ** self._timeout_counts[request.digest]
