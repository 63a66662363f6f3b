"""Scan the byte ranges of a large JSON Lines file in parallel, with the result of one sequential scan."""

import io
import os
from collections.abc import Buffer, Callable, Sequence
from functools import partial, reduce
from pathlib import Path

from surveygate.datasets.file_formats import JSON_SUFFIXES, get_suffix
from surveygate.datasets.json_records import NotJsonLinesError, read_json_records
from surveygate.datasets.log_reader import LogReader
from surveygate.datasets.sampling import UnmergeableSampleError
from surveygate.errors import InputError
from surveygate.support.files import MIB
from surveygate.support.parallel import map_chunks
from surveygate.support.streams import open_binary, open_text_stream

_MIN_RANGE_BYTES = 256 * MIB  # a shorter range does not repay the transfer of its sample
_MAX_PROCESS_COUNT = 3  # each holds a whole sample
_BLOCK_BYTES = MIB
_MAX_LINE_BYTES = 32 * MIB  # `read_json_records` rejects a range with a line this long


class _RangeReader(io.RawIOBase):
    def __init__(self, descriptor: int, start: int, end: int) -> None:
        self._descriptor, self._offset, self._end = descriptor, start, end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        os.lseek(self._descriptor, self._offset, os.SEEK_SET)
        count = os.readinto(self._descriptor, memoryview(buffer)[: self._end - self._offset])
        self._offset += count
        return count


def scan_in_parallel(path: Path, name: str, warn: Callable[[str], None]) -> LogReader | None:
    """Return a reader with all records of `path`, or None if it needs a sequential scan, which also reports errors."""
    if get_suffix(path.name) not in JSON_SUFFIXES or not path.is_file():
        return None
    if (size := path.stat().st_size) < 2 * _MIN_RANGE_BYTES:
        return None
    with open_binary(path, name) as stream:
        if not stream.seekable() or open_text_stream(stream, name).encoding != "utf-8-sig":
            return None
    offsets = range(0, size, _BLOCK_BYTES)
    min_block_count = max(_MIN_RANGE_BYTES // _BLOCK_BYTES, len(offsets) // _MAX_PROCESS_COUNT)
    try:
        readers = map_chunks(partial(_scan_blocks, path, name), offsets, min_block_count)
        reader = reduce(LogReader.merge_reader, readers)
    except InputError, NotJsonLinesError, UnmergeableSampleError, OSError, UnicodeDecodeError:
        return None
    reader.warn = warn
    return reader


def _scan_blocks(path: Path, name: str, offsets: Sequence[int]) -> LogReader:
    """Scan the lines that start in the consecutive blocks at `offsets`."""
    with path.open("rb") as file:

        def open_range(start: int, end: int, encoding: str) -> io.TextIOWrapper:
            return io.TextIOWrapper(io.BufferedReader(_RangeReader(file.fileno(), start, end), MIB), encoding)

        start, end = (_find_line_start(file, offset) for offset in (offsets[0], offsets[-1] + _BLOCK_BYTES))
        preceding_text = open_range(0, start, "latin-1")  # only its line breaks matter
        line_count = sum(text.count("\n") for text in iter(partial(preceding_text.read, MIB), ""))
        stream = open_range(start, end, "utf-8" if start else "utf-8-sig")
        reader = LogReader(name, print, first_record_number=start)
        reader.add_records(read_json_records(stream, name, line_count + 1, is_range=True))
    reader.prune_samples()
    return reader


def _find_line_start(file: io.BufferedReader, offset: int) -> int:
    """Return the offset of the first line that starts at or after `offset`."""
    return offset and file.seek(offset - 1) + len(file.readline(_MAX_LINE_BYTES))
