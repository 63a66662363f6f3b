"""Cost and latency from the provider, the cache, the reference and recordings to a verdict."""

import json
from dataclasses import replace

import pytest

from surveygate.config.load import build_config
from surveygate.llm.options import RunOptions
from surveygate.llm.prices import PriceResolver, compute_recorded_cost
from surveygate.llm.request import Request, Response, TokenCounts, TokenPrice
from surveygate.metrics.usage import summarize_usage
from surveygate.pipeline.compare import compare_recordings
from surveygate.pipeline.generate import generate_records
from surveygate.sources.project import Overrides, find_project
from surveygate.surveys.recorded_usage import parse_usage
from tests.harness import corpus
from tests.harness.provider import get_corpus_reply
from tests.harness.repository import CONFIG, PROMPT_PATH
from tests.harness.simulation import get_system_prompt

SMALL_CONFIG = CONFIG + "[gate]\nmax_prompts = 40\n"
LATENCY_CONFIG = SMALL_CONFIG + "max_latency_increase = 0.5\n"


def set_output_tokens(model, get_count):
    send_request = model.send_request

    async def send_with_tokens(request):
        return replace(await send_request(request), tokens=TokenCounts(250, get_count(get_system_prompt(request.body))))

    model.send_request = send_with_tokens


def list_failed_ratios(result):
    return [outcome.name for analysis in result.analyses for outcome in analysis.ratios if outcome.fails]


def test_cached_baseline_has_cost_and_latency(app, model):
    app.commit_to_main({"surveygate.toml": SMALL_CONFIG})
    app.run_baseline()
    app.edit_prompt(corpus.V1 + "Thanks.\n")
    pairing = app.run_check().comparisons[0].measurements.pairing
    base, head = summarize_usage(pairing.base), summarize_usage(pairing.head)
    assert pairing.base[0].response.is_cached
    assert base.cost_per_survey == head.cost_per_survey > 0
    assert base.latency_seconds == pytest.approx(1)


@pytest.mark.parametrize(("base_latency", "failures"), [(3.0, []), (1.0, ["latency_seconds"])])
def test_latency_fails_only_against_base_of_same_run(app, model, base_latency, failures):
    app.commit_to_main({"surveygate.toml": LATENCY_CONFIG})
    app.run_baseline()
    model.get_latency = lambda body: 3.0 if "Thanks" in get_system_prompt(body) else base_latency
    app.edit_prompt(corpus.V1 + "Thanks.\n")
    assert list_failed_ratios(app.run_check()) == failures


def test_baseline_fails_on_costs_that_add_up(app, model):
    set_output_tokens(model, lambda prompt: 600 + 250 * prompt.count("Thanks"))
    app.commit_to_main({"surveygate.toml": SMALL_CONFIG})
    failures = []
    for count in range(3):
        app.commit_to_main({PROMPT_PATH: corpus.V1 + "Thanks.\n" * count + "\n"})
        failures.append(list_failed_ratios(app.run_baseline()))
    assert failures == [[], [], ["cost_per_survey"]]


def test_generated_recording_has_usage_and_columns_and_is_priced(app):
    rows = [{"prompt": prompt, "topic": "hr", "usage": "high"} for prompt in corpus.load_replies("v1")]
    app.commit_to_main({"surveygate.toml": SMALL_CONFIG, "user-prompts.jsonl": "\n".join(map(json.dumps, rows))})
    project = find_project(app.path / "surveygate.toml", Overrides())
    base, _ = generate_records(project, RunOptions(app.environment), project.working_tree, None)
    assert (base[0]["usage"], base[0]["latency_seconds"]) == ({"input_tokens": 250, "output_tokens": 600}, 1)
    assert base[0]["topic"] == "hr"
    config = build_config({"prices": {"gateway/writer": {"input": 500, "output": 900}}}, "my.toml")
    result = compare_recordings([base, [row | {"model": "writer"} for row in base]], config, None, {})
    assert list_failed_ratios(result) == ["cost_per_survey"]
    assert result.comparisons[0].measurements.pairing.head[0].prompt.columns == {"topic": "hr"}


def test_list_cost_has_no_cache_discount():
    request = Request("openai", "chat", {"model": "gpt-4o"})
    responses = (Response("", tokens=TokenCounts(1000, 100, count), request=request) for count in (0, 900))
    assert [PriceResolver().add_list_cost(response).usage.cost for response in responses] == [0.0035, 0.0035]


def test_list_cost_is_never_assumed():
    response = Response("", tokens=TokenCounts(1, 1), cost=1.0, request=Request("openai", "chat", {"model": "unknown"}))
    assert PriceResolver().add_list_cost(response).usage.cost is None


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("gpt-4o-2024-08-06", 2.5),
        ("openai/gpt-4o", 2.5),
        ("box/writer", 7),
        ("writer-2027-01-01", 7),
        ("writer-large", None),
        ("gpt-oss-120b", None),
    ],
)
def test_recorded_model_is_priced_by_name(model, expected):
    assert compute_recorded_cost(model, TokenCounts(1_000_000, 0), {"box/writer": TokenPrice(7, 9)}) == expected


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 20}},
        {"input_tokens": 5, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 5, "output_tokens": 5},
        {"inputTokens": "30", "outputTokens": 5.0},
    ],
)
def test_recorded_token_spellings_are_read(usage):
    assert parse_usage({"usage": usage}).tokens == TokenCounts(30, 5)


@pytest.mark.parametrize(
    "value", [None, -1, True, "slow", float("nan"), float("inf"), 10**400, [1]], ids=lambda value: repr(value)[:9]
)
def test_malformed_recorded_value_is_unknown(value):
    assert parse_usage({"usage": {"input_tokens": 9, "output_tokens": value}, "latency_seconds": value}) is None


def test_mean_without_old_side_gives_no_verdict(app, model):
    model.write_reply = lambda body: "Sorry." if get_system_prompt(body) == corpus.V1 else get_corpus_reply(body)
    entry = '[[expect]]\nwhy = "Short"\nmean = { n_generated_questions = { max = 50 } }\n'
    app.write({PROMPT_PATH: corpus.V2, "surveygate.toml": CONFIG + entry})
    assert "mean of an [[expect]] entry was not examined" in str(app.run_check().error)


def test_swap_to_unpriced_model_says_that_cost_was_not_compared(app):
    app.write({"surveygate.toml": CONFIG.replace("gpt-6-luna", "unknown-model")})
    result = app.run_check(environment={"OPENAI_BASE_URL": "https://models.invalid/v1"})
    assert "cost" in " ".join(result.comparisons[0].notes).lower()
