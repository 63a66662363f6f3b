"""Infer `answer`, `id`, `jumps` and `next` of a `SurveyMapping` from JSON replies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from surveygate.scaffold.layout import format_path
from surveygate.surveys.answer_keys import list_answer_paths
from surveygate.surveys.expressions import compile_expression, list_expression_keys
from surveygate.surveys.logic import index_locations, list_jump_paths, list_nodes, list_targets
from surveygate.surveys.mapping import CompiledMapping, RawQuestion
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.piping import NAME_KEYS
from surveygate.surveys.settings import SurveyMapping
from surveygate.surveys.survey import CHOICE_KINDS, Survey

type _Replies = Sequence[tuple[Any, Sequence[RawQuestion]]]  # each document with its questions

_MAX_INVALID_KEY_FRACTION = 0.3  # above this, the field is something other than an answer key
_NEXT_EXPRESSION = re.compile(r"(?:default_?)?next\w*", re.IGNORECASE)


def add_optional_keys(mapping: SurveyMapping, documents: Sequence[Any]) -> SurveyMapping:
    """Return `mapping` with each optional key that reads all of its part of `documents`."""
    surveys = zip(documents, map(SurveyParser(mapping).parse_reply, documents), strict=True)
    extract_questions = CompiledMapping(mapping).extract_questions
    replies = [
        (document, extract_questions(document))
        for document, survey in surveys
        if isinstance(survey, Survey) and not survey.unmapped_parts
    ]
    for propose_mappings in (_propose_answers, _propose_logic):
        candidates = (
            candidate for candidate in propose_mappings(mapping, replies) if _fits_replies(candidate, replies)
        )
        mapping = next(candidates, mapping)
    return mapping


def _fits_replies(mapping: SurveyMapping, replies: _Replies) -> bool:
    parser = SurveyParser(mapping)
    surveys = [survey for document, _ in replies if isinstance(survey := parser.parse_reply(document), Survey)]
    key_count = sum(question.correct_indices is not None for survey in surveys for question in survey.questions)
    fault_count = sum(fault.fault == "invalid_answer_key" for survey in surveys for fault in survey.faults)
    return fault_count <= _MAX_INVALID_KEY_FRACTION * key_count and not any(item.unmapped_parts for item in surveys)


def _propose_answers(mapping: SurveyMapping, replies: _Replies) -> Iterator[SurveyMapping]:
    """Yield a mapping for each field that holds keys, and then one for all of them."""
    questions = [question for _, questions in replies for question in questions if question.kind in CHOICE_KINDS]
    items = [question.item for question in questions]
    paths = list_answer_paths([(question.item, question.options or ()) for question in questions])
    expressions = [_format_member_path(items, path).removesuffix("[]") for path in paths]
    yield from (replace(mapping, answer=expression) for expression in expressions)
    if len(expressions) > 1:
        yield replace(mapping, answer=" || ".join(expressions))


def _propose_logic(mapping: SurveyMapping, replies: _Replies) -> Iterator[SurveyMapping]:
    """Yield a mapping for each id field that the target of some jump matches."""
    question_fields, option_fields = (set(list_expression_keys(part)) for part in (mapping.questions, mapping.options))
    items = [question.item for _, questions in replies for question in questions if isinstance(question.item, dict)]
    for id_field in dict.fromkeys(key for item in items for key in item if key in NAME_KEYS):
        find_id, owners_by_path = compile_expression(id_field), dict[tuple[str, ...], list[Any]]()
        for document, questions in replies:
            nodes = list_nodes(document, [question.item for question in questions])
            ids = [next(iter(list_targets(find_id(node.value))), None) for node in nodes]
            names = index_locations(nodes, ids).keys()
            for node in (node for node in nodes if node.question_indices):
                for path in list_jump_paths(node.value, names):
                    if node.is_question or question_fields.isdisjoint(path):
                        owners_by_path.setdefault(path, []).append(node.value)
        if not owners_by_path:
            continue
        expressions = {path: _format_member_path(owners, path) for path, owners in owners_by_path.items()}
        # Only a question's own `next`, or else a target on each option, is known to hold without a condition.
        defaults = [expression for expression in expressions.values() if _NEXT_EXPRESSION.fullmatch(expression)]
        defaults += [expressions[path] for path in expressions if len(path) > 1 and option_fields.issuperset(path[:-1])]
        jumps = [expression for expression in expressions.values() if expression not in defaults[:1]]
        yield replace(
            mapping,
            id=id_field,
            jumps=f"[{', '.join(jumps)}]" if len(jumps) > 1 else "".join(jumps),
            next="".join(defaults[:1]),
        )


def _format_member_path(values: Sequence[Any], path: tuple[str, ...]) -> str:
    """Return the JMESPath expression of `path`, with a projection wherever one of `values` has a list."""
    segments = []
    for key in path:
        values = [value[key] for value in values if isinstance(value, dict) and key in value]
        segments += [key, "[]"] if any(isinstance(value, list) for value in values) else [key]
        values = [element for value in values for element in (value if isinstance(value, list) else [value])]
    return format_path(tuple(segments))
