"""Run the application once for each user prompt, with its model calls metered."""

import asyncio
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import psutil

from surveygate.application.checkout import Checkout, open_checkout
from surveygate.application.metering import ModelCallMeter
from surveygate.application.routing import Router, prepare_environment
from surveygate.application.runner import ApplicationRunner, ProcessResult
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import NoVerdict
from surveygate.llm.options import RunOptions
from surveygate.llm.request import RequestGroup, Response, Transport
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.project import Project
from surveygate.support.files import MIB
from surveygate.support.progress import Outcome, Progress
from surveygate.support.text import redact_secrets, truncate_list
from surveygate.surveys.sample import BASE_SIDE, CRASHED_FINISH_REASON, GenerationFailure

_MIN_PROCESS_COUNT, _MAX_PROCESS_COUNT = 4, 64
_BYTES_PER_PROCESS = 256 * MIB
_MAX_ATTEMPTS = 3
_TIMEOUT_SECONDS = 600
_OMITTED_MESSAGE = "its message may quote a private prompt, so only gate.quote = true shows it"
_GATEWAY_HINT = (
    " (It had dummy API keys. If it calls a model through a gateway, set that key's base URL variable, such as "
    "OPENAI_BASE_URL.)"
)
_MAX_ROW_CHARACTERS = 100_000  # Linux limits one environment variable to 128 KiB
_MAX_LISTED_HOSTS = 5
_IMPORT_ERROR = re.compile(r'ModuleNotFoundError|ImportError|Cannot find (module|package)|Class "[^"]+" not found')


@dataclass(frozen=True)
class CommandOutput:
    response: Response  # what the command printed
    calls: tuple[Response, ...]


class CommandRunner:
    """An output is reused within a run but never stored, because it may depend on more than the model calls."""

    def __init__(
        self,
        runner: ApplicationRunner,
        checkouts: Mapping[str, Checkout],
        options: RunOptions,
        include_messages: bool,
        progress: Progress,
    ) -> None:
        """`checkouts` are keyed by the label of their tree."""
        self._runner, self._checkouts, self._environment = runner, checkouts, options.environment
        self._environments = {label: self._prepare_side(checkout) for label, checkout in checkouts.items()}
        self._include_messages, self._progress = include_messages, progress
        self._deadline = monotonic() + 60 * options.deadline_minutes
        affordable_count = psutil.virtual_memory().available // _BYTES_PER_PROCESS
        self._semaphore = asyncio.Semaphore(
            options.concurrency or min(max(affordable_count, _MIN_PROCESS_COUNT), _MAX_PROCESS_COUNT)
        )
        self._outputs: dict[object, CommandOutput] = {}
        self.max_call_count = 0  # of one survey
        self._unmetered_names: set[str] = set()
        self._crashes = defaultdict[str, Counter[str]](Counter)  # messages, by side

    @property
    def notes(self) -> Iterator[str]:
        for side, messages in sorted(self._crashes.items()):
            yield (
                f"Runs of {side} that crashed after their model calls count as invalid replies: {messages.total()}. "
                f"Most often, {messages.most_common(1)[0][0]}"
            )
        if names := sorted(self._unmetered_names):
            listing = (
                ", ".join(truncate_list(names, _MAX_LISTED_HOSTS))
                if self._include_messages
                else f"{len(names)} addresses"
            )
            yield f"Not metered, cached or budgeted: the application's traffic to {listing}."
        if self._outputs and not self.max_call_count:
            yield "No model call of the application was seen, so its cost is unknown and max_cost did not bound it."

    async def run_command(
        self,
        template: ApplicationTemplate,
        prompt: UserPrompt,
        replicate_index: int,
        transport: Transport,
        group: RequestGroup,
        is_stale: Callable[[Response], bool],
    ) -> CommandOutput | GenerationFailure:
        """Return the output for `prompt`. The command runs again if one of its earlier calls `is_stale`."""
        key = template.commit, prompt.text, prompt.occurrence_index, replicate_index, group.cache_policy
        if (output := self._outputs.get(key)) and not any(map(is_stale, output.calls)):
            return output
        checkout = self._checkouts[template.commit]
        environment, router = self._environments[template.commit]
        self._progress.record_start("application runs")
        outcome: Outcome = "cancelled"
        try:
            async with asyncio.timeout(self._deadline - monotonic()), self._semaphore:
                # A command may fail on a port or a lock that another process holds. Its calls are cached by then.
                for _ in range(_MAX_ATTEMPTS):
                    meter = ModelCallMeter(transport, group, prompt, replicate_index, router)
                    result = await self._run_process(template.command, checkout, environment, prompt, meter)
                    if not result.exit_status or result.timed_out or meter.failure:
                        break
            outcome = "failed" if result.exit_status or result.timed_out else "completed"
        except TimeoutError:
            raise NoVerdict("Generation passed its deadline. Raise --deadline or --concurrency.") from None
        finally:
            self._progress.record_outcome("application runs", outcome)
        self._unmetered_names |= {*result.passthrough_hosts, *meter.unmetered_endpoints}
        if isinstance(response := self._create_response(result, meter, group.name, checkout), GenerationFailure):
            return response
        self.max_call_count = max(self.max_call_count, len(meter.responses))
        self._outputs[key] = CommandOutput(response, tuple(meter.responses))
        return self._outputs[key]

    def _prepare_side(self, checkout: Checkout) -> tuple[dict[str, str], Router]:
        """Return the environment of the processes in `checkout`, and the router of their requests."""
        directory = checkout.working_tree / checkout.config_directory  # its .env files serve both sides
        environment = checkout.build_environment(prepare_environment(self._environment, directory))
        return environment, Router(self._environment, directory)

    async def _run_process(
        self, command: str, checkout: Checkout, environment: dict[str, str], prompt: UserPrompt, meter: ModelCallMeter
    ) -> ProcessResult:
        row = json.dumps({**prompt.columns, "prompt": prompt.text})
        return await self._runner.run_process(
            checkout.redirect_paths(command),
            prompt.text,
            meter,
            directory=checkout.root / checkout.config_directory,
            environment=environment | {"SURVEYGATE_ROW": row if len(row) < _MAX_ROW_CHARACTERS else "{}"},
            timeout_seconds=_TIMEOUT_SECONDS,
        )

    def _create_response(
        self, result: ProcessResult, meter: ModelCallMeter, side: str, checkout: Checkout
    ) -> Response | GenerationFailure:
        """A crash after the model has answered is an invalid reply, since users would get no survey either."""
        if result.timed_out:
            return GenerationFailure(f"the command timed out after {_TIMEOUT_SECONDS} s", side)
        if not result.exit_status and not meter.has_unrecovered_failure:  # else it printed a fallback
            return Response(redact_secrets(result.stdout, self._environment))
        if meter.model_error:
            raise meter.model_error
        if meter.failure:
            return GenerationFailure(meter.failure.reason, side, is_rejected=meter.failure.is_rejected)
        excerpt = result.error_excerpt if self._include_messages else _OMITTED_MESSAGE
        message = f"the command exited {result.exit_status}: {excerpt}"
        if not meter.responses and result.passthrough_hosts:
            message += _GATEWAY_HINT
        # A missing file or dependency must not look like a broken old side, which the change would repair.
        is_incomplete = checkout.omitted_paths or (side == BASE_SIDE and _IMPORT_ERROR.search(result.error_excerpt))
        if not meter.responses or is_incomplete:
            message += checkout.describe_omitted_paths()
            return GenerationFailure(message, side, is_rejected=True, has_crashed=True)
        self._crashes[side][message] += 1
        return Response(message, CRASHED_FINISH_REASON)


@contextmanager
def open_command_runner(
    project: Project,
    templates: Sequence[ApplicationTemplate],
    options: RunOptions,
    include_messages: bool,
    progress: Progress,
) -> Iterator[CommandRunner]:
    with ExitStack() as stack:
        sides = {template.commit: template.side for template in templates}
        checkouts = {label: stack.enter_context(open_checkout(project, side)) for label, side in sides.items()}
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="surveygate-")))
        yield CommandRunner(
            ApplicationRunner(options.environment, directory), checkouts, options, include_messages, progress
        )
