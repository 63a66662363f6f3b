"""`check --command` runs the application's own generator in each side."""

import json
import sys
from zlib import crc32

import pytest

from surveygate.application.checkout import Checkout
from tests.harness import corpus
from tests.harness.repository import CONFIG


@pytest.fixture(scope="module")
def reply_scripts(tmp_path_factory):
    """For each recording, a script that prints the reply to the prompt on standard input."""
    scripts = {}
    for name in ("v1", "v2"):
        directory = tmp_path_factory.mktemp(name)
        for prompt, reply in corpus.load_replies(name).items():
            (directory / str(crc32(prompt.encode()))).write_text(reply)
        scripts[name] = f"import sys, zlib\nprint(open(f'{directory}/{{zlib.crc32(sys.stdin.buffer.read())}}').read())"
    return scripts


def test_each_side_runs_its_own_code(repository, provider, reply_scripts):
    # As under an editable install, the working tree's package is last on the path. The command names it too.
    main = f"import sys; sys.path.append({str(repository.path / 'src')!r}); import lib"
    repository.commit_to_main({"src/lib.py": reply_scripts["v1"], "bin/main.py": main})
    repository.write({"src/lib.py": reply_scripts["v2"]})
    assert repository.run("check").report["verdict"] == "skipped"
    run = repository.run("check", "--command", f"{sys.executable} -SB {repository.path}/bin/main.py")
    assert run.exit_code == 1
    assert "n_open_ended_questions" in run.get_features_with_status("drifted")
    assert provider.requests == []
    assert repository.git("status", "--short") == "M src/lib.py"


def test_paths_are_redirected_only_if_checkout_has_them(tmp_path):
    (tmp_path / "app.py").touch()
    checkout = Checkout(tmp_path, "", tmp_path.parent / "working")
    command = f"{checkout.working_tree}/.venv/bin/python {checkout.working_tree}/app.py"
    assert checkout.redirect_paths(command) == f"{checkout.working_tree}/.venv/bin/python {tmp_path}/app.py"


def test_failing_command_shows_its_message(repository):
    run = repository.run("check", "--command", "echo no database >&2; exit 9")
    assert run.exit_code == 3
    assert "exited 9: no database" in run.stderr


def test_message_is_omitted_when_prompts_are_private(repository):
    repository.commit_to_main({"surveygate.toml": CONFIG + "[gate]\nquote = false"})
    run = repository.run("check", "--command", "cat >&2; exit 9")
    assert run.exit_code == 3
    assert "exited 9" in run.stderr
    assert [prompt for prompt in corpus.load_replies("v1") if prompt[-30:] in f"{run.text} {run.report}"] == []


def test_runs_of_a_command_are_not_counted_as_model_calls(repository):
    survey = json.dumps({"title": "T", "questions": [{"text": "Why?", "type": "open_ended"}]})
    config = f'{CONFIG}[gate]\nmax_prompts = 40\n[judge]\nmodel = "openai/gpt-6-luna"\n'
    repository.commit_to_main({"surveygate.toml": config})
    run = repository.run("check", "--command", f"echo '{survey}'")
    assert run.report["calls"] == 1 + 40  # the judge's trial, and one answer for each pair of equal surveys
