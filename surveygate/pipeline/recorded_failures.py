"""Keep `compare` from passing when the failed requests of its recordings could bias the result."""

from dataclasses import replace

import numpy as np

from surveygate.datasets.recordings import FailureCounts
from surveygate.errors import NoVerdict
from surveygate.llm.request import MAX_FAILURE_FRACTION
from surveygate.results import ComparisonResult
from surveygate.stats.rate_tests import compute_increase_p_value

_MAX_INCREASE_P_VALUE = 0.01
_MIN_RATE_INCREASE = 0.01  # between two large logs, a much smaller increase is significant


def apply_failure_counts(comparison: ComparisonResult, base: FailureCounts, head: FailureCounts) -> ComparisonResult:
    """If the failures could hide a change, raise `NoVerdict` for a pass, and block the acceptance of a failure."""
    if max(base.fraction, head.fraction) > MAX_FAILURE_FRACTION:
        reason = f"over {MAX_FAILURE_FRACTION:.0%} of one side"
    elif _has_rate_increased(base, head):
        reason = "significantly more on head"
    else:
        return comparison
    message = (
        f"{base.failure_count:,} of {base.request_count:,} requests failed on base and {head.failure_count:,} of "
        f"{head.request_count:,} on head, which is {reason}. Leaving them out could hide a change. Run them again, "
        "or use `surveygate replay` on the base log."
    )
    if comparison.verdict == "pass":
        raise NoVerdict(f"No drift shows in {comparison.name}, but {message}")
    return replace(comparison, acceptance_blocker=comparison.acceptance_blocker or message)


def _has_rate_increased(base: FailureCounts, head: FailureCounts) -> bool:
    base_failures, head_failures = (np.arange(side.request_count) < side.failure_count for side in (base, head))
    return (
        head.fraction - base.fraction >= _MIN_RATE_INCREASE
        and compute_increase_p_value(base_failures, head_failures, paired=False) < _MAX_INCREASE_P_VALUE
    )
