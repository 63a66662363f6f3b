"""The decision rules, on metric tables."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import populations
from benchmarks.verdict import build_edited_corpus, build_unchanged_corpus, run_analysis, sample_runs
from surveygate.config.settings import Expectation, Rules
from surveygate.stats.acceptance import suggest_expectation
from surveygate.stats.bins import bin_values, build_scores
from surveygate.stats.drift import DriftStatistics
from surveygate.stats.permutation import PermutationTest
from surveygate.stats.plan import AnalysisPlan, plan_check, plan_compare
from surveygate.stats.sequential import SequentialTest
from tests.stats.tables import build_score_table

OPEN_QUESTIONS = "n_open_ended_questions"


def analyze_once(base, head, **rule_overrides):
    rules = Rules(**rule_overrides)
    return SequentialTest(rules, plan_compare(rules, len(base), len(head), paired=True)).analyze_tables(base, head)


def get_edited_tables():
    table = build_edited_corpus().table
    return [table.take(rows) for rows in np.split(np.arange(len(table)), 2)]


@pytest.fixture(scope="module")
def drifted_names():
    return [outcome.name for outcome in analyze_once(*get_edited_tables()).features if outcome.status == "drifted"]


@pytest.fixture(scope="module")
def accepted_run():
    """The rows of a failed check of v1 against v2, and the `[[expect]]` entry that accepts it."""
    population = build_edited_corpus()
    rows = sample_runs("test", population, 200, 20)[-1]
    return rows, suggest_expectation(run_analysis(population, rows), "change")


@pytest.mark.parametrize(
    ("base", "head", "status"),
    [
        pytest.param([3] * 100, [3] * 100, "stable", id="constant"),
        pytest.param([3] * 100, [4] * 100, "drifted", id="higher"),
        pytest.param([3] * 100, [2] * 100, "drifted", id="lower"),
        pytest.param([None] * 100, [None] * 100, "stable", id="missing"),
        pytest.param(range(100), [None if n % 2 else n for n in range(100)], "drifted", id="half missing"),
        pytest.param(range(100), [n if n % 2 else 50 for n in range(100)], "drifted", id="new mode"),
        pytest.param(
            [n if n < 12 else 99 for n in range(240)],
            [n % 12 if n < 70 else 99 for n in range(240)],
            "drifted",
            id="mode at maximum",
        ),
        pytest.param(range(200), [*range(199), 1e12], "stable", id="outlier"),
        pytest.param(range(100), [*range(50, 149), 1e12], "drifted", id="shift with outlier"),
    ],
)
def test_status_of_degenerate_distribution(base, head, status):
    (outcome,) = analyze_once(build_score_table(base), build_score_table(head)).features
    assert outcome.status == status
    assert (outcome.psi_raw > 0.2) == (status == "drifted")


def test_interim_analysis_uses_lower_bound_and_final_analysis_uses_estimate():
    base, head = build_score_table(np.linspace(0, 1, 100)), build_score_table(np.linspace(0, 1, 100) + 0.2)
    estimate = DriftStatistics("score", base, head, paired=True).estimate
    rules = Rules(psi_threshold=(estimate.lower_bound + estimate.psi) / 2)
    assert SequentialTest(rules, AnalysisPlan((100, 200), 0.01)).analyze_tables(base, head) is None
    assert SequentialTest(rules, AnalysisPlan((100,), 0.01)).analyze_tables(base, head).verdict == "fail"


def test_alpha_is_divided_among_comparisons():
    assert plan_check(Rules(), 200, comparison_count=4).alpha == 0.0025
    assert plan_compare(Rules(), 200, 200, paired=True, comparison_count=4).alpha == 0.0025


@pytest.mark.parametrize(("excess_count", "verdict"), [(0, "pass"), (1, "fail")])
def test_max_drifted_limits_drifted_feature_count(drifted_names, excess_count, verdict):
    assert analyze_once(*get_edited_tables(), max_drifted=len(drifted_names) - excess_count).verdict == verdict


def test_ignored_features_do_not_fail(drifted_names):
    assert analyze_once(*get_edited_tables(), ignore=tuple(drifted_names)).verdict == "pass"


def test_reversed_expectation_fails(accepted_run):
    rows, entry = accepted_run
    reversed_entry = replace(entry, change=None, up=entry.down, down=entry.up)
    assert run_analysis(build_edited_corpus(), rows, expectations=[reversed_entry]).verdict == "fail"


@pytest.mark.parametrize(
    ("mutate", "change"),
    [(populations.add_unsupported_question, None), (populations.invalidate_reply, "change")],
    ids=["unlisted drift", "invalid replies"],
)
def test_expectation_does_not_accept_other_failure(accepted_run, mutate, change):
    samples = populations.load_corpus("v1") + populations.load_corpus("v2")
    population = populations.inject_defect(build_edited_corpus(), samples, mutate, 0.3)
    (rows,), entry = sample_runs("test", population, 200, 1), replace(accepted_run[1], change=change)
    assert run_analysis(population, rows, expectations=[entry]).verdict == "fail"


def test_unmet_expectation_passes():
    population = build_unchanged_corpus()
    (rows,) = sample_runs("test", population, 200, 1)
    analysis = run_analysis(population, rows, expectations=[Expectation("", down=(OPEN_QUESTIONS,))])
    assert analysis.verdict == "pass"
    assert "expected" not in {outcome.status for outcome in analysis.features}


def test_threaded_permutations_give_the_serial_result(monkeypatch):
    random_generator = np.random.default_rng(0)
    bins = bin_values(random_generator.normal(size=60), random_generator.normal(0.2, size=60))
    metrics = [(bins, build_scores(bins))]
    expected = PermutationTest(0.01, paired=True).analyze_bins(metrics, 1.0)
    monkeypatch.setattr("surveygate.stats.permutation._MIN_THREADED_ROW_COUNT", 1)
    assert PermutationTest(0.01, paired=True).analyze_bins(metrics, 1.0) == expected
