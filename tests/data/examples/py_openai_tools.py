import sys

from openai import OpenAI, pydantic_function_tool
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
reply = OpenAI().chat.completions.create(
    model="gpt-4.1-mini",
    messages=[{"role": "system", "content": SYSTEM}, {"role": "user", "content": user}],
    tools=[pydantic_function_tool(Survey, name="save_survey")],
    tool_choice={"type": "function", "function": {"name": "save_survey"}},
)
print(reply.choices[0].message.tool_calls[0].function.arguments)
