"""Subsample the longer survey of a pair to the other's length, so that a fault's count does not depend on length."""

import math
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate

import numpy as np

from surveygate.metrics.columns import Floats, Ints
from surveygate.metrics.faults.fault_counts import DetectedFaults


def truncate_surveys(fault_counts: Floats, faults: DetectedFaults, other_lengths: Ints, paired: bool) -> Floats:
    """Return each survey's number of faulty questions in a random subset of its questions, of its partner's length."""
    lengths = faults.question_counts
    partner_lengths = other_lengths if paired else _match_lengths_by_rank(lengths, other_lengths)
    counts = np.minimum(fault_counts, np.maximum(lengths, 1))  # an instance in the title has no question
    for row in np.flatnonzero((counts > 0) & (lengths > partner_lengths)):
        cdf = _compute_hypergeometric_cdf(int(lengths[row]), int(counts[row]), int(partner_lengths[row]))
        counts[row] = bisect_right(cdf, faults.uniform_variates[row])
    return counts


@lru_cache(maxsize=4096)
def _compute_hypergeometric_cdf(length: int, faulty_count: int, subset_size: int) -> list[float]:
    """Return, at each index, the probability that a subset of `subset_size` has at most that many faulty questions."""
    subset_counts = (
        math.comb(faulty_count, count) * math.comb(length - faulty_count, subset_size - count)
        for count in range(min(faulty_count, subset_size) + 1)
    )
    total = math.comb(length, subset_size)
    return [subset_count / total for subset_count in accumulate(subset_counts)]


def _match_lengths_by_rank(lengths: Ints, other_lengths: Ints) -> Ints:
    """Return the element of `other_lengths` at the quantile of each of `lengths`."""
    sorted_lengths = np.sort(lengths)
    doubled_ranks = np.searchsorted(sorted_lengths, lengths) + np.searchsorted(sorted_lengths, lengths, side="right")
    return np.asarray(np.sort(other_lengths)[doubled_ranks * len(other_lengths) // (2 * len(lengths) + 1)])
