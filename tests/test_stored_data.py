"""What earlier releases wrote still opens. Their caches are dated 2100, so that they never expire."""

import json
import shutil

import jsonschema
import pytest

from tests.harness import corpus
from tests.harness.repository import PROMPT_PATH, ROOT

RELEASE_0_1, RELEASE_0_2 = ROOT / "tests/data/release-0.1.0", ROOT / "tests/data/release-0.2.0"
REPORT_SCHEMA = json.loads((ROOT / "surveygate/report/report.schema.json").read_text())
# The base URLs are part of each cache key. With no API key, no request can be sent.
ENVIRONMENT = {
    "OPENAI_BASE_URL": "http://127.0.0.1:18473/v1",
    "ANTHROPIC_BASE_URL": "http://127.0.0.1:18473",
    "OPENAI_API_KEY": None,
    "ANTHROPIC_API_KEY": None,
}


def run_with_cache(repository, release_directory, *arguments):
    cache_directory = shutil.copytree(release_directory / "cache", repository.directory / "cache")
    return repository.run(*arguments, SURVEYGATE_CACHE_DIR=str(cache_directory), **ENVIRONMENT)


def assert_report_matches(run, stored_report):
    (stored,) = stored_report["comparisons"]
    jsonschema.validate(stored_report, REPORT_SCHEMA)
    assert run.exit_code == 1
    assert run.report["calls"] == 0
    assert run.report.keys() >= stored_report.keys()
    assert run.comparison.keys() >= stored.keys()
    expected = {feature["name"]: (feature["status"], pytest.approx(feature["psi"])) for feature in stored["features"]}
    assert {feature["name"]: (feature["status"], feature["psi"]) for feature in run.comparison["features"]} == expected


@pytest.mark.parametrize("provider_name", ["openai", "anthropic"])
def test_0_1_config_and_cache_give_same_report_with_no_call(repository, provider_name):
    config = (RELEASE_0_1 / f"{provider_name}.toml").read_text()
    repository.commit_to_main({"surveygate.toml": config, "schema.json": '{"type": "object"}'})
    repository.write({PROMPT_PATH: corpus.V2})
    run = run_with_cache(repository, RELEASE_0_1, "check")
    stored_report = json.loads((RELEASE_0_1 / f"{provider_name}.json").read_text())
    assert_report_matches(run, stored_report)
    assert run.report["spend"]["cached"] == stored_report["calls"]


def test_0_1_recording_keeps_finish_reasons(repository):
    rows = repository.run("features", RELEASE_0_1 / "recording.jsonl").stdout.splitlines()[1:]
    assert [row.rpartition(",")[2] for row in rows] == ["", "", "cut off"]


@pytest.fixture
def repository_0_2(repository):
    """Request files and a judge. The cache holds both sides, the judge's answers and a reference baseline."""
    base, head = ((RELEASE_0_2 / f"{side}.request.json").read_text() for side in ("base", "head"))
    config = (RELEASE_0_2 / "surveygate.toml").read_text()
    repository.git("remote", "add", "origin", "../app")  # the reference is stored under this URL
    repository.commit_to_main({"surveygate.toml": config, "survey.request.json": base})
    repository.write({"survey.request.json": head})
    return repository


def test_0_2_request_files_and_cache_give_same_report_with_no_call(repository_0_2):
    run = run_with_cache(repository_0_2, RELEASE_0_2, "check", "--base", "main", "--full")
    stored_report = json.loads((RELEASE_0_2 / "report.json").read_text())
    assert_report_matches(run, stored_report)
    faults = {fault["name"]: fault for fault in run.comparison["faults"]}
    for stored_fault in stored_report["comparisons"][0]["faults"]:  # a later release may add keys
        assert stored_fault.items() <= faults[stored_fault["name"]].items()


def test_0_2_reference_baseline_detects_drift(repository_0_2):
    run = run_with_cache(repository_0_2, RELEASE_0_2, "baseline")
    assert run.exit_code == 1
    assert "since the reference" in run.text
