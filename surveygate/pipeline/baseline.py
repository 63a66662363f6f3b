"""`surveygate baseline`: fill the cache, so that a pull request pays only for head."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from surveygate.errors import InputError
from surveygate.llm.options import RunOptions
from surveygate.llm.request import CachePolicy
from surveygate.pipeline.cumulative_drift import CumulativeDriftCheck
from surveygate.pipeline.missing_data import validate_failure_rate
from surveygate.pipeline.reference import validate_cache_durability
from surveygate.pipeline.result_builder import ResultBuilder
from surveygate.pipeline.session import Session, open_single_side_session
from surveygate.pipeline.smoke_test import run_smoke_test
from surveygate.pipeline.template_comparison import compare_templates
from surveygate.results import RunResult
from surveygate.sources.project import Project
from surveygate.sources.request_template import RequestTemplate
from surveygate.stats.plan import MIN_PAIRS_TO_PASS, plan_check
from surveygate.surveys.sample import BASE_SIDE, HEAD_SIDE, GenerationResult, list_samples


def run_baseline(project: Project, options: RunOptions, verify: bool) -> RunResult:
    if verify and options.fresh:
        raise InputError("--fresh would replace the baseline that --verify compares with. Use one of them.")
    with open_single_side_session(project, options, uses_judge=True) as (session, templates):
        if session.reserve_prompts and len(session.prompts) >= MIN_PAIRS_TO_PASS:  # cache what a check will need
            prompts = session.select_planned_prompts(plan_check(session.policy.rules, len(session.prompts)))
            session = replace(session, prompts=prompts, reserve_prompts=())
        cumulative_check = CumulativeDriftCheck(project, session, templates)
        update_baselines = partial(_update_baselines, cumulative_check, session, templates, verify)
        result = session.drain_requests(session.collect_results(RunResult("baseline"), update_baselines))
        if result.error:
            return result
        builder = ResultBuilder(result, session.policy)
        with builder.capture_error():  # the last step, so that no later error can follow a replaced reference
            builder.notes += cumulative_check.save_references()
        return session.add_usage(builder.build_result())


async def _update_baselines(
    cumulative_check: CumulativeDriftCheck,
    session: Session,
    templates: Sequence[RequestTemplate],
    verify: bool,
    builder: ResultBuilder,
) -> None:
    validate_cache_durability(session.client)  # before any call is billed
    if session.options.batch and not verify:  # one submission for all templates, so that their waits overlap
        await session.generate_samples(list(map(session.create_generator, templates)), session.prompts)
    for template in templates:
        if verify and session.list_cached_prompts(template):
            is_model_changed = await _verify_baseline(session, template, len(templates), builder)
            results = await _fill_cache(session, template, BASE_SIDE, "bypass" if is_model_changed else "recent")
            if is_model_changed:
                builder.notes.append(
                    "The model has changed under its name. The baseline was replaced, so no pull request is blamed."
                )
            if (comparison := cumulative_check.check_template(template, results, is_model_changed)).measurements:
                builder.comparisons.append(comparison)
            else:
                builder.notes += [f"{template.source}: {note}" for note in comparison.notes]
            continue
        if verify:
            builder.notes.append("No baseline was cached, so there was nothing to verify. It has been filled.")
        if not session.options.batch:
            await run_smoke_test(session, template)  # so that a wrong mapping costs five calls, not all
        results = await _fill_cache(session, template, HEAD_SIDE, session.cache_policy)
        comparison = cumulative_check.check_template(template, results)
        builder.comparisons.append(replace(comparison, notes=[*comparison.notes, *_describe_cache(session, results)]))


async def _fill_cache(
    session: Session, template: RequestTemplate, side: str, cache_policy: CachePolicy
) -> list[GenerationResult]:
    generator = session.create_generator(template, side, cache_policy=cache_policy)
    (results,) = await session.generate_samples([generator], session.prompts, is_judged=True)
    validate_failure_rate(results)
    return results


def _describe_cache(session: Session, results: Sequence[GenerationResult]) -> list[str]:
    samples = list_samples(results)
    judged_count = sum(sample.judge_faults is not None for sample in samples)
    judge_notes = [f"So are the judge's answers on {judged_count} surveys."] if session.judge else []
    return [f"{len(samples)} replies are cached.", *judge_notes]


async def _verify_baseline(
    session: Session, template: RequestTemplate, comparison_count: int, builder: ResultBuilder
) -> bool:
    """Compare new responses with the cached ones, and return whether the model behind its name has changed."""
    plan = plan_check(session.policy.rules, len(session.prompts), comparison_count, session.options.batch)
    summary = "fresh replies against the cached baseline"
    result = await compare_templates(session, template, template, plan, summary, "any_age", "bypass")
    builder.comparisons.append(result)
    assert result.base and result.head
    return result.verdict == "fail" or not set(result.base.model_versions) <= set(result.head.model_versions)
