"""The column of cost or latency, and the values on which two such columns are comparable."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self, override

import numpy as np
from numpy.typing import NDArray

from surveygate.llm.request import TokenCounts, Usage
from surveygate.metrics.columns import Floats, Ints, NumericColumn
from surveygate.surveys.sample import Sample

_MIN_PRICED_FRACTION = 0.9  # of the samples with token counts; a log may have a few rows of another model
_INPUT_TOKEN_WEIGHT = 0.2  # the price of an input token relative to an output token, as in `ASSUMED_PRICE`


@dataclass(frozen=True)
class UsageColumn(NumericColumn):
    usages: NDArray[np.object_] = field(kw_only=True)  # a `Usage` for each row

    @override
    def take(self, rows: Ints) -> UsageColumn:
        return UsageColumn(self.values[rows], usages=self.usages[rows])

    @override
    def concatenate(self, other: Self) -> UsageColumn:
        values = np.concatenate([self.values, other.values])
        return UsageColumn(values, usages=np.concatenate([self.usages, other.usages]))


def build_usage_column(samples: Sequence[Sample], get_value: Callable[[Usage], float | None]) -> UsageColumn:
    usages = [sample.usage or Usage() for sample in samples]
    return UsageColumn(np.array(list(map(get_value, usages)), float), usages=np.array(usages, object))


def select_cost_unit(base: Sequence[Usage], head: Sequence[Usage]) -> Literal["dollars", "tokens"] | None:
    """Return the unit in which cost is comparable. Tokens stand in if both sides use one free or unpriced model."""
    sides = [[usage for usage in side if usage.tokens != TokenCounts()] for side in (base, head)]
    if not all(sides):
        return None
    is_priced = all(sum(usage.cost is not None for usage in side) >= _MIN_PRICED_FRACTION * len(side) for side in sides)
    if is_priced and any(usage.cost for side in sides for usage in side):
        return "dollars"
    if {usage.model for usage in sides[0]} == {usage.model for usage in sides[1]}:
        return "tokens"
    return "dollars" if is_priced else None


def compute_weighted_tokens(column: UsageColumn) -> Floats:
    """Return each row's tokens in units of one output token, or NaN if they are unknown."""
    counts = (usage.tokens for usage in column.usages)
    return np.array([tokens.output_tokens + _INPUT_TOKEN_WEIGHT * tokens.input_tokens or np.nan for tokens in counts])


def describe_unknown_cost(base: Sequence[Sample], head: Sequence[Sample]) -> list[str]:
    """Return a note if some samples have token counts, but cost is not compared in dollars."""
    sides = [[s.usage for s in side if s.usage and s.usage.tokens != TokenCounts()] for side in (base, head)]
    if not any(sides) or (unit := select_cost_unit(*sides)) == "dollars":
        return []
    if unit == "tokens":
        return ["The model is free or has no known price, so cost was compared in tokens."]
    if not all(sides):
        return [f"Cost was not compared: the {'new' if sides[0] else 'old'} side has no token counts."]
    model = next(usage.model for side in sides for usage in side if usage.cost is None)
    if not model:
        return ['Cost was not compared: some rows have "usage" but no "model".']
    return [f"Cost was not compared: {model[:100]} has no known price. Set it under [prices] in the config."]
