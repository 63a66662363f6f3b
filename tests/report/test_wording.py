"""The sentences that report formats share: the summary, its example, and the next steps."""

import json
import re
from dataclasses import replace
from statistics import mean, stdev

import pytest

import surveygate
from benchmarks.answer_keys import MOSTLY_B
from surveygate.report.details import get_details
from surveygate.report.markdown import render_markdown
from surveygate.report.outcomes import describe_feature_change
from surveygate.report.terminal import render_terminal
from surveygate.report.wording import summarize_comparison
from tests.harness import corpus
from tests.harness.repository import fill_reason
from tests.pipeline.test_answer_keys import compare_records, create_records
from tests.report.helpers import V1, V1_AGAIN, V2, invalidate_replies, lengthen_questions, render_visible_comment


def translate_to_spanish(questions):
    for index, question in enumerate(questions):
        question["text"] = f"¿Qué opina usted sobre la calidad del servicio que recibió en su visita número {index}?"


def add_emoji(questions):
    questions[0]["text"] += " 😊"


def add_contact_question(questions):
    questions[0] = {"text": "Where can we email you?", "type": "contact_info"}


@pytest.mark.parametrize("has_prompts", [True, False])
@pytest.mark.parametrize(
    ("edit_questions", "expected_summary", "expected_example"),
    [
        (translate_to_spanish, "Surveys in Spanish rose from 0% to 100%", "¿Qué opina"),
        (lengthen_questions, "Question length rose from 12.", "New: Thinking back"),
        (add_emoji, "Surveys with emoji or markup rose from", "😊"),
        (add_contact_question, "Contact questions rose from 0.4 to 1.", "Where can we email you?"),
    ],
)
def test_summary_and_example_show_most_noticeable_change(
    edit_questions, expected_summary, expected_example, has_prompts
):
    sides = V1[:80], corpus.edit_surveys("v1-again", edit_questions)
    if not has_prompts:
        sides = [[record | {"prompt": None} for record in records] for records in sides]
    result = surveygate.compare(*sides)
    assert result.to_dict()["comparisons"][0]["summary"].startswith(expected_summary)
    assert expected_example in render_visible_comment(result)


def test_example_of_custom_feature_contains_its_match(compare_with_config):
    def append_keyword(questions):
        questions[-1]["text"] += " Zork."

    head = corpus.edit_surveys("v1-again", append_keyword)
    result = compare_with_config('features.zork.regex = "Zork"', V1[:80], head)
    assert re.search("zork rose from 0.0 to 1.0.* New: [^:]*Zork", render_visible_comment(result))


def test_small_increase_gets_more_decimal_places(drift_result):
    outcome = replace(drift_result.analyses[0].features[-1], base_mean=0.0, head_mean=0.0047, status="drifted")
    assert describe_feature_change(outcome) == "Invalid replies rose from 0.0% to 0.5%"


@pytest.mark.filterwarnings("error")
def test_side_without_valid_replies_renders_without_warnings():
    result = surveygate.compare(V1[:40], [record | {"reply": "No."} for record in V1[:40]])
    assert "Invalid replies rose from 0% to 100%" in render_visible_comment(result)


def test_headline_counts_drifted_features_per_comparison(compare_with_config):
    first = compare_with_config("gate.max_drifted = 9", V1[:80], V2[:80])
    second = compare_with_config("gate.max_drifted = 9", V1[:80], corpus.edit_surveys("v1", add_emoji))
    combined = replace(first, comparisons=[*first.comparisons, *second.comparisons])
    assert first.to_dict()["summary"] != second.to_dict()["summary"]
    assert combined.to_dict()["summary"] == first.to_dict()["summary"]


def test_quote_false_omits_survey_text(compare_with_config):
    result = compare_with_config("[gate]\nquote = false", V1[:80], corpus.edit_surveys("v1-again", lengthen_questions))
    assert result.verdict == "fail"
    assert "thinking" not in render_markdown(result).lower()
    assert "thinking" not in render_terminal(result, all_features=True).lower()
    assert "thinking" not in json.dumps(result.to_dict()).lower()


@pytest.fixture(scope="module")
def full_pass_result():
    return surveygate.compare(V1, V1_AGAIN)


def get_undetected_shift(result):
    return get_details(result.comparisons[0]).max_shifts["n_single_choice_questions"]


def count_single_choice_questions(record):
    return sum(question["type"] == "single_choice" for question in record["reply"]["questions"])


def test_undetected_shift_is_upper_confidence_bound_of_mean_difference(full_pass_result):
    differences = [
        count_single_choice_questions(head) - count_single_choice_questions(base)
        for base, head in zip(V1, V1_AGAIN, strict=True)
    ]
    standard_error = stdev(differences) / len(differences) ** 0.5
    assert get_undetected_shift(full_pass_result) == pytest.approx(abs(mean(differences)) + 1.645 * standard_error)


def test_undetected_shift_decreases_with_sample_size(full_pass_result):
    assert get_undetected_shift(surveygate.compare(V1[:40], V1_AGAIN[:40])) > get_undetected_shift(full_pass_result)


def test_pass_states_undetected_shift_as_fraction_of_question(full_pass_result):
    assert "about a quarter of a pick-one question a survey" in render_visible_comment(full_pass_result)


@pytest.mark.parametrize(
    ("base", "head", "expected_reason"),
    [
        (V1[:80], [*V2[:60], *invalidate_replies(V2[60:80], keep_every=99)], "more invalid replies never pass"),
        (V1[:30], V2[:30], "a pass needs 40 valid pairs"),
        (invalidate_replies(V1, keep_every=3), invalidate_replies(V2, keep_every=3), "most new replies are invalid"),
    ],
)
def test_expect_block_is_omitted_when_it_cannot_produce_pass(base, head, expected_reason):
    result = surveygate.compare(base, head)
    assert result.verdict == "fail"
    assert result.to_dict()["accept"] is None
    for text in (render_markdown(result), " ".join(render_terminal(result).split())):
        assert f"It cannot be accepted: {expected_reason}" in text
        assert "[[expect]]" not in text


def test_next_steps_name_config_path(compare_with_config, tmp_path):
    result = compare_with_config("", V1[:60], V2[:60])
    assert f"at the end of {tmp_path / 'gate.toml'}"[:60] in render_visible_comment(result)


def test_adding_expect_block_produces_short_pass(compare_with_config):
    expect_block = surveygate.compare(V1[:60], V2[:60]).to_dict()["accept"]
    result = compare_with_config(fill_reason(expect_block), V1[:60], V2[:60])
    comment = render_visible_comment(result)
    assert result.verdict == "pass"
    assert "The recordings pass." in comment
    assert len(comment.split()) <= 80


def test_skewed_answer_key_is_described_by_its_position():
    result = compare_records(create_records(), create_records(MOSTLY_B, seed=1))
    assert summarize_comparison(result.comparisons[0]).startswith("The correct answer is option B in ")
