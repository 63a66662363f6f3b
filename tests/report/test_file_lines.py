"""The diff's line numbers are those of the user's file. The prompts are model-written."""

import json

import pytest

from surveygate.report.diff import build_numbered_diff
from tests.harness import corpus, scenarios
from tests.harness.repository import CONFIG

EDIT = scenarios.DRIFT_INSTRUCTION
BASE_TEXT = "Write a survey, as JSON.\n\n{guide}\nKeep it short for {brand}.\nUse plain words.\n"
HEAD_TEXT = BASE_TEXT.replace("Use plain", f"{EDIT}\nUse plain")
PLACEHOLDERS = '[placeholders]\nguide = { from = "guide.md" }\nbrand = "Acme"\n'


def format_request_file(text):
    messages = [{"role": "system", "content": {"$lines": text.split("\n")}}, {"role": "user", "content": "<<prompt>>"}]
    body = {"model": "gpt-6-luna", "messages": messages}
    return json.dumps({"version": 1, "provider": "openai", "api": "chat", "body": body}, indent=2)


@pytest.mark.parametrize(
    ("source", "format_file"),
    [
        ("prompt.txt", str),
        ("prompt.py:PROMPT", lambda text: f'import os\n\n\nPROMPT = """{text}"""\n'),
        ("prompt.py:PROMPT", lambda text: f"import os\nPROMPT = (\n{'\n'.join(map(repr, text.splitlines(True)))}\n)\n"),
        ("prompt.json:system", lambda text: json.dumps({"name": "A", "system": text}, indent=1)),
        ("prompt.yaml:system", lambda text: "name: A\nsystem: |\n  " + text.replace("\n", "\n  ")),
        ("request.json", format_request_file),
    ],
    ids=["text", "constant", "concatenation", "JSON string", "YAML", "request file"],
)
def test_blamed_line_has_number_of_file(app, model, source, format_file):
    scenarios.configure_provider(model)
    path = source.partition(":")[0]
    config = CONFIG.replace("prompts/*.txt", source) + PLACEHOLDERS
    if path == "request.json":
        config = f'requests = ["{path}"]\nuser_prompts = "user-prompts.jsonl"\n'
    app.commit_to_main({"surveygate.toml": config, "guide.md": corpus.V1, path: format_file(BASE_TEXT)})
    app.write({path: format_file(HEAD_TEXT)})
    (comparison,) = app.run_check(explain=True).comparisons
    header, *lines = build_numbered_diff(comparison)
    expected_number = format_file(HEAD_TEXT).partition(EDIT)[0].count("\n") + 1
    assert [(line.text, line.head_number) for line in lines if line.is_cause] == [(EDIT, expected_number)]
    assert comparison.causes[0].line == expected_number
    assert path in header.text
    following_line = next(line for line in lines if line.text == "Use plain words.")
    assert "Use plain words." in format_file(BASE_TEXT).split("\n")[following_line.base_number - 1]
