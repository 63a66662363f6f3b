"""Comparisons of quizzes, and of surveys whose type names change their naming convention."""

import json
import re
from random import Random

import pytest

from benchmarks.answer_keys import MOSTLY_B, MOSTLY_C, UNIFORM, create_quiz
from surveygate.config.expectations import PLACEHOLDER_REASON
from surveygate.config.load import build_config
from surveygate.pipeline.compare import compare_recordings
from surveygate.report.markdown import render_markdown
from tests.harness.repository import CONFIG, PROMPT_PATH
from tests.harness.simulation import get_system_prompt, get_user_prompt, join_notes, list_features_with_status

FEATURE = "correct_option_position"
SURVEY_TABLE = '[survey]\nanswer = "answer"\n'
QUIZ_CONFIG = {"survey": {"answer": "answer"}}


def create_records(weights=UNIFORM, convention="letter", seed=0, count=60, **question_fields):
    random_generator = Random(seed)
    quizzes = [create_quiz((weights, convention, 5), random_generator) for _ in range(count)]
    for quiz in quizzes:
        quiz["questions"] = [question | question_fields for question in quiz["questions"]]
    return [{"id": index, "reply": quiz} for index, quiz in enumerate(quizzes)]


def compare_records(base, head, document=QUIZ_CONFIG):
    return compare_recordings([base, head], build_config(document, "surveygate.toml"), None, {})


def list_failed_faults(result):
    return [outcome.name for outcome in result.analyses[0].list_failed_faults()]


@pytest.mark.parametrize(("weights", "convention", "letter"), [(MOSTLY_B, "from 1", "B"), (MOSTLY_C, "from 0", "C")])
def test_skewed_key_fails_and_names_position(weights, convention, letter):
    result = compare_records(create_records(), create_records(weights, convention, seed=1))
    assert list_features_with_status(result, "drifted") == {FEATURE}
    assert f"The correct answer is option {letter} in " in render_markdown(result).partition("|")[0]


def test_skewed_key_is_described_when_fault_is_summary():
    head = create_records(MOSTLY_B, seed=1, text="Which is [Product Name]?")
    result = compare_records(create_records(), head)
    assert "placeholder" in list_failed_faults(result)
    assert render_markdown(result).count("The correct answer is option B in ") == 1


@pytest.mark.parametrize("convention", ["text", "from 0", "from 1"])
def test_change_of_convention_moves_nothing(convention):
    result = compare_records(create_records(MOSTLY_B), create_records(MOSTLY_B, convention))
    assert [outcome.psi_raw for outcome in result.analyses[0].features if outcome.name == FEATURE] == [0]


def test_lost_keys_fail():
    result = compare_records(create_records(), create_records(answer=None))
    assert list_features_with_status(result, "drifted") == {FEATURE}
    assert "More quizzes have no answer key" in render_markdown(result)


@pytest.mark.parametrize("fields", [{"answer": None}, {"type": "open_ended", "options": []}])
def test_absence_of_all_keys_is_noted(fields):
    result = compare_records(create_records(**fields), create_records(**fields))
    assert result.analyses[0].verdict == "pass"
    assert "survey.answer finds no answer key" in join_notes(result)


def test_invalid_keys_fail():
    assert list_failed_faults(compare_records(create_records(), create_records(answer="E"))) == ["invalid_answer_key"]


@pytest.mark.parametrize(
    "table", [{"gate": {"ignore": [FEATURE]}}, {"expect": [{"why": "Shuffled later", "may_move": [FEATURE]}]}]
)
def test_skewed_key_can_be_allowed(table):
    result = compare_records(create_records(), create_records(MOSTLY_B, seed=1), QUIZ_CONFIG | table)
    assert result.analyses[0].verdict == "pass"


def test_metrics_are_absent_without_their_keys():
    (analysis,) = compare_records(create_records(), create_records(MOSTLY_B), {}).analyses
    names = {outcome.name for outcome in (*analysis.features, *analysis.faults)}
    assert names.isdisjoint({FEATURE, "invalid_answer_key", "broken_logic"})


def test_skewed_key_in_one_slice_fails():
    base, head = create_records(count=200), create_records(seed=1, count=200)
    head[:30] = create_records((1, 27, 1, 1), count=30)
    for record in (*base, *head):
        record |= {"prompt": f"Quiz {record['id']}", "topic": "history" if record["id"] < 30 else "other"}
    (analysis,) = compare_records(base, head).analyses
    failures = [(item.slice.name, item.features[0].name) for item in analysis.slices if item.fails]
    assert ("topic=history", FEATURE) in failures


def test_unpaired_quizzes_that_differ_only_in_having_a_key_are_compared():
    base, head = ([{"reply": record["reply"]} for record in create_records(seed=seed)] for seed in (0, 1))
    del base[0]["reply"]["questions"][0]["answer"]
    assert compare_records(base, head).analyses[0].verdict == "pass"


@pytest.mark.parametrize(("base_name", "expected_rates"), [("SINGLE_CHOICE", (0, 0)), ("single_choice", (0, 1))])
def test_naming_convention_is_fault_only_if_it_changes(base_name, expected_rates):
    (analysis,) = compare_records(create_records(type=base_name), create_records(type="SINGLE_CHOICE"), {}).analyses
    rates = [(outcome.base_rate, outcome.head_rate) for outcome in analysis.faults if outcome.name == "type_spelling"]
    assert rates == [expected_rates]


@pytest.fixture
def quiz_app(app, model):
    def write_reply(body):
        weights = MOSTLY_B if "Lead with a distractor" in get_system_prompt(body) else UNIFORM
        return json.dumps(create_quiz((weights, "from 1", 5), Random(get_system_prompt(body) + get_user_prompt(body))))

    model.write_reply = write_reply
    app.commit_to_main({PROMPT_PATH: "You write quizzes.\n", "surveygate.toml": CONFIG + SURVEY_TABLE})
    app.edit_prompt("You write quizzes.\nBe kind.\nLead with a distractor.\nBe clear.\n")
    return app


def test_skewed_key_is_attributed(quiz_app):
    (cause,) = quiz_app.run_check(explain=True).comparisons[0].causes
    assert (cause.line, tuple(cause.features)) == (3, (FEATURE,))


def test_head_cannot_remove_answer_to_hide_skewed_key(quiz_app):
    quiz_app.write({"surveygate.toml": CONFIG})
    assert list_features_with_status(quiz_app.run_check(), "drifted") == {FEATURE}


def test_suggested_block_accepts_skewed_key(quiz_app):
    report = render_markdown(quiz_app.run_check())
    block = re.search(r"(?s)\[\[expect\]\].*?(?=```)", report)[0].replace(PLACEHOLDER_REASON, "Shuffled later")
    quiz_app.write({"surveygate.toml": CONFIG + SURVEY_TABLE + block})
    assert list_features_with_status(quiz_app.run_check(), "expected") == {FEATURE}
