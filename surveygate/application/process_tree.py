"""Start a process, and kill it with all its descendants, including daemons that left its session."""

import asyncio
import os
import re
import resource
import secrets
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from surveygate.errors import InputError

_MARKER_VARIABLE = "SURVEYGATE_PROCESS_MARKER"
_RLIMIT_LOCKS = 10  # Linux inherits and reports this limit, but does not enforce it
_MAX_LOG_BYTES = 1 << 16
_DRAIN_TIMEOUT_SECONDS = 0.5
_active_session_ids: set[int] = set()


class ProcessTree(asyncio.SubprocessProtocol):
    """Descendants are identified by session, by parent, or by an inherited marker.

    The marker is an environment variable. On Linux it is also a resource limit, which remains when a daemon clears its
    environment, or overwrites it to set its title.
    """

    def __init__(self) -> None:
        self.exit_status: asyncio.Future[int] = asyncio.Future()
        self.log_closed: asyncio.Future[None] = asyncio.Future()
        self._log_tail = bytearray()
        self._transport: asyncio.SubprocessTransport | None = None
        self._marker = (1 << 30) + secrets.randbelow(1 << 30)
        self._session_id = 0

    @property
    def log(self) -> str:
        """The end of standard error, with standard output unless that goes to a file."""
        text = self._log_tail.decode(errors="replace")
        is_truncated = len(self._log_tail) == _MAX_LOG_BYTES
        return re.sub(r"^\S+", "…", text) if is_truncated else text  # a truncated key would escape redaction

    @asynccontextmanager
    async def run_command(
        self,
        command: str | Sequence[str],
        directory: Path | None,
        environment: Mapping[str, str],
        stdin: IO[bytes],
        stdout: IO[bytes] | None,
    ) -> AsyncIterator[None]:
        """Start `command`, a shell line or an argument list. On exit from the block, kill every process."""
        if isinstance(command, str):  # the option is -w in dash, and -x in bash
            set_limit = f"{{ ulimit -Sw {self._marker} || ulimit -Sx {self._marker}; }} 2>/dev/null"
            command = ["/bin/sh", "-c", f"{set_limit}; {command}"]
        watchdog = _start_watchdog(self._marker)
        unrelated_ids = set(psutil.pids())
        try:
            try:
                await asyncio.get_running_loop().subprocess_exec(
                    lambda: self,
                    *command,
                    cwd=directory,
                    env={**environment, _MARKER_VARIABLE: str(self._marker)},
                    stdin=stdin,
                    stdout=stdout or subprocess.PIPE,
                    stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                if directory and not directory.is_dir():
                    raise InputError(f"Cannot run the command in {directory}: {error.strerror}.") from None
                raise InputError(
                    f"Cannot run {command[0]}: {error.strerror}. After --, give a program and its arguments. "
                    "For a shell command line, use: -- sh -c 'LINE'"
                ) from None
            yield
        finally:
            with watchdog:
                _kill_processes(self._marker, self._session_id, unrelated_ids - {self._session_id})
                watchdog.kill()
            _active_session_ids.discard(self._session_id)
            if self._transport:
                try:
                    await asyncio.wait([self.exit_status])
                    await asyncio.wait([self.log_closed], timeout=_DRAIN_TIMEOUT_SECONDS)
                finally:
                    self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._transport, self._session_id = transport, transport.get_pid()
        _active_session_ids.add(self._session_id)
        if sys.platform == "linux":
            with suppress(OSError, ValueError):  # for an argument list, which no shell has marked
                resource.prlimit(self._session_id, _RLIMIT_LOCKS, (self._marker, resource.RLIM_INFINITY))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._log_tail += data
        del self._log_tail[:-_MAX_LOG_BYTES]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.log_closed.set_result(None)

    def process_exited(self) -> None:
        assert self._transport
        self.exit_status.set_result(self._transport.get_returncode() or 0)


def _kill_processes(marker: int, session_id: int, unrelated_ids: set[int]) -> None:
    """Inspect only the processes that are not in `unrelated_ids`. Repeat, because one may fork meanwhile."""
    descendant_ids: set[int] = set()

    def is_descendant(process_id: int) -> bool:
        if (process_session_id := os.getsid(process_id)) in _active_session_ids:
            return process_session_id == session_id
        if sys.platform == "linux" and resource.prlimit(process_id, _RLIMIT_LOCKS)[0] == marker:
            return True
        process = psutil.Process(process_id)
        return process.ppid() in descendant_ids or process.environ().get(_MARKER_VARIABLE) == str(marker)

    previous_count = -1
    try:
        while len(descendant_ids) > previous_count:
            previous_count = len(descendant_ids)
            for process_id in sorted(set(psutil.pids()) - unrelated_ids - descendant_ids):
                with suppress(OSError, psutil.Error):
                    if is_descendant(process_id):
                        descendant_ids.add(process_id)
                        os.kill(process_id, signal.SIGSTOP)  # if it were killed now, its children would be reparented
    finally:
        for process_id in descendant_ids:
            with suppress(OSError):
                os.kill(process_id, signal.SIGKILL)


def _start_watchdog(marker: int) -> subprocess.Popen[bytes]:
    """Start a shell that runs this module once its input closes, which it does if surveygate dies with no clean-up."""
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read line; exec "$@"', "sh", sys.executable, "-P", "-m", __name__, str(marker)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


if __name__ == "__main__":
    _kill_processes(int(sys.argv[1]), 0, set())
