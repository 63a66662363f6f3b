"""The cost and the latency of a survey. The config imports this module, so it must not load numpy."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
lazy from statistics import fmean, median, quantiles

from surveygate.llm.request import TokenCounts, Usage
from surveygate.metrics.metric import Metric, RatioIncreaseRule
lazy from surveygate.metrics.usage_column import build_usage_column
lazy from surveygate.surveys.sample import Sample

COST_METRIC_NAME, LATENCY_METRIC_NAME = "cost_per_survey", "latency_seconds"
USAGE_METRICS = (
    Metric(
        COST_METRIC_NAME, lambda samples: build_usage_column(samples, lambda usage: usage.cost), RatioIncreaseRule()
    ),
    Metric(
        LATENCY_METRIC_NAME,
        lambda samples: build_usage_column(samples, lambda usage: usage.latency_seconds),
        RatioIncreaseRule("median"),
    ),
)


@dataclass(frozen=True)
class UsageSummary:
    """The usage of one side, over the samples that have each value, invalid replies included. None if unknown."""

    cost_per_survey: float | None = None  # the mean, in US dollars at list prices
    latency_seconds: float | None = None  # the median
    p95_latency_seconds: float | None = None
    calls_per_survey: float | None = None
    input_tokens: float | None = None  # the mean
    output_tokens: float | None = None


def sum_usage(usages: Sequence[Usage]) -> Usage | None:
    """Return the usage of one survey from that of its calls. A value is unknown if any call's is."""
    if len(usages) < 2:
        return next(iter(usages), None)

    def combine_values(combine: Callable[[list[float]], float], values: Sequence[float | None]) -> float | None:
        return None if None in values else combine([value or 0.0 for value in values])

    return Usage(
        TokenCounts(*map(sum, zip(*(astuple(usage.tokens) for usage in usages), strict=True))),
        combine_values(sum, [usage.cost for usage in usages]),
        combine_values(sum, [usage.latency_seconds for usage in usages]),
        len(usages),
        " + ".join(sorted({usage.model for usage in usages})),
        combine_values(max, [usage.run_started for usage in usages]),
    )


def summarize_usage(samples: Sequence[Sample]) -> UsageSummary:
    usages = [sample.usage for sample in samples if sample.usage]
    latencies = [usage.latency_seconds for usage in usages if usage.latency_seconds is not None]
    token_counts = [usage.tokens for usage in usages if usage.tokens != TokenCounts()]
    return UsageSummary(
        cost_per_survey=_compute_mean(usage.cost for usage in usages),
        latency_seconds=median(latencies) if latencies else None,
        p95_latency_seconds=quantiles(latencies, n=20, method="inclusive")[-1] if latencies else None,
        calls_per_survey=_compute_mean(usage.call_count for usage in usages),
        input_tokens=_compute_mean(tokens.input_tokens for tokens in token_counts),
        output_tokens=_compute_mean(tokens.output_tokens for tokens in token_counts),
    )


def _compute_mean(values: Iterable[float | None]) -> float | None:
    known_values = [value for value in values if value is not None]
    return fmean(known_values) if known_values else None
