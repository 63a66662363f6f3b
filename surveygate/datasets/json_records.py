"""Stream the records of JSON Lines, or of JSON documents of any size."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, Literal, TextIO

from jiter import from_json

from surveygate.datasets.log_formats import REQUEST_KEYS, extract_turns
from surveygate.datasets.spans import convert_span
from surveygate.errors import InputError
from surveygate.support.files import MIB

# Each record follows its location, such as "a.csv, line 3". An `InputError` replaces a record that cannot be parsed.
type Records = Iterator[tuple[str, Any]]

MAX_RECORD_CHARACTERS = 128 * MIB
_WINDOW_CHARACTERS = 4 * MIB  # a longer array or envelope is parsed item by item
_OTLP_KEYS = ("resourceSpans", "scopeSpans", "spans", "resourceLogs", "scopeLogs", "logRecords", "batches")
_ENVELOPE_KEYS = frozenset((*_OTLP_KEYS, "resource_spans", "scope_spans", "data", "runs"))
_ENVELOPE_START = re.compile(rf'"({"|".join(sorted(_ENVELOPE_KEYS))})"\s*:\s*\[')
_ENVELOPE_SIBLING_KEYS = frozenset(("meta", "cursors", "next_cursor", "resource", "scope", "schemaUrl", "schema_url"))
_CONTAINER_KEYS = _ENVELOPE_KEYS | {"attributes", "spanId", "scope", "resource"}
FENCE_LINE = re.compile(r"```\w*\s*")  # Markdown's, around data that was copied from a chat
_WHITESPACE = re.compile(rf"\s*+(?:{FENCE_LINE.pattern})*+")
_decode_json = json.JSONDecoder().raw_decode


class NotJsonLinesError(Exception):
    """A value may span lines, so a range of the file cannot be parsed alone."""


def read_json_records(stream: TextIO, name: str, first_line_number: int = 1, is_range: bool = False) -> Records:
    """Yield the records of JSON Lines or JSON. A list is a list of records, unless it is a chat among other values.

    With `is_range`, `stream` has only some lines of a file, and anything but JSON Lines raises `NotJsonLinesError`.
    """
    values = _parse_json_lines(stream, name, first_line_number, is_range)
    first_values = list(islice(values, 2))
    for item in chain(first_values, values):
        location, value = item
        if type(value) is dict and _CONTAINER_KEYS.isdisjoint(value):
            yield item
        elif isinstance(value, list) and (len(first_values) == 1 or not extract_turns(value)):
            yield from unwrap_items(value, location)
        else:
            yield from unwrap_record(value, location)


def unwrap_items(items: list[Any], location: str) -> Records:
    for number, item in enumerate(items, 1):
        yield from unwrap_record(item, f"{location}, item {number}")


def unwrap_record(record: Any, location: str) -> Records:
    """Yield the records in an OTLP document or an API page, or else `record` itself. Spans are converted."""
    kind, key = _classify_keys(tuple(record)) if isinstance(record, dict) else ("record", "")
    if kind == "envelope" and isinstance(record[key], list):
        yield from unwrap_items(record[key], location)
    elif kind != "empty":
        yield location, convert_span(record, location) if kind == "span" else record


@lru_cache(maxsize=1024)
def _classify_keys(key_tuple: tuple[str, ...]) -> tuple[Literal["envelope", "empty", "span", "record"], str]:
    """Return what an object with these keys is and, for an envelope, the key of its items."""
    keys = set(key_tuple)
    if len(item_keys := keys - _ENVELOPE_SIBLING_KEYS) == 1 and item_keys <= _ENVELOPE_KEYS:
        return "envelope", item_keys.pop()
    if keys and keys <= _ENVELOPE_SIBLING_KEYS - {"meta"}:  # OTLP omits an empty list of spans
        return "empty", ""
    has_span_keys = keys & {"spanId", "span_id", "context"} and keys & {"attributes", "spanId"}
    return "span" if has_span_keys and keys.isdisjoint((*REQUEST_KEYS, "reply")) else "record", ""


def _parse_json_lines(stream: TextIO, name: str, first_line_number: int, is_range: bool = False) -> Records:
    """Yield one value for each line. After a very long line, or a first line that is a fragment, values span lines."""
    is_first_value = first_line_number == 1
    for line_number, line in enumerate(iter(partial(stream.readline, _WINDOW_CHARACTERS), ""), first_line_number):
        try:
            value = from_json(line.encode(), cache_mode="keys")  # three times as fast as `json`, but stricter
        except ValueError:
            if _WHITESPACE.fullmatch(line) and len(line) < _WINDOW_CHARACTERS:
                continue
            value = _parse_line(line, name, line_number)
            if isinstance(value, InputError) and (is_first_value or len(line) == _WINDOW_CHARACTERS):
                if is_range:
                    raise NotJsonLinesError from None
                next_line = stream.readline(_WINDOW_CHARACTERS)
                next_value = _parse_line(next_line, name, line_number + 1) if next_line.startswith("{") else None
                if not isinstance(next_value, dict) or "[" in (line.lstrip()[:1], line.rstrip()[-1:]):
                    yield from _JsonScanner(line + next_line, stream, name, line_number).parse_values()
                    return
                yield f"{name}, line {line_number}", value  # JSON Lines whose first line is truncated
                yield f"{name}, line {line_number + 1}", next_value
                yield from _parse_json_lines(stream, name, line_number + 2)
                return
        is_first_value = False
        yield f"{name}, line {line_number}", value


def _parse_line(line: str, name: str, line_number: int) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return _create_json_error(error, name, line_number)


def _create_json_error(error: Exception, name: str, first_line_number: int) -> InputError:
    if isinstance(error, json.JSONDecodeError):
        line_number = first_line_number + min(error.lineno - 1, error.doc.rstrip("\n").count("\n"))
        return InputError(f"{name}, line {line_number}: not valid JSON ({error.msg}). Fix or remove that line.")
    return InputError(f"{name}, line {first_line_number}: the JSON is nested too deeply, or a number is too long.")


class _JsonScanner:
    """Parses concatenated JSON values from `text` followed by `stream`, with a bounded buffer."""

    def __init__(self, text: str, stream: TextIO, name: str, line_number: int) -> None:
        self._text, self._stream, self._name, self._line_number = text, stream, name, line_number
        self._offset, self._is_exhausted = 0, False

    def parse_values(self) -> Records:
        while self._peek_character():
            yield from self._parse_value(0)

    def _parse_value(self, depth: int, may_split: bool = True) -> Records:
        first_character, location = self._peek_character(), f"{self._name}, line {self._line_number}"
        while True:
            try:
                value, end = _decode_json(self._text, self._offset)
                break
            except (ValueError, RecursionError) as error:
                if self._is_exhausted or not isinstance(error, json.JSONDecodeError):
                    line_number = self._line_number
                    if isinstance(error, json.JSONDecodeError):
                        line_number -= self._text.count("\n", 0, self._offset)
                    raise _create_json_error(error, self._name, line_number) from None
            if may_split and first_character == "[" and not depth:
                yield from self._parse_array(depth)
                return
            is_envelope = _ENVELOPE_START.search(self._text, self._offset, self._offset + 10_000)
            if may_split and first_character == "{" and is_envelope and depth < 8:
                yield from self._parse_envelope(depth, location)
                return
            if (length := len(self._text) - self._offset) > MAX_RECORD_CHARACTERS:
                raise InputError(
                    f"{location}: the JSON is invalid, or one record is over the limit of "
                    f"{MAX_RECORD_CHARACTERS // MIB} MiB."
                )
            self._extend_buffer(length)
        self._advance_offset(end)
        yield location, value

    def _parse_array(self, depth: int) -> Records:
        self._consume_character("[")
        while self._peek_character() != "]":
            yield from self._parse_value(depth + 1)
            if self._peek_character() != "]":
                self._consume_character(",")
        self._consume_character("]")

    def _parse_envelope(self, depth: int, location: str) -> Records:
        """Yield the items of an envelope's list. An object that proves to be no envelope is yielded whole."""
        members: dict[str, Any] = {}
        has_items = False
        self._consume_character("{")
        while self._peek_character() != "}":
            key = str(next(self._parse_value(depth, may_split=False))[1])
            self._consume_character(":")
            if key in _ENVELOPE_KEYS and members.keys() <= _ENVELOPE_SIBLING_KEYS and self._peek_character() == "[":
                has_items = True
                yield from self._parse_array(depth)
            else:
                members[key] = next(self._parse_value(depth, may_split=False))[1]
            if self._peek_character() != "}":
                self._consume_character(",")
        self._consume_character("}")
        if not has_items:
            yield location, members

    def _consume_character(self, expected: str) -> None:
        if self._peek_character() != expected:
            raise InputError(f"{self._name}, line {self._line_number}: not valid JSON (expected {expected!r}).")
        self._offset += 1

    def _peek_character(self) -> str:
        """Skip whitespace and return the next character, or "" at the end. A full window is buffered after it."""
        while True:
            if whitespace := _WHITESPACE.match(self._text, self._offset):
                self._advance_offset(whitespace.end())
            if self._is_exhausted or len(self._text) - self._offset >= _WINDOW_CHARACTERS:
                return self._text[self._offset : self._offset + 1]
            self._extend_buffer(2 * _WINDOW_CHARACTERS)

    def _advance_offset(self, end: int) -> None:
        self._line_number += self._text.count("\n", self._offset, end)
        self._offset = end

    def _extend_buffer(self, character_count: int) -> None:
        chunk = self._stream.read(character_count)
        self._text, self._offset = self._text[self._offset :] + chunk, 0
        self._is_exhausted = len(chunk) < character_count
