"""The log-likelihood ratio that a variant's sample comes from head and not from base, on one metric."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from surveygate.metrics.columns import Floats, Ints, TermColumn
from surveygate.metrics.faults.catalog import FaultType
from surveygate.metrics.metric import RateIncreaseRule
from surveygate.metrics.table import MetricTable
from surveygate.metrics.usage import USAGE_METRICS
from surveygate.metrics.usage_column import UsageColumn, compute_weighted_tokens
from surveygate.stats.bins import MAX_TERMS, assign_bins, compute_quantile_edges
from surveygate.stats.outcome import AnalysisResult, Direction, FaultOutcome, FeatureOutcome, RatioOutcome, SliceOutcome
from surveygate.stats.token_outcome import TokenRatioOutcome

_BIN_COUNT = 5  # for a change with no direction; a check has too few pairs to fill more
_MIN_VARIANCE_FRACTION = 0.15  # of the squared mean difference, so that no single sample is conclusive
_SHRINKAGE_Z = 1.0  # in standard errors
_MAX_LOG_ODDS = 3.0  # for one sample
_MIN_OUTLIER_CHANGE = 0.7  # as a fraction of the outliers' median log-ratio
_USAGE_OFFSET = 0.01  # of the value on head, so that a free model has a finite logarithm
_MAX_OUTLIER_RATE = 0.9
_OUTLIER_SEPARATION = 1.0  # unknown in advance; this value spends alpha at both early and late analyses


@dataclass(frozen=True)
class AttributionTarget:
    """A metric that failed."""

    name: str
    direction: Direction | None = None
    fault: FaultType | None = None  # None for a feature
    rows: tuple[int, ...] | None = None  # the pairs of its slice, or its outliers; None for all pairs
    outlier_ratio: float | None = None  # the median of head to base, if it failed among outliers
    ratio: RatioOutcome | None = None  # for cost or latency
    is_count_change: bool = False  # the fault rose in more questions of each survey


def list_attribution_targets(analysis: AnalysisResult) -> list[AttributionTarget]:
    """Return each failed metric once, with the pairs that show it best. A failed `mean` is not a change to explain."""
    all_targets = [
        *_list_slice_targets(analysis.list_affected_slices()),
        *_list_metric_targets(analysis.faults, analysis.sort_features()),
        *(AttributionTarget(outcome.name, "up", ratio=outcome) for outcome in analysis.ratios if outcome.fails),
        *(
            AttributionTarget(item.name, item.direction, rows=tuple(item.rows), outlier_ratio=item.median_ratio)
            for item in analysis.outliers
            if item.fails
        ),
        *_list_slice_targets(analysis.slices),
    ]
    targets: dict[tuple[str, bool], AttributionTarget] = {}
    for target in all_targets:
        targets.setdefault((target.name, target.fault is None), target)
    return list(targets.values())


def _list_slice_targets(outcomes: Iterable[SliceOutcome]) -> Iterator[AttributionTarget]:
    for outcome in outcomes:
        if outcome.fails:
            features = sorted(outcome.features, key=lambda feature: -feature.salience)
            yield from _list_metric_targets(outcome.faults, features, tuple(outcome.rows[1]))


def _list_metric_targets(
    faults: Iterable[FaultOutcome], features: Iterable[FeatureOutcome], rows: tuple[int, ...] | None = None
) -> Iterator[AttributionTarget]:
    yield from (
        AttributionTarget(outcome.name, fault=outcome.fault, rows=rows, is_count_change=outcome.is_count_change)
        for outcome in faults
        if outcome.fails
    )
    yield from (AttributionTarget(outcome.name, outcome.direction, rows=rows) for outcome in features if outcome.fails)


def compute_log_odds(
    target: AttributionTarget, base: MetricTable, head: MetricTable, variants: MetricTable, pair_indices: Ints
) -> tuple[Floats, float]:
    """Return the log-odds of each row of `variants`, and the squared effect size between `base` and `head`.

    `pair_indices` gives, for each row of `variants`, the pair that has the same user prompt. The log-odds are 0 where
    that pair is not in `target.rows`.
    """
    if target.rows is None:
        return _compute_shift_log_odds(target, base, head, variants, pair_indices)
    rows = np.unique(target.rows)
    is_member, log_odds = np.isin(pair_indices, rows), np.zeros(len(variants))
    variants, pair_indices = variants.take(np.flatnonzero(is_member)), pair_indices[is_member]
    if target.outlier_ratio:
        log_odds[is_member] = _compute_outlier_log_odds(target, base, head, variants, pair_indices)
        return log_odds, _OUTLIER_SEPARATION
    log_odds[is_member], separation = _compute_shift_log_odds(
        target, base.take(rows), head.take(rows), variants, np.searchsorted(rows, pair_indices)
    )
    return log_odds, separation


def _compute_outlier_log_odds(
    target: AttributionTarget, base: MetricTable, head: MetricTable, variants: MetricTable, pair_indices: Ints
) -> Floats:
    """Score whether each variant is an outlier too, which is certain if the harm follows the prompt, and rare if not.

    So the rate with the cause is estimated from `variants`. That does not use the design, and keeps the test valid.
    """
    assert target.outlier_ratio
    base_values, head_values, variant_values = (table.columns[target.name] for table in (base, head, variants))
    with np.errstate(divide="ignore", invalid="ignore"):
        pair_changes, variant_changes = (
            np.log(ratios) / math.log(target.outlier_ratio)
            for ratios in (head_values / base_values, variant_values / base_values[pair_indices])
        )
    is_outlier, is_known = variant_changes > _MIN_OUTLIER_CHANGE, ~np.isnan(variant_changes)
    noise_rate = (np.sum(pair_changes < -_MIN_OUTLIER_CHANGE) + 1) / (len(base) + 2)
    observed_rate = int(is_outlier.sum()) / max(int(is_known.sum()), 1)
    cause_rate = min(max(2 * observed_rate - noise_rate, 2 * noise_rate), _MAX_OUTLIER_RATE)
    odds = np.where(is_outlier, cause_rate / noise_rate, (1 - cause_rate) / (1 - noise_rate))
    return np.where(is_known, np.clip(np.log(odds), -_MAX_LOG_ODDS, _MAX_LOG_ODDS), 0.0)


def _compute_shift_log_odds(
    target: AttributionTarget, base: MetricTable, head: MetricTable, variants: MetricTable, pair_indices: Ints
) -> tuple[Floats, float]:
    base_scores, head_scores, variant_scores = _compute_scores(target, base, head, variants)
    is_known = ~np.isnan(base_scores + head_scores)
    if not is_known.any():
        return np.zeros(len(variants)), 0.0
    differences, pair_means = (head_scores - base_scores)[is_known], (base_scores + head_scores) / 2
    # A check stops when a difference appears large, so the observed difference is biased high.
    mean_difference, standard_error = (
        float(np.mean(differences)),
        float(np.std(differences)) / math.sqrt(is_known.sum()),
    )
    mean_difference *= max(1 - _SHRINKAGE_Z * standard_error / max(abs(mean_difference), 1e-12), 0.5)
    # Regress a variant's score on the mean of its pair, using the covariance within pairs.
    grand_mean = float(np.mean(pair_means[is_known]))
    variance = float(np.var(base_scores[is_known]) + np.var(head_scores[is_known])) / 2
    covariance = min(max(variance - float(np.var(differences)) / 2, 0.0), variance)
    slope = 2 * covariance / max(variance + covariance, 1e-12)
    residual_variance = max(variance - slope * covariance, _MIN_VARIANCE_FRACTION * mean_difference**2, 1e-12)
    predictions = grand_mean + slope * np.nan_to_num(pair_means[pair_indices] - grand_mean)
    log_odds = mean_difference * (variant_scores - predictions) / residual_variance
    return np.nan_to_num(np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)), mean_difference**2 / residual_variance


def _compute_scores(target: AttributionTarget, *tables: MetricTable) -> list[Floats]:
    """Return, for each table, a score for each row that separates the first two tables. A missing score is NaN."""
    name, base = target.name, tables[0]
    if target.ratio:
        return _score_by_usage(target.ratio, tables)
    features = (metric for metric in base.metrics if not isinstance(metric, FaultType))
    metric = target.fault or next(feature for feature in features if feature.name == name)
    if target.is_count_change:  # per question, so that an edit that only lengthens surveys is not named
        lengths = (table.faults.question_counts if table.faults else 1 for table in tables)
        return [
            table.get_numeric_column(metric).values / np.maximum(length, 1)
            for table, length in zip(tables, lengths, strict=True)
        ]
    if isinstance(metric.decision_rule, RateIncreaseRule):
        return [np.minimum(table.get_numeric_column(metric).values, 1.0) for table in tables]
    if name in base.terms:
        scores = _score_by_terms([table.terms[name] for table in tables])
    else:
        values = [table.columns[name] for table in tables]
        scores = _score_by_rank(values, target.direction) if target.direction else _score_by_bin(values)
    return [np.where(table.valid, score, np.nan) for table, score in zip(tables, scores, strict=True)]


def _score_by_usage(outcome: RatioOutcome, tables: Iterable[MetricTable]) -> list[Floats]:
    """Return logarithms. In ranks, the few tokens of any added line would count as much as the cause."""
    metric = next(metric for metric in USAGE_METRICS if metric.name == outcome.name)
    columns = (cast(UsageColumn, table.metric_columns[metric]) for table in tables)
    is_in_tokens = isinstance(outcome, TokenRatioOutcome)
    values = (compute_weighted_tokens(column) if is_in_tokens else column.values for column in columns)
    return [np.log(side + _USAGE_OFFSET * outcome.head_value) for side in values]


def _score_by_rank(columns: list[Floats], direction: Direction) -> list[Floats]:
    pooled = np.concatenate(columns[:2])
    pooled = np.sort(pooled[~np.isnan(pooled)])
    scores = []
    for values in columns:
        ranks = (np.searchsorted(pooled, values) + np.searchsorted(pooled, values, "right")) / (2 * len(pooled))
        scores.append(np.where(np.isnan(values), np.nan, ranks if direction in ("up", "down") else (ranks - 0.5) ** 2))
    return scores


def _score_by_bin(columns: list[Floats]) -> list[Floats]:
    edges = compute_quantile_edges(np.concatenate(columns[:2]), _BIN_COUNT)
    bin_indices = [assign_bins(values, edges) for values in columns]
    base_counts, head_counts = (np.bincount(indices, minlength=len(edges) + 2) + 1.0 for indices in bin_indices[:2])
    return [np.log(head_counts / base_counts)[indices] for indices in bin_indices]


def _score_by_terms(columns: list[TermColumn]) -> list[Floats]:
    """Score each pair with leave-one-out weights, because in-sample weights would overstate the separation."""
    codes = np.argsort(-(columns[0].count_totals() + columns[1].count_totals()), kind="stable")[:MAX_TERMS]
    base, head, variants = (column.count_by_row(codes) / np.maximum(column.lengths, 1)[:, None] for column in columns)
    differences, scales = head - base, (base + head).mean(axis=0) + 1e-9
    weights = (differences.sum(axis=0) - differences) / scales / max(len(differences) - 1, 1)
    return [(base * weights).sum(axis=1), (head * weights).sum(axis=1), variants @ (differences.mean(axis=0) / scales)]
