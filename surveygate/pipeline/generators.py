"""The implementations of `SampleGenerator`: from a request template, from the application, and from a recording."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from surveygate.config.settings import Policy
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.llm.request import Request, RequestFailedError, RequestGroup, Response, Transport
from surveygate.metrics.usage import sum_usage
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.request_parts import get_response_schema
from surveygate.sources.request_template import RequestTemplate
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.sample import GenerationFailure, GenerationResult, Sample
lazy from surveygate.application.command import CommandRunner

type _CommandRunner = CommandRunner  # a dataclass would resolve the lazy import


@dataclass(frozen=True)
class TemplateSampleGenerator:
    transport: Transport
    template: RequestTemplate
    parser: SurveyParser
    group: RequestGroup

    def build_request(self, prompt: UserPrompt, replicate_index: int = 0) -> Request:
        return replace(self.template.build_request(prompt, replicate_index), group=self.group)

    async def generate_sample(self, prompt: UserPrompt, replicate_index: int) -> GenerationResult:
        request = self.build_request(prompt, replicate_index)
        try:
            return parse_response(prompt, await self.transport.send_request(request), self.parser)
        except RequestFailedError as error:
            return GenerationFailure(error.reason, self.group.name, request.model, error.is_rejected)


@dataclass(frozen=True)
class ApplicationSampleGenerator:
    transport: Transport
    template: ApplicationTemplate
    parser: SurveyParser
    group: RequestGroup
    runner: _CommandRunner
    is_stale: Callable[[Response], bool]

    async def generate_sample(self, prompt: UserPrompt, replicate_index: int) -> GenerationResult:
        output = await self.runner.run_command(
            self.template, prompt, replicate_index, self.transport, self.group, self.is_stale
        )
        if isinstance(output, GenerationFailure):
            return output
        return parse_response(prompt, output.response, self.parser, output.calls)


@dataclass(frozen=True)
class RecordedSampleGenerator:
    replies_by_prompt: Mapping[str, str]
    parser: SurveyParser

    async def generate_sample(self, prompt: UserPrompt, replicate_index: int) -> GenerationResult:
        return Sample(prompt, self.parser.parse_reply(self.replies_by_prompt[prompt.text]))


def parse_response(
    prompt: UserPrompt, response: Response, parser: SurveyParser, calls: Sequence[Response] | None = None
) -> Sample:
    """`calls` are the model calls behind `response`, if it is not one itself."""
    calls, survey = (
        (response,) if calls is None else tuple(calls),
        parser.parse_reply(response.text, response.finish_reason),
    )
    return Sample(
        prompt, survey, sum_usage([call.usage for call in calls if call.usage]), response=response, calls=calls
    )


def create_parser(
    template: RequestTemplate, base: RequestTemplate, head: RequestTemplate, policy: Policy
) -> SurveyParser:
    """Return the parser for the replies of `template`, in a comparison of `base` with `head`."""
    # If head drops the schema, no side is checked against one: otherwise `breaks_schema` would seem to improve.
    schema = get_response_schema(head.request) and get_response_schema(template.request)
    return SurveyParser(base.mapping, policy.rules.features, head.mapping, schema=schema)
