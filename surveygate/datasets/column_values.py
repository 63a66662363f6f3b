"""Read a column as categories, so that a value is the same however a spreadsheet or a program saved it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from surveygate.datasets.columns import normalize_key, split_key_path
from surveygate.datasets.log_formats import deserialize_value

# Blanks and spreadsheet errors. "na" and "none" can be categories.
_MISSING_VALUE = re.compile(r"|nan|nat|null|#?n/a|<na>|#(div/0|value|ref|num|null)!|#name\?")
_INTEGRAL_FLOAT = re.compile(r"(-?\d+)[.,]0{1,2}")
_MAX_CACHED_CHARACTERS = 200


def get_cell(columns: Mapping[str, Any], name: str) -> Any:
    """Return the value of the column `name`, or else of the nested key that `name` is a path to, or None."""
    if (key := normalize_key(name)) in columns or "." not in name:
        return columns.get(key)
    value: Any = columns
    for part in map(normalize_key, split_key_path(name)):
        items = value.items() if isinstance(value := deserialize_value(value), Mapping) else ()
        value = next((item for key, item in items if normalize_key(str(key)) == part), None)
    return value


def parse_categories(cell: Any) -> frozenset[str]:
    """Return the normalized value of `cell`, or those of its items if it is a list. A blank or an object has none."""
    if isinstance(cell, str):
        return _parse_short_text(cell) if len(cell) <= _MAX_CACHED_CHARACTERS else _parse_text(cell)
    if isinstance(cell, list | tuple | set):
        return frozenset().union(*(parse_categories(item) for item in cell if not isinstance(item, list | tuple)))
    return frozenset() if cell is None or isinstance(cell, Mapping) else _parse_short_text(str(cell))


def _parse_text(text: str) -> frozenset[str]:
    if not isinstance(parsed := deserialize_value(text), str):
        return parse_categories(parsed)
    text = " ".join(normalize("NFKC", text).casefold().split()).removesuffix(".")
    if match := _INTEGRAL_FLOAT.fullmatch(text):
        text = match[1]
    return frozenset(() if _MISSING_VALUE.fullmatch(text) else (text,))


_parse_short_text = lru_cache(maxsize=4096)(_parse_text)
