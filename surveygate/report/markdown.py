"""The pull request comment and job summary: a visible summary with a word limit, then collapsed details."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from surveygate.report import coverage, outcomes, tables, wording
from surveygate.report.causes import describe_causes
from surveygate.report.changes import list_slice_changes, select_primary_change
from surveygate.report.detail_types import ComparisonDetails, Histogram, SurveyPair
from surveygate.report.diff import diff_comparison_requests
from surveygate.report.markup import (
    escape_markdown,
    render_code_block,
    render_code_span,
    render_details,
    render_list,
    render_table,
)
from surveygate.report.next_steps import format_expect_block, format_next_steps
from surveygate.results import ComparisonResult, Measurements, RunResult
from surveygate.stats.outcome import AnalysisResult, OutlierOutcome
from surveygate.support.text import collapse_whitespace, truncate_list, truncate_text, truncate_words
from surveygate.surveys.survey import KIND_LABELS, UNSUPPORTED, InvalidReply, ParsedReply
lazy from surveygate.report.details import get_details, get_primary_details
lazy from surveygate.report.outliers import describe_shared_words, list_outlier_prompts

_MAX_BYTES = 60_000  # GitHub's limit is 65,536 characters
_MAX_TABLE_BYTES = _MAX_BYTES // 4
_MIN_SECTION_BYTES = 1000
_MAX_TABLE_ROWS = 400
_MAX_PSI_COLUMNS = 10
_MAX_NOTES = 40
_MIN_MIX_WORDS = 16
_MAX_DESCRIBED_SLICES = 20
_MAX_SLICE_LABELS = 12
_MAX_OUTLIER_PROMPTS = 40
_MAX_QUESTIONS = 15
_MAX_DIFF_LINES = 60
_MAX_DIFF_LINE_LENGTH = 300
_MAX_VISIBLE_WORDS = {"fail": 200, "pass": 80, "skipped": 1000, "error": 1000}  # an error message is shown in full
_WORDS_RESERVED_FOR_NOTES = 20
_MAX_WORDS_RESERVED_FOR_RECORDINGS = 60  # a longer table of recordings exceeds the word limit

_VERDICT_ICONS = {"pass": "✅", "fail": "❌", "skipped": "➖", "error": "⚠️"}
_STATUS_CELLS = {"drifted": "❌\xa0**drifted**", "accepted": "✅\xa0accepted"}
_SPARKLINE_BARS = "▁▂▃▄▅▆"  # taller blocks would touch the line above
_TRUNCATION_NOTICE = "Some details did not fit; the full report has them."
_SHORT_NO_JUDGE_NOTE = "With no [judge], subtler faults went unchecked."
_MARKUP_TOKEN = re.compile(r"[-|>#]+")


class _SummaryLimits(NamedTuple):
    max_rows: int  # of the feature table
    max_sentences: int  # about other changes, and about causes
    max_words: int  # per excerpt


# The summary uses the first of these that satisfies the word limit.
_SUMMARY_LIMITS = (
    _SummaryLimits(6, 4, 24),
    _SummaryLimits(4, 3, 20),
    _SummaryLimits(4, 2, 16),
    _SummaryLimits(3, 2, 14),
    _SummaryLimits(3, 1, 12),
    _SummaryLimits(2, 1, 10),
    _SummaryLimits(1, 1, 7),
    _SummaryLimits(1, 1, 3),
    _SummaryLimits(0, 0, 3),
)


def render_markdown(result: RunResult, run_url: str | None = None) -> str:
    primary = wording.select_primary_comparison(result)
    expect_block = format_expect_block(result)
    acceptance = [render_details("Block to paste", render_code_block(expect_block, "toml"))] if expect_block else []
    footer = "<sub>surveygate" + (f" · [Full report]({run_url})" if run_url else "") + "</sub>"
    # The summary truncates an error that is not the verdict, so its full text goes in the collapsed notes.
    error_notes = [str(result.error)] if result.error and result.verdict != "error" else []
    notes = truncate_list([*error_notes, *_list_notes(result, primary)], _MAX_NOTES)

    # The summary and the notes have bounded sizes. Reserve their maximum, and give the rest to the details.
    longest_summary, _ = _render_summary(result, notes, reserved_word_count=0)
    reserved_bytes = _count_bytes([*acceptance, footer, render_list(notes), *longest_summary]) + _MIN_SECTION_BYTES
    sections = [*acceptance, *_render_comparison_sections(result, primary, _MAX_BYTES - reserved_bytes)]

    titles = [section.partition("</summary>")[0] for section in (*sections, render_details("Cost, and 99 more notes"))]
    summary, omitted_notes = _render_summary(result, notes[len(error_notes) :], _count_words([*titles, footer]))
    hidden_notes = [*error_notes, *omitted_notes]
    cost_title = f"Cost, and {wording.format_count(len(hidden_notes), 'more note')}" if hidden_notes else "Cost"
    cost = render_details(cost_title, render_list([*hidden_notes, wording.format_usage(result.usage)]))
    return "\n\n".join(filter(None, [*summary, *sections, cost, footer])) + "\n"


def _list_notes(result: RunResult, primary: ComparisonResult | None) -> Iterator[str]:
    """Start with the sources that were not compared, so that a pass on another source does not hide them."""
    for comparison in result.comparisons:
        if comparison is not primary and not comparison.measurements:
            reason = truncate_words(comparison.change_summary, 8) or "see its fold"
            yield f"Not compared: {truncate_words(comparison.name, 4)} ({reason})."
    if primary:
        yield from wording.list_comparison_notes(primary)
    if primary and primary.measurements and primary.verdict != "pass":
        yield from filter(None, [coverage.describe_usage(primary.measurements)])
    if result.recordings:
        yield tables.describe_recording_table(result)
    run_notes = wording.list_run_notes(result)
    yield from (_SHORT_NO_JUDGE_NOTE if note == wording.NO_JUDGE_NOTE else note for note in run_notes)


def _count_bytes(blocks: Sequence[str]) -> int:
    """Return the UTF-8 size of `blocks`, including a blank line after each."""
    return sum(len(block.encode()) + 2 for block in blocks)


def _count_words(blocks: Sequence[str]) -> int:
    return sum(not _MARKUP_TOKEN.fullmatch(word) for block in blocks for word in block.split())


def _render_summary(result: RunResult, notes: Sequence[str], reserved_word_count: int) -> tuple[list[str], list[str]]:
    """Return the blocks that are visible with every section collapsed, and the `notes` that did not fit.

    `reserved_word_count` is the number of visible words outside the summary.
    """
    next_steps = escape_markdown(" ".join(format_next_steps(result)))
    max_words = _MAX_VISIBLE_WORDS[result.verdict] - reserved_word_count - _count_words([next_steps])
    recording_table = _render_recordings(result)
    max_words -= min(_count_words(recording_table), _MAX_WORDS_RESERVED_FOR_RECORDINGS)
    note_word_count = min(_count_words(notes), _WORDS_RESERVED_FOR_NOTES)
    coverage_options = _list_coverage_options(result)
    for limits in _SUMMARY_LIMITS:
        blocks = list(_render_summary_blocks(result, limits))
        spare_word_count = max_words - _count_words(blocks) - note_word_count
        if _count_words(coverage_options[-1]) <= spare_word_count:
            break
    fitting_options = (option for option in coverage_options if _count_words(option) <= spare_word_count)
    blocks += next(fitting_options, coverage_options[-1])
    remaining_words = max_words - _count_words(blocks)
    visible_notes = []
    for note in notes:
        if (word_count := _count_words([note])) <= remaining_words:
            visible_notes.append(note)
            remaining_words -= word_count
    blocks[1:1] = recording_table
    return [*blocks, render_list(visible_notes), next_steps], [note for note in notes if note not in visible_notes]


def _list_coverage_options(result: RunResult) -> list[list[str]]:
    """Return the lines of a pass on slices and usage, in versions that name ever fewer slices."""
    primary = wording.select_primary_comparison(result)
    if not primary or primary.verdict != "pass" or not (measurements := primary.measurements):
        return [[]]
    usage = "" if result.recordings else escape_markdown(coverage.describe_usage(measurements))
    return [
        [escape_markdown(coverage.describe_slice_coverage(measurements.analysis, max_labels)), usage]
        for max_labels in range(_MAX_SLICE_LABELS, -1, -1)
    ]


def _render_recordings(result: RunResult) -> list[str]:
    if not result.recordings:
        return []
    headers, rows = tables.build_recording_table(result)
    return _render_bounded_table([[render_code_span(name, 60), *cells] for name, *cells in rows], headers)


def _render_bounded_table(all_rows: Sequence[Sequence[str]], headers: Sequence[str]) -> list[str]:
    """Return a table within `_MAX_TABLE_BYTES`, and a count of the rows that it omits."""
    rows = all_rows[:_MAX_TABLE_ROWS]
    while _count_bytes([table := render_table(rows, headers)]) > _MAX_TABLE_BYTES:
        rows = rows[: len(rows) // 2]
    return [table, f"… and {len(all_rows) - len(rows):,} more."] if len(rows) < len(all_rows) else [table]


def _render_summary_blocks(result: RunResult, limits: _SummaryLimits) -> Iterator[str]:
    primary = wording.select_primary_comparison(result)
    details = get_details(primary) if primary and primary.measurements else None
    yield f"## {_VERDICT_ICONS[result.verdict]} {escape_markdown(wording.format_headline(result))}"
    summary = wording.summarize_comparison(primary) if primary else ""
    if primary and primary.mix_summary:
        summary += f" {truncate_words(primary.mix_summary, max(2 * limits.max_words, _MIN_MIX_WORDS))}"
    if opening := escape_markdown(f"{wording.format_advice(result)} {summary}"):
        undetected_shift = wording.describe_undetected_shift(details) if details and limits.max_rows else ""
        yield f"**{opening}** {undetected_shift}".strip()
    if result.error:
        message = str(result.error)
        yield escape_markdown(message if result.verdict == "error" else truncate_words(message, 2 * limits.max_words))
    if primary:
        yield _render_subject_line(result, primary, limits)
    if primary and primary.measurements:
        yield from _render_evidence(primary, primary.measurements, limits, result.policy.include_excerpts)


def _render_subject_line(result: RunResult, primary: ComparisonResult, limits: _SummaryLimits) -> str:
    """Name the primary comparison, its change, its sample size, and how many comparisons share its verdict."""
    items = [render_code_span(truncate_words(primary.name, limits.max_words))]
    if limits.max_rows > 2 or not primary.measurements:
        items.append(escape_markdown(truncate_words(primary.change_summary, limits.max_words)))
    if primary.measurements:
        sample_size = wording.format_examined_sample_size(primary.measurements)
        if sample_size not in wording.summarize_comparison(primary):
            items.append(sample_size)
    if len(result.comparisons) > 1:
        same_verdict_count = sum(
            comparison.verdict == primary.verdict and bool(comparison.measurements or primary.verdict != "pass")
            for comparison in result.comparisons
        )
        label = "were compared and passed" if primary.verdict == "pass" else wording.VERDICT_LABELS[primary.verdict]
        items.append(f"{same_verdict_count:,} of {len(result.comparisons):,} {label}")
    return " · ".join(filter(None, items))


def _render_evidence(
    comparison: ComparisonResult, measurements: Measurements, limits: _SummaryLimits, include_excerpts: bool
) -> Iterator[str]:
    """Yield the increased faults, the drifted features, the other changes, their causes, and one example."""
    if not (details := get_primary_details(comparison)):
        return
    if include_excerpts and isinstance(primary := select_primary_change(measurements.analysis), OutlierOutcome):
        yield escape_markdown(describe_shared_words(measurements, primary))
    yield render_list(_truncate_sentences(wording.describe_secondary_faults(details), limits.max_sentences, "fault"))
    drifted = details.analysis.list_moved_features()
    if visible := drifted[: limits.max_rows]:
        rows = [outcomes.build_feature_row(outcome, details, include_excerpts=include_excerpts) for outcome in visible]
        headers = ["What moved", "Old", "New", "PSI"]
        if any(row.status != "drifted" for row in rows):
            headers.append("Status")
        yield render_table([[escape_markdown(cell, 60) for cell in row[: len(headers)]] for row in rows], headers)
        prefix = f"{len(drifted) - len(visible)} more moved. " if len(drifted) > len(visible) else ""
        yield f"<sub>{prefix}{outcomes.format_legend(visible)}</sub>"
    other_changes = wording.describe_secondary_changes(measurements.analysis)
    yield render_list(_truncate_sentences(other_changes, limits.max_sentences, "change"))
    causes = describe_causes(comparison, 2 * limits.max_words)
    yield escape_markdown(" ".join(_truncate_sentences(causes, limits.max_sentences, "cause")))
    if comparison.verdict == "fail" and include_excerpts and (example := wording.select_primary_example(details)):
        include_prompt = limits.max_words >= _SUMMARY_LIMITS[1].max_words
        lines = wording.format_question_pair(example, limits.max_words, include_prompt=include_prompt)
        yield "\n".join(f"> - **{label}:** {escape_markdown(text)}" for label, text in lines)


def _truncate_sentences(sentences: list[str], max_count: int, noun: str) -> list[str]:
    if len(sentences) <= max_count:
        return sentences
    return [*sentences[:max_count], f"And {wording.format_count(len(sentences) - max_count, f'more {noun}')}."]


def _render_comparison_sections(result: RunResult, primary: ComparisonResult | None, max_bytes: int) -> list[str]:
    """Return the collapsed sections of all comparisons, within `max_bytes`.

    Whole blocks are omitted, least important first, so that no code block or `<details>` element is left unclosed.
    """
    comparisons = sorted(
        result.comparisons, key=lambda comparison: (comparison is not primary, comparison.verdict != "fail")
    )
    needs_headings = bool(comparisons) and comparisons != [primary]
    overview = list(_render_overview(result)) if len(comparisons) > 1 else []
    remaining_bytes = max_bytes - _count_bytes(overview)
    groups: list[list[str]] = []
    for comparison in comparisons:
        heading = list(_render_comparison_heading(comparison)) if needs_headings else []
        if _count_bytes(heading) > remaining_bytes:
            break
        groups.append(heading)
        remaining_bytes -= _count_bytes(heading)
    is_complete = len(groups) == len(comparisons)
    for comparison, group in zip(comparisons, groups, strict=False):
        if not is_complete and remaining_bytes <= _MIN_SECTION_BYTES:
            break
        for section in _render_detail_sections(comparison, result):
            if (size := _count_bytes([section])) <= remaining_bytes:
                group.append(section)
                remaining_bytes -= size
            else:
                is_complete = False
    blocks = [*overview, *chain(*groups), *([] if is_complete else [_TRUNCATION_NOTICE])]
    return [render_details("Each comparison", *filter(None, blocks))] if needs_headings else blocks


def _render_overview(result: RunResult) -> Iterator[str]:
    """Yield the verdict table, with failures first, and the PSI table."""
    headers, all_rows = tables.build_verdict_table(result)
    failures_first = sorted(all_rows, key=lambda row: row[2] != wording.VERDICT_LABELS["fail"])
    rows = [[number, render_code_span(name, 100), *cells] for number, name, *cells in failures_first]
    yield from _render_bounded_table(rows, headers)
    if 1 < len(result.analyses) <= _MAX_PSI_COLUMNS:
        headers, rows = tables.build_psi_table(result)
        psi_table = render_table([[escape_markdown(title, 60), *cells] for title, *cells in rows], headers)
        if _count_bytes([psi_table]) < _MAX_TABLE_BYTES:
            yield render_details("PSI by feature and comparison", psi_table, tables.PSI_TABLE_LEGEND)
        else:
            yield _TRUNCATION_NOTICE


def _render_comparison_heading(comparison: ComparisonResult) -> Iterator[str]:
    yield f"### {_VERDICT_ICONS[comparison.verdict]} {render_code_span(comparison.name)}"
    summary = escape_markdown(f"{wording.summarize_comparison(comparison)} {comparison.mix_summary}").removesuffix(".")
    yield " · ".join(filter(None, [summary, escape_markdown(comparison.change_summary, 300)]))
    yield render_list(truncate_list(wording.list_comparison_notes(comparison), _MAX_NOTES))


def _render_detail_sections(comparison: ComparisonResult, result: RunResult) -> Iterator[str]:
    """Yield the collapsed sections of one comparison, most important first."""
    if not (measurements := comparison.measurements) or not (details := get_details(comparison)):
        return
    include_excerpts = result.policy.include_excerpts
    facts = [
        f"- {label}: {render_code_span(wording.format_origin(origin), 200)}"
        for label, origin in (("Old", comparison.base), ("New", comparison.head))
        if origin
    ]
    analysis = measurements.analysis
    notes = [
        *(
            f"{outcomes.describe_ratio_change(ratio)}."
            for ratio in analysis.ratios
            if ratio.status in ("worse", "expected")
        ),
        *(f"{outcomes.describe_mean(mean)}." for mean in analysis.means),
        *filter(None, [coverage.describe_usage(measurements)]),
    ]
    notes += [] if result.policy.rules.judge else [wording.NO_JUDGE_NOTE]
    facts.append(render_list([*notes, *wording.list_uncertainty_notes(analysis), wording.format_rules(result)]))
    blocks = [*_render_all_features(details, include_excerpts), "\n".join(facts)]
    if details.invalid_reasons:
        rows = [[escape_markdown(reason), str(base), str(head)] for reason, base, head in details.invalid_reasons]
        blocks.append(render_table(rows, ["Invalid replies", "Old", "New"]))
    yield render_details("All features", *blocks)
    if analysis.slices:
        yield render_details("Slices", *_render_all_slices(analysis))
    if analysis.outliers:
        yield render_details("Sharp changes", *_render_outliers(measurements, include_excerpts))
    if outcomes.list_observed_faults(details.analysis):
        yield render_details("All faults", *_render_all_faults(details, include_excerpts))
    if diff_lines := diff_comparison_requests(comparison, _MAX_DIFF_LINES):
        causes = [escape_markdown(sentence, 700) for sentence in describe_causes(comparison)]
        diff_text = "\n".join(truncate_text(line, _MAX_DIFF_LINE_LENGTH) for line in diff_lines)
        yield render_details("The edits", *causes, render_code_block(diff_text, "diff"))
    details = get_primary_details(comparison) or details
    if include_excerpts and (blocks := [*_render_term_changes(details), *chain(*map(_render_pair, details.examples))]):
        yield render_details("Examples", *blocks)


def _render_all_features(details: ComparisonDetails, include_excerpts: bool) -> Iterator[str]:
    features = details.analysis.sort_features()
    rows = []
    for outcome in features:
        row = outcomes.build_feature_row(outcome, details, include_excerpts=include_excerpts, include_interval=True)
        rows.append(
            [
                f"{escape_markdown(row.title)}<br>{render_code_span(outcome.name)}",
                *(escape_markdown(mean).replace(" ", "\xa0") for mean in (row.base, row.head)),
                row.psi.replace(" ", "<br>"),
                outcomes.format_threshold(outcome),
                _render_sparklines(details.histograms[outcome.name]),
                _STATUS_CELLS.get(row.status, row.status),
            ]
        )
    psi_header = "Raw PSI" if details.analysis.uses_raw_psi else "PSI (90% interval)"
    yield render_table(rows, ["Feature", "Old", "New", psi_header, "Limit", "Old / new", "Status"])
    yield f"{outcomes.format_legend(features)} From {wording.format_sample_size(details.analysis)}."


def _render_all_slices(analysis: AnalysisResult) -> Iterator[str]:
    sentences = [
        f"{wording.describe_slice(outcome)} Moved: {', '.join(f'`{change.name}`' for change in changes)}."
        for outcome in analysis.slices
        if (changes := list_slice_changes(outcome))
    ]
    if sentences:
        yield render_list(truncate_list(sentences, _MAX_DESCRIBED_SLICES))
    rows = [
        [
            escape_markdown(outcome.slice.label, 60),
            f"{outcome.slice.prompt_count:,}",
            f"{outcome.pair_count:,}",
            _STATUS_CELLS.get(status := wording.describe_slice_status(outcome), status),
        ]
        for outcome in analysis.slices
    ]
    yield from _render_bounded_table(rows, ["Slice", "Prompts", "Pairs", "Status"])


def _render_outliers(measurements: Measurements, include_excerpts: bool) -> Iterator[str]:
    """List every outlier outcome, and the prompts of the first."""
    outliers = sorted(measurements.analysis.outliers, key=lambda outcome: not outcome.fails)
    yield render_list(
        [f"{outcomes.describe_outliers(outcome)}{'' if outcome.fails else ' (accepted)'}." for outcome in outliers]
    )
    if include_excerpts and (prompts := list_outlier_prompts(measurements, outliers[0])):
        yield escape_markdown(f"{describe_shared_words(measurements, outliers[0])} The prompts of the first:")
        yield render_list(truncate_list([collapse_whitespace(prompt, 120) for prompt in prompts], _MAX_OUTLIER_PROMPTS))


def _render_sparklines(histogram: Histogram) -> str:
    max_proportion = max([*histogram.base, *histogram.head, 1e-9])
    max_index = len(_SPARKLINE_BARS) - 1
    sparklines = (
        "".join(_SPARKLINE_BARS[round(max_index * proportion / max_proportion)] for proportion in proportions)
        for proportions in (histogram.base, histogram.head)
    )
    return "<br>".join(map(render_code_span, sparklines))


def _render_all_faults(details: ComparisonDetails, include_excerpts: bool) -> Iterator[str]:
    rows = [
        [
            f"{escape_markdown(outcome.fault.label)}<br>{render_code_span(outcome.name)}",
            f"{outcome.base_rate:.0%}",
            f"{outcome.head_rate:.0%}",
            outcomes.describe_fault_status(outcome),
        ]
        for outcome in outcomes.list_observed_faults(details.analysis)
    ]
    yield render_table(rows, ["Surveys with", "Old", "New", "Status"])
    if not include_excerpts:
        return
    for outcome in details.analysis.filter_faults("worse", "expected"):
        lines = [escape_markdown(outcomes.describe_fault_with_status(outcome))]
        for pair in details.excerpts[outcome.name][:1]:
            lines += (
                f"- **{label}:** {escape_markdown(text)}" for label, text in wording.format_question_pair(pair, 50)
            )
        yield "\n".join(lines)


def _render_term_changes(details: ComparisonDetails) -> Iterator[str]:
    lines = []
    for feature_name, noun in (("dist_unigrams", "Words"), ("dist_bigrams", "Phrases")):
        for verb, changes in zip(("rose", "fell"), details.terms[feature_name], strict=True):
            if changes:
                terms = ", ".join(
                    f"{render_code_span(change.term, 40)}\xa0{change.base:.1f}→{change.head:.1f}" for change in changes
                )
                lines.append(f"- **{noun} that {verb}:** {terms}")
    if lines:
        yield "\n".join(["Uses a survey, old→new:", *lines])


def _render_pair(pair: SurveyPair) -> Iterator[str]:
    if pair.prompt:
        yield f"> {escape_markdown(pair.prompt, 400)}"
    lines = [*_format_reply(pair.base, "- Old"), "", *_format_reply(pair.head, "+ New")]
    yield render_code_block("\n".join(lines), "diff")


def _format_reply(reply: ParsedReply, label: str) -> Iterator[str]:
    if isinstance(reply, InvalidReply):
        yield f"{label}: invalid, {reply.reason}. {reply.parser_message}"
        yield f"  {collapse_whitespace(reply.excerpt)}"
        return
    yield f"{label}: {collapse_whitespace(reply.title, 100)}"
    for question in reply.questions[:_MAX_QUESTIONS]:
        is_unsupported = question.kind == UNSUPPORTED
        kind = f"{collapse_whitespace(question.type, 20)}?" if is_unsupported else KIND_LABELS[question.kind]
        options = f", {len(question.options)} options" if question.options else ""
        yield f"  {kind + options:<24}{collapse_whitespace(question.text, 80)}"
    if len(reply.questions) > _MAX_QUESTIONS:
        yield f"  … and {len(reply.questions) - _MAX_QUESTIONS} more"
