"""Power analysis: the sample size that a verdict needs, and the smallest drift that a check detects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

import numpy as np

from surveygate.config.settings import Expectation, Rules
from surveygate.metrics.metric import DriftRule
from surveygate.metrics.table import MetricTable, select_valid_rows
from surveygate.stats.adaptive import AdaptiveTest
from surveygate.stats.bins import SHIFT, SMOOTH_SCORE_COUNT
from surveygate.stats.drift import MAX_PLAUSIBLE_PSI_RATIO, DriftStatistics
from surveygate.stats.outcome import SliceOutcome
from surveygate.stats.plan import MIN_PAIRS_TO_PASS, AnalysisPlan, plan_check
from surveygate.stats.psi import compute_min_psi, compute_new_value_psi

# Tuned by simulation for the shortest wait at about 15% more calls.
_SHRINKAGE_Z = 2.0  # this many standard errors of each effect size are attributed to chance
_PASS_Z = 3.0  # the standard errors that fit below the limit when the last feature is ruled out
_SLOWEST_FEATURE_COUNT = 5  # their mean is more stable than the maximum
_UNDECIDED_GROWTH = 1.3  # times the current sample size, if a feature is not yet ruled out
_EFFECTIVE_TEST_COUNT = (
    270  # over features, scores and analyses, the permutation test equals this many independent ones
)
_MIN_MARGIN = 0.05  # an effect size that is closer to the limit needs every pair


def estimate_sample_size(
    base: MetricTable, head: MetricTable, rules: Rules, plan: AnalysisPlan, expectations: Sequence[Expectation]
) -> tuple[float, float]:
    """Return the pairs needed to pass and to fail, if the effect sizes in these valid pairs persist."""
    exempt_names = {name for entry in expectations for name in (*entry.up, *entry.down, *entry.may_move)}
    exempt_names.update(rules.ignore)
    critical_z = NormalDist().inv_cdf(1 - plan.drift_alpha / _EFFECTIVE_TEST_COUNT)
    pairs_to_pass, pairs_to_fail, undecided_count = [], [], 0
    for metric in base.metrics:
        if metric.name in exempt_names or not isinstance(metric.decision_rule, DriftRule):
            continue
        statistics, threshold = DriftStatistics(metric.name, base, head, paired=True), rules.get_threshold(metric.name)
        if not (effect_sizes := statistics.effect_sizes):
            continue
        undecided_count += not statistics.is_drift_ruled_out(threshold)
        sizes = np.abs(effect_sizes.sizes[:SMOOTH_SCORE_COUNT])
        standard_errors = effect_sizes.standard_errors[:SMOOTH_SCORE_COUNT]
        variances = len(base) * standard_errors**2
        shrunken_sizes = np.maximum(sizes - _SHRINKAGE_Z * standard_errors, 0)
        margins = np.maximum(math.sqrt(MAX_PLAUSIBLE_PSI_RATIO * threshold) - shrunken_sizes, _MIN_MARGIN)
        pairs_to_pass.append(float(np.max(variances * (_PASS_Z / margins) ** 2)))
        is_large = sizes**2 > threshold
        min_noise_ratio = float(np.min(variances[is_large] / sizes[is_large] ** 2, initial=math.inf))
        pairs_to_fail.append(critical_z**2 * (1 + min_noise_ratio))
    # `max_drifted` features may drift, so the next one decides.
    slowest_passes = sorted(pairs_to_pass, reverse=True)[rules.max_drifted :][:_SLOWEST_FEATURE_COUNT]
    failures = sorted(pairs_to_fail)[rules.max_drifted :]
    is_undecided = undecided_count > rules.max_drifted and len(base) >= MIN_PAIRS_TO_PASS
    min_pairs = _UNDECIDED_GROWTH * len(base) if is_undecided else MIN_PAIRS_TO_PASS
    return max(min_pairs, fmean(slowest_passes or [0])), min(failures, default=math.inf)


_POWER_Z = NormalDist().inv_cdf(0.8)
_EFFECTIVE_STATISTIC_COUNT = 60  # the permutation test's maximum behaves like that of this many independent statistics
_SHUFFLE_COUNT = 10  # enough for a figure that is reported as approximate


@dataclass(frozen=True)
class FeatureSensitivity:
    name: str
    pair_correlation: float | None
    raw_psi: float
    min_detectable_psi: float  # the PSI of a shift that is detected with about 80% power


def estimate_sensitivity(first: MetricTable, second: MetricTable, rules: Rules) -> list[FeatureSensitivity]:
    first, second = select_valid_rows(first, second, paired=True)
    alpha = plan_check(rules, len(first)).drift_alpha
    required_z = NormalDist().inv_cdf(1 - alpha / _EFFECTIVE_STATISTIC_COUNT / 2) + _POWER_Z
    sensitivities = []
    for name in (metric.name for metric in first.metrics if isinstance(metric.decision_rule, DriftRule)):
        statistics, threshold = DriftStatistics(name, first, second, paired=True), rules.get_threshold(name)
        effects = statistics.effect_sizes
        standard_error = float(effects.standard_errors[SHIFT]) if effects else math.sqrt(statistics.estimate.scale)
        if standard_error:
            # A shift adds discordant pairs, which increase the variance.
            standard_error = math.sqrt(standard_error**2 + threshold / len(first))
            effect_size = max(required_z * standard_error, math.sqrt(threshold) + _POWER_Z * standard_error)
            detectable_psi = compute_min_psi(effect_size)
        else:  # a constant can drift only by gaining a new value
            detectable_psi = max(compute_new_value_psi(min(required_z**2 / len(first), 1.0)), threshold)
        correlation = _compute_pair_correlation(name, first, second)
        sensitivities.append(FeatureSensitivity(name, correlation, statistics.raw_psi, detectable_psi))
    return sensitivities


def estimate_typical_pair_count(
    first: MetricTable, second: MetricTable, rules: Rules, slices: Sequence[SliceOutcome]
) -> float:
    """Return the mean number of pairs that a check with `slices` uses on random orderings of these rows."""
    plan, pair_counts = plan_check(rules, len(first)), []
    for seed in range(_SHUFFLE_COUNT):
        order = np.random.default_rng(seed).permutation(len(first))
        members = {item.slice: np.flatnonzero(np.isin(order, item.rows[0])).tolist() for item in slices}
        test = AdaptiveTest(rules, plan, members=members)
        test.analyze_population(first.take(order), second.take(order))
        pair_counts.append(len(test.sampler.indices))
    return float(np.mean(pair_counts))


def _compute_pair_correlation(name: str, first: MetricTable, second: MetricTable) -> float | None:
    if name not in first.columns:
        return None
    pairs = np.column_stack([first.columns[name], second.columns[name]])
    pairs = pairs[~np.isnan(pairs).any(axis=1)]
    return float(np.corrcoef(pairs.T).flat[1]) if len(pairs) > 2 and pairs.std(axis=0).all() else None
