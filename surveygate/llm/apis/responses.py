"""OpenAI's Responses API."""

from collections.abc import Sequence
from functools import partial

from surveygate.llm.apis.base import (
    Address,
    Api,
    KeyPath,
    get_count,
    merge_fields,
    normalize_finish_reason,
    resolve_openai_address,
    resolve_output,
)
from surveygate.llm.endpoints import Endpoint
from surveygate.llm.request import Json, Request, Response, TokenCounts

UNFINISHED_STATUSES = ("failed", "cancelled", "queued", "in_progress")
_FINAL_EVENT_TYPES = ("response.completed", "response.incomplete", "response.done")
_ARGUMENT_KEYS = {"function_call": "arguments", "custom_tool_call": "input"}


class ResponsesApi(Api):
    """OpenAI's Responses API."""

    def resolve_address(self, request: Request, endpoint: Endpoint) -> Address:
        return resolve_openai_address(request, endpoint, "/responses")

    def list_limit_paths(self, request: Request) -> list[KeyPath]:
        return [("max_output_tokens",)]

    def parse_response(self, body: Json, has_tools: bool) -> Response:
        items, status = body["output"], body.get("status")
        if status in UNFINISHED_STATUSES or body.get("error") or not (items or status):
            raise ValueError
        messages = [item for item in items if item.get("type", "message") == "message"]
        final_messages = [message for message in messages if message.get("phase") != "commentary"]
        parts = [part for message in final_messages or messages for part in _list_content_parts(message["content"])]
        refusal = "".join(part.get("refusal") or "" for part in parts)
        finish_reason = "refused" if refusal else None
        if raw_reason := (body.get("incomplete_details") or {}).get("reason") or status == "incomplete":
            finish_reason = normalize_finish_reason(raw_reason) or "cut off"
        arguments = [item[_ARGUMENT_KEYS[item["type"]]] for item in items if item.get("type") in _ARGUMENT_KEYS]
        has_reasoning = any(item.get("type") == "reasoning" for item in items)
        text = refusal or "".join(part.get("text", "") for part in parts)
        output = resolve_output(text, finish_reason, arguments, has_reasoning, has_tools)
        return Response(*output, str(body.get("model") or ""), self.parse_usage(body))

    def merge_events(self, events: Sequence[Json]) -> tuple[Json, bool]:
        body = merge_fields([event["response"] for event in events if "response" in event][-1:])
        text = "".join(event["delta"] for event in events if isinstance(event.get("delta"), str))
        is_complete = any(event.get("type") in _FINAL_EVENT_TYPES for event in events)
        return {"output": [{"content": text}]} | body, is_complete

    def parse_usage(self, body: object) -> TokenCounts:
        get_usage = partial(get_count, body, "usage")
        cache_tokens = (get_usage("input_tokens_details", key) for key in ("cached_tokens", "cache_write_tokens"))
        return TokenCounts(get_usage("input_tokens"), get_usage("output_tokens"), *cache_tokens)


def _list_content_parts(content: str | list[Json]) -> list[Json]:
    return [{"text": content}] if isinstance(content, str) else content
