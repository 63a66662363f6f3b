"""A cancelled run leaves no socket registered with the event loop."""

import asyncio
import socket

import pytest

from surveygate.application.proxy import ApplicationProxy


@pytest.mark.parametrize("iteration_count", range(1, 4))
async def test_proxy_cancelled_while_starting_unregisters_its_listener(iteration_count):
    async def serve_forever():
        async with ApplicationProxy(None, None, None).serve_connections(listener):
            await asyncio.Future()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, task = listener.fileno(), asyncio.create_task(serve_forever())
        for _ in range(iteration_count):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert not asyncio.get_running_loop().remove_reader(descriptor)
