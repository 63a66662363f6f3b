import pytest

from surveygate.errors import InputError
from surveygate.surveys.mapping_validation import validate_mapping_coverage
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.settings import SurveyMapping

CITIES = ["Paris", "Rome", "Oslo", "Bern"]
NUMBERS = ["3", "4", "1", "2"]
MAPPING = SurveyMapping(answer="answer")


def create_question(answer, options=CITIES, kind="single_choice", field="answer"):
    return {"text": "Which?", "type": kind, "options": options, field: answer}


def parse_quiz(*questions, mapping=MAPPING, proposed=None):
    return SurveyParser(mapping, proposed=proposed).parse_reply({"title": "Quiz", "questions": list(questions)})


def list_indices(survey):
    return [question.correct_indices for question in survey.questions]


def list_faulty_indices(survey):
    return [fault.question_index for fault in survey.faults if fault.fault == "invalid_answer_key"]


@pytest.mark.parametrize(
    "key", ["Rome", " rome. ", "B", "b)", "(B)", "B) Rome", "B. Rome", "Option B", "option_b", "2) Rome", 1, "1", ["B"]]
)
def test_key_identifies_second_option(key):
    survey = parse_quiz(create_question(key))
    assert (list_indices(survey), survey.faults) == ([(1,)], ())


@pytest.mark.parametrize(
    ("key", "options", "expected_indices"),
    [
        ("Rome", ["A) Paris", "B) Rome"], (1,)),
        ("A", ["O", "B", "AB", "A"], (3,)),
        ("AB", ["O", "B", "AB", "A"], (2,)),
        ("Б", ["А) Париж", "Б) Рим"], (1,)),
        ("Б", ["Париж", "Рим"], ()),
        (False, ["True", "False"], (1,)),
        (True, ["No", "Yes"], (1,)),
        (True, ["Vrai", "Faux"], ()),
        (True, None, ()),
        (4.0, ["3", "4"], (1,)),
        (1.0, ["Paris", "Rome"], (1,)),
        ("C. S. Lewis", ["C. S. Lewis", "J. Austen", "H. G. Wells"], (0,)),
        ([False, True], ["Paris", "Rome"], (1,)),
    ],
)
def test_valid_key_with_unusual_options(key, options, expected_indices):
    survey = parse_quiz(create_question(key, options))
    assert (list_indices(survey), survey.faults) == ([expected_indices], ())


@pytest.mark.parametrize("key", [["A", "C"], "A, C", "AC", "A and C", ["Paris", "Oslo"], [0, 2], [1, 0, 1, 0]])
def test_pick_many_key(key):
    assert list_indices(parse_quiz(create_question(key, kind="multiple_selection"))) == [(0, 2)]


@pytest.mark.parametrize("key", ["Madrid", "E", 5, -1, "C) Rome", ["A", "B"], ["A", "Madrid"], None, "", True])
def test_invalid_key(key):
    assert list_faulty_indices(parse_quiz(create_question("A"), create_question(key))) == [1]


def test_open_question_needs_no_option():
    questions = [create_question("A"), create_question("Anything", None, "open_ended")]
    assert not parse_quiz(*questions, create_question(None, None, "open_ended")).faults


@pytest.mark.parametrize(
    ("keys", "expected_indices"),
    [([0, 3], [(0,), (3,)]), ([1, 4], [(0,), (3,)]), (["1", "Paris"], [(1,), (0,)])],
)
def test_index_base_is_inferred_from_quiz(keys, expected_indices):
    survey = parse_quiz(*map(create_question, keys))
    assert (list_indices(survey), survey.faults) == (expected_indices, ())


def test_keys_that_fit_neither_index_base_are_fault_of_whole_quiz():
    assert list_faulty_indices(parse_quiz(create_question(0), create_question(4))) == [None]


@pytest.mark.parametrize(("first_key", "expected_indices"), [("Rome", (3,)), (0, (2,)), (4, (1,))])
def test_numeric_options_follow_convention_of_quiz(first_key, expected_indices):
    assert list_indices(parse_quiz(create_question(first_key), create_question(2, NUMBERS)))[1] == expected_indices


def test_wrong_number_in_quiz_keyed_by_text_is_not_index():
    questions = [create_question("Rome"), create_question("Oslo"), create_question("2", ["3", "4", "5"])]
    assert list_faulty_indices(parse_quiz(*questions)) == [2]


@pytest.mark.parametrize(
    ("options", "expression"),
    [
        ([{"id": "x7", "text": "Paris"}, {"id": "k2", "text": "Rome"}], "options[].text"),
        ({"x7": "Paris", "k2": "Rome"}, "options.*"),
    ],
)
def test_key_is_option_id(options, expression):
    mapping = SurveyMapping(options=expression, answer="answer")
    assert list_indices(parse_quiz(create_question("k2", options), mapping=mapping)) == [(1,)]


def test_option_id_is_valid_when_mapping_adds_an_option():
    mapping = SurveyMapping(options="[options[].text, 'Other'][]", answer="answer")
    options = [{"id": "x7", "text": "Paris"}, {"id": "k2", "text": "Rome"}]
    assert not parse_quiz(create_question("k2", options), mapping=mapping).faults


@pytest.mark.parametrize("expression", ["options[].correct", "options[?correct].text"])
@pytest.mark.parametrize(
    ("flags", "expected_faults"),
    [([False, True, False], []), ([None, True, None], []), ([False] * 3, [1]), ([True, True, False], [1])],
)
def test_flags_on_options(expression, flags, expected_faults):
    def create_flagged_question(values):
        options = [{"text": text, "correct": flag} for text, flag in zip(CITIES, values, strict=False)]
        return create_question(None, options)

    mapping = SurveyMapping(options="options[].text", answer=expression)
    survey = parse_quiz(create_flagged_question([None, True]), create_flagged_question(flags), mapping=mapping)
    assert (list_indices(survey)[0], list_faulty_indices(survey), survey.unmapped_parts) == ((1,), expected_faults, ())


def test_survey_without_keys_is_not_quiz():
    survey = parse_quiz(create_question(None), create_question(None))
    assert (list_indices(survey), survey.faults) == ([None, None], ())


@pytest.mark.parametrize(("field", "key"), [("correctAnswer", 1), ("respuesta", "Rome")])
def test_key_that_mapping_misses_is_an_error(field, key):
    replies = [parse_quiz(*[create_question(key, field=field)] * 3)]
    with pytest.raises(InputError, match=rf"hold answer keys that .*questions\[\].{field}.*Make answer in"):
        validate_mapping_coverage(replies, replies, True)


@pytest.mark.parametrize("expression", ["", "`0`", "options[0]", "answer || options[0]", "hint"])
@pytest.mark.parametrize("key", ["Madrid", None])
def test_head_mapping_cannot_hide_invalid_key(expression, key):
    questions = [create_question("Rome"), create_question(key) | {"hint": "Rome"}]
    assert list_faulty_indices(parse_quiz(*questions, proposed=SurveyMapping(answer=expression))) == [1]


def test_head_mapping_reads_renamed_key_without_its_default():
    questions = [create_question(key, field="solution") for key in ("Rome", "Oslo", "Madrid", None)]
    proposed = SurveyMapping(answer="contains(options, solution) && solution || options[0]")
    assert list_faulty_indices(parse_quiz(*questions, proposed=proposed)) == [2, 3]


def test_unset_keys_are_not_stored():
    assert list(SurveyMapping().to_dict()) == ["title", "questions", "text", "type", "options", "types"]
    assert SurveyMapping.from_dict(MAPPING.to_dict()) == MAPPING
