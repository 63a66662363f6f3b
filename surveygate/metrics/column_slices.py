"""The slices that the columns of the user prompts define: one for each value."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from surveygate.datasets.column_values import get_cell, parse_categories
from surveygate.datasets.columns import get_display_name, normalize_key
from surveygate.datasets.personal_data import find_personal_data
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import InputError, suggest_name
from surveygate.metrics.slices import PromptPredicate, Slice
from surveygate.support.text import collapse_whitespace

MAX_COLUMN_VALUES = 20
_MAX_VALUE_CHARACTERS = 60
# A value of these columns is a label without the column's name, unless it is generic.
_SUBJECT_COLUMN = re.compile("topic|categor|usecase|subject|theme|domain|industry|department|surveytype|^tags?$")
_GENERIC_VALUE = re.compile(r"[\W\d]*|.|true|false|yes|no|others?|misc|none|na|unknown|general|default|all|any")
_ACRONYM = re.compile(r"[a-z]{2}|[b-df-hj-np-tv-xz\d]{3,4}")


@dataclass
class SliceColumn:
    name: str
    indices_by_value: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    @property
    def has_personal_data(self) -> bool:
        return any(map(find_personal_data, self.indices_by_value))


def select_columns(prompts: Sequence[UserPrompt], names: Sequence[str] | None) -> list[SliceColumn]:
    """Return the columns `names`, or with None those that hold categories. Raises `InputError` for an unusable name."""
    if names is None:
        return sorted(_find_category_columns(prompts), key=lambda column: column.name)
    return [_read_configured_column(prompts, name) for name in {normalize_key(name): name for name in names}.values()]


def create_column_slices(columns: Sequence[SliceColumn], include_values: bool) -> Iterator[tuple[Slice, list[int]]]:
    """Yield each slice with the indices of its prompts. Within a column, the largest is first."""
    column_counts = Counter(value for column in columns for value in column.indices_by_value)
    for column in columns:
        name = collapse_whitespace(column.name, _MAX_VALUE_CHARACTERS)
        title, is_public = format_label(name), include_values and not column.has_personal_data
        groups = sorted(column.indices_by_value.items(), key=lambda item: (-len(item[1]), item[0]))
        for number, (value, indices) in enumerate(groups, 1):
            text = collapse_whitespace(value, _MAX_VALUE_CHARACTERS)
            if not is_public:
                identity = f"{name}:{number}", f"{title} group {number}"
            elif text != value:  # `number` distinguishes values that are equal after truncation
                identity = f"{name}:{number}={text}", f"{title} “{text}”"
            elif column_counts[value] == 1 and _is_self_explanatory(name, value):
                identity = f"{name}={value}", format_label(value)
            else:
                identity = f"{name}={value}", f"{title} “{value}”"
            yield Slice(*identity, len(indices), _create_predicate(column.name, value)), indices


def format_label(name: str) -> str:
    """Return "Customer support" for customer_support, and "HR" for hr."""
    return name.upper() if _ACRONYM.fullmatch(name) else name[:1].upper() + name[1:].replace("_", " ")


def create_unknown_column_error(name: str, keys: Iterable[str]) -> InputError:
    suggestion = suggest_name(name.lower(), {get_display_name(key) for key in keys} - {name.lower()})
    return InputError(
        f"slices.columns: no user prompt has a value in the column {name!r}.{suggestion} "
        "Add the column, or remove it from the list."
    )


def _is_self_explanatory(column_name: str, value: str) -> bool:
    return bool(_SUBJECT_COLUMN.search(normalize_key(column_name))) and not _GENERIC_VALUE.fullmatch(value)


def _create_predicate(column_name: str, value: str) -> PromptPredicate:
    return lambda prompt: value in parse_categories(get_cell(prompt.columns, column_name))


def _find_category_columns(prompts: Sequence[UserPrompt]) -> Iterator[SliceColumn]:
    columns, rejected_keys = dict[str, SliceColumn](), {"id", ""}
    for index, prompt in enumerate(prompts):
        for key, cell in prompt.columns.items():
            if key in rejected_keys:
                continue
            name = get_display_name(key)
            column = columns.get(key) or columns.setdefault(key, SliceColumn(name))
            column.name = min(column.name, name)  # rows can spell a name differently
            for value in parse_categories(cell):
                column.indices_by_value[value].append(index)
            if len(column.indices_by_value) > MAX_COLUMN_VALUES:
                rejected_keys.add(key)
                del columns[key]
    for column in columns.values():
        counts = list(map(len, column.indices_by_value.values()))
        if counts and sum(counts) >= 2 * len(counts):  # otherwise most values are unique: identifiers or free text
            yield column


def _read_configured_column(prompts: Sequence[UserPrompt], name: str) -> SliceColumn:
    column = SliceColumn(name if "." in name else get_display_name(name))
    for index, prompt in enumerate(prompts):
        for value in parse_categories(get_cell(prompt.columns, name)):
            column.indices_by_value[value].append(index)
        if len(column.indices_by_value) > MAX_COLUMN_VALUES:
            raise InputError(
                f"slices.columns: the column {name!r} has more than {MAX_COLUMN_VALUES} distinct values. "
                "Group them in a new column, or use slices.patterns."
            )
    if not column.indices_by_value:
        raise create_unknown_column_error(name, {key for prompt in prompts for key in prompt.columns})
    return column
