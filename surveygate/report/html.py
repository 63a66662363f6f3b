"""The HTML report: one self-contained page, whose content security policy allows only its own script."""

import base64
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from surveygate.report import changes, coverage, next_steps, outcomes, tables, wording
from surveygate.report.causes import describe_causes
from surveygate.report.diff import build_numbered_diff
from surveygate.results import Measurements, Preview, RunResult
from surveygate.stats.outcome import AnalysisResult, FeatureOutcome, OutlierOutcome
from surveygate.support.text import replace_control_characters, truncate_list, truncate_text
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import KIND_LABELS, UNSUPPORTED, FaultInstance, InvalidReply, Question
lazy from surveygate.metrics.faults.catalog import FaultType
lazy from surveygate.metrics.features import KEY_POSITION_FEATURE, Feature
lazy from surveygate.metrics.table import MetricTable
lazy from surveygate.report.details import count_faulty_surveys, find_counted_rows, get_details, get_primary_details
lazy from surveygate.report.slice_grid import build_slice_grid
lazy from surveygate.surveys.pairing import Pairing

MAX_PAIRS = 10_000  # shared by all comparisons in the page
_MAX_DIFF_LINES = 2000
_MAX_ITEMS = 100  # questions per survey, and options per question
_MAX_TEXT_LENGTH = 1000
_MAX_PROMPT_LENGTH = 5000
_REPLY_CHARACTERS_PER_SAMPLE = 200  # times `max_samples`, this limits the whole invalid replies of one side
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
_SCRIPT_NAMES = ("cards.js", "search.js", "surveys.js", "page.js")
_USAGE_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {  # by field of `UsageSummary`
    "cost_per_survey": ("Mean cost", outcomes.format_survey_cost),
    "latency_seconds": ("Median latency", outcomes.format_latency),
    "p95_latency_seconds": ("95th-percentile latency", outcomes.format_latency),
    "input_tokens": ("Mean input tokens", "{:,.0f}".format),
    "output_tokens": ("Mean output tokens", "{:,.0f}".format),
}


def render_html(result: RunResult) -> str:
    script = "\n".join((_TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in _SCRIPT_NAMES)
    return (
        _get_environment()
        .get_template("report.html.j2")
        .render(
            result=result,
            primary=wording.select_primary_comparison(result),
            max_diff_lines=_MAX_DIFF_LINES,
            max_samples=MAX_PAIRS // max(len(result.analyses), 1),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            style=(_TEMPLATE_DIRECTORY / "report.css").read_text("utf-8"),
        )
    )


@cache
def _get_environment() -> Environment:
    """Return the shared Jinja environment, so that the templates are compiled once per process."""
    environment = Environment(
        loader=PackageLoader("surveygate.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: replace_control_characters(value) if type(value) is str else value,
    )
    environment.globals |= {
        "changes": changes,
        "coverage": coverage,
        "next_steps": next_steps,
        "outcomes": outcomes,
        "tables": tables,
        "wording": wording,
        "describe_causes": describe_causes,
        "format_headline": wording.format_headline,
        "summarize_comparison": wording.summarize_comparison,
        "build_numbered_diff": build_numbered_diff,
        "get_details": lambda comparison: comparison.measurements and get_details(comparison),  # defers the import
        "get_primary_details": lambda comparison: get_primary_details(comparison),
        "build_slice_grid": lambda measurements: build_slice_grid(measurements),
        "count_faulty_surveys": lambda measurements, fault: count_faulty_surveys(measurements, fault),
        "format_phrase_search": lambda phrase: phrase and f'survey:"{phrase}"',  # see search.js
        "list_usage_rows": _list_usage_rows,
        "render_survey_json": _render_survey_json,
        "render_preview_json": _render_preview_json,
        "truncate_text": truncate_text,
    }
    return environment


class _Subset(NamedTuple):
    """The surveys of a slice, or outliers, as a filter of the survey browser."""

    label: str
    rows: tuple[Sequence[int], Sequence[int]]  # in `Measurements.all_pairing`
    has_priority: bool  # it moved, so a page that cannot embed every survey must hold some of these


def _list_usage_rows(measurements: Measurements) -> list[list[str]]:
    """Return the title, base value, head value and status of each quantity that is known on either side."""
    sides = coverage.summarize_sides(measurements)
    labels = {"worse": "worse", "expected": "accepted", "unclear": "not settled"}
    statuses = {outcome.name: labels.get(outcome.status, "") for outcome in measurements.analysis.ratios}
    rows = []
    for name, (title, format_value) in _USAGE_ROWS.items():
        if (values := [getattr(side, name) for side in sides]) != [None, None]:
            texts = ("unknown" if value is None else format_value(value) for value in values)
            rows.append([title, *texts, statuses.get(name, "")])
    return rows


def _list_subsets(analysis: AnalysisResult) -> dict[str, _Subset]:
    """The keys are those that the templates link to."""
    subsets = {
        f"outliers-{index}": _Subset(wording.describe_change(outcome), (outcome.rows, outcome.rows), True)
        for index, outcome in enumerate(analysis.outliers)
    }
    for index, outcome in enumerate(analysis.slices):
        if any(map(len, outcome.rows)):
            label = f"{truncate_text(outcome.slice.label, 100)} ({wording.describe_slice_status(outcome)})"
            has_moved = outcome.status in ("drifted", "expected")
            has_priority = has_moved and (outcome.is_specific or not analysis.list_moved_features())
            subsets[f"slice-{index}"] = _Subset(label, outcome.rows, has_priority)
    return subsets


def _select_embedded_rows(row_count: int, max_samples: int, priority_groups: Sequence[Sequence[int]]) -> list[int]:
    """Return up to `max_samples` rows: at most half from `priority_groups`, and the rest evenly spaced."""
    group_size = max(max_samples // 2 // max(len(priority_groups), 1), 1)
    groups = (_space_evenly(group, group_size) for group in priority_groups[: max_samples // 2])
    priority_rows = set(chain.from_iterable(groups))
    other_rows = [row for row in range(row_count) if row not in priority_rows]
    return sorted([*priority_rows, *_space_evenly(other_rows, max_samples - len(priority_rows))])


def _space_evenly(rows: Sequence[int], max_count: int) -> list[int]:
    """Not the first rows, because a recording may be sorted."""
    selected_count = min(len(rows), max_count)
    return [int(rows[index * len(rows) // selected_count]) for index in range(selected_count)]


def _get_value_title(feature: Feature) -> str:
    """Return the title of one survey's value of `feature`."""
    return "Share of answers in one position" if feature.name == KEY_POSITION_FEATURE.name else feature.title


def _render_survey_json(measurements: Measurements, max_samples: int) -> str:
    analysis, metric_tables = measurements.analysis, measurements.all_tables
    moved_features = (
        change
        for change in changes.list_metric_changes(analysis)
        if isinstance(change, FeatureOutcome | OutlierOutcome)
    )
    feature_titles = {
        outcome.name: _get_value_title(outcome.feature)
        for outcome in (*moved_features, *analysis.features)
        if outcome.name in metric_tables[0].columns
    }
    fault_labels = {outcome.name: outcome.fault.label for outcome in analysis.faults}
    pairing, subsets = measurements.all_pairing, _list_subsets(analysis)
    return _serialize_surveys(pairing, metric_tables, feature_titles, fault_labels, subsets, max_samples, analysis)


def _render_preview_json(preview: Preview, max_samples: int) -> str:
    table = preview.tables[0]
    titles = {m.name: _get_value_title(m) for m in table.metrics if isinstance(m, Feature) and m.name in table.columns}
    fault_labels = {metric.name: metric.label for metric in table.metrics if isinstance(metric, FaultType)}
    return _serialize_surveys(preview.pairing, preview.tables, titles, fault_labels, {}, max_samples)


def _serialize_surveys(
    pairing: Pairing,
    metric_tables: Sequence[MetricTable],
    feature_titles: Mapping[str, str],
    fault_labels: Mapping[str, str],
    subsets: Mapping[str, _Subset],
    max_samples: int,
    analysis: AnalysisResult | None = None,
) -> str:
    """Return the data for surveys.js, with up to `max_samples` per side, escaped for a `<script>` element."""
    # Many questions repeat, so each is stored once and surveys refer to it by index.
    question_indexes: dict[Question, int] = defaultdict(count().__next__)
    sides, positions = [], []
    faults = analysis.faults if analysis else ()
    counted_rows = {item.name: find_counted_rows(metric_tables, item.fault, pairing.paired) for item in faults}
    for side, samples in enumerate((pairing.base, pairing.head)):
        priority_groups = [subset.rows[side] for subset in subsets.values() if subset.has_priority]
        rows = _select_embedded_rows(len(samples), max_samples, priority_groups)
        sides.append(_serialize_side(samples, metric_tables[side], list(feature_titles), rows, question_indexes))
        remaining_characters = _REPLY_CHARACTERS_PER_SAMPLE * max_samples
        for row, record in zip(rows, sides[-1]["rows"], strict=True):
            if isinstance(reply := samples[row].survey, InvalidReply):
                record["invalid"] = _serialize_invalid_reply(reply, remaining_characters)
                remaining_characters -= len(reply.text) if "whole" in record["invalid"] else 0
            if analysis and row >= analysis.sample_counts[side]:
                record["isAddedForSlice"] = True
            names = {name for name, _, _ in record.get("faults", ())} & counted_rows.keys()
            if uncounted_names := sorted(name for name in names if not counted_rows[name][side][row]):
                record["uncountedFaults"] = uncounted_names
        positions.append({row: position for position, row in enumerate(rows)})
    data = {
        "paired": pairing.paired,
        "features": feature_titles,
        "faults": fault_labels,
        "sides": sides,
        "subsets": {key: _serialize_subset(subset, positions) for key, subset in subsets.items()},
        "hasPriorityRows": any(subset.has_priority for subset in subsets.values()),
        "questions": list(map(_serialize_question, question_indexes)),
    }
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _serialize_subset(subset: _Subset, positions: Sequence[Mapping[int, int]]) -> dict[str, Any]:
    """`positions` maps each side's embedded rows to their indexes in the page."""
    sides = zip(subset.rows, positions, strict=True)
    rows = [[side_positions[row] for row in side_rows if row in side_positions] for side_rows, side_positions in sides]
    return {"label": replace_control_characters(subset.label), "rows": rows, "total": sum(map(len, subset.rows))}


def _serialize_side(
    samples: Sequence[Sample],
    metric_table: MetricTable,
    feature_names: Sequence[str],
    indexes: list[int],
    question_indexes: Mapping[Question, int],
) -> dict[str, Any]:
    columns = {name: metric_table.columns[name][indexes].round(2).tolist() for name in feature_names}
    faults = metric_table.faults
    return {
        "total": len(samples),
        "values": {
            name: [None if math.isnan(value) else value for value in column] for name, column in columns.items()
        },
        "rows": [
            _serialize_sample(samples[index], faults.instances[index] if faults else (), question_indexes)
            for index in indexes
        ],
    }


def _serialize_sample(
    sample: Sample, faults: Sequence[FaultInstance], question_indexes: Mapping[Question, int]
) -> dict[str, Any]:
    """Omit empty values, to keep the page small."""
    reply = sample.survey
    record: dict[str, Any] = {
        "id": truncate_text(sample.record_id or "", 200),
        "prompt": truncate_text(sample.prompt.text or "", _MAX_PROMPT_LENGTH),
    }
    if not isinstance(reply, InvalidReply):
        record["title"] = truncate_text(reply.title, _MAX_TEXT_LENGTH)
        record["questions"] = [question_indexes[question] for question in reply.questions[:_MAX_ITEMS]]
        record["omittedCount"] = max(len(reply.questions) - _MAX_ITEMS, 0)
        record["faults"] = [
            [instance.fault, instance.question_index, truncate_text(instance.excerpt, _MAX_TEXT_LENGTH)]
            for instance in faults
        ]
    return {key: value for key, value in record.items() if value}


def _serialize_invalid_reply(reply: InvalidReply, max_characters: int) -> dict[str, Any]:
    """Include the whole reply if the excerpt is only a part of it, and it has at most `max_characters`."""

    def split_text(text: str, offset: int | None) -> list[str]:
        return [text] if offset is None or offset > len(text) else [text[:offset], text[offset:]]

    excerpt = split_text(reply.excerpt, None if reply.text_error_offset is None else reply.error_offset)
    record: dict[str, Any] = {
        "reason": reply.reason,
        "description": reply.description,
        "message": reply.parser_message,
        "excerpt": excerpt,
    }
    if reply.text in ("", reply.excerpt):
        return record
    if len(reply.text) > max_characters:
        return record | {"isWholeOmitted": True}
    return record | {"whole": split_text(reply.text, reply.text_error_offset)}


def _serialize_question(question: Question) -> list[object]:
    kind = KIND_LABELS[question.kind]
    if question.kind == UNSUPPORTED:
        kind += f": {truncate_text(question.type, 40)}"
    options = [truncate_text(option, _MAX_TEXT_LENGTH) for option in truncate_list(question.options, _MAX_ITEMS)]
    correct_indices = [index for index in question.correct_indices or () if index < _MAX_ITEMS]
    return [truncate_text(question.text, _MAX_TEXT_LENGTH), kind, options, *filter(None, [correct_indices])]
