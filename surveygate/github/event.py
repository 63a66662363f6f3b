"""The event payload, the variables and the inputs that the runner passes to the Action."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from surveygate.config.settings import DEFAULT_CONFIG_PATH
from surveygate.errors import InputError
from surveygate.llm.options import MAX_CONCURRENCY
from surveygate.repository.trees import resolve_repository_path
from surveygate.sources.project import Overrides
from surveygate.support.files import MIB, read_bytes

BASELINE_EVENTS = ("push", "schedule")
_SUPPORTED_EVENTS = ("pull_request", "merge_group", "workflow_dispatch", *BASELINE_EVENTS)
# The inputs, the runner's tokens, and the files through which a step sets outputs and affects later steps.
_RUNNER_VARIABLE = re.compile(r"INPUT_.*|ACTIONS_.*TOKEN.*|GH_TOKEN|GITHUB_(TOKEN|OUTPUT|ENV|PATH|STATE|STEP_SUMMARY)")
_GATE_INPUTS: dict[str, Callable[[str], float]] = {"psi-threshold": float, "max-drifted": int, "max-prompts": int}
_BOOLEANS = {"true": True, "false": False}
_MAX_EVENT_BYTES = 50 * MIB


@dataclass(frozen=True)
class Event:
    environment: Mapping[str, str] = field(repr=False)  # contains API keys
    payload: Mapping[str, Any]

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        if not (path := environment.get("GITHUB_EVENT_PATH")):
            raise InputError("GITHUB_EVENT_PATH is not set. Outside GitHub Actions, use the surveygate command.")
        return cls(environment, json.loads(read_bytes(Path(path), _MAX_EVENT_BYTES)))

    def get_variable(self, name: str, default: str = "") -> str:
        """Return the environment variable GITHUB_`name`, or `default` if it is empty."""
        return self.environment.get(f"GITHUB_{name}") or default

    def get_input(self, name: str) -> str:
        """A composite action's variables have underscores in place of hyphens, which a shell may drop."""
        variable = f"INPUT_{name.upper()}"
        return self.environment.get(variable, self.environment.get(variable.replace("-", "_"), "")).strip()

    def get_boolean_input(self, name: str, default: bool) -> bool:
        value = self._parse_input(name, lambda text: _BOOLEANS[text.lower()], "true or false")
        return default if value is None else value

    @property
    def name(self) -> str:
        return self.get_variable("EVENT_NAME")

    def validate_name(self, advice: str = "") -> None:
        """Raise `InputError` for an unsupported event, with `advice` at the end of its message."""
        if self.name not in _SUPPORTED_EVENTS:
            raise InputError(
                f"surveygate does not run on {self.name}. Use {', '.join(_SUPPORTED_EVENTS)}. {advice}".rstrip()
            )

    @property
    def default_branch(self) -> str:
        return str(self.payload.get("repository", {}).get("default_branch", "main"))

    @property
    def workspace(self) -> Path:
        return Path(self.get_variable("WORKSPACE", ".")).resolve()

    @property
    def config_path(self) -> str:
        """The config file's path relative to the workspace."""
        path = self.workspace / (self.get_input("config") or DEFAULT_CONFIG_PATH)
        return resolve_repository_path("", posixpath.relpath(path, self.workspace))

    @property
    def replay_label(self) -> str:
        """What separates a replay's comment, status and reports from a check's. Empty without the `replay` input."""
        return f"replay {self.get_input('source')}".strip() if self.get_input("replay") else ""

    @property
    def concurrency(self) -> int | None:
        return self._parse_input("concurrency", _parse_concurrency, f"an integer from 1 to {MAX_CONCURRENCY}")

    @property
    def is_private(self) -> bool:
        return self.payload.get("repository", {}).get("private") is True

    @property
    def server_url(self) -> str:
        return self.get_variable("SERVER_URL", "https://github.com")

    @property
    def repository_url(self) -> str:
        return f"{self.server_url}/{self.get_variable('REPOSITORY')}"

    @property
    def run_url(self) -> str | None:
        return f"{self.repository_url}/actions/runs/{run_id}" if (run_id := self.get_variable("RUN_ID")) else None

    @property
    def pull_request_number(self) -> int | None:
        """The pull request to comment on."""
        if self.name == "pull_request":
            return int(self.payload["pull_request"].get("number") or self.payload["number"])
        if self.name == "workflow_dispatch":
            return self._parse_input("pull-request", lambda text: int(text.removeprefix("#")), "a number")
        return None

    @property
    def queued_pull_request_number(self) -> int | None:
        """The pull request of a merge_group event, which has the number only in its branch name."""
        entry = parse_queue_branch(self.payload.get("merge_group", {}).get("head_ref", ""))
        return entry[0] if entry else None

    @property
    def is_from_fork(self) -> bool:
        """Whether this is a fork's pull request, whose run gets no secrets and a read-only token."""
        return self.name == "pull_request" and self.is_fork_head(self.payload["pull_request"]["head"])

    def is_fork_head(self, head: Mapping[str, Any]) -> bool:
        """Return whether `head`, from a pull request object, is in another repository or in a deleted one."""
        return (head.get("repo") or {}).get("full_name") != self.get_variable("REPOSITORY")

    @property
    def is_from_dependabot(self) -> bool:
        """Whether this is Dependabot's pull request, whose run gets Dependabot secrets instead of Actions secrets."""
        if self.name != "pull_request":
            return False
        author = self.payload["pull_request"].get("user") or {}
        return "dependabot[bot]" in (self.get_variable("ACTOR"), author.get("login"))

    @property
    def lacks_secrets(self) -> bool:
        """Whether the run may get no Actions secrets."""
        return self.is_from_fork or self.is_from_dependabot

    def describe_manual_run(self) -> str:
        """Return how a pull request whose own run cannot be checked gets a verdict, as a sentence without "A"."""
        workflow = self.get_variable("WORKFLOW_REF").partition("@")[0].rpartition("/")[2] or "surveygate.yml"
        return (
            "maintainer can review the change, run the workflow manually (workflow_dispatch) with "
            f"`gh workflow run {workflow} -f pull-request={self.pull_request_number}`, and then re-run this job, "
            "which adopts that verdict."
        )

    def parse_overrides(self) -> Overrides:
        """Return the inputs that override the config. Patterns are made relative to the config's directory."""
        config_directory = self.workspace / posixpath.dirname(self.config_path)
        patterns = filter(None, map(str.strip, re.split(r"[\n,]", self.get_input("system-prompts"))))
        gate = {name: self._parse_input(name, parse, "a number") for name, parse in _GATE_INPUTS.items()}
        user_prompts = self.get_input("user-prompts")
        return Overrides(
            system_prompts=tuple(posixpath.relpath(self.workspace / pattern, config_directory) for pattern in patterns),
            user_prompts=Path(posixpath.normpath(self.workspace / user_prompts)) if user_prompts else None,
            gate={name.replace("-", "_"): value for name, value in gate.items() if value is not None},
            default_model=self.get_input("model") or None,
            base_model=self.get_input("base-model") or None,
            head_model=self.get_input("head-model") or None,
        )

    def create_provider_environment(self) -> dict[str, str]:
        """Return the environment with the API keys from the inputs, and a default cache directory.

        The cache is outside the workspace, so that a pull request cannot commit one.
        """
        temporary_directory = self.environment.get("RUNNER_TEMP")
        defaults = {"SURVEYGATE_CACHE_DIR": f"{temporary_directory}/surveygate-cache"} if temporary_directory else {}
        api_keys = {f"{name.upper()}_API_KEY": self.get_input(f"{name}-api-key") for name in ("openai", "anthropic")}
        return defaults | dict(self.environment) | {name: key for name, key in api_keys.items() if key}

    def create_application_environment(self) -> dict[str, str]:
        """Return the provider environment without the runner's variables, and without any copy of the GitHub token.

        A copy that is an API key stays, because the proxy replaces it with a dummy key.
        """
        token = self.get_input("github-token")
        return {
            name: value
            for name, value in self.create_provider_environment().items()
            if not _RUNNER_VARIABLE.fullmatch(name) and (not token or token not in value or name.endswith("_API_KEY"))
        }

    def _parse_input[T](self, name: str, parse: Callable[[str], T], expected: str) -> T | None:
        """Return None for an empty input. `expected` describes the valid values in the error message."""
        text = self.get_input(name)
        try:
            return parse(text) if text else None
        except ValueError, KeyError:
            raise InputError(f"The input {name} must be {expected}, not {text!r}.") from None


def parse_queue_branch(branch: str) -> tuple[int, str] | None:
    """Return the pull request number and the parent commit that are in the name of a merge queue's `branch`."""
    match = re.search(r"/pr-(\d+)-(\w+)$", branch)
    return (int(match[1]), match[2]) if match else None


def _parse_concurrency(text: str) -> int:
    if not 1 <= int(text) <= MAX_CONCURRENCY:
        raise ValueError
    return int(text)
