"""The records and chat messages that providers and tracing tools log.

To support a new log or export format, write a function that returns a `LogEntry` for its records and None for any
other, and add it to `LOG_FORMATS`. Recordings and user prompts are both read through that list.
"""

import json
import re
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from zlib import crc32
lazy import ast

lazy from jiter import from_json

type Role = Literal["user", "assistant", "other"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human", "user_input"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "model_output", "gpt", "bot"), "assistant"),
    **dict.fromkeys(("system", "developer", "tool", "function"), "other"),
}
_TOOL_RESULT_TYPES = (
    "tool_call_response",
    "tool_result",
    "tool-result",
    "toolResult",
    "functionResponse",
    "function_response",
)
_OUTPUT_STEP_TYPES = ("model_output", "thought", "function_call")
_SERIALIZED_VALUE_START = re.compile(r"""\s*("?[\[({\s]*[\[{][(\s]*\\?["']|(\[\s*\]|\{\s*\})\s*$)""")
REQUEST_KEYS = ("prompt", "input", "inputs", "request", "messages", "conversations", "contents")
RESPONSE_KEYS = ("output", "outputs", "completion", "response")


class LogEntry(NamedTuple):
    """One logged model call. Each value may be text, a chat or an API body, and may be serialized in a string."""

    request: Any  # None if it was not logged
    response: Any  # None if the request failed


class Turn(NamedTuple):
    role: Role
    content: Any


def _parse_api_response_record(record: Mapping[str, Any]) -> LogEntry | None:
    """Parse an OpenAI response body that was logged as the whole record."""
    if record.get("object") not in ("response", "chat.completion"):
        return None
    return LogEntry(_get_request(record), dict(record))


def _parse_interaction_record(record: Mapping[str, Any]) -> LogEntry | None:
    """Parse a response body of Gemini's Interactions API that was logged as the whole record."""
    if not is_interaction(record):
        return None
    return LogEntry(
        _get_request(record) or extract_last_user_text(extract_turns(record.get("steps"))) or None, dict(record)
    )


def is_interaction(value: Mapping[str, Any]) -> bool:
    steps = value["steps"] if isinstance(value.get("steps"), list) else []
    has_output = any(isinstance(step, dict) and step.get("type") in _OUTPUT_STEP_TYPES for step in steps)
    return "status" in value and (has_output or value.get("object") == "interaction")


def _parse_input_output_record(record: Mapping[str, Any]) -> LogEntry | None:
    """Parse a batch result, or an export with input and output fields such as LangSmith's or Langfuse's."""
    keys = (*RESPONSE_KEYS, "result") if "custom_id" in record else RESPONSE_KEYS
    responses = [record[key] for key in keys if key in record]
    if not responses and not record.get("error"):
        return None
    return LogEntry(_get_request(record), next((response for response in responses if response is not None), None))


def _parse_transcript_record(record: Mapping[str, Any]) -> LogEntry | None:
    """Parse a chat whose last turn is the reply."""
    chat = _get_request(record)
    turns = extract_turns(deserialize_value(chat))
    return LogEntry(chat, chat) if turns and turns[-1].role == "assistant" else None


LOG_FORMATS: list[Callable[[Mapping[str, Any]], LogEntry | None]] = [
    _parse_api_response_record,
    _parse_interaction_record,
    _parse_input_output_record,
    _parse_transcript_record,
]


def parse_log_record(record: Mapping[str, Any]) -> LogEntry | None:
    """Return the entry from the first of `LOG_FORMATS` that recognizes `record`, whose keys must be in lower case."""
    return next(filter(None, (parse_record(record) for parse_record in LOG_FORMATS)), None)


def lowercase_keys(record: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in record.items()}


def _get_request(record: Mapping[str, Any]) -> Any:
    return next((record[key] for key in REQUEST_KEYS if key in record), None)


def deserialize_value(value: Any) -> Any:
    """Return the list or dict that a string contains as JSON or as a Python literal. Return any other value as is."""
    if isinstance(value, str) and _SERIALIZED_VALUE_START.match(value):
        for parse_text in (_parse_json, _parse_python_literal):
            try:
                if isinstance(parsed := parse_text(value.strip()), (list, dict)):
                    return parsed
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
                continue
    return value


def _parse_json(text: str, may_be_encoded_twice: bool = True) -> Any:
    try:
        parsed = from_json(text.encode(), cache_mode="keys")
    except ValueError:  # `json` is slower, but accepts control characters and lone surrogates
        parsed = json.loads(text, strict=False)
    return _parse_json(parsed, False) if may_be_encoded_twice and isinstance(parsed, str) else parsed


def _parse_python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # a SyntaxWarning would print the text, which may be private
        return json.loads(json.dumps(ast.literal_eval(text)))


def normalize_role(role: Any) -> Role | None:
    return _find_role(role) if isinstance(role, str) else None


@lru_cache(maxsize=256)
def _find_role(name: str) -> Role | None:
    return _ROLES.get(name.lower().removesuffix("chunk").removesuffix("message"))


def parse_turn(message: Any) -> Turn | None:
    """Return None unless `message` is a chat message, as an object or as a [role, content] pair."""
    if isinstance(message, list) and len(message) == 2:
        message = {"role": message[0], "content": message[1]}
    if not isinstance(message, dict):
        return None
    name = message.get("role") or message.get("from") or message.get("type") or ("user" if "parts" in message else None)
    if name == "constructor" and isinstance(message.get("id"), list):  # LangChain's id ends with the class name
        name = next(reversed(message["id"]), None)
    if not (role := normalize_role(name)):
        return None
    if isinstance(body := message.get("kwargs"), dict) or isinstance(body := message.get("data"), dict):
        message = body | message
    for key in ("content", "parts", "value", "text", "tool_calls"):
        if key in message:
            return Turn(role, message[key])
    return None


def extract_turns(value: Any) -> list[Turn]:
    """Return the turns of a chat, or an empty list if `value` is not a chat."""
    if not isinstance(value, list):
        return []
    turns = [turn for message in value if (turn := parse_turn(message))]
    if not turns and len(value) == 1 and isinstance(value[0], list):  # LangSmith logs a batch of one chat
        return [turn for message in value[0] if (turn := parse_turn(message))]
    return turns


def extract_request_turns(request: Any) -> list[Turn]:
    """Return the turns of `request`, which is a chat or an API body."""
    body = request if isinstance(request, dict) else {}
    return extract_turns(body.get("messages") or body.get("contents") or body.get("input") or request)


def extract_last_user_text(turns: list[Turn]) -> str:
    """Return the text of the last user turn that is not a tool result. Earlier turns are examples or history."""
    return _find_last_user_turn(turns)[1]


def hash_history(turns: list[Turn]) -> int:
    """Return a hash of the assistant's turns before the user prompt, or 0 if there are none."""
    texts = [str(content) for role, content in turns[: _find_last_user_turn(turns)[0]] if role == "assistant"]
    return crc32(ascii(texts).encode()) if texts else 0


def _find_last_user_turn(turns: list[Turn]) -> tuple[int, str]:
    for index in reversed(range(len(turns))):
        role, content = turns[index]
        if role == "user" and ((text := extract_content_text(content)).strip() or not _has_tool_result(content)):
            return index, text
    return 0, ""


def extract_content_text(content: Any) -> str:
    """Return the text parts of a message's `content`, without reasoning. An object that is not a part becomes JSON."""
    if isinstance(content, str):
        return content
    if isinstance(content, dict) and not content.keys() & {"text", "type"}:
        return json.dumps(content)
    parts = content if isinstance(content, list) else [content]
    return "\n".join([text for part in parts if isinstance(text := _get_part_text(part), str)])


def _get_part_text(part: Any) -> Any:
    if not isinstance(part, dict) or part.get("thought"):
        return part
    if part.get("type") == "text" and "text" not in part:  # OpenTelemetry GenAI
        return part.get("content")
    return None if part.get("type") == "reasoning" else part.get("text")


def _has_tool_result(content: Any) -> bool:
    if not isinstance(content, list):
        return False
    parts = (part for part in content if isinstance(part, dict))
    return any(name in (part.get("type"), *part) for part in parts for name in _TOOL_RESULT_TYPES)
