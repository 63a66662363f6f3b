"""Compare two request templates in a session, where responses may come from the cache of an earlier run."""

from dataclasses import replace
from itertools import product

from surveygate.llm.request import CachePolicy
from surveygate.pipeline.changed_prompts import compare_with_changed_prompts
from surveygate.pipeline.comparison import run_comparison
from surveygate.pipeline.generators import create_parser
from surveygate.pipeline.result_builder import CONFIRMATION_NOTE, ComparisonSubject
from surveygate.pipeline.session import Session
from surveygate.results import ComparisonResult
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.request_template import RequestTemplate
from surveygate.stats.plan import AnalysisPlan
from surveygate.surveys.mapping_validation import validate_mapping_coverage, validate_mapping_fit
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.sample import BASE_SIDE, HEAD_SIDE, list_own_calls, list_responses


async def compare_templates(
    session: Session,
    base: RequestTemplate,
    head: RequestTemplate,
    plan: AnalysisPlan,
    change_summary: str,
    base_cache_policy: CachePolicy | None = None,
    head_cache_policy: CachePolicy | None = None,
) -> ComparisonResult:
    """Return the result of `run_comparison`, repeated until a failure rests on responses that were generated together.

    A provider can change a model without changing its name, which must not be blamed on the change. With
    `base_cache_policy="any_age"` the caller compares across time on purpose, and nothing is repeated.
    """
    policy, is_repeated, replicate_index = session.policy, False, get_head_replicate_index(base, head)
    base_generator = session.create_generator(
        base, BASE_SIDE, create_parser(base, base, head, policy), base_cache_policy
    )
    head_generator = session.create_generator(
        head, HEAD_SIDE, create_parser(head, base, head, policy), head_cache_policy
    )
    cache_key = str(head.source), base.fingerprint, head.fingerprint, base_cache_policy, head_cache_policy

    async def compare_prompts(session: Session, plan: AnalysisPlan) -> ComparisonResult:
        return await run_comparison(
            base_generator,
            head_generator,
            [*session.prompts, *(() if base_cache_policy == "any_age" else session.reserve_prompts)],
            session.policy,
            plan=plan,
            subject=ComparisonSubject.from_templates(base, head, change_summary),
            context=session,
            head_replicate_index=replicate_index,
            slices=session.slices,
            cache=session.comparison_caches[cache_key],
        )

    while True:
        if isinstance(head, ApplicationTemplate) and not replicate_index:
            result = await compare_with_changed_prompts(
                session, (base_generator, head_generator), plan, compare_prompts
            )
        else:
            result = await compare_prompts(session, plan)
        if result.verdict != "fail" or base_cache_policy == "any_age" or not _invalidate_older_samples(session, result):
            break
        is_repeated = True
    if result.verdict == "pass" and base.mapping != head.mapping:
        _validate_head_mapping(result, SurveyParser(head.mapping), policy.include_excerpts)
    return replace(result, notes=[*result.notes, CONFIRMATION_NOTE]) if is_repeated else result


def get_head_replicate_index(base: RequestTemplate, head: RequestTemplate) -> int:
    """Return 1 if both sides send the same requests, so that head gets independent responses, and otherwise 0."""
    return int(base.fingerprint == head.fingerprint)


def _invalidate_older_samples(session: Session, result: ComparisonResult) -> bool:
    """Invalidate each cached response that predates the run of its partner, and return whether there was one."""
    call_pairs = [
        pair
        for base, head in result.generated_pairs
        for pair in product(list_own_calls(base, head), list_own_calls(head, base))
    ]
    session.client.invalidate_older_responses([base for base, _ in call_pairs], [head for _, head in call_pairs])
    return any(session.is_stale(sample) for pair in result.generated_pairs for sample in pair)


def _validate_head_mapping(result: ComparisonResult, parser: SurveyParser, include_excerpts: bool) -> None:
    """The comparison read head with both mappings, but after the merge head's own must read it alone."""
    responses = list_responses(head for _, head in result.generated_pairs)
    replies = [parser.parse_reply(response.text, response.finish_reason) for response in responses]
    validate_mapping_fit(replies, (), include_excerpts)
    validate_mapping_coverage(replies, replies, include_excerpts)
