"""List the lines of a formatted request template that an edit changed."""

import json
from itertools import chain

from surveygate.attribution.descriptions import get_longest_text, is_message_delta
from surveygate.attribution.diff import Delta, decode_template
from surveygate.attribution.edits import Edit
from surveygate.results import EditedLine


def list_edited_lines(edit: Edit, head_model: str) -> list[EditedLine]:
    deltas = list(chain.from_iterable(edit.parts))
    return [
        EditedLine(text, edit.line + delta.line_index - deltas[0].line_index, delta.kind == "removed")
        for delta in deltas
        for text in _format_delta(delta, head_model).splitlines()
    ]


def _format_delta(delta: Delta, head_model: str) -> str:
    """Return a text that identifies `delta` in the output of `RequestTemplate.format_parts`."""
    if delta.is_text:
        return decode_template(delta.value).longest_literal
    if delta.key_path in (("model",), ("body", "model")):
        return head_model
    key = delta.key_path[-1]
    is_value_distinctive = isinstance(key, int) or delta.key_path == ("api",) or is_message_delta(delta)
    return get_longest_text(delta.value) if is_value_distinctive else f"{json.dumps(key)}:"
