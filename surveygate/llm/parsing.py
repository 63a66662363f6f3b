"""Parse the body of an HTTP 200, which is one JSON value or a stream of events."""

import json
import re
from typing import Any

from surveygate.llm.apis import APIS
from surveygate.llm.apis.base import PARSE_ERRORS
from surveygate.llm.errors import NoResponseError, ProviderError
from surveygate.llm.request import Json, Request, Response

ANTHROPIC_ERROR_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "not_found_error": 404,
}
_EVENT_PATTERN = re.compile(rb"(?s).*?(?:\r?\n\r?\n|\Z)")
_DATA_PATTERN = re.compile(rb"(?m)^data: ?(.*?)\r?$")
_OUTPUT_KEYS = ("choices", "output", "content", "candidates", "steps")


def parse_response(request: Request, body: Any) -> Response:
    """Parse the body of an HTTP 200, or raise `ProviderError` if it holds no response."""
    try:
        return APIS[request.api].parse_response(body, bool(request.body.get("tools") or request.body.get("functions")))
    except PARSE_ERRORS:
        error = body.get("error") if isinstance(body, dict) else None
        code = error.get("code") if isinstance(error, dict) else None
        status = code if isinstance(code, int) else None
        raise ProviderError(status, error or "the answer held no reply", response_body=body) from None


def parse_raw_body(request: Request, content: bytes, connection_error: str = "") -> Response:
    """Parse a streamed or plain body. `connection_error` is set if the connection broke while `content` was read."""
    try:
        body = json.loads(content)
    except ValueError, RecursionError:
        body = [data for event in split_events(content) if (data := parse_event(event))]
        if not body:
            raise NoResponseError(connection_error or "the answer was not JSON") from None
    if isinstance(body, list):  # without alt=sse, Gemini streams a JSON array
        body = _merge_stream(request, body, content.rstrip().endswith(b"[DONE]"), connection_error)
    if isinstance(body, dict) and body.get("stop_reason") == "pause_turn":  # the application continues the turn
        body |= {"stop_reason": "end_turn"}
    return parse_response(request, body)


def split_events(content: bytes) -> list[bytes]:
    """Return the server-sent events in `content`, each with its terminator."""
    return _EVENT_PATTERN.findall(content)


def parse_event(event: bytes) -> Json | None:
    """Return the data of a server-sent event, or None if it is no JSON object."""
    try:
        data = json.loads(b"\n".join(_DATA_PATTERN.findall(event)))
    except ValueError, RecursionError:
        return None
    return data if isinstance(data, dict) else None


def _merge_stream(request: Request, events: list[Json], has_terminator: bool, connection_error: str) -> Json:
    try:
        body, is_complete = APIS[request.api].merge_events(events)
        details = next(filter(None, map(_extract_event_error, events)), None)
    except PARSE_ERRORS:
        raise NoResponseError("the stream was malformed") from None
    if details:
        code = details.get("code")
        status = code if isinstance(code, int) else ANTHROPIC_ERROR_STATUSES.get(str(details.get("type")))
        error = ProviderError(status, details)
    elif connection_error or not (is_complete or (has_terminator and request.api == "chat")):
        error = NoResponseError(connection_error or "the stream ended early")
    else:
        return body
    error.response_body = body
    if len(events) > bool(details):
        error.partial_output = json.dumps([body.get(key) for key in _OUTPUT_KEYS if key in body], ensure_ascii=False)
    raise error


def _extract_event_error(event: Json) -> Json | None:
    error = event.get("error") or (event.get("response") or {}).get("error")
    if error and not isinstance(error, dict):
        return {"message": error}
    return error or (event if event.get("type") == "error" else None)
