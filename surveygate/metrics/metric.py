"""`Metric` and its decision rules. The config imports this module, so it must not load numpy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

lazy from surveygate.metrics.columns import MetricColumn
lazy from surveygate.surveys.sample import Sample


@dataclass(frozen=True)
class DriftRule:
    """Fail if the distribution changes significantly and its PSI exceeds the metric's threshold."""

    uses_raw_psi: bool = False  # the paper's method: compare the uncorrected PSI, with no significance test


@dataclass(frozen=True)
class RateIncreaseRule:
    """Fail if the proportion of samples with a value above 0 increases significantly."""

    # Any significant increase fails and cannot be accepted. Otherwise it must also exceed `gate.fault_threshold`.
    is_strict: bool = False
    # The value counts questions, so the test corrects for survey length, and the rate per question is tested too.
    is_per_question: bool = False


@dataclass(frozen=True)
class RatioIncreaseRule:
    """Fail if `statistic` increases significantly, and by more than a fraction of its value on base."""

    statistic: Literal["mean", "median"] = "mean"


# `SequentialTest` has one decision method for each member.
type DecisionRule = DriftRule | RateIncreaseRule | RatioIncreaseRule
type ColumnFunction = Callable[[Sequence[Sample]], MetricColumn]
type _LazySample = Sample  # an alias is evaluated on demand, and a base class is not


@dataclass(frozen=True)
class Metric:
    """A quantity that is computed for each sample, and the rule by which base and head are compared on it.

    Reports need labels too, which the subclasses `Feature` and `FaultType` add.
    """

    name: str
    compute_values: ColumnFunction = field(compare=False, repr=False)
    decision_rule: DecisionRule


class SampleBatch(list[_LazySample]):
    """Samples with a cache of the intermediate results that several metrics share, keyed by class."""

    def __init__(self, samples: Iterable[Sample], shared_results: Mapping[object, Any]) -> None:
        super().__init__(samples)
        self.shared_results = dict(shared_results)


def compute_shared[T](compute: Callable[[Sequence[Sample]], T], samples: Sequence[Sample]) -> T:
    """Return `compute(samples)`, which is evaluated at most once if `samples` is a `SampleBatch`."""
    cache = samples.shared_results if isinstance(samples, SampleBatch) else {}
    if compute not in cache:
        cache[compute] = compute(samples)
    return cast(T, cache[compute])
