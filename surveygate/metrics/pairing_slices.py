"""Find the slices of two recordings, whose rows mix the columns of the prompt with outcomes of the call.

A slice that is selected by one side's outcome differs between the sides by regression to the mean alone.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from surveygate.datasets.column_values import get_cell, parse_categories
from surveygate.datasets.columns import create_column_key, is_call_column, is_outcome_column, normalize_key
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.metrics.column_slices import MAX_COLUMN_VALUES, create_unknown_column_error, format_label
from surveygate.metrics.slice_discovery import find_slice_members, index_slices
from surveygate.metrics.slices import Slice, SliceSettings
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.sample import Sample

type _Sides = Sequence[Sequence[dict[str, Any]]]  # the columns of each row of each side
type _Cells = list[frozenset[str]]  # the categories of one column, for each row of one side

_MAX_DISAGREEMENT_FRACTION = 0.1  # above this, a column describes the side or its reply, not the prompt
_MEASUREMENT = re.compile(r"[\W\d]+|true|false|yes|no|good|bad|ok|pass(ed)?|fail(ed)?|up|down")


def find_pairing_slices(pairing: Pairing, settings: SliceSettings, include_values: bool) -> dict[Slice, list[int]]:
    """Return each slice's indices: of pairs or, if unpaired, of the base rows followed by the head rows.

    A configured column that is unusable on these recordings has one empty slice, so that it is listed as untested.
    It is an `InputError` only if the recordings have another column of categories, and not this one.
    """
    sides = [list(map(_get_prompt_columns, side)) for side in (pairing.base, pairing.head)]
    keys = {key for side in sides for columns in side for key in columns}
    texts, is_configured = _merge_texts(pairing), settings.columns is not None
    rows: list[dict[str, Any]] = [{} for _ in texts]
    usable_names, untested_slices = [], dict[Slice, list[int]]()
    for name in keys if settings.columns is None else settings.columns:
        if not is_configured and _count_values(sides, name) > MAX_COLUMN_VALUES:
            continue
        base, head = ([parse_categories(get_cell(columns, name)) for columns in side] for side in sides)
        if any(cells := _merge_cells(name, base, head, pairing.paired, is_configured)):
            usable_names.append(name)
            for row, cell in zip(rows, cells, strict=True):
                row[create_column_key(name) if is_configured else name] = tuple(cell)
        elif is_configured:
            is_present = normalize_key(name) in keys or is_call_column(name) or any(base) or any(head)
            if not is_present and any(_is_category_column(sides, key) for key in keys):
                raise create_unknown_column_error(name, keys)
            untested_slices[Slice(f"{name}:unavailable", f"{format_label(name)} column", 0, lambda _: False)] = []
    prompts = list(map(UserPrompt, texts, rows, strict=True))
    settings = replace(settings, columns=tuple(usable_names)) if is_configured else settings
    members = find_slice_members(prompts, settings, include_values)
    members |= index_slices([s for s, indices in members.items() if len(indices) < s.prompt_count], prompts)
    return {replace(s, prompt_count=len(indices)): indices for s, indices in members.items()} | untested_slices


def _get_prompt_columns(sample: Sample) -> dict[str, Any]:
    return {create_column_key(key): value for key, value in sample.prompt.columns.items() if not is_call_column(key)}


def _merge_texts(pairing: Pairing) -> list[str]:
    """Return each row's prompt. Unpaired rows have none unless both sides do, or a slice would hold one side only."""
    base, head = ([sample.prompt.text for sample in side] for side in (pairing.base, pairing.head))
    if pairing.paired:
        return [base_text or head_text for base_text, head_text in zip(base, head, strict=True)]
    return base + head if any(base) and any(head) else [""] * (len(base) + len(head))


def _is_category_column(sides: _Sides, key: str) -> bool:
    return not is_outcome_column(key) and 2 <= _count_values(sides, key) <= MAX_COLUMN_VALUES


def _count_values(sides: _Sides, key: str) -> int:
    """Return the number of distinct values, or any number above `MAX_COLUMN_VALUES` if there are more."""
    values = set[str]()
    for columns in (columns for side in sides for columns in side):
        values |= parse_categories(columns.get(key))
        if len(values) > MAX_COLUMN_VALUES:
            break
    return len(values)


def _merge_cells(name: str, base: _Cells, head: _Cells, is_paired: bool, is_configured: bool) -> _Cells:
    """Return each row's categories, or an empty list if the column `name` may not describe the prompts."""
    base_values, head_values = frozenset[str]().union(*base), frozenset[str]().union(*head)
    may_be_outcome = not is_configured and is_outcome_column(name)
    if not is_paired:
        return base + head if base_values & head_values and not may_be_outcome else []
    if not (base_values and head_values):  # no second side can confirm that the column is not an outcome
        is_measurement = not is_configured and all(map(_MEASUREMENT.fullmatch, base_values | head_values))
        return [] if may_be_outcome or is_measurement else base if base_values else head
    if may_be_outcome and base != head:
        return []
    # This rule is symmetric in the sides, so it keeps a sign-flip test valid.
    cells = [frozenset() if a and b and a != b else a | b for a, b in zip(base, head, strict=True)]
    labelled_count = sum(bool(a or b) for a, b in zip(base, head, strict=True))
    return cells if sum(map(bool, cells)) >= (1 - _MAX_DISAGREEMENT_FRACTION) * labelled_count else []
