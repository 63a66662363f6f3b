"""Keep a comparison's samples and their measurements, so that a rerun with other `[[expect]]` entries reuses them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from surveygate.config.settings import Policy, Rules
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.metrics.table import MetricTableBuilder
from surveygate.pipeline.analysis import create_table_builder
from surveygate.pipeline.sample_tasks import SamplesByPosition


@dataclass(frozen=True)
class ComparisonCacheEntry:
    rules: Rules
    prompts: Sequence[UserPrompt]
    table_builder: MetricTableBuilder
    samples: SamplesByPosition = field(default_factory=dict)


class ComparisonCache:
    """Serves one pair of generators, within one run."""

    def __init__(self) -> None:
        self._entries: list[ComparisonCacheEntry] = []

    def get_entry(self, policy: Policy, prompts: Sequence[UserPrompt]) -> ComparisonCacheEntry:
        """Return the entry for `policy.rules` and `prompts`, which is empty at the first call."""
        for entry in self._entries:
            if (entry.rules, entry.prompts) == (policy.rules, prompts):
                return entry
        table_builder = create_table_builder(policy, [prompt.text for prompt in prompts[: policy.rules.max_prompts]])
        self._entries.append(ComparisonCacheEntry(policy.rules, prompts, table_builder))
        return self._entries[-1]
