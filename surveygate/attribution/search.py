"""Attribute each failed metric to an edit, from variants of the request that each apply a random half of the edits.

An edit's evidence is the log-likelihood ratio of "a sample resembles head exactly when the edit is applied". The design
is random, so simulating thousands of edits with no effect gives the null distribution of that evidence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from statistics import NormalDist

import numpy as np

from surveygate.attribution.likelihood import AttributionTarget, compute_log_odds
from surveygate.metrics.columns import Booleans, Floats, Ints
from surveygate.metrics.table import MetricTable

MAX_SEARCH_CALLS = 160
MAX_SEARCH_COUNT = 3  # for one comparison; each further search is among the parts of an edit that the last one named
_SAMPLE_SIZES = (16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 136, MAX_SEARCH_CALLS)
# The probability that any edit with no effect exceeds the critical value. Requiring `_MIN_LEAD` halves it.
_ALPHA = 0.075
# Inside an edit that holds the cause, naming no part still leaves that edit, so a part needs more evidence.
_NARROWING_ALPHA, _NARROWING_MIN_LEAD, _NARROWING_MIN_INTERACTION = 0.005, 5.0, 7.0
_MIN_EFFECT_FRACTION = 0.4  # of the change from base to head; a part with less is one of many that add up
_UNIFORM_ALPHA_FRACTION = 0.4  # spent uniformly over the calls; the rest is spent where a result is expected
_MIN_ALPHA_FRACTION = 0.08  # an analysis with less would seldom end the search, and each one adds latency
_NULL_EDIT_COUNT = 1 << 15  # with 16 edits, about 100 of them exceed the critical value
_MIN_RELATED_CORRELATION = 0.35  # metrics above this, such as word and question counts, usually share a cause
_MAX_EXCESS_INVALID_RATE = 0.3  # of variants; above this, the edits cannot be applied separately
_MAX_SCOPES = 4  # sets of pairs (all, a slice, outliers) that share the calls
_MIN_SCOPE_SIZE = 5  # in valid pairs, to estimate an effect size
_MIN_RELATIVE_SEPARATION = 0.5  # a scope of its own would get at most half of the calls

# In log-odds:
_OVERSHOOT = 0.4  # the mean amount by which evidence that is checked at intervals exceeds a boundary
_MIN_LEAD = 3.3  # over the other edits; a false positive is usually an edit whose design column resembles the cause's
_MAX_INTERACTION_FOR_CAUSE = 0.4  # an interaction is rarer than a single cause, so weak evidence of one is ignored
_MIN_INTERACTION = 4.0  # to report an interaction
# A metric is attributed to a confirmed cause if the evidence for the other edits, relative to it, is below these.
_MAX_RELATED_COUNTEREVIDENCE, _MAX_UNRELATED_COUNTEREVIDENCE = 3.0, -0.5

_BLOCK_SIZE = 8  # each edit is applied in exactly half of the samples of each block
_BALANCED_COLUMNS = np.array(
    [[row in rows for row in range(_BLOCK_SIZE)] for rows in combinations(range(_BLOCK_SIZE), _BLOCK_SIZE // 2)]
)
_HADAMARD_COLUMNS = np.array(
    [[(row & column).bit_count() % 2 for column in range(1, _BLOCK_SIZE)] for row in range(_BLOCK_SIZE)], bool
)


@dataclass(frozen=True)
class AttributionResult:
    causes: dict[str, int] = field(default_factory=dict)  # the edit index, by metric name
    interacting_edits: tuple[int, ...] = ()  # edits that have an effect only in combination
    has_invalid_variants: bool = False  # the variants gave too many invalid replies


class AttributionSearch:
    """Sample `i` uses the prompt of pair `pair_indices[i]` and applies the edits in row `i` of `design_matrix`."""

    def __init__(
        self,
        edit_count: int,
        targets: Sequence[AttributionTarget],
        base: MetricTable,
        head: MetricTable,
        seed: int,
        is_single_analysis: bool,
        is_narrowing: bool = False,
    ) -> None:
        """`base` and `head` are the check's pairs. If `is_single_analysis`, there are no interim analyses.

        If `is_narrowing`, the edits are the parts of one that is known to hold the cause.
        """
        self._is_narrowing = is_narrowing
        self._alpha, self._min_lead = (_NARROWING_ALPHA, _NARROWING_MIN_LEAD) if is_narrowing else (_ALPHA, _MIN_LEAD)
        self._min_interaction = _NARROWING_MIN_INTERACTION if is_narrowing else _MIN_INTERACTION
        self._edit_count, self._random_generator = edit_count, np.random.default_rng(seed)
        all_pairs, block_count = np.arange(len(base)), MAX_SEARCH_CALLS // _BLOCK_SIZE
        self._targets = targets = _merge_scopes(targets, base, head)
        distinct_rows = list(dict.fromkeys(target.rows for target in targets))[:_MAX_SCOPES]
        scopes = [all_pairs if rows is None else np.array(rows) for rows in distinct_rows]
        # The blocks alternate between the scopes, so that the design is balanced within each.
        scope_blocks = [_cycle_pairs(rows, base.valid & head.valid).reshape(-1, _BLOCK_SIZE) for rows in scopes]
        self.pair_indices = np.stack(scope_blocks, axis=1).ravel()[:MAX_SEARCH_CALLS]
        self._expected_invalid_rate = max(np.mean(~table.valid[rows]) for table in (base, head) for rows in scopes)
        blocks = [_sample_design_block(edit_count, self._random_generator) for _ in range(block_count)]
        self.design_matrix = np.vstack(blocks)
        separation = max(compute_log_odds(target, base, head, base, all_pairs)[1] for target in targets) / len(scopes)
        self._alpha_fractions = (
            {MAX_SEARCH_CALLS: 1.0}
            if is_single_analysis
            else _plan_alpha_spending(separation, self._alpha / edit_count)
        )
        self.interim_sample_sizes = tuple(self._alpha_fractions)
        self._null_columns: list[Ints] = []  # for each block, each null edit's index in `_BALANCED_COLUMNS`
        self._is_null_rejected = np.zeros(_NULL_EDIT_COUNT, dtype=bool)
        self._causes: dict[str, int] = {}

    def analyze_samples(self, base: MetricTable, head: MetricTable, variants: MetricTable) -> AttributionResult | None:
        """Return the result, or None if more samples are needed. The three tables must share term codes."""
        sample_count = len(variants)
        if np.mean(~variants.valid) > _MAX_EXCESS_INVALID_RATE + self._expected_invalid_rate:
            return AttributionResult(has_invalid_variants=True)
        pair_indices, design = self.pair_indices[:sample_count], self.design_matrix[:sample_count]
        scores = [compute_log_odds(target, base, head, variants, pair_indices) for target in self._targets]
        log_odds, separations = np.array([values for values, _ in scores]), [separation for _, separation in scores]
        null_likelihoods = np.logaddexp(0, log_odds).sum(axis=1, keepdims=True) - sample_count * math.log(2)
        evidence = log_odds @ design - null_likelihoods  # one row for each target, one column for each edit
        critical_value = self._advance_critical_value(log_odds, null_likelihoods, sample_count)

        for row in np.argsort(-evidence.max(axis=1)):
            name, best_edit = self._targets[row].name, int(evidence[row].argmax())
            if name in self._causes or evidence[row, best_edit] <= critical_value:
                continue
            other_evidence = np.delete(evidence[row], [best_edit, *self._causes.values()])
            lead = evidence[row, best_edit] - np.logaddexp.reduce(other_evidence)
            # If `best_edit` interacts with a second edit, samples that lack the second one resemble base.
            interactions = log_odds[row] @ (design & design[:, [best_edit]]) - log_odds[row] @ design[:, best_edit]
            interactions[best_edit] = -np.inf
            if interactions.max() > math.log(self._edit_count) + self._min_interaction:
                return AttributionResult(self._causes, tuple(sorted((best_edit, int(interactions.argmax())))))
            is_alone = lead > self._min_lead and _compute_log_mean_exp(interactions) < _MAX_INTERACTION_FOR_CAUSE
            if is_alone and not self._is_minor_part(row, best_edit, log_odds[row], separations[row]):
                self._causes[name] = best_edit
        self._attribute_remaining_targets(log_odds, evidence, separations)
        is_complete = sample_count == MAX_SEARCH_CALLS or len(self._causes) == len(self._targets)
        return AttributionResult(self._causes) if is_complete else None

    def _is_minor_part(self, row: int, edit: int, log_odds: Floats, separation: float, z_margin: float = 0.0) -> bool:
        """Return whether the effect of `edit` on target `row`, plus `z_margin` standard errors, is too small.

        The mean log-odds of head and of base differ by `separation`.
        """
        is_scored = log_odds != 0
        if not self._is_narrowing or self._targets[row].outlier_ratio or not is_scored.any():
            return False
        terms = np.where(self.design_matrix[: len(log_odds), edit], 2 * log_odds, -2 * log_odds)[is_scored]
        upper_bound = terms.mean() + z_margin * terms.std() / math.sqrt(len(terms))
        return bool(upper_bound < _MIN_EFFECT_FRACTION * separation)

    def _attribute_remaining_targets(self, log_odds: Floats, evidence: Floats, separations: Sequence[float]) -> None:
        """Attribute each target to a confirmed cause unless it favours another edit: one edit often affects several."""
        if not (confirmed_edits := sorted(set(self._causes.values()))):
            return
        is_attributed = [target.name in self._causes for target in self._targets]
        centred = log_odds - log_odds.mean(axis=1, keepdims=True)
        unit_vectors = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
        correlations = (unit_vectors @ unit_vectors[is_attributed].T).max(axis=1)
        for row, (target, edit_evidence) in enumerate(zip(self._targets, evidence, strict=True)):
            best_edit = max(confirmed_edits, key=edit_evidence.__getitem__)
            if self._is_minor_part(row, best_edit, log_odds[row], separations[row], z_margin=2.0):
                continue
            others = np.delete(edit_evidence, confirmed_edits)
            counterevidence = _compute_log_mean_exp(others) - edit_evidence[best_edit] if others.size else -math.inf
            is_related = correlations[row] > _MIN_RELATED_CORRELATION
            if counterevidence < (_MAX_RELATED_COUNTEREVIDENCE if is_related else _MAX_UNRELATED_COUNTEREVIDENCE):
                self._causes.setdefault(target.name, best_edit)

    def _advance_critical_value(self, log_odds: Floats, null_likelihoods: Floats, sample_count: int) -> float:
        """Extend the null designs to `sample_count` samples, and return the critical value over all targets."""
        while len(self._null_columns) * _BLOCK_SIZE < sample_count:
            self._null_columns.append(self._random_generator.integers(len(_BALANCED_COLUMNS), size=_NULL_EDIT_COUNT))
        # Every block is summed again, because the log-odds of outliers change as samples are added.
        null_statistics = np.zeros((len(log_odds), _NULL_EDIT_COUNT), dtype=np.float32)
        for block, columns in zip(np.hsplit(log_odds, len(self._null_columns)), self._null_columns, strict=True):
            null_statistics += (block @ _BALANCED_COLUMNS.T).astype(np.float32).take(columns, axis=1)
        maxima = (null_statistics - null_likelihoods.astype(np.float32)).max(axis=0)
        max_rejections = int(self._alpha / self._edit_count * self._alpha_fractions[sample_count] * _NULL_EDIT_COUNT)
        index = int(self._is_null_rejected.sum()) - max_rejections - 1
        critical_value = float(np.partition(maxima[~self._is_null_rejected], index)[index]) + 1e-4
        self._is_null_rejected |= maxima > critical_value
        return critical_value


def _merge_scopes(
    targets: Sequence[AttributionTarget], base: MetricTable, head: MetricTable
) -> list[AttributionTarget]:
    """Move each target to the first slice's pairs if those show it about as well, so that they get all the calls."""
    slice_rows = next((target.rows for target in targets if not target.outlier_ratio and target.rows), None)
    if slice_rows is None or (base.valid & head.valid)[list(slice_rows)].sum() < _MIN_SCOPE_SIZE:
        return list(targets)

    def compute_separation(target: AttributionTarget) -> float:
        return compute_log_odds(target, base, head, base, np.arange(len(base)))[1]

    moved_targets = [replace(target, rows=slice_rows, outlier_ratio=None) for target in targets]
    return [
        moved if compute_separation(moved) >= _MIN_RELATIVE_SEPARATION * compute_separation(target) else target
        for target, moved in zip(targets, moved_targets, strict=True)
    ]


def _cycle_pairs(rows: Ints, is_valid: Booleans) -> Ints:
    """Return `MAX_SEARCH_CALLS` pair indices that cycle through `rows`: the valid ones, if there are enough."""
    valid_rows = rows[is_valid[rows]]
    return np.resize(valid_rows if len(valid_rows) >= _BLOCK_SIZE else rows, MAX_SEARCH_CALLS)


def _sample_design_block(edit_count: int, random_generator: np.random.Generator) -> Booleans:
    """Return `_BLOCK_SIZE` design rows, whose columns are uniformly random halves and as orthogonal as possible."""
    permute, column_count = random_generator.permutation, _BLOCK_SIZE - 1
    matrices = [permute(_HADAMARD_COLUMNS)[:, permute(column_count)] for _ in range(edit_count // column_count + 1)]
    return np.asarray(np.hstack(matrices)[:, permute(edit_count)] ^ (random_generator.random(edit_count) < 0.5))


def _plan_alpha_spending(separation: float, edit_alpha: float) -> dict[int, float]:
    """Return the cumulative fraction of alpha by sample size, from the power at squared effect size `separation`."""
    evidence_per_sample = max(math.log1p(separation / 4) / 2, 1e-3)
    required_evidence = -math.log(edit_alpha) - _OVERSHOOT
    powers = {
        size: 1
        - NormalDist(size * evidence_per_sample, math.sqrt(2 * size * evidence_per_sample)).cdf(required_evidence)
        for size in _SAMPLE_SIZES
    }
    final_power, fractions = max(powers[MAX_SEARCH_CALLS], 1e-9), {}
    for size, power in powers.items():
        fraction = (1 - _UNIFORM_ALPHA_FRACTION) * power / final_power
        fraction += _UNIFORM_ALPHA_FRACTION * size / MAX_SEARCH_CALLS
        if fraction >= _MIN_ALPHA_FRACTION or size == MAX_SEARCH_CALLS:
            fractions[size] = fraction
    return fractions


def _compute_log_mean_exp(values: Floats) -> float:
    return float(np.logaddexp.reduce(values) - math.log(len(values)))
