import sys

from langchain_openai import ChatOpenAI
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
model = ChatOpenAI(model="gpt-4.1-mini").with_structured_output(Survey)
print(model.invoke([("system", SYSTEM), ("user", user)]).model_dump_json())
