"""Identify the provider and API of an intercepted HTTP request."""

import json
import re
import zlib
from urllib.parse import unquote, urlsplit

from surveygate.application.http import HttpRequest
from surveygate.llm.request import Json, Request, Route
from surveygate.support.files import MAX_SOURCE_BYTES, MIB

# API name -> the pattern for the end of its path, the body key that holds the conversation, and the default provider.
_API_SIGNATURES = {
    "chat": (r"/chat/completions", "messages", "openai"),
    "responses": (r"/responses", "input", "openai"),
    "messages": (r"/messages", "messages", "anthropic"),
    "gemini": (r"(?:/(v\d\w*))?/models/([^/:]+):(?:streamG|g)enerateContent", "contents", "google"),
    "interactions": (r"(?:/(v\d\w*))?/interactions", "input", "google"),
}
# Services whose addresses, credentials or formats cannot be replayed -> a pattern for their hosts and paths.
_UNSUPPORTED_SERVICES = {
    "Amazon Bedrock": r"^([^/]*\.)?bedrock[^/]*\.(amazonaws\.com(\.cn)?|aws)/|/model/.+/(converse|invoke)[\w-]*$",
    "Vertex AI": r"^[^/]*aiplatform[^/]*\.googleapis\.com/|/projects/[^/]+/locations/|/publishers/[^/]+/models/",
    "Vercel's AI Gateway protocol": r"/v\d+/ai/language-model$",
}
# The hosts of each provider's model API. A leading dot matches any subdomain.
HOSTS_BY_PROVIDER = {
    "openai": ("api.openai.com", "eu.api.openai.com", "us.api.openai.com"),
    "anthropic": ("api.anthropic.com",),
    "google": ("generativelanguage.googleapis.com",),
    "azure": (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com", ".inference.ai.azure.com"),
    "cerebras": ("api.cerebras.ai",),
    "deepinfra": ("api.deepinfra.com",),
    "deepseek": ("api.deepseek.com",),
    "fireworks": ("api.fireworks.ai",),
    "groq": ("api.groq.com",),
    "huggingface": ("router.huggingface.co",),
    "mistral": ("api.mistral.ai",),
    "moonshot": ("api.moonshot.ai",),
    "openrouter": ("openrouter.ai",),
    "perplexity": ("api.perplexity.ai",),
    "together": ("api.together.ai", "api.together.xyz"),
    "xai": ("api.x.ai",),
}
_PROVIDER_BY_DOMAIN = {
    ".".join(host.split(".")[-2:]): provider
    for provider, hosts in HOSTS_BY_PROVIDER.items()
    for host in hosts
    if provider not in ("openai", "anthropic")  # for these, the API determines the provider
}
_EMBEDDINGS_PATH = re.compile(r"/embeddings$|/models/([^/:]+):(?:embedContent|batchEmbedContents)$")
_MAX_METERED_BYTES = 256 * MIB  # more than any provider accepts, so that no call escapes the budget by its size
_GZIP_OR_ZLIB_WBITS = zlib.MAX_WBITS | 32


class UnrecognizedRequestError(Exception):
    """Not a generation request. The message is the path, followed by the reason if the path matched an API."""


class UnsupportedServiceError(Exception):
    """A request to one of `_UNSUPPORTED_SERVICES`. The message is the name of the service."""


def recognize_request(
    http_request: HttpRequest, configured_hosts: set[str], max_bytes: int = MAX_SOURCE_BYTES
) -> Request:
    """Return the generation request in `http_request`, or raise one of this module's errors.

    A host in `configured_hosts` came from a base URL variable. It does not determine the provider, because the result
    must be the same on a machine without that variable.
    """
    path = unquote(urlsplit(http_request.target).path).rstrip("/")
    # These two are filed under the API's vendor, whose base URL variable then names the same host in a replay.
    is_replayable = http_request.host in configured_hosts and re.fullmatch(
        r"(?!/openai/).*/(completions|messages)", path
    )
    for service, pattern in _UNSUPPORTED_SERVICES.items():
        if http_request.method == "POST" and not is_replayable and re.search(pattern, http_request.host + path):
            raise UnsupportedServiceError(service)
    for api, (path_suffix, conversation_key, default_provider) in _API_SIGNATURES.items():
        if http_request.method == "POST" and (path_match := re.search(f"{path_suffix}$", path)):
            body = _decode_body(http_request, path, max_bytes)
            if conversation_key not in body and not (api == "responses" and "model" in body):
                break
            domain = ".".join(http_request.host.split(".")[-2:])
            provider = default_provider
            if default_provider == "openai" and domain != "groq.com" and re.search(r"/deployments/|^/openai/", path):
                provider = "azure"
            elif http_request.host not in configured_hosts:
                provider = _PROVIDER_BY_DOMAIN.get(domain, default_provider)
            return Request(provider, api, body, route=_extract_route(http_request, provider, api, path_match))
    raise UnrecognizedRequestError(path)


def recognize_model_call(http_request: HttpRequest) -> Request | None:
    """Return the generation or embedding request in `http_request`, if its response will report the usage."""
    path = unquote(urlsplit(http_request.target).path).rstrip("/")
    try:
        if http_request.method == "POST" and (path_match := _EMBEDDINGS_PATH.search(path)):
            provider = "google" if path_match[1] else "azure" if "/deployments/" in path else "openai"
            route = Route(path_match[1]) if path_match[1] else _extract_route(http_request, provider, "", path_match)
            return Request(provider, "embeddings", _decode_body(http_request, path, _MAX_METERED_BYTES), route=route)
        request = recognize_request(http_request, {http_request.host}, _MAX_METERED_BYTES)
    except UnrecognizedRequestError, UnsupportedServiceError:
        return None
    return None if request.body.get("background") or request.body.get("agent") else request


def _extract_route(http_request: HttpRequest, provider: str, api: str, path_match: re.Match[str]) -> Route:
    if api == "gemini":
        return Route(path_match[2], path_match[1] or "")
    if api == "interactions":
        return Route(version=path_match[1] or "")
    headers = http_request.headers
    key_header = next((name for name in ("x-api-key", "api-key", "authorization") if name in headers), "")
    if api == "messages":
        return Route("", headers.get("anthropic-version", ""), headers.get("anthropic-beta", ""), key_header)
    if provider == "azure":
        deployment = re.search(r"/deployments/([^/]+)/", path_match.string)
        api_version = http_request.query.get("api-version", "")
        return Route(deployment[1] if deployment else "", api_version, key_header=key_header)
    return Route()


def _decode_body(http_request: HttpRequest, path: str, max_bytes: int) -> Json:
    data, encoding = http_request.body, http_request.headers.get("content-encoding", "identity").lower()
    try:
        if encoding != "identity":
            data = zlib.decompressobj(_GZIP_OR_ZLIB_WBITS).decompress(data, max_bytes + 1)
        if len(data) > max_bytes:
            raise UnrecognizedRequestError(f"{path} (its body is over the limit of {max_bytes // MIB} MiB)")
        body = json.loads(data)
    except zlib.error:
        raise UnrecognizedRequestError(f"{path} (cannot decompress {encoding}; use gzip, or no compression)") from None
    except ValueError, RecursionError:
        raise UnrecognizedRequestError(f"{path} (its body is not JSON)") from None
    return body if isinstance(body, dict) else {}
