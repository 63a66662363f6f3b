"""The surveys of two recordings that are too small for a verdict, for the HTML report."""

from collections.abc import Sequence

from surveygate.config.settings import Policy
from surveygate.errors import InputError, TooFewPairsError
from surveygate.pipeline.analysis import create_table_builder
from surveygate.results import Preview
from surveygate.stats.plan import MIN_PAIRS_TO_PASS
from surveygate.surveys.pairing import pair_samples
from surveygate.surveys.sample import Sample


def create_preview(
    name: str, base: Sequence[Sample], head: Sequence[Sample], policy: Policy, error: InputError | TooFewPairsError
) -> Preview | None:
    """Return None unless `error` ended a comparison that has too few rows to pass."""
    try:
        pairing = pair_samples(base, head)
    except InputError:
        return None
    if min(len(pairing.base), len(pairing.head)) >= MIN_PAIRS_TO_PASS and not isinstance(error, TooFewPairsError):
        return None
    prompt_texts = [sample.prompt.text for sample in (*base, *head) if sample.prompt.text]
    return Preview(name, pairing, create_table_builder(policy, prompt_texts).build_tables(pairing))
