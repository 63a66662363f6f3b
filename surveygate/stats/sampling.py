"""Choose the user prompts of a comparison: a random sample that grows, and further prompts for single slices."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from surveygate.metrics.slices import Slice
from surveygate.stats.plan import MIN_PAIRS_TO_PASS

_FOLLOW_UP_FRACTION = 0.2  # of `max_count`, for the suspect slices


class PromptSampler:
    """Prompts are indices into a shuffled list. The random sample is a prefix, and a slice's is a prefix of its own.

    At most `max_count` prompts are selected. A slice may use later ones, which then shortens the longest random sample.
    """

    def __init__(self, max_count: int, members: Mapping[Slice, Sequence[int]], min_slice_count: int) -> None:
        """Before a pass, each slice gets `min_slice_count` prompts."""
        self._members = members
        reserve_count, screening_count = (
            len({index for indices in members.values() for index in indices[:limit] if index >= max_count})
            for limit in (None, min_slice_count)
        )
        self._spare_count = min(
            reserve_count,
            screening_count + int(_FOLLOW_UP_FRACTION * max_count),
            max(max_count // 2 - MIN_PAIRS_TO_PASS // 2, 0),
        )
        self.guaranteed_count = max_count - self._spare_count  # slices never displace this prefix
        self.random_count = 0
        self._selected: set[int] = set()
        self._screening_indices: set[int] = set()
        for count in range(1, min_slice_count + 1):
            for slice_ in members:
                self.extend_slice(slice_, count)
        self._screening_indices, self._selected = self._selected, set()
        self._screening_size = min(MIN_PAIRS_TO_PASS, max_count)

    @property
    def indices(self) -> list[int]:
        return sorted(self._selected)

    def list_required_indices(self, size: int) -> list[int]:
        """Return the prompts that an analysis of `size` pairs needs if no slice is suspect."""
        return sorted({*range(size), *(self._screening_indices if size >= self._screening_size else ())})

    def extend_random_sample(self, size: int) -> None:
        """Grow the random sample to `size`. From the size at which a check can pass, also sample every slice."""
        if size >= self._screening_size:
            self._selected.update(self._screening_indices)
        self.random_count += len(list(takewhile(self._select_index, range(self.random_count, size))))

    def extend_slice(self, slice_: Slice, size: int) -> bool:
        """Select the first `size` prompts of `slice_` as far as possible, and return whether any was new."""
        previous_count = len(self._selected)
        all(map(self._select_index, self._members[slice_][:size]))
        return len(self._selected) > previous_count

    def count_selected(self, slice_: Slice) -> int:
        return len(self._selected.intersection(self._members[slice_]))

    def _select_index(self, index: int) -> bool:
        if index >= self.guaranteed_count and index not in self._selected and index not in self._screening_indices:
            if not self._spare_count:
                return False
            self._spare_count -= 1
        self._selected.add(index)
        return True
