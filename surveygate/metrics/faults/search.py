"""Search all the texts of a survey in one pass.

RE2 matches a long alternation many times faster than `re`, but each call costs more. It has no lookaround, and its
`\\b`, `\\w` and `\\d` are ASCII only.
"""

from collections.abc import Iterator, Sequence

import re2

_OPTIONS = re2.Options()
_OPTIONS.never_nl = _OPTIONS.never_capture = True


class TextPattern:
    """A pattern that matches within one text. `^` and `$` match at the ends of each text."""

    def __init__(self, *alternatives: str) -> None:
        self._pattern = re2.compile(f"(?m){'|'.join(f'(?:{part})' for part in alternatives)}".encode(), _OPTIONS)

    def find_matches(self, texts: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Yield each match, after the index of its text."""
        encoded_lines = join_lines(texts).encode(errors="replace")
        index = offset = 0
        for match in self._pattern.finditer(encoded_lines):
            index += encoded_lines.count(b"\n", offset, offset := match.start())
            yield index, match.group().decode()


def join_lines(texts: Sequence[str]) -> str:
    """Return one line for each of `texts`. A line feed within a text becomes a carriage return."""
    lines = "\n".join(texts)
    return lines if lines.count("\n") < len(texts) else "\n".join(text.replace("\n", "\r") for text in texts)
