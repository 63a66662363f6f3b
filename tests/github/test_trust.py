"""Which commits the workflow of application mode installs and runs, with stubs in place of the pipeline."""

from dataclasses import replace

import pytest

from surveygate.results import ComparisonResult, RunResult
from tests.harness import corpus
from tests.harness.github import DEFAULT_TOKEN, FORBIDDEN
from tests.harness.repository import PROMPT_PATH
from tests.harness.workflow_runner import WorkflowRunner

FORK_REF = "refs/pull/8/head"


@pytest.fixture
def workflow(repository, github):
    return WorkflowRunner(repository, github)


@pytest.fixture(autouse=True)
def run_options(monkeypatch):
    """Return the `RunOptions` of each check and baseline that was run. They all pass."""
    run_options = []

    def run_check(check, options, on_verdict):
        run_options.append(options)
        return replace(check.create_initial_result(), comparisons=[ComparisonResult("stub", "pass", notes=["Stub"])])

    def run_baseline(project, options, verify):
        run_options.append(options)
        return RunResult("baseline")

    monkeypatch.setattr("surveygate.github.action.run_check", run_check)
    monkeypatch.setattr("surveygate.github.action.run_baseline", run_baseline)
    return run_options


@pytest.fixture(autouse=True)
def head_sha(repository):
    return repository.commit({PROMPT_PATH: corpus.HARMLESS})


@pytest.fixture
def fork_sha(repository):
    """The commit of pull request 8, which comes from a fork, and so is on no branch."""
    repository.git("checkout", "--detach", "main")
    sha = repository.commit({PROMPT_PATH: corpus.V2})
    repository.git("update-ref", FORK_REF, sha)
    repository.git("checkout", "change")
    return sha


@pytest.fixture
def assert_refused(repository, workflow, github, run_options):
    def assert_refused(job, expected_message):
        assert (job.exit_code, job.outputs["verdict"]) == (3, "error")
        assert expected_message in job.text
        assert workflow.installed_commits == [repository.git("rev-parse", "main")]
        assert run_options == []
        assert github.get_write_methods("statuses") == []

    return assert_refused


def create_queue_entry(repository, number, parent_sha, tip):
    """Return the merge_group payload of a new queue branch, which merges `tip` into `parent_sha`."""
    sha = repository.git("commit-tree", "-p", parent_sha, "-p", tip, "-m", "Merge", f"{tip}^{{tree}}")
    branch = f"refs/heads/gh-readonly-queue/main/pr-{number}-{parent_sha}"
    repository.git("update-ref", branch, sha)
    return {"base_sha": parent_sha, "head_sha": sha, "head_ref": branch}


def test_pull_request_from_fork_is_refused(workflow, assert_refused):
    job = workflow.run_pull_request(fork=True)
    assert_refused(job, "pull request 7 comes from a fork")
    assert "request files" in job.summary


def test_fork_change_to_unwatched_file_is_skipped_without_its_code(repository, workflow, run_options):
    repository.commit({PROMPT_PATH: corpus.V1, "README.md": "Hello"})
    assert workflow.run_pull_request(fork=True).outputs["verdict"] == "skipped"
    assert workflow.installed_commits == [repository.git("rev-parse", "main")]
    assert run_options == []


@pytest.mark.parametrize("head_repository", ["fork/app", None], ids=["fork", "deleted fork"])
def test_manual_run_for_fork_is_refused(workflow, github, assert_refused, head_repository):
    github.head_repositories[7] = head_repository
    workflow.create_test_merge()
    assert_refused(workflow.run_dispatch({"pull-request": "7"}), "pull request 7 comes from a fork")
    assert "request files" in github.comments[0]["body"]


@pytest.mark.parametrize(
    ("input_name", "ref"), [("head-ref", FORK_REF), ("head-ref", "pull/8/head"), ("head-ref", None), ("base-ref", None)]
)
def test_manual_run_for_commit_on_no_branch_is_refused(workflow, assert_refused, fork_sha, input_name, ref):
    assert_refused(workflow.run_dispatch({input_name: ref or fork_sha}), f"{fork_sha} is on no branch")


def test_queue_branch_does_not_make_fork_commit_trusted(repository, workflow, assert_refused, fork_sha):
    create_queue_entry(repository, 8, repository.git("rev-parse", "main"), fork_sha)
    assert_refused(workflow.run_dispatch({"head-ref": fork_sha}), "is on no branch")


def test_manual_run_on_deleted_branch_fails_before_checkout(workflow, fork_sha):
    process = workflow.run_dispatch({}, checkout=fork_sha)
    assert process.returncode == 3
    assert workflow.installed_commits == []


def test_queue_entry_for_fork_is_refused(workflow, github, assert_refused):
    github.head_repositories[7] = "fork/app"
    assert_refused(workflow.run_merge_group(), "pull request 7 is in this merge queue entry")


@pytest.fixture
def second_entry(repository, fork_sha, head_sha):
    """Pull request 7's queue entry, behind that of pull request 8."""
    first_entry = create_queue_entry(repository, 8, repository.git("rev-parse", "main"), fork_sha)
    return create_queue_entry(repository, 7, first_entry["head_sha"], head_sha)


def test_queue_entry_behind_fork_is_refused(workflow, github, assert_refused, second_entry):
    github.head_repositories[8] = "fork/app"
    job = workflow.run("merge_group", {"merge_group": second_entry}, second_entry["head_ref"])
    assert_refused(job, "pull request 8 is in this merge queue entry")


def test_queue_entry_behind_removed_entry_is_refused(repository, workflow, assert_refused, second_entry):
    repository.git("branch", "-D", f"gh-readonly-queue/main/pr-8-{repository.git('rev-parse', 'main')}")
    assert_refused(workflow.run("merge_group", {"merge_group": second_entry}, second_entry["head_ref"]), "no branch")


def test_queue_entry_behind_own_branch_runs(workflow, second_entry):
    job = workflow.run("merge_group", {"merge_group": second_entry}, second_entry["head_ref"])
    assert job.outputs["verdict"] == "pass"
    assert workflow.installed_commits == [second_entry["head_sha"]]


def test_pull_request_target_fails_before_checkout(workflow):
    process = workflow.run("pull_request_target", {}, "main")
    assert process.returncode == 2
    assert "request files" in process.stdout
    assert workflow.installed_commits == []


def test_unreadable_pull_request_fails_before_checkout(workflow, github):
    github.inject_fault = lambda request: FORBIDDEN
    assert workflow.run_dispatch({"pull-request": "7"}).returncode == 3
    assert workflow.installed_commits == []


def test_dependabot_pull_request_is_refused(workflow, assert_refused):
    workflow.environment = {"GITHUB_ACTOR": "dependabot[bot]"}
    assert_refused(workflow.run_pull_request(), "gh workflow run gate.yml -f pull-request=7")


def test_push_to_dependabot_branch_is_refused(workflow, assert_refused):
    workflow.environment = {"GITHUB_REF_NAME": "dependabot/pip/openai-3"}
    assert_refused(workflow.run("push", {}, "change"), "Dependabot")


def test_manual_run_installs_test_merge_of_own_branch(workflow, run_options):
    test_merge_sha = workflow.create_test_merge()
    assert workflow.run_dispatch({"pull-request": "7"}).outputs["verdict"] == "pass"
    assert workflow.installed_commits == [test_merge_sha]
    assert [options.may_run_application for options in run_options] == [True]


def test_manual_run_installs_head_ref(workflow, head_sha):
    assert workflow.run_dispatch({"head-ref": "change", "base-ref": "main"}).outputs["verdict"] == "pass"
    assert workflow.installed_commits == [head_sha]


def test_head_that_was_not_installed_is_refused(workflow, assert_refused, head_sha):
    workflow.skipped_step_ids = ["commit"]
    assert_refused(workflow.run_dispatch({"head-ref": "change"}), f"head is commit {head_sha[:7]}, but the job")


def test_gate_refuses_fork_that_edited_workflow_checked_out(workflow, run_options):
    workflow.skipped_step_ids = ["commit"]
    assert workflow.run_pull_request(fork=True).exit_code == 3
    assert run_options == []


def test_baseline_refuses_checkout_on_no_branch(repository, workflow, run_options, fork_sha):
    job = workflow.run("schedule", {}, FORK_REF, sha=repository.git("rev-parse", "main"))
    assert "is on no branch" in job.text
    assert run_options == []


@pytest.mark.parametrize("event", ["push", "schedule"])
def test_baseline_may_run_application(workflow, run_options, event):
    workflow.run(event, {}, "main")
    assert [options.may_run_application for options in run_options] == [True]


def test_container_action_never_may_run_application(runner, run_options):
    runner.run_pull_request()
    runner.run("push", {}, "main")
    assert [options.may_run_application for options in run_options] == [False, False]


def test_application_environment_omits_runner_variables(workflow, run_options):
    hidden_variables = {"GITHUB_ENV": "a", "GITHUB_PATH": "b", "ACTIONS_RUNTIME_TOKEN": "c", "COPY": DEFAULT_TOKEN}
    workflow.environment = hidden_variables | {"DATABASE_URL": "sqlite://"}
    workflow.run_pull_request()
    names = run_options[0].environment.keys()
    assert names >= {"DATABASE_URL", "OPENAI_API_KEY", "PATH"}
    assert names.isdisjoint([*hidden_variables, "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"])
    assert [name for name in names if name.startswith("INPUT_")] == []
