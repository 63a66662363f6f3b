"""Run the Action as GitHub's runner does: a depth-1 checkout, an event file, and inputs in the environment."""

import io
import json
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from unittest.mock import patch

import yaml

from tests.harness.fork_server import run_forked
from tests.harness.github import DEFAULT_TOKEN
from tests.harness.provider import API_KEY
from tests.harness.repository import GUARDED_PYTHON, ROOT, Run
lazy from surveygate.github.action import run_action

INPUTS = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
TEST_MERGE_REF = "refs/pull/7/merge"


@dataclass
class JobRun(Run):
    outputs: dict
    summary: str
    workspace: Path


def create_action_environment(api_url, inputs=(), **variables):
    """Return the runner's variables for `inputs`. Each keyword sets GITHUB_<keyword>."""
    values = {name: spec.get("default", "") for name, spec in INPUTS.items()}
    values |= {"github-token": DEFAULT_TOKEN, "openai-api-key": API_KEY, "explain": "false"} | dict(inputs)
    assert set(values) == set(INPUTS)
    defaults = {
        "REPOSITORY": "owner/app",
        "API_URL": f"{api_url}/api/v3",
        "SERVER_URL": api_url,
        "RUN_ID": 99,
        "WORKFLOW_REF": "owner/app/.github/workflows/gate.yml@refs/heads/main",
    }
    environment = {f"GITHUB_{name}": str(value) for name, value in (defaults | variables).items()}
    return environment | {f"INPUT_{name.upper()}": value for name, value in values.items()}


def read_outputs(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def launch_entrypoint(workspace, environment):
    command = [*GUARDED_PYTHON, str(ROOT / "entrypoint.py")]
    return subprocess.run(command, cwd=workspace, env=environment, capture_output=True, text=True, timeout=240)


def launch_in_process(workspace, environment, arguments=()):
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        patch.dict(os.environ, environment, clear=True),
        chdir(workspace),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        exit_code = run_action(arguments)
    return subprocess.CompletedProcess([], exit_code, stdout.getvalue(), stderr.getvalue())


class Runner:
    """Runs jobs for `repository`, whose branch `change` is pull request 7. `launch` starts the Action."""

    def __init__(self, repository, github):
        self.repository, self.github = repository, github
        self.temporary_directory = repository.directory / "runner-temp"
        self.temporary_directory.mkdir(exist_ok=True)
        self.is_private = False
        self.run_previous_step = lambda workspace: None
        self.environment = {}
        self.launch = partial(run_forked, "surveygate.github.action", [])
        self._job_numbers = count()

    def create_test_merge(self):
        git = self.repository.git
        tree = git("merge-tree", "--write-tree", "main", "change")
        base_sha, head_sha = git("rev-parse", "main", "change").split()
        parents = ("-p", base_sha, "-p", head_sha)
        sha = base_sha if base_sha == head_sha else git("commit-tree", *parents, "-m", "Merge", tree)
        git("update-ref", TEST_MERGE_REF, sha)
        return sha

    def run_pull_request(self, inputs=(), fork=False, checkout=TEST_MERGE_REF):
        git = self.repository.git
        head = {"sha": git("rev-parse", "change"), "repo": {"full_name": "fork/app" if fork else "owner/app"}}
        base = {"sha": git("merge-base", "main", "change"), "ref": "main"}
        payload = {"number": 7, "pull_request": {"number": 7, "head": head, "base": base}}
        fork_inputs = {"openai-api-key": ""} if fork else {}
        return self.run("pull_request", payload, checkout, fork_inputs | dict(inputs), self.create_test_merge())

    def run_merge_group(self):
        base_sha, head_sha = self.repository.git("rev-parse", "main"), self.create_test_merge()
        head_ref = f"refs/heads/gh-readonly-queue/main/pr-7-{base_sha}"
        group = {"base_sha": base_sha, "head_sha": head_sha, "head_ref": head_ref}
        return self.run("merge_group", {"merge_group": group}, TEST_MERGE_REF)

    def run_dispatch(self, inputs, checkout="main"):
        return self.run("workflow_dispatch", {}, checkout, inputs)

    def run(self, event, payload, checkout, inputs=(), sha=None):
        workspace, variables = self._create_job(event, payload, sha or self.repository.git("rev-parse", checkout))
        self._create_checkout(workspace, checkout)
        self.run_previous_step(workspace)
        environment = self._create_host_environment() | create_action_environment(self.github.url, inputs, **variables)
        process = self.launch(workspace, environment | self.environment)
        return self._create_job_run(process, read_outputs(variables["OUTPUT"]), workspace)

    def _create_job(self, event, payload, sha):
        """Write the event file, and return the workspace's path and the job's GITHUB_ variables."""
        directory = self.repository.directory / f"job{next(self._job_numbers)}"
        directory.mkdir()
        (directory / "event.json").write_text(json.dumps(payload | {"repository": {"private": self.is_private}}))
        paths = {"EVENT_PATH": "event.json", "WORKSPACE": "workspace", "OUTPUT": "output", "STEP_SUMMARY": "summary"}
        variables = {"EVENT_NAME": event, "SHA": sha} | {name: directory / path for name, path in paths.items()}
        return variables["WORKSPACE"], variables

    def _create_host_environment(self):
        environment = {name: value for name, value in self.repository.environment.items() if "API_KEY" not in name}
        return environment | {"RUNNER_TEMP": str(self.temporary_directory)}

    def _create_job_run(self, process, outputs, workspace):
        report = json.loads((workspace / outputs["report-json"]).read_text())
        summary = (workspace.parent / "summary").read_text()
        return JobRun(process.returncode, process.stdout, process.stderr, report, outputs, summary, workspace)

    def _create_checkout(self, workspace, ref, depth=1):
        git = self.repository.git
        git("config", "uploadpack.allowFilter", "true")
        git("init", "--template=", str(workspace))
        git("-C", str(workspace), "remote", "add", "origin", self.repository.path.as_uri())
        git("-C", str(workspace), "fetch", f"--depth={depth}", "--no-auto-maintenance", "origin", ref)
        git("-C", str(workspace), "checkout", "--detach", "FETCH_HEAD")
