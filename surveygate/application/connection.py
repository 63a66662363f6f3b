"""An HTTP/1.1 connection over asyncio streams, to a client of the proxy or to a server behind it."""

import asyncio
from collections.abc import AsyncIterator

import h11

from surveygate.support.concurrency import open_task_group

READ_BYTES = 1 << 20  # more than a StreamReader buffers, so that one read empties it


class HttpConnection:
    def __init__(
        self, role: type[h11.CLIENT] | type[h11.SERVER], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.parser, self.reader, self.writer = h11.Connection(role), reader, writer

    async def read_event(self) -> object:
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            if self.parser.they_are_waiting_for_100_continue:
                await self.send_events(h11.InformationalResponse(status_code=100, headers=[]))
            self.parser.receive_data(await self.reader.read(READ_BYTES))
        return event

    async def read_body(self) -> AsyncIterator[h11.Data]:
        while isinstance(event := await self.read_event(), h11.Data):
            yield event

    async def send_events(self, *events: h11.Event) -> None:
        self.writer.write(b"".join(self.parser.send(event) or b"" for event in events))
        await self.writer.drain()

    async def relay_body(self, destination: HttpConnection) -> None:
        async for chunk in self.read_body():
            await destination.send_events(chunk)
        await destination.send_events(h11.EndOfMessage())

    async def relay_bytes(self, other: HttpConnection) -> None:
        """Copy bytes in both directions until both end, as after CONNECT or a protocol upgrade."""
        async with open_task_group() as task_group:
            upload = task_group.create_task(self._copy_bytes(other.writer))
            await other._copy_bytes(self.writer)
            await upload

    async def wait_until_disconnected(self) -> None:
        while data := await self.reader.read(READ_BYTES):
            self.parser.receive_data(data)

    async def _copy_bytes(self, writer: asyncio.StreamWriter) -> None:
        writer.write(self.parser.trailing_data[0])
        while data := await self.reader.read(READ_BYTES):
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
        else:
            writer.close()
