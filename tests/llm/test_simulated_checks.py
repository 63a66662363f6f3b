"""Verdicts under provider faults and with stale caches: whole checks, in process on a virtual clock."""

import json
import random
import time
from pathlib import Path

import pytest

from surveygate.llm.cache import CACHE_FILE_NAME, SECONDS_PER_DAY
from tests.harness import corpus
from tests.harness.provider import get_corpus_reply
from tests.harness.repository import CONFIG
from tests.harness.simulation import (
    create_provider_error,
    get_pair_count,
    get_system_prompt,
    get_user_prompt,
    join_notes,
)
from tests.llm.fakes import FOREVER

SMALL_GATE = "[gate]\nmax_prompts = 44\n"


@pytest.fixture
def app_after_model_change(app, model):
    """A harmless edit, with a cached baseline from before the provider changed the model's behaviour."""
    app.edit_prompt(corpus.V1, SMALL_GATE)
    app.run_baseline()
    model.write_reply = lambda body: get_corpus_reply(body | {"model": "sol"})
    app.edit_prompt(corpus.HARMLESS)
    return app


def is_head(body):
    return get_system_prompt(body) != corpus.V1


def test_second_edit_reuses_base_responses(app, model):
    app.edit_prompt(corpus.V2, "[gate]\nmax_prompts = 24")
    app.run_check(concurrency=1)
    app.edit_prompt(corpus.HARMLESS, "")
    assert app.run_check().usage.cache_hit_count == 24
    base_bodies = [json.dumps(body) for body in model.bodies if not is_head(body)]
    assert len(base_bodies) == len(set(base_bodies))


def test_new_model_version_is_not_attributed_to_change(app_after_model_change, model):
    model.model_version = "2027-02-02"
    result = app_after_model_change.run_check()
    assert result.verdict == "pass"
    assert "another snapshot" in join_notes(result)
    assert list(result.comparisons[0].base.model_versions) == ["gpt-6-luna-2027-02-02"]


def test_unversioned_model_change_is_not_attributed_to_change(app_after_model_change):
    result, rerun_result = app_after_model_change.run_check(), app_after_model_change.run_check()
    assert result.verdict == "pass"
    assert "generated again" in join_notes(result)
    assert rerun_result.verdict == "pass"
    assert rerun_result.usage.call_count == 0


def test_model_version_seen_in_later_analysis_replaces_all_cached_responses(app, model):
    app.edit_prompt(corpus.HARMLESS, "[gate]\nmax_prompts = 32")
    app.run_check()
    app.edit_prompt(corpus.HARMLESS, "")
    model.model_version = "2027-02-02"
    result = app.run_check()
    assert result.verdict == "pass"
    assert result.usage.cache_hit_count == 0


def test_expired_responses_are_replaced_unless_model_is_retired(app, model, monkeypatch):
    app.edit_prompt(corpus.V1, SMALL_GATE)
    past_time = time.time() - 40 * SECONDS_PER_DAY
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: past_time)
        app.run_baseline()

    model.get_error = lambda body: body["model"] == "gpt-6-luna" and create_provider_error(404, "Retired")
    app.write({"surveygate.toml": CONFIG.replace("gpt-6-luna", "gpt-6.2-sol")})
    retired_result = app.run_check()
    assert retired_result.verdict == "fail"
    assert "whatever its age" in join_notes(retired_result)

    model.get_error = lambda body: None
    available_result = app.run_check()
    assert available_result.usage.cache_hit_count == get_pair_count(available_result)
    assert "days old" in join_notes(available_result)


def test_committed_cache_is_not_used(app):
    app.edit_prompt(corpus.V2)
    app.run_check()
    content = (app.directory / "cache" / CACHE_FILE_NAME).read_bytes()
    app.commit({f"tracked/{CACHE_FILE_NAME}": content, "link": Path("tracked")})
    for cache_directory in ("tracked", "link"):
        result = app.run_check(environment={"SURVEYGATE_CACHE_DIR": str(app.path / cache_directory)})
        assert result.verdict == "fail"
        assert result.usage.cache_hit_count == 0
        assert "committed" in join_notes(result)


def test_transient_faults_do_not_change_result(app, model):
    app.edit_prompt(corpus.V2)
    clean_result, random_generator = app.run_check(), random.Random(1)
    model.bodies.clear()
    model.get_latency = lambda body: FOREVER if len(model.bodies) == 5 else 0.1
    model.get_error = lambda body: (
        random_generator.random() < 0.3 and create_provider_error(random_generator.choice([429, 500, 529, None]))
    )
    result = app.run_check(fresh=True)
    assert result.verdict == "fail"
    assert result.analyses[0].features == clean_result.analyses[0].features
    assert result.usage.cache_hit_count == 0
    assert "Fresh run" in join_notes(result)


@pytest.mark.parametrize("is_affected", [lambda body: True, is_head], ids=["both sides", "head"])
def test_outage_gives_no_verdict(app, model, is_affected):
    app.edit_prompt(corpus.HARMLESS)
    model.get_error = lambda body: is_affected(body) and create_provider_error(503, "Unavailable")
    result = app.run_check()
    assert result.exit_code == 3
    assert result.verdict == "error"
    assert "Unavailable" in str(result.error)


@pytest.mark.parametrize(
    ("interval", "is_head_only", "expected_exit_code", "expected_message"),
    [(40, False, 0, "dropped from both sides"), (11, False, 3, "more than 5%"), (16, True, 3, "unbalanced")],
)
def test_rejected_prompts_are_dropped_only_if_few_and_balanced(
    app, model, interval, is_head_only, expected_exit_code, expected_message
):
    app.edit_prompt(corpus.HARMLESS)
    failing_prompts = set(list(corpus.load_replies("v1"))[::interval])
    model.get_error = lambda body: (
        get_user_prompt(body) in failing_prompts and (is_head(body) or not is_head_only) and create_provider_error(400)
    )
    result = app.run_check(full=True)
    assert result.exit_code == expected_exit_code
    assert expected_message in str(result.error or join_notes(result))


def test_error_that_echoes_prompt_is_omitted_without_quote(app, model):
    app.edit_prompt(corpus.V2, "[gate]\nquote = false")
    model.get_error = lambda body: create_provider_error(400, f"Cannot handle: {get_user_prompt(body)}")
    result = app.run_check()
    output = f"{result.error} {join_notes(result)}"
    assert result.exit_code == 3
    assert not any(prompt[:30] in output for prompt in corpus.load_replies("v1"))


def test_max_cost_aborts_check_and_usage_equals_billed_cost(app, model):
    app.commit_to_main({"surveygate.toml": CONFIG.replace("gpt-6-luna", "gpt-6.2-sol") + "[gate]\nmax_cost = 0.5"})
    app.edit_prompt(corpus.HARMLESS)
    result = app.run_check(full=True)
    assert result.exit_code == 3
    assert "max_cost" in str(result.error)
    assert result.usage.cost == pytest.approx(len(model.bodies) * (250 * 2 + 600 * 10) / 1e6)


def test_estimate_bounds_cost_of_full_run(app):
    app.edit_prompt(corpus.V2)
    estimate = app.estimate_cost()
    assert estimate.expected.cost < app.run_check(full=True).usage.cost < estimate.maximum.cost
    assert app.estimate_cost(full=True).maximum.call_count == 0
    assert app.estimate_cost().maximum.call_count > 0  # a suspect slice may need further prompts
