"""Generate a new config, which watches request files or the system prompts that were identified with confidence."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from surveygate.config.settings import DEFAULT_CONFIG_PATH, Config
from surveygate.datasets.user_prompts import is_prompt_file
from surveygate.errors import InputError
from surveygate.llm.prices import compute_cost
from surveygate.llm.request import Request, TokenCounts
from surveygate.scaffold.calls import RUNTIME_BY_SUFFIX, CallSite, find_model_calls
from surveygate.scaffold.console import Console, InitOptions
from surveygate.scaffold.discovery import DiscoveredSources, discover_sources
from surveygate.scaffold.drivers import generate_driver
from surveygate.scaffold.rendering import render_template
from surveygate.sources.project import Project
from surveygate.sources.source import Source
from surveygate.support.text import collapse_whitespace
lazy from surveygate.pipeline.user_prompts import find_prompt_files
lazy from surveygate.stats.plan import MIN_PAIRS_TO_PASS

_JUDGE_MODEL_BY_PROVIDER = {"openai": "openai/gpt-6-luna", "anthropic": "anthropic/claude-haiku-5-5"}


def render_judge_config(application_model: str | None) -> str:
    """Return a `[judge]` table with a low-cost model of the application's provider, so that it needs no new key.

    A model with no known price may be on a server that offers no other model, so that model is used as the judge.
    Without `application_model`, the table is commented out.
    """
    if not application_model:
        return re.sub(r"(?m)^(?=[^#\n])", "# ", render_template("judge.toml", model=_EXAMPLE_MODEL))
    provider, _, name = application_model.partition("/")
    has_known_price = compute_cost(Request(provider, "chat", {"model": name}), TokenCounts()) is not None
    judge_model = _JUDGE_MODEL_BY_PROVIDER.get(provider) if has_known_price else None
    return render_template("judge.toml", model=judge_model or application_model)


_EXAMPLE_MODEL = "openai/gpt-6-luna"
_MAX_LISTED_ITEMS = 10
_USER_PROMPTS_NAME = re.compile(r"(?:[\w-]+[-_.])?user[-_ ]?(?:prompts|queries|requests)", re.IGNORECASE)


def get_working_directory(project: Project) -> str:
    """Return the current directory relative to the repository root, or the config's if it is outside the repository."""
    current_directory = Path.cwd().resolve()
    if current_directory.is_relative_to(project.root):
        return "/".join(current_directory.relative_to(project.root).parts)
    return project.config_directory


def format_init_command(project: Project, *arguments: str) -> str:
    config_path = posixpath.relpath(project.config_path, get_working_directory(project) or ".")
    return shlex.join(
        ["surveygate", "init", *["--config", config_path] * (config_path != DEFAULT_CONFIG_PATH), *arguments]
    )


def prefix_directory_change(command: str, start_directory: str, directory: str) -> str:
    """Return a shell command that runs `command` in `directory` when it is started in `start_directory`."""
    relative_path = posixpath.relpath(directory or ".", start_directory or ".")
    return command if relative_path == "." else f"cd {shlex.quote(relative_path)} && {command}"


def render_application_config(project: Project, command: str, console: Console) -> str:
    user_prompts = _find_user_prompts(project, [], console)
    return render_template("config.toml", command=command, requests=(), user_prompts=user_prompts, defaults=Config())


def render_requests_config(project: Project, request_paths: Sequence[str], console: Console) -> str:
    requests = [_format_source(project, Source(path)) for path in request_paths]
    console.print_paragraph(f"Watching: {', '.join(requests)}.")
    user_prompts = _find_user_prompts(project, requests, console)
    return render_template("config.toml", command=None, requests=requests, user_prompts=user_prompts, defaults=Config())


def render_prompts_config(project: Project, options: InitOptions, console: Console) -> tuple[str, bool]:
    """Return the config's text, and whether its model is the application's rather than an example."""
    discovered = discover_sources(project.working_tree, project.config_directory)
    sources = options.sources or [
        _format_source(project, source) for source in _select_prompts(project, discovered, console)
    ]
    console.print_paragraph(f"Watching: {', '.join(sources)}.")
    model_source, provider = (None, None) if options.model else next(iter(discovered.model_constants), (None, None))
    text = render_template(
        "config.toml",
        command=None,
        requests=(),
        sources=sources,
        user_prompts=_find_user_prompts(project, sources, console),
        model=None if model_source else options.model or _select_fallback_model(discovered, console),
        model_source=model_source and _format_source(project, model_source),
        provider=provider,
        params={
            name: _format_source(project, source)
            for source, name in discovered.parameter_constants
            if model_source and source.path == model_source.path
        },
        defaults=Config(),
    )
    return text, bool(options.model or discovered.model_constants or discovered.inline_models)


def _find_user_prompts(project: Project, sources: Sequence[str], console: Console) -> str | None:
    """Return the first readable file or directory of user prompts beside the config or one of `sources`.

    The result and `sources` are relative to the config's directory.
    """
    config_directory = project.root / project.config_directory
    paths = (
        posixpath.join(directory, path.name)
        for directory in dict.fromkeys(["", *map(posixpath.dirname, sources)])
        for path in sorted((config_directory / directory).glob("*"), key=lambda path: (path.suffix != ".jsonl", path))
        if _USER_PROMPTS_NAME.fullmatch(path.stem) and is_prompt_file(path.name)
    )
    for path in paths:
        repository_path = posixpath.normpath(posixpath.join(project.config_directory, path))
        try:
            files = find_prompt_files(project, project.working_tree, repository_path)
            prompt_count = sum(1 for _ in files.read_prompts(None)) if files else 0
        except InputError as error:
            console.print_paragraph(f"Not used as user_prompts: {error}")
            continue
        if prompt_count < MIN_PAIRS_TO_PASS:
            console.print_paragraph(f"{path} has {prompt_count} user prompts, and a pass requires {MIN_PAIRS_TO_PASS}.")
        if prompt_count:
            is_ignored = project.git and project.git.try_command("check-ignore", "--", repository_path)
            hint = " Git ignores it, so add a workflow step that fetches it." if is_ignored else ""
            console.print_paragraph(f"User prompts: {path}.{hint}")
            return path
    return None


def _select_prompts(project: Project, discovered: DiscoveredSources, console: Console) -> list[Source]:
    """Return the confident prompts, or else the candidate that the user selects. Raise `InputError` for neither."""
    prompts = discovered.confident_prompts
    may_be_in_code = not prompts or any(posixpath.splitext(source.path)[1] in RUNTIME_BY_SUFFIX for source in prompts)
    calls, generator_call = (
        find_model_calls(project.working_tree, project.config_directory) if may_be_in_code else ([], None)
    )
    if any(call.is_structured for call in calls):  # a constant would cover only part of the request
        prompts = []
    if calls:
        _print_driver_instructions(project, calls, generator_call, console)
    if prompts or not calls:
        for message in discovered.prompt_errors[:_MAX_LISTED_ITEMS]:
            console.print_paragraph(f"Not watched: {message}")
    source_by_label = {
        f'{_format_source(project, source)}  "{collapse_whitespace(text, 60)}"': source
        for source, text in list(discovered.candidate_prompts.items())[: max(_MAX_LISTED_ITEMS, len(prompts))]
    }
    labels = list(source_by_label)
    if not prompts and labels and (selection := console.select_option("Watch one of these as it is?", labels)):
        return [source_by_label[selection]]
    for title, is_watched in (("System prompts:", True), ("Left out, unless you name it with --source:", False)):
        if lines := [f"  {label}" for label, source in source_by_label.items() if (source in prompts) == is_watched]:
            console.print_verbatim("\n".join([title, *lines]))
    if calls and prompts:
        console.print_paragraph(
            f"Until then, the config watches these prompts alone. Delete {project.config_path} before either command."
        )
    if not prompts:
        raise InputError(
            "Nothing was written, because no prompt was found that is certain to be the complete request. Pass "
            "--command 'COMMAND', which reads a user prompt on standard input and prints the survey, or --source FILE "
            "or FILE:CONSTANT."
        )
    return prompts


def _print_driver_instructions(
    project: Project, calls: Sequence[CallSite], generator_call: CallSite | None, console: Console
) -> None:
    call_lines = [f"  {call}" for call in calls[:_MAX_LISTED_ITEMS]]
    if len(calls) > _MAX_LISTED_ITEMS:
        call_lines.append(f"  and {len(calls) - _MAX_LISTED_ITEMS} more")
    if generator_call and generator_call not in calls:
        call_lines.append(f"through {generator_call.function}, in {generator_call.path}")
    console.print_verbatim("\n".join(["Your code calls a model at:", *call_lines]))
    directory, working_directory = project.config_directory, get_working_directory(project)
    driver = generate_driver(project.working_tree, directory, generator_call or calls[0], bool(generator_call))
    driver_path = posixpath.relpath(posixpath.join(directory, driver.file_name), working_directory or ".")
    next_step = "complete it" if driver.is_skeleton else "check that it calls the right function"
    console.print_paragraph(
        f"To gate what it really generates, save this driver as {driver_path}, and {next_step}. "
        "surveygate's docs/drivers.md shows how to stub a database or a sign-in."
    )
    _print_code(console, driver.lines)
    console.print_paragraph("Then run:")
    setup_command = driver.setup_command and prefix_directory_change(driver.setup_command, working_directory, directory)
    setup_commands = [setup_command if directory == working_directory else f"({setup_command})"] * bool(setup_command)
    _print_code(console, [*setup_commands, format_init_command(project, "--command", driver.command)])
    capture_command = prefix_directory_change(driver.command, working_directory, directory)
    console.print_paragraph(
        "That gates every model call, but never runs a fork's code. If a survey takes a single call, and the "
        "repository takes pull requests from forks, capture its request instead:"
    )
    _print_code(console, [format_init_command(project, "--capture", capture_command)])


def _print_code(console: Console, lines: Sequence[str]) -> None:
    console.print_verbatim("\n".join(["", *(f"    {line}".rstrip() for line in lines), ""]))


def _format_source(project: Project, source: Source) -> str:
    """Return `source` as the config names it, relative to the config's directory."""
    return str(Source(posixpath.relpath(source.path, project.config_directory or "."), source.name))


def _select_fallback_model(discovered: DiscoveredSources, console: Console) -> str:
    if discovered.inline_models:
        console.print_paragraph(
            "The model is not a constant, so a change to it is not detected. Make it one, and point model.from at it."
        )
        return discovered.inline_models[0]
    console.print_paragraph(
        f"Found no model. Replace the example, {_EXAMPLE_MODEL}, with the one that your application uses."
    )
    return _EXAMPLE_MODEL
