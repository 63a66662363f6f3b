"""Estimate the calls, tokens and cost of requests without sending them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import mean
from typing import NamedTuple

from surveygate.llm.prices import PriceResolver, estimate_input_tokens, estimate_max_tokens
from surveygate.llm.request import Request, Response, TokenCounts, UsageTotals

TYPICAL_PAIR_COUNT = 100  # the most expensive of the usual cases in docs/method.md
TYPICAL_SURVEY_TOKENS = 800
_TYPICAL_JUDGE_TOKENS = 200


class PlannedRequest(NamedTuple):
    request: Request
    cached_response: Response | None


type PlannedSides = Sequence[Sequence[PlannedRequest]]


@dataclass
class CostEstimate:
    max_cost: float
    expected: UsageTotals = UsageTotals()
    maximum: UsageTotals = UsageTotals()
    judge: UsageTotals = UsageTotals()  # the judge's part of `expected`
    attribution: UsageTotals = UsageTotals()  # attribution's part of `maximum`
    cache_hit_count: int = 0
    unpriced_models: set[str] = field(default_factory=set)  # "" for an application whose calls are unknown
    application_run_count: int = 0  # expected; only `max_cost` bounds their calls
    prices: PriceResolver = field(default_factory=PriceResolver)

    def add_surveys(self, sides: PlannedSides, stops_early: bool, is_batch: bool) -> int:
        """Add the uncached requests of `sides`, and return the expected output tokens of one survey."""
        output_tokens = _estimate_output_tokens(sides, TYPICAL_SURVEY_TOKENS)
        self._add_requests(sides, output_tokens, stops_early, is_batch)
        return output_tokens

    def add_judge_answers(self, sides: PlannedSides, stops_early: bool, is_batch: bool) -> None:
        output_tokens = _estimate_output_tokens(sides, _TYPICAL_JUDGE_TOKENS)
        self.judge += self._add_requests(sides, output_tokens, stops_early, is_batch)

    def add_application(self, run_count: int, usage: UsageTotals | None) -> None:
        self.application_run_count += run_count
        self.expected += usage or UsageTotals()
        self.maximum += replace(usage or UsageTotals(), cost=self.max_cost)
        if not usage or usage.unpriced_call_count:
            self.unpriced_models.add("")

    def add_attribution(self, requests: Sequence[Request], is_batch: bool) -> None:
        maximum = sum((self._price_request(r, estimate_max_tokens(r), is_batch) for r in requests), UsageTotals())
        self.attribution += maximum
        self.maximum += maximum

    def _add_requests(self, sides: PlannedSides, output_tokens: int, stops_early: bool, is_batch: bool) -> UsageTotals:
        """Return what `sides` added to `expected`."""
        expected = UsageTotals()
        for request, cached_response in chain.from_iterable(sides):
            if cached_response:
                self.prices.record_model_version(request, cached_response.model_version)
        for side in sides:
            for index, (request, cached_response) in enumerate(side):
                if cached_response:
                    self.cache_hit_count += 1
                    continue
                self.maximum += self._price_request(request, estimate_max_tokens(request), is_batch)
                if index < TYPICAL_PAIR_COUNT or not stops_early:
                    expected += self._price_request(request, _estimate_tokens(request, output_tokens), is_batch)
        self.expected += expected
        return expected

    def _price_request(self, request: Request, tokens: TokenCounts, is_batch: bool) -> UsageTotals:
        self.prices.record_assumption(request)
        return Response("", tokens=tokens, cost=self.prices.compute_cost(request, tokens, is_batch)).usage_totals


def estimate_request_cost(request: Request, prices: PriceResolver) -> float:
    """Return the cost of a typical survey for `request`."""
    tokens = _estimate_tokens(request, TYPICAL_SURVEY_TOKENS)
    return prices.compute_cost(request, tokens)


def _estimate_output_tokens(sides: PlannedSides, default: int) -> int:
    token_counts = [response.tokens.output_tokens for side in sides for _, response in side if response]
    return round(mean(token_counts)) if token_counts else default


def _estimate_tokens(request: Request, output_tokens: int) -> TokenCounts:
    return TokenCounts(estimate_input_tokens(request), min(output_tokens, estimate_max_tokens(request).output_tokens))
