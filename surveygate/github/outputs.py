"""Write the Action's report files, job summary, outputs and annotations."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from surveygate.config.settings import DEFAULT_CONFIG_PATH
from surveygate.errors import InputError, SurveygateError
from surveygate.github.event import Event
from surveygate.report.causes import describe_causes
from surveygate.report.output import ReportPaths
from surveygate.report.wording import summarize_comparison
from surveygate.results import RunResult
from surveygate.support.process import write_output
from surveygate.support.text import collapse_whitespace, escape_log_commands, redact_secrets

_REPORT_DIRECTORY = "surveygate-report"
_MAX_ANNOTATIONS = 9  # GitHub shows ten for each level, and one is reserved for the run's error


def write_reports(event: Event, result: RunResult) -> tuple[dict[str, str], SurveygateError | None]:
    """Return the `report-*` outputs for the files that were written, and the error if any was not."""
    config_input = event.get_input("config") or DEFAULT_CONFIG_PATH
    stem = "report" if config_input == DEFAULT_CONFIG_PATH else "-".join(re.findall(r"\w+", config_input))
    stem = "-".join([stem, *re.findall(r"\w+", event.replay_label)])
    directory = event.workspace / _REPORT_DIRECTORY
    paths = {"report-json": directory / f"{stem}.json"}
    if result.comparisons:
        paths["report-html"] = directory / f"{stem}.html"
    # A pull request can commit symlinks at these paths.
    for path in (directory, *paths.values()):
        if path.is_symlink() or path.is_file():
            path.unlink()
    write_error = None
    try:
        ReportPaths(json=paths["report-json"], html=paths.get("report-html")).write_reports(result)
    except SurveygateError as error:  # the outputs, the summary and the comment must still be published
        write_error = error
    transfer_ownership(event, directory)
    return {name: f"{_REPORT_DIRECTORY}/{path.name}" for name, path in paths.items() if path.is_file()}, write_error


def transfer_ownership(event: Event, directory: Path) -> None:
    """Give `directory` and its entries to the workspace's owner, because the container creates them as root."""
    workspace_stat = event.workspace.stat()
    for path in (directory, *directory.glob("*")):
        with suppress(OSError):
            os.chown(path, workspace_stat.st_uid, workspace_stat.st_gid, follow_symlinks=False)


def set_outputs(event: Event, outputs: Mapping[str, str]) -> None:
    """Each value is collapsed to one line, so that it cannot define another output."""
    lines = (f"{name}={collapse_whitespace(value)}\n" for name, value in outputs.items())
    _append_to_file(event.get_variable("OUTPUT"), "".join(lines))


def append_summary(event: Event, markdown: str) -> None:
    _append_to_file(event.get_variable("STEP_SUMMARY"), markdown)


def _append_to_file(path: str, text: str) -> None:
    if path:
        with Path(path).open("a", encoding="utf-8", errors="replace") as file:
            file.write(text)


def annotate_result(result: RunResult) -> None:
    for level, message, location in islice(_create_annotations(result), _MAX_ANNOTATIONS):
        write_annotation(level, message, location)
    if result.error:
        write_annotation("error", str(result.error))


def _create_annotations(result: RunResult) -> Iterator[tuple[str, str, tuple[str, int] | None]]:
    """Yield (level, message, location) for each failed comparison, and then for each passed one."""
    comparisons = [comparison for comparison in result.comparisons if comparison.verdict in ("pass", "fail")]
    for comparison in sorted(comparisons, key=lambda comparison: comparison.verdict != "fail"):
        for cause, message in zip(comparison.causes, describe_causes(comparison), strict=True):
            yield "error", message, (cause.path, cause.line)
        if not comparison.causes:
            level = "error" if comparison.verdict == "fail" else "notice"
            yield level, summarize_comparison(comparison) or " ".join(comparison.notes), comparison.location


def write_annotation(level: str, message: str, location: tuple[str, int] | None = None) -> None:
    properties = f"file={_escape_command_value(location[0], '%:,')},line={location[1]}," if location else ""
    with suppress(InputError):  # stdout may be unwritable, and the reports have the same information
        write_output(f"::{level} {properties}title=surveygate::{_escape_command_value(message, '%')}\n")


def _escape_command_value(text: str, reserved_characters: str) -> str:
    line = escape_log_commands(collapse_whitespace(redact_secrets(text, os.environ)))
    return "".join(f"%{ord(character):02X}" if character in reserved_characters else character for character in line)
