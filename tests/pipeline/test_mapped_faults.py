"""`invalid_answer_key` and `broken_logic` with accepted changes, `gate.ignore`, slices and attribution."""

import json
import re
import tomllib
from random import Random

import pytest

from benchmarks.answer_keys import UNIFORM, create_quiz
from surveygate.config.expectations import PLACEHOLDER_REASON
from surveygate.config.load import build_config
from surveygate.pipeline.compare import compare_recordings
from surveygate.report.markdown import render_markdown
from tests.harness.repository import CONFIG, PROMPT_PATH
from tests.harness.simulation import get_system_prompt, get_user_prompt

SURVEY_TABLE = '[survey]\nanswer = "answer"\nid = "id"\njumps = "rules[].goto"\n'
FAULTY_FIELDS = {"invalid_answer_key": {"answer": "E"}, "broken_logic": {"rules": [{"answer": "A", "goto": "q99"}]}}

pytestmark = pytest.mark.parametrize("fault", FAULTY_FIELDS)


def create_reply(seed, fault, faulty_count):
    quiz = create_quiz((UNIFORM, "letter", 5), Random(seed))
    for index, question in enumerate(quiz["questions"]):
        question |= {"id": f"q{index}", **(FAULTY_FIELDS[fault] if index < faulty_count else {})}
    return quiz


def compare_counts(fault, base_counts, head_counts, extra_config=""):
    recordings = [
        [
            {"prompt": f"Quiz {row}", "topic": "art" if row < 20 else "law", "reply": create_reply(row, fault, count)}
            for row, count in enumerate(counts)
        ]
        for counts in (base_counts, head_counts)
    ]
    config = build_config(tomllib.loads(SURVEY_TABLE + extra_config), "surveygate.toml")
    return compare_recordings(recordings, config, None, {})


def extract_block(result):
    return re.search(r"(?s)\[\[expect\]\].*?(?=```)", render_markdown(result))[0].replace(PLACEHOLDER_REASON, "Known")


@pytest.mark.parametrize(("base_count", "head_count"), [(0, 1), (1, 4)])
def test_rise_fails_until_accepted(fault, base_count, head_count):
    counts = [base_count] * 60, [head_count] * 60
    result = compare_counts(fault, *counts)
    assert {outcome.name for outcome in result.analyses[0].list_failed_faults()} == {fault}
    assert compare_counts(fault, *counts, extract_block(result)).analyses[0].verdict == "pass"


def test_ignored_fault_passes(fault):
    assert compare_counts(fault, [0] * 60, [1] * 60, f'[gate]\nignore = ["{fault}"]\n').analyses[0].verdict == "pass"


def test_rise_in_one_slice_fails_until_accepted(fault):
    counts = [0] * 20 + [1] * 30 + [0] * 150, [1] * 20 + [0] * 180
    result = compare_counts(fault, *counts)
    assert "topic=art" in [outcome.slice.name for outcome in result.analyses[0].slices if outcome.fails]
    assert compare_counts(fault, *counts, extract_block(result)).analyses[0].verdict == "pass"


def test_rise_is_attributed(app, model, fault):
    def write_reply(body):
        return json.dumps(create_reply(get_user_prompt(body), fault, "Improvise" in get_system_prompt(body)))

    model.write_reply = write_reply
    app.commit_to_main({PROMPT_PATH: "You write quizzes.\n", "surveygate.toml": CONFIG + SURVEY_TABLE})
    app.edit_prompt("You write quizzes.\nBe kind.\nImprovise.\nBe clear.\n")
    assert [cause.line for cause in app.run_check(explain=True).comparisons[0].causes] == [3]
