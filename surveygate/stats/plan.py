"""The sample sizes of the interim analyses, and the allocation of alpha among them."""

import math
from dataclasses import dataclass

from surveygate.config.settings import Rules
from surveygate.errors import InputError

MIN_PAIRS_TO_PASS = 40  # enough to detect a fault in 10% of replies
_INITIAL_SAMPLE_SIZES = (24, 32, MIN_PAIRS_TO_PASS)  # a large drift is significant at the first
_SAMPLE_SIZE_GROWTH = 1.12  # between analyses, so that a check uses few more pairs than it needs
_MAX_INTERIM_FRACTION = 0.95  # of the final sample size; a later interim analysis would save almost nothing
_DRIFT_ALPHA_FRACTION = 0.58  # for all metrics with a `DriftRule`
_SLICE_ALPHA_FRACTION = 0.2  # for all metrics in all slices
_OUTLIER_ALPHA_FRACTION = 0.05
_RATIO_ALPHA_FRACTION = 0.02  # for cost and latency
_RATE_ALPHA_FRACTION = 0.15  # for all metrics with a `RateIncreaseRule`
# A single analysis leaves a margin, so that the measured false alarm rate is also below the stated one. In a
# sequential plan, early passes provide that margin.
_SINGLE_ANALYSIS_DRIFT_ALPHA_FRACTION = 0.5
_INTERIM_ALPHA_FRACTION = 0.75  # the final analysis keeps the rest, because it decides the borderline cases
_MIN_ROWS_PER_SIDE = 5  # with fewer, no variance can be estimated
_RARITY_MARGIN = 8  # random permutations can repeat the observed one, so it must be this much rarer than alpha
_MAX_COUNTED_ROWS = 1000  # enough for any alpha, and keeps the permutation count small enough to compute


@dataclass(frozen=True)
class AnalysisPlan:
    interim_sample_sizes: tuple[int, ...]  # cumulative rows at each analysis, including the final one
    alpha: float  # for this comparison
    paired: bool = True

    @property
    def is_sequential(self) -> bool:
        return len(self.interim_sample_sizes) > 1

    @property
    def drift_alpha(self) -> float:
        return self.alpha * (_DRIFT_ALPHA_FRACTION if self.is_sequential else _SINGLE_ANALYSIS_DRIFT_ALPHA_FRACTION)

    def get_cumulative_alpha_fraction(self, analysis_index: int) -> float:
        """Return the fraction of `drift_alpha` that the analyses up to `analysis_index` may spend."""
        final_index = len(self.interim_sample_sizes) - 1
        return 1.0 if analysis_index == final_index else _INTERIM_ALPHA_FRACTION * (analysis_index + 1) / final_index

    @property
    def slice_alpha(self) -> float:
        return self.alpha * _SLICE_ALPHA_FRACTION

    def get_rate_alpha(self, analysis_index: int) -> float:
        return _RATE_ALPHA_FRACTION * self._split_alpha(analysis_index)

    def get_outlier_alpha(self, analysis_index: int) -> float:
        return _OUTLIER_ALPHA_FRACTION * self._split_alpha(analysis_index)

    def get_ratio_alpha(self, analysis_index: int) -> float:
        return _RATIO_ALPHA_FRACTION * self._split_alpha(analysis_index)

    def _split_alpha(self, analysis_index: int) -> float:
        """Return the part of `alpha` for `analysis_index`. The final analysis has most data, and gets half."""
        final_index = len(self.interim_sample_sizes) - 1
        return self.alpha * (1.0 if not final_index else 0.5 if analysis_index == final_index else 0.5 / final_index)

    def can_detect_drift(self, base_count: int, head_count: int) -> bool:
        """Return whether the most extreme outcome with these row counts would be significant."""
        base_count, head_count = min(base_count, _MAX_COUNTED_ROWS), min(head_count, _MAX_COUNTED_ROWS)
        permutation_count = 2**base_count if self.paired else math.comb(base_count + head_count, base_count)
        has_enough_rows = min(base_count, head_count) >= _MIN_ROWS_PER_SIDE
        return has_enough_rows and permutation_count >= _RARITY_MARGIN / self.drift_alpha

    def compute_min_row_count(self) -> int:
        """Return the smallest number of rows on each side that can detect drift."""
        return next(count for count in range(_MAX_COUNTED_ROWS) if self.can_detect_drift(count, count))


def plan_check(rules: Rules, prompt_count: int, comparison_count: int = 1, full: bool = False) -> AnalysisPlan:
    """Return a sequential plan, or a single analysis if `full`. Raises `InputError` if no drift could be detected."""
    final_size = min(prompt_count, rules.max_prompts)
    sizes = [] if full or rules.uses_raw_psi else list(_INITIAL_SAMPLE_SIZES)
    while sizes and sizes[-1] < final_size:
        sizes.append(2 * round(sizes[-1] * _SAMPLE_SIZE_GROWTH / 2))
    interim_sizes = [size for size in sizes if size < _MAX_INTERIM_FRACTION * final_size]
    plan = AnalysisPlan((*interim_sizes, final_size), rules.false_alarm_rate / comparison_count)
    if not plan.can_detect_drift(final_size, final_size):
        is_capped = final_size < prompt_count
        cause = f"max_prompts is {final_size}" if is_capped else f"There are {final_size} usable user prompts"
        raise InputError(
            f"{cause}: too few ever to fail. A check needs {plan.compute_min_row_count()} to fail and "
            f"{MIN_PAIRS_TO_PASS} to pass; {Rules.max_prompts} gives it full statistical power."
        )
    return plan


def plan_compare(
    rules: Rules, base_count: int, head_count: int, paired: bool, comparison_count: int = 1
) -> AnalysisPlan:
    """Return a plan with a single analysis. Raises `InputError` if no drift could be detected."""
    plan = AnalysisPlan((max(base_count, head_count),), rules.false_alarm_rate / comparison_count, paired)
    if not plan.can_detect_drift(base_count, head_count):
        raise InputError(
            f"{base_count} and {head_count} distinct rows are too few ever to fail. Record at least "
            f"{plan.compute_min_row_count()} on each side, and {MIN_PAIRS_TO_PASS} or more for a pass."
        )
    return plan
