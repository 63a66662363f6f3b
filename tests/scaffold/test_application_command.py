"""`init --command`."""

import json
import shlex
import sys
import tomllib

import pytest

from surveygate.errors import InputError, MissingKeyError
from surveygate.pipeline.smoke_test import TrialReplies
from surveygate.scaffold import trial
from tests.harness import corpus
from tests.harness.repository import CONFIG, ROOT
from tests.scaffold.conftest import CONFIG_PATH, GATE_PATH

COMMAND = shlex.join([sys.executable, "-S", str(ROOT / "tests/harness/loopback.py"), "driver.py"])
DRIVER = f"""import json, os, sys, urllib.request
messages = [{{"role": "system", "content": {corpus.V1!r}}}, {{"role": "user", "content": sys.stdin.read()}}]
body = json.dumps({{"model": "gpt-6-luna", "messages": messages}}).encode()
headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""
SURVEY = json.dumps({"items": [{"label": "Why?", "kind": "open_ended"}]})


@pytest.fixture(autouse=True)
def unconfigured_repository(repository):
    repository.commit_to_main({CONFIG_PATH: None, "driver.py": DRIVER})


@pytest.fixture
def set_trial_result(monkeypatch):
    """Replace the trial, which starts five processes, by a result or an error."""

    def set_result(result):
        def generate_trial_replies(project, options):
            if isinstance(result, Exception):
                raise result
            return result

        monkeypatch.setattr(trial, "generate_trial_replies", generate_trial_replies)

    return set_result


def read_config(init_runner):
    return tomllib.loads(init_runner.read_file(CONFIG_PATH))


def test_command_writes_config_mapping_and_workflows(init_runner):
    output = init_runner.run_init(command=COMMAND, trial=True)
    config = read_config(init_runner)
    assert config["application"] == {"command": COMMAND}
    assert config["judge"]["model"] == "openai/gpt-6-luna"
    assert config["survey"]["questions"] == "questions"
    assert "/.github/actions/application@" in init_runner.read_file(GATE_PATH)
    assert "Commit the driver" in output


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo ImportError: shop >&2; exit 1", "ImportError: shop"),
        ("echo An outline", "An outline"),
        ("true", "no survey"),
    ],
)
def test_driver_without_survey_writes_nothing(repository, init_runner, command, reason):
    with pytest.raises(InputError, match=f"Nothing was written.*{reason}"):
        init_runner.run_init(command=command, trial=True)
    assert not repository.git("status", "--porcelain")


def test_missing_key_writes_config_without_mapping_or_judge(init_runner):
    init_runner.environment = {name: value for name, value in init_runner.environment.items() if "KEY" not in name}
    assert "OPENAI_API_KEY is not set" in init_runner.run_init(command=COMMAND, trial=True)
    assert read_config(init_runner).keys() == {"user_prompts", "application", "gate"}


def test_rerun_with_key_adds_mapping_and_secret(init_runner, set_trial_result):
    set_trial_result(MissingKeyError("No key.", "head"))
    init_runner.run_init(command="driver", trial=True)
    set_trial_result(TrialReplies([SURVEY], [], True, ["openrouter/llama"]))
    init_runner.run_init(trial=True)
    assert read_config(init_runner)["survey"]["questions"] == "items"
    assert "secrets.OPENROUTER_API_KEY" in init_runner.read_file(GATE_PATH)


@pytest.mark.parametrize(("model", "judge_model"), [("azure/surveys", "azure/surveys"), ("groq/llama", None)])
def test_judge_uses_only_text_model_that_it_can_call(init_runner, set_trial_result, model, judge_model):
    set_trial_result(TrialReplies([SURVEY], [], True, ["openai/text-embedding-3-small", model]))
    init_runner.run_init(command="driver", trial=True)
    assert read_config(init_runner).get("judge", {}).get("model") == judge_model


def test_new_command_replaces_only_old_command(repository, init_runner):
    config = '[application] # ours\ncommand = "old"\nwatch = ["prompts"]\n'
    repository.write({CONFIG_PATH: config})
    init_runner.run_init(command="new")
    assert init_runner.read_file(CONFIG_PATH) == config.replace("old", "new")


def test_config_that_watches_prompts_is_kept(repository, init_runner):
    repository.write({CONFIG_PATH: CONFIG})
    with pytest.raises(InputError, match="already watches"):
        init_runner.run_init(command="driver")
    assert init_runner.read_file(CONFIG_PATH) == CONFIG


def test_refresh_follows_config_into_and_out_of_application_mode(repository, init_runner):
    repository.write({CONFIG_PATH: CONFIG})
    init_runner.run_init()
    prompt_workflow = init_runner.read_file(GATE_PATH)
    repository.write({CONFIG_PATH: '[application]\ncommand = "python driver.py"'})
    init_runner.run_init(refresh=True)
    assert "/.github/actions/application@" in init_runner.read_file(GATE_PATH)
    assert "up to date" in init_runner.run_init(refresh=True)
    repository.write({CONFIG_PATH: CONFIG})
    init_runner.run_init(refresh=True)
    assert init_runner.read_file(GATE_PATH) == prompt_workflow


@pytest.mark.parametrize("options", [{"refresh": True}, {"capture": "a"}, {"model": "openai/a"}, {"command": " "}])
def test_conflicting_or_empty_option_is_rejected(repository, init_runner, options):
    with pytest.raises(InputError, match=r"--command|--refresh"):
        init_runner.run_init(**{"command": "driver"} | options)
    assert not repository.git("status", "--porcelain")
