"""Sentences about the edits that caused a failure."""

from dataclasses import replace

from surveygate.report.changes import list_metric_changes, list_slice_changes
from surveygate.report.wording import describe_change, format_count, format_slice_subject
from surveygate.results import AttributedEdit, ComparisonResult, format_location
from surveygate.stats.outcome import AnalysisResult
from surveygate.support.text import collapse_whitespace, lowercase_initial, truncate_words

_MAX_PATH_LENGTH = 200


def describe_causes(comparison: ComparisonResult, max_words: int = 100) -> list[str]:
    """Return a sentence for each of `comparison.causes`, with its edit truncated to `max_words`."""
    if not comparison.measurements:
        return []
    return [_describe_cause(cause, comparison.measurements.analysis, max_words) for cause in comparison.causes]


def _describe_cause(cause: AttributedEdit, analysis: AnalysisResult, max_words: int) -> str:
    """Describe each metric of `cause` in the first scope in which it moved, starting with the affected slices."""
    scopes = [*analysis.list_affected_slices(), None, *analysis.slices]
    effects: dict[str, str] = {}
    for scope in scopes:
        changes = list_slice_changes(scope) if scope else list_metric_changes(replace(analysis, slices=()))
        suffix = f" in {format_slice_subject(scope)}" if scope else ""
        for change in changes:
            if change.name in cause.features:
                effects.setdefault(change.name, lowercase_initial(describe_change(change)) + suffix)
    sentence = f"The cause is {truncate_words(cause.edit, max_words)}"
    edit, path = collapse_whitespace(cause.edit), collapse_whitespace(cause.path)
    if path in edit and path not in sentence:  # it was truncated
        location = format_location(path, cause.line)
        sentence += f" ({collapse_whitespace(location if location in edit else path, _MAX_PATH_LENGTH)})"
    if not effects:
        return f"{sentence}."
    effect, *other_effects = effects.values()
    suffix = f", and {format_count(len(other_effects), 'other measure')} moved" if other_effects else ""
    return f"{sentence}: {effect}{suffix}."
