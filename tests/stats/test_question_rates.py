"""A fault that is already in every survey is tested on its rate per question."""

from functools import cache

import numpy as np
import pytest

from surveygate.config.settings import Expectation, Rules
from surveygate.metrics.columns import NumericColumn
from surveygate.metrics.faults.catalog import RULE_FAULTS
from surveygate.metrics.faults.fault_counts import DetectedFaults
from surveygate.metrics.slices import Slice
from surveygate.metrics.table import MetricTable
from surveygate.stats.adaptive import AdaptiveTest
from surveygate.stats.plan import plan_check, plan_compare
from surveygate.stats.rate_tests import compute_rate_statistics

FAULT = next(fault for fault in RULE_FAULTS if fault.name == "overlapping_ranges")
ROWS = np.arange(200)
ACCEPTED = (Expectation("Why", faults=(FAULT.name,)),)
SLICE = Slice("topic=hr", "HR", 20, bool)


@cache
def get_variates(size, seed):
    return np.random.default_rng(seed).random(size)


def build_table(counts, length=10, size=200, seed=0):
    faults = DetectedFaults(np.empty(size, object), np.full(size, length), get_variates(size, seed))
    return MetricTable({FAULT: NumericColumn(np.full(size, counts, float))}, np.ones(size, bool), faults)


def run_compare(base, head, paired=True, **settings):
    rules = Rules(**settings)
    return AdaptiveTest(rules, plan_compare(rules, len(base), len(head), paired)).analyze_tables(base, head)


def run_check(base, head, expectations=(), members=frozendict()):
    return AdaptiveTest(Rules(), plan_check(Rules(), len(base)), expectations, members).analyze_population(base, head)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(
    ("base", "head", "expected_status"),
    [
        pytest.param((1, 10), (6, 10), "worse", id="one to six"),
        pytest.param((1, 40), (2, 40), "worse", id="doubles in long surveys"),
        pytest.param((1, 10), (6, 15), "worse", id="five faulty questions are added"),
        pytest.param((6, 10), (1, 10), "better", id="six to one"),
        pytest.param((2, 5), (6, 15), "same", id="longer at the same rate"),
        pytest.param((6, 15), (2, 5), "same", id="shorter at the same rate"),
        pytest.param((3, 12), (3, 4), "same", id="shorter with the same count"),
        pytest.param((1, 10), (1 + (ROWS % 5 == 0), 10), "same", id="significant but small"),
    ],
)
def test_status_follows_rate_per_question(base, head, expected_status, paired):
    (outcome,) = run_compare(build_table(*base), build_table(*head, seed=1), paired).faults
    assert (outcome.base_rate, outcome.head_rate, outcome.status) == (1, 1, expected_status)


def test_unpaired_sides_may_differ_in_size():
    assert run_compare(build_table(1, size=500), build_table(3, size=40), paired=False).verdict == "fail"


def test_survey_is_unit_of_test():
    """Hundreds of additional faulty questions are no evidence if they are in four surveys."""
    head = build_table(np.where(ROWS < 4, 100, 1), length=100)
    assert run_compare(build_table(1, length=100), head).verdict == "pass"


def test_fault_threshold_applies_to_rate_per_question():
    assert run_compare(build_table(1), build_table(3), fault_threshold=0.3).verdict == "pass"


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("head_length", [6, 18])
def test_false_alarm_rate_with_correlated_questions(paired, head_length):
    rejection_count = 0
    for seed in range(400):
        generator = np.random.default_rng([1, seed])
        base, head = (
            build_table(generator.binomial(length, generator.beta(1, 2, 40)), length, 40, 2 * seed + side)
            for side, length in enumerate((6, head_length))
        )
        test = compute_rate_statistics(FAULT, FAULT.decision_rule, base, head, paired).per_question
        rejection_count += test.increase_p_value <= 0.1
    assert 15 <= rejection_count <= 52  # the expectation is at most 40


def test_check_does_not_pass_early_while_count_rises():
    """The first 40 pairs have only four that rose, which is not significant."""
    analysis = run_check(build_table(1), build_table(np.where(ROWS % 10 == 0, 9, 1)))
    assert analysis.verdict == "fail"
    assert analysis.sample_counts[0] > 100


def test_unchanged_count_does_not_delay_pass():
    analysis = run_check(build_table(1 + ROWS % 3), build_table(3 - ROWS % 3))
    assert (analysis.verdict, analysis.sample_counts[0]) == ("pass", 40)


def test_accepted_rise_passes_and_is_described_by_its_counts():
    analysis = run_check(build_table(ROWS > 0), build_table(6), ACCEPTED)
    (outcome,) = analysis.faults
    assert (analysis.verdict, outcome.status, outcome.reported_values) == ("pass", "expected", (39 / 40, 6))


@pytest.mark.parametrize(
    ("expectations", "expected_statuses"), [((), ("fail", "worse")), (ACCEPTED, ("pass", "expected"))]
)
def test_rise_in_one_slice_is_named(expectations, expected_statuses):
    head = build_table(np.where(ROWS % 10 == 0, 4, 1))
    analysis = run_check(build_table(1), head, expectations, {SLICE: ROWS[::10].tolist()})
    ((outcome,),) = (item.faults for item in analysis.list_affected_slices())
    assert (analysis.verdict, outcome.status) == expected_statuses
    assert outcome.reported_values == (1, 4)


def test_longer_surveys_in_one_slice_are_not_worse():
    factors = np.where(ROWS % 10 == 0, 3, 1)
    analysis = run_check(build_table(2), build_table(2 * factors, 10 * factors), (), {SLICE: ROWS[::10].tolist()})
    assert [item.status for item in analysis.slices] == ["stable"]
