"""A loopback proxy for one process. A `ProxyHandler` answers the hosts that it intercepts; the rest pass through."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http.client import responses as reason_phrases
from urllib.parse import SplitResult, urlsplit

import h11

from surveygate.application.certificates import CertificateAuthority
from surveygate.application.connection import READ_BYTES, HttpConnection
from surveygate.application.http import HttpRequest, HttpResponse, ProxyHandler, is_intercepted
from surveygate.application.passthrough import PassthroughRelay, get_port
from surveygate.support.concurrency import open_task_group
from surveygate.support.files import MIB

_TLS_HANDSHAKE_BYTE = b"\x16"
_MAX_BODY_BYTES = 64 * MIB
_OVERSIZE_RESPONSE = HttpResponse(
    413,
    {"content-type": "application/json"},
    b'{"error": {"message": "The request body exceeds surveygate\'s limit of %d MiB."}}' % (_MAX_BODY_BYTES // MIB),
)


class ApplicationProxy:
    """Accepts proxy requests, and connections that a hook redirected from another host, with or without TLS."""

    def __init__(self, handler: ProxyHandler, authority: CertificateAuthority, relay: PassthroughRelay) -> None:
        self._handler, self._authority, self._relay = handler, authority, relay
        self._connection_tasks: set[asyncio.Task[None]] = set()
        self.handler_error: asyncio.Future[Exception] = asyncio.Future()
        self.passthrough_addresses: set[tuple[str, int]] = set()
        self.credentials: set[str] = set()  # of the intercepted requests
        self.distrusted_hosts: set[str] = set()  # for which the client ended the TLS handshake

    @asynccontextmanager
    async def serve_connections(self, listener: socket.socket) -> AsyncIterator[None]:
        """On exit, close every connection, and wait until the cancelled handlers have finished."""

        def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if not server.is_serving():
                writer.transport.abort()
                return
            task = asyncio.create_task(self._serve_connection(reader, writer))
            self._connection_tasks.add(task)
            task.add_done_callback(self._connection_tasks.discard)

        # Serving starts inside `try`: a cancellation would otherwise leave the listener registered with the event loop,
        # and a later socket with the same descriptor would never be read.
        server = await asyncio.start_server(
            accept_connection, sock=listener, backlog=socket.SOMAXCONN, start_serving=False
        )
        try:
            await server.start_serving()
            yield
        finally:
            server.close()
            server.abort_clients()
            for task in self._connection_tasks:
                task.cancel()
            await asyncio.gather(*self._connection_tasks, return_exceptions=True)

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError, h11.ProtocolError):  # a peer may be killed, or may not use HTTP
                await self._serve_requests(reader, writer, tunnel_url=None)
        finally:
            writer.close()

    async def _serve_requests(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, tunnel_url: SplitResult | None
    ) -> None:
        client, data = HttpConnection(h11.SERVER, reader, writer), await reader.read(READ_BYTES)
        if uses_tls := data.startswith(_TLS_HANDSHAKE_BYTE) and not reader.at_eof():
            reader.feed_data(data)
            await self._start_tls(writer, (tunnel_url and tunnel_url.hostname) or "127.0.0.1")
        else:
            client.parser.receive_data(data)
        while isinstance(request := await client.read_event(), h11.Request):
            target = request.target.decode()
            if request.method == b"CONNECT":
                await client.read_event()
                await self._serve_tunnel(client, urlsplit(f"https://{target}"))
                return
            if target.startswith("/"):  # the client believes that it is connected to the server
                host = dict(request.headers).get(b"host", b"").decode()
                if tunnel_url and (uses_tls, tunnel_url.port) in ((True, 443), (False, 80)):
                    host = tunnel_url.netloc.rpartition(":")[0]
                elif tunnel_url:
                    host = tunnel_url.netloc
                await self._answer_request(client, request, f"{'https' if uses_tls else 'http'}://{host}{target}")
            elif self._record_passthrough(url := urlsplit(target)):
                await self._relay.relay_request(client, request, url)
            else:
                await self._answer_request(client, request, target)
            client.parser.start_next_cycle()  # raises unless both sides keep the connection alive

    async def _serve_tunnel(self, client: HttpConnection, url: SplitResult) -> None:
        if self._record_passthrough(url):
            await self._relay.relay_tunnel(client, url)
        else:
            await client.send_events(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
            await self._serve_requests(client.reader, client.writer, url)

    def _record_passthrough(self, url: SplitResult) -> bool:
        """Return whether `url` passes through."""
        address = (url.hostname or "", get_port(url))
        if is_intercepted(*address, self._handler.intercepted_hosts):
            return False
        self.passthrough_addresses.add(address)
        return True

    async def _start_tls(self, writer: asyncio.StreamWriter, host: str) -> None:
        try:
            await writer.start_tls(self._authority.get_server_context(host, self._handler.intercepted_hosts))
        except OSError:
            self.distrusted_hosts.add(host)
            raise

    async def _answer_request(self, client: HttpConnection, head: h11.Request, target: str) -> None:
        body = bytearray()
        async for chunk in client.read_body():
            if len(body) <= _MAX_BODY_BYTES:
                body += chunk.data
        headers: dict[str, str] = {}
        for raw_name, raw_value in head.headers:
            name, value = raw_name.decode(), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        response = _OVERSIZE_RESPONSE
        if len(body) <= _MAX_BODY_BYTES:
            request = HttpRequest(head.method.decode(), target, headers, bytes(body))
            self.credentials.update(request.credentials)
            async with open_task_group() as task_group:
                handler_task = task_group.create_task(self._call_handler(request))
                disconnect_task = task_group.create_task(client.wait_until_disconnected())
                await asyncio.wait((handler_task, disconnect_task), return_when=asyncio.FIRST_COMPLETED)
            if handler_task.cancelled():
                raise ConnectionResetError
            response = handler_task.result()
        response_headers = {**response.headers, "content-length": str(len(response.body))}
        await client.send_events(
            h11.Response(
                status_code=response.status,
                reason=reason_phrases.get(response.status, ""),
                headers=[(name.encode(), value.encode()) for name, value in response_headers.items()],
            ),
            h11.Data(b"" if head.method == b"HEAD" else response.body),
            h11.EndOfMessage(),
        )

    async def _call_handler(self, request: HttpRequest) -> HttpResponse:
        try:
            return await self._handler.handle_request(request)
        except Exception as error:
            if not self.handler_error.done():
                self.handler_error.set_result(error)
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
        # Closing the connection would run the client's retries and error handlers before the process is killed.
        return await asyncio.Future()
