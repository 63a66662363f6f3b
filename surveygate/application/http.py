"""The HTTP messages of the application, and the interface between the proxy and whatever answers them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import parse_qsl, urlsplit

_CREDENTIAL_NAME = re.compile(r"auth|(?<!idempotency-)key$|token$|secret|^sig$|^code$", re.IGNORECASE)


@dataclass(frozen=True)
class HttpRequest:
    method: str
    target: str = field(repr=False)  # the absolute URL that the application requested
    headers: dict[str, str] = field(repr=False)  # by lower-case name
    body: bytes = field(repr=False)

    @property
    def host(self) -> str:
        return urlsplit(self.target).hostname or urlsplit(f"//{self.headers.get('host', '')}").hostname or ""

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def credentials(self) -> set[str]:
        parameters = [*self.headers.items(), *self.query.items()]
        return {value.rpartition(" ")[2] for name, value in parameters if _CREDENTIAL_NAME.search(name)}


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]  # without those that frame or encode the body
    body: bytes = field(repr=False)


class ProxyHandler(Protocol):
    """Answers the HTTP requests of one process."""

    @property
    def intercepted_hosts(self) -> frozenset[str] | None:
        """The hosts to decrypt and answer, as `host`, `host:port` or `.suffix`; None for all. Others pass through."""

    async def handle_request(self, request: HttpRequest) -> HttpResponse:
        """Return the response. It is cancelled if the client disconnects. An exception kills the process."""


def is_intercepted(host: str, port: int, intercepted_hosts: frozenset[str] | None) -> bool:
    """Return whether `intercepted_hosts` matches. Each file in hooks/ implements the same rule in its own language."""
    host = host.lower()
    names = {host, f"{host}:{port}", f"[{host}]:{port}"}
    return intercepted_hosts is None or any(
        pattern in names or (pattern.startswith(".") and host.endswith(pattern)) for pattern in intercepted_hosts
    )
