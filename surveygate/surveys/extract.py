"""Find the JSON in a reply, outside its reasoning and without repairing it, and select the block that is the survey."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from surveygate.surveys.survey import ParsedReply, Survey
from surveygate.surveys.syntax import STRING_PATTERN, diagnose_syntax_error

_REASONING_TAG_NAME = (
    r"(?:\w{1,20}[:_])?(?:think|thinking|thoughts?|reasoning|reflection|analysis)(?:[_-]process)?"
    r"|scratch[_-]?pad|(?:inner[_-])?monologue|planning"
)
_REASONING_TAG = re.compile(
    rf"""(?<!`)(?:
        <(?P<xml_close>/)?(?P<name>{_REASONING_TAG_NAME})(?:\s[^<>]{{0,200}})?(?<!/)>
        | [\[◁](?P<bracket_close>/)?think[]▷]
        | <\|(?:begin_of_thought|start_thinking)\|> | <\|channel\|?>\s?(?:analysis|commentary|thought)
        | (?P<end_token><\|(?:end_of_thought|end_thinking)\|> | <\|channel\|>\s?final | <channel\|> | assistantfinal)
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_JSON_START = r"""(?P<json_start>\{\s*(?:["'“}/]|\w+\s*:)|\[\s*\{)"""
_JSON_START_OR_TAG = re.compile(f"{_JSON_START}|{_REASONING_TAG.pattern}", _REASONING_TAG.flags)
_TOKEN = re.compile(STRING_PATTERN + r"|[][{}]|```")
_STRING_OR_INVALID_NUMBER = re.compile(STRING_PATTERN + r"|(?P<number>NaN|-?Infinity|\d{1000})")
_BRACKET = re.compile(r"[][{}]")
_JSON_CONTINUATION = re.compile(rf"\s*+(?:[]}}]|,(?!\s*[^\W\d]\w*\s+\w)|/[/*]|\.\.\.\s*[],}}]|{STRING_PATTERN}\s*:)")

# These classify a block by its text, because a malformed block cannot be decoded.
_KEY_OR_VALUE = re.compile(rf"""({STRING_PATTERN}|'[^'\n]*'?|“[^”\n]*”?|\w+)(\s*:)?""")
_QUOTATION_MARKS = "\"'“”"
_FILLER_WORD = "string|text|question|title|survey|option|example|sample|placeholder|the|your|first|second|goes|here"
_PLACEHOLDER = re.compile(rf"<[^<>]*>|\[[^][]*]|\{{.*}}|(?:[\W\d_]|{_FILLER_WORD})*", re.IGNORECASE)
_TYPE_NAME = re.compile(r"[a-z]_[a-z]|\|", re.IGNORECASE)
_SCHEMA_MARKER = re.compile(r'"type"\s*:\s*"object"')
_ELLIPSIS = re.compile(r"[\s:,\[{](?:\.\.\.|…)")
_FINAL_LABEL = re.compile(r"\b(?:final|revised|corrected|improved|updated)\b", re.IGNORECASE)
_EXAMPLE_LABEL = re.compile(r"\b(?:examples?|sample|template|schema|(?:this|the|that) format)\b|\be\.g\.", re.I)
_MAX_LABEL_CHARACTERS = 100


class JsonBlock(NamedTuple):
    """A substring of a reply that is JSON, or starts like JSON."""

    text: str
    document: Any  # None if `text` is malformed
    preceding_text: str = ""  # since the previous block or reasoning tag
    is_closed: bool = True  # its brackets balance
    offset: int = 0


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_reject_constant)


def extract_json_blocks(reply: str) -> list[JsonBlock] | None:
    """Return the blocks outside reasoning tags, or None if `reply` is reasoning with no answer."""
    if (document := _decode_document(reply)) is not None:
        return [JsonBlock(reply, document)]
    blocks: list[JsonBlock] = []
    open_tags: dict[str, None] = {}  # outermost first
    offset = 0
    while match := _JSON_START_OR_TAG.search(reply, offset):
        if match["json_start"]:
            block = _read_block(reply, match.start(), reply[offset : match.start()])
            offset = match.start() + len(block.text)
            if not open_tags:
                blocks.append(block)
            continue
        offset, tag_name = match.end(), (match["name"] or "").lower()
        if not (match["xml_close"] or match["bracket_close"] or match["end_token"]):
            open_tags[tag_name] = None
        elif not open_tags:
            blocks.clear()  # some chat templates put the opening tag in the prompt
        else:
            while open_tags and open_tags.popitem()[0] != tag_name:
                pass
    return None if open_tags or not (blocks or reply[offset:].strip()) else blocks


def find_syntax_error(reply: str, blocks: Sequence[JsonBlock], block_index: int) -> tuple[str, int] | None:
    """Return the cause and offset of the first syntax error in the JSON that includes `blocks[block_index]`.

    Malformed JSON can split into several blocks with no prose between them, so the error may be in an earlier block.
    """
    first_index = block_index
    while first_index and not re.search(r"\w|```", blocks[first_index].preceding_text):
        first_index -= 1
    start = next((block.offset for block in blocks[first_index : block_index + 1] if block.document is None), None)
    if start is None:
        return None
    try:
        raise json.JSONDecodeError("Extra data", reply, _DECODER.raw_decode(reply, start)[1])
    except json.JSONDecodeError as error:
        return diagnose_syntax_error(error, start), error.pos
    except ValueError:
        offsets = (match.start() for match in _STRING_OR_INVALID_NUMBER.finditer(reply, start) if match["number"])
        return "A number is NaN, infinite or too long", next(offsets, start)


def _decode_document(text: str) -> Any:
    """Return the JSON object or array that `text` encodes, or None."""
    try:
        document = _DECODER.decode(text)
    except ValueError:
        return None
    return document if isinstance(document, dict | list) else None


def _read_block(reply: str, start: int, preceding_text: str) -> JsonBlock:
    end, is_closed = _find_block_end(reply, start)
    document = _decode_document(reply[start:end])
    if document is None:
        # A tag is string content only in valid JSON. Backtracking no further than the last tag keeps the time linear.
        end = max((tag.start() for tag in _REASONING_TAG.finditer(reply, start + 1, end)), default=end)
    elif _JSON_CONTINUATION.match(reply, end) and (bracket := _BRACKET.search(reply, end)) and bracket[0] in "]}":
        document = None  # an unmatched closing bracket outside prose shows that it is a fragment of malformed JSON
    return JsonBlock(reply[start:end], document, preceding_text, is_closed, start)


def _find_block_end(reply: str, start: int) -> tuple[int, bool]:
    """Return the end offset, and whether the brackets balance. A code fence or a new document ends an open block."""
    depth, previous_token, offset = 1, reply[start], start + 1
    for match in _TOKEN.finditer(reply, offset):
        token = match[0]
        if token == "```" or (token == "{" and _starts_new_document(previous_token, reply[offset : match.start()])):
            return match.start(), False
        depth += (token in "[{") - (token in "]}")
        previous_token, offset = token, match.end()
        if not depth:
            return offset, True
    return len(reply), False


def _starts_new_document(previous_token: str, separator: str) -> bool:
    """Return whether a `{` after `previous_token` and `separator` cannot be a nested value."""
    if punctuation := separator.strip():
        return punctuation != ":" and not punctuation.endswith((",", "':"))
    return previous_token != "[" and separator.endswith("\n")


def select_survey_block(blocks: Sequence[JsonBlock], results: Sequence[ParsedReply]) -> int:
    """Return the index of the last full attempt at a survey, even a malformed one, skipping templates and examples.

    `results` has the result of parsing each block.
    """
    indices = range(len(blocks))
    if len(indices) == 1:
        return 0
    survey_indices = {index for index in indices if isinstance(results[index], Survey)}
    survey_keys = {key for index in survey_indices for key in _find_leading_keys(blocks[index].text)}
    if survey_keys and _is_truncated_attempt(blocks[-1], survey_keys):
        return indices[-1]
    sizes = [_measure_content(block.text) for block in blocks]
    candidates = [index for index in indices if not _is_template(blocks[index], results[index], sizes[index])]
    if survey_indices.isdisjoint(candidates):
        return max(candidates or indices, key=lambda index: (sizes[index], len(blocks[index].text)))
    attempts = [
        index for index in candidates if index in survey_indices or survey_keys & _find_keys(blocks[index].text)
    ]
    min_full_size = max(sizes[index] for index in attempts) / 2

    def rank_attempt(index: int) -> tuple[bool, bool, int]:
        label = blocks[index].preceding_text[-_MAX_LABEL_CHARACTERS:]
        is_example = _is_example(blocks[index])
        is_final = bool(_FINAL_LABEL.search(label)) and not is_example and sizes[index] >= min_full_size / 4
        return sizes[index] >= min_full_size or is_final, not is_example, index

    return max(attempts, key=rank_attempt)


def select_answer_block(blocks: Sequence[JsonBlock], keys: set[str]) -> JsonBlock | None:
    """Return the last attempt at an object that has all of `keys`, even a malformed one, skipping examples."""
    if blocks and _is_truncated_attempt(blocks[-1], keys):
        return blocks[-1]
    attempts = [block for block in reversed(blocks) if keys <= _find_keys(block.text)]
    return min(attempts, key=_is_example, default=None)


def _is_example(block: JsonBlock) -> bool:
    return bool(_EXAMPLE_LABEL.search(block.preceding_text[-_MAX_LABEL_CHARACTERS:]))


def _is_template(block: JsonBlock, result: ParsedReply, content_size: int) -> bool:
    """Return whether `block` only describes the format: it is a schema, or has only placeholders."""
    if isinstance(result, Survey):
        return all(_PLACEHOLDER.fullmatch(question.text) for question in result.questions)
    return bool(_SCHEMA_MARKER.search(block.text)) or not content_size


def _is_truncated_attempt(block: JsonBlock, expected_keys: set[str]) -> bool:
    """Return whether `block` is JSON with `expected_keys` that ends early, as opposed to a bracket in prose."""
    if block.is_closed or _ELLIPSIS.search(block.text):
        return False
    content = block.text.strip("[{ \t\r\n")
    if (first_token := _KEY_OR_VALUE.search(content)) and first_token[2]:
        return not expected_keys.isdisjoint(_find_keys(content))
    return any(key.startswith(content.strip(_QUOTATION_MARKS)) for key in expected_keys)  # it ends in its first key


def _find_keys(text: str) -> set[str]:
    return {token.strip(_QUOTATION_MARKS) for token, colon in _KEY_OR_VALUE.findall(text) if colon}


def _find_leading_keys(text: str) -> set[str]:
    """Return the keys before the first array, which another attempt at the same survey would share."""
    return _find_keys(text.partition("[")[0]) or _find_keys(text)


def _measure_content(text: str) -> int:
    """Return the total length of the distinct string values in `text`, excluding placeholders and type names."""
    tokens = (token for token, colon in _KEY_OR_VALUE.findall(text) if not colon)
    values = {token.strip(_QUOTATION_MARKS) for token in tokens if token[0] in _QUOTATION_MARKS}
    return sum(len(value) for value in values if not (_PLACEHOLDER.fullmatch(value) or _TYPE_NAME.search(value)))
