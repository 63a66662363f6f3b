"""`surveygate check --dry-run`: estimate the calls, tokens and cost of a check, with no request."""

from collections.abc import Sequence
from dataclasses import replace

from surveygate.attribution.search import MAX_SEARCH_CALLS
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.llm.cost_estimate import TYPICAL_PAIR_COUNT, TYPICAL_SURVEY_TOKENS, CostEstimate, PlannedRequest
from surveygate.llm.options import RunOptions
from surveygate.llm.request import Request, RequestGroup
from surveygate.metrics.faults.checklist import format_judge_message
from surveygate.pipeline.attribution import find_edits
from surveygate.pipeline.check import is_new_baseline, open_check_session, plan_comparisons
from surveygate.pipeline.judge import LlmJudge
from surveygate.pipeline.prepare import PreparedCheck
from surveygate.pipeline.session import Session
from surveygate.pipeline.smoke_test import get_smoke_test_prompts
from surveygate.pipeline.template_comparison import get_head_replicate_index
from surveygate.results import RunResult
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.request_template import RequestTemplate
from surveygate.support.text import truncate_list
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.survey import Survey

_MAX_LISTED_SLICES = 30
_ONE_TOKEN = "word"  # repeated, it has the length of a survey that is not generated yet


def estimate_check_cost(check: PreparedCheck, options: RunOptions) -> tuple[CostEstimate, RunResult]:
    result = check.create_initial_result()
    if not check.changes_to_generate:
        return CostEstimate(check.base.config.rules.max_cost), result
    with open_check_session(check, options, is_dry_run=True) as session:
        estimate, surveys = _estimate_requests(session, check)
        # A new response can make a cached one stale, and so can a failure on responses from different runs.
        run_times = {response.run_started for _, response in surveys if response}
        has_calls = estimate.maximum.call_count > estimate.attribution.call_count
        if len(run_times) > 1 or (run_times and (has_calls or _may_call_reserve(session, check))):
            fresh_session = replace(session, options=replace(options, fresh=True))
            estimate.maximum = _estimate_requests(fresh_session, check)[0].maximum
        notes = [*describe_slices(session), *result.notes, *session.notes]
        return estimate, session.add_usage(replace(result, policy=session.policy, notes=notes))


def _may_call_reserve(session: Session, check: PreparedCheck) -> bool:
    """Return whether a suspect slice could need a reserve prompt that has no cached response."""
    plan = plan_comparisons(session, check.changes)
    templates = [
        template
        for change in check.changes_to_generate
        if change.base and not isinstance(change.base, ApplicationTemplate)
        for template in (change.base, change.subject)
    ]
    requests = (item for template in templates for item in plan_surveys(session, template, session.reserve_prompts))
    return bool(plan and plan.is_sequential) and not all(response for _, response in requests)


def describe_slices(session: Session) -> list[str]:
    entries = [f"{prompt_slice.name} ({prompt_slice.prompt_count:,})" for prompt_slice in session.slices]
    return [f"Slices: {', '.join(truncate_list(entries, _MAX_LISTED_SLICES))}."] if entries else []


def _estimate_requests(session: Session, check: PreparedCheck) -> tuple[CostEstimate, list[PlannedRequest]]:
    """Return the estimate if every cached response stays valid, and the survey requests of its comparisons."""
    estimate, surveys = (
        CostEstimate(session.policy.rules.max_cost, prices=session.client.prices),
        list[PlannedRequest](),
    )
    plan, judge, is_batch = plan_comparisons(session, check.changes), session.judge, session.options.batch
    stops_early = bool(plan and plan.is_sequential)
    session = replace(session, prompts=session.select_planned_prompts(plan)) if plan else session
    for change in check.changes_to_generate:
        base, head = change.base, change.subject
        if isinstance(head, ApplicationTemplate):
            pair_count = min(len(session.prompts), TYPICAL_PAIR_COUNT) if stops_early else len(session.prompts)
            add_application(estimate, session, 2 * pair_count if base else len(get_smoke_test_prompts(session)))
            continue
        if not base:
            prompts = get_smoke_test_prompts(session, is_new_baseline(session, change))
            estimate.add_surveys([plan_surveys(session, head, prompts)], stops_early, is_batch)
            continue
        base_side = plan_surveys(session, base, session.prompts)
        head_side = plan_surveys(session, head, session.prompts, get_head_replicate_index(base, head))
        surveys += [*base_side, *head_side]
        survey_tokens = estimate.add_surveys([base_side, head_side], stops_early, is_batch)
        requests_per_sample = [head_side[0].request]
        if judge:
            sides = ((base, base_side), (head, head_side))
            answers = [plan_judge_answers(session, judge, *side, survey_tokens) for side in sides]
            estimate.add_judge_answers(answers, stops_early, is_batch)
            requests_per_sample.append(judge.build_request(_ONE_TOKEN * survey_tokens))
        if edit_set := find_edits(session, change, check.head):
            estimate.add_attribution(requests_per_sample * MAX_SEARCH_CALLS * edit_set.max_search_count, is_batch)
    if judge and estimate.maximum.call_count > estimate.attribution.call_count:
        estimate.add_judge_answers([plan_requests(session, judge.trial_requests)], False, is_batch)
    return estimate, surveys


def add_application(estimate: CostEstimate, session: Session, survey_count: int) -> None:
    assert session.application_profile
    usage = session.application_profile.estimate_usage(survey_count)
    estimate.add_application(survey_count, usage)
    if judge := session.judge:
        request = judge.build_request(_ONE_TOKEN * TYPICAL_SURVEY_TOKENS)
        estimate.add_judge_answers([[PlannedRequest(request, None)] * survey_count], stops_early=False, is_batch=False)


def plan_requests(session: Session, requests: Sequence[Request]) -> list[PlannedRequest]:
    return [PlannedRequest(request, session.client.get_cached_response(request)) for request in requests]


def plan_surveys(
    session: Session, template: RequestTemplate, prompts: Sequence[UserPrompt], replicate_index: int = 0
) -> list[PlannedRequest]:
    group = RequestGroup(cache_policy=session.cache_policy)
    return plan_requests(session, [replace(template.build_request(p, replicate_index), group=group) for p in prompts])


def plan_judge_answers(
    session: Session, judge: LlmJudge, template: RequestTemplate, surveys: Sequence[PlannedRequest], survey_tokens: int
) -> list[PlannedRequest]:
    parser, messages = SurveyParser(template.mapping), []
    for prompt, (_, response) in zip(session.prompts, surveys, strict=True):
        if not response:
            messages.append(_ONE_TOKEN * survey_tokens)
        elif isinstance(survey := parser.parse_reply(response.text, response.finish_reason), Survey):
            messages.append(format_judge_message(prompt.text, survey))
    return plan_requests(session, list(map(judge.build_request, messages)))
