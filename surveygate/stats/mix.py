"""Unpaired recordings differ in who asked as well as in what answered. Separate the two, from the prompts alone."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from surveygate.metrics.columns import Booleans, Floats, Ints
from surveygate.metrics.slices import Slice
from surveygate.metrics.words import fold_case, split_words

type Members = Mapping[Slice, Sequence[int]]  # head's rows continue from base's

_SEED = 20240826
_MIX_ALPHA = 0.02  # for all slices. A false positive only drops some rows
_PROMPT_ALPHA = 0.01  # for each of the two statistics. A false positive turns a failure into no verdict
_PERMUTATION_COUNT = 1000
_MAX_PROMPTS_PER_SIDE = 1000
_MAX_PROMPT_CHARACTERS = 2000
_MAX_WORDS = 300
_MIN_WORD_COUNT = 5  # prompts that contain the word
_TEMPLATE_FRACTION = 0.95  # a word in more of one side's prompts comes from a template, not from users


class MixChange(NamedTuple):
    slice: Slice
    base_fraction: float
    head_fraction: float


@dataclass(frozen=True)
class Mix:
    """A random subset of each side, such that every combination of the changed slices has one weight in both."""

    changes: Sequence[MixChange]
    is_kept: Booleans  # for base's rows and then head's
    base_count: int
    novel_fraction: float  # of head's rows, whose combination base lacks
    grown_members: Members  # of the slices whose proportion is significantly larger in head

    @property
    def rows(self) -> tuple[Ints, Ints]:
        return np.flatnonzero(self.is_kept[: self.base_count]), np.flatnonzero(self.is_kept[self.base_count :])

    def compute_unexamined_fraction(self, untested_names: Collection[str]) -> float:
        """Return the fraction of head's rows that were dropped, and that no tested rows of their kind represent."""
        is_untested = np.zeros(len(self.is_kept), bool)
        for slice_, indices in self.grown_members.items():
            is_untested[list(indices)] |= slice_.name in untested_names
        return max(self.novel_fraction, float((is_untested & ~self.is_kept)[self.base_count :].mean()))

    def select_members(self, members: Members) -> dict[Slice, list[int]]:
        """Return `members` as indices into the kept rows."""
        return {
            slice_: np.flatnonzero(np.isin(np.flatnonzero(self.is_kept), indices)).tolist()
            for slice_, indices in members.items()
        }


def match_mix(members: Members, base_count: int, head_count: int) -> Mix:
    """Match the sides on the slice whose proportion differs most, and repeat until none differs significantly."""
    is_head, slices = np.arange(base_count + head_count) >= base_count, list(members)
    indicators = np.zeros((len(is_head), len(slices)), bool)
    for column, slice_ in enumerate(slices):
        indicators[list(members[slice_]), column] = True
    is_kept, novel_fraction, columns = np.ones(len(is_head), bool), 0.0, list[int]()
    critical_z = NormalDist().inv_cdf(1 - _MIX_ALPHA / 2 / max(len(slices), 1))
    order = np.random.default_rng(_SEED).permutation(len(is_head))
    while slices and is_kept[is_head].any() and is_kept[~is_head].any():
        z_scores = _compute_z_scores(indicators[is_kept].astype(float), is_head[is_kept][None])[0]
        # Of two complementary slices, the one that grew describes the change better.
        column = int(np.argmax(np.abs(z_scores) + 1e-6 * np.sign(z_scores)))
        if abs(z_scores[column]) <= critical_z or column in columns:
            break
        columns.append(column)
        strata = np.unique(indicators[:, columns], axis=0, return_inverse=True)[1]
        base, head = (
            np.bincount(strata[side], minlength=strata.max() + 1) / side.sum() for side in (~is_head, is_head)
        )
        is_kept, novel_fraction = np.zeros(len(is_head), bool), float(head[base == 0].sum())
        for stratum, weight in enumerate(np.minimum(base, head)):
            for side in (~is_head, is_head):
                is_kept[order[(side & (strata == stratum))[order]][: round(weight * side.sum())]] = True
    changes = [
        MixChange(slices[column], *(float(indicators[side, column].mean()) for side in (~is_head, is_head)))
        for column in columns
    ]
    has_grown = _compute_z_scores(indicators.astype(float), is_head[None])[0] > critical_z
    return Mix(changes, is_kept, base_count, novel_fraction, dict(compress(members.items(), has_grown)))


def do_prompts_differ(base: Sequence[str], head: Sequence[str]) -> bool:
    """Return whether a permutation test tells the sides apart, by one word or by many, or by the prompts' lengths."""
    random_generator = np.random.default_rng(_SEED)
    base_words, head_words = (
        [
            set(map(fold_case, split_words(side[index][:_MAX_PROMPT_CHARACTERS])))
            for index in random_generator.permutation(len(side))[:_MAX_PROMPTS_PER_SIDE].tolist()
        ]
        for side in (base, head)
    )
    if not (any(base_words) and any(head_words)):
        return False
    counts, template_words = Counter[str](), set[str]()
    for side in (base_words, head_words):
        counts += (side_counts := Counter(word for words in side for word in words))
        template_words.update(word for word, count in side_counts.items() if count > _TEMPLATE_FRACTION * len(side))
    vocabulary = [
        word
        for word in sorted(counts, key=lambda word: (-counts[word], word))
        if counts[word] >= _MIN_WORD_COUNT and word not in template_words
    ][:_MAX_WORDS]
    values = np.array(
        [
            [np.log1p(len(words - template_words)), *map(words.__contains__, vocabulary)]
            for words in (*base_words, *head_words)
        ]
    )
    labels = np.tile(np.arange(len(values)) >= len(base_words), (_PERMUTATION_COUNT, 1))
    random_generator.permuted(labels[1:], axis=1, out=labels[1:])
    squares = _compute_z_scores(values, labels) ** 2
    return any(
        np.mean(statistics >= statistics[0] - 1e-9) <= _PROMPT_ALPHA
        for statistics in (squares.max(axis=1), squares.sum(axis=1))
    )


def _compute_z_scores(values: Floats, is_head: Booleans) -> Floats:
    """Return head's mean minus base's in standard errors, for each row of labels in `is_head` and each column."""
    centred, head_fraction = values - values.mean(axis=0), is_head[0].mean()
    standard_errors = np.sqrt(head_fraction * (1 - head_fraction) * (centred**2).sum(axis=0))
    return np.asarray(is_head.astype(float) @ centred / np.maximum(standard_errors, 1e-6))
