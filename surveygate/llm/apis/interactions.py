"""Gemini's Interactions API."""

from collections.abc import Sequence
from functools import partial

from surveygate.llm.apis.base import (
    Address,
    Api,
    KeyPath,
    get_count,
    merge_fields,
    normalize_finish_reason,
    resolve_output,
)
from surveygate.llm.apis.gemini import resolve_gemini_address
from surveygate.llm.endpoints import Endpoint
from surveygate.llm.request import Json, Request, Response, TokenCounts

_COMPLETE_STATUSES = ("completed", "requires_action")
_TRUNCATED_STATUSES = ("incomplete", "requires_continuation", "budget_exceeded")


class InteractionsApi(Api):
    """Gemini's Interactions API, for models. Agents run tools at the provider, so a request file cannot name one."""

    has_batches = False

    def resolve_address(self, request: Request, endpoint: Endpoint) -> Address:
        return resolve_gemini_address(request, endpoint, f"/{request.route.version or 'v1'}/interactions")

    def list_limit_paths(self, request: Request) -> list[KeyPath]:
        return [("generation_config", "max_output_tokens")]

    def parse_response(self, body: Json, has_tools: bool) -> Response:
        status, steps = body["status"], body.get("steps") or []
        finish_reason = "cut off" if status in _TRUNCATED_STATUSES else None
        if status not in _COMPLETE_STATUSES:  # an error's code may be a URI that ends with a reason such as "safety"
            codes = (str(error.get("code")).rpartition("/")[2] for error in body.get("errors") or [])
            finish_reason = normalize_finish_reason(":".join(codes)) or finish_reason
        if not finish_reason and (status not in _COMPLETE_STATUSES or any(step.get("error") for step in steps)):
            raise ValueError
        start = max((index + 1 for index, step in enumerate(steps) if step["type"] == "user_input"), default=0)
        steps = steps[start:]  # a stored interaction begins with its input
        parts = [part for step in steps if step["type"] == "model_output" for part in step.get("content") or []]
        text = "".join(part.get("text") or "" for part in parts)
        arguments = [step.get("arguments", {}) for step in steps if step["type"] == "function_call"]
        has_reasoning = any(step["type"] == "thought" for step in steps)
        output = resolve_output(text, finish_reason, arguments, has_reasoning, has_tools)
        return Response(*output, str(body.get("model") or ""), self.parse_usage(body))

    def merge_events(self, events: Sequence[Json]) -> tuple[Json, bool]:
        deltas = [event.get("delta") or {} for event in events]
        steps = [{"type": "model_output", "content": [delta for delta in deltas if delta.get("type") == "text"]}]
        is_complete = any(str(event.get("event_type")).startswith("interaction.complete") for event in events)
        return {"steps": steps} | merge_fields(event.get("interaction") or {} for event in events), is_complete

    def parse_usage(self, body: object) -> TokenCounts:
        get_usage = partial(get_count, body, "usage")
        output_tokens = get_usage("total_output_tokens") + get_usage("total_thought_tokens")
        return TokenCounts(get_usage("total_input_tokens"), output_tokens, get_usage("total_cached_tokens"))
