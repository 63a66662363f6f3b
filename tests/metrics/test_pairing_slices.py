import json

import pytest

from surveygate.errors import InputError
from surveygate.metrics.pairing_slices import find_pairing_slices
from surveygate.metrics.slices import SliceSettings
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.recordings import read_recording
from surveygate.surveys.sample import Sample
from surveygate.surveys.settings import SurveyMapping
from surveygate.surveys.survey import InvalidReply

TOPICS = ["hr", "hr", "quiz", "quiz"]
TOPIC_INDICES = {"topic=hr": [0, 1], "topic=quiz": [2, 3]}


def create_side(texts=None, **cells_by_column):
    row_count = len(next(iter(cells_by_column.values()), texts or TOPICS))
    return [
        Sample.from_survey(
            InvalidReply("empty"), texts[i] if texts else "", {key: cells[i] for key, cells in cells_by_column.items()}
        )
        for i in range(row_count)
    ]


def index_pairing(base, head, paired=True, **settings):
    members = find_pairing_slices(Pairing(base, head, paired), SliceSettings(**settings), True)
    return {prompt_slice.name: indices for prompt_slice, indices in members.items()}


@pytest.mark.parametrize(("base", "head"), [({"topic": TOPICS}, {}), ({}, {"topic": TOPICS})], ids=["base", "head"])
def test_column_of_one_side_defines_paired_slices(base, head):
    assert index_pairing(create_side(**base), create_side(**head)) == TOPIC_INDICES


@pytest.mark.parametrize("key", ["model", "latency_seconds", "finish_reason", "output_tokens"])
def test_call_column_is_not_sliced_even_if_sides_agree(key):
    assert index_pairing(create_side(**{key: TOPICS}), create_side(**{key: TOPICS})) == {}


@pytest.mark.parametrize("columns", [{"quality": ["low", "low", "high", "high"]}, {"stars": [1, 1, 5, 5]}])
def test_outcome_of_one_side_is_not_sliced(columns):
    assert index_pairing(create_side(**columns), create_side()) == {}


def test_column_on_which_sides_disagree_is_not_sliced():
    assert index_pairing(create_side(tone="aaaabbbb"), create_side(tone="aabbaabb")) == {}


def test_rare_disagreement_omits_only_that_pair():
    members = index_pairing(create_side(tone="a" * 10 + "b" * 10), create_side(tone="a" * 9 + "b" * 11))
    assert members == {"tone=b": list(range(10, 20)), "tone=a": list(range(9))}


def test_unpaired_head_indices_follow_base_indices():
    members = index_pairing(create_side(topic=TOPICS), create_side(topic=["quiz", "HR"]), paired=False)
    assert members == {"topic=hr": [0, 1, 5], "topic=quiz": [2, 3, 4]}


def test_unpaired_column_that_identifies_side_is_not_sliced():
    assert index_pairing(create_side(release="aaaa"), create_side(release="bbbb"), paired=False) == {}


def test_prompts_of_one_side_define_paired_slices():
    head = create_side(["A quiz", "A poll", "A form", "A quiz!"])
    assert index_pairing(create_side(), head, patterns={"quizzes": "quiz"}) == {"quizzes": [0, 3]}


def test_configured_column_is_empty_slice_if_recordings_have_no_columns():
    side = create_side(model="aabb")
    assert index_pairing(side, side, columns=("topic",)) == {"topic:unavailable": []}


def test_configured_column_is_error_if_recordings_have_other_columns():
    with pytest.raises(InputError, match=r"'topik'\. Did you mean 'topic'"):
        index_pairing(create_side(topic=TOPICS), create_side(), columns=("topik",))


def test_columns_of_export_define_slices():
    reply = json.dumps({"questions": [{"text": "Why?", "type": "open_ended"}]})
    records = [{"input": f"Survey {index}", "output": reply, "Topic": topic} for index, topic in enumerate(TOPICS)]
    side = read_recording(records, SurveyParser(SurveyMapping()), "export", print)
    assert index_pairing(side, side, columns=("topic",)) == TOPIC_INDICES
