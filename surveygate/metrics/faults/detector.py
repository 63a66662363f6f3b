"""Apply every fault rule to a sample, and merge the results with the judge's faults."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from heapq import nsmallest
from typing import NamedTuple
from zlib import crc32

from surveygate.metrics.faults.language import (
    detect_expected_language,
    detect_language,
    get_language_name,
    is_same_language,
)
from surveygate.metrics.faults.questions import find_question_faults
from surveygate.metrics.faults.requested_count import parse_requested_count
from surveygate.metrics.faults.topics import TopicModel
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import FaultInstance, Survey

_MAX_PROMPTS = 2000  # enough to estimate the majority language and the stem frequencies


class DetectionResult(NamedTuple):
    faults: tuple[FaultInstance, ...] = ()
    tested_faults: tuple[
        str, ...
    ] = ()  # faults that this user prompt tests, by requesting a count or a minority language


class FaultDetector:
    def __init__(self, prompts: Sequence[str]) -> None:
        """`prompts` are all the user prompts of the run. They set the majority language and the topic model."""
        self._prompts = nsmallest(_MAX_PROMPTS, set(filter(None, prompts)), key=_compute_shuffle_key)
        self._get_requested_count = cache(parse_requested_count)
        self._get_expected_language = cache(detect_expected_language)
        self._get_prompt_language = cache(detect_language)

    def detect_faults(self, sample: Sample) -> DetectionResult:
        """Return each fault type at most once for each question, and once for the whole survey."""
        prompt, survey = sample.prompt.text, sample.survey
        tested_faults = self._list_tested_faults(prompt) if prompt else ()
        if not isinstance(survey, Survey):
            return DetectionResult((), tested_faults)
        request_faults = self._find_request_faults(prompt, survey) if prompt else ()
        faults: dict[tuple[str, int | None], FaultInstance] = {}
        for fault in (*request_faults, *survey.faults, *find_question_faults(survey), *(sample.judge_faults or ())):
            faults.setdefault((fault.fault, fault.question_index), fault)
        return DetectionResult(tuple(faults.values()), tested_faults)

    def _list_tested_faults(self, prompt: str) -> tuple[str, ...]:
        names = ("wrong_count",) if self._get_requested_count(prompt) else ()
        language = self._get_expected_language(prompt)
        if language and not is_same_language(language, self._majority_language):
            return (*names, "wrong_language")
        return names

    def _find_request_faults(self, prompt: str, survey: Survey) -> Iterator[FaultInstance]:
        count, requested_count = len(survey.questions), self._get_requested_count(prompt)
        if requested_count and not requested_count.is_satisfied_by(count) and "questions" not in survey.unmapped_parts:
            yield FaultInstance("wrong_count", None, f"asked for {requested_count}, has {count}")
        if not (survey_language := detect_language(" ".join([question.text for question in survey.questions]))):
            return
        first_text = survey.questions[0].text
        expected_language = self._get_expected_language(prompt)
        if expected_language and not is_same_language(expected_language, survey_language):
            excerpt = f"should be in {get_language_name(expected_language)}, but asks “{first_text}”"
            yield FaultInstance("wrong_language", None, excerpt)
        # Stems are comparable only within one language. A prompt too short to classify has the majority language.
        is_comparable = is_same_language(survey_language, self._get_prompt_language(prompt) or self._majority_language)
        if is_comparable and self._topic_model.is_off_topic(prompt, survey):
            yield FaultInstance("off_topic", None, survey.title or first_text)

    @cached_property
    def _majority_language(self) -> str:
        counts = Counter(filter(None, map(self._get_expected_language, self._prompts)))
        return counts.most_common(1)[0][0] if counts else "en"

    @cached_property
    def _topic_model(self) -> TopicModel:
        return TopicModel(self._prompts)


def _compute_shuffle_key(prompt: str) -> tuple[int, str]:
    """Return a pseudorandom sort key that does not depend on the order of the input."""
    return crc32(prompt.encode(errors="replace")), prompt
