"""Diff two JSON values into deltas, any subset of which can be applied.

Objects are compared by key, lists by item, prompt text by line, and a long line by sentence.
"""

import json
import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from surveygate.attribution.alignment import AlignedItem, align_sequences
from surveygate.sources.request_safety import CONVERSATION_KEYS, normalize_body_key
from surveygate.sources.request_template import is_user_prompt_placeholder
from surveygate.sources.template import Placeholder, Template
from surveygate.sources.text_request import USER_PROMPT_PLACEHOLDER

type KeyPath = tuple[str | int, ...]
type DeltaKind = Literal["added", "removed", "changed", "moved"]

MISSING = sentinel("MISSING")
_SCHEMA_KEYS = ("schema", "parameters", "input_schema", "responseSchema", "responseJsonSchema", "response_schema")
_MAX_UNSPLIT_LINE_LENGTH = 80
_MAX_UNSPLIT_MESSAGE_LINES = 16
_LINE = re.compile(r"^[^\n]*\S", re.MULTILINE)
_SENTENCE = re.compile(r"\S.*?(?:(?<!\d)[.!?][\"'”’)]?(?=\s+[^\sa-z])|[。！？]|$)")


@dataclass(frozen=True, eq=False)
class Delta:
    """One atomic difference. In a text delta, `base`, `head` and `head_lines` are in `encode_template`'s encoding."""

    kind: DeltaKind
    key_path: KeyPath  # in the head document
    base: Any = MISSING
    head: Any = MISSING
    head_lines: Sequence[str] = ()  # every line of the head text; empty unless this is a text delta
    line_index: int = 0  # in `head_lines`
    paragraph_index: int = 0  # negative for a paragraph that only the base text has

    @property
    def is_text(self) -> bool:
        return bool(self.head_lines)

    @property
    def value(self) -> Any:
        return self.base if self.head is MISSING else self.head


@dataclass(frozen=True)
class Diff:
    base: Any
    head: Any
    deltas: Sequence[Delta] = ()
    merge_values: Callable[[Set[Delta]], Any] = lambda enabled: MISSING  # called only for a proper, non-empty subset

    def apply_deltas(self, enabled: Set[Delta]) -> Any:
        """Return `base` with those of `deltas` that are in `enabled` applied."""
        if enabled.isdisjoint(self.deltas):
            return self.base
        return self.head if all(delta in enabled for delta in self.deltas) else self.merge_values(enabled)


def diff_values(base: Any, head: Any, key_path: KeyPath = ()) -> Diff:
    if serialize_value(base) == serialize_value(head):
        return Diff(base, head)
    if isinstance(base, str | Template) and isinstance(head, str | Template):
        if _is_prompt_text(key_path) or "\n" in encode_template(base) + encode_template(head):
            return _diff_texts(base, head, key_path)
    elif isinstance(base, dict) and isinstance(head, dict):
        if key_path[-1:] == ("properties",) or _get_discriminator(base) == _get_discriminator(head):
            return _diff_objects(base, head, key_path)
    elif key_path[-1:] == ("required",) and all(value is MISSING or _is_list_of(value, str) for value in (base, head)):
        return _diff_required_names(base, head, key_path)
    elif _is_list_of(base, dict) and _is_list_of(head, dict):
        return _diff_lists(base, head, key_path)
    elif base is MISSING or head is MISSING:  # a long message is diffed by line too, against an empty one
        value = head if base is MISSING else base
        if (empty_value := _clear_long_texts(value, key_path)) != value:
            diff = diff_values(*((empty_value, head) if base is MISSING else (base, empty_value)), key_path)
            return replace(diff, base=base, head=head)
    return Diff(base, head, [Delta(_classify_delta(base, head), key_path, base, head)])


def serialize_value(value: Any) -> str:
    """Return JSON for a strict comparison: unlike `==`, it distinguishes 1 from true, and key orders."""
    return "" if value is MISSING else json.dumps(value, default=encode_template)


def encode_template(text: str | Template) -> str:
    """Encode each placeholder as its name in hex between two NULs, so that no line or sentence ends inside it."""
    return "".join(
        part.replace("\0", "\0\0")
        if isinstance(part, str)
        else f"\0{(USER_PROMPT_PLACEHOLDER if is_user_prompt_placeholder(part.name) else part.name).encode().hex()}\0"
        for part in Template.join([text]).parts
    )


def decode_template(encoded_text: str) -> Template:
    return Template.join(
        part if index % 2 == 0 else Placeholder(bytes.fromhex(part).decode()) if part else "\0"
        for index, part in enumerate(encoded_text.split("\0"))
    )


def get_schema_field_path(key_path: KeyPath) -> KeyPath:
    """Return `key_path` relative to its schema's root, without "properties" keywords; empty outside a schema."""
    start = next((index + 1 for index, key in enumerate(key_path) if key in _SCHEMA_KEYS), len(key_path))
    relative_path = key_path[start:]
    keys = iter(relative_path[1:] if relative_path[:1] == ("schema",) else relative_path)
    return tuple(next(keys, key) if key == "properties" else key for key in keys)


def get_tool_name(value: Any) -> str:
    """Return `function.name` or `name`, depending on the API's format, or "" if `value` has neither."""
    definition = value.get("function", value) if isinstance(value, dict) else None
    return str(definition.get("name", "")) if isinstance(definition, dict) else ""


def _classify_delta(base: Any, head: Any) -> DeltaKind:
    return "added" if base is MISSING else "removed" if head is MISSING else "changed"


def _is_prompt_text(key_path: KeyPath) -> bool:
    key = key_path[-1]
    return (
        key_path in (("system",), ("user",))
        or key in ("content", "text")
        or normalize_body_key(str(key)) in CONVERSATION_KEYS
    )


def _clear_long_texts(value: Any, key_path: KeyPath) -> Any:
    """Return `value` with its long instructions emptied. A model's turn or a tool's result is only valid whole."""
    if isinstance(value, str | Template) and _is_prompt_text(key_path):
        return "" if len(_LINE.findall(encode_template(value))) > _MAX_UNSPLIT_MESSAGE_LINES else value
    if isinstance(value, list):
        return [_clear_long_texts(item, (*key_path, index)) for index, item in enumerate(value)]
    if (
        isinstance(value, dict)
        and value.get("role") not in ("assistant", "model", "tool")
        and "tool_use_id" not in value
    ):
        return {key: _clear_long_texts(item, (*key_path, key)) for key, item in value.items()}
    return value


def _is_list_of(value: Any, item_type: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, item_type) for item in value)


def _get_discriminator(value: dict[str, Any]) -> list[Any]:
    """Objects with different discriminators accept different keys, so a partial merge of them would be invalid."""
    return [value.get("type"), value.get("role"), *(key in value for key in ("$ref", "anyOf", "oneOf", "tool_calls"))]


def _get_aligned_values(item: AlignedItem, base: Sequence[Any], head: Sequence[Any]) -> tuple[Any, Any]:
    return (
        MISSING if item.base_index is None else base[item.base_index],
        MISSING if item.head_index is None else head[item.head_index],
    )


def _diff_objects(base: dict[str, Any], head: dict[str, Any], key_path: KeyPath) -> Diff:
    base_keys, head_keys = list(base), list(head)
    alignment = align_sequences(list(map(str, base)), list(map(str, head)), lambda base_index, head_index: False)
    keys = {
        item: base_keys[item.base_index or 0] if item.head_index is None else head_keys[item.head_index]
        for item in alignment
    }
    base_order = [key for item, key in keys.items() if not item.is_move_target]
    head_order = [key for item, key in keys.items() if not item.is_move_source]
    diffs = {key: diff_values(base.get(key, MISSING), head.get(key, MISSING), (*key_path, key)) for key in head_order}
    # A model generates a schema's properties in their declared order. The order of other keys has no effect.
    is_reordered = base_order != head_order and key_path[-1:] == ("properties",) and get_schema_field_path(key_path)
    order_deltas = [Delta("moved", key_path)] if is_reordered else []

    def merge_values(enabled: Set[Delta]) -> dict[str, Any]:
        key_order = base_order if enabled.isdisjoint(order_deltas) else head_order
        return {key: value for key in key_order if (value := diffs[key].apply_deltas(enabled)) is not MISSING}

    return Diff(base, head, [*order_deltas, *(delta for diff in diffs.values() for delta in diff.deltas)], merge_values)


def _diff_required_names(base: Any, head: Any, key_path: KeyPath) -> Diff:
    """Diff a schema's `required` lists as sets."""
    base_names, head_names = (dict.fromkeys([] if names is MISSING else names) for names in (base, head))
    deltas = {name: Delta("removed", key_path, base=name) for name in base_names if name not in head_names}
    deltas |= {name: Delta("added", key_path, head=name) for name in head_names if name not in base_names}

    def merge_values(enabled: Set[Delta]) -> list[str]:
        return [name for name in base_names | head_names if (name in base_names) != (deltas.get(name) in enabled)]

    return Diff(base, head, list(deltas.values()), merge_values)


def _diff_lists(base: list[Any], head: list[Any], key_path: KeyPath) -> Diff:
    def are_related(base_index: int, head_index: int) -> bool:
        base_item, head_item = base[base_index], head[head_index]
        has_same_type = _get_discriminator(base_item) == _get_discriminator(head_item)
        return has_same_type and get_tool_name(base_item) == get_tool_name(head_item)

    alignment = align_sequences(list(map(serialize_value, base)), list(map(serialize_value, head)), are_related)
    move_deltas = {
        head_index: Delta("moved", (*key_path, head_index), head=head[head_index])
        for _, head_index, move_index in alignment
        if head_index is not None and move_index is not None
    }
    diffs: dict[AlignedItem, Diff] = {}
    head_offset = 0
    for item in alignment:
        base_value, head_value = _get_aligned_values(item, base, head)
        if item.move_index is None:
            diffs[item] = diff_values(base_value, head_value, (*key_path, head_offset))
        else:  # The source and the target of a move share one delta.
            target_index = item.move_index if item.head_index is None else item.head_index
            diffs[item] = Diff(base_value, head_value, [move_deltas[target_index]])
        head_offset += item.head_index is not None

    def merge_values(enabled: Set[Delta]) -> list[Any]:
        return [value for diff in diffs.values() if (value := diff.apply_deltas(enabled)) is not MISSING]

    deltas = [delta for item, diff in diffs.items() if not item.is_move_source for delta in diff.deltas]
    return Diff(base, head, deltas, merge_values)


class _SegmentedText(NamedTuple):
    segments: list[str]  # non-blank lines, or sentences
    separators: list[str]  # the whitespace before each segment, and after the last


def _segment_text(text: str, segment_pattern: re.Pattern[str]) -> _SegmentedText:
    return _SegmentedText(segment_pattern.findall(text), segment_pattern.split(text))


def _diff_texts(base: str | Template, head: str | Template, key_path: KeyPath) -> Diff:
    base_text, head_text = _segment_text(encode_template(base), _LINE), _segment_text(encode_template(head), _LINE)
    head_lines = encode_template(head).split("\n")
    line_indices = list(accumulate(separator.count("\n") for separator in head_text.separators))
    base_paragraph_indices, head_paragraph_indices = (
        list(accumulate(int(separator.count("\n") > 1) for separator in text.separators))
        for text in (base_text, head_text)
    )

    def create_delta(item: AlignedItem, head_offset: int, kind: DeltaKind, base_value: str, head_value: str) -> Delta:
        line_index, paragraph_index = line_indices[head_offset], head_paragraph_indices[head_offset]
        if item.head_index is None and item.base_index is not None:
            paragraph_index = -1 - base_paragraph_indices[item.base_index]
            # A removed line that directly followed another line belongs to that line's paragraph.
            if head_offset and base_text.separators[item.base_index].count("\n") < 2:
                line_index, paragraph_index = line_indices[head_offset - 1] + 1, head_paragraph_indices[head_offset - 1]
        line_index = min(line_index, len(head_lines) - 1)
        return Delta(kind, key_path, base_value, head_value, head_lines, line_index, paragraph_index)

    diff = _diff_segments(base_text, head_text, "\n", create_delta)
    return Diff(base, head, diff.deltas, lambda enabled: decode_template(diff.merge_values(enabled)).simplified)


def _diff_segments(
    base: _SegmentedText,
    head: _SegmentedText,
    default_separator: str,
    create_delta: Callable[[AlignedItem, int, DeltaKind, str, str], Delta],
) -> Diff:
    """Diff lines, if `default_separator` is a newline, or sentences. The result has no `base` or `head`.

    The second argument of `create_delta` is the number of head segments that precede the item.
    """
    is_single_segment = len(base.segments) == len(head.segments) == 1
    alignment = align_sequences(base.segments, head.segments, lambda base_index, head_index: is_single_segment or None)
    diffs: dict[AlignedItem, Diff] = {}
    head_offset = 0
    for item in alignment:
        base_value, head_value = _get_aligned_values(item, base.segments, head.segments)
        kind = _classify_delta(base_value, head_value) if item.move_index is None else "moved"
        if base_value == head_value or item.is_move_source:
            diffs[item] = Diff(base_value, head_value)
        elif default_separator == "\n" and kind == "changed":
            diffs[item] = _diff_changed_line(base_value, head_value, partial(create_delta, item, head_offset))
        else:
            diffs[item] = Diff(base_value, head_value, [create_delta(item, head_offset, kind, base_value, head_value)])
        head_offset += item.head_index is not None
    deltas = [delta for diff in diffs.values() for delta in diff.deltas]
    for item in alignment:
        if item.is_move_source:  # It shares the delta of the move's target.
            move_target = AlignedItem(None, item.move_index, item.base_index)
            diffs[item] = Diff(diffs[item].base, MISSING, diffs[move_target].deltas)

    def merge_values(enabled: Set[Delta]) -> str:
        parts: list[str] = []
        follows_edit = False
        for item, diff in diffs.items():
            is_edited = not enabled.isdisjoint(diff.deltas)
            if (segment := diff.apply_deltas(enabled)) is not MISSING:
                # A separator is taken from the head text when an enabled delta is adjacent to it.
                uses_head = item.head_index is not None and (is_edited or follows_edit)
                text, index = (head, item.head_index) if uses_head else (base, item.base_index)
                if parts:
                    parts.append(text.separators[index] if index else default_separator)
                elif base.segments:
                    parts.append(base.separators[0])
                parts.append(segment)
            follows_edit = is_edited or (follows_edit and segment is MISSING)
        return "".join([*parts, base.separators[-1]]) if parts else ""

    return Diff(None, None, deltas, merge_values)


def _diff_changed_line(base: str, head: str, create_delta: Callable[[DeltaKind, str, str], Delta]) -> Diff:
    """Diff by sentence if the line is long and has several sentences. Otherwise return one delta."""
    if max(len(base), len(head)) > _MAX_UNSPLIT_LINE_LENGTH:
        base_text, head_text = _segment_text(base, _SENTENCE), _segment_text(head, _SENTENCE)
        if len(base_text.segments) + len(head_text.segments) > 2:
            diff = _diff_segments(base_text, head_text, " ", lambda item, offset, *fields: create_delta(*fields))
            return Diff(base, head, diff.deltas, diff.merge_values)
    return Diff(base, head, [create_delta("changed", base, head)])
