"""Extract the reply from a record in one of `LOG_FORMATS`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from surveygate.datasets.log_formats import (
    RESPONSE_KEYS,
    deserialize_value,
    extract_content_text,
    extract_turns,
    is_interaction,
    parse_turn,
)
from surveygate.errors import NoVerdict
from surveygate.llm.apis import APIS
from surveygate.llm.apis.base import (
    PARSE_ERRORS,
    REJECTED_FINISH_REASON,
    extract_rejected_output,
    normalize_finish_reason,
    resolve_output,
)
from surveygate.llm.apis.chat import extract_tool_arguments
from surveygate.llm.apis.responses import UNFINISHED_STATUSES

WRAPPER_KEYS = (*RESPONSE_KEYS, "result", "answer", "text", "content", "message")
_MAX_DEPTH = 8


class FailedRequestError(Exception):
    """The record is of a request that got no reply, so it is not a sample of the model."""


class Reply(NamedTuple):
    content: Any
    finish_reason: str | None = None


def extract_record_reply(record: Mapping[str, Any], response: Any) -> Reply:
    """Return the reply in `response`, which `record` logged. Raises `FailedRequestError` if there is none."""
    try:
        return _extract_record_reply(record, response)
    except (*PARSE_ERRORS, NoVerdict):  # a malformed response counts as a failed request in a live run too
        raise FailedRequestError from None


def _extract_record_reply(record: Mapping[str, Any], response: Any) -> Reply:
    for error_body in (record.get("error"), response):
        if (output := extract_rejected_output(error_body)) is not None:
            return Reply(output, REJECTED_FINISH_REASON)
    if record.get("error") or any(str(record.get(key)).lower() in ("error", "failed") for key in ("status", "level")):
        raise FailedRequestError
    reply = _extract_reply(response)
    return Reply(reply.content, reply.finish_reason or _get_finish_reason(record))


def _extract_reply(response: Any) -> Reply:
    """Unwrap batch results, API bodies and tracing tools' wrappers until the model's own output remains."""
    for _ in range(_MAX_DEPTH):
        value = deserialize_value(response)
        was_serialized = value is not response
        if value is None:
            raise FailedRequestError
        if isinstance(value, list) and (extract_turns(value) or _is_content_block_list(value)):
            return _parse_output_items(value)
        if not isinstance(value, dict):
            break
        if reply := _parse_provider_body(value):
            return reply
        if "status_code" in value:
            response = value.get("body") if value["status_code"] == 200 else None
        elif value.get("type") in ("succeeded", "errored", "canceled", "expired"):
            response = value.get("message") if value["type"] == "succeeded" else None
        elif extract_turns(value.get("messages")):
            response = value["messages"]
        elif isinstance(value.get("generations"), list):
            generation = value["generations"][0]
            generation = generation[0] if isinstance(generation, list) else generation
            finish_reason = _get_finish_reason(generation.get("generation_info") or {})
            if not generation.get("text") and parse_turn(generation.get("message")):  # a tool call
                reply = _parse_output_items([generation["message"]])
                return Reply(reply.content, reply.finish_reason or finish_reason)
            return Reply(generation["text"], finish_reason)
        elif len(value) == 1 and next(iter(value)) in WRAPPER_KEYS:
            (wrapped_value,) = value.values()
            if was_serialized and not isinstance(wrapped_value, str):  # the model wrote this key; [survey] maps it
                break
            response = wrapped_value
        elif value.get("error") and value.keys() <= {"error", "type", "request_id"} and not was_serialized:
            raise FailedRequestError
        else:
            break
    return Reply(response)  # a string is not deserialized here, so that it is parsed like any live reply


def _parse_provider_body(body: dict[str, Any]) -> Reply | None:
    match body:
        case {"choices": [{"text": text} as choice, *_]} if choice.keys() & {"message", "finish_reason"}:
            return Reply(text, _get_finish_reason(choice))
        case {"choices": [{"message": _} | {"finish_reason": _}, *_]} | {"choices": [], "usage": _}:
            return _parse_api_body("chat", body)
        case {"content": list(), "stop_reason": _}:
            return _parse_api_body("messages", body)
        case {"output": _, "status": status} if status in UNFINISHED_STATUSES:
            raise FailedRequestError
        case {"output": list()} if body.keys() & {"object", "status", "usage"}:
            return _parse_api_body("responses", body)
        case {"candidates": [{"content": {"parts": _}} | {"finishReason": _}, *_]}:
            return _parse_api_body("gemini", body)
        case {"promptFeedback": {"blockReason": _}}:
            return _parse_api_body("gemini", body)
        case {"content": {"role": "model", "parts": list()} as message}:  # one candidate, as Google ADK logs it
            return _parse_output_items(
                [message | {"finish_reason": body.get("finish_reason", body.get("finishReason"))}]
            )
        case _ if is_interaction(body):
            return _parse_api_body("interactions", body)
    turn = parse_turn(body)
    return _parse_output_items([body]) if turn and turn.role == "assistant" else None


def _parse_api_body(api_name: str, body: dict[str, Any]) -> Reply:
    response = APIS[api_name].parse_response(body, has_tools=True)  # the request is unknown, so it may have had tools
    return Reply(response.text, response.finish_reason)


def _is_content_block_list(items: list[Any]) -> bool:
    blocks = [item for item in items if isinstance(item, dict)]
    if any(
        block.get("type") in ("reasoning", "function_call", "thinking", "tool_use", "output_text") for block in blocks
    ):
        return True
    # Questions of type "text" have the same keys as text blocks, but a reply has only one text block.
    return len(items) == len(blocks) == 1 and blocks[0].keys() == {"type", "text"} and blocks[0]["type"] == "text"


def _parse_output_items(items: list[Any]) -> Reply:
    """Parse a chat that ends with the reply, the output of the Responses API, or one message's content blocks."""
    turns = extract_turns(items)
    if turns and turns[-1].role != "assistant":
        raise FailedRequestError
    content = turns[-1].content if turns else items
    message = items[-1] if turns and isinstance(items[-1], dict) else {}
    parts = [part for part in (*(content if isinstance(content, list) else ()), message) if isinstance(part, dict)]
    if refusal := next((part["refusal"] for part in parts if part.get("refusal")), None):
        return Reply(refusal, "refused")
    message = message.get("kwargs", message)
    finish_reason = _get_finish_reason(message.get("response_metadata") or message)
    blocks = list({id(part): part for part in (*items, *parts) if isinstance(part, dict)}.values())
    calls = (block.get("function_call") or block.get("functionCall") or block for block in blocks)
    tool_arguments = extract_tool_arguments(message) or [
        call.get("arguments", call.get("input", call.get("args", "")))
        for call, block in zip(calls, blocks, strict=True)
        if call is not block or block.get("type") in ("function_call", "tool_use", "tool_call", "tool-call")
    ]
    has_reasoning = any(block.get("type") in ("reasoning", "thinking") for block in blocks)
    text = extract_content_text(content)
    return Reply(*resolve_output(text, finish_reason, tool_arguments, has_reasoning, has_tools=True))


def _get_finish_reason(metadata: Mapping[str, Any]) -> str | None:
    reasons = (metadata.get(key) for key in ("finish_reason", "finishReason", "stop_reason", "reason"))
    return normalize_finish_reason(next(filter(None, reasons), None))
