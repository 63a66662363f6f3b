"""The column of `correct_option_position`: which option is correct, pooled over the questions of a side's quizzes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np

from surveygate.metrics.columns import Floats, Ints, NumericColumn, TermColumn
from surveygate.surveys.key_conventions import CONVENTIONS
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import NO_KEY, KeyReadings, Survey

_LABELS = ("no key", *ascii_uppercase[:9], "J or later")
_FIRST_OPTION_CODE = 1
_MIN_REPORTED_CHANGE = 0.005


@dataclass(frozen=True, kw_only=True)
class KeyPositionColumn(NumericColumn, TermColumn):
    """Its terms are positions. Its `values`, which slices test, are each quiz's largest share of one position.

    A quiz whose keys are all 1 or 2 does not show whether it counts from 0 or from 1. So each selection of rows, such
    as one side of a comparison, reads those quizzes under the convention that fits most of its rows.
    """

    values: Floats
    readings: Sequence[KeyReadings]
    conventions: Sequence[str]  # the most frequent first

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> KeyPositionColumn:
        readings = [sample.survey.key_readings if isinstance(sample.survey, Survey) else () for sample in samples]
        return _build_column(readings, CONVENTIONS, _FIRST_OPTION_CODE + 1)

    def take(self, rows: Ints) -> KeyPositionColumn:
        return _build_column([self.readings[row] for row in rows], self.conventions, len(self.words))

    def concatenate(self, other: Any) -> KeyPositionColumn:
        return _build_column([*self.readings, *other.readings], CONVENTIONS, max(len(self.words), len(other.words)))

    def compute_shares(self) -> dict[str, float]:
        return dict(zip(self.words, (self.count_totals() / max(len(self.codes), 1)).tolist(), strict=True))


def describe_position_change(base: KeyPositionColumn, head: KeyPositionColumn) -> str:
    """Return a clause about the position whose share rose most, or an empty string if none did."""
    base_shares, head_shares = base.compute_shares(), head.compute_shares()
    label = max(head_shares, key=lambda label: head_shares[label] - base_shares[label])
    base_share, head_share = base_shares[label], head_shares[label]
    if head_share - base_share < _MIN_REPORTED_CHANGE:
        return ""
    if label == _LABELS[0]:
        return "More quizzes have no answer key"
    return f"The correct answer is option {label} in {head_share:.0%} of questions, up from {base_share:.0%}"


def _build_column(readings: Sequence[KeyReadings], conventions: Sequence[str], min_size: int) -> KeyPositionColumn:
    """`conventions` breaks ties, and `min_size` is the least number of terms."""
    counts = Counter(name for row in readings for name, _ in row)
    conventions = sorted(conventions, key=lambda name: -counts[name])
    rows = [min(row, key=lambda reading: conventions.index(reading[0]))[1] if row else () for row in readings]
    largest_position = max((position for row in readings for _, positions in row for position in positions), default=0)
    size = min(max(min_size, largest_position + _FIRST_OPTION_CODE + 1), len(_LABELS))
    codes = np.minimum(np.array([position - NO_KEY for row in rows for position in row], np.int32), size - 1)
    return KeyPositionColumn(
        codes=codes,
        lengths=np.array(list(map(len, rows)), int),
        words=_LABELS[:size],
        term_keys=np.arange(size),
        values=np.array([max(map(row.count, set(row))) / len(row) if row else np.nan for row in rows]),
        readings=readings,
        conventions=conventions,
    )
