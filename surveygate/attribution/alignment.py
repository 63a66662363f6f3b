"""Align two sequences of strings. difflib can take cubic time, and detects neither moved nor modified items."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

_MAX_OCCURRENCE_DISTANCE = 8  # the nth occurrence of an item can match only occurrences n - 8 to n + 8
_COMPARISON_BUDGET = 40_000  # approximate; in a long rewrite, only items at nearby indices are compared
_MIN_SIMILARITY = 0.4
_MIN_INTERLEAVED_LENGTH = 9  # of both the deletions and the insertions in one gap

type _IndexPair = tuple[int, int]  # a base index and a head index


class AlignedItem(NamedTuple):
    """An item's index in each sequence, or None where it is absent.

    A moved item is a deletion and an insertion. Each has the other's index as its `move_index`.
    """

    base_index: int | None
    head_index: int | None
    move_index: int | None = None

    @property
    def is_move_source(self) -> bool:
        return self.move_index is not None and self.head_index is None

    @property
    def is_move_target(self) -> bool:
        return self.move_index is not None and self.base_index is None


def align_sequences(
    base: Sequence[str], head: Sequence[str], are_related: Callable[[int, int], bool | None]
) -> list[AlignedItem]:
    """Match equal items, then moved items, then modified items.

    `are_related(base_index, head_index)` returns whether two unequal items are versions of the same item, or None to
    decide by trigram similarity.
    """
    equal_pairs = _find_common_subsequence(base, head)
    move_sources = _find_moves(base, head, equal_pairs)
    move_targets = {base_index: head_index for head_index, base_index in move_sources.items()}
    get_trigrams = cache(lambda text: {text[offset : offset + 3].lower() for offset in range(max(1, len(text) - 2))})

    def compute_similarity(base_index: int, head_index: int) -> float:
        """Return the Dice coefficient of the items' trigrams, plus 1 if they are known to be related."""
        if (is_related := are_related(base_index, head_index)) is False:
            return 0
        base_trigrams, head_trigrams = get_trigrams(base[base_index]), get_trigrams(head[head_index])
        return 2 * len(base_trigrams & head_trigrams) / (len(base_trigrams) + len(head_trigrams)) + bool(is_related)

    pairs, search_radius = list(equal_pairs), _COMPARISON_BUDGET // max(1, len(head) - len(equal_pairs)) + 2
    for base_gap, head_gap in _iter_gaps(equal_pairs, len(base), len(head)):
        base_indices = [index for index in base_gap if index not in move_targets]
        head_indices = [index for index in head_gap if index not in move_sources]
        pairs += _match_similar_items(base_indices, head_indices, compute_similarity, search_radius)
    alignment = []
    for base_gap, head_gap in _iter_gaps(sorted(pairs), len(base), len(head)):
        deletions = [AlignedItem(index, None, move_targets.get(index)) for index in base_gap]
        insertions = [AlignedItem(None, index, move_sources.get(index)) for index in head_gap]
        alignment += _order_gap(deletions, insertions)
        alignment.append(AlignedItem(base_gap.stop, head_gap.stop))
    return alignment[:-1]  # No pair follows the last gap.


def _order_gap(deletions: list[AlignedItem], insertions: list[AlignedItem]) -> list[AlignedItem]:
    """Interleave a long rewrite, so that any range of it has both the old text and the text that replaces it."""
    if min(len(deletions), len(insertions)) < _MIN_INTERLEAVED_LENGTH:
        return [*deletions, *insertions]
    positions = {item: rank / len(items) for items in (insertions, deletions) for rank, item in enumerate(items)}
    return sorted(positions, key=positions.__getitem__)


def _iter_gaps(pairs: list[_IndexPair], base_length: int, head_length: int) -> Iterator[tuple[range, range]]:
    """Yield the unmatched base and head indices before each of `pairs`, and after the last."""
    for (base_start, head_start), (base_end, head_end) in pairwise([(-1, -1), *pairs, (base_length, head_length)]):
        yield range(base_start + 1, base_end), range(head_start + 1, head_end)


def _find_common_subsequence(base: Sequence[str], head: Sequence[str]) -> list[_IndexPair]:
    """Return a longest common subsequence, by the Hunt-Szymanski algorithm."""
    base_indices_by_item = defaultdict(list)
    for base_index, item in enumerate(base):
        base_indices_by_item[item].append(base_index)
    occurrence_counts: Counter[str] = Counter()
    thresholds: list[int] = []  # thresholds[n] is the lowest base index that ends a subsequence of length n + 1
    links: list[Any] = [None]  # links[n + 1] is that subsequence, as a linked list from its last pair
    for head_index, item in enumerate(head):
        occurrence = occurrence_counts[item]
        window = slice(max(0, occurrence - _MAX_OCCURRENCE_DISTANCE), occurrence + _MAX_OCCURRENCE_DISTANCE + 1)
        for base_index in reversed(base_indices_by_item[item][window]):
            length = bisect_left(thresholds, base_index)
            if thresholds[length : length + 1] != [base_index]:
                thresholds[length : length + 1] = [base_index]
                links[length + 1 : length + 2] = [((base_index, head_index), links[length])]
        occurrence_counts[item] += 1
    pairs, link = [], links[-1]
    while link:
        pair, link = link
        pairs.append(pair)
    return pairs[::-1]


def _find_moves(base: Sequence[str], head: Sequence[str], equal_pairs: list[_IndexPair]) -> dict[int, int]:
    """Map the head index of each item outside `equal_pairs` to the base index of an equal, unmatched item."""
    gaps = list(_iter_gaps(equal_pairs, len(base), len(head)))
    unmatched_indices: dict[str, deque[int]] = defaultdict(deque)
    for base_gap, _ in gaps:
        for base_index in base_gap:
            unmatched_indices[base[base_index]].append(base_index)
    return {
        head_index: base_indices.popleft()
        for _, head_gap in gaps
        for head_index in head_gap
        if (base_indices := unmatched_indices[head[head_index]])
    }


def _match_similar_items(
    base_indices: list[int],
    head_indices: list[int],
    compute_similarity: Callable[[int, int], float],
    search_radius: int,
) -> list[_IndexPair]:
    """Match greedily in order of decreasing similarity, skipping any pair that crosses an accepted pair."""
    candidates = []
    for rank, head_index in enumerate(head_indices):
        center = rank * len(base_indices) // len(head_indices)
        for base_index in base_indices[max(0, center - search_radius) : center + search_radius + 1]:
            if (similarity := compute_similarity(base_index, head_index)) >= _MIN_SIMILARITY:
                candidates.append((-similarity, (base_index, head_index)))
    pairs: list[_IndexPair] = []
    for _, pair in sorted(candidates):
        index = bisect_left(pairs, pair)
        neighborhood = [*pairs[max(0, index - 1) : index], pair, *pairs[index : index + 1]]
        if all(left[0] < right[0] and left[1] < right[1] for left, right in pairwise(neighborhood)):
            pairs.insert(index, pair)
    return pairs
