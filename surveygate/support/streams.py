"""Stream a large file, gzipped or not, with limits on its size."""

import codecs
import io
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TextIO
lazy import gzip
lazy import zlib

from surveygate.errors import InputError
from surveygate.support.decoding import open_text
from surveygate.support.files import MAX_DATA_BYTES, MIB, validate_file_size

MAX_STREAM_BYTES = 32 * 1024 * MIB  # uncompressed
_MAX_COMPRESSION_RATIO = 500  # logs reach 5 to 100, and deflate's maximum is 1,032
_MIN_BOMB_BYTES = 8 * MIB
_ENCODING_SAMPLE_BYTES = 16 * MIB


class _CountingReader(io.RawIOBase):
    """Reads `prefix` and then `source`. `compressed` is the reader that `source` decompresses, if any."""

    def __init__(
        self, source: io.BufferedIOBase, name: str, prefix: bytes = b"", compressed: _CountingReader | None = None
    ) -> None:
        self._source, self._name, self._prefix, self._compressed = source, name, io.BytesIO(prefix), compressed
        self.byte_count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        try:
            count = self._prefix.readinto(buffer) or self._source.readinto(memoryview(buffer)[:MIB])
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self._name}: the gzip data is truncated or corrupt ({error}).") from None
        self.byte_count += count
        validate_file_size(self._name, self.byte_count, MAX_STREAM_BYTES)
        if (
            self._compressed
            and self.byte_count > _MIN_BOMB_BYTES + _MAX_COMPRESSION_RATIO * self._compressed.byte_count
        ):
            raise InputError(
                f"{self._name} expands to over {_MAX_COMPRESSION_RATIO} times its size, the limit for gzip. "
                "If it is a real log, decompress it first."
            )
        return count


@contextmanager
def open_binary(source: Path | bytes, name: str) -> Iterator[io.BufferedReader[Any]]:
    """Open a path or a file's content, and decompress it if it starts with gzip's magic number."""
    try:
        if isinstance(source, Path):
            validate_file_size(name, source.stat().st_size, MAX_STREAM_BYTES)
        with source.open("rb") if isinstance(source, Path) else io.BufferedReader(io.BytesIO(source)) as file:
            if file.peek(2).startswith(b"\x1f\x8b"):
                compressed = _CountingReader(file, name)
                yield io.BufferedReader(_CountingReader(gzip.GzipFile(fileobj=compressed), name, b"", compressed))
            else:
                yield file
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{name} has bytes that are not {error.encoding} text. Save the file as UTF-8.") from None


def read_stream(stream: IO[bytes], name: str) -> bytes:
    """Return all of `stream`, for a format that cannot be read incrementally."""
    data = stream.read(MAX_DATA_BYTES + 1)
    validate_file_size(name, len(data), MAX_DATA_BYTES)
    return data


def open_text_stream(stream: io.BufferedReader, name: str) -> TextIO:
    """Return `stream` as `open_text` does. The encoding is that of the first `_ENCODING_SAMPLE_BYTES`."""
    prefix = stream.read(_ENCODING_SAMPLE_BYTES)
    if len(prefix) < _ENCODING_SAMPLE_BYTES:
        return open_text(prefix, name)
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    else:  # the prefix can end inside a multibyte character
        encoding = open_text(prefix[:-1].rstrip(bytes(range(0x80, 0x100))), name).encoding
    return io.TextIOWrapper(io.BufferedReader(_CountingReader(stream, name, prefix), MIB), encoding)
