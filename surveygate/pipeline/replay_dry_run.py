"""`surveygate replay --dry-run`: estimate the calls, tokens and cost of a replay, with no request."""

from dataclasses import replace

from surveygate.datasets.recordings import Recording
from surveygate.llm.cost_estimate import TYPICAL_PAIR_COUNT, CostEstimate
from surveygate.llm.options import RunOptions
from surveygate.metrics.faults.checklist import format_judge_message
from surveygate.pipeline import dry_run
from surveygate.pipeline.prepare import PreparedCheck
from surveygate.pipeline.replay import Replay, open_replay
from surveygate.results import RunResult
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.request_template import RequestTemplate
from surveygate.surveys.survey import Survey


def estimate_replay_cost(
    check: PreparedCheck, recording: Recording, options: RunOptions
) -> tuple[CostEstimate, RunResult]:
    with open_replay(check, recording, options) as replay:
        session, template, result = replay.session, check.changes_to_generate[0].subject, replay.initial_result
        estimate = _estimate_requests(replay, template)
        if estimate.cache_hit_count and estimate.maximum.call_count:  # a new response can make cached ones stale
            fresh_session = replace(session, options=replace(options, fresh=True))
            estimate.maximum = _estimate_requests(replay._replace(session=fresh_session), template).maximum
        notes = [*dry_run.describe_slices(session), *result.notes, *session.notes]
        return estimate, session.add_usage(replace(result, policy=session.policy, notes=notes))


def _estimate_requests(replay: Replay, template: RequestTemplate) -> CostEstimate:
    """Return the estimate if every cached response stays valid. Only the judge is paid for the logged side."""
    prompts = replay.session.select_planned_prompts(replay.plan)
    session = replace(replay.session, prompts=prompts)
    judge, stops_early, is_batch = session.judge, replay.plan.is_sequential, session.options.batch
    estimate, judged_sides = CostEstimate(session.policy.rules.max_cost, prices=session.client.prices), []
    if isinstance(template, ApplicationTemplate):
        dry_run.add_application(estimate, session, len(prompts[: TYPICAL_PAIR_COUNT if stops_early else None]))
    else:
        surveys = dry_run.plan_surveys(session, template, prompts)
        survey_tokens = estimate.add_surveys([surveys], stops_early, is_batch)
        if judge:
            judged_sides.append(dry_run.plan_judge_answers(session, judge, template, surveys, survey_tokens))
    if judge:
        requests = [
            judge.build_request(format_judge_message(prompt.text, survey))
            for prompt in prompts
            if isinstance(survey := replay.log.get_sample(prompt).survey, Survey)
        ]
        estimate.add_judge_answers([*judged_sides, dry_run.plan_requests(session, requests)], stops_early, is_batch)
        if estimate.maximum.call_count:
            estimate.add_judge_answers([dry_run.plan_requests(session, judge.trial_requests)], False, is_batch)
    return estimate
