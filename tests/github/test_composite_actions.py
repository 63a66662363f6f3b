"""The composite actions' metadata, and the script that starts them."""

import json
import shlex
import subprocess
import sys

import pytest
import yaml

from tests.harness.repository import ROOT
from tests.harness.workflow_runner import load_action

CONTAINER_ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
ACTION_NAMES = ["application", "select-commit"]


@pytest.mark.parametrize("name", ACTION_NAMES)
def test_inputs_reach_script_only_through_environment(name):
    action = load_action(name)
    _, step = action["runs"]["steps"]
    assert "${{" not in step["run"]
    assert {variable: value for variable, value in step["env"].items() if variable.startswith("INPUT_")} == {
        f"INPUT_{key.upper().replace('-', '_')}": f"${{{{ inputs.{key} }}}}" for key in action["inputs"]
    }


@pytest.mark.parametrize("name", ACTION_NAMES)
def test_python_is_set_up_without_changing_environment(name):
    assert load_action(name)["runs"]["steps"][0]["with"] == {"python-version": "3.15", "update-environment": False}


def test_defaults_and_outputs_match_container_action():
    action = load_action("application")
    assert action["outputs"].keys() == CONTAINER_ACTION["outputs"].keys()
    for name, spec in action["inputs"].items():
        assert spec.get("default") == CONTAINER_ACTION["inputs"][name].get("default")


def run_script(directory, python):
    _, step = load_action("application")["runs"]["steps"]
    environment = {
        "PATH": "/usr/bin:/bin",
        "RUNNER_TEMP": str(directory),
        "GITHUB_ACTION_PATH": str(ROOT / ".github/actions/application"),
        "SURVEYGATE_PYTHON": python,
    }
    return subprocess.run(["bash", "-ec", step["run"]], env=environment, cwd=directory, capture_output=True, text=True)


def test_failed_installation_exits_3(tmp_path):
    process = run_script(tmp_path, "false")
    assert process.returncode == 3
    assert "Cannot install surveygate" in process.stdout


def test_script_reuses_installation_and_keeps_path(tmp_path):
    checksum = subprocess.check_output(["cksum", ROOT / "requirements.lock"], text=True).split()[0]
    python = tmp_path / f"surveygate-{checksum}/venv/bin/python"
    python.parent.mkdir(parents=True)
    (python.parents[2] / "complete").touch()
    code = "import json, os, sys; print(json.dumps([os.environ['PATH'], *sys.argv[1:]]))"
    python.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", code])} "$@"\n')
    python.chmod(0o755)
    output = json.loads(run_script(tmp_path, "false").stdout)
    assert output == ["/usr/bin:/bin", "-I", str(ROOT / "entrypoint.py"), "application"]
