"""A line diff of two formatted request templates."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import NamedTuple

from surveygate.report.file_lines import locate_lines
from surveygate.results import AttributedEdit, ComparisonResult, SampleOrigin

_SECTION_HEADING = re.compile(r"\[[\w ]+\]")
_CONTEXT_LINES = 2
_NO_LOCATION = ("", None)


class DiffLine(NamedTuple):
    sign: str  # "+", "-", " ", or "@" for the header of a hunk
    text: str
    base_index: int | None = None
    head_index: int | None = None


class NumberedLine(NamedTuple):
    sign: str
    text: str
    base_number: int | None = None
    head_number: int | None = None
    is_cause: bool = False


def _iter_diff_lines(base_text: str, head_text: str) -> Iterator[DiffLine]:
    """Each hunk's header names the request section that contains it, such as [tools]."""
    base_lines, head_lines = base_text.splitlines(), head_text.splitlines()
    for hunk in SequenceMatcher(None, base_lines, head_lines).get_grouped_opcodes(_CONTEXT_LINES):
        first_change_index = next(head_start for tag, _, _, head_start, _ in hunk if tag != "equal")
        heading = next(filter(_SECTION_HEADING.fullmatch, reversed(head_lines[: first_change_index + 1])), "")
        yield DiffLine("@", f"@ {heading}")
        for tag, base_start, base_end, head_start, head_end in hunk:
            if tag != "equal":
                yield from (DiffLine("-", base_lines[index], index) for index in range(base_start, base_end))
            for index in range(head_start, head_end):
                base_index = base_start + index - head_start if tag == "equal" else None
                yield DiffLine(" " if tag == "equal" else "+", head_lines[index], base_index, index)


def diff_requests(base_text: str, head_text: str, max_lines: int) -> list[str]:
    """Return unified-diff lines."""
    return truncate_lines([line.sign + line.text for line in _iter_diff_lines(base_text, head_text)], max_lines)


def diff_comparison_requests(comparison: ComparisonResult, max_lines: int) -> list[str]:
    """Return unified-diff lines. If truncation would omit the first cause, start shortly before it."""
    if not (comparison.base and comparison.head):
        return []
    diff_lines = _iter_diff_lines(comparison.base.request_text, comparison.head.request_text)
    lines = [line.sign + line.text for line in diff_lines]
    if comparison.causes and len(lines) > max_lines:
        cause_index = next((index for index, line in enumerate(build_numbered_diff(comparison)) if line.is_cause), 0)
        if cause_index >= max_lines:
            start = cause_index - max_lines // 4
            lines = [f"… {start:,} earlier lines", *lines[start:]]
    return truncate_lines(lines, max_lines)


def build_numbered_diff(comparison: ComparisonResult) -> list[NumberedLine]:
    """Return the diff with each side's line numbers, and with the lines of `comparison.causes` flagged."""
    if not (comparison.base and comparison.head):
        return []
    if not (diff_lines := list(_iter_diff_lines(comparison.base.request_text, comparison.head.request_text))):
        return []
    base_locations, head_locations = _locate_lines(comparison.base), _locate_lines(comparison.head)
    lines: list[NumberedLine] = []
    for sign, text, base_index, head_index in diff_lines:
        if sign == "@":
            lines.append(NumberedLine(sign, text.removeprefix("@ ").strip("[]")))
            header_index, paths = len(lines) - 1, set()
            continue
        base_path, base_number = _NO_LOCATION if base_index is None else base_locations[base_index]
        head_path, head_number = _NO_LOCATION if head_index is None else head_locations[head_index]
        lines.append(NumberedLine(sign, text, base_number, head_number))
        if (path := head_path or base_path) and path not in paths:
            paths.add(path)
            lines[header_index] = NumberedLine("@", f"{lines[header_index].text} · {path}")
    cause_indices = {index for cause in comparison.causes for index in _find_cause_lines(cause, lines)}
    return [line._replace(is_cause=index in cause_indices) for index, line in enumerate(lines)]


def _locate_lines(origin: SampleOrigin) -> list[tuple[str, int | None]]:
    """Return the path and number of each line of `origin.request_text`. Without files, number each section from 1."""
    locations: list[tuple[str, int | None]] = []
    for is_heading, group in groupby(
        origin.request_text.splitlines(), lambda line: bool(_SECTION_HEADING.fullmatch(line))
    ):
        lines = list(group)
        if is_heading:
            locations += [_NO_LOCATION] * len(lines)
        elif origin.files:
            locations += (location or _NO_LOCATION for location in locate_lines(lines, origin.files))
        else:
            locations += (("", number) for number in range(1, len(lines) + 1))
    return locations


def _find_cause_lines(cause: AttributedEdit, lines: Sequence[NumberedLine]) -> set[int]:
    """Return the indices in `lines` of `cause.edited_lines`, and of the blank lines between them."""
    unmatched_indices = defaultdict[tuple[str, str], list[int]](list)  # by sign and text
    for index, line in enumerate(lines):
        unmatched_indices[line.sign, line.text.strip()].append(index)
    numbers, indices = [line.head_number or line.base_number or 0 for line in lines], set()
    for text, number, is_removed in cause.edited_lines:
        sign = "-" if is_removed else "+"
        candidates = unmatched_indices[sign, text.strip()] or [
            index for index, line in enumerate(lines) if line.sign == sign and text.strip() in line.text
        ]
        if text.strip() and candidates:
            _, index = min((abs(numbers[index] - number), index) for index in candidates)
            candidates.remove(index)
            indices.add(index)
    gaps = [range(start + 1, end) for start, end in pairwise(sorted(indices))]
    return indices.union(*(gap for gap in gaps if not any(lines[index].text.strip() for index in gap)))


def truncate_lines(lines: list[str], max_lines: int) -> list[str]:
    if len(lines) <= max_lines:
        return lines
    return [*lines[:max_lines], f"… and {len(lines) - max_lines:,} more lines"]
