"""Run the generated workflow of application mode, interpreting its steps and those of the composite actions."""

import re
import subprocess

import yaml

from surveygate.scaffold.workflow import Workflow
from tests.harness.github import DEFAULT_TOKEN
from tests.harness.provider import API_KEY
from tests.harness.repository import ROOT
from tests.harness.runner import Runner, create_action_environment, launch_in_process, read_outputs

ACTION_DIRECTORY = ROOT / ".github/actions"
# In place of `npm ci`, the set-up step records the commit whose code it would run.
WORKFLOW = Workflow(
    "surveygate",
    "acme/gate@v1",
    application_steps='      - run: git rev-parse HEAD >> "$RUNNER_TEMP/installed"',
    runs_application=True,
)


def load_action(name):
    return yaml.safe_load((ACTION_DIRECTORY / name / "action.yml").read_text())


def evaluate_expressions(mapping, context):
    """Return `mapping` with each `${{ name }}` replaced. As on GitHub, a name not in `context` is empty."""
    return {
        key: re.sub(r"\$\{\{ ([\w.-]+) \}\}", lambda match: context.get(match[1], ""), str(value))
        for key, value in mapping.items()
    }


def launch_script(script, workspace, environment):
    """Skip the installation, and call the entry point with the argument that `script` passes to run.sh."""
    return launch_in_process(workspace, environment, script.split()[-1:])


class WorkflowRunner(Runner):
    """`inputs` are the manual run's. Every run gets the secrets, as a fork's does where the repository allows it."""

    def __init__(self, repository, github):
        super().__init__(repository, github)
        self.launch = launch_script
        self.secrets = {"OPENAI_API_KEY": API_KEY}
        self.skipped_step_ids = ()
        self.gate_inputs = {"explain": "false"}

    @property
    def installed_commits(self):
        path = self.temporary_directory / "installed"
        return path.read_text().split() if path.exists() else []

    def run(self, event, payload, checkout, inputs=(), sha=None):
        """Return the gate's `JobRun`, or the `CompletedProcess` of an earlier step that failed."""
        workspace, variables = self._create_job(event, payload, sha or self.repository.git("rev-parse", checkout))
        workspace.mkdir()
        runner_variables = create_action_environment(self.github.url, **variables)
        environment = self._create_host_environment() | {
            **{name: value for name, value in runner_variables.items() if name.startswith("GITHUB_")},
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"url.{self.repository.path.as_uri()}.insteadOf",
            "GIT_CONFIG_VALUE_0": f"{self.github.url}/owner/app",
        }
        environment |= self.environment
        self.repository.git("config", "uploadpack.allowFilter", "true")
        context = {"github.token": DEFAULT_TOKEN} | {f"secrets.{name}": key for name, key in self.secrets.items()}
        context |= {f"inputs.{name}": value for name, value in dict(inputs).items()}
        (job,) = yaml.safe_load(WORKFLOW.render_files()[WORKFLOW.paths[event == "schedule"]])["jobs"].values()
        for step in job["steps"]:
            step_inputs = evaluate_expressions(step.get("with", {}), context)
            if "run" in step:
                subprocess.run(["bash", "-ec", step["run"]], cwd=workspace, env=environment, check=True)
                self.run_previous_step(workspace)
            elif step["uses"].startswith("actions/checkout@"):
                self._create_checkout(workspace, step_inputs.get("ref") or checkout, step_inputs.get("fetch-depth", 1))
            elif step.get("id") == "gate":
                process, outputs = self._run_action(step, self.gate_inputs | step_inputs, workspace, environment)
                return self._create_job_run(process, outputs, workspace)
            elif "id" in step and step["id"] not in self.skipped_step_ids:
                process, outputs = self._run_action(step, step_inputs, workspace, environment)
                if process.returncode:
                    return process
                context |= {f"steps.{step['id']}.outputs.{name}": value for name, value in outputs.items()}
        raise AssertionError("The workflow has no step with the id gate.")

    def _run_action(self, step, inputs, workspace, environment):
        """Return the process of the composite action that `step` uses, and the action's outputs."""
        name = re.fullmatch(r"acme/gate/\.github/actions/([\w-]+)@v1", step["uses"])[1]
        action = load_action(name)
        defaults = {key: spec.get("default", "") for key, spec in action["inputs"].items()}
        assert inputs.keys() <= defaults.keys()
        values = evaluate_expressions(defaults, {"github.token": DEFAULT_TOKEN}) | inputs
        _, run_step = action["runs"]["steps"]
        output_path = workspace.parent / f"{name}-output"
        output_path.touch()
        variables = evaluate_expressions(run_step["env"], {f"inputs.{key}": value for key, value in values.items()})
        variables |= {"GITHUB_ACTION_PATH": str(ACTION_DIRECTORY / name), "GITHUB_OUTPUT": str(output_path)}
        process = self.launch(run_step["run"], workspace, environment | variables)
        context = {f"steps.{run_step['id']}.outputs.{key}": value for key, value in read_outputs(output_path).items()}
        return process, evaluate_expressions({key: spec["value"] for key, spec in action["outputs"].items()}, context)
