"""The result of a run. Every report is rendered from these values alone."""

from __future__ import annotations  # a dataclass would evaluate its annotations, and so import numpy

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

lazy import numpy as np

from surveygate.config.settings import Policy
from surveygate.errors import EXIT_DRIFT, EXIT_PASS, SurveygateError
from surveygate.llm.request import UsageTotals
from surveygate.metrics.usage import UsageSummary
lazy from surveygate.metrics.table import MetricTable, select_valid_rows
lazy from surveygate.stats.outcome import AnalysisResult, FaultOutcome, FeatureOutcome, SliceOutcome
lazy from surveygate.surveys.pairing import Pairing
lazy from surveygate.surveys.sample import Sample

type Verdict = Literal["pass", "fail", "skipped", "error"]


@dataclass(frozen=True)
class SampleOrigin:
    """What generated the samples of one side."""

    label: str  # a commit, or a recording's name
    model: str = ""
    model_versions: tuple[str, ...] = ()  # as the provider reported them
    request_text: str = ""  # the formatted request template, for the diff
    files: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # for the diff's line numbers


class FaultRecord(NamedTuple):
    """One fault in a recording. The field names are public, and `row` and `question` count from 0."""

    row: int
    fault: str
    question: int | None
    quote: str


@dataclass(frozen=True, eq=False)
class Measurements:
    """The samples of one comparison, their metric values, and the statistics computed from them."""

    analysis: AnalysisResult
    pairing: Pairing  # the random sample
    tables: tuple[MetricTable, MetricTable]
    all_pairing: Pairing  # the random sample, followed by the pairs that were added for a slice
    all_tables: tuple[MetricTable, MetricTable]

    @classmethod
    def from_samples(
        cls, analysis: AnalysisResult, pairing: Pairing, tables: tuple[MetricTable, MetricTable]
    ) -> Measurements:
        """`pairing` and `tables` start with the random sample, whose size `analysis` gives."""
        base_count, head_count = analysis.sample_counts
        random_pairing = replace(pairing, base=pairing.base[:base_count], head=pairing.head[:head_count])
        random_tables = tables[0].take(np.arange(base_count)), tables[1].take(np.arange(head_count))
        return cls(analysis, random_pairing, random_tables, pairing, tables)

    def select_slice(self, outcome: SliceOutcome) -> Measurements:
        """Return the samples of one slice. Their analysis holds only the metrics that moved in it."""
        return self.select_rows(outcome.rows, outcome.features, outcome.faults)

    def select_rows(
        self,
        rows: tuple[Sequence[int], Sequence[int]],
        features: tuple[FeatureOutcome, ...] = (),
        faults: tuple[FaultOutcome, ...] = (),
    ) -> Measurements:
        """Return the base and head `rows` of `all_pairing`, with an analysis that holds `features` and `faults`."""
        paired, sides = self.analysis.paired, (self.all_pairing.base, self.all_pairing.head)
        base, head = ([side[row] for row in side_rows] for side, side_rows in zip(sides, rows, strict=True))
        pairing = Pairing(base, head, paired)
        tables = self.all_tables[0].take(np.array(rows[0], int)), self.all_tables[1].take(np.array(rows[1], int))
        valid_base, valid_head = select_valid_rows(*tables, paired)
        counts = (len(base), len(head)), (len(valid_base), len(valid_head))
        analysis = AnalysisResult(self.analysis.verdict, features, paired, *counts, faults)
        return Measurements(analysis, pairing, tables, pairing, tables)


def format_location(path: str, line: int, last_line: int = 0) -> str:
    return f"lines {line} to {last_line} of {path}" if last_line > line else f"line {line} of {path}"


class EditedLine(NamedTuple):
    text: str  # all or part of a line of `SampleOrigin.request_text`
    number: int  # an estimate, which chooses among lines with equal texts
    is_removed: bool = False  # the line is on base


@dataclass(frozen=True)
class AttributedEdit:
    edit: str  # a noun phrase, which names the file
    path: str
    line: int
    features: Sequence[str]  # the features and faults that it moved, most important first
    edited_lines: Sequence[EditedLine] = field(default=(), repr=False)  # for the diff


@dataclass(frozen=True)
class ComparisonResult:
    name: str
    verdict: Verdict
    change_summary: str = ""
    base: SampleOrigin | None = None
    head: SampleOrigin | None = None
    measurements: Measurements | None = None  # None if no statistics were computed
    notes: Sequence[str] = ()
    location: tuple[str, int] | None = None  # the prompt's file and line
    fingerprint: str = ""  # of head: the `change` of an [[expect]] entry
    causes: Sequence[AttributedEdit] = ()
    acceptance_blocker: str = ""  # why accepting this failure would not make it pass
    is_incomplete: bool = False  # the continuation after the failure has not finished, so more metrics may fail
    mix_summary: str = ""  # how the requests of unpaired recordings changed
    generated_pairs: Sequence[tuple[Sample, Sample]] = field(default=(), repr=False)  # duplicates included


@dataclass(frozen=True)
class RecordingSummary:
    """One whole recording of `compare`, including the rows that no comparison paired."""

    name: str
    sample_count: int
    invalid_count: int
    faulty_count: int  # of the valid surveys, those with a fault that a rule finds
    usage: UsageSummary
    comparison_index: int | None  # of the first comparison in which it is head


@dataclass(frozen=True, eq=False)
class Preview:
    """The samples of a comparison that has too few for a verdict. Only the HTML report shows them."""

    name: str
    pairing: Pairing
    tables: tuple[MetricTable, MetricTable]


@dataclass(frozen=True)
class RunResult:
    """After an error, it still holds the comparisons and usage from before the error."""

    command: str = "check"
    policy: Policy = Policy()
    comparisons: Sequence[ComparisonResult] = ()
    notes: Sequence[str] = ()
    usage: UsageTotals = UsageTotals()
    error: SurveygateError | None = None
    recordings: Sequence[RecordingSummary] = ()  # only for `compare` with three or more
    preview: Preview | None = None

    @property
    def verdict(self) -> Verdict:
        """A failed comparison takes precedence over an error in a later one."""
        verdicts = {comparison.verdict for comparison in self.comparisons}
        if "fail" in verdicts:
            return "fail"
        return "error" if self.error else "pass" if "pass" in verdicts else "skipped"

    @property
    def exit_code(self) -> int:
        return EXIT_DRIFT if self.verdict == "fail" else self.error.exit_code if self.error else EXIT_PASS

    @property
    def analyses(self) -> list[AnalysisResult]:
        return [comparison.measurements.analysis for comparison in self.comparisons if comparison.measurements]
