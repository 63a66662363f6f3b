"""Apply a `[survey]` mapping to decoded JSON, and detect questions and options that the mapping misses.

Detection is needed because a JMESPath projection silently drops every item that lacks its key.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from surveygate.surveys.expressions import (
    compile_expression,
    has_comparison_filter,
    list_expression_keys,
    remove_filters,
    try_search,
)
from surveygate.surveys.settings import SurveyMapping
from surveygate.surveys.survey import CHOICE_KINDS, KINDS, LAYOUT, UNSUPPORTED, normalize_type_name

_OPTIONS_KEY = re.compile(r"(?:options|choices|answers|alternatives|ratevalues)(?:_?list)?$", re.IGNORECASE)
_METADATA_KEY = re.compile(r"tag|valid|logic|rule|condition|title|descr|keyword|(?<!in)correct|accept", re.IGNORECASE)
_OPTION_PREFIX = re.compile(r"option|choice|answer|alternative|distractor|^(?:opt|ans)_?#", re.IGNORECASE)
_KEY_ENUMERATOR = re.compile(
    r"\d+|(?<![^\W_])(?i:[a-z]|one|two|three|four|five|six)(?![^\W_])|(?<=[a-z])[A-Z](?![a-z])"
)
_CONTAINER_TYPES = frozenset({dict, list})
_FREE_TEXT_KINDS = ("open_ended", "contact_info")


class RawQuestion(NamedTuple):
    """The values that a mapping finds in the JSON value `item`, before validation."""

    item: Any
    text: Any
    kind: str
    type_name: Any
    options: Any


class CompiledMapping:
    def __init__(self, mapping: SurveyMapping) -> None:
        self.find_title = compile_expression(mapping.title)
        self.find_items = compile_expression(mapping.questions)
        self.find_text = compile_expression(mapping.text)
        self.find_type = compile_expression(mapping.type)
        self.find_options = compile_expression(mapping.options)
        self.resolve_kind = cache(partial(_resolve_kind, mapping))
        self.is_exact_type_name = cache(partial(_is_exact_type_name, mapping))
        self._find_unfiltered_items = compile_expression(remove_filters(mapping.questions))
        self._find_unfiltered_options = compile_expression(remove_filters(mapping.options))
        self._filters_items = has_comparison_filter(mapping.questions)
        self._filters_options = has_comparison_filter(mapping.options)
        self._option_keys = frozenset(list_expression_keys(mapping.options))
        self._title_has_keys = bool(list_expression_keys(mapping.title))
        self._title_is_in_array = mapping.title.startswith("[")
        self._has_default_type = try_search(self.find_type, {}) is not None
        self._type_depends_on_options = not self._option_keys.isdisjoint(list_expression_keys(mapping.type))

    def can_find_title(self, document: Any) -> bool:
        """Return whether the title expression could match a document of this JSON type."""
        return self._title_has_keys and (isinstance(document, dict) or self._title_is_in_array)

    def extract_questions(self, document: Any) -> list[RawQuestion]:
        return self._read_questions(self.find_items(document))

    def find_unmapped_parts(self, document: Any, questions: list[RawQuestion]) -> tuple[str, ...]:
        """Return "questions", "options", both or neither: the parts of which `document` has more than `questions`."""
        parts = ("questions",) if self._has_unmapped_questions(document, questions) else ()
        check_all_keys = not any(question.options for question in questions)
        for item, _, kind, _, options in questions:
            if self._has_unmapped_options(item, kind, options, check_all_keys):
                return (*parts, "options")
        return parts

    def _read_questions(self, items: Any) -> list[RawQuestion]:
        return [question for question in map(self._read_question, ensure_list(items)) if question.kind != LAYOUT]

    def _read_question(self, item: Any) -> RawQuestion:
        type_name = convert_to_text(self.find_type(item))
        kind = self.resolve_kind(type_name) if isinstance(type_name, str) else UNSUPPORTED
        text, options = convert_to_text(self.find_text(item)), _convert_options(self.find_options(item))
        return RawQuestion(item, text, kind, type_name, options)

    def _has_unmapped_options(self, item: Any, kind: str, options: Any, check_all_keys: bool = False) -> bool:
        if kind in _FREE_TEXT_KINDS and check_all_keys and self._has_default_type:
            # The kind may come from the mapping instead of the reply, so it does not show that there are no options.
            kind, check_all_keys = CHOICE_KINDS[0], self._type_depends_on_options
        if kind in _FREE_TEXT_KINDS or not isinstance(item, dict):
            return False
        option_count = len(options or ())
        if self._filters_options:  # what a filter excludes deliberately counts as mapped
            option_count = max(option_count, len(ensure_list(try_search(self._find_unfiltered_options, item))))
        return self._has_more_options(item, kind, option_count, check_all_keys)

    def _has_more_options(self, item: dict[str, Any], kind: str, option_count: int, check_all_keys: bool) -> bool:
        """Return whether `item` has more than `option_count` options, at any depth.

        With `check_all_keys`, a list under any key counts if `item` is a choice question and `option_count` is 0.
        """
        lacks_options = not option_count and kind in CHOICE_KINDS
        for pattern, keys in _group_enumerated_keys(tuple(item)):
            is_candidate = _OPTION_PREFIX.search(pattern) or (lacks_options and (check_all_keys or pattern == "#"))
            if is_candidate and _count_values(item, keys) > max(option_count, 1):
                return True
        for key, value in item.items():
            if type(value) is str and not lacks_options:
                continue
            if isinstance(value, list):
                if len(value) > option_count and len(value) - value.count(None) > option_count:
                    is_candidate = lacks_options and check_all_keys and len(value) > 1 and not _METADATA_KEY.search(key)
                    if is_candidate or key in self._option_keys or _is_options_key(key):
                        return True
            elif isinstance(value, dict):
                # An object is either options, such as {"A": "Yes"}, or settings, such as {"max": 5}.
                is_options = _is_options_key(key) and (lacks_options or _group_enumerated_keys(tuple(value)))
                if is_options and _count_values(value, value) > option_count:
                    return True
                if self._has_more_options(value, kind, option_count, check_all_keys):
                    return True
            elif lacks_options and is_text(value) and _is_options_key(key):
                return True
        return False

    def _has_unmapped_questions(self, document: Any, questions: list[RawQuestion]) -> bool:
        """Return whether `document` has a question with a text that is not in `questions`."""
        mapped_ids = {id(question.item) for question in questions}
        if self._filters_items:  # what a filter excludes deliberately counts as mapped
            mapped_ids.update(map(id, ensure_list(try_search(self._find_unfiltered_items, document))))
        unmapped_texts: set[str] = set()

        def collect_texts(value: Any) -> bool:
            """Return whether `value` is or contains a question. A container of questions is not itself one."""
            has_question = is_mapped = id(value) in mapped_ids
            for key, child in value.items() if isinstance(value, dict) else enumerate(value):
                if type(child) in _CONTAINER_TYPES and not (
                    is_mapped and (key in self._option_keys or _is_options_key(str(key)))
                ):
                    has_question |= collect_texts(child)
            if not has_question and (text := self._find_question_text(value)):
                unmapped_texts.add(text)
                return True
            return has_question

        collect_texts(document)
        return bool(unmapped_texts) and not unmapped_texts <= {question.text for question in questions}

    def _find_question_text(self, value: Any) -> str | None:
        """Return the text of `value` if it would parse as a question of a known kind."""
        if try_search(self.find_type, value) is None or not (question := try_search(self._read_question, value)):
            return None
        is_question = question.kind not in (UNSUPPORTED, LAYOUT) and (question.options or not self._has_default_type)
        return question.text if is_question and is_text(question.text) else None


class MergedMapping(CompiledMapping):
    """The base mapping, with the head mapping as a fallback, so that both sides are parsed alike.

    The head mapping comes from the change under test, so it can add questions and options but never hide them.
    """

    def __init__(self, base_mapping: SurveyMapping, head_mapping: SurveyMapping) -> None:
        super().__init__(base_mapping)
        base = CompiledMapping(base_mapping)
        self._head = head = CompiledMapping(head_mapping)
        self._type_searches = base.find_type, head.find_type
        self.find_title = lambda document: _find_first_text(
            try_search(base.find_title, document), try_search(head.find_title, document)
        )
        self.find_type = lambda item: _find_first_text(
            try_search(base.find_type, item), try_search(head.find_type, item)
        )
        self.is_exact_type_name = cache(lambda name: base.is_exact_type_name(name) or head.is_exact_type_name(name))
        self._option_keys |= head._option_keys
        self._has_default_type |= head._has_default_type
        type_keys = list_expression_keys(head_mapping.type)
        self._head_text_keys = [key for key in list_expression_keys(head_mapping.text) if key not in type_keys]

    def extract_questions(self, document: Any) -> list[RawQuestion]:
        base_questions = self._read_questions(try_search(self.find_items, document))
        is_base_valid = _are_valid_questions(base_questions)
        if is_base_valid and not self._has_unmapped_questions(document, base_questions):
            return base_questions
        head_questions = self._read_questions(self._find_head_items(document))
        if not is_base_valid:
            return head_questions or base_questions
        head_finds_more = _are_valid_questions(head_questions) and len(head_questions) > len(base_questions)
        return head_questions if head_finds_more else base_questions

    def _find_head_items(self, document: Any) -> list[Any]:
        """Return the items of the head mapping, plus any item with text that its filters exclude."""
        filtered_items = ensure_list(try_search(self._head.find_items, document))
        filtered_ids = set(map(id, filtered_items))
        # Deduplicate by identity: without their filters, two branches of an expression may return the same item.
        items_by_id = {id(item): item for item in ensure_list(try_search(self._head._find_unfiltered_items, document))}
        restored_items = [item for item in items_by_id.values() if id(item) in filtered_ids or self._read_text(item)]
        return max(filtered_items, restored_items, key=len)

    def _read_question(self, item: Any) -> RawQuestion:
        text = self._read_text(item)
        base_name, head_name = (convert_to_text(try_search(search, item)) for search in self._type_searches)
        # A name that occurs nowhere in the item is a literal in the head expression.
        is_literal = head_name != base_name and repr(head_name) not in str(item)
        candidates = [base_name] if is_literal and isinstance(base_name, str) else [base_name, head_name]
        names = [name for name in candidates if isinstance(name, str)]
        resolutions = ((name, mapping.resolve_kind(name)) for name in names for mapping in (self, self._head))
        fallback = next(iter(names), None), UNSUPPORTED
        name, kind = next(((name, kind) for name, kind in resolutions if kind != UNSUPPORTED), fallback)
        if kind == LAYOUT and text and (self.resolve_kind(name) != LAYOUT or (is_literal and name != base_name)):
            kind = UNSUPPORTED  # only the base mapping may exclude an item that has text
        return RawQuestion(item, text, kind, name, self._read_options(item, kind))

    def _read_text(self, item: Any) -> str | None:
        # The raw keys are the last fallback, because the head expression may blank a text conditionally.
        raw_values = [item.get(key) for key in self._head_text_keys] if isinstance(item, dict) else []
        return _find_first_text(try_search(self.find_text, item), try_search(self._head.find_text, item), *raw_values)

    def _read_options(self, item: Any, kind: str) -> Any:
        base_options = _convert_options(try_search(self.find_options, item))
        base_count = len(base_options) if _is_string_list(base_options) else 0
        if base_count and not self._has_unmapped_options(item, kind, base_options):
            return base_options
        filtered_options = _convert_options(try_search(self._head.find_options, item))
        unfiltered_values = ensure_list(_convert_options(try_search(self._head._find_unfiltered_options, item)))
        unfiltered_options = [value for value in unfiltered_values if isinstance(value, str)]
        head_options = max(ensure_list(filtered_options), unfiltered_options, key=len)
        return head_options if len(head_options) > base_count else base_options or filtered_options


def convert_to_text(value: Any) -> Any:
    """Return a number, a boolean or rich text (a list of strings) as a string, and any other value unchanged."""
    if type(value) is str:
        return value
    if isinstance(value, int | float):
        return str(value).lower()
    if _is_string_list(value):
        return " ".join(part.strip() for part in value)
    return value


def is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def ensure_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def iter_members(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the key path and value of each object member in `value`, at any depth. A list adds nothing to a path."""
    for element in ensure_list(value):
        if type(element) in _CONTAINER_TYPES:
            yield from iter_members(element, path)
    for key, member in value.items() if isinstance(value, dict) else ():
        yield (member_path := (*path, str(key))), member
        if type(member) in _CONTAINER_TYPES:
            yield from iter_members(member, member_path)


def _convert_options(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return [option if type(option) is str else convert_to_text(option) for option in value]


def _find_first_text(*values: Any) -> str | None:
    return next(filter(is_text, (convert_to_text(value) for value in values if value is not False)), None)


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(element, str) for element in value)


def _count_values(item: dict[str, Any], keys: Iterable[str]) -> int:
    return sum(item[key] not in (None, "") for key in keys)


@lru_cache(maxsize=1024)
def _group_enumerated_keys(keys: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    """Return each group of keys that differ only in a letter or number, with its pattern, such as "option_#"."""
    groups = defaultdict(list)
    for key in keys:
        groups[_KEY_ENUMERATOR.sub("#", str(key))].append(key)
    return [(name, group) for name, group in groups.items() if len(group) > 1 and not _METADATA_KEY.search(name)]


def _are_valid_questions(questions: list[RawQuestion]) -> bool:
    return bool(questions) and all(
        text and type_name is not None and (options is None or _is_string_list(options))
        for _, text, _, type_name, options in questions
    )


@lru_cache(maxsize=1024)
def _is_options_key(key: str) -> bool:
    return bool(_OPTIONS_KEY.search(key)) and not _METADATA_KEY.search(key)


def _is_exact_type_name(mapping: SurveyMapping, type_name: str) -> bool:
    """Return whether `type_name` matches a kind or a `[survey.types]` entry without normalization."""
    patterns = (convert_to_text(pattern) for patterns in mapping.types.values() for pattern in patterns)
    return type_name in KINDS or any(type_name == pattern or fnmatchcase(type_name, pattern) for pattern in patterns)


def _resolve_kind(mapping: SurveyMapping, type_name: str) -> str:
    """Return the kind of `type_name`. A kind's own name takes precedence, then an exact entry, then a wildcard."""
    name = normalize_type_name(type_name)
    for kind in KINDS:
        if name == normalize_type_name(kind):
            return kind
    entries = [(normalize_type_name(pattern), kind) for kind, patterns in mapping.types.items() for pattern in patterns]
    exact_matches = (kind for pattern, kind in entries if pattern == name)
    wildcard_matches = (kind for pattern, kind in entries if fnmatchcase(name, pattern))
    return next(exact_matches, None) or next(wildcard_matches, UNSUPPORTED)
