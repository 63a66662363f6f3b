"""Westfall and Young's max-T permutation test of the hypothesis that no metric's distribution changed.

Every statistic is a function of a metric's bin counts, head minus base. A permutation flips the sign of some pairs'
contributions, so one matrix product of contributions and signs gives the counts under all permutations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from surveygate.metrics.columns import Floats
from surveygate.stats.bins import BinCounts, compute_sum_of_squares, get_multiplicity_penalties
from surveygate.support.parallel import count_cpus

type Float32s = NDArray[np.float32]
type ScoredBins = tuple[BinCounts, Floats]

_SEED = 20240826  # fixed, so that a verdict depends only on the replies
_BLOCK_SIZE = 512  # permutations generated at once, which bounds the memory
_MIN_THREADED_ROW_COUNT = 1000
_MAX_THREAD_COUNT = 4  # each holds one block in memory
_MIN_PERMUTATIONS = 4096  # at the default alpha, about 35 of them exceed the critical value
_MIN_TAIL_PERMUTATIONS = 10  # at any alpha, at least this many do
_CHI_SQUARE_PENALTY = 0.4  # for ordered bins, the scores detect most changes, so they get most of alpha
_MIN_SCORE_NORM = 1e-5  # a score with a smaller norm is constant under permutation, and is set to 0
_TIE_TOLERANCE = 1e-4  # float32 sums of the same numbers differ by less


@dataclass(frozen=True)
class PermutationResult:
    is_significant: bool
    p_value: float  # adjusted for all metrics at this interim analysis


class PermutationTest:
    """Uses the same permutations at every interim analysis, so that `alpha` covers all metrics and analyses."""

    def __init__(self, alpha: float, paired: bool) -> None:
        self._alpha, self._paired = alpha, paired
        self._block_count = math.ceil(max(_MIN_PERMUTATIONS, _MIN_TAIL_PERMUTATIONS / alpha) / _BLOCK_SIZE)
        self._is_rejected = np.zeros(self._block_count * _BLOCK_SIZE, dtype=bool)

    def analyze_bins(self, metrics: Sequence[ScoredBins], alpha_fraction: float) -> list[PermutationResult]:
        """Return a result for each of `metrics`. This and earlier analyses may spend `alpha_fraction` of alpha."""
        statistics = self._compute_statistics(metrics)
        maxima = statistics.max(axis=1)
        # Permutations that an earlier analysis rejected have spent their part of alpha.
        remaining_rejections = int(self._alpha * alpha_fraction * len(maxima)) - int(self._is_rejected.sum())
        critical_value = np.sort(maxima[~self._is_rejected])[-remaining_rejections - 1] + _TIE_TOLERANCE
        self._is_rejected |= maxima > critical_value
        return [
            PermutationResult(bool(z > critical_value), float(np.mean(maxima >= z - _TIE_TOLERANCE)))
            for z in statistics[0]
        ]

    def _compute_statistics(self, metrics: Sequence[ScoredBins]) -> Floats:
        """Return z-scores with one row for each permutation and one column for each metric. Row 0 is the observed."""
        contributions_by_metric, unit_scores = [], []
        for bins, scores in metrics:
            contributions = self._compute_contributions(bins)
            # Under random signs a sum's variance is its sum of squares, so dividing by the norm gives a z-score.
            norms = np.sqrt(compute_sum_of_squares(contributions, scores))
            unit_scores.append((scores / np.where(norms > _MIN_SCORE_NORM, norms, np.inf)).T.astype(np.float32))
            contributions_by_metric.append(contributions.T.astype(np.float32))
        metric_ends = np.cumsum([len(rows) for rows in contributions_by_metric])
        all_contributions = np.vstack(contributions_by_metric)
        contributions_by_metric.clear()  # frees the second copy, which is large in a large comparison
        row_count, base_count = all_contributions.shape[1], len(metrics[0][0].base)
        all_differences = np.empty((len(all_contributions), len(self._is_rejected)), dtype=np.float32)
        blocks = np.hsplit(all_differences, self._block_count)

        def fill_block(index: int) -> None:
            np.matmul(all_contributions, self._generate_block(index, row_count, base_count).T, out=blocks[index])

        if row_count < _MIN_THREADED_ROW_COUNT:
            list(map(fill_block, range(self._block_count)))
        else:  # numpy releases the GIL, and each block has its own seed
            with ThreadPoolExecutor(min(count_cpus(), _MAX_THREAD_COUNT)) as executor:
                list(executor.map(fill_block, range(self._block_count)))
        differences_by_metric = np.split(all_differences, metric_ends[:-1])

        # The arrays have one column for each permutation, so they are updated in place.
        max_scores, chi_squares = [], []
        for (bins, _), scores32, differences in zip(metrics, unit_scores, differences_by_metric, strict=True):
            z_scores = scores32 @ differences
            np.abs(z_scores, out=z_scores)
            z_scores -= get_multiplicity_penalties(len(scores32)).astype(np.float32)[:, None]
            max_scores.append(z_scores.max(axis=0))
            chi_squares.append(
                (1 / bins.pooled_proportions).astype(np.float32) @ np.square(differences, out=differences)
            )
        chi_square_penalties = [[_CHI_SQUARE_PENALTY if bins.ordered_bin_count else 0] for bins, _ in metrics]
        chi_square_z = _convert_to_z_scores(np.array(chi_squares)) - chi_square_penalties
        return np.asarray(np.maximum(max_scores, chi_square_z).T, dtype=float)

    def _compute_contributions(self, bins: BinCounts) -> Floats:
        """Return each pair's (or unpaired row's) bin counts, minus the part that its total count explains."""
        rows = bins.head - bins.base if self._paired else np.vstack([bins.base, bins.head])
        return np.asarray(rows - np.outer(rows.sum(axis=1), bins.pooled_proportions))

    def _generate_block(self, block_index: int, row_count: int, base_count: int) -> Float32s:
        """Return `_BLOCK_SIZE` permutations as row weights: signs if paired, otherwise standardized side labels."""
        random_generator = np.random.default_rng([_SEED, block_index])
        if self._paired:
            observed = np.ones(row_count, dtype=np.float32)
            # Bits are drawn pair by pair, so that a later analysis extends the same permutations.
            bits = np.unpackbits(np.frombuffer(random_generator.bytes(row_count * _BLOCK_SIZE // 8), dtype=np.uint8))
            permutations = (1 - 2 * bits.view(np.int8)).astype(np.float32).reshape(row_count, _BLOCK_SIZE).T
        else:
            is_head = np.arange(row_count) >= base_count
            observed = ((is_head - is_head.mean()) / is_head.std()).astype(np.float32)
            permutations = np.tile(observed, (_BLOCK_SIZE, 1))
            random_generator.permuted(permutations, axis=1, out=permutations)
        if block_index == 0:
            permutations[0] = observed
        return permutations


def _convert_to_z_scores(chi_squares: Float32s) -> Float32s:
    """Apply the Wilson-Hilferty transformation, with degrees of freedom estimated from each row's permutations."""
    normalized = chi_squares / np.maximum(chi_squares.mean(axis=1, keepdims=True), 1e-9)
    variances = normalized.var(axis=1, keepdims=True) / 9
    return np.asarray((np.cbrt(normalized) - 1 + variances) / np.sqrt(np.where(variances > 1e-6, variances, np.inf)))
