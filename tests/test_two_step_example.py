"""The example in `sample-prompts/two-step` works. Each survey imports the OpenAI SDK, so this generates one."""

import json
import os
import shutil
import sys
from pathlib import Path

from surveygate.support.files import get_bundled_path
from tests.harness import corpus
from tests.harness.provider import extract_messages, get_corpus_reply

EXAMPLE_DIRECTORY = get_bundled_path("two-step")


def test_edit_to_second_step_reuses_outline(repository, provider):
    outline_prompt = (EXAMPLE_DIRECTORY / "prompts/outline.txt").read_text()
    provider.write_reply = lambda body: "Topics" if outline_prompt in extract_messages(body) else get_corpus_reply(body)
    shutil.copytree(EXAMPLE_DIRECTORY, repository.path / "two-step")
    repository.commit_to_main({})
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ("generate", "--config", "two-step/surveygate.toml", "--max-prompts", 1)
    for recording_name, call_count in (("v1", 2), ("v2", 3)):
        run = repository.run(*command, PATH=search_path)
        assert run.exit_code == 0, run.stderr
        record = json.loads(run.stdout)
        assert record["reply"].strip() == corpus.load_replies(recording_name)[record["prompt"]].strip()
        assert len(provider.requests) == call_count
        repository.write({"two-step/prompts/questions.txt": corpus.V2})
