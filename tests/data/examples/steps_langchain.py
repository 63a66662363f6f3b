"""Sixteen calls: an embedding, and for each of three models two in parallel, a stream and a tool loop."""

import json
import sys

from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

prompt, texts, arguments = sys.stdin.read(), [], []


@tool
def save(questions: list[str]) -> str:
    """Save the questions."""
    arguments.append({"questions": questions})
    return "ok"


# The length check would download a tokenizer.
vectors = [OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False).embed_query(prompt)]
for model in (
    ChatOpenAI(model="gpt-4.1-mini"),
    ChatOpenAI(model="gpt-4.1-mini", use_responses_api=True),
    ChatAnthropic(model="claude-haiku-4-5"),
):
    texts += [message.text for message in model.batch([prompt, prompt])]
    texts.append("".join(chunk.text for chunk in model.stream(prompt)))
    messages = [("user", prompt)]
    while (message := model.bind_tools([save]).invoke(messages)).tool_calls:
        messages += [message, *map(save.invoke, message.tool_calls)]
    texts.append(message.text)
print(json.dumps({"texts": texts, "arguments": arguments, "vectors": vectors}))
