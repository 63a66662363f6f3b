"""Detect options whose numeric intervals overlap or leave a gap."""

import re
from itertools import pairwise
from math import inf

from surveygate.metrics.faults.intervals import KNOWN_UNITS, TIME_OF_DAY_UNITS, Interval, parse_interval

_DIGIT = re.compile(r"\d")
_PLURAL_NUMBER_WORDS = frozenset({"two", "twice", "three", "four", "five", "six", "ten"})
# Options such as "Within a day" and "Within a week" are nested by design: the respondent picks the first that applies.
_CUMULATIVE = re.compile(r"within|up to|at least|last|past|next|every", re.IGNORECASE)


def find_range_faults(options: tuple[str, ...], lines: str, words: list[str]) -> dict[str, str]:
    """Return the excerpt of an overlap and of a gap, by fault name. `lines` and `words` are normalized `options`."""
    excerpts: dict[str, str] = {}
    if not _DIGIT.search(lines) and _PLURAL_NUMBER_WORDS.isdisjoint(words):
        return excerpts
    # Only adjacent options are compared, because an unparsed option between two others may fill their gap.
    for index in range(len(options) - 1):
        if not parse_interval(options[index | 1]):  # one odd index rules out two pairs
            continue
        first, second = map(parse_interval, pair := options[index : index + 2])
        if not (first and second and _are_comparable(first, second)):
            continue
        lower, upper = sorted((first, second))
        has_overlap = _has_overlap(lower, upper)
        if (has_overlap or _has_gap(lower, upper)) and not _is_cumulative(pair, upper):
            intervals = list(map(parse_interval, options))
            if not _is_monotonic(intervals):
                break
            if has_overlap and not _are_thresholds(intervals):
                excerpts["overlapping_ranges"] = " / ".join(pair)
            elif not has_overlap and _is_quantity(intervals) and not _is_discrete(intervals):
                excerpts["gapped_ranges"] = " / ".join(pair)
    return excerpts


def _is_cumulative(pair: tuple[str, ...], upper: Interval) -> bool:
    return sum(bool(_CUMULATIVE.search(option)) for option in pair) >= (1 if upper.low.value == -inf else 2)


def _is_discrete(intervals: list[Interval | None]) -> bool:
    """Discrete choices, such as "15 minutes", "30 minutes" and "Over an hour", need not be contiguous."""
    bounds = [(interval.low.value, interval.high.value) for interval in intervals if interval]
    return sum(0 < low == high for low, high in bounds) > 1 and not any(-inf < low < high < inf for low, high in bounds)


def _are_thresholds(intervals: list[Interval | None]) -> bool:
    """Options that are all open at the same end, such as "Over 5" and "Over 10", are nested by design."""
    parsed = list(filter(None, intervals))
    return all(item.low.value == -inf for item in parsed) or all(item.high.value == inf for item in parsed)


def _is_quantity(intervals: list[Interval | None]) -> bool:
    """Closed ranges in an unknown unit, such as "3-7 juillet", may be dates or labels, which can have gaps."""
    return any(
        interval.units <= KNOWN_UNITS or interval.low.value <= 0 or interval.high.value == inf
        for interval in intervals
        if interval
    )


def _is_monotonic(intervals: list[Interval | None]) -> bool:
    """Return whether lower bounds ascend or upper bounds descend. An option such as "None" may be anywhere."""
    neighbors = list(pairwise(interval for interval in intervals if interval and interval.high.value))
    is_ascending = all(first.low.value <= second.low.value for first, second in neighbors)
    return is_ascending or all(first.high.value >= second.high.value for first, second in neighbors)


def _are_comparable(first: Interval, second: Interval) -> bool:
    if first.units == second.units:
        return first != second and not (first.is_point and second.is_point)
    general, specific = (first, second) if len(first.units) < len(second.units) else (second, first)
    if not general.units < specific.units or specific.is_point or specific.units == TIME_OF_DAY_UNITS:
        return False
    if general.is_zero and not general.units:
        return specific.units.isdisjoint({"time", "per", "$", "€", "£"})  # "Never" is not a duration of 0
    return "time" not in specific.units - general.units


def _has_overlap(lower: Interval, upper: Interval) -> bool:
    if lower.is_zero and upper.low.value != 0:
        return False
    if upper.is_zero and lower.low.value == -inf:  # "None" and "Under 5"
        return False
    if lower.high.value == upper.low.value:
        return not (lower.high.is_exclusive or upper.low.is_exclusive)
    return lower.high.value > upper.low.value


def _has_gap(lower: Interval, upper: Interval) -> bool:
    end, start = lower.high, upper.low
    if lower.units == TIME_OF_DAY_UNITS or end.value > start.value:  # time slots need not cover the day
        return False
    if end.value == start.value:
        return end.is_exclusive and start.is_exclusive
    if end.scale != start.scale:
        # "1-3 weeks" is contiguous with "1-2 months", and a point such as "1 week" is approximate.
        return not (lower.is_point or upper.is_point) and start.value > (end.value + end.step) * 1.1
    if lower.is_zero and (start.value > 10 or "%" in upper.units):
        return False
    max_distance = 0 if end.is_exclusive or start.is_exclusive else end.step
    return start.value - end.value > max_distance + 1e-6
