"""Report progress: a line that is redrawn on a terminal, and a periodic line on any other stream.

A check stops early, so the final total is unknown and there is no bar. Each count only rises.
"""

import asyncio
import shutil
from collections import Counter, defaultdict
from itertools import cycle
from typing import Literal, TextIO

from surveygate.support.process import write_output

type Unit = Literal["replies", "application runs"]
type Outcome = Literal["completed", "failed", "cancelled"]

_FRAME_INTERVAL_SECONDS = 0.1
_FIRST_LINE_DELAY_SECONDS = 0.5  # by then, the requests that start together have all been counted
_LINE_INTERVAL_SECONDS = 5.0
_REPEAT_INTERVAL_SECONDS = 60.0  # for a line whose counts have not changed
_SPINNER_FRAMES = "|/-\\"
_CLEAR_LINE = "\r\x1b[K"


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_terminal = stream, stream.isatty()
        self._started_counts = Counter[Unit]()
        self._outcome_counts = defaultdict[Unit, Counter[Outcome]](Counter)
        self._spinner = cycle(_SPINNER_FRAMES)
        self._timer: asyncio.TimerHandle | None = None
        self._is_drawn = False
        self._logged_line, self._logged_time = "", 0.0

    def record_start(self, unit: Unit) -> None:
        self._started_counts[unit] += 1
        if not self._timer:
            self._schedule_update(_LINE_INTERVAL_SECONDS if self._logged_line else _FIRST_LINE_DELAY_SECONDS)

    def record_outcome(self, unit: Unit, outcome: Outcome) -> None:
        self._outcome_counts[unit][outcome] += 1

    def clear_line(self) -> None:
        """Erase the terminal's line, so that other output can follow. The next frame draws it again."""
        if self._is_drawn:
            self._is_drawn = False
            write_output(_CLEAR_LINE, self._stream)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.clear_line()
        if self._started_counts and not self._is_terminal:
            write_output(f"Generated: {self._format_counts()}\n", self._stream)

    def _schedule_update(self, log_delay_seconds: float) -> None:
        delay_seconds = _FRAME_INTERVAL_SECONDS if self._is_terminal else log_delay_seconds
        self._timer = asyncio.get_running_loop().call_later(delay_seconds, self._update_line)

    def _update_line(self) -> None:
        line, now = f"Generating: {self._format_counts()} so far", asyncio.get_running_loop().time()
        if self._is_terminal:
            self._is_drawn = True
            frame = f"{next(self._spinner)} {line}"[: shutil.get_terminal_size().columns - 1]  # it must not wrap
            write_output(_CLEAR_LINE + frame, self._stream)
        elif line != self._logged_line or now - self._logged_time >= _REPEAT_INTERVAL_SECONDS:
            self._logged_line, self._logged_time = line, now
            write_output(f"{line}\n", self._stream)
        self._timer = None
        if self._started_counts.total() > sum(counts.total() for counts in self._outcome_counts.values()):
            self._schedule_update(_LINE_INTERVAL_SECONDS)

    def _format_counts(self) -> str:
        parts = []
        for unit, started_count in self._started_counts.items():
            counts = self._outcome_counts[unit]
            others = ", ".join(f"{counts[name]} {name}" for name in ("failed", "cancelled") if counts[name])
            parts.append(f"{counts['completed']} of {started_count} {unit}" + (f" ({others})" if others else ""))
        return ", ".join(parts)
