"""Name the first step of the application whose request differs between the sides. This needs no further call."""

import json
import operator
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import islice, takewhile
from typing import NamedTuple

from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import InputError
from surveygate.llm.request import Request, Response
from surveygate.metrics.words import fold_case, split_words
from surveygate.results import AttributedEdit, ComparisonResult, EditedLine, format_location
from surveygate.sources.application import ApplicationTemplate
from surveygate.support.text import truncate_list, truncate_words
from surveygate.surveys.sample import Sample, list_own_calls

type _Fragment = tuple[str, str]  # the words that an edit removed, and those that it added
type _Line = tuple[str, int, str]  # a path, a line number and the text
type _Step = tuple[Sample, Request | None, Request | None]  # head's sample, and each side's first request of its own

_MAX_COMPARED_PAIRS = 9
_MIN_PROMPT_COUNT = 3  # text that the requests of fewer prompts share may come from those prompts
_MAX_FRAGMENT_WORDS = 10
_MAX_SEARCHED_FILES = 50
_MAX_LISTED_FILES = 3
_MAX_UNNOTED_LINES = 4
_BLOCK_NOTE = (
    "Any of the {} edited lines of that step may be the cause, since an application's edits cannot be applied "
    "separately. To find it, undo half of them and check again."
)
_CREDENTIAL_KEY = re.compile(r"authorization|(api.?key|token|secret|password)$", re.IGNORECASE)  # as of an MCP server
_SETTING = re.compile(r"\w+: (?:\S+/)?(\S+)")  # a line of `_format_value`; the group omits a model's provider


class _Hunk(NamedTuple):
    """Adjacent lines that differ between two formatted requests."""

    fragment: _Fragment
    base_indices: range
    head_indices: range

    @property
    def line_count(self) -> int:
        return max(len(self.base_indices), len(self.head_indices))


def attribute_step(
    comparison: ComparisonResult, template: ApplicationTemplate, include_excerpts: bool
) -> ComparisonResult:
    """Return the failed `comparison` with that step as its cause, and with the step's requests for the diff."""
    assert comparison.measurements and comparison.base and comparison.head
    steps: dict[int, dict[str, _Step]] = {}
    for base, head in comparison.generated_pairs:
        base_calls, head_calls = list_own_calls(base, head), list_own_calls(head, base)
        if base_calls or head_calls:
            index = head.calls.index(head_calls[0]) if head_calls else base.calls.index(base_calls[0])
            steps.setdefault(index, {})[head.prompt.text] = (
                head,
                _get_first_request(base_calls),
                _get_first_request(head_calls),
            )
    if not steps:
        has_calls = any(head.calls for _, head in comparison.generated_pairs)
        note = "Both sides sent the same requests, so the cause is in the code that handles the replies."
        return replace(comparison, notes=[note, *comparison.notes]) if has_calls else comparison
    index = max(sorted(steps), key=lambda index: len(steps[index]))
    examples = list(islice(steps[index].values(), _MAX_COMPARED_PAIRS))
    fragments = common_fragments = _find_common_fragments(examples)
    edited_lines = _read_edited_lines(template)
    if not include_excerpts:
        fragments = _redact_fragments(fragments, [sample.prompt for sample, _, _ in examples], edited_lines)
    head, base_request, head_request = examples[0]
    request = head_request or base_request
    assert request
    name = f"step {index + 1} of {max(len(head.calls), index + 1)} ({request.model})"
    base_lines, head_lines = _format_request(base_request), _format_request(head_request)
    edited_files = " or ".join(truncate_list(list(template.edits), _MAX_LISTED_FILES))
    location, notes, hunks = None, comparison.notes, []
    if not (base_request and head_request):
        description = f"{name}, which is {'new' if head_request else 'gone'}"
        description += f", after the edit to {edited_files}" if edited_files else ""
    else:
        hunks = [hunk for hunk in _iter_hunks(base_lines, head_lines) if hunk.fragment in common_fragments]
        location = next(filter(None, (_locate_hunk(edited_lines, hunk, head_lines) for hunk in hunks)), None)
        line_count = sum(hunk.line_count for hunk in hunks)
        if location:
            name += f", {'from ' if line_count > _MAX_UNNOTED_LINES else ''}{format_location(*location)}"
        elif edited_files:
            name += f", after the edit to {edited_files}"
        description = name + _describe_fragments(fragments)
        if line_count > _MAX_UNNOTED_LINES:
            notes = [_BLOCK_NOTE.format(line_count), *notes]
    if not include_excerpts:
        base_lines, head_lines = [removed for removed, _ in fragments], [added for _, added in fragments]
        hunks = list(_iter_hunks(base_lines, head_lines))
    analysis = comparison.measurements.analysis
    outcomes = (analysis.list_failed_faults(), analysis.list_failed_features(), analysis.outliers, analysis.ratios)
    metric_names = list(dict.fromkeys(outcome.name for group in outcomes for outcome in group if outcome.fails))
    path, line = location or (next(iter(template.edits), template.side.config_name), 1)
    return replace(
        comparison,
        notes=notes,
        causes=[
            AttributedEdit(description, path, line, metric_names, list(_iter_hunk_lines(hunks, base_lines, head_lines)))
        ],
        base=replace(comparison.base, request_text="\n".join([f"[step {index + 1}]", *base_lines])),
        head=replace(comparison.head, request_text="\n".join([f"[step {index + 1}]", *head_lines])),
    )


def _get_first_request(calls: Sequence[Response]) -> Request | None:
    return calls[0].request if calls else None


def _format_request(request: Request | None) -> list[str]:
    return [f"model: {request.model}", *_format_value({**request.body, "model": {}}, "")] if request else []


def _format_value(value: object, key_path: str) -> Iterator[str]:
    """Yield one line for each scalar, and one for each line of a long or multiline text."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _format_value(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _format_value(item, key_path)
    elif isinstance(value, str) and _CREDENTIAL_KEY.search(key_path):
        yield f"{key_path}: ***"
    elif isinstance(value, str) and " " in value:
        yield from value.splitlines()
    else:
        yield f"{key_path}: {value if isinstance(value, str) else json.dumps(value)}"


def _find_common_fragments(steps: Sequence[_Step]) -> list[_Fragment]:
    """Return the differences that most of `steps` share, which therefore hold no single prompt's text or reply."""
    counts = Counter(
        fragment
        for _, base, head in steps
        for fragment in dict.fromkeys(
            hunk.fragment for hunk in _iter_hunks(_format_request(base), _format_request(head))
        )
    )
    return [fragment for fragment, count in counts.items() if count >= _MIN_PROMPT_COUNT and 2 * count > len(steps)]


def _redact_fragments(
    fragments: Sequence[_Fragment], prompts: Sequence[UserPrompt], edited_lines: Sequence[_Line]
) -> list[_Fragment]:
    """Mask the words that most of `prompts` share in their text or columns, unless an edited file has them too."""
    rows = ([prompt.text, *_format_value(dict(prompt.columns), "")] for prompt in prompts)
    counts = Counter(word for row in rows for word in _collect_words(" ".join(row)))
    private_words = {word for word, count in counts.items() if 2 * count > len(prompts)}
    private_words -= _collect_words(" ".join(text for _, _, text in edited_lines))

    def redact_text(text: str) -> str:
        return " ".join("***" if _collect_words(token) & private_words else token for token in text.split())

    return [(redact_text(removed), redact_text(added)) for removed, added in fragments]


def _collect_words(text: str) -> set[str]:
    return set(map(fold_case, split_words(text)))


def _iter_hunks(base_lines: Sequence[str], head_lines: Sequence[str]) -> Iterator[_Hunk]:
    for tag, base_start, base_end, head_start, head_end in SequenceMatcher(None, base_lines, head_lines).get_opcodes():
        if tag != "equal":
            removed, added = (
                " ".join(base_lines[base_start:base_end]).split(),
                " ".join(head_lines[head_start:head_end]).split(),
            )
            start = _count_common_words(removed, added)
            suffix_length = _count_common_words(removed[start:][::-1], added[start:][::-1])
            start -= start > 0 and removed[start - 1].endswith(":")  # keeps the name of a parameter
            fragment = (
                " ".join(removed[start : len(removed) - suffix_length]),
                " ".join(added[start : len(added) - suffix_length]),
            )
            yield _Hunk(fragment, range(base_start, base_end), range(head_start, head_end))


def _iter_hunk_lines(
    hunks: Sequence[_Hunk], base_lines: Sequence[str], head_lines: Sequence[str]
) -> Iterator[EditedLine]:
    """Yield the lines that each of `hunks` added, or else those that it removed."""
    for hunk in hunks:
        is_removed = not any(head_lines[index] for index in hunk.head_indices)
        lines, indices = (base_lines, hunk.base_indices) if is_removed else (head_lines, hunk.head_indices)
        yield from (EditedLine(lines[index], index + 1, is_removed) for index in indices)


def _count_common_words(first: Sequence[str], second: Sequence[str]) -> int:
    return len(list(takewhile(bool, map(operator.eq, first, second, strict=False))))


def _describe_fragments(fragments: Sequence[_Fragment]) -> str:
    if not fragments or not any(fragments[0]):
        return ""
    removed, added = (f"“{truncate_words(text, _MAX_FRAGMENT_WORDS)}”" if text else "" for text in fragments[0])
    edit = (
        f"{removed} became {added}"
        if removed and added
        else f"{removed or added} was {'removed' if removed else 'added'}"
    )
    return f", where {edit}" + (", among other edits" if len(fragments) > 1 else "")


def _read_edited_lines(template: ApplicationTemplate) -> list[_Line]:
    lines = []
    for path in islice(template.edits, _MAX_SEARCHED_FILES):
        with suppress(InputError):
            content = (template.side.tree.read_file(path) or b"").decode(errors="replace")
            lines += [(path, number, line) for number, line in enumerate(content.splitlines(), 1)]
    return lines


def _locate_hunk(lines: Sequence[_Line], hunk: _Hunk, head_lines: Sequence[str]) -> tuple[str, int] | None:
    """Locate `hunk` by the words that it added, or else by the text that is now at its position or just before it."""
    added, index = hunk.fragment[1], hunk.head_indices.start
    queries = [(" ".join(added.split()[:4]), 0)]
    if setting := _SETTING.fullmatch(added):  # code spells its name in other ways
        queries.append((setting[1], 0))
    queries += [(text, 0) for text in head_lines[index : index + 1] if not _SETTING.fullmatch(text)]
    if not added:
        queries += [(text, 1) for text in head_lines[index - 1 : index]]
    for query, offset in queries:
        matches = [(path, number) for path, number, line in lines if query.strip() in line]
        if query.strip() and len(matches) == 1:
            path, number = matches[0]
            return path, min(number + offset, max(line[1] for line in lines if line[0] == path))
    return None
