"""Text for a terminal or a CI log, 80 columns wide: the report, and the output of the other commands."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from statistics import mode
from typing import Protocol

lazy from tabulate import tabulate

from surveygate.report import coverage, tables, wording
from surveygate.report.causes import describe_causes
from surveygate.report.changes import select_primary_change
from surveygate.report.detail_types import ComparisonDetails
from surveygate.report.diff import diff_requests, truncate_lines
from surveygate.report.next_steps import format_expect_block, format_next_steps
from surveygate.report.outcomes import build_feature_row, format_legend
from surveygate.report.wording import format_cost, format_count
from surveygate.results import ComparisonResult, FaultRecord, Measurements, RunResult
from surveygate.stats.outcome import OutlierOutcome
from surveygate.support.text import collapse_whitespace, format_number, truncate_list, truncate_start
lazy from surveygate.llm.cost_estimate import CostEstimate
lazy from surveygate.report.details import get_details, get_primary_details
lazy from surveygate.report.outliers import describe_shared_words, list_outlier_prompts
lazy from surveygate.sources.changes import Change
lazy from surveygate.stats.power import FeatureSensitivity

_LINE_WIDTH = 80
_COMPARISONS_PER_PSI_TABLE = 4
_MAX_EXCERPT_WORDS = 40
_MAX_OUTLIER_PROMPTS = 5
_MAX_SECONDARY_CHANGES = 20
_MAX_REQUEST_LINES = 400


def wrap_text(text: str, indent: str = "") -> str:
    """Wrap `text` as one paragraph. The first line is prefixed with `indent`, and later lines with it twice."""
    return textwrap.fill(
        collapse_whitespace(text),
        _LINE_WIDTH,
        initial_indent=indent,
        subsequent_indent=2 * indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def render_footer(result: RunResult) -> str:
    return _wrap_lines([*wording.list_run_notes(result), wording.format_usage(result.usage)])


def _wrap_lines(lines: Iterable[str], indent: str = "") -> str:
    return "\n".join(wrap_text(line, indent) for line in lines)


def _render_columns(rows: Sequence[Sequence[str]], headers: Sequence[str]) -> str:
    return tabulate(rows, headers, disable_numparse=True)


def render_terminal(result: RunResult, all_features: bool = False) -> str:
    """Return the report, in the same order as the pull request comment."""
    # The comparisons are in their own order, so the one that the headline names may be far below.
    primary = wording.select_primary_comparison(result) if result.recordings and result.verdict == "fail" else None
    summary = wording.summarize_comparison(primary) if primary else ""
    headline, advice = wording.format_headline(result), wrap_text(f"{wording.format_advice(result)} {summary}")
    blocks = ["\n".join(filter(None, [wrap_text(headline) if result.recordings else headline, advice]))]
    if result.recordings:
        blocks.append(_render_recordings(result))
    has_summary_tables = len(result.analyses) > 1 and result.command == "compare"
    for comparison in result.comparisons:
        blocks += _render_comparison(comparison, result.policy.include_excerpts, all_features, has_summary_tables)
    if has_summary_tables:
        blocks += _render_summary_tables(result)
    blocks += [_wrap_lines(format_next_steps(result)), format_expect_block(result) or "", render_footer(result)]
    return "\n\n".join(filter(None, blocks))


def _render_comparison(
    comparison: ComparisonResult, include_excerpts: bool, all_features: bool, has_summary_tables: bool
) -> Iterator[str]:
    change = f" ({comparison.change_summary})" if comparison.change_summary else ""
    title = f"{comparison.name}: {wording.VERDICT_LABELS[comparison.verdict]}{change}"
    measurements, details = comparison.measurements, comparison.measurements and get_primary_details(comparison)
    if not (measurements and details and (overall_details := get_details(comparison))):
        yield _wrap_lines([title, *comparison.notes])
        return
    analysis = measurements.analysis
    summary, sample_size = wording.summarize_comparison(comparison), wording.format_examined_sample_size(measurements)
    summary = f"{summary} {comparison.mix_summary}".strip()
    if sample_size not in summary:
        summary += f" Judged on {sample_size}."
    lines = [
        title,
        summary,
        wording.describe_undetected_shift(overall_details),
        *wording.describe_secondary_faults(details),
        coverage.describe_slice_coverage(analysis) if comparison.verdict == "pass" else "",
        coverage.describe_usage(measurements),
    ]
    yield _wrap_lines(filter(None, lines))
    if include_excerpts and isinstance(primary := select_primary_change(analysis), OutlierOutcome):
        yield _render_outlier_prompts(measurements, primary)
    if all_features:
        yield _render_all_features(overall_details)
        yield _wrap_lines(map(wording.describe_slice, analysis.slices))
    elif not has_summary_tables and (drifted := details.analysis.list_moved_features()):
        rows = [build_feature_row(outcome, details, include_excerpts=include_excerpts) for outcome in drifted]
        yield _render_feature_table(rows, "What moved", 36, [format_legend(drifted)])
    yield _wrap_lines(truncate_list(wording.describe_secondary_changes(analysis), _MAX_SECONDARY_CHANGES))
    yield _wrap_lines(describe_causes(comparison))
    if include_excerpts and (example := wording.select_primary_example(details)):
        labelled_texts = wording.format_question_pair(example, _MAX_EXCERPT_WORDS)
        yield _wrap_lines((f"{label}: {text}" for label, text in labelled_texts), "  ")
    yield _wrap_lines(wording.list_comparison_notes(comparison))


def _render_outlier_prompts(measurements: Measurements, outcome: OutlierOutcome) -> str:
    prompts = [f"Request: {collapse_whitespace(text, 140)}" for text in list_outlier_prompts(measurements, outcome)]
    shared_words = wrap_text(describe_shared_words(measurements, outcome))
    return f"{shared_words}\n{_wrap_lines(truncate_list(prompts, _MAX_OUTLIER_PROMPTS), '  ')}".strip("\n")


def _render_recordings(result: RunResult) -> str:
    headers, rows = tables.build_recording_table(result)
    table = _render_columns(
        [[truncate_start(collapse_whitespace(name), 16), *cells] for name, *cells in rows],
        ["\n".join(header.rsplit(" ", 1)) for header in headers],
    )
    return f"{table}\n{wrap_text(tables.describe_recording_table(result))}"


def _render_all_features(details: ComparisonDetails) -> str:
    """List every feature under the name that the config uses."""
    outcomes = details.analysis.sort_features()
    rows = [
        build_feature_row(outcome, details, include_excerpts=False, include_interval=True)._replace(title=outcome.name)
        for outcome in outcomes
    ]
    common_threshold = mode(outcome.threshold for outcome in outcomes)
    notes = [format_legend(outcomes), *wording.list_uncertainty_notes(details.analysis)]
    notes += [
        f"The limit of {outcome.name} is {outcome.threshold:g}, not {common_threshold:g}."
        for outcome in outcomes
        if outcome.threshold != common_threshold
    ]
    return _render_feature_table(rows, "Feature", 30, notes)


def _render_feature_table(
    rows: Iterable[Sequence[str]], title_header: str, title_width: int, notes: Iterable[str]
) -> str:
    truncated_rows = [
        [collapse_whitespace(title, title_width), collapse_whitespace(base, 12), collapse_whitespace(head, 12), *cells]
        for title, base, head, *cells in rows
    ]
    return f"{_render_columns(truncated_rows, [title_header, 'Old', 'New', 'PSI', 'Status'])}\n{_wrap_lines(notes)}"


def _render_summary_tables(result: RunResult) -> Iterator[str]:
    headers, rows = tables.build_verdict_table(result, include_invalid_rates=False)  # the column would not fit
    yield _render_columns(
        [[number, collapse_whitespace(name, 26 if len(cells) < 6 else 14), *cells] for number, name, *cells in rows],
        [header.replace(" ", "\n") for header in headers],
    )
    headers, rows = tables.build_psi_table(result)
    for start in range(1, len(headers), _COMPARISONS_PER_PSI_TABLE):
        header_row, *body_rows = (
            [collapse_whitespace(row[0], 40), *row[start : start + _COMPARISONS_PER_PSI_TABLE]]
            for row in [headers, *rows]
        )
        yield _render_columns(body_rows, header_row)
    yield wrap_text(tables.PSI_TABLE_LEGEND)


def render_dry_run(estimate: CostEstimate, changes: Sequence[Change], notes: Sequence[str]) -> str:
    """Return the output of `--dry-run`."""
    rows = [
        [
            label,
            f"{usage.call_count:,}",
            f"{usage.input_tokens:,}",
            f"{usage.output_tokens:,}",
            _format_estimated_cost(usage.cost, estimate),
        ]
        for label, usage in (("Expected", estimate.expected), ("At most", estimate.maximum))
    ]
    lines = [f"Replies already cached: {estimate.cache_hit_count:,}."]
    if call_count := estimate.judge.call_count:
        cost = "" if estimate.judge.unpriced_call_count else f", for {format_cost(estimate.judge.cost)}"
        lines.append(f"The judge makes {call_count:,} of the expected calls{cost}.")
    if call_count := estimate.attribution.call_count:
        lines.append(f"Of the most calls, {call_count:,} are made only after a failure, to name the edit that did it.")
    if run_count := estimate.application_run_count:
        rows[1][1:] = ["unknown", "unknown", "unknown", format_cost(estimate.max_cost)]
        basis = "as in its last run; those that both sides share or that are cached are free"
        calls = basis if estimate.expected.call_count > estimate.judge.call_count else "unknown until it has run"
        lines.append(f"The application runs about {run_count:,} times. Its calls are {calls}.")
    if estimate.maximum.cost > estimate.max_cost or run_count:
        lines.append(f"max_cost stops the run at {format_cost(estimate.max_cost)}.")
    blocks = [
        "Dry run: no request was made",
        "\n\n".join(map(_render_change, changes)) or "Nothing changed.",
        _render_columns(rows, ["", "Calls", "Input tokens", "Output tokens", "Cost"]),
        _wrap_lines([*lines, *notes]),
    ]
    return "\n\n".join(blocks)


def _format_estimated_cost(cost: float, estimate: CostEstimate) -> str:
    if estimate.unpriced_models:
        return f"{format_cost(cost)} + unknown" if cost else "unknown"
    return format_cost(min(cost, estimate.max_cost))


def _render_change(change: Change) -> str:
    blocks = [wrap_text(f"{change.subject.source}: {change.summary}")]
    if change.head and change.head.request.model:
        head_text = change.head.format_parts()
        head_lines = truncate_lines(head_text.splitlines(), _MAX_REQUEST_LINES)
        blocks += ["The new request:", "\n".join(f"  {line}" for line in head_lines)]
        if change.base and (diff_lines := diff_requests(change.base.format_parts(), head_text, _MAX_REQUEST_LINES)):
            blocks += ["Its difference from the old:", "\n".join(f"  {line}" for line in diff_lines)]
    return "\n\n".join(blocks)


def render_inspection(records: Sequence[FaultRecord], result: RunResult) -> str:
    """Return the output of `inspect`: `records` grouped by fault type."""
    blocks = [f"{format_count(len(records), 'fault')} in {_format_survey_count(records)}"]
    for fault_type in result.policy.rules.fault_types:
        if matches := [record for record in records if record.fault == fault_type.name]:
            title = wrap_text(f"{fault_type.name}: {_format_survey_count(matches)} with {fault_type.label}")
            lines = (_format_fault_record(record, result.policy.include_excerpts) for record in matches)
            blocks.append(f"{title}\n{_wrap_lines(lines, '  ')}")
    notes = ["Rows and questions count from 0.", *([] if result.policy.rules.judge else [wording.NO_JUDGE_NOTE])]
    return "\n\n".join([*blocks, f"{_wrap_lines(notes)}\n{render_footer(result)}"])


def _format_survey_count(records: Sequence[FaultRecord]) -> str:
    return format_count(len({record.row for record in records}), "survey")


def _format_fault_record(record: FaultRecord, include_excerpts: bool) -> str:
    location = f"row {record.row}" + ("" if record.question is None else f", question {record.question}")
    return f"{location}: {collapse_whitespace(record.quote, 200)}" if include_excerpts else location


# `Protocol` evaluates its annotations, which would import numpy. An alias defers that.
type _FeatureSensitivities = Sequence[FeatureSensitivity]


class CalibrationStatistics(Protocol):
    """What `pipeline.sensitivity` computes for one comparison. `report` may not import `pipeline`."""

    features: _FeatureSensitivities
    invalid_rates: tuple[float, float]
    typical_pair_count: int
    max_pair_count: int
    cost_per_call: float
    calls_per_survey: float


def render_calibration(result: RunResult, statistics: Sequence[CalibrationStatistics | None]) -> str:
    """Return the output of `calibrate`. `statistics` has one item per comparison, None if nothing was measured."""
    blocks: list[str] = []
    for comparison, item in zip(result.comparisons, statistics, strict=True):
        blocks += _render_calibrated_comparison(comparison, item) if item else map(wrap_text, comparison.notes)
    return "\n\n".join([*blocks, render_footer(result)])


def _render_calibrated_comparison(comparison: ComparisonResult, statistics: CalibrationStatistics) -> Iterator[str]:
    verdict = "It passes, as it should." if comparison.verdict == "pass" else "It FAILS: the provider is not steady."
    yield wrap_text(f"{comparison.name} against itself, on {statistics.max_pair_count} prompts. {verdict}")
    rows = [
        [item.name, format_number(item.pair_correlation), f"{item.raw_psi:.2f}", f"{item.min_detectable_psi:.2f}"]
        for item in statistics.features
    ]
    yield _render_columns(rows, ["Feature", "Pair correlation", "Noise", "Smallest drift"])
    first_rate, second_rate = statistics.invalid_rates
    yield wrap_text(
        "Noise is the raw PSI with no change at all. Smallest drift is roughly the PSI of a shift that fails four "
        f"checks in five. Invalid replies: {first_rate:.0%} and {second_rate:.0%}."
    )
    typical, maximum = (
        _format_calls(round(2 * pair_count * statistics.calls_per_survey), statistics.cost_per_call)
        for pair_count in (statistics.typical_pair_count, statistics.max_pair_count)
    )
    yield wrap_text(
        f"A check of a harmless change takes about {typical}, and at most {maximum}. A cached baseline halves both."
    )


def _format_calls(call_count: int, cost_per_call: float) -> str:
    return f"{call_count} calls ({format_cost(call_count * cost_per_call) if cost_per_call else 'price unknown'})"
