"""Give the application dummy API keys, and decide where each of its requests goes, and with which real key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from surveygate.application.http import HttpRequest
from surveygate.application.keys import read_dotenv_variables
from surveygate.application.recognition import HOSTS_BY_PROVIDER
from surveygate.errors import InputError
from surveygate.llm.apis.base import VERSION_SUFFIX_PATTERN
from surveygate.llm.endpoints import (
    BASE_URL_PATTERN,
    PLACEHOLDER_KEY,
    PROVIDERS,
    Endpoint,
    get_custom_spec,
    is_loopback_url,
)

# Besides those in `PROVIDERS`, and NAME_API_KEY, NAME_BASE_URL and NAME_API_BASE.
_EXTRA_KEY_VARIABLES = {
    "anthropic": ("ANTHROPIC_AUTH_TOKEN",),
    "google": ("GOOGLE_GENERATIVE_AI_API_KEY",),
    "together": ("TOGETHER_AI_API_KEY",),
}
_EXTRA_URL_VARIABLES = {"anthropic": ("ANTHROPIC_API_URL",), "azure": ("AZURE_RESOURCE_NAME",)}
_CUSTOM_URL_VARIABLE = re.compile(r"SURVEYGATE_(\w+)_BASE_URL")
_KEY_PREFIX = re.compile(r"sk-(ant-|or-v1-|proj-)?|gsk_|xai-|AIza")  # an application may validate it
_DUMMY_KEY = re.compile(rf"(?:{_KEY_PREFIX.pattern})surveygate-dummy-(?P<variable>\w+)-0{{16}}")
_VERSIONED_ROOT = re.compile(r"^(/[a-z]+)?/v\d\w*(/openai)?(?=/)")
_MIN_SECRET_LENGTH = 12  # a shorter value is a placeholder such as "lm-studio", which a reply may contain
_OWN_KEY_SOURCE = "the application's own configuration"


@dataclass(frozen=True)
class Destination:
    endpoint: Endpoint
    url: str = field(repr=False)  # this and `headers` hold the real key
    headers: Mapping[str, str] = field(repr=False)
    secrets: frozenset[str] = field(repr=False)


@dataclass(frozen=True)
class _Provider:
    name: str
    key_variables: tuple[str, ...]
    url_variable: str  # the one to suggest
    base_urls: tuple[str, ...]  # from the environment, in order of precedence
    override_key_variable: str
    is_overridden: bool  # SURVEYGATE_NAME_BASE_URL is set
    invalid_url_variables: tuple[str, ...]

    def is_vendor_host(self, host: str) -> bool:
        patterns = HOSTS_BY_PROVIDER.get(self.name, ())
        return any(host == pattern or (pattern.startswith(".") and host.endswith(pattern)) for pattern in patterns)

    def is_configured_origin(self, url: str) -> bool:
        return _get_origin(url) in map(_get_origin, self.base_urls)

    def may_receive_key(self, url: str) -> bool:
        """Anyone can own a subdomain of Azure's, so a pattern that matches subdomains does not count."""
        vendor_urls = [f"https://{host}" for host in HOSTS_BY_PROVIDER.get(self.name, ())]
        return _get_origin(url) in map(_get_origin, self.base_urls or vendor_urls)


def prepare_environment(environment: Mapping[str, str], directory: Path | None = None) -> dict[str, str]:
    """Return the environment of an application in `directory`, with a dummy value for each model provider's key.

    An unset key stays unset: the application may choose its provider by that, or load the key from a .env file. But an
    SDK needs a key to request even a cached response, so one is added if its base URL is set, or if no key is set.
    """
    providers = _list_providers(environment)
    dotenv_names = {name for name, _ in read_dotenv_variables(directory or Path.cwd(), include_templates=False)}
    key_names = [name for provider in providers for name in (*provider.key_variables, provider.override_key_variable)]
    names = {name for name in key_names if environment.get(name, "").strip()}
    has_any_key = bool(names or dotenv_names.intersection(key_names))
    for provider in providers:
        is_configured = provider.base_urls or provider.override_key_variable in names
        if not has_any_key or (is_configured and names.isdisjoint(provider.key_variables)):
            names |= {name for name in provider.key_variables if name.endswith("_API_KEY")} - dotenv_names
    if environment.get("GOOGLE_GENAI_USE_VERTEXAI", "").lower() in ("1", "true"):
        names.discard("GOOGLE_API_KEY")  # Vertex AI is not intercepted
    return {**environment, **{name: _create_dummy_key(name, environment.get(name, "")) for name in names}}


class Router:
    def __init__(self, environment: Mapping[str, str], directory: Path) -> None:
        self._environment, self._providers = environment, _list_providers(environment)
        # A pull request can add a .env file, so its hosts are intercepted, but get no key from `environment`.
        dotenv_providers = _list_providers(dict(read_dotenv_variables(directory, include_templates=False)))
        origins = [_get_origin(url) for provider in (*self._providers, *dotenv_providers) for url in provider.base_urls]
        vendor_hosts = [host for hosts in HOSTS_BY_PROVIDER.values() for host in hosts]
        self.intercepted_hosts = frozenset([*vendor_hosts, *(f"{host}:{port}" for _, host, port in origins)])

    def resolve_destination(self, request: HttpRequest, default_provider: str) -> Destination:
        """Return where to send `request`. If its real key is not set, the key of the endpoint is empty."""
        dummy_matches = _DUMMY_KEY.finditer(" ".join([request.target, *request.headers.values()]))
        variables = list(dict.fromkeys(match["variable"] for match in dummy_matches))
        own_keys = sorted(key for key in request.credentials if key and not _DUMMY_KEY.search(key))
        provider = self._select_provider(request, variables, default_provider)
        if provider.invalid_url_variables:  # ignoring it would send the request to the vendor
            variable = provider.invalid_url_variables[0]
            raise InputError(f"{variable} is not an address of the form https://host:port/path.")
        url = _redirect_url(request, provider, has_own_key=bool(own_keys) and not variables)
        sources = {variable: self._resolve_key(variable, url) for variable in variables}
        key_variable, key = provider.key_variables[0], PLACEHOLDER_KEY
        if sources or own_keys:
            key_variable, key = sources[variables[0]] if sources else (_OWN_KEY_SOURCE, own_keys[0])
        scheme, host, port = _get_origin(url)
        authority = f"[{host}]" if ":" in host else host
        base_url = f"{scheme}://{authority}{'' if port == 443 else f':{port}'}{urlsplit(url).path}"
        secrets = {*own_keys, *(source_key for _, source_key in sources.values())}
        return Destination(
            Endpoint(provider.name, base_url, key_variable, key),
            _DUMMY_KEY.sub(lambda match: quote(sources[match["variable"]][1], safe=""), url),
            {
                name: _DUMMY_KEY.sub(lambda match: sources[match["variable"]][1], value)
                for name, value in request.headers.items()
            },
            frozenset(secret for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH),
        )

    def _select_provider(self, request: HttpRequest, variables: list[str], default_provider: str) -> _Provider:
        """Several providers may share a host, such as a gateway. The dummy key, or else the API, then decides."""

        def rank_provider(provider: _Provider) -> tuple[bool, ...]:
            is_configured = provider.is_configured_origin(request.target)
            return (
                is_configured or provider.is_vendor_host(request.host),
                is_configured and not {*provider.key_variables, provider.override_key_variable}.isdisjoint(variables),
                is_configured and provider.name == default_provider,
                provider.is_vendor_host(request.host),
                provider.name == default_provider,
            )

        return max(self._providers, key=rank_provider)

    def _resolve_key(self, variable: str, url: str) -> tuple[str, str]:
        """Return the name and the value of the key for the dummy of `variable`, or raise if `url` is not its host."""
        owner = next((p for p in self._providers if variable in (*p.key_variables, p.override_key_variable)), None)
        if not owner or not owner.may_receive_key(url):
            scheme, host, port = _get_origin(url)
            url_variable = owner.url_variable if owner else "its base URL variable"
            raise InputError(
                f"The application sent {variable} to {scheme}://{host}:{port}, which is not that key's host, so the "
                f"real key was withheld. If the key belongs there, set {url_variable} to that API's base URL in "
                "surveygate's environment. Otherwise have the application use that provider's own key."
            )
        override = owner.override_key_variable
        names = (override, variable) if owner.is_overridden else (variable, override)
        for name in names:
            if key := self._environment.get(name, "").strip():
                if not key.isascii() or not key.isprintable():
                    raise InputError(f"{name} holds characters that no key has. Paste it again.")
                return name, key
        return variable, PLACEHOLDER_KEY if owner.is_overridden else ""


def _list_providers(environment: Mapping[str, str]) -> list[_Provider]:
    matches = filter(None, map(_CUSTOM_URL_VARIABLE.fullmatch, environment))
    names = dict.fromkeys([*HOSTS_BY_PROVIDER, *(match[1].lower().replace("_", "-") for match in matches)])
    return [_create_provider(name, environment) for name in names]


def _create_provider(name: str, environment: Mapping[str, str]) -> _Provider:
    prefix, override = name.upper(), get_custom_spec(name)
    spec = PROVIDERS.get(name, override)
    key_variables, url_variables = [*spec.key_variables], [spec.url_variable]
    if name in HOSTS_BY_PROVIDER:
        key_variables = [*(key_variables if name in PROVIDERS else ()), f"{prefix}_API_KEY"]
        key_variables += _EXTRA_KEY_VARIABLES.get(name, ())
        url_variables += [f"{prefix}_BASE_URL", f"{prefix}_API_BASE", *_EXTRA_URL_VARIABLES.get(name, ())]
    if name not in ("openai", "anthropic"):
        url_variables.insert(0, override.url_variable)
    urls = {variable: url for variable in url_variables if (url := environment.get(variable, "").strip())}
    if resource_name := urls.get("AZURE_RESOURCE_NAME"):
        urls["AZURE_RESOURCE_NAME"] = f"https://{resource_name}.openai.azure.com"
    return _Provider(
        name,
        tuple(key_variables),
        spec.url_variable,
        tuple(filter(_is_valid_url, urls.values())),
        override.key_variables[0],
        override.url_variable in urls,
        tuple(variable for variable, url in urls.items() if not _is_valid_url(url)),
    )


def _is_valid_url(url: str) -> bool:
    try:
        return bool(BASE_URL_PATTERN.fullmatch(url) and _get_origin(url))
    except ValueError:
        return False


def _redirect_url(request: HttpRequest, provider: _Provider, has_own_key: bool) -> str:
    """Return the URL of `request`, moved from the vendor's fixed host to the base URL that the environment sets."""
    is_fixed_host = request.host in HOSTS_BY_PROVIDER.get(provider.name, ())
    if not is_fixed_host or not provider.base_urls or provider.is_configured_origin(request.target):
        return request.target
    if has_own_key and not provider.is_overridden and not is_loopback_url(provider.base_urls[0]):
        return request.target  # the variable names another service, which must not see this key
    base, target = urlsplit(provider.base_urls[0]), urlsplit(request.target)
    if provider.name in ("anthropic", "google"):  # their SDKs add the version to the base URL
        path = VERSION_SUFFIX_PATTERN.sub("", base.path.rstrip("/")) + target.path
    else:
        path = base.path.rstrip("/") + _VERSIONED_ROOT.sub("", target.path)
    return base._replace(path=path, query="&".join(filter(None, (base.query, target.query)))).geturl()


def _get_origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def _create_dummy_key(variable: str, real_key: str) -> str:
    prefix_match = _KEY_PREFIX.match(real_key.strip())
    return f"{prefix_match[0] if prefix_match else 'sk-'}surveygate-dummy-{variable}-{'0' * 16}"
