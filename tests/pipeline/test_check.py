"""`check`: what is sent, whose rules apply, and what happens when a side does not work."""

import json

import pytest

from surveygate.errors import InputError
from tests.harness import corpus
from tests.harness.provider import get_corpus_reply
from tests.harness.repository import CONFIG, PROMPT_PATH
from tests.harness.simulation import (
    create_provider_error,
    get_pair_count,
    get_system_prompt,
    get_user_prompt,
    join_notes,
    list_features_with_status,
)

NEW_BASELINE = '[[expect]]\nwhy = "Retired"\nnew_baseline = true\n'
REPLACEMENT_CONFIG = CONFIG.replace("gpt-6-luna", "gpt-6.1-terra")


def is_head(body):
    return get_system_prompt(body) != corpus.V1


@pytest.mark.continuation
def test_drifting_edit_fails_at_first_analysis(app, model):
    app.edit_prompt(corpus.V2, "[gate]\nmax_prompts = 40")
    announced = []
    result = app.run_check(on_verdict=announced.append)
    assert result.verdict == "fail"
    assert get_pair_count(announced[0]) == 24
    assert result.usage.call_count == len(model.bodies)
    expected = {"n_open_ended_questions", "n_closed_ended_questions", "n_multiple_selection_questions"}
    assert list_features_with_status(announced[0], "drifted") == expected


def test_harmless_edit_passes_early(app):
    app.edit_prompt(corpus.HARMLESS)
    result = app.run_check()
    assert result.verdict == "pass"
    assert get_pair_count(result) in range(40, 100)


def test_sides_alternate(app, model):
    app.edit_prompt(corpus.V2, "[gate]\nmax_prompts = 24")
    app.run_check(concurrency=1)
    assert list(map(is_head, model.bodies)) == [False, True] * 24


def test_only_configured_parameters_are_sent(app, model):
    app.edit_prompt(corpus.V2, "[params]\ntop_p = 0.5\n")
    app.run_check()
    assert model.bodies[0] | {"messages": None} == {
        "model": "gpt-6-luna",
        "messages": None,
        "top_p": 0.5,
        "store": False,
    }


def test_anthropic_gets_token_limit_cacheable_prompt_and_schema(app, model):
    schema = {"type": "object", "additionalProperties": False}
    config = CONFIG.replace("openai/gpt-6-luna", "anthropic/claude-haiku-5-5") + 'response_schema = "s.json"'
    app.commit_to_main({"surveygate.toml": config, "s.json": json.dumps(schema)})
    app.edit_prompt(corpus.V2)
    assert app.run_check().verdict == "fail"
    assert next(filter(is_head, model.bodies)) | {"messages": None} == {
        "model": "claude-haiku-5-5",
        "max_tokens": 8192,
        "messages": None,
        "system": [{"type": "text", "text": corpus.V2, "cache_control": {"type": "ephemeral"}}],
        "output_config": {"format": {"type": "json_schema", "schema": schema}},
    }


def test_templates_placeholders_and_constants_reach_request(app, model):
    config = """
        system_prompts = ["llm.py:SYSTEM"]
        user_message = "llm.py:USER"
        response_schema = "llm.py:SCHEMA"
        user_prompts = "log.csv"
        model = { provider = "openai", from = "llm.py:MODEL" }
        params = { temperature = { from = "llm.py:HEAT" } }
        placeholders = { tone = "warm", request = "{prompt}" }
    """
    code = """
SYSTEM = 'Be {tone}, in {language}. Reply {"title": "..."}'
USER = f"Request: {request}"
SCHEMA = {"type": "object", "additionalProperties": False}
HEAT = 0.3
MODEL = "gpt-6-luna"
"""
    log = "prompt,Language\n" + "".join('"{}",Welsh\n'.format(p.replace('"', '""')) for p in corpus.load_replies("v1"))
    app.commit_to_main({"surveygate.toml": config, "llm.py": code, "log.csv": log})
    app.write({"llm.py": code.replace("gpt-6-luna", "gpt-6.2-sol")})
    (comparison,), body = app.run_check().comparisons, model.bodies[0]
    assert comparison.verdict == "fail"
    assert comparison.change_summary == "model changed"
    assert get_system_prompt(body) == 'Be warm, in Welsh. Reply {"title": "..."}'
    assert get_user_prompt(body).removeprefix("Request: ") in corpus.load_replies("v1")
    assert body["temperature"] == 0.3
    assert body["response_format"]["json_schema"]["strict"] is True


def test_change_cannot_loosen_its_own_gate(app):
    config = CONFIG + "[gate]\npsi_threshold = 99\nmax_drifted = 99\n"
    app.write({PROMPT_PATH: corpus.V2, "surveygate.toml": config, "user-prompts.jsonl": '"One prompt"\n'})
    result = app.run_check()
    assert result.verdict == "fail"
    assert "edits the gate's rules" in join_notes(result)
    assert "edits the user prompts" in join_notes(result)


def test_each_changed_source_gets_its_own_verdict(app):
    app.commit_to_main({"prompts/second.txt": corpus.V1, "prompts/old.txt": "Alpha", "prompts/older.txt": "Beta"})
    app.write({PROMPT_PATH: corpus.HARMLESS, "prompts/second.txt": corpus.V2, "prompts/new.txt": "Gamma"})
    app.write({"prompts/old.txt": None, "prompts/older.txt": None})
    result = app.run_check()
    verdicts = {comparison.name[8:-4]: comparison.verdict for comparison in result.comparisons}
    assert verdicts == {"system": "pass", "second": "fail", "new": "pass", "old": "skipped", "older": "skipped"}
    assert result.exit_code == 1


@pytest.mark.parametrize(
    ("is_unmapped", "exit_code", "expected_message"),
    [(is_head, 1, "[survey]"), (bool, 2, "form.items[].label"), (lambda body: not is_head(body), 3, "new_baseline")],
    ids=["head", "both", "base"],
)
def test_unmapped_replies_stop_at_first_analysis(app, model, is_unmapped, exit_code, expected_message):
    other_shape = '{"form": {"items": [{"label": "Why?"}]}}'
    model.write_reply = lambda body: other_shape if is_unmapped(body) else get_corpus_reply(body)
    app.edit_prompt(corpus.HARMLESS)
    result = app.run_check()
    assert result.exit_code == exit_code
    assert result.usage.call_count == 48
    assert expected_message in f"{result.error} {join_notes(result)}"


def test_mostly_unknown_types_are_named(app, model):
    model.write_reply = lambda body: get_corpus_reply(body).replace('"type":"', '"type":"x_')
    app.edit_prompt(corpus.HARMLESS)
    result = app.run_check()
    assert result.exit_code == 2
    assert "x_single_choice" in str(result.error)


@pytest.mark.parametrize(
    "files", [{"surveygate.toml": CONFIG + "[gate]\nmax_prompts = 8"}, {"user-prompts.jsonl": '"A"\n"B"\n'}]
)
def test_too_few_prompts_are_refused_before_any_call(app, model, files):
    app.commit_to_main(files)
    app.edit_prompt(corpus.V2)
    result = app.run_check()
    assert result.exit_code == 2
    assert "too few ever to fail" in str(result.error)
    assert model.bodies == []


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"user-prompts.jsonl": '"A"\n{oops\n'}, "user-prompts.jsonl, line 2"),
        ({PROMPT_PATH: "In {language}."}, "{language}"),
    ],
)
def test_unusable_prompts_are_refused_before_any_call(app, model, files, expected_message):
    app.commit_to_main(files)
    app.edit_prompt(corpus.V2)
    with pytest.raises(InputError) as raised:
        app.run_check()
    assert expected_message in str(raised.value)
    assert model.bodies == []


def test_too_few_valid_pairs_give_no_verdict(app):
    app.edit_prompt(corpus.HARMLESS, "[gate]\nmax_prompts = 30")
    assert app.run_check().exit_code == 3


def test_missing_key_of_one_side_spends_nothing_on_other(app, model):
    app.write({"surveygate.toml": CONFIG.replace("openai/gpt-6-luna", "anthropic/claude-haiku-5-5")})
    assert "ANTHROPIC_API_KEY is not set" in str(app.run_check(environment={"ANTHROPIC_API_KEY": ""}).error)
    assert model.bodies == []


@pytest.mark.parametrize("is_allowed", [False, True])
def test_personal_data_is_sent_only_if_allowed(app, model, is_allowed):
    prompts = [json.dumps(p + " Ask help@example.test." * (n % 2)) for n, p in enumerate(corpus.load_replies("v1"))]
    config = CONFIG + f"[gate]\nsend_personal_data = {str(is_allowed).lower()}"
    app.commit_to_main({"surveygate.toml": config, "user-prompts.jsonl": "\n".join(prompts)})
    app.edit_prompt(corpus.V2)
    assert app.run_check().verdict == "fail"
    assert ("example.test" in str(model.bodies)) == is_allowed


def retire_base_model(model):
    message = "The model `gpt-6-luna` does not exist"
    model.get_error = lambda body: create_provider_error(404, message) if body["model"] == "gpt-6-luna" else None


def test_retired_base_model_is_replaced_by_cached_baseline(app, model):
    app.run_baseline()
    retire_base_model(model)
    app.write({"surveygate.toml": REPLACEMENT_CONFIG + '[[expect]]\nwhy = "Retired"\nup = ["cost_per_survey"]\n'})
    result = app.run_check(fresh=True)
    assert result.verdict == "pass"
    assert "cached baseline" in join_notes(result)


def test_retired_base_model_without_cache_needs_new_baseline(app, model):
    retire_base_model(model)
    app.write({"surveygate.toml": REPLACEMENT_CONFIG})
    result = app.run_check()
    assert result.exit_code == 3
    assert "new_baseline = true" in str(result.error)


@pytest.mark.parametrize(("has_invalid_replies", "verdict"), [(False, "pass"), (True, "fail")])
def test_new_baseline_must_give_valid_replies(app, model, has_invalid_replies, verdict):
    retire_base_model(model)
    if has_invalid_replies:
        model.write_reply = lambda body: get_corpus_reply(body)[: None if len(get_user_prompt(body)) % 2 else 50]
    app.write({"surveygate.toml": REPLACEMENT_CONFIG + NEW_BASELINE})
    assert app.run_check().verdict == verdict


def test_new_baseline_does_not_skip_working_base(app):
    app.write({PROMPT_PATH: corpus.V2, "surveygate.toml": CONFIG + NEW_BASELINE})
    result = app.run_check()
    assert result.verdict == "fail"
    assert "does not skip it" in join_notes(result)
