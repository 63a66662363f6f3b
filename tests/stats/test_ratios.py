"""Cost and latency under `RatioIncreaseRule`."""

from dataclasses import replace

import numpy as np
import pytest

from surveygate.config.settings import Expectation, Rules
from surveygate.llm.request import TokenCounts, Usage
from surveygate.metrics.table import MetricTableBuilder
from surveygate.metrics.usage import USAGE_METRICS, UsageSummary, summarize_usage
from surveygate.metrics.usage_column import describe_unknown_cost
from surveygate.stats.plan import plan_check, plan_compare
from surveygate.stats.sequential import SequentialTest
from surveygate.stats.token_outcome import TokenRatioOutcome
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import InvalidReply, Question, Survey

SAMPLE = Sample.from_survey(Survey("Tea", (Question("Why?", "open_ended", "text"),)))
RULES, LATENCY_RULES = Rules(), Rules(max_latency_increase=0.5)


def create_samples(seed=0, price=1.0, length=1.0, latency=1.0, deviation=0.2, **fields):
    factors = np.random.default_rng(seed).lognormal(0, deviation, 200)
    counts = [TokenCounts(100, int(500 * length * factor)) for factor in factors]
    return [
        replace(SAMPLE, usage=Usage(tokens, price and price * tokens.output_tokens / 1e6, latency * factor, **fields))
        for tokens, factor in zip(counts, factors, strict=True)
    ]


def run_test(base, head, rules=RULES, expectations=(), plan=None):
    plan = plan or plan_check(rules, len(base))
    test = SequentialTest(rules, plan, expectations)
    tables = [MetricTableBuilder(USAGE_METRICS).add_samples(side) for side in (base, head)]
    results = (test.analyze_tables(*(t.take(np.arange(size)) for t in tables)) for size in plan.interim_sample_sizes)
    return next(filter(None, results))


@pytest.mark.parametrize(("price", "verdict"), [(0.1, "pass"), (1, "pass"), (1.2, "pass"), (1.7, "fail"), (2, "fail")])
@pytest.mark.parametrize("plan", [None, plan_compare(RULES, 200, 200, paired=False)], ids=["paired", "unpaired"])
def test_cost_fails_above_limit(price, verdict, plan):
    assert run_test(create_samples(), create_samples(1, price), plan=plan).verdict == verdict


def test_rise_of_exactly_the_limit_passes():
    assert run_test(create_samples(deviation=0), create_samples(price=1.5, deviation=0)).verdict == "pass"


def test_heavy_tails_without_trend_do_not_delay_pass():
    base = create_samples(deviation=1.5)
    assert run_test(base, [*reversed(base[:40]), *base[40:]]).sample_counts == (40, 40)


def test_spikes_in_every_eighth_survey_fail():
    spikes, head = create_samples(1, length=20), create_samples(1)
    head[::8] = spikes[::8]
    assert run_test(create_samples(), head).verdict == "fail"


def test_invalid_replies_cost_too():
    base, head = create_samples(), create_samples(1)
    base[::2] = [replace(sample, survey=InvalidReply("cut off")) for sample in base[::2]]
    head[::2] = [replace(sample, survey=InvalidReply("cut off")) for sample in create_samples(length=9)[::2]]
    assert run_test(base, head).ratios[0].fails


@pytest.mark.parametrize(("key", "status"), [("up", "expected"), ("may_move", "expected"), ("down", "worse")])
def test_entry_accepts_rise(key, status):
    entry = Expectation("Better model", **{key: ("cost_per_survey",)})
    assert run_test(create_samples(), create_samples(1, 3), expectations=[entry]).ratios[0].status == status


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [(Rules(ignore=("cost_per_survey",)), "pass"), (Rules(method="paper"), "pass"), (Rules(max_drifted=3), "fail")],
)
def test_rules_decide_whether_cost_is_gated(rules, verdict):
    assert run_test(create_samples(), create_samples(1, 3), rules).verdict == verdict


@pytest.mark.parametrize("price", [None, 0])
def test_one_unpriced_or_free_model_is_gated_on_tokens(price):
    base, head = create_samples(price=price), create_samples(1, price, length=3)
    outcome = run_test(base, head).ratios[0]
    assert isinstance(outcome, TokenRatioOutcome)
    assert outcome.fails
    assert "compared in tokens" in describe_unknown_cost(base, head)[0]


def test_other_model_with_unknown_price_gets_note_and_no_cost():
    base, head = create_samples(model="a/known"), create_samples(1, None, model="b/unknown")
    assert [outcome.name for outcome in run_test(base, head).ratios] == ["latency_seconds"]
    assert "b/unknown has no known price" in describe_unknown_cost(base, head)[0]


def test_free_model_replaced_by_paid_model_fails():
    assert run_test(create_samples(price=0, model="a/local"), create_samples(1, model="b/paid")).verdict == "fail"


@pytest.mark.parametrize(
    ("rules", "latency", "verdict"), [(RULES, 3, "pass"), (LATENCY_RULES, 3, "fail"), (LATENCY_RULES, 1.2, "pass")]
)
def test_latency_is_gated_only_with_limit(rules, latency, verdict):
    assert run_test(create_samples(), create_samples(1, latency=latency), rules).verdict == verdict


@pytest.mark.parametrize("base_run_started", [None, 9.0])
def test_latency_of_different_runs_is_only_reported(base_run_started):
    base, head = create_samples(run_started=base_run_started), create_samples(1, latency=3, run_started=5.0)
    outcome = run_test(base, head, LATENCY_RULES).ratios[1]
    assert (outcome.status, outcome.max_increase) == ("same", None)


def test_summary_skips_unknown_values():
    usages = [Usage(TokenCounts(10, 20), 0.5, 1.0), Usage(TokenCounts(30, 40), None, 3.0), Usage(), None]
    summary = summarize_usage([replace(SAMPLE, usage=usage) for usage in usages])
    assert summary == UsageSummary(0.5, 2.0, 2.9, 1.0, 20.0, 30.0)
