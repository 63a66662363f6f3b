"""The result of parsing a reply: a `Survey` or an `InvalidReply`."""

import re
from typing import NamedTuple

from surveygate.support.text import lowercase_initial

KINDS = ("single_choice", "multiple_selection", "rating", "nps", "open_ended", "contact_info", "other")
CHOICE_KINDS = ("single_choice", "multiple_selection")
UNSUPPORTED = "unsupported"  # the kind of a type name that the mapping does not list
KIND_LABELS = {
    "single_choice": "pick-one",
    "multiple_selection": "pick-many",
    "rating": "rating",
    "nps": "NPS",
    "open_ended": "open-ended",
    "contact_info": "contact",
    "other": "other",
    UNSUPPORTED: "unknown type",
}
LAYOUT = "layout"  # the kind of an item that is not a question, such as a heading

# Values of `InvalidReply.reason`, or parts of them, that other modules test for.
NOT_A_SURVEY = "not a survey: "
NO_TYPE = "a question has no type"
ONLY_REASONING = "only reasoning"

NO_KEY = -1  # in `KeyReadings`, in place of a position
# For each convention that fits a quiz's answer key best, its name and the indices of all correct options.
type KeyReadings = tuple[tuple[str, tuple[int, ...]], ...]


class Question(NamedTuple):
    text: str
    kind: str  # one of KINDS, or UNSUPPORTED
    type: str  # the type name in the reply
    options: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # by which a text can pipe in the answer; set only if a text could hold a reference
    # The indices of the correct options. None unless `survey.answer` finds a key; empty if it identifies no option.
    correct_indices: tuple[int, ...] | None = None


class FaultInstance(NamedTuple):
    """One occurrence of a fault in a survey."""

    fault: str  # the name of a FaultType
    question_index: int | None  # zero-based; None for the whole survey
    excerpt: str


class Survey(NamedTuple):
    title: str
    questions: tuple[Question, ...]
    custom_values: tuple[float, ...] = ()  # one value for each CustomFeature
    unmapped_parts: tuple[str, ...] = ()  # the keys of `[survey]` that find less than the reply holds
    key_paths: tuple[str, ...] = ()  # the reply's key paths; set only with unmapped_parts
    faults: tuple[FaultInstance, ...] = ()  # faults that only the parser can detect, as they need the raw reply
    key_readings: KeyReadings = ()  # set only with `survey.answer`
    has_own_spelling: bool = False  # its type names follow one naming convention, which is not the mapping's
    variable_names: tuple[str, ...] = ()  # that the reply declares; set only if a text could refer to one

    def list_texts(self) -> list[str]:
        texts = [self.title]
        for question in self.questions:
            texts.append(question.text)
            texts.extend(question.options)
        return texts


class InvalidReply(NamedTuple):
    """A reply that is not a survey. `reason` and `parser_message` never quote it, so they are safe to publish."""

    reason: str
    excerpt: str = ""
    key_paths: tuple[str, ...] = ()  # the reply's key paths, if it is JSON
    parser_message: str = ""  # the parse error and its location
    error_offset: int = 0  # the offset of the parse error in `excerpt`
    unmapped_parts: tuple[str, ...] = ()  # as in `Survey`, if they are why the reply is invalid
    syntax_cause: str = ""  # `parser_message` without its location, if the JSON is malformed
    text: str = ""  # the whole reply, up to a limit
    text_error_offset: int | None = None  # the offset of the parse error in the whole reply

    @property
    def description(self) -> str:
        """`reason` and any `syntax_cause`. `reason` alone is part of a recording's fingerprint, so it cannot change."""
        return f"{self.reason}: {lowercase_initial(self.syntax_cause)}" if self.syntax_cause else self.reason

    @property
    def is_unmapped(self) -> bool:
        """Whether the reply is valid JSON in which `[survey]` finds no valid survey."""
        return self.reason.startswith(NOT_A_SURVEY)


type ParsedReply = Survey | InvalidReply


def normalize_type_name(name: object) -> str:
    """Return `name` case-folded, without whitespace, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", str(name)).casefold()
