"""The Typer application and its entry point. Each command function's docstring is its help text."""

import atexit
import os
import sys
from contextlib import suppress
from typing import Annotated

from typer import Exit, Option, Typer

from surveygate.cli import comparison_commands, dataset_commands, setup_commands
from surveygate.cli.execution import handle_errors
from surveygate.support.process import configure_process, handle_write_error, print_message
from surveygate.support.version import VERSION

app = Typer(
    help="Fail a change to a system prompt or model when the surveys it generates drift.",
    epilog="Exit codes: 0 passed or nothing changed, 1 drift or worse surveys, 2 bad input, 3 no verdict.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("demo")(comparison_commands.show_demo)
app.command("check")(comparison_commands.check_changes)
app.command("compare")(comparison_commands.compare_files)
app.command("replay")(comparison_commands.replay_log)
app.command("baseline")(comparison_commands.fill_baseline)
app.command("generate")(dataset_commands.generate_recording)
app.command("features")(dataset_commands.print_features)
app.command("inspect")(dataset_commands.list_faults)
app.command("prompts")(dataset_commands.curate_prompts)
app.command("calibrate")(comparison_commands.calibrate_gate)
app.command("init")(setup_commands.set_up_project)
app.command("capture")(setup_commands.capture_request)


@app.callback(invoke_without_command=True)
def _print_version(version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False) -> None:
    if version:
        print_message(f"surveygate {VERSION}")
        raise Exit


def main() -> None:
    configure_process()
    try:
        with handle_errors():  # otherwise an interrupt or a crash would exit with 1, which means drift
            try:
                app(prog_name="surveygate")
            except OSError as error:  # raised while printing the help
                handle_write_error(sys.stdout, error)
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int):
            _exit_without_teardown(exit_request.code)
        raise


def _exit_without_teardown(exit_code: int) -> None:
    """Run the exit handlers and exit. Freeing each sample and module first would take up to a tenth of a second."""
    atexit._run_exitfuncs()
    with suppress(OSError):  # the interpreter's own shutdown then reports the write error
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_code)
