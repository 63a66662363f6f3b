"""Name the cause of a JSON syntax error. The decoder only names the token that it expected, which is rarely the fix."""

import re
from collections import Counter
from json import JSONDecodeError

STRING_PATTERN = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_STRING_OR_BRACKET = re.compile(STRING_PATTERN + r"|[][{}]")
_OPENING_BRACKETS = {"]": "[", "}": "{"}
_UNCLOSED_STRING = "A string is never closed"
_EXTRA_BRACKET = "There is an extra closing bracket"
_CAUSES_BY_MESSAGE = {
    "Unterminated string": "The JSON ends in the middle of a string",
    "Illegal trailing comma": "There is a trailing comma",
    "Invalid \\": "A backslash is not escaped",
}
_CAUSES_BY_TOKEN = {
    r"//|/\*|#\s": "There is a comment",
    r"\.\.\.|…": "An ellipsis replaces part of the JSON",
}
_QUOTE_CAUSES = {"'": "It uses single quotes"} | dict.fromkeys("“”‘’", "It uses curly quotes")


def diagnose_syntax_error(error: JSONDecodeError, start: int) -> str:
    """Return the cause of `error` in the JSON that starts at offset `start`. It never quotes the reply."""
    before, after = error.doc[start : error.pos], error.doc[error.pos :].partition("```")[0].rstrip()
    if cause := next((cause for prefix, cause in _CAUSES_BY_MESSAGE.items() if error.msg.startswith(prefix)), None):
        return cause
    if error.msg.startswith("Invalid control character"):
        is_closed = re.match(r'(?:[^"\\]|\\.)*+"\s*[],}]', after)
        return "A line break or tab in a string is not escaped" if is_closed else _UNCLOSED_STRING
    expects_delimiter = error.msg.endswith("delimiter")
    if expects_delimiter and (cause := _diagnose_quotes(before, after)):
        return cause
    if cause := next((cause for pattern, cause in _CAUSES_BY_TOKEN.items() if re.match(pattern, after.lstrip())), None):
        return cause
    if error.msg == "Extra data":
        return _EXTRA_BRACKET
    if cause := _diagnose_brackets(before.rstrip(), after, error.msg):
        return cause
    if expects_delimiter:
        if before[-1].isdigit() and re.match(r'[^\s"[{]', after):
            return "A number is malformed"
        if "':'" in error.msg:
            return "A key has no value" if after[0] in ",}" else "A colon is missing"
        return "A comma is missing" if re.match(r'["[{\w]', after) else "There is a stray character"
    return _diagnose_token(after, is_key=error.msg.startswith("Expecting property name"))


def _diagnose_quotes(before: str, after: str) -> str | None:
    """Return the cause if `before` ends with a quotation mark that was not meant to close a string."""
    if not before.rstrip().endswith('"') or "\n" in before[len(before.rstrip()) :]:
        return None
    line = after.partition("\n")[0]
    if '"' not in line or re.match(rf"[]:,}}[{{]|/[/*]|(?>{STRING_PATTERN})\s*(?:[]:,}}]|$)", line):
        return None
    is_unpaired = re.sub(r"\\.", "", line).count('"') % 2
    opens_next_string = before[:-1].rstrip().endswith((",", ":", "{", "[")) and re.match(r'[^"]*"\s*[]:,}]', line)
    return _UNCLOSED_STRING if is_unpaired and opens_next_string else "A quotation mark in a string is not escaped"


def _diagnose_brackets(before: str, after: str, message: str) -> str | None:
    """Return the cause if the JSON ends early, or if `after` belongs outside the innermost open bracket."""
    open_brackets: list[str] = []
    for bracket in _list_brackets(before):
        if bracket in _OPENING_BRACKETS:
            open_brackets.pop()
        else:
            open_brackets.append(bracket)
    innermost, later_brackets = open_brackets[-1], _list_brackets(after)
    counts = Counter([*open_brackets, *later_brackets])
    unclosed_counts = {opening: counts[opening] - counts[closing] for closing, opening in _OPENING_BRACKETS.items()}
    own_count, other_count = unclosed_counts.pop(innermost), *unclosed_counts.values()
    subject, other_subject = ("A list", "an object") if innermost == "[" else ("An object", "a list")
    unclosed = f"{subject} is never closed" + (f", and neither is {other_subject}" if other_count > 0 else "")
    if _OPENING_BRACKETS.keys().isdisjoint(later_brackets):
        return unclosed if before[-1] in "]}" else "The JSON ends before it is complete"
    if _OPENING_BRACKETS.get(after[0], innermost) != innermost:
        if own_count > 0:
            return unclosed if other_count >= 0 else f"{subject} is closed with the wrong bracket"
        if own_count < 0 or other_count < 0:
            return _EXTRA_BRACKET
        return "The closing brackets are in the wrong order"
    is_outer_item = after[0] == ":" if innermost == "[" else after[0] == "{" and "property name" in message
    return unclosed if is_outer_item and own_count > 0 else None


def _list_brackets(text: str) -> list[str]:
    return [token for token in _STRING_OR_BRACKET.findall(text) if token[0] != '"']


def _diagnose_token(after: str, is_key: bool) -> str:
    """Return why `after` does not start with a key if `is_key`, or else with a value."""
    if after[0] in _QUOTE_CAUSES:
        return _QUOTE_CAUSES[after[0]]
    if after[0] == ",":
        return "There is an extra comma, or a value is missing"
    if is_key:
        return "A value has no key" if after[0] in "[{" else "A key has no quotes"
    if re.match(r"(?:True|False|None)\b", after):
        return "It uses Python's True, False or None"
    return "A value is missing" if after[0] in "]}" else "A value has no quotes"
