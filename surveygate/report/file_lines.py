"""Find the lines of a formatted request in the files that they came from."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

# Quotes, escapes and indentation differ between a request and its file, so only letters and digits are compared.
_IGNORED_TEXT = re.compile(r"\\[nrt]|[\W_]")
_MIN_KEY_LENGTH = 8  # a shorter text can be in an unrelated line or file by chance


def locate_lines(lines: Sequence[str], files: Mapping[str, str]) -> list[tuple[str, int] | None]:
    """Return the path and line number of each of `lines`, if one of `files`, which maps paths to texts, has it."""
    keys = list(map(_compute_key, lines))
    numbers_by_path = {
        path: _align_keys(keys, list(map(_compute_key, text.split("\n")))) for path, text in files.items()
    }
    scores = {path: sum(len(keys[index]) for index in numbers) for path, numbers in numbers_by_path.items()}
    paths = sorted((path for path in files if scores[path] >= _MIN_KEY_LENGTH), key=scores.__getitem__, reverse=True)
    return [
        next(((path, numbers_by_path[path][index]) for path in paths if index in numbers_by_path[path]), None)
        for index in range(len(lines))
    ]


def _compute_key(line: str) -> str:
    return _IGNORED_TEXT.sub("", line)


def _align_keys(keys: Sequence[str], file_keys: Sequence[str]) -> dict[int, int]:
    """Return the line number in `file_keys` for each index of `keys` that is found."""
    blocks = SequenceMatcher(None, keys, file_keys).get_matching_blocks()
    blocks = [block for block in blocks if not block.size or any(keys[block.a : block.a + block.size])]
    numbers = {start + step: file_start + step + 1 for start, file_start, size in blocks for step in range(size)}
    for (start, file_start, size), (end, file_end, end_size) in pairwise([(0, 0, 0), *blocks]):
        start, file_start = start + size, file_start + size
        if end - start == file_end - file_start and (size or end_size):  # these lines have filled placeholders
            numbers |= {start + step: file_start + step + 1 for step in range(end - start)}
            continue
        # One line of code can hold a name and several lines of text.
        gap_text, offset = "\n".join(file_keys[file_start:file_end]), 0
        line_ends = list(accumulate(len(key) + 1 for key in file_keys[file_start:file_end]))
        for index in range(start, end):
            if len(keys[index]) >= _MIN_KEY_LENGTH and (match_offset := gap_text.find(keys[index], offset)) >= 0:
                numbers[index] = file_start + bisect_right(line_ends, match_offset) + 1
                offset = match_offset + len(keys[index])
    return numbers
