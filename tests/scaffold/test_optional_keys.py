import pytest

from surveygate.scaffold.mapping import MappingProposal
from surveygate.scaffold.optional_keys import add_optional_keys
from surveygate.scaffold.rendering import render_template
from surveygate.surveys.settings import SurveyMapping

MAPPING = SurveyMapping(options="options[].not_null(text, @)")


def create_options(**second_fields):
    return [{"text": "Paris"}, {"text": "Rome", **second_fields}]


@pytest.mark.parametrize(
    ("all_fields", "expected_expressions"),
    [
        ([{}] * 3, {}),
        ([{"correct_answer": "B"}] * 3, {"answer": "correct_answer"}),
        ([{"correctIndex": 0}] * 3, {"answer": "correctIndex"}),
        ([{"respuesta": "Rome"}] * 3, {"answer": "respuesta"}),
        ([{"answer": "radio"}] * 3, {}),
        ([{"options": create_options(isCorrect=True)}] * 3, {"answer": "options[].isCorrect"}),
        ([{"answer": "A"}, {"answer": "B"}, {"solution": "A"}], {"answer": "answer || solution"}),
        ([{"next": "q3"}, {}, {}], {"id": "id", "next": "next"}),
        ([{"options": create_options(goto="q3")}, {}, {}], {"id": "id", "next": "options[].goto"}),
        ([{"logic": [{"if": "Rome", "skip_to": "q3"}]}, {}, {}], {"id": "id", "jumps": "logic[].skip_to"}),
    ],
)
def test_inferred_expressions(all_fields, expected_expressions):
    questions = [
        {"id": f"q{number}", "text": "Which?", "type": "single_choice", "options": ["Paris", "Rome"], **fields}
        for number, fields in enumerate(all_fields, 1)
    ]
    assert add_optional_keys(MAPPING, [{"questions": questions}]).optional_expressions == expected_expressions


def test_only_inferred_keys_are_written():
    text = render_template("survey.toml", proposal=MappingProposal(SurveyMapping(answer="key"), [], 1), stamp="")
    assert 'options = "options"\nanswer = "key"\n\n' in text
