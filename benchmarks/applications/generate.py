"""A two-call generator on urllib. promptfoo passes the user prompt as an argument, surveygate on stdin."""

import json
import os
import sys
from pathlib import Path
from urllib.request import Request, urlopen


def call_model(prompt_name: str, user_message: str) -> str:
    system_prompt = Path(__file__).with_name(prompt_name).read_text()
    messages = [{"role": "system", "content": system_prompt}, {"role": "user", "content": user_message}]
    body = json.dumps({"model": "gpt-6-luna", "messages": messages}).encode()
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    with urlopen(Request(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)) as response:
        return json.load(response)["choices"][0]["message"]["content"]


user_prompt = sys.argv[1] if len(sys.argv) > 1 else sys.stdin.read()
outline = call_model("outline.txt", user_prompt)
print(call_model("questions.txt", f"{user_prompt}\n\nOutline:\n{outline}"))
