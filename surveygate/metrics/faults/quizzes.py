"""Distinguish a quiz, whose questions test knowledge, from a questionnaire, which asks about the respondent."""

import re
from collections import Counter
from collections.abc import Container
from math import isinf

from surveygate.metrics.faults.intervals import parse_interval
from surveygate.metrics.faults.scales import has_scale_labels
from surveygate.surveys.survey import Question, Survey

_MIN_QUESTION_COUNT = 3
_RESPONDENT = re.compile(r"\b(?:you|your|yourself|my|our|we|please)\b|^I\b", re.IGNORECASE)
_THIRD_PERSON_SUBJECT = re.compile(
    r"\b(?:the|this) (?:respondent|participant|applicant|patient|child|student|employee|customer|client|resident|guest"
    r"|visitor|household|family|company|business|organi[sz]ation|team|school|farm|facility|property)\b",
    re.IGNORECASE,
)
_QUIZ_TITLE = re.compile(r"\b(?:quiz|trivia|exam|test|knowledge)\b", re.IGNORECASE)
_QUESTIONNAIRE_TITLE = re.compile(
    r"\b(?:survey|questionnaire|poll|census|feedback|intake|registration|demographics?|form$)\b", re.IGNORECASE
)
_NON_ANSWER = re.compile(r"prefer not|other(?:$| \()|not applicable$", re.IGNORECASE)
_ENGLISH_WORD = re.compile(r"\b(?:the|what|which|who|how|this|these)\b", re.IGNORECASE)


def find_quiz_indices(survey: Survey) -> Container[int | None]:
    """Return the indices of the questions with an answer key. If none has one, return all the indices or none."""
    questions = survey.questions
    keyed_indices = {index for index, question in enumerate(questions) if question.correct_indices is not None}
    return keyed_indices or range(len(questions) if _is_unkeyed_quiz(survey) else 0)


def _is_unkeyed_quiz(survey: Survey) -> bool:
    """Return whether `survey` has English choice questions, of which at most a third are about the respondent."""
    questions = survey.questions
    if len(questions) < _MIN_QUESTION_COUNT or not all(question.options for question in questions):
        return False
    if 2 * sum(bool(_ENGLISH_WORD.search(question.text)) for question in questions) <= len(questions):
        return False
    has_quiz_title = bool(_QUIZ_TITLE.search(survey.title))
    if not has_quiz_title and (
        any(_NON_ANSWER.match(question.options[-1]) for question in questions)
        or (_QUESTIONNAIRE_TITLE.search(survey.title) and any(map(_is_demographic, questions)))
    ):
        return False
    list_counts = Counter(question.options for question in questions if len(question.options) > 2)
    personal_count = sum(
        bool(_RESPONDENT.search(question.text))
        or question.kind in ("rating", "nps")
        or "Yes" in question.options
        or list_counts[question.options] > 2  # a shared scale
        or has_scale_labels(question.options)
        or (not has_quiz_title and _is_demographic(question))
        for question in questions
    )
    return 3 * personal_count <= len(questions)


def _is_demographic(question: Question) -> bool:
    """Return whether `question` is about a subject such as "the patient", or ends with a range such as "65 or over"."""
    interval = parse_interval(question.options[-1])
    return bool((interval and isinf(interval.high.value)) or _THIRD_PERSON_SUBJECT.search(question.text))
