"""Render the workflow files, read the settings in existing ones, and detect edits by a checksum."""

import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import PackageNotFoundError, distribution

from surveygate.config.settings import DEFAULT_CONFIG_PATH
from surveygate.errors import InputError
from surveygate.repository.git import Git
from surveygate.scaffold.rendering import render_template
from surveygate.sources.project import Project
from surveygate.support.fingerprint import compute_fingerprint
from surveygate.support.version import VERSION

WORKFLOW_DIRECTORY = ".github/workflows"
PLACEHOLDER_OWNER = "YOUR_ORG"  # not a valid account name, so it cannot resolve to someone else's Action
_ACTION_REFERENCE = re.compile(r"(?:docker://[^/]+/)?([\w.-]+/[\w.-]+)(?:/([\w./-]+))?[@:]([\w./:-]+)")
_COMPOSITE_ACTION_DIRECTORY = ".github/actions"
_APPLICATION_ACTION_PATH = f"/{_COMPOSITE_ACTION_DIRECTORY}/application"

# Users' workflows store the checksum, so a change to what it covers makes them unverifiable.
_CHECKSUM_PREFIX = "# `surveygate init --refresh` detects edits by this checksum: "
# Setting -> a pattern whose two groups are the text before the value, and the value. The checksum excludes these
# values. The user's steps are first, so that no other pattern matches inside them.
_SETTING_PATTERNS = {
    "application_steps": r"(?s)(from here\.\.\.\n)(.+?)(?=\n +# \.\.\.to here)",
    "action": r"(- id: gate\n +uses: )(.+)",
    "config_path": r"(?m)(^ +config: [\"']?)([^\"'\n]+)",
    "branch": r"(branches: \[[\"']?)([^\"'\],]+)",
    "openai_secret": r"(openai-api-key: \$\{\{ secrets\.)(\w+)",
    "anthropic_secret": r"(anthropic-api-key: \$\{\{ secrets\.)(\w+)",
    "package": r"(pipx install --python \"\$SURVEYGATE_PYTHON\" )(.+)",  # not kept, but derived from the action
    "commit_action": r"(- id: commit\n +uses: )(.+)",  # likewise
}
_SECRET_VARIABLE = re.compile(r"(?m)^ +(\w+): \$\{\{ secrets\.(\w+)")
# The gate step's secrets and `config` input, once their values are removed. The user may add or delete these lines.
_OPTIONAL_SETTINGS = re.compile(
    r'(- id: gate\n +uses: \n)(?: +env:\n(?: +\w+: \$\{\{ secrets\.\w+ \}\}\n)+)?( +with:\n)(?: +config: ""\n)?'
)


@dataclass(frozen=True)
class Workflow:
    """The settings of the gate workflow and the schedule workflow."""

    name: str
    action: str
    config_path: str | None = None  # None for the default path
    branch: str = "main"
    secrets: Mapping[str, str] = field(default_factory=dict)  # environment variable -> secret name
    openai_secret: str = "OPENAI_API_KEY"
    anthropic_secret: str = "ANTHROPIC_API_KEY"
    application_steps: str = ""  # YAML that installs the application, and checks its request files if it has any
    by_hand: bool = False  # no code generates the request files, so no job checks them
    runs_application: bool = False  # the gate job runs `application_steps`, and then the composite action

    @property
    def has_request_job(self) -> bool:
        return bool(self.application_steps) and not self.runs_application

    @property
    def paths(self) -> tuple[str, str]:
        """The gate workflow's path and the schedule workflow's, relative to the repository root."""
        return f"{WORKFLOW_DIRECTORY}/{self.name}.yml", f"{WORKFLOW_DIRECTORY}/{self.name}-schedule.yml"

    def render_files(self) -> dict[str, str]:
        """Return the text of each workflow file, by path."""
        variables = {
            "workflow": self,
            "package": self.has_request_job and _get_package_specifier(self.action),
            "format_reference": partial(_format_composite_reference, self.action),
        }
        bodies = (render_template(name, **variables) for name in ("workflow.yml", "schedule.yml"))
        return dict(zip(self.paths, map(add_checksum, bodies), strict=True))


def create_default_workflow(project: Project, action: str | None) -> Workflow:
    assert project.git
    config_path = None if project.config_path == DEFAULT_CONFIG_PATH else project.config_path
    path_words = re.findall(r"\w+", config_path[: -len(".toml")]) if config_path else []
    name = "-".join(["surveygate", *path_words]).removesuffix("-surveygate")
    return Workflow(name, action or _detect_action_reference(), config_path, _detect_default_branch(project.git))


def parse_workflow(text: str, defaults: Workflow) -> Workflow:
    """Return `defaults` with the settings in `text`, a gate workflow from any release."""
    settings, remainder = _extract_settings(text)
    action = settings.get("action", defaults.action)
    return replace(
        defaults,
        action=re.sub(r"^\.(?!\S)", "./", action.replace(_APPLICATION_ACTION_PATH, "", 1)),
        runs_application=_APPLICATION_ACTION_PATH in action,
        config_path=settings.get("config_path"),
        branch=settings.get("branch", defaults.branch),
        secrets=dict(_SECRET_VARIABLE.findall(remainder)),
        openai_secret=settings.get("openai_secret", defaults.openai_secret),
        anthropic_secret=settings.get("anthropic_secret", defaults.anthropic_secret),
        application_steps=settings.get("application_steps", defaults.application_steps),
        by_hand="is written by hand" in remainder,
    )


def add_checksum(body: str) -> str:
    return f"{_CHECKSUM_PREFIX}{_compute_checksum(body)}\n{body}"


def has_checksum(text: str) -> bool:
    return _CHECKSUM_PREFIX in text


def verify_checksum(text: str) -> bool:
    """Return whether `text` is as `init` wrote it, except for its settings and line endings."""
    first_line, _, body = normalize_newlines(text).partition("\n")
    return first_line == _CHECKSUM_PREFIX + _compute_checksum(body)


def normalize_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def _compute_checksum(body: str) -> str:
    return compute_fingerprint(_OPTIONAL_SETTINGS.sub(r"\1\2", _extract_settings(body)[1]).rstrip(), 16)


def _extract_settings(text: str) -> tuple[dict[str, str], str]:
    """Return the value of each setting in `text`, and `text` without those values."""
    settings, text = {}, normalize_newlines(text)
    for name, pattern in _SETTING_PATTERNS.items():
        if match := re.search(pattern, text):
            settings[name], text = match[2], text[: match.start(2)] + text[match.end(2) :]
    return settings, text


def _get_package_specifier(action: str) -> str:
    """Return the pip specifier for the same code as the Action reference `action`."""
    reference = action.split()[0]  # a pinned reference is often followed by a comment
    if reference.startswith("./"):
        return reference
    repository, subdirectory, revision = _parse_action_reference(reference)
    return f"git+https://github.com/{repository}@{revision}" + (f"#subdirectory={subdirectory}" if subdirectory else "")


def _format_composite_reference(action: str, name: str) -> str:
    """Return the reference to the composite action `name` that is in the same commit as the Action `action`."""
    reference, separator, comment = action.partition(" ")
    if reference.startswith("./"):
        return f"{reference.rstrip('/')}/{_COMPOSITE_ACTION_DIRECTORY}/{name}{separator}{comment}"
    repository, subdirectory, revision = _parse_action_reference(reference)
    return (
        f"{posixpath.join(repository, subdirectory, _COMPOSITE_ACTION_DIRECTORY, name)}@{revision}{separator}{comment}"
    )


def _parse_action_reference(reference: str) -> tuple[str, str, str]:
    """Return the repository, the subdirectory or "", and the revision."""
    if not (match := _ACTION_REFERENCE.fullmatch(reference)) or match[3].startswith("sha256:"):
        raise InputError(
            f"Cannot derive a repository and a revision from {reference}. Pass --action OWNER/REPOSITORY@REF."
        )
    return match[1], match[2] or "", match[3]


def _detect_default_branch(git: Git) -> str:
    if remote_head := git.try_command("symbolic-ref", "--short", "refs/remotes/origin/HEAD"):
        return remote_head.removeprefix("origin/")
    conventional_branch = next(filter(git.find_commit, ("main", "master")), None)
    return conventional_branch or git.try_command("symbolic-ref", "--short", "HEAD") or "main"


def _detect_action_reference() -> str:
    """Return the GitHub repository and commit that this package was installed from, or a placeholder reference."""
    try:
        origin = json.loads(distribution("surveygate").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        origin = {}
    repository = re.search(r"github\.com[/:]([\w-]+/[\w.-]+?)(?:\.git)?/?$", origin.get("url", ""))
    if repository and "vcs_info" in origin:
        return f"{repository[1]}@{origin['vcs_info']['commit_id']}"
    return f"{PLACEHOLDER_OWNER}/surveygate@v{VERSION}"
