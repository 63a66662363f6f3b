"""The decision under a `RatioIncreaseRule`: whether cost or latency rose significantly, and beyond its limit."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from surveygate.metrics.columns import Floats
from surveygate.metrics.metric import Metric, RatioIncreaseRule
from surveygate.metrics.usage_column import UsageColumn, compute_weighted_tokens, select_cost_unit
from surveygate.stats.outcome import RatioOutcome, RatioStatus
from surveygate.stats.token_outcome import TokenRatioOutcome

_MIN_ROWS_PER_SIDE = 5
# Standard errors by which the increase must exceed the limit. An interim analysis can wait for more pairs.
_INTERIM_Z, _FINAL_Z = 2.6, 1.645
_EARLY_PASS_Z = 2.0
_TREND_P_VALUE = 0.05  # heavy tails never rule out an increase, so only a trend delays a pass
_REPORTING_P_VALUE = 0.005  # for an accepted increase
_LOG_OFFSET_FRACTION = 0.01  # of the mean; keeps the logarithm of 0 finite


def compare_costs(metric: Metric, base: UsageColumn, head: UsageColumn, paired: bool) -> RatioStatistics | None:
    """Compare in dollars or in weighted tokens. Return None if neither unit is comparable."""
    unit = select_cost_unit(base.usages.tolist(), head.usages.tolist())
    if unit == "tokens":
        base_tokens, head_tokens = map(compute_weighted_tokens, (base, head))
        return RatioStatistics(metric, base_tokens, head_tokens, paired, outcome_type=TokenRatioOutcome)
    return RatioStatistics(metric, base.values, head.values, paired) if unit else None


def compare_latencies(metric: Metric, base: UsageColumn, head: UsageColumn, paired: bool) -> RatioStatistics:
    """Compare the pairs that one run generated. If they are too few, compare all pairs, for the report only.

    A base that is older than its head counts, because `compare_templates` regenerates it before a failure stands.
    """
    base_times, head_times = (np.array([usage.run_started for usage in side.usages], float) for side in (base, head))
    head_values = np.where(base_times <= head_times, head.values, np.nan) if paired else head.values
    statistics = RatioStatistics(metric, base.values, head_values, paired)
    if statistics.has_enough_rows:
        return statistics
    return RatioStatistics(metric, base.values, head.values, paired, can_gate=False)


class RatioStatistics:
    def __init__(
        self,
        metric: Metric,
        base: Floats,
        head: Floats,
        paired: bool,
        can_gate: bool = True,
        outcome_type: type[RatioOutcome] = RatioOutcome,
    ) -> None:
        """Rows with NaN are dropped and, if `paired`, so are their partners."""
        masks = (~np.isnan(base + head),) * 2 if paired else (~np.isnan(base), ~np.isnan(head))
        self._base, self._head = base[masks[0]], head[masks[1]]
        self._is_median, self._paired = metric.decision_rule == RatioIncreaseRule("median"), paired
        self.can_gate, self.outcome_type = can_gate, outcome_type
        self.has_enough_rows = min(len(self._base), len(self._head)) >= _MIN_ROWS_PER_SIDE

    @cached_property
    def values(self) -> tuple[float, float]:
        """The rule's statistic on base and on head."""
        base, head = (float(np.median(side) if self._is_median else side.mean()) for side in (self._base, self._head))
        return base, head

    @cached_property
    def increase_p_value(self) -> float:
        """One-sided, against no change. Logarithms detect a factor under heavy tails, and raw values a few spikes."""
        offset = _LOG_OFFSET_FRACTION * (self._base.mean() + self._head.mean()) or 1.0
        z = max(
            self._compute_permutation_z(self._base, self._head),
            self._compute_permutation_z(np.log(self._base + offset), np.log(self._head + offset)),
        )
        return min(2 * NormalDist().cdf(-z), 1.0)

    def exceeds_limit(self, max_increase: float, z: float) -> bool:
        """Return whether head exceeds (1 + `max_increase`) times base by over `z` standard errors."""
        factor, head = 1 + max_increase, self._head
        limits = factor * self._base
        if self._is_median:  # ignores the pairing, which is conservative
            standard_error = math.hypot(_estimate_median_error(limits), _estimate_median_error(head))
        elif self._paired:
            standard_error = math.sqrt((head - limits).var(ddof=1) / len(head))
        else:
            standard_error = math.sqrt(head.var(ddof=1) / len(head) + limits.var(ddof=1) / len(limits))
        bound, limit = self.values[1] - z * standard_error, factor * self.values[0]
        return bound > limit and not math.isclose(bound, limit, rel_tol=1e-5)

    def _compute_permutation_z(self, base: Floats, head: Floats) -> float:
        """Return the mean difference, divided by its standard deviation under permutation of the sides."""
        if self._paired:
            variance = np.mean((head - base) ** 2) / len(base)
        else:
            variance = np.concatenate([base, head]).var(ddof=1) * (1 / len(base) + 1 / len(head))
        return float((head.mean() - base.mean()) / math.sqrt(variance)) if variance else 0.0


def _estimate_median_error(values: Floats) -> float:
    """Return a quarter of the width of the order statistics' interval of two standard errors."""
    lower, upper = np.quantile(values, 0.5 + np.array([-1, 1]) / math.sqrt(len(values)))
    return float(upper - lower) / 4


@dataclass(frozen=True)
class RatioDecision:
    metric: Metric
    statistics: RatioStatistics
    max_increase: float | None  # None if the metric is only reported
    alpha: float
    is_final: bool
    is_accepted: bool
    has_failed_before: bool

    @property
    def is_gated(self) -> bool:
        return self.max_increase is not None

    @property
    def fails(self) -> bool:
        return self._status == "worse"

    @property
    def could_fail(self) -> bool:
        return self._status in ("worse", "unclear")

    def build_outcome(self, has_run_failed: bool) -> RatioOutcome:
        statistics = self.statistics
        return statistics.outcome_type(
            self.metric.name, self._status, *statistics.values, statistics.increase_p_value, self.max_increase
        )

    @cached_property
    def _status(self) -> RatioStatus:
        statistics, max_increase, p_value = self.statistics, self.max_increase, self.statistics.increase_p_value
        if self.is_accepted:
            return "expected" if p_value <= _REPORTING_P_VALUE and statistics.exceeds_limit(0, 0) else "same"
        if max_increase is None:
            return "same"
        z = _FINAL_Z if self.is_final else _INTERIM_Z
        if self.has_failed_before or (p_value <= self.alpha and statistics.exceeds_limit(max_increase, z)):
            return "worse"
        z = -_EARLY_PASS_Z if p_value <= _TREND_P_VALUE else 0
        return "unclear" if statistics.exceeds_limit(max_increase, z) else "same"
