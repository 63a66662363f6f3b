"""Infer the question kind of each type name, from the name or from evidence. An ambiguous name gets no kind."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from surveygate.scaffold.layout import format_path, iter_fields
from surveygate.surveys.survey import KINDS, LAYOUT, normalize_type_name

_SINGLE, _MULTIPLE = "single_choice", "multiple_selection"
_NAME_PATTERN_BY_KIND = {
    _SINGLE: r"single(choice|select(ion)?|answer)?|multiplechoicesingle|radio(group|buttons?)?|dropdown|select(one)?"
    r"|yesno|boolean|truefalse|buttongroup",
    _MULTIPLE: r"multi(ple)?(select(ion)?|answers?)|multiplechoicemulti|tagbox|select(all|many|multiple)|checkboxgroup",
    "rating": r"(star|rating|likert|opinion|linear)(scale|rating)?|likert\w+|stars|scale|slider|csat|ces",
    "nps": r"nps|netpromoter(score)?",
    "open_ended": r"(open|free|short|long|rich)(text|answer)|open(ended)?|text(area|input|box)?|comment|essay|url"
    r"|(single|multi)line(text)?",
    "contact_info": r"contact(info)?|email(address)?|phone(number)?|tel|address|fullname",
    "other": r"other|date(time|range)?|time|number|numeric(al|input)?|integer|rank(ing|order)?|matrix\w*|grid"
    r"|consent|cta|files?(upload)?|signature(pad)?|payment|legalterms|link",
    LAYOUT: r"welcome(screen)?|thankyou(screen)?|statement|heading|divider|html|pagebreak|section(break|header)"
    r"|nf(text|pagebreak|divider|image|code)",
}
_MULTIPLE_CHOICE_NAME, _CHECKBOX_NAME = re.compile(r"multi(ple)?choice|mcq"), re.compile(r"checkbox(es)?")
_SELECT_ALL_PHRASE = re.compile(r"all that apply|(select|choose|tick|check|pick) (all|up to)", re.IGNORECASE)
_SELECTION_COUNT = (
    rf"(?P<{_MULTIPLE}>one or more|multiple|many|several|all)|(?P<{_SINGLE}>(?:only |exactly )?one(?! or))"
)
_MULTI_SELECT_KEY = re.compile(r"(allows?|is)?multi(ple)?(select(ions?)?|answers|choices)?")
_ANSWER_KEY = re.compile(r"(correct(answer|option|choice)?|answer)(index)?")
_SCALE_MIN_KEY = re.compile(r"min(imum|value)?$|^start$")
_SCALE_MAX_KEY = re.compile(r"max(imum|value)?$|^(total|end|scale|range)$")
_CASE_CONVERSIONS: tuple[Callable[[str], str], ...] = (
    *(str.lower, str.upper, str.title, str.capitalize),
    lambda name: re.sub(r"_\w", lambda match: match[0].upper(), name),  # camelCase
)


class TrialQuestion(NamedTuple):
    item: Any  # the question's JSON object
    text: str
    options: Sequence[Any]


type QuestionsByType = Mapping[str, Sequence[TrialQuestion]]


def infer_kinds(questions_by_type: QuestionsByType, known_kinds: Mapping[str, str]) -> dict[str, str | None]:
    """Return the kind of each type name, or None. `known_kinds`, keyed by normalized name, takes precedence."""
    kinds = {
        name: known_kinds.get(normalize_type_name(name)) or _infer_kind_in_isolation(name, questions)
        for name, questions in questions_by_type.items()
    }
    normalized_kinds = {normalize_type_name(name): kind for name, kind in kinds.items()}
    has_single_type = any(kind == _SINGLE and name.startswith("single") for name, kind in normalized_kinds.items())
    has_radio_type = any(kind == _SINGLE and name.startswith("radio") for name, kind in normalized_kinds.items())
    ambiguous_choice_count = sum(
        not kind and bool(re.search(r"multi|mcq|check|choice", name)) for name, kind in normalized_kinds.items()
    )
    for name in [name for name, kind in kinds.items() if not kind]:
        if _CHECKBOX_NAME.fullmatch(normalize_type_name(name)):
            has_several_options = any(len(question.options) > 1 for question in questions_by_type[name])
            if (has_single_type or has_radio_type) and has_several_options:
                kinds[name] = _MULTIPLE
        elif _MULTIPLE_CHOICE_NAME.fullmatch(normalize_type_name(name)) and ambiguous_choice_count == 1:
            # By elimination, it is whichever of the two choice kinds has no type name yet.
            if has_single_type and _MULTIPLE not in normalized_kinds.values():
                kinds[name] = _MULTIPLE
            elif _MULTIPLE in normalized_kinds.values() and _SINGLE not in normalized_kinds.values():
                kinds[name] = _SINGLE
    return kinds


def find_described_kinds(type_names: Iterable[str], request_text: str) -> dict[str, str]:
    """Return, by normalized name, the kinds that `request_text` describes, as in "checkbox (select several)"."""
    kinds = {}
    for name in type_names:
        pattern = rf"(?<!\w){re.escape(name)}['\"`]? ?[(:-] ?(?:select|pick|choose) (?:{_SELECTION_COUNT})\b"
        described_kinds = {match.lastgroup for match in re.finditer(pattern, request_text, re.IGNORECASE)}
        if len(described_kinds) == 1:
            kinds[normalize_type_name(name)] = str(described_kinds.pop())
    return kinds


def list_kind_spellings(type_names: Collection[str]) -> dict[str, list[str]]:
    """Return the application's spelling of each kind, if `type_names` spell some kinds in one naming convention.

    A trial shows only some of the types, and the parser reports each unlisted spelling as a `type_spelling` fault.
    """
    kind_by_name = {name: kind for name in type_names if (kind := get_spelled_kind(name))}
    for convert_case, separator in product(_CASE_CONVERSIONS, ("_", "", "-", " ")):
        spellings = {kind: convert_case(kind).replace("_", separator) for kind in KINDS}
        if all(name in (spellings[kind], "NPS") for name, kind in kind_by_name.items()):
            acronyms = ["NPS"] if spellings["nps"] == "Nps" else []
            return {kind: [name, *(acronyms if kind == "nps" else ())] for kind, name in spellings.items()}
    return {}


def get_spelled_kind(type_name: str) -> str | None:
    """Return the kind whose own name `type_name` is, in any spelling."""
    return next((kind for kind in KINDS if normalize_type_name(kind) == normalize_type_name(type_name)), None)


def refine_type_expression(
    type_expression: str, questions_by_type: QuestionsByType, kinds: Mapping[str, str | None]
) -> str:
    """Return `type_expression`, preceded by a case for each type whose kind also depends on another field."""
    operand = f"({type_expression})" if " " in type_expression else type_expression
    cases = [
        f"({operand} == '{name}' && {override})"
        for name, questions in questions_by_type.items()
        if re.fullmatch(r"(?!\d+$)[\w -]+", name)
        for override in _iter_kind_overrides(kinds[name], questions)
    ]
    return " || ".join([*cases, type_expression])


def infer_kind_from_name(type_name: object) -> str | None:
    name = normalize_type_name(type_name)
    return next((kind for kind, pattern in _NAME_PATTERN_BY_KIND.items() if re.fullmatch(pattern, name)), None)


def _infer_kind_in_isolation(type_name: str, questions: Sequence[TrialQuestion]) -> str | None:
    if (kind := infer_kind_from_name(type_name)) or not questions:
        return kind
    if _CHECKBOX_NAME.fullmatch(normalize_type_name(type_name)) and not any(question.options for question in questions):
        return "other"
    if _find_multi_select_flag(questions):  # refine_type_expression overrides the kind where the flag is set
        return _SINGLE
    if all(map(_has_one_correct_option, questions)):
        return _SINGLE
    is_select_all = all(question.options and _SELECT_ALL_PHRASE.search(question.text) for question in questions)
    return _MULTIPLE if is_select_all else None


def _has_one_correct_option(question: TrialQuestion) -> bool:
    """Return whether `question` has an answer key that is one option's text, letter or index."""
    return len(question.options) > 1 and any(
        _ANSWER_KEY.fullmatch(normalize_type_name(key)) and (value in question.options or len(str(value)) == 1)
        for key, value in question.item.items()
    )


def _iter_kind_overrides(kind: str | None, questions: Sequence[TrialQuestion]) -> Iterator[str]:
    """Yield JMESPath expressions of the form `condition && 'other kind'`."""
    if kind == _SINGLE and (flag := _find_multi_select_flag(questions)):
        yield f"{flag} && '{_MULTIPLE}'"
    if kind == "open_ended" and any("inputType" in question.item for question in questions):
        yield "(inputType == 'email' || inputType == 'tel') && 'contact_info'"
    if kind == "rating":
        integer_paths = {
            path for question in questions for path, value in iter_fields(question.item) if type(value) is int
        }
        min_path, max_path = (
            min((path for path in integer_paths if pattern.search(normalize_type_name(path[-1]))), default=None)
            for pattern in (_SCALE_MIN_KEY, _SCALE_MAX_KEY)
        )
        if min_path and max_path:
            yield f"{format_path(min_path)} == `0` && {format_path(max_path)} == `10` && 'nps'"
        elif max_path:  # a maximum of 10 may be a scale from 1, so the question text must also indicate NPS
            texts = [question.text for question in questions if dict(iter_fields(question.item)).get(max_path) == 10]
            if texts and all("recommend" in text for text in texts):
                yield f"{format_path(max_path)} == `10` && 'nps'"


def _find_multi_select_flag(questions: Sequence[TrialQuestion]) -> str | None:
    """Return the expression for a boolean field such as `allowMultiple` in a question with options."""
    for question in questions:
        for path, value in iter_fields(question.item):
            if (
                question.options
                and isinstance(value, bool)
                and _MULTI_SELECT_KEY.fullmatch(normalize_type_name(path[-1]))
            ):
                return format_path(path)
    return None
