"""Repeat the search on the parts of each edit that it names, until each cause is one line or no part stands out."""

from collections.abc import Sequence

from surveygate.attribution.edits import Edit, EditSet
from surveygate.attribution.likelihood import AttributionTarget
from surveygate.attribution.search import MAX_SEARCH_COUNT, AttributionResult, AttributionSearch
from surveygate.metrics.table import MetricTable


class Narrowing:
    """What is known so far. Until `is_finished`, run `create_search` on `edit_set` and pass on its result."""

    def __init__(self, edit_set: EditSet, targets: Sequence[AttributionTarget]) -> None:
        self.edit_set, self.targets = edit_set, targets  # of the next search
        self.search_count = 0
        self.causes: dict[str, Edit] = {}  # by metric name: the smallest edit that is known to hold the cause
        self.interactions: dict[str, list[Edit]] = {}  # by metric name: smaller edits that act only in combination
        self.invalid_variant_names: set[str] = set()  # the metrics whose last search ended on invalid replies
        if edit_set.whole_edit:
            self.causes = {target.name: edit_set.whole_edit for target in targets}
        if len(edit_set.edits) == 1:
            self.targets = ()

    @property
    def is_finished(self) -> bool:
        return not self.targets or self.search_count == MAX_SEARCH_COUNT

    def create_search(
        self, base: MetricTable, head: MetricTable, seed: int, is_single_analysis: bool
    ) -> AttributionSearch:
        edit_count, seed = len(self.edit_set.edits), seed + self.search_count
        return AttributionSearch(edit_count, self.targets, base, head, seed, is_single_analysis, bool(self.causes))

    def record_result(self, result: AttributionResult) -> None:
        self.search_count += 1
        edits, next_targets, suspects = self.edit_set.edits, [], list[Edit]()
        for target in self.targets:
            name = target.name
            named_edits = [edits[result.causes[name]]] if name in result.causes else []
            named_edits = named_edits or [edits[index] for index in result.interacting_edits]
            if result.has_invalid_variants:
                self.invalid_variant_names.add(name)
            # Another metric's cause is searched at the same time, and an earlier search has cleared its parts.
            if not named_edits or (name in self.causes and not all(map(self.causes[name].contains, named_edits))):
                continue
            if len(named_edits) == 1:
                self.causes[name] = named_edits[0]
                self.interactions.pop(name, None)
            else:
                self.interactions[name] = named_edits
            if any(edit.part_count > 1 for edit in named_edits):
                next_targets.append(target)
                suspects += [edit for edit in named_edits if edit not in suspects]
        self.edit_set, self.targets = self.edit_set.split_edits(suspects), next_targets
