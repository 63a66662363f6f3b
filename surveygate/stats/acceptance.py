"""The `[[expect]]` entry that accepts a failure, and the union of the failures of two analyses."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

from surveygate.config.expectations import PLACEHOLDER_REASON
from surveygate.config.settings import Expectation
from surveygate.stats.outcome import AnalysisResult, ExpectedChange, FaultOutcome, FeatureOutcome, SliceOutcome


def map_expected_changes(expectations: Sequence[Expectation]) -> dict[str, ExpectedChange]:
    """Return the change that `expectations` allow, by metric name."""
    return {
        **{name: "up" for entry in expectations for name in entry.up},
        **{name: "down" for entry in expectations for name in entry.down},
        **{name: "may_move" for entry in expectations for name in entry.may_move},
    }


def suggest_expectation(analysis: AnalysisResult, fingerprint: str) -> Expectation | None:
    """Return the entry that lists exactly what fails in `analysis`, or None if nothing that can be accepted does."""
    changes = defaultdict[str, set[ExpectedChange]](set)
    for feature in analysis.list_failed_features():
        if not feature.feature.is_invalid_reply:
            changes[feature.name].add(feature.suggested_change)
    for outlier in filter(attrgetter("fails"), analysis.outliers):
        changes[outlier.name].add(outlier.suggested_change)
    for ratio in filter(attrgetter("fails"), analysis.ratios):
        changes[ratio.name].add("up")
    faults = tuple(dict.fromkeys(outcome.name for outcome in analysis.list_failed_faults()))
    if analysis.verdict != "fail" or not (changes or faults):
        return None
    return Expectation(
        PLACEHOLDER_REASON,
        up=tuple(name for name in changes if changes[name] == {"up"}),
        down=tuple(name for name in changes if changes[name] == {"down"}),
        may_move=tuple(name for name in changes if changes[name] not in ({"up"}, {"down"})),
        change=fingerprint,
        faults=faults,
    )


def merge_failures(failure: AnalysisResult, rerun: AnalysisResult, statistics: AnalysisResult) -> AnalysisResult:
    """Return `statistics`, which is one of the other two, with everything failing that fails in either of them.

    `rerun` accepted what fails in `failure`, and the user has not. The slices and outliers of all three must have
    their rows in the same tables.
    """
    entry = suggest_expectation(failure, "") or Expectation("")
    is_rerun_reported, rerun = statistics is rerun, _revoke_acceptance(rerun, entry, failure)
    statistics = rerun if is_rerun_reported else failure
    ratio_names = {outcome.name for outcome in (*failure.ratios, *rerun.ratios) if outcome.fails}
    failed_means = {outcome.feature: outcome for outcome in rerun.means if outcome.fails}
    outliers = {(item.name, item.direction): item for side in (failure, rerun, statistics) for item in side.outliers}
    slices = {outcome.slice.name: outcome for outcome in failure.slices}
    slices |= {item.slice.name: _merge_slices(slices.get(item.slice.name, item), item) for item in rerun.slices}
    return replace(
        statistics,
        verdict="fail",
        features=_mark_features(statistics.features, (*failure.features, *rerun.features)),
        faults=_mark_faults(statistics.faults, (*failure.faults, *rerun.faults)),
        ratios=tuple(replace(item, status="worse") if item.name in ratio_names else item for item in statistics.ratios),
        means=tuple(failed_means.get(outcome.feature, outcome) for outcome in statistics.means),
        outliers=tuple(outliers.values()),
        slices=tuple(sorted(slices.values(), key=attrgetter("rank"))),
    )


def _revoke_acceptance(rerun: AnalysisResult, entry: Expectation, failure: AnalysisResult) -> AnalysisResult:
    """Return `rerun` with every change failing that only `entry` accepts. `failure` has the user's own entries."""
    changes = map_expected_changes([entry])
    user_changes = {outcome.name: outcome.expected for outcome in failure.features}

    def revoke_feature(outcome: FeatureOutcome) -> FeatureOutcome:
        outcome = replace(outcome, expected=user_changes.get(outcome.name))
        is_revoked = outcome.status == "expected" and outcome.name in changes
        return replace(outcome, status="drifted", suggested_change=changes[outcome.name]) if is_revoked else outcome

    def revoke_slice(outcome: SliceOutcome) -> SliceOutcome:
        features = tuple(map(revoke_feature, outcome.features))
        faults = tuple(replace(item, status="worse") if item.name in entry.faults else item for item in outcome.faults)
        if outcome.status == "expected" and not (features or faults):  # it only shares a change of the whole
            return replace(outcome, status="untested")
        is_revoked = any(item.name in changes for item in features) or any(item.fails for item in faults)
        return replace(outcome, status="drifted" if is_revoked else outcome.status, features=features, faults=faults)

    # An accepted fault is "expected" after any rise, so that status is no evidence of a failure on the whole.
    faults = (
        replace(item, status="unclear") if item.name in entry.faults and item.status == "expected" else item
        for item in rerun.faults
    )
    outliers = (
        replace(item, status="drifted", suggested_change=changes[item.name])
        if item.name in changes and not item.fails
        else item
        for item in rerun.outliers
    )
    return replace(
        rerun,
        features=tuple(map(revoke_feature, rerun.features)),
        faults=tuple(faults),
        outliers=tuple(outliers),
        slices=tuple(map(revoke_slice, rerun.slices)),
    )


def _mark_features(reported: Iterable[FeatureOutcome], earlier: Iterable[FeatureOutcome]) -> tuple[FeatureOutcome, ...]:
    """Return `reported`, failing wherever one of `earlier` fails, with the suggestion of the last of those."""
    changes = {outcome.name: outcome.suggested_change for outcome in earlier if outcome.fails}
    return tuple(
        replace(item, status="drifted", suggested_change=changes[item.name], more_prompts=None)
        if item.name in changes
        else item
        for item in reported
    )


def _mark_faults(reported: Iterable[FaultOutcome], earlier: Iterable[FaultOutcome]) -> tuple[FaultOutcome, ...]:
    names = {outcome.name for outcome in earlier if outcome.fails}
    return tuple(replace(item, status="worse") if item.name in names else item for item in reported)


def _merge_slices(failure: SliceOutcome, rerun: SliceOutcome) -> SliceOutcome:
    """Return the outcome with more pairs, with the failures of both."""
    larger, smaller = (failure, rerun) if failure.pair_count > rerun.pair_count else (rerun, failure)
    if not smaller.fails:
        return larger
    features = {item.name: item for item in (*smaller.features, *larger.features)}
    faults = {item.name: item for item in (*smaller.faults, *larger.faults)}
    return replace(
        larger,
        status="drifted",
        features=_mark_features(features.values(), (*failure.features, *rerun.features)),
        faults=_mark_faults(faults.values(), (*failure.faults, *rerun.faults)),
        is_specific=larger.is_specific if larger.fails else smaller.is_specific,
    )
