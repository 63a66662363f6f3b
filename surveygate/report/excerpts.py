"""Select head questions that illustrate a fault or a drift, each with the corresponding base question."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from surveygate.metrics.columns import Floats, NumericColumn
from surveygate.metrics.faults.fault_counts import DetectedFaults
from surveygate.metrics.features import KEY_POSITION_FEATURE, Feature
from surveygate.metrics.words import split_words
from surveygate.report.detail_types import QuestionPair, TablePair, TermChanges
from surveygate.stats.outcome import FeatureOutcome
from surveygate.support.text import truncate_start
from surveygate.surveys.custom import compute_custom_features
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import FaultInstance, InvalidReply, ParsedReply, Question, Survey

_MAX_FAULT_EXCERPTS = 3
_MAX_CANDIDATES = 20
_MAX_QUESTIONS = 30  # only the first questions of a survey are searched
_MIN_MATCH_SIMILARITY = 0.3  # from here, two questions are versions of each other
_MIN_FAULT_MATCH_SIMILARITY = 0.5  # stricter, because a shared opening such as "How often do you" reaches 0.3
_MAX_UNMATCHED_SIMILARITY = 0.2  # below this, a question has no counterpart
_NO_COUNTERPART = Question("Nothing like it.", "", "")
# By fault name, for an excerpt that is a part of its question and so does not explain itself.
_EXCERPT_PREFIXES = {
    "overlapping_ranges": "these options overlap: ",
    "gapped_ranges": "values are missing between these options: ",
    "duplicate_options": "these options are the same: ",
    "duplicate_question": "this is asked twice: ",
}


def select_fault_excerpts(
    name: str, pairing: Pairing, base: DetectedFaults, head: DetectedFaults
) -> list[QuestionPair]:
    """Return the clearest examples of fault `name` in head surveys that have more of it than their base partner."""
    candidates: list[QuestionPair] = []
    for row, head_instances in enumerate(head.instances):
        base_reply, head_reply = pairing.base[row].survey if pairing.paired else None, pairing.head[row].survey
        if isinstance(base_reply, InvalidReply) or isinstance(head_reply, InvalidReply):
            continue
        instances = [instance for instance in head_instances if instance.fault == name]
        base_indices = [item.question_index for item in base.instances[row] if item.fault == name] if base_reply else []
        if len(instances) <= len(base_indices):
            continue
        faulty_texts = {base_reply.questions[i].text for i in base_indices if i is not None} if base_reply else set()
        pairs = [_illustrate_fault(instance, base_reply, head_reply) for instance in instances[:_MAX_QUESTIONS]]
        if new_pairs := [pair for pair in pairs if not (pair.base and pair.base.text in faulty_texts)]:
            pair = max(new_pairs, key=_score_clarity)
        else:
            pair = replace(pairs[-1], base=None)
        counts = f" (in {len(instances)} questions of this survey; {len(base_indices)} before)" if base_indices else ""
        candidates.append(replace(pair, prompt=pairing.head[row].prompt.text, excerpt=pair.excerpt + counts))
        if len(candidates) == _MAX_CANDIDATES:
            break
    pairs_by_text: dict[str, QuestionPair] = {}
    for pair in sorted(candidates, key=_score_clarity, reverse=True):
        pairs_by_text.setdefault(pair.head.text, pair)
    return list(pairs_by_text.values())[:_MAX_FAULT_EXCERPTS]


def _illustrate_fault(instance: FaultInstance, base: Survey | None, head: Survey) -> QuestionPair:
    """Return the question of `head` that has `instance`, with a question of `base` only if it is a version of it."""
    excerpt = _EXCERPT_PREFIXES.get(instance.fault, "") + instance.excerpt
    if (index := instance.question_index) is None:
        return QuestionPair(None, _summarize_reply(base) if base else None, _summarize_reply(head), excerpt)
    question = head.questions[index]
    counterpart = base.questions[_find_counterpart(question, index, base)] if base else None
    is_version = counterpart and _compute_similarity(question, counterpart) >= _MIN_FAULT_MATCH_SIMILARITY
    return QuestionPair(None, counterpart if is_version and counterpart != question else None, question, excerpt)


def select_feature_excerpts(
    outcome: FeatureOutcome, pairing: Pairing, tables: TablePair, word_changes: TermChanges
) -> list[QuestionPair]:
    """Return a list with the clearest example of the drift in `outcome`, or an empty list if there is none."""
    feature = outcome.feature
    if feature.custom and feature.custom.jmespath:
        return []  # the expression may read data that is in no question
    if feature.name == KEY_POSITION_FEATURE.name:
        return []  # no single question shows a skewed key
    sign = -1 if outcome.direction == "down" else 1
    candidates: list[tuple[float, QuestionPair]] = []
    description_counts = Counter(_describe_reply(sample.survey) for sample in (pairing.base, pairing.head)[sign > 0])
    for base, head in _select_extreme_pairs(outcome.name, sign, pairing, tables):
        prompt = head.prompt.text if pairing.paired else None
        if isinstance(base.survey, Survey) and isinstance(head.survey, Survey):
            changes = _find_changed_questions(feature, sign, base.survey, head.survey, word_changes)
            candidates += [(score, QuestionPair(prompt, *questions)) for score, questions in changes]
        else:
            pair = QuestionPair(prompt, _summarize_reply(base.survey), _summarize_reply(head.survey))
            # The most common reason for an invalid reply outweighs clarity.
            candidates.append((10.0 * description_counts[_describe_reply((base, head)[sign > 0].survey)], pair))
    return [max(candidates, key=lambda entry: entry[0] + _score_clarity(entry[1]))[1]] if candidates else []


def _select_extreme_pairs(name: str, sign: int, pairing: Pairing, tables: TablePair) -> list[tuple[Sample, Sample]]:
    """Return the samples that differ most in feature `name` in direction `sign`, or else those that are equal in it."""
    base, head = (sign * table.columns.get(name, np.where(table.valid, 0, np.nan)) for table in tables)
    orders = (np.argsort(base - head, kind="stable"),) * 2 if pairing.paired else (np.argsort(base), np.argsort(-head))
    candidates = list(zip(*(order[:_MAX_CANDIDATES] for order in orders), strict=False))
    changed_rows = [(base_row, head_row) for base_row, head_row in candidates if head[head_row] > base[base_row]]
    equal_rows = [(base_row, head_row) for base_row, head_row in candidates if head[head_row] == base[base_row]]
    return [(pairing.base[base_row], pairing.head[head_row]) for base_row, head_row in changed_rows or equal_rows]


def _find_changed_questions(
    feature: Feature, sign: int, base: Survey, head: Survey, word_changes: TermChanges
) -> Iterator[tuple[float, tuple[Question, Question]]]:
    """Yield a score and a (base, head) pair for each changed question of the side that is higher in `feature`."""
    higher, lower = (head, base)[::sign]
    higher_values, lower_values = (_measure_questions(feature, survey, word_changes) for survey in (higher, lower))
    for index, question in enumerate(higher.questions[:_MAX_QUESTIONS]):
        counterpart_index = _find_counterpart(question, index, lower)
        counterpart = lower.questions[counterpart_index]
        value, counterpart_value = higher_values[index], lower_values[counterpart_index]
        difference, similarity = value - counterpart_value, _compute_similarity(question, counterpart)
        if feature.question_label and value and similarity < _MAX_UNMATCHED_SIMILARITY:
            counterpart, difference = _NO_COUNTERPART, 0.0
        elif (
            counterpart == question
            or (feature.custom and difference <= 0)
            or (feature.question_label and (difference <= 0 or similarity < _MIN_MATCH_SIMILARITY))
        ):
            continue
        score = float(np.sign(difference) + difference / (abs(value) + abs(counterpart_value) + 1e-9))
        yield score, (counterpart, question) if sign > 0 else (question, counterpart)


def _measure_questions(feature: Feature, survey: Survey, word_changes: TermChanges) -> Floats:
    """Return the value of `feature` for each question, as if that question were a whole survey."""
    questions = survey.questions[:_MAX_QUESTIONS]
    surveys = [Survey("", (question,)) for question in questions]
    if feature.custom:
        return np.array([compute_custom_features([feature.custom], None, single)[0] for single in surveys], dtype=float)
    if isinstance(column := feature.compute_values(list(map(Sample.from_survey, surveys))), NumericColumn):
        return np.nan_to_num(column.values)
    increased, decreased = ({change.term for change in changes} for changes in word_changes)
    return np.array([len(increased & words) - len(decreased & words) for words in map(_get_word_set, questions)], float)


def _find_counterpart(question: Question, index: int, survey: Survey) -> int:
    """Return the index of the most similar question in `survey`. Ties go to the one nearest to `index`."""
    similarities = [_compute_similarity(question, candidate) for candidate in survey.questions[:_MAX_QUESTIONS]]
    return max(range(len(similarities)), key=lambda candidate: (similarities[candidate], -abs(candidate - index)))


def _score_clarity(pair: QuestionPair) -> float:
    """Return a score that is higher for similar, short questions with options, in which a difference is easy to see."""
    questions = [question for question in (pair.base, pair.head) if question]
    length = sum(len(text) for question in questions for text in (question.text, *question.options))
    has_options = any(question.options for question in questions)
    return (_compute_similarity(pair.base, pair.head) if pair.base else 0) + has_options / 2 - length / 250


@lru_cache(maxsize=1024)
def _get_word_set(question: Question) -> frozenset[str]:
    return frozenset(split_words(question.text.casefold()))


def _compute_similarity(first: Question, second: Question) -> float:
    """Return the Jaccard similarity of the words of two questions."""
    first_words, second_words = _get_word_set(first), _get_word_set(second)
    return len(first_words & second_words) / max(len(first_words | second_words), 1)


def _describe_reply(reply: ParsedReply) -> str:
    return reply.description if isinstance(reply, InvalidReply) else ""


def _summarize_reply(reply: ParsedReply) -> Question:
    """Return a one-line summary of `reply` as a `Question` with no kind."""
    if isinstance(reply, InvalidReply):
        context = truncate_start(reply.excerpt[: reply.error_offset], 60) + reply.excerpt[reply.error_offset :]
        reason = ". ".join(filter(None, [reply.reason, reply.parser_message]))
        return Question(f"{reason}: {context}".rstrip(": "), "", "")
    title, first_text = reply.title or "No title", reply.questions[0].text
    return Question(f"{title}: {len(reply.questions)} questions, the first being “{first_text}”", "", "")
