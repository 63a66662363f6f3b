"""Select and order what moved in a comparison: in all surveys, in a slice, or among outliers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from surveygate.results import RecordingSummary, RunResult
from surveygate.stats.outcome import (
    AnalysisResult,
    FaultOutcome,
    FeatureOutcome,
    MeanOutcome,
    OutlierOutcome,
    RatioOutcome,
    SliceOutcome,
)

type MetricChange = FeatureOutcome | FaultOutcome | OutlierOutcome | RatioOutcome
type Change = MetricChange | MeanOutcome | SliceOutcome


def list_changes(analysis: AnalysisResult) -> list[Change]:
    """Return what a summary reports, most important first. In a failed comparison, failures precede the others.

    Outliers, and slices to which no change is specific, are listed only for metrics that no earlier item has.
    """
    affected_slices = analysis.list_affected_slices()
    candidates: list[Change] = [
        *affected_slices,
        *_list_distribution_changes(analysis),
        *(outcome for outcome in analysis.means if outcome.fails),
        *(outcome for outcome in analysis.ratios if outcome.status in ("worse", "expected")),
        *analysis.outliers,
        *(outcome for outcome in analysis.slices if not outcome.is_specific),
    ]
    if analysis.verdict == "fail":
        candidates.sort(key=lambda change: not change.fails)
    changes: list[Change] = []
    reported_names: set[str] = set()
    for change in candidates:
        if isinstance(change, SliceOutcome):
            if not change.is_specific:
                change = _exclude_metrics(change, reported_names)
            if metrics := list_slice_changes(change):
                changes.append(change)
                reported_names.update(outcome.name for outcome in metrics if outcome.fails == change.fails)
        elif isinstance(change, MeanOutcome):
            changes.append(change)
        elif change.name not in reported_names:
            changes.append(change)
            reported_names.add(change.name)
    return sorted(changes, key=lambda change: not is_invalid_reply(change))


def select_primary_change(analysis: AnalysisResult) -> Change | None:
    return next(iter(list_changes(analysis)), None)


def list_slice_changes(outcome: SliceOutcome) -> list[FeatureOutcome | FaultOutcome]:
    """Return the metrics that moved in a slice, most important first."""
    analysis = AnalysisResult("fail", outcome.features, True, (0, 0), (0, 0), outcome.faults)
    return sorted(_list_distribution_changes(analysis), key=lambda change: not change.fails)


def _list_distribution_changes(analysis: AnalysisResult) -> list[FeatureOutcome | FaultOutcome]:
    """Return invalid replies, then the gated faults that rose, then the gated features that drifted."""
    faults = [outcome for outcome in analysis.filter_faults("worse", "expected") if outcome.gated]
    changes: list[FeatureOutcome | FaultOutcome] = [*faults, *analysis.list_moved_features()]
    return sorted(changes, key=lambda change: not is_invalid_reply(change))


def _exclude_metrics(outcome: SliceOutcome, names: set[str]) -> SliceOutcome:
    return replace(
        outcome,
        features=tuple(feature for feature in outcome.features if feature.name not in names),
        faults=tuple(fault for fault in outcome.faults if fault.name not in names),
    )


def is_invalid_reply(change: Change) -> bool:
    return isinstance(change, FeatureOutcome) and change.feature.is_invalid_reply


def list_metric_changes(analysis: AnalysisResult) -> list[MetricChange]:
    """Return every outcome that fails or was accepted. A metric has one for each scope in which it moved."""
    return [
        *_list_distribution_changes(analysis),
        *(change for outcome in analysis.slices for change in list_slice_changes(outcome)),
        *analysis.outliers,
        *(outcome for outcome in analysis.ratios if outcome.status in ("worse", "expected")),
    ]


def list_drifted_feature_names(analyses: Iterable[AnalysisResult]) -> Sequence[str]:
    """Return the distinct features that fail in all surveys, in a slice or among outliers.

    For a change that is specific to no slice and fails features in all surveys, only those features are returned.
    """
    names: list[str] = []
    for analysis in analyses:
        general_names = [outcome.name for outcome in analysis.features if outcome.fails]
        names += general_names
        if not general_names or any(outcome.fails for outcome in analysis.list_affected_slices()):
            failures = (change for change in list_metric_changes(analysis) if change.fails)
            names += (change.name for change in failures if isinstance(change, FeatureOutcome | OutlierOutcome))
    return list(dict.fromkeys(names))


def list_recording_drift(result: RunResult, recording: RecordingSummary) -> Sequence[str] | None:
    """Return the features that drifted in the first comparison with `recording` as head, or None without one."""
    index = recording.comparison_index
    measurements = None if index is None else result.comparisons[index].measurements
    return list_drifted_feature_names([measurements.analysis]) if measurements else None
