"""Gemini's generateContent API."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from urllib.parse import quote

from surveygate.errors import NoVerdict
from surveygate.llm.apis.base import (
    VERSION_SUFFIX_PATTERN,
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

_GEMINI_CONFIG_KEYS = ("generationConfig", "generation_config")
_GEMINI_LIMIT_KEYS = ("maxOutputTokens", "max_output_tokens")
_GEMINI_THINKING_KEYS = (("thinkingConfig", "thinking_config"), ("thinkingBudget", "thinking_budget"))
_GEMINI_FAILURE_REASONS = ("OTHER", "MISSING_THOUGHT_SIGNATURE")


class GeminiApi(Api):
    """Gemini's generateContent API, which accepts each key in camel case or snake case."""

    has_batches = False

    def resolve_address(self, request: Request, endpoint: Endpoint) -> Address:
        model = (request.route.model or request.body["model"]).removeprefix("models/")
        path = f"/{request.route.version or 'v1beta'}/models/{quote(model, safe='@')}:generateContent"
        return resolve_gemini_address(request, endpoint, path)

    def list_limit_paths(self, request: Request) -> list[KeyPath]:
        config_key = next((key for key in _GEMINI_CONFIG_KEYS if key in request.body), _GEMINI_CONFIG_KEYS[0])
        return [(config_key, key) for key in _GEMINI_LIMIT_KEYS]

    def get_thinking_budget(self, body: Json) -> int:
        return max(get_count(body, *path) for path in product(_GEMINI_CONFIG_KEYS, *_GEMINI_THINKING_KEYS))

    def parse_response(self, body: Json, has_tools: bool) -> Response:
        model_version, tokens = str(body.get("modelVersion") or ""), self.parse_usage(body)
        if (body.get("promptFeedback") or {}).get("blockReason"):
            return Response("", "filtered", model_version, tokens)
        candidate = body["candidates"][0]
        parts, raw_reason = (candidate.get("content") or {}).get("parts") or [], candidate.get("finishReason")
        if raw_reason == "PUP_LIMITED_DISABLED":
            raise NoVerdict(
                f"Google has limited or disabled the account under its Prohibited Use Policy ({raw_reason})."
            )
        if raw_reason in _GEMINI_FAILURE_REASONS or not (parts or raw_reason):
            raise ValueError
        text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
        arguments = [part["functionCall"].get("args", {}) for part in parts if part.get("functionCall")]
        has_reasoning = get_count(body, "usageMetadata", "thoughtsTokenCount") or any(
            part.get("thought") for part in parts
        )
        output = resolve_output(text, normalize_finish_reason(raw_reason), arguments, has_reasoning, has_tools)
        return Response(*output, model_version, tokens)

    def merge_events(self, events: Sequence[Json]) -> tuple[Json, bool]:
        candidates = [item for event in events for item in event.get("candidates") or [] if not item.get("index")]
        parts = [part for candidate in candidates for part in (candidate.get("content") or {}).get("parts") or []]
        body, candidate = merge_fields(events), merge_fields(candidates) | {"content": {"parts": parts}}
        is_complete = "finishReason" in candidate or "blockReason" in body.get("promptFeedback", {})
        return body | {"candidates": [candidate]}, is_complete

    def parse_usage(self, body: object) -> TokenCounts:
        get_usage = partial(get_count, body, "usageMetadata")
        output_tokens = get_usage("candidatesTokenCount") + get_usage("thoughtsTokenCount")
        return TokenCounts(get_usage("promptTokenCount"), output_tokens, get_usage("cachedContentTokenCount"))


def resolve_gemini_address(request: Request, endpoint: Endpoint, path: str) -> Address:
    """Return the address of `path`, which starts with the API version."""
    origin, root, query = split_base_url(endpoint.base_url)
    key_header = request.route.key_header or "x-goog-api-key"
    return Address(origin + VERSION_SUFFIX_PATTERN.sub("", root), path, key_header, tuple(query.items()))
