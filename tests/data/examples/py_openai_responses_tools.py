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
reply = OpenAI().responses.create(
    model="gpt-4.1-mini",
    instructions=SYSTEM,
    input=user,
    tools=[{"type": "function", "name": "save_survey", "parameters": Survey.model_json_schema(), "strict": False}],
    tool_choice="required",
)
print(next(item.arguments for item in reply.output if item.type == "function_call"))
