"""Let a blocking call run its own event loop on a thread that already has one."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
lazy import asyncio


@contextmanager
def suspend_event_loop() -> Iterator[None]:
    """Detach this thread's current task, running loop and current loop, and restore them on exit.

    This uses asyncio's hooks for third-party event loops. A worker thread would not receive `KeyboardInterrupt`, so it
    would keep sending paid requests after the user interrupts a notebook cell.
    """
    with ExitStack() as stack:
        if "asyncio" in sys.modules:  # otherwise there is no loop, and a check with no change must not import it
            if running_loop := asyncio._get_running_loop():
                if task := asyncio.current_task():
                    asyncio._leave_task(running_loop, task)
                    stack.callback(asyncio._enter_task, running_loop, task)
                asyncio._set_running_loop(None)
                stack.callback(asyncio._set_running_loop, running_loop)
            with suppress(RuntimeError):  # raised if the thread has no current loop
                stack.callback(asyncio.set_event_loop, asyncio.get_event_loop())
        yield
