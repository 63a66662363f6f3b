"""`run_comparison`: generate pairs of samples until an interim analysis gives a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from surveygate.config.expectations import filter_expectations
from surveygate.config.settings import Policy
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import NoVerdict
from surveygate.metrics.slice_discovery import find_slices, index_slices
from surveygate.metrics.slices import Slice
from surveygate.pipeline.analysis import ComparisonAnalyzer
from surveygate.pipeline.comparison_cache import ComparisonCache
from surveygate.pipeline.missing_data import describe_failure_bias, get_most_common_failure, reject_new_crashes
from surveygate.pipeline.prefetch import Prefetcher
from surveygate.pipeline.result_builder import ComparisonSubject
from surveygate.pipeline.sample_tasks import GenerationContext, SampleTasks, bind_prompts, open_sample_tasks
from surveygate.results import ComparisonResult
from surveygate.stats.plan import AnalysisPlan, plan_check
from surveygate.surveys.pairing import deduplicate_pairs
from surveygate.surveys.sample import GenerationResult, SampleGenerator, list_complete_pairs


async def run_comparison(
    base: SampleGenerator,
    head: SampleGenerator,
    prompts: Sequence[UserPrompt],
    policy: Policy,
    *,
    plan: AnalysisPlan | None = None,
    subject: ComparisonSubject = ComparisonSubject(),
    context: GenerationContext | None = None,
    head_replicate_index: int = 0,
    slices: Sequence[Slice] | None = None,
    cache: ComparisonCache | None = None,
) -> ComparisonResult:
    """Return whether the surveys of `head` drifted from those of `base`, or got worse, taking `prompts` in order.

    `plan` defaults to early stopping at the whole false-alarm rate. `head_replicate_index` must be 1 if both sides
    send the same requests, or they would share their responses. `slices` default to those of `prompts`, and may
    use prompts beyond the plan's sample size. `cache` holds the samples of earlier calls with equivalent generators.
    Raises a `SurveygateError` if there is no verdict.
    """
    plan, context = plan or plan_check(policy.rules, len(prompts)), context or GenerationContext()
    policy = replace(policy, expectations=tuple(filter_expectations(subject.fingerprint, policy.expectations)))
    sides = bind_prompts(base, prompts), bind_prompts(head, prompts, head_replicate_index)
    if slices is None:
        slices = find_slices(prompts, policy.rules.slices, policy.include_excerpts)
    members = index_slices(slices, prompts)
    entry = (cache or ComparisonCache()).get_entry(policy, prompts)
    async with open_sample_tasks(sides, context, is_judged=True, known_samples=entry.samples) as tasks:
        prefetcher, result = None, None
        while not result:
            analyzer = ComparisonAnalyzer(policy, plan, entry.table_builder, members)
            prefetcher = prefetcher or Prefetcher(tasks, context, plan, policy, analyzer.test.sampler)
            result = await _run_analyses(tasks, prefetcher, analyzer, subject)
    return result


async def _run_analyses(
    tasks: SampleTasks,
    prefetcher: Prefetcher,
    analyzer: ComparisonAnalyzer,
    subject: ComparisonSubject,
) -> ComparisonResult | None:
    """Return the result, or None to restart because a sample that was analyzed went stale and was replaced."""
    test, analyzed = analyzer.test, dict[int, tuple[GenerationResult, GenerationResult]]()
    while True:
        indices = test.sampler.indices
        prefetch_pairs = partial(prefetcher.prefetch_pairs, test.analysis_index)
        base, head = await tasks.collect_results(indices, prefetch_pairs, analyzer.measure_samples)
        results = dict(zip(indices, zip(base, head, strict=True), strict=True))
        if any(results[index] != pair for index, pair in analyzed.items()):
            return None
        analyzed = results
        if (failure_bias := describe_failure_bias(base, head, test.is_final_analysis)) and test.is_final_analysis:
            raise NoVerdict(failure_bias)
        pairs = {index: pair for index, sides in results.items() for pair in list_complete_pairs(sides[:1], sides[1:])}
        pairing = deduplicate_pairs(list(pairs.values()))
        index_by_sample = {id(sample): index for index, (sample, _) in pairs.items()}
        pair_indices = [index_by_sample[id(sample)] for sample in pairing.base]
        if decision := analyzer.analyze_pairs(pairing, may_stop=not failure_bias, indices=pair_indices):
            if decision.verdict == "pass":
                reject_new_crashes(base, head)
            if dropped_count := len(indices) - len(pairs):
                reason = get_most_common_failure([*base, *head])
                if decision.verdict == "pass" and (slice_ := analyzer.find_lost_slice(results.keys() - pairs.keys())):
                    raise NoVerdict(
                        f"Most requests for the slice {slice_.name} failed, so it was not examined: {reason}"
                    )
                note = f"Prompts dropped from both sides because a request failed: {dropped_count} ({reason})."
                decision = replace(decision, notes=[*decision.notes, note])
            return subject.create_result(decision, base, head)
