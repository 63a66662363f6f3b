"""With no base to compare with, check on a few prompts that the key, the model and the mapping work."""

from collections.abc import Sequence
from typing import NamedTuple

from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import NoVerdict
from surveygate.llm.options import RunOptions
from surveygate.llm.request import Json
from surveygate.pipeline.missing_data import (
    STANDALONE_FRACTION,
    WORKING_FRACTION,
    compute_valid_fraction,
    count_failures,
    describe_validity,
    get_most_common_failure,
)
from surveygate.pipeline.result_builder import ComparisonSubject, Decision
from surveygate.pipeline.session import Session, open_single_side_session
from surveygate.results import ComparisonResult
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.project import Project
from surveygate.sources.request_template import RequestTemplate
from surveygate.stats.plan import MIN_PAIRS_TO_PASS
from surveygate.surveys.mapping_validation import (
    describe_mapping_fit,
    has_excess_partial_surveys,
    invalidate_partial_surveys,
    validate_mapping_coverage,
    validate_mapping_fit,
)
from surveygate.surveys.sample import (
    CRASHED_FINISH_REASON,
    GenerationFailure,
    GenerationResult,
    list_responses,
    list_samples,
)

_SHORT_PROMPT_COUNT = 5


class TrialReplies(NamedTuple):
    texts: list[str]  # of the replies that the model completed
    request_bodies: list[Json]
    include_excerpts: bool
    models: Sequence[str] = ()  # of the model calls, as provider/name


def get_smoke_test_prompts(session: Session, is_full: bool = False) -> Sequence[UserPrompt]:
    return session.prompts[: MIN_PAIRS_TO_PASS if is_full else _SHORT_PROMPT_COUNT]


async def run_smoke_test(
    session: Session, template: RequestTemplate, change_summary: str = "", is_new_baseline: bool = False
) -> ComparisonResult:
    """Generate 5 surveys, or 40 if one is invalid or `is_new_baseline`. Raises if `template` does not work."""
    include_excerpts, generator = session.policy.include_excerpts, session.create_generator(template)
    for is_full in (True,) if is_new_baseline else (False, True):
        (results,) = await session.generate_samples([generator], get_smoke_test_prompts(session, is_full))
        _validate_most_succeeded(results)
        samples = list_samples(results)
        validate_mapping_fit([sample.survey for sample in samples], (), include_excerpts)
        replies = [sample.survey for sample in invalidate_partial_surveys(samples)]
        if (valid_fraction := compute_valid_fraction(replies)) == 1 or all(reply.unmapped_parts for reply in replies):
            break
    subject, validity = (
        ComparisonSubject.from_templates(None, template, change_summary),
        describe_validity(replies, "trial"),
    )
    notes = [f"Nothing was compared. {validity}.", *describe_mapping_fit(replies, (), include_excerpts)]
    if is_new_baseline and valid_fraction < STANDALONE_FRACTION and not has_excess_partial_surveys(replies):
        notes.append(f"A new baseline may have at most {1 - STANDALONE_FRACTION:.0%} invalid replies.")
        return subject.create_result(Decision("fail", notes), head=results)
    validate_mapping_coverage(replies, replies, include_excerpts)
    if valid_fraction < WORKING_FRACTION:
        raise NoVerdict(f"{template.source} does not work: only {validity}.")
    if is_new_baseline and len(results) < MIN_PAIRS_TO_PASS:
        raise NoVerdict(f"A new baseline needs {MIN_PAIRS_TO_PASS} user prompts, and there are {len(results)}.")
    return subject.create_result(Decision("pass", notes), head=results)


def generate_trial_replies(project: Project, options: RunOptions) -> TrialReplies:
    """Return the raw replies of every source to the smoke test's prompts, from which `init` infers a mapping."""
    with open_single_side_session(project, options) as (session, templates):
        generators = [session.create_generator(template) for template in templates]
        sides = session.run_coroutine(session.generate_samples(generators, get_smoke_test_prompts(session)))
    _validate_most_succeeded(results := [result for side in sides for result in side])
    responses = list_responses(results)
    crashes = [response.text for response in responses if response.finish_reason == CRASHED_FINISH_REASON]
    crashes += [result.reason for result in results if isinstance(result, GenerationFailure) and result.has_crashed]
    if crashes:
        raise NoVerdict(f"The driver crashed on {len(crashes)} of {len(results)} trial prompts: {crashes[0]}")
    if not (texts := [response.text for response in responses if not response.finish_reason]):
        raise NoVerdict(f"No reply was complete: {responses[0].finish_reason}.")
    requests = [call.request for sample in list_samples(results) for call in sample.calls if call.request]
    has_application = any(isinstance(template, ApplicationTemplate) for template in templates)
    bodies = [request.body for request in (requests if has_application else (item.request for item in templates))]
    models = list(dict.fromkeys(request.model for request in requests))
    return TrialReplies(texts, bodies, session.policy.include_excerpts, models)


def _validate_most_succeeded(results: Sequence[GenerationResult]) -> None:
    if 2 * count_failures(results) >= len(results):
        raise NoVerdict(f"Most requests failed: {get_most_common_failure(results).rstrip('.')}.")
