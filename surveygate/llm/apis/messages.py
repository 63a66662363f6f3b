"""Anthropic's Messages API."""

from collections.abc import Sequence
from functools import partial

from surveygate.llm.apis.base import (
    AZURE_SUFFIX_PATTERN,
    Address,
    Api,
    KeyPath,
    get_count,
    merge_fields,
    normalize_finish_reason,
    resolve_output,
    split_base_url,
)
from surveygate.llm.endpoints import Endpoint
from surveygate.llm.request import Json, Request, Response, TokenCounts

_SAMPLING_PARAMETERS = {"temperature", "top_p", "top_k"}
_VERSION_WITH_SAMPLING = "2023-06-01"  # the SDK's default version rejects the sampling parameters


class MessagesApi(Api):
    """Anthropic's Messages API."""

    sdk_name = "anthropic"
    limits_output_rate = True

    def resolve_address(self, request: Request, endpoint: Endpoint) -> Address:
        origin, root, query = split_base_url(endpoint.base_url)
        version = request.route.version or (
            _VERSION_WITH_SAMPLING if _SAMPLING_PARAMETERS & request.body.keys() else ""
        )
        headers = {"anthropic-version": version, "anthropic-beta": request.route.beta}
        is_foundry = endpoint.name == "azure" and not endpoint.is_custom
        if is_foundry:
            root, query = AZURE_SUFFIX_PATTERN.sub("", root) + "/anthropic", {}
        return Address(
            origin + root.removesuffix("/v1"),
            "/v1/messages",
            request.route.key_header or ("x-api-key" if is_foundry else "authorization"),
            tuple(query.items()),
            tuple((name, value) for name, value in headers.items() if value),
        )

    def list_limit_paths(self, request: Request) -> list[KeyPath]:
        return [("max_tokens",)]

    def parse_response(self, body: Json, has_tools: bool) -> Response:
        blocks, raw_reason = body["content"], body.get("stop_reason")
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        arguments = [block.get("input", "") for block in blocks if block["type"] == "tool_use"]
        if not (text or arguments or raw_reason):
            raise ValueError
        has_reasoning = any(block["type"] in ("thinking", "redacted_thinking") for block in blocks)
        output = resolve_output(text, normalize_finish_reason(raw_reason), arguments, has_reasoning, has_tools)
        return Response(*output, str(body.get("model") or ""), self.parse_usage(body))

    def merge_events(self, events: Sequence[Json]) -> tuple[Json, bool]:
        parts = [event.get("message") or event for event in events]
        blocks: dict[int, Json] = {}
        for event in events:
            if "content_block" in event:
                blocks[event["index"]] = {"text": ""} | event["content_block"] | {"input": ""}
            elif event.get("type") == "content_block_delta":
                blocks[event["index"]]["text"] += event["delta"].get("text", "")
                blocks[event["index"]]["input"] += event["delta"].get("partial_json", "")
        body = merge_fields([*parts, *(event["delta"] for event in events if event.get("type") == "message_delta")])
        body |= {"content": list(blocks.values()), "usage": merge_fields(part.get("usage") or {} for part in parts)}
        return body, any(event.get("type") == "message_stop" for event in events)

    def parse_usage(self, body: object) -> TokenCounts:
        get_usage = partial(get_count, body, "usage")
        cache_tokens = get_usage("cache_read_input_tokens"), get_usage("cache_creation_input_tokens")
        return TokenCounts(get_usage("input_tokens") + sum(cache_tokens), get_usage("output_tokens"), *cache_tokens)
