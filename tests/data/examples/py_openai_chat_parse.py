import sys

from openai import OpenAI
from pydantic import BaseModel, Field

SYSTEM = "You write short, neutral surveys. Ask one thing per question."


class Question(BaseModel):
    text: str = Field(description="The question as the respondent sees it")
    type: str = Field(description="open_ended, single_choice or rating")
    options: list[str]


class Survey(BaseModel):
    title: str
    questions: list[Question]


user = "Write a survey for this request: " + sys.stdin.read()
reply = OpenAI().chat.completions.parse(
    model="gpt-4.1-mini",
    messages=[{"role": "system", "content": SYSTEM}, {"role": "user", "content": user}],
    response_format=Survey,
)
print(reply.choices[0].message.parsed.model_dump_json())
