"""OpenAI's and Gemini's embedding APIs."""

from surveygate.llm.apis.base import Address, Api, KeyPath, get_count, resolve_openai_address
from surveygate.llm.endpoints import Endpoint
from surveygate.llm.request import Json, Request, Response, TokenCounts

_VECTOR_KEYS = ("data", "embedding", "embeddings")
_USAGE_PATHS = (("usage", "prompt_tokens"), ("usage", "total_tokens"), ("usageMetadata", "promptTokenCount"))


class EmbeddingsApi(Api):
    """Only an application calls these. It receives the raw body, so the vectors are not parsed."""

    has_batches = has_output = False

    def resolve_address(self, request: Request, endpoint: Endpoint) -> Address:
        return resolve_openai_address(request, endpoint, "/embeddings")

    def list_limit_paths(self, request: Request) -> list[KeyPath]:
        return []

    def parse_response(self, body: Json, has_tools: bool) -> Response:
        if all(body.get(key) is None for key in _VECTOR_KEYS):
            raise ValueError
        return Response("", None, str(body.get("model") or ""), self.parse_usage(body))

    def parse_usage(self, body: object) -> TokenCounts:
        return TokenCounts(max(get_count(body, *path) for path in _USAGE_PATHS))
