"""Validate that `[survey]` describes the replies, so that a check cannot pass on features of unparsed content.

In each function, `include_excerpts` is whether a message may include type names and keys from the replies.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from surveygate.errors import GenerationError, InputError
from surveygate.support.text import truncate_text
from surveygate.surveys.sample import BASE_SIDE, Sample
from surveygate.surveys.survey import (
    KINDS,
    NO_TYPE,
    NOT_A_SURVEY,
    ONLY_REASONING,
    UNSUPPORTED,
    InvalidReply,
    ParsedReply,
    Question,
    Survey,
)

# Up to this fraction of surveys plus the margin, partly mapped ones are model errors, not mapping errors.
_MAX_PARTIAL_FRACTION, _PARTIAL_COUNT_MARGIN = 0.05, 2
_REDACTED = "not shown, as the replies are private; run the command locally to see them"
_HINTS_BY_REASON = {
    ONLY_REASONING: "The model reasoned and gave no answer: lower its reasoning effort, or use another model.",
    "a tool call": "The model called a tool instead of answering: have it return the survey as its reply.",
    "rejected by the provider": "The provider rejected the model's output: check that the prompt asks for the schema.",
    "refused": "The model refused: check what the prompts ask of it.",
    "filtered": "The provider's content filter stopped the replies: check the prompts and the filter's settings.",
}
_PART_LABELS = {"answer": "answer keys", "id": "ids"}
_NO_JSON_HINT = "[survey] reads JSON: check that the prompt asks for it, and that the token limit fits it."
_NO_TYPE_HINT = """ If questions have no type key, as in a quiz, give them all one: type = "'single_choice'"."""


def validate_mapping_fit(base: Sequence[ParsedReply], head: Sequence[ParsedReply], include_excerpts: bool) -> None:
    """Raise unless `base` has surveys, with mostly known types. The same defect in `head` is tested as drift."""
    questions = _list_questions(base)
    if not questions and _list_questions(head):
        message = f"None of the old side's replies is a survey. {_describe_invalid_replies(base, include_excerpts)}"
        raise GenerationError(message, BASE_SIDE)
    if not questions:
        raise InputError(f"No reply is a survey. {_describe_invalid_replies([*base, *head], include_excerpts)}")
    unknown_types = [truncate_text(question.type, 40) for question in questions if question.kind == UNSUPPORTED]
    if 2 * len(unknown_types) > len(questions):
        type_names = _join_most_common(unknown_types) if include_excerpts else _REDACTED
        raise InputError(
            f"{len(unknown_types)} of {len(questions)} questions have a type that maps to no kind: {type_names}. "
            f"List each in [survey.types] under one of {', '.join(KINDS)} or layout."
        )


def validate_mapping_coverage(base: Sequence[ParsedReply], head: Sequence[ParsedReply], include_excerpts: bool) -> None:
    """Raise `InputError` if the mapping misses too many replies, questions or options for a pass to be reliable."""
    base_unmapped, head_unmapped = (
        [reply for reply in replies if isinstance(reply, InvalidReply) and reply.is_unmapped]
        for replies in (base, head)
    )
    base_count, head_count = len(base_unmapped), len(head_unmapped)
    if message := _describe_unmapped_parts(base, head, include_excerpts):
        raise InputError(message)
    if 2 * base_count > len(base) or (5 * base_count > len(base) and 5 * head_count > len(head)):
        side = "" if base is head else "the old side's "
        head_clause = f" and {head_count} of the new side's {len(head)}" if head_count and side else ""
        raise InputError(
            f"[survey] cannot read the JSON in {base_count} of {side}{len(base)} replies{head_clause}, "
            "so the result would be unreliable. "
            f"{_describe_invalid_replies(base_unmapped + head_unmapped, include_excerpts)}"
        )


def has_excess_partial_surveys(replies: Sequence[ParsedReply]) -> bool:
    """Return whether so many surveys are only partly mapped that the cause is the mapping, not the model."""
    survey_count = sum(isinstance(reply, Survey) or bool(reply.unmapped_parts) for reply in replies)
    max_count = min(_MAX_PARTIAL_FRACTION * survey_count + _PARTIAL_COUNT_MARGIN, survey_count / 5)
    return sum(bool(reply.unmapped_parts) for reply in replies) > max_count


def invalidate_partial_surveys(samples: Iterable[Sample]) -> list[Sample]:
    """Return `samples` with an `InvalidReply` in place of each survey that is only partly mapped."""

    def invalidate_sample(sample: Sample) -> Sample:
        if not (isinstance(survey := sample.survey, Survey) and (parts := survey.unmapped_parts)):
            return sample
        reason = f"{NOT_A_SURVEY}it has {_describe_parts(parts)} where [survey] does not expect them"
        excerpt = truncate_text(survey.title or survey.questions[0].text, 200)
        return replace(sample, survey=InvalidReply(reason, excerpt, survey.key_paths, unmapped_parts=parts))

    return list(map(invalidate_sample, samples))


def describe_mapping_fit(base: Sequence[ParsedReply], head: Sequence[ParsedReply], include_excerpts: bool) -> list[str]:
    """Return report notes on a mapping that fits the replies only in part."""
    notes = [message] if (message := _describe_unmapped_parts(base, head, include_excerpts)) else []
    if _list_questions(base) and head and not _list_questions(head):
        notes.append(f"None of the new side's replies is a survey. {_describe_invalid_replies(head, include_excerpts)}")
    return notes


def _describe_unmapped_parts(
    base: Sequence[ParsedReply], head: Sequence[ParsedReply], include_excerpts: bool
) -> str | None:
    for side, replies in (("old", base), ("new", head)):
        if has_excess_partial_surveys(replies):
            surveys = [reply for reply in replies if isinstance(reply, Survey) or reply.unmapped_parts]
            partial_surveys = [survey for survey in surveys if survey.unmapped_parts]
            parts = sorted({part for survey in partial_surveys for part in survey.unmapped_parts})
            side_clause = f" on the {side} side" if head and base is not head else ""
            key_paths = _format_key_paths(partial_surveys, include_excerpts)
            return (
                f"{len(partial_surveys)} of {len(surveys)} surveys{side_clause} hold {_describe_parts(parts)} "
                f"that [survey] does not find, so a change in them would go unseen. Keys found: {key_paths}. "
                f"Make {' and '.join(parts)} in [survey] reach them all; "
                "a path such as a[].b skips every item that has no b."
            )
    return None


def _describe_parts(parts: Iterable[str]) -> str:
    return " and ".join(_PART_LABELS.get(part, part) for part in parts)


def _describe_invalid_replies(replies: Sequence[ParsedReply], include_excerpts: bool) -> str:
    """Return the reasons of the invalid replies, and a hint for the most common one."""
    invalid_replies = [reply for reply in replies if isinstance(reply, InvalidReply)]
    reasons = [reply.reason for reply in invalid_replies]
    summary, main_reason = f"Reasons: {_join_most_common(reasons)}.", _join_most_common(reasons, 1)
    if main_reason in _HINTS_BY_REASON or not any(reply.key_paths for reply in invalid_replies):
        return f"{summary} {_HINTS_BY_REASON.get(main_reason, _NO_JSON_HINT)}"
    key_paths = _format_key_paths(invalid_replies, include_excerpts)
    type_hint = _NO_TYPE_HINT if any(reason.endswith(NO_TYPE) for reason in reasons) else ""
    return f"{summary} Keys found: {key_paths}. Point [survey] in the config at them.{type_hint}"


def _format_key_paths(replies: Sequence[ParsedReply], include_excerpts: bool) -> str:
    return (
        _join_most_common((key for reply in replies for key in reply.key_paths), 30) if include_excerpts else _REDACTED
    )


def _list_questions(replies: Sequence[ParsedReply]) -> list[Question]:
    return [question for reply in replies if isinstance(reply, Survey) for question in reply.questions]


def _join_most_common(values: Iterable[str], max_count: int = 12) -> str:
    return ", ".join(value for value, _ in Counter(values).most_common(max_count))
