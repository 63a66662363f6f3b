"""`surveygate.check` and `Result`, with real git and the fake provider on loopback."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import surveygate
from surveygate.errors import InputError, NoVerdict, RunAbortedError
from tests.harness import corpus
from tests.harness.provider import create_error_response
from tests.harness.repository import CONFIG, PROMPT_PATH, ROOT
from tests.test_docs import list_examples


@pytest.fixture
def repository(repository, monkeypatch):
    """A repository with a drifting edit, as the working directory and environment of this process."""
    for name, value in repository.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SURVEYGATE_CACHE_DIR", str(repository.directory / "cache"))
    monkeypatch.chdir(repository.path)
    repository.write({PROMPT_PATH: corpus.V2})
    return repository


@pytest.fixture(scope="module")
def failed_result():
    return surveygate.compare(corpus.load_records("v1")[:60], corpus.load_records("v2")[:60])


def capture_process_state():
    return Path.cwd(), dict(os.environ), [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_documented_test_fails_with_report(repository, model):
    example, _ = list_examples("python", [ROOT / "docs/python.md"])
    exec(example, namespace := {})
    with pytest.raises(AssertionError, match=r"(?si)open-ended questions.*\[\[expect\]\]"):
        namespace["test_surveys_did_not_drift"]()


def test_check_in_running_loop_restores_loop_and_process_state(repository, provider):
    async def run_check():
        task, state = asyncio.current_task(), capture_process_state()
        assert surveygate.check(explain=False).verdict == "fail"
        await asyncio.sleep(0)
        assert asyncio.current_task() is task
        assert capture_process_state() == state

    asyncio.run(run_check())
    assert provider.answered_bodies


def test_check_keeps_current_event_loop(repository):
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        with pytest.raises(NoVerdict):
            surveygate.check(command="true", deadline=1e-6)
        assert asyncio.get_event_loop() is loop


def test_check_passes_on_worker_thread_outside_repository(repository, model, monkeypatch):
    repository.write({PROMPT_PATH: corpus.HARMLESS})
    monkeypatch.chdir(repository.directory)
    with ThreadPoolExecutor() as executor:
        result = executor.submit(surveygate.check, repository.path / "surveygate.toml").result()
    assert (result.verdict, result.passed) == ("pass", True)


def test_judge_runs_in_running_loop(repository, provider):
    repository.write({"judge.toml": CONFIG + '[judge]\nmodel = "openai/gpt-6-luna"\n'})

    async def inspect_and_compare():
        surveygate.inspect(corpus.load_records("v1")[:2], "judge.toml")
        return surveygate.compare(corpus.load_records("v1")[:40], corpus.load_records("v2")[:40], "judge.toml")

    assert asyncio.run(inspect_and_compare()).verdict == "fail"
    assert len(provider.judge_inputs) >= 80


def test_interrupt_in_running_loop_stops_requests(repository, provider):
    def interrupt_main_thread(request):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return create_error_response(503, "Unavailable.")

    async def run_check():
        with pytest.raises(RunAbortedError, match="Interrupted"):
            surveygate.check(concurrency=1)

    provider.inject_fault = interrupt_main_thread
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits SIG_IGN
    with asyncio.Runner() as runner:
        runner.get_loop().run_until_complete(run_check())  # as in a notebook, with the default SIGINT handler
    assert len(provider.requests) == 1


def test_unchanged_repository_is_skipped_without_calls(repository, provider):
    result = surveygate.check(head="main")
    assert (result.verdict, result.passed, provider.requests) == ("skipped", True, [])
    assert repr(result).startswith("<Result skipped: ")


def test_missing_key_raises_no_verdict(repository, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(NoVerdict, match="OPENAI_API_KEY"):
        surveygate.check()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": "missing-ref"}, "missing-ref"),
        ({"config": "missing.toml"}, "missing.toml"),
        ({"concurrency": 0}, "concurrency"),
        ({"deadline": 0}, "deadline"),
        ({"command": "true", "batch": True}, "batch"),
    ],
)
def test_invalid_option_raises_input_error(repository, options, message):
    with pytest.raises(InputError, match=message):
        surveygate.check(**options)


def test_failed_result_is_false(failed_result):
    assert (failed_result.passed, bool(failed_result)) == (False, False)


def test_failed_assertion_shows_reason(failed_result):
    with pytest.raises(AssertionError, match=r"(?i)open-ended questions fell"):
        assert failed_result.passed


def test_result_renders_markdown_and_html(failed_result):
    assert "[[expect]]" in failed_result._repr_markdown_()
    assert failed_result.to_html().lstrip().startswith("<!doctype html>")
