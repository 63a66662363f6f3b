"""`compare` and `replay` on logs that have failed requests."""

import pytest

import surveygate
from surveygate.errors import NoVerdict
from tests.harness import corpus
from tests.harness.repository import PROMPT_PATH
from tests.harness.simulation import join_notes
from tests.pipeline.test_replay import run_replay


def create_log(name, failure_count, row_count=120):
    """A failed trace still has an output, which is the application's apology."""
    records = sorted(corpus.load_records(name), key=lambda record: record["id"])[:row_count]
    return [
        {"trace_id": f"t{index}", "input": record["prompt"], "output": record["reply"], "status": "OK"}
        | ({"output": "I cannot answer that.", "status": "ERROR"} if index < failure_count else {})
        for index, record in enumerate(records)
    ]


def test_few_balanced_failures_pass():
    assert surveygate.compare(create_log("v1", 4), create_log("v1-again", 6)).verdict == "pass"


@pytest.mark.parametrize(("base_count", "head_count"), [(12, 12), (7, 0), (0, 7)])
def test_over_five_percent_failures_never_pass(base_count, head_count):
    with pytest.raises(NoVerdict, match=f"{base_count} of 120 requests failed on base.*over 5% of one side"):
        surveygate.compare(create_log("v1", base_count), create_log("v1-again", head_count))


def test_significant_increase_in_failures_never_passes():
    with pytest.raises(NoVerdict, match="8 of 170 on head, which is significantly more"):
        surveygate.compare(create_log("v1", 0, 170), create_log("v1-again", 8, 170))


def test_drift_fails_despite_failures_and_cannot_be_accepted():
    result = surveygate.compare(create_log("v1", 12), create_log("v2", 12))
    assert result.verdict == "fail"
    assert "could hide a change" in result.comparisons[0].acceptance_blocker


def test_replay_counts_failed_requests_and_compares_the_others(app, model):
    app.write({PROMPT_PATH: corpus.HARMLESS})
    result = run_replay(app, create_log("v1", 6, 46))
    assert (result.verdict, len(model.bodies)) == ("pass", 40)
    assert "6 of 46 requests failed" in join_notes(result)
