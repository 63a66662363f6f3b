"""Requests through the providers' batch APIs, at half price. A later run resumes the batches of an interrupted one."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched

from surveygate.errors import GenerationError, NoVerdict
from surveygate.llm.budget import Budget, BudgetReservation, UsageTracker
from surveygate.llm.cache import CacheKey, ReplyCache
from surveygate.llm.concurrency import wait_for_propagation
from surveygate.llm.errors import ErrorTranslator, NoResponseError, ProviderError
from surveygate.llm.http import BatchResult, Connection, HttpTransport
from surveygate.llm.options import RunOptions
from surveygate.llm.parsing import parse_response
from surveygate.llm.request import Json, Request, RequestFailedError, Response, Transport
from surveygate.llm.retry import NO_SUCCESS_TIMEOUT_SECONDS, compute_backoff_seconds
from surveygate.llm.store import ResponseStore
from surveygate.llm.token_limits import TokenLimitPolicy
from surveygate.support.files import MIB

_MAX_BATCH_ROWS = 10_000
_MAX_BATCH_BYTES = 100 * MIB
_MAX_SUBMISSIONS = 3  # of one row
_NOT_PROCESSED_STATUSES = (429, 503, 529)  # transient errors after which the batch certainly does not exist
_INITIAL_POLL_SECONDS, _MAX_POLL_SECONDS = 0.2, 60.0
_UNCONFIRMED_PREFIX = "unconfirmed:"  # with a token, the stored batch id until the provider returns the real one
_CONFIRMATION_TIMEOUT_SECONDS = 30


@dataclass(eq=False)
class BatchRow:
    request: Request
    key: CacheKey
    connection: Connection
    future: asyncio.Future[Response | None]  # cancelled if the row has no caller
    outcome: Response | RequestFailedError | GenerationError | None = None
    failure_count: int = 0


@contextmanager
def _assign_generation_error(rows: Sequence[BatchRow]) -> Iterator[None]:
    """Make a `GenerationError` the outcome of `rows` alone, each with its own subject, so that other rows continue."""
    try:
        yield
    except GenerationError as error:
        for row in rows:
            row.outcome = row.outcome or type(error)(str(error), row.request.group.name)


class BatchProcessor:
    """Submits, polls and collects batches, and sets the `outcome` of their rows."""

    def __init__(
        self,
        cache: ReplyCache,
        store: ResponseStore,
        budget: Budget,
        usage: UsageTracker,
        limits: TokenLimitPolicy,
        translator: ErrorTranslator,
        is_fresh_run: bool,
    ) -> None:
        self._cache, self._store, self._budget, self._usage, self._limits = cache, store, budget, usage, limits
        self._translator, self._is_fresh_run = translator, is_fresh_run
        self._reservations: dict[CacheKey, BudgetReservation] = {}
        self._results_by_batch: dict[str, dict[str, BatchResult]] = {}
        self._max_queued_rows: dict[str, int] = {}  # for each model whose queue has overflowed

    def has_resumable_batches(self) -> bool:
        return not self._is_fresh_run and self._cache.has_open_batches()

    async def complete_rows(self, rows: Sequence[BatchRow]) -> None:
        """Submit and collect batches until every row has an outcome or no caller."""
        if not self._cache.is_durable:
            raise NoVerdict("--batch needs a usable cache to remember its batches. Set SURVEYGATE_CACHE_DIR.")
        while self._filter_pending_rows(rows):
            async with self._cache.create_submission_lock():
                # Open batches are collected first, so that their cost counts before more is reserved.
                if not (batches := await self._find_open_batches(rows)):
                    for batch_rows in self._plan_batches(self._filter_pending_rows(rows)):
                        with _assign_generation_error(batch_rows):
                            await self._submit_batch(batch_rows)
                    batches = await self._find_open_batches(rows)
            for batch_id, batch_rows in batches.items():
                with _assign_generation_error(batch_rows):
                    await self._collect_batch(batch_id, batch_rows, should_wait=True)

    async def collect_open_batches(self, rows: Sequence[BatchRow]) -> None:
        """Collect the rows that an earlier run submitted. Raise `NoVerdict` if their batch is unfinished."""
        async with self._cache.create_submission_lock():
            batches = await self._find_open_batches(rows)
        for batch_id, batch_rows in batches.items():
            with _assign_generation_error(batch_rows):
                await self._collect_batch(batch_id, batch_rows, should_wait=False)

    def _filter_pending_rows(self, rows: Sequence[BatchRow]) -> list[BatchRow]:
        """Return the rows with a caller and no outcome, after taking the responses that a concurrent run stored."""
        for row in rows:
            row.outcome = row.outcome or self._store.get_response_since_start(row.key)
        return [row for row in rows if not row.outcome and not row.future.cancelled()]

    async def _find_open_batches(self, rows: Sequence[BatchRow]) -> dict[str, list[BatchRow]]:
        batch_ids, batches = self._cache.load_open_batches(), defaultdict(list)
        for row in self._filter_pending_rows(rows):
            if row.key.id in batch_ids:
                batches[batch_ids[row.key.id]].append(row)
        for batch_id, batch_rows in batches.items():
            if batch_id.startswith(_UNCONFIRMED_PREFIX):
                with _assign_generation_error(batch_rows):
                    await self._confirm_batch(batch_id, batch_rows[0], set(batch_ids.values()))
                return await self._find_open_batches(rows)
        return batches

    async def _confirm_batch(self, unconfirmed_id: str, row: BatchRow, known_batch_ids: set[str]) -> None:
        """Look up a submission whose response was never received, and store its id or delete it."""
        token = unconfirmed_id.removeprefix(_UNCONFIRMED_PREFIX)
        try:
            batch_id = await self._call_with_retries(row, partial(row.connection.find_batch, token, known_batch_ids))
        except ProviderError as error:
            if not self._is_fresh_run:
                raise NoVerdict(
                    "An earlier run may have submitted these requests, and the provider's batches cannot be listed "
                    f"({self._translator.describe_error(error)}). Run again later, or pass --fresh to resubmit them."
                ) from None
            batch_id = None
        if batch_id:
            self._cache.rename_batch(unconfirmed_id, batch_id)
        else:
            self._cache.delete_batch(unconfirmed_id)

    def _plan_batches(self, rows: Sequence[BatchRow]) -> list[Sequence[BatchRow]]:
        """Reserve the cost of as many rows as fit the budget, and group them by model and connection."""
        # After an error or a cancellation, reservations remain. Those of submitted rows will be billed.
        open_row_ids = self._cache.load_open_batches()
        while self._reservations:
            key, reservation = self._reservations.popitem()
            self._budget.release_reservation(reservation, is_abandoned=key.id in open_row_ids)
        groups, queued_counts = defaultdict(list), Counter[str]()
        for row in rows:
            model = row.request.model
            if queued_counts[model] == self._max_queued_rows.get(model):
                continue
            if not (new_reservation := self._budget.reserve_cost(row.request, len(rows), is_batch=True)):
                break
            self._reservations[row.key] = new_reservation
            queued_counts[model] += 1
            groups[model, row.connection].append(row)
        batches: list[Sequence[BatchRow]] = []
        for group in groups.values():
            max_row_bytes = max(len(json.dumps(row.request.body)) for row in group)
            batches += batched(group, min(_MAX_BATCH_ROWS, max(_MAX_BATCH_BYTES // max_row_bytes, 1)), strict=False)
        return batches

    async def _submit_batch(self, rows: Sequence[BatchRow]) -> None:
        bodies = {row.key.id: self._reservations[row.key].limit.apply_to_body(row.request.body) for row in rows}
        try:
            token = await self._call_with_retries(rows[0], partial(rows[0].connection.prepare_batch, bodies))
            if all(row.future.cancelled() for row in rows):
                return
            creation = asyncio.create_task(self._create_batch(rows[0], token, bodies))
            try:
                await asyncio.wait([creation])
            except asyncio.CancelledError:  # an interrupted run still waits for the batch id, to store it
                await asyncio.gather(asyncio.wait_for(creation, _CONFIRMATION_TIMEOUT_SECONDS), return_exceptions=True)
                raise
            creation.result()
        except ProviderError as error:
            raise NoVerdict(f"The batch was not accepted: {self._translator.describe_error(error)}") from None

    async def _create_batch(self, row: BatchRow, token: str, bodies: dict[str, Json]) -> None:
        self._cache.add_batch(unconfirmed_id := _UNCONFIRMED_PREFIX + token, bodies)
        submit_batch = partial(row.connection.submit_batch, token, bodies)
        try:
            batch_id = await self._call_with_retries(row, submit_batch, is_idempotent=False)
        except ProviderError as error:
            if not error.is_transient or error.status in _NOT_PROCESSED_STATUSES:
                self._cache.delete_batch(unconfirmed_id)
            raise
        self._cache.rename_batch(unconfirmed_id, batch_id)

    async def _collect_batch(self, batch_id: str, rows: list[BatchRow], should_wait: bool) -> None:
        results: dict[str, BatchResult] = {}
        default_result: ProviderError = NoResponseError("the batch held no answer for it")
        try:
            results = await self._download_results(batch_id, rows[0], should_wait)
        except ProviderError as error:
            if error.is_transient:
                description = self._translator.describe_error(error)
                raise NoVerdict(f"Batch {batch_id} cannot be reached: {description}") from None
            if "token_limit_exceeded" in error.body_text and len(rows) > 1:
                self._max_queued_rows[rows[0].request.model] = len(rows) // 2
                self._release_rows(batch_id, rows)
                return
            if error.status != 404:
                default_result = error
        # Every billed response is stored before an error can end the run.
        errors = [(row, self._record_result(row, results.get(row.key.id, default_result))) for row in rows]
        self._release_rows(batch_id, rows)
        for row, row_error in errors:
            if row_error:
                with _assign_generation_error([row]):
                    self._record_error(row, row_error)

    async def _download_results(self, batch_id: str, row: BatchRow, should_wait: bool) -> dict[str, BatchResult]:
        async def read_results() -> dict[str, BatchResult]:
            return {row_id: result async for row_id, result in row.connection.iter_batch_results(batch_id)}

        poll_seconds = _INITIAL_POLL_SECONDS
        while batch_id not in self._results_by_batch:
            if await self._call_with_retries(row, partial(row.connection.is_batch_finished, batch_id)):
                self._results_by_batch[batch_id] = await self._call_with_retries(row, read_results)
            elif should_wait:
                await asyncio.sleep(poll_seconds := min(poll_seconds * 1.5, _MAX_POLL_SECONDS))
            else:
                raise NoVerdict(
                    f"These requests are already paid for in batch {batch_id}, which has not finished. "
                    "Pass --batch to wait for it, or --fresh to pay for them again."
                )
        return self._results_by_batch[batch_id]

    def _record_result(self, row: BatchRow, result: BatchResult) -> ProviderError | None:
        """Store a complete response as the outcome of `row`. Return an error unless the injected limit caused it."""
        row.outcome = self._store.get_response_since_start(row.key)
        if row.outcome:
            return None
        if reservation := self._reservations.get(row.key):
            limit = reservation.limit
        else:  # an earlier run submitted the row, with at least the initial limit
            limit = TokenLimitPolicy().choose_limit(row.request, is_required=True)
        try:
            if isinstance(result, ProviderError):
                raise result
            response = self._usage.record_response(row.request, parse_response(row.request, result), limit, True)
        except ProviderError as error:
            if not (rejected_response := self._usage.record_error(row.request, error, limit, is_batch=True)):
                return None if self._limits.detect_rejection(row.request, limit, error) else error.with_traceback(None)
            response = rejected_response
        if not self._limits.detect_truncation(row.request, limit, response):
            row.outcome = self._store.add_response(row.request, response)
        return None

    def _record_error(self, row: BatchRow, error: ProviderError) -> None:
        self._translator.raise_for_fatal_error(row.request, error)
        row.failure_count += 1
        if error.is_filtered:
            row.outcome = self._store.add_response(row.request, self._usage.record_filtered_request(error))
        elif error.is_transient and row.failure_count < _MAX_SUBMISSIONS:
            self._usage.record_retry()
        else:
            row.outcome = self._translator.create_failure(error)

    def _release_rows(self, batch_id: str, rows: Sequence[BatchRow]) -> None:
        for row in rows:
            if reservation := self._reservations.pop(row.key, None):
                self._budget.release_reservation(reservation)
        self._cache.delete_batch_rows(batch_id, [row.key.id for row in rows])

    async def _call_with_retries[T](
        self, row: BatchRow, operation: Callable[[], Awaitable[T]], is_idempotent: bool = True
    ) -> T:
        """Retry transient errors. Unless `is_idempotent`, retry only those that show that nothing was processed."""
        loop, failure_count = asyncio.get_running_loop(), 0
        deadline = loop.time() + NO_SUCCESS_TIMEOUT_SECONDS
        while True:
            try:
                with row.connection.translate_sdk_errors():
                    return await operation()
            except AttributeError, LookupError, TypeError, ValueError:  # the SDKs do not validate an HTTP 200
                error: ProviderError = NoResponseError("the answer was not a batch")
            except ProviderError as provider_error:
                error = provider_error
            self._translator.raise_for_account_error(row.request, error)
            failure_count += 1
            can_retry = error.is_transient and (is_idempotent or error.status in _NOT_PROCESSED_STATUSES)
            if not can_retry or loop.time() > deadline:
                raise error
            await asyncio.sleep(compute_backoff_seconds(failure_count))


class BatchTransport:
    """Buffers the requests made within a few loop iterations, and completes them together.

    Without `options.batch`, it only collects what an earlier run submitted, so that nothing is paid for twice, and
    passes the other requests to `inner`.
    """

    def __init__(
        self,
        inner: Transport,
        processor: BatchProcessor,
        http: HttpTransport,
        store: ResponseStore,
        options: RunOptions,
    ) -> None:
        self._inner, self._processor, self._http, self._store = inner, processor, http, store
        self._should_submit = options.batch
        self._buffer: list[BatchRow] = []
        self._worker: asyncio.Task[None] | None = None

    async def send_request(self, request: Request) -> Response:
        if not request.forwarding and (self._should_submit or self._processor.has_resumable_batches()):
            future: asyncio.Future[Response | None] = asyncio.get_running_loop().create_future()
            self._buffer.append(
                BatchRow(request, self._store.compute_key(request), self._http.get_connection(request), future)
            )
            if not self._worker or self._worker.done():
                self._worker = asyncio.create_task(self._process_buffer())
            if response := await future:
                return response
        return await self._inner.send_request(request)

    async def close(self) -> None:
        if self._worker:
            self._worker.cancel()
            await asyncio.wait([self._worker])

    async def _process_buffer(self) -> None:
        process_rows = self._processor.complete_rows if self._should_submit else self._processor.collect_open_batches
        while self._buffer:
            row_count = 0
            while row_count < len(self._buffer):
                row_count = len(self._buffer)
                await wait_for_propagation()
            rows, self._buffer, fatal_error = self._buffer, [], None
            try:
                await process_rows(rows)
            except Exception as error:
                fatal_error = error
            for row in rows:
                outcome = row.outcome or fatal_error
                if row.future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    row.future.set_exception(outcome)
                else:
                    row.future.set_result(outcome)
