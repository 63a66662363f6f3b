"""The values of one metric, with one row for each sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Booleans = NDArray[np.bool]
type Ints = NDArray[np.integer]
type MetricColumn = NumericColumn | TermColumn


@dataclass(frozen=True)
class NumericColumn:
    values: Floats  # NaN where a sample has no value
    # For a fault that few user prompts can trigger: whether this sample's prompt is one of them.
    is_targeted: Booleans | None = None

    def take(self, rows: Ints) -> NumericColumn:
        return NumericColumn(self.values[rows], None if self.is_targeted is None else self.is_targeted[rows])

    def concatenate(self, other: Self) -> NumericColumn:
        values = np.concatenate([self.values, other.values])
        if self.is_targeted is None or other.is_targeted is None:
            return NumericColumn(values)
        return NumericColumn(values, np.concatenate([self.is_targeted, other.is_targeted]))


@dataclass(frozen=True)
class TermColumn:
    """Each sample's unigrams or bigrams as integer codes. Codes are alphabetical, so row order cannot affect them."""

    codes: Ints  # of all rows, concatenated; each is an index into `term_keys`
    lengths: Ints  # the number of codes in each row
    words: Sequence[str]  # sorted
    term_keys: Ints  # sorted; a unigram's index into `words`, or `first * len(words) + second` for a bigram
    is_bigram: bool = False

    @property
    def vocabulary_size(self) -> int:
        return len(self.term_keys)

    def get_term(self, code: int) -> str:
        first, last = divmod(int(self.term_keys[code]), len(self.words))
        return f"{self.words[first]} {self.words[last]}" if self.is_bigram else self.words[last]

    def take(self, rows: Ints) -> TermColumn:
        starts = np.cumsum(self.lengths) - self.lengths
        lengths = self.lengths[rows]
        if len(rows) and (np.diff(rows) == 1).all():  # return a view, because a copy would double the memory
            return replace(self, codes=self.codes[starts[rows[0]] :][: lengths.sum()], lengths=lengths)
        slices = [self.codes[start : start + length] for start, length in zip(starts[rows], lengths, strict=True)]
        return replace(self, codes=np.concatenate([self.codes[:0], *slices]), lengths=lengths)

    def concatenate(self, other: Self) -> TermColumn:
        """Return the rows of both columns, encoded in the union of their vocabularies."""
        words = sorted(dict.fromkeys([*self.words, *other.words]))
        word_indices = {word: index for index, word in enumerate(words)}
        own_keys, other_keys = self._translate_keys(word_indices), other._translate_keys(word_indices)
        term_keys, new_codes = encode_keys(np.concatenate([own_keys, other_keys]))
        codes = np.concatenate([new_codes[self.codes], new_codes[len(own_keys) :][other.codes]])
        return TermColumn(codes, np.concatenate([self.lengths, other.lengths]), words, term_keys, self.is_bigram)

    def count_totals(self, row_weights: Floats | None = None) -> Floats:
        """Return the number of occurrences of each code, summed over the rows."""
        weights = None if row_weights is None else np.repeat(row_weights, self.lengths)
        return np.bincount(self.codes, weights, self.vocabulary_size).astype(float)

    def count_by_row(self, selected_codes: Ints) -> Ints:
        """Return occurrence counts with one row for each sample and one column for each of `selected_codes`."""
        row_count, column_count = len(self.lengths), len(selected_codes)
        column_by_code = np.full(self.vocabulary_size, -1, dtype=np.int16)
        column_by_code[selected_codes] = np.arange(column_count)
        columns = column_by_code.take(self.codes)
        offsets = np.flatnonzero(columns >= 0)
        selected_counts = np.diff(np.searchsorted(offsets, np.cumsum(self.lengths)), prepend=0)
        cells = np.repeat(np.arange(row_count) * column_count, selected_counts) + columns[offsets]
        return np.bincount(cells, minlength=row_count * column_count).astype(np.int32).reshape(row_count, column_count)

    def _translate_keys(self, word_indices: Mapping[str, int]) -> Ints:
        """Return `term_keys` for the larger word list that `word_indices` numbers."""
        new_indices = np.array([word_indices[word] for word in self.words], dtype=np.int64)
        first, last = np.divmod(self.term_keys, max(len(self.words), 1))
        return new_indices[first] * len(word_indices) + new_indices[last] if self.is_bigram else new_indices[last]


def encode_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Return the sorted distinct `keys`, and the index of each key among them.

    `np.unique(keys, return_inverse=True)` gives the same result, but with twice the time and peak memory.
    """
    distinct_keys = np.sort(keys)
    distinct_keys = distinct_keys[np.diff(distinct_keys, prepend=-1) > 0]
    return distinct_keys, np.searchsorted(distinct_keys, keys).astype(np.int32)
