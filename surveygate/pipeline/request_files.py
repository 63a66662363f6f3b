"""Run the commands in the config's `[capture]` table, to refresh request files or to detect stale ones."""

from collections.abc import Mapping
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

from surveygate.config.settings import Config
from surveygate.errors import InputError
from surveygate.pipeline.prepare import PreparedCheck
from surveygate.repository.trees import resolve_repository_path
from surveygate.sources.project import Project, find_base_project
lazy from surveygate.application.capture import refresh_request_file

CAPTURE_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class CaptureCommand:
    request_path: Path
    shell_command: str
    directory: Path

    def refresh_file(self, environment: Mapping[str, str], timeout_seconds: float, write: bool) -> str:
        """Return the diff from the request file to the request that the command sends, or "" if it is up to date."""
        if not self.directory.is_dir():
            raise InputError(f"The command's working directory, {self.directory}, does not exist.")
        arguments = ["sh", "-c", self.shell_command]
        with chdir(self.directory):
            return refresh_request_file(self.request_path, arguments, environment, timeout_seconds, write)


def list_capture_commands(project: Project, config: Config | None) -> dict[str, CaptureCommand]:
    """Return the commands of `config`, by the path of their request file relative to the repository root."""
    commands = {}
    for name, shell_command in config.capture_commands.items() if config else ():
        path = resolve_repository_path(project.config_directory, name)
        real_path = project.root / project.working_tree.resolve_symlinks(path)
        commands[path] = CaptureCommand(real_path, shell_command, project.root / project.config_directory)
    return commands


def select_capture_commands(project: Project, request_path: Path | None) -> list[CaptureCommand]:
    """Return the working tree's command for `request_path`, or all of them. Raise `InputError` if there is none."""
    commands = [
        command
        for command in list_capture_commands(project, project.read_config(project.working_tree)).values()
        if request_path is None or request_path.resolve() == command.request_path.resolve()
    ]
    if not commands:
        raise InputError(
            f"{project.config_path} has no [capture] command{f' for {request_path}' if request_path else ''}. Run "
            "`surveygate capture FILE -- COMMAND`, or `surveygate init --capture 'COMMAND'`, which stores the command."
        )
    return commands


def validate_request_files(check: PreparedCheck, environment: Mapping[str, str]) -> list[str]:
    """Raise `InputError` if a request file in the working tree is stale, or its command fails. Return notes.

    Only the base's commands run, so that checking out a branch cannot introduce one.
    """
    base_project, base_config = find_base_project(check.project, check.base.tree, check.head.tree), None
    with suppress(InputError):  # `check.base.config` is the head's if the base's is missing or invalid
        base_config = base_project.read_config(check.base.tree)
    base_commands = list_capture_commands(base_project, base_config)
    head_commands = list_capture_commands(check.project, check.head.config)
    notes = []
    for path in dict.fromkeys(source.path for source in check.head.sources):
        if command := base_commands.get(path):
            _validate_request_file(path, command, head_commands.get(path), environment)
        elif path in head_commands:
            notes.append(
                f"The base has no [capture] command for {path}, so this check did not verify that the file is up to "
                "date. `surveygate capture --check` does."
            )
    return notes


def _validate_request_file(
    path: str, command: CaptureCommand, head_command: CaptureCommand | None, environment: Mapping[str, str]
) -> None:
    skip_hint = "To check the committed files without running a command, pass --head HEAD."
    edit_hint = (
        "" if command == head_command else f" This change edits that command, but the base's applies. {skip_hint}"
    )
    try:
        diff = command.refresh_file(environment, CAPTURE_TIMEOUT_SECONDS, write=False)
    except InputError as error:
        raise InputError(
            f"Cannot verify that {path} is up to date, because the base's [capture] command "
            f"`{command.shell_command}` failed. {skip_hint}\n{error}"
        ) from None
    if diff:
        raise InputError(
            f"{path} is stale: `{command.shell_command}` now sends a different request, which this check would not "
            f"examine. Run `surveygate capture`, and check again.{edit_hint}"
        )
