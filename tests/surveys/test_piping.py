import pytest

from surveygate.metrics.faults.questions import find_question_faults
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.settings import SurveyMapping


def list_names(first_fields, second_text):
    questions = [{"text": "Which dish?", **first_fields}, {"text": second_text}]
    survey = SurveyParser(SurveyMapping(type="'open_ended'")).parse_reply({"questions": questions})
    return [question.names for question in survey.questions]


@pytest.mark.parametrize("key", ["id", "name", "ref", "variable", "question_id", "fieldName"])
def test_identifier_is_a_name(key):
    assert list_names({key: "dish"}, "Why {dish}?") == [("dish",), ()]


def test_names_are_distinct_strings():
    assert list_names({"id": 1, "key": "1", "name": "dish", "ref": None}, "Why [dish]?") == [("1", "dish"), ()]


def test_names_are_unset_without_a_reference():
    assert list_names({"id": "dish"}, "Why?") == [(), ()]


@pytest.mark.parametrize(
    ("survey_fields", "question_fields"),
    [
        ({"calculatedValues": [{"name": "branch", "expression": "1"}]}, {}),
        ({"hiddenFields": {"enabled": True, "fieldIds": ["branch"]}}, {}),
        ({}, {"id": "a", "title": {"placeholders": [{"placeholder": "branch", "value": {"source": "company"}}]}}),
    ],
)
def test_only_undeclared_variable_is_placeholder(survey_fields, question_fields):
    texts = ["How was {branch} today?", "How was {company} today?"]
    questions = [{"text": text, "type": "rating", **question_fields} for text in texts]
    survey = SurveyParser(SurveyMapping()).parse_reply({"title": "Visit", "questions": questions, **survey_fields})
    assert [fault.excerpt for fault in find_question_faults(survey)] == ["{company}"]
