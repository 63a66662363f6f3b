"""Detect a survey that is more similar to other user prompts than to its own, by IDF-weighted stem overlap."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from math import log, sqrt

from surveygate.metrics.faults.language import ENGLISH_STOP_WORDS, extract_word_set
from surveygate.surveys.survey import Survey

_REFERENCE_COUNT = 39  # other prompts that a survey's own prompt is ranked against
_MIN_PROMPTS = 20
_MIN_STEMS = 2
_MIN_CLOSER_FRACTION = 0.1  # of the reference prompts, for a survey to be off topic
_ON_TOPIC_COVERAGE = 0.25  # a survey that has this fraction of its prompt's stem weight is on topic
_MIN_SUBJECT_COVERAGE = 0.4  # and so is one whose prompt has more than this fraction of its subject's stem weight
_MIN_RECURRENCE = 1 / 3  # the fraction of the questions that a stem of the subject must be in
_MAX_DOCUMENT_FREQUENCY = 0.3  # a stem in a larger fraction of the prompts is boilerplate, and has weight 0


class TopicModel:
    def __init__(self, prompts: Sequence[str]) -> None:
        """`prompts` must be distinct. All of them set the stem weights, and the first are the reference prompts."""
        self._stem_counts = Counter(stem for prompt in prompts for stem in _extract_stems(prompt))
        self._prompt_count = len(prompts)
        self._unseen_weight = self._get_inverse_frequency("")
        self._weights = {
            stem: self._get_inverse_frequency(stem) if count <= _MAX_DOCUMENT_FREQUENCY * len(prompts) else 0.0
            for stem, count in self._stem_counts.items()
        }
        self._get_stem_weights = cache(self._compute_stem_weights)  # both sides of a comparison have each prompt
        self._references = [(prompt, self._get_stem_weights(prompt)) for prompt in prompts[: _REFERENCE_COUNT + 1]]

    def is_off_topic(self, prompt: str, survey: Survey) -> bool:
        if len(self._references) < _MIN_PROMPTS or len(prompt_weights := self._get_stem_weights(prompt)) < _MIN_STEMS:
            return False
        for texts in ([survey.title], survey.list_texts()):  # the title is often enough, and is much shorter
            stems = _extract_stems(" ".join(texts))
            if _sum_shared_weight(prompt_weights, stems) >= _ON_TOPIC_COVERAGE * sum(prompt_weights.values()):
                return False
        if self._has_shared_subject(prompt, survey):
            return False
        similarity = _compute_similarity(prompt_weights, stems)
        references = [weights for text, weights in self._references if text != prompt][:_REFERENCE_COUNT]
        closer_count = sum(_compute_similarity(weights, stems) > similarity for weights in references)
        return closer_count >= _MIN_CLOSER_FRACTION * len(references)

    def _has_shared_subject(self, prompt: str, survey: Survey) -> bool:
        """Return whether `prompt` has the stems of the survey's title, or those that recur in its questions."""
        prompt_stems = _extract_stems(prompt)
        title_weights = {stem: self._get_inverse_frequency(stem) for stem in sorted(_extract_stems(survey.title))}
        stem_counts = Counter(stem for question in survey.questions for stem in _extract_stems(question.text))
        min_count = max(2, _MIN_RECURRENCE * len(survey.questions))
        # A stem that is in no prompt is question wording, such as "select all that apply".
        recurring_weights: dict[str, float] = {
            stem: count for stem, count in stem_counts.items() if count >= min_count and stem in self._stem_counts
        }
        return any(
            _sum_shared_weight(weights, prompt_stems) > _MIN_SUBJECT_COVERAGE * sum(weights.values())
            for weights in (title_weights, recurring_weights)
        )

    def _get_inverse_frequency(self, stem: str) -> float:
        return log((self._prompt_count + 1) / self._stem_counts.get(stem, 1))

    def _compute_stem_weights(self, prompt: str) -> dict[str, float]:
        stems = sorted(_extract_stems(prompt))  # a fixed order makes floating-point sums reproducible
        return {stem: weight for stem in stems if (weight := self._weights.get(stem, self._unseen_weight))}


def _extract_stems(text: str) -> set[str]:
    # From U+2E80, the start of the CJK blocks, a single character is a word.
    words = extract_word_set(text) - ENGLISH_STOP_WORDS
    return {word.removesuffix("s")[:5] for word in words if len(word) > 2 or word > "\u2e80"}


def _sum_shared_weight(weights: dict[str, float], stems: set[str]) -> float:
    return sum(weight for stem, weight in weights.items() if stem in stems)


def _compute_similarity(weights: dict[str, float], stems: set[str]) -> float:
    return _sum_shared_weight(weights, stems) / sqrt(sum(weights.values()) or 1)
