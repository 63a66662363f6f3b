"""Plain-text sentences on what a comparison covered: its slices, and the usage of a survey on both sides."""

from collections.abc import Callable, Sequence

from surveygate.metrics.usage import UsageSummary, summarize_usage
from surveygate.report.outcomes import format_latency, format_survey_cost
from surveygate.report.wording import format_count
from surveygate.results import Measurements
from surveygate.stats.outcome import AnalysisResult, SliceOutcome
from surveygate.support.text import truncate_words

_MAX_LABEL_WORDS = 6


def describe_slice_coverage(analysis: AnalysisResult, max_labels: int = 10) -> str:
    """Name up to `max_labels` tested slices, and as many untested ones. Return "" if there are no slices."""
    tested = [outcome for outcome in analysis.slices if outcome.status != "untested"]
    untested = [outcome for outcome in analysis.slices if outcome.status == "untested"]
    sentences = []
    if tested:
        sentences.append(f"Covered {format_count(len(tested), 'slice')}{_format_labels(tested, max_labels)}.")
    if untested:
        count = f"{len(untested):,}" if tested else format_count(len(untested), "slice")
        sentences.append(f"{count} untested{_format_labels(untested, max_labels)}.")
    return " ".join(sentences)


def _format_labels(outcomes: Sequence[SliceOutcome], max_labels: int) -> str:
    labels = [truncate_words(outcome.slice.label, _MAX_LABEL_WORDS) for outcome in outcomes[:max_labels]]
    return f": {', '.join(labels)}{', …' if len(outcomes) > max_labels else ''}" if labels else ""


def summarize_sides(measurements: Measurements) -> tuple[UsageSummary, UsageSummary]:
    """Return the usage of base and head in the random sample. The pairs added for slices would bias it."""
    return summarize_usage(measurements.pairing.base), summarize_usage(measurements.pairing.head)


def describe_usage(measurements: Measurements) -> str:
    """State both sides' cost and latency, with tokens if a side is free or unpriced. Return "" if all is unknown."""
    base, head = summarize_sides(measurements)
    has_steps = max(base.calls_per_survey or 1, head.calls_per_survey or 1) > 1
    is_priced = base.cost_per_survey and head.cost_per_survey
    items = [
        _format_sides("cost", base.cost_per_survey, head.cost_per_survey, format_survey_cost),
        "" if is_priced else _format_sides("tokens", _sum_tokens(base), _sum_tokens(head), "{:,.0f}".format),
        _format_sides("calls", base.calls_per_survey, head.calls_per_survey, "{:.2g}".format) if has_steps else "",
        _format_sides("latency", base.latency_seconds, head.latency_seconds, format_latency),
    ]
    return f"Per survey: {', '.join(filter(None, items))}." if any(items) else ""


def _sum_tokens(usage: UsageSummary) -> float | None:
    return None if usage.input_tokens is None else usage.input_tokens + (usage.output_tokens or 0)


def _format_sides(label: str, base: float | None, head: float | None, format_value: Callable[[float], str]) -> str:
    if base is None and head is None:
        return ""
    return f"{label} {'→'.join('unknown' if value is None else format_value(value) for value in (base, head))}"
