import sys

from anthropic import Anthropic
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
reply = Anthropic().messages.create(
    model="claude-haiku-4-5",
    max_tokens=2048,
    system=SYSTEM,
    messages=[{"role": "user", "content": user}],
    tools=[{"name": "save_survey", "input_schema": Survey.model_json_schema()}],
    tool_choice={"type": "tool", "name": "save_survey"},
    metadata={"user_id": "user-123"},
)
print(next(block.input for block in reply.content if block.type == "tool_use"))
