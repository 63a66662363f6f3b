"""`surveygate init`: write the config and the workflows, without overwriting the user's edits."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from surveygate.config.settings import Config
from surveygate.errors import InputError, SurveygateError
from surveygate.llm.endpoints import resolve_endpoint
from surveygate.scaffold.capture_setup import capture_request_file, store_capture_command
from surveygate.scaffold.config_edits import restore_file_on_exit, set_config_value, write_config_text
from surveygate.scaffold.config_file import (
    render_application_config,
    render_judge_config,
    render_prompts_config,
    render_requests_config,
)
from surveygate.scaffold.console import Console, InitOptions
from surveygate.scaffold.discovery import find_request_files
from surveygate.scaffold.mapping import (
    RERUN_HINT,
    describe_trial_error,
    needs_survey_table,
    parse_type_options,
    update_survey_table,
)
from surveygate.scaffold.rendering import render_template
from surveygate.scaffold.trial import FIRST_CALL_WARNING, TrialResult, run_trial
from surveygate.scaffold.workflow_update import write_workflows
from surveygate.sources.changes import validate_sources, validate_sources_tracked
from surveygate.sources.project import Project
from surveygate.sources.request_template import RequestTemplate, is_user_prompt_placeholder
from surveygate.sources.side import Side
from surveygate.support.files import read_bytes


def initialize_project(project: Project, options: InitOptions, console: Console) -> None:
    _validate_options(options)
    existing_config, has_driver = project.read_config(project.working_tree), bool(options.command or options.capture)
    with ExitStack() as rollback:  # the trial reads the files, so they are written first, and restored if it fails
        restore_file_on_exit(rollback, project.root / project.config_path)
        is_model_known, updates = _write_config(project, existing_config, options, console, rollback)
        config = _read_config(project)
        templates = _load_templates(project, config)
        unset_placeholders = [] if existing_config else _list_placeholders(templates)
        may_run_trial = options.trial and is_model_known and not unset_placeholders
        needs_mapping = may_run_trial and needs_survey_table(project, options)
        trial = run_trial(project, config, options) if needs_mapping or (may_run_trial and has_driver) else None
        rollback.pop_all()
    models = _list_models(templates, trial)
    for message in updates:
        console.print_paragraph(message)
    if not existing_config:
        _complete_new_config(
            project, _select_text_model(config, models, options.environment), unset_placeholders, console
        )
    if isinstance(trial, SurveygateError):
        console.print_paragraph(describe_trial_error(trial) if needs_mapping else f"The trial failed. {trial}")
    elif trial and needs_mapping:
        update_survey_table(project, options, trial, console)
    elif not may_run_trial and (options.types or not existing_config):
        console.print_paragraph(f"No trial was made. When the config is ready and your key is set, {RERUN_HINT}")
    write_workflows(project, options, _read_config(project), models, _list_request_paths(templates), console, False)
    if options.capture:
        console.print_paragraph(FIRST_CALL_WARNING)
    if has_driver:
        console.print_paragraph(
            "Commit the driver with these files, and merge them. CI runs the committed driver, and `surveygate check` "
            "takes the command from the base branch."
        )
    console.print_paragraph("Add the secrets that the workflow names, then try `surveygate check`.")


def refresh_workflows(project: Project, options: InitOptions, console: Console) -> None:
    if options.command is not None or options.capture is not None or options.sources or options.model or options.types:
        raise InputError("--refresh only rewrites the workflow. Run init without it for the other options.")
    templates = _load_templates(project, config := _read_config(project))
    write_workflows(project, options, config, _list_models(templates), _list_request_paths(templates), console, True)


def _validate_options(options: InitOptions) -> None:
    parse_type_options(options.types)
    if options.command is not None and options.capture is not None:
        raise InputError("Pass --command, which gates every model call, or --capture, which gates the first; not both.")
    for flag, command in (("--command", options.command), ("--capture", options.capture)):
        if command is not None and not command.strip():
            raise InputError(f"{flag} needs a command, such as 'python survey_driver.py'.")
        if command and (options.sources or options.model or options.by_hand):
            raise InputError(
                f"{flag} takes the prompt and the model from your code. Omit --source, --model and --by-hand."
            )


def _read_config(project: Project) -> Config:
    if not (config := project.read_config(project.working_tree)):
        raise project.create_missing_config_error()
    return config


def _write_config(
    project: Project, config: Config | None, options: InitOptions, console: Console, rollback: ExitStack
) -> tuple[bool, list[str]]:
    """Create the config or store a command in it. Return whether its model is known, and messages on what changed."""
    request_paths = [capture_request_file(project, config, options, rollback)] if options.capture else []
    messages, is_model_known = [f"Wrote {path}." for path in request_paths], True
    if config is None:
        if not (request_paths or options.sources or options.command):
            request_paths = find_request_files(project.working_tree, project.config_directory)
        if options.command:
            text = render_application_config(project, options.command, console)
        elif request_paths:
            text = render_requests_config(project, request_paths, console)
        else:
            text, is_model_known = render_prompts_config(project, options, console)
        write_config_text(project, text)
    elif options.command:
        if _has_sources(config) and not config.application:
            raise InputError(
                f"{project.config_path} already watches prompts or request files. Delete it, or remove its "
                "system_prompts, requests, user_message, model, [params] and [capture], and run this again."
            )
        set_config_value(project, "application", "command", options.command)
    if options.capture:
        store_capture_command(project, _read_config(project), request_paths[0], options.capture)
    if config == _read_config(project):
        messages.append(f"Kept {project.config_path}, which already exists.")
    elif config:
        messages.append(f"Stored the command in {project.config_path}.")
    return is_model_known, messages


def _select_text_model(config: Config, models: Sequence[str], environment: Mapping[str, str]) -> str | None:
    """Return the model whose provider the judge should use. An application may reach one that the judge cannot."""
    if not config.application:
        return models[0]
    for model in models:
        with suppress(InputError):
            if "embed" not in model and resolve_endpoint(model.partition("/")[0], environment).key:
                return model
    return None


def _complete_new_config(
    project: Project, text_model: str | None, unset_placeholders: Sequence[str], console: Console
) -> None:
    """Append the judge, which depends on the application's model, and the placeholders."""
    if unset_placeholders:
        names = ", ".join(unset_placeholders)
        console.print_paragraph(f"Give these placeholders a value in {project.config_path}: {names}.")
    text = read_bytes(project.root / project.config_path).decode() + render_judge_config(text_model)
    write_config_text(project, text + render_template("placeholders.toml", placeholder_names=unset_placeholders))
    if text_model:
        cost = "adds a model call to each" if _read_config(project).application else "doubles the model calls"
        console.print_paragraph(
            f"Wrote {project.config_path}. It turns on the judge, a model that reads each survey for faults, which "
            f"{cost}. To turn it off, delete [judge] and [judge.rules]."
        )
    else:
        console.print_paragraph(
            f"Wrote {project.config_path}. The judge, a model that reads each survey for faults, is off, because no "
            "model that it can call is known. To turn it on, uncomment [judge] and set its model."
        )


def _has_sources(config: Config) -> bool:
    return bool(config.system_prompts or config.requests or config.user_message)


def _load_templates(project: Project, config: Config) -> list[RequestTemplate]:
    if config.application and not _has_sources(config):
        return []
    side = Side(project.working_tree, project.apply_overrides(config), project.config_directory)
    validate_sources_tracked(side, side.tree)
    validate_sources(side)
    return list(map(side.build_template, side.sources))


def _list_placeholders(templates: Sequence[RequestTemplate]) -> list[str]:
    """Return the distinct placeholders in the system prompts, except those for the user prompt."""
    names = (name for template in templates if not template.is_request_file for name in template.placeholder_names)
    return [name for name in dict.fromkeys(names) if not is_user_prompt_placeholder(name)]


def _list_models(templates: Sequence[RequestTemplate], trial: TrialResult | None = None) -> list[str]:
    """Return the "provider/name" of each template, and of the calls that the application made in `trial`."""
    trial_models = () if trial is None or isinstance(trial, SurveygateError) else trial.models
    return [*(template.request.model for template in templates), *trial_models]


def _list_request_paths(templates: Sequence[RequestTemplate]) -> list[str]:
    return [template.source.path for template in templates if template.is_request_file]
