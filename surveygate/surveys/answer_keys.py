"""Read a quiz's answer key with `survey.answer`, and find the keys that identify no option.

One key can be ambiguous: "2" is a text, an index from 0 or an index from 1. So a quiz is read under the convention
that resolves most of its keys, and every convention that ties with it is kept in `Survey.key_readings`.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from surveygate.support.text import truncate_text
from surveygate.surveys.expressions import compile_expression, list_expression_keys, try_search
from surveygate.surveys.key_conventions import (
    CONVENTIONS,
    INDEX_CONVENTIONS,
    Indices,
    find_option_container,
    is_untranslatable,
    list_options,
    resolve_key,
)
from surveygate.surveys.mapping import convert_to_text, iter_members
from surveygate.surveys.settings import SurveyMapping
from surveygate.surveys.survey import CHOICE_KINDS, NO_KEY, FaultInstance, Question, Survey, normalize_type_name

_ANSWER_FIELD = re.compile(
    r"(?:(?:is)?(?:correct|right|true)|(?:correct|right|true)?(?:answer|solution)s?|(?:correct|right)(?:option|choice)s?"
    r"|isanswer)(?:key|index|indices|indexes|idx|ids?|letter|text|value|number)?"
)
_FLAG_VALUES = {"true": True, "1": True, "false": False, "0": False}
_NUMBER = re.compile(r"-?[\d.,]+")
_MAX_KEY_CHARACTERS = 80
_MAX_NO_KEY_COUNT = 2  # for each survey; more would dilute the positions in a product that also writes plain surveys


class _Key(NamedTuple):
    """The answer key of one choice question."""

    value: Any  # None if the question has none
    indices_by_convention: Mapping[str, Indices]  # empty if the key is invalid


class AnswerKeyReader:
    def __init__(self, mapping: SurveyMapping, proposed: SurveyMapping | None = None) -> None:
        """`proposed` is the head's mapping, whose `answer` serves only a quiz in which that of `mapping` finds none."""
        own_mapping = mapping if mapping.answer or not proposed else proposed
        self._expression = own_mapping.answer
        self._fallback = proposed.answer if proposed and proposed.answer != self._expression else ""
        self._new_fields = own_mapping.list_new_fields(self._fallback)
        self._fields = {*self._new_fields, *list_expression_keys(self._expression)}
        self._find_key = compile_expression(self._expression)
        self._find_fallback_key = compile_expression(self._fallback or self._expression)

    def add_answer_keys(self, survey: Survey, items: Sequence[Any]) -> Survey:
        """Return `survey` with its keys and their faults. `items` are the JSON values of its questions."""
        indices = [index for index, question in enumerate(survey.questions) if question.kind in CHOICE_KINDS]
        values = [_drop_empty_key(try_search(self._find_key, items[index])) for index in indices]
        if self._new_fields and values.count(None) == len(values):
            values = [_drop_empty_key(self._read_fallback_key(items[index])) for index in indices]
        keys = {
            index: self._read_key(value, survey.questions[index], items[index])
            for index, value in zip(indices, values, strict=True)
        }
        if self._misses_keys(keys, survey, items):
            return survey._replace(unmapped_parts=(*survey.unmapped_parts, "answer"))
        return _apply_keys(survey, keys)

    def _read_fallback_key(self, item: Any) -> Any:
        """Return the raw value of a field that only the head names, so that its expression cannot invent a key."""
        values = [value for path, value in iter_members(item) if path[-1] in self._new_fields]
        if len(values) == 1 and not isinstance(values[0], bool | dict):
            return values[0]
        return try_search(self._find_fallback_key, item) if values else None

    def _read_key(self, value: Any, question: Question, item: Any) -> _Key:
        if value is None:
            return _Key(None, {})
        container = find_option_container(item, question.options)
        if (flags := self._read_flags(value, container, question)) is not None:
            indices = tuple(index for index, flag in enumerate(flags) if flag)
            return _Key(flags, dict.fromkeys(CONVENTIONS, indices) if indices else {})
        options = list_options(question.options, container)
        indices_by_convention = resolve_key(value, options)
        if not indices_by_convention and (
            not options or is_untranslatable(value, options) or (container is None and self._is_option_id(value, item))
        ):
            indices_by_convention = dict.fromkeys(CONVENTIONS, ())
        return _Key(value, indices_by_convention)

    def _is_option_id(self, value: Any, item: Any) -> bool:
        """Return whether objects in `item` hold `value`. It serves where the mapping adds or drops options."""
        members = [member for path, member in iter_members(item) if len(path) > 1 and path[-1] not in self._fields]
        return all(part in members for part in (value if isinstance(value, list) else [value]))

    def _read_flags(self, value: Any, container: Any, question: Question) -> list[bool] | None:
        """Return whether each option is correct, or None unless `value` is a list of flags."""
        if not isinstance(value, list) or None in (flags := list(map(_parse_flag, value))):
            return None
        members = list(container.values()) if isinstance(container, dict) else container or ()
        # A projection drops the options that omit a false flag, so the flags are read from the options themselves.
        for field in self._fields:
            member_values = [member.get(field) if isinstance(member, dict) else None for member in members]
            if [member_value for member_value in member_values if member_value is not None] == value:
                is_text = tuple(map(convert_to_text, member_values)) == question.options
                if not is_text:
                    return [bool(_parse_flag(member_value)) for member_value in member_values]
        is_index_list = len(value) == 2 and question.kind == "multiple_selection" and type(value[0]) is not bool
        return list(map(bool, flags)) if len(value) == len(question.options) and not is_index_list else None

    def _misses_keys(self, keys: Mapping[int, _Key], survey: Survey, items: Sequence[Any]) -> bool:
        """Return whether a question for which the mapping finds no key has one in a field that it does not read."""
        unkeyed_indices = [index for index, key in keys.items() if key.value is None]
        paths = list_answer_paths([(items[index], survey.questions[index].options) for index in unkeyed_indices])
        return any(not self._fields.issuperset(path) or len(unkeyed_indices) == len(keys) for path in paths)


def list_answer_paths(questions: Sequence[tuple[Any, Sequence[str]]]) -> list[tuple[str, ...]]:
    """Return the paths of the fields that hold answer keys, commonest first, for these items and their options.

    Such a field has a usual name, or else holds the text of an option in each of several questions.
    """
    named_paths, matching_paths = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for item, options in questions:
        container = find_option_container(item, options)
        for path, value in iter_members(item):
            is_nested = isinstance(value, dict) or (isinstance(value, list) and dict in map(type, value))
            if value is container or is_nested or _drop_empty_key(value) is None:
                continue
            is_in_option = container is not None and any(
                isinstance(member, dict) and path[-1] in member
                for member in (container.values() if isinstance(container, dict) else container)
            )
            if _ANSWER_FIELD.fullmatch(normalize_type_name(path[-1])):
                named_paths[path] += not is_in_option or _parse_flag(value) is True
            elif len(path) == 1 and value in options and not re.search("default|value|select", path[0], re.IGNORECASE):
                matching_paths[path] += 1
    paths = [path for path, _ in (+named_paths).most_common()]
    return paths or [path for path, count in matching_paths.items() if count == len(questions) > 2]


def _apply_keys(survey: Survey, keys: Mapping[int, _Key]) -> Survey:
    counts = Counter(name for key in keys.values() for name in key.indices_by_convention)
    conventions = [name for name in CONVENTIONS if counts[name] == max(counts.values(), default=0)]
    readings = {
        name: {index: _select_indices(key, name, survey.questions[index]) for index, key in keys.items()}
        for name in conventions
    }
    # Where most questions have no key, the survey is no quiz, or has lost its keys: the feature tells which.
    unkeyed_count = sum(key.value is None for key in keys.values())
    is_quiz = 2 * unkeyed_count <= len(keys)
    no_keys = () if is_quiz else (NO_KEY,) * min(unkeyed_count, _MAX_NO_KEY_COUNT)
    questions = tuple(
        question._replace(correct_indices=readings[conventions[0]][index] or ())
        if index in keys and keys[index].value is not None
        else question
        for index, question in enumerate(survey.questions)
    )
    tested_keys = {index: key for index, key in keys.items() if is_quiz or key.value is not None}
    return survey._replace(
        questions=questions,
        faults=(*survey.faults, *_find_key_faults(survey, tested_keys, list(readings.values()))),
        key_readings=tuple(
            (name, (*(position for indices in reading.values() for position in indices or ()), *no_keys))
            for name, reading in readings.items()
        ),
    )


def _select_indices(key: _Key, convention: str, question: Question) -> Indices | None:
    """Return the indices under the quiz's `convention`, or else under another that it does not contradict."""
    if convention in key.indices_by_convention:
        return key.indices_by_convention[convention]
    # Among numeric options, a number that matches no text is a wrong answer, not an index.
    allows_index = convention not in INDEX_CONVENTIONS and not all(map(_NUMBER.fullmatch, question.options))
    names = (name for name in CONVENTIONS if allows_index or name not in INDEX_CONVENTIONS)
    return next((key.indices_by_convention[name] for name in names if name in key.indices_by_convention), None)


def _find_key_faults(
    survey: Survey, keys: Mapping[int, _Key], readings: Sequence[Mapping[int, Indices | None]]
) -> Iterator[FaultInstance]:
    """A key is invalid only if it is so in all `readings`."""
    ambiguous_indices = []
    for index, key in keys.items():
        question, results = survey.questions[index], [reading[index] for reading in readings]
        counts = [len(indices) for indices in results if indices is not None]
        if not counts:
            yield FaultInstance("invalid_answer_key", index, _describe_invalid_key(key.value, question))
        elif question.kind == "single_choice" and min(counts) > 1:
            yield FaultInstance("invalid_answer_key", index, f"a pick-one question has {min(counts)} correct options")
        elif None in results:
            ambiguous_indices.append(index)
    if all(any(reading[index] is None for index in ambiguous_indices) for reading in readings):
        values = " and ".join(dict.fromkeys(_format_key(keys[index].value) for index in ambiguous_indices))
        yield FaultInstance("invalid_answer_key", None, f"the keys {values} cannot all name options")


def _describe_invalid_key(value: Any, question: Question) -> str:
    if value is None or (isinstance(value, list) and all(flag is False for flag in value)):
        return "no option is marked as correct"
    return f"the key {_format_key(value)} names none of the {len(question.options)} options"


def _format_key(value: Any) -> str:
    text = f"“{value}”" if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return truncate_text(text, _MAX_KEY_CHARACTERS)


def _parse_flag(value: Any) -> bool | None:
    return _FLAG_VALUES.get(str(value).lower())


def _drop_empty_key(value: Any) -> Any:
    return None if value in ("", [], {}) else value
