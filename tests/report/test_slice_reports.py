"""The text reports of slices, outliers, cost, latency and means, from results that are built by hand."""

import json
from dataclasses import replace
from importlib.resources import files
from xml.etree.ElementTree import fromstring

import jsonschema
import pytest

from surveygate.datasets.user_prompts import UserPrompt
from surveygate.llm.request import TokenCounts, Usage
from surveygate.metrics.slices import Slice
from surveygate.report.causes import describe_causes
from surveygate.report.changes import list_drifted_feature_names
from surveygate.report.coverage import describe_usage
from surveygate.report.json_report import render_json
from surveygate.report.junit import render_junit
from surveygate.report.markdown import render_markdown
from surveygate.report.next_steps import format_expect_block, format_next_steps
from surveygate.report.outcomes import describe_outliers
from surveygate.report.terminal import render_terminal
from surveygate.report.wording import format_headline, summarize_comparison
from surveygate.results import AttributedEdit, Measurements
from surveygate.stats.outcome import MeanOutcome, OutlierOutcome, RatioOutcome, SliceOutcome
from surveygate.stats.token_outcome import TokenRatioOutcome
from tests.harness.rendering import INJECTION_PAYLOAD, find_active_markup
from tests.report.helpers import render_visible_comment

QUESTIONS = "n_generated_questions"
COST = RatioOutcome("cost_per_survey", "worse", 0.00004, 0.0012, 0.0, 0.5)


class ResultFactory:
    """Derives results from a pass on 60 pairs."""

    def __init__(self, result):
        self._result, self.measurements = result, result.comparisons[0].measurements
        self.features = {outcome.name: outcome for outcome in self.measurements.analysis.features}

    def create_result(self, verdict="fail", measurements=None, **outcomes):
        measurements = measurements or self.measurements
        analysis = replace(measurements.analysis, verdict=verdict, **({"slices": ()} | outcomes))
        measurements = replace(measurements, analysis=analysis)
        comparison = replace(self._result.comparisons[0], verdict=verdict, measurements=measurements)
        return replace(self._result, comparisons=[comparison])

    def create_feature(self, name=QUESTIONS, status="drifted"):
        values = {"base_mean": 9.5, "head_mean": 4.5, "direction": "down", "suggested_change": "down", "psi": 3.0}
        return replace(self.features[name], status=status, **values)

    def create_slice(self, label="HR", status="drifted", feature=QUESTIONS, is_specific=True):
        has_moved = status in ("drifted", "expected")
        features = (self.create_feature(feature, status),) if has_moved else ()
        definition = Slice(f"topic={label}", label, 30, bool)
        return SliceOutcome(definition, status, (range(30),) * 2, features, is_specific=is_specific and has_moved)

    def create_outliers(self, feature=QUESTIONS, direction="down", ratio=0.5, status="drifted"):
        return OutlierOutcome(self.features[feature].feature, status, direction, range(12), 0, 60, ratio, 0.0)

    def create_mean(self, fails):
        return MeanOutcome(self.features[QUESTIONS].feature, 9.5, 4 if fails else 9, 5 if fails else 10, fails)

    def replace_samples(self, transform_sample):
        """`transform_sample` takes a sample, its side (0 for base) and its row."""
        pairing = self.measurements.pairing
        base, head = (
            [transform_sample(sample, side, row) for row, sample in enumerate(samples)]
            for side, samples in enumerate((pairing.base, pairing.head))
        )
        pairing = replace(pairing, base=base, head=head)
        return replace(self.measurements, pairing=pairing, all_pairing=pairing)


@pytest.fixture
def factory(pass_result):
    return ResultFactory(pass_result)


def summarize_result(result):
    return summarize_comparison(result.comparisons[0])


@pytest.mark.parametrize(
    ("other_statuses", "expected_suffix"),
    [
        (["stable"], " Other slices are stable."),
        (["stable", "untested"], " Other tested slices are stable."),
        (["stable", "drifted"], " 1 other slice moved too."),
        (["untested"], ""),
    ],
)
def test_summary_calls_other_slices_stable_only_if_they_are(factory, other_statuses, expected_suffix):
    others = [factory.create_slice(str(index), status) for index, status in enumerate(other_statuses)]
    result = factory.create_result(slices=(factory.create_slice(), *others))
    assert summarize_result(result) == f"HR (30 prompts): questions fell from 9.5 to 4.5.{expected_suffix}"


def test_general_change_precedes_unspecific_slice(factory):
    slices = (factory.create_slice(is_specific=False),)
    result = factory.create_result(features=(factory.create_feature(),), slices=slices)
    assert summarize_result(result) == "Questions fell from 9.5 to 4.5 a survey."


def test_unspecific_slice_leads_when_nothing_else_fails(factory):
    result = factory.create_result(slices=(factory.create_slice(is_specific=False),))
    assert summarize_result(result).startswith("HR (30 prompts)")


def test_slice_precedes_outliers_that_it_explains(factory):
    result = factory.create_result(slices=(factory.create_slice(),), outliers=(factory.create_outliers(),))
    comment = render_visible_comment(result)
    assert "HR (30 prompts)" in comment
    assert "12 of 60" not in comment


def test_failure_precedes_accepted_slice(factory):
    result = factory.create_result(slices=(factory.create_slice(status="expected"),), ratios=(COST,))
    assert summarize_result(result).startswith("The cost of a survey rose from $0.000040 to $0.0012")


def test_headline_names_each_kind_of_failure(factory):
    latency = RatioOutcome("latency_seconds", "worse", 1, 3, 0.0, 0.5)
    cases = {
        "1 feature drifted in 1 slice": {"slices": (factory.create_slice(),)},
        "too many invalid replies in 1 slice": {"slices": (factory.create_slice(feature="invalid_reply"),)},
        "some surveys changed sharply": {"outliers": (factory.create_outliers(),)},
        "cost and latency rose": {"ratios": (COST, latency)},
        "a required mean was not met": {"means": (factory.create_mean(fails=True),)},
        "1 feature drifted, and cost rose": {"slices": (factory.create_slice(),), "ratios": (COST,)},
    }
    headlines = [format_headline(factory.create_result(**outcomes)) for outcomes in cases.values()]
    assert headlines == [f"Failed: {reason}" for reason in cases]


@pytest.mark.parametrize(
    ("feature", "direction", "ratio", "expected"),
    [
        (QUESTIONS, "down", 0.5, "12 of 60 surveys lost about half their questions"),
        (QUESTIONS, "down", 0.1, "12 of 60 surveys lost almost all their questions"),
        (QUESTIONS, "up", 2.0, "12 of 60 surveys have about 2 times as many questions"),
        ("n_words_in_survey", "down", 0.4, "In 12 of 60 surveys, survey length in words fell by about 60%"),
    ],
)
def test_outlier_sentence_states_median_ratio(factory, feature, direction, ratio, expected):
    assert describe_outliers(factory.create_outliers(feature, direction, ratio)) == expected


@pytest.mark.parametrize("include_excerpts", [True, False])
def test_outlier_prompts_and_shared_words_are_excerpts(factory, include_excerpts):
    measurements = factory.replace_samples(
        lambda sample, _, row: replace(sample, prompt=UserPrompt(f"survey {row} {'payroll' * (row < 12)}", {}))
    )
    result = factory.create_result(measurements=measurements, outliers=(factory.create_outliers(),))
    result = replace(result, policy=replace(result.policy, include_excerpts=include_excerpts))
    for report in (render_markdown(result), render_terminal(result)):
        assert ("Their prompts often say “payroll”." in report) == ("payroll" in report) == include_excerpts
    assert "payroll" not in render_json(result) + render_junit(result)


def test_unrelated_outlier_prompts_share_no_words(factory):
    assert "often say" not in render_markdown(factory.create_result(outliers=(factory.create_outliers(),)))


def test_cause_describes_metric_that_fails_only_in_slice(factory):
    comparison = factory.create_result(slices=(factory.create_slice(),), ratios=(COST,)).comparisons[0]
    causes = [AttributedEdit("line 2", "p.txt", 2, [QUESTIONS, COST.name])]
    assert describe_causes(replace(comparison, causes=causes)) == [
        "The cause is line 2: questions fell from 9.5 to 4.5 a survey in HR (30 prompts), and 1 other measure moved."
    ]


def test_drifted_features_include_slices_and_outliers_once(factory):
    outliers = factory.create_outliers(), factory.create_outliers("n_words_in_survey")
    result = factory.create_result(slices=(factory.create_slice(),), outliers=outliers)
    assert list_drifted_feature_names(result.analyses) == [QUESTIONS, "n_words_in_survey"]


def test_unmet_mean_offers_no_block(factory):
    result = factory.create_result(slices=(factory.create_slice(),), means=(factory.create_mean(fails=True),))
    assert format_expect_block(result) is None
    assert "mean" in format_next_steps(result)[1]


def test_pass_names_tested_and_untested_slices(factory):
    slices = factory.create_slice("HR", "stable"), factory.create_slice("Quizzes", "untested")
    comment = render_visible_comment(factory.create_result("pass", slices=slices))
    assert "Covered 1 slice: HR. 1 untested: Quizzes." in comment


def test_pass_names_accepted_changes_and_met_means(factory):
    result = factory.create_result(
        "pass",
        slices=(factory.create_slice(status="expected"),),
        outliers=(factory.create_outliers("n_words_in_survey", status="expected"),),
        ratios=(replace(COST, status="expected"),),
        means=(factory.create_mean(fails=False),),
    )
    for report in (render_markdown(result), " ".join(render_terminal(result).split())):
        assert f"`{QUESTIONS}`, `n_words_in_survey`, `cost_per_survey`" in report
        assert "cost of a survey rose" in report
        assert "as required" in report


@pytest.mark.parametrize(
    ("usages", "expected"),
    [
        (
            [Usage(cost=0.0004, latency_seconds=2.1), Usage(cost=0.0012, latency_seconds=2.2)],
            "Per survey: cost $0.00040→$0.0012, latency 2.1s→2.2s.",
        ),
        (
            [Usage(TokenCounts(250, 500)), Usage(TokenCounts(250, 5000), latency_seconds=2)],
            "Per survey: tokens 750→5,250, latency unknown→2.0s.",
        ),
        ([None, None], ""),
    ],
)
def test_usage_line_states_only_known_values(factory, usages, expected):
    measurements = factory.replace_samples(lambda sample, side, _: replace(sample, usage=usages[side]))
    assert describe_usage(measurements) == expected


def test_cost_of_unpriced_model_is_stated_in_tokens(factory):
    result = factory.create_result(ratios=(TokenRatioOutcome("cost_per_survey", "worse", 550, 5050, 0.0, 0.5),))
    assert summarize_result(result).startswith("The cost of a survey rose from 550 to 5,050 weighted tokens")
    assert result.to_dict()["comparisons"][0]["ratios"][0]["unit"] == "weighted_tokens"


def test_sample_size_includes_pairs_added_for_slices(factory):
    whole = factory.measurements
    analysis = replace(whole.analysis, sample_counts=(40, 40), valid_counts=(40, 40))
    result = factory.create_result("pass", Measurements.from_samples(analysis, whole.pairing, whole.tables))
    assert "in 60 pairs of surveys" in summarize_result(result)
    assert json.loads(render_json(result))["comparisons"][0]["pairs"] == 60


@pytest.mark.parametrize(
    ("verdict", "status", "max_words"), [("pass", "stable", 80), ("pass", "expected", 80), ("fail", "drifted", 200)]
)
def test_200_hostile_slices_stay_text_within_word_limit(factory, verdict, status, max_words):
    slices = [factory.create_slice(f"{index} {INJECTION_PAYLOAD}", status) for index in range(199)]
    slices.append(factory.create_slice("Last", "untested"))
    usage = Usage(cost=0.01, latency_seconds=1)
    measurements = factory.replace_samples(lambda sample, *_: replace(sample, usage=usage))
    result = factory.create_result(verdict, measurements, slices=tuple(slices))
    assert len(render_visible_comment(result).split()) <= max_words
    assert find_active_markup(render_markdown(result)) == []
    assert len(fromstring(render_junit(result)).findall(".//testcase")) > 200


def test_collapsed_section_lists_all_200_slices(factory):
    slices = tuple(factory.create_slice(f"Topic {index}", "stable") for index in range(200))
    assert render_markdown(factory.create_result("pass", slices=slices)).count("| Topic ") == 200


@pytest.fixture
def mixed_failure(factory):
    return factory.create_result(
        slices=(factory.create_slice(), factory.create_slice("Quizzes", "untested")),
        outliers=(factory.create_outliers(),),
        ratios=(COST,),
        means=(factory.create_mean(fails=True),),
    )


def test_junit_has_failure_for_each_failing_outcome(mixed_failure):
    root = fromstring(render_junit(mixed_failure))
    assert [case.get("name") for case in root.findall(".//testcase[failure]")] == [
        "slice topic=HR",
        f"outliers {QUESTIONS} down",
        "cost_per_survey",
        f"mean {QUESTIONS}",
    ]
    assert [case.get("name") for case in root.findall(".//testcase[skipped]")] == ["slice topic=Quizzes"]


def test_json_report_has_slices_and_matches_schema(mixed_failure):
    report = json.loads(render_json(mixed_failure))
    jsonschema.validate(report, json.loads(files("surveygate.report").joinpath("report.schema.json").read_text()))
    (comparison,) = report["comparisons"]
    assert comparison["slices"][0] == {"name": "topic=HR", "pairs": 30, "status": "drifted", "features": [QUESTIONS]}
    assert [len(comparison[key]) for key in ("outliers", "ratios", "means")] == [1, 1, 1]


def test_data_frame_names_slices_in_which_feature_moved(mixed_failure):
    slice_names = mixed_failure.to_frame().set_index("name").slices
    assert slice_names[slice_names.map(bool)].to_dict() == {QUESTIONS: ("topic=HR",)}
