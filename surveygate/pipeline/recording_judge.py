"""Apply the LLM judge to recorded samples. With no `[judge]`, no client is loaded and no cache is opened."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from surveygate.llm.options import RunOptions
from surveygate.pipeline.result_builder import ResultBuilder
from surveygate.results import RunResult
from surveygate.surveys.sample import Sample, list_samples
lazy from surveygate.datasets.personal_data import find_personal_data
lazy from surveygate.pipeline.session import open_judge_session

type JudgeSamples = Callable[[Sequence[Sample]], list[Sample]]


@contextmanager
def open_recording_judge(builder: ResultBuilder, environment: Mapping[str, str]) -> Iterator[JudgeSamples]:
    """Yield a function that adds `judge_faults` to samples. On exit, add the judge's usage and notes to `builder`."""
    if not builder.policy.rules.judge:
        yield list
        return
    withheld_keys: set[str] = set()  # a flagged prompt, or else a flagged survey

    def judge_samples(samples: Sequence[Sample]) -> list[Sample]:
        # A survey may repeat the personal data in its prompt, so neither is sent.
        keys = [None if builder.policy.rules.send_personal_data else _find_flagged_part(sample) for sample in samples]
        withheld_keys.update(filter(None, keys))
        sendable = [sample for sample, key in zip(samples, keys, strict=True) if not key]

        async def get_sample(index: int) -> Sample:
            return sendable[index]

        (results,) = session.run_coroutine(session.run_tasks([get_sample], len(sendable), is_judged=True))
        judged = iter(list_samples(results))
        return [sample if key else next(judged) for sample, key in zip(samples, keys, strict=True)]

    with open_judge_session(builder.policy, RunOptions(environment)) as session:
        yield judge_samples
        totals = session.add_usage(RunResult())
    builder.usage += totals.usage
    builder.notes += totals.notes
    if withheld_keys:
        builder.notes.append(
            f"User prompts or surveys flagged for personal data were not sent to the judge: {len(withheld_keys)}."
        )


def _find_flagged_part(sample: Sample) -> str | None:
    """Return the prompt if it has personal data, or else the survey's text if that has."""
    return next(filter(find_personal_data, (sample.prompt.text, sample.survey_text)), None)
