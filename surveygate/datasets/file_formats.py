"""Split a JSON, CSV, Parquet, XLSX or text file into records.

To support a new file type, write a reader and add it to `FILE_FORMATS`.
"""

import csv
import io
import posixpath
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple
lazy import zipfile
lazy import zlib
lazy from xml.parsers import expat

lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from surveygate.datasets.columns import (
    Confidence,
    create_column_error,
    find_chat_keys,
    find_logged_request,
    match_prompt_columns,
    split_key_path,
)
from surveygate.datasets.json_records import (
    FENCE_LINE,
    MAX_RECORD_CHARACTERS,
    Records,
    read_json_records,
    unwrap_items,
    unwrap_record,
)
from surveygate.datasets.log_formats import RESPONSE_KEYS, extract_turns
from surveygate.errors import InputError
from surveygate.support.decoding import decode_text
from surveygate.support.files import MAX_DATA_BYTES, validate_file_size
from surveygate.support.streams import MAX_STREAM_BYTES, open_text_stream, read_stream

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TEXT_SUFFIXES = (".txt", ".md", "")
_PARQUET_BATCH_ROWS = 1024
_MAX_PARQUET_ROWS = 100_000_000
_MAX_HEADER_ROW = 30
_MAX_WORDS_PER_COLUMN_NAME = 3
_UNUSED_DELIMITER = "\x1f"
_MAX_EXCESS_EMPTY_CELLS = 1_000_000
_MAX_CELLS_PER_VALUE = 30
_CELL_REFERENCE = re.compile(r"([A-Za-z]{1,7})(\d{1,12})")


def get_suffix(name: str) -> str:
    """Return the suffix of `name` that indicates its format, which for "a.csv.gz" is ".csv"."""
    return posixpath.splitext(name.lower().removesuffix(".gz"))[1]


def read_recording_records(stream: io.BufferedReader, name: str, suffix: str) -> Records:
    """Return the records of a recording. A file that is not a table is JSON, whatever its suffix."""
    if stream.peek(4).startswith(b"PAR1") or suffix == ".parquet":
        return _read_parquet(stream, name, None)
    if suffix in (".csv", ".tsv"):
        return _read_csv(stream, name, None, ("reply", *RESPONSE_KEYS))
    return read_json_records(open_text_stream(stream, name), name)


def _read_parquet(stream: io.BufferedReader, name: str, column: str | None) -> Records:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{name} is Parquet, which needs pyarrow. Run: pip install 'surveygate[parquet]'") from None
    try:
        file = pyarrow.parquet.ParquetFile(stream if stream.seekable() else io.BytesIO(read_stream(stream, name)))
        size = sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups))
        validate_file_size(f"{name}, uncompressed,", size, MAX_STREAM_BYTES)
        if file.metadata.num_rows > _MAX_PARQUET_ROWS:
            raise InputError(f"{name} is over the limit of {_MAX_PARQUET_ROWS:,} rows. Use a smaller file.")
        batches = file.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False)
        rows = chain.from_iterable(batch.to_pylist(maps_as_pydicts="strict") for batch in batches)
        for number, row in enumerate(rows, 1):
            yield from unwrap_record(row, f"{name}, row {number}")
    except (pyarrow.ArrowException, KeyError, OverflowError, ValueError) as error:
        raise InputError(f"{name} is not a readable Parquet file ({error}).") from None


def _read_json_prompts(stream: io.BufferedReader, name: str, column: str | None) -> Records:
    """Unwrap a file of one object, such as {"prompts": [...]} or {"message": "ok", "data": [...]}."""
    records = read_json_records(open_text_stream(stream, name), name)
    first_records = list(islice(records, 2))
    location, wrapper = first_records[0] if len(first_records) == 1 else ("", None)
    if isinstance(wrapper, dict):
        wrapper_match = match_prompt_columns(tuple(wrapper), column)
        for key, items in wrapper.items():
            if isinstance(items, list) and items and key not in ("messages", "questions") and not extract_turns(items):
                item_match = match_prompt_columns(tuple(items[0]) if isinstance(items[0], dict) else (), column)
                is_prompt_list = key in wrapper_match.names and len(split_key_path(column or "")) < 2
                if is_prompt_list or item_match.confidence > wrapper_match.confidence:
                    return unwrap_items(items, location)
    return chain(first_records, records)


def _read_text_lines(stream: io.BufferedReader, name: str, column: str | None) -> Records:
    text = decode_text(read_stream(stream, name), name)
    line_counts = [paragraph.count("\n") + 1 for paragraph in re.split(r"\n\s*\n", text.strip())]
    if len(line_counts) > 2 and 1 < sum(line_counts) / len(line_counts) < 20:
        raise InputError(
            f"{name} has both line breaks and blank lines between prompts, so it is unclear where each ends. "
            "Put one prompt on each line, or one in each file of a directory."
        )
    lines = enumerate(text.split("\n"), 1)
    return ((f"{name}, line {number}", line) for number, line in lines if not FENCE_LINE.fullmatch(line))


class _HeaderCandidate(NamedTuple):
    score: tuple[int, ...]
    confidence: Confidence
    row_index: int
    column_count: int


def _read_csv(
    binary_stream: io.BufferedReader, name: str, column: str | None, reply_columns: Iterable[str] = ()
) -> Records:
    """The header is the row with `column`, one of `reply_columns`, or else a usual prompt column."""
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    stream = iter(partial(open_text_stream(binary_stream, name).readline, 2 * MAX_RECORD_CHARACTERS), "")
    first_lines = list(islice(stream, _MAX_HEADER_ROW))
    rows = {delimiter: [_split_csv_line(line[:100_000], delimiter) for line in first_lines] for delimiter in ",;\t"}
    cells = {cell.strip().lower() for row in chain.from_iterable(rows.values()) for cell in row}
    column = next(filter(cells.__contains__, reply_columns), column)
    headers = {delimiter: _find_header(rows[delimiter], column) for delimiter in rows}
    delimiter, header = max(headers.items(), key=lambda item: item[1])
    if header.column_count <= 1:  # under a one-column header, a comma is part of the prompt
        delimiter = _UNUSED_DELIMITER
    lines = chain(first_lines[header.row_index :], stream)
    return _convert_table_rows(_parse_csv_rows(lines, delimiter, name, header.row_index + 1), column)


def _split_csv_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])


def _parse_csv_rows(lines: Iterable[str], delimiter: str, name: str, first_line_number: int) -> Records:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line_number = first_line_number
    try:
        for cells in reader:
            yield f"{name}, line {line_number}", cells
            line_number = first_line_number + reader.line_num
    except csv.Error:
        raise InputError(
            f"{name}, line {line_number}: a quote is unclosed, or has text after it. "
            'Quote the whole cell, with "" for ".'
        ) from None


def _read_workbook(stream: io.BufferedReader, name: str, column: str | None) -> Records:
    sheets = _load_visible_sheets(read_stream(stream, name), name)
    headers = {
        title: _find_header([list(map(_format_cell, row)) for row in rows[:_MAX_HEADER_ROW]], column)
        for title, rows in sheets.items()
    }
    max_confidence = max((header.confidence for header in headers.values()), default=Confidence.NONE)
    titles = [title for title, header in headers.items() if header.confidence == max_confidence and sheets[title]]
    if max_confidence > Confidence.NONE and len(titles) > 1:
        raise InputError(f"{name}: sheets {titles[0]!r} and {titles[1]!r} both hold prompts. Keep one of them.")
    if titles:
        numbered_rows = islice(enumerate(sheets[titles[0]], 1), headers[titles[0]].row_index, None)
        rows = ((f"{name}, row {number}", list(map(_format_cell, row))) for number, row in numbered_rows)
        yield from _convert_table_rows(rows, column)


def _load_visible_sheets(data: bytes, name: str) -> dict[str, list[list[Any]]]:
    read_errors = (CalamineError, zipfile.BadZipFile, zlib.error, expat.ExpatError)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            uncompressed_size = sum(entry.file_size for entry in archive.infolist())
            validate_file_size(f"{name}, uncompressed,", uncompressed_size, MAX_DATA_BYTES)
            _validate_sheet_dimensions(archive, name)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        titles = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = (workbook.get_sheet_by_name(title, load_merged_cells=False) for title in titles)
        return {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    except (*read_errors, EOFError, LookupError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{name} is not a readable workbook ({error}). Save it again as XLSX or CSV.") from None


class _SheetDimensions:
    """Counts the values in a sheet's XML, and the rows and columns that they span."""

    def __init__(self) -> None:
        self.value_count = self.row_count = self.column_count = self._row = self._column = 0

    def handle_element(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "row":
            self._row, self._column = int(attributes.get("r") or self._row + 1), 0
        elif tag == "c" and (reference := _CELL_REFERENCE.match(attributes.get("r", ""))):
            self._row, self._column = int(reference[2]), 0
            for letter in reference[1].upper():
                self._column = 26 * self._column + ord(letter) - ord("A") + 1
        elif tag == "c":
            self._column += 1
        elif tag in ("v", "is"):
            self.value_count += 1
            self.row_count, self.column_count = max(self.row_count, self._row), max(self.column_count, self._column)


def _validate_sheet_dimensions(archive: zipfile.ZipFile, name: str) -> None:
    """Raise for a very sparse workbook, because calamine allocates every cell up to a sheet's last row and column."""
    excess_cell_count = 0
    for entry in archive.infolist():
        if entry.filename.lower().endswith(".xml") and not entry.filename.endswith("sharedStrings.xml"):
            sheet, parser = _SheetDimensions(), expat.ParserCreate()
            parser.StartElementHandler = sheet.handle_element
            with archive.open(entry) as file:
                parser.ParseFile(file)
            excess_cell_count += max(0, sheet.row_count * sheet.column_count - _MAX_CELLS_PER_VALUE * sheet.value_count)
            if excess_cell_count > _MAX_EXCESS_EMPTY_CELLS:
                raise InputError(
                    f"{name} has a stray cell far from the rest: a sheet reaches row {sheet.row_count:,} and column "
                    f"{sheet.column_count:,}. Delete it (Ctrl+End goes there), or copy the prompts to a new workbook."
                )


def _format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).replace("\r\n", "\n")


def _find_header(rows: list[list[str]], column: str | None) -> _HeaderCandidate:
    """Return the best-scoring row. Every cell counts, because a title may be "Prompts" and a value may be "text"."""

    def score_row(index: int) -> _HeaderCandidate:
        cells = [cell.strip() for cell in rows[index] if cell.strip()]
        confidence = match_prompt_columns(tuple(cells), column).confidence
        has_only_names = not any(cell[0].isdigit() or len(cell.split()) > _MAX_WORDS_PER_COLUMN_NAME for cell in cells)
        name_count = len(cells) if has_only_names else min(len(cells), 1)
        score = (has_only_names and confidence == Confidence.EXACT, name_count > 1, confidence, name_count, -index)
        return _HeaderCandidate(score, confidence, index, len(rows[index]))

    return max(map(score_row, range(len(rows))), default=_HeaderCandidate((), Confidence.NONE, 0, 0))


def _convert_table_rows(rows: Iterable[tuple[str, list[str]]], column: str | None) -> Records:
    """Yield a dict for each row after the header, except empty rows, fences and repeats of the header."""
    header: list[str] = []
    header_error = None  # raised unless the first data row shows which column has the request
    for location, cells in rows:
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells == header or (FENCE_LINE.fullmatch(cells[0]) and not any(cells[1:])):
            continue
        if not header:
            header = cells
            matches = match_prompt_columns(tuple(header), column).names
            if len(matches) != 1 and matches.count(column) != 1:
                header_error = create_column_error(header, matches, column, location)
            if header_error and len(set(matches)) < len(matches):
                break
            continue
        record = {name: cell for name, cell in zip(header, chain(cells, [""] * len(header)), strict=False) if name}
        if header_error and (column or not (any(find_chat_keys(record)) or find_logged_request(record))):
            break
        header_error = None
        if any(cells[len(header) :]):
            message = f"{location} has more cells than the header. Quote each cell that contains a delimiter."
            yield location, InputError(message)
        else:
            yield location, record
    if header_error:
        raise header_error


# Suffix -> reader. A reader takes the file's decompressed stream, its name and `prompt_column`.
FILE_FORMATS: dict[str, Callable[[io.BufferedReader, str, str | None], Records]] = {
    **dict.fromkeys(JSON_SUFFIXES, _read_json_prompts),
    **dict.fromkeys((".csv", ".tsv"), _read_csv),
    ".parquet": _read_parquet,
    ".xlsx": _read_workbook,
    **dict.fromkeys(TEXT_SUFFIXES, _read_text_lines),
}
