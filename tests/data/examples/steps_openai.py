"""Nine calls: two embeddings, two in parallel, plain and streamed in two APIs, and a streamed tool loop."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI

client, prompt = OpenAI(), sys.stdin.read()
options = {"model": "gpt-6-luna", "messages": [{"role": "user", "content": prompt}]}
tools = [{"type": "function", "function": {"name": "save", "parameters": {"type": "object"}}}]

vectors = [
    client.embeddings.create(model="text-embedding-3-small", input=prompt, **extra).data[0].embedding
    for extra in ({}, {"encoding_format": "float"})  # the SDK's default is base64
]
with ThreadPoolExecutor() as pool:
    texts = list(pool.map(lambda _: client.chat.completions.create(**options).choices[0].message.content, range(2)))
# This fails on a usage chunk, which has no choices.
texts.append("".join(c.choices[0].delta.content or "" for c in client.chat.completions.create(**options, stream=True)))
texts.append(client.responses.create(model="gpt-6-luna", input=prompt).output_text)
with client.responses.stream(model="gpt-6-luna", input=prompt) as stream:
    texts.append(stream.get_final_response().output_text)

arguments = []
while True:
    with client.chat.completions.stream(**options, tools=tools) as stream:
        message = stream.get_final_completion().choices[0].message
    if not message.tool_calls:
        break
    arguments += [json.loads(call.function.arguments) for call in message.tool_calls]
    options["messages"] += [
        message,
        *({"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in message.tool_calls),
    ]
print(json.dumps({"texts": [*texts, message.content], "arguments": arguments, "vectors": vectors}))
