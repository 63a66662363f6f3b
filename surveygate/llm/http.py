"""The innermost transport: HTTP through the vendors' SDKs, and their batch endpoints."""

import json
import re
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

import httpx2

from surveygate.errors import NoVerdict
from surveygate.llm.apis import APIS
from surveygate.llm.apis.base import Address
from surveygate.llm.endpoints import PROVIDERS, Endpoint, resolve_endpoint
from surveygate.llm.errors import NoResponseError, ProviderError
from surveygate.llm.forwarding import Forwarder
from surveygate.llm.parsing import ANTHROPIC_ERROR_STATUSES, parse_response
from surveygate.llm.request import Json, Request, Response
from surveygate.support.imports import defer_imports
from surveygate.support.network import describe_connection_error, open_client

_SAFE_HEADER_PATTERN = re.compile(
    r"host|accept(-encoding)?|connection|content-(type|length)|transfer-encoding|user-agent|anthropic-version"
)
_STORE_ERROR_PATTERN = re.compile(r"""['"`]store\\?['"`]|(parameter|argument|field|property|supplied)s?:? store\b""")
_CONNECT_ONLY_TIMEOUT = httpx2.Timeout(None, connect=5)  # AdaptiveTimeoutTransport limits the rest
_MAX_CLOCK_SKEW_SECONDS = 300

type BatchResult = Json | ProviderError  # a response body, or the error of that row


def _import_sdk(name: str) -> Any:
    """Import an SDK, but each of its hundreds of API types only on first use. They take most of the import time."""
    types_package = f"{name}.types"

    def is_deferred(importer_name: str, imported_name: str) -> bool:
        if importer_name.partition(".")[0] != name or not imported_name.startswith(types_package):
            return False
        # A model's own imports stay eager, because pydantic reads its module's namespace.
        return not importer_name.startswith(types_package) or hasattr(sys.modules[importer_name], "__path__")

    with defer_imports(is_deferred):
        return import_module(name)


class Connection(ABC):
    """An SDK client for one address. Constructing the first one imports the SDK, which is slow."""

    def __init__(self, endpoint: Endpoint, address: Address, sdk_name: str, client_class_name: str) -> None:
        if not endpoint.key.isascii() or not endpoint.key.isprintable():
            raise NoVerdict(f"{endpoint.key_variable} holds characters that no key has. Paste it again.")
        sdk = _import_sdk(sdk_name)
        self._endpoint, self._address, self._sdk = endpoint, address, sdk
        self._rejects_store_parameter = False
        hooks = {"request": [self._set_headers]}
        self._client = getattr(sdk, client_class_name)(
            api_key=endpoint.key,
            base_url=address.base_url,
            max_retries=0,
            default_query=dict(address.query),
            http_client=open_client(sdk.DefaultAsyncHttpxClient, address.base_url, event_hooks=hooks),
        )

    async def send_request(self, request: Request) -> Response:
        body = request.body
        if self._rejects_store_parameter:
            body = {key: value for key, value in body.items() if key != "store"}
        try:
            with self.translate_sdk_errors():  # `post` sends the body unchanged, even fields unknown to the SDK
                http_response = await self._client.post(
                    self._address.path, body=body, cast_to=httpx2.Response, options={"timeout": _CONNECT_ONLY_TIMEOUT}
                )
        except ProviderError as error:
            if "store" not in body or error.rejected_output is not None or not self._is_store_unsupported(error):
                raise
            self._rejects_store_parameter = True
            return await self.send_request(request)
        try:
            response_body = http_response.json()
        except ValueError, RecursionError:
            raise NoResponseError("the answer was not JSON") from None
        return replace(parse_response(request, response_body), headers=http_response.headers)

    @contextmanager
    def translate_sdk_errors(self) -> Iterator[None]:
        try:
            yield
        except self._sdk.APIStatusError as error:
            body, response_body = error.body or "no details", None  # OpenAI's SDK retains only the `error` key
            with suppress(ValueError, RecursionError, httpx2.StreamError):
                response_body = error.response.json()
            raise ProviderError(error.status_code, body, error.response.headers, response_body) from None
        except (self._sdk.APIConnectionError, httpx2.HTTPError) as error:
            raise NoResponseError(describe_connection_error(error, self._endpoint.base_url)) from None

    async def close(self) -> None:
        await self._client.close()

    @abstractmethod
    async def prepare_batch(self, bodies: Mapping[str, Json]) -> str:
        """Do the free part of a submission, and return a token by which `find_batch` can identify the batch."""

    @abstractmethod
    async def submit_batch(self, token: str, bodies: Mapping[str, Json]) -> str:
        """Create the batch, and return its id."""

    @abstractmethod
    async def find_batch(self, token: str, known_batch_ids: Collection[str]) -> str | None: ...

    @abstractmethod
    async def is_batch_finished(self, batch_id: str) -> bool: ...

    @abstractmethod
    def iter_batch_results(self, batch_id: str) -> AsyncIterator[tuple[str, BatchResult]]: ...

    def _is_store_unsupported(self, error: ProviderError) -> bool:
        # OpenAI and Azure implement `store`, so omitting it there could make them retain the prompt.
        implements_store = self._endpoint.name == "azure" or self._endpoint.base_url == PROVIDERS["openai"].default_url
        return (
            not implements_store and error.status in (400, 422) and bool(_STORE_ERROR_PATTERN.search(error.body_text))
        )

    async def _set_headers(self, request: httpx2.Request) -> None:
        """Send each key only to its own host: an SDK follows redirects, and adds headers from its own variables."""
        provider, key, key_header = self._endpoint.name, self._endpoint.key, self._address.key_header
        is_sdk_vendor = provider == self._sdk.__name__
        trusted_urls = [self._address.base_url, *([PROVIDERS[provider].default_url] if is_sdk_vendor else [])]
        is_trusted_host = any(request.url.netloc == httpx2.URL(url).netloc for url in trusted_urls)
        if not (is_sdk_vendor and is_trusted_host):
            for name in [name for name in request.headers if not _SAFE_HEADER_PATTERN.fullmatch(name)]:
                del request.headers[name]
        request.headers.update(dict(self._address.headers))
        if is_trusted_host and key_header != "authorization":
            request.headers.pop("authorization", None)
            request.headers[key_header] = key
        elif is_trusted_host:
            request.headers.setdefault(key_header, f"Bearer {key}")


class OpenAiConnection(Connection):
    """OpenAI's SDK. It also sends Gemini's requests, which are plain JSON posts."""

    def __init__(self, endpoint: Endpoint, address: Address) -> None:
        super().__init__(endpoint, address, "openai", "AsyncOpenAI")
        self._batch_path = "/v1" + address.path.removeprefix(f"/deployments/{address.deployment}")

    async def prepare_batch(self, bodies: Mapping[str, Json]) -> str:
        deployment = self._address.deployment
        overrides = {"model": deployment} if deployment else {}  # a row's URL cannot name the deployment
        rows = (
            {"custom_id": row_id, "method": "POST", "url": self._batch_path, "body": body | overrides}
            for row_id, body in bodies.items()
        )
        content = "\n".join(map(json.dumps, rows)).encode()
        return str((await self._client.files.create(file=("surveygate.jsonl", content), purpose="batch")).id)

    async def submit_batch(self, token: str, bodies: Mapping[str, Json]) -> str:
        batch = await self._client.batches.create(
            input_file_id=token, endpoint=self._batch_path, completion_window="24h"
        )
        return str(batch.id)

    async def find_batch(self, token: str, known_batch_ids: Collection[str]) -> str | None:
        async for batch in self._client.batches.list(limit=100):
            if batch.input_file_id == token:
                return str(batch.id)
        return None

    async def is_batch_finished(self, batch_id: str) -> bool:
        batch = await self._client.batches.retrieve(batch_id)
        return batch.status in ("completed", "expired", "cancelled", "failed")

    async def iter_batch_results(self, batch_id: str) -> AsyncIterator[tuple[str, BatchResult]]:
        batch = await self._client.batches.retrieve(batch_id)
        if batch.status == "failed":
            raise ProviderError(400, batch.errors.to_dict().get("data") if batch.errors else "the batch failed")
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            for line in filter(bytes.strip, (await self._client.files.content(file_id)).content.splitlines()):
                row = json.loads(line)
                response = row.get("response") or {}
                if (status := response.get("status_code")) == 200:
                    yield row["custom_id"], response["body"]
                else:
                    yield row["custom_id"], ProviderError(status, row.get("error") or response.get("body"))


class AnthropicConnection(Connection):
    def __init__(self, endpoint: Endpoint, address: Address) -> None:
        super().__init__(endpoint, address, "anthropic", "AsyncAnthropic")

    async def prepare_batch(self, bodies: Mapping[str, Json]) -> str:
        """Return the row count and the time, because Anthropic's batches have no label."""
        return f"{len(bodies)} {time.time()}"

    async def submit_batch(self, token: str, bodies: Mapping[str, Json]) -> str:
        rows = [{"custom_id": row_id, "params": body} for row_id, body in bodies.items()]
        return str((await self._client.messages.batches.create(requests=rows)).id)

    async def find_batch(self, token: str, known_batch_ids: Collection[str]) -> str | None:
        row_count, submission_time = map(float, token.split())
        candidates = []
        async for batch in self._client.messages.batches.list(limit=100):  # newest first
            if (offset_seconds := batch.created_at.timestamp() - submission_time) < -_MAX_CLOCK_SKEW_SECONDS:
                break
            if batch.id not in known_batch_ids and sum(batch.request_counts.to_dict().values()) == row_count:
                candidates.append((abs(offset_seconds), str(batch.id)))
        return min(candidates)[1] if candidates else None

    async def is_batch_finished(self, batch_id: str) -> bool:
        return bool((await self._client.messages.batches.retrieve(batch_id)).processing_status == "ended")

    async def iter_batch_results(self, batch_id: str) -> AsyncIterator[tuple[str, BatchResult]]:
        async for row in await self._client.messages.batches.results(batch_id):
            result = row.result.to_dict(warnings=False)
            if result["type"] == "succeeded":
                yield row.custom_id, result["message"]
            else:
                error = result.get("error") or {"message": f"the batch was {result['type']}"}
                status = ANTHROPIC_ERROR_STATUSES.get(error.get("error", error).get("type"))
                yield row.custom_id, ProviderError(status, error)


class HttpTransport:
    """Makes one attempt, through the `Connection` for the request's address."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._connections: dict[tuple[str, Address], Connection] = {}
        self._forwarder = Forwarder()

    async def send_request(self, request: Request) -> Response:
        transport = self._forwarder if request.forwarding else self.get_connection(request)
        return await transport.send_request(request)

    def get_connection(self, request: Request) -> Connection:
        api, endpoint = APIS[request.api], resolve_endpoint(request.provider, self._environment)
        address = api.resolve_address(request, endpoint)
        if (key := (request.provider, address)) not in self._connections:
            connection_class = AnthropicConnection if api.sdk_name == "anthropic" else OpenAiConnection
            self._connections[key] = connection_class(endpoint, address)
        return self._connections[key]

    async def close(self) -> None:
        await self._forwarder.close()
        for connection in self._connections.values():
            await connection.close()
