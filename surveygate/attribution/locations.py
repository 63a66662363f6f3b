"""Find the file and line of a delta."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from surveygate.attribution.diff import Delta, KeyPath, decode_template
from surveygate.sources.request_template import RequestTemplate
from surveygate.sources.side import Side
from surveygate.sources.source import Source, read_source
from surveygate.sources.template import Template
from surveygate.support.decoding import decode_text

_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[^\s:]')
_SOURCE_CONFIG_KEYS = {"user": "user_message", "schema": "response_schema"}  # by document key
# The length of the prefix and suffix to search for, when code wraps a line or a placeholder supplies part of it.
_AFFIX_LENGTH = 24


class Location(NamedTuple):
    path: str
    line: int


def estimate_location(template: RequestTemplate, delta: Delta) -> Location:
    """Return a location relative to the start of `template`, without reading any file."""
    return Location(template.source.path, template.line + delta.line_index)


class DeltaLocator:
    def __init__(self, template: RequestTemplate, side: Side) -> None:
        self._template, self._side = template, side
        self._read_text: Callable[[str], str] = cache(lambda path: decode_text(side.tree.read_file(path) or b"", path))
        self._get_json_lines = cache(lambda path: _index_json_lines(self._read_text(path)))

    def locate_delta(self, delta: Delta) -> Location:
        source, key_path = self._resolve_source(delta.key_path)
        if not self._read_text(source.path):
            return estimate_location(self._template, delta)
        if delta.is_text and self._template.is_request_file:
            return Location(source.path, self._find_key_line(source, (*key_path, "$lines", delta.line_index)))
        start_line = self._find_key_line(source, key_path)
        if not delta.is_text:
            return Location(source.path, start_line)
        fallback = self.clamp_location(Location(source.path, start_line + delta.line_index))
        return self._search_text(delta, source.path, start_line) or fallback

    def locate_removed_text(self, delta: Delta) -> Location | None:
        """On the locator of base, return the only line that has the text that `delta` removes."""
        matches = self._find_matches(decode_template(delta.base), self._resolve_source(delta.key_path)[0].path)
        return matches[0] if len(matches) == 1 else None

    def clamp_location(self, location: Location) -> Location:
        return location._replace(line=min(location.line, len(self._read_lines(location.path))))

    def has_file(self, path: str) -> bool:
        return self._side.tree.read_file(path) is not None

    def _resolve_source(self, key_path: KeyPath) -> tuple[Source, KeyPath]:
        """Return the source that defines `key_path`, and the key path within that source."""
        if self._template.is_request_file:
            return self._template.source, key_path
        if key_path[0] == "system":
            return self._template.source, ()
        config_directory = self._side.config_directory
        config_key = _SOURCE_CONFIG_KEYS.get(str(key_path[0]), str(key_path[0]))
        value: Any = getattr(self._side.config, config_key)
        if key_path[0] in _SOURCE_CONFIG_KEYS and isinstance(value, str):
            return Source.parse(config_directory, value), key_path[1:]
        for depth in range(1, len(key_path) + 1):
            if isinstance(value, Mapping) and isinstance(value.get("from"), str):
                return Source.parse(config_directory, value["from"]), key_path[depth:]
            value = value.get(key_path[depth]) if isinstance(value, Mapping) and depth < len(key_path) else None
        return Source(posixpath.join(config_directory, self._side.config_name)), (config_key, *key_path[1:])

    def _find_key_line(self, source: Source, key_path: KeyPath) -> int:
        """Return the line number of the deepest key of `key_path` that the file contains."""
        key_path = (*re.findall(r"[^.:$\[\]]+", source.name), *key_path)
        if source.path.endswith(".json") or self._template.is_request_file:
            line_numbers = self._get_json_lines(source.path)
            prefixes = (key_path[:length] for length in range(len(key_path), 0, -1))
            return next((line_numbers[prefix] for prefix in prefixes if prefix in line_numbers), 1)
        file_text = self._read_text(source.path)
        start_line = read_source(self._side.tree, source).line if source.name else 1
        offset = sum(len(line) + 1 for line in file_text.split("\n")[: start_line - 1])
        for key in key_path:
            if match := re.compile(rf"(?<![\w-]){re.escape(str(key))}[\"']?[ \t]*[:=.\]]").search(file_text, offset):
                offset = match.start()
        return file_text.count("\n", 0, offset) + 1

    def _search_text(self, delta: Delta, source_path: str, start_line: int) -> Location | None:
        """Return the match for the text of `delta`, or for the text beside a removal, nearest to its `line_index`.

        `line_index` alone is unreliable, because escapes, concatenated constants and placeholders shift lines.
        """
        non_blank_indices = (index for index in range(delta.line_index, -1, -1) if delta.head_lines[index].strip())
        anchor_index = next(non_blank_indices, delta.line_index)
        text = decode_template(delta.head_lines[anchor_index] if delta.kind == "removed" else delta.head)
        if not (matches := self._find_matches(text, source_path)):
            return None
        path, number = min(
            matches, key=lambda match: (match.line < start_line, abs(match.line - start_line - anchor_index))
        )
        lines = self._read_lines(path)
        if anchor_index < delta.line_index and number < len(lines) and not lines[number].strip():
            number += 1  # The removal is at the blank line after the anchor line.
        return Location(path, number)

    def _find_matches(self, text: Template, source_path: str) -> list[Location]:
        """Return the lines with `text` in `source_path`, or else in the first file of a placeholder that has it."""
        literal = text.longest_literal
        paths = [source_path] + [
            Source.parse(self._side.config_directory, value["from"]).path
            for value in self._side.config.placeholders.values()
            if isinstance(value, Mapping)
        ]
        for query in filter(None, (literal, literal[:_AFFIX_LENGTH], literal[-_AFFIX_LENGTH:])):
            variants = {query, json.dumps(query)[1:-1], json.dumps(query, ensure_ascii=False)[1:-1]}
            variants.add(query.replace("'", "\\'"))
            for path in paths:
                lines = enumerate(self._read_lines(path), 1)
                if matches := [Location(path, n) for n, line in lines if any(item in line for item in variants)]:
                    return matches
        return []

    def _read_lines(self, path: str) -> list[str]:
        return self._read_text(path).rstrip("\n").split("\n")


def _index_json_lines(json_text: str) -> dict[KeyPath, int]:
    """Return the line number of each key and list item, which the json module does not report."""
    line_numbers: dict[KeyPath, int] = {}
    key_path: list[Any] = []  # ends in None when the next token is a key
    for line_number, line in enumerate(json_text.split("\n"), 1):
        for token in _JSON_TOKEN.findall(line):
            if token in "]}":
                key_path = key_path[:-1]
            elif token == "," and key_path:
                key_path[-1] = key_path[-1] + 1 if isinstance(key_path[-1], int) else None
            else:
                if key_path[-1:] == [None]:
                    key_path[-1] = json.loads(token) if len(token) > 1 else token
                line_numbers.setdefault(tuple(key_path), line_number)
                key_path += [None] if token == "{" else [0] if token == "[" else []
    return line_numbers
