"""The public Python API."""

import os
from dataclasses import dataclass
from os import PathLike
from typing import Any

lazy from pandas import DataFrame

from surveygate.errors import EXIT_PASS, InputError
from surveygate.llm.options import MAX_CONCURRENCY, RunOptions
from surveygate.results import FaultRecord, RunResult
from surveygate.support.event_loop import suspend_event_loop
from surveygate.support.text import collapse_whitespace, redact_secrets
lazy from surveygate.config.load import load_config
lazy from surveygate.datasets.recordings import Recording
lazy from surveygate.pipeline.compare import compare_recordings
lazy from surveygate.pipeline.inspect import inspect_recording
lazy from surveygate.pipeline.local_check import prepare_local_check, run_local_check
lazy from surveygate.pipeline.prepare_replay import prepare_local_replay
lazy from surveygate.pipeline.replay import run_replay
lazy from surveygate.report.html import render_html
lazy from surveygate.report.json_report import serialize_run_result
lazy from surveygate.report.markdown import render_markdown
lazy from surveygate.report.tables import build_data_frame
lazy from surveygate.report.terminal import render_terminal
lazy from surveygate.report.wording import format_headline, select_primary_comparison, summarize_comparison


@dataclass(frozen=True, repr=False)
class Result(RunResult):
    @property
    def passed(self) -> bool:
        """Whether the command would exit with 0: the comparisons passed, or nothing changed."""
        return self.exit_code == EXIT_PASS

    def assert_passed(self) -> None:
        """Raise `AssertionError` with the terminal report, unless `passed`."""
        __tracebackhide__ = True  # pytest then shows the caller's line
        if not self.passed:
            raise AssertionError(str(self))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON report."""
        return serialize_run_result(self)

    def to_frame(self) -> DataFrame:
        """Return one row per feature, with the JSON report's keys as columns."""
        return build_data_frame(self)

    def to_html(self) -> str:
        """Return the HTML report, a complete page."""
        return redact_secrets(render_html(self), os.environ)

    def __bool__(self) -> bool:
        """Return `passed`, so that `assert surveygate.check()` fails on drift."""
        return self.passed

    def __str__(self) -> str:
        return redact_secrets(render_terminal(self), os.environ)

    def __repr__(self) -> str:
        """Return the verdict and its reason, which pytest prints when an assertion fails."""
        primary = select_primary_comparison(self)
        reason = summarize_comparison(primary) if primary and primary.measurements else format_headline(self)
        return f"<Result {self.verdict}: {collapse_whitespace(redact_secrets(reason, os.environ))}>"

    def _repr_markdown_(self) -> str:
        return redact_secrets(render_markdown(self), os.environ)


def check(
    config: str | PathLike[str] | None = None,
    *,
    base: str | None = None,
    head: str | None = None,
    full: bool = False,
    force: bool = False,
    explain: bool = True,
    command: str | None = None,
    concurrency: int | None = None,
    batch: bool = False,
    fresh: bool = False,
    deadline: float | None = None,
) -> Result:
    """Run `surveygate check` in the repository of the config file `config`, by default ./surveygate.toml.

    Each keyword is the option of the same name; `deadline` is in minutes. Raises `surveygate.errors.InputError` where
    the command exits with 2, and `NoVerdict` where it exits with 3.
    """
    _validate_options(concurrency, deadline)
    options = RunOptions(os.environ, concurrency, batch, fresh, full, deadline, command, explain)
    with suspend_event_loop():
        return _convert_result(run_local_check(prepare_local_check(config, base, head, force, options), options))


def compare(base: Recording, head: Recording, config: str | PathLike[str] | None = None) -> Result:
    """Compare the recordings `base` and `head`, each a path or a list of records, using the config file `config`.

    Raises `surveygate.errors.InputError` for invalid input, and `NoVerdict` if too few replies are valid.
    """
    with suspend_event_loop():
        return _convert_result(compare_recordings([base, head], load_config(config), config, os.environ))


def replay(
    log: Recording,
    config: str | PathLike[str] | None = None,
    *,
    source: str | None = None,
    full: bool = False,
    concurrency: int | None = None,
    batch: bool = False,
    fresh: bool = False,
    deadline: float | None = None,
) -> Result:
    """Run `surveygate replay` on `log`, a path or a list of records. The other arguments and errors are `check`'s."""
    _validate_options(concurrency, deadline)
    options = RunOptions(os.environ, concurrency, batch, fresh, full, deadline)
    with suspend_event_loop():
        return _convert_result(run_replay(prepare_local_replay(config, source, options), log, options))


def inspect(recording: Recording, config: str | PathLike[str] | None = None) -> list[FaultRecord]:
    """Return the faults in `recording`. Each has the fields `row`, `fault`, `question` and `quote`."""
    with suspend_event_loop():
        records, _ = inspect_recording(recording, load_config(config), os.environ)
    return records


def _validate_options(concurrency: int | None, deadline: float | None) -> None:
    if concurrency is not None and not (isinstance(concurrency, int) and 1 <= concurrency <= MAX_CONCURRENCY):
        raise InputError(f"concurrency must be an integer from 1 to {MAX_CONCURRENCY}, not {concurrency!r}.")
    if deadline is not None and not (isinstance(deadline, int | float) and deadline > 0):
        raise InputError(f"deadline must be a positive number of minutes, not {deadline!r}.")


def _convert_result(result: RunResult) -> Result:
    """Raise `result.error`, unless a comparison failed before it occurred."""
    if result.error and result.verdict != "fail":
        raise result.error
    return Result(**vars(result))
