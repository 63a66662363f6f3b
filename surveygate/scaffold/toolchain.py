"""Generate the workflow steps that install the application and check its request files."""

import posixpath
import re
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import yaml

from surveygate.repository.trees import Tree

type WorkflowStep = dict[str, Any]

PLACEHOLDER_COMMAND = "YOUR_COMMAND"
_ADD_VENV_TO_PATH = 'echo "$PWD/.venv/bin" >> "$GITHUB_PATH"'
_PIP_INSTALL = "python -m venv .venv\n.venv/bin/pip install"
# Runtime -> manifest or lock file -> commands, one a line. The first file that exists is used.
_INSTALL_COMMANDS = {
    "node": {
        "pnpm-lock.yaml": "npm install --global pnpm\npnpm install --frozen-lockfile",
        "yarn.lock": "npm install --global --force corepack\nyarn install --frozen-lockfile",
        "bun.lock": "npm install --global bun\nbun install --frozen-lockfile",
        "bun.lockb": "npm install --global bun\nbun install --frozen-lockfile",
        "package-lock.json": "npm ci",
        "package.json": "npm install",
    },
    "python": {
        "uv.lock": f"pipx install uv\nuv sync --locked\n{_ADD_VENV_TO_PATH}",
        "poetry.lock": f"pipx install poetry\npython -m venv .venv\npoetry install\n{_ADD_VENV_TO_PATH}",
        "pdm.lock": f"pipx install pdm\npython -m venv .venv\npdm sync\n{_ADD_VENV_TO_PATH}",
        "Pipfile.lock": f"pipx install pipenv\nmkdir -p .venv\npipenv sync\n{_ADD_VENV_TO_PATH}",
        "requirements.txt": f"{_PIP_INSTALL} -r requirements.txt\n{_ADD_VENV_TO_PATH}",
        "pyproject.toml": f"{_PIP_INSTALL} -e .\n{_ADD_VENV_TO_PATH}",
        "setup.py": f"{_PIP_INSTALL} -e .\n{_ADD_VENV_TO_PATH}",
    },
    "php": {"composer.json": "composer install --no-interaction"},
}
_COMMAND_PATTERN_BY_RUNTIME = {
    "node": r"\b(node|npx|npm|pnpm|yarn|bunx?|tsx)\b|\.[cm]?[jt]s\b",
    "python": r"\b(python[\d.]*|uv|poetry|pdm|pipenv)\b|\.py\b",
    "php": r"\b(php|composer)\b",
}
# Runtime -> the setup Action, the default version, and the files that override that version.
_SETUP_ACTIONS = {
    "node": ("actions/setup-node@v7", "26", (".nvmrc", ".node-version")),
    "python": ("actions/setup-python@v7", "3.15", (".python-version",)),
    "php": ("shivammathur/setup-php@v2", "8.4", (".php-version",)),
}
_CAPTURE_STEP = re.compile(r"run: ['\"]?surveygate capture .*")
# A whole list item that has a capture command among its lines.
_CAPTURE_STEP_BLOCK = re.compile(r"(?m)^( +)- (?:.*\n\1 )*?.*surveygate capture .*(?:\n\1 .*)*\n?")
_NO_STEPS_COMMENT = "# No runtime was detected. Add the steps that install the application's dependencies."


def split_command(command: str) -> list[str]:
    """Return the argument list for `command`, which runs it through `sh -c` if it uses shell syntax."""
    needs_shell = re.search(r"[|&;<>$*`~\n]|^\s*\w+=", command)
    return ["sh", "-c", command] if needs_shell else shlex.split(command)


def find_nearest_file(tree: Tree, directory: str, file_names: Sequence[str]) -> str | None:
    """Return the path of the first of `file_names` that exists in `directory` or one of its ancestors."""
    ancestors = [PurePosixPath(directory), *PurePosixPath(directory).parents]
    return next(filter(tree.has_file, (str(ancestor / name) for name in file_names for ancestor in ancestors)), None)


def find_manifest(tree: Tree, directory: str, runtime: str) -> str | None:
    return find_nearest_file(tree, directory, list(_INSTALL_COMMANDS[runtime]))


def render_application_steps(tree: Tree, directory: str, commands: Mapping[str, str]) -> str:
    """Return indented YAML steps. `commands` maps each request file's path to a command that runs in `directory`."""
    steps = _list_setup_steps(tree, directory, " ".join(commands.values()))
    for request_path, command in commands.items():
        arguments = [posixpath.relpath(request_path, directory or "."), "--check", "--", *split_command(command)]
        steps.append(_create_run_step(shlex.join(["surveygate", "capture", *arguments]), directory))
    return _render_steps(steps)


def render_setup_steps(tree: Tree, directory: str, command: str, existing_steps: str = "") -> str:
    """Return indented YAML steps that install what `command` needs: `existing_steps` without capture, or a guess."""
    if PLACEHOLDER_COMMAND not in existing_steps and (steps := _CAPTURE_STEP_BLOCK.sub("", existing_steps).strip("\n")):
        return steps
    return _render_steps(_list_setup_steps(tree, directory, command))


def _list_setup_steps(tree: Tree, directory: str, command_text: str) -> list[WorkflowStep]:
    runtimes = [runtime for runtime, pattern in _COMMAND_PATTERN_BY_RUNTIME.items() if re.search(pattern, command_text)]
    runtimes = runtimes or [runtime for runtime in _INSTALL_COMMANDS if find_manifest(tree, directory, runtime)]
    script_paths = (
        posixpath.normpath(posixpath.join(directory, word))
        for word in command_text.split()
        if re.search(r"\.\w+$", word)
    )
    script_directory = next(
        (posixpath.dirname(path) for path in script_paths if path[0] not in "./" and tree.has_file(path)), directory
    )
    return [step for runtime in runtimes for step in _generate_setup_steps(tree, script_directory, runtime)]


def _render_steps(steps: Sequence[WorkflowStep]) -> str:
    text = yaml.safe_dump(steps, sort_keys=False, width=10_000, allow_unicode=True) if steps else _NO_STEPS_COMMENT
    return textwrap.indent(text, " " * 6).rstrip()


def merge_application_steps(existing_steps: str, new_steps: str) -> str:
    """Return `existing_steps`, which the user may have edited, with the capture command from `new_steps`."""
    if not existing_steps or PLACEHOLDER_COMMAND in existing_steps:
        return new_steps
    if len(_CAPTURE_STEP.findall(existing_steps)) != 1:
        return f"{existing_steps}\n{new_steps}"
    return _CAPTURE_STEP.sub(lambda _: _CAPTURE_STEP.findall(new_steps)[0], existing_steps)


def _generate_setup_steps(tree: Tree, directory: str, runtime: str) -> Iterator[WorkflowStep]:
    action, default_version, version_file_names = _SETUP_ACTIONS[runtime]
    version_path = find_nearest_file(tree, directory, version_file_names)
    inputs = {f"{runtime}-version-file": version_path} if version_path else {f"{runtime}-version": default_version}
    yield {"uses": action, "with": inputs}
    if manifest_path := find_manifest(tree, directory, runtime):
        manifest_directory, manifest_name = posixpath.split(manifest_path)
        for command in _INSTALL_COMMANDS[runtime][manifest_name].splitlines():
            yield _create_run_step(command, manifest_directory)


def _create_run_step(command: str, directory: str) -> WorkflowStep:
    return {"run": command, **({"working-directory": directory} if directory else {})}
