"""The results of an analysis, as plain values. Importing this module does not load numpy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from surveygate.metrics.faults.catalog import FaultType
from surveygate.metrics.features import Feature
from surveygate.metrics.metric import DriftRule
from surveygate.metrics.slices import Slice
lazy from surveygate.stats.psi import compute_unseen_value_psi

type FeatureStatus = Literal["stable", "unclear", "drifted", "expected"]
type FaultStatus = Literal["worse", "better", "same", "unclear", "expected"]
type SliceStatus = Literal["drifted", "stable", "expected", "untested"]
type RatioStatus = Literal["worse", "same", "unclear", "expected"]
type Direction = Literal["up", "down", "wider", "narrower"]
type ExpectedChange = Literal["up", "down", "may_move"]

_STATUS_ORDER = ("drifted", "expected", "unclear", "stable")
_MAX_SALIENT_PSI = 6.0  # above this the distributions barely overlap, so a larger PSI is no more informative
_SHAPE_CHANGE_SALIENCE = 0.3  # a change of spread or shape is harder to understand than a shift


@dataclass(frozen=True)
class FeatureOutcome:
    feature: Feature
    status: FeatureStatus
    psi: float
    psi_raw: float
    psi_interval: tuple[float, float]
    p_value: float
    threshold: float
    base_mean: float | None
    head_mean: float | None
    direction: Direction | None
    gated: bool
    expected: ExpectedChange | None
    more_prompts: int | None  # the estimated number of additional prompts that would resolve an unclear status
    suggested_change: ExpectedChange = "may_move"  # the narrowest list of an entry that would accept its drift
    description: str = ""  # of a change that has no means

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def uses_raw_psi(self) -> bool:
        return self.feature.decision_rule == DriftRule(uses_raw_psi=True)

    @property
    def fails(self) -> bool:
        return self.gated and self.status == "drifted"

    @property
    def salience(self) -> float:
        is_shape_change = self.direction not in ("up", "down") and self.feature.scale != "terms"
        weight = _SHAPE_CHANGE_SALIENCE if is_shape_change else 1
        return min(self.psi, _MAX_SALIENT_PSI) * self.feature.salience * weight


@dataclass(frozen=True)
class FaultOutcome:
    fault: FaultType
    status: FaultStatus
    base_rate: float
    head_rate: float
    p_value: float
    gated: bool
    mean_counts: tuple[float, float] | None = None  # faulty questions per survey; None for a fault of the whole survey
    is_count_change: bool = False  # `status` and `p_value` describe `mean_counts`, and not the rates

    @property
    def name(self) -> str:
        return self.fault.name

    @property
    def reported_values(self) -> tuple[float, float]:
        """The base and head values that `status` describes."""
        return self.mean_counts if self.mean_counts and self.is_count_change else (self.base_rate, self.head_rate)

    @property
    def change_size(self) -> float:
        """The absolute change of `reported_values`, from 0 to 1."""
        base, head = self.reported_values
        return abs(head - base) / max(base, head, 1)

    @property
    def fails(self) -> bool:
        return self.gated and self.status == "worse"


@dataclass(frozen=True)
class RatioOutcome:
    """The mean cost or the median latency of a survey, on both sides."""

    name: str
    status: RatioStatus
    base_value: float
    head_value: float
    p_value: float
    max_increase: float | None  # as a fraction of `base_value`; None if the metric is only reported

    @property
    def fails(self) -> bool:
        return self.status == "worse"


@dataclass(frozen=True)
class MeanOutcome:
    """A feature's mean on head, against the `mean` of an `[[expect]]` entry."""

    feature: Feature
    head_mean: float | None
    minimum: float | None
    maximum: float | None
    fails: bool


@dataclass(frozen=True)
class OutlierOutcome:
    """Significantly more surveys shrank than grew by a large factor, or the reverse."""

    feature: Feature
    status: Literal["drifted", "expected"]
    direction: Literal["up", "down"]
    rows: Sequence[int] = field(repr=False)  # of the pairs that changed in `direction`
    opposite_count: int  # of the pairs that changed as much in the other direction
    pair_count: int
    median_ratio: float  # of head to base, in `rows`
    p_value: float
    suggested_change: ExpectedChange = "may_move"

    @property
    def name(self) -> str:
        return self.feature.name

    @property
    def fails(self) -> bool:
        return self.status == "drifted"


@dataclass(frozen=True)
class SliceOutcome:
    slice: Slice
    status: SliceStatus
    # The slice's base and head rows in `Measurements.all_tables`. They are equal if the samples are paired.
    rows: tuple[Sequence[int], Sequence[int]] = field(repr=False)
    features: tuple[FeatureOutcome, ...] = ()  # only those that drifted in this slice, accepted or not
    faults: tuple[FaultOutcome, ...] = ()  # only those that rose in this slice, accepted or not
    is_specific: bool = False  # one of them moved far more here than in the other prompts

    @property
    def pair_count(self) -> int:
        return min(map(len, self.rows))

    @property
    def rank(self) -> tuple[bool, float]:
        """A sort key that puts failures first, and among them the most noticeable change."""
        fault_sizes = (_MAX_SALIENT_PSI * (1 + outcome.change_size) for outcome in self.faults)
        return not self.fails, -max([0.0, *fault_sizes, *(outcome.salience for outcome in self.features)])

    @property
    def fails(self) -> bool:
        return self.status == "drifted"


@dataclass(frozen=True)
class AnalysisResult:
    """All but `slices` describe the random sample, without the pairs that were added for a slice."""

    verdict: Literal["pass", "fail"]
    features: tuple[FeatureOutcome, ...]
    paired: bool
    sample_counts: tuple[int, int]  # base and head
    valid_counts: tuple[int, int]
    faults: tuple[FaultOutcome, ...] = ()
    ratios: tuple[RatioOutcome, ...] = ()
    means: tuple[MeanOutcome, ...] = ()
    outliers: tuple[OutlierOutcome, ...] = ()
    slices: tuple[SliceOutcome, ...] = ()  # those with a change come first, the most noticeable before the others

    @property
    def uses_raw_psi(self) -> bool:
        return any(outcome.uses_raw_psi for outcome in self.features)

    @property
    def max_undetected_psi(self) -> float:
        """The largest upper bound on the PSI of a gated feature that neither drifted nor was expected to."""
        upper_bounds = (
            outcome.psi_interval[1]
            for outcome in self.features
            if outcome.gated and not outcome.expected and outcome.status != "drifted"
        )
        return max([compute_unseen_value_psi(min(self.valid_counts)), *upper_bounds])

    @property
    def has_accepted_movement(self) -> bool:
        """Whether a metric that an `[[expect]]` entry lists has moved, even by less than its threshold."""
        statuses = [
            outcome.status for group in (self.faults, self.ratios, self.outliers, self.slices) for outcome in group
        ]
        return "expected" in statuses or any(
            outcome.expected and (outcome.direction or outcome.status != "stable") for outcome in self.features
        )

    def list_failed_features(self) -> list[FeatureOutcome]:
        """Return the features that fail on the whole or in a slice, once for each."""
        slice_features = (feature for outcome in self.slices if outcome.fails for feature in outcome.features)
        return [outcome for outcome in (*self.features, *slice_features) if outcome.fails]

    def list_failed_faults(self) -> list[FaultOutcome]:
        """Return the faults that fail on the whole or in a slice, once for each."""
        slice_faults = (fault for outcome in self.slices for fault in outcome.faults)
        return [outcome for outcome in (*self.faults, *slice_faults) if outcome.fails]

    def list_affected_slices(self) -> list[SliceOutcome]:
        """Return the slices to which a change is specific, failures first. A change to all surveys has none."""
        outcomes = (outcome for outcome in self.slices if outcome.is_specific and outcome.status != "stable")
        return sorted(outcomes, key=lambda outcome: not outcome.fails)

    def filter_faults(self, *statuses: FaultStatus) -> list[FaultOutcome]:
        """Return the faults with one of `statuses`: failures first, then by descending `change_size`."""
        outcomes = (outcome for outcome in self.faults if outcome.status in statuses)
        return sorted(outcomes, key=lambda outcome: (not outcome.fails, -outcome.change_size))

    def sort_features(self) -> list[FeatureOutcome]:
        """Return all features by status, then gated before ignored, then by descending PSI."""
        return sorted(
            self.features, key=lambda outcome: (_STATUS_ORDER.index(outcome.status), not outcome.gated, -outcome.psi)
        )

    def list_moved_features(self) -> list[FeatureOutcome]:
        """Return the gated features that drifted: failures first, then invalid replies, then by descending salience."""
        outcomes = (outcome for outcome in self.features if outcome.gated and outcome.status in ("drifted", "expected"))
        return sorted(
            outcomes, key=lambda outcome: (not outcome.fails, not outcome.feature.is_invalid_reply, -outcome.salience)
        )
