"""One run's view of the cache: its keys, which stored responses are valid, and the transports that read and write."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from surveygate.errors import InputError
from surveygate.llm.cache import MAX_AGE_DAYS, SECONDS_PER_DAY, CacheKey, ReplyCache
from surveygate.llm.endpoints import resolve_endpoint
from surveygate.llm.request import Json, Request, Response, Route, Transport, UsageTotals
from surveygate.support.text import redact_secrets

# Other runs share the base side and may regenerate it. Within this time, that does not invalidate the head side.
_HEAD_GRACE_SECONDS = SECONDS_PER_DAY


class ResponseStore:
    def __init__(self, cache: ReplyCache, environment: Mapping[str, str], is_private: bool) -> None:
        """With `is_private`, cache keys include the API key, so that a fork cannot confirm a guessed prompt."""
        self._cache, self._environment, self._is_private = cache, environment, is_private
        self._run_started = time.time()
        self._new_responses: dict[CacheKey, Response] = {}  # paid for by this run
        self._loaded_responses: dict[CacheKey, Response] = {}  # retained, as another process may overwrite the row
        self._invalidated: set[tuple[CacheKey, float]] = set()  # with the creation time of the response
        self._hit_costs: dict[CacheKey, float] = {}
        self._notices: dict[str, None] = {}

    @property
    def notices(self) -> list[str]:
        return [*self._cache.notices, *self._notices]

    @property
    def hit_totals(self) -> UsageTotals:
        return UsageTotals(cache_hit_count=len(self._hit_costs), saved_cost=sum(self._hit_costs.values()))

    @property
    def response_count(self) -> int:
        """The number of responses that this run has received or loaded."""
        return len(self._new_responses) + len(self._loaded_responses)

    def compute_key(self, request: Request) -> CacheKey:
        endpoint, route = request.resolve_endpoint(self._environment), request.route
        api_key = endpoint.key if self._is_private else ""
        if request.forwarding:
            return CacheKey.from_parts("application", api_key, request.forwarding.identity, request.replicate)
        parts = [endpoint.base_url, api_key, request.body, request.replicate]
        # The default API and route are omitted, which keeps the keys of earlier releases valid.
        if (request.api, route) != ("messages" if request.provider == "anthropic" else "chat", Route()):
            parts += [request.api, [route.model, route.version, route.beta, route.key_header]]
        return CacheKey.from_parts(*parts)

    def get_response(self, request: Request) -> Response | None:
        """Return this run's response to `request`, or else a stored one that its cache policy allows."""
        key = self.compute_key(request)
        response = self._new_responses.get(key) or self._load_allowed_response(request, key)
        return response and replace(response, request=request)

    def get_response_since_start(self, key: CacheKey) -> Response | None:
        """Return a response that this run or a concurrent one has stored since this run started."""
        if key in self._new_responses:
            return self._new_responses[key]
        response = self._cache.load_response(key)
        if not response or response.created <= self._run_started or (key, response.created) in self._invalidated:
            return None
        self._loaded_responses[key] = response
        return response

    def add_response(self, request: Request, response: Response) -> Response:
        """Redact, timestamp and store a new response, and return the stored form."""
        key = self.compute_key(request)
        response = self._new_responses[key] = replace(
            response,
            text=redact_secrets(response.text, self._environment),
            model_version=redact_secrets(response.model_version, self._environment),
            created=time.time(),
            run_started=self._run_started,
            headers=frozendict(),
        )
        self._cache.store_response(key, response)
        self._hit_costs.pop(key, None)
        return response

    def record_hits(self, responses: Iterable[Response]) -> None:
        for response in responses:
            if response.is_cached and not self.is_invalidated(response):
                key = self.compute_key(_get_request(response))
                if key not in self._new_responses:
                    self._hit_costs[key] = response.cost or 0.0

    def is_invalidated(self, response: Response) -> bool:
        if not self._invalidated or not _can_invalidate(response):
            return False
        return (self.compute_key(_get_request(response)), response.created) in self._invalidated

    def invalidate_outdated_versions(self, groups: Sequence[Sequence[Response]]) -> None:
        current_versions = _find_current_versions(groups)
        for response in (response for group in groups for response in group):
            if response.model_version and _can_invalidate(response):
                model = _get_request(response).model
                if response.model_version not in current_versions.get(model, [response.model_version]):
                    self._invalidate_response(response)
                    self._notices[f"{model} is now another snapshot, so cached replies were replaced."] = None

    def invalidate_older_responses(self, base: Sequence[Response], head: Sequence[Response]) -> None:
        for base_response, head_response in zip(base, head, strict=True):
            if base_response.created < head_response.run_started:
                self._invalidate_response(base_response)
            if head_response.created < base_response.run_started - _HEAD_GRACE_SECONDS:
                self._invalidate_response(head_response)

    def store_value(self, name: object, value: Json, provider: str) -> None:
        self._cache.store_value(self._compute_value_key(name, provider), value)

    def load_value(self, name: object, provider: str) -> Json | None:
        try:
            return self._cache.load_value(self._compute_value_key(name, provider))
        except InputError:  # the environment no longer defines the provider, so its API key is unknown
            return None

    def _compute_value_key(self, name: object, provider: str) -> CacheKey:
        api_key = resolve_endpoint(provider, self._environment).key if provider and self._is_private else ""
        return CacheKey.from_parts("kept", api_key, name)

    def _load_allowed_response(self, request: Request, key: CacheKey) -> Response | None:
        policy = request.group.cache_policy
        if policy == "bypass" or not (response := self._loaded_responses.get(key) or self._cache.load_response(key)):
            return None
        self._loaded_responses[key] = response
        if policy == "any_age":
            return response
        if time.time() - response.created > MAX_AGE_DAYS * SECONDS_PER_DAY:
            self._notices[f"Cached replies over {MAX_AGE_DAYS} days old were not reused."] = None
            return None
        return None if (key, response.created) in self._invalidated else response

    def _invalidate_response(self, response: Response) -> None:
        if _can_invalidate(response):
            key = self.compute_key(_get_request(response))
            self._invalidated.add((key, response.created))
            self._hit_costs.pop(key, None)


def _get_request(response: Response) -> Request:
    assert response.request, "a response from LlmClient has its request"
    return response.request


def _can_invalidate(response: Response) -> bool:
    """Exclude "any_age", which is for responses that may be impossible to regenerate, such as a retired model's."""
    return response.is_cached and _get_request(response).group.cache_policy != "any_age"


def _find_current_versions(groups: Sequence[Sequence[Response]]) -> dict[str, set[str]]:
    """Return each model's versions in this run's new responses or, without any, in its most recent group."""
    new_versions: dict[str, set[str]] = defaultdict(set)
    latest_groups: dict[str, tuple[float, set[str]]] = {}
    for group in filter(None, groups):
        model = _get_request(group[0]).model
        versioned = [response for response in group if response.model_version]
        new_versions[model] |= {response.model_version for response in versioned if not response.is_cached}
        created = max((response.created for response in versioned), default=0.0)
        if created > latest_groups.get(model, (0.0,))[0]:
            latest_groups[model] = created, {response.model_version for response in versioned}
    return {model: new_versions[model] or versions for model, (_, versions) in latest_groups.items()}


@dataclass(frozen=True)
class CacheReadTransport:
    """Serves a cache hit without suspending."""

    inner: Transport
    store: ResponseStore

    async def send_request(self, request: Request) -> Response:
        return self.store.get_response(request) or replace(await self.inner.send_request(request), request=request)


@dataclass(frozen=True)
class CacheWriteTransport:
    """Stores each response. It runs in the shared task, so it does so even if every caller has been cancelled."""

    inner: Transport
    store: ResponseStore

    async def send_request(self, request: Request) -> Response:
        return self.store.add_response(request, await self.inner.send_request(request))
