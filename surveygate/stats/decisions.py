"""The decision on one metric at one interim analysis, and the outcome that is reported for it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from surveygate.metrics.faults.catalog import FaultType
from surveygate.metrics.features import Feature
from surveygate.metrics.metric import DriftRule, Metric
from surveygate.stats.drift import DriftStatistics
from surveygate.stats.outcome import (
    ExpectedChange,
    FaultOutcome,
    FaultStatus,
    FeatureOutcome,
    FeatureStatus,
    MeanOutcome,
    RatioOutcome,
)
from surveygate.stats.rate_tests import RateStatistics, RateTest

_EARLY_PASS_MARGIN = 0.06  # an early pass rules out an increase that exceeds the threshold by this much
_TREND_P_VALUE = 0.13  # three pairs that gain the fault and none that loses it
_MIN_TARGETED_INCREASE = 0.25  # among the few user prompts that can trigger the fault
_DECREASE_ALPHA = 0.005  # it does not affect the verdict, but 20 faults should seldom reach it by chance
_STATUS_ORDER = ("worse", "better", "unclear", "same")  # a fault has the first of these that one of its tests has
_MIN_COMMON_RATE = 0.5  # of base surveys; above it, a count per survey describes a change better than that rate does


class MetricDecision(Protocol):
    @property
    def metric(self) -> Metric: ...

    @property
    def is_gated(self) -> bool: ...

    @property
    def fails(self) -> bool:
        """Whether the metric violates its rule in a way that no `[[expect]]` entry accepts."""

    @property
    def could_fail(self) -> bool:
        """Whether a failure is not yet ruled out."""

    def build_outcome(self, has_run_failed: bool) -> FeatureOutcome | FaultOutcome | RatioOutcome | MeanOutcome:
        """Return what reports show. After a failure no alpha is reserved, so more changes count as significant."""


@dataclass(frozen=True)
class FeatureDecision:
    metric: Feature
    statistics: DriftStatistics
    threshold: float
    is_gated: bool
    violates_rule: bool
    p_value: float
    reporting_alpha: float  # after a failure or an acceptance, a large change with a p-value up to this is reported
    expected_change: ExpectedChange | None
    additional_rows: int | None  # needed to rule out a rate increase; None under a `DriftRule`

    @property
    def fails(self) -> bool:
        return self.violates_rule and not self._is_allowed

    @property
    def could_fail(self) -> bool:
        if self.additional_rows is not None:
            return self.violates_rule or self.additional_rows > 0
        return not self._is_allowed and (self.violates_rule or not self.statistics.is_drift_ruled_out(self.threshold))

    def build_outcome(self, has_run_failed: bool) -> FeatureOutcome:
        estimate, threshold = self.statistics.estimate, self.threshold
        uses_interval = self.metric.decision_rule == DriftRule(uses_raw_psi=False)
        is_significant = uses_interval and self.p_value <= self.reporting_alpha
        # An accepted feature cannot raise a false alarm, so it is reported as at a final analysis.
        reported_psi = estimate.psi if self._is_allowed else estimate.lower_bound if has_run_failed else 0.0
        status: FeatureStatus = "stable"
        more_prompts = None
        if self.violates_rule or (is_significant and reported_psi > threshold):
            status = "expected" if self._is_allowed else "drifted"
        elif self.additional_rows or (uses_interval and estimate.upper_bound > threshold):
            status, more_prompts = "unclear", self.additional_rows or estimate.estimate_additional_rows(threshold)
        base_mean, head_mean = self.statistics.compute_means()
        return FeatureOutcome(
            feature=self.metric,
            status=status,
            psi=estimate.psi,
            psi_raw=self.statistics.raw_psi,
            psi_interval=(estimate.lower_bound, estimate.upper_bound),
            p_value=self.p_value,
            threshold=threshold,
            base_mean=base_mean,
            head_mean=head_mean,
            direction=self.statistics.detect_direction(),
            gated=self.is_gated,
            expected=self.expected_change,
            more_prompts=more_prompts,
            suggested_change=self._suggest_change(),
            description=self.statistics.describe_change(),
        )

    def _suggest_change(self) -> ExpectedChange:
        """Return `may_move` unless the drift is a pure shift of a feature that no entry lists yet."""
        directions: tuple[ExpectedChange, ...] = () if self.expected_change else ("up", "down")
        return next((name for name in directions if self.statistics.is_shift_only(name, self.threshold)), "may_move")

    @cached_property
    def _is_allowed(self) -> bool:
        if self.expected_change == "may_move":
            return True
        return self.expected_change is not None and self.statistics.is_shift_only(self.expected_change, self.threshold)


@dataclass(frozen=True)
class FaultDecision:
    metric: FaultType
    statistics: RateStatistics
    threshold: float
    is_gated: bool
    alpha: float
    reporting_alpha: float  # replaces `alpha` after a failure
    is_accepted: bool

    @property
    def fails(self) -> bool:
        return not self.is_accepted and any(self._is_worse(test, self.alpha) for test in self.statistics.tests)

    @property
    def could_fail(self) -> bool:
        return not self.is_accepted and any(map(self._is_unresolved, self.statistics.tests))

    @property
    def has_unconfirmed_increase(self) -> bool:
        """Whether a rate is trending up, but none is significant enough yet to be reported after a failure."""
        p_values = [test.increase_p_value for test in self.statistics.tests if self._is_trending_up(test)]
        return not self.is_accepted and min(p_values, default=0) > self.reporting_alpha

    def build_outcome(self, has_run_failed: bool) -> FaultOutcome:
        rates, alpha = self.statistics, self.reporting_alpha if has_run_failed or self.is_accepted else self.alpha
        accepted_tests = [test for test in rates.tests if self.is_accepted and test.effect_size > 0]
        statuses = [(self._get_status(test, alpha), test) for test in accepted_tests or rates.tests]
        if rates.base_rate > _MIN_COMMON_RATE and statuses[0][0] == "worse":
            statuses.reverse()
        status, test = min(statuses, key=lambda item: _STATUS_ORDER.index(item[0]))
        return FaultOutcome(
            self.metric,
            "expected" if accepted_tests else status,
            rates.base_rate,
            rates.head_rate,
            test.increase_p_value,
            self.is_gated,
            rates.mean_counts,
            is_count_change=test is rates.per_question,
        )

    def _get_status(self, test: RateTest, alpha: float) -> FaultStatus:
        if self._is_worse(test, alpha):
            return "worse"
        if test.decrease_p_value <= _DECREASE_ALPHA and -test.effect_size > self.threshold:
            return "better"
        return "unclear" if self._is_unresolved(test) or abs(test.effect_size) > self.threshold else "same"

    def _is_worse(self, test: RateTest, alpha: float) -> bool:
        return test.increase_p_value <= alpha and test.effect_size > self.threshold

    def _is_trending_up(self, test: RateTest) -> bool:
        return test.increase_p_value <= _TREND_P_VALUE and min(test.increase, test.effect_size) > self.threshold

    def _is_unresolved(self, test: RateTest) -> bool:
        return (
            self._is_trending_up(test)
            or test.increase_upper_bound > self.threshold + _EARLY_PASS_MARGIN
            or test.targeted_increase >= _MIN_TARGETED_INCREASE
        )
