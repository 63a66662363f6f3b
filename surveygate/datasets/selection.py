"""Filter, shuffle and sample user prompts."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from heapq import heappop_max, heappush_max
from itertools import batched, chain, filterfalse

lazy import phonenumbers
lazy from py3langid import langid

from surveygate.datasets.personal_data import PHONE_REGIONS, find_personal_data
from surveygate.datasets.user_prompts import MAX_PROMPT_CHARACTERS, UserPrompt
from surveygate.errors import InputError
from surveygate.support.parallel import map_chunks

_COUNT_COLUMNS = ("nquestions", "numquestions", "questioncount", "ngeneratedquestions", "questions")
_SURVEY_COLUMNS = ("survey", "reply", "response")
_BATCH_SIZE = 10_000  # the cutoff applies from the second batch on, so a log of one batch has complete counts
_MIN_PROMPTS_PER_PROCESS = 2000
ANY_LANGUAGE = "any"


@dataclass(frozen=True)
class PromptFilters:
    keep_duplicates: bool = False
    keep_personal_data: bool = False
    phone_regions: Sequence[str] = PHONE_REGIONS
    languages: Sequence[str] = ("en",)
    length: tuple[int, int] = (200, 500)
    questions: tuple[int, int] = (5, 12)


STRATIFIED_FILTERS = PromptFilters(languages=(ANY_LANGUAGE,), length=(0, MAX_PROMPT_CHARACTERS))


class SampleCutoff:
    """Tracks the `size` smallest `_compute_sort_key` values among the distinct texts added so far."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._max_heap: list[bytes] = []
        self._added_keys: set[bytes] = set()

    def add_text(self, text: str) -> None:
        if (key := _compute_sort_key(text, self._seed)) not in self._added_keys:
            self._added_keys.add(key)
            heappush_max(self._max_heap, key)
            if len(self._max_heap) > self._size:
                self._added_keys.remove(heappop_max(self._max_heap))

    def excludes_text(self, text: str) -> bool:
        """Return whether `shuffle_prompts` puts `size` of the added texts before `text`."""
        return len(self._max_heap) == self._size and _compute_sort_key(text, self._seed) > self._max_heap[0]


class PromptCurator:
    """Applies `filters`, and counts the prompts that each drops. `count_questions` parses a logged survey."""

    def __init__(self, filters: PromptFilters, count_questions: Callable[[object], int | None]) -> None:
        _validate_filters(filters)
        self._filters, self._count_questions = filters, count_questions
        self._seen_digests: set[bytes] = set()
        self._predicates: dict[str, Callable[[UserPrompt], bool]] = {
            "personal data": self._has_personal_data,
            "language": self._is_other_language,
            "length": lambda prompt: not filters.length[0] <= len(prompt.text) <= filters.length[1],
            "outliers": self._is_outlier,
        }
        self.read_count = self.unexamined_count = 0
        self.drop_counts = Counter(dict.fromkeys(("duplicates", *self._predicates), 0))

    def filter_prompts(self, prompts: Iterable[UserPrompt], cutoff: SampleCutoff | None) -> Iterator[UserPrompt]:
        """Yield the prompts that pass every filter, except those that `cutoff` excludes, which are not examined."""
        for batch in batched(prompts, _BATCH_SIZE, strict=False):
            distinct_prompts = list(filterfalse(self._is_duplicate, batch))
            candidates = [prompt for prompt in distinct_prompts if not (cutoff and cutoff.excludes_text(prompt.text))]
            self.read_count += len(batch)
            self.drop_counts["duplicates"] += len(batch) - len(distinct_prompts)
            self.unexamined_count += len(distinct_prompts) - len(candidates)
            reasons = chain.from_iterable(map_chunks(self._find_drop_reasons, candidates, _MIN_PROMPTS_PER_PROCESS))
            for prompt, reason in zip(candidates, reasons, strict=True):
                if reason:
                    self.drop_counts[reason] += 1
                    continue
                if cutoff:
                    cutoff.add_text(prompt.text)
                yield prompt

    def _find_drop_reasons(self, prompts: Sequence[UserPrompt]) -> list[str | None]:
        """Return the name of the first filter that drops each prompt, or None."""
        return [
            next((name for name, matches in self._predicates.items() if matches(prompt)), None) for prompt in prompts
        ]

    def _is_duplicate(self, prompt: UserPrompt) -> bool:
        if self._filters.keep_duplicates:
            return False
        digest = hashlib.blake2b(" ".join(prompt.text.casefold().split()).encode(), digest_size=12).digest()
        is_repeat = digest in self._seen_digests
        self._seen_digests.add(digest)
        return is_repeat

    def _has_personal_data(self, prompt: UserPrompt) -> bool:
        return not self._filters.keep_personal_data and bool(
            find_personal_data(prompt.text, self._filters.phone_regions)
        )

    def _is_other_language(self, prompt: UserPrompt) -> bool:
        languages = self._filters.languages
        return ANY_LANGUAGE not in languages and _load_identifier().classify(prompt.text[:1000])[0] not in languages

    def _is_outlier(self, prompt: UserPrompt) -> bool:
        count = self._get_question_count(prompt)
        return count is not None and (count < self._filters.questions[0] or count > self._filters.questions[1])

    def _get_question_count(self, prompt: UserPrompt) -> float | None:
        for value in (prompt.columns[name] for name in _COUNT_COLUMNS if name in prompt.columns):
            try:
                return len(value) if isinstance(value, list) else float(str(value).replace(",", "."))
            except ValueError:
                continue
        for value in (prompt.columns[name] for name in _SURVEY_COLUMNS if name in prompt.columns):
            if count := self._count_questions(value):
                return count
        return None


@cache
def _load_identifier() -> langid.LanguageIdentifier:
    """py3langid converts its float16 weights for every text. Converting them once gives the same scores sooner."""
    identifier = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
    identifier.nb_ptc = identifier.nb_ptc.astype("float32")
    return identifier


def _validate_filters(filters: PromptFilters) -> None:
    for name, (minimum, maximum) in (("length", filters.length), ("questions", filters.questions)):
        if minimum > maximum:
            raise InputError(f"--min-{name} ({minimum}) is above --max-{name} ({maximum}).")
    for region in filters.phone_regions:
        if region.upper() not in phonenumbers.SUPPORTED_REGIONS:
            raise InputError(f"--phone-region {region} is not a two-letter country code, such as US or DE.")
    if ANY_LANGUAGE not in filters.languages:
        for language in set(filters.languages) - set(_load_identifier().labels):  # loads it before any fork
            raise InputError(f"--language {language} is not a known code. Use one such as en or de, or {ANY_LANGUAGE}.")


@dataclass(frozen=True)
class Selection:
    prompts: Sequence[UserPrompt]
    withheld_count: int  # prompts skipped for personal data


def shuffle_prompts(prompts: Iterable[UserPrompt], seed: int = 0) -> list[UserPrompt]:
    """Sort by a hash of `seed` and the text, so that cached replies stay usable when the file is reordered or extended.

    Repeats of a prompt get an `occurrence_index`, and come after every distinct prompt.
    """
    counts: Counter[str] = Counter()
    indexed_prompts = []
    for prompt in prompts:
        count = counts[prompt.text]
        indexed_prompts.append(prompt._replace(occurrence_index=count) if count else prompt)
        counts[prompt.text] = count + 1
    indexed_prompts.sort(key=lambda prompt: (prompt.occurrence_index, _compute_sort_key(prompt.text, seed)))
    return indexed_prompts


def _compute_sort_key(text: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed} {text}".encode()).digest()


def create_privacy_filter(send_personal_data: bool, sent_columns: Sequence[str] | None) -> Callable[[UserPrompt], bool]:
    """Return a predicate for the prompts that may be sent.

    Unless `send_personal_data`, those have no personal data in the text or in `sent_columns` (None: any column).
    """
    has_personal_data = cache(lambda text: bool(find_personal_data(text)))

    def is_sendable(prompt: UserPrompt) -> bool:
        columns = prompt.columns if sent_columns is None else sent_columns
        sent_texts = [prompt.text, *(str(prompt.columns.get(column, "")) for column in columns)]
        return send_personal_data or not any(map(has_personal_data, sent_texts))

    return is_sendable


def select_prompts(
    shuffled_prompts: Iterable[UserPrompt], size: int, is_sendable: Callable[[UserPrompt], bool]
) -> Selection:
    """Return the first `size` prompts that may be sent."""
    selected_prompts: list[UserPrompt] = []
    withheld_count = 0
    for prompt in shuffled_prompts:
        if len(selected_prompts) == size:
            break
        if is_sendable(prompt):
            selected_prompts.append(prompt)
        else:
            withheld_count += 1
    return Selection(selected_prompts, withheld_count)
