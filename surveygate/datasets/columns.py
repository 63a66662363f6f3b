"""Find the column or nested key that contains the user prompt in a record."""

import json
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple
from unicodedata import normalize

from surveygate.datasets.log_formats import (
    deserialize_value,
    extract_last_user_text,
    extract_turns,
    lowercase_keys,
    normalize_role,
    parse_log_record,
    parse_turn,
)
from surveygate.errors import InputError, suggest_name

MAX_PROMPT_CHARACTERS = 100_000
_EXACT_NAMES = ("prompt", "userprompt")
_AMBIGUOUS_NAMES = ("text", "message", "content")  # beside a chat, these contain a log line, a setting or the reply
_LIKELY_NAMES = (
    *("prompts", "userprompts", "prompttext", "usermessage", "input", "userinput", "query", "request"),
    *_AMBIGUOUS_NAMES,
)
_CONTAINER_NAMES = ("messages", "contents", "conversation", "conversations", "inputs", "body", "requestbody", "params")
_NON_REQUEST_NAME = re.compile("output|response|reply|completion|result|choices|history|example")
_JSON_OBJECT_START = re.compile(r"""[\[\s]*\{\s*(["'])[\w .-]+\1\s*:""")
_MAX_DEPTH = 8
# The columns of a log or a recording that describe the model call, and those whose name suggests that they do.
_CALL_COLUMN = re.compile(
    r"model(name|version|id)?|provider|servicetier|usage|latency\w*|stopped|(finish|stop)reason|\w*tokens|(total)?cost(usd)?"
)
_OUTCOME_WORD = re.compile(
    r"(^|_)(model|token|cost|price|latency|duration|elapsed|second|ms|time|timestamp|date|created|status|error|level"
    r"|retry|retries|attempt|cached?|call|fingerprint|reply|response|output|completion|result|outcome|verdict|score"
    r"|rating|rated|grade|label|quality|feedback|thumb|vote|liked|valid|invalid|success|failed|passed|flagged|fault"
    r"|edited|accepted|published|regenerated|truncated|refused|judge|eval|review|question|count|length|run|variant)"
    r"s?($|_)"
)


class Confidence(IntEnum):
    NONE = 0
    LIKELY = 1
    EXACT = 2


class ColumnMatch(NamedTuple):
    confidence: Confidence
    names: tuple[str, ...]


class _ColumnKey(str):
    """A normalized column name that keeps its word boundaries for reports."""

    display_name: str


@lru_cache(maxsize=4096)
def normalize_key(name: str) -> str:
    """Return `name` case-folded, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


@lru_cache(maxsize=4096, typed=True)
def create_column_key(name: str) -> str:
    """Return a string equal to `normalize_key(name)`, from which `get_display_name` recovers the words of `name`."""
    key = _ColumnKey(normalize_key(name))
    key.display_name = get_display_name(name)
    return key


def get_display_name(name: str) -> str:
    """Return use_case for "Use Case", for useCase, and for the `create_column_key` of either."""
    if isinstance(name, _ColumnKey):
        return name.display_name
    return "_".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


@lru_cache(maxsize=4096)
def is_call_column(name: str) -> bool:
    return bool(_CALL_COLUMN.fullmatch(normalize_key(name)))


def is_outcome_column(name: str) -> bool:
    """Return whether the column `name` of a log probably depends on the reply."""
    return is_call_column(name) or bool(_OUTCOME_WORD.search(get_display_name(name)))


def split_key_path(key_path: str) -> list[str]:
    """Return the keys and indices in a path such as request.messages[1].content."""
    return re.findall(r"[^.\[\]]+", key_path)


@lru_cache(maxsize=256)
def match_prompt_columns(names: tuple[str, ...], column: str | None) -> ColumnMatch:
    """Return the `names` that match the longest prefix of the path `column` or, without one, a usual prompt name."""
    tiers: list[tuple[Confidence, Sequence[str]]]
    if column:
        keys = split_key_path(column)
        tiers = [(Confidence.EXACT, [normalize_key("".join(keys[:length]))]) for length in range(len(keys), 0, -1)]
    else:
        tiers = [
            (Confidence.EXACT, _EXACT_NAMES),
            (Confidence.LIKELY, _LIKELY_NAMES),
            (Confidence.LIKELY, _CONTAINER_NAMES),
        ]
    for confidence, accepted_names in tiers:
        if matches := tuple(name for name in names if normalize_key(name) in accepted_names):
            return ColumnMatch(confidence, matches)
    return ColumnMatch(Confidence.NONE, ())


def create_column_error(
    names: Sequence[str], matches: Sequence[str], column: str | None, location: str, key_path: str = ""
) -> InputError:
    """Return the error for zero or several `matches` among `names`, which are the keys under `key_path`."""
    # In a file without a header, `names` are private prompts, so the message has only those that look like names.
    safe_names = [name for name in names[:100] if re.fullmatch(r"[\w.-]{1,24}( [\w.-]{1,12})?", name)]
    prefix = f"{key_path}." if key_path else ""
    if len(matches) > 1:
        message = f"both {prefix + matches[0]!r} and {prefix + matches[1]!r} could hold the prompt."
    else:
        name_list = ", ".join(prefix + name for name in safe_names[:12])
        message = f"no column named {prefix + (column or 'prompt')!r}{f' among {name_list}' if name_list else ''}."
        message += suggest_name(column or "prompt", safe_names)
    return InputError(f"{location}: {message} Name one column `prompt` in a header, or set prompt_column (--column).")


def extract_prompt(record: Any, column: str | None, location: str) -> tuple[str, dict[str, Any]]:
    """Return the prompt in `record`, or "" if it has none, and the other columns by normalized name."""
    record = deserialize_value(record)
    if not isinstance(record, dict):
        if column and isinstance(record, list) and column.startswith("["):
            record = _resolve_key_path(record, column, location)
        return _extract_prompt_text(record, location, ""), {}
    columns = {create_column_key(key): value for key, value in record.items()}
    if column:
        columns.pop(normalize_key(column), None)
        return _extract_prompt_text(_resolve_key_path(record, column, location), location, column), columns
    try:
        key = _select_prompt_key(record, location, "")
    except InputError:
        if (request := find_logged_request(record)) is None:
            raise
        return _extract_prompt_text(request, location, ""), columns
    del columns[normalize_key(key)]
    # A log with one message in each row has the other roles' messages too.
    if normalize_key(key) in _AMBIGUOUS_NAMES and normalize_role(columns.get("role")) not in ("user", None):
        return "", columns
    return _extract_prompt_text(record[key], location, key), columns


def normalize_prompt(text: str) -> str:
    """Normalize line endings, no-break spaces, combining accents and lone surrogates, which vary between editors."""
    text = text.replace("\r\n", "\n")
    if not text.isascii():
        text = normalize("NFC", text.replace("\xa0", " ").encode(errors="replace").decode())
    return text.strip()


def validate_prompt_length(text: str, location: str) -> None:
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"{location}: the prompt is over {MAX_PROMPT_CHARACTERS:,} characters. Remove or shorten it.")


def find_logged_request(record: dict[str, Any]) -> Any:
    """Return the request that one of `LOG_FORMATS` finds in a record with no usual prompt column, or None."""
    if match_prompt_columns(tuple(record), None).names:
        return None
    entry = parse_log_record(lowercase_keys(record))
    return entry.request if entry else None


def find_chat_keys(record: dict[str, Any], depth: int = 0) -> Iterator[str]:
    """Yield each key whose value is or contains a chat, except keys whose name indicates a reply or history."""
    for key, raw_value in record.items():
        if depth < _MAX_DEPTH and not _NON_REQUEST_NAME.search(normalize_key(key)):
            value = deserialize_value(raw_value)
            if extract_turns(value) or (isinstance(value, dict) and any(find_chat_keys(value, depth + 1))):
                yield key


def _extract_prompt_text(value: Any, location: str, key_path: str) -> str:
    for _ in range(_MAX_DEPTH):
        value = deserialize_value(value)
        if value is None or value in ([], {}):
            return ""
        if isinstance(value, str):
            _validate_leading_json(value, location)
            return value
        if turns := extract_turns(value) or extract_turns([value]):
            value = extract_last_user_text(turns)
        elif isinstance(value, dict):
            key = _select_prompt_key(value, location, key_path)
            value, key_path = value[key], f"{key_path}.{key}".lstrip(".")
        elif isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value):
            value = [{"role": "user", "content": value}]
        else:
            break
    raise InputError(f"{location}: the prompt must be text, not {type(value).__name__}. Set prompt_column (--column).")


def _validate_leading_json(text: str, location: str) -> None:
    """Raise if `text` starts with an invalid JSON object, as a truncated log does. A valid one may start a prompt."""
    if _JSON_OBJECT_START.match(text):
        try:
            json.JSONDecoder(strict=False).raw_decode(text.lstrip())
        except ValueError, RecursionError:
            raise InputError(f"{location}: the prompt is JSON that is invalid or cut off. Fix or remove it.") from None


def _is_prompt_reference(value: Any) -> bool:
    """Return whether `value` identifies a stored template, as `prompt` does in a request to the Responses API."""
    return isinstance(value, dict) and "id" in value and value.keys() <= {"id", "version", "variables"}


def _select_prompt_key(record: dict[str, Any], location: str, key_path: str) -> str:
    confidence, keys = match_prompt_columns(tuple(record), None)
    if keys == ("prompt",) and _is_prompt_reference(record["prompt"]) and record.get("input"):
        return "input"
    if len(keys) > 1:
        keys = tuple(
            key for key in keys if normalize_key(key) not in _AMBIGUOUS_NAMES or not isinstance(record[key], dict)
        )
    if len(keys) == 1 and normalize_key(keys[0]) not in _AMBIGUOUS_NAMES:
        return keys[0]
    if confidence < Confidence.EXACT:
        keys = tuple(find_chat_keys(record)) or keys
    if len(keys) == 1:
        return keys[0]
    if parse_turn(record) and "parts" in record:
        return "parts"
    if not keys and parse_turn(record.get("new_message")):  # a trace of Google ADK
        return "new_message"
    raise create_column_error(list(record), keys, None, location, key_path)


def _resolve_key_path(value: Any, column: str, location: str) -> Any:
    """Return the value at the path `column`. A key that contains a dot takes precedence over nested keys."""
    remaining_path, resolved_path = column, ""
    while keys := split_key_path(remaining_path):
        value = deserialize_value(value)
        if value is None or value == "":
            return None
        if isinstance(value, dict):
            is_literal_key = remaining_path in value
            matches = (remaining_path,) if is_literal_key else match_prompt_columns(tuple(value), remaining_path).names
            if len(matches) != 1:
                raise create_column_error(list(value), matches, remaining_path, location, resolved_path)
            name = normalize_key(matches[0])
            key_count = next(count for count in range(len(keys), 0, -1) if normalize_key("".join(keys[:count])) == name)
            value = value[matches[0]]
        elif isinstance(value, list) and keys[0] in map(str, range(-len(value), len(value))):
            value, key_count = value[int(keys[0])], 1
        else:
            raise InputError(f"{location}: there is nothing at {column!r}. Check prompt_column (--column).")
        remaining_path = ".".join(keys[key_count:])
        resolved_path = ".".join([resolved_path, *keys[:key_count]]).lstrip(".")
    return value
