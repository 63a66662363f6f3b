"""The providers. Base URLs and API keys come from the environment, never from the repository."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from surveygate.errors import InputError, suggest_name

PLACEHOLDER_KEY = "none"  # for a server that needs no key; without one, an SDK would read its vendor's variable
BASE_URL_PATTERN = re.compile(r"https?://([^\s/@]+@)?([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/\S*)?")
_ACTION_INPUT_PROVIDERS = ("openai", "anthropic")  # the Action takes their keys as inputs


class ProviderSpec(NamedTuple):
    url_variable: str
    key_variables: tuple[str, ...]  # in order of precedence
    default_url: str = ""
    openai_path: str = ""  # where it serves OpenAI's APIs, if not at the base URL
    has_batches: bool = True


# To add a provider, add an entry here. Any other name is an OpenAI-compatible server: see `get_custom_spec`.
PROVIDERS = {
    "openai": ProviderSpec("OPENAI_BASE_URL", ("OPENAI_API_KEY",), "https://api.openai.com/v1"),
    "anthropic": ProviderSpec("ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY",), "https://api.anthropic.com", "/v1"),
    "google": ProviderSpec(
        "GOOGLE_GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "https://generativelanguage.googleapis.com",
        "/v1beta/openai",
        has_batches=False,
    ),
    "azure": ProviderSpec("AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY",)),
}


@dataclass(frozen=True)
class Endpoint:
    name: str
    base_url: str
    key_variable: str
    key: str = field(repr=False)  # empty if it is required and missing
    is_custom: bool = False  # a compatible server, whose base URL is used unchanged

    @property
    def has_batches(self) -> bool:
        return self.is_custom or PROVIDERS[self.name].has_batches


def list_environment_variables(provider: str) -> tuple[str, ...]:
    """Return the variables that a workflow must set for `provider`."""
    if provider in _ACTION_INPUT_PROVIDERS:
        return ()
    spec = PROVIDERS.get(provider) or get_custom_spec(provider)
    return spec.key_variables[:1] if spec.default_url else (spec.url_variable, spec.key_variables[0])


def resolve_endpoint(provider: str, environment: Mapping[str, str]) -> Endpoint:
    """Return the base URL and key of `provider`. The SURVEYGATE_ variables take precedence over the vendor's."""

    def get_value(variable: str) -> str:
        return environment.get(variable, "").strip()  # GitHub passes an unset secret as an empty string

    custom_spec = get_custom_spec(provider)
    allows_override = provider not in _ACTION_INPUT_PROVIDERS
    is_custom = provider not in PROVIDERS or (allows_override and bool(get_value(custom_spec.url_variable)))
    spec = custom_spec if is_custom else PROVIDERS[provider]
    override_variables = custom_spec.key_variables if allows_override else ()
    key_variable = next(filter(get_value, (*override_variables, *spec.key_variables)), spec.key_variables[0])
    base_url = get_value(spec.url_variable) or spec.default_url
    if not base_url and not environment.keys() & {spec.url_variable, custom_spec.url_variable}:
        suggestion = suggest_name(provider, PROVIDERS.keys() - {provider})
        raise InputError(f"The provider {provider!r} needs {spec.url_variable} in the environment.{suggestion}")
    if not base_url:  # the URL is a secret, and a fork's run gets no secrets
        return Endpoint(provider, "", spec.url_variable, "")
    if not BASE_URL_PATTERN.fullmatch(base_url):
        raise InputError(f"{spec.url_variable} is not an address of the form https://host:port/path.")
    key = get_value(key_variable) or (PLACEHOLDER_KEY if is_custom else "")
    return Endpoint(provider, base_url.rstrip("/"), key_variable, key, is_custom)


@lru_cache(maxsize=256)
def is_loopback_url(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address


def get_custom_spec(provider: str) -> ProviderSpec:
    prefix = f"SURVEYGATE_{provider.upper().replace('-', '_')}"
    return ProviderSpec(f"{prefix}_BASE_URL", (f"{prefix}_API_KEY",))
