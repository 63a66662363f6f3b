"""While an interim analysis waits for its slowest sample, start the pairs that later analyses will probably need.

Analyses still take the user prompts in order, so prefetch changes when a verdict comes, never what it is.
"""

from bisect import bisect_left, bisect_right

from surveygate.config.settings import Policy
from surveygate.metrics.features import list_features
from surveygate.metrics.table import MetricTableBuilder
from surveygate.pipeline.sample_tasks import GenerationContext, SampleTasks
from surveygate.stats.plan import MIN_PAIRS_TO_PASS, AnalysisPlan
from surveygate.stats.power import estimate_sample_size
from surveygate.stats.sampling import PromptSampler
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.sample import list_samples
from surveygate.surveys.survey import Survey

_FIRST_ESTIMATE_COUNTS = (12, 16, 20)  # arrived pairs at which to estimate; after these, at each interim sample size
_MAX_EXTRAPOLATION = 4  # times the arrived pairs, because an estimate from few pairs is rough


class Prefetcher:
    def __init__(
        self, tasks: SampleTasks, context: GenerationContext, plan: AnalysisPlan, policy: Policy, sampler: PromptSampler
    ) -> None:
        self._tasks, self._context, self._plan, self._policy = tasks, context, plan, policy
        self._sample_sizes, self._max_count = plan.interim_sample_sizes, sampler.guaranteed_count
        self._list_indices = sampler.list_required_indices
        self._started_count = 0  # of the random sample
        self._table_builder = MetricTableBuilder(
            [f for f in list_features(policy.rules.features) if f.scale != "terms"]
        )
        self._estimate_counts = [*_FIRST_ESTIMATE_COUNTS, *plan.interim_sample_sizes]
        self._waiting_index: int | None = None
        self._underestimate_count = 0

    def prefetch_pairs(self, analysis_index: int) -> None:
        """Start the pairs that are probably needed after the analysis at `analysis_index`, which is waiting."""
        self._started_count = max(self._started_count, self._sample_sizes[analysis_index])
        if self._started_count >= self._max_count or not self._context.can_prefetch(0):
            return
        # The estimate ignores faults and invalid replies. Each time that it was too low, prefetch further regardless.
        if self._waiting_index not in (None, analysis_index):
            sample_size = self._sample_sizes[analysis_index]
            self._underestimate_count += self._started_count == sample_size > MIN_PAIRS_TO_PASS
        self._waiting_index = analysis_index
        min_size = self._context.min_prefetch_factor * self._sample_sizes[analysis_index]
        min_index = bisect_right(self._sample_sizes, min_size) - 1
        last_index = max(min_index, analysis_index + self._underestimate_count // 2, self._estimate_deciding_index())
        if pair_count := min(self._get_prefetch_pair_count(last_index), self._max_count):
            self._tasks.start_tasks(self._list_indices(pair_count))
            self._started_count = pair_count

    def _get_prefetch_pair_count(self, analysis_index: int) -> int:
        """Return the largest sample size up to `analysis_index` that the budget allows to prefetch, or 0."""
        sizes = (size for size in reversed(self._sample_sizes[: analysis_index + 1]) if size > self._started_count)
        return next((size for size in sizes if self._context.can_prefetch(size - len(self._tasks.arrivals))), 0)

    def _estimate_deciding_index(self) -> int:
        """Return the index of the analysis that will probably decide, or 0 until more pairs have arrived."""
        if (arrived_count := len(self._tasks.arrivals)) < self._estimate_counts[0]:
            return 0
        surveys = ([s for s in list_samples(pair) if isinstance(s.survey, Survey)] for pair in self._tasks.arrivals)
        valid_pairs = [pair for pair in surveys if len(pair) == 2]
        if len(valid_pairs) < _FIRST_ESTIMATE_COUNTS[0]:
            return 0
        self._estimate_counts = [count for count in self._estimate_counts if count > arrived_count]
        pairing = Pairing([base for base, _ in valid_pairs], [head for _, head in valid_pairs])
        tables, policy = self._table_builder.build_tables(pairing), self._policy
        valid_counts = estimate_sample_size(*tables, policy.rules, self._plan, policy.expectations)
        count_to_pass, count_to_fail = (count * arrived_count / len(valid_pairs) for count in valid_counts)
        pass_index = bisect_right(self._sample_sizes, min(count_to_pass, _MAX_EXTRAPOLATION * arrived_count)) - 1
        return min(pass_index, bisect_left(self._sample_sizes, count_to_fail))
