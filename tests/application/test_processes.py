"""The result of `ApplicationRunner.run_process`, and the lifetime of the processes that it starts."""

import asyncio
import signal
import subprocess
import sys

import psutil
import pytest

from surveygate.application.crash import extract_exception
from tests.application.process_support import CURL, RecordingHandler, create_command, create_runner, run_command
from tests.application.test_runner import read_process_ids, wait_until_terminated
from tests.harness.repository import ROOT

DAEMON = "(setsid sh -c 'echo $$ >> pids; exec {} sleep 60' &); until [ -s pids ]; do sleep 0.01; done"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")


async def wait_for_daemon(directory):
    async with asyncio.timeout(30):
        while not read_process_ids(directory):
            await asyncio.sleep(0.01)


def assert_daemon_terminated(directory):
    process_ids = read_process_ids(directory)
    assert process_ids
    wait_until_terminated(process_ids)


async def test_process_receives_prompt_directory_and_environment(tmp_path):
    result = await create_runner(tmp_path, A="runner", B="runner").run_process(
        'read -r line; echo "$line $PWD $A $B"; echo log >&2',
        "café",
        RecordingHandler(),
        directory=tmp_path,
        environment={"A": "process"},
        timeout_seconds=60,
    )
    assert (result.exit_status, result.stdout, result.error_excerpt) == (0, f"café {tmp_path} process \n", "")


@pytest.mark.parametrize("wrapper", ["", "env -i"])
@pytest.mark.parametrize("exit_status", [0, 3])
async def test_exit_kills_daemon_that_holds_output_open(tmp_path, wrapper, exit_status):
    result = await run_command(tmp_path, f"{DAEMON.format(wrapper)}; sleep 0.02; exit {exit_status}")
    assert (result.exit_status, result.timed_out) == (exit_status, False)
    assert_daemon_terminated(tmp_path)


async def test_timeout_kills_process(tmp_path):
    result = await run_command(tmp_path, "sleep 60", timeout_seconds=0)
    assert (result.exit_status, result.timed_out) == (-signal.SIGKILL, True)


async def test_cancellation_kills_only_its_own_processes(tmp_path):
    runner, tasks = create_runner(tmp_path), []
    for directory in (tmp_path / "first", tmp_path / "second"):
        directory.mkdir()
        command = f"{DAEMON.format('')}; sleep 60"
        run = runner.run_process(command, "", RecordingHandler(), directory=directory, timeout_seconds=60)
        tasks.append(asyncio.create_task(run))
        await wait_for_daemon(directory)
    for task, name in zip(tasks, ("first", "second"), strict=True):
        assert psutil.Process(*read_process_ids(tmp_path / name)).status() in ("sleeping", "running", "disk-sleep")
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert_daemon_terminated(tmp_path / name)


@pytest.mark.parametrize("iteration_count", range(1, 9))
async def test_cancellation_during_start_leaves_no_process(tmp_path, iteration_count):
    task = asyncio.create_task(run_command(tmp_path, "sleep 60; true", TEST_ID=str(tmp_path)))
    for _ in range(iteration_count):
        await asyncio.sleep(0)
    task.cancel()
    assert (await asyncio.wait([task], timeout=10))[0] == {task}
    processes = psutil.process_iter(["environ"])
    wait_until_terminated([p.pid for p in processes if (p.info["environ"] or {}).get("TEST_ID") == str(tmp_path)])


async def test_handler_exception_kills_process_before_its_error_handler(tmp_path):
    class FailingHandler(RecordingHandler):
        async def handle_request(self, request):
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        await run_command(tmp_path, f"{DAEMON.format('')}; {CURL} http://llm.invalid; touch after", FailingHandler())
    assert_daemon_terminated(tmp_path)
    assert not (tmp_path / "after").exists()


async def test_exception_from_cancelled_handler_is_raised(tmp_path):
    class FailingHandler(RecordingHandler):
        async def handle_request(self, request):
            (tmp_path / "received").touch()
            try:
                await asyncio.Future()
            finally:
                raise OSError("disk full")

    command = f"{CURL} http://llm.invalid & until [ -e received ]; do sleep 0.01; done"
    with pytest.raises(OSError, match="disk full"):
        await run_command(tmp_path, command, FailingHandler())


async def test_death_of_host_process_kills_daemon(tmp_path):
    """A program that calls the Python API has no handler for SIGTERM, so it runs no clean-up."""
    code = """
import asyncio, os, pathlib, sys, types
from surveygate.application.runner import ApplicationRunner
runner = ApplicationRunner(os.environ, pathlib.Path(sys.argv[1]))
handler = types.SimpleNamespace(intercepted_hosts=None)
asyncio.run(runner.run_process(sys.argv[2], "", handler, directory=sys.argv[1], timeout_seconds=60))
"""
    with subprocess.Popen([sys.executable, "-c", code, tmp_path, f"{DAEMON.format('')}; sleep 60"], cwd=ROOT) as host:
        await wait_for_daemon(tmp_path)
        host.terminate()
    assert_daemon_terminated(tmp_path)


async def test_runner_works_in_worker_thread(tmp_path):
    result = await asyncio.to_thread(asyncio.run, run_command(tmp_path, "cat", prompt="text"))
    assert result.stdout == "text"


@pytest.mark.parametrize(
    ("runtime", "code", "expected"),
    [
        ("python", "try: {}['a']\nexcept KeyError: raise OSError('no URL\\nset it')", "OSError: no URL set it"),
        ("python", "raise ExceptionGroup('tasks', [OSError('no URL')])", "OSError: no URL"),
        ("python", "def f(:", "SyntaxError: "),
        ("node", "throw Object.assign(new Error('no URL'), { code: 7 })", "Error: no URL"),
        ("node", "Promise.reject(new TypeError('no URL'))", "TypeError: no URL"),
        ("node", "throw 'no URL'", "no URL"),
        ("node", "require('absent')", "Error: Cannot find module 'absent'"),
        ("php", "<?php function f() { throw new Exception('no URL'); } f();", "Fatal error:"),
        ("sh", "echo no URL >&2; echo survey; exit 1", "no URL"),
    ],
)
async def test_excerpt_starts_with_exception(tmp_path, runtime, code, expected):
    result = await run_command(tmp_path, create_command(tmp_path, runtime, code))
    assert result.error_excerpt.startswith(expected)
    assert "Node.js" not in result.error_excerpt


def test_php_error_is_found_in_standard_output():
    stdout = "\nFatal error: Uncaught Exception: no URL in a.php:1\nStack trace:\n#0 {main}\n"
    assert extract_exception("notice\n", stdout) == "Fatal error: Uncaught Exception: no URL in a.php:1"


async def test_excerpt_redacts_keys_of_environment_and_requests(tmp_path):
    command = f"{CURL} -H 'x-api-key: hardcoded123' http://llm.invalid; echo $APP_SECRET hardcoded123 >&2; false"
    assert (await run_command(tmp_path, command, APP_SECRET="abcdefgh12345678")).error_excerpt == "*** ***"
