"""`mean` in an `[[expect]]` entry: its validation, its selection and its decision."""

from dataclasses import replace

import numpy as np
import pytest

from surveygate.config.expectations import find_added_expectations
from surveygate.config.load import build_config
from surveygate.config.settings import Expectation, MeanRange, Rules
from surveygate.errors import InputError
from surveygate.metrics.features import BUILT_IN_FEATURES
from surveygate.metrics.table import MetricTableBuilder
from surveygate.stats.plan import plan_check
from surveygate.stats.sequential import SequentialTest
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import Question, Survey

NAME = "n_generated_questions"
ENTRY = Expectation("Shorter", down=(NAME,), mean=(MeanRange(NAME, 2, 4),))
OTHER_MEAN = (MeanRange(NAME, maximum=3),)


def build_table(counts):
    surveys = (Survey("Tea", (Question("Why?", "open_ended", "text"),) * count) for count in counts * 30)
    return MetricTableBuilder(BUILT_IN_FEATURES[:1]).add_samples(list(map(Sample.from_survey, surveys)))


def run_test(minimum, maximum, base_counts=(2, 4), **rule_values):
    """Head has 3 questions on average, in 60 surveys."""
    rules, tables = Rules(**rule_values), (build_table(base_counts), build_table((2, 4)))
    plan = plan_check(rules, 60)
    test = SequentialTest(rules, plan, [Expectation("Why", mean=(MeanRange(NAME, minimum, maximum),))])
    results = (test.analyze_tables(*(t.take(np.arange(size)) for t in tables)) for size in plan.interim_sample_sizes)
    return next(filter(None, results))


@pytest.mark.parametrize(
    ("minimum", "maximum", "verdict", "pair_count"),
    [(2, 4, "pass", 40), (5, None, "fail", 24), (None, 1, "fail", 24), (3, 3, "pass", 60), (3.1, 9, "fail", 60)],
)
def test_mean_stops_early_only_if_clear(minimum, maximum, verdict, pair_count):
    analysis = run_test(minimum, maximum)
    assert (analysis.verdict, analysis.sample_counts[0]) == (verdict, pair_count)
    assert [(outcome.head_mean, outcome.fails) for outcome in analysis.means] == [(3, verdict == "fail")]


def test_failed_mean_is_neither_tolerated_nor_drift():
    analysis = run_test(5, None, max_drifted=2, ignore=(NAME,))
    assert (analysis.verdict, analysis.features[0].status) == ("fail", "stable")


def test_mean_accepts_no_drift():
    analysis = run_test(2, 4, base_counts=(8, 9))
    assert (analysis.features[0].fails, analysis.means[0].fails) == (True, False)


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        ({}, "expect.mean is empty"),
        ({NAME: {}}, "Set min, max or both"),
        ({NAME: 3}, "must be a table"),
        ({NAME: {"minimum": 3}}, "unknown key"),
        ({NAME: {"min": 3, "max": 2}}, r"min \(3\) is above max \(2\)"),
        ({NAME: {"min": float("nan")}}, "nan"),
        ({"n_generated_question": {"min": 1}}, NAME),
        ({"dist_bigrams": {"min": 1}}, "has no mean"),
    ],
)
def test_invalid_mean_is_rejected(mean, message):
    with pytest.raises(InputError, match=message):
        build_config({"expect": [{"why": "Shorter", "mean": mean}]}, "my.toml")


def test_mean_survives_serialization():
    assert Expectation.from_dict(ENTRY.to_dict()) == ENTRY


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (replace(ENTRY, why="Reworded"), []),
        (replace(ENTRY, mean=()), []),
        (replace(ENTRY, mean=OTHER_MEAN), [Expectation("Shorter", mean=OTHER_MEAN)]),
        (replace(ENTRY, why="Reworded", mean=OTHER_MEAN), [Expectation("Reworded", mean=OTHER_MEAN)]),
    ],
)
def test_editing_mean_adds_only_mean(head, expected):
    assert find_added_expectations([ENTRY], [head]) == expected


def test_new_entry_with_only_mean_is_added():
    old, new = Expectation("Old", mean=ENTRY.mean), Expectation("New", mean=OTHER_MEAN)
    assert find_added_expectations([old], [new, old]) == [new]
