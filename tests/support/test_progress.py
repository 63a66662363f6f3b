import asyncio
import io

import pytest

from surveygate.support.progress import Progress

pytestmark = pytest.mark.looptime
CLEAR_LINE = "\r\x1b[K"


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


async def render_progress(stream, outcomes, interval_seconds):
    """Start one request for each of `outcomes` at once, and end one after each interval."""
    progress = Progress(stream)
    for _ in outcomes:
        progress.record_start("replies")
    for outcome in outcomes:
        await asyncio.sleep(interval_seconds)
        progress.record_outcome("replies", outcome)
    progress.close()
    return stream.getvalue()


async def test_log_counts_all_requests_from_first_line_to_last():
    assert (await render_progress(io.StringIO(), ["completed"] * 6, 2)).splitlines() == [
        *(f"Generating: {count} of 6 replies so far" for count in (0, 2, 5)),
        "Generated: 6 of 6 replies",
    ]


async def test_log_repeats_unchanged_line_once_a_minute():
    assert (await render_progress(io.StringIO(), ["completed"], 150)).count("0 of 1 replies") == 3


async def test_failed_and_cancelled_requests_stay_in_total():
    output = await render_progress(io.StringIO(), ["cancelled", "failed", "completed"], 1)
    assert output.endswith("Generated: 1 of 3 replies (1 failed, 1 cancelled)\n")


async def test_terminal_line_moves_while_counts_do_not():
    frames = (await render_progress(FakeTerminal(), ["completed"] * 2, 0.25)).split(CLEAR_LINE)
    assert frames[1:4] == [
        "| Generating: 0 of 2 replies so far",
        "/ Generating: 0 of 2 replies so far",
        "- Generating: 1 of 2 replies so far",
    ]


async def test_terminal_line_is_cleared_on_close():
    assert (await render_progress(FakeTerminal(), ["completed"], 1)).endswith(CLEAR_LINE)


@pytest.mark.parametrize("stream_type", [io.StringIO, FakeTerminal])
async def test_run_without_requests_writes_nothing(stream_type):
    assert await render_progress(stream_type(), [], 1) == ""
