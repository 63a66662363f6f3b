"""The URLs and JSON formats of the model APIs. This code opens no connection."""

from surveygate.llm.apis.base import Api
from surveygate.llm.apis.chat import ChatApi
from surveygate.llm.apis.embeddings import EmbeddingsApi
from surveygate.llm.apis.gemini import GeminiApi
from surveygate.llm.apis.interactions import InteractionsApi
from surveygate.llm.apis.messages import MessagesApi
from surveygate.llm.apis.responses import ResponsesApi

# To add an API, subclass `Api` and add an entry here.
APIS: dict[str, Api] = {
    "chat": ChatApi(),
    "responses": ResponsesApi(),
    "messages": MessagesApi(),
    "gemini": GeminiApi(),
    "interactions": InteractionsApi(),
    "embeddings": EmbeddingsApi(),
}
