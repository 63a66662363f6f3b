"""`run_comparison` on generators that answer from a function."""

import asyncio
import json
from dataclasses import dataclass, field

import pytest

import surveygate
from surveygate.config.settings import Policy
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import GenerationError, NoVerdict
from surveygate.metrics.table import MetricTableBuilder
from surveygate.pipeline.comparison import run_comparison
from surveygate.pipeline.comparison_cache import ComparisonCache
from surveygate.pipeline.sample_tasks import GenerationContext
from surveygate.stats.plan import plan_check
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.sample import HEAD_SIDE, GenerationFailure, Sample
from surveygate.surveys.settings import SurveyMapping
from tests.harness import corpus
from tests.pipeline.test_faults import create_records

PROMPTS = [UserPrompt(text, {"index": index}) for index, text in enumerate(corpus.load_replies("v1"))][:200]
V1, V1_AGAIN, V2 = (list(corpus.load_replies(name).values()) for name in ("v1", "v1-again", "v2"))
PARSER = SurveyParser(SurveyMapping())


@dataclass
class FunctionGenerator:
    get_reply: object  # from a prompt's index to a reply or a `GenerationFailure`
    indices: list = field(default_factory=list)

    async def generate_sample(self, prompt, replicate_index):
        self.indices.append(index := prompt.columns["index"])
        reply = self.get_reply(index)
        return reply if isinstance(reply, GenerationFailure) else Sample(prompt, PARSER.parse_reply(reply))


async def compare_with_v1(get_reply, **options):
    base, head = FunctionGenerator(V1.__getitem__), FunctionGenerator(get_reply)
    return await run_comparison(base, head, PROMPTS, Policy(), **options)


async def test_clear_drift_fails_after_generating_only_its_pairs():
    head = FunctionGenerator(V2.__getitem__)
    result = await run_comparison(FunctionGenerator(V1.__getitem__), head, PROMPTS, Policy())
    assert result.verdict == "fail"
    assert head.indices == list(range(result.measurements.analysis.sample_counts[0]))


async def test_unbalanced_failures_prevent_early_pass_and_end_in_error():
    head = FunctionGenerator(lambda index: GenerationFailure("Lost", HEAD_SIDE) if index % 14 == 13 else V1[index])
    with pytest.raises(NoVerdict, match="unbalanced: 0 on base and 14 on head"):
        await run_comparison(FunctionGenerator(V1.__getitem__), head, PROMPTS, Policy())
    assert len(head.indices) == 200


async def test_failed_prompt_is_dropped_from_both_sides():
    result = await compare_with_v1(lambda index: GenerationFailure("Lost", HEAD_SIDE) if index == 3 else V1[index])
    assert result.notes == ["Prompts dropped from both sides because a request failed: 1 (Lost)."]


@pytest.mark.parametrize(("is_rejected", "error_type"), [(True, GenerationError), (False, NoVerdict)])
async def test_repeated_failures_abort_first_analysis(is_rejected, error_type):
    with pytest.raises(NoVerdict, match="keep failing: No") as raised:
        await compare_with_v1(lambda index: GenerationFailure("No", HEAD_SIDE, is_rejected=is_rejected))
    assert raised.type is error_type


async def test_replacing_analyzed_samples_restarts_comparison():
    class InvalidatingContext(GenerationContext):
        """Finds every sample stale at the second analysis."""

        def __init__(self):
            self.sample_sizes = []

        def confirm_samples(self, sides):
            self.sample_sizes.append(len(sides[0]))

        def is_stale(self, sample):
            return len(self.sample_sizes) == 2

    context = InvalidatingContext()
    result = await compare_with_v1(lambda index: (V2 if context.sample_sizes[1:] else V1)[index], context=context)
    assert context.sample_sizes[:4] == [24, 32, 32, 24]
    assert result.verdict == "fail"


async def test_samples_keep_prompt_columns():
    head = (await compare_with_v1(V1_AGAIN.__getitem__)).measurements.pairing.head
    assert [sample.prompt.columns["index"] for sample in head] == list(range(len(head)))


@pytest.fixture
def batch_sizes(monkeypatch):
    batch_sizes, add_samples = [], MetricTableBuilder.add_samples

    def record_batch(builder, samples):
        batch_sizes.append(len(samples))
        return add_samples(builder, samples)

    monkeypatch.setattr(MetricTableBuilder, "add_samples", record_batch)
    return batch_sizes


async def test_each_sample_is_measured_once(batch_sizes):
    result = await compare_with_v1(V1_AGAIN.__getitem__)
    assert len(batch_sizes) > 2
    assert sum(batch_sizes) == 2 * len(result.generated_pairs)


async def test_incremental_measurement_equals_single_measurement():
    analysis = (await compare_with_v1(V1_AGAIN.__getitem__)).measurements.analysis
    recordings = (corpus.load_records(name)[: analysis.sample_counts[0]] for name in ("v1", "v1-again"))
    (expected,) = surveygate.compare(*recordings).analyses
    assert [f.psi for f in analysis.features] == pytest.approx([f.psi for f in expected.features])


async def test_rising_fault_prevents_early_pass():
    records = create_records(fault_interval=11, count=200)
    result = await compare_with_v1(lambda index: json.dumps(records[index]["reply"]))
    assert result.verdict == "fail"
    assert result.measurements.analysis.sample_counts[0] > 100


async def test_rerun_with_cache_generates_and_measures_no_sample_again(batch_sizes):
    base, head, cache = FunctionGenerator(V1.__getitem__), FunctionGenerator(V2.__getitem__), ComparisonCache()
    first, second = [await run_comparison(base, head, PROMPTS, Policy(), cache=cache) for _ in range(2)]
    assert len(head.indices) == len(first.generated_pairs)
    assert sum(batch_sizes) == 2 * len(first.generated_pairs)
    assert second.measurements.analysis.features == first.measurements.analysis.features


async def test_rerun_with_other_prompts_does_not_use_cached_samples():
    cache, prompts = ComparisonCache(), PROMPTS[::-1]
    await compare_with_v1(V2.__getitem__, cache=cache)
    generators = FunctionGenerator(V1.__getitem__), FunctionGenerator(V2.__getitem__)
    head = (await run_comparison(*generators, prompts, Policy(), cache=cache)).measurements.pairing.head
    assert [sample.prompt for sample in head] == prompts[: len(head)]


class StaggeredGenerator(FunctionGenerator):
    async def generate_sample(self, prompt, replicate_index):
        await asyncio.sleep(prompt.columns["index"])
        return await super().generate_sample(prompt, replicate_index)


@pytest.mark.looptime
@pytest.mark.parametrize(("has_queued_requests", "expected_final_count"), [(False, 16), (True, 400)])
async def test_samples_are_measured_during_wait_unless_requests_are_queued(
    batch_sizes, has_queued_requests, expected_final_count
):
    context, plan = GenerationContext(), plan_check(Policy().rules, len(PROMPTS), full=True)
    context.has_queued_requests = lambda: has_queued_requests
    generators = StaggeredGenerator(V1.__getitem__), StaggeredGenerator(V2.__getitem__)
    result = await run_comparison(*generators, PROMPTS, Policy(), plan=plan, context=context)
    assert (batch_sizes[-1], sum(batch_sizes)) == (expected_final_count, 400)
    expected = await compare_with_v1(V2.__getitem__, plan=plan)
    assert result.measurements.analysis.features == expected.measurements.analysis.features
