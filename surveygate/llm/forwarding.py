"""Send the application's own HTTP requests, and keep the raw responses for it."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace

import httpx2

from surveygate.llm.errors import NoResponseError, ProviderError
from surveygate.llm.parsing import parse_event, parse_raw_body, split_events
from surveygate.llm.request import Forwarding, Json, RawResponse, Request, Response
from surveygate.support.network import describe_connection_error, open_client
from surveygate.support.text import redact_secrets

_CONNECTION_HEADER_PATTERN = re.compile(
    r"host|connection|keep-alive|proxy-.*|te|trailer|upgrade|expect|alt-svc|set-cookie"
    r"|(transfer|accept)-encoding|content-length"
)
_NULL_USAGE_PATTERN = re.compile(rb', ?"usage": ?null')
_CONNECT_ONLY_TIMEOUT = httpx2.Timeout(None, connect=5)


class Forwarder:
    """Makes one attempt. It follows no redirect, so a key reaches only the URL that it was added for."""

    def __init__(self) -> None:
        self._clients: dict[bytes, httpx2.AsyncClient] = {}
        self._urls_without_stream_options: set[str] = set()

    async def send_request(self, request: Request) -> Response:
        assert request.forwarding
        forwarding, body = request.forwarding, request.body | request.forwarding.volatile_fields
        options = body.get("stream_options") or {}
        lacks_usage = request.api == "chat" and body.get("stream") and isinstance(options, dict)
        if not lacks_usage or options.get("include_usage") or forwarding.url in self._urls_without_stream_options:
            return await self._post_json(request, forwarding, body)
        try:
            body |= {"stream_options": options | {"include_usage": True}}
            response = await self._post_json(request, forwarding, body)
        except ProviderError as error:
            if error.status not in (400, 422) or not re.search("stream_options|include_usage", error.body_text):
                raise
            self._urls_without_stream_options.add(forwarding.url)
            return await self.send_request(request)
        assert response.raw
        return replace(response, raw=replace(response.raw, body=_remove_usage(response.raw.body)))

    async def exchange_messages(
        self, method: str, url: str, headers: Mapping[str, str], content: bytes, secrets: Collection[str]
    ) -> tuple[RawResponse, str]:
        """Return the response with `secrets` redacted, and the connection error that truncated its body, if any.

        Raise `NoResponseError` if not even the headers arrive.
        """
        request_headers = httpx2.Headers(_filter_headers(headers) | {"accept-encoding": "gzip"}, encoding="latin-1")
        http_request = httpx2.Request(method, url, headers=request_headers, content=content)
        http_request.extensions["timeout"] = _CONNECT_ONLY_TIMEOUT.as_dict()
        if (netloc := http_request.url.netloc) not in self._clients:
            self._clients[netloc] = open_client(httpx2.AsyncClient, url, limits=httpx2.Limits(max_connections=None))
        http_response, chunks, connection_error = None, [], ""
        try:
            async with aclosing(await self._clients[netloc].send(http_request, stream=True)) as http_response:
                async for chunk in http_response.aiter_bytes():
                    chunks.append(chunk)
        except httpx2.HTTPError as error:
            connection_error = describe_connection_error(error, url)
        if http_response is None:
            raise NoResponseError(connection_error)
        text = _redact_values(b"".join(chunks).decode("latin-1"), secrets)
        if http_response.is_error:  # in a success, the patterns could match inside a signature or an embedding
            text = redact_secrets(text, {})
        response_headers = {
            name: _redact_values(value, secrets)
            for name, value in _filter_headers(http_response.headers).items()
            if name != "content-encoding"
        }
        return RawResponse(http_response.status_code, response_headers, text.encode("latin-1")), connection_error

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def _post_json(self, request: Request, forwarding: Forwarding, body: Json) -> Response:
        headers = {name: value for name, value in forwarding.headers.items() if name != "content-encoding"}
        raw, connection_error = await self.exchange_messages(
            "POST", forwarding.url, headers, json.dumps(body).encode(), forwarding.secrets
        )
        try:
            if raw.status >= 300:
                raise create_status_error(raw)
            response = parse_raw_body(request, raw.body, connection_error)
        except ProviderError as error:
            error.raw = None if isinstance(error, NoResponseError) else raw  # a truncated body would look complete
            raise
        # The application gets the same headers from the provider as from the cache.
        content_type = raw.headers.get("content-type", "application/json")
        return replace(response, headers=raw.headers, raw=replace(raw, headers={"content-type": content_type}))


def create_status_error(raw: RawResponse) -> ProviderError:
    body = raw.body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        body = json.loads(body)
    return ProviderError(raw.status, body or "no details", raw.headers)


def _filter_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not _CONNECTION_HEADER_PATTERN.fullmatch(name)}


def _redact_values(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _remove_usage(stream: bytes) -> bytes:
    """Remove what `include_usage` adds: a chunk with no choices, and a null `usage` in the others."""

    def is_usage_chunk(event: bytes) -> bool:
        data = parse_event(event) if b'"usage"' in event else None
        return bool(data and data.get("usage") and not data.get("choices"))

    return b"".join(event for event in split_events(_NULL_USAGE_PATTERN.sub(b"", stream)) if not is_usage_chunk(event))
