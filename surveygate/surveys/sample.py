"""`Sample`, the unit of observation, and `SampleGenerator`, its source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from surveygate.datasets.user_prompts import UserPrompt
from surveygate.llm.request import Response, Usage
from surveygate.surveys.survey import FaultInstance, ParsedReply, Survey

BASE_SIDE, HEAD_SIDE = "the old side", "the new side"
CRASHED_FINISH_REASON = "the application crashed"


@dataclass(frozen=True, slots=True)
class GenerationFailure:
    """A user prompt that got no reply. It is missing data, never an invalid reply."""

    reason: str
    subject: str  # what was generating, such as `BASE_SIDE` or the judge
    model: str = ""  # empty for a command
    is_rejected: bool = False  # the provider refused the request, so a retry cannot succeed
    has_crashed: bool = False  # the application exited with an error of its own


@dataclass(frozen=True, slots=True)
class Sample:
    """One user prompt and the survey that was generated for it."""

    prompt: UserPrompt  # its text is empty if a recording has no prompts
    survey: ParsedReply
    usage: Usage | None = None
    judge_faults: tuple[FaultInstance, ...] | None = None  # None without a readable answer from the judge
    record_id: str | None = None  # a recording's `id`
    response: Response | None = None  # what `survey` was parsed from; None for a recording
    judge_response: Response | GenerationFailure | None = None
    calls: tuple[Response, ...] = ()  # the model calls that made the survey, in order
    history_hash: int = 0  # of the assistant's turns before a logged prompt; 0 if there are none

    @property
    def survey_text(self) -> str:
        """The survey's texts, one on each line, or an empty string for an invalid reply."""
        return "\n".join(self.survey.list_texts()) if isinstance(self.survey, Survey) else ""

    @classmethod
    def from_survey(cls, survey: ParsedReply, prompt_text: str = "", columns: Mapping[str, Any] | None = None) -> Self:
        return cls(UserPrompt(prompt_text, columns or {}), survey)


type GenerationResult = Sample | GenerationFailure


class SampleGenerator(Protocol):
    async def generate_sample(self, prompt: UserPrompt, replicate_index: int) -> GenerationResult:
        """Return the sample for `prompt`. Each `replicate_index` gives an independent one.

        Raises a `SurveygateError` only if no other prompt can succeed either.
        """


def list_samples(results: Iterable[GenerationResult]) -> list[Sample]:
    return [result for result in results if isinstance(result, Sample)]


def list_responses(results: Iterable[GenerationResult]) -> list[Response]:
    return [sample.response for sample in list_samples(results) if sample.response]


def list_own_calls(sample: Sample, partner: Sample) -> list[Response]:
    """Return the calls of `sample` whose requests `partner` did not send. The others have one response for both."""
    partner_requests = [call.request for call in partner.calls]
    return [call for call in sample.calls if call.request not in partner_requests]


def get_prompt_key(sample: Sample) -> tuple[str, int]:
    return sample.prompt.text, sample.prompt.occurrence_index


def list_complete_pairs(
    base: Sequence[GenerationResult], head: Sequence[GenerationResult]
) -> list[tuple[Sample, Sample]]:
    """Return the pairs in which both sides have a sample."""
    pairs = zip(base, head, strict=False)
    return [(first, second) for first, second in pairs if isinstance(first, Sample) and isinstance(second, Sample)]
