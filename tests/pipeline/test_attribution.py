"""After a failure, the edit that caused it is named."""

import json

import jsonschema
import pytest

from surveygate.report.causes import describe_causes
from surveygate.report.html import render_html
from surveygate.report.json_report import serialize_run_result
from surveygate.report.junit import render_junit
from surveygate.report.terminal import render_terminal
from tests.harness.provider import get_corpus_reply
from tests.harness.repository import CONFIG, PROMPT_PATH, ROOT
from tests.harness.simulation import get_system_prompt, join_notes, list_features_with_status

BASE_PROMPT = "You write surveys.\nReply in JSON.\n"
CAUSE = "Good practice: prefer closed questions."
THREE_EDITS = f"{BASE_PROMPT}Be kind.\n{CAUSE}\nBe clear.\n"


@pytest.fixture
def app(app):
    app.commit_to_main({PROMPT_PATH: BASE_PROMPT})
    app.edit_prompt(THREE_EDITS)
    return app


def list_causes(result):
    (comparison,) = result.comparisons
    return list(comparison.causes)


def test_harmful_edit_is_named_among_three(app):
    app.run_check()
    result = app.run_check(explain=True)
    (cause,) = list_causes(result)
    assert result.verdict == "fail"
    assert cause.path == PROMPT_PATH
    assert cause.line == 4
    assert set(cause.features) == list_features_with_status(result, "drifted")
    assert result.usage.call_count in range(16, 49)


def test_reports_name_cause(app):
    result = app.run_check(explain=True)
    terminal_text = " ".join(render_terminal(result).split())
    assert f"The cause is line 4 of {PROMPT_PATH}, “{CAUSE}”: open-ended questions fell from 1.7 to 0." in terminal_text
    assert f"The cause is line 4 of {PROMPT_PATH}" in render_html(result)
    assert f"The cause is line 4 of {PROMPT_PATH}" in render_junit(result)
    assert f"(line 4 of {PROMPT_PATH})" not in describe_causes(result.comparisons[0])[0]
    assert f"The cause is line 4… (line 4 of {PROMPT_PATH}):" in describe_causes(result.comparisons[0], 2)[0]
    schema = json.loads((ROOT / "surveygate/report/report.schema.json").read_text())
    jsonschema.validate(serialize_run_result(result), schema)


def test_rerun_names_same_cause_with_no_call(app):
    first, second = app.run_check(explain=True), app.run_check(explain=True)
    assert list_causes(second) == list_causes(first)
    assert second.usage.call_count == 0


def test_single_edit_needs_no_call(app):
    app.edit_prompt(f"{BASE_PROMPT}{CAUSE}\n")
    app.run_check()
    result = app.run_check(explain=True)
    assert [cause.line for cause in list_causes(result)] == [3]
    assert result.usage.call_count == 0


def test_model_swap_counts_as_edit(app):
    app.write({PROMPT_PATH: f"{BASE_PROMPT}Be kind.\n", "surveygate.toml": CONFIG.replace("luna", "sol")})
    assert [(cause.path, cause.line) for cause in list_causes(app.run_check(explain=True))] == [("surveygate.toml", 3)]


def test_fault_is_attributed(app, model):
    def write_reply(body):
        survey = json.loads(get_corpus_reply(body | {"messages": body["messages"][-1:]}))
        return json.dumps(survey | {"title": ""} if "Be clear" in get_system_prompt(body) else survey)

    model.write_reply = write_reply
    (cause,) = list_causes(app.run_check(explain=True))
    assert cause.line == 5
    assert cause.features[0] == "no_title"


@pytest.mark.parametrize(("config", "explain"), [("", False), ("[gate]\nexplain = false\n", True)])
def test_flag_and_config_disable_attribution(app, model, config, explain):
    app.edit_prompt(THREE_EDITS, config)
    result = app.run_check(explain=explain)
    assert result.verdict == "fail"
    assert list_causes(result) == []
    assert len(set(map(get_system_prompt, model.bodies))) == 2


def test_invalid_variants_name_no_edit(app, model):
    complete_prompts = (BASE_PROMPT.strip(), THREE_EDITS.strip())
    model.write_reply = lambda body: (
        get_corpus_reply(body) if get_system_prompt(body).strip() in complete_prompts else "Pardon?"
    )
    result = app.run_check(explain=True)
    assert result.verdict == "fail"
    assert list_causes(result) == []
    assert "No single edit explains it" in join_notes(result)


def test_exhausted_budget_ends_attribution_and_keeps_verdict(app):
    cost = app.run_check().usage.cost
    app.edit_prompt(THREE_EDITS, f"[gate]\nmax_cost = {cost / 1000:.9f}\n")
    result = app.run_check(explain=True)
    assert result.verdict == "fail"
    assert result.error is None
    assert list_causes(result) == []
    assert "The search for the edit that did it stopped" in join_notes(result)


def test_dry_run_counts_attribution_in_maximum_only(app):
    disabled, enabled = app.estimate_cost(explain=False), app.estimate_cost(explain=True)
    assert enabled.attribution.call_count == 160
    assert enabled.maximum.call_count - disabled.maximum.call_count == 160
    assert enabled.expected == disabled.expected


def test_variants_of_two_models_do_not_invalidate_each_other(app):
    app.write({PROMPT_PATH: f"{BASE_PROMPT}Be kind.\n", "surveygate.toml": CONFIG.replace("luna", "sol")})
    app.run_check(explain=True)
    result = app.run_check(explain=True)
    assert result.usage.call_count == 0
    assert "another snapshot" not in join_notes(result)


def test_rise_in_faulty_questions_per_survey_is_attributed(app, model):
    def write_reply(body):
        survey = json.loads(get_corpus_reply(body | {"messages": body["messages"][-1:]}))
        faulty_count = 6 if "Be clear" in get_system_prompt(body) else 1
        survey["questions"] += (
            {
                "text": f"How many units of product line {index} did you order?",
                "type": "single_choice",
                "options": ["1-5", "5-10" if index < faulty_count else "6-10", "11-20"],
            }
            for index in range(6)
        )
        return json.dumps(survey)

    model.write_reply = write_reply
    (cause,) = list_causes(app.run_check(explain=True))
    assert (cause.line, cause.features[0]) == (5, "overlapping_ranges")
