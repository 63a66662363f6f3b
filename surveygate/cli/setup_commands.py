"""The commands that write a project's configuration files: init and capture."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from surveygate.cli import options
from surveygate.cli.execution import handle_errors, load_project
from surveygate.errors import EXIT_DRIFT
from surveygate.support.process import print_message, write_output
lazy from surveygate.application.capture import refresh_request_file
lazy from surveygate.pipeline.request_files import select_capture_commands
lazy from surveygate.report.terminal import wrap_text
lazy from surveygate.scaffold.console import Console, InitOptions
lazy from surveygate.scaffold.initialize import initialize_project, refresh_workflows


def set_up_project(
    config_path: options.ConfigPath = None,
    command: Annotated[
        str | None,
        Option(
            "--command",
            metavar="COMMAND",
            help="Gate your application: this reads a user prompt on standard input and prints the survey.",
        ),
    ] = None,
    capture: Annotated[
        str | None,
        Option(metavar="COMMAND", help="Gate only the first request that this sends; it also works for forks."),
    ] = None,
    sources: Annotated[
        list[str] | None, Option("--source", help="A system prompt, as FILE or FILE:NAME; repeatable.")
    ] = None,
    model: Annotated[str | None, Option(help="provider/name, if it is not a constant in your source.")] = None,
    action: Annotated[str | None, Option(help="Where the Action lives, as OWNER/REPOSITORY@REF.")] = None,
    types: Annotated[
        list[str] | None, Option("--type", metavar="NAME=KIND", help="What a question type's name means; repeatable.")
    ] = None,
    no_trial: Annotated[bool, Option("--no-trial", help="Make no trial replies, and propose no mapping.")] = False,
    by_hand: Annotated[bool, Option("--by-hand", help="No code makes the request file: skip its check.")] = False,
    refresh: Annotated[bool, Option("--refresh", help="Only update the workflow, unless you have edited it.")] = False,
) -> None:
    """Write the config and the workflows. With a key, five trial replies give the survey's mapping."""
    with handle_errors():
        init_options = InitOptions(
            sources or (), model, action, capture, by_hand, types or (), not no_trial, os.environ, command
        )
        is_interactive = sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()
        console = Console(_print_paragraph, print_message, _read_input if is_interactive else None)
        (refresh_workflows if refresh else initialize_project)(load_project(config_path), init_options, console)


def _print_paragraph(text: str) -> None:
    print_message(wrap_text(text))


def _read_input(question: str) -> str:
    write_output(question)
    return sys.stdin.readline()


def capture_request(
    file: Annotated[
        Path | None, Argument(help="The request file, such as survey.request.json.  [default: all in [capture]]")
    ] = None,
    command: Annotated[
        list[str] | None,
        Argument(help="After --: a program that reads a user prompt on standard input.  [default: from [capture]]"),
    ] = None,
    config_path: options.ConfigPath = None,
    check: Annotated[bool, Option("--check", help="Write nothing; exit 1 with a diff if the file is stale.")] = False,
    timeout_seconds: Annotated[float, Option("--timeout", min=0.1, help="Seconds to wait for the request.")] = 60,
) -> None:
    """Write the request that your application sends to a file."""
    with handle_errors():
        refreshers: dict[Path, Callable[[Mapping[str, str], float, bool], str]]
        if file and command:
            refreshers = {file: partial(refresh_request_file, file, command)}
        else:
            commands = select_capture_commands(load_project(config_path, needs_git=False), file)
            refreshers = {Path(os.path.relpath(each.request_path)): each.refresh_file for each in commands}
        is_any_stale = False
        for path, refresh_file in refreshers.items():
            file_existed = path.exists()
            diff = refresh_file(os.environ, timeout_seconds, not check)
            _print_capture_result(path, diff, file_existed, check)
            is_any_stale |= bool(diff)
    if check and is_any_stale:
        sys.exit(EXIT_DRIFT)


def _print_capture_result(file: Path, diff: str, file_existed: bool, check: bool) -> None:
    if not diff:
        print_message(f"{file} is up to date.")
    elif check:
        print_message(diff)
        state = "stale" if file_existed else "missing"
        print_message(
            f"{file} is {state}. Run the same `surveygate capture` without --check, and commit it.", sys.stderr
        )
    elif file_existed:
        print_message(f"{diff}\nUpdated {file}. Commit it.")
    else:
        print_message(f"Wrote {file}. Commit it, and list it under `requests` in surveygate.toml.")
