"""`init --capture`, and the command that it stores in `[capture]`. The driver's process is replaced by a fake."""

import json
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from surveygate.errors import InputError
from surveygate.llm.options import RunOptions
from surveygate.pipeline import request_files
from surveygate.pipeline.local_check import prepare_local_check
from surveygate.scaffold import capture_setup
from tests.harness import corpus
from tests.harness.repository import ROOT
from tests.scaffold.conftest import CONFIG_PATH, GATE_PATH

REQUEST_PATH = "survey.request.json"
BODY = {
    "model": "gpt-6-luna",
    "messages": [{"role": "system", "content": corpus.V1}, {"role": "user", "content": "<<prompt>>"}],
}
REQUEST = json.dumps({"version": 1, "provider": "openai", "api": "chat", "body": BODY})
REQUESTS_CONFIG = f'requests = ["{REQUEST_PATH}"]\n'


def format_config(command):
    return f'{REQUESTS_CONFIG}[capture]\n"{REQUEST_PATH}" = "{command}"\n'


@pytest.fixture
def captured_commands(monkeypatch, init_runner):
    """The shell commands that ran. "stale" sends another request, and "crash" sends none."""
    commands = []

    def refresh_request_file(path, arguments, environment, timeout_seconds, write):
        commands.append(arguments[-1])
        if arguments[-1] == "crash":
            raise InputError("ImportError")
        if write:
            path.write_text(REQUEST)
        return "a diff" * (arguments[-1] == "stale")

    for module in (request_files, capture_setup):
        monkeypatch.setattr(module, "refresh_request_file", refresh_request_file)
    return commands


def prepare_check(repository, head=None, **options):
    return prepare_local_check(None, None, head, False, RunOptions(repository.environment, **options))


@pytest.mark.parametrize(
    "reply", ["Cover service and price.", '{"sections": [{"title": "Service", "goal": "Find complaints"}]}']
)
def test_request_that_yields_no_survey_writes_nothing(repository, provider, init_runner, captured_commands, reply):
    repository.commit_to_main({CONFIG_PATH: None, ".gitignore": "*.json"})
    provider.write_reply = lambda body: reply
    with pytest.raises(InputError, match=r"(?s)yielded no survey.*init --command"):
        init_runner.run_init(capture="driver", trial=True)
    assert not repository.git("status", "--porcelain", "--ignored")


def test_rejected_request_restores_existing_files(repository, provider, init_runner, captured_commands):
    repository.commit_to_main({CONFIG_PATH: format_config("old"), REQUEST_PATH: f"{REQUEST}\n"})
    provider.write_reply = lambda body: "An outline."
    with pytest.raises(InputError, match="no survey"):
        init_runner.run_init(capture="new", trial=True)
    assert not repository.git("status", "--porcelain")


def test_init_warns_that_only_first_call_is_gated(repository, init_runner, captured_commands):
    repository.write({CONFIG_PATH: None})
    assert "only the first call" in init_runner.run_init(capture="driver")


@pytest.mark.parametrize("config", [None, REQUESTS_CONFIG, format_config("old"), f"{REQUESTS_CONFIG}[capture]\r\n"])
def test_init_stores_command(repository, init_runner, captured_commands, config):
    repository.write({CONFIG_PATH: config})
    init_runner.run_init(capture='A="\\1" python driver.py')
    assert tomllib.loads(init_runner.read_file(CONFIG_PATH))["capture"] == {REQUEST_PATH: 'A="\\1" python driver.py'}


def test_stored_command_runs_in_directory_of_init(init_runner, captured_commands):
    Path("web").mkdir()
    init_runner.run_init("web/surveygate.toml", capture="node app/(ai)/driver.js")
    commands = tomllib.loads(init_runner.read_file("web/surveygate.toml"))["capture"]
    assert commands == {REQUEST_PATH: "cd .. && node 'app/(ai)/driver.js'"}


def test_inline_table_is_not_edited(repository, init_runner, captured_commands):
    repository.commit_to_main({CONFIG_PATH: REQUESTS_CONFIG + "capture = {}"})
    with pytest.raises(InputError, match=r"under \[capture\]"):
        init_runner.run_init(capture="driver")
    assert not repository.git("status", "--porcelain")


def test_workflow_uses_stored_command(repository, init_runner):
    repository.write({CONFIG_PATH: format_config("python driver.py"), REQUEST_PATH: REQUEST})
    init_runner.run_init()
    assert f"capture {REQUEST_PATH} --check -- python driver.py" in init_runner.read_file(GATE_PATH)


@pytest.mark.parametrize(("command", "message"), [("stale", "is stale"), ("crash", r"(?s)Cannot verify.*ImportError")])
def test_check_stops_unless_request_file_is_current(repository, captured_commands, command, message):
    repository.commit_to_main({CONFIG_PATH: format_config(command), REQUEST_PATH: REQUEST})
    with pytest.raises(InputError, match=message):
        prepare_check(repository)


@pytest.mark.parametrize("head_config", [format_config("head"), REQUESTS_CONFIG])
def test_check_runs_command_of_base(repository, captured_commands, head_config):
    repository.commit_to_main({CONFIG_PATH: format_config("base"), REQUEST_PATH: REQUEST})
    repository.write({CONFIG_PATH: head_config})
    assert not prepare_check(repository).changes
    assert captured_commands == ["base"]


@pytest.mark.parametrize("base_config", [REQUESTS_CONFIG, None, "invalid"])
def test_check_never_runs_command_that_head_adds(repository, captured_commands, base_config):
    repository.commit_to_main({CONFIG_PATH: base_config, REQUEST_PATH: REQUEST})
    repository.write({CONFIG_PATH: format_config("head")})
    assert any("did not verify" in note for note in prepare_check(repository).notes)
    assert not captured_commands


@pytest.mark.parametrize("options", [{"head": "HEAD"}, {"may_run_application": False}])
def test_check_of_commit_runs_no_command(repository, captured_commands, options):
    repository.commit_to_main({CONFIG_PATH: format_config("stale"), REQUEST_PATH: REQUEST})
    prepare_check(repository, **options)
    assert not captured_commands


def test_capture_without_command_names_missing_entry(repository):
    run = repository.run("capture", "other.json")
    assert run.exit_code == 2
    assert "no [capture] command for other.json" in run.text


def test_capture_without_file_checks_every_file_from_config_directory(repository):
    script = (
        "import json, sys, urllib.request\n"
        "body = {'model': 'gpt-6-luna', 'messages': [{'role': 'user', 'content': sys.stdin.read()}]}\n"
        "urllib.request.urlopen('http://llm.test/v1/chat/completions', json.dumps(body).encode())"
    )
    command = json.dumps(shlex.join([sys.executable, str(ROOT / "tests/harness/loopback.py"), "driver.py"]))
    config = f'[capture]\n"a.json" = {command}\n"b.json" = {command}'
    repository.write({"web/surveygate.toml": config, "web/driver.py": script})
    assert repository.run("capture", "web/b.json", "--config", "web/surveygate.toml").exit_code == 0
    run = repository.run("capture", "--check", "--config", "web/surveygate.toml")
    assert run.exit_code == 1
    assert "web/a.json is missing" in run.stderr
    assert "web/b.json is up to date" in run.stdout
