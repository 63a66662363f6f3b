"""Relay the traffic that the proxy does not intercept, by the route that the user's proxy variables specify."""

import asyncio
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11
from socksio import SOCKSError, socks5

from surveygate.application.connection import READ_BYTES, HttpConnection


def get_port(url: SplitResult) -> int:
    return url.port or {"https": 443, "socks5": 1080, "socks5h": 1080}.get(url.scheme, 80)


def read_proxy_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the non-empty proxy variables by prefix. A lower-case name takes precedence, as in curl and urllib."""
    return {
        prefix: value
        for prefix in ("http", "https", "all", "no")
        if (value := environment.get(f"{prefix}_proxy", environment.get(f"{prefix.upper()}_PROXY")))
    }


class PassthroughRelay:
    """`environment` has the user's own proxy variables, and `ca_file` is the bundle that the application trusts."""

    def __init__(self, environment: Mapping[str, str], ca_file: str) -> None:
        self._proxy_variables, self._ca_file = read_proxy_variables(environment), ca_file

    async def relay_tunnel(self, client: HttpConnection, url: SplitResult) -> None:
        async with self._connect_server(url, is_tunnel=True) as server:
            await client.send_events(h11.Response(status_code=200, headers=[]))
            await client.relay_bytes(server)

    async def relay_request(self, client: HttpConnection, request: h11.Request, url: SplitResult) -> None:
        """Stream one request that has an absolute target, and its response."""
        headers = [item for item in request.headers.raw_items() if item[0].lower() != b"proxy-connection"]
        target = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
        proxy_url = self._find_proxy(url)
        is_proxied = proxy_url and proxy_url.scheme.startswith("http")
        if proxy_url and is_proxied:
            target, headers = url.geturl(), headers + _create_authorization_headers(proxy_url)
        if b"host" not in dict(request.headers):
            headers.append((b"Host", url.netloc.encode()))
        async with self._connect_server(url, is_tunnel=False) as server:
            if url.scheme == "https" and not is_proxied:  # axios sends these to a proxy unencrypted
                await server.writer.start_tls(_load_tls_context(self._ca_file), server_hostname=url.hostname)
            await server.send_events(h11.Request(method=request.method, target=target, headers=headers))
            await client.relay_body(server)
            while isinstance(response := await server.read_event(), h11.InformationalResponse):
                if response.status_code == 101:
                    await client.send_events(response)
                    await client.relay_bytes(server)
                    return
            if isinstance(response, h11.Response):
                headers = response.headers.raw_items()
                await client.send_events(
                    h11.Response(status_code=response.status_code, reason=response.reason, headers=headers)
                )
                await server.relay_body(client)

    @asynccontextmanager
    async def _connect_server(self, url: SplitResult, is_tunnel: bool) -> AsyncIterator[HttpConnection]:
        proxy_url = self._find_proxy(url)
        next_hop = proxy_url or url
        tls_context = _load_tls_context(self._ca_file) if proxy_url and proxy_url.scheme == "https" else None
        reader, writer = await asyncio.open_connection(next_hop.hostname, get_port(next_hop), ssl=tls_context)
        try:
            server = HttpConnection(h11.CLIENT, reader, writer)
            if proxy_url and proxy_url.scheme.startswith("socks"):
                await _open_socks_tunnel(server, url, proxy_url)
            elif proxy_url and is_tunnel:
                await _open_http_tunnel(server, url, proxy_url)
            yield server
        finally:
            writer.transport.abort()

    def _find_proxy(self, url: SplitResult) -> SplitResult | None:
        address = self._proxy_variables.get(url.scheme) or self._proxy_variables.get("all")
        if not address or proxy_bypass_environment(f"{url.hostname}:{get_port(url)}", self._proxy_variables):
            return None
        for network in self._proxy_variables.get("no", "").split(","):
            with suppress(ValueError):
                if ip_address(url.hostname or "") in ip_network(network.strip(), strict=False):
                    return None
        return urlsplit(address if "://" in address else f"http://{address}")


@lru_cache(maxsize=4)
def _load_tls_context(ca_file: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


def _get_credentials(proxy_url: SplitResult) -> tuple[bytes, bytes]:
    return unquote(proxy_url.username or "").encode(), unquote(proxy_url.password or "").encode()


def _create_authorization_headers(proxy_url: SplitResult) -> list[tuple[bytes, bytes]]:
    token = b64encode(b":".join(_get_credentials(proxy_url)))
    return [(b"Proxy-Authorization", b"Basic " + token)] if proxy_url.username else []


async def _open_http_tunnel(proxy: HttpConnection, url: SplitResult, proxy_url: SplitResult) -> None:
    headers = [(b"Host", url.netloc.encode()), *_create_authorization_headers(proxy_url)]
    await proxy.send_events(h11.Request(method="CONNECT", target=url.netloc, headers=headers), h11.EndOfMessage())
    await proxy.read_event()
    if proxy.parser.their_state is not h11.SWITCHED_PROTOCOL:
        raise ConnectionRefusedError


async def _open_socks_tunnel(proxy: HttpConnection, url: SplitResult, proxy_url: SplitResult) -> None:
    connection = socks5.SOCKS5Connection()

    async def exchange_messages(request: Any) -> None:
        try:
            connection.send(request)
            proxy.writer.write(connection.data_to_send())
            connection.receive_data(await proxy.reader.read(READ_BYTES))
        except SOCKSError as error:
            raise ConnectionRefusedError from error

    method = socks5.SOCKS5AuthMethod(b"\x02" if proxy_url.username else b"\x00")
    await exchange_messages(socks5.SOCKS5AuthMethodsRequest([method]))
    if proxy_url.username:
        await exchange_messages(socks5.SOCKS5UsernamePasswordRequest(*_get_credentials(proxy_url)))
    address = (url.hostname or "", get_port(url))
    await exchange_messages(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, address))
    if connection.state is not socks5.SOCKS5State.TUNNEL_READY:
        raise ConnectionRefusedError
