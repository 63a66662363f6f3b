"""Group deltas into the edits that attribution enables and disables as units."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from surveygate.attribution.diff import Delta, get_schema_field_path, get_tool_name, serialize_value

type Part = list[Delta]  # deltas that are only valid together, and so are never split

MAX_EDIT_COUNT = 16
_MAX_UNMERGED_PART_COUNT = 32  # one search of this many takes fewer calls than two searches
_DEFINITION_KEYS = ("$defs", "definitions")
_SCHEMA_REFERENCE = re.compile(r'"\$ref": "#/[^/"]+/([^/"]+)')
_TOOL_CALL_ID = re.compile(r'"(?:id|call_id|tool_call_id|tool_use_id)": "([^"]+)"')


class _Dependency(NamedTuple):
    """Deltas with the same `key` must be applied together, if at least one of them is binding."""

    key: Hashable
    is_binding: bool  # the delta adds or removes the entity, as opposed to referring to it


def group_deltas(deltas: Sequence[Delta]) -> list[list[Part]]:
    """Return at most MAX_EDIT_COUNT groups of parts, which bounds the cost of one search.

    Each part is a group. If that leaves too many, they are merged by section, and then into consecutive ranges.
    """
    groups = [[part] for part in _group_dependent_deltas(deltas)]
    if len(groups) > MAX_EDIT_COUNT:
        groups = _merge_groups(groups, [_get_section_key(part[0]) for (part,) in groups])
    return _merge_into_ranges(groups)


def split_group(parts: Sequence[Part]) -> list[list[Part]]:
    """Return the groups among which a further search looks for the cause in `parts`."""
    groups = [[part] for part in parts]
    return groups if len(groups) <= _MAX_UNMERGED_PART_COUNT else _merge_into_ranges(groups)


def count_splits(parts: Sequence[Part]) -> int:
    """Return how many times `split_group` must be applied, at most, to reach one of `parts`."""
    return 1 + count_splits(max(split_group(parts), key=len)) if len(parts) > 1 else 0


def _merge_into_ranges(groups: list[list[Part]]) -> list[list[Part]]:
    return _merge_groups(groups, [index * MAX_EDIT_COUNT // len(groups) for index in range(len(groups))])


def _merge_groups(groups: list[list[Part]], group_keys: Sequence[Hashable]) -> list[list[Part]]:
    merged_groups: dict[Hashable, list[Part]] = defaultdict(list)
    for key, group in zip(group_keys, groups, strict=True):
        merged_groups[key] += group
    return list(merged_groups.values())


def _get_section_key(delta: Delta) -> Hashable:
    """Return the paragraph or parent object of `delta`. The model and top-level parameters stay separate."""
    key_path = delta.key_path
    if key_path[-1] == "model":
        return delta
    if delta.is_text:
        return key_path, delta.paragraph_index
    parent_path = (get_schema_field_path(key_path) or key_path)[:-1]
    return delta if parent_path in ((), ("params",), ("body",)) and key_path[0] != "schema" else parent_path


def _group_dependent_deltas(deltas: Sequence[Delta]) -> list[Part]:
    """Return the connected components of the graph in which deltas with a common, binding dependency are adjacent."""
    dependencies = {delta: [] if delta.is_text else list(_iter_dependencies(delta)) for delta in deltas}
    binding_keys = {key for delta in deltas for key, is_binding in dependencies[delta] if is_binding}
    deltas_by_key = defaultdict(list)
    for delta in deltas:
        for key, _ in dependencies[delta]:
            if key in binding_keys:
                deltas_by_key[key].append(delta)
    representatives: dict[Delta, Delta] = {}
    groups = defaultdict(list)
    for delta in deltas:
        queue = [delta]
        for member in queue:
            representatives.setdefault(member, delta)
            queue += [neighbor for key, _ in dependencies[member] for neighbor in deltas_by_key.pop(key, [])]
        groups[representatives[delta]].append(delta)
    # An edit is described by its first delta, which must be the property and not its entry in `required`.
    return [sorted(group, key=lambda delta: delta.key_path[-1] == "required") for group in groups.values()]


def _iter_dependencies(delta: Delta) -> Iterator[_Dependency]:
    key_path, key = delta.key_path, delta.key_path[-1]
    parent_key = key_path[-2] if len(key_path) > 1 else ""
    is_added_or_removed = delta.kind in ("added", "removed")
    serialized_values = serialize_value(delta.base) + serialize_value(delta.head)
    yield from (_Dependency(("definition", name), False) for name in _SCHEMA_REFERENCE.findall(serialized_values))
    yield from (_Dependency(("call", call_id), True) for call_id in _TOOL_CALL_ID.findall(serialized_values))
    if parent_key == "properties":
        yield _Dependency(("property", key_path[:-2], key), is_added_or_removed)
    elif parent_key in _DEFINITION_KEYS:
        yield _Dependency(("definition", key), is_added_or_removed)
    elif parent_key == "tools":
        tool_name = get_tool_name(delta.value)
        yield _Dependency(("tool", tool_name), is_added_or_removed and bool(tool_name))
    elif key in ("properties", *_DEFINITION_KEYS) and isinstance(delta.value, dict):
        for name in delta.value:
            yield _Dependency(("property", key_path[:-1], name) if key == "properties" else ("definition", name), True)
    elif key == "required" and isinstance(delta.value, str):
        yield _Dependency(("property", key_path[:-1], delta.value), False)
        yield _Dependency("strict", False)
    elif key in ("strict", "additionalProperties"):
        # For a text source, the root schema's additionalProperties enables strict mode.
        yield _Dependency("strict", key == "strict" or key_path[:-1] == ("schema",))
    elif key in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
        yield _Dependency("token_limit", True)
    elif key in ("logprobs", "top_logprobs"):
        yield _Dependency("logprobs", is_added_or_removed)
    elif key_path in (("model",), ("body", "model"), ("api",)):
        # A request file stores the model twice, and Anthropic has no Responses API.
        yield _Dependency("model", key == "model" and (key_path[0] == "body" or '"anthropic/' in serialized_values))
    elif key == "tools":
        yield _Dependency("tools", True)
    elif "tool_choice" in key_path or key == "parallel_tool_calls":
        yield _Dependency("tools", False)
        for value in (delta.base, delta.head):
            yield _Dependency(("tool", str(value) if key == "name" else get_tool_name(value)), False)
