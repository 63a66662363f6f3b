"""The URLs and JSON formats of the model APIs. This code opens no connection."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from surveygate.llm.apis.tool_calls import merge_tool_calls
from surveygate.llm.endpoints import PROVIDERS, Endpoint
from surveygate.llm.request import Json, Request, Response, TokenCounts

type KeyPath = tuple[str, ...]  # the keys that lead to a value in a body

PARSE_ERRORS = (LookupError, TypeError, AttributeError, ValueError)
REJECTED_FINISH_REASON = "rejected by the provider"  # the provider validated the model's output, and it failed
# Compatible servers invent names, so these are patterns. The first that matches the whole name applies.
_FINISH_REASON_PATTERNS = {
    "cut off": r"(model_)?length|max_\w*tokens|\w*context_window_exceeded|schema_enforcement_failed|continuation",
    "filtered": r"content_filter(ed)?|(image_)?(safety|recitation|prohibited_content)|language|blocklist|spii"
    r"|escalation|model_armor|sensitive|guardrail_intervened",
    "refused": r"refusal",
    "a tool call": r"malformed_function_call|unexpected_tool_call|too_many_tool_calls",
    REJECTED_FINISH_REASON: r"malformed_response",
}
_PROVIDER_FAILURE_PATTERN = re.compile(
    r"\w*(error|fail|abort|cancel|interrupt|timeout|insufficient|overload|unavailable|pause|pup_limited)\w*"
)
_REJECTED_OUTPUT_CODES = ("json_validate_failed", "tool_use_failed", "output_parse_failed")
VERSION_SUFFIX_PATTERN = re.compile(r"/v\d[a-z\d]*(/openai)?$")
# Azure's portal shows the full URL of a deployment, in any of its APIs.
AZURE_SUFFIX_PATTERN = re.compile(
    r"(/(openai|anthropic|models)(/v1)?(/deployments/.*|/chat/completions|/responses|/messages)?|/api/projects/[^/]+)$"
)


@dataclass(frozen=True)
class Address:
    """The URL of a request, and the headers that its route adds."""

    base_url: str  # also the root of the batch API
    path: str
    key_header: str
    query: tuple[tuple[str, str], ...] = ()
    headers: tuple[tuple[str, str], ...] = ()
    deployment: str = ""


class Api(ABC):
    sdk_name: Literal["openai", "anthropic"] = "openai"  # the SDK that sends its requests and batches
    has_batches = True
    has_output = True  # it generates tokens
    limits_output_rate = False  # output tokens count against a rate limit while they are generated

    @abstractmethod
    def resolve_address(self, request: Request, endpoint: Endpoint) -> Address: ...

    @abstractmethod
    def list_limit_paths(self, request: Request) -> list[KeyPath]:
        """Return the fields that can hold the output token limit, in order of preference."""

    @abstractmethod
    def parse_response(self, body: Json, has_tools: bool) -> Response:
        """Parse a response body, or raise one of `PARSE_ERRORS`. `has_tools` is whether the request offered any."""

    @abstractmethod
    def parse_usage(self, body: object) -> TokenCounts:
        """Return the token counts in `body`, which may be any value, such as a failed response. Missing ones are 0."""

    def merge_events(self, events: Sequence[Json]) -> tuple[Json, bool]:
        """Return a body with the output and usage in the `events` of a stream, and whether the stream is complete."""
        raise ValueError("this API has no streams")

    def get_thinking_budget(self, body: Json) -> int:
        return max(get_count(body, "thinking", "budget_tokens"), get_count(body, "reasoning", "max_tokens"))


def split_base_url(base_url: str) -> tuple[str, str, dict[str, str]]:
    """Return the origin, the path without a trailing slash, and the query parameters."""
    url = urlsplit(base_url)
    return f"{url.scheme}://{url.netloc}", url.path.rstrip("/"), dict(parse_qsl(url.query))


def resolve_openai_address(request: Request, endpoint: Endpoint, path: str) -> Address:
    """Return the address at which `endpoint` serves `path` of OpenAI's API."""
    origin, root, query = split_base_url(endpoint.base_url)
    route, is_azure, deployment = request.route, endpoint.name == "azure", ""
    if route.version:
        query["api-version"] = route.version
    root = root.removesuffix(path)  # Azure's portal shows the full URL
    if is_azure and (route.model or route.version[:1].isdigit()):
        root, deployment = AZURE_SUFFIX_PATTERN.sub("", root) + "/openai", route.model
    elif is_azure and not endpoint.is_custom:
        root = AZURE_SUFFIX_PATTERN.sub("", root) + "/openai/v1"
        if query.get("api-version", "")[:1].isdigit():  # the v1 path rejects a dated version
            del query["api-version"]
    elif not endpoint.is_custom and (openai_path := PROVIDERS[endpoint.name].openai_path):
        root = VERSION_SUFFIX_PATTERN.sub("", root) + openai_path
    uses_azure_header = (is_azure and not endpoint.is_custom) or "api-version" in query
    return Address(
        origin + root,
        f"/deployments/{deployment}{path}" if deployment else path,
        route.key_header or ("api-key" if uses_azure_header else "authorization"),
        tuple(query.items()),
        deployment=deployment,
    )


def normalize_finish_reason(raw_reason: object) -> str | None:
    """Return the `Response.finish_reason` for any API's `raw_reason`, or None if the model finished its reply.

    Raise `ValueError` if the provider failed. Any text is then incomplete through no fault of the model.
    """
    # Gemini's Chat Completions API reports "content_filter: RECITATION".
    names = [name.strip().replace("-", "_") for name in str(raw_reason or "").lower().split(":")]
    for finish_reason, pattern in _FINISH_REASON_PATTERNS.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return finish_reason
    if any(map(_PROVIDER_FAILURE_PATTERN.fullmatch, names)):
        raise ValueError(f"the provider ended the generation with {raw_reason}")
    return None


def resolve_output(
    text: str, finish_reason: str | None, tool_arguments: Sequence[Any], reasoning: object, has_tools: bool
) -> tuple[str, str | None]:
    """Return the text and the finish reason of a response. If `tools` were offered, the calls are the text."""
    if tool_arguments and has_tools:
        document = merge_tool_calls(tool_arguments) if len(tool_arguments) > 1 else tool_arguments[0]
        return _serialize_output(document), finish_reason
    if finish_reason or text.strip():
        return text, finish_reason
    return text, "a tool call" if tool_arguments else "only reasoning" if reasoning else None


def extract_rejected_output(error_body: object) -> str | None:
    """Return the model's invalid output that the body of an HTTP 400 carries, or None for any other error.

    Groq and Cerebras validate JSON and tool calls, and return the output in `failed_generation`. A result other than
    None, even "", becomes `Response(output, REJECTED_FINISH_REASON)`: an invalid reply, which is billed and cached
    and not retried. It is invalid even if it parses, because the application would have received the error.
    """
    if isinstance(error_body, str):  # OpenRouter passes on the provider's error as text in `metadata.raw`
        with suppress(ValueError, RecursionError):
            return extract_rejected_output(json.loads(error_body))
    if not isinstance(error_body, dict):
        return None
    output = error_body.get("failed_generation")
    if output is not None or error_body.get("code") in _REJECTED_OUTPUT_CODES:
        return _serialize_output("" if output is None else output)
    outputs = (extract_rejected_output(error_body.get(key)) for key in ("body", "error", "metadata", "raw"))
    return next((output for output in outputs if output is not None), None)


def _serialize_output(output: object) -> str:
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)


def merge_fields(objects: Iterable[Json]) -> Json:
    """Return the last non-empty value of each key in `objects`."""
    return {key: value for fields in objects for key, value in fields.items() if value}


def get_count(value: Any, *key_path: str) -> int:
    """Return the non-negative integer at `key_path`, or 0."""
    for key in key_path:
        value = value.get(key) if isinstance(value, dict) else None
    return max(value, 0) if isinstance(value, int) else 0
