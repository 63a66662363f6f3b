"""Read and price the optional `usage`, `latency_seconds` and `model` of a recording's rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from surveygate.llm.request import TokenCounts, TokenPrice, Usage
from surveygate.surveys.sample import Sample
lazy from surveygate.llm.prices import compute_recorded_cost

_MAX_VALUE = 1e12  # excludes infinity, and integers that overflow a float
_GROUPED_INTEGER = re.compile(r"\d{1,3}([,.\s]\d{3})+")
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?!\d{3}$)")  # "1,200" is ambiguous
_TOKEN_KEYS = (
    ("inputtokens", "prompttokens", "prompttokencount", "inputusage"),
    ("outputtokens", "completiontokens", "candidatestokencount", "completiontokencount", "outputusage"),
    ("totaltokens", "totaltokencount", "totalusage"),
)


@dataclass(frozen=True)
class _TraceUsage(Usage):
    calls: tuple[Usage, ...] = ()  # each is priced for its own model


def parse_usage(row: Mapping[str, Any]) -> Usage | None:
    """Return the unpriced usage of `row`, or None if it has none. A missing or malformed value is unknown."""
    if isinstance(calls := row.get("usage"), list) and calls and all(isinstance(call, Mapping) for call in calls):
        return _sum_usages([parse_usage(call) or Usage() for call in calls])
    tokens, latency = _parse_tokens(row.get("usage")), _parse_number(row.get("latency_seconds"))
    if tokens == TokenCounts() and latency is None:
        return None
    model = row.get("model")
    return Usage(tokens, None, latency, model=model.strip() if isinstance(model, str) else "")


def price_samples(samples: Sequence[Sample], configured_prices: Mapping[str, TokenPrice]) -> list[Sample]:
    """Return `samples` with the list cost of each one that has token counts and a model with a known price."""

    def price_sample(sample: Sample) -> Sample:
        if not (usage := sample.usage) or not usage.model or usage.tokens == TokenCounts():
            return sample
        calls = usage.calls if isinstance(usage, _TraceUsage) else (usage,)
        costs = [compute_recorded_cost(call.model, call.tokens, configured_prices) for call in calls]
        return replace(sample, usage=replace(usage, cost=None if None in costs else sum(filter(None, costs), 0.0)))

    return list(map(price_sample, samples))


def _sum_usages(calls: Sequence[Usage]) -> Usage:
    """Return the usage of a survey's `calls`. A total is unknown if one of its terms is."""
    tokens = TokenCounts(
        sum(call.tokens.input_tokens for call in calls), sum(call.tokens.output_tokens for call in calls)
    )
    latencies = [call.latency_seconds for call in calls]
    return _TraceUsage(
        TokenCounts() if any(call.tokens == TokenCounts() for call in calls) else tokens,
        latency_seconds=None if None in latencies else sum(filter(None, latencies)),
        call_count=len(calls),
        model=calls[-1].model if all(call.model for call in calls) else "",
        calls=tuple(calls),
    )


def _parse_tokens(usage: Any) -> TokenCounts:
    """Read the spellings of providers and of Langfuse, in snake or camel case. Both counts are required."""
    if not isinstance(usage, Mapping):
        return TokenCounts()
    counts = {str(key).lower().replace("_", ""): _parse_count(value) for key, value in usage.items()}
    input_tokens, output_tokens, total_tokens = (
        next((counts[key] for key in keys if counts.get(key) is not None), None) for keys in _TOKEN_KEYS
    )
    if input_tokens is None or output_tokens is None:
        return TokenCounts()
    # Anthropic's input count excludes the prompt cache. Some servers include thinking only in the total.
    input_tokens += sum(counts.get(key) or 0 for key in ("cachereadinputtokens", "cachecreationinputtokens"))
    return TokenCounts(round(input_tokens), round(max(output_tokens, (total_tokens or 0) - input_tokens)))


def _parse_count(value: Any) -> float | None:
    """Return a number of tokens, in which a spreadsheet may have grouped the digits."""
    is_grouped = isinstance(value, str) and _GROUPED_INTEGER.fullmatch(value)
    return _parse_number(re.sub(r"\D", "", value) if is_grouped else value)


def _parse_number(value: Any) -> float | None:
    """Return a non-negative number, which may be quoted, or None."""
    try:
        number = float(_DECIMAL_COMMA.sub(".", value) if isinstance(value, str) else value)
    except TypeError, ValueError, OverflowError:
        return None
    return number if 0 <= number <= _MAX_VALUE and not isinstance(value, bool) else None
