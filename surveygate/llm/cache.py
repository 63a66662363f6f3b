"""The cache file: one SQLite database of encrypted responses and open batches."""

import hashlib
import json
import sqlite3
import time
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager, closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox
lazy from filelock import AsyncFileLock

from surveygate.llm.request import Json, RawResponse, Response, TokenCounts
from surveygate.support.files import MIB

FORMAT_VERSION = 2  # a response in format 1 has no run_started
MAX_BYTES = 256 * MIB
MAX_AGE_DAYS = 30
SECONDS_PER_DAY = 86400
CACHE_FILE_NAME = "replies.sqlite"
_LOCK_TIMEOUT_SECONDS = 30
# With synchronous = OFF, a killed process loses nothing. A power failure can corrupt the file, which is then rebuilt.
_SCHEMA_SCRIPT = f"""
    PRAGMA synchronous = OFF;
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS replies (id TEXT PRIMARY KEY, used REAL NOT NULL, sealed BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS batches (id TEXT PRIMARY KEY, batch TEXT NOT NULL, created REAL NOT NULL);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


@dataclass(frozen=True)
class CacheKey:
    """A row id and the row's encryption key. Both derive from the request, so reading a row requires its prompt."""

    id: str
    secret: bytes = field(repr=False, compare=False)

    @classmethod
    def from_parts(cls, *parts: object) -> Self:
        digest = hashlib.sha512(json.dumps(parts).encode()).digest()
        return cls(digest[:24].hex(), digest[32:])


def serialize_response(response: Response) -> Json:
    return {
        "text": response.text,
        "stopped": response.finish_reason,
        "snapshot": response.model_version,
        "usage": {
            "input_tokens": response.tokens.input_tokens,
            "output_tokens": response.tokens.output_tokens,
            "cache_read_tokens": response.tokens.cache_read_tokens,
            "cache_write_tokens": response.tokens.cache_write_tokens,
        },
        "cost": response.cost,
        "created": response.created,
        "run_started": response.run_started,
        **({} if response.latency_seconds is None else {"latency_seconds": response.latency_seconds}),
        **({"raw": _serialize_raw_response(response.raw)} if response.raw else {}),
    }


def _serialize_raw_response(raw: RawResponse) -> Json:
    """Compress the body, because a stream repeats hundreds of bytes for each token."""
    body = b64encode(zlib.compress(raw.body, level=1)).decode()
    return {"status": raw.status, "content_type": raw.headers.get("content-type", "application/json"), "body": body}


def _deserialize_raw_response(value: Json) -> RawResponse:
    body = zlib.decompress(b64decode(value["body"]))
    return RawResponse(value["status"], {"content-type": value["content_type"]}, body)


def deserialize_response(value: Json) -> Response:
    usage = value["usage"]
    return Response(
        text=value["text"],
        finish_reason=value["stopped"],
        model_version=value["snapshot"],
        tokens=TokenCounts(
            usage["input_tokens"], usage["output_tokens"], usage["cache_read_tokens"], usage["cache_write_tokens"]
        ),
        cost=value["cost"],
        created=value["created"],
        run_started=value.get("run_started", 0.0),
        latency_seconds=value.get("latency_seconds"),
        is_cached=True,
        raw=_deserialize_raw_response(value["raw"]) if "raw" in value else None,
    )


class ReplyCache:
    def __init__(self, directory: Path, max_bytes: int = MAX_BYTES, refuse: str = "") -> None:
        """A non-empty `refuse` is the reason not to open the file. The cache is then in memory."""
        self._path, self._max_bytes = directory / CACHE_FILE_NAME, max_bytes
        self._used_ids: set[str] = set()
        self.notices: list[str] = []
        self.is_durable = True  # every write so far has reached the file
        if refuse:
            self._open_empty_memory(refuse)
            return
        try:
            self._database = self._open_database()
        except (sqlite3.DatabaseError, OSError) as error:
            self._recover_database(error)

    def load_response(self, key: CacheKey) -> Response | None:
        return deserialize_response(value) if (value := self.load_value(key)) else None

    def store_response(self, key: CacheKey, response: Response) -> None:
        self.store_value(key, serialize_response(response))

    def load_value(self, key: CacheKey) -> Json | None:
        for (ciphertext,) in self._execute_sql("SELECT sealed FROM replies WHERE id = ?", [(key.id,)]):
            try:
                value: Json = json.loads(SecretBox(key.secret).decrypt(ciphertext))
            except CryptoError:
                self.notices.append("Some cached replies were damaged, and are generated again.")
                return None
            self._used_ids.add(key.id)
            return value
        return None

    def store_value(self, key: CacheKey, value: Json) -> None:
        ciphertext = bytes(SecretBox(key.secret).encrypt(json.dumps(value).encode()))
        self._execute_sql("REPLACE INTO replies VALUES (?, ?, ?)", [(key.id, time.time(), ciphertext)])

    def has_open_batches(self) -> bool:
        return bool(self._execute_sql("SELECT 1 FROM batches LIMIT 1", [()]))

    def load_open_batches(self) -> Mapping[str, str]:
        """Return the batch id of each row id that has been submitted and not collected."""
        return dict(self._execute_sql("SELECT id, batch FROM batches", [()]))

    def add_batch(self, batch_id: str, row_ids: Iterable[str]) -> None:
        now = time.time()
        self._execute_sql("REPLACE INTO batches VALUES (?, ?, ?)", [(row_id, batch_id, now) for row_id in row_ids])

    def rename_batch(self, batch_id: str, new_batch_id: str) -> None:
        self._execute_sql("UPDATE batches SET batch = ? WHERE batch = ?", [(new_batch_id, batch_id)])

    def delete_batch(self, batch_id: str) -> None:
        self._execute_sql("DELETE FROM batches WHERE batch = ?", [(batch_id,)])

    def delete_batch_rows(self, batch_id: str, row_ids: Iterable[str]) -> None:
        self._execute_sql("DELETE FROM batches WHERE batch = ? AND id = ?", [(batch_id, row_id) for row_id in row_ids])

    def create_submission_lock(self) -> AbstractAsyncContextManager[object]:
        """Return the lock that keeps two processes from submitting the same rows."""
        if not self.is_durable:
            return nullcontext()
        return AsyncFileLock(self._path.with_name(f"{CACHE_FILE_NAME}-lock"), run_in_executor=False)

    def close(self) -> None:
        """Delete expired batches, evict the least recently used rows beyond `max_bytes`, and close the file."""
        now = time.time()
        self._execute_sql("UPDATE replies SET used = ? WHERE id = ?", [(now, row_id) for row_id in self._used_ids])
        self._execute_sql("DELETE FROM batches WHERE created < ?", [(now - MAX_AGE_DAYS * SECONDS_PER_DAY,)])
        self._execute_sql(
            """DELETE FROM replies WHERE id IN (SELECT id FROM (
                   SELECT id, SUM(length(sealed)) OVER (ORDER BY used DESC, id) AS newer_bytes FROM replies
               ) WHERE newer_bytes > ?)""",
            [(self._max_bytes,)],
        )
        self._database.close()

    def _open_database(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return _initialize_database(sqlite3.connect(self._path, timeout=_LOCK_TIMEOUT_SECONDS))

    def _execute_sql(self, statement: str, parameter_rows: list[tuple[Any, ...]]) -> list[Any]:
        def run_transaction() -> list[Any]:
            with self._database:
                return [row for parameters in parameter_rows for row in self._database.execute(statement, parameters)]

        try:
            return run_transaction()
        except sqlite3.DatabaseError as error:
            self._database.close()
            self._recover_database(error)
            return run_transaction()

    def _recover_database(self, error: Exception) -> None:
        """Rebuild a corrupt file. Leave a locked, full, read-only or newer one unchanged, and use memory instead."""
        if type(error) is sqlite3.DatabaseError or "no such" in str(error) or "no column" in str(error):
            try:
                self._path.unlink(missing_ok=True)
                self._database = self._open_database()
                self.notices.append("The reply cache was damaged, and has been rebuilt.")
                return
            except (sqlite3.DatabaseError, OSError) as rebuild_error:
                self._open_empty_memory(rebuild_error)
                return
        try:
            self._database, self.is_durable = self._copy_to_memory(), False
            self.notices.append(f"The reply cache cannot be written ({error}), so this run's replies are not kept.")
        except sqlite3.DatabaseError, MemoryError:  # `deserialize` raises the latter for an empty file
            self._open_empty_memory(error)

    def _copy_to_memory(self) -> sqlite3.Connection:
        # mode=rw never creates the file, and opens a write-protected one read-only.
        with closing(sqlite3.connect(f"{self._path.absolute().as_uri()}?mode=rw", uri=True)) as file_database:
            content = file_database.serialize()  # `backup` would wait for a lock with no timeout
        database = sqlite3.connect(":memory:")
        database.deserialize(content)
        return _initialize_database(database)

    def _open_empty_memory(self, reason: object) -> None:
        self.notices.append(f"The reply cache cannot be used ({reason}), so this run's replies are not kept.")
        self._database, self.is_durable = _initialize_database(sqlite3.connect(":memory:")), False


def _initialize_database(database: sqlite3.Connection) -> sqlite3.Connection:
    try:
        if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
            raise sqlite3.OperationalError("a newer surveygate wrote it")
        database.executescript(_SCHEMA_SCRIPT)
    except sqlite3.DatabaseError:
        database.close()  # releases the lock of an unfinished transaction
        raise
    return database
