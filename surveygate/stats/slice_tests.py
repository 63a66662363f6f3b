"""Screen each slice on a few pairs, and test the suspect ones exactly, within one part of the false-alarm rate.

Screening only decides which slices get more pairs. The tests use fixed prefixes of a slice, so it cannot bias them.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, cast

import numpy as np

from surveygate.config.settings import Rules
from surveygate.metrics.columns import Floats, Ints, NumericColumn
from surveygate.metrics.faults.catalog import FaultType
from surveygate.metrics.features import Feature
from surveygate.metrics.metric import DriftRule, Metric, RateIncreaseRule
from surveygate.metrics.slices import Slice
from surveygate.metrics.table import MetricTable
from surveygate.stats.decisions import FaultDecision, FeatureDecision
from surveygate.stats.drift import DriftStatistics
from surveygate.stats.outcome import ExpectedChange, FaultOutcome, FeatureOutcome, SliceOutcome, SliceStatus
from surveygate.stats.plan import AnalysisPlan
from surveygate.stats.rate_tests import compute_question_scale, compute_rate_statistics, select_common_change
from surveygate.stats.sign_flip import allocate_weighted_alpha, compute_sign_flip_p_value, pair_at_random

FIRST_TEST_SIZE = 32  # pairs; a larger slice is tested again at each doubling
_MIN_SCREENED_COUNT = 3  # valid pairs
_FINAL_SCREENING_Z = 2.8  # before a pass
_INTERIM_SCREENING_Z = 4.0  # while the random sample still grows
_MIN_NET_COUNT = 2  # pairs that moved one way, minus those that moved the other way
_MIN_PROJECTED_NET_COUNT = 7  # over the whole slice; half of what a significant result needs
_LOSS_FRACTION = 0.75  # of a feature's alpha, because harm is more often a loss
_MAX_WEIGHT_RATIO = 8  # about the total weight of the features that vary, over that of one count
_MIN_TEST_Z = 2.0  # no smaller z-score is significant, which saves most exact tests
_SPECIFICITY_Z = 2.6


@dataclass(frozen=True)
class _Movement:
    """A significant change of one metric in one slice."""

    outcome: FeatureOutcome | FaultOutcome
    is_specific: bool


class SliceTest:
    """The tests of one comparison's slices. `sizes` are their numbers of available pairs."""

    def __init__(
        self,
        rules: Rules,
        plan: AnalysisPlan,
        expected_changes: Mapping[str, ExpectedChange],
        accepted_faults: Collection[str],
        sizes: Mapping[Slice, int],
    ) -> None:
        self.rules, self.plan, self.expected_changes, self.accepted_faults = (
            rules,
            plan,
            expected_changes,
            accepted_faults,
        )
        self.sizes = sizes
        # As in Tarone's method, a slice that could not reach significance is allocated nothing.
        ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)
        self.testable_slices = [
            slice_ for count, slice_ in enumerate(ranked, 1) if 0.5 ** sizes[slice_] <= plan.slice_alpha / count
        ]
        self.alpha = plan.slice_alpha / max(len(self.testable_slices), 1)
        # With fewer pairs, even a change in every pair could be too little for a feature to fail.
        self.min_pair_count = math.ceil(math.log2(_MAX_WEIGHT_RATIO / self.alpha))

    def list_test_sizes(self, slice_: Slice) -> list[int]:
        size = self.sizes[slice_]
        doublings = (FIRST_TEST_SIZE * 2**exponent for exponent in range(size.bit_length()))
        return [*(count for count in doublings if self.plan.is_sequential and count < size), size]

    def is_accepted(self, metric: Metric, direction: str) -> bool:
        if isinstance(metric, FaultType):
            return metric.name in self.accepted_faults
        return self.expected_changes.get(metric.name) in (direction, "may_move")


class SliceAnalysis:
    """The slices on the samples of one analysis. `rows` are each slice's base and head rows, in sampling order."""

    def __init__(
        self, test: SliceTest, base: MetricTable, head: MetricTable, rows: Mapping[Slice, tuple[Ints, Ints]]
    ) -> None:
        self._test, self._base, self._head, self._rows = test, base, head, rows
        self._metrics = [
            metric
            for metric, column in base.metric_columns.items()
            if isinstance(column, NumericColumn)
            and isinstance(metric.decision_rule, DriftRule | RateIncreaseRule)
            and metric.name not in test.rules.ignore
        ]
        # A fault that a survey has in several questions gets a second column, for its rate per question.
        counted_faults = list(filter(self._has_repeated_fault, self._metrics))
        self._count_columns = np.arange(len(counted_faults)) + len(self._metrics)
        self._metrics += counted_faults
        self._is_rate = np.array([isinstance(metric.decision_rule, RateIncreaseRule) for metric in self._metrics], bool)
        self._scores = self._compute_scores(base), self._compute_scores(head)

    def list_suspect_slices(self, is_final: bool) -> list[Slice]:
        """Return the slices that may have changed enough to fail, the most suspect first."""
        z_scores = {slice_: self._screening_z_scores[slice_] for slice_ in self._test.testable_slices}
        min_z = _FINAL_SCREENING_Z if is_final else _INTERIM_SCREENING_Z
        return sorted((slice_ for slice_, z in z_scores.items() if z > min_z), key=lambda slice_: -z_scores[slice_])

    def has_failure(self) -> bool:
        """Return whether a slice fails before the comparison's last analysis."""
        return any(
            self._test_slice(slice_, (), is_final=False).fails for slice_ in self.list_suspect_slices(is_final=True)
        )

    def list_outcomes(self, failed_metrics: Collection[Metric]) -> tuple[SliceOutcome, ...]:
        """`failed_metrics` fail on the whole, so a slice's test on them only says where, and uses a larger alpha."""
        outcomes = [self._test_slice(slice_, failed_metrics, is_final=True) for slice_ in self._rows]
        return tuple(sorted(outcomes, key=lambda outcome: outcome.rank))

    def _has_repeated_fault(self, metric: Metric) -> bool:
        if not (isinstance(rule := metric.decision_rule, RateIncreaseRule) and rule.is_per_question):
            return False
        return any((table.get_numeric_column(metric).values > 1).any() for table in (self._base, self._head))

    @cached_property
    def _question_counts(self) -> tuple[Ints, Ints]:
        assert self._base.faults and self._head.faults
        return np.maximum(self._base.faults.question_counts, 1), np.maximum(self._head.faults.question_counts, 1)

    def _compute_scores(self, table: MetricTable) -> Floats:
        """Return 0 or 1 for a rate, the value in `_count_columns`, and otherwise the value on a logarithmic scale."""
        values = (
            np.array([table.get_numeric_column(metric).values for metric in self._metrics]).reshape(-1, len(table)).T
        )
        scores = np.where(self._is_rate, np.minimum(values, 1), np.arcsinh(values))
        scores[:, self._count_columns] = values[:, self._count_columns]
        return scores

    def _pair_rows(self, base_rows: Ints, head_rows: Ints) -> tuple[Ints, Ints]:
        return (base_rows, head_rows) if self._test.plan.paired else pair_at_random(base_rows, head_rows)

    def _compute_differences(self, base_rows: Ints, head_rows: Ints) -> Floats:
        """Return head minus base, with 0 where either has no value."""
        base, head = self._scores[0][base_rows], self._scores[1][head_rows]
        differences = head - base
        for column in self._count_columns:
            base_lengths, head_lengths = self._question_counts[0][base_rows], self._question_counts[1][head_rows]
            rate_differences = head[:, column] / head_lengths - base[:, column] / base_lengths
            changes = select_common_change(
                differences[:, column], rate_differences * np.minimum(base_lengths, head_lengths)
            )
            differences[:, column] = np.where(np.maximum(base[:, column], head[:, column]) > 1, changes, 0)
        return np.nan_to_num(differences)

    @cached_property
    def _all_differences(self) -> Floats:
        return self._compute_differences(*self._pair_rows(np.arange(len(self._base)), np.arange(len(self._head))))

    @cached_property
    def _min_sizes(self) -> Floats:
        """The smallest mean difference of each metric that counts as large."""
        rules, deviations = self._test.rules, np.ma.masked_invalid(self._scores[0]).std(axis=0).filled(0)
        psi_thresholds = np.array([rules.get_threshold(metric.name) for metric in self._metrics])
        sizes = np.where(self._is_rate, rules.fault_threshold, np.sqrt(psi_thresholds) * deviations)
        for column in self._count_columns:
            mean_count = float(np.nan_to_num(self._scores[0][:, column]).mean())
            sizes[column] *= compute_question_scale(mean_count, *self._question_counts)
        return np.asarray(sizes)

    def _list_general_changes(self, differences: Floats) -> list[tuple[Metric, str]]:
        """Return each metric that changed much over all pairs, and at least half as much in `differences`."""
        means = self._all_differences.mean(axis=0)
        is_shared = differences.sum(axis=0) * np.sign(means) > len(differences) * np.abs(means) / 2
        columns = np.flatnonzero(is_shared & (np.abs(means) > self._min_sizes)).tolist()
        return [(self._metrics[column], "up" if means[column] > 0 else "down") for column in columns]

    @cached_property
    def _screening_z_scores(self) -> dict[Slice, float]:
        """Each slice's largest z-score among the metrics whose change is large. All pairs estimate the noise."""
        test, all_differences = self._test, self._all_differences
        noise = np.sqrt(np.mean(all_differences**2, axis=0)) + 1e-9
        is_accepted = {
            name: np.array([test.is_accepted(metric, name) for metric in self._metrics], bool)
            for name in ("up", "down")
        }
        z_scores = dict.fromkeys(self._rows, 0.0)
        for slice_ in test.testable_slices:
            differences = self._compute_differences(*self._pair_rows(*self._rows[slice_]))
            if not (count := len(differences)):
                continue
            means = differences.mean(axis=0)
            signs = np.where(self._is_rate, 1, np.sign(means))
            # An accepted change needs more pairs only to show that it is specific to this slice.
            is_centred = np.where(signs > 0, is_accepted["up"], is_accepted["down"])
            sizes = signs * (means - is_centred * all_differences.mean(axis=0))
            net_counts = signs * np.sign(differences).sum(axis=0)
            is_candidate = (sizes > self._min_sizes) & (net_counts >= _MIN_NET_COUNT)
            is_candidate &= net_counts / count * test.sizes[slice_] >= _MIN_PROJECTED_NET_COUNT
            z_scores[slice_] = float(np.max(sizes * math.sqrt(count) / noise, where=is_candidate, initial=0))
        return z_scores

    def _test_slice(self, slice_: Slice, failed_metrics: Collection[Metric], is_final: bool) -> SliceOutcome:
        test, rows = self._test, self._rows[slice_]
        outcome = SliceOutcome(slice_, "untested", (rows[0].tolist(), rows[1].tolist()))
        if slice_ not in test.testable_slices:
            return outcome
        base_rows, head_rows = self._pair_rows(*rows)
        test_sizes = test.list_test_sizes(slice_)
        # The last test takes the pairs that the slice has when the comparison ends.
        counts = [size for size in test_sizes if size <= len(base_rows)][-1:] + [len(base_rows)] * is_final
        movements = {
            movement.outcome.name: movement
            for count in dict.fromkeys(counts)
            for movement in self._find_movements(
                base_rows[:count], head_rows[:count], test.alpha / len(test_sizes), failed_metrics
            )
        }.values()
        features = [item.outcome for item in movements if isinstance(item.outcome, FeatureOutcome)]
        faults = [item.outcome for item in movements if isinstance(item.outcome, FaultOutcome)]
        failures = [item for item in features if item.fails]
        # A fault has no value for an invalid reply, or without an answer from the judge.
        is_known = ~np.isnan(self._scores[0][base_rows] + self._scores[1][head_rows])[:, self._is_rate].any(axis=1)
        valid_count = int((is_known & self._base.valid[base_rows] & self._head.valid[head_rows]).sum())
        is_suspect = self._screening_z_scores[slice_] > _FINAL_SCREENING_Z
        # The slice is not stable in these, even if it has too few pairs to show that by itself.
        general_changes = self._list_general_changes(self._compute_differences(base_rows, head_rows))
        status: SliceStatus = "stable"
        if (
            len(failures) > test.rules.max_drifted
            or any(item.feature.is_invalid_reply for item in failures)
            or any(item.fails for item in faults)
        ):
            status = "drifted"
        elif len(movements) > len(failures):
            status = "expected"
        elif (
            valid_count < (test.min_pair_count if is_suspect else _MIN_SCREENED_COUNT)
            or test.sizes[slice_] < test.min_pair_count
            or any(metric in failed_metrics for metric, _ in general_changes)
        ):
            status = "untested"
        elif any(test.is_accepted(*change) for change in general_changes):
            status = "expected"
        is_specific = any(item.is_specific for item in movements)
        return replace(outcome, status=status, features=tuple(features), faults=tuple(faults), is_specific=is_specific)

    def _find_movements(
        self, base_rows: Ints, head_rows: Ints, alpha: float, failed_metrics: Collection[Metric]
    ) -> Iterator[_Movement]:
        test, differences = self._test, self._compute_differences(base_rows, head_rows)
        z_scores = differences.sum(axis=0) / (np.sqrt((differences**2).sum(axis=0)) + 1e-12)
        z_scores = np.where(self._is_rate, np.maximum(z_scores, 0), z_scores)
        if not len(columns := np.flatnonzero(np.abs(z_scores) > _MIN_TEST_Z)):
            return
        weights = [metric.salience if isinstance(metric, Feature) else 1.0 for metric in self._metrics]
        min_p_values = 0.5 ** np.count_nonzero(differences, axis=0) / np.where(self._is_rate, 1, _LOSS_FRACTION)
        alphas = allocate_weighted_alpha(alpha, weights, min_p_values.tolist())
        for column in columns.tolist():
            metric, sign = self._metrics[column], np.sign(z_scores[column])
            direction: Literal["up", "down"] = "up" if sign > 0 else "down"
            is_accepted = test.is_accepted(metric, direction)
            fraction = 1 if self._is_rate[column] else _LOSS_FRACTION if sign < 0 else 1 - _LOSS_FRACTION
            own_alpha = test.alpha if is_accepted or metric in failed_metrics else alphas[column] * fraction
            if (p_value := compute_sign_flip_p_value(sign * differences[:, column])) > own_alpha:
                continue
            if outcome := self._build_outcome(metric, base_rows, head_rows, direction, p_value, own_alpha):
                yield _Movement(outcome, self._is_specific(differences[:, column], column))

    def _build_outcome(
        self,
        metric: Metric,
        base_rows: Ints,
        head_rows: Ints,
        direction: Literal["up", "down"],
        p_value: float,
        alpha: float,
    ) -> FeatureOutcome | FaultOutcome | None:
        """Return the outcome of a significant change, or None if it is not large."""
        test, rule = self._test, metric.decision_rule
        is_accepted = test.is_accepted(metric, direction)
        if isinstance(rule, DriftRule):
            is_valid = self._base.valid[base_rows] & self._head.valid[head_rows]
            base_rows, head_rows = base_rows[is_valid], head_rows[is_valid]
        base, head = self._base.take(base_rows), self._head.take(head_rows)
        if isinstance(metric, FaultType) and isinstance(rule, RateIncreaseRule):
            rates = compute_rate_statistics(metric, rule, base, head, paired=True)  # corrects for survey length
            fault = FaultDecision(metric, rates, test.rules.fault_threshold, True, alpha, alpha, is_accepted=False)
            if not fault.fails:
                return None
            outcome = fault.build_outcome(has_run_failed=True)
            return replace(outcome, status="expected" if is_accepted else "worse", p_value=p_value)
        statistics, threshold = (
            DriftStatistics(metric.name, base, head, paired=True),
            test.rules.get_threshold(metric.name),
        )
        if isinstance(rule, DriftRule) and statistics.estimate.lower_bound <= threshold:
            return None
        expected_change = test.expected_changes.get(metric.name)
        decision = FeatureDecision(
            cast(Feature, metric), statistics, threshold, True, True, p_value, alpha, expected_change, None
        )
        return replace(
            decision.build_outcome(has_run_failed=True),
            status="expected" if is_accepted else "drifted",
            direction=direction,
            suggested_change="may_move" if expected_change else direction,
        )

    def _is_specific(self, differences: Floats, column: int) -> bool:
        """Return whether the mean of `differences` is significantly more than twice that of the other pairs."""
        all_differences = self._all_differences[:, column]
        if (other_count := len(all_differences) - len(differences)) <= 0:
            return False
        mean, other_mean = differences.mean(), (all_differences.sum() - differences.sum()) / other_count
        standard_error = all_differences.std() * math.sqrt(1 / len(differences) + 1 / other_count)
        return bool(other_mean / mean < 0.5 and abs(mean - other_mean) > _SPECIFICITY_Z * standard_error)
