"""Determine from the JSON around the targets of `survey.jumps` whether some jump applies to every respondent.

A condition that cannot be read may be false, so it leaves the following question reachable.
"""

import re
from collections.abc import Iterator, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple

from surveygate.surveys.key_conventions import find_option_container, list_options
from surveygate.surveys.mapping import iter_members

_KEY_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
# The words that introduce a jump, or state that it always applies.
_UNCONDITIONAL_WORDS = frozenset(
    str.split(
        "next go goto jump jumps skip to then target destination question page block section step field id name logic "
        "rule rules branch branches branching route routes routing flow navigate navigation action actions always else "
        "otherwise default fallback unconditional *"
    )
)
_CONDITION_WORDS = frozenset(str.split("if when unless condition conditions conditional trigger visible depends"))
_TARGET_KEY = re.compile(r"(?:(?:go|jump|skip)_?[tT]o|next|target|destination|to|then)(?:_?[qQ]uestion)?(?:_?[iI]d)?")
_SOURCE_KEY = re.compile(r"(?:from|source|after)(?:_?question)?(?:_?id)?|question(?:_?id)?", re.IGNORECASE)
_CONDITION_KEY = re.compile(r"(?:if|when|condition|answer|value|option|choice|equals|label|text)(?:s|[_A-Z]\w*)?")
_EQUALITY = re.compile(r"(?:answer|value|response) ?={1,3} ?['\"]?([^'\"]+)['\"]?")
_INEQUALITY = re.compile(r"(?<![a-z])(?:not|ne|neq|unless|except)(?![a-z])|(?:is|does)not|notequal|[!<>≠]")


class JumpContext(NamedTuple):
    fields: Set[str]  # that `survey.jumps` reads
    targets: Set[str]  # that it finds in the reply
    ids: Set[str]  # of everything to which a jump can lead, case-folded
    allows_unconditional: bool  # False if `survey.next` is set, which then has the unconditional jumps
    own_id: str = ""
    options: Sequence[str] = ()


def group_rules_by_source(document: Any, fields: Set[str]) -> dict[str | None, dict[str, list[Any]]]:
    """Return the rules that `document` lists outside its questions, by the id of their source and then by field."""
    groups: dict[str | None, dict[str, list[Any]]] = {}
    for field in fields & document.keys() if isinstance(document, dict) else ():
        for rule in document[field] if isinstance(document[field], list) else ():
            if isinstance(rule, dict) and (source_key := next(filter(_SOURCE_KEY.fullmatch, rule), None)):
                remainder = {key: value for key, value in rule.items() if key != source_key}
                groups.setdefault(str(rule[source_key]), {}).setdefault(field, []).append(remainder)
    return groups


def is_always_jumping(item: Any, rules: dict[str, list[Any]], context: JumpContext) -> bool:
    """Return whether the question or page `item` has a jump with no condition, or a jump for each of its options.

    `rules` are its entry in `group_rules_by_source`.
    """
    if not isinstance(item, dict):
        return False
    siblings = {key: value for key, value in item.items() if key not in context.fields and value not in (None, "", [])}
    if any(not _CONDITION_WORDS.isdisjoint(_split_key(key)) for key in siblings):
        return False  # a condition beside the jump, or one that may hide the question
    conditions = list(_list_conditions({key: item[key] for key in context.fields & item.keys()} | rules, (), context))
    unconditional_words = _UNCONDITIONAL_WORDS.difference(map(str.casefold, context.options))
    if context.allows_unconditional and any(map(unconditional_words.issuperset, conditions)):
        return not any(value in context.options for value in siblings.values())
    is_optional = item.get("required", item.get("isRequired")) is False or item.get("optional") is True
    return not is_optional and len(_find_covered_indices(item, conditions, context)) == len(context.options) > 0


def _list_conditions(value: Any, terms: tuple[str, ...], context: JumpContext) -> Iterator[tuple[str, ...]]:
    """Yield, for each target in `value`, `terms` and the keys and values on which its jump may depend."""
    if isinstance(value, list):
        is_positional = len(value) == len(context.options)
        for index, element in enumerate(value):
            term = context.options[index].casefold() if is_positional else "?"
            yield from _list_conditions(element, terms if isinstance(element, dict) else (*terms, term), context)
    elif isinstance(value, dict):
        path_keys = context.fields & value.keys() or list_target_keys(value)
        if path_keys:
            terms = (*terms, *_list_terms({key: child for key, child in value.items() if key not in path_keys}))
        for key in path_keys or value:  # with no path, the keys are answers
            yield from _list_conditions(
                value[key], (*terms, *(_split_key(key) if path_keys else [key.casefold()])), context
            )
    elif str(value) in context.targets:
        yield terms


def list_target_keys(value: dict[str, Any]) -> list[str]:
    """Return the keys that hold the target of a rule such as `{"if": "No", "goto": "q3"}`, or none if it is no rule."""
    keys = [key for key in value if _TARGET_KEY.fullmatch(key)]
    return keys if keys and (len(keys) == len(value) or any(map(_CONDITION_KEY.fullmatch, value))) else []


def _list_terms(condition: dict[str, Any]) -> Iterator[str]:
    for path, member in iter_members(condition):
        if _INEQUALITY.search(" ".join(_split_key(path[-1]))):
            yield "not"
        for value in member if isinstance(member, list) else [member]:
            if not isinstance(value, dict | list | None) and value != "":
                term = str(value).strip().casefold()
                yield match[1] if (match := _EQUALITY.fullmatch(term)) else term


def _find_covered_indices(item: Any, conditions: Sequence[tuple[str, ...]], context: JumpContext) -> set[int]:
    """Return the indices of the options that are sufficient to meet one of `conditions`."""
    options = list_options(context.options, find_option_container(item, context.options))
    index_by_text = {option.text.casefold(): index for index, option in enumerate(options)}
    index_by_id = {id_: index for index, option in enumerate(options) for id_ in option.ids}
    covered_indices: set[int] = set()
    for terms in conditions:
        other_terms = [term for term in terms if term not in index_by_text and term not in index_by_id]
        if not any(
            _INEQUALITY.search(term) or (term in context.ids and term != context.own_id.casefold())
            for term in other_terms
        ):
            indices = [index_by_text[term] for term in terms if term in index_by_text]
            covered_indices.update(indices or (index_by_id[term] for term in terms if term in index_by_id))
    return covered_indices


@lru_cache(maxsize=1 << 10)
def _split_key(key: str) -> tuple[str, ...]:
    return tuple(word.casefold() for word in _KEY_WORD.findall(key))
