"""Count a change of naming convention as `type_spelling`, which no survey shows by itself."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import override

from surveygate.metrics.columns import NumericColumn
from surveygate.metrics.faults.catalog import FaultType
from surveygate.metrics.metric import Metric
from surveygate.metrics.table import MetricTable, MetricTableBuilder
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.sample import Sample
from surveygate.surveys.spelling import find_usual_spellings
from surveygate.surveys.survey import FaultInstance, Survey, normalize_type_name

_FAULT_NAME = "type_spelling"


class RespellingTableBuilder(MetricTableBuilder):
    """Adds the fault to each survey that has a convention of its own, and spells a type unlike the first base."""

    def __init__(self, metrics: Sequence[Metric], fault_types: Sequence[FaultType], prompts: Sequence[str]) -> None:
        super().__init__(metrics, fault_types, prompts)
        self._fault_type = next(fault_type for fault_type in fault_types if fault_type.name == _FAULT_NAME)
        self._base_samples: Sequence[Sample] = ()
        self._surveys_by_row: dict[int, Survey] = {}  # those with `has_own_spelling`

    @override
    def build_tables(self, pairing: Pairing) -> tuple[MetricTable, MetricTable]:
        if pairing.head and not self._base_samples:
            self._base_samples = pairing.base
        return super().build_tables(pairing)

    @override
    def add_samples(self, samples: Sequence[Sample]) -> MetricTable:
        table = super().add_samples(samples)
        for row, sample in enumerate(samples, len(table) - len(samples)):
            if isinstance(sample.survey, Survey) and sample.survey.has_own_spelling:
                self._surveys_by_row[row] = sample.survey
        if not (self._surveys_by_row and self._base_samples and table.faults):
            return table
        names = {question.type for survey in self._surveys_by_row.values() for question in survey.questions}
        unusual_names = {name for name in names if self._usual_spellings.get(normalize_type_name(name), name) != name}
        if not unusual_names:
            return table
        column = table.get_numeric_column(self._fault_type)
        counts, instances = column.values.copy(), table.faults.instances.copy()
        for row, survey in self._surveys_by_row.items():
            for index, question in enumerate(survey.questions):
                if question.type in unusual_names:
                    counts[row] += 1
                    instances[row] = (*instances[row], FaultInstance(_FAULT_NAME, index, question.type))
        columns = {**table.metric_columns, self._fault_type: NumericColumn(counts, column.is_targeted)}
        return replace(table, metric_columns=columns, faults=replace(table.faults, instances=instances))

    @cached_property
    def _usual_spellings(self) -> dict[str, str]:
        return find_usual_spellings(sample.survey for sample in self._base_samples if isinstance(sample.survey, Survey))
