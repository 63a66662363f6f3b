"""Detect harm that follows no known slice: a minority of surveys that shrank or grew by a large factor."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from surveygate.config.settings import Rules
from surveygate.metrics.columns import Booleans, Floats
from surveygate.metrics.features import Feature
from surveygate.metrics.table import MetricTable
from surveygate.stats.outcome import ExpectedChange, OutlierOutcome
from surveygate.stats.psi import compute_new_value_psi
from surveygate.stats.rate_tests import compute_increase_p_value, count_rows_to_rule_out_increase
from surveygate.stats.sign_flip import allocate_weighted_alpha

# The features that measure size. For a count near 0, a factor of two is ordinary noise.
_FEATURE_NAMES = ("n_generated_questions", "n_words_in_survey", "avg_n_words_per_question", "avg_n_answer_options")
_MAX_RATIO = 0.6  # of the smaller value of a pair to the larger
_MIN_EXCESS = 4  # times the pairs that changed in the other direction; with fewer, such changes are ordinary
_THRESHOLD_FRACTION = 0.5  # of the PSI threshold; at the default, 5% of the surveys
_MAX_NOISE_RATE = 0.04  # of pairs that changed in the other direction; above it, more pairs would rarely decide


@dataclass(frozen=True)
class _Outliers:
    feature: Feature
    direction: Literal["up", "down"]
    is_outlier: Booleans
    is_opposite: Booleans
    ratios: Floats
    threshold: float
    is_accepted: bool

    def is_large(self, rate: float) -> bool:
        """Return whether `rate` of the surveys, as a new value of the feature, matters at its threshold."""
        return compute_new_value_psi(rate) > _THRESHOLD_FRACTION * self.threshold


class OutlierTest:
    """McNemar's test of the pairs that changed by a large factor in one direction against those in the other."""

    def __init__(
        self, rules: Rules, expected_changes: Mapping[str, ExpectedChange], base: MetricTable, head: MetricTable
    ) -> None:
        self._rules, self._expected_changes = rules, expected_changes
        self._candidates = list(self._find_candidates(base, head))

    @property
    def needs_more_pairs(self) -> bool:
        """Whether outliers in a tenth of the surveys are not ruled out, and more pairs could show them."""
        names = {
            item.feature.name
            for item in self._candidates
            if not item.is_accepted
            and item.is_large(0.1)
            and item.is_opposite.mean() <= _MAX_NOISE_RATE
            and item.is_outlier.sum() > item.is_opposite.sum()
            and count_rows_to_rule_out_increase(item.is_opposite, item.is_outlier)
        }
        return len(names) > self._rules.max_drifted

    def list_outcomes(self, alpha: float, reporting_alpha: float) -> tuple[OutlierOutcome, ...]:
        """Return the significant outliers. Accepted ones cannot raise a false alarm, and use `reporting_alpha`."""
        candidates = [item for item in self._candidates if not item.is_accepted]
        # The two directions of a feature have the same minimum, and a loss gets most of their alpha.
        weights = [item.feature.salience * (3 if item.direction == "down" else 1) for item in candidates]
        min_p_values = [0.5 ** int((item.is_outlier | item.is_opposite).sum()) for item in candidates]
        alphas = iter(allocate_weighted_alpha(alpha, weights, min_p_values))
        outcomes = []
        for item in self._candidates:
            own_alpha = reporting_alpha if item.is_accepted else next(alphas)
            rows, opposite_count, pair_count = (
                np.flatnonzero(item.is_outlier),
                int(item.is_opposite.sum()),
                len(item.ratios),
            )
            if len(rows) < _MIN_EXCESS * opposite_count or not item.is_large((len(rows) - opposite_count) / pair_count):
                continue
            if (p_value := compute_increase_p_value(item.is_opposite, item.is_outlier, paired=True)) <= own_alpha:
                status: Literal["drifted", "expected"] = "expected" if item.is_accepted else "drifted"
                ratio = float(np.median(item.ratios[rows]))
                outcomes.append(
                    OutlierOutcome(
                        item.feature,
                        status,
                        item.direction,
                        rows.tolist(),
                        opposite_count,
                        pair_count,
                        ratio,
                        p_value,
                        "may_move"
                        if item.feature.name in self._expected_changes and not item.is_accepted
                        else item.direction,
                    )
                )
        is_tolerated = sum(outcome.fails for outcome in outcomes) <= self._rules.max_drifted
        return tuple(outcome for outcome in outcomes if not (outcome.fails and is_tolerated))

    def _find_candidates(self, base: MetricTable, head: MetricTable) -> Iterator[_Outliers]:
        for feature in base.metrics:
            name = feature.name
            if not isinstance(feature, Feature) or name not in _FEATURE_NAMES or name in self._rules.ignore:
                continue
            base_values, head_values = base.columns[name], head.columns[name]
            ratios = head_values / np.where(base_values > 0, base_values, np.nan)
            ratios[head_values <= 0] = np.nan  # as on base, so that the two directions are symmetric
            has_shrunk, has_grown = ratios <= _MAX_RATIO + 1e-9, 1 / ratios <= _MAX_RATIO + 1e-9
            if has_shrunk.any() or has_grown.any():
                threshold, expected = self._rules.get_threshold(name), self._expected_changes.get(name)
                yield _Outliers(
                    feature, "down", has_shrunk, has_grown, ratios, threshold, expected in ("down", "may_move")
                )
                yield _Outliers(feature, "up", has_grown, has_shrunk, ratios, threshold, expected in ("up", "may_move"))
