"""Find each survey, and the user prompt that led to it, among the model calls of a trace."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from surveygate.datasets.columns import extract_prompt, normalize_key, normalize_prompt, validate_prompt_length
from surveygate.datasets.log_formats import (
    deserialize_value,
    extract_content_text,
    extract_request_turns,
    hash_history,
    lowercase_keys,
)
from surveygate.datasets.log_reader import LogReader
from surveygate.datasets.model_calls import extract_usage, get_columns, get_metadata, normalize_fields, parse_timestamp
from surveygate.datasets.replies import FailedRequestError, Reply, extract_record_reply
from surveygate.datasets.sampling import LogRecord
from surveygate.errors import InputError

_STEP_PREFIX_WORDS = 6  # later words of a system prompt often vary with the request
_MIN_STEP_CALLS = 3  # with fewer calls, the absence of surveys is no evidence about a step
_QUESTIONS_KEY = re.compile(r'(?i)questions"\s*:\s*\[')
_SURVEY_REQUEST = re.compile(r"(?i)\b(survey|questionnaire|quiz|(poll|form)s?\b)")
_MIN_QUOTED_CHARACTERS = 20
_MAX_PRECEDING_CALLS = 50
_MAX_TRACE_STEPS = 5  # a longer trace may be a batch of requests


@dataclass(frozen=True, eq=False)
class Call:
    location: str
    id: Any
    trace_id: str
    step: tuple[str, ...]  # identifies the code that made the call
    start_time: float
    prompt: str
    context: str  # the text of all messages of the request
    reply: Reply | None  # None if the request failed
    reply_text: str
    usage: dict[str, Any]
    columns: dict[str, Any]
    history_hash: int


class TracedSurvey(NamedTuple):
    prompt: str
    columns: dict[str, Any]
    calls: list[Call]  # in order; the last one has the survey, or failed


def convert_call(record: LogRecord, column: str | None = None, needs_reply: bool = True) -> Call:
    """Raises `InputError` if the prompt or, with `needs_reply`, the reply of a successful call was not logged."""
    number, location, raw_fields, layout = record
    fields = {key: _decode_cell(value) for key, value in normalize_fields(raw_fields).items()}
    request, response = (_decode_cell(raw_fields.get(key)) for key in (layout.request, layout.response))
    request = deserialize_value(request)
    try:
        prompt = extract_prompt(raw_fields if column else {"prompt": request}, column, location)[0]
    except InputError:
        if not (needs_reply and isinstance(request, dict)):
            raise
        prompt = json.dumps(request, default=str)  # a template's variables serve as well to pair and label rows
    validate_prompt_length(prompt, location)
    if not needs_reply and not prompt.strip():
        raise InputError(f"{location}: the model call has no user message. Enable content capture in the tracing.")
    finish_reason = deserialize_value(fields.get("finishreason"))
    status = {
        **lowercase_keys(raw_fields),
        "error": fields.get("error"),
        "finish_reason": next(iter(finish_reason), None) if isinstance(finish_reason, list) else finish_reason,
    }
    reply = None
    with suppress(FailedRequestError):
        reply = extract_record_reply(status, response)
    if (
        needs_reply
        and response is None
        and not (status["error"] or "ERROR" in (fields.get("level"), fields.get("status")))
    ):
        raise InputError(f"{location}: the model call has no output. Export it, or enable content capture.")
    content = reply.content if reply else ""
    usage, body = extract_usage(raw_fields, deserialize_value(response)), request if isinstance(request, dict) else {}
    turns = extract_request_turns(request)
    texts = [extract_content_text(turn.content) for turn in turns]
    system = _get_system_text(fields, body) or (texts[0] if turns and turns[0].role == "other" else "")
    name = "" if fields.get("name") is None else re.sub(r"^(chat|generate_content) .*|\d+", "", str(fields["name"]))
    columns = {
        key: cell for key, cell in get_columns(raw_fields, layout).items() if _decode_cell(cell) not in (None, [])
    }
    if layout.metadata and (
        metadata := {key: columns[key] for key in get_metadata(raw_fields, layout) if key in columns}
    ):
        # A config may name a key by its path, such as metadata.topic.
        columns[layout.metadata] = metadata if layout.metadata.lower() == "metadata" else {"metadata": metadata}
    if normalize_key(str(fields.get("type"))) not in ("none", "generation", "llm"):  # the team's own column
        columns["type"] = fields["type"]
    return Call(
        location,
        raw_fields.get(layout.id),
        str(fields.get("traceid") or f"\0{number}"),
        (name, str(fields.get("promptname") or ""), *re.findall(r"[^\W\d]+", system[:200])[:_STEP_PREFIX_WORDS]),
        parse_timestamp(fields.get("starttime")) or 0,
        normalize_prompt(prompt),
        "\n".join((system, *texts, prompt)),
        reply,
        content.strip() if isinstance(content, str) else json.dumps(content, default=str),
        usage,
        columns,
        hash_history(turns),
    )


def convert_calls(
    records: Iterable[LogRecord], reader: LogReader, column: str | None = None, needs_reply: bool = True
) -> Iterator[Call]:
    for record in records:
        try:
            yield convert_call(record, column, needs_reply)
        except InputError as error:
            reader.add_error(error)


def _decode_cell(value: Any) -> Any:
    """Undo a table's encoding of a missing value, and of a string as JSON."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            return json.loads(value)
    return None if isinstance(value, str) and value in ("", "null", "\\N") else value


def _get_system_text(fields: Mapping[str, Any], body: Mapping[str, Any]) -> str:
    config = body["config"] if isinstance(body.get("config"), dict) else {}
    system = fields.get("system") or body.get("system") or body.get("instructions") or config.get("system_instruction")
    return extract_content_text(deserialize_value(system))


def select_surveys(calls: Iterable[Call], is_survey: Callable[[Call], bool], reader: LogReader) -> list[TracedSurvey]:
    """Return one survey for each user prompt of each trace: the last valid one, or else the last attempt.

    A step that never returns a survey, while another does, is a planner, a judge or another feature. The invalid
    replies of every other step are kept, because they are what the gate looks for.
    """
    traces, step_counts = defaultdict[str, list[Call]](list), Counter[tuple[str, ...]]()
    for call in calls:
        traces[call.trace_id].append(call)
        step_counts[call.step] += 1
    valid_calls = {call for trace in traces.values() for call in trace if call.reply and is_survey(call)}
    valid_steps = {call.step for call in valid_calls}
    valid_names = {step[0] for step in valid_steps}
    rare_steps = {step for step, count in step_counts.items() if count < _MIN_STEP_CALLS and step[0] in valid_names}
    survey_steps = valid_steps | rare_steps or set(step_counts)

    def is_attempt(call: Call, trace: Sequence[Call], has_survey: bool) -> bool:
        if not has_survey:
            # An edit that breaks the generator can give it a step of its own, with no valid survey at all.
            asks_for_survey = call is trace[-1] and call.step[0] in valid_names and _SURVEY_REQUEST.search(call.context)
            return call.step in survey_steps or bool(asks_for_survey or _QUESTIONS_KEY.search(call.reply_text))
        # Without a system prompt, the steps of a short trace that has its survey cannot be told apart.
        return call.step in valid_steps and (len(call.step) > 2 or len(trace) > _MAX_TRACE_STEPS)

    surveys = []
    for trace in traces.values():
        trace.sort(key=lambda call: call.start_time)
        # Nested instrumentation logs one call twice.
        trace = list({(call.prompt, call.reply_text): call for call in trace}.values())
        has_survey = not valid_calls.isdisjoint(trace)
        for prompt, chain in _group_by_user_prompt(trace).items():
            candidates = [call for call in chain if call in valid_calls]
            if candidates := candidates or [call for call in chain if is_attempt(call, trace, has_survey)]:
                chain = chain[: chain.index(candidates[-1]) + 1]
                surveys.append(TracedSurvey(prompt, chain[0].columns | chain[-1].columns, chain))
    if other_count := step_counts.total() - len(surveys):
        reader.warn(
            f"{other_count:,} of {step_counts.total():,} model calls of {reader.name} are not counted as surveys: "
            "they are other steps of a trace, such as a plan, a draft or a judge, or steps that never return a survey."
        )
    return surveys


def _group_by_user_prompt(trace: Sequence[Call]) -> dict[str, list[Call]]:
    """Group calls by the user prompt that they derive from."""
    groups, origins = defaultdict[str, list[Call]](list), list[str]()
    for index, call in enumerate(trace):
        origin = call.prompt
        for earlier_index in range(max(0, index - _MAX_PRECEDING_CALLS), index):
            earlier, earlier_origin = trace[earlier_index], origins[earlier_index]
            if _is_derived(call, earlier):
                origin = earlier_origin
                if call.prompt and call.prompt in origin and call.prompt != origin:  # the earlier call wrapped it
                    groups[call.prompt], origin = groups.pop(origin, []) + groups[call.prompt], call.prompt
                    origins = [origin if other == earlier_origin else other for other in origins]
                break
        origins.append(origin)
        groups[origin].append(call)
    return groups


def _is_derived(call: Call, earlier: Call) -> bool:
    """Return whether `call` quotes the reply of `earlier` or, as another step, its prompt."""
    texts = (earlier.reply_text, earlier.prompt if earlier.step != call.step else "")
    return any(len(text) >= _MIN_QUOTED_CHARACTERS and text in call.context for text in texts)
