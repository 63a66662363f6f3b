"""After a failure, continue as the rerun with the offered `[[expect]]` block would, until nothing more fails."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from surveygate.config.settings import Policy
from surveygate.errors import SurveygateError
from surveygate.pipeline.result_builder import CONFIRMATION_NOTE, prepend_notes
from surveygate.results import ComparisonResult, Measurements
from surveygate.stats.acceptance import merge_failures, suggest_expectation
from surveygate.stats.outcome import AnalysisResult
from surveygate.support.process import HANDLED_EXCEPTIONS, convert_exception
from surveygate.surveys.sample import get_prompt_key


def needs_continuation(comparison: ComparisonResult) -> bool:
    """Return whether `comparison` is a failure for which a report can offer a block."""
    return bool(comparison.verdict == "fail" and comparison.measurements and not comparison.acceptance_blocker)


def continue_comparison(
    comparison: ComparisonResult, policy: Policy, rerun_comparison: Callable[[Policy], ComparisonResult]
) -> tuple[ComparisonResult, SurveygateError | None]:
    """Return `comparison` with all that its reruns fail on, and the error or interrupt that cut them short, if any.

    The last rerun has the entry that the report offers, so the user's rerun needs only the responses that it cached.
    The loop ends because a metric can only join the entry, or move from `up` or `down` to `may_move`.
    """
    previous_entry = None
    try:
        while needs_continuation(comparison):
            assert comparison.measurements
            entry = suggest_expectation(comparison.measurements.analysis, comparison.fingerprint)
            if not entry or entry == previous_entry:
                break
            rerun = rerun_comparison(replace(policy, expectations=(*policy.expectations, entry)))
            comparison, previous_entry = _merge_comparisons(comparison, rerun), entry
    except HANDLED_EXCEPTIONS as exception:
        error = convert_exception(exception, policy.include_excerpts)
        return mark_incomplete(comparison, str(error)), error
    return comparison, None


def mark_incomplete(comparison: ComparisonResult, reason: str) -> ComparisonResult:
    """Return `comparison` with a warning that more may fail, if it needs a continuation."""
    if not needs_continuation(comparison):
        return comparison
    return prepend_notes(replace(comparison, is_incomplete=True), f"The list of failures may be incomplete. {reason}")


def _merge_comparisons(failure: ComparisonResult, rerun: ComparisonResult) -> ComparisonResult:
    """Return the one with more pairs, with the failures of both."""
    assert failure.measurements
    if not rerun.measurements:  # a repair or a new baseline, which compares no metric
        return failure
    is_rerun_larger = rerun.measurements.analysis.sample_counts > failure.measurements.analysis.sample_counts
    if is_rerun_larger:
        larger, (measurements, other) = rerun, _unite_samples(rerun.measurements, failure.measurements)
        analyses = other, measurements.analysis
    else:
        larger, (measurements, other) = failure, _unite_samples(failure.measurements, rerun.measurements)
        analyses = measurements.analysis, other
    confirmations = (note for note in (*failure.notes, *rerun.notes) if note == CONFIRMATION_NOTE)
    return replace(
        larger,
        verdict="fail",
        measurements=replace(measurements, analysis=merge_failures(*analyses, measurements.analysis)),
        notes=list(dict.fromkeys([*larger.notes, *confirmations])),
        acceptance_blocker=rerun.acceptance_blocker,
    )


def _unite_samples(first: Measurements, second: Measurements) -> tuple[Measurements, AnalysisResult]:
    """Return `first` with the pairs that only `second` has, and the analysis of `second` with its rows in those."""
    pairing, other = first.all_pairing, second.all_pairing
    keys, other_keys = (list(map(get_prompt_key, side.base)) for side in (pairing, other))
    if keys == other_keys:
        return first, second.analysis
    row_by_key = {key: row for row, key in enumerate(dict.fromkeys([*keys, *other_keys]))}
    added_rows = [row for row, key in enumerate(other_keys) if row_by_key[key] >= len(keys)]
    added = second.select_rows((added_rows, added_rows))
    united = replace(
        first,
        all_pairing=replace(
            pairing, base=[*pairing.base, *added.pairing.base], head=[*pairing.head, *added.pairing.head]
        ),
        all_tables=(first.all_tables[0].concatenate(added.tables[0]), first.all_tables[1].concatenate(added.tables[1])),
    )

    def translate_rows(rows: Sequence[int]) -> list[int]:
        return [row_by_key[other_keys[row]] for row in rows]

    slices = (
        replace(item, rows=(translate_rows(item.rows[0]), translate_rows(item.rows[1])))
        for item in second.analysis.slices
    )
    outliers = (replace(item, rows=translate_rows(item.rows)) for item in second.analysis.outliers)
    return united, replace(second.analysis, slices=tuple(slices), outliers=tuple(outliers))
