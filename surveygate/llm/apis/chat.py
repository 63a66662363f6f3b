"""OpenAI's Chat Completions API."""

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


class ChatApi(Api):
    """OpenAI's Chat Completions API, which Azure and compatible servers also serve."""

    def resolve_address(self, request: Request, endpoint: Endpoint) -> Address:
        return resolve_openai_address(request, endpoint, "/chat/completions")

    def list_limit_paths(self, request: Request) -> list[KeyPath]:
        paths: list[KeyPath] = [("max_completion_tokens",), ("max_tokens",)]
        return paths if request.provider == "openai" or "max_completion_tokens" in request.body else paths[::-1]

    def parse_response(self, body: Json, has_tools: bool) -> Response:
        choice = body["choices"][0]
        raw_reason = choice.get("finish_reason")
        # OpenRouter reports a malformed tool call as "error", and passes on the provider's own reason.
        finish_reason = normalize_finish_reason(f"{raw_reason}:{choice.get('native_finish_reason')}")
        message = choice.get("message") or {} if finish_reason else choice["message"]
        content, arguments = message.get("content") or message.get("refusal") or "", extract_tool_arguments(message)
        if (choice.get("error") and not finish_reason) or not (content or arguments or raw_reason):
            raise ValueError
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        reasoning = message.get("reasoning_content") or message.get("reasoning")
        finish_reason = "refused" if message.get("refusal") else finish_reason
        output = resolve_output(text, finish_reason, arguments, reasoning, has_tools)
        return Response(*output, str(body.get("model") or ""), self.parse_usage(body))

    def merge_events(self, events: Sequence[Json]) -> tuple[Json, bool]:
        choices = [choice for event in events for choice in event.get("choices") or [] if not choice.get("index")]
        deltas = [choice.get("delta") or {} for choice in choices]
        message: Json = {
            key: "".join(delta[key] for delta in deltas if isinstance(delta.get(key), str))
            for key in ("content", "refusal", "reasoning", "reasoning_content")
        }
        arguments: dict[object, str] = {}
        for call in (call for delta in deltas for call in delta.get("tool_calls") or []):
            fragment = (call.get("function") or {}).get("arguments") or ""
            arguments[call.get("index")] = arguments.get(call.get("index"), "") + fragment
        message["tool_calls"] = [{"arguments": text} for text in arguments.values()]
        choice = merge_fields(choices) | {"message": message}
        return merge_fields(events) | {"choices": [choice]}, "finish_reason" in choice

    def parse_usage(self, body: object) -> TokenCounts:
        get_usage = partial(get_count, body, "usage")
        input_tokens = get_usage("prompt_tokens")
        # Gemini and xAI bill thinking as output, but include it only in total_tokens.
        output_tokens = max(get_usage("completion_tokens"), get_usage("total_tokens") - input_tokens)
        cache_tokens = (get_usage("prompt_tokens_details", key) for key in ("cached_tokens", "cache_write_tokens"))
        return TokenCounts(input_tokens, output_tokens, *cache_tokens)


def extract_tool_arguments(message: Json) -> list[object]:
    calls = message.get("tool_calls") or filter(None, [message.get("function_call")])
    functions = (call.get("function") or call.get("custom") or call for call in calls)
    # LangChain's messages use "args".
    return [function.get("arguments") or function.get("input") or function.get("args") or "" for function in functions]
