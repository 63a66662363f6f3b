"""Split the change between two request templates into edits, and build a template from any subset of them."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from surveygate.attribution.descriptions import describe_edit
from surveygate.attribution.diff import Delta, Diff, diff_values, serialize_value
from surveygate.attribution.grouping import Part, count_splits, group_deltas, split_group
from surveygate.attribution.locations import DeltaLocator, Location, estimate_location
from surveygate.attribution.search import MAX_SEARCH_COUNT
from surveygate.llm.request import Json, Route
from surveygate.sources.request_parts import extract_request_parts
from surveygate.sources.request_template import (
    PROMPT_ENCODERS,
    RequestTemplate,
    is_user_prompt_placeholder,
)
from surveygate.sources.side import Side
from surveygate.sources.template import Template
from surveygate.sources.text_request import USER_PROMPT_TEMPLATE, TextRequest


@dataclass(frozen=True, eq=False)
class Edit:
    description: str  # a noun phrase that describes the edit in reports, with its file and line
    path: str
    line: int
    parts: Sequence[Part] = ()

    @property
    def part_count(self) -> int:
        return len(self.parts)

    @cached_property
    def deltas(self) -> frozenset[Delta]:
        return frozenset(chain.from_iterable(self.parts))

    def contains(self, other: Edit) -> bool:
        return other.deltas <= self.deltas


class EditSet:
    """The edits from `base` to `head`. `head_side` and `base_side` provide the files in which their lines are located.

    If the change is one edit, that is `whole_edit`, and `edits` are its parts.
    """

    def __init__(
        self, base: RequestTemplate, head: RequestTemplate, head_side: Side | None = None, base_side: Side | None = None
    ) -> None:
        self.base, self.head = base, head
        is_changed, is_comparable = (
            _get_request_content(base) != _get_request_content(head),
            _are_comparable(base, head),
        )
        self._diff = Diff(base, head)
        if is_changed and is_comparable:
            self._diff = diff_values(_convert_to_document(base), _convert_to_document(head))
        self._head_locator = head_side and DeltaLocator(head, head_side)
        self._base_locator = base_side and DeltaLocator(base, base_side)
        self.edits = list(map(self._create_edit, group_deltas(self._diff.deltas)))
        if is_changed and not self.edits:
            self.edits.append(self._create_undivided_edit(is_comparable))
        self.whole_edit = self.edits[0] if len(self.edits) == 1 else None
        if self.whole_edit and self.whole_edit.part_count > 1:
            self.edits = self.split_edits(self.edits).edits

    @property
    def max_search_count(self) -> int:
        """The number of searches that reaching any one part can take."""
        split_count = max((count_splits(edit.parts) for edit in self.edits), default=0)
        return min(1 + split_count, MAX_SEARCH_COUNT) if len(self.edits) > 1 else 0

    def split_edits(self, edits: Sequence[Edit]) -> EditSet:
        """Return the set of the parts of `edits`. All its templates have the rest of the change applied."""
        edit_set = copy(self)
        edit_set.edits = [self._create_edit(parts) for edit in edits for parts in split_group(edit.parts)]
        return edit_set

    def _create_edit(self, parts: Sequence[Part]) -> Edit:
        deltas = list(chain.from_iterable(parts))
        last_delta = next((delta for delta in reversed(deltas) if delta.kind != "removed"), deltas[-1])
        start, end = self._locate_delta(deltas[0]), self._locate_delta(last_delta)
        last_line = end.line if end.path == start.path else start.line
        description = describe_edit(deltas, start, last_line, self.head.request.model)
        if (
            last_delta.kind == "removed"
            and (old_start := self._locate_removed_text(deltas[0]))
            and old_start.line != start.line
        ):
            description += f" ({'from ' if len(deltas) > 1 else ''}line {old_start.line} before the change)"
        return Edit(description, *start, parts)

    def _locate_delta(self, delta: Delta) -> Location:
        if not (locator := self._head_locator):
            return estimate_location(self.head, delta)
        location, old_location = locator.locate_delta(delta), self._locate_removed_text(delta)
        # On head, the text beside a removal may come from another file.
        if old_location and old_location.path != location.path and locator.has_file(old_location.path):
            return locator.clamp_location(old_location)
        return location

    def _locate_removed_text(self, delta: Delta) -> Location | None:
        is_removed_text = delta.is_text and delta.kind == "removed"
        return self._base_locator.locate_removed_text(delta) if self._base_locator and is_removed_text else None

    def _create_undivided_edit(self, is_comparable: bool) -> Edit:
        """Return the one edit of a change that has no deltas."""
        location = Location(self.head.source.path, self.head.line)
        if not is_comparable:
            return Edit(f"the whole change to {location.path}", *location)
        base, head = self._diff.base, self._diff.head
        if keys := [key for key in head if serialize_value(base.get(key)) != serialize_value(head[key])]:
            location = self._locate_delta(Delta("changed", (keys[0],)))
        return Edit(f"the spacing or the order of keys in {location.path}", *location)

    def build_template(self, edit_indices: Collection[int]) -> RequestTemplate:
        """Return `head` with all `edits` reverted except those at `edit_indices`."""
        reverted_edits = [edit for index, edit in enumerate(self.edits) if index not in edit_indices]
        deltas = set(self._diff.deltas).difference(*(edit.deltas for edit in reverted_edits))
        if not edit_indices and not deltas:
            return replace(self.base, mapping=self.head.mapping)
        if not reverted_edits:
            return self.head
        document = self._diff.apply_deltas(deltas)
        template = _convert_from_document(document, self.head)
        # One edit may remove the user prompt and another insert it elsewhere. Applied alone, the first would drop it.
        if template.placeholder_names and (
            _has_user_prompt(template) or not (_has_user_prompt(self.base) and _has_user_prompt(self.head))
        ):
            return template
        return _convert_from_document(_append_user_prompt(document, self.head), self.head)


def _get_request_content(template: RequestTemplate) -> object:
    """Return a value that is equal for two templates if they send the same requests."""
    request = template.request
    return request.provider, request.api, request.route, serialize_value(request.body)


def _are_comparable(base: RequestTemplate, head: RequestTemplate) -> bool:
    """Return whether both are text sources, or both are request files for the same provider and API."""
    has_same_api = (base.request.provider, base.request.api) == (head.request.provider, head.request.api)
    return (base.is_request_file and head.is_request_file and has_same_api) or bool(base.text and head.text)


def _convert_to_document(template: RequestTemplate) -> Json:
    """Return the JSON value that is diffed. Every delta's `key_path` refers to this layout."""
    if text_request := template.text:
        return {
            "system": text_request.system,
            "user": text_request.user,
            "model": text_request.model,
            "api": "responses" if text_request.api == "responses" else "chat",
            "params": dict(text_request.params),
            **({"schema": dict(text_request.schema)} if text_request.schema else {}),
        }
    route, body = template.request.route, template.request.body
    return {"model": route.model, "route": [route.version, route.beta, route.key_header], "body": body}


def _convert_from_document(document: Json, head: RequestTemplate) -> RequestTemplate:
    """Invert `_convert_to_document`, taking everything that `document` does not contain from `head`."""
    if head.text:
        messages: Any = {key: Template.join([document[key]]) for key in ("system", "user")}
        text_request = TextRequest(**document | messages)
        return RequestTemplate.from_text(head.source, text_request, head.mapping, head.line, head.commit)
    request = replace(head.request, body=document["body"], route=Route(document["model"], *document["route"]))
    return replace(head, request=request, parts=extract_request_parts(request))


def _has_user_prompt(template: RequestTemplate) -> bool:
    return any(is_user_prompt_placeholder(name) or name in PROMPT_ENCODERS for name in template.placeholder_names)


def _append_user_prompt(document: Json, head: RequestTemplate) -> Json:
    """Return `document` with the user prompt as the last line of its input text, or as a final message."""

    def append_line(text: str | Template) -> Template:
        return Template.join([text, "\n" if str(text) else "", USER_PROMPT_TEMPLATE])

    if head.text:
        return document | {"user": append_line(document["user"])}
    key = {"responses": "input", "interactions": "input", "gemini": "contents"}.get(head.request.api, "messages")
    conversation = document["body"].get(key, [])
    if isinstance(conversation, str | Template):
        conversation = append_line(conversation)
    else:
        messages = conversation if isinstance(conversation, list) else [conversation]
        conversation = [*messages, _create_user_message(head.request.api, messages)]
    return document | {"body": document["body"] | {key: conversation}}


def _create_user_message(api: str, messages: list[Any]) -> Json:
    """Return an item with the user prompt that can follow `messages`."""
    if api == "gemini":
        return {"role": "user", "parts": [{"text": USER_PROMPT_TEMPLATE}]}
    if api != "interactions":
        return {"role": "user", "content": USER_PROMPT_TEMPLATE}
    part = {"type": "text", "text": USER_PROMPT_TEMPLATE}  # `input` is a list of either steps or parts
    has_steps = any(isinstance(message, dict) and "content" in message for message in messages)
    return {"type": "user_input", "content": [part]} if has_steps else part
