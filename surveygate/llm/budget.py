"""Usage accounting, and `max_cost` as a hard limit: a request starts only if its maximum cost fits."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache

from surveygate.errors import NoVerdict
from surveygate.llm.apis import APIS
from surveygate.llm.apis.base import REJECTED_FINISH_REASON
from surveygate.llm.errors import ProviderError
from surveygate.llm.prices import (
    PriceResolver,
    estimate_input_tokens,
    estimate_max_tokens,
    estimate_text_tokens,
    get_output_limit,
)
from surveygate.llm.request import Request, Response, TokenCounts, Transport, UsageTotals
from surveygate.llm.token_limits import (
    MAX_OUTPUT_TOKENS,
    TRUNCATED_BY_INJECTED_LIMIT,
    InjectedLimitRejectedError,
    OutputTokenLimit,
    TokenLimitPolicy,
)

_REJECTED_AT_LIMIT_TEXT = "max completion tokens reached"  # Groq sends this in place of a truncated output


class UsageTracker:
    """Prices and totals the calls that this run makes."""

    def __init__(self, prices: PriceResolver | None = None) -> None:
        self.prices, self.totals = prices or PriceResolver(), UsageTotals()
        self._totals_by_group: dict[Hashable, UsageTotals] = defaultdict(UsageTotals)

    def record_response(
        self, request: Request, response: Response, limit: OutputTokenLimit, is_batch: bool = False
    ) -> Response:
        """Return `response` with its cost. If the server reported no token counts, they are estimated."""
        tokens = response.tokens
        if tokens == TokenCounts():
            is_at_limit = limit.key_path and response.finish_reason == "cut off"
            output_tokens = limit.token_count if is_at_limit else estimate_text_tokens(response.text)
            tokens = TokenCounts(estimate_input_tokens(request), output_tokens if APIS[request.api].has_output else 0)
        return self._add_call(request, replace(response, tokens=tokens), is_batch)

    def record_error(
        self, request: Request, error: ProviderError, limit: OutputTokenLimit, is_batch: bool = False
    ) -> Response | None:
        """Bill the usage that `error` reports. If it carries the model's invalid output, return that as a response."""
        body = error.response_body
        model_version = str(body.get("model") or body.get("modelVersion") or "") if isinstance(body, dict) else ""
        response = Response("", None, model_version, APIS[request.api].parse_usage(body), raw=error.raw)
        if error.partial_output:
            tokens = response.tokens
            input_tokens = tokens.input_tokens or estimate_input_tokens(request)
            output_tokens = max(tokens.output_tokens, estimate_text_tokens(error.partial_output))
            response = replace(response, tokens=replace(tokens, input_tokens=input_tokens, output_tokens=output_tokens))
        if (text := error.rejected_output) is not None:
            finish_reason = "cut off" if text.startswith(_REJECTED_AT_LIMIT_TEXT) else REJECTED_FINISH_REASON
            response = replace(response, text=text, finish_reason=finish_reason)
            return self.record_response(request, response, limit, is_batch)
        error.is_billed = response.tokens != TokenCounts()
        if error.is_billed:
            self._add_call(request, response, is_batch)
        return None

    def record_filtered_request(self, error: ProviderError) -> Response:
        """Return the empty response that represents a content filter's HTTP error."""
        self.totals += UsageTotals(call_count=int(not error.is_billed))
        return Response("", "filtered", cost=0.0, raw=error.raw)

    def record_retry(self) -> None:
        self.totals += UsageTotals(retry_count=1)

    def record_abandoned_calls(self, call_count: int) -> None:
        """Count calls that the provider may bill, at an unknown cost."""
        self.totals += UsageTotals(call_count=call_count, unpriced_call_count=call_count)

    def estimate_total_cost(self, extra_call_count: int) -> float:
        """Return the cost so far plus `extra_call_count` calls at the highest mean cost of any request group."""
        mean_costs = (totals.cost / totals.call_count for totals in self._totals_by_group.values())
        return self.totals.cost + extra_call_count * max(mean_costs, default=0.0)

    def _add_call(self, request: Request, response: Response, is_batch: bool) -> Response:
        self.prices.record_model_version(request, version := response.model_version)
        self.prices.record_assumption(request, version)
        response = replace(response, cost=self.prices.compute_cost(request, response.tokens, is_batch, version))
        self.totals += response.usage_totals
        self._totals_by_group[request.statistics_key] += response.usage_totals
        return response


@dataclass(frozen=True)
class BudgetReservation:
    amount: float
    limit: OutputTokenLimit
    model: str


class Budget:
    def __init__(self, max_cost: float, usage: UsageTracker, limits: TokenLimitPolicy) -> None:
        self._max_cost, self._usage, self._limits = max_cost, usage, limits
        self._reserved_cost = self._abandoned_cost = 0.0
        self._reservation_counts = Counter[str]()  # by model
        self._released = asyncio.Event()

    def reserve_cost(self, request: Request, concurrency: int, is_batch: bool = False) -> BudgetReservation | None:
        """Reserve the maximum cost of one of `concurrency` requests. Return None if others must finish first."""
        if reservation := self._plan_reservation(request, concurrency, is_batch):
            self._reserved_cost += reservation.amount
            self._reservation_counts[reservation.model] += 1
        return reservation

    def release_reservation(self, reservation: BudgetReservation, is_abandoned: bool = False) -> None:
        """With `is_abandoned`, the amount stays charged, as the provider may bill a response that never arrived."""
        self._reserved_cost -= reservation.amount
        self._reservation_counts[reservation.model] -= 1
        self._abandoned_cost += reservation.amount if is_abandoned else 0.0
        self._released.set()

    async def wait_until_affordable(self, request: Request, concurrency: int) -> None:
        while not self._plan_reservation(request, concurrency, is_batch=False):
            self._released.clear()
            await self._released.wait()

    def _plan_reservation(self, request: Request, concurrency: int, is_batch: bool) -> BudgetReservation | None:
        @cache
        def compute_max_cost(output_tokens: int) -> float:
            return prices.compute_cost(request, estimate_max_tokens(request, output_tokens), is_batch)

        prices, reservation_count = self._usage.prices, self._reservation_counts.total()
        spent_cost = self._usage.totals.cost + self._abandoned_cost
        remaining_cost = self._max_cost - spent_cost
        request_limit, has_completed = get_output_limit(request), self._limits.has_completed_request(request)
        unlimited_cost = compute_max_cost(request_limit or MAX_OUTPUT_TOKENS)
        # One request goes first to learn the price. A batch may take a day, so it does so only if nothing bounds it.
        awaits_price = prices.is_provisional(request) and not (is_batch and unlimited_cost)
        if awaits_price and self._reservation_counts[request.model]:
            return None
        could_exceed = unlimited_cost * concurrency > remaining_cost
        if request_limit:  # it is sent once unchanged, so that an injected limit cannot hide its rejection
            is_limit_required = could_exceed and has_completed
        else:  # MAX_OUTPUT_TOKENS bounds only OpenAI's models
            is_limit_required = could_exceed or (unlimited_cost > 0 and request.provider != "openai")
        limit = self._limits.choose_limit(request, is_limit_required)
        # Until one request has completed, there is no evidence that the server obeys an injected limit.
        is_unverified = limit.key_path and reservation_count and not is_batch and not has_completed
        amount = unlimited_cost if is_unverified else compute_max_cost(limit.token_count)
        if amount <= remaining_cost - self._reserved_cost:
            return BudgetReservation(amount, limit, request.model)
        if reservation_count:
            return None
        raise NoVerdict(
            f"The budget is spent: ${spent_cost:.4f} of max_cost = {self._max_cost:g}, and one more request could "
            f"cost ${amount:.4f}. Raise max_cost, or run again: the replies so far are cached. "
            f"{prices.describe_assumption(request)}".rstrip()
        )


@dataclass(frozen=True)
class BudgetTransport:
    """Reserves the maximum cost of an attempt, injects the token limit that bounds it, and records the usage."""

    inner: Transport
    budget: Budget
    usage: UsageTracker
    limits: TokenLimitPolicy
    get_concurrency: Callable[[], int]

    async def wait_until_affordable(self, request: Request) -> None:
        await self.budget.wait_until_affordable(request, self.get_concurrency())

    async def send_request(self, request: Request) -> Response:
        while not (reservation := self.budget.reserve_cost(request, self.get_concurrency())):
            await self.wait_until_affordable(request)
        limit, is_abandoned = reservation.limit, False
        try:
            response = await self.inner.send_request(replace(request, body=limit.apply_to_body(request.body)))
            response = self.usage.record_response(request, response, limit)
        except asyncio.CancelledError:
            is_abandoned = True
            raise
        except ProviderError as error:
            if rejected_response := self.usage.record_error(request, error, limit):
                response = rejected_response
            elif self.limits.detect_rejection(request, limit, error):
                raise InjectedLimitRejectedError from None
            else:
                raise
        finally:
            self.budget.release_reservation(reservation, is_abandoned)
        if self.limits.detect_truncation(request, limit, response):
            return replace(response, finish_reason=TRUNCATED_BY_INJECTED_LIMIT)
        return response
