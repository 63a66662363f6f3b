"""Exact one-sided tests for metrics with a `RateIncreaseRule`. A sample is positive if its value is above 0.

A per-question fault has a second test, of its rate per question. The survey is the unit of both.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from surveygate.metrics.columns import Booleans, Floats, Ints
from surveygate.metrics.metric import Metric, RateIncreaseRule
from surveygate.metrics.table import MetricTable
from surveygate.stats.sign_flip import compute_sign_flip_p_value, pair_at_random
from surveygate.stats.truncation import truncate_surveys


def compute_binomial_cdf(success_count: int, trial_count: int) -> float:
    """Return the probability of at most `success_count` successes in `trial_count` trials with p = 0.5."""
    log_outcome_count = trial_count * math.log(2)
    terms = (math.exp(compute_log_combinations(trial_count, k) - log_outcome_count) for k in range(success_count + 1))
    return min(sum(terms), 1.0)


def compute_log_combinations(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


_UPPER_BOUND_Z = 2.0
_STRICT_ALPHA_FRACTION = 0.8  # if both kinds of rule could fail; an invalid reply is worse than a fault
_DETECTABLE_INCREASE = 0.1  # under a strict rule, a pass must rule out an increase in this proportion of replies
_MAX_QUESTIONS_PER_FAULT = 10  # so that, by default, a count that rises by half is large in surveys of any length
_MISS_PROBABILITY = 0.02  # for that increase; with a lower value every pass would need more than 40 pairs


@dataclass(frozen=True)
class RateTest:
    """The test of one rate: the proportion of samples that are positive, or of questions that have a fault."""

    effect_size: float = 0.0  # head rate minus base rate, which is compared with the threshold
    increase: float = 0.0  # the same between surveys of equal length
    increase_upper_bound: float = 0.0
    targeted_increase: float = 0.0  # among the pairs whose user prompt targets the fault
    increase_p_value: float = 1.0
    decrease_p_value: float = 1.0
    min_p_value: float = 1.0  # the smallest `increase_p_value` of any permutation


@dataclass(frozen=True)
class RateStatistics:
    base_rate: float = 0.0
    head_rate: float = 0.0
    mean_counts: tuple[float, float] | None = None  # faulty questions per survey; None unless the rule is per question
    per_survey: RateTest = RateTest()
    per_question: RateTest | None = None  # None unless a survey has several faulty questions

    @property
    def tests(self) -> list[RateTest]:
        return [self.per_survey, self.per_question] if self.per_question else [self.per_survey]


def compute_rate_statistics(
    metric: Metric, rule: RateIncreaseRule, base: MetricTable, head: MetricTable, paired: bool
) -> RateStatistics:
    """Compare the rates of `metric`, leaving out NaN values and, if `paired`, their partners."""
    base_column, head_column = base.get_numeric_column(metric), head.get_numeric_column(metric)
    base_mask, head_mask = ~np.isnan(base_column.values), ~np.isnan(head_column.values)
    if paired:
        base_mask = head_mask = base_mask & head_mask
    base_values, head_values = base_column.values[base_mask], head_column.values[head_mask]
    if not (base_values.any() or head_values.any()) or not (base_values.size and head_values.size):
        return RateStatistics(mean_counts=(0.0, 0.0) if rule.is_per_question else None)
    rates = RateStatistics(float((base_values > 0).mean()), float((head_values > 0).mean()))
    if rule.is_per_question and base.faults and head.faults:
        base_faults, head_faults = base.faults.take(base_mask.nonzero()[0]), head.faults.take(head_mask.nonzero()[0])
        base_mean, head_mean = float(base_values.mean()), float(head_values.mean())
        base_values = truncate_surveys(base_values, base_faults, head_faults.question_counts, paired)
        head_values = truncate_surveys(head_values, head_faults, base_faults.question_counts, paired)
        scale = compute_question_scale(base_mean, base_faults.question_counts, head_faults.question_counts)
        per_question = _test_question_rate(base_values, head_values, head_mean - base_mean, scale, paired)
        rates = replace(rates, mean_counts=(base_mean, head_mean), per_question=per_question)
    is_targeted = None if head_column.is_targeted is None else head_column.is_targeted[head_mask]
    return replace(rates, per_survey=_test_survey_rate(base_values > 0, head_values > 0, rates, is_targeted, paired))


def compute_question_scale(base_mean_count: float, base_lengths: Ints, head_lengths: Ints) -> float:
    """Return the number of questions by which a change in faulty questions per survey is divided to give a rate."""
    max_scale = _MAX_QUESTIONS_PER_FAULT * max(base_mean_count, 1)
    return max(min(float(base_lengths.mean()), float(head_lengths.mean()), max_scale), 1)


def select_common_change(first: Floats | float, second: Floats | float) -> Floats:
    """Return whichever of `first` and `second` is nearer to 0, or 0 where their signs differ."""
    return np.asarray(np.clip(0.0, np.minimum(first, second), np.maximum(first, second)))


def _test_survey_rate(
    base: Booleans, head: Booleans, rates: RateStatistics, is_targeted: Booleans | None, paired: bool
) -> RateTest:
    increase, standard_error, targeted_increase = float(head.mean() - base.mean()), 0.0, 0.0
    if paired:
        # One is added to the number of discordant pairs to keep the standard error above 0.
        standard_error = math.sqrt(int((base != head).sum()) + 1) / len(base)
        if is_targeted is not None and is_targeted.any():
            targeted_increase = float(head[is_targeted].mean() - base[is_targeted].mean())
    return RateTest(
        rates.head_rate - rates.base_rate,
        increase,
        min(increase + _UPPER_BOUND_Z * standard_error, 1 - rates.base_rate),  # truncation can suggest more
        targeted_increase,
        increase_p_value=compute_increase_p_value(base, head, paired),
        decrease_p_value=compute_increase_p_value(head, base, paired),
        min_p_value=_compute_min_p_value(base, head, paired),
    )


def _test_question_rate(base: Floats, head: Floats, raw_increase: float, scale: float, paired: bool) -> RateTest | None:
    """Run a sign-flip test on each survey's faulty questions after its first, which `_test_survey_rate` covers.

    `base` and `head` are truncated counts, and `raw_increase` is the change of the mean count before truncation. Both
    must move, so neither longer surveys at the same rate nor shorter surveys with the same count are worse.
    """
    if max(base.max(), head.max()) <= 1:
        return None
    increase = float(select_common_change(raw_increase, float(head.mean() - base.mean()))) / scale
    if not paired:
        base, head = pair_at_random(base, head)
    differences = np.maximum(head, 1) - np.maximum(base, 1)
    return RateTest(
        increase,
        increase,
        increase + _UPPER_BOUND_Z * float(np.std(head - base)) / math.sqrt(len(base)) / scale,
        increase_p_value=compute_sign_flip_p_value(differences),
        decrease_p_value=compute_sign_flip_p_value(-differences),
        min_p_value=compute_sign_flip_p_value(np.abs(differences)),
    )


def compute_increase_p_value(base: Booleans, head: Booleans, paired: bool) -> float:
    """Return the exact one-sided p-value: McNemar's test if `paired`, otherwise Fisher's."""
    if paired:
        head_only_count, base_only_count = int((head & ~base).sum()), int((base & ~head).sum())
        return compute_binomial_cdf(base_only_count, head_only_count + base_only_count)
    positive_count = int(base.sum() + head.sum())
    log_total = compute_log_combinations(len(base) + len(head), positive_count)
    log_probabilities = (
        compute_log_combinations(len(head), k) + compute_log_combinations(len(base), positive_count - k) - log_total
        for k in range(int(head.sum()), min(positive_count, len(head)) + 1)
    )
    return min(sum(map(math.exp, log_probabilities)), 1.0)


def allocate_alpha(alpha: float, strict_min_p_value: float, min_p_values: Sequence[float]) -> tuple[float, float]:
    """Return the total alpha of the strict rules, and the alpha of each other rule, whose minima are `min_p_values`.

    As in Tarone's method, a test that cannot reach significance is allocated nothing.
    """
    available = alpha * (1 - _STRICT_ALPHA_FRACTION) if strict_min_p_value <= alpha else alpha
    test_count = next(
        count
        for count in range(1, len(min_p_values) + 2)
        if sum(p_value <= available / count for p_value in min_p_values) <= count
    )
    alpha_per_test = available / test_count
    is_shared = any(p_value <= alpha_per_test for p_value in min_p_values)
    return alpha * _STRICT_ALPHA_FRACTION if is_shared else alpha, alpha_per_test


def count_rows_to_rule_out_increase(base: Booleans, head: Booleans) -> int:
    """Return how many more negative head rows would rule out `_DETECTABLE_INCREASE`, by Wald's sequential test."""
    null_rate = (float(base.sum()) + 0.5) / (len(base) + 1)
    alternative_rate = null_rate + _DETECTABLE_INCREASE * (1 - null_rate)
    positive_count, log_odds_per_negative = int(head.sum()), math.log(1 - _DETECTABLE_INCREASE)
    log_odds = positive_count * math.log(alternative_rate / null_rate)
    log_odds += (len(head) - positive_count) * log_odds_per_negative
    return max(math.ceil((math.log(_MISS_PROBABILITY) - log_odds) / log_odds_per_negative), 0)


def _compute_min_p_value(base: Booleans, head: Booleans, paired: bool) -> float:
    """Return the p-value of the most extreme permutation. It is permutation invariant, so it may select the tests."""
    if paired:
        return float(0.5 ** int((base != head).sum()))
    positive_count = int(base.sum() + head.sum())
    extreme_base, extreme_head = (
        np.arange(len(base)) < positive_count - len(head),
        np.arange(len(head)) < positive_count,
    )
    return compute_increase_p_value(extreme_base, extreme_head, paired)
