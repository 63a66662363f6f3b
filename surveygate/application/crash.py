"""Find the exception in the output of a process that failed."""

import re

from surveygate.support.text import replace_control_characters, truncate_text

_MAX_LINES, _MAX_WIDTH = 3, 300
_COLOR_CODE = re.compile(r"\x1b\[[\d;]*m")
_PHP_ERROR = r"^(?:PHP )?((?:Fatal|Parse) error: .*)"
# In order of precedence. The last match of each is the exception that ended the process.
_EXCEPTION_PATTERNS = (
    # Node.js prints the source line, a caret, the error with its stack and properties, and its own version.
    r"^[ \t]*\^+\n+(?=(?s:.*)^Node\.js v\d)(\S.*(?:\n(?!\s+at |\(Use `node|Node\.js v).+)*)",
    r"^  \+ Exception Group Traceback(?s:.*)^ +\| (\w.*)",  # the last exception in the group
    r"^Traceback \(most recent call last\):\n(?: .*\n)+(\S.*(?:\n(?!Traceback).+)*)",
    _PHP_ERROR,
    r"^ *((?:Uncaught )?[\w.\\]*(?:Error|Exception)\b(?: \[\w+\])?: .*)",
)


def extract_exception(stderr: str, stdout: str) -> str:
    """Return the exception, or else the last lines of `stderr`, or of `stdout` if that is empty, as one short line."""
    stderr, stdout = _COLOR_CODE.sub("", stderr), _COLOR_CODE.sub("", stdout)
    output = stderr if stderr.strip() else stdout
    lines = [line for line in output.splitlines() if line.strip()][-_MAX_LINES:]
    # With display_errors and no log, PHP prints its errors to standard output.
    for pattern, text in [*((pattern, output) for pattern in _EXCEPTION_PATTERNS), (_PHP_ERROR, stdout)]:
        if matches := re.findall(pattern, text, re.MULTILINE):
            lines = matches[-1].splitlines()[:_MAX_LINES]
            break
    return replace_control_characters(" ".join(truncate_text(line.strip(), _MAX_WIDTH) for line in lines))
