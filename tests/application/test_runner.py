"""The lifetime of the application's processes, and the proxy's handling of their connections."""

import asyncio
import signal
import time
from contextlib import suppress

import psutil
import pytest

from surveygate.application.capture_runner import CaptureRun
from surveygate.errors import InputError
from tests.application.conftest import REQUEST_FILE, SEND_PROMPT

# -m puts the child in its own process group.
HANGING_COMMAND = ["bash", "-c", "set -m; sleep 60 & echo waiting; echo $$ $! >> pids; wait"]
HANGING_PROCESS_COUNT = 4  # a shell and its child for each of two prompts


def read_process_ids(directory):
    return list(map(int, (directory / "pids").read_text().split())) if (directory / "pids").exists() else []


def wait_until_terminated(process_ids):
    """SIGKILL is asynchronous, so poll. An orphan stays a zombie until init reaps it."""
    deadline = time.monotonic() + 30
    for process_id in process_ids:
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"process {process_id} is still running"
                time.sleep(0.01)


def test_application_with_exclusive_lock_is_rerun_alone(application):
    code = """
import fcntl
try:
    fcntl.flock(lock_file := open("lock", "w"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    open("conflict", "w")
    raise
while not os.path.exists("conflict"):
    time.sleep(0.01)
"""
    application.capture_script(code + SEND_PROMPT)
    assert application.read_user_message() == "<<prompt>>"


def test_no_code_runs_after_request(application):
    application.capture_script(f"try: {SEND_PROMPT}\nfinally: open('after', 'w')")
    assert not (application.directory / "after").exists()


def test_compressed_chunked_body_is_captured_after_rejected_request(application):
    application.capture_script("""
import gzip
try:
    send_request({"event": "start"}, "http://telemetry.test/messages")
except urllib.error.HTTPError:
    data = gzip.compress(json.dumps(create_body(prompt)).encode())
    send_request(iter([data[:9], data[9:]]), headers={"Content-Encoding": "gzip"})
""")
    assert application.read_user_message() == "<<prompt>>"


def test_request_file_is_independent_of_base_url_variable(application, openrouter_url):
    code = "send_request(create_body(prompt), os.environ['OPENAI_BASE_URL'] + '/chat/completions')"
    application.capture_script(code, OPENAI_BASE_URL=openrouter_url)
    assert application.capture_script(code, write=False, OPENAI_BASE_URL=None) == ""


def test_error_names_missing_program(application):
    with pytest.raises(InputError, match=r"Cannot run python app\.py"):
        application.capture_command(["python app.py"])


def test_timeout_kills_descendants_and_reports_output(application, monkeypatch):
    wait_until_finished = CaptureRun.wait_until_finished

    async def time_out_after_start(run, timeout_seconds):
        while len(read_process_ids(application.directory)) < HANGING_PROCESS_COUNT:
            await asyncio.sleep(0.01)
        await wait_until_finished(run, 0)

    monkeypatch.setattr(CaptureRun, "wait_until_finished", time_out_after_start)
    with pytest.raises(InputError, match=r"\| waiting"):
        application.capture_command(HANGING_COMMAND)
    wait_until_terminated(read_process_ids(application.directory))


def test_timeout_flag_limits_run(repository):
    run = repository.run("capture", REQUEST_FILE, "--timeout", 0.1, "--", "sleep", 60)
    assert run.exit_code == 2
    assert "killed after 0.1 s" in run.text


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_kills_descendants(repository, signal_number):
    process = repository.start("capture", REQUEST_FILE, "--", *HANGING_COMMAND)
    while process.poll() is None and len(read_process_ids(repository.path)) < HANGING_PROCESS_COUNT:
        time.sleep(0.02)
    process.send_signal(signal_number)
    _, stderr = process.communicate()
    assert process.returncode == 3
    assert "| waiting" not in stderr
    wait_until_terminated(read_process_ids(repository.path))
