"""Capture the application's request as a template, and compare it with the request file.

The application runs with two probe prompts. Its requests must be equal once each prompt is replaced by a placeholder.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import unified_diff
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from surveygate.application.capture_runner import CaptureRun, CaptureRunner
from surveygate.application.current_date import (
    fill_date_placeholders,
    insert_date_placeholders,
    list_current_dates,
    mask_date_directives,
)
from surveygate.errors import InputError, NoVerdict
from surveygate.llm.request import Request
from surveygate.sources.request_file import parse_request_file, serialize_request_file
from surveygate.sources.request_template import PROMPT_ENCODERS
from surveygate.sources.template import Placeholder, Template
from surveygate.support.decoding import decode_text
from surveygate.support.files import MAX_SOURCE_BYTES, read_bytes, validate_file_size, write_text
from surveygate.support.process import print_message

# No encoding changes the plain probe. The special probe differs under each encoding, escaping or formatting.
_PLAIN_PROBE = "Surveygate marker 7f3a9c stands for the survey request here"
_SPECIAL_PROBE_ID = "4be1d0"
_SPECIAL_PROBE = (
    f' Survey {_SPECIAL_PROBE_ID}: ask our café\'s "regulars" about  price/value & <b>taste</b>.\n\n'
    "Keep {braces}, a back\\slash, $& and 100%s as typed. 顾客满意度 🙂 Thank you "
)
_PLACEHOLDER_BY_ENCODED_PROBE = {
    encode(probe): placeholder_name
    for probe in (_SPECIAL_PROBE, _SPECIAL_PROBE.lstrip(), _SPECIAL_PROBE.rstrip(), _SPECIAL_PROBE.strip())
    for placeholder_name, encode in PROMPT_ENCODERS.items()
}
_ENCODED_PROBE_PATTERN = f"({'|'.join(map(re.escape, _PLACEHOLDER_BY_ENCODED_PROBE))})"
_REQUEST_FILE_MARKERS = ('"provider"', '"api"', '"body"', "<<prompt")


def refresh_request_file(
    path: Path, command: Sequence[str], environment: Mapping[str, str], timeout_seconds: float, write: bool
) -> str:
    """Return the diff from the file at `path` to the request of `command`, or "" if the file is up to date."""
    stored_text = _read_stored_text(path)
    try:
        with TemporaryDirectory(prefix="surveygate-") as temporary_directory:
            runner = CaptureRunner(command, environment, timeout_seconds, Path(temporary_directory))
            request = _capture_template(runner)
    except KeyboardInterrupt:
        raise NoVerdict("Interrupted. The command was killed, and nothing was written.") from None
    literal_text, current_dates = serialize_request_file(request), list_current_dates()
    validate_file_size("The request", len(literal_text.encode(errors="replace")), MAX_SOURCE_BYTES)
    request = parse_request_file(literal_text, "The captured request")
    # This comparison is first, so that a constant date in the file does not become a placeholder on that day.
    if any(_is_same_json(fill_date_placeholders(stored_text, day), literal_text) for day in current_dates):
        return ""
    captured_text = serialize_request_file(replace(request, body=insert_date_placeholders(request.body, current_dates)))
    if _is_same_json(mask_date_directives(stored_text), mask_date_directives(captured_text)):
        return ""
    if write:
        write_text(path, captured_text)
    if write and captured_text != literal_text:
        print_message(
            f"The request contains today's date, so {path} has a <<date:...>> placeholder, which each run fills with "
            "its own date. If the date is a constant, write it in place of the placeholder."
        )
    return runner.key_detector.redact_text(
        _format_diff(stored_text, captured_text, str(path), f"{path} (captured now)")
    )


def _read_stored_text(path: Path) -> str:
    """Return the request file in canonical format, unchanged if it is damaged, or "" if it is missing.

    A damaged request file, as after a merge conflict, may be overwritten. Any other file raises `InputError`.
    """
    text = decode_text(read_bytes(path), str(path)) if path.exists() else ""
    if text.strip() and not (text.lstrip().startswith("{") and all(marker in text for marker in _REQUEST_FILE_MARKERS)):
        raise InputError(f"{path} exists and is not a request file. Choose another name, such as survey.request.json.")
    try:
        return serialize_request_file(parse_request_file(text, ""))
    except InputError:
        return text


def _is_same_json(first_text: str, second_text: str) -> bool:
    return _parse_ordered_json(first_text) == _parse_ordered_json(second_text)


def _parse_ordered_json(text: str) -> object:
    """Return a value that compares key order, which a model follows in a schema, but treats 1.0 and 1 as equal."""
    try:
        return json.loads(text, object_pairs_hook=list)
    except ValueError, RecursionError:
        return None


def _capture_template(runner: CaptureRunner) -> Request:
    """Return the request with placeholders for the prompt. Raise `InputError` if anything else in it varies."""
    plain_run, special_run = runner.run_with_endpoint_fallback(_PLAIN_PROBE, _SPECIAL_PROBE)
    # Concurrent runs may conflict over a port, a lock or a file, so a run that failed is repeated alone.
    both_timed_out = plain_run.timed_out and special_run.timed_out
    if not both_timed_out and not _contains_only_probe(plain_run, _PLAIN_PROBE, _SPECIAL_PROBE_ID):
        (plain_run,) = runner.run_prompts(_PLAIN_PROBE)
    plain_request = _get_validated_request(
        runner, plain_run, "It must read the prompt on standard input, and call the model with it."
    )
    if not _contains_only_probe(special_run, _SPECIAL_PROBE_ID, _PLAIN_PROBE):
        (special_run,) = runner.run_prompts(_SPECIAL_PROBE)
    special_request = _get_validated_request(
        runner,
        special_run,
        "That was for the second prompt; the first produced a request. "
        f"The first run may have left a stale lock, or the command may fail on this text: {_SPECIAL_PROBE!r}",
    )
    if _serialize_run(plain_run) == _serialize_run(special_run):
        raise runner.create_error(plain_run, "The request ignores the prompt. Pass standard input to the model.")
    plain_body, special_body = _insert_placeholders(plain_request.body, special_request.body)
    template = replace(plain_request, body=plain_body)
    special_text = serialize_request_file(replace(special_request, body=special_body))
    if template_diff := _format_diff(
        serialize_request_file(template), special_text, "first prompt", "second prompt", 1
    ):
        raise _diagnose_mismatch(runner, plain_run, special_run, template_diff)
    return template


def _insert_placeholders(plain: Any, special: Any) -> tuple[Any, Any]:
    """Return both JSON values, with a `Template` for each pair of strings that differ only by their probe prompts."""
    if isinstance(plain, dict) and isinstance(special, dict):
        pairs = {key: _insert_placeholders(plain[key], special[key]) for key in plain if key in special}
        return plain | {key: pairs[key][0] for key in pairs}, special | {key: pairs[key][1] for key in pairs}
    if isinstance(plain, list) and isinstance(special, list):
        items = list(map(_insert_placeholders, plain, special, strict=False))
        return [item[0] for item in items] + plain[len(items) :], [item[1] for item in items] + special[len(items) :]
    if isinstance(plain, str) and isinstance(special, str) and _PLAIN_PROBE in plain:
        literals = plain.split(_PLAIN_PROBE)
        if match := re.fullmatch(_ENCODED_PROBE_PATTERN.join(map(re.escape, literals)), special):
            parts: list[str | Placeholder] = [literals[0]]
            for encoded_probe, literal in zip(match.groups(), literals[1:], strict=True):
                parts += [Placeholder(_PLACEHOLDER_BY_ENCODED_PROBE[encoded_probe]), literal]
            template = Template.join(parts)
            return template, template
    return plain, special


def _diagnose_mismatch(
    runner: CaptureRunner, plain_run: CaptureRun, special_run: CaptureRun, template_diff: str
) -> InputError:
    """Repeat the plain probe, to distinguish a nondeterministic request from one that depends on the prompt."""
    (repeated_run,) = runner.run_prompts(_PLAIN_PROBE)
    _get_validated_request(runner, repeated_run, "That was on repeating a prompt that had produced a request.")
    if repeat_diff := _format_diff(_serialize_run(plain_run), _serialize_run(repeated_run), "one run", "the next", 1):
        message = (
            "The request differs between runs with the same prompt. Use a constant date, seed or id in your driver."
        )
        return runner.create_error(repeated_run, message, repeat_diff)
    message = (
        "The command transforms the prompt, or the rest of the request depends on the prompt or is random. "
        "A request file can contain the prompt unchanged, trimmed or JSON-encoded."
    )
    return runner.create_error(special_run, message, template_diff)


def _get_validated_request(runner: CaptureRunner, run: CaptureRun, no_request_hint: str) -> Request:
    if not run.request:
        raise runner.create_no_request_error(run, no_request_hint)
    lines = _split_lines(_serialize_run(run).replace("\\t", " "))
    if lines_with_keys := "\n".join(filter(runner.key_detector.contains_key, lines)):
        message = (
            "The request's body contains a key, which must not be committed. Remove it from prompts and parameters."
        )
        raise runner.create_error(run, message, lines_with_keys)
    return run.request


def _contains_only_probe(run: CaptureRun, own_probe: str, other_probe: str) -> bool:
    text = _serialize_run(run)
    return own_probe in text and other_probe not in text


def _serialize_run(run: CaptureRun) -> str:
    return serialize_request_file(run.request) if run.request else ""


def _format_diff(old_text: str, new_text: str, old_label: str, new_label: str, context_lines: int = 3) -> str:
    old_lines, new_lines = _split_lines(old_text), _split_lines(new_text)
    return "\n".join(unified_diff(old_lines, new_lines, old_label, new_label, n=context_lines, lineterm=""))


def _split_lines(text: str) -> list[str]:
    """Split at line feeds only: `str.splitlines` also splits at characters that a JSON string may contain."""
    return text.removesuffix("\n").split("\n") if text else []
