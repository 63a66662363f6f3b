"""Filter and sample the records of a log, and account for every row that is left out."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from surveygate.datasets.columns import normalize_key
from surveygate.datasets.log_formats import extract_turns
from surveygate.datasets.model_calls import OTHER_STEP_KINDS, get_layout
from surveygate.datasets.sampling import LogRecord, LogSampler
from surveygate.errors import InputError

MAX_SAMPLE_ROWS = 10_000
_MAX_UNREADABLE_FRACTION = 0.05
_MAX_LEADING_ERRORS = 1000


class LogReader:
    def __init__(self, name: str, warn: Callable[[str], None], first_record_number: int = 0) -> None:
        self.name, self.warn = name, warn
        self.row_count = 0
        self._calls = LogSampler(MAX_SAMPLE_ROWS, first_record_number)
        # They replace the model calls in a log that has none.
        self._root_steps = LogSampler(MAX_SAMPLE_ROWS, first_record_number)
        self._has_model_calls = False
        self._other_step_count = self._error_count = 0
        self._estimated_error_count = 0.0
        self._row_weight = 1.0  # the number of rows that each converted row represents
        self._first_error: InputError | None = None

    def add_records(self, records: Iterable[tuple[str, Any]]) -> None:
        for location, record in records:
            self.row_count += 1
            if type(record) is not dict:
                record = {"messages": record} if extract_turns(record) else record
                if not isinstance(record, Mapping):
                    message = f'{location}: expected an object such as {{"prompt": ..., "reply": ...}}.'
                    self.add_error(record if isinstance(record, InputError) else InputError(message))
                    continue
            layout = get_layout(tuple(record))
            if not layout.is_telemetry or self.is_model_call(record.get(layout.kind)):
                self._calls.add_record(location, record, layout)
                continue
            self._other_step_count += 1
            if not self._has_model_calls and not record.get(layout.parent_id) and record.get(layout.request):
                self._root_steps.add_record(location, record, layout)

    def prune_samples(self) -> None:
        self._calls.prune_samples()
        self._root_steps.prune_samples()

    def merge_reader(self, other: Self) -> Self:
        """Add the records and counts of `other`, which scanned the next rows of the same file."""
        self.row_count += other.row_count
        self._calls.merge_sampler(other._calls)
        self._root_steps.merge_sampler(other._root_steps)
        self._has_model_calls |= other._has_model_calls
        self._other_step_count += other._other_step_count
        self._error_count += other._error_count
        self._estimated_error_count += other._estimated_error_count
        self._first_error = self._first_error or other._first_error
        return self

    def is_model_call(self, kind: Any) -> bool:
        """Return whether a step whose type is `kind` is a model call. A step without a known type is."""
        is_model_call = normalize_key(str(kind)) not in OTHER_STEP_KINDS
        self._has_model_calls |= is_model_call
        return is_model_call

    def add_error(self, error: InputError) -> None:
        self._error_count += 1
        self._estimated_error_count += self._row_weight
        self._first_error = self._first_error or error
        if self._error_count == self.row_count == _MAX_LEADING_ERRORS:
            raise self._first_error

    def select_records(self) -> list[LogRecord]:
        """Return the model calls that were added, or a sample of them. Call it once, after the last `add_records`."""
        sampler = self._calls
        if self._other_step_count and not (self._has_model_calls or sampler.record_count):
            sampler = self._root_steps
            if not sampler.record_count:
                raise InputError(f"{self.name}: none of its {self.row_count:,} rows is a model call. Export those too.")
            self._other_step_count -= sampler.record_count
            self.warn(f"{self.name} has no model calls, so its {sampler.record_count:,} top-level steps were read.")
        records, oversampled_count = sampler.select_records()
        if len(records) < sampler.record_count:
            self._row_weight = sampler.record_count / len(records)
            extra = (
                f" It includes {oversampled_count:,} extra rows for rare column values." if oversampled_count else ""
            )
            self.warn(
                f"{self.name} has {sampler.record_count:,} model calls, over the limit of {MAX_SAMPLE_ROWS:,}, so a "
                f"seeded, stratified sample of {len(records):,} was read.{extra}"
            )
        return records

    def report_counts(self) -> None:
        """Warn of the rows that were left out. Raises `InputError` if too many were unreadable."""
        if self._first_error:
            message = f"{self._error_count:,} of {self.row_count:,} rows of {self.name} could not be read"
            if self._estimated_error_count > self._error_count:
                message += f" (about {self._estimated_error_count:,.0f} with the rows outside the sample)"
            if self._estimated_error_count > _MAX_UNREADABLE_FRACTION * (self.row_count - self._other_step_count):
                raise InputError(f"{self._first_error} {message}, over {_MAX_UNREADABLE_FRACTION:.0%} of those needed.")
            self.warn(f"{message}, and were left out. The first: {self._first_error}")
        if self._other_step_count:
            self.warn(
                f"{self._other_step_count:,} of {self.row_count:,} rows of {self.name} are not model calls, "
                "and were left out."
            )
