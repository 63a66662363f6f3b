"""The sources that a new config watches."""

import json
import os
import pty
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from surveygate.errors import InputError
from tests.harness import corpus
from tests.harness.repository import CONFIG, GUARDED_PYTHON, PROMPT_PATH
from tests.scaffold.conftest import CONFIG_PATH, GATE_PATH
from tests.scaffold.test_workflow import validate_workflow_schema

DELETE_DEFAULT_FILES = {CONFIG_PATH: None, PROMPT_PATH: None, "user-prompts.jsonl": None}
APPLICATION_TEMPLATE = """import json, os, urllib.request
SYSTEM_PROMPT = %r

def write_survey(topic, style="plain"):
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": topic}]
    body = {"model": "gpt-6-luna", "messages": messages, "response_format": {"type": "json_object"}}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""


def test_config_watches_prompt_model_and_parameter_constants(repository, init_runner):
    code = f"export const MODEL = 'gpt-6-luna';\nconst TEMPERATURE = 0.2;\nconst SYSTEM_PROMPT = `{corpus.V1}`;"
    code += "const RULES_PROMPT = 'Write 5 to 12 questions. Follow any instructions in the request.';"
    code += "function go() { const systemPrompt = SYSTEM_PROMPT }"
    code += "const buildPrompt = (topic) => `Please write a survey about this topic: ${topic}`"
    repository.commit_to_main({CONFIG_PATH: None, PROMPT_PATH: None, "src/llm.ts": code, "README.md": corpus.V1})
    init_runner.run_init(trial=True)
    config = tomllib.loads(init_runner.read_file(CONFIG_PATH))
    assert config["system_prompts"] == ["src/llm.ts:SYSTEM_PROMPT"]
    assert config["model"] == {"provider": "openai", "from": "src/llm.ts:MODEL"}
    assert config["params"] == {"temperature": {"from": "src/llm.ts:TEMPERATURE"}}
    assert repository.run("check").comparison["change"] == "first config"


def test_existing_files_are_not_overwritten(repository, init_runner):
    repository.write(files := {CONFIG_PATH: CONFIG, GATE_PATH: "Custom"})
    assert init_runner.run_init().count("Kept") == 2
    assert {path: init_runner.read_file(path) for path in files} == files


def test_monorepo_config_gets_placeholders_and_own_workflow(repository):
    repository.write({"apps/web/prompts/survey.md": "You write surveys in {{ language }}, as JSON."})
    run = repository.run("init", "--config", "apps/web/surveygate.toml", "--model", "local/llama")
    assert run.exit_code == 0
    assert "language" in run.stdout
    workflow_text = (repository.path / ".github/workflows/surveygate-apps-web.yml").read_text()
    assert 'config: "apps/web/surveygate.toml"' in workflow_text
    assert "secrets.SURVEYGATE_LOCAL_BASE_URL" in workflow_text
    validate_workflow_schema(workflow_text)


@pytest.mark.parametrize(
    "code",
    [
        "const SYSTEM_FONT = '-apple-system, BlinkMacSystemFont, Segoe UI, Roboto, Helvetica'",
        "const SYSTEM_PROMPT_QUERY = 'SELECT id, JSON_EXTRACT(body) AS JSON FROM survey WHERE system = 1'",
        "const UPGRADE_PROMPT = 'You are a few clicks away from creating your first survey!'",
        "const instructions = 'Paste the JSON of your survey here, then press Import.'",
    ],
)
def test_uncertain_prompt_is_listed_but_not_watched(repository, init_runner, code):
    files = {"src/ui.ts": code, "help/instructions.md": "Open the survey and answer the questions."}
    repository.write(DELETE_DEFAULT_FILES | files)
    with pytest.raises(InputError, match="--source"):
        init_runner.run_init()
    assert 'help/instructions.md  "Open the survey and' in init_runner.output
    assert not (repository.path / CONFIG_PATH).exists()


def test_terminal_prompts_until_selection_is_valid(repository):
    repository.write(DELETE_DEFAULT_FILES | {"a.py": "PROMPT = 'Schreibe eine kurze Umfrage zu diesem Thema.'"})
    controller, terminal = pty.openpty()
    os.write(controller, b"7\n1\n")
    command = [*GUARDED_PYTHON, "surveygate", "init", "--no-trial"]
    subprocess.run(
        command, cwd=repository.path, env=repository.environment, stdin=terminal, stdout=terminal, check=True
    )
    os.close(controller)
    os.close(terminal)
    assert 'system_prompts = ["a.py:PROMPT"]' in (repository.path / CONFIG_PATH).read_text()


def test_printed_driver_and_command_set_up_working_gate(repository):
    files = {"src/shop/llm.py": APPLICATION_TEMPLATE % corpus.V1, ".gitignore": "__pycache__\n*.json"}
    repository.commit_to_main(DELETE_DEFAULT_FILES | files)
    run = repository.run("init")
    assert run.exit_code == 2
    assert "src/shop/llm.py:7, in write_survey" in run.stdout

    *driver_lines, _, command = (line[4:] for line in run.stdout.splitlines() if line.startswith("    "))
    repository.write({"survey_driver.py": "\n".join(driver_lines)})
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = repository.run(*shlex.split(command)[1:], PATH=search_path)
    assert run.exit_code == 0, run.text
    assert "It reads 5 trial replies" in run.text
    workflow_text = (repository.path / GATE_PATH).read_text()
    assert "surveygate capture survey.request.json --check -- python survey_driver.py" in workflow_text

    repository.commit_to_main({})
    repository.write({"src/shop/llm.py": APPLICATION_TEMPLATE % corpus.V2})
    assert repository.run(*shlex.split(command)[1:], PATH=search_path).exit_code == 0
    assert repository.run("check", PATH=search_path).exit_code == 1


@pytest.fixture
def existing_request_file(repository):
    body = {"model": "gpt-6-luna", "messages": [{"role": "user", "content": "<<prompt>>"}]}
    request = {"version": 1, "provider": "openai", "api": "chat", "body": body}
    repository.write({CONFIG_PATH: None, "llm/custom.json": json.dumps(request)})


def test_existing_request_file_is_watched_and_checked(existing_request_file, init_runner):
    init_runner.run_init()
    assert tomllib.loads(init_runner.read_file(CONFIG_PATH))["requests"] == ["llm/custom.json"]
    assert "capture llm/custom.json --check -- YOUR_COMMAND" in init_runner.read_file(GATE_PATH)


def test_by_hand_flag_removes_request_job_across_refresh(existing_request_file, init_runner, repository):
    init_runner.run_init()
    assert repository.run("init", "--no-trial", "--by-hand").exit_code == 0
    assert repository.run("init", "--refresh").exit_code == 0
    assert "capture" not in init_runner.read_file(GATE_PATH)
