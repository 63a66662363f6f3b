"""Parse a reply into a `Survey`, or into an `InvalidReply` with the reason and an excerpt."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Any
from unicodedata import normalize

from jmespath.exceptions import JMESPathError

from surveygate.support.text import truncate_start, truncate_text
from surveygate.surveys.custom import compute_custom_features
from surveygate.surveys.extract import JsonBlock, extract_json_blocks, find_syntax_error, select_survey_block
from surveygate.surveys.mapping import CompiledMapping, MergedMapping, RawQuestion, convert_to_text, is_text
from surveygate.surveys.piping import add_reference_names
from surveygate.surveys.settings import CustomFeature, SurveyMapping
from surveygate.surveys.spelling import has_naming_convention
from surveygate.surveys.survey import (
    NO_TYPE,
    NOT_A_SURVEY,
    ONLY_REASONING,
    UNSUPPORTED,
    FaultInstance,
    InvalidReply,
    ParsedReply,
    Question,
    Survey,
    normalize_type_name,
)
lazy from surveygate.surveys.answer_keys import AnswerKeyReader
lazy from surveygate.surveys.logic import LogicReader
lazy from surveygate.surveys.schema import ReplySchema

MAX_REPLY_CHARACTERS = 1_000_000
_MAX_RETAINED_CHARACTERS = 30_000  # of an invalid reply
_MAX_DOCUMENTS = 1000
_MAX_KEY_PATHS = 40
_MAX_SURROUNDING_CHARACTERS = 80
_CHARACTERS_BEFORE_ERROR = 240
_CHARACTERS_AFTER_ERROR = 160
_NOT_JSON = "not JSON"


class SurveyParser:
    """Parses replies with one mapping. `proposed` is the head's mapping, if the change under test edits `[survey]`."""

    def __init__(
        self,
        mapping: SurveyMapping,
        custom_features: Sequence[CustomFeature] = (),
        proposed: SurveyMapping | None = None,
        *,
        schema: Mapping[str, Any] | None = None,
    ) -> None:
        self._schema = ReplySchema(schema) if schema else None
        self._mapping = (
            MergedMapping(mapping, proposed) if proposed and proposed != mapping else CompiledMapping(mapping)
        )
        self._custom_features = custom_features
        head = proposed or mapping
        self._key_reader = AnswerKeyReader(mapping, proposed) if mapping.answer or head.answer else None
        self._logic_reader = LogicReader(mapping, proposed) if mapping.id or head.id else None

    def parse_reply(self, reply: Any, finish_reason: str | None = None) -> ParsedReply:
        """Parse `reply`, which is raw text or decoded JSON. `finish_reason` is set if the provider ended it early."""
        result = self._parse_raw_reply(reply, finish_reason)
        return result._replace(text=_format_whole_reply(reply)) if isinstance(result, InvalidReply) else result

    def _parse_raw_reply(self, reply: Any, finish_reason: str | None) -> ParsedReply:
        text = reply if isinstance(reply, str) else ""
        if finish_reason == "cut off" and text:
            return _create_located_error(finish_reason, text, "The reply ends", len(text))
        if finish_reason:
            return InvalidReply(finish_reason, _format_excerpt(text))
        if len(text) > MAX_REPLY_CHARACTERS:
            return InvalidReply(f"longer than {MAX_REPLY_CHARACTERS:,} characters", _format_excerpt(text))
        if reply is None or (reply is text and not text.strip()):
            return InvalidReply("empty")
        try:
            return self._parse_text(text) if reply is text else self._parse_document(reply)
        except RecursionError:
            return InvalidReply("nested too deeply", _format_excerpt(text))

    def _parse_text(self, text: str) -> ParsedReply:
        if (blocks := extract_json_blocks(text)) is None:
            return InvalidReply(ONLY_REASONING, _format_excerpt(text))
        if not blocks:
            return InvalidReply(_NOT_JSON, _format_excerpt(text), parser_message="No JSON object begins anywhere in it")
        if sum(block.document is not None for block in blocks) > _MAX_DOCUMENTS:
            return InvalidReply(f"more than {_MAX_DOCUMENTS:,} pieces of JSON", _format_excerpt(text))
        results = [
            InvalidReply(_NOT_JSON) if block.document is None else self._parse_document(block.document)
            for block in blocks
        ]
        index = select_survey_block(blocks, results)
        if isinstance(result := results[index], InvalidReply):
            syntax_error = find_syntax_error(text, blocks, index)
            return _create_located_error(_NOT_JSON, text, *syntax_error) if syntax_error else result
        if blocks[0].text is text:
            return result
        fault = FaultInstance("not_bare_json", None, _format_surrounding_text(blocks[index], text))
        return result._replace(faults=(*result.faults, fault))

    def _parse_document(self, document: Any) -> ParsedReply:
        def create_error(reason: str, value: Any = document, location: str = "") -> InvalidReply:
            return InvalidReply(NOT_A_SURVEY + reason, _format_excerpt(value), _list_key_paths(document), location)

        try:
            title = convert_to_text(self._mapping.find_title(document))
            raw_questions = self._mapping.extract_questions(document)
        except JMESPathError, TypeError:
            return create_error("a [survey] expression does not apply to it")
        if not raw_questions:
            return create_error("it has no list of questions")
        for number, raw_question in enumerate(raw_questions, 1):
            if reason := _find_question_error(raw_question):
                return create_error(reason, raw_question.item, f"In question {number}")
        if not isinstance(title, str | None):
            return create_error("the title is not text")
        questions = [
            Question(_normalize_text(text), kind, _normalize_type(name), _normalize_options(*options or ()))
            for _, text, kind, name, options in raw_questions
        ]
        survey = Survey(_normalize_text(title or ""), tuple(questions))
        survey = self._check_type_names(survey)
        if faults := tuple(self._find_faults(document, survey)):
            survey = survey._replace(faults=(*survey.faults, *faults))
        if unmapped_parts := self._mapping.find_unmapped_parts(document, raw_questions):
            survey = survey._replace(unmapped_parts=unmapped_parts)
        survey = self._read_optional_parts(survey, document, [raw_question.item for raw_question in raw_questions])
        if survey.unmapped_parts:
            survey = survey._replace(key_paths=_list_key_paths(document))
        if self._custom_features:
            survey = survey._replace(custom_values=compute_custom_features(self._custom_features, document, survey))
        return survey

    def _read_optional_parts(self, survey: Survey, document: Any, items: Sequence[Any]) -> Survey:
        is_complete = not survey.unmapped_parts  # otherwise a key or a jump may name what the mapping missed
        if self._key_reader and is_complete:
            survey = self._key_reader.add_answer_keys(survey, items)
        if not self._logic_reader:
            return add_reference_names(survey, document, items)
        if is_complete:
            survey = self._logic_reader.add_logic_faults(survey, document, items)
        return add_reference_names(survey, document, items, self._logic_reader.read_ids(items))

    def _check_type_names(self, survey: Survey) -> Survey:
        """Return `survey` with its `type_spelling` faults, or with `has_own_spelling` if it follows a convention."""
        names = {question.type for question in survey.questions if question.kind != UNSUPPORTED}
        if all(map(self._mapping.is_exact_type_name, names)):
            return survey
        enum_values = self._schema.enum_values if self._schema else set()
        inexact_names = set(filterfalse(self._mapping.is_exact_type_name, names - enum_values))
        violates_enum = not set(map(normalize_type_name, enum_values)).isdisjoint(
            map(normalize_type_name, inexact_names)
        )
        if inexact_names and len(survey.questions) > 1 and not violates_enum and has_naming_convention(names):
            return survey._replace(has_own_spelling=True)
        faults = (
            FaultInstance("type_spelling", index, question.type)
            for index, question in enumerate(survey.questions)
            if question.type in inexact_names
        )
        return survey._replace(faults=tuple(faults))

    def _find_faults(self, document: Any, survey: Survey) -> Iterator[FaultInstance]:
        if not survey.title and self._mapping.can_find_title(document):
            yield FaultInstance("no_title", None, f"no title above “{survey.questions[0].text}”")
        if self._schema and (violation := self._schema.find_violation(document)):
            yield FaultInstance("breaks_schema", None, violation)


def _find_question_error(question: RawQuestion) -> str | None:
    _, text, _, type_name, options = question
    if not is_text(text):
        return "a question has no text"
    if not isinstance(type_name, str):
        return NO_TYPE
    if options is not None and not isinstance(options, list):
        return "a question's options are not a list"
    return "an option is not text" if options and set(map(type, options)) != {str} else None


@lru_cache(maxsize=1 << 12)  # surveys then share a repeated list, which saves memory
def _normalize_options(*options: str) -> tuple[str, ...]:
    return tuple(map(_normalize_text, options))


def _normalize_text(text: str) -> str:
    return normalize("NFC", text).strip()


_normalize_type = lru_cache(maxsize=1 << 10)(_normalize_text)  # questions then share a repeated type name


def _format_excerpt(value: Any) -> str:
    """Return the start of `value`, which is raw text or decoded JSON."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return truncate_text(text, _CHARACTERS_BEFORE_ERROR + _CHARACTERS_AFTER_ERROR)


def _format_whole_reply(reply: Any) -> str:
    try:
        text = reply if isinstance(reply, str | None) else json.dumps(reply, ensure_ascii=False, default=str)
    except RecursionError:
        return ""
    return truncate_text(text or "", _MAX_RETAINED_CHARACTERS)


def _create_located_error(reason: str, text: str, message: str, offset: int) -> InvalidReply:
    """Return an `InvalidReply` whose excerpt is the part of `text` around `offset`."""
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    prefix = truncate_start(text[:offset], _CHARACTERS_BEFORE_ERROR)
    excerpt = prefix + truncate_text(text[offset:], _CHARACTERS_AFTER_ERROR)
    return InvalidReply(
        reason,
        excerpt,
        parser_message=f"{message} (line {line}, column {column})",
        error_offset=len(prefix),
        syntax_cause=message if reason == _NOT_JSON else "",
        text_error_offset=offset,
    )


def _format_surrounding_text(block: JsonBlock, text: str) -> str:
    prefix, _, suffix = text.partition(block.text)
    return truncate_text(prefix.strip() or suffix.strip() or ascii(prefix + suffix), _MAX_SURROUNDING_CHARACTERS)


def _list_key_paths(document: Any) -> tuple[str, ...]:
    """Return JMESPath paths to the leaves of `document`, breadth first, to help the user write `[survey]`."""
    paths: dict[str, None] = {}
    queue = [("", document)]
    for path, value in queue:
        if len(paths) >= _MAX_KEY_PATHS:
            break
        if isinstance(value, dict):
            members = list(value.items())[:_MAX_KEY_PATHS]
            queue += [(f"{path}.{truncate_text(key, 40)}".lstrip("."), child) for key, child in members]
        elif isinstance(value, list) and value:
            queue += [(f"{path}[]", child) for child in value[:3]]
        else:
            paths[path or "@"] = None
    return tuple(paths)
