"""What one survey of the application costs. A dry run reads it from the cache, because it runs no process."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from surveygate.llm.client import LlmClient
from surveygate.llm.request import Usage, UsageTotals
from surveygate.surveys.sample import Sample


@dataclass
class ApplicationProfile:
    client: LlmClient
    key: tuple[str, ...]
    usages: Sequence[Usage] = ()

    def record_samples(self, samples: Sequence[Sample]) -> None:
        self.usages = [sample.usage for sample in samples if sample.usage] or self.usages

    def store_usage(self) -> None:
        """Store the means of the latest recorded samples, if there are any."""
        if usages := self.usages:
            means = {
                "calls": fmean(usage.call_count for usage in usages),
                "input_tokens": fmean(usage.tokens.input_tokens for usage in usages),
                "output_tokens": fmean(usage.tokens.output_tokens for usage in usages),
                "cost": fmean(usage.cost or 0.0 for usage in usages),
                "unpriced_calls": fmean(usage.call_count * (usage.cost is None) for usage in usages),
            }
            self.client.store_value(("application", *self.key), means)

    def estimate_usage(self, survey_count: int) -> UsageTotals | None:
        """Return the usage of `survey_count` surveys with no cached call, or None if the application has never run."""
        if not (means := self.client.load_value(("application", *self.key))):
            return None
        return UsageTotals(
            call_count=round(survey_count * means["calls"]),
            input_tokens=round(survey_count * means["input_tokens"]),
            output_tokens=round(survey_count * means["output_tokens"]),
            cost=survey_count * means["cost"],
            unpriced_call_count=round(survey_count * means["unpriced_calls"]),
        )
