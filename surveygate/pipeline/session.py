"""What one run generates with: its user prompts, policy, LLM client, judge and event loop."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, override

from surveygate.config.settings import Expectation, Policy, Rules
from surveygate.datasets.selection import create_privacy_filter, select_prompts, shuffle_prompts
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import InputError, RunAbortedError
from surveygate.llm.cache import CACHE_FILE_NAME, ReplyCache
from surveygate.llm.client import LlmClient
from surveygate.llm.options import RunOptions, get_cache_directory
from surveygate.llm.request import CachePolicy, RequestGroup, Response, Transport
from surveygate.metrics.slice_discovery import find_slice_members, index_slices, select_filling_indices
from surveygate.metrics.slices import Slice
from surveygate.pipeline.application_profile import ApplicationProfile
from surveygate.pipeline.comparison_cache import ComparisonCache
from surveygate.pipeline.generators import ApplicationSampleGenerator, TemplateSampleGenerator
from surveygate.pipeline.judge import JudgeVerifyingTransport, LlmJudge
from surveygate.pipeline.replay_log import ReplayLog, remove_outcome_columns
from surveygate.pipeline.result_builder import ResultBuilder
from surveygate.pipeline.sample_tasks import GenerateAtIndex, GenerationContext, bind_prompts, open_sample_tasks
from surveygate.pipeline.user_prompts import locate_prompt_files
from surveygate.repository.trees import Tree
from surveygate.results import RunResult
from surveygate.sources.application import APPLICATION_SOURCE, ApplicationTemplate, create_application_template
from surveygate.sources.changes import validate_sources
from surveygate.sources.project import Project
from surveygate.sources.request_template import RequestTemplate, iter_texts
from surveygate.sources.side import Side
from surveygate.sources.source import Source
from surveygate.stats.adaptive import AdaptiveTest
from surveygate.stats.plan import AnalysisPlan
from surveygate.support.concurrency import run_coroutine
from surveygate.support.progress import Progress
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.sample import HEAD_SIDE, GenerationResult, Sample, SampleGenerator
lazy from surveygate.application.command import CommandRunner, open_command_runner

type _CommandRunner = CommandRunner  # a dataclass would resolve the lazy import

_MIN_PROMPT_CACHE_CHARACTERS = 2000  # about the shortest prefix that a provider's prompt cache stores


@dataclass(frozen=True)
class Session(GenerationContext):
    runner: asyncio.Runner
    client: LlmClient
    transport: Transport  # `client`, behind the judge's verification where the run pays for surveys
    policy: Policy
    options: RunOptions
    prompts: Sequence[UserPrompt] = ()
    notes: Sequence[str] = ()
    judge: LlmJudge | None = None
    command_runner: _CommandRunner | None = None
    application_profile: ApplicationProfile | None = None
    concurrency_group: str = ""  # differs between comparisons that run concurrently
    min_prefetch_factor: float = 1.0
    rules_side: Side | None = None  # base, in a check
    slices: Sequence[Slice] = ()  # of the whole prompt file
    reserve_prompts: Sequence[UserPrompt] = ()  # those after `prompts` that bring each slice to `TARGET_SLICE_SIZE`
    comparison_caches: defaultdict[object, ComparisonCache] = field(
        default_factory=lambda: defaultdict(ComparisonCache)
    )

    @property
    def cache_policy(self) -> CachePolicy:
        return "bypass" if self.options.fresh else "recent"

    def select_planned_prompts(self, plan: AnalysisPlan) -> list[UserPrompt]:
        """Return the prompts of a comparison that reaches the final analysis of `plan` with no suspect slice."""
        prompts = [*self.prompts, *self.reserve_prompts]
        sampler = AdaptiveTest(self.policy.rules, plan, members=index_slices(self.slices, prompts)).sampler
        sampler.extend_random_sample(plan.interim_sample_sizes[-1])
        return [prompts[index] for index in sampler.indices]

    def create_generator(
        self,
        template: RequestTemplate,
        side: str = HEAD_SIDE,
        parser: SurveyParser | None = None,
        cache_policy: CachePolicy | None = None,
    ) -> SampleGenerator:
        parser = parser or SurveyParser(template.mapping)
        shared_length = sum(len(text) for text in iter_texts(template.request.body) if isinstance(text, str))
        group = RequestGroup(
            side,
            template_id=template.fingerprint,
            cache_policy=cache_policy or self.cache_policy,
            has_long_shared_prefix=shared_length >= _MIN_PROMPT_CACHE_CHARACTERS,
            concurrency_group=self.concurrency_group,
        )
        if isinstance(template, ApplicationTemplate):
            assert self.command_runner
            return ApplicationSampleGenerator(
                self.transport, template, parser, group, self.command_runner, self._is_stale_response
            )
        return TemplateSampleGenerator(self.transport, template, parser, group)

    def list_cached_prompts(self, template: RequestTemplate) -> list[UserPrompt]:
        """Return the prompts for which `template` has a cached response of any age, or may have."""
        if isinstance(template, ApplicationTemplate):  # its requests are known only by running it
            return list(self.prompts)
        group = RequestGroup(cache_policy="any_age")
        return [
            p for p in self.prompts if self.client.get_cached_response(replace(template.build_request(p), group=group))
        ]

    async def generate_samples(
        self, generators: Sequence[SampleGenerator], prompts: Sequence[UserPrompt], is_judged: bool = False
    ) -> list[list[GenerationResult]]:
        """Return the results of each of `generators` for `prompts`."""
        return await self.run_tasks(
            [bind_prompts(generator, prompts) for generator in generators], len(prompts), is_judged
        )

    async def run_tasks(
        self, sides: Sequence[GenerateAtIndex], count: int, is_judged: bool
    ) -> list[list[GenerationResult]]:
        async with open_sample_tasks(sides, self, is_judged) as tasks:
            return await tasks.collect_results(range(count))

    @override
    async def judge_sample(self, sample: Sample) -> Sample:
        return await self.judge.judge_sample(sample, self.transport, self.concurrency_group) if self.judge else sample

    @override
    def confirm_samples(self, sides: Sequence[Sequence[Sample]]) -> None:
        groups = defaultdict[object, list[Response]](list)  # the variants of an attribution can differ in model
        for side_index, side in enumerate(sides):
            for response in (r for sample in side for r in (*sample.calls, sample.judge_response)):
                if isinstance(response, Response) and (request := response.request):
                    groups[side_index, request.group.name, request.model].append(response)
        self.client.record_cache_hits(response for group in groups.values() for response in group)
        self.client.invalidate_outdated_versions(list(groups.values()))
        if self.application_profile:
            self.application_profile.record_samples(
                [sample for sample in sides[-1] if sample.response and not sample.response.request]
            )
        if self.judge:
            self.judge.record_samples(sample for side in sides for sample in side)

    @override
    def is_stale(self, sample: Sample) -> bool:
        return any(
            isinstance(r, Response) and self._is_stale_response(r) for r in (*sample.calls, sample.judge_response)
        )

    def _is_stale_response(self, response: Response) -> bool:
        return response.is_cached and self.client.is_invalidated(response)

    @override
    def can_prefetch(self, pair_count: int) -> bool:
        survey_call_count = self.command_runner.max_call_count if self.command_runner else 1
        call_count = 2 * pair_count * (survey_call_count + bool(self.judge))
        # The budget cannot bound an application whose calls are not metered.
        return bool(survey_call_count) and not self.options.batch and self.client.can_prefetch(call_count)

    @override
    def has_queued_requests(self) -> bool:
        return self.client.has_queued_requests

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        try:
            return run_coroutine(self.runner, coroutine)
        finally:
            self.client.progress.clear_line()

    def collect_results(
        self, initial: RunResult, work: Callable[[ResultBuilder], Coroutine[Any, Any, None]]
    ) -> RunResult:
        """Return `initial` with what `work` adds to the builder, the usage so far, and the error that ended it."""
        builder = ResultBuilder(initial, self.policy)
        builder.notes += self.notes
        with builder.capture_error():
            self.run_coroutine(work(builder))
        return self.add_usage(builder.build_result())

    def drain_requests(self, result: RunResult, on_slow: Callable[[], None] = lambda: None) -> RunResult:
        """Wait briefly for prefetched requests that are still open, and return `result` with their usage."""
        with suppress(KeyboardInterrupt):  # the verdict is final already
            # The steps of an application differ in latency, so their median is no limit.
            should_wait, waits_for_all = not isinstance(result.error, RunAbortedError), bool(self.command_runner)
            self.run_coroutine(self.client.drain_requests(should_wait, on_slow, waits_for_all))
        return self.add_usage(result)

    def add_usage(self, result: RunResult) -> RunResult:
        """Return `result` with the usage so far, and the notes of the client and the judge."""
        notes = dict.fromkeys([*result.notes, *self.client.notices, *(self.judge.notes if self.judge else ())])
        notes |= dict.fromkeys(self.command_runner.notes if self.command_runner else ())
        return replace(result, notes=list(notes), usage=self.client.usage)


@contextmanager
def open_session(
    project: Project,
    sides: Sequence[Side],
    templates: Sequence[RequestTemplate],
    options: RunOptions,
    expectations: tuple[Expectation, ...] = (),
    uses_judge: bool = False,
    log: ReplayLog | None = None,
    is_dry_run: bool = False,
) -> Iterator[Session]:
    """Yield a session under the rules of `sides[0]`. Raises `InputError` for unusable prompts, before any call."""
    config, rules = sides[0].config, sides[0].config.rules
    files = log or locate_prompt_files(project, config, [side.tree for side in sides])
    is_private = options.is_public and not files.is_tracked
    policy = Policy(rules, expectations, not is_private if rules.quote == "auto" else rules.quote, project.config_path)
    # An error reaches logs and the JSON report, which quote no prompt even where the other reports do.
    include_error_messages = files.is_tracked if rules.quote == "auto" else rules.quote

    applications = [template for template in templates if isinstance(template, ApplicationTemplate)]
    if applications:
        _validate_application_options(options)
    # The application gets every column.
    sent_columns = None if applications else [column for template in templates for column in template.sent_columns]
    all_prompts = shuffle_prompts(files.read_prompts(config.prompt_column))
    is_sendable = create_privacy_filter(rules.send_personal_data, sent_columns)
    is_sendable = log.restrict_filter(is_sendable, rules) if log else is_sendable
    selection = select_prompts(all_prompts, rules.max_prompts, is_sendable)
    if not selection.prompts:
        withheld = f" {selection.withheld_count} were flagged for personal data." if selection.withheld_count else ""
        if withheld and applications:
            withheld += " The application gets every column, so remove any such as an email address."
        raise InputError(f"{files.name} holds no usable user prompts.{withheld}")
    sliced_prompts = remove_outcome_columns(all_prompts) if log and rules.slices.columns is None else all_prompts
    slice_members = find_slice_members(sliced_prompts, rules.slices, policy.include_excerpts)
    filling_indices = set[int]().union(*select_filling_indices(slice_members, all_prompts, is_sendable))
    reserve_start = len(selection.prompts) + selection.withheld_count
    reserve_prompts = [all_prompts[index] for index in sorted(filling_indices) if index >= reserve_start]
    for template in templates:
        for prompt in () if isinstance(template, ApplicationTemplate) else (*selection.prompts, *reserve_prompts):
            template.build_request(prompt)  # raises if a placeholder has no value

    notes = []
    if not (log or config.user_prompts or project.overrides.user_prompts):
        notes.append("These are the bundled, model-written user prompts. Set user_prompts to test on your own traffic.")
    if selection.withheld_count:
        notes.append(f"User prompts flagged for personal data were not sent: {selection.withheld_count}.")
    if not policy.include_excerpts:
        reason = ": a log is private." if log else ": git does not track them."
        notes.append("User prompts and surveys are not quoted" + (reason if is_private else "."))
    if options.fresh:
        notes.append("Fresh run: no cached reply was used.")

    with ExitStack() as stack:
        progress, command_runner = stack.enter_context(closing(Progress(sys.stderr))), None
        if applications and not is_dry_run:
            command_runner = stack.enter_context(
                open_command_runner(project, applications, options, include_error_messages, progress)
            )
        runner, client = stack.enter_context(
            _open_client(project, rules, options, progress, include_error_messages, is_private)
        )
        judge = LlmJudge(rules.judge, client, options) if uses_judge and rules.judge else None
        transport = JudgeVerifyingTransport(client, judge) if judge else client
        session = Session(runner, client, transport, policy, options, selection.prompts, notes, judge, command_runner)
        if applications:
            profile = ApplicationProfile(client, (project.config_path, applications[0].command))
            stack.callback(profile.store_usage)
            session = replace(session, application_profile=profile)
        yield replace(session, slices=list(slice_members), reserve_prompts=reserve_prompts, rules_side=sides[0])


def _validate_application_options(options: RunOptions) -> None:
    if not options.may_run_application:
        raise InputError(
            "The config has [application], whose code this action does not run. Run `surveygate init --refresh` "
            "to switch the workflow to the composite action, .github/actions/application."
        )
    if options.batch:
        raise InputError("--batch cannot be used with [application] or --command, which wait for each reply. Omit it.")


@contextmanager
def open_single_side_session(
    project: Project, options: RunOptions, tree: Tree | None = None, source: str | None = None, uses_judge: bool = False
) -> Iterator[tuple[Session, list[RequestTemplate]]]:
    """Yield a session for `tree` (by default the working tree) and its templates: all, or the one for `source`."""
    side = project.load_side(tree or project.working_tree)
    application = side.config.application
    templates: list[RequestTemplate] = []
    if application and source in (None, str(APPLICATION_SOURCE)):
        templates.append(create_application_template(side, application.command))
    if not source and (side.sources or side.patterns or not application):
        validate_sources(side)
        templates += map(side.build_template, side.sources)
    templates = templates or [side.build_template(Source.parse(side.config_directory, source or ""))]
    with open_session(project, [side], templates, options, uses_judge=uses_judge) as session:
        yield session, templates


@contextmanager
def open_judge_session(policy: Policy, options: RunOptions) -> Iterator[Session]:
    """Yield a session that only judges existing samples, and so needs no project."""
    assert policy.rules.judge
    include_error_messages = policy.rules.quote is True  # a recording may hold private prompts
    with (
        closing(Progress(sys.stderr)) as progress,
        _open_client(None, policy.rules, options, progress, include_error_messages) as (runner, client),
    ):
        yield Session(runner, client, client, policy, options, judge=LlmJudge(policy.rules.judge, client, options))


@contextmanager
def _open_client(
    project: Project | None,
    rules: Rules,
    options: RunOptions,
    progress: Progress,
    include_error_messages: bool,
    is_private: bool = False,
) -> Iterator[tuple[asyncio.Runner, LlmClient]]:
    cache_directory = get_cache_directory(options.environment)
    is_committed = project and _is_committed(project, cache_directory / CACHE_FILE_NAME)
    refusal = "it is committed, so anyone could have written it" if is_committed else ""
    with closing(ReplyCache(cache_directory, refuse=refusal)) as cache, closing(asyncio.Runner()) as runner:
        client = LlmClient(
            cache, progress, options, rules.max_cost, include_error_messages, is_private, configured_prices=rules.prices
        )
        try:
            yield runner, client
        finally:
            run_coroutine(runner, client.close())


def _is_committed(project: Project, file: Path) -> bool:
    """Return whether git tracks `file`, a journal beside it, or a link or submodule on the path to it."""
    paths = [path.parent.resolve() / path.name for path in (file, *file.parents)]
    relative_paths = [path.relative_to(project.root).as_posix() for path in paths if path.is_relative_to(project.root)]
    if not relative_paths or not project.git:
        return False
    tracked_paths = project.git.run_command("ls-files", "-z").split("\0")
    return any(path in relative_paths or path.startswith(f"{relative_paths[0]}-") for path in tracked_paths)
