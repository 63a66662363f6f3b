"""A log as the user prompts and the old side of a replay."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from surveygate.config.settings import Rules
from surveygate.datasets.columns import create_column_key, extract_prompt, is_outcome_column
from surveygate.datasets.personal_data import find_personal_data
from surveygate.datasets.user_prompts import MAX_PROMPT_CHARACTERS, UserPrompt, normalize_prompt
from surveygate.errors import InputError
from surveygate.surveys.sample import GenerationResult, Sample

_MIN_EXAMPLE_ROWS = 3
_MIN_OPENING_FRACTION = 0.1  # of the rows; a chat has about ten turns at most

type _Row = tuple[UserPrompt, Sample]


@dataclass(frozen=True)
class ReplayLog:
    """It stands for `PromptFiles` in a session, and is the `SampleGenerator` of base."""

    name: str
    samples: Mapping[tuple[str, int], Sample]  # by prompt text and occurrence index
    is_tracked: bool = False  # even a committed log is private

    @classmethod
    def from_samples(
        cls, name: str, samples: Sequence[Sample], prompts: Sequence[UserPrompt], add_note: Callable[[str], None]
    ) -> Self:
        """`prompts` replace those of `samples`. Raises `InputError` if none is usable."""
        rows = [row for row in zip(prompts, samples, strict=True) if 0 < len(row[0].text) <= MAX_PROMPT_CHARACTERS]
        if not rows:
            raise InputError(f'No row of {name} has a prompt, so nothing can be replayed. Log it as "prompt".')
        if (dropped_count := len(samples) - len(rows)) > len(rows):
            raise InputError(
                f"{dropped_count:,} of the {len(samples):,} rows of {name} have no usable prompt, so a replay would "
                "not represent the log. Log the prompt of every request, or remove those rows."
            )
        if dropped_count:
            add_note(f"Logged rows with no usable prompt were left out: {dropped_count:,} of {len(samples):,}.")
        rows = _remove_follow_ups(rows, add_note)
        # A copy, such as a reply from the application's own cache, is not an independent sample.
        unique_rows = {(prompt.text, sample.survey): (prompt, sample) for prompt, sample in rows}
        if duplicate_count := len(rows) - len(unique_rows):
            add_note(f"Logged rows that repeat a prompt and its reply count once; {duplicate_count:,} were left out.")
        counts, samples_by_key = Counter[str](), {}
        for prompt, sample in unique_rows.values():
            usage = sample.usage and replace(sample.usage, run_started=None)  # another machine's latency is not gated
            samples_by_key[prompt.text, counts[prompt.text]] = replace(sample, prompt=prompt, usage=usage)
            counts[prompt.text] += 1
        return cls(name, samples_by_key)

    def read_prompts(self, column: str | None) -> Iterator[UserPrompt]:
        return (sample.prompt for sample in self.samples.values())

    def get_sample(self, prompt: UserPrompt) -> Sample:
        return replace(self.samples[prompt.text, prompt.occurrence_index], prompt=prompt)

    async def generate_sample(self, prompt: UserPrompt, replicate_index: int) -> GenerationResult:
        return self.get_sample(prompt)

    def restrict_filter(self, is_sendable: Callable[[UserPrompt], bool], rules: Rules) -> Callable[[UserPrompt], bool]:
        """Return `is_sendable`, which also rejects a row whose logged survey would give the judge personal data."""
        if rules.send_personal_data or not rules.judge:
            return is_sendable
        return lambda prompt: is_sendable(prompt) and not find_personal_data(self.get_sample(prompt).survey_text)


def _remove_follow_ups(rows: list[_Row], add_note: Callable[[str], None]) -> list[_Row]:
    """Remove each later turn of a chat, such as "Make question 3 shorter", which makes no sense without its history.

    Examples in a request are shared between rows. If they are retrieved for each request, nearly every row has its own.
    """
    counts = Counter(sample.history_hash for _, sample in rows)
    min_count = max(_MIN_EXAMPLE_ROWS, _MIN_OPENING_FRACTION * len(rows))
    openings = [row for row in rows if not row[1].history_hash or counts[row[1].history_hash] >= min_count]
    if not _MIN_OPENING_FRACTION * len(rows) <= len(openings) < len(rows):
        return rows
    add_note(f"Logged rows that continue a chat were left out: {len(rows) - len(openings):,} of {len(rows):,}.")
    return openings


def extract_logged_prompt(sample: Sample, column: str | None) -> UserPrompt:
    """Return the prompt as a prompt file would give it. The reader leaves a chat or an object as JSON."""
    text, columns = sample.prompt.text, sample.prompt.columns
    if column or not text or text.startswith(("[", "{")):
        record = {**columns, **({"prompt": text} if text else {})}
        for path in dict.fromkeys([column, None]):
            with suppress(InputError):
                text = extract_prompt(record, path, "")[0]
                break
    return UserPrompt(normalize_prompt(text), {create_column_key(key): value for key, value in columns.items()})


def remove_outcome_columns(prompts: Sequence[UserPrompt]) -> list[UserPrompt]:
    """A slice that is selected by the logged reply, such as by its rating, would regress to the mean and fail."""
    outcome_keys = set(filter(is_outcome_column, {key for prompt in prompts for key in prompt.columns}))
    return [
        prompt._replace(columns={key: value for key, value in prompt.columns.items() if key not in outcome_keys})
        for prompt in prompts
    ]
