"""Run the application until it sends its first generation request, which is recorded and never answered."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from surveygate.application.http import HttpRequest, HttpResponse
from surveygate.application.keys import read_dotenv_variables, substitute_dummy_keys
from surveygate.application.recognition import UnrecognizedRequestError, UnsupportedServiceError, recognize_request
from surveygate.application.runner import ApplicationProcess, ApplicationRunner
from surveygate.errors import InputError
from surveygate.llm.request import Request
from surveygate.support.concurrency import open_task_group, run_coroutine
from surveygate.support.event_loop import suspend_event_loop
from surveygate.support.text import truncate_text

# Each group is tried in turn, for an application that does not start unless its endpoint is set.
_PLACEHOLDER_ENDPOINTS = (
    {"AZURE_OPENAI_ENDPOINT": "https://surveygate.invalid", "AZURE_RESOURCE_NAME": "surveygate.invalid"},
    {"OPENAI_BASE_URL": "https://surveygate.invalid/v1", "ANTHROPIC_BASE_URL": "https://surveygate.invalid"},
    {"ANTHROPIC_FOUNDRY_RESOURCE": "surveygate.invalid"},
)
_BASE_URL_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
_MAX_EXCERPT_LINES, _MAX_EXCERPT_WIDTH = 20, 400
_REJECTION = HttpResponse(
    400, {"content-type": "application/json"}, b'{"error": {"message": "surveygate capture answers no request."}}'
)


class CaptureRun:
    """The `ProxyHandler` of one process. It records a generation request, rejects all others, and forwards nothing."""

    intercepted_hosts = None
    process: ApplicationProcess

    def __init__(self, configured_hosts: set[str]) -> None:
        self._configured_hosts = configured_hosts
        self._request_received: asyncio.Future[None] = asyncio.Future()
        self.request: Request | None = None
        self.rejections: list[str] = []  # the method, host, path and reason of each rejected request
        self.timed_out = False

    async def handle_request(self, request: HttpRequest) -> HttpResponse:
        try:
            generation_request = recognize_request(request, self._configured_hosts)
        except UnsupportedServiceError as error:
            raise InputError(
                f"The command calls {error}, whose requests surveygate cannot replay. Gate it with "
                "`surveygate check --command`, or have the driver call the model's own API."
            ) from None
        except UnrecognizedRequestError as error:
            self.rejections.append(f"{request.method} {request.host} {error}")
            return _REJECTION
        if not self.request:
            self.request = generation_request
            self._request_received.set_result(None)
        return await asyncio.Future()  # any response would run the application's next step, or its error handlers

    async def wait_until_finished(self, timeout_seconds: float) -> None:
        """After exit status 0 the run continues while its output is open, because a child may still send a request."""
        tree, clock = self.process.tree, asyncio.get_running_loop().time
        deadline = clock() + timeout_seconds
        for event in (tree.exit_status, tree.log_closed):
            self.timed_out = not await self.process.wait_for_first(
                event, self._request_received, timeout_seconds=deadline - clock()
            )
            if not tree.exit_status.done() or tree.exit_status.result():
                break


class CaptureRunner:
    """Runs `command` with dummy keys, and builds errors that quote its redacted output."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], timeout_seconds: float, temporary_directory: Path
    ) -> None:
        self._runner = ApplicationRunner(environment, temporary_directory)
        self.key_detector = self._runner.key_detector
        self._configured_hosts = _find_configured_hosts([*environment.items(), *read_dotenv_variables(Path.cwd())])
        self._command, self._timeout_seconds = command, timeout_seconds
        self._environment = substitute_dummy_keys(environment)

    def run_prompts(self, *prompts: str, endpoints: Mapping[str, str] | None = None) -> list[CaptureRun]:
        """Run one process for each prompt, concurrently. All their descendants are killed before this returns."""
        environment = {**self._environment, **(endpoints or {})}

        async def run_concurrently() -> list[CaptureRun]:
            async with open_task_group() as task_group:
                tasks = [task_group.create_task(self._run_prompt(prompt, environment)) for prompt in prompts]
                return [await task for task in tasks]

        with suspend_event_loop(), asyncio.Runner() as loop_runner:
            return run_coroutine(loop_runner, run_concurrently())

    async def _run_prompt(self, prompt: str, environment: Mapping[str, str]) -> CaptureRun:
        run = CaptureRun(self._configured_hosts)
        async with self._runner.start_process(self._command, prompt, run, environment=environment) as run.process:
            await run.wait_until_finished(self._timeout_seconds)
        return run

    def run_with_endpoint_fallback(self, *prompts: str) -> list[CaptureRun]:
        """Run `prompts`. If every process exits without a request, retry with placeholders for unset endpoints.

        A CI job with no secrets has no endpoint variables. Placeholders that lead to a request stay set for later runs.
        """
        runs = self.run_prompts(*prompts)
        for placeholders in _PLACEHOLDER_ENDPOINTS:
            endpoints = {name: value for name, value in placeholders.items() if not self._environment.get(name)}
            if endpoints and not any(run.request or run.timed_out for run in runs):
                retried_runs = self.run_prompts(*prompts, endpoints=endpoints)
                if any(run.request for run in retried_runs):
                    self._environment |= endpoints
                    return retried_runs
        return runs

    def create_no_request_error(self, run: CaptureRun, hint: str) -> InputError:
        outcome = f"exited with status {run.process.tree.exit_status.result()}"
        if run.timed_out:
            outcome = f"was killed after {self._timeout_seconds:g} s (see --timeout)"
        hint = run.process.certificate_hint or hint
        rejections = "\n".join(dict.fromkeys(run.rejections))
        excerpt = self._format_excerpt("Rejected, because they are not generation requests", rejections)
        return self.create_error(run, f"No generation request arrived, and the command {outcome}. {hint}{excerpt}")

    def create_error(self, run: CaptureRun, message: str, details: str = "") -> InputError:
        """Return an error with `message`, the first lines of `details` and the last lines of the output of `run`."""
        location = self._format_excerpt("Where", details, slice(_MAX_EXCERPT_LINES))
        log = run.process.tree.log
        output = self._format_excerpt("The command's last output", log) or "\nThe command printed nothing."
        return InputError(
            f"{self.key_detector.redact_text(message)}{location}{output}\n"
            "If one request cannot represent your generator, gate it with `surveygate check --command`."
        )

    def _format_excerpt(self, title: str, text: str, line_range: slice = slice(-_MAX_EXCERPT_LINES, None)) -> str:
        lines = self.key_detector.redact_text(text).rstrip().splitlines()[line_range]
        excerpt = "".join(f"\n  | {truncate_text(line, _MAX_EXCERPT_WIDTH)}" for line in lines)
        return excerpt and f"\n{title}:{excerpt}"


def _find_configured_hosts(variables: Iterable[tuple[str, str]]) -> set[str]:
    hosts = set()
    for name, value in variables:
        with suppress(ValueError):
            if name in _BASE_URL_VARIABLES and (host := urlsplit(value).hostname):
                hosts.add(host)
    return hosts
