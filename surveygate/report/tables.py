"""Tabular results, built with pandas: the API's data frame, the paper's two summary tables, and the feature CSV."""

from collections.abc import Sequence
from itertools import compress

lazy from pandas import DataFrame

from surveygate.report.changes import is_invalid_reply, list_recording_drift
from surveygate.report.json_report import serialize_feature_outcome
from surveygate.report.outcomes import format_feature_status, format_latency, format_means
from surveygate.report.wording import VERDICT_LABELS, format_cost
from surveygate.results import ComparisonResult, RecordingSummary, RunResult
from surveygate.stats.outcome import AnalysisResult, FeatureOutcome
from surveygate.stats.plan import MIN_PAIRS_TO_PASS
from surveygate.support.text import escape_spreadsheet_cell, truncate_words
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import InvalidReply
lazy from surveygate.metrics.table import MetricTable

type HeadersAndRows = tuple[list[str], list[list[str]]]

PSI_TABLE_LEGEND = "Columns are the comparisons above. ✗ drifted, ! allowed, ✓ accepted, ? not settled, – ignored."
_RECORDING_HEADERS = (
    "Recording",
    "Invalid replies",
    "Faults",
    "Drifted features",
    "Cost of 1,000",
    "Median latency",
    "p95 latency",
)
_STATUS_MARKS = {"drifted": " ✗", "allowed": " !", "accepted": " ✓", "not settled": " ?", "ignored": " –", "stable": ""}
_STATUSES_BY_COLUMN = {"Failed tests": ["drifted"], "Passed tests": ["stable", "expected"], "Not settled": ["unclear"]}


def build_data_frame(result: RunResult) -> DataFrame:
    """Return one row per feature and comparison. The `number` column counts comparisons from 1.

    `status` describes all surveys, and `slices` holds the names of the slices in which the feature moved.
    """
    records = [
        {
            "number": number,
            "comparison": comparison.name.encode(errors="replace").decode(),  # pyarrow rejects a lone surrogate
            **serialize_feature_outcome(outcome),
            "slices": _list_slice_names(comparison.measurements.analysis, outcome.name),
        }
        for number, comparison in enumerate(result.comparisons, 1)
        if comparison.measurements
        for outcome in comparison.measurements.analysis.features
    ]
    return DataFrame(records, columns=None if records else ["number", "comparison", "name", "status", "gated"])


def _list_slice_names(analysis: AnalysisResult, feature_name: str) -> tuple[str, ...]:
    return tuple(
        outcome.slice.name
        for outcome in analysis.slices
        for feature in outcome.features
        if feature.name == feature_name
    )


def build_recording_table(result: RunResult) -> HeadersAndRows:
    """Return one row for each of `result.recordings`. Its first cell is untrusted.

    An unknown value is a dash, and a column with no known value is omitted.
    """
    rows = []
    for recording in result.recordings:
        usage, valid_count = recording.usage, recording.sample_count - recording.invalid_count
        latencies = usage.latency_seconds, usage.p95_latency_seconds
        rows.append(
            [
                recording.name,
                _format_rate(recording.invalid_count, recording.sample_count),
                _format_rate(recording.faulty_count, valid_count),
                _format_drift_count(result, recording),
                "–" if usage.cost_per_survey is None else format_cost(1000 * usage.cost_per_survey),
                *("–" if seconds is None else format_latency(seconds) for seconds in latencies),
            ]
        )
    is_known = [any(cell != "–" for cell in column) for column in zip(*rows, strict=True)]
    return list(compress(_RECORDING_HEADERS, is_known)), [list(compress(row, is_known)) for row in rows]


def _format_drift_count(result: RunResult, recording: RecordingSummary) -> str:
    """A count from too few valid pairs for a pass would make the worst recording appear the closest."""
    if recording.comparison_index is None or (names := list_recording_drift(result, recording)) is None:
        return "–"
    outcome = _find_invalid_reply_outcome(comparison := result.comparisons[recording.comparison_index])
    valid_count = min(comparison.measurements.analysis.valid_counts) if comparison.measurements else 0
    return "unknown" if outcome and outcome.fails and valid_count < MIN_PAIRS_TO_PASS else str(len(names))


def _find_invalid_reply_outcome(comparison: ComparisonResult) -> FeatureOutcome | None:
    outcomes = comparison.measurements.analysis.features if comparison.measurements else ()
    return next(filter(is_invalid_reply, outcomes), None)


def describe_recording_table(result: RunResult) -> str:
    """Return the legend of `build_recording_table`, which names the base of each count of drifted features."""
    indices = (recording.comparison_index for recording in result.recordings)
    bases = (result.comparisons[index].base for index in indices if index is not None)
    names = list(dict.fromkeys(base.label for base in bases if base))
    base_name = truncate_words(names[0], 4) if len(names) == 1 else "each recording's first base"
    caveat = ", not counting the judge's" if result.policy.rules.judge else ""
    return f"Drift is against {base_name}. Faults: surveys with any{caveat}."


def _format_rate(count: int, total: int) -> str:
    return f"{count / total:.{1 if 0 < count < total / 100 else 0}%}" if total else "–"


def build_verdict_table(result: RunResult, *, include_invalid_rates: bool = True) -> HeadersAndRows:
    """Return one row per comparison: its verdict, its gated features counted by status, and its failing faults.

    If those do not explain every failure, a column counts the failing slices, outliers, ratios and means. If any reply
    is invalid, a column has the rates, because few features can fail on few valid pairs.
    """
    gated = build_data_frame(result).query("gated == True")
    columns = [gated[gated.status.isin(statuses)].number.value_counts() for statuses in _STATUSES_BY_COLUMN.values()]
    rows = []
    for number, comparison in enumerate(result.comparisons, 1):
        faults = comparison.measurements.analysis.faults if comparison.measurements else ()
        counts = [*(column.get(number, 0) for column in columns), sum(outcome.fails for outcome in faults)]
        rows.append([str(number), comparison.name, VERDICT_LABELS[comparison.verdict], *map(str, counts)])
    headers = ["#", "Comparison", "Verdict", *_STATUSES_BY_COLUMN, "Worse faults"]
    other_counts = list(map(_count_other_failures, result.comparisons))
    extra_columns: dict[str, list[str]] = {}
    if any(count and row[3] == row[-1] == "0" for row, count in zip(rows, other_counts, strict=True)):
        extra_columns["Other failures"] = list(map(str, other_counts))
    invalid_outcomes = list(map(_find_invalid_reply_outcome, result.comparisons))
    if include_invalid_rates and any(item and (item.base_mean or item.head_mean) for item in invalid_outcomes):
        extra_columns["Invalid replies"] = [
            " → ".join(format_means(item, 0)) if item else "–" for item in invalid_outcomes
        ]
    extended_rows = [[*row, *cells] for row, *cells in zip(rows, *extra_columns.values(), strict=True)]
    return [*headers, *extra_columns], extended_rows


def _count_other_failures(comparison: ComparisonResult) -> int:
    if not comparison.measurements:
        return 0
    analysis = comparison.measurements.analysis
    groups = analysis.slices, analysis.outliers, analysis.ratios, analysis.means
    return sum(outcome.fails for group in groups for outcome in group)


def build_psi_table(result: RunResult) -> HeadersAndRows:
    """Return one row per feature and one column per comparison. A cell is a PSI and a status mark."""
    frame = build_data_frame(result)
    outcomes = [(outcome, analysis.verdict) for analysis in result.analyses for outcome in analysis.features]
    marks = [_STATUS_MARKS[format_feature_status(outcome, verdict)] for outcome, verdict in outcomes]
    psi = frame.psi_raw if result.policy.rules.uses_raw_psi else frame.psi
    frame["cell"] = psi.map("{:.2f}".format) + marks
    pivoted = frame.pivot(index="name", columns="number", values="cell").reindex(frame.name.unique()).fillna("–")
    pivoted = pivoted.rename(index={outcome.name: outcome.feature.title for outcome, _ in outcomes})
    return ["Feature", *map(str, pivoted.columns)], pivoted.reset_index().to_numpy().tolist()


def render_csv(samples: Sequence[Sample], metric_table: MetricTable) -> str:
    """Return one row per sample. The n-gram features have no column, because they describe a whole recording."""
    frame = DataFrame(metric_table.columns)
    ids = [escape_spreadsheet_cell(sample.record_id or str(number)) for number, sample in enumerate(samples, 1)]
    frame.insert(0, "id", ids)
    frame["invalid_reason"] = [
        sample.survey.reason if isinstance(sample.survey, InvalidReply) else "" for sample in samples
    ]
    return frame.to_csv(index=False, float_format="%.10g", lineterminator="\n")
