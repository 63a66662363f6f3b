"""Token estimates, and their cost: at the prices bundled with genai-prices, a configured price or an assumed one."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import genai_prices

from surveygate.errors import InputError
from surveygate.llm.apis import APIS
from surveygate.llm.apis.base import get_count
from surveygate.llm.endpoints import PROVIDERS, is_loopback_url
from surveygate.llm.request import Json, Request, Response, TokenCounts, TokenPrice

DEFAULT_OUTPUT_LIMIT = 8192  # assumed for a request that sets none
ASSUMED_PRICE = TokenPrice(10, 50)  # at least the price of 97% of the models in genai-prices 0.4.2
_BYTES_PER_TOKEN = 4
_OPEN_MODEL_PREFIXES = ("gpt-oss", "gemma")  # the vendors in `PROVIDERS` publish these models' weights
_CONTEXT_KEY_BY_PARAMETER = {"service_tier": "service_tier", "serviceTier": "service_tier", "speed": "speed"}
_CANDIDATE_COUNT_PATHS = (("n",), ("generationConfig", "candidateCount"), ("generation_config", "candidate_count"))

type _PriceContext = tuple[tuple[str, str], ...]


class PriceResolver:
    """Prices every request. The first of these that exists applies:

    1. The listed price of the model that the response names, or else of the requested one.
    2. The price in the config.
    3. No cost, for a server on loopback.
    4. `ASSUMED_PRICE`.
    """

    def __init__(
        self, configured_prices: Mapping[str, TokenPrice] = frozendict(), environment: Mapping[str, str] = frozendict()
    ) -> None:
        self._configured_prices, self._environment = configured_prices, environment
        self._base_urls: dict[str, str] = {}
        self._model_versions: dict[str, set[str]] = {}  # for each requested model that has responded
        self._notices: dict[str, None] = {}

    @property
    def notices(self) -> list[str]:
        return list(self._notices)

    def record_model_version(self, request: Request, model_version: str) -> None:
        self._model_versions.setdefault(request.model, set()).update(filter(None, [model_version]))

    def is_provisional(self, request: Request) -> bool:
        """Return whether the first response may change the price. An Azure deployment can have any name."""
        return request.model not in self._model_versions and (
            request.provider == "azure" or self._compute_listed_cost(request, TokenCounts(), False, "") is None
        )

    def compute_cost(
        self, request: Request, tokens: TokenCounts, is_batch: bool = False, model_version: str = ""
    ) -> float:
        """Return US dollars. Without `model_version`, use the most expensive model that has answered such a request."""
        costs = self._list_known_costs(request, tokens, is_batch, model_version)
        return max(ASSUMED_PRICE.compute_cost(tokens) if cost is None else cost for cost in costs)

    def add_list_cost(self, response: Response) -> Response:
        """Return `response` with today's price of its tokens, without discounts and without `ASSUMED_PRICE`."""
        if not response.request or response.tokens == TokenCounts():
            return response
        tokens = TokenCounts(response.tokens.input_tokens, response.tokens.output_tokens)
        costs = self._list_known_costs(response.request, tokens, False, response.model_version)
        return replace(response, list_cost=None if None in costs else max(cost or 0.0 for cost in costs))

    def describe_assumption(self, request: Request, model_version: str = "") -> str:
        """Return a sentence that states the assumed price, or "" if `compute_cost` does not use it."""
        if None not in self._list_known_costs(request, TokenCounts(), False, model_version):
            return ""
        return (
            f"{request.model} has no known price, so it counts at ${ASSUMED_PRICE.input:g} per million input tokens "
            f"and ${ASSUMED_PRICE.output:g} per million output tokens. Set its price under [prices] in the config."
        )

    def record_assumption(self, request: Request, model_version: str = "") -> None:
        """Add a notice if a cost that is reported for `request` rests on the assumed price."""
        if notice := self.describe_assumption(request, model_version):
            self._notices[notice] = None

    def _list_known_costs(
        self, request: Request, tokens: TokenCounts, is_batch: bool, model_version: str
    ) -> list[float | None]:
        price = self._configured_prices.get(request.model)
        if not price and request.provider != "azure" and is_loopback_url(self._get_base_url(request)):
            price = TokenPrice(0, 0)  # Azure is always hosted, so its loopback address is a tunnel
        versions = {model_version} if model_version else self._model_versions.get(request.model) or {""}
        costs = (self._compute_listed_cost(request, tokens, is_batch, version) for version in versions)
        return [price.compute_cost(tokens) if cost is None and price else cost for cost in costs]

    def _compute_listed_cost(
        self, request: Request, tokens: TokenCounts, is_batch: bool, model_version: str
    ) -> float | None:
        base_url = self._get_base_url(request)
        for name in filter(None, (model_version, request.model.partition("/")[2])):
            if (cost := compute_cost(request, tokens, is_batch, name, base_url)) is not None:
                return cost
        return None

    def _get_base_url(self, request: Request) -> str:
        if request.forwarding:
            return request.forwarding.endpoint.base_url
        if (provider := request.provider) not in self._base_urls:
            self._base_urls[provider] = ""
            with suppress(InputError):  # sending a request reports it
                self._base_urls[provider] = request.resolve_endpoint(self._environment).base_url
        return self._base_urls[provider]


def compute_cost(
    request: Request, tokens: TokenCounts, is_batch: bool = False, model_name: str = "", base_url: str = ""
) -> float | None:
    """Return the cost in US dollars at the listed price of `model_name` or the requested model, if it has one."""
    listing = _find_listing(request.provider, model_name or request.model.partition("/")[2], base_url)
    if not listing:
        return None
    body = request.body
    tiers = tuple((key, str(body[name]).lower()) for name, key in _CONTEXT_KEY_BY_PARAMETER.items() if name in body)
    # A request that mixes both lifetimes gets the higher price for all its writes.
    has_one_hour_cache = bool(tokens.cache_write_tokens) and '"ttl": "1h"' in json.dumps(body)
    return _compute_model_cost(*listing, tokens, (("processing", "batch"),) if is_batch else tiers, has_one_hour_cache)


def get_price_parameters(request: Request) -> Json:
    """Return the part of the body, besides the model, that selects a price."""
    return {name: request.body[name] for name in _CONTEXT_KEY_BY_PARAMETER if name in request.body}


def compute_recorded_cost(model: str, tokens: TokenCounts, configured_prices: Mapping[str, TokenPrice]) -> float | None:
    """Return the list cost for a recording's `model`, which may lack the provider and may end with a date."""
    name_pattern = r"(?:[^/]+/)?{}(?:-[\d-]{{4,}})?"
    prices = {
        price
        for key, price in configured_prices.items()
        if key == model
        or (
            model not in configured_prices
            and re.fullmatch(name_pattern.format(re.escape(key.partition("/")[2])), model)
        )
    }
    listing = _find_recorded_listing(model)
    if listing and (listing[0] in PROVIDERS or not prices):
        return _compute_model_cost(*listing, tokens, (), False)
    return prices.pop().compute_cost(tokens) if len(prices) == 1 else None


@lru_cache(maxsize=256)
def _find_recorded_listing(model: str) -> tuple[str, str] | None:
    provider, _, name = model.partition("/")
    if name and (listing := _find_listing(provider, name, "")):
        return listing
    if not (name := model.rpartition("/")[2]).startswith(_OPEN_MODEL_PREFIXES):
        with suppress(LookupError):
            return genai_prices.calc_price(genai_prices.Usage(), name).provider.id, name
    return None


@lru_cache(maxsize=256)
def _find_listing(provider: str, model_name: str, base_url: str) -> tuple[str, str] | None:
    """Return the provider id and the model name under which genai-prices lists a model, if it does."""
    usage, name = genai_prices.Usage(), model_name.removeprefix("models/")
    is_open_model = name.rpartition("/")[2].startswith(_OPEN_MODEL_PREFIXES)
    if is_open_model and is_loopback_url(base_url):
        return None
    with suppress(LookupError):
        return genai_prices.calc_price(usage, name, provider_id=provider).provider.id, name
    if not base_url:
        return None
    with suppress(LookupError):
        return genai_prices.calc_price(usage, name, provider_api_url=base_url).provider.id, name
    with suppress(LookupError):  # a gateway to a vendor; the price of an open model depends on its host
        vendor = genai_prices.calc_price(usage, name := name.rpartition("/")[2]).provider.id
        if vendor in PROVIDERS and not is_open_model:
            return vendor, name
    return None


@lru_cache(maxsize=4096)
def _compute_model_cost(
    provider_id: str, model_name: str, tokens: TokenCounts, price_context: _PriceContext, has_one_hour_cache: bool
) -> float:
    usage = genai_prices.Usage(
        input_tokens=max(tokens.input_tokens, tokens.cache_read_tokens + tokens.cache_write_tokens),
        output_tokens=tokens.output_tokens,
        cache_read_tokens=tokens.cache_read_tokens,
        cache_write_tokens=tokens.cache_write_tokens,
        cache_write_1h_tokens=tokens.cache_write_tokens if has_one_hour_cache else 0,
    )
    if provider_id == "azure" and price_context and _find_listing("openai", model_name, ""):
        provider_id = "openai"  # genai-prices lists no batch or tier prices for Azure
    price = genai_prices.calc_price(usage, model_name, provider_id=provider_id, price_context=dict(price_context))
    return float(price.total_price)


def get_output_limit(request: Request) -> int | None:
    """Return the output token limit in the body of `request`, if it has one."""
    paths = APIS[request.api].list_limit_paths(request) if request.api in APIS else []
    return next(filter(None, (get_count(request.body, *path) for path in paths)), None)


def estimate_text_tokens(text: str) -> int:
    return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN + 1


def estimate_input_tokens(request: Request) -> int:
    return request.body_byte_count // _BYTES_PER_TOKEN + 1


def estimate_max_tokens(request: Request, output_tokens: int | None = None) -> TokenCounts:
    """Return an upper bound: twice the estimated input, all written to the prompt cache, and the longest output."""
    input_tokens = 256 * (2 * estimate_input_tokens(request) // 256 + 1)
    if request.api in APIS and not APIS[request.api].has_output:
        return TokenCounts(input_tokens)
    output_tokens = output_tokens or get_output_limit(request) or DEFAULT_OUTPUT_LIMIT
    if request.forwarding:  # a request file can have neither stored input nor several candidates
        input_tokens += request.forwarding.stored_input_tokens
        output_tokens *= max(1, *(get_count(request.body, *path) for path in _CANDIDATE_COUNT_PATHS))
    return TokenCounts(input_tokens, output_tokens, cache_write_tokens=input_tokens)
