"""The workflow of application mode with a real two-step application, a fake provider and a fake GitHub."""

import json

import pytest

from surveygate.github.status import compute_check_fingerprint
from surveygate.pipeline.prepare import prepare_check
from surveygate.repository.trees import CommitTree
from surveygate.sources.project import Overrides, find_project
from tests.harness.github import DEFAULT_TOKEN
from tests.harness.provider import API_KEY, extract_messages
from tests.harness.workflow_runner import WorkflowRunner

CONFIG = 'user_prompts = "topics.jsonl"\n[application]\ncommand = "sh app/main.sh"\nwatch = ["app/**"]\n'
# `vendor/client.sh` is ignored, and is installed by the job's set-up step.
APPLICATION = """
. ./vendor/client.sh
read -r topic
env > "$RUNNER_TEMP/application-environment"
request_completion outline "$topic" > /dev/null
response=$(request_completion "$(cat app/questions.txt)" "$topic")
echo "$response" | sed 's/.*"content": "//; s/}\\]}".*/}]}/; s/\\\\"/"/g'
"""
CLIENT = """
request_completion() {
  curl --silent --fail "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" --json \
    '{"model":"gpt-6-luna","messages":[{"role":"system","content":"'"$1"'"},{"role":"user","content":"'"$2"'"}]}'
}
"""


def write_reply(body):
    system_text, topic = extract_messages(body)
    question_count = {"outline": 1, "long": 8, "short": 2}[system_text]
    questions = [
        {"text": f"What about part {index} of {topic}?", "type": "open_ended"} for index in range(question_count)
    ]
    return json.dumps({"title": topic, "questions": questions})


def install_client(workspace):
    (workspace / "vendor").mkdir()
    (workspace / "vendor/client.sh").write_text(CLIENT)


@pytest.fixture
def workflow(repository, github, provider):
    provider.write_reply = write_reply
    topics = "".join(f'"topic {index}"\n' for index in range(40))
    files = {"app/main.sh": APPLICATION, "app/questions.txt": "long", "topics.jsonl": topics, ".gitignore": "vendor"}
    repository.commit_to_main(files | {"surveygate.toml": CONFIG})
    runner = WorkflowRunner(repository, github)
    runner.run_previous_step = install_client
    return runner


@pytest.fixture
def environment_path(workflow):
    """The file that each process of the application writes."""
    return workflow.temporary_directory / "application-environment"


def test_edit_to_second_step_is_reported_and_adopted(repository, workflow, github, provider, environment_path):
    """Dependabot's run adopts the verdict of a maintainer's manual run, and runs nothing itself."""
    head_sha = repository.commit({"app/questions.txt": "short"})
    workflow.create_test_merge()
    job = workflow.run_dispatch({"pull-request": "7"})
    assert (job.exit_code, job.outputs["verdict"]) == (1, "fail")
    assert job.outputs["calls"] == str(len(provider.answered_bodies))
    assert (job.workspace / job.outputs["report-html"]).is_file()
    assert [job.summary in comment["body"] for comment in github.comments] == [True]
    assert github.statuses[head_sha][0]["state"] == "failure"
    assert {request.headers["authorization"] for request in provider.requests} == {f"Bearer {API_KEY}"}
    environment = environment_path.read_text()
    assert [text for text in (API_KEY, DEFAULT_TOKEN, "INPUT_", "GITHUB_OUTPUT") if text in environment] == []

    environment_path.unlink()
    workflow.environment = {"GITHUB_ACTOR": "dependabot[bot]"}
    assert workflow.run_pull_request().outputs["verdict"] == "fail"
    assert not environment_path.exists()


def test_edit_outside_watch_starts_no_process(repository, workflow, environment_path):
    repository.commit({"README.md": "Hello"})
    assert workflow.run_pull_request().outputs["verdict"] == "skipped"
    assert not environment_path.exists()


def test_container_action_points_to_composite_action(repository, workflow, runner, environment_path):
    repository.commit({"app/questions.txt": "short"})
    job = runner.run_pull_request()
    assert job.exit_code == 2
    assert ".github/actions/application" in job.text
    assert not environment_path.exists()


@pytest.mark.parametrize(
    ("base_files", "head_files", "expects_match"),
    [
        ({"README.md": "Hello"}, {}, True),
        ({"app/other.sh": "true"}, {}, False),
        ({"surveygate.toml": CONFIG.replace("sh app", "bash app")}, {}, False),
        ({}, {"app/questions.txt": "shorter"}, False),
    ],
    ids=["unwatched file on base", "watched file on base", "command", "watched file on head"],
)
def test_status_fingerprint_covers_application(repository, workflow, base_files, head_files, expects_match):
    def compute_fingerprint(base_files, head_files):
        repository.commit_to_main(base_files)
        repository.commit({"app/questions.txt": "short"} | head_files)
        project = find_project(repository.path / "surveygate.toml", Overrides())
        base = CommitTree(project.git, repository.git("rev-parse", "main"))
        return compute_check_fingerprint(prepare_check(project, base, project.working_tree))

    assert (compute_fingerprint({}, {}) == compute_fingerprint(base_files, head_files)) == expects_match
