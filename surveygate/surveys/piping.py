"""Find the names by which a text can pipe in an answer or a variable, as in "Why did you choose {dish}?"."""

from collections.abc import Iterator, Sequence
from typing import Any

from surveygate.surveys.survey import Survey

NAME_KEYS = frozenset(
    {"id", "name", "key", "ref", "variable", "code", "slug", "qid", "valueName"}
    | {
        key
        for prefix in ("question", "field", "variable")
        for suffix in ("id", "name", "key")
        for key in (f"{prefix}_{suffix}", prefix + suffix.title())
    }
)
_DECLARATION_KEYS = frozenset({"variables", "placeholders", "calculatedValues", "hiddenFields", "hidden_fields"})
_REFERENCE_CHARACTERS = "{[<$%@"


def add_reference_names(survey: Survey, document: Any, items: Sequence[Any], ids: Sequence[str | None] = ()) -> Survey:
    """Return `survey` with `Question.names` and `variable_names`, or unchanged if no text could contain a reference.

    `items` are the JSON values of the questions, and `ids` their values of `survey.id`, if it is set.
    """
    has_names = isinstance(items[0], dict) and not NAME_KEYS.isdisjoint(items[0])
    if not (ids or has_names or (isinstance(document, dict) and not _DECLARATION_KEYS.isdisjoint(document))):
        return survey
    text = "".join(survey.list_texts())
    if not any(character in text for character in _REFERENCE_CHARACTERS):
        return survey
    questions = (
        question._replace(names=_list_names(item, id_))
        for question, item, id_ in zip(survey.questions, items, ids or [None] * len(items), strict=True)
    )
    return survey._replace(questions=tuple(questions), variable_names=tuple(_find_variable_names(document)))


def _find_variable_names(value: Any, is_declaration: bool = False) -> Iterator[str]:
    """Yield the names that `value` declares under one of `_DECLARATION_KEYS`, at any depth."""
    if isinstance(value, str) and is_declaration:
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from _find_variable_names(element, is_declaration)
    elif isinstance(value, dict):
        for key, child in value.items():
            is_name = is_declaration and (key in NAME_KEYS or key in ("placeholder", "fieldIds"))
            yield from _find_variable_names(child, is_name or key in _DECLARATION_KEYS)


def _list_names(item: Any, id_: str | None) -> tuple[str, ...]:
    values = [value for key, value in item.items() if key in NAME_KEYS] if isinstance(item, dict) else []
    return tuple(dict.fromkeys(str(value) for value in (id_, *values) if type(value) in (str, int) and value != ""))
