"""The statistics of a change in one metric's distribution, before any decision rule is applied."""

from functools import cached_property

import numpy as np

from surveygate.metrics.key_positions import KeyPositionColumn, describe_position_change
from surveygate.metrics.table import MetricTable
from surveygate.stats.bins import (
    MAX_BINS,
    SHIFT,
    SMOOTH_SCORE_COUNT,
    SPREAD,
    EffectSizes,
    bin_terms,
    bin_values,
    build_scores,
    choose_bin_count,
    compute_effect_sizes,
)
from surveygate.stats.outcome import Direction
from surveygate.stats.psi import PsiEstimate, compute_min_psi, compute_raw_psi, estimate_psi

_DIRECTION_Z = 2.6  # 1% two-sided, so that a reported direction is seldom due to chance
_SELECTION_BIAS_Z = 0.5  # the largest of many effect sizes is too large by about this many standard errors
# Limits for an early pass, as multiples of the threshold. Higher values save calls but miss drift just above it.
_MAX_OBSERVED_PSI_RATIO = 0.32  # for the largest effect size, minus `_SELECTION_BIAS_Z` standard errors
MAX_PLAUSIBLE_PSI_RATIO = 1.28  # for the largest smooth effect size, plus one standard error


class DriftStatistics:
    """Most interim analyses need only `bins` and `scores`, so everything else is computed on demand."""

    def __init__(self, name: str, base: MetricTable, head: MetricTable, paired: bool) -> None:
        self._name, self._tables, self._paired = name, (base, head), paired
        self._values = None if name in base.terms else (base.columns[name], head.columns[name])
        if self._values:
            self.bins = bin_values(*self._values)
            self.scores = build_scores(self.bins)
        else:
            self.bins = bin_terms(base.terms[name], head.terms[name])
            self.scores = np.zeros((self.bins.base.shape[1], SMOOTH_SCORE_COUNT))

    @cached_property
    def effect_sizes(self) -> EffectSizes | None:
        """None for terms, which have no order and therefore no shift or spread."""
        return compute_effect_sizes(self.bins, self.scores, self._paired) if self._values else None

    @cached_property
    def estimate(self) -> PsiEstimate:
        bin_count = choose_bin_count(min(len(self.bins.base), len(self.bins.head)))
        bins = bin_values(*self._values, bin_count) if self._values and bin_count < MAX_BINS else self.bins
        return estimate_psi(bins, self.effect_sizes, self._paired)

    @cached_property
    def raw_psi(self) -> float:
        return compute_raw_psi(self._name, *self._tables)

    def compute_means(self) -> list[float | None]:
        """Return the base and head means, with None for terms and for a side that has no values."""
        if not self._values:
            return [None, None]
        return [None if np.isnan(values).all() else float(np.nanmean(values)) for values in self._values]

    def describe_change(self) -> str:
        """Return a clause for a change that the means cannot describe, or an empty string."""
        base, head = (table.terms.get(self._name) for table in self._tables)
        if isinstance(base, KeyPositionColumn) and isinstance(head, KeyPositionColumn):
            return describe_position_change(base, head)
        return ""

    def is_drift_ruled_out(self, threshold: float) -> bool:
        """Return whether more pairs are unlikely to show a PSI above `threshold`."""
        if self.effect_sizes is None:
            return self.estimate.compute_bound(1) < threshold
        observed_psi = compute_min_psi(self.effect_sizes.compute_lower_bound(_SELECTION_BIAS_Z))
        plausible_psi = compute_min_psi(self.effect_sizes.compute_smooth_upper_bound(1))
        return (
            observed_psi < _MAX_OBSERVED_PSI_RATIO * threshold and plausible_psi < MAX_PLAUSIBLE_PSI_RATIO * threshold
        )

    def is_shift_only(self, direction: str, threshold: float) -> bool:
        """Return whether values shifted in `direction`, and any spread change is minor or below `threshold`."""
        if self.effect_sizes is None or self.detect_direction() != direction:
            return False
        sizes = np.abs(self.effect_sizes.sizes)
        min_spread = sizes[SPREAD] - _DIRECTION_Z * self.effect_sizes.standard_errors[SPREAD]
        return bool(min_spread < sizes[SHIFT] / 2 or compute_min_psi(min_spread) < threshold)

    def detect_direction(self) -> Direction | None:
        """Return the direction of a significant shift or change of spread, or None."""
        if self.effect_sizes is None:
            return None
        sizes = self.effect_sizes.sizes
        is_significant = np.abs(sizes) > _DIRECTION_Z * self.effect_sizes.standard_errors + 1e-6
        if is_significant[SHIFT] and 2 * abs(sizes[SHIFT]) > abs(sizes[SPREAD]):
            return "up" if sizes[SHIFT] > 0 else "down"
        if is_significant[SPREAD]:
            return "wider" if sizes[SPREAD] > 0 else "narrower"
        return None
