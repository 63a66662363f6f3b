"""Generate samples concurrently, with one task for each side and user prompt."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import islice

from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import GenerationError, NoVerdict, SurveygateError
from surveygate.support.concurrency import open_task_group
from surveygate.surveys.sample import GenerationFailure, GenerationResult, Sample, SampleGenerator, list_samples

type GenerateAtIndex = Callable[[int], Awaitable[GenerationResult]]
type _Position = tuple[int, int]  # the side's index, and the prompt's
type SamplesByPosition = dict[_Position, Sample]

# Generation is aborted once one side's failures exceed both limits, since no result could use the rest.
_MAX_FAILURE_COUNT = 7
_MAX_FAILURE_FRACTION = 1 / 8
_IDLE_SECONDS = 0.002  # without a result, after which the event loop may be idle
_IDLE_BATCH_SIZE = 48  # samples for one call of `on_idle`, which blocks the event loop


class GenerationContext:
    """What a run adds to its generators. This default has no judge, no cache and no prefetch."""

    min_prefetch_factor: float = 1.0  # prefetch at least this multiple of the sample size that is being waited for

    async def judge_sample(self, sample: Sample) -> Sample:
        """Return `sample` with the faults that the LLM judge finds."""
        return sample

    def confirm_samples(self, sides: Sequence[Sequence[Sample]]) -> None:
        """Record that these samples are used rather than only prefetched. This may make cached ones stale."""

    def is_stale(self, sample: Sample) -> bool:
        """Return whether `sample` came from a cached response that must now be requested again."""
        return False

    def can_prefetch(self, pair_count: int) -> bool:
        """Return whether the budget allows `pair_count` pairs that the verdict may not need."""
        return False

    def has_queued_requests(self) -> bool:
        """Return whether a request has yet to be sent, so that blocking the event loop could delay it."""
        return False


class SampleTasks:
    """Tasks start in prompt order with the sides alternating, so that a change in mid-run affects all sides alike.

    An error or failure counts only once `collect_results` needs its prompt, so prefetch cannot change an outcome.
    """

    def __init__(
        self,
        task_group: asyncio.TaskGroup,
        sides: Sequence[GenerateAtIndex],
        context: GenerationContext,
        is_judged: bool,
        known_samples: SamplesByPosition,
    ) -> None:
        """`known_samples` are reused unless they are stale, and new samples are added to them."""
        self._known_samples = known_samples
        self._task_group, self._sides, self._context, self._is_judged = task_group, sides, context, is_judged
        self._results: dict[_Position, GenerationResult] = {}
        self._errors: dict[_Position, SurveygateError] = {}
        self._failures: dict[_Position, GenerationFailure] = {}
        self._generated: dict[_Position, GenerationResult] = {}
        self._new_samples: SamplesByPosition = {}  # those that `on_idle` has yet to get
        self._has_progress = asyncio.Event()
        self.started_indices: set[int] = set()
        self.arrivals: list[list[GenerationResult]] = []  # one result a side, in order of completion, before the judge

    def start_tasks(self, indices: Sequence[int]) -> None:
        """Start the tasks of the prompts at `indices`, except those that have started."""
        for position in self._list_positions(index for index in indices if index not in self.started_indices):
            self._task_group.create_task(self._generate_sample(position))
        self.started_indices.update(indices)

    async def collect_results(
        self,
        indices: Sequence[int],
        on_wait: Callable[[], None] = lambda: None,
        on_idle: Callable[[Sequence[Sample]], object] | None = None,
    ) -> list[list[GenerationResult]]:
        """Return each side's results for the prompts at `indices`. `on_wait` is called before each wait.

        While the event loop has nothing else to do, `on_idle` gets batches of the samples that have arrived.
        """
        self.start_tasks(indices)
        positions, index_set = self._list_positions(indices), set(indices)
        while True:
            await asyncio.sleep(0)  # cache hits take one iteration, so a cached run never calls `on_wait`
            for position in positions:
                while position not in self._results:
                    self._raise_first_error(index_set)
                    on_wait()
                    self._has_progress.clear()
                    while on_idle and (batch := await self._take_idle_batch(index_set)):
                        on_idle(batch)
                    await self._has_progress.wait()
            self._raise_first_error(index_set)
            sides = [[self._results[side, index] for index in indices] for side in range(len(self._sides))]
            self._context.confirm_samples(list(map(list_samples, sides)))
            if not (stale_positions := list(filter(self._is_stale, positions))):
                for position in positions:
                    self._new_samples.pop(position, None)
                return sides
            for position in stale_positions:
                del self._results[position]
                self._failures.pop(position, None)
                self._known_samples.pop(position, None)
                self._task_group.create_task(self._generate_sample(position))

    async def _take_idle_batch(self, indices: Collection[int]) -> list[Sample]:
        """Return a batch of new samples at `indices` once the event loop is idle, or none if a result comes first."""
        positions = list(
            islice((position for position in self._new_samples if position[1] in indices), _IDLE_BATCH_SIZE)
        )
        loop = asyncio.get_running_loop()
        while len(positions) == _IDLE_BATCH_SIZE:
            start_time = loop.time()
            with suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_SECONDS):
                    await self._has_progress.wait()
                    break
            if loop.time() - start_time < 2 * _IDLE_SECONDS:  # a timer is late if other callbacks ran
                return [] if self._context.has_queued_requests() else list(map(self._new_samples.pop, positions))
        return []

    async def _obtain_result(self, position: _Position) -> GenerationResult:
        if (sample := self._known_samples.get(position)) and not self._context.is_stale(sample):
            self._record_arrival(position, sample)
            return sample
        side_index, prompt_index = position
        result = await self._sides[side_index](prompt_index)
        self._record_arrival(position, result)
        if isinstance(result, Sample):
            result = await self._context.judge_sample(result) if self._is_judged else result
            self._known_samples[position] = self._new_samples[position] = result
        return result

    async def _generate_sample(self, position: _Position) -> None:
        try:
            result = await self._obtain_result(position)
        except SurveygateError as error:
            self._errors[position] = error
        else:
            self._results[position] = result
            if isinstance(
                failure := result.judge_response if isinstance(result, Sample) else result, GenerationFailure
            ):
                self._failures[position] = failure
        self._has_progress.set()

    def _record_arrival(self, position: _Position, result: GenerationResult) -> None:
        is_first_result = position not in self._generated
        self._generated[position] = result
        partners = self._list_positions([position[1]])
        if is_first_result and all(partner in self._generated for partner in partners):
            self.arrivals.append([self._generated[partner] for partner in partners])
            self._has_progress.set()

    def _raise_first_error(self, indices: Collection[int]) -> None:
        """Errors of the last side come first: if head cannot be generated, nothing about base matters."""
        if positions := [position for position in self._errors if position[1] in indices]:
            raise self._errors[min(positions, key=lambda position: (-position[0], position[1]))]
        failure_counts = Counter[tuple[int, str]]()
        for (side_index, prompt_index), failure in self._failures.items():
            failure_counts[side_index, failure.subject] += prompt_index in indices
            if failure_counts[side_index, failure.subject] > max(
                _MAX_FAILURE_COUNT, _MAX_FAILURE_FRACTION * len(indices)
            ):
                message = (
                    f"Requests for {failure.subject} ({failure.model or 'a command'}) keep failing: {failure.reason}"
                )
                raise GenerationError(message, failure.subject) if failure.is_rejected else NoVerdict(message)

    def _is_stale(self, position: _Position) -> bool:
        return isinstance(sample := self._results[position], Sample) and self._context.is_stale(sample)

    def _list_positions(self, indices: Iterable[int]) -> list[_Position]:
        return [(side_index, index) for index in indices for side_index in range(len(self._sides))]


@asynccontextmanager
async def open_sample_tasks(
    sides: Sequence[GenerateAtIndex],
    context: GenerationContext,
    is_judged: bool,
    known_samples: SamplesByPosition | None = None,
) -> AsyncIterator[SampleTasks]:
    async with open_task_group() as task_group:
        yield SampleTasks(task_group, sides, context, is_judged, {} if known_samples is None else known_samples)


def bind_prompts(
    generator: SampleGenerator, prompts: Sequence[UserPrompt], replicate_index: int = 0
) -> GenerateAtIndex:
    return lambda index: generator.generate_sample(prompts[index], replicate_index)
