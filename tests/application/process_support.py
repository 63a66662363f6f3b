"""A proxy handler, servers and a runner for the tests of `ApplicationRunner`."""

import asyncio
import shutil
import ssl
import sys
from contextlib import asynccontextmanager

import pytest

from surveygate.application.http import HttpResponse
from surveygate.application.runner import ApplicationRunner
from tests.harness.repository import create_environment

SSE_BODY = 'data: {"text": "café"}\r\n\r\ndata: [DONE]\n\n'
CURL = "curl --silent --show-error --max-time 20"


class RecordingHandler:
    def __init__(self, *hosts):
        self.intercepted_hosts, self.requests = frozenset(hosts or ["llm.invalid"]), []

    async def handle_request(self, request):
        self.requests.append(request)
        return HttpResponse(200, {"content-type": "text/event-stream"}, SSE_BODY.encode())


def create_runner(directory, **variables):
    return ApplicationRunner(create_environment(directory) | variables, directory)


async def run_command(directory, command, handler=None, prompt="", timeout_seconds=60, **variables):
    return await create_runner(directory, **variables).run_process(
        command, prompt, handler or RecordingHandler(), directory=directory, timeout_seconds=timeout_seconds
    )


def create_command(directory, runtime, code):
    if runtime != "python" and not shutil.which(runtime):
        pytest.skip(f"needs {runtime}")
    (directory / "program").write_text(code)
    return [sys.executable if runtime == "python" else runtime, "program"]


async def answer_request(reader, writer):
    """Respond with the head of the request."""
    head = await reader.readuntil(b"\r\n\r\n")
    writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%b" % (len(head), head))
    writer.close()


@asynccontextmanager
async def open_server(handle_connection=answer_request, authority=None):
    """Yield the loopback `host:port` of a server, which uses TLS if there is an `authority`."""
    context = authority and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if authority:
        authority.issue_cert("127.0.0.1").configure_cert(context)
    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0, ssl=context) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
