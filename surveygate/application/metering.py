"""Answer the model calls of one process from the `Transport`, so that they are cached, paced, priced and budgeted."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from surveygate.application.http import HttpRequest, HttpResponse
from surveygate.application.recognition import recognize_model_call
from surveygate.application.routing import Destination, Router, prepare_environment
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import GenerationError, MissingKeyError, NoVerdict
from surveygate.llm.concurrency import wait_for_propagation
from surveygate.llm.errors import NoResponseError
from surveygate.llm.forwarding import Forwarder, create_status_error
from surveygate.llm.prices import get_output_limit
from surveygate.llm.request import (
    Forwarding,
    Json,
    RawResponse,
    Request,
    RequestFailedError,
    RequestGroup,
    Response,
    Transport,
)

__all__ = ["ModelCallMeter", "prepare_environment"]

MAX_MODEL_CALLS = 200  # for one survey; it includes failed, cached and unmetered calls
MAX_AUXILIARY_CALLS = 2000  # embeddings, which may index documents one by one, and GET requests, which may poll
_VOLATILE_FIELDS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "session_id", "trace")
_GEMINI_CALL_KEYS = ("functionCall", "functionResponse", "function_call", "function_response")
_SIGNIFICANT_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta", "api-revision")
_ORDERED_KEYS = ("properties", "args", "response", "input")  # the model sees the order of the keys in these objects
_STORED_STATE_PATTERN = re.compile(r'"(previous_response_id|previous_interaction_id|conversation)": "|"item_reference"')
_NOT_FOUND_PATTERN = re.compile(rb"not.found", re.IGNORECASE)
_PROVIDER_TOOL_PATTERN = re.compile(
    r"web_(search|fetch)|file_?search|code_?(interpreter|execution)|image_generation|google_?(search|maps)"
    r"|url_?context|mcp",
    re.IGNORECASE,
)
_PROVIDER_TOOL_INPUT_TOKENS = 32_768  # reserved for search results; the provider sets no bound
_STEP_PREFIX_LENGTH = 100
_RESOURCE_ID_PATTERN = re.compile(r"(?<=/)(?!v\d[a-z\d]{0,6}(/|$))[^/:]*\d[^/:]*")


@dataclass
class _Call:
    """One distinct call. The application's retries of it are further attempts."""

    occurrence_index: int
    step_index: int
    pending_count: int = 0
    response: Response | None = None  # set once it is delivered


class ModelCallMeter:
    """The `ProxyHandler` of one process."""

    def __init__(
        self,
        transport: Transport,
        group: RequestGroup,
        prompt: UserPrompt,
        replicate_index: int,
        router: Router,
    ) -> None:
        self._transport, self._group, self._prompt, self._replicate_index = transport, group, prompt, replicate_index
        self._router = router
        self._calls: list[_Call] = []
        self._calls_by_digest: dict[str, list[_Call]] = defaultdict(list)
        self._request_counts = Counter[bool]()
        self.failure: RequestFailedError | None = None  # of the last call that finally failed
        self.model_error: GenerationError | None = None  # to raise if the process fails: a model is unknown or retired
        self.unmetered_endpoints: set[str] = set()

    @property
    def intercepted_hosts(self) -> frozenset[str]:
        return self._router.intercepted_hosts

    @property
    def responses(self) -> list[Response]:
        """One for each distinct call that the application received, in order of request."""
        return [call.response for call in self._calls if call.response]

    @property
    def has_unrecovered_failure(self) -> bool:
        """Whether a call failed, and the last call that the application made got no response."""
        return bool(self.failure and not self._calls[-1].response)

    async def handle_request(self, request: HttpRequest) -> HttpResponse:
        model_request = recognize_model_call(request)
        self._count_request(request.method == "GET" or bool(model_request and model_request.api == "embeddings"))
        destination = self._router.resolve_destination(request, model_request.provider if model_request else "openai")
        if model_request:
            raw = await self._send_model_call(request, model_request, destination)
        else:
            raw = await self._forward_unmetered(request, destination)
        return HttpResponse(raw.status, raw.headers, raw.body)

    def _count_request(self, is_auxiliary: bool) -> None:
        """Stop a loop that the budget cannot, because its calls are free, cached or unmetered."""
        self._request_counts[is_auxiliary] += 1
        if self._request_counts[is_auxiliary] > (limit := MAX_AUXILIARY_CALLS if is_auxiliary else MAX_MODEL_CALLS):
            kind = "embedding or GET requests" if is_auxiliary else "model calls"
            raise NoVerdict(
                f"The application made more than {limit} {kind} for one survey on {self._group.name or 'one side'}, "
                "and was stopped. Give its loop a step limit."
            )

    async def _send_model_call(self, source: HttpRequest, request: Request, destination: Destination) -> RawResponse:
        body = _remove_volatile_parts(request.body)
        digest = self._compute_digest(source, body, destination)
        if any(call.pending_count for call in self._calls_by_digest[digest]):
            await wait_for_propagation()  # a retry can overtake the cancellation of the attempt that it replaces
        call = self._select_call(digest, is_retry=source.headers.get("x-stainless-retry-count", "0") != "0")
        uses_stored_state, tools = bool(_STORED_STATE_PATTERN.search(json.dumps(body))), _list_provider_tools(body)
        self.unmetered_endpoints.update(f"{source.host}: fees of the tool {name}" for name in tools)
        stored_tokens = sum(r.tokens.input_tokens + r.tokens.output_tokens for r in self.responses)
        forwarding = Forwarding(
            (digest, call.occurrence_index),
            destination.endpoint,
            destination.url,
            destination.headers,
            destination.secrets,
            {key: value for key, value in request.body.items() if body.get(key) != value},
            uses_stored_state * stored_tokens + bool(tools) * _PROVIDER_TOOL_INPUT_TOKENS,
        )
        request = replace(
            request,
            provider=destination.endpoint.name,
            body=body,
            replicate=(self._replicate_index, self._prompt.occurrence_index),
            group=self._create_step_group(request, call.step_index),
            forwarding=forwarding,
        )
        call.pending_count += 1
        try:
            call.response = await self._transport.send_request(request)
        except RequestFailedError as error:
            return self._record_failure(request, error, uses_stored_state)
        finally:
            call.pending_count -= 1
        assert call.response.raw, "the response to a request with `forwarding` has `raw`"
        return call.response.raw

    def _compute_digest(self, source: HttpRequest, body: Json, destination: Destination) -> str:
        query = sorted(item for item in source.query.items() if item[1] not in source.credentials)
        headers = [source.headers.get(name) for name in _SIGNIFICANT_HEADERS]
        parts = [destination.endpoint.base_url, query, headers, _sort_keys(body), self._prompt.text]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def _select_call(self, digest: str, is_retry: bool) -> _Call:
        """Return an equal call whose response was never delivered, or else a new occurrence.

        An SDK that marks its retries may have timed out before the proxy noticed, or while the response was written.
        """
        calls = self._calls_by_digest[digest]
        if call := next((call for call in calls if not call.response and not call.pending_count), None):
            return call
        if not (is_retry and calls):
            calls.append(_Call(len(calls), len(self._calls)))
            self._calls.append(calls[-1])
        return calls[-1]

    def _create_step_group(self, request: Request, step_index: int) -> RequestGroup:
        """Return the group of the same step in other surveys, so that a fast step does not set a slow one's timeout.

        A branch can put different steps at one index, so the start of the instructions counts too. There is no
        warm-up, because its delay would count against the application's own timeout.
        """
        keys = ("system", "instructions", "systemInstruction", "system_instruction", "messages", "contents", "input")
        instructions = json.dumps(next(filter(None, map(request.body.get, keys)), ""))
        prefix = instructions.partition(json.dumps(self._prompt.text.strip())[1:-1] or '"')[0][:_STEP_PREFIX_LENGTH]
        step = [step_index, request.api, sorted(request.body), get_output_limit(request), prefix]
        step_id = hashlib.sha256(json.dumps(step).encode()).hexdigest()[:16]
        return replace(self._group, template_id=f"{self._group.template_id}/{step_id}", has_long_shared_prefix=False)

    def _record_failure(self, request: Request, failure: RequestFailedError, uses_stored_state: bool) -> RawResponse:
        raw = failure.raw or _create_gateway_error(failure.reason)
        if 300 <= raw.status < 400:  # the application may follow the redirect, with its dummy key
            return raw
        self.failure = failure
        is_state_missing = uses_stored_state and raw.status in (400, 404) and _NOT_FOUND_PATTERN.search(raw.body)
        if is_state_missing and any(response.is_cached for response in self.responses):
            raise NoVerdict(
                f"The application continued a cached response that {request.provider} no longer stores "
                f"({failure.reason}). Run once with --fresh, or have the application send the whole conversation."
            )
        if not is_state_missing and create_status_error(raw).is_unknown_model:
            message = f"The model {request.model} is unknown or retired ({failure.reason}). "
            self.model_error = GenerationError(f"{message}Check its name, and the base URL.", self._group.name)
        return raw

    async def _forward_unmetered(self, request: HttpRequest, destination: Destination) -> RawResponse:
        path = _RESOURCE_ID_PATTERN.sub("*", urlsplit(request.target).path)
        self.unmetered_endpoints.add(name := f"{request.method} {request.host}{path}")
        if not destination.endpoint.key:
            message = f"{destination.endpoint.key_variable} is not set, and {name} is never cached."
            raise MissingKeyError(message, self._group.name)
        forwarder = Forwarder()
        try:
            raw, connection_error = await forwarder.exchange_messages(
                request.method, destination.url, destination.headers, request.body, destination.secrets
            )
        except NoResponseError as error:
            return _create_gateway_error(str(error))
        finally:
            await forwarder.close()
        return _create_gateway_error(connection_error) if connection_error else raw


def _create_gateway_error(reason: str) -> RawResponse:
    body = {"error": {"type": "api_error", "message": f"surveygate got no response from the provider: {reason}"}}
    return RawResponse(502, {"content-type": "application/json"}, json.dumps(body).encode())


def _list_provider_tools(body: Json) -> set[str]:
    """Return the tools in `body` that the provider runs. It bills them apart from tokens."""
    tools = body["tools"] if isinstance(body.get("tools"), list) else []
    names = [str(name) for tool in tools if isinstance(tool, dict) for name in (tool.get("type"), *tool)]
    return {match[0] for name in (*names, *body) if (match := _PROVIDER_TOOL_PATTERN.match(name))}


def _remove_volatile_parts(body: Json) -> Json:
    def remove_call_ids(value: object, parent_key: str = "") -> object:
        """Gemini may give a tool call no id. SDKs then send a random one."""
        if isinstance(value, dict):
            is_call = parent_key in _GEMINI_CALL_KEYS
            return {key: remove_call_ids(item, key) for key, item in value.items() if not (is_call and key == "id")}
        return [remove_call_ids(item) for item in value] if isinstance(value, list) else value

    fields = {key: value for key, value in body.items() if key not in _VOLATILE_FIELDS}
    return fields | ({"contents": remove_call_ids(body["contents"])} if "contents" in body else {})


def _sort_keys(value: object, parent_key: str = "") -> object:
    """Return `value` with its keys sorted, so that reordering the arguments of a call does not change its digest."""
    if isinstance(value, dict):
        return {key: _sort_keys(value[key], key) for key in (value if parent_key in _ORDERED_KEYS else sorted(value))}
    return [_sort_keys(item) for item in value] if isinstance(value, list) else value
