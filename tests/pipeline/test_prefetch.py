"""Prefetch and concurrent comparisons change when a verdict comes, never what it is."""

import gc
import json
import random

import pytest

from surveygate.report.json_report import serialize_run_result
from tests.harness import corpus
from tests.harness.provider import extract_judge_input, get_corpus_reply
from tests.harness.repository import CONFIG, PROMPT_PATH
from tests.harness.simulation import create_provider_error, get_pair_count, get_system_prompt, get_user_prompt

JUDGE = '[judge]\nmodel = "openai/gpt-6-luna"\n'
FIRST_ANALYSIS_CALLS = 48
NEVER = 1e6  # seconds


def count_started_before(model, seconds):
    return sum(start_time < model.start_times[0] + seconds for start_time in model.start_times)


def serialize_comparisons(result):
    """Return them without the latency, which the tests vary."""
    comparisons = serialize_run_result(result)["comparisons"]
    for comparison in comparisons:
        comparison["ratios"] = [ratio for ratio in comparison["ratios"] if ratio["name"] != "latency_seconds"]
        for side, usage in comparison["usage"].items():
            comparison["usage"][side] = {name: value for name, value in usage.items() if "latency" not in name}
    return comparisons


def run_serially(app, model):
    """Return the result of a check with one request at a time, and the user prompts that its verdict needed."""
    result = app.run_check(concurrency=1, environment={"SURVEYGATE_CACHE_DIR": str(app.directory / "serial")})
    prompts = list(dict.fromkeys(map(get_user_prompt, model.bodies)))[: get_pair_count(result)]
    model.bodies.clear()
    return result, prompts


def test_later_pairs_start_while_analysis_waits(app, model):
    app.edit_prompt(corpus.HARMLESS)
    model.get_latency = lambda body: 5 if len(model.bodies) == 1 else 1
    assert app.run_check().verdict == "pass"
    assert count_started_before(model, 5) > FIRST_ANALYSIS_CALLS + 30


def test_judge_starts_before_generation_ends(app, model):
    app.edit_prompt(corpus.HARMLESS, JUDGE)
    model.get_latency = lambda body: 5 if len(model.bodies) == 2 else 1  # the first request is the judge's trial
    result = app.run_check()
    assert result.verdict == "pass"
    assert not extract_judge_input(model.bodies[1])
    assert sum(bool(extract_judge_input(body)) for body in model.bodies[: count_started_before(model, 6)]) > 30
    assert result.usage.call_count == len(model.bodies)


@pytest.mark.parametrize("seed", range(2))
def test_latencies_do_not_change_verdict_and_every_call_is_counted_and_cached(app, model, seed):
    app.edit_prompt(corpus.HARMLESS)
    serial_result, _ = run_serially(app, model)
    random_generator = random.Random(seed)
    model.get_latency = lambda body: random_generator.lognormvariate(0, 0.4)
    result = app.run_check()
    assert serialize_comparisons(result) == serialize_comparisons(serial_result)
    assert result.usage.call_count == len(model.bodies)
    assert app.run_check().usage.call_count == 0
    cached_count = result.usage.call_count - result.usage.unpriced_call_count
    assert app.estimate_cost(full=True).cache_hit_count == cached_count


def test_prefetched_cache_hit_counts_only_if_used(app, model):
    app.edit_prompt(corpus.V1, "[gate]\nmax_prompts = 100")
    app.run_baseline()
    app.edit_prompt(corpus.HARMLESS)
    result = app.run_check()
    assert result.usage.cache_hit_count == get_pair_count(result)


@pytest.fixture
def early_failure(app, model):
    """A fault fails this edit at 24 pairs, while its features make the prefetcher start 40."""
    app.edit_prompt(corpus.HARMLESS)
    model.write_reply = lambda body: "Here: " * ("Thank you." in get_system_prompt(body)) + get_corpus_reply(body)
    result, needed_prompts = run_serially(app, model)
    assert result.verdict == "fail"
    assert len(needed_prompts) == 24
    model.get_latency = lambda body: 4 if get_user_prompt(body) == needed_prompts[3] else 1
    return result, needed_prompts


@pytest.mark.parametrize(("status", "headers"), [(400, {}), (429, {"retry-after": "1"}), (401, {})])
def test_error_in_unneeded_request_changes_nothing(app, model, early_failure, status, headers):
    expected, needed_prompts = early_failure
    model.get_error = lambda body: (
        None if get_user_prompt(body) in needed_prompts else create_provider_error(status, headers=headers)
    )
    result = app.run_check()
    assert len(model.bodies) > FIRST_ANALYSIS_CALLS
    assert result.error is None
    assert serialize_comparisons(result) == serialize_comparisons(expected)


def test_unneeded_request_that_hangs_is_abandoned_and_counted(app, model, early_failure):
    (expected, needed_prompts), get_latency = early_failure, model.get_latency
    model.get_latency = lambda body: get_latency(body) if get_user_prompt(body) in needed_prompts else NEVER
    result = app.run_check(deadline=1)
    assert serialize_comparisons(result) == serialize_comparisons(expected)
    assert result.usage.unpriced_call_count > 0
    assert result.usage.call_count - FIRST_ANALYSIS_CALLS == result.usage.unpriced_call_count
    assert result.usage.call_count == len(model.bodies)


def test_verdict_is_announced_before_late_responses_which_are_cached(app, model, early_failure):
    (_, needed_prompts), get_latency, announced = early_failure, model.get_latency, []
    model.get_latency = lambda body: get_latency(body) if get_user_prompt(body) in needed_prompts else 4
    result = app.run_check(on_verdict=announced.append)
    assert [early.verdict for early in announced] == ["fail"]
    assert announced[0].usage.call_count < result.usage.call_count
    assert result.usage.unpriced_call_count == 0
    assert app.estimate_cost(full=True).cache_hit_count == len(model.bodies)


def test_unneeded_failures_do_not_add_to_needed_one(app, model, early_failure):
    _, needed_prompts = early_failure
    rejected_bodies, accepted_prompts = [], {*needed_prompts} - {needed_prompts[3]}

    def get_error(body):
        if "Thank you." in get_system_prompt(body) and get_user_prompt(body) not in accepted_prompts:
            rejected_bodies.append(body)
            return create_provider_error(400)
        return None

    model.get_error = get_error
    result = app.run_check()
    assert len(rejected_bodies) > 12
    assert result.verdict == "fail"
    assert get_pair_count(result) == 23


def test_prefetch_leaves_enough_budget_for_verdict_and_judge(app, model, early_failure):
    token_limit = "max_completion_tokens = 601\n"
    config = f"[params]\n{token_limit}{JUDGE}[judge.params]\n{token_limit}[gate]\nmax_cost = "
    app.edit_prompt(corpus.HARMLESS, f"{config}5")
    app.run_check()
    max_cost = 1.12 * app.run_check().usage.saved_cost
    app.edit_prompt(corpus.HARMLESS, f"{config}{max_cost}")
    result = app.run_check(fresh=True)
    assert result.verdict == "fail"
    assert result.usage.cost <= max_cost


def edit_three_prompts(app, config=""):
    prompts = {f"prompts/{name}.txt": f"{name}. {corpus.V1}" for name in "abc"}
    app.commit_to_main(prompts | {"surveygate.toml": CONFIG + config})
    app.write({path: f"{text}Good practice" for path, text in prompts.items()})


def test_comparisons_run_concurrently_and_are_reported_in_order(app, model):
    edit_three_prompts(app)
    result = app.run_check()
    assert model.max_pending_count > 70  # one comparison may have 64
    assert [(c.name, c.verdict) for c in result.comparisons] == [(f"prompts/{name}.txt", "fail") for name in "abc"]


def test_concurrency_option_bounds_all_comparisons_together(app, model):
    edit_three_prompts(app)
    assert app.run_check(concurrency=5).verdict == "fail"
    assert model.max_pending_count == 5


def test_small_budget_gives_first_comparison_its_verdict(app):
    edit_three_prompts(app, "[params]\nmax_completion_tokens = 601\n[gate]\nmax_cost = 0.035")
    result = app.run_check()
    assert result.comparisons[0].verdict == "fail"
    assert "budget" in str(result.error)


def test_error_in_one_comparison_keeps_responses_of_others(app, model):
    edit_three_prompts(app)
    model.get_error = lambda body: create_provider_error(400) if get_system_prompt(body).startswith("a.") else None
    model.get_latency = lambda body: 0.5 if get_system_prompt(body).startswith("a.") else 3
    result = app.run_check()
    assert result.exit_code == 3
    assert result.usage.call_count > 0
    assert result.usage.unpriced_call_count == 0


def test_slow_rejection_of_judge_trial_logs_no_exception(app, model, caplog):
    app.edit_prompt(corpus.HARMLESS, JUDGE)
    model.get_error = lambda body: create_provider_error(401, "Bad key.")
    assert "OPENAI_API_KEY" in str(app.run_check().error)
    gc.collect(1)  # a task logs an unretrieved exception when it is collected
    assert caplog.records == []


def test_sources_with_shared_base_both_see_unannounced_model_change(app, model):
    app.commit_to_main({"surveygate.toml": f"{CONFIG}{JUDGE}[gate]\nmax_prompts = 44", "prompts/b.txt": corpus.V1})
    app.run_baseline()

    def write_reply(body):
        survey = json.loads(corpus.load_replies("v2")[get_user_prompt(body)])
        return json.dumps(survey | {"title": survey["title"] + " Zed" * ("Slow." in get_system_prompt(body))})

    model.write_reply = write_reply
    model.get_latency = lambda body: 8 if "Zed" in get_user_prompt(body) else 1
    app.write({PROMPT_PATH: f"{corpus.V1}Quick.", "prompts/b.txt": f"{corpus.V1}Slow."})
    assert [comparison.verdict for comparison in app.run_check().comparisons] == ["pass", "pass"]
