"""A failing check continues as its rerun would, so the offered block lists all that fails and nothing else."""

import json
import tomllib
from dataclasses import replace
from zlib import crc32

import pytest

import surveygate
from surveygate.config.expectations import METRIC_LIST_KEYS, find_added_expectations
from surveygate.config.settings import Expectation, Policy, Rules
from surveygate.errors import NoVerdict
from surveygate.metrics.faults.detector import FaultDetector
from surveygate.pipeline.continuation import continue_comparison
from surveygate.report.markdown import render_markdown
from surveygate.report.next_steps import format_expect_block
from surveygate.report.terminal import render_terminal
from surveygate.results import ComparisonResult, Measurements, RunResult
from surveygate.stats.plan import AnalysisPlan
from surveygate.stats.sequential import SequentialTest
from surveygate.surveys.pairing import Pairing
from tests.harness import corpus
from tests.harness.provider import get_corpus_reply
from tests.harness.repository import CONFIG, fill_reason
from tests.harness.simulation import SimulatedRepository, get_system_prompt, get_user_prompt, install_fake_model
from tests.stats.tables import build_score_table

pytestmark = pytest.mark.continuation

SMALL_CONFIG = "[gate]\nmax_prompts = 64\n"
SIDE_EFFECT = "n_contact_info_questions"


def write_reply_with_email(body):
    """Under v2, 30% of surveys also ask for an email address."""
    survey = json.loads(get_corpus_reply(body))
    if "Good practice" in get_system_prompt(body) and crc32(get_user_prompt(body).encode()) % 10 < 3:
        survey["questions"][0] = {"text": "What is your email address?", "type": "contact_info"}
    return json.dumps(survey)


def list_accepted_names(block):
    return {name for entry in tomllib.loads(block)["expect"] for key in METRIC_LIST_KEYS for name in entry.get(key, ())}


def list_names(result, *statuses):
    (analysis,) = result.analyses
    return {outcome.name for outcome in (*analysis.features, *analysis.faults) if outcome.status in statuses}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The early and final results of a change with a side effect, and the rerun with the offered block."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_fake_model(monkeypatch).write_reply = write_reply_with_email
        app, early_results = SimulatedRepository(tmp_path_factory.mktemp("continuation")), []
        app.edit_prompt(corpus.V2, SMALL_CONFIG)
        final = app.run_check(on_verdict=early_results.append)
        app.write({"surveygate.toml": CONFIG + SMALL_CONFIG + fill_reason(format_expect_block(final))})
        (early,) = early_results
        return {"early": early, "final": final, "rerun": app.run_check()}


def test_verdict_is_announced_before_side_effect_is_found(runs):
    assert SIDE_EFFECT not in list_names(runs["early"], "drifted")


@pytest.mark.parametrize(("run_name", "is_incomplete"), [("early", True), ("final", False)])
def test_report_says_whether_list_may_be_incomplete(runs, run_name, is_incomplete):
    assert ("It may be incomplete." in render_markdown(runs[run_name])) == is_incomplete


def test_block_names_side_effect(runs):
    assert SIDE_EFFECT in list_accepted_names(format_expect_block(runs["final"]))


def test_block_lists_exactly_what_fails(runs):
    assert list_accepted_names(format_expect_block(runs["final"])) == list_names(runs["final"], "drifted", "worse")


def test_rerun_passes_with_no_call(runs):
    assert (runs["rerun"].verdict, runs["rerun"].usage.call_count) == ("pass", 0)


def test_pass_names_side_effect(runs):
    assert "Contact questions" in render_terminal(runs["rerun"])


def test_budget_that_ends_continuation_keeps_verdict(app):
    app.edit_prompt(corpus.V2, "[params]\nmax_completion_tokens = 601\n[gate]\nmax_cost = 0.022\n")
    result = app.run_check()
    assert result.exit_code == 1
    assert result.comparisons[0].is_incomplete


def test_interrupted_continuation_starts_no_attribution(app, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("surveygate.pipeline.check._rerun_comparison", raise_interrupt)
    app.edit_prompt(corpus.V2 + "Be brief.\n")
    assert app.run_check(explain=True, concurrency=1).usage.call_count < 60


def test_dry_run_maximum_covers_regenerated_baseline(app):
    app.edit_prompt(corpus.V1, "[gate]\nmax_prompts = 40\n")
    app.run_baseline()
    app.edit_prompt(corpus.V2)
    assert app.estimate_cost().maximum.call_count >= app.run_check().usage.call_count


def test_pass_names_accepted_fault_that_rose_slightly(tmp_path):
    (config := tmp_path / "config.toml").write_text('[[expect]]\nwhy = "Templates"\nfaults = ["placeholder"]')
    base, head = corpus.load_surveys("v1")[:40], corpus.load_surveys("v1")[:40]
    for record in head[:3]:
        record["reply"]["questions"][0]["text"] = "How do you rate [Company Name]?"
    faults = surveygate.compare(base, head, config).to_dict()["comparisons"][0]["faults"]
    assert [fault["name"] for fault in faults if fault["status"] == "expected"] == ["placeholder"]


def test_metric_added_to_merged_entry_with_change_counts():
    merged = Expectation("Why", down=("a",), change="0123456789ab")
    assert find_added_expectations([merged], [replace(merged, up=("b",))]) == [
        replace(merged, down=(), up=("b",)),
    ]


def compare_scores(policy, head_values=range(100, 200)):
    test = SequentialTest(policy.rules, AnalysisPlan((100,), 0.01), policy.expectations)
    analysis = test.analyze_tables(build_score_table(range(100)), build_score_table(head_values))
    return ComparisonResult(
        "", analysis.verdict, measurements=Measurements(analysis, None, None, Pairing([], []), None), fingerprint="abc"
    )


def test_entry_with_change_accepts_no_unlisted_metric():
    assert compare_scores(Policy(Rules(), (Expectation("Why", change="abc"),))).verdict == "fail"


def test_entry_with_change_accepts_no_other_direction():
    assert compare_scores(Policy(Rules(), (Expectation("Why", down=("score",), change="abc"),))).verdict == "fail"


def test_shift_that_fails_again_is_listed_under_may_move():
    comparison, _ = continue_comparison(
        compare_scores(Policy()), Policy(), lambda policy: compare_scores(policy, range(-150, 250, 4))
    )
    assert 'may_move = ["score"]' in format_expect_block(RunResult(comparisons=[comparison]))


@pytest.mark.parametrize("exception", [NoVerdict("The deadline passed."), KeyboardInterrupt(), ValueError()])
def test_error_in_continuation_keeps_failure_and_adds_note(exception):
    def raise_exception(policy):
        raise exception

    comparison, _ = continue_comparison(compare_scores(Policy()), Policy(), raise_exception)
    assert comparison.verdict == "fail"
    assert "may be incomplete" in comparison.notes[0]


def test_compare_measures_each_sample_once(monkeypatch):
    samples, detect_faults = [], FaultDetector.detect_faults
    monkeypatch.setattr(
        FaultDetector, "detect_faults", lambda self, sample: samples.append(sample) or detect_faults(self, sample)
    )
    assert surveygate.compare(corpus.load_records("v1")[:40], corpus.load_records("v2")[:40]).verdict == "fail"
    assert len(samples) == 80


def test_continuation_takes_few_sequential_requests(app, model):
    app.edit_prompt(corpus.V2, "[gate]\nmax_prompts = 100\n")
    app.run_check()
    assert model.start_times[-1] - model.start_times[0] < 4.5  # each response takes 1 s
