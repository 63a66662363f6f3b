"""Unpaired recordings in which the mix of requests changes."""

import json

import numpy as np
import pytest

import surveygate
from surveygate.errors import NoVerdict
from surveygate.metrics.slices import Slice
from surveygate.stats.mix import do_prompts_differ, match_mix
from tests.harness import corpus

QUIZ = Slice("kind=quiz", "Quiz", 0, bool)
PROMPTS = list(corpus.load_replies("v1"))


def create_log(side, quiz_count, column="use_case", recording="v1", row_count=120):
    """Return every other prompt's row. A quiz has only its first three questions."""
    rows = []
    for index, (prompt, reply) in enumerate(list(corpus.load_replies(recording).items())[side::2][:row_count]):
        survey, is_quiz = json.loads(reply), index < quiz_count
        survey["questions"] = survey["questions"][: 3 if is_quiz else None]
        columns = {column: "quiz" if is_quiz else "survey"} if column else {}
        rows.append({"prompt": f"A quiz. {prompt}" if is_quiz else prompt, "reply": survey, **columns})
    return rows


def test_change_of_mix_passes_and_is_named():
    result = surveygate.compare(create_log(0, 24), create_log(1, 60))
    assert result.verdict == "pass"
    assert (
        result.comparisons[0].mix_summary == "Quiz rose from 20% to 50% of requests. Within each slice, nothing moved."
    )


def test_drift_under_a_changed_mix_fails():
    head = [row | {"reply": f"Here: {json.dumps(row['reply'])}"} for row in create_log(1, 60)]
    assert surveygate.compare(create_log(0, 12), head).verdict == "fail"


@pytest.mark.parametrize("column", [None, "release", "ab_test", "llm", "prompt_template"])
def test_change_of_mix_with_no_usable_column_points_to_replay(column):
    with pytest.raises(NoVerdict, match=r"no slice accounts for.*surveygate replay"):
        surveygate.compare(create_log(0, 12, column), create_log(1, 60, column))


@pytest.mark.parametrize("quote", ["true", "false"])
@pytest.mark.parametrize("values", [(3, 9), ("v2", "v1"), ("canary", "stable")])
def test_values_that_describe_the_generator_are_not_matched(tmp_path, values, quote):
    (config_path := tmp_path / "surveygate.toml").write_text(f"[gate]\nquote = {quote}\n")
    logs = (create_log(0, 12, "tags"), create_log(1, 60, "tags"))
    base, head = ([row | {"tags": values[row["tags"] == "survey"]} for row in log] for log in logs)
    with pytest.raises(NoVerdict, match="no slice accounts for"):
        surveygate.compare(base, head, config_path)


@pytest.mark.parametrize("base_quiz_count", [1, 9])
def test_grown_slice_that_is_too_small_to_test_never_passes(base_quiz_count):
    with pytest.raises(NoVerdict, match="too few requests of the same kinds"):
        surveygate.compare(create_log(0, base_quiz_count), create_log(1, 48))


def test_mix_that_leaves_a_minority_never_passes():
    with pytest.raises(NoVerdict, match="too few requests of the same kinds"):
        surveygate.compare(create_log(0, 12), create_log(1, 80))


@pytest.mark.parametrize(("base_count", "head_count"), [(400, 400), (2000, 200)])
def test_kept_rows_have_one_mix(base_count, head_count):
    members = {QUIZ: [*range(base_count // 10), *range(base_count, base_count + head_count // 2)]}
    base_rows, head_rows = match_mix(members, base_count, head_count).rows
    assert (np.mean(base_rows < base_count // 10), np.mean(head_rows < head_count // 2)) == (1 / 6, 1 / 6)


def test_equal_mix_keeps_every_row():
    assert match_mix({QUIZ: [*range(40), *range(400, 445)]}, 400, 400).is_kept.all()


def test_edited_template_is_no_difference_of_prompts():
    assert not do_prompts_differ(PROMPTS[::2], [f"Xyzzy {prompt} plugh" for prompt in PROMPTS[1::2]])
