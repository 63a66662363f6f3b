"""A pass needs enough replies that were really read."""

import json

import pytest

import surveygate
from surveygate.errors import InputError, NoVerdict
from tests.harness import corpus
from tests.harness.provider import get_corpus_reply
from tests.harness.repository import CONFIG, PROMPT_PATH
from tests.harness.simulation import get_system_prompt, join_notes, list_features_with_status

V1, V1_AGAIN, V2 = map(corpus.load_records, ("v1", "v1-again", "v2"))


def truncate_replies(records, valid_interval):
    return [r | {"reply": r["reply"][:200]} if index % valid_interval else r for index, r in enumerate(records)]


@pytest.mark.parametrize("pair_count", [12, 39])
def test_compare_cannot_pass_on_under_40_pairs(pair_count):
    with pytest.raises(NoVerdict, match="40"):
        surveygate.compare(V1[:pair_count], V1_AGAIN[:pair_count])


def test_compare_passes_on_40_pairs():
    assert surveygate.compare(V1[:40], V1_AGAIN[:40]).verdict == "pass"


def test_compare_can_fail_on_under_40_pairs():
    assert surveygate.compare(V1[:30], V2[:30]).verdict == "fail"


@pytest.mark.parametrize("valid_interval", [25, 1000])
def test_repair_passes_and_says_that_nothing_was_compared(valid_interval):
    (comparison,) = surveygate.compare(truncate_replies(V1[:80], valid_interval)[1:], V1_AGAIN[1:80]).comparisons
    assert comparison.verdict == "pass"
    assert comparison.notes[-1] == "Nothing else was compared."


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (truncate_replies(V1[:80], 25), truncate_replies(V1_AGAIN[:80], 2)),
        (truncate_replies(V1[:30], 25), V1_AGAIN[:30]),
        (truncate_replies(V1, 4), truncate_replies(V1_AGAIN, 4)),
        ([r if index < 3 else r | {"reply": {"form": r["reply"]}} for index, r in enumerate(V1)], V2),
    ],
    ids=["half repaired", "too few", "both broken", "base unmapped"],
)
def test_incomplete_repair_gives_no_verdict(base, head):
    with pytest.raises((NoVerdict, InputError)):
        surveygate.compare(base, head)


def test_custom_feature_without_values_gets_note(tmp_path):
    (config := tmp_path / "config.toml").write_text('features.absent.jmespath = "nonesuch"')
    (comparison,) = surveygate.compare(V1[:40], V1[:40], config).comparisons
    assert comparison.notes == ["The custom feature absent has no value in any reply. Check its expression."]


def test_check_passes_repair_at_40_pairs(app, model):
    model.write_reply = lambda body: "Sorry." if get_system_prompt(body) == corpus.V1 else get_corpus_reply(body)
    app.edit_prompt(corpus.HARMLESS)
    result = app.run_check()
    assert result.verdict == "pass"
    assert result.usage.call_count == 80
    assert "repairs a broken old side" in join_notes(result)


@pytest.mark.parametrize(("is_invalid", "exit_code"), [(lambda n: n % 5, 3), (lambda n: n == 0, 0)], ids=["80%", "one"])
def test_invalid_reply_extends_smoke_test_to_40(app, model, is_invalid, exit_code):
    model.write_reply = lambda body: "Sorry." if is_invalid(model.bodies.index(body)) else get_corpus_reply(body)
    app.write({"prompts/new.txt": "Write one poll."})
    result = app.run_check()
    assert result.exit_code == exit_code
    assert result.usage.call_count == 40


def test_head_mapping_cannot_hide_questions(app, model):
    def write_reply(body):
        survey = json.loads(get_corpus_reply(body))
        added = [{"text": f"Buy plan {n}?", "type": "upsell"} for n in range(5) if "Sell" in get_system_prompt(body)]
        return json.dumps(survey | {"questions": survey["questions"] + added})

    model.write_reply = write_reply
    app.write({PROMPT_PATH: corpus.V1 + "Sell.", "surveygate.toml": CONFIG + 'survey.types.layout = ["upsell"]'})
    assert "n_generated_questions" in list_features_with_status(app.run_check(), "drifted")


@pytest.mark.parametrize(("mapping", "exit_code"), [('types.other = ["scale"]', 0), ('questions = "items"', 2)])
def test_head_mapping_cannot_fail_equal_replies_but_must_read_them(app, model, mapping, exit_code):
    model.write_reply = lambda body: get_corpus_reply(body).replace('"rating"', '"scale"')
    app.write({PROMPT_PATH: corpus.V1 + "Go.", "surveygate.toml": f"{CONFIG}survey.{mapping}"})
    assert app.run_check().exit_code == exit_code


def test_large_unconfirmed_rise_in_invalid_replies_gives_no_verdict():
    head = [*truncate_replies(V1_AGAIN[:10], 10), *V1_AGAIN[10:60]]
    with pytest.raises(NoVerdict, match=r"only 51 of 60 new replies.*too few rows to confirm"):
        surveygate.compare(V1[:60], head)


def test_few_new_invalid_replies_pass():
    assert surveygate.compare(V1[:60], [*truncate_replies(V1_AGAIN[:4], 4), *V1_AGAIN[4:60]]).verdict == "pass"
