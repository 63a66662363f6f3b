"""Slices: subsets of the user prompts, defined by the prompts alone. The config imports this module."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

lazy import regex

lazy from surveygate.datasets.user_prompts import UserPrompt

type PromptPredicate = Callable[[UserPrompt], bool]


@dataclass(frozen=True)
class SliceSettings:
    """The `[slices]` table."""

    columns: tuple[str, ...] | None = None  # None selects the columns automatically
    patterns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Slice:
    """`name` and `label` hold a column's value only if reports may quote the prompts."""

    name: str  # unique, such as "topic=hr"
    label: str  # the subject of "... (30 prompts): questions fell"
    prompt_count: int
    contains: PromptPredicate = field(compare=False, repr=False)


def find_slice_pattern_errors(document: Mapping[str, Any]) -> Iterator[str]:
    """Yield a message for each invalid entry of `slices.patterns` in the config `document`."""
    for name, pattern in document.get("slices", {}).get("patterns", {}).items():
        try:
            regex.compile(pattern)
        except (regex.error, RecursionError, ValueError, KeyError, OverflowError) as error:
            yield f"slices.patterns.{name} is not a regular expression: {error}."
        if "\b" in pattern:
            yield rf"slices.patterns.{name} contains a backspace: TOML reads \b as one. Put it in single quotes."
