"""Sample a stream of records in one pass and in bounded memory, independently of their order.

Each sampler keeps the records with the lowest hashes, so two recordings of the same prompts keep the same prompts.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, Self
from zlib import crc32

from surveygate.datasets.columns import extract_prompt, is_outcome_column, normalize_prompt
from surveygate.datasets.log_formats import deserialize_value, extract_last_user_text, extract_turns
from surveygate.datasets.model_calls import Layout, get_columns
from surveygate.errors import InputError

_SEED = 0x5EED
_MAX_HASH = 0xFFFFFFFF
_MAX_STRATA_PER_COLUMN = 21  # the most that a column of slices can have, and the blank value
_MAX_COLUMNS = 200
_CATEGORY_TYPES = (str, int, bool)
_MIN_STRATUM_SIZE = 30
_MAX_OVERSAMPLED_FRACTION = 0.02
_MIN_MULTI_CALL_FRACTION = 0.02


class UnmergeableSampleError(Exception):
    """A sampler reached `_MAX_COLUMNS`, so its strata depend on the records that it saw first."""


class LogRecord(NamedTuple):
    number: int  # increases with the position in the file
    location: str
    fields: Any
    layout: Layout


def _hash_value(value: Any) -> int:
    """CRC-32 is linear, so the multiplication is what scatters similar strings."""
    return crc32(str(value).encode("utf-8", "replace"), _SEED) * 0x9E3779B1 & _MAX_HASH


class _Reservoir:
    """Keeps at most `capacity` records, in groups by key.

    With `splits_groups`, it keeps as many groups as possible, and truncates them to one size. Without, they are whole.
    """

    def __init__(self, capacity: int, splits_groups: bool) -> None:
        self.max_key = _MAX_HASH
        self._capacity, self._splits_groups = capacity, splits_groups
        self._groups: dict[int, list[tuple[int, LogRecord]]] = {}
        self._max_ranks: dict[int, int] = {}
        self._record_count, self._max_group_size = 0, capacity

    def add_record(self, key: int, rank: int, record: LogRecord) -> None:
        if rank <= self._max_ranks.get(key, _MAX_HASH):
            self._groups.setdefault(key, []).append((rank, record))
            self._record_count += 1
            if self._record_count > 1.5 * self._capacity:
                self.prune_groups()

    def merge_reservoir(self, other: Self) -> None:
        """Add the records of `other`. What either one has discarded, the union would discard too."""
        self.max_key = min(self.max_key, other.max_key)
        self._max_group_size = min(self._max_group_size, other._max_group_size)
        for key, group in other._groups.items():
            self._groups.setdefault(key, []).extend(group)
        self.prune_groups()

    def list_groups(self) -> list[list[LogRecord]]:
        self.prune_groups()
        return [[record for _, record in group] for group in self._groups.values()]

    def prune_groups(self) -> None:
        groups, self._groups, self._max_ranks, self._record_count = self._groups, {}, {}, 0
        if self._splits_groups:
            sizes = list(map(len, groups.values()))
            limits = range(1, min(self._max_group_size, self._capacity - len(sizes) + 1) + 1)
            limit = bisect_right(limits, self._capacity, key=lambda limit: sum(min(size, limit) for size in sizes))
            self._max_group_size = max(1, limit)
        for key in sorted(key for key in groups if key <= self.max_key):
            group = sorted(groups[key])  # by rank, then by the unique `number`
            if self._splits_groups and len(group) >= self._max_group_size:
                group = group[: self._max_group_size]
                self._max_ranks[key] = group[-1][0]
            if self._record_count + len(group) > self._capacity:
                self.max_key = key - 1
                break
            self._groups[key] = group
            self._record_count += len(group)


class _Stratum:
    """The samples of one set of records, by prompt and by trace. Which one serves is known only after the last."""

    def __init__(self, prompt_capacity: int, trace_capacity: int) -> None:
        self.by_prompt = _Reservoir(prompt_capacity, splits_groups=True)
        self.by_trace = _Reservoir(trace_capacity, splits_groups=False)

    def merge_stratum(self, other: Self) -> None:
        self.by_prompt.merge_reservoir(other.by_prompt)
        self.by_trace.merge_reservoir(other.by_trace)


class LogSampler:
    """Keeps every record up to `capacity`. Above it, samples by prompt or, if traces have several calls, by trace.

    The sample is uniform, with extra records for each rare value of a column of categories.
    """

    def __init__(self, capacity: int, first_record_number: int) -> None:
        self.record_count = 0
        self._capacity, self._first_record_number = capacity, first_record_number
        self._first_records: list[LogRecord] = []
        self._uniform = _Stratum(capacity, capacity)
        self._strata: dict[str, dict[Any, _Stratum] | None] = {}  # None for an outcome, or too many values

    def add_record(self, location: str, fields: Any, layout: Layout) -> None:
        number = self._first_record_number + self.record_count
        self.record_count += 1
        if self.record_count <= self._capacity:
            self._first_records.append(LogRecord(number, location, fields, layout))
            return
        if self._first_records:
            self._sample_first_records()
        self._sample_record(number, location, fields, layout)

    def prune_samples(self) -> None:
        """Discard the records that the reservoirs hold beyond their capacity."""
        for stratum in self._iterate_strata():
            stratum.by_prompt.prune_groups()
            stratum.by_trace.prune_groups()

    def merge_sampler(self, other: Self) -> None:
        """Add the records of `other`, whose numbers are higher, as if they had been passed to `add_record`."""
        self.record_count += other.record_count
        if self.record_count <= self._capacity:
            self._first_records += other._first_records
            return
        self._sample_first_records()
        other._sample_first_records()
        if len(self._strata | other._strata) >= _MAX_COLUMNS:
            raise UnmergeableSampleError
        self._uniform.merge_stratum(other._uniform)
        for name, other_strata in other._strata.items():
            strata = self._strata.setdefault(name, {})
            if strata is None or other_strata is None or len(strata | other_strata) > _MAX_STRATA_PER_COLUMN:
                self._strata[name] = None
                continue
            for value in strata.keys() & other_strata.keys():
                strata[value].merge_stratum(other_strata[value])
            self._strata[name] = other_strata | strata

    def select_records(self) -> tuple[list[LogRecord], int]:
        """Return the records to convert, and the number of them that only a rare value added."""
        if self.record_count <= self._capacity:
            return self._first_records, 0
        traces = self._uniform.by_trace.list_groups()
        call_count = sum(map(len, traces))
        has_steps = call_count > self._capacity / 2 and len(traces) < (1 - _MIN_MULTI_CALL_FRACTION) * call_count
        uniform_groups, *strata = (
            (stratum.by_trace if has_steps else stratum.by_prompt).list_groups() for stratum in self._iterate_strata()
        )
        records = {record.number: record for record in chain.from_iterable(uniform_groups)}
        uniform_count = len(records)
        for index in range(_MIN_STRATUM_SIZE):  # all strata grow together, so the limit favors none
            groups = [stratum[index] for stratum in strata if index < len(stratum)]
            extra = {record.number: record for group in groups for record in group if record.number not in records}
            if len(records) + len(extra) - uniform_count > _MAX_OVERSAMPLED_FRACTION * self._capacity:
                break
            records |= extra
        return sorted(sorted(records.values()), key=_compute_rank), len(records) - uniform_count

    def _iterate_strata(self) -> Iterator[_Stratum]:
        return chain([self._uniform], *(column.values() for column in self._strata.values() if column))

    def _sample_first_records(self) -> None:
        for record in self._first_records:
            self._sample_record(*record)
        self._first_records = []

    def _sample_record(self, number: int, location: str, fields: Any, layout: Layout) -> None:
        prompt_key = _hash_value(_get_prompt_label(fields, layout) or fields.get(layout.id) or fields)
        trace_id = layout.is_telemetry and fields.get(layout.trace_id)
        trace_key = _hash_value(trace_id) if trace_id else _MAX_HASH + 1  # which no reservoir accepts
        targets = []
        for stratum in self._list_strata(get_columns(fields, layout)):
            if prompt_key <= stratum.by_prompt.max_key:
                targets.append((prompt_key, stratum.by_prompt))
            if trace_key <= stratum.by_trace.max_key:
                targets.append((trace_key, stratum.by_trace))
        if targets:
            record = LogRecord(number, location, fields, layout)
            rank = _compute_rank(record)
            for key, reservoir in targets:
                reservoir.add_record(key, rank, record)

    def _list_strata(self, columns: dict[str, Any]) -> list[_Stratum]:
        """Return the strata that a record with `columns` belongs to."""
        matches = [self._uniform]
        for name, cell in columns.items():
            if name not in self._strata and len(self._strata) < _MAX_COLUMNS:
                self._strata[name] = None if is_outcome_column(name) else {}
            if (strata := self._strata.get(name)) is None:
                continue
            for value in cell if type(cell) is list else (cell,):
                if type(value) not in _CATEGORY_TYPES:
                    continue
                if (stratum := strata.get(value)) is None:
                    if len(strata) == _MAX_STRATA_PER_COLUMN:
                        self._strata[name] = None
                        break
                    stratum = strata[value] = _Stratum(_MIN_STRATUM_SIZE, 3 * _MIN_STRATUM_SIZE)
                matches.append(stratum)
        return matches


def _compute_rank(record: LogRecord) -> int:
    """Order the records of one prompt. Paired recordings have the same ids."""
    return _hash_value(record.fields.get(record.layout.id) or record.fields)


def _get_prompt_label(fields: Any, layout: Layout) -> Any:
    """Return the prompt to hash. It is usually text or a chat's last message, which are the quickest to extract."""
    request = deserialize_value(fields.get(layout.request))
    if isinstance(request, str):
        return normalize_prompt(request)
    chat = request.get("messages") or request.get("contents") if isinstance(request, dict) else request
    if isinstance(chat, list) and (text := _extract_chat_prompt(chat[-1:]) or _extract_chat_prompt(chat)):
        return normalize_prompt(text)
    try:
        return normalize_prompt(extract_prompt({"prompt": request}, None, "")[0])
    except InputError:
        return request


def _extract_chat_prompt(chat: list[Any]) -> str:
    return extract_last_user_text(extract_turns(chat))
