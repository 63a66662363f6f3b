"""Eight calls: an embedding, two in parallel, a stream, two interactions, and an automatic tool loop."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from google import genai

client, prompt, arguments = genai.Client(), sys.stdin.read(), []
options = {"model": "gemini-2.5-flash", "contents": prompt}


def save(questions: list[str]) -> str:
    """Save the questions."""
    arguments.append({"questions": questions})
    return "ok"


vectors = [client.models.embed_content(model="gemini-embedding-001", contents=prompt).embeddings[0].values]
with ThreadPoolExecutor() as pool:
    texts = list(pool.map(lambda _: client.models.generate_content(**options).text, range(2)))
texts.append("".join(chunk.text or "" for chunk in client.models.generate_content_stream(**options)))
texts.append(client.interactions.create(model="gemini-2.5-flash", input=prompt).steps[-1].content[0].text)
events = client.interactions.create(model="gemini-2.5-flash", input=prompt, stream=True)
texts.append("".join(event.delta.text for event in events if event.event_type == "step.delta"))
texts.append(client.models.generate_content(**options, config={"tools": [save]}).text)
print(json.dumps({"texts": texts, "arguments": arguments, "vectors": vectors}))
