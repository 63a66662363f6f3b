"""The commands that write or read one dataset: generate, features, inspect and prompts."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from surveygate.cli import options
from surveygate.cli.execution import handle_errors, load_optional_config, load_project
from surveygate.cli.output_validation import validate_output_paths
from surveygate.llm.options import RunOptions
from surveygate.report.output import write_records
from surveygate.support.files import write_text
from surveygate.support.process import print_message, write_output
from surveygate.support.text import redact_secrets
lazy from surveygate.datasets.selection import STRATIFIED_FILTERS, PromptFilters
lazy from surveygate.pipeline.curate import curate_log
lazy from surveygate.pipeline.features import measure_recording
lazy from surveygate.pipeline.generate import generate_records
lazy from surveygate.pipeline.inspect import inspect_recording
lazy from surveygate.report.json_report import render_inspection_json
lazy from surveygate.report.tables import render_csv
lazy from surveygate.report.terminal import render_footer, render_inspection, wrap_text


def generate_recording(
    config_path: options.ConfigPath = None,
    output_path: options.OutputPath = None,
    source: options.Source = None,
    ref: Annotated[str | None, Option(help="The commit to read.  [default: the working tree]")] = None,
    model: Annotated[str | None, Option(help="provider/name, in place of the config's.")] = None,
    max_prompts: Annotated[int | None, Option(min=1, help="In place of the config's.")] = None,
    concurrency: options.Concurrency = None,
    batch: options.Batch = False,
    fresh: options.Fresh = False,
    deadline: options.Deadline = None,
) -> None:
    """Write a recording for one configuration."""
    run_options = RunOptions(os.environ, concurrency, batch, fresh, deadline=deadline)
    with handle_errors():
        validate_output_paths(
            [output_path], config_path, sources=[source] if source else [], refs=(ref, ref) if ref else None
        )
        project = load_project(config_path, needs_git=bool(ref), model=model, max_prompts=max_prompts)
        records, result = generate_records(project, run_options, project.get_tree(ref), source)
        print_message(render_footer(result), sys.stderr)
        if result.error:
            raise result.error
        write_records(records, output_path)


def print_features(
    file: Annotated[Path, Argument(help="A JSON Lines recording.")], config_path: options.ConfigPath = None
) -> None:
    """Print one row of features per reply, as CSV."""
    with handle_errors():
        samples, metric_table, warnings = measure_recording(file, load_optional_config(config_path))
        write_output(render_csv(samples, metric_table))
        for warning in warnings:
            print_message(wrap_text(f"Warning: {warning}"), sys.stderr)


def list_faults(
    file: Annotated[Path, Argument(help="A JSON Lines recording.")],
    config_path: options.ConfigPath = None,
    json_path: options.JsonPath = None,
) -> None:
    """List the faults of one recording. Exits 0 whatever it finds."""
    with handle_errors():
        validate_output_paths([json_path], config_path, input_paths=[file])
        records, result = inspect_recording(file, load_optional_config(config_path), os.environ)
        if json_path:
            json_text = render_inspection_json(records, result.policy.include_excerpts)
            write_text(json_path, redact_secrets(json_text, os.environ))
        print_message(render_inspection(records, result))


def curate_prompts(
    log: Annotated[Path, Argument(help="JSONL, JSON, CSV, TSV, XLSX, a text file or a directory.")],
    config_path: options.ConfigPath = None,
    output_path: options.OutputPath = None,
    column: Annotated[str | None, Option(help="The column or nested key that holds the prompt.")] = None,
    extra_columns: Annotated[
        list[str] | None, Option("--keep", help="A column to keep beside id and prompt; repeatable.")
    ] = None,
    sample_size: Annotated[int, Option("--sample", min=0, help="How many to take; 0 takes all.")] = 3185,
    seed: Annotated[int, Option(help="Of the sample.")] = 0,
    stratify: Annotated[
        bool, Option("--stratify", help="Keep every language and length, fill each slice, and keep its column.")
    ] = False,
    keep_duplicates: Annotated[bool, Option("--keep-duplicates", help="Turn that filter off.")] = False,
    keep_personal_data: Annotated[bool, Option("--keep-personal-data", help="Turn that filter off.")] = False,
    phone_regions: Annotated[
        list[str] | None, Option("--phone-region", help="For national numbers.  [default: US, GB]")
    ] = None,
    languages: Annotated[
        list[str] | None, Option("--language", help="A code, or any; repeatable.  [default: en]")
    ] = None,
    min_length: Annotated[int | None, Option(min=0, help="In characters.  [default: 200]")] = None,
    max_length: Annotated[int | None, Option(min=1, help="In characters.  [default: 500]")] = None,
    min_questions: Annotated[int, Option(min=0, help="In the logged survey, if any.")] = 5,
    max_questions: Annotated[int, Option(min=1, help="In the logged survey, if any.")] = 12,
) -> None:
    """Curate user prompts from a log."""
    with handle_errors():
        validate_output_paths([output_path], config_path, input_paths=[log])
        defaults = STRATIFIED_FILTERS if stratify else PromptFilters()
        filters = PromptFilters(
            keep_duplicates,
            keep_personal_data,
            phone_regions or defaults.phone_regions,
            languages or defaults.languages,
            (defaults.length[0] if min_length is None else min_length, max_length or defaults.length[1]),
            (min_questions, max_questions),
        )
        config = load_optional_config(config_path)
        records, summary = curate_log(
            log, config, column, filters, sample_size or None, seed, extra_columns or (), stratify
        )
        write_records(records, output_path)
        print_message(summary, sys.stderr)
