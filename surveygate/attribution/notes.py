"""Say how far attribution got for the metrics that it did not trace to one line, and what to do next."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from surveygate.attribution.edits import Edit, EditSet
from surveygate.attribution.narrowing import Narrowing
from surveygate.metrics.usage import COST_METRIC_NAME, LATENCY_METRIC_NAME
from surveygate.stats.outcome import AnalysisResult
from surveygate.support.text import lowercase_initial

_BISECTION_ADVICE = "To find the line, undo half of them and check again."
_SPREAD_ADVICE = (
    "Several lines may add up, need each other or repeat each other. Undo half of them and check again; if both halves "
    "matter, reword or accept them as a whole."
)


def describe_unresolved_metrics(
    narrowing: Narrowing, analysis: AnalysisResult, metric_names: Sequence[str], edit_set: EditSet
) -> Iterator[str]:
    """Yield one note for each group of `metric_names` whose search ended alike. `edit_set` is the first search's."""
    labels = {outcome.name: lowercase_initial(outcome.feature.title) for outcome in analysis.features}
    labels |= {outcome.name: f"surveys with {outcome.fault.label}" for outcome in analysis.faults}
    labels |= {COST_METRIC_NAME: "cost", LATENCY_METRIC_NAME: "latency"}
    names_by_outcome = defaultdict[tuple[Edit | None, str], list[str]](list)
    for name in metric_names:
        if reason := _describe_reason(narrowing, name, edit_set):
            names_by_outcome[narrowing.causes.get(name), reason].append(name)
    for (cause, reason), names in names_by_outcome.items():
        listing = ", ".join(labels.get(name, name) for name in names)
        change = "it" if len(names) == len(metric_names) else f"the change in {listing}"
        if cause:
            edits = f"{cause.part_count} edits in {cause.path}"
            yield f"The search traced {change} to {edits}, but to no single one: {reason}"
        else:
            yield f"No single edit explains {change}: {reason}"


def _describe_reason(narrowing: Narrowing, name: str, edit_set: EditSet) -> str:
    """Return why the metric `name` has no smaller cause, or "" if its cause is indivisible or was never sought."""
    cause, is_pending = narrowing.causes.get(name), any(target.name == name for target in narrowing.targets)
    if edits := narrowing.interactions.get(name):
        return f"these work only together: {' and '.join(edit.description for edit in edits)}. Undo or reword either."
    if cause.part_count <= 1 if cause else is_pending:
        return ""
    if name in narrowing.invalid_variant_names:
        reason = "requests with only some of the edits were refused or gave invalid replies."
    elif is_pending:
        reason = "it reached its limit of calls." if narrowing.is_finished else "it stopped early."
    else:
        return f"none stood out. {_SPREAD_ADVICE}" if cause else f"none of the {len(edit_set.edits)} stood out."
    return f"{reason} {_BISECTION_ADVICE}" if cause else reason
