"""A check between two git refs of a local repository, as the CLI and the Python API run it."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path

from surveygate.config.settings import DEFAULT_CONFIG_PATH
from surveygate.llm.options import RunOptions
from surveygate.pipeline.prepare import PreparedCheck, name_base_on_error, select_check
from surveygate.pipeline.request_files import validate_request_files
from surveygate.results import RunResult
from surveygate.sources.project import Overrides, find_project
lazy from surveygate.pipeline.check import run_check


def prepare_local_check(
    config_path: str | PathLike[str] | None, base: str | None, head: str | None, force: bool, options: RunOptions
) -> PreparedCheck:
    """`base` defaults to the merge base with the default branch, and `head` to the working tree."""
    project = find_project(Path(config_path or DEFAULT_CONFIG_PATH), Overrides())
    *base_trees, head_tree = project.resolve_trees(base, head)
    check = select_check(project, base_trees, head_tree, force, options.command)
    if head or options.command or not options.may_run_application:
        return check
    with name_base_on_error(check.base.tree):
        return replace(check, notes=[*validate_request_files(check, options.environment), *check.notes])


def run_local_check(
    check: PreparedCheck, options: RunOptions, on_verdict: Callable[[RunResult], None] = lambda _: None
) -> RunResult:
    if not check.changes_to_generate:  # return before `run_check` imports the statistics and the SDKs
        return check.create_initial_result()
    with name_base_on_error(check.base.tree):
        return run_check(check, options, on_verdict)
