"""Compute `ComparisonDetails`: histograms, term changes, example surveys and reasons for invalid replies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from surveygate.metrics.columns import Floats
from surveygate.metrics.faults.catalog import FaultType
from surveygate.metrics.faults.language import detect_language, get_language_name
from surveygate.metrics.features import KEY_POSITION_FEATURE, Feature
from surveygate.metrics.table import MetricTable, select_valid_rows
from surveygate.report.changes import select_primary_change
from surveygate.report.detail_types import (
    ComparisonDetails,
    Histogram,
    LanguageShift,
    SurveyPair,
    TablePair,
    TermChange,
    TermChanges,
)
from surveygate.report.excerpts import select_fault_excerpts, select_feature_excerpts
from surveygate.results import ComparisonResult, Measurements
from surveygate.stats.bins import MAX_BINS, compute_difference_variance, compute_proportions
from surveygate.stats.outcome import AnalysisResult, OutlierOutcome, SliceOutcome
from surveygate.stats.psi import Z_90
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import InvalidReply, Survey

_ROUND_WIDTHS = np.array([1, 2, 5, 10])


def build_histogram(tables: TablePair, feature: Feature) -> Histogram:
    """Use equal-width bins, which are easier to read than the test's quantiles. The end bins include the outliers."""
    if feature.scale == "terms":
        columns = [table.terms[feature.name] for table in tables]
        totals = [column.count_totals() for column in columns]
        codes = np.argsort(-(totals[0] + totals[1]), kind="stable")[:MAX_BINS]
        if feature.name == KEY_POSITION_FEATURE.name:
            codes.sort()  # positions have an order
        terms = [columns[0].get_term(code) for code in codes]
        return Histogram(terms, *(compute_proportions(counts)[codes].tolist() for counts in totals))
    sides = [table.columns[feature.name] for table in tables]
    pooled = np.concatenate(sides)
    is_missing = np.isnan(pooled)
    starts, labels = (
        (np.array([0, 1]), ["no", "yes"]) if feature.scale == "share" else _choose_bins(pooled[~is_missing])
    )
    labels += ["none"] if is_missing.any() else []
    bin_indices = (np.where(np.isnan(side), len(starts), np.searchsorted(starts[1:], side, "right")) for side in sides)
    bin_counts = (np.bincount(indices, minlength=len(labels)) for indices in bin_indices)
    return Histogram(labels, *(compute_proportions(counts).tolist() for counts in bin_counts))


def _choose_bins(values: Floats) -> tuple[Floats, list[str]]:
    """Return each bin's lower edge and label. A label's upper end is inclusive only if all `values` are integers."""
    if len(distinct_values := np.unique(values)) < 2:
        return distinct_values, [f"{value:.4g}" for value in distinct_values]
    minimum, maximum = distinct_values[0], distinct_values[-1]
    is_integer = bool((values == values.round()).all())
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    if low == high or (is_integer and maximum - minimum < MAX_BINS):
        low, high = minimum, maximum
    min_width = max((high - low + is_integer) / MAX_BINS, is_integer)
    widths = _ROUND_WIDTHS * 10 ** np.floor(np.log10(min_width))
    width = widths[widths >= min_width][0]
    edges = (width * np.arange(low // width, high // width + 2)).round(9)
    starts, ends = edges[:-1], edges[1:] - is_integer
    labels = [
        f"{start:.10g}" if start == end else f"{start:.10g}{' to ' if start < 0 else '–'}{end:.10g}"
        for start, end in zip(starts, ends, strict=True)
    ]
    if minimum < edges[0]:
        labels[0] = f"{'≤' if is_integer else '<'}{ends[0]:.10g}"
    if maximum >= edges[-1]:
        labels[-1] = f"≥{starts[-1]:.10g}"
    return starts, labels


_TERM_CHANGE_Z = 2.8
_TERM_CANDIDATE_COUNT = 100
_MAX_TERM_CHANGES = 6  # in each direction
_MAX_EXAMPLES = 3
_MAX_UNOBSERVED_ROWS = 3  # the rule of three: a 95% upper bound on the expected count of an event that was not observed
_LANGUAGE_SAMPLE_SIZE = 200
_MIN_LANGUAGE_INCREASE = 0.25

_details_cache: WeakKeyDictionary[Measurements, ComparisonDetails] = WeakKeyDictionary()
_slice_details_cache: WeakKeyDictionary[Measurements, ComparisonDetails] = WeakKeyDictionary()


def get_details(comparison: ComparisonResult) -> ComparisonDetails | None:
    """Return the details of `comparison`, computed once for all report formats, or None if nothing was measured."""
    if not (measurements := comparison.measurements):
        return None
    if measurements not in _details_cache:
        _details_cache[measurements] = _compute_details(measurements)
    return _details_cache[measurements]


def get_primary_details(comparison: ComparisonResult) -> ComparisonDetails | None:
    """Return the details of the slice that the summary of `comparison` describes, or else `get_details`."""
    measurements = comparison.measurements
    if not measurements or not isinstance(primary := select_primary_change(measurements.analysis), SliceOutcome):
        return get_details(comparison)
    if measurements not in _slice_details_cache:
        _slice_details_cache[measurements] = _compute_details(measurements.select_slice(primary))
    return _slice_details_cache[measurements]


def _compute_details(measurements: Measurements) -> ComparisonDetails:
    analysis, pairing, tables = measurements.analysis, measurements.pairing, measurements.tables
    valid_tables, moved_features = select_valid_rows(*tables, pairing.paired), analysis.list_moved_features()
    # A histogram uses the same rows as its feature's mean and PSI.
    histograms = {
        outcome.name: build_histogram(tables if outcome.feature.is_invalid_reply else valid_tables, outcome.feature)
        for outcome in analysis.features
    }
    terms = {name: _find_term_changes(valid_tables, name, pairing.paired) for name in tables[0].terms}
    base_faults, head_faults = (table.faults for table in tables)
    increased_faults = [outcome.name for outcome in analysis.filter_faults("worse", "expected")]
    excerpts = {
        name: select_fault_excerpts(name, pairing, base_faults, head_faults)
        for name in increased_faults
        if base_faults and head_faults
    }
    illustrated_features = moved_features[:1]
    if isinstance(primary := select_primary_change(analysis), OutlierOutcome):
        matches = (outcome for outcome in analysis.features if outcome.name == primary.name)
        illustrated_features += (replace(outcome, direction=primary.direction) for outcome in matches)
    for outcome in illustrated_features:
        excerpts[outcome.name] = select_feature_excerpts(outcome, pairing, tables, terms["dist_unigrams"])
    max_shifts = {
        outcome.name: _estimate_max_shift(outcome.name, valid_tables, pairing.paired)
        for outcome in analysis.features
        if outcome.feature.question_label and min(analysis.valid_counts)
    }
    has_word_drift = any(outcome.name == "dist_unigrams" for outcome in moved_features)
    language = _detect_language_shift(pairing) if has_word_drift or "wrong_language" in increased_faults else None
    examples, reasons = _select_examples(analysis, pairing, tables), _count_invalid_reasons(pairing)
    return ComparisonDetails(
        analysis, pairing, tables, histograms, terms, examples, reasons, excerpts, max_shifts, language
    )


def find_counted_rows(tables: Sequence[MetricTable], fault: FaultType, paired: bool) -> list[NDArray[np.bool]]:
    """Return each side's mask of the rows in the rate of `fault`: those with a known value, on both sides if paired."""
    masks = [~np.isnan(table.get_numeric_column(fault).values) for table in tables]
    return [masks[0] & masks[1]] * 2 if paired else masks


def count_faulty_surveys(measurements: Measurements, fault: FaultType) -> dict[str, tuple[int, int]]:
    """Return the numerator and denominator of the "base" and "head" rates of `fault`."""
    masks = find_counted_rows(measurements.tables, fault, measurements.analysis.paired)
    return {
        side: (int((table.get_numeric_column(fault).values[mask] > 0).sum()), int(mask.sum()))
        for side, table, mask in zip(("base", "head"), measurements.tables, masks, strict=True)
    }


def _estimate_max_shift(name: str, valid_tables: TablePair, paired: bool) -> float:
    """Return an upper confidence bound on the absolute change in the mean of feature `name`."""
    base, head = (table.columns[name] for table in valid_tables)
    standard_error = float(np.sqrt(compute_difference_variance(base, head, paired)))
    upper_bound = abs(float(head.mean() - base.mean())) + Z_90 * standard_error
    return max(upper_bound, _MAX_UNOBSERVED_ROWS / min(len(base), len(head)))


def _detect_language_shift(pairing: Pairing) -> LanguageShift | None:
    base, head = _compute_language_proportions(pairing.base), _compute_language_proportions(pairing.head)
    for code, increase in (head - base).most_common(1):
        if base and increase >= _MIN_LANGUAGE_INCREASE:
            return LanguageShift(get_language_name(code), base[code], head[code])
    return None


def _compute_language_proportions(samples: Sequence[Sample]) -> Counter[str]:
    surveys = [sample.survey for sample in samples if isinstance(sample.survey, Survey)]
    subsample = surveys[:: len(surveys) // _LANGUAGE_SAMPLE_SIZE + 1]
    texts = (" ".join(question.text for question in survey.questions) for survey in subsample)
    counts = Counter(filter(None, map(detect_language, texts)))
    return Counter({code: count / counts.total() for code, count in counts.items()})


def _find_term_changes(tables: TablePair, name: str, paired: bool) -> TermChanges:
    """Return the terms of feature `name` with the largest significant increases and decreases."""
    if not all(map(len, tables)):
        return [], []
    base, head = (table.terms[name] for table in tables)
    base_means, head_means = (side.count_totals() / max(int((side.lengths > 0).sum()), 1) for side in (base, head))
    differences = head_means - base_means
    candidates = np.argsort(-np.abs(differences), kind="stable")[:_TERM_CANDIDATE_COUNT]
    base_counts, head_counts = (side.count_by_row(candidates).astype(float) for side in (base, head))
    standard_errors = np.sqrt(compute_difference_variance(base_counts, head_counts, paired))
    codes = candidates[np.abs(differences[candidates]) > _TERM_CHANGE_Z * standard_errors + 1e-9]
    increases, decreases = (
        [
            TermChange(base.get_term(code), base_means[code], head_means[code])
            for code in codes[mask][:_MAX_TERM_CHANGES]
        ]
        for mask in (differences[codes] > 0, differences[codes] < 0)
    )
    return increases, decreases


def _select_examples(analysis: AnalysisResult, pairing: Pairing, tables: TablePair) -> list[SurveyPair]:
    """Return the pairs that changed most in the direction of the drift. Ties go to the shorter pair."""
    base, head = tables
    drifted_features = [outcome for outcome in analysis.sort_features() if outcome.status in ("drifted", "expected")]
    if not pairing.paired or not drifted_features:
        return []
    scores = np.zeros(len(base))
    for outcome in drifted_features:
        if outcome.name in base.columns:
            differences = np.nan_to_num(head.columns[outcome.name] - base.columns[outcome.name])
            differences *= {"up": 1, "down": -1}.get(outcome.direction or "", np.sign(differences))
            scores += outcome.psi * np.clip(differences / max(float(np.sqrt(np.mean(differences**2))), 1e-9), -2, 2)
    lengths = np.nan_to_num(base.columns["n_characters_in_survey"] + head.columns["n_characters_in_survey"])
    is_eligible = base.valid & (head.valid | any(outcome.feature.is_invalid_reply for outcome in drifted_features))
    rows = [row for row in np.lexsort([lengths, -scores]) if is_eligible[row]][:_MAX_EXAMPLES]
    return [
        SurveyPair(pairing.head[row].prompt.text, pairing.base[row].survey, pairing.head[row].survey) for row in rows
    ]


def _count_invalid_reasons(pairing: Pairing) -> list[tuple[str, int, int]]:
    base, head = (
        Counter(reply.description for reply in side if isinstance(reply, InvalidReply)) for side in pairing.replies
    )
    return [(reason, base[reason], head[reason]) for reason, _ in (base + head).most_common()]
