"""Apply each metric's decision rule at every interim analysis, and fail, pass or request more pairs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, cast

from surveygate.config.settings import Expectation, Rules
from surveygate.errors import TooFewPairsError
from surveygate.metrics.faults.catalog import FaultType
from surveygate.metrics.features import Feature
from surveygate.metrics.metric import DriftRule, Metric, RateIncreaseRule, RatioIncreaseRule
from surveygate.metrics.table import MetricTable, select_valid_rows
from surveygate.metrics.usage import COST_METRIC_NAME
from surveygate.metrics.usage_column import UsageColumn
from surveygate.stats.acceptance import map_expected_changes
from surveygate.stats.decisions import FaultDecision, FeatureDecision, MetricDecision
from surveygate.stats.drift import DriftStatistics
from surveygate.stats.means import MeanDecision
from surveygate.stats.outcome import AnalysisResult, FaultOutcome, FeatureOutcome, MeanOutcome, RatioOutcome
from surveygate.stats.permutation import PermutationResult, PermutationTest
from surveygate.stats.plan import MIN_PAIRS_TO_PASS, AnalysisPlan
from surveygate.stats.rate_tests import allocate_alpha, compute_rate_statistics, count_rows_to_rule_out_increase
from surveygate.stats.ratios import RatioDecision, compare_costs, compare_latencies


class _Tables(NamedTuple):
    """The base and head tables of one analysis."""

    all_rows: tuple[MetricTable, MetricTable]
    valid_rows: tuple[MetricTable, MetricTable]


class SequentialTest:
    """The test of one comparison. Each call of `analyze_tables` is the next analysis in `plan`."""

    def __init__(self, rules: Rules, plan: AnalysisPlan, expectations: Sequence[Expectation] = ()) -> None:
        self._rules, self._plan = rules, plan
        self._permutation_test = PermutationTest(plan.drift_alpha, plan.paired)
        self._analysis_index = -1
        self._failed_metrics: set[Metric] = set()  # a feature that failed at one analysis also fails at later ones
        self.expected_changes = map_expected_changes(expectations)
        self._latest_analysis: tuple[_Tables, list[MetricDecision]] | None = None
        self.accepted_faults = {name for entry in expectations for name in entry.faults}
        self._accepted_increases = {name for entry in expectations for name in (*entry.up, *entry.may_move)}
        self._expected_means = dict.fromkeys(expected for entry in expectations for expected in entry.mean)

    @property
    def is_final_analysis(self) -> bool:
        return self._analysis_index == len(self._plan.interim_sample_sizes) - 1

    def analyze_tables(self, base: MetricTable, head: MetricTable, may_stop: bool = True) -> AnalysisResult | None:
        """Return the result, or None before the final analysis if more pairs are needed or `may_stop` is false.

        The tables must extend those of the previous call. Raises `TooFewPairsError` if nothing fails at the final
        analysis and too few pairs are valid for a pass.
        """
        self._analysis_index += 1
        plan, (valid_base, valid_head) = self._plan, select_valid_rows(base, head, self._plan.paired)
        sample_counts, valid_counts = (len(base), len(head)), (len(valid_base), len(valid_head))
        tables = _Tables((base, head), (valid_base, valid_head))
        decisions = self._apply_rules(tables)
        decisions += [MeanDecision.from_table(mean, head, self.is_final_analysis) for mean in self._expected_means]
        self._latest_analysis = tables, decisions
        gated_decisions = [decision for decision in decisions if decision.is_gated]

        failures = [decision for decision in gated_decisions if decision.fails]
        has_failed = self._exceeds_limit(failures)
        can_pass = plan.can_detect_drift(*valid_counts) and min(valid_counts) >= MIN_PAIRS_TO_PASS
        if has_failed:
            self._failed_metrics.update(failure.metric for failure in failures if not isinstance(failure, MeanDecision))
            needs_more_pairs = _awaits_fault(gated_decisions)
        elif self.is_final_analysis and not can_pass:
            raise TooFewPairsError(
                f"No drift shows, but a pass needs {max(MIN_PAIRS_TO_PASS, plan.compute_min_row_count())} valid "
                f"pairs: there are {min(valid_counts)} of {min(sample_counts)}. Add rows to user_prompts, increase "
                f"gate.max_prompts ({self._rules.max_prompts}), or fix the invalid replies."
            )
        else:
            # `could_fail` is expensive for drift, and the later metrics are more often undecided.
            undecided = (decision for decision in reversed(gated_decisions) if decision.could_fail)
            needs_more_pairs = not can_pass or self._exceeds_limit(undecided)
        if not self.is_final_analysis and (needs_more_pairs or not may_stop):
            return None
        return self.build_result(has_failed)

    def build_result(self, has_failed: bool) -> AnalysisResult:
        """Return the outcomes of the latest analysis. `has_failed` may also be due to another test."""
        assert self._latest_analysis
        ((base, head), (valid_base, valid_head)), decisions = self._latest_analysis
        sample_counts, valid_counts = (len(base), len(head)), (len(valid_base), len(valid_head))
        outcomes = [decision.build_outcome(has_failed) for decision in decisions]
        features = tuple(outcome for outcome in outcomes if isinstance(outcome, FeatureOutcome))
        faults = tuple(outcome for outcome in outcomes if isinstance(outcome, FaultOutcome))
        ratios = tuple(outcome for outcome in outcomes if isinstance(outcome, RatioOutcome))
        means = tuple(outcome for outcome in outcomes if isinstance(outcome, MeanOutcome))
        return AnalysisResult(
            "fail" if has_failed else "pass",
            features,
            self._plan.paired,
            sample_counts,
            valid_counts,
            faults,
            ratios,
            means,
        )

    def _exceeds_limit(self, failures: Iterable[MetricDecision]) -> bool:
        """Return whether `failures` fail the run: up to `max_drifted` are tolerated, if all are drift."""
        are_drift = [
            isinstance(decision, FeatureDecision) and isinstance(decision.metric.decision_rule, DriftRule)
            for decision in islice(failures, self._rules.max_drifted + 1)
        ]
        return len(are_drift) > self._rules.max_drifted or not all(are_drift)

    def _apply_rules(self, tables: _Tables) -> list[MetricDecision]:
        """Return a decision for each metric. Metrics with one type of rule share alpha, and are tested together."""
        methods: dict[type, Callable[[Sequence[Metric], _Tables], Iterator[MetricDecision]]] = {
            DriftRule: self._apply_drift_rules,
            RateIncreaseRule: self._apply_rate_rules,
            RatioIncreaseRule: self._apply_ratio_rules,
        }
        groups: dict[type, list[Metric]] = {}
        for metric in tables.all_rows[0].metrics:
            groups.setdefault(type(metric.decision_rule), []).append(metric)
        return [decision for rule_type, metrics in groups.items() for decision in methods[rule_type](metrics, tables)]

    def _apply_drift_rules(self, metrics: Sequence[Metric], tables: _Tables) -> Iterator[MetricDecision]:
        if not self._plan.can_detect_drift(*map(len, tables.valid_rows)):
            return
        # A single analysis leaves no state for a later one, so a rerun with other `[[expect]]` entries can reuse it.
        base, head = tables.all_rows
        cache = {} if self._plan.is_sequential else base.shared_results
        if (key := (self._plan, id(head), *metrics)) not in cache:
            cache[key] = self._test_drift(metrics, *tables.valid_rows), head  # which keeps its `id` in use
        for metric, statistics, result in cache[key][0]:
            if metric.decision_rule == DriftRule(uses_raw_psi=True):
                psi = statistics.raw_psi
            elif result.is_significant:
                psi = statistics.estimate.psi if self.is_final_analysis else statistics.estimate.lower_bound
            else:
                psi = None
            violates_rule = psi is not None and psi > self._rules.get_threshold(metric.name)
            yield self._build_feature_decision(metric, statistics, violates_rule, result.p_value)

    def _test_drift(
        self, metrics: Sequence[Metric], base: MetricTable, head: MetricTable
    ) -> list[tuple[Metric, DriftStatistics, PermutationResult]]:
        """Return each metric's statistics and significance, which do not depend on the `[[expect]]` entries."""
        all_statistics = [DriftStatistics(metric.name, base, head, self._plan.paired) for metric in metrics]
        results = self._permutation_test.analyze_bins(
            [(statistics.bins, statistics.scores) for statistics in all_statistics],
            self._plan.get_cumulative_alpha_fraction(self._analysis_index),
        )
        return list(zip(metrics, all_statistics, results, strict=True))

    def _apply_rate_rules(self, metrics: Sequence[Metric], tables: _Tables) -> Iterator[MetricDecision]:
        plan, (base, head) = self._plan, tables.all_rows
        rules = [cast(RateIncreaseRule, metric.decision_rule) for metric in metrics]
        tests = [
            (metric, rule, compute_rate_statistics(metric, rule, base, head, plan.paired))
            for metric, rule in zip(metrics, rules, strict=True)
        ]
        strict_minima = [rates.per_survey.min_p_value for _, rule, rates in tests if rule.is_strict]
        strict_alpha, fault_alpha = allocate_alpha(
            plan.get_rate_alpha(self._analysis_index),
            min(strict_minima, default=1.0),
            [
                test.min_p_value
                for metric, rule, rates in tests
                if not rule.is_strict and self._is_gated(metric) and metric.name not in self.accepted_faults
                for test in rates.tests
            ],
        )
        for metric, rule, rates in tests:
            name = metric.name
            if rule.is_strict:
                p_value = rates.per_survey.increase_p_value
                violates_rule = p_value <= strict_alpha / len(strict_minima)
                additional_rows = count_rows_to_rule_out_increase(base.columns[name] > 0, head.columns[name] > 0)
                statistics = DriftStatistics(name, base, head, plan.paired)  # reports show a PSI for every feature
                yield self._build_feature_decision(metric, statistics, violates_rule, p_value, additional_rows)
            else:
                yield FaultDecision(
                    cast(FaultType, metric),
                    rates,
                    self._rules.fault_threshold,
                    is_gated=self._is_gated(metric),
                    alpha=fault_alpha,
                    reporting_alpha=plan.alpha,
                    is_accepted=name in self.accepted_faults,
                )

    def _apply_ratio_rules(self, metrics: Sequence[Metric], tables: _Tables) -> Iterator[MetricDecision]:
        """Yield a decision for each metric that both sides have. Invalid replies count."""
        rules, paired = self._rules, self._plan.paired
        alpha = self._plan.get_ratio_alpha(self._analysis_index) / (1 if rules.max_latency_increase is None else 2)
        for metric in metrics:
            base, head = (cast(UsageColumn, table.metric_columns[metric]) for table in tables.all_rows)
            is_cost = metric.name == COST_METRIC_NAME
            statistics = (compare_costs if is_cost else compare_latencies)(metric, base, head, paired)
            if statistics and statistics.has_enough_rows:
                max_increase = rules.max_cost_increase if is_cost else rules.max_latency_increase
                yield RatioDecision(
                    metric,
                    statistics,
                    max_increase if statistics.can_gate and self._is_gated(metric) else None,
                    alpha,
                    self.is_final_analysis,
                    is_accepted=metric.name in self._accepted_increases,
                    has_failed_before=metric in self._failed_metrics,
                )

    def _is_gated(self, metric: Metric) -> bool:
        return metric.name not in self._rules.ignore and not self._rules.uses_raw_psi

    def _build_feature_decision(
        self,
        metric: Metric,
        statistics: DriftStatistics,
        violates_rule: bool,
        p_value: float,
        additional_rows: int | None = None,
    ) -> FeatureDecision:
        return FeatureDecision(
            cast(Feature, metric),
            statistics,
            self._rules.get_threshold(metric.name),
            is_gated=metric.name not in self._rules.ignore,
            violates_rule=violates_rule or metric in self._failed_metrics,
            p_value=p_value,
            reporting_alpha=self._plan.drift_alpha,
            expected_change=self.expected_changes.get(metric.name),
            additional_rows=additional_rows,
        )


def _awaits_fault(decisions: Sequence[MetricDecision]) -> bool:
    """Return whether a failed run should continue to confirm a fault, which tells the user more than drift does."""
    faults = [decision for decision in decisions if isinstance(decision, FaultDecision)]
    return not any(fault.fails for fault in faults) and any(fault.has_unconfirmed_increase for fault in faults)
