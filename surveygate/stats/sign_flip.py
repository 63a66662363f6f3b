"""The exact sign-flip test of paired differences, and Tarone's correction for a family of such tests."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from surveygate.metrics.columns import Floats

_MAGNITUDE_LEVELS = 16  # magnitudes are rounded up to integers, so that the null distribution is a convolution
_MAX_EXACT_COUNT = 128  # with more nonzero differences, the normal approximation is accurate and conservative
_SEED = 20240826


def pair_at_random[T: np.generic](base: NDArray[T], head: NDArray[T]) -> tuple[NDArray[T], NDArray[T]]:
    """Return equally many elements of each side, shuffled. If nothing changed, their differences are symmetric."""
    random_generator, count = np.random.default_rng(_SEED), min(len(base), len(head))
    return random_generator.permutation(base)[:count], random_generator.permutation(head)[:count]


def compute_sign_flip_p_value(differences: Floats) -> float:
    """Return the probability that random signs give `differences` a sum at least as large as theirs."""
    differences = differences[differences != 0]
    if not differences.size:
        return 1.0
    if differences.size > _MAX_EXACT_COUNT:
        return NormalDist().cdf(-float(differences.sum()) / math.sqrt(differences @ differences))
    magnitudes = np.ceil(np.abs(differences) / np.abs(differences).max() * _MAGNITUDE_LEVELS).astype(int)
    # The probability of each total magnitude of the negative differences, up to the observed total.
    probabilities = np.zeros(magnitudes[differences < 0].sum() + 1)
    probabilities[0] = 1
    for magnitude in magnitudes.tolist():
        probabilities[magnitude:] += probabilities[:-magnitude].copy()
        probabilities /= 2
    return float(probabilities.sum())


def allocate_weighted_alpha(alpha: float, weights: Sequence[float], min_p_values: Sequence[float]) -> list[float]:
    """Return each test's part of `alpha`, in proportion to `weights`. A test that could not reach it gets 0.

    `min_p_values` are those of the most extreme signs. They are permutation invariant, so they may select the tests.
    """
    selected_indices, total_weight = [], 0.0
    for index in sorted(range(len(weights)), key=lambda index: min_p_values[index] / weights[index]):
        if min_p_values[index] > alpha * weights[index] / (total_weight + weights[index]):
            break
        selected_indices.append(index)
        total_weight += weights[index]
    return [alpha * weight / total_weight if index in selected_indices else 0.0 for index, weight in enumerate(weights)]
