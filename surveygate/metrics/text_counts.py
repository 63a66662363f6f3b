"""Counts of the questions, texts and words of a batch of surveys, in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from surveygate.metrics.columns import Booleans, Floats, Ints, NumericColumn, TermColumn, encode_keys
from surveygate.metrics.readability import compute_reading_grades
from surveygate.metrics.tokens import TokenizedTexts, reduce_segments, sum_segments
from surveygate.metrics.words import fold_case, has_special_character
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import KINDS, UNSUPPORTED, Survey

_KIND_CODES = {kind: code for code, kind in enumerate((*KINDS, UNSUPPORTED))}
_EMPTY_SURVEY = Survey("", ())  # the placeholder for an invalid reply


@dataclass(frozen=True)
class GroupedValues:
    """Values grouped by survey. `sum`, `mean` and `std` return one number for each survey."""

    values: Ints | Floats
    rows: Ints  # the survey that each value belongs to
    row_count: int

    def sum(self) -> Floats:
        return np.bincount(self.rows, self.values, self.row_count).astype(float)

    def mean(self) -> Floats:
        return _divide_or_nan(self.sum(), np.bincount(self.rows, minlength=self.row_count))

    def std(self) -> Floats:
        return np.sqrt(replace(self, values=(self.values - self.mean()[self.rows]) ** 2).mean())

    def filter_values(self, mask: Booleans) -> GroupedValues:
        return GroupedValues(self.values[mask], self.rows[mask], self.row_count)


class TextCounts:
    """The intermediate results that features share. A text is a title, a question's text or an option."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._surveys = [sample.survey if isinstance(sample.survey, Survey) else _EMPTY_SURVEY for sample in samples]
        self.is_valid = np.array([survey is not _EMPTY_SURVEY for survey in self._surveys], dtype=bool)
        row_count = len(samples)

        questions = [question for survey in self._surveys for question in survey.questions]
        question_rows = np.repeat(np.arange(row_count), [len(survey.questions) for survey in self._surveys])
        option_counts = np.array([len(question.options) for question in questions], dtype=int)
        kind_codes = np.array([_KIND_CODES[question.kind] for question in questions], dtype=int)
        self._kinds = GroupedValues(kind_codes, question_rows, row_count)
        options_per_question = GroupedValues(option_counts, question_rows, row_count)
        self.options_per_question = options_per_question.filter_values(option_counts > 0)

        self._survey_texts = [survey.list_texts() for survey in self._surveys]
        texts = list(chain.from_iterable(self._survey_texts))
        text_rows = np.repeat(np.arange(row_count, dtype=np.int32), list(map(len, self._survey_texts)))
        # Each survey starts with its title, and each question's text is followed by its options.
        is_title, is_question = np.diff(text_rows, prepend=-1) > 0, np.zeros(len(texts), dtype=bool)
        is_question[np.cumsum(option_counts + 1) - option_counts + question_rows] = True

        self._tokens, self._is_question = TokenizedTexts.from_texts(texts), is_question
        self._word_ids, self._spellings, text_word_counts = self._tokens.encode_words()
        self.characters_per_text = GroupedValues(np.fromiter(map(len, texts), np.int32), text_rows, row_count)
        self.words_per_text = GroupedValues(text_word_counts, text_rows, row_count)
        self.words_per_question = self.words_per_text.filter_values(is_question)
        self.words_per_option = self.words_per_text.filter_values(~is_title & ~is_question)

        self._word_counts = word_counts = self.words_per_text.sum().astype(int)
        word_lengths = np.fromiter(map(len, self._spellings), np.int32)[self._word_ids]
        self.mean_word_length = _divide_or_nan(sum_segments(word_lengths, word_counts), word_counts)
        self.max_word_length = np.where(word_counts > 0, reduce_segments(np.maximum, word_lengths, word_counts), np.nan)

    def build_column(self, values: Floats) -> NumericColumn:
        """Return `values` as a column in which invalid replies are NaN."""
        return NumericColumn(np.where(self.is_valid, values, np.nan))

    def count_questions(self, *kinds: str) -> Floats:
        """Return each survey's number of questions of `kinds`, or of all kinds if none is given."""
        is_counted = np.isin(self._kinds.values, [_KIND_CODES[kind] for kind in kinds or _KIND_CODES])
        return np.bincount(self._kinds.rows[is_counted], minlength=self._kinds.row_count).astype(float)

    def detect_special_characters(self) -> Floats:
        return np.array([has_special_character(" ".join(texts)) for texts in self._survey_texts], dtype=float)

    def compute_reading_grades(self) -> Floats:
        texts = [[question.text for question in survey.questions] for survey in self._surveys]
        return compute_reading_grades(texts, self._tokens.filter_texts(self._is_question))

    def get_custom_values(self, index: int) -> Floats:
        return np.array(
            [survey.custom_values[index] if survey.custom_values else np.nan for survey in self._surveys], dtype=float
        )

    @cached_property
    def unigrams(self) -> TermColumn:
        folded_spellings = list(map(fold_case, self._spellings))
        words = sorted(set(folded_spellings))
        code_by_word = {word: code for code, word in enumerate(words)}
        codes = np.array([code_by_word[word] for word in folded_spellings], dtype=np.int32)[self._word_ids]
        return TermColumn(codes, self._word_counts, words, np.arange(len(words)))

    @cached_property
    def bigrams(self) -> TermColumn:
        """The pairs of adjacent words within each text."""
        unigrams, words_per_text = self.unigrams, self.words_per_text.values
        starts_bigram = np.ones(len(unigrams.codes), dtype=bool)
        starts_bigram[np.cumsum(words_per_text)[words_per_text > 0] - 1] = False
        keys = unigrams.codes[starts_bigram].astype(np.int64) * len(unigrams.words)
        keys += unigrams.codes[1:][starts_bigram[:-1]]
        term_keys, codes = encode_keys(keys)
        lengths = replace(self.words_per_text, values=np.maximum(words_per_text - 1, 0)).sum().astype(int)
        return TermColumn(codes, lengths, unigrams.words, term_keys, is_bigram=True)


def _divide_or_nan(totals: Floats | Ints, counts: Ints) -> Floats:
    return np.asarray(totals / np.where(counts > 0, counts, np.nan))
