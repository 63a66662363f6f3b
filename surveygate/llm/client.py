"""`LlmClient`, which composes the transports for one run."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from surveygate.errors import InputError, MissingKeyError
from surveygate.llm.apis import APIS
from surveygate.llm.batch import BatchProcessor, BatchTransport
from surveygate.llm.budget import Budget, BudgetTransport, UsageTracker
from surveygate.llm.cache import ReplyCache
from surveygate.llm.concurrency import (
    ConcurrencyLimitTransport,
    DeduplicatingTransport,
    PromptCacheWarmUpTransport,
    ShieldTransport,
)
from surveygate.llm.endpoints import resolve_endpoint
from surveygate.llm.errors import ErrorTranslator
from surveygate.llm.http import HttpTransport
from surveygate.llm.options import RunOptions
from surveygate.llm.prices import PriceResolver
from surveygate.llm.rate_limit import RateLimitTransport
from surveygate.llm.request import MAX_FAILURE_FRACTION, Json, Request, Response, TokenPrice, Transport, UsageTotals
from surveygate.llm.retry import RetryTransport
from surveygate.llm.store import CacheReadTransport, CacheWriteTransport, ResponseStore
from surveygate.llm.timeouts import AdaptiveTimeoutTransport, DeadlineTransport
from surveygate.llm.token_limits import TokenLimitPolicy
from surveygate.support.progress import Progress

_PREFETCH_BUDGET_FRACTION = 0.5  # the rest of max_cost is reserved for requests that are certainly needed
_DRAIN_LATENCY_MULTIPLIER = 1.5  # times the median latency
_DEFAULT_DRAIN_SECONDS = 15.0  # if no latency has been measured
_SILENT_DRAIN_SECONDS = 0.25  # a wait too short to report


@dataclass(frozen=True)
class _KeyCheckTransport:
    """Raises for a missing or malformed API key without suspending, and so before any request is sent."""

    inner: Transport
    environment: Mapping[str, str]
    http: HttpTransport | None

    async def send_request(self, request: Request) -> Response:
        endpoint = request.resolve_endpoint(self.environment)
        if not endpoint.key:
            message = f"{endpoint.key_variable} is not set, and there are replies to generate."
            raise MissingKeyError(message, request.group.name)
        if self.http and not request.forwarding:
            self.http.get_connection(request)  # imports the SDK now, so that this does not count as latency
        return await self.inner.send_request(request)


class LlmClient:
    def __init__(
        self,
        cache: ReplyCache,
        progress: Progress,
        options: RunOptions,
        max_cost: float,
        include_error_messages: bool,
        is_private: bool,
        *,
        configured_prices: Mapping[str, TokenPrice] = frozendict(),
        network: Transport | None = None,
    ) -> None:
        """`network` replaces `HttpTransport`, except for batches. For `is_private`, see `ResponseStore`."""
        self._cache, self.progress, self._options, self._max_cost = cache, progress, options, max_cost
        environment = frozendict(options.environment)  # `os.environ` is slow, and each request reads it many times
        self._http = HttpTransport(environment)
        self._store = store = ResponseStore(cache, environment, is_private)
        self.prices = PriceResolver(configured_prices, environment)
        self._usage = usage = UsageTracker(self.prices)
        self._translator = translator = ErrorTranslator(environment, include_error_messages)
        limits = TokenLimitPolicy()
        budget = Budget(max_cost, usage, limits)
        processor = BatchProcessor(cache, store, budget, usage, limits, translator, options.fresh)

        # From the innermost transport to the outermost. These run once per attempt:
        stack: Transport
        stack = budgeted = BudgetTransport(network or self._http, budget, usage, limits, lambda: limited.total_limit)
        stack = self._timeouts = AdaptiveTimeoutTransport(stack)
        stack = ShieldTransport(stack)
        stack = RateLimitTransport(stack, options.concurrency, budgeted.wait_until_affordable)
        stack = PromptCacheWarmUpTransport(stack)
        # Once per distinct request:
        stack = RetryTransport(stack, translator, usage, lambda: self._calls.busy_since, self._can_drop_pending_calls)
        stack = limited = ConcurrencyLimitTransport(stack, options.concurrency)
        stack = CacheWriteTransport(stack, store)
        stack = self._batches = BatchTransport(stack, processor, self._http, store, options)
        # Once per caller:
        stack = self._calls = DeduplicatingTransport(stack, store.compute_key, progress)
        stack = DeadlineTransport(stack, options)
        stack = _KeyCheckTransport(stack, environment, None if network else self._http)
        self._stack = CacheReadTransport(stack, store)

    @property
    def usage(self) -> UsageTotals:
        return self._usage.totals + self._store.hit_totals

    @property
    def notices(self) -> Sequence[str]:
        return [*self._store.notices, *self.prices.notices, *self._translator.notices]

    @property
    def has_queued_requests(self) -> bool:
        return self._calls.pending_count > len(self._calls.sent_tasks)

    @property
    def is_cache_durable(self) -> bool:
        """Whether everything stored so far is in the cache file. A failed write makes it False for the whole run."""
        return self._cache.is_durable

    async def send_request(self, request: Request) -> Response:
        """Return the response to `request`. A cache hit and a `MissingKeyError` do not suspend the caller.

        Equal requests share one call. If all its callers are cancelled, an unsent call is dropped, and a sent one
        continues so that its response is stored.
        """
        self._validate_batch_support(request)
        return self.prices.add_list_cost(await self._stack.send_request(request))

    def get_cached_response(self, request: Request) -> Response | None:
        """Return the stored response that the cache policy of `request` allows, without counting a hit."""
        self._validate_batch_support(request)
        return None if request.group.cache_policy == "bypass" else self._store.get_response(request)

    def record_cache_hits(self, responses: Iterable[Response]) -> None:
        """Count each cached response once in `usage`. Serving one does not, as a prefetched one may go unused."""
        self._store.record_hits(responses)

    def invalidate_outdated_versions(self, groups: Sequence[Sequence[Response]]) -> None:
        """Invalidate the cached responses whose model version is not the current one. Each group has one model."""
        self._store.invalidate_outdated_versions(groups)

    def invalidate_older_responses(self, base: Sequence[Response], head: Sequence[Response]) -> None:
        """Invalidate each cached response that predates the run of the other in its pair.

        A provider can change a model without changing its version, so only responses from one time are comparable.
        """
        self._store.invalidate_older_responses(base, head)

    def is_invalidated(self, response: Response) -> bool:
        """Return whether `response` must be requested again. The "any_age" policy ignores invalidation."""
        return self._store.is_invalidated(response)

    def store_value(self, name: object, value: Json, provider: str = "") -> None:
        """Store `value` for later runs. With `provider`, it is as private as that provider's responses."""
        self._store.store_value(name, value, provider)

    def load_value(self, name: object, provider: str = "") -> Json | None:
        """Return the value stored under `name`, of any age, and mark it as recently used."""
        return self._store.load_value(name, provider)

    def can_prefetch(self, request_count: int) -> bool:
        """Return whether the estimated cost with `request_count` more requests is within half of `max_cost`."""
        estimated_cost = self._usage.estimate_total_cost(request_count + self._calls.pending_count)
        return estimated_cost <= _PREFETCH_BUDGET_FRACTION * self._max_cost

    async def drain_requests(self, should_wait: bool, on_slow: Callable[[], None], waits_for_all: bool = False) -> None:
        """Cancel all calls. With `should_wait`, first give the sent ones, which are billed, 1.5 median latencies.

        With `waits_for_all`, only their own timeouts limit the wait.
        `on_slow` is called if the wait is long enough to notice.
        """
        if should_wait and (sent_tasks := self._calls.sent_tasks):
            loop, latency = asyncio.get_running_loop(), self._timeouts.median_latency_seconds
            deadline = loop.time() + (
                _DEFAULT_DRAIN_SECONDS if latency is None else _DRAIN_LATENCY_MULTIPLIER * latency
            )
            _, pending_tasks = await asyncio.wait(sent_tasks, timeout=_SILENT_DRAIN_SECONDS)
            if pending_tasks and (waits_for_all or loop.time() < deadline):
                self.progress.clear_line()
                on_slow()
                timeout = None if waits_for_all else max(deadline - loop.time(), _SILENT_DRAIN_SECONDS)
                await asyncio.wait(pending_tasks, timeout=timeout)
        self._usage.record_abandoned_calls(len(self._calls.sent_tasks))
        await self._calls.cancel_calls()

    async def close(self) -> None:
        """Cancel all calls and close the SDK clients. The cache stays open."""
        await self._calls.cancel_calls()
        await self._batches.close()
        await self._http.close()

    def _can_drop_pending_calls(self) -> bool:
        pending_count = self._calls.pending_count
        return pending_count <= MAX_FAILURE_FRACTION * (pending_count + self._store.response_count)

    def _validate_batch_support(self, request: Request) -> None:
        if self._options.batch and request.forwarding:
            raise InputError("--batch cannot serve an application, which waits for each response. Omit it.")
        if self._options.batch and not (
            APIS[request.api].has_batches and resolve_endpoint(request.provider, self._options.environment).has_batches
        ):
            raise InputError(f"--batch works with OpenAI's and Anthropic's APIs, not for {request.model}. Omit it.")
