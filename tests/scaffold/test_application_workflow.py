"""The workflows of application mode. tests/github runs them."""

from dataclasses import replace

import pytest
import yaml

from surveygate.repository.trees import DirectoryTree
from surveygate.scaffold.toolchain import render_application_steps, render_setup_steps
from surveygate.scaffold.workflow import Workflow, parse_workflow, verify_checksum
from tests.harness.workflow_runner import WORKFLOW
from tests.scaffold.conftest import GATE_PATH, SCHEDULE_PATH
from tests.scaffold.test_workflow import validate_workflow_schema

DEFAULTS = Workflow("surveygate", "other/repository@1")


def list_steps(text):
    (job,) = yaml.safe_load(text)["jobs"].values()
    return job["steps"]


@pytest.mark.parametrize(
    ("action", "expected_reference"),
    [
        ("acme/gate@abc # v2", "acme/gate/.github/actions/application@abc"),
        ("acme/tools/gate@v1", "acme/tools/gate/.github/actions/application@v1"),
        ("./", "./.github/actions/application"),
    ],
)
def test_settings_survive_rendering_and_parsing(action, expected_reference):
    workflow = replace(WORKFLOW, action=action, config_path="web/gate.toml", secrets={"GEMINI_API_KEY": "CI_KEY"})
    files = workflow.render_files()
    assert parse_workflow(files[GATE_PATH], DEFAULTS) == workflow
    for text in files.values():
        assert verify_checksum(text)
        assert [step["uses"] for step in list_steps(text) if step.get("id") == "gate"] == [expected_reference]


def test_image_reference_selects_composite_action_of_same_tag():
    text = replace(WORKFLOW, action="docker://ghcr.io/acme/gate:v2").render_files()[GATE_PATH]
    assert list_steps(text)[0]["uses"] == "acme/gate/.github/actions/select-commit@v2"


def test_workflows_match_schema_without_detected_runtime(tmp_path):
    workflow = replace(WORKFLOW, application_steps=render_setup_steps(DirectoryTree(tmp_path), "", "./driver"))
    assert parse_workflow(workflow.render_files()[GATE_PATH], DEFAULTS) == workflow
    for text in workflow.render_files().values():
        validate_workflow_schema(text)


def test_edited_steps_and_reference_are_kept_and_copied_to_schedule():
    text = WORKFLOW.render_files()[GATE_PATH].replace("@v1", "@v2")
    text = text.replace("      # ...to here", "      - run: make\n      # ...to here")
    assert verify_checksum(text)
    files = parse_workflow(text, DEFAULTS).render_files()
    assert files[GATE_PATH] == text
    assert {"run": "make"} in list_steps(files[SCHEDULE_PATH])


def test_edit_to_schedule_steps_fails_verification():
    assert not verify_checksum(WORKFLOW.render_files()[SCHEDULE_PATH].replace("git rev-parse", "git show"))


def test_switch_from_capture_keeps_only_setup_steps(tmp_path):
    tree = DirectoryTree(tmp_path)
    capture_steps = render_application_steps(tree, "web", {"web/a.json": "node d.mjs"}) + "\n      - run: make"
    assert yaml.safe_load(render_setup_steps(tree, "web", "node d.mjs", capture_steps)) == [
        {"uses": "actions/setup-node@v7", "with": {"node-version": "26"}},
        {"run": "make"},
    ]
