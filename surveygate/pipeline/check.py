"""`surveygate check`: compare base with head for each change that `prepare_check` found."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial

from surveygate.attribution.steps import attribute_step
from surveygate.config.expectations import filter_expectations
from surveygate.config.settings import Policy
from surveygate.errors import GenerationError, NoVerdict, RunAbortedError, SurveygateError
from surveygate.llm.cost_estimate import TYPICAL_PAIR_COUNT, estimate_request_cost
from surveygate.llm.options import RunOptions
from surveygate.llm.request import CachePolicy
from surveygate.pipeline.attribution import attribute_drift, find_edits, has_attribution_targets
from surveygate.pipeline.continuation import continue_comparison, mark_incomplete, needs_continuation
from surveygate.pipeline.prepare import NEW_BASELINE_ADVICE, PreparedCheck
from surveygate.pipeline.result_builder import ComparisonSubject, Decision, ResultBuilder, prepend_notes
from surveygate.pipeline.session import Session, open_session
from surveygate.pipeline.smoke_test import run_smoke_test
from surveygate.pipeline.template_comparison import compare_templates
from surveygate.pipeline.user_prompts import are_prompts_edited
from surveygate.results import ComparisonResult, RunResult
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.changes import Change
from surveygate.stats.plan import MIN_PAIRS_TO_PASS, AnalysisPlan, plan_check
from surveygate.support.concurrency import catch_error, open_task_group
from surveygate.support.process import print_message
from surveygate.surveys.sample import BASE_SIDE

_MAX_CONCURRENT_COMPARISONS = 4
_CONTINUATION_PREFETCH_FACTOR = 2.0  # a continuation usually reaches max_prompts, far beyond the estimate


def run_check(
    check: PreparedCheck, options: RunOptions, on_verdict: Callable[[RunResult], None] = lambda _: None
) -> RunResult:
    """`on_verdict` is called once, early, if a continuation, attribution or open requests will delay the result."""
    with open_check_session(check, options) as session:
        result = session.collect_results(check.create_initial_result(), partial(_compare_changes, session, check))
        early_comparisons = [mark_incomplete(item, "The check is still running.") for item in result.comparisons]
        early_result = replace(result, comparisons=early_comparisons)
        announce_verdict = cache(lambda: on_verdict(early_result) if result.verdict in ("pass", "fail") else None)
        changes = {str(change.subject.source): change for change in check.changes_to_generate}
        comparisons, abort_error = list(result.comparisons), _filter_abort(result.error)
        for index, comparison in enumerate(comparisons):
            if abort_error:
                comparisons[index] = mark_incomplete(comparison, str(abort_error))
            elif needs_continuation(comparison):
                announce_verdict()
                rerun_comparison = partial(_rerun_comparison, session, check, changes[comparison.name])
                comparisons[index], error = continue_comparison(comparison, session.policy, rerun_comparison)
                abort_error = _filter_abort(error)
        for index, comparison in enumerate(comparisons):
            template = (
                changes[comparison.name].head if comparison.verdict == "fail" and comparison.measurements else None
            )
            if isinstance(template, ApplicationTemplate):
                comparisons[index] = attribute_step(comparison, template, session.policy.include_excerpts)
        edit_sets = {
            comparison.name: edit_set
            for comparison in filter(has_attribution_targets, comparisons)
            if (edit_set := find_edits(session, changes[comparison.name], check.head))
        }
        if not abort_error and any(len(edit_set.edits) > 1 for edit_set in edit_sets.values()):
            announce_verdict()
            print_message("Looking for the edit that did it; Ctrl-C skips that.", sys.stderr)
        comparisons = [
            attribute_drift(session, comparison, edit_sets[comparison.name], abort_error)
            if comparison.name in edit_sets
            else comparison
            for comparison in comparisons
        ]
        return session.drain_requests(replace(result, comparisons=comparisons), announce_verdict)


def _filter_abort(error: SurveygateError | None) -> RunAbortedError | None:
    """Return `error` if no request may follow it."""
    return error if isinstance(error, RunAbortedError) else None


def _rerun_comparison(session: Session, check: PreparedCheck, change: Change, policy: Policy) -> ComparisonResult:
    own_session = replace(session, policy=policy, min_prefetch_factor=_CONTINUATION_PREFETCH_FACTOR)
    return session.run_coroutine(_compare_change(own_session, change, check.changes_to_generate))


def open_check_session(
    check: PreparedCheck, options: RunOptions, is_dry_run: bool = False
) -> AbstractContextManager[Session]:
    changes = check.changes_to_generate
    templates = [template for change in changes for template in (change.base, change.head) if template]
    uses_judge = any(change.base for change in changes)
    return open_session(
        check.project,
        (check.base, check.head),
        templates,
        options,
        check.expectations,
        uses_judge,
        is_dry_run=is_dry_run,
    )


def plan_comparisons(session: Session, changes: Sequence[Change]) -> AnalysisPlan | None:
    """Return the plan that all of `changes` share, or None if none of them has two sides."""
    comparison_count = sum(bool(change.base and change.head) for change in changes)
    is_full = session.options.full or session.options.batch
    return (
        plan_check(session.policy.rules, len(session.prompts), comparison_count, is_full) if comparison_count else None
    )


def is_new_baseline(session: Session, change: Change) -> bool:
    expectations = filter_expectations(change.subject.fingerprint, session.policy.expectations)
    return any(expectation.new_baseline for expectation in expectations)


async def _compare_changes(session: Session, check: PreparedCheck, builder: ResultBuilder) -> None:
    if are_prompts_edited(check.project, check.base, check.head):
        builder.notes.append(
            "This change edits the user prompts. The base's were used; the new ones apply once it merges."
        )
    changes = check.changes_to_generate
    if (plan := plan_comparisons(session, changes)) and plan.interim_sample_sizes[-1] < MIN_PAIRS_TO_PASS:
        print_message(f"With under {MIN_PAIRS_TO_PASS} user prompts, this check can fail but cannot pass.", sys.stderr)
    semaphore = asyncio.Semaphore(_get_comparison_concurrency(session, changes))

    async def compare_change(change: Change) -> ComparisonResult | SurveygateError:
        async with semaphore:
            return await catch_error(_compare_change(session, change, changes))

    # Results are read in order, so that the first error is the same on every run.
    async with open_task_group() as task_group:
        tasks = [task_group.create_task(compare_change(change)) for change in changes]
        for change, task in zip(changes, tasks, strict=True):
            if isinstance(result := await task, SurveygateError):
                subject = ComparisonSubject.from_templates(None, change.subject, change.summary)
                builder.comparisons.append(subject.create_result(Decision("error")))
                raise result
            builder.comparisons.append(result)


def _get_comparison_concurrency(session: Session, changes: Sequence[Change]) -> int:
    """Return 1 if `max_cost` may not cover all of `changes`, so that the first still gets its verdict."""
    if len(changes) == 1 or session.options.batch:  # batches are submitted together, so that their waits overlap
        return len(changes)
    templates = [template for change in changes for template in (change.base, change.head) if template]
    if any(isinstance(template, ApplicationTemplate) for template in templates):  # its cost is unknown
        return 1
    requests = (template.build_request(session.prompts[0]) for template in templates)
    cost_per_prompt = sum(estimate_request_cost(request, session.client.prices) for request in requests)
    cost = cost_per_prompt * min(TYPICAL_PAIR_COUNT, len(session.prompts)) * (2 if session.judge else 1)
    return _MAX_CONCURRENT_COMPARISONS if cost <= session.policy.rules.max_cost else 1


async def _compare_change(session: Session, change: Change, changes: Sequence[Change]) -> ComparisonResult:
    result = await _examine_change(replace(session, concurrency_group=str(change.subject.source)), change, changes)
    expectations = filter_expectations(change.subject.fingerprint, session.policy.expectations)
    if result.verdict == "pass" and not result.measurements and any(entry.mean for entry in expectations):
        raise NoVerdict(
            f"{result.name} has no old side to compare with, so the mean of an [[expect]] entry was not examined. "
            "Remove mean, or set change so that the entry applies to another source."
        )
    return result


async def _examine_change(session: Session, change: Change, changes: Sequence[Change]) -> ComparisonResult:
    declares_baseline = is_new_baseline(session, change)
    if not (base := change.base):
        return await run_smoke_test(session, change.subject, change.summary, declares_baseline)

    async def try_comparison(session: Session, cache_policy: CachePolicy | None) -> ComparisonResult | GenerationError:
        """Return the result, or the error if base cannot be generated."""
        plan = plan_comparisons(session, changes)
        assert plan
        try:
            return await compare_templates(session, base, change.subject, plan, change.summary, cache_policy)
        except GenerationError as error:
            if error.subject != BASE_SIDE:
                raise
            return error

    if isinstance(base, ApplicationTemplate) and session.judge:  # it may bill calls that bypass the transport
        await session.judge.verify_model()
    if isinstance(result := await try_comparison(session, None), ComparisonResult):
        return (
            prepend_notes(result, "The old side works, so new_baseline does not skip it.")
            if declares_baseline
            else result
        )
    base_error = result
    if not declares_baseline:  # a broken head is reported first, because no baseline would help it
        await run_smoke_test(session, change.subject)
    if len(cached_prompts := session.list_cached_prompts(base)) >= MIN_PAIRS_TO_PASS:
        result = await try_comparison(replace(session, prompts=cached_prompts), "any_age")
        if isinstance(result, ComparisonResult):
            return prepend_notes(result, f"The old side is the cached baseline, whatever its age. {base_error}")
    if not declares_baseline:
        raise NoVerdict(f"{base_error} No usable baseline is cached. {NEW_BASELINE_ADVICE}")
    result = await run_smoke_test(
        session, change.subject, f"{change.summary}; declared a new baseline", declares_baseline
    )
    return prepend_notes(result, f"On the old side: {base_error}")
