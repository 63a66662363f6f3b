"""Test the prompts that an edit of the application reaches by themselves, so that a rare branch is not diluted.

Whether a pair differs does not depend on which side is which, so it may select the pairs and the split of alpha.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from surveygate.config.settings import Policy
from surveygate.errors import NoVerdict, TooFewPairsError
from surveygate.metrics.slices import Slice
from surveygate.metrics.usage import USAGE_METRICS
from surveygate.pipeline.analysis import create_table_builder
from surveygate.pipeline.missing_data import (
    count_failures,
    get_most_common_failure,
    reject_new_crashes,
    validate_failure_rate,
)
from surveygate.pipeline.session import Session
from surveygate.results import ComparisonResult, Measurements
from surveygate.stats.outcome import AnalysisResult, SliceOutcome, SliceStatus
from surveygate.stats.plan import AnalysisPlan, plan_check
from surveygate.surveys.sample import Sample, SampleGenerator, get_prompt_key, list_complete_pairs, list_own_calls
from surveygate.surveys.survey import Survey

type _Pair = tuple[Sample, Sample]
type RunComparison = Callable[[Session, AnalysisPlan], Awaitable[ComparisonResult]]

_MAX_CHANGED_FRACTION = 0.75  # above it, the test of the whole is hardly diluted
_FIRST_PAIR_COUNT = 24
_TARGET_PAIR_COUNT = 64  # fewer changed prompts are repeated, with independent replies
_REPEAT_OFFSET = 1 << 20  # of `occurrence_index`, above that of any prompt in a file


async def compare_with_changed_prompts(
    session: Session, generators: Sequence[SampleGenerator], plan: AnalysisPlan, run_comparison: RunComparison
) -> ComparisonResult:
    """Return the result on all prompts. If the sides often agree, the prompts on which they differ are a slice."""
    first_pairs = list_complete_pairs(*await session.generate_samples(generators, session.prompts[:_FIRST_PAIR_COUNT]))
    if sum(map(is_changed_pair, first_pairs)) >= _MAX_CHANGED_FRACTION * len(first_pairs):
        return await run_comparison(session, plan)
    plan = replace(plan, alpha=plan.alpha / 2)
    result = await run_comparison(session, plan)
    if result.verdict != "pass" or not (measurements := result.measurements):
        return result
    base, head = await session.generate_samples(generators, session.select_planned_prompts(plan))
    validate_failure_rate([*base, *head])
    reject_new_crashes(base, head)
    if count_failures(head) > count_failures(base):
        raise NoVerdict(f"The new side fails on {count_failures(head)} user prompts: {get_most_common_failure(head)}")
    pairs = list_complete_pairs(base, head)
    if not (changed_pairs := list(filter(is_changed_pair, pairs))):
        note = f"Both sides sent the same requests and wrote the same surveys for all {len(pairs)} user prompts."
        return replace(result, notes=[note, *result.notes])
    changed_result = await _compare_changed_pairs(session, changed_pairs, plan, run_comparison)
    changed = changed_result.measurements if changed_result else None
    slice_pairs = list(zip(changed.pairing.base, changed.pairing.head, strict=True)) if changed else changed_pairs
    slice_ = Slice("changed", "Prompts that the change reaches", len(changed_pairs), lambda _: False)
    measurements = _add_slice(measurements, slice_, slice_pairs, changed.analysis if changed else None, session.policy)
    return replace(
        result,
        verdict=measurements.analysis.verdict,
        measurements=measurements,
        acceptance_blocker=changed_result.acceptance_blocker if changed_result else "",
        generated_pairs=[*result.generated_pairs, *slice_pairs],
    )


def is_changed_pair(pair: _Pair) -> bool:
    base, head = pair
    return base.survey != head.survey or bool(list_own_calls(base, head) or list_own_calls(head, base))


async def _compare_changed_pairs(
    session: Session, pairs: Sequence[_Pair], plan: AnalysisPlan, run_comparison: RunComparison
) -> ComparisonResult | None:
    """Return the result, or None if repeats give too few distinct pairs for a pass, but a failure was possible."""
    policy, rules = session.policy, session.policy.rules
    pair_count = max(len(pairs), min(_TARGET_PAIR_COUNT, rules.max_prompts))
    prompts = [
        base.prompt._replace(occurrence_index=base.prompt.occurrence_index + repeat_index * _REPEAT_OFFSET)
        for repeat_index in range(math.ceil(pair_count / len(pairs)))
        for base, _ in pairs
    ][:pair_count]
    # The mean cost, and the means that entries require, are those of all prompts.
    policy = replace(
        policy,
        rules=replace(rules, ignore=(*rules.ignore, *(metric.name for metric in USAGE_METRICS))),
        expectations=tuple(replace(entry, mean=()) for entry in policy.expectations),
    )
    own_plan = replace(plan_check(rules, pair_count, full=not plan.is_sequential), alpha=plan.alpha)
    try:
        return await run_comparison(
            replace(session, policy=policy, prompts=prompts, reserve_prompts=(), slices=()), own_plan
        )
    except TooFewPairsError:
        valid_count = sum(isinstance(base.survey, Survey) and isinstance(head.survey, Survey) for base, head in pairs)
        if valid_count >= own_plan.compute_min_row_count() or all(base.survey == head.survey for base, head in pairs):
            return None
        raise NoVerdict(
            f"The change reaches {len(pairs)} of the user prompts, and repeating them gives too few distinct, valid "
            f"surveys ever to fail. Add prompts of that kind, to make {own_plan.compute_min_row_count()} or more."
        ) from None


def _add_slice(
    measurements: Measurements, slice_: Slice, pairs: Sequence[_Pair], changed: AnalysisResult | None, policy: Policy
) -> Measurements:
    """Return `measurements` with `pairs` added, and with what `changed` found in them as the outcome of `slice_`."""
    pairing = measurements.all_pairing
    pair_by_key = {get_prompt_key(pair[0]): pair for pair in (*zip(pairing.base, pairing.head, strict=True), *pairs)}
    row_by_key = {key: row for row, key in enumerate(pair_by_key)}
    rows = [row_by_key[get_prompt_key(base)] for base, _ in pairs]
    pairing = replace(
        pairing, base=[base for base, _ in pair_by_key.values()], head=[head for _, head in pair_by_key.values()]
    )
    tables = create_table_builder(policy, [sample.prompt.text for sample in pairing.base]).build_tables(pairing)
    analysis, outcome = measurements.analysis, SliceOutcome(slice_, "stable", (rows, rows))
    if changed:
        features, faults = (
            tuple(changed.list_moved_features()),
            tuple(item for item in changed.filter_faults("worse", "expected") if item.gated),
        )
        is_accepted = any(item.status == "expected" for group in (features, faults) for item in group)
        has_failed = changed.verdict == "fail" and any(item.fails for group in (features, faults) for item in group)
        status: SliceStatus = "drifted" if has_failed else "expected" if is_accepted else "stable"
        outcome = replace(outcome, status=status, features=features, faults=faults, is_specific=True)
        outliers = tuple(replace(item, rows=[rows[row] for row in item.rows]) for item in changed.outliers)
        analysis = replace(analysis, verdict=changed.verdict, outliers=(*analysis.outliers, *outliers))
    slices = sorted((outcome, *analysis.slices), key=lambda item: item.rank)
    return replace(
        measurements, analysis=replace(analysis, slices=tuple(slices)), all_pairing=pairing, all_tables=tables
    )
