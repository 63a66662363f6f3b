import sys

from google import genai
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
config = {"system_instruction": SYSTEM, "response_mime_type": "application/json", "response_schema": Survey}
client = genai.Client()
print(client.models.generate_content(model="gemini-2.5-flash", contents=user, config=config).text)
