"""Signals, standard streams and last-resort error handling, for both the CLI and the Action."""

import atexit
import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from types import FrameType
from typing import NoReturn, TextIO

from surveygate.errors import InputError, NoVerdict, RunAbortedError, SurveygateError
from surveygate.support.text import escape_log_commands, redact_secrets

HANDLED_EXCEPTIONS = (Exception, KeyboardInterrupt)
_INTERRUPT_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GC_THRESHOLD = 400_000  # net allocations between collections; modules and samples live until exit, so few are garbage


def configure_process() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # otherwise the interpreter's shutdown traverses every object several times
    # The matrices are small, and idle BLAS threads spin, which triples the CPU time on a busy machine. `putenv`
    # leaves `os.environ` unchanged, so the user's application does not inherit this.
    os.putenv("OPENBLAS_NUM_THREADS", os.environ.get("OPENBLAS_NUM_THREADS", "1"))
    for signal_number in _INTERRUPT_SIGNALS:
        signal.signal(signal_number, _handle_interrupt)
    # A closed stream is None. Writing results must then fail, as on a full disk; progress output is discarded.
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")


def print_message(text: str, stream: TextIO | None = None) -> None:
    """Print `text` with secrets redacted and CI workflow commands escaped."""
    write_output(f"{escape_log_commands(redact_secrets(text, os.environ))}\n", stream)


def write_output(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as error:
        handle_write_error(stream, error)


def handle_write_error(stream: TextIO, error: OSError) -> None:
    """Redirect `stream` to the null device. Raise `InputError` if it is stdout, unless its reader closed the pipe."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    if stream is sys.stdout and not isinstance(error, BrokenPipeError):
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from None


def convert_exception(exception: BaseException, include_excerpts: bool = False) -> SurveygateError:
    """Return `exception` as a `SurveygateError`, so that a crash never exits with the code of a pass or of drift."""
    if isinstance(exception, SurveygateError):
        return exception
    if isinstance(exception, KeyboardInterrupt):
        return RunAbortedError("Interrupted. Finished replies are cached, so the next run requests only the rest.")
    # Only the frames are printed, because the exception's message may contain a private prompt.
    print_message("".join(traceback.format_tb(exception.__traceback__)), sys.stderr)
    detail = f": {exception}" if include_excerpts else ""
    message = f"Internal error ({type(exception).__name__}{detail}). Please report it."
    return NoVerdict(redact_secrets(message, os.environ))


def _handle_interrupt(signal_number: int, frame: FrameType | None) -> None:
    """Raise `KeyboardInterrupt`; inside an event loop, between callbacks, so that a received response is stored."""
    if asyncio := sys.modules.get("asyncio"):
        with suppress(RuntimeError, AttributeError):
            asyncio.get_running_loop().call_soon_threadsafe(_raise_interrupt)
            return
    _raise_interrupt()


def _raise_interrupt() -> NoReturn:
    raise KeyboardInterrupt
