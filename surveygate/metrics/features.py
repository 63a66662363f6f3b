"""The definition of every feature. To add one, add an entry to `BUILT_IN_FEATURES`.

The config imports this module, so it must not load numpy.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal

from surveygate.metrics.metric import ColumnFunction, DecisionRule, DriftRule, Metric, RateIncreaseRule, compute_shared
from surveygate.surveys.settings import CustomFeature
from surveygate.surveys.survey import UNSUPPORTED
lazy from surveygate.metrics.columns import Floats, MetricColumn, NumericColumn
lazy from surveygate.metrics.key_positions import KeyPositionColumn
lazy from surveygate.metrics.text_counts import TextCounts
lazy from surveygate.surveys.sample import Sample

_LENGTH_SALIENCE = 0.5
_STATISTIC_SALIENCE = 0.1


@dataclass(frozen=True)
class Feature(Metric):
    """A metric that reports show with its mean, PSI and histogram."""

    decision_rule: DecisionRule = field(default_factory=DriftRule)
    _: KW_ONLY
    label: str  # the subject of "... fell from 1.5 to 0.6"
    definition: str
    unit: str = ""
    scale: Literal["number", "share", "terms"] = "number"
    salience: float = 1.0  # how noticeable a change is to a reader; reports order features by salience times PSI
    question_label: str = ""  # for a count of questions: the label of one such question
    custom: CustomFeature | None = None

    @property
    def title(self) -> str:
        """The label and unit as a row heading."""
        label = self.label[4:].capitalize() if self.label.startswith("The ") else self.label
        unit = f"per {self.unit[2:]}" if self.unit.startswith("a ") else self.unit and f"in {self.unit}"
        return f"{label} {unit}".strip()

    @property
    def is_invalid_reply(self) -> bool:
        """Whether this is the invalid reply rate, which has a value for every sample and fails on any increase."""
        return isinstance(self.decision_rule, RateIncreaseRule) and self.decision_rule.is_strict


def _use_text_counts(compute: Callable[[TextCounts], Floats]) -> ColumnFunction:
    """Return a `compute_values` that applies `compute` to the batch's `TextCounts`, with NaN for invalid replies."""

    def compute_values(samples: Sequence[Sample]) -> MetricColumn:
        counts = compute_shared(TextCounts, samples)
        return counts.build_column(compute(counts))

    return compute_values


def _define_question_count(
    name: str, label: str, question_label: str, definition: str = "", kinds: Sequence[str] = ()
) -> Feature:
    """Return the feature that counts questions of `kinds`, which defaults to the kind called `name`."""
    return Feature(
        f"n_{name}_questions",
        _use_text_counts(lambda counts: counts.count_questions(*kinds or [name])),
        label=label,
        unit="a survey",
        definition=definition or f"Questions of kind `{name}`",
        question_label=question_label,
    )


BUILT_IN_FEATURES = (
    Feature(
        "n_generated_questions",
        _use_text_counts(lambda counts: counts.count_questions()),
        label="Questions",
        unit="a survey",
        definition="All questions",
        question_label="a question",
    ),
    _define_question_count("single_choice", "Pick-one questions", "a pick-one question"),
    _define_question_count("multiple_selection", "Pick-many questions", "a pick-many question"),
    _define_question_count("nps", "NPS questions", "an NPS question"),
    _define_question_count("open_ended", "Open-ended questions", "an open-ended question"),
    _define_question_count("contact_info", "Contact questions", "a contact question"),
    _define_question_count(
        "closed_ended",
        "Closed questions",
        "a closed question",
        "Single choice + multiple selection + rating + NPS",
        ("single_choice", "multiple_selection", "rating", "nps"),
    ),
    _define_question_count(
        UNSUPPORTED, "Questions of an unknown type", "a question of an unknown type", "Questions of no known kind"
    ),
    Feature(
        "n_characters_in_survey",
        _use_text_counts(lambda counts: counts.characters_per_text.sum()),
        label="Survey length",
        unit="characters",
        definition="Characters, summed over the texts; no JSON syntax, no separators",
        salience=_STATISTIC_SALIENCE,
    ),
    Feature(
        "n_words_in_survey",
        _use_text_counts(lambda counts: counts.words_per_text.sum()),
        label="Survey length",
        unit="words",
        definition="Words, summed over the texts",
        salience=_LENGTH_SALIENCE,
    ),
    Feature(
        "avg_word_length",
        _use_text_counts(lambda counts: counts.mean_word_length),
        label="Mean word length",
        unit="characters",
        definition="Mean length of the survey's words",
        salience=_STATISTIC_SALIENCE,
    ),
    Feature(
        "max_word_length",
        _use_text_counts(lambda counts: counts.max_word_length),
        label="The longest word",
        unit="characters",
        definition="Length of the survey's longest word",
        salience=_STATISTIC_SALIENCE,
    ),
    Feature(
        "avg_n_words_per_question",
        _use_text_counts(lambda counts: counts.words_per_question.mean()),
        label="Question length",
        unit="words",
        definition="Mean words in a question's text",
        salience=_LENGTH_SALIENCE,
    ),
    Feature(
        "std_n_words_per_question",
        _use_text_counts(lambda counts: counts.words_per_question.std()),
        label="Variation in question length",
        unit="words",
        definition="Population standard deviation of the same",
        salience=_STATISTIC_SALIENCE,
    ),
    Feature(
        "avg_n_answer_options",
        _use_text_counts(lambda counts: counts.options_per_question.mean()),
        label="Answer options",
        unit="a question",
        definition="Mean options, over questions that have options",
    ),
    Feature(
        "avg_n_words_per_answer_option",
        _use_text_counts(lambda counts: counts.words_per_option.mean()),
        label="Option length",
        unit="words",
        definition="Mean words, over all options",
        salience=_LENGTH_SALIENCE,
    ),
    Feature(
        "any_special_character",
        _use_text_counts(lambda counts: counts.detect_special_characters()),
        label="Surveys with emoji or markup",
        definition="1 if any text holds emoji, Markdown, HTML, a control character or another symbol",
        scale="share",
    ),
    Feature(
        "score_flesch_kincaid",
        _use_text_counts(lambda counts: counts.compute_reading_grades()),
        label="The reading grade",
        definition="Flesch-Kincaid grade of the question texts, each at least one sentence",
        salience=_STATISTIC_SALIENCE,
    ),
    Feature(
        "dist_unigrams",
        lambda samples: compute_shared(TextCounts, samples).unigrams,
        label="The choice of words",
        definition="Case-folded word frequencies",
        scale="terms",
        salience=_LENGTH_SALIENCE,
    ),
    Feature(
        "dist_bigrams",
        lambda samples: compute_shared(TextCounts, samples).bigrams,
        label="The choice of phrases",
        definition="Case-folded word-pair frequencies; no pair spans two texts",
        scale="terms",
        salience=_STATISTIC_SALIENCE,
    ),
    Feature(
        "invalid_reply",
        lambda samples: NumericColumn((~compute_shared(TextCounts, samples).is_valid).astype(float)),
        RateIncreaseRule(is_strict=True),
        label="Invalid replies",
        definition="1 if the reply was refused, filtered, cut off, not JSON or not a survey",
        scale="share",
    ),
)
KEY_POSITION_FEATURE = Feature(
    "correct_option_position",
    lambda samples: KeyPositionColumn.from_samples(samples),
    label="The position of the correct answer",
    definition="With `survey.answer`: how often the correct option is the first, the second and so on",
    scale="terms",
)
ALL_FEATURES = (*BUILT_IN_FEATURES, KEY_POSITION_FEATURE)


def list_features(
    custom_features: Sequence[CustomFeature] = (), uses_raw_psi: bool = False, mapped_keys: Collection[str] = ()
) -> tuple[Feature, ...]:
    """Return the built-in features and then `custom_features`, with `uses_raw_psi` set in each `DriftRule`.

    `mapped_keys` are the optional keys of `[survey]` that are set.
    """
    built_in_features = ALL_FEATURES if "answer" in mapped_keys else BUILT_IN_FEATURES
    features = (*built_in_features, *(_define_custom_feature(*entry) for entry in enumerate(custom_features)))
    drift_rule = DriftRule(uses_raw_psi)
    return tuple(
        replace(feature, decision_rule=drift_rule) if isinstance(feature.decision_rule, DriftRule) else feature
        for feature in features
    )


def _define_custom_feature(index: int, custom: CustomFeature) -> Feature:
    compute_values = _use_text_counts(lambda counts: counts.get_custom_values(index))
    return Feature(custom.name, compute_values, label=custom.name, definition="Defined in the config", custom=custom)
