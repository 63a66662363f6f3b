"""What to do after a failure: fix the change, or accept it with an `[[expect]]` block."""

import json
import textwrap

from surveygate.config.expectations import METRIC_LIST_KEYS
from surveygate.config.settings import Expectation
from surveygate.report.changes import is_invalid_reply, list_metric_changes
from surveygate.results import ComparisonResult, RunResult
from surveygate.stats.acceptance import suggest_expectation
from surveygate.support.text import truncate_words

_MAX_ENTRIES = 50  # more would exceed the comment's size limit; the next run suggests the rest
_MAX_LINE_LENGTH = 78
_FIXES_BY_COMMAND = {
    "compare": "To explain it, check what differs between the recordings: prompt, model or traffic.",
    "replay": "To fix it, find what differs between production and the working tree: prompt, model or settings.",
}


def format_next_steps(result: RunResult) -> list[str]:
    """Return a sentence on fixing the failure and one on accepting it, or nothing if there is no failure."""
    if not (failures := _list_actionable_failures(result)):
        return []
    cause_count = sum(len(comparison.causes) for comparison in failures)
    fix = f"To fix it, undo or reword {('the change', 'that edit', 'those edits')[min(cause_count, 2)]}."
    fix = _FIXES_BY_COMMAND.get(result.command, fix)
    if format_expect_block(result):
        config_path = truncate_words(result.policy.config_path, 8)
        caveat = " It may be incomplete." if any(comparison.is_incomplete for comparison in failures) else ""
        return [fix, f"To accept it, paste the block below at the end of `{config_path}`, with your reason.{caveat}"]
    blockers = filter(None, map(_find_acceptance_blocker, failures))
    return [fix, f"It cannot be accepted: {next(blockers, 'the new side does not work')}."]


def format_expect_block(result: RunResult) -> str | None:
    """Return the TOML that accepts the run's failures, or None if adding it could not make the run pass."""
    entries: dict[str, None] = {}  # sources that send the same requests can suggest the same entry
    for comparison in _list_actionable_failures(result):
        if _find_acceptance_blocker(comparison) or not comparison.measurements:
            return None
        if entry := suggest_expectation(comparison.measurements.analysis, comparison.fingerprint):
            entries[_format_entry(entry)] = None
    blocks = list(entries)[:_MAX_ENTRIES]
    if len(entries) > _MAX_ENTRIES:
        blocks.append(f"# The next run offers {len(entries) - _MAX_ENTRIES} more.")
    return "\n\n".join(blocks) or None


def _find_acceptance_blocker(comparison: ComparisonResult) -> str:
    """Return why no further `[[expect]]` entry can make `comparison` pass, or ""."""
    if comparison.acceptance_blocker or not comparison.measurements:
        return comparison.acceptance_blocker
    analysis = comparison.measurements.analysis
    if any(map(is_invalid_reply, list_metric_changes(analysis))):
        return "more invalid replies never pass"
    if any(outcome.fails for outcome in analysis.means):
        return "an `[[expect]]` entry requires another `mean`, so meet it or edit that entry"
    return ""


def _list_actionable_failures(result: RunResult) -> list[ComparisonResult]:
    """Return the failed comparisons of the commands whose failures an `[[expect]]` entry can accept."""
    if result.command not in ("check", "compare", "replay"):
        return []
    return [comparison for comparison in result.comparisons if comparison.verdict == "fail"]


def _format_entry(entry: Expectation) -> str:
    values = entry.to_dict()
    lines = ["[[expect]]", f"why = {json.dumps(entry.why)}", f"change = {json.dumps(entry.change)}"]
    for key in filter(values.get, METRIC_LIST_KEYS):
        array = json.dumps(values[key])
        if len(line := f"{key} = {array}") <= _MAX_LINE_LENGTH:
            lines.append(line)
        else:
            wrapped = textwrap.wrap(array[1:-1], _MAX_LINE_LENGTH, initial_indent="  ", subsequent_indent="  ")
            lines += [f"{key} = [", *wrapped, "]"]
    return "\n".join(lines)
