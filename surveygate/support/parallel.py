"""Apply a function to the chunks of a large sequence, with one process for each CPU."""

import gc
import math
import os
import signal
import sys
import threading
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import accumulate, pairwise
from pathlib import Path
lazy import multiprocessing
lazy from multiprocessing.connection import Connection

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup v2, then v1
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def map_chunks[T, R](
    function: Callable[[Sequence[T]], R],
    items: Sequence[T],
    min_chunk_size: int,
    estimate_cost: Callable[[T], int] = lambda _: 1,
) -> list[R]:
    """Return `function` of consecutive chunks of `items` of about equal cost, or of all if forking is unsafe.

    `function` must have no side effects that matter, and a picklable result. This process computes the first chunk,
    and any whose worker fails, so an exception is raised as it is without workers.
    """
    max_chunk_count = len(items) // min_chunk_size
    if max_chunk_count < 2 or not _can_fork():
        return [function(items)]
    chunk_count, costs = min(max_chunk_count, count_cpus()), list(accumulate(map(estimate_cost, items)))
    ends = {bisect_right(costs, costs[-1] * index // chunk_count) for index in range(chunk_count + 1)}
    first_chunk, *other_chunks = (items[start:end] for start, end in pairwise(sorted({0, *ends})))
    with _pause_garbage_collection(), ExitStack() as stack:
        receivers = [stack.enter_context(_start_worker(function, chunk)) for chunk in other_chunks]
        return [function(first_chunk), *(receive_result() for receive_result in receivers)]


def count_cpus() -> int:
    """Return the number of CPUs that this process may use, given its affinity and its container's quota."""
    cpu_count = os.process_cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such controller, or a quota of "max"
            quota, period = map(int, " ".join((_CGROUP_DIRECTORY / name).read_text() for name in names).split())
            if quota > 0:
                return min(cpu_count, math.ceil(quota / period))
    return cpu_count


def _can_fork() -> bool:
    """Another thread's locks would stay held in the child, and macOS's system libraries do not survive a fork."""
    return sys.platform == "linux" and threading.active_count() == 1 and not multiprocessing.parent_process()


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """A collection would copy the pages that the processes share and, in a worker, run the parent's finalizers."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # move the results to the oldest generation, without traversing them
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


@contextmanager
def _start_worker[T, R](function: Callable[[T], R], argument: T) -> Iterator[Callable[[], R]]:
    """Yield a function that waits for `function(argument)`. A fork inherits both, and does not import `__main__`."""

    def run_worker() -> None:
        try:
            reader.close()  # so that `send` fails if the parent is killed
            writer.send(function(argument))
        finally:
            os._exit(0)  # without a traceback, which may quote a private prompt

    def receive_result() -> R:
        with suppress(EOFError, OSError):
            result: R = reader.recv()
            return result
        return function(argument)

    def stop_worker() -> None:
        process.kill()
        process.join()

    context = multiprocessing.get_context("fork")
    reader: Connection
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=run_worker)
    with reader, ExitStack() as stack:
        # The worker keeps these signals blocked: the parent handles them, and then kills it.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            # The warning also counts native threads, such as Arrow's, whose locks the worker never acquires.
            with writer, suppress(OSError), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                process.start()
                stack.callback(stop_worker)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        yield receive_result
