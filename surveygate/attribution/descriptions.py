"""Describe an edit as a noun phrase, which a report uses as the subject of a sentence."""

import json
from collections.abc import Sequence

from surveygate.attribution.diff import Delta, KeyPath, decode_template, get_schema_field_path, get_tool_name
from surveygate.attribution.locations import Location
from surveygate.results import format_location
from surveygate.sources.request_safety import CONVERSATION_KEYS, normalize_body_key
from surveygate.sources.request_template import iter_texts
from surveygate.sources.template import Template

_MAX_EXCERPT_LENGTH = 80
_VERB_PREFIXES = {"added": "adding ", "removed": "removing ", "moved": "moving ", "changed": ""}
_SETTING_LABELS = {"schema": "the response schema", "api": "the API", "route": "the API's version and headers"}
_LINE_SUFFIXES = {"user": " (the user message)", "schema": " (the response schema)"}


def describe_edit(deltas: Sequence[Delta], start: Location, last_line: int, head_model: str) -> str:
    first_delta = deltas[0]
    if len(deltas) > 1 and all(delta.is_text and delta.key_path == first_delta.key_path for delta in deltas):
        return _describe_line_range(deltas, start, last_line)
    if first_delta.is_text:
        description, other_deltas = _describe_line(first_delta, start), deltas[1:]
    else:
        description = f"{_describe_setting(first_delta, head_model)} ({format_location(*start)})"
        other_deltas = [delta for delta in deltas[1:] if delta.key_path[-1] not in ("required", "model")]
    if not other_deltas:
        return description
    if len(other_deltas) == 1 and not deltas[-1].is_text:
        return f"{description}, with {_describe_setting(other_deltas[0], head_model)}"
    return f"{description}, with {len(other_deltas)} more {'change' if len(other_deltas) == 1 else 'changes'}"


def _describe_line_range(deltas: Sequence[Delta], start: Location, last_line: int) -> str:
    suffix = _get_line_suffix(deltas[0])
    if first_delta := next((delta for delta in deltas if delta.kind != "removed"), None):
        return f"{format_location(*start, last_line)}{suffix}, from {_quote_delta(first_delta)}"
    # Removed lines have no numbers on head, so only their text tells where the range ends.
    first_excerpt, last_excerpt = _quote_delta(deltas[0]), _quote_delta(deltas[-1])
    return f"removing the text from {first_excerpt} to {last_excerpt} at {format_location(*start)}{suffix}"


def _describe_line(delta: Delta, location: Location) -> str:
    line, excerpt = format_location(*location) + _get_line_suffix(delta), _quote_delta(delta)
    return {
        "added": f"{line}, {excerpt}",
        "removed": f"removing {excerpt} at {line}",
        "changed": f"{line}, now {excerpt}",
        "moved": f"moving {excerpt} to {line}",
    }[delta.kind]


def _get_line_suffix(delta: Delta) -> str:
    return _LINE_SUFFIXES.get(str(delta.key_path[0]), "")


def _quote_delta(delta: Delta) -> str:
    return _quote_excerpt(decode_template(delta.value))


def _describe_setting(delta: Delta, head_model: str) -> str:
    key_path, prefix, value = delta.key_path, _VERB_PREFIXES[delta.kind], delta.value
    if key_path in (("model",), ("body", "model")):
        return f"the model, now {_truncate_excerpt(head_model)}"
    if field_path := get_schema_field_path(key_path):
        return _describe_schema_field(delta, field_path)
    if key_path[0] in _SETTING_LABELS:
        return f"the API, now {value}" if key_path == ("api",) else prefix + _SETTING_LABELS[str(key_path[0])]
    if isinstance(key_path[-1], int) and (tool_name := get_tool_name(value)) and "role" not in value:
        return f"{prefix}the tool {_truncate_excerpt(tool_name)}"
    if is_message_delta(delta):
        return f"{prefix}the message {_quote_excerpt(get_longest_text(value))}"
    name = _format_key_path(key_path[1:])
    if delta.kind in ("removed", "moved"):
        return prefix + name
    if not isinstance(value, str | Template):
        value = json.dumps(value, default=str, ensure_ascii=False)
    return f"{name}, now {_truncate_excerpt(str(value))}"


def is_message_delta(delta: Delta) -> bool:
    return any(normalize_body_key(str(key)) in CONVERSATION_KEYS for key in delta.key_path[1:2])


def get_longest_text(value: object) -> str:
    """Return the longest text in `value`, other than a message's role or type."""
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("role", "type")]
    return max(map(str, iter_texts(value)), key=len, default="")


def _describe_schema_field(delta: Delta, field_path: KeyPath) -> str:
    if delta.kind == "moved":
        parent_name = _format_key_path(field_path[:-1])
        return f"the order of the schema fields{f' in {parent_name}' if parent_name else ''}"
    if delta.key_path[-1] == "required" and isinstance(delta.value, str):
        name = _format_key_path((*field_path[:-1], delta.value))
        return f"the schema field {name}, now {'required' if delta.kind == 'added' else 'optional'}"
    return f"{'removing ' if delta.kind == 'removed' else ''}the schema field {_format_key_path(field_path)}"


def _format_key_path(key_path: KeyPath) -> str:
    return _truncate_excerpt(".".join(map(str, key_path)))


def _quote_excerpt(text: str | Template) -> str:
    return f"“{_truncate_excerpt(str(text))}”"


def _truncate_excerpt(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MAX_EXCERPT_LENGTH else f"{text[: _MAX_EXCERPT_LENGTH - 1].rstrip()}…"
