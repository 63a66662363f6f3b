"""Texts as arrays of token ids, so that work on a token is done once for each distinct token."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Self

import numpy as np

from surveygate.metrics.columns import Booleans, Ints
from surveygate.metrics.words import split_words


@dataclass(frozen=True)
class TokenizedTexts:
    """A token is a run of characters between whitespace. It has zero or more words, such as two in "and/or"."""

    ids: Ints  # of all texts, concatenated; each is an index into `spellings`
    token_counts: Ints  # for each text
    spellings: list[str]

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        ids_by_token = defaultdict[str, int](count().__next__)
        token_counts = []

        def split_texts() -> Iterator[list[str]]:
            for tokens in map(str.split, texts):
                token_counts.append(len(tokens))
                yield tokens

        ids = np.fromiter(map(ids_by_token.__getitem__, chain.from_iterable(split_texts())), np.int32)
        return cls(ids, np.array(token_counts, dtype=int), list(ids_by_token))

    def filter_texts(self, mask: Booleans) -> Self:
        return replace(self, ids=self.ids[np.repeat(mask, self.token_counts)], token_counts=self.token_counts[mask])

    def map_tokens(self, function: Callable[[str], int]) -> Ints:
        """Return `function` of each token in `ids`."""
        values = np.zeros(len(self.spellings), dtype=np.int32)
        used_ids = np.flatnonzero(np.bincount(self.ids))
        values[used_ids] = [function(self.spellings[token_id]) for token_id in used_ids.tolist()]
        return values[self.ids]

    def encode_words(self) -> tuple[Ints, list[str], Ints]:
        """Return the word ids of all texts, the spelling of each word id, and each text's number of words."""
        ids_by_word = defaultdict[str, int](count().__next__)
        word_lists = list(map(split_words, self.spellings))
        distinct_word_ids = np.fromiter(map(ids_by_word.__getitem__, chain.from_iterable(word_lists)), np.int32)
        distinct_counts = np.fromiter(map(len, word_lists), np.int32)
        word_counts = distinct_counts[self.ids]
        # A token's words are a range of `distinct_word_ids`. `offsets` maps an index of the result into that range.
        offsets = np.cumsum(distinct_counts, dtype=np.int32)[self.ids] - np.cumsum(word_counts, dtype=np.int32)
        indices = np.repeat(offsets, word_counts)
        indices += np.arange(len(indices), dtype=np.int32)
        return distinct_word_ids[indices], list(ids_by_word), sum_segments(word_counts, self.token_counts)


def sum_segments(values: Ints, lengths: Ints) -> Ints:
    return reduce_segments(np.add, values, lengths)


def reduce_segments(operation: np.ufunc, values: Ints, lengths: Ints) -> Ints:
    """Return `operation` reduced over each consecutive segment of `values`, of sizes `lengths`, or 0 if it is empty."""
    results, is_filled = np.zeros(len(lengths), dtype=int), lengths > 0
    results[is_filled] = operation.reduceat(values, (np.cumsum(lengths) - lengths)[is_filled], dtype=values.dtype)
    return results
