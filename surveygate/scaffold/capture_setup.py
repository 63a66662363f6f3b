"""`init --capture`: write the request file, and store its command in the config."""

import posixpath
import shlex
from contextlib import ExitStack

from surveygate.config.settings import Config
from surveygate.errors import InputError
from surveygate.pipeline.request_files import CAPTURE_TIMEOUT_SECONDS
from surveygate.repository.trees import resolve_repository_path
from surveygate.scaffold.config_edits import restore_file_on_exit, set_config_value
from surveygate.scaffold.config_file import get_working_directory, prefix_directory_change
from surveygate.scaffold.console import InitOptions
from surveygate.scaffold.discovery import find_request_files
from surveygate.scaffold.toolchain import split_command
from surveygate.sources.project import Project
from surveygate.sources.side import Side
from surveygate.support.text import truncate_list
lazy from surveygate.application.capture import refresh_request_file

_DEFAULT_REQUEST_FILE = "survey.request.json"


def capture_request_file(project: Project, config: Config | None, options: InitOptions, rollback: ExitStack) -> str:
    """Write the request file from the --capture command, and return its path relative to the repository root."""
    try:
        command = split_command(options.capture or "")
    except ValueError as error:
        raise InputError(f"--capture is not a valid command: {error}.") from None
    if config:
        paths = _list_configured_request_files(project, config)
    else:
        paths = find_request_files(project.working_tree, project.config_directory)
    if len(paths) > 1:
        raise InputError(
            f"There are several request files ({', '.join(truncate_list(paths, 10))}). Write each with "
            "`surveygate capture`, list their commands under [capture] in the config, and run init without --capture."
        )
    path = paths[0] if paths else posixpath.join(project.config_directory, _DEFAULT_REQUEST_FILE)
    restore_file_on_exit(rollback, project.root / path)
    refresh_request_file(project.root / path, command, options.environment, CAPTURE_TIMEOUT_SECONDS, write=True)
    if project.git and project.git.try_command("check-ignore", "--", path):  # many repositories ignore *.json
        project.git.run_command("add", "--force", "--intent-to-add", "--", path)
        rollback.callback(project.git.try_command, "rm", "--cached", "--force", "--", path)
    return path


def store_capture_command(project: Project, config: Config, request_path: str, command: str) -> None:
    """Write `command`, which ran in the working directory, to `[capture]`, whose commands run beside the config."""
    directory, arguments = project.config_directory, split_command(command)
    shell_command = command if arguments == ["sh", "-c", command] else shlex.join(arguments)
    keys = (key for key in config.capture_commands if resolve_repository_path(directory, key) == request_path)
    key = next(keys, posixpath.relpath(request_path, directory or "."))
    shell_command = prefix_directory_change(shell_command, directory, get_working_directory(project))
    set_config_value(project, "capture", key, shell_command)


def _list_configured_request_files(project: Project, config: Config) -> list[str]:
    """Return the paths that `config.requests` matches, and those that it names but that do not exist yet."""
    if not config.requests:
        raise InputError(
            f"{project.config_path} watches no request file. Replace its system_prompts, model and [params] with "
            f'requests = ["{_DEFAULT_REQUEST_FILE}"], and run this again.'
        )
    side = Side(project.working_tree, config, project.config_directory)
    literal_paths = {
        resolve_repository_path(project.config_directory, pattern) for pattern in config.requests if "*" not in pattern
    }
    return sorted(
        literal_paths | {source.path for pattern in config.requests for source in side.match_sources(pattern)}
    )
