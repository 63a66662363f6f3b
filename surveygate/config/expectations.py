"""Select the `[[expect]]` entries that apply to a change."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace

from surveygate.config.settings import Expectation
from surveygate.errors import InputError

PLACEHOLDER_REASON = "Say why this change is intended"
CHANGE_FINGERPRINT_DIGITS = 12
METRIC_LIST_KEYS = ("faults", "down", "up", "may_move")


def find_added_expectations(base: Sequence[Expectation], head: Sequence[Expectation]) -> list[Expectation]:
    """Return what `head` accepts or requires and `base` does not. Rewording, reordering or trimming adds nothing."""
    unmatched_base, unmatched_head, added_means = list(base), list(head), []
    for is_match in (_is_copy, _is_reworded, _has_edited_mean, _accepts_same_drift):
        for entry in list(unmatched_head):
            if base_entry := next((other for other in unmatched_base if is_match(other, entry)), None):
                unmatched_base.remove(base_entry)
                unmatched_head.remove(entry)
                added_means.append(_subtract_expectation(entry, base_entry))
    edited_entries = {(entry.why, entry.change): entry for entry in unmatched_base}
    additions = (
        _subtract_expectation(entry, edited_entries.get((entry.why, entry.change))) for entry in unmatched_head
    )
    return validate_reasons(filter(None, (*additions, *added_means)))


def validate_reasons(entries: Iterable[Expectation]) -> list[Expectation]:
    """Return `entries` as a list, or raise InputError if a `why` is empty or still the placeholder."""
    entries = list(entries)
    if any(entry.why.casefold().strip(" .") in ("", PLACEHOLDER_REASON.casefold()) for entry in entries):
        raise InputError(f'An [[expect]] entry gives no reason. Replace why = "{PLACEHOLDER_REASON}" with yours.')
    return entries


def filter_expectations(change_fingerprint: str, entries: Sequence[Expectation]) -> list[Expectation]:
    """Return the entries whose `change` is `change_fingerprint` or is not set."""
    return [entry for entry in entries if entry.change in (None, change_fingerprint)]


def _is_copy(base: Expectation, head: Expectation) -> bool:
    return base.why == head.why and _is_reworded(base, head)


def _is_reworded(base: Expectation, head: Expectation) -> bool:
    return set(base.mean) == set(head.mean) and _accepts_same_drift(base, head)


def _has_edited_mean(base: Expectation, head: Expectation) -> bool:
    return base.why == head.why and _accepts_same_drift(base, head)


def _accepts_same_drift(base: Expectation, head: Expectation) -> bool:
    if (base.change, base.new_baseline) != (head.change, head.new_baseline):
        return False
    base_lists, head_lists = base.to_dict(), head.to_dict()
    is_covered = operator.le if base.change else operator.eq  # `change` identifies an entry that was trimmed
    return all(is_covered(set(head_lists[key]), set(base_lists[key])) for key in METRIC_LIST_KEYS)


def _subtract_expectation(head: Expectation, base: Expectation | None) -> Expectation | None:
    """Return the part of `head` that `base` lacks, or None if there is none."""
    if base is None:
        return head
    added = replace(
        head,
        faults=tuple(name for name in head.faults if name not in base.faults),
        down=tuple(name for name in head.down if name not in base.down),
        up=tuple(name for name in head.up if name not in base.up),
        may_move=tuple(name for name in head.may_move if name not in base.may_move),
        new_baseline=head.new_baseline and not base.new_baseline,
        mean=tuple(bounds for bounds in head.mean if bounds not in base.mean),
    )
    return None if added == Expectation(head.why, change=head.change) else added
