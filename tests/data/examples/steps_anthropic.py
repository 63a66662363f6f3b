"""Five calls: two in parallel, a stream, and a streamed tool loop."""

import asyncio
import json
import sys

from anthropic import AsyncAnthropic

client = AsyncAnthropic()
options = {
    "model": "claude-sonnet-5-6",
    "max_tokens": 2048,
    "messages": [{"role": "user", "content": sys.stdin.read()}],
}
tools = [{"name": "save", "input_schema": {"type": "object"}}]


async def stream_message(**extra):
    async with client.messages.stream(**options, **extra) as stream:
        return await stream.get_final_message()


async def main():
    messages = await asyncio.gather(*(client.messages.create(**options) for _ in range(2)), stream_message())
    arguments = []
    while (message := await stream_message(tools=tools)).stop_reason == "tool_use":
        arguments.append((call := message.content[-1]).input)
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "ok"}
        options["messages"] += [
            {"role": "assistant", "content": message.content},
            {"role": "user", "content": [result]},
        ]
    print(
        json.dumps({"texts": [m.content[-1].text for m in (*messages, message)], "arguments": arguments, "vectors": []})
    )


asyncio.run(main())
