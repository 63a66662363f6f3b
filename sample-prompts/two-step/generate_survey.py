"""Write a survey in two model calls. The user prompt is on standard input, and the survey goes to standard output."""

import sys
from pathlib import Path

from openai import OpenAI

MODEL = "gpt-6-luna"
PROMPTS_DIRECTORY = Path(__file__).with_name("prompts")


def call_model(client: OpenAI, prompt_name: str, user_message: str) -> str:
    system_prompt = (PROMPTS_DIRECTORY / prompt_name).read_text()
    completion = client.chat.completions.create(
        model=MODEL,
        messages=[{"role": "system", "content": system_prompt}, {"role": "user", "content": user_message}],
    )
    return completion.choices[0].message.content or ""


def generate_survey(user_prompt: str) -> str:
    client = OpenAI()
    outline = call_model(client, "outline.txt", user_prompt)
    return call_model(client, "questions.txt", f"{user_prompt}\n\nOutline:\n{outline}")


if __name__ == "__main__":
    print(generate_survey(sys.stdin.read()))
