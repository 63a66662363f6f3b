"""Requests, responses and the `Transport` protocol. Most packages import this module, so it loads no SDK."""

import hashlib
import json
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from surveygate.llm.endpoints import Endpoint, resolve_endpoint

MAX_FAILURE_FRACTION = 0.05


Json = dict[str, Any]
# Which stored responses may be served: those within the maximum age, all, or none. A new response is always stored.
type CachePolicy = Literal["recent", "any_age", "bypass"]


@dataclass(frozen=True)
class Route:
    """The parts of a request outside its body. An empty field selects the SDK's default."""

    model: str = ""  # the model in the URL path: Gemini's model, or an Azure deployment
    version: str = ""  # Anthropic's version header, Azure's api-version, or the first segment of Gemini's path
    beta: str = ""  # Anthropic's beta header
    key_header: str = ""


@dataclass(frozen=True)
class RequestGroup:
    """Settings of similar requests, which share latency and cost statistics."""

    name: str = ""  # the `subject` of a `GenerationError`
    template_id: str = ""  # distinguishes groups with the same name
    cache_policy: CachePolicy = "recent"
    has_long_shared_prefix: bool = False  # long enough for the provider's prompt cache
    concurrency_group: str = ""  # each gets the default concurrency limit


@dataclass(frozen=True)
class Forwarding:
    """How to send a request that the application made. Only `identity` is compared, and only it enters a cache key."""

    identity: tuple[str, int]  # a digest of the request and the user prompt, and its occurrence within the process
    endpoint: Endpoint = field(compare=False)
    url: str = field(compare=False, repr=False)  # this and `headers` hold the real key
    headers: Mapping[str, str] = field(compare=False, repr=False)
    secrets: frozenset[str] = field(compare=False, repr=False)  # to redact from the response
    volatile_fields: Json = field(compare=False, repr=False)  # override the body; they do not affect the output
    stored_input_tokens: int = field(default=0, compare=False)  # a bound on the input that the provider adds


@dataclass(frozen=True)
class RawResponse:
    """An HTTP response as the provider sent it, apart from redacted keys."""

    status: int
    headers: Mapping[str, str]  # without those that frame or encode the body
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class Request:
    provider: str  # selects the base URL and the API key in the environment
    api: str  # a key of `APIS`
    body: Json
    replicate: tuple[int, int] = (0, 0)  # the same body with another value gets an independent response
    route: Route = Route()
    group: RequestGroup = field(default_factory=RequestGroup, compare=False, repr=False)
    forwarding: Forwarding | None = None

    def resolve_endpoint(self, environment: Mapping[str, str]) -> Endpoint:
        return self.forwarding.endpoint if self.forwarding else resolve_endpoint(self.provider, environment)

    @property
    def model(self) -> str:
        return f"{self.provider}/{self.body.get('model') or self.route.model}" if self.provider else ""

    @property
    def statistics_key(self) -> tuple[str, str, str]:
        """The key of the requests whose latency and cost predict this one's."""
        return self.group.name, self.group.template_id, self.model

    @cached_property
    def body_byte_count(self) -> int:
        return len(json.dumps(self.body, ensure_ascii=False).encode(errors="replace"))

    @cached_property
    def digest(self) -> bytes:
        """A key for state that lasts across the attempts of this request. It is never stored."""
        content = self.forwarding.identity if self.forwarding else self.body
        return hashlib.sha256(json.dumps([self.model, self.api, content, self.replicate]).encode()).digest()


@dataclass(frozen=True)
class TokenCounts:
    input_tokens: int = 0  # includes cache_read_tokens and cache_write_tokens
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True)
class TokenPrice:
    """US dollars per million tokens."""

    input: float
    output: float

    def compute_cost(self, tokens: TokenCounts) -> float:
        return (self.input * tokens.input_tokens + self.output * tokens.output_tokens) / 1e6


@dataclass(frozen=True)
class Usage:
    """The resources used to generate one survey, summed over its model calls."""

    tokens: TokenCounts = TokenCounts()  # all 0 if unknown
    cost: float | None = None  # US dollars at the list price, without discounts; None if the price is unknown
    latency_seconds: float | None = None  # without queueing and retries; None if it was not measured
    call_count: int = 1
    model: str = ""  # empty if unknown
    # The start of the run that measured the latency: 0 for a recording, None if the run cannot be repeated.
    run_started: float | None = 0.0


@dataclass(frozen=True)
class UsageTotals:
    call_count: int = 0
    retry_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    unpriced_call_count: int = 0
    cache_hit_count: int = 0
    saved_cost: float = 0.0

    def __add__(self, other: UsageTotals) -> UsageTotals:
        return UsageTotals(*map(operator.add, vars(self).values(), vars(other).values(), strict=True))


@dataclass(frozen=True)
class Response:
    text: str
    finish_reason: str | None = None  # why the text is no complete reply, such as "refused" or "cut off"
    model_version: str = ""  # the model name that the provider reported
    tokens: TokenCounts = TokenCounts()
    cost: float | None = None
    created: float = 0.0  # Unix time
    run_started: float = 0.0  # Unix time at the start of the run that paid for it
    latency_seconds: float | None = None  # of the successful attempt; None from a batch
    is_cached: bool = False  # another run paid for it
    request: Request | None = field(default=None, compare=False, repr=False)  # always set by `LlmClient`
    headers: Mapping[str, str] = field(default=frozendict(), compare=False, repr=False)  # for the rate limiter
    list_cost: float | None = field(default=None, compare=False)  # see `PriceResolver.add_list_cost`; never stored
    raw: RawResponse | None = field(default=None, compare=False, repr=False)  # set if the request has `forwarding`

    @property
    def usage(self) -> Usage | None:
        """None for a command's output, whose model calls are unknown."""
        if not (request := self.request):
            return None
        run_started = None if request.group.cache_policy == "any_age" else self.run_started
        return Usage(self.tokens, self.list_cost, self.latency_seconds, model=request.model, run_started=run_started)

    @property
    def usage_totals(self) -> UsageTotals:
        return UsageTotals(
            call_count=1,
            input_tokens=self.tokens.input_tokens,
            output_tokens=self.tokens.output_tokens,
            cost=self.cost or 0.0,
            unpriced_call_count=int(self.cost is None),
        )


class RequestFailedError(Exception):
    """The final failure of one request. It is missing data, never an invalid reply, and the run continues."""

    def __init__(self, reason: str, is_rejected: bool = False, raw: RawResponse | None = None) -> None:
        super().__init__(reason)
        self.raw = raw  # the provider's last response, if the request has `forwarding`
        self.reason = reason
        self.is_rejected = is_rejected  # the provider rejected the request, so a retry cannot succeed


class Transport(Protocol):
    async def send_request(self, request: Request) -> Response:
        """Return the response to `request`.

        `LlmClient` raises `RequestFailedError` if only this request failed, and a `SurveygateError` if the run
        cannot continue. The transports inside `RetryTransport` raise `ProviderError` for one failed attempt.
        """
