"""Format the outcome of one metric, using its label and unit."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from surveygate.metrics.usage import COST_METRIC_NAME
from surveygate.report.detail_types import ComparisonDetails
from surveygate.stats.outcome import (
    AnalysisResult,
    FaultOutcome,
    FeatureOutcome,
    MeanOutcome,
    OutlierOutcome,
    RatioOutcome,
)
from surveygate.stats.token_outcome import TokenRatioOutcome
from surveygate.support.text import format_number, lowercase_initial, truncate_text

_DIRECTION_ARROWS = {"up": "↑", "down": "↓", "wider": "↔", "narrower": "→←", None: ""}
_DIRECTION_LABELS = {"up": "rose", "down": "fell", "wider": "more varied", "narrower": "more uniform"}
_STATUS_LABELS = {"unclear": "not settled", "expected": "accepted"}
_FRACTION_LABELS = (
    (0.1, "a tenth of"),
    (0.25, "a quarter of"),
    (1 / 3, "a third of"),
    (0.5, "half"),
    (0.75, "three quarters of"),
)
_LOSS_LABELS = {
    0.1: "about a tenth of",
    0.25: "about a quarter of",
    1 / 3: "about a third of",
    0.5: "about half",
    2 / 3: "about two thirds of",
    0.75: "about three quarters of",
    0.9: "almost all",
}


class FeatureRow(NamedTuple):
    """The formatted cells of one feature in a table."""

    title: str
    base: str
    head: str
    psi: str
    status: str


def build_feature_row(
    outcome: FeatureOutcome, details: ComparisonDetails, *, include_excerpts: bool, include_interval: bool = False
) -> FeatureRow:
    """With `include_excerpts`, a drifted n-gram feature shows each side's most changed term instead of a mean."""
    base, head = format_means(outcome, 2)
    head = f"{head} {_DIRECTION_ARROWS[outcome.direction]}"
    if include_excerpts and outcome.name in details.terms and outcome.status in ("drifted", "expected"):
        increased, decreased = details.terms[outcome.name]
        base, head = (
            f"more “{truncate_text(changes[0].term, 20)}”" if changes else "–" for changes in (decreased, increased)
        )
    psi = format_psi(outcome) if include_interval else format_psi(outcome).partition(" ")[0]
    status = format_feature_status(outcome, details.analysis.verdict)
    return FeatureRow(outcome.feature.title, base, head.strip(), psi, status)


def format_legend(outcomes: Sequence[FeatureOutcome]) -> str:
    """Explain the arrows that occur in `outcomes`, and their PSI thresholds."""
    directions = {outcome.direction for outcome in outcomes}
    arrows = ", ".join(
        f"{_DIRECTION_ARROWS[direction]} {label}"
        for direction, label in _DIRECTION_LABELS.items()
        if direction in directions
    )
    thresholds = {outcome.threshold for outcome in outcomes if not outcome.feature.is_invalid_reply}
    if len(thresholds) == 1:
        limit = f"; the limit is {min(thresholds):g}"
    else:
        limit = "; each feature has a limit" if thresholds else ""
    return f"{arrows}{'. ' if arrows else ''}PSI is the size of a change{limit}."


def format_threshold(outcome: FeatureOutcome) -> str:
    return "any rise" if outcome.feature.is_invalid_reply else f"{outcome.threshold:g}"


def format_feature_status(outcome: FeatureOutcome, verdict: str) -> str:
    """Return the status label. A drifted feature is "allowed" if its comparison's `verdict` is still a pass."""
    if not outcome.gated:
        return "ignored"
    return "allowed" if outcome.fails and verdict == "pass" else _STATUS_LABELS.get(outcome.status, outcome.status)


def format_psi(outcome: FeatureOutcome) -> str:
    """Return the corrected PSI followed by its interval, or only the raw PSI under the paper's method."""
    if outcome.uses_raw_psi:
        return f"{outcome.psi_raw:.2f}"
    psi, lower_bound, upper_bound = (
        f"{value:.{2 if value < 9.995 else 1}f}" for value in (outcome.psi, *outcome.psi_interval)
    )
    return f"{psi} ({lower_bound}–{upper_bound})"


def describe_feature_change(outcome: FeatureOutcome) -> str:
    feature = outcome.feature
    if outcome.base_mean is None or outcome.head_mean is None:
        return outcome.description or f"{feature.label} changed"
    base, head = format_means(outcome, 1)
    mean_direction = "up" if outcome.head_mean > outcome.base_mean else "down"
    unit = f" {feature.unit}".rstrip()
    if feature.is_invalid_reply or outcome.direction == mean_direction:
        return f"{feature.label} {_DIRECTION_LABELS[mean_direction]} from {base} to {head}{unit}"
    verb = f"became {_DIRECTION_LABELS[outcome.direction]}" if outcome.direction in ("wider", "narrower") else "changed"
    return f"{feature.label} {verb}; the mean went from {base} to {head}{unit}"


def format_question_count(outcome: FeatureOutcome, upper_bound: float) -> str:
    """Return a phrase such as "half a pick-one question a survey". A fractional `upper_bound` is rounded up."""
    feature = outcome.feature
    if fraction := next((label for limit, label in _FRACTION_LABELS if upper_bound <= limit), None):
        return f"{fraction} {feature.question_label} {feature.unit}"
    return f"{format_number(upper_bound, 1)} {lowercase_initial(feature.label)} {feature.unit}"


def format_means(outcome: FeatureOutcome, decimal_places: int) -> tuple[str, str]:
    """Return the base and head means. A drifted feature gets more digits if both would round to the same text."""
    base, head = outcome.base_mean, outcome.head_mean
    if base is not None and head is not None and outcome.feature.scale == "share":
        default, finer_formats = (f"{base:.0%}", f"{head:.0%}"), (".1%", ".2%", ".3%")
    else:
        default = format_number(base, decimal_places), format_number(head, decimal_places)
        finer_formats = ".2f", ".3f", ".4f"
    has_shifted = outcome.status in ("drifted", "expected") and outcome.direction in ("up", "down", None)
    if base is None or head is None or not has_shifted:
        return default
    candidates = [default, *((format(base, spec), format(head, spec)) for spec in finer_formats)]
    return next((texts for texts in candidates if texts[0] != texts[1]), default)


def format_fault_status(outcome: FaultOutcome) -> str:
    return _STATUS_LABELS.get(outcome.status, outcome.status) if outcome.gated else "ignored"


def describe_fault_status(outcome: FaultOutcome) -> str:
    """Return the status cell of a table of rates. It adds the counts if those changed, which the rates do not show."""
    status = format_fault_status(outcome)
    if status == "accepted":
        status = "rose, accepted"
    elif status == "same" and outcome.base_rate != outcome.head_rate:
        status = "within the limit"
    base, head = _format_fault_values(outcome)
    return f"{status}: {base} to {head} questions a survey" if outcome.is_count_change else status


def describe_fault_change(outcome: FaultOutcome) -> str:
    label, (base, head) = outcome.fault.label, _format_fault_values(outcome)
    change = f"{'rose' if operator.lt(*outcome.reported_values) else 'fell'} from {base} to {head}"
    if not outcome.is_count_change:
        return f"Surveys with {label} {change}"
    subject = f"Cases of {label}" if label.startswith(("a ", "an ")) else label[0].upper() + label[1:]
    return f"{subject} {change} questions a survey"


def _format_fault_values(outcome: FaultOutcome) -> tuple[str, str]:
    """Return the base and head values, with more digits if both would round to the same text."""
    base, head = outcome.reported_values
    specs = (".1f", ".2f", ".3f") if outcome.is_count_change else (".0%", ".1%", ".2%")
    candidates = [(format(base, spec), format(head, spec)) for spec in specs]
    return next((texts for texts in candidates if texts[0] != texts[1]), candidates[0])


def describe_fault_with_status(outcome: FaultOutcome) -> str:
    return f"{format_fault_status(outcome).capitalize()}: {lowercase_initial(describe_fault_change(outcome))}."


def list_observed_faults(analysis: AnalysisResult) -> list[FaultOutcome]:
    """Return the faults that occur on either side, starting with those that increased."""
    others = analysis.filter_faults("better", "unclear", "same")
    return analysis.filter_faults("worse", "expected") + [
        outcome for outcome in others if outcome.base_rate or outcome.head_rate
    ]


def describe_outliers(outcome: OutlierOutcome) -> str:
    """Return a clause such as "21 of 200 surveys lost about half their questions"."""
    feature, ratio = outcome.feature, outcome.median_ratio
    surveys, label = f"{len(outcome.rows):,} of {outcome.pair_count:,} surveys", lowercase_initial(feature.label)
    has_finite_ratio = 0 < ratio < math.inf
    if feature.question_label and outcome.direction == "down":
        loss = _LOSS_LABELS[min(_LOSS_LABELS, key=lambda fraction: abs(1 - ratio - fraction))] if ratio else "all"
        return f"{surveys} lost {loss} their {label}"
    factor = f"about {format_number(ratio, 1).removesuffix('.0')} times" if has_finite_ratio else ""
    if feature.question_label:
        return f"{surveys} have {factor} as many {label}" if factor else f"{surveys} gained {label}"
    if outcome.direction == "down":
        movement = f"fell by about {1 - ratio:.0%}" if has_finite_ratio else "fell sharply"
    else:
        movement = f"rose to {factor} its old value" if factor else "rose sharply"
    return f"In {surveys}, {lowercase_initial(feature.title)} {movement}"


def describe_ratio_change(outcome: RatioOutcome) -> str:
    is_cost = outcome.name == COST_METRIC_NAME
    values = outcome.base_value, outcome.head_value
    if isinstance(outcome, TokenRatioOutcome):
        base, head = f"{values[0]:,.0f}", f"{values[1]:,.0f} weighted tokens"
    else:
        base, head = map(format_survey_cost if is_cost else format_latency, values)
    verb = "rose" if outcome.head_value > outcome.base_value else "went"
    limit = f"; the limit is a rise of {outcome.max_increase:.0%}" if outcome.fails and outcome.max_increase else ""
    return f"{'The cost of a survey' if is_cost else 'Median latency'} {verb} from {base} to {head}{limit}"


def describe_mean(outcome: MeanOutcome) -> str:
    """State the mean on head and the range that an `[[expect]]` entry requires."""
    bounds = (("at least", outcome.minimum), ("at most", outcome.maximum))
    required = " and ".join(f"{label} {value:g}" for label, value in bounds if value is not None)
    mean = "unknown" if outcome.head_mean is None else f"{outcome.head_mean:.4g}"
    conjunction = "but must be" if outcome.fails else "which is, as required,"
    return f"{outcome.feature.title}: the mean is {mean}, {conjunction} {required}"


def format_survey_cost(dollars: float) -> str:
    """Keep two significant digits, because one survey can cost less than a hundredth of a cent."""
    return f"${dollars:,.{max(2, 1 - math.floor(math.log10(dollars))) if dollars > 0 else 2}f}"


def format_latency(seconds: float) -> str:
    return f"{format_number(seconds, 1 if seconds >= 1 else 2)}s"
