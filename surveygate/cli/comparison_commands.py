"""The commands that compare two sets of surveys: demo, check, compare, replay, baseline and calibrate."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from surveygate.cli import options
from surveygate.cli.execution import handle_errors, load_optional_config, load_project, run_and_report
from surveygate.cli.output_validation import validate_output_paths
from surveygate.errors import EXIT_PASS, SurveygateError
from surveygate.llm.options import RunOptions
from surveygate.report.output import ReportPaths
from surveygate.results import RunResult
from surveygate.support.files import write_text
from surveygate.support.process import print_message
lazy from surveygate.config.load import load_config
lazy from surveygate.llm.cost_estimate import CostEstimate
lazy from surveygate.pipeline.baseline import run_baseline
lazy from surveygate.pipeline.calibrate import estimate_run_sensitivity, run_calibration
lazy from surveygate.pipeline.compare import compare_recordings
lazy from surveygate.pipeline.demo import run_demo
lazy from surveygate.pipeline.dry_run import estimate_check_cost
lazy from surveygate.pipeline.local_check import prepare_local_check, run_local_check
lazy from surveygate.pipeline.prepare import PreparedCheck
lazy from surveygate.pipeline.prepare_replay import prepare_local_replay
lazy from surveygate.pipeline.replay import run_replay
lazy from surveygate.pipeline.replay_dry_run import estimate_replay_cost
lazy from surveygate.report.json_report import render_dry_run_json
lazy from surveygate.report.terminal import render_calibration, render_dry_run
lazy from surveygate.report.wording import format_headline
lazy from surveygate.sources.changes import Change


def show_demo(
    config_path: options.ConfigPath = None,
    all_features: options.AllFeatures = False,
    json_path: options.JsonPath = None,
    markdown_path: options.MarkdownPath = None,
    html_path: options.HtmlPath = None,
    junit_path: options.JunitPath = None,
) -> None:
    """Run the whole gate on bundled recordings: no key, no network."""
    report_paths = ReportPaths(json_path, markdown_path, html_path, junit_path)
    with handle_errors():
        validate_output_paths(report_paths, config_path)
        result = run_and_report("demo", lambda: run_demo(load_config(config_path).rules), report_paths, all_features)
    sys.exit(result.error.exit_code if result.error else EXIT_PASS)


def check_changes(
    config_path: options.ConfigPath = None,
    base: Annotated[str | None, Option(help="The old side.  [default: merge base with the default branch]")] = None,
    head: Annotated[str | None, Option(help="The new side.  [default: the working tree]")] = None,
    dry_run: options.DryRun = False,
    full: options.Full = False,
    force: Annotated[bool, Option("--force", help="Compare even if nothing changed.")] = False,
    no_explain: Annotated[bool, Option("--no-explain", help="Do not look for the edit that did it.")] = False,
    command: Annotated[
        str | None, Option(help="A shell command that reads a user prompt and prints a reply, run in each side.")
    ] = None,
    concurrency: options.Concurrency = None,
    batch: options.Batch = False,
    fresh: options.Fresh = False,
    deadline: options.Deadline = None,
    all_features: options.AllFeatures = False,
    json_path: options.JsonPath = None,
    markdown_path: options.MarkdownPath = None,
    html_path: options.HtmlPath = None,
    junit_path: options.JunitPath = None,
) -> None:
    """Find what changed, regenerate both sides, and judge."""
    run_options = RunOptions(os.environ, concurrency, batch, fresh, full, deadline, command, not no_explain)
    report_paths = ReportPaths(json_path, markdown_path, html_path, junit_path)

    def prepare_run() -> PreparedCheck:
        return prepare_local_check(config_path, base, head, force, run_options)

    def run_command() -> RunResult:
        return run_local_check(prepare_run(), run_options, partial(_report_early_verdict, report_paths))

    with handle_errors():
        command_words = [word.strip("'\"") for word in (command or "").split()]  # any of them may be a script's path
        validate_output_paths(report_paths, config_path, sources=command_words, refs=(base, head))
        if dry_run:
            estimate, result = estimate_check_cost(check := prepare_run(), run_options)
            _report_dry_run(estimate, result, check.changes, json_path)
        else:
            result = run_and_report("check", run_command, report_paths, all_features)
    sys.exit(result.exit_code)


def _report_early_verdict(report_paths: ReportPaths, result: RunResult) -> None:
    print_message(f"{format_headline(result)}. The full report follows.", sys.stderr)
    with suppress(SurveygateError):  # the same error is raised and reported when the final reports are written
        report_paths.write_reports(result, print_report=False)


def _report_dry_run(
    estimate: CostEstimate, result: RunResult, changes: Sequence[Change], json_path: Path | None
) -> None:
    if json_path:
        write_text(json_path, render_dry_run_json(estimate, result))
    print_message(render_dry_run(estimate, changes, result.notes))


def compare_files(
    recordings: Annotated[list[Path], Argument(metavar="BASE HEAD [MORE...]", help="JSON Lines recordings.")],
    config_path: options.ConfigPath = None,
    pairs: Annotated[
        list[str] | None, Option("--pair", help="BASE:HEAD, by name or number; repeatable.  [default: every pair]")
    ] = None,
    all_features: options.AllFeatures = False,
    json_path: options.JsonPath = None,
    markdown_path: options.MarkdownPath = None,
    html_path: options.HtmlPath = None,
    junit_path: options.JunitPath = None,
) -> None:
    """Judge recordings that already exist: no git, and no model but a configured judge."""
    report_paths = ReportPaths(json_path, markdown_path, html_path, junit_path)

    def run_command() -> RunResult:
        return compare_recordings(recordings, load_optional_config(config_path), config_path, os.environ, pairs or ())

    with handle_errors():
        validate_output_paths(report_paths, config_path, input_paths=recordings)
        result = run_and_report("compare", run_command, report_paths, all_features)
    sys.exit(result.exit_code)


def replay_log(
    log: Annotated[Path, Argument(metavar="LOG", help="A recording or an export of production's model calls.")],
    config_path: options.ConfigPath = None,
    source: Annotated[str | None, Option(help="The source that wrote the log, if the config has several.")] = None,
    dry_run: options.DryRun = False,
    full: options.Full = False,
    concurrency: options.Concurrency = None,
    batch: options.Batch = False,
    fresh: options.Fresh = False,
    deadline: options.Deadline = None,
    all_features: options.AllFeatures = False,
    json_path: options.JsonPath = None,
    markdown_path: options.MarkdownPath = None,
    html_path: options.HtmlPath = None,
    junit_path: options.JunitPath = None,
) -> None:
    """Compare logged replies with the working tree's, on the same prompts."""
    run_options = RunOptions(os.environ, concurrency, batch, fresh, full, deadline)
    report_paths = ReportPaths(json_path, markdown_path, html_path, junit_path)

    def run_command() -> RunResult:
        check = prepare_local_replay(config_path, source, run_options)
        return run_replay(check, log, run_options, partial(_report_early_verdict, report_paths))

    with handle_errors():
        validate_output_paths(report_paths, config_path, input_paths=[log])
        if dry_run:
            check = prepare_local_replay(config_path, source, run_options)
            estimate, result = estimate_replay_cost(check, log, run_options)
            changes = [replace(change, summary=f"against {log.name}", base=None) for change in check.changes]
            _report_dry_run(estimate, result, changes, json_path)
        else:
            result = run_and_report("replay", run_command, report_paths, all_features)
    sys.exit(result.exit_code)


def fill_baseline(
    config_path: options.ConfigPath = None,
    verify: Annotated[bool, Option("--verify", help="Judge fresh replies against the cached ones.")] = False,
    concurrency: options.Concurrency = None,
    batch: options.Batch = False,
    fresh: options.Fresh = False,
    deadline: options.Deadline = None,
    all_features: options.AllFeatures = False,
) -> None:
    """Fill the cache for the current configuration."""
    run_options = RunOptions(os.environ, concurrency, batch, fresh, deadline=deadline)

    def run_command() -> RunResult:
        return run_baseline(load_project(config_path, needs_git=False), run_options, verify)

    with handle_errors():
        result = run_and_report("baseline", run_command, ReportPaths(), all_features)
    sys.exit(result.exit_code)


def calibrate_gate(
    config_path: options.ConfigPath = None,
    source: options.Source = None,
    concurrency: options.Concurrency = None,
    batch: options.Batch = False,
    fresh: options.Fresh = False,
    deadline: options.Deadline = None,
) -> None:
    """Run the configuration against itself: noise, reach, cost."""
    run_options = RunOptions(os.environ, concurrency, batch, fresh, deadline=deadline)
    with handle_errors():
        result = run_calibration(load_project(config_path, needs_git=False), run_options, source)
        print_message(render_calibration(result, estimate_run_sensitivity(result)))
        if result.error:
            raise result.error
