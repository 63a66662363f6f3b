"""The proxy answers the intercepted hosts through its handler, and relays all other traffic."""

import asyncio
import gzip

import pytest
import trustme

from surveygate.application.http import is_intercepted
from tests.application.process_support import (
    CURL,
    SSE_BODY,
    RecordingHandler,
    answer_request,
    create_command,
    open_server,
    run_command,
)

# Each prints the response to a GET request for the URL on its standard input.
CLIENTS = {
    "curl": ("sh", f"{CURL} $(cat)"),
    "urllib": ("python", "import urllib.request as u; print(u.urlopen(input()).read().decode(), end='')"),
    "fetch": (
        "node",
        "fetch(require('fs').readFileSync(0, 'utf8')).then(r => r.text()).then(t => process.stdout.write(t))",
    ),
    "streams": ("php", "<?php echo file_get_contents(fgets(STDIN));"),
}


@pytest.mark.parametrize(
    ("host", "port", "expected"),
    [("API.test", 8, True), ("a.b.test", 443, True), ("ab.test", 443, False), ("::1", 81, True), ("::1", 82, False)],
)
def test_host_matches_by_name_suffix_or_port(host, port, expected):
    assert is_intercepted(host, port, frozenset({"api.test", ".b.test", "[::1]:81"})) is expected


@pytest.mark.parametrize("url", ["https://a.llm.invalid/v1?q=1", "http://{}/v1", "https://{}/v1"])
@pytest.mark.parametrize("client", CLIENTS)
async def test_handler_receives_url_and_client_receives_body(tmp_path, client, url):
    async with open_server() as address:
        handler, url = RecordingHandler(".llm.invalid", address), url.format(address)
        result = await run_command(tmp_path, create_command(tmp_path, *CLIENTS[client]), handler, url, NO_PROXY="*")
    assert (result.stdout, result.passthrough_hosts) == (SSE_BODY, set())
    assert [request.target for request in handler.requests] == [url]


@pytest.mark.parametrize("client", CLIENTS)
async def test_other_host_is_reported_and_verified_with_user_certificates(tmp_path, client):
    authority, bundle_path, handler = trustme.CA(), str(tmp_path / "user.pem"), RecordingHandler("127.0.0.1:81")
    authority.cert_pem.write_to_path(bundle_path)
    async with open_server(authority=authority) as address:
        command, variables = create_command(tmp_path, *CLIENTS[client]), ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
        result = await run_command(
            tmp_path, command, handler, f"https://{address}/a", **dict.fromkeys(variables, bundle_path)
        )
    assert result.stdout.startswith("GET /a HTTP/1.")
    assert (result.passthrough_hosts, handler.requests) == ({address}, [])


async def test_untrusted_certificate_of_other_host_reaches_client(tmp_path):
    async with open_server(authority=trustme.CA()) as address:
        result = await run_command(tmp_path, f"{CURL} https://{address}/")
    assert result.exit_status == 60  # curl could not verify the certificate


async def test_one_connection_serves_intercepted_and_other_hosts(tmp_path):
    async with open_server() as address:
        result = await run_command(tmp_path, f"{CURL} http://llm.invalid/ 'http://{address}/a?b=1' http://llm.invalid/")
    _, relayed_head, _ = result.stdout.split(SSE_BODY)
    assert relayed_head.startswith(f"GET /a?b=1 HTTP/1.1\r\nHost: {address}\r\n")
    assert "Proxy-" not in relayed_head


async def test_connection_is_kept_alive(tmp_path):
    options = "-o /dev/null -o /dev/null -w '%{num_connects} %{content_type},'"
    result = await run_command(tmp_path, f"{CURL} {options} https://llm.invalid/ https://llm.invalid/")
    assert result.stdout == "1 text/event-stream,0 text/event-stream,"


async def test_chunked_gzip_body_follows_100_continue(tmp_path):
    (tmp_path / "body").write_bytes(body := gzip.compress(b"{}"))
    options = "-H 'Transfer-Encoding: chunked' -H 'Content-Encoding: gzip' -H 'Expect: 100-continue' --include"
    handler = RecordingHandler()
    result = await run_command(tmp_path, f"{CURL} {options} --data-binary @body https://llm.invalid/", handler)
    assert "HTTP/1.1 100" in result.stdout
    assert (handler.requests[0].body, handler.requests[0].headers["content-encoding"]) == (body, "gzip")


async def test_parallel_requests_are_handled_concurrently(tmp_path):
    barrier = asyncio.Barrier(3)

    class BarrierHandler(RecordingHandler):
        async def handle_request(self, request):
            await barrier.wait()
            return await super().handle_request(request)

    command = f"{CURL} --parallel --parallel-immediate 'https://llm.invalid/[1-3]'"
    assert (await run_command(tmp_path, command, BarrierHandler())).stdout == SSE_BODY * 3


async def test_disconnect_cancels_handler(tmp_path):
    class BlockingHandler(RecordingHandler):
        async def handle_request(self, request):
            (tmp_path / "received").touch()
            try:
                await asyncio.Future()
            finally:
                (tmp_path / "cancelled").touch()

    command = (
        f"{CURL} https://llm.invalid/ & until [ -e received ]; do sleep 0.01; done; "
        "kill $!; until [ -e cancelled ]; do sleep 0.01; done"
    )
    assert (await run_command(tmp_path, command, BlockingHandler(), timeout_seconds=10)).exit_status == 0


async def test_python_client_gets_connection_refused_from_closed_port(tmp_path):
    async with open_server() as address:
        pass
    result = await run_command(tmp_path, create_command(tmp_path, *CLIENTS["urllib"]), prompt=f"http://{address}/")
    assert "Connection refused" in result.error_excerpt


async def test_protocol_upgrade_is_relayed(tmp_path):
    async def upgrade_protocol(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
        writer.write(await reader.readline())
        writer.close()

    code = """
import os, socket
connection = socket.create_connection(("127.0.0.1", os.environ["http_proxy"].rpartition(":")[2]))
connection.sendall(f"GET {input()} HTTP/1.1\\r\\n".encode())
connection.sendall(b"Host: a\\r\\nConnection: Upgrade\\r\\nUpgrade: echo\\r\\n\\r\\nframe\\n")
print(connection.makefile().read())
"""
    async with open_server(upgrade_protocol) as address:
        result = await run_command(tmp_path, create_command(tmp_path, "python", code), prompt=f"http://{address}/")
    assert result.stdout.split()[-1] == "frame"


@pytest.mark.parametrize("client", ["curl", "urllib"])
async def test_user_proxy_receives_request_with_credentials(tmp_path, client):
    command = create_command(tmp_path, *CLIENTS[client])
    async with open_server() as address:
        result = await run_command(tmp_path, command, prompt="http://api.invalid/a", HTTP_PROXY=f"http://u:p@{address}")
    assert result.stdout.startswith("GET http://api.invalid/a HTTP/1.1")
    assert "Proxy-Authorization: Basic dTpw" in result.stdout
    assert result.passthrough_hosts == {"api.invalid"}


@pytest.mark.parametrize(
    ("scheme", "exchanges"),
    [
        ("http", [(b"\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n")]),
        ("socks5", [(b"\x05\x01\x00", b"\x05\x00"), (b"api.invalid\x00\x50", b"\x05\x00\x00\x01" + bytes(6))]),
    ],
)
async def test_tunnel_goes_through_user_proxy(tmp_path, scheme, exchanges):
    async def open_tunnel(reader, writer):
        for request_end, response in exchanges:
            await reader.readuntil(request_end)
            writer.write(response)
        await answer_request(reader, writer)

    async with open_server(open_tunnel) as address:
        command = f"{CURL} --proxytunnel http://api.invalid/a"
        result = await run_command(tmp_path, command, HTTPS_PROXY=f"{scheme}://{address}")
    assert result.stdout.startswith("GET /a HTTP/1.1")


@pytest.mark.parametrize("no_proxy", ["a.invalid, 127.0.0.1", "127.0.0.0/8", "*"])
async def test_no_proxy_bypasses_user_proxy(tmp_path, no_proxy):
    async with open_server() as address:
        result = await run_command(tmp_path, f"{CURL} http://{address}/a", HTTP_PROXY=address, NO_PROXY=no_proxy)
    assert result.stdout.startswith("GET /a HTTP/1.1")


async def test_rejected_certificate_is_explained(tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "own.pem")
    result = await run_command(tmp_path, f"{CURL} --cacert own.pem https://llm.invalid/; sleep 0.1; false")
    assert "rejected the proxy's certificate for llm.invalid" in result.error_excerpt


async def test_php_stream_exposes_response_headers(tmp_path):
    code = "<?php file_get_contents('https://llm.invalid/'); echo $GLOBALS['http_response_header'][0];"
    assert (await run_command(tmp_path, create_command(tmp_path, "php", code))).stdout == "HTTP/1.1 200 OK"
