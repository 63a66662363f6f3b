"""Resolve one question's answer key to option indices, under each convention in which generators write keys."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from surveygate.surveys.mapping import convert_to_text, iter_members

type Indices = tuple[int, ...]

FROM_ZERO, FROM_ONE = INDEX_CONVENTIONS = "index from 0", "index from 1"
CONVENTIONS = ("text", "id", "letter", *INDEX_CONVENTIONS)  # in order of precedence

_OPTION_WORD = r"(?:(?:option|choice|answer|opt|ans)[\s_:-]*)?"
_BARE_LABEL = re.compile(rf"{_OPTION_WORD}[(\[]?([^\W\d_]|\d{{1,2}})[)\].:]?", re.IGNORECASE)
_LABELLED_TEXT = re.compile(
    rf"{_OPTION_WORD}[(\[]?([^\W\d_]|\d{{1,2}})(?:[)\]]\s*|[.:]\s+|\s+[-–—]\s+|[、．]\s*)(\S.*)",
    re.IGNORECASE | re.DOTALL,
)
_ID_KEY = re.compile(r"(?:option|choice|answer)?_?(?:id|key|value|label|letter|code|name)", re.IGNORECASE)
_SEPARATOR = re.compile(r"\s*(?:[,;|&]\s*(?:and\s)?|\sand\s)\s*")
_LETTER_RUN = re.compile(r"[A-H]{2,8}")
_BOOLEAN_SYNONYMS = {"true": "yes", "false": "no", "t": "true", "f": "false", "yes": "true", "no": "false"}


class Option(NamedTuple):
    text: str
    ids: frozenset[str]  # the other strings that identify it in the reply


def find_option_container(item: Any, options: Sequence[str]) -> Any:
    """Return the list or object in `item` that has one member for each of `options`, or None."""
    for _, value in iter_members(item):
        if isinstance(value, list | dict) and len(value) == len(options) > 0:
            first_member = next(iter(value.values() if isinstance(value, dict) else value))
            texts = [first_member, *(field for _, field in iter_members(first_member))]
            if any(str(convert_to_text(text)).strip() == options[0] for text in texts):
                return value
    return None


def list_options(texts: Sequence[str], container: Any) -> list[Option]:
    """`container` is the list or object in the reply that has one member for each of `texts`, or None."""
    options = []
    members = container.items() if isinstance(container, dict) else ((None, member) for member in container or texts)
    for text, (key, member) in zip(texts, members, strict=True):
        fields = member.items() if isinstance(member, dict) else ()
        values = [key, *(value for name, value in fields if _ID_KEY.fullmatch(name))]
        ids = (str(value).casefold() for value in values if type(value) in (str, int))
        options.append(Option(text, frozenset(ids)))
    return options


def resolve_key(key: Any, options: Sequence[Option]) -> dict[str, Indices]:
    """Return the indices that `key` identifies, for each convention under which all of it identifies options."""
    if isinstance(key, list):
        parts = [resolve_key(part, options) for part in key]
        conventions = [name for name in CONVENTIONS if parts and all(name in part for part in parts)]
        return {name: tuple(sorted({index for part in parts for index in part[name]})) for name in conventions}
    text = normalize("NFC", str(convert_to_text(key))).strip().removesuffix(".0" if isinstance(key, float) else "")
    if matches := [(name, index) for name, index in _match_options(text, options) if 0 <= index < len(options)]:
        return {name: (index,) for name, index in matches}
    labels = list(text) if _LETTER_RUN.fullmatch(text) else _SEPARATOR.split(text, len(options))
    return resolve_key(labels, options) if 1 < len(labels) <= len(options) else {}


def is_untranslatable(key: Any, options: Sequence[Option]) -> bool:
    """Return whether `key` may identify an option in a form that `resolve_key` cannot read."""
    if isinstance(key, list):
        return any(is_untranslatable(part, options) for part in key)
    text = str(convert_to_text(key)).casefold()
    if text in ("true", "false"):  # the two options may be in any language
        return len(options) == 2
    return isinstance(key, dict) or bool((label := _BARE_LABEL.fullmatch(text)) and not label[1].isascii())


def _match_options(key: str, options: Sequence[Option]) -> Iterator[tuple[str, int]]:
    """Yield each convention under which `key` has a meaning, with the index, which may be out of range."""
    texts = [option.text for option in options]
    if (text_index := _find_text(key, texts)) is not None:
        yield "text", text_index
    labelled = _LABELLED_TEXT.fullmatch(key) if text_index is None else None
    match = labelled or _BARE_LABEL.fullmatch(key)
    label = match[1].casefold() if match else None
    ids = (index for name in (key.casefold(), label) for index, option in enumerate(options) if name in option.ids)
    candidates = {"id": next(ids, None)}
    if label and label.isdecimal():
        candidates |= {FROM_ZERO: int(label), FROM_ONE: int(label) - 1}
    elif label:
        labels = [prefix[1].casefold() if (prefix := _LABELLED_TEXT.fullmatch(text)) else None for text in texts]
        candidates["letter"] = labels.index(label) if label in labels and all(labels) else ord(label[0]) - ord("a")
    # In "B) Rome", a label that contradicts the text identifies nothing.
    stated_index = _find_text(labelled[2], texts) if labelled else None
    for name, index in candidates.items():
        if index is not None and stated_index in (None, index):
            yield name, index


def _find_text(key: str, texts: Sequence[str]) -> int | None:
    if key in texts:
        return texts.index(key)
    normalized_key = _normalize_answer(key)
    unlabelled_texts = [match[2] if (match := _LABELLED_TEXT.fullmatch(text)) else text for text in texts]
    for candidates in (texts, unlabelled_texts):
        normalized_texts = list(map(_normalize_answer, candidates))
        for name in (normalized_key, _BOOLEAN_SYNONYMS.get(normalized_key)):
            if name and name in normalized_texts:
                return normalized_texts.index(name)
    return None


def _normalize_answer(text: str) -> str:
    text = "".join(normalize("NFKC", text).casefold().replace("’", "'").split()).strip("`\"'“”").rstrip(".。")
    return text.removesuffix(".0")
