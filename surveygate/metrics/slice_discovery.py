"""Find the slices of a set of user prompts, and the prompts that fill them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import nsmallest
from itertools import islice
from zlib import crc32

lazy import regex

from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import InputError
from surveygate.metrics.column_slices import create_column_slices, format_label, select_columns
from surveygate.metrics.faults.language import detect_expected_language, detect_language, is_same_language
from surveygate.metrics.faults.requested_count import parse_requested_count
from surveygate.metrics.slices import PromptPredicate, Slice, SliceSettings

type _IndexedSlice = tuple[Slice, list[int]]

TARGET_SLICE_SIZE = 32
_MAX_PARSED_PROMPTS = 4000  # above this, the counts of the language and question count slices are estimates
_MAX_SCANNED_PROMPTS = 40_000  # bounds the search for the prompts that fill one slice
_REGEX_TIMEOUT_SECONDS = 2.0


def find_slices(prompts: Sequence[UserPrompt], settings: SliceSettings, include_values: bool) -> list[Slice]:
    """Return the slices, whatever the order of `prompts`. Raises `InputError` for an unusable column or pattern.

    A pattern that matches nothing has a slice with a `prompt_count` of 0, so that reports list it as untested.
    """
    return list(find_slice_members(prompts, settings, include_values))


def index_slices(slices: Iterable[Slice], prompts: Sequence[UserPrompt]) -> dict[Slice, list[int]]:
    """Return the ascending indices in `prompts` of each slice's members."""
    return {prompt_slice: _list_indices(prompt_slice.contains, prompts) for prompt_slice in slices}


def find_slice_members(
    prompts: Sequence[UserPrompt], settings: SliceSettings, include_values: bool
) -> dict[Slice, list[int]]:
    """Return `find_slices` with the members' indices. A slice whose `prompt_count` is an estimate has fewer."""
    columns = list(create_column_slices(select_columns(prompts, settings.columns), include_values))
    patterns = [_create_pattern_slice(prompts, name, pattern) for name, pattern in settings.patterns.items()]
    # Of two slices with the same members the first is kept, so configured ones precede automatic ones.
    candidates = [*patterns, *columns] if settings.columns is None else [*columns, *patterns]
    candidates += [item for item in (*_find_parsed_slices(prompts), *_find_length_slices(prompts)) if item[1]]
    slices, seen_members = {}, set[tuple[int, ...]]()
    for prompt_slice, indices in candidates:
        if not indices or (prompt_slice.prompt_count < len(prompts) and tuple(indices) not in seen_members):
            seen_members.add(tuple(indices))
            slices[prompt_slice] = indices
    return slices


def select_filling_indices(
    members: Mapping[Slice, list[int]], prompts: Sequence[UserPrompt], is_usable: PromptPredicate = lambda _: True
) -> list[list[int]]:
    """Return the indices of the first `TARGET_SLICE_SIZE` usable prompts of each slice from `find_slice_members`."""
    index_lists = []
    for prompt_slice, indices in members.items():
        is_complete = len(indices) == prompt_slice.prompt_count
        candidates = islice(indices if is_complete else range(len(prompts)), _MAX_SCANNED_PROMPTS)
        matches = (
            i for i in candidates if (is_complete or prompt_slice.contains(prompts[i])) and is_usable(prompts[i])
        )
        index_lists.append(list(islice(matches, TARGET_SLICE_SIZE)))
    return index_lists


def _list_indices(contains: PromptPredicate, prompts: Sequence[UserPrompt]) -> list[int]:
    return [index for index, prompt in enumerate(prompts) if contains(prompt)]


def _create_slice(prompts: Sequence[UserPrompt], name: str, label: str, contains: PromptPredicate) -> _IndexedSlice:
    indices = _list_indices(contains, prompts)
    return Slice(name, label, len(indices), contains), indices


def _create_pattern_slice(prompts: Sequence[UserPrompt], name: str, pattern: str) -> _IndexedSlice:
    try:
        search = regex.compile(pattern).search
    except regex.error as error:
        raise InputError(f"slices.patterns.{name} is not a regular expression: {error}.") from None

    def matches_pattern(prompt: UserPrompt) -> bool:
        try:
            return bool(prompt.text and search(prompt.text, timeout=_REGEX_TIMEOUT_SECONDS))
        except TimeoutError, MemoryError:
            raise InputError(
                f"slices.patterns.{name} timed out after {_REGEX_TIMEOUT_SECONDS:g} s on one user prompt. "
                "Remove its nested quantifiers."
            ) from None

    return _create_slice(prompts, name, format_label(name), matches_pattern)


def _find_parsed_slices(prompts: Sequence[UserPrompt]) -> Iterator[_IndexedSlice]:
    """Yield the slices whose predicates parse the text. They are slow, so they run on a sample, chosen by hash."""
    texts = {prompt.text for prompt in prompts} - {""}
    if len(texts) > _MAX_PARSED_PROMPTS:
        texts = set(nsmallest(_MAX_PARSED_PROMPTS, texts, lambda text: (crc32(text.encode(errors="replace")), text)))
    sample_indices = _list_indices(lambda prompt: prompt.text in texts, prompts)
    scale = sum(bool(prompt.text) for prompt in prompts) / max(len(sample_indices), 1)
    language_counts = Counter(filter(None, map(_get_language, texts)))
    majority_language = max(sorted(language_counts), key=language_counts.__getitem__, default="en")

    def is_other_language(text: str) -> bool:
        return not is_same_language(_get_language(text) or majority_language, majority_language)

    def create_slice(name: str, label: str, predicate: Callable[[str], object]) -> _IndexedSlice:
        matching_texts = set(filter(predicate, texts))
        indices = [index for index in sample_indices if prompts[index].text in matching_texts]
        return Slice(name, label, round(scale * len(indices)), lambda prompt: bool(predicate(prompt.text))), indices

    yield create_slice("language:other", "Other languages", is_other_language)
    yield create_slice("question_count:stated", "Prompts with a question count", parse_requested_count)


def _get_language(text: str) -> str | None:
    return detect_expected_language(text) or detect_language(text)


def _find_length_slices(prompts: Sequence[UserPrompt]) -> Iterator[_IndexedSlice]:
    """Prompts of equal length stay together. They are left out if they would make a tenth exceed a fifth."""
    lengths = sorted(len(prompt.text) for prompt in prompts if prompt.text)
    if not (size := len(lengths) // 10):
        return
    max_short = min(lengths[size - 1], lengths[2 * size] - 1)
    min_long = max(lengths[-size], lengths[-2 * size - 1] + 1)
    yield _create_slice(prompts, "length:shortest", "Shortest prompts", lambda p: 0 < len(p.text) <= max_short)
    yield _create_slice(prompts, "length:longest", "Longest prompts", lambda p: len(p.text) >= min_long)
