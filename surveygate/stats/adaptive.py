"""Combine the tests of the whole, of outliers and of slices, and decide which user prompts they need next."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from surveygate.config.settings import Expectation, Rules
from surveygate.metrics.columns import Ints
from surveygate.metrics.metric import Metric
from surveygate.metrics.slices import Slice
from surveygate.metrics.table import MetricTable
from surveygate.stats.outcome import AnalysisResult, OutlierOutcome
from surveygate.stats.outliers import OutlierTest
from surveygate.stats.plan import MIN_PAIRS_TO_PASS, AnalysisPlan
from surveygate.stats.sampling import PromptSampler
from surveygate.stats.sequential import SequentialTest
from surveygate.stats.slice_tests import SliceAnalysis, SliceTest

_SCREENING_PAIR_COUNT = 6


class AdaptiveTest:
    """The test of one comparison. Call `analyze_tables` on the pairs of `sampler.indices` until it gives a result."""

    def __init__(
        self,
        rules: Rules,
        plan: AnalysisPlan,
        expectations: Sequence[Expectation] = (),
        members: Mapping[Slice, Sequence[int]] = frozendict(),
    ) -> None:
        """`members` are each slice's prompt indices. Unpaired, head's indices continue from base's."""
        self._rules, self._plan, self._members = rules, plan, {} if rules.uses_raw_psi else members
        self._whole_test = SequentialTest(rules, plan, expectations)
        self.analysis_index = 0
        self._is_waiting_for_slices = False
        self._whole_result: AnalysisResult | None = None
        self._outliers: tuple[OutlierOutcome, ...] = ()

    @cached_property
    def sampler(self) -> PromptSampler:
        plan = self._plan
        testable_members = {slice_: self._members[slice_] for slice_ in self._slice_test.testable_slices}
        # A single analysis cannot return to a suspect slice, so each gets enough pairs to fail at once.
        min_slice_count = _SCREENING_PAIR_COUNT if plan.is_sequential else self._slice_test.min_pair_count
        sampler = PromptSampler(plan.interim_sample_sizes[-1], testable_members, min_slice_count)
        sampler.extend_random_sample(plan.interim_sample_sizes[0])
        return sampler

    @cached_property
    def _slice_test(self) -> SliceTest:
        """The test of the slices that `sampler` draws from."""
        return self._create_slice_test({slice_: len(indices) for slice_, indices in self._members.items()})

    @property
    def is_final_analysis(self) -> bool:
        return self.analysis_index == len(self._plan.interim_sample_sizes) - 1

    def analyze_tables(
        self, base: MetricTable, head: MetricTable, indices: Ints | None = None, may_stop: bool = True
    ) -> AnalysisResult | None:
        """Return the result, or None after adding prompts to `sampler`.

        `indices` are the rows' ascending prompt indices. Without them, the tables hold all rows that there are.
        """
        if not self._is_waiting_for_slices:
            count = None if indices is None else int(np.searchsorted(indices, self.sampler.random_count))
            random_base, random_head = (table.take(np.arange(len(table))[:count]) for table in (base, head))
            self._analyze_random_sample(random_base, random_head, may_stop)
        result, self._is_waiting_for_slices = self._whole_result, False
        if self._members and (result or (may_stop and len(base) >= MIN_PAIRS_TO_PASS)):
            result = self._add_slice_outcomes(result, self._analyze_slices(base, head, indices), indices is not None)
        if not result and not self._is_waiting_for_slices:
            self.continue_sampling()
        return result

    def analyze_population(self, base: MetricTable, head: MetricTable) -> AnalysisResult:
        """Return the result on the pairs that `sampler` draws from tables that have one row for each prompt index."""
        while True:
            indices = np.array(self.sampler.indices)
            if result := self.analyze_tables(base.take(indices), head.take(indices), indices):
                return result

    def continue_sampling(self) -> None:
        """Go on to the next analysis. A caller may use this to reject a pass."""
        self.analysis_index += 1
        self.sampler.extend_random_sample(self._plan.interim_sample_sizes[self.analysis_index])

    def _analyze_random_sample(self, base: MetricTable, head: MetricTable, may_stop: bool) -> None:
        result = self._whole_test.analyze_tables(base, head, may_stop)
        if self._plan.paired and not self._rules.uses_raw_psi and (may_stop or result):
            test = OutlierTest(self._rules, self._whole_test.expected_changes, base, head)
            self._outliers = test.list_outcomes(
                self._plan.get_outlier_alpha(self.analysis_index), self._plan.drift_alpha
            )
            if any(outcome.fails for outcome in self._outliers):
                result = self._build_failure()
            elif result and result.verdict == "pass" and not self.is_final_analysis and test.needs_more_pairs:
                result = None
        self._whole_result = result and replace(result, outliers=self._outliers)

    def _add_slice_outcomes(
        self, result: AnalysisResult | None, slices: SliceAnalysis, may_extend: bool
    ) -> AnalysisResult | None:
        """Return `result` with the slices, a failure if one of them fails, or None if more pairs are needed."""
        if result and result.verdict == "fail":
            return replace(result, slices=slices.list_outcomes(_list_failed_metrics(result)))
        if not slices.has_failure():
            # The next random sample may use up the prompts that a suspect slice would need.
            is_final = (
                bool(result) or self._plan.interim_sample_sizes[self.analysis_index + 1] > self.sampler.guaranteed_count
            )
            self._is_waiting_for_slices = may_extend and self._extend_slices(slices, is_final)
            if self._is_waiting_for_slices or not result:
                return None
        outcomes = slices.list_outcomes(())
        if not result or any(outcome.fails for outcome in outcomes):
            result = self._build_failure()
        return replace(result, slices=outcomes)

    def _build_failure(self) -> AnalysisResult:
        return replace(self._whole_test.build_result(has_failed=True), outliers=self._outliers)

    def _create_slice_test(self, sizes: Mapping[Slice, int]) -> SliceTest:
        whole_test = self._whole_test
        return SliceTest(self._rules, self._plan, whole_test.expected_changes, whole_test.accepted_faults, sizes)

    def _analyze_slices(self, base: MetricTable, head: MetricTable, indices: Ints | None) -> SliceAnalysis:
        base_indices = np.arange(len(base)) if indices is None else indices
        head_indices = base_indices if self._plan.paired else len(base) + np.arange(len(head))
        rows = {
            slice_: (np.flatnonzero(np.isin(base_indices, members)), np.flatnonzero(np.isin(head_indices, members)))
            for slice_, members in self._members.items()
        }
        if indices is not None:
            return SliceAnalysis(self._slice_test, base, head, rows)
        sizes = {slice_: min(map(len, sides)) for slice_, sides in rows.items()}
        return SliceAnalysis(self._create_slice_test(sizes), base, head, rows)

    def _extend_slices(self, slices: SliceAnalysis, is_final: bool) -> bool:
        """Extend each suspect slice to its next test, and return whether that selected any prompt."""
        is_extended = False
        for slice_ in slices.list_suspect_slices(is_final):
            count, sizes = self.sampler.count_selected(slice_), self._slice_test.list_test_sizes(slice_)
            is_extended |= self.sampler.extend_slice(slice_, next((size for size in sizes if size > count), count))
        return is_extended


def _list_failed_metrics(result: AnalysisResult) -> list[Metric]:
    return [
        *(outcome.feature for outcome in result.features if outcome.fails),
        *(outcome.feature for outcome in result.outliers if outcome.fails),
        *(outcome.fault for outcome in result.faults if outcome.fails),
    ]
