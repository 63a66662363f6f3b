"""Read the rows of a recording: surveygate's own format, one of `LOG_FORMATS`, or a tracing tool's export."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from surveygate.datasets.columns import extract_prompt, is_call_column
from surveygate.datasets.file_formats import get_suffix, read_recording_records
from surveygate.datasets.json_records import unwrap_record
from surveygate.datasets.log_formats import (
    REQUEST_KEYS,
    deserialize_value,
    extract_request_turns,
    hash_history,
    lowercase_keys,
    parse_log_record,
)
from surveygate.datasets.log_reader import LogReader
from surveygate.datasets.model_calls import extract_usage
from surveygate.datasets.parallel_scan import scan_in_parallel
from surveygate.datasets.replies import WRAPPER_KEYS, FailedRequestError, Reply, extract_record_reply
from surveygate.datasets.traces import convert_calls, select_surveys
from surveygate.errors import InputError, suggest_name
from surveygate.support.streams import open_binary
from surveygate.support.text import truncate_list

type Recording = str | PathLike[str] | Sequence[Mapping[str, Any]]

HISTORY_KEY = "\0history"  # a row's `hash_history`, if not 0. The null character keeps it apart from the columns
_PAYLOAD_KEYS = frozenset((*REQUEST_KEYS, *WRAPPER_KEYS, "custom_id"))
_MAX_LOGGED_FAILURE_FRACTION = 0.25  # above it, the other rows do not represent the log


class FailureCounts(NamedTuple):
    """The failed requests of a recording, or of its sample, and all its requests."""

    failure_count: int
    request_count: int

    @property
    def fraction(self) -> float:
        return self.failure_count / max(self.request_count, 1)


def read_recorded_rows(
    recording: Recording,
    name: str,
    add_note: Callable[[str], None],
    is_survey: Callable[[Reply], bool] = lambda _: True,
    on_failure_counts: Callable[[FailureCounts], None] = lambda _: None,
) -> Iterator[Mapping[str, Any]]:
    """Yield each row, with a "reply" key. `add_note` receives the counts of the rows that are left out.

    `is_survey` finds the survey among the model calls of a trace. The "usage" of a trace is a list of their usages.
    """
    reader = _scan_recording(recording, name, add_note)
    records, failed_locations = reader.select_records(), []
    calls = list(convert_calls((record for record in records if record.layout.is_telemetry), reader))
    records = [record for record in records if not record.layout.is_telemetry]
    for record in records:
        try:
            yield _convert_record(record.fields, record.location)
        except FailedRequestError:
            failed_locations.append(record.location)
        except InputError as error:
            reader.add_error(error)
    surveys = select_surveys(calls, lambda call: bool(call.reply and is_survey(call.reply)), reader)
    for prompt, columns, (*preceding_calls, call) in surveys:
        if call.reply is None:
            failed_locations.append(call.location)
            continue
        usages = [other.usage for other in preceding_calls if other.reply]
        usage = {"usage": [*usages, call.usage]} if usages else call.usage
        content, finish_reason = call.reply
        row = {**columns, **usage, "id": call.id, "prompt": prompt, "reply": content, "stopped": finish_reason}
        yield _add_history(row, (*preceding_calls, call)[0].history_hash)
    reader.report_counts()
    counts = FailureCounts(len(failed_locations), len(records) + len(surveys))
    on_failure_counts(counts)
    if failed_locations:
        _report_failures(counts, name, failed_locations[0], add_note)


def _report_failures(counts: FailureCounts, name: str, first_location: str, add_note: Callable[[str], None]) -> None:
    message = f"{counts.failure_count:,} of {counts.request_count:,} requests failed (the first: {first_location})"
    if counts.fraction > _MAX_LOGGED_FAILURE_FRACTION:
        raise InputError(
            f"{message}, more than {_MAX_LOGGED_FAILURE_FRACTION:.0%}, so the other rows may not represent {name}. "
            "Run them again, or export a period without an outage."
        )
    add_note(f"{message}. Their rows were left out.")


def _scan_recording(recording: Recording, name: str, add_note: Callable[[str], None]) -> LogReader:
    reader = LogReader(name, add_note)
    if not isinstance(recording, str | PathLike):
        for number, fields in enumerate(recording, 1):
            reader.add_records(unwrap_record(fields, f"{name}, record {number}"))
    elif merged_reader := scan_in_parallel(Path(recording), name, add_note):
        return merged_reader
    else:
        with open_binary(Path(recording), name) as stream:
            reader.add_records(read_recording_records(stream, name, get_suffix(str(recording))))
    return reader


def _convert_record(record: Mapping[str, Any], location: str) -> Mapping[str, Any]:
    record = lowercase_keys(record)
    if record.get("prompt") == record.get("reply") == "":  # such as a spreadsheet's row of totals
        raise InputError(f'{location}: "prompt" and "reply" are both empty.')
    if "reply" in record:
        return _add_history(record | extract_usage(record), _hash_request_history(record.get("prompt")))
    if row := convert_export_record(record):
        return row
    key_list = ", ".join(truncate_list(list(record), 10)) or "none"
    raise InputError(f'{location}: no "reply" key (found: {key_list}).{suggest_name("reply", record)}')


def convert_export_record(record: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return `record`, whose keys are in lower case, as a recording's row. Return None if its format is unknown."""
    if not (entry := parse_log_record(record)):
        return None
    reply = extract_record_reply(record, entry.response)
    columns = {} if entry.response == record else record  # the keys of an API body describe the call, not the prompt
    row = {
        **{key: value for key, value in columns.items() if not (key in _PAYLOAD_KEYS or is_call_column(key))},
        **extract_usage(record, deserialize_value(entry.response)),
        "id": record.get("custom_id", record.get("id")),
        "prompt": _extract_pairing_prompt(entry.request),
        "reply": reply.content,
        "stopped": reply.finish_reason or record.get("stopped"),
    }
    return _add_history(row, _hash_request_history(entry.request))


def _hash_request_history(request: Any) -> int:
    return hash_history(extract_request_turns(deserialize_value(request)))


def _add_history(row: dict[str, Any], history_hash: int) -> dict[str, Any]:
    return row | {HISTORY_KEY: history_hash} if history_hash else row


def _extract_pairing_prompt(request: Any) -> Any:
    """Return the prompt in `request`, or else all of `request`, which serves as well to pair and label rows."""
    with suppress(InputError):
        return extract_prompt({"prompt": request}, None, "")[0]
    return request
