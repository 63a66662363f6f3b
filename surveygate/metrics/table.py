"""`MetricTable`, with one row for each sample and one column for each metric, and its builder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from surveygate.metrics.columns import Booleans, Floats, Ints, MetricColumn, NumericColumn, TermColumn
from surveygate.metrics.faults.catalog import FaultType
from surveygate.metrics.faults.detector import FaultDetector
from surveygate.metrics.faults.fault_counts import DetectedFaults, FaultCounts
from surveygate.metrics.metric import Metric, SampleBatch
from surveygate.metrics.text_counts import TextCounts
from surveygate.support.parallel import map_chunks
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import Survey

_DECIMAL_PLACES = 9  # values are rounded, so that summation order cannot put equal values in different bins
_SURVEY_COST, _QUESTION_COST = 30, 4  # the time to measure one, in units of one option
_MIN_CHUNK_SIZE = 500  # samples for each process; fewer do not repay filling its caches and merging its columns

type _TableParts = tuple[list[MetricColumn], Booleans, DetectedFaults | None]  # a `Metric` cannot be pickled


@dataclass(frozen=True)
class MetricTable:
    metric_columns: Mapping[Metric, MetricColumn]  # not keyed by name, which a custom feature may share with a fault
    valid: Booleans  # whether each reply is a survey
    faults: DetectedFaults | None = None  # None if no metric is a `FaultType`

    def __len__(self) -> int:
        return len(self.valid)

    @property
    def metrics(self) -> list[Metric]:
        return list(self.metric_columns)

    @cached_property
    def columns(self) -> dict[str, Floats]:
        """The values of each numeric feature, by name. Fault counts are left out."""
        return {
            metric.name: column.values
            for metric, column in self.metric_columns.items()
            if isinstance(column, NumericColumn) and not isinstance(metric, FaultType)
        }

    @cached_property
    def terms(self) -> dict[str, TermColumn]:
        return {metric.name: column for metric, column in self.metric_columns.items() if isinstance(column, TermColumn)}

    @cached_property
    def shared_results(self) -> dict[object, Any]:
        """A cache for results that several analyses of this table share."""
        return {}

    def get_numeric_column(self, metric: Metric) -> NumericColumn:
        return cast(NumericColumn, self.metric_columns[metric])

    def take(self, rows: Ints) -> MetricTable:
        if len(rows) == len(self) and (rows == np.arange(len(self))).all():
            return self
        columns = {metric: column.take(rows) for metric, column in self.metric_columns.items()}
        return MetricTable(columns, self.valid[rows], self.faults and self.faults.take(rows))

    def concatenate(self, other: MetricTable) -> MetricTable:
        """Return the rows of both tables, which must have the same metrics."""
        other_columns: Mapping[Metric, Any] = other.metric_columns  # a metric's column type is the same in both
        columns = {metric: column.concatenate(other_columns[metric]) for metric, column in self.metric_columns.items()}
        faults = self.faults and other.faults and self.faults.concatenate(other.faults)
        return MetricTable(columns, np.concatenate([self.valid, other.valid]), faults)


def select_valid_rows(base: MetricTable, head: MetricTable, paired: bool) -> tuple[MetricTable, MetricTable]:
    """Drop invalid replies and, if `paired`, their partners."""
    base_mask, head_mask = (base.valid & head.valid,) * 2 if paired else (base.valid, head.valid)
    return base.take(np.flatnonzero(base_mask)), head.take(np.flatnonzero(head_mask))


class MetricTableBuilder:
    """Builds a table batch by batch, and computes the metrics of each sample once."""

    def __init__(
        self, metrics: Sequence[Metric], fault_types: Sequence[FaultType] = (), prompts: Sequence[str] = ()
    ) -> None:
        """`fault_types` are appended to `metrics`. `prompts` are all user prompts of the run, for fault detection."""
        self._metrics = (*metrics, *fault_types)
        has_fault_types = any(isinstance(metric, FaultType) for metric in self._metrics)
        self._detector = FaultDetector(prompts) if has_fault_types else None
        self._table: MetricTable | None = None
        self._measured: dict[int, tuple[Sample, int]] = {}  # the sample, which keeps its `id` in use, and its row
        self._latest_tables: dict[tuple[bytes, bytes], tuple[MetricTable, MetricTable]] = {}  # by their rows

    def add_samples(self, samples: Sequence[Sample]) -> MetricTable:
        """Return the table of all samples that have been added."""
        if self._table is not None and not samples:
            return self._table
        tables = [
            MetricTable(dict(zip(self._metrics, columns, strict=True)), valid, faults)
            for columns, valid, faults in map_chunks(self._measure_samples, samples, _MIN_CHUNK_SIZE, _estimate_cost)
        ]
        table = _concatenate_tables(tables)
        self._table = table if self._table is None else self._table.concatenate(table)
        return self._table

    def build_tables(self, pairing: Pairing) -> tuple[MetricTable, MetricTable]:
        """Return the base and head tables, which share term codes. Only new `Sample` objects are measured."""
        samples = [sample for sample in (*pairing.base, *pairing.head) if id(sample) not in self._measured]
        table = self.add_samples(samples)
        self._measured |= {id(sample): (sample, row) for row, sample in enumerate(samples, len(table) - len(samples))}
        base_rows, head_rows = (
            np.array([self._measured[id(sample)][1] for sample in side], int) for side in (pairing.base, pairing.head)
        )
        if (key := (base_rows.tobytes(), head_rows.tobytes())) not in self._latest_tables:
            self._latest_tables = {key: (table.take(base_rows), table.take(head_rows))}
        return self._latest_tables[key]  # a rerun gets the same objects, and so their `shared_results`

    def _measure_samples(self, samples: Sequence[Sample]) -> _TableParts:
        text_counts = TextCounts(samples)
        fault_counts = FaultCounts(samples, self._detector) if self._detector else None
        batch = SampleBatch(samples, {TextCounts: text_counts} | ({FaultCounts: fault_counts} if fault_counts else {}))
        columns = [_round_values(metric.compute_values(batch)) for metric in self._metrics]
        return columns, text_counts.is_valid, fault_counts.detected_faults if fault_counts else None


def _estimate_cost(sample: Sample) -> int:
    questions = sample.survey.questions if isinstance(sample.survey, Survey) else ()
    return _SURVEY_COST + sum([_QUESTION_COST + len(question.options) for question in questions])


def _concatenate_tables(tables: Sequence[MetricTable]) -> MetricTable:
    """Merge by halves, because each concatenation encodes all of its terms again."""
    if not (middle := len(tables) // 2):
        return tables[0]
    return _concatenate_tables(tables[:middle]).concatenate(_concatenate_tables(tables[middle:]))


def _round_values(column: MetricColumn) -> MetricColumn:
    return replace(column, values=column.values.round(_DECIMAL_PLACES)) if isinstance(column, NumericColumn) else column
