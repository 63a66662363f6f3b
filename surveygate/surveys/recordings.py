"""Parse the rows of a recording into samples."""

import json
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

from surveygate.datasets.recordings import HISTORY_KEY, FailureCounts, Recording, read_recorded_rows
from surveygate.datasets.replies import Reply
from surveygate.datasets.user_prompts import UserPrompt, normalize_prompt
from surveygate.errors import InputError
from surveygate.llm.apis.base import REJECTED_FINISH_REASON
from surveygate.support.parallel import map_chunks
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.recorded_usage import parse_usage
from surveygate.surveys.sample import CRASHED_FINISH_REASON, Sample
from surveygate.surveys.survey import ParsedReply, Survey

RESERVED_KEYS = ("id", "prompt", "reply", "stopped", "model", "usage", "latency_seconds")  # not columns of the prompt
_MIN_CHUNK_SIZE = 1000  # rows for each process; fewer do not repay a fork
_FINISH_REASONS = (
    "refused",
    "cut off",
    "filtered",
    "only reasoning",
    "a tool call",
    REJECTED_FINISH_REASON,
    CRASHED_FINISH_REASON,
)


def read_recording(
    recording: Recording,
    parser: SurveyParser,
    name: str,
    warn: Callable[[str], None],
    on_failure_counts: Callable[[FailureCounts], None] = lambda _: None,
) -> list[Sample]:
    """Return one sample for each row. `name` identifies the recording in errors and warnings."""
    parsed_replies: dict[tuple[str, str | None], ParsedReply] = {}  # a trace's replies are parsed to select among them

    def parse_reply(content: Any, finish_reason: Any) -> ParsedReply:
        finish_reason = finish_reason if finish_reason in _FINISH_REASONS else None
        if not isinstance(content, str):
            return parser.parse_reply(content, finish_reason)
        if (key := (content, finish_reason)) not in parsed_replies:
            parsed_replies[key] = parser.parse_reply(*key)
        return parsed_replies[key]

    def parse_rows(rows: Sequence[Mapping[str, Any]]) -> list[ParsedReply]:
        return [parse_reply(row["reply"], row.get("stopped")) for row in rows]

    def is_survey(reply: Reply) -> bool:
        return isinstance(parse_reply(*reply), Survey)

    rows = list(read_recorded_rows(recording, name, warn, is_survey, on_failure_counts))
    surveys = chain.from_iterable(map_chunks(parse_rows, rows, _MIN_CHUNK_SIZE))
    samples = list(map(_create_sample, rows, surveys, strict=True))
    if not samples:
        raise InputError(f'{name} has no rows. Each line should be {{"id": ..., "prompt": ..., "reply": ...}}.')
    return samples


def _create_sample(row: Mapping[str, Any], survey: ParsedReply) -> Sample:
    columns = {key: value for key, value in row.items() if key not in RESERVED_KEYS and key != HISTORY_KEY}
    return Sample(
        UserPrompt(normalize_prompt(_normalize_label(row.get("prompt")) or ""), columns),
        survey,
        parse_usage(row),
        record_id=_normalize_label(row.get("id")),
        history_hash=row.get(HISTORY_KEY, 0),
    )


def _normalize_label(value: Any) -> str | None:
    """Return an `id` or `prompt` value as text to pair by, so that 1, 1.0 and "1" are equal. None if blank."""
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return (value.strip() if isinstance(value, str) else json.dumps(value, default=str)) or None
