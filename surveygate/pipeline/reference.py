"""The replies of each source's last accepted configuration. They are in the cache, because a clone may be shallow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from surveygate.config.settings import Expectation
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import NoVerdict
from surveygate.llm.client import LlmClient
from surveygate.llm.prices import get_price_parameters
from surveygate.llm.request import Json, Request, Response, TokenCounts
from surveygate.pipeline.result_builder import list_model_versions
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.project import Project
from surveygate.sources.request_parts import get_response_schema
from surveygate.sources.request_template import RequestTemplate
from surveygate.support.fingerprint import compute_fingerprint
from surveygate.surveys.sample import GenerationResult, Sample, list_samples
from surveygate.surveys.settings import SurveyMapping


class StoredOutput(NamedTuple):
    response: Response
    calls: Sequence[Response]


@dataclass(frozen=True)
class ReferenceBaseline:
    id: str  # part of each reply's cache key, so that the replies of two references never mix
    commit: str
    model: str
    model_versions: Sequence[str]
    mapping: SurveyMapping
    schema: Mapping[str, Any] | None
    sent_columns: Sequence[str]
    # Every run updates the remaining fields.
    latest_fingerprint: str
    expectations: Sequence[Expectation] = ()
    change_commits: Sequence[str] = ()  # the short id and subject of each commit at which the fingerprint changed

    @classmethod
    def from_results(cls, template: RequestTemplate, results: Sequence[GenerationResult], commit: str) -> Self:
        times = [
            result.response.created if isinstance(result, Sample) and result.response else None for result in results
        ]
        samples, fingerprint = list_samples(results), template.fingerprint
        if isinstance(template, ApplicationTemplate):  # its version is known only by what it printed and cost
            fingerprint = compute_fingerprint(
                [(s.response and s.response.text, s.usage and s.usage.cost) for s in samples]
            )
        return cls(
            compute_fingerprint([fingerprint, times]),
            commit,
            template.request.model or max((sample.usage.model for sample in samples if sample.usage), default=""),
            list_model_versions(results),
            template.mapping,
            get_response_schema(template.request),
            template.sent_columns,
            fingerprint,
        )

    @classmethod
    def from_dict(cls, stored: Json) -> Self:
        return cls(
            id=stored["id"],
            commit=stored["commit"],
            model=stored["model"],
            model_versions=stored["snapshots"],
            mapping=SurveyMapping.from_dict(stored["shape"]),
            schema=stored["schema"],
            sent_columns=stored["columns"],
            latest_fingerprint=stored["change"],
            expectations=[Expectation.from_dict(entry) for entry in stored["expect"]],
            change_commits=stored["changed_at"],
        )

    def to_dict(self) -> Json:
        return {
            "id": self.id,
            "commit": self.commit,
            "model": self.model,
            "snapshots": self.model_versions,
            "shape": self.mapping.to_dict(),
            "schema": self.schema,
            "columns": self.sent_columns,
            "change": self.latest_fingerprint,
            "expect": [expectation.to_dict() for expectation in self.expectations],
            "changed_at": self.change_commits,
        }

    @property
    def provider(self) -> str:
        return self.model.partition("/")[0]


def validate_cache_durability(client: LlmClient) -> None:
    """Raise `NoVerdict` if the cache file cannot be written, since `baseline` would then store nothing."""
    if not client.is_cache_durable:
        raise NoVerdict(
            f"baseline cannot write to the cache, so the reference is unchanged. {' '.join(client.notices)} "
            "Fix that, or set SURVEYGATE_CACHE_DIR to a writable directory."
        )


class ReferenceStore:
    """The reference baselines of one config file."""

    def __init__(self, project: Project, client: LlmClient) -> None:
        self._client = client
        # Repositories on one machine share a cache. The part of a URL before @ may be a token that changes.
        remote_url = project.git and project.git.try_command("config", "remote.origin.url")
        self._key = "reference", remote_url.rpartition("@")[2] if remote_url else str(project.root), project.config_path

    def load_references(self, templates: Sequence[RequestTemplate]) -> dict[str, ReferenceBaseline]:
        """Return them by source. A new source inherits from the only removed one, or one with its fingerprint."""
        stored = self._client.load_value(self._key) or {}
        removed = {name: ReferenceBaseline.from_dict(value) for name, value in stored.items()}
        references = {name: removed.pop(name) for template in templates if (name := str(template.source)) in removed}
        added = [template for template in templates if str(template.source) not in references]
        return references | {
            str(template.source): reference
            for template in added
            for reference in removed.values()
            if reference.latest_fingerprint == template.fingerprint or len(added) == len(removed) == 1
        }

    def save_references(self, references: Mapping[str, ReferenceBaseline]) -> None:
        """Raises `NoVerdict` unless they, and the responses that were saved before them, are in the cache file."""
        validate_cache_durability(self._client)
        self._client.store_value(self._key, {name: reference.to_dict() for name, reference in references.items()})
        validate_cache_durability(self._client)

    def load_output(self, reference: ReferenceBaseline, prompt: UserPrompt) -> StoredOutput | None:
        stored = self._client.load_value(self._get_response_key(reference, prompt), reference.provider)
        if not stored:
            return None
        calls = []
        for call in stored.get("calls", ()):  # an earlier release stored none
            provider, _, name = call["model"].partition("/")
            request = Request(provider, "", {"model": name, **call["parameters"]})
            tokens = TokenCounts(call["input_tokens"], call["output_tokens"])
            calls.append(
                self._client.prices.add_list_cost(Response("", None, call["snapshot"], tokens, request=request))
            )
        return StoredOutput(Response(stored["text"], stored["stopped"]), calls)

    def save_responses(self, reference: ReferenceBaseline, results: Sequence[GenerationResult]) -> None:
        for sample in list_samples(results):
            assert sample.response
            calls = [
                {
                    "model": call.request.model,
                    "input_tokens": call.tokens.input_tokens,
                    "output_tokens": call.tokens.output_tokens,
                    "snapshot": call.model_version,
                    "parameters": get_price_parameters(call.request),
                }
                for call in sample.calls
                if call.request
            ]
            value = {"text": sample.response.text, "stopped": sample.response.finish_reason, "calls": calls}
            self._client.store_value(self._get_response_key(reference, sample.prompt), value, reference.provider)

    def _get_response_key(self, reference: ReferenceBaseline, prompt: UserPrompt) -> object:
        column_values = [prompt.columns.get(column) for column in reference.sent_columns]
        return self._key, reference.id, prompt.text, column_values, prompt.occurrence_index
