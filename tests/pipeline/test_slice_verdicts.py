"""A change that hurts few surveys fails, and names the slice that they are in."""

import json
import re
from functools import partial
from zlib import crc32

import pytest

import surveygate
from surveygate.errors import NoVerdict
from surveygate.report.next_steps import format_expect_block
from tests.harness import corpus
from tests.harness.provider import get_corpus_reply
from tests.harness.repository import CONFIG, PROMPT_PATH, fill_reason
from tests.harness.simulation import (
    SimulatedRepository,
    create_provider_error,
    get_system_prompt,
    get_user_prompt,
    install_fake_model,
)

TOPICS = {
    prompt: "hr" if index % 10 == 0 else f"t{index % 3}" for index, prompt in enumerate(corpus.load_replies("v1"))
}
EDITED = corpus.HARMLESS + "Be brief.\n"
QUESTIONS = "n_generated_questions"


def halve_questions(reply):
    survey = json.loads(reply)
    return json.dumps(survey | {"questions": survey["questions"][: len(survey["questions"]) // 2]})


def add_placeholder(reply):
    survey = json.loads(reply)
    survey["questions"][0]["text"] += " at [Company name]"
    return json.dumps(survey)


def is_edited_hr(body):
    return "Be brief" in get_system_prompt(body) and TOPICS[get_user_prompt(body)] == "hr"


def write_reply(mutate, body):
    return mutate(get_corpus_reply(body)) if is_edited_hr(body) else get_corpus_reply(body)


def configure_topics(app, config=""):
    rows = "".join(json.dumps({"prompt": prompt, "topic": topic}) + "\n" for prompt, topic in TOPICS.items())
    config = re.sub("(?m)^user_prompts.*", 'user_prompts = "topics.jsonl"', CONFIG) + config
    app.commit_to_main({"topics.jsonl": rows, "surveygate.toml": config})
    return config


def get_statuses(result):
    return {outcome.slice.name: outcome.status for outcome in result.analyses[0].slices}


def list_affected_names(result):
    return [outcome.slice.name for outcome in result.analyses[0].list_affected_slices()]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The result of halving the HR surveys, and that of the rerun with the offered block."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_fake_model(monkeypatch).write_reply = partial(write_reply, halve_questions)
        app = SimulatedRepository(tmp_path_factory.mktemp("slices"))
        config = configure_topics(app)
        app.edit_prompt(EDITED)
        failure = app.run_check()
        app.write({"surveygate.toml": config + fill_reason(format_expect_block(failure))})
        return failure, app.run_check()


@pytest.mark.continuation
class TestHalvedSlice:
    def test_check_fails(self, runs):
        assert runs[0].verdict == "fail"

    def test_only_that_slice_is_named(self, runs):
        assert list_affected_names(runs[0]) == ["topic=hr"]

    def test_slice_is_examined_whole(self, runs):
        assert runs[0].analyses[0].slices[0].pair_count == 24

    def test_slice_rows_hold_its_prompts(self, runs):
        measurements = runs[0].comparisons[0].measurements
        samples = measurements.select_slice(measurements.analysis.slices[0]).pairing.head
        assert {sample.prompt.columns["topic"] for sample in samples} == {"hr"}

    def test_block_lists_the_loss(self, runs):
        assert QUESTIONS in format_expect_block(runs[0]).partition("down =")[2]

    def test_rerun_passes_without_calls(self, runs):
        assert (runs[1].verdict, runs[1].usage.call_count) == ("pass", 0)

    def test_rerun_names_the_accepted_slice(self, runs):
        assert get_statuses(runs[1])["topic=hr"] == "expected"


def test_harmless_edit_covers_every_topic(app, model):
    configure_topics(app)
    app.edit_prompt(EDITED)
    statuses = get_statuses(app.run_check())
    assert [statuses[f"topic={topic}"] for topic in set(TOPICS.values())] == ["stable"] * 4


def test_general_drift_names_no_slice(app, model):
    configure_topics(app)
    app.edit_prompt(corpus.V2)
    assert list_affected_names(app.run_check(full=True)) == []


def test_no_slice_is_stable_when_every_survey_is_halved(app, model):
    model.write_reply = lambda body: (halve_questions if "Be brief" in get_system_prompt(body) else str)(
        get_corpus_reply(body)
    )
    configure_topics(app)
    app.edit_prompt(EDITED)
    assert "stable" not in get_statuses(app.run_check()).values()


def test_fault_in_one_slice_is_named(app, model):
    model.write_reply = partial(write_reply, add_placeholder)
    configure_topics(app)
    app.edit_prompt(EDITED)
    (outcome,) = app.run_check().analyses[0].list_affected_slices()
    assert (outcome.slice.name, [fault.name for fault in outcome.faults]) == ("topic=hr", ["placeholder"])


def test_invalid_replies_in_one_slice_cannot_be_accepted(app, model):
    model.write_reply = partial(write_reply, lambda reply: "Sorry, no.")
    configure_topics(app)
    app.edit_prompt(EDITED)
    result = app.run_check()
    assert (result.verdict, format_expect_block(result)) == ("fail", None)


def test_slice_beyond_max_prompts_fails_within_it(app, model):
    model.write_reply = partial(write_reply, halve_questions)
    configure_topics(app, "[gate]\nmax_prompts = 120\n")
    app.edit_prompt(EDITED)
    result = app.run_check()
    assert list_affected_names(result) == ["topic=hr"]
    assert result.usage.call_count <= 240


def test_slice_that_the_judge_cannot_read_is_untested(app, model):
    hr_prompts = [prompt for prompt, topic in TOPICS.items() if topic == "hr"]
    model.judge_survey = lambda judge_input: "No." if any(value in hr_prompts for value in judge_input.values()) else {}
    configure_topics(app, '[judge]\nmodel = "openai/gpt-6-luna"\n')
    app.edit_prompt(EDITED)
    assert get_statuses(app.run_check())["topic=hr"] == "untested"


def test_rejected_slice_leaves_no_verdict(app, model):
    model.get_error = lambda body: create_provider_error(400) if TOPICS[get_user_prompt(body)] == "hr" else None
    configure_topics(app)
    app.edit_prompt(EDITED)
    assert isinstance(app.run_check().error, NoVerdict)


def test_baseline_detects_merged_harm_to_one_slice(app, model):
    model.write_reply = partial(write_reply, halve_questions)
    configure_topics(app)
    app.run_baseline()
    app.commit_to_main({PROMPT_PATH: EDITED})
    assert list_affected_names(app.run_baseline()) == ["topic=hr"]


def create_records(name, mutate=str, is_mutated=lambda prompt: TOPICS[prompt] == "hr"):
    return [
        {"prompt": prompt, "topic": TOPICS[prompt], "reply": mutate(reply) if is_mutated(prompt) else reply}
        for prompt, reply in corpus.load_replies(name).items()
    ]


def test_compare_names_the_slice():
    assert list_affected_names(
        surveygate.compare(create_records("v1"), create_records("v1-again", halve_questions))
    ) == ["topic=hr"]


def test_unpaired_compare_names_the_slice():
    base, head = create_records("v1"), create_records("v1-again", halve_questions)
    result = surveygate.compare(*([row | {"prompt": ""} for row in side] for side in (base, head)))
    assert (result.analyses[0].paired, list_affected_names(result)) == (False, ["topic=hr"])


def test_small_slice_is_untested():
    base, head = (
        [row | {"plan": "pro" if index < 5 else "free"} for index, row in enumerate(create_records(name))]
        for name in ("v1", "v1-again")
    )
    assert get_statuses(surveygate.compare(base, head))["plan=pro"] == "untested"


def test_harm_that_follows_no_slice_fails_as_outliers():
    hurt_prompts = {prompt for prompt in TOPICS if crc32(prompt.encode()) % 10 == 0}
    result = surveygate.compare(
        create_records("v1"), create_records("v1-again", halve_questions, hurt_prompts.__contains__)
    )
    (outcome,) = (outcome for outcome in result.analyses[0].outliers if outcome.name == QUESTIONS)
    samples = result.comparisons[0].measurements.all_pairing.head
    assert result.verdict == "fail"
    assert {samples[row].prompt.text for row in outcome.rows} <= hurt_prompts
