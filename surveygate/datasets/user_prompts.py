"""Read user prompts from a file or a directory."""

import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from surveygate.datasets.columns import (
    MAX_PROMPT_CHARACTERS,
    create_column_key,
    extract_prompt,
    normalize_prompt,
    validate_prompt_length,
)
from surveygate.datasets.file_formats import FILE_FORMATS, TEXT_SUFFIXES, get_suffix
from surveygate.datasets.log_reader import LogReader
from surveygate.datasets.model_calls import get_layout
from surveygate.errors import InputError
from surveygate.support.decoding import decode_text
from surveygate.support.process import print_message
from surveygate.support.streams import open_binary
lazy from surveygate.datasets.traces import convert_calls, select_surveys

__all__ = [
    "MAX_PROMPT_CHARACTERS",
    "UserPrompt",
    "is_prompt_file",
    "normalize_prompt",
    "read_prompt_directory",
    "read_prompt_file",
]

# No survey mapping is known here, so this recognizes the step of a trace that writes the survey.
_QUESTION_LIST = re.compile(r"""(?i)["'](\w*questions|elements|fields|pages|sections|items)["']\s*:\s*\[\s*\{""")


class UserPrompt(NamedTuple):
    text: str
    columns: Mapping[str, Any]  # the record's other columns, by normalized name
    occurrence_index: int = 0  # the number of earlier prompts with the same text


def _print_warning(message: str) -> None:
    print_message(message, sys.stderr)


def read_prompt_file(
    data: bytes, name: str, column: str | None = None, warn: Callable[[str], None] = _print_warning
) -> Iterator[UserPrompt]:
    """Return the prompts in `data`, in the format that the suffix of `name` indicates. `column` is `prompt_column`.

    After the last prompt, `warn` receives the counts of the rows that were left out.
    """
    suffix = get_suffix(name)
    if suffix not in FILE_FORMATS:
        raise InputError(f"{name}: cannot read {suffix} files. Use one of {', '.join(filter(None, FILE_FORMATS))}.")
    return _read_prompts(data, name, column, warn)


def read_prompt_directory(files: Iterable[tuple[str, bytes]], column: str | None = None) -> Iterator[UserPrompt]:
    """Yield the prompts in (name, data) `files`. Here a whole text file is one prompt."""
    for name, data in files:
        if get_suffix(name) in TEXT_SUFFIXES and not name.lower().endswith(".gz"):
            yield from filter(None, [_convert_record(decode_text(data, name), column, name)])
        else:
            yield from read_prompt_file(data, name, column)


def is_prompt_file(name: str) -> bool:
    """Return whether a file in a prompt directory is read. Hidden files, Office lock files and READMEs are not."""
    basename = posixpath.basename(name)
    return get_suffix(basename) in FILE_FORMATS and not basename.lower().startswith((".", "~$", "readme"))


def _read_prompts(data: bytes, name: str, column: str | None, warn: Callable[[str], None]) -> Iterator[UserPrompt]:
    reader, blank_count = LogReader(name, warn), 0
    with open_binary(data, name) as stream:
        for location, record in FILE_FORMATS[get_suffix(name)](stream, name, column):
            if type(record) is dict and get_layout(tuple(record)).is_telemetry:
                reader.add_records([(location, record)])
                continue
            reader.row_count += 1
            try:
                if prompt := _convert_record(record, column, location):
                    yield prompt
                elif not isinstance(record, str):
                    blank_count += 1
            except InputError as error:
                reader.add_error(error)
    if traced_records := reader.select_records():
        calls = convert_calls(traced_records, reader, column, needs_reply=False)
        for survey in select_surveys(calls, lambda call: bool(_QUESTION_LIST.search(call.reply_text)), reader):
            if survey.prompt:
                yield UserPrompt(survey.prompt, {create_column_key(key): cell for key, cell in survey.columns.items()})
    reader.report_counts()
    if blank_count:
        warn(f"{blank_count:,} of {reader.row_count:,} rows of {name} have no user prompt, and were left out.")


def _convert_record(record: Any, column: str | None, location: str) -> UserPrompt | None:
    if isinstance(record, InputError):
        raise record
    raw_text, columns = extract_prompt(record, column, location)
    validate_prompt_length(raw_text, location)
    return UserPrompt(text, columns) if (text := normalize_prompt(raw_text)) else None
