"""The `replay` input, in process, against a fake model."""

import json
import sys
from pathlib import Path

import pytest

from tests.harness import corpus
from tests.harness.repository import CONFIG, PROMPT_PATH

INPUTS = {"replay": "log.jsonl"}

pytestmark = pytest.mark.usefixtures("model")


def format_log(name):
    return "".join(f"{json.dumps(record)}\n" for record in corpus.load_records(name)[:40])


def write_log(workspace):
    (workspace / "log.jsonl").write_text(format_log("v1"))


def test_pull_request_cannot_replace_log_or_rules(repository, runner, github, monkeypatch):
    monkeypatch.setattr("surveygate.pipeline.replay.needs_continuation", lambda comparison: False)
    repository.commit_to_main({"log.jsonl": format_log("v1")})
    loose_config = f"{CONFIG}[gate]\nmax_drifted = 20\n"
    repository.commit({PROMPT_PATH: corpus.V2, "log.jsonl": format_log("v2"), "surveygate.toml": loose_config})
    job = runner.run_pull_request(INPUTS)
    (comment,) = github.comments
    assert job.exit_code == 1
    assert comment["body"].startswith("<!-- surveygate:surveygate.toml%20replay -->")
    assert "a log is private" in comment["body"]


@pytest.mark.parametrize(("content", "expected_message"), [("{}", "its own old side"), (Path("../x"), "outside")])
def test_pull_request_cannot_add_log(repository, runner, model, content, expected_message):
    repository.commit({PROMPT_PATH: corpus.V2, "log.jsonl": content})
    job = runner.run_pull_request(INPUTS)
    assert (job.exit_code, model.bodies) == (2, [])
    assert expected_message in job.report["error"]


def test_unrelated_pull_request_needs_no_log(repository, runner):
    repository.commit({"README.md": "Hello"})
    assert runner.run_pull_request(INPUTS).outputs["verdict"] == "skipped"


def test_schedule_replays_the_checkout(runner):
    runner.run_previous_step = write_log
    job = runner.run("schedule", {}, "main", INPUTS)
    assert (job.outputs["verdict"], job.outputs["calls"]) == ("pass", "40")


def test_fork_has_no_verdict_until_it_adopts_a_manual_replay(repository, runner):
    repository.commit({PROMPT_PATH: corpus.HARMLESS})
    assert runner.run_pull_request(INPUTS, fork=True).exit_code == 3
    runner.run_previous_step = write_log
    runner.run_dispatch(INPUTS | {"pull-request": "7"})
    runner.run_previous_step = lambda workspace: None
    assert runner.run_pull_request(INPUTS, fork=True).outputs["verdict"] == "pass"


def test_change_to_another_source_is_not_called_no_change(repository, runner):
    repository.commit_to_main({"prompts/other.txt": corpus.V1})
    repository.commit({"prompts/other.txt": corpus.V2})
    summary = runner.run_pull_request(INPUTS | {"source": PROMPT_PATH}).summary
    assert "Nothing to replay" in summary
    assert "prompts/other.txt" in summary


@pytest.mark.parametrize("input_name", ["replay", "user-prompts"])
def test_parquet_error_advises_a_conversion(runner, monkeypatch, input_name):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    runner.run_previous_step = lambda workspace: (workspace / "log.parquet").write_bytes(b"PAR1")
    job = runner.run("schedule", {}, "main", {input_name: "log.parquet"})
    assert job.exit_code == 2
    assert "Convert the file in an earlier step" in job.report["error"]
