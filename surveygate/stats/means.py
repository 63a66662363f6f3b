"""The decision on the `mean` of an `[[expect]]` entry."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from surveygate.config.settings import MeanRange
from surveygate.metrics.features import Feature
from surveygate.metrics.table import MetricTable
from surveygate.stats.outcome import MeanOutcome

_INTERVAL_Z = 3.0  # the interval is examined at every interim analysis
_MIN_VALUE_COUNT = 20  # with fewer, the variance is too uncertain for an interval
_DECIMAL_PLACES = 9  # so that rounding error cannot put a mean outside a bound that it equals


@dataclass(frozen=True)
class MeanDecision:
    metric: Feature
    expected: MeanRange
    mean: float | None  # None if no sample has a value
    fails: bool
    could_fail: bool
    is_gated: bool = True

    @classmethod
    def from_table(cls, expected: MeanRange, head: MetricTable, is_final: bool) -> Self:
        """Decide by an interval around the mean of `head` or, if `is_final`, by the mean itself."""
        feature = next(m for m in head.metrics if isinstance(m, Feature) and m.name == expected.name)
        values = head.get_numeric_column(feature).values
        values = values[~np.isnan(values)]
        if not len(values):
            return cls(feature, expected, None, fails=is_final, could_fail=True)
        mean = round(float(values.mean()), _DECIMAL_PLACES)
        if is_final or len(values) < _MIN_VALUE_COUNT:
            margin = 0 if is_final else math.inf
        else:  # a count that has been constant can still differ by 1 in later surveys
            unseen_variance = (values == values.round()).all() / len(values)
            margin = _INTERVAL_Z * math.sqrt((values.var(ddof=1) + unseen_variance) / len(values))
        lower, upper = max(mean - margin, 0 if values.min() >= 0 else -math.inf), mean + margin
        minimum = -math.inf if expected.minimum is None else expected.minimum
        maximum = math.inf if expected.maximum is None else expected.maximum
        is_inside = minimum <= lower and upper <= maximum
        return cls(feature, expected, mean, fails=upper < minimum or lower > maximum, could_fail=not is_inside)

    def build_outcome(self, has_run_failed: bool) -> MeanOutcome:
        return MeanOutcome(self.metric, self.mean, self.expected.minimum, self.expected.maximum, self.fails)
