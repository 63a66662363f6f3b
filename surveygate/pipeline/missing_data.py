"""How many invalid replies and failed requests a result tolerates."""

from collections import Counter
from collections.abc import Sequence

from surveygate.errors import NoVerdict
from surveygate.llm.request import MAX_FAILURE_FRACTION
from surveygate.surveys.sample import GenerationFailure, GenerationResult, Sample
from surveygate.surveys.survey import InvalidReply, ParsedReply, Survey
lazy from surveygate.stats.rate_tests import compute_binomial_cdf

BROKEN_FRACTION = 0.5  # of valid replies: below it, a side is broken
WORKING_FRACTION = 0.75  # from it, a configuration works at all
STANDALONE_FRACTION = 0.9  # from it, head can pass with no base to compare it with


def count_valid(replies: Sequence[ParsedReply]) -> int:
    return sum(isinstance(reply, Survey) for reply in replies)


def compute_valid_fraction(replies: Sequence[ParsedReply]) -> float:
    return count_valid(replies) / max(len(replies), 1)


def describe_validity(replies: Sequence[ParsedReply], adjective: str) -> str:
    reasons = Counter(reply.description for reply in replies if isinstance(reply, InvalidReply)).most_common(3)
    others = f" (the others: {'; '.join(reason for reason, _ in reasons)})" if reasons else ""
    return f"{count_valid(replies)} of {len(replies)} {adjective} replies are valid surveys{others}"


type Results = Sequence[GenerationResult]

_MAX_INTERIM_IMBALANCE = 2  # an interim analysis cannot stop if one side has more failures than the other by more
_IMBALANCE_P_VALUE = 0.05  # for the final analysis


def count_failures(results: Results) -> int:
    return sum(isinstance(result, GenerationFailure) for result in results)


def get_most_common_failure(results: Results) -> str:
    return Counter(result.reason for result in results if isinstance(result, GenerationFailure)).most_common(1)[0][0]


def validate_failure_rate(results: Results) -> None:
    if message := _describe_excess_failures(results):
        raise NoVerdict(message)


def reject_new_crashes(base: Results, head: Results) -> None:
    """Raise `NoVerdict` if the application crashes on head for a prompt that base answers. That is never chance."""
    crashes = [
        result
        for partner, result in zip(base, head, strict=True)
        if isinstance(partner, Sample) and isinstance(result, GenerationFailure) and result.has_crashed
    ]
    if crashes:
        raise NoVerdict(
            f"The new side crashes on {len(crashes)} of {len(head)} user prompts, where the old side does not: "
            f"{get_most_common_failure(crashes)}"
        )


def describe_failure_bias(base: Results, head: Results, is_final: bool) -> str | None:
    """Return why the pairs without a failure may be a biased sample, or None if there is no sign of that."""
    if message := _describe_excess_failures([*base, *head]):
        return message
    failed = [[isinstance(result, GenerationFailure) for result in side] for side in (base, head)]
    pair_counts = Counter(zip(*failed, strict=True))
    base_count, head_count = pair_counts[True, False], pair_counts[False, True]
    p_value = compute_binomial_cdf(min(base_count, head_count), base_count + head_count)
    if p_value < _IMBALANCE_P_VALUE if is_final else abs(base_count - head_count) > _MAX_INTERIM_IMBALANCE:
        reason = get_most_common_failure(base if base_count > head_count else head)
        return (
            f"Request failures are unbalanced: {base_count} on base and {head_count} on head. Dropping these pairs "
            f"could bias the result. Most common error: {reason}"
        )
    return None


def _describe_excess_failures(results: Results) -> str | None:
    if (failure_count := count_failures(results)) <= MAX_FAILURE_FRACTION * len(results):
        return None
    reason = get_most_common_failure(results)
    return f"{failure_count} of {len(results)} requests failed, more than {MAX_FAILURE_FRACTION:.0%}: {reason}"
