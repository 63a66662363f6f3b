"""Edit an existing config, keeping its comments and line endings, and undo the writes of a failed `init`."""

import re
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

from surveygate.errors import InputError
from surveygate.scaffold.rendering import format_literal
from surveygate.sources.project import Project
from surveygate.support.decoding import decode_text
from surveygate.support.files import read_bytes, write_text


def restore_file_on_exit(rollback: ExitStack, path: Path) -> None:
    """Have `rollback` restore the current content of `path`, or delete the file if it does not exist now."""
    if path.exists():
        rollback.callback(path.write_bytes, read_bytes(path))
    else:
        rollback.callback(path.unlink, missing_ok=True)


def write_config_text(project: Project, text: str) -> None:
    """Write `text`, whose lines end with line feeds, with the line endings of the existing config."""
    path = project.root / project.config_path
    write_text(path, text.replace("\n", "\r\n") if path.exists() and b"\r\n" in read_bytes(path) else text)


def set_config_value(project: Project, table: str, key: str, value: str) -> None:
    """Set `key` in `[table]`. Raise `InputError` if the file's layout does not allow an edit of only that value."""
    text = decode_text(read_bytes(project.root / project.config_path), project.config_path).replace("\r\n", "\n")
    document = tomllib.loads(text)
    if document.get(table, {}).get(key) == value:
        return
    expected_document = document | {table: document.get(table, {}) | {key: value}}
    assignment = f"{key if key.isidentifier() else format_literal(key)} = {format_literal(value)}"
    if header := re.search(rf"(?m)^[ \t]*\[\s*{table}\s*\].*", text):
        key_line = re.compile(rf"""(?m)^[ \t]*["']?{re.escape(key)}["']?\s*=.*""")
        if key in document.get(table, {}) and (line := key_line.search(text, header.end())):
            text = text[: line.start()] + assignment + text[line.end() :]
        else:
            text = f"{text[: header.end()]}\n{assignment}{text[header.end() :]}"
    else:
        text = f"{text.rstrip()}\n\n[{table}]\n{assignment}\n".lstrip()
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(text) == expected_document:
            write_config_text(project, text)
            return
    raise InputError(f"Cannot edit {project.config_path}. Set {assignment} under [{table}] there, and run this again.")
