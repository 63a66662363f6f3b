"""Bring the workflows in line with the config, without overwriting the user's edits."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from surveygate.config.settings import Config
from surveygate.errors import InputError
from surveygate.llm.endpoints import PROVIDERS, get_custom_spec, list_environment_variables
from surveygate.pipeline.request_files import list_capture_commands
from surveygate.scaffold.config_file import get_working_directory
from surveygate.scaffold.console import Console, InitOptions
from surveygate.scaffold.toolchain import (
    PLACEHOLDER_COMMAND,
    merge_application_steps,
    render_application_steps,
    render_setup_steps,
)
from surveygate.scaffold.workflow import (
    PLACEHOLDER_OWNER,
    WORKFLOW_DIRECTORY,
    Workflow,
    create_default_workflow,
    has_checksum,
    normalize_newlines,
    parse_workflow,
    verify_checksum,
)
from surveygate.sources.project import Project
from surveygate.support.decoding import decode_text
from surveygate.support.files import read_bytes, write_text


def write_workflows(
    project: Project,
    options: InitOptions,
    config: Config,
    models: Sequence[str],
    request_paths: Sequence[str],
    console: Console,
    refresh: bool,
) -> None:
    """Write the workflows if none exists, if `refresh` is set, or if `options` or the application changes a setting."""
    current_workflow = create_default_workflow(project, options.action)
    existing_files = {
        path: normalize_newlines(decode_text(read_bytes(project.root / path), path))
        for path in current_workflow.paths
        if (project.root / path).is_file()
    }
    if (gate_path := current_workflow.paths[0]) in existing_files:
        current_workflow = parse_workflow(existing_files[gate_path], current_workflow)
    workflow = _update_workflow(current_workflow, project, options, config, models, request_paths)
    new_files = workflow.render_files()
    is_unedited = all(map(verify_checksum, existing_files.values()))
    may_update = options.command or options.capture or options.by_hand or (config.application and is_unedited)
    if existing_files and not (refresh or (may_update and workflow != current_workflow)):
        hint = ""
        if not all(map(has_checksum, existing_files.values())):
            hint = " It has no checksum: `surveygate init --refresh` shows how to upgrade it."
        elif existing_files != new_files and is_unedited:
            hint = " `surveygate init --refresh` brings it up to date."
        console.print_paragraph(f"Kept {next(iter(existing_files))}, which already exists.{hint}")
        return
    _validate_checksums(existing_files, new_files, console)
    for path, text in new_files.items():
        if text == existing_files.get(path):
            console.print_paragraph(f"{path} is up to date.")
        else:
            write_text(project.root / path, text)
            console.print_paragraph(f"Wrote {path}.")
    if workflow.action.startswith(PLACEHOLDER_OWNER):
        console.print_paragraph(
            f"In {WORKFLOW_DIRECTORY}, replace {PLACEHOLDER_OWNER} with the account that hosts your surveygate."
        )
    if PLACEHOLDER_COMMAND in workflow.application_steps:
        console.print_paragraph(
            "The workflow fails until it can check that the request file is current. Run "
            f"`surveygate init --capture 'COMMAND'`, or replace {PLACEHOLDER_COMMAND} in it. "
            "If no code generates that file, run `surveygate init --by-hand`."
        )


def _update_workflow(
    workflow: Workflow,
    project: Project,
    options: InitOptions,
    config: Config,
    models: Sequence[str],
    request_paths: Sequence[str],
) -> Workflow:
    """Return `workflow` with the secrets that `models` and the judge need, and the steps that `config` needs."""
    providers = [model.partition("/")[0] for model in models]
    variables = [
        variable
        for provider in providers
        for variable in (
            _list_application_variables(provider, options.environment)
            if config.application
            else list_environment_variables(provider)
        )
    ]
    variables += list_environment_variables(config.rules.judge.model.partition("/")[0]) if config.rules.judge else ()
    secrets = {variable: variable for variable in variables}
    workflow = replace(workflow, action=options.action or workflow.action, secrets={**secrets, **workflow.secrets})
    tree, directory, steps = project.working_tree, project.config_directory, workflow.application_steps
    if config.application:
        steps = render_setup_steps(tree, directory, config.application.command, steps)
        return replace(workflow, application_steps=steps, runs_application=True, by_hand=False)
    if workflow.runs_application:
        workflow, steps = replace(workflow, application_steps="", runs_application=False), ""
    if options.by_hand:
        return replace(workflow, application_steps="", by_hand=True)
    if not request_paths or (
        not options.capture and (workflow.by_hand or (steps and PLACEHOLDER_COMMAND not in steps))
    ):
        return workflow
    stored_commands = {path: each.shell_command for path, each in list_capture_commands(project, config).items()}
    if options.capture or not stored_commands:
        if steps and not options.capture:
            return workflow
        directory, stored_commands = get_working_directory(project), {}
    commands = {path: options.capture or stored_commands.get(path, PLACEHOLDER_COMMAND) for path in request_paths}
    steps = merge_application_steps(steps, render_application_steps(tree, directory, commands))
    return replace(workflow, application_steps=steps, by_hand=False)


def _list_application_variables(provider: str, environment: Mapping[str, str]) -> Sequence[str]:
    """Return the variables for an application's calls to `provider`. It reads the vendor's, such as GROQ_API_KEY."""
    variables, prefix = list_environment_variables(provider), provider.upper()
    if not variables or get_custom_spec(provider).url_variable in environment:
        return variables
    key_names = [name for name in sorted(environment) if re.fullmatch(rf"{prefix}_(\w+_)?API_KEY", name)]
    return [*variables, *key_names] if provider in PROVIDERS else key_names or [f"{prefix}_API_KEY"]


def _validate_checksums(existing_files: Mapping[str, str], new_files: Mapping[str, str], console: Console) -> None:
    """Print the diff of each existing workflow that cannot be verified, and raise `InputError` if there is one."""
    if not (unverified_files := {path: text for path, text in existing_files.items() if not verify_checksum(text)}):
        return
    for path, text in unverified_files.items():
        diff = difflib.unified_diff(text.splitlines(), new_files[path].splitlines(), path, path, lineterm="")
        console.print_verbatim("\n".join(diff))
    if all(map(has_checksum, unverified_files.values())):
        reason = (
            "which you have edited: the checksum does not match. Apply the changes that you need from the diff above."
        )
    else:
        reason = (
            "which cannot be verified: a workflow from an earlier release has no checksum. To upgrade, apply the diff "
            "above, including the checksum line, and run `surveygate init --refresh` again. If you have edits to keep, "
            "apply only the changes that you need."
        )
    raise InputError(f"Kept {', '.join(unverified_files)}, {reason}")
