"""The JSON, JUnit, data frame and terminal formats."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import jsonschema
import pytest

from surveygate.errors import NoVerdict
from surveygate.llm.cost_estimate import CostEstimate
from surveygate.llm.request import UsageTotals
from surveygate.report.json_report import render_dry_run_json, render_inspection_json, serialize_run_result
from surveygate.report.junit import render_junit
from surveygate.report.terminal import render_terminal
from surveygate.results import AttributedEdit, ComparisonResult, FaultRecord, RunResult, SampleOrigin
from tests.harness.rendering import INJECTION_PAYLOAD
from tests.harness.repository import ROOT

SCHEMA = json.loads((ROOT / "surveygate/report/report.schema.json").read_text())
DRIFTED_FEATURE = "n_open_ended_questions"


def test_json_report_validates_against_schema(drift_result, injection_result):
    validator = jsonschema.Draft202012Validator(SCHEMA)
    validator.check_schema(SCHEMA)
    for result in (drift_result, injection_result, RunResult(), RunResult(error=NoVerdict("Down"))):
        validator.validate(serialize_run_result(result))


@pytest.mark.parametrize(("key", "definition"), [("features", "feature"), ("faults", "fault")])
def test_json_outcome_keys_match_schema(drift_result, key, definition):
    outcome = drift_result.to_dict()["comparisons"][0][key][0]
    assert list(outcome) == list(SCHEMA["$defs"][definition]["properties"])


def test_json_report_format_is_stable():
    comparison = ComparisonResult(
        "p.txt",
        "fail",
        "edited",
        head=SampleOrigin("abc", "openai/m", ("m-1",), "private"),
        notes=["A note."],
        causes=[AttributedEdit("line 2", "p.txt", 2, ("n_nps_questions",))],
    )
    usage = UsageTotals(
        call_count=1,
        retry_count=2,
        input_tokens=3,
        output_tokens=4,
        cost=0.5,
        unpriced_call_count=6,
        cache_hit_count=7,
        saved_cost=0.8,
    )
    assert serialize_run_result(RunResult(comparisons=[comparison], usage=usage, error=NoVerdict("Down"))) == {
        "version": 1,
        "verdict": "fail",
        "summary": "Failed: too many invalid replies",
        "error": "Down",
        "method": "calibrated",
        "calls": 1,
        "spend": {
            "retries": 2,
            "input_tokens": 3,
            "output_tokens": 4,
            "cost": 0.5,
            "unpriced_calls": 6,
            "cached": 7,
            "saved": 0.8,
        },
        "notes": [],
        "accept": None,
        "recordings": [],
        "comparisons": [
            {
                "name": "p.txt",
                "verdict": "fail",
                "change": "edited",
                "summary": "",
                "mix": "",
                "base": None,
                "head": {"label": "abc", "model": "openai/m", "snapshots": ["m-1"]},
                "pairs": 0,
                "valid_pairs": 0,
                "paired": None,
                "could_have_missed": None,
                "notes": ["A note."],
                "causes": [{"edit": "line 2", "path": "p.txt", "line": 2, "features": ["n_nps_questions"]}],
                "features": [],
                "faults": [],
                "slices": [],
                "outliers": [],
                "ratios": [],
                "means": [],
                "usage": {
                    side: {"cost_per_survey": None, "latency_seconds": None, "calls_per_survey": None}
                    for side in ("base", "head")
                },
            }
        ],
    }


def test_dry_run_json_format_is_stable():
    totals = [UsageTotals(call_count=n, input_tokens=10 * n, output_tokens=20 * n, cost=n / 2) for n in (1, 2, 3, 4)]
    estimate = CostEstimate(5.0, *totals, cache_hit_count=6, unpriced_models={"b", "a"})
    assert json.loads(render_dry_run_json(estimate, RunResult())) == serialize_run_result(RunResult()) | {
        "summary": "Dry run",
        "forecast": {
            "max_cost": 5.0,
            "expected": {"calls": 1, "input_tokens": 10, "output_tokens": 20, "cost": 0.5},
            "at_most": {"calls": 2, "input_tokens": 20, "output_tokens": 40, "cost": 1.0},
            "judge": {"calls": 3, "input_tokens": 30, "output_tokens": 60, "cost": 1.5},
            "explain": {"calls": 4, "input_tokens": 40, "output_tokens": 80, "cost": 2.0},
            "cached": 6,
            "unpriced_models": ["a", "b"],
        },
    }


@pytest.mark.parametrize(("include_excerpts", "expected_quote"), [(True, "Why?"), (False, "")])
def test_inspection_json_format_is_stable(include_excerpts, expected_quote):
    assert json.loads(render_inspection_json([FaultRecord(3, "leading", 1, "Why?")], include_excerpts)) == {
        "version": 1,
        "findings": [{"row": 3, "fault": "leading", "question": 1, "quote": expected_quote}],
    }


def test_data_frame_has_one_row_per_feature(drift_result):
    frame = drift_result.to_frame().set_index("name")
    features = drift_result.to_dict()["comparisons"][0]["features"]
    assert frame.psi.to_dict() == {feature["name"]: feature["psi"] for feature in features}
    assert frame.loc[DRIFTED_FEATURE, ["comparison", "status", "direction"]].tolist() == ["v1 → v2", "drifted", "down"]


def test_junit_has_one_case_per_feature_and_slice(drift_result, injection_result):
    for result, slice_count in ((drift_result, 3), (injection_result, 1)):
        assert ElementTree.fromstring(render_junit(result)).get("tests") == str(21 + slice_count)


def test_junit_reports_drifted_features_as_failures(drift_result):
    root = ElementTree.fromstring(render_junit(drift_result))
    failed_names = [case.get("name") for case in root.iterfind(".//testcase[failure]")]
    assert DRIFTED_FEATURE in failed_names
    assert root.get("failures") == str(len(failed_names))


def test_junit_reports_run_error():
    assert ElementTree.fromstring(render_junit(RunResult(error=NoVerdict(INJECTION_PAYLOAD)))).get("errors") == "1"


def test_terminal_report_fits_80_columns(drift_result, injection_result):
    for result in (drift_result, injection_result, replace(drift_result, comparisons=drift_result.comparisons * 5)):
        assert max(map(len, render_terminal(result).splitlines())) <= 80


def test_terminal_report_has_no_escape_codes(drift_result, injection_result):
    for result in (drift_result, injection_result):
        assert "\x1b" not in render_terminal(result)
