"""The user prompts of the surveys that changed sharply, and their shared words. Both are excerpts."""

import math
from collections import Counter
from collections.abc import Iterable

from surveygate.metrics.words import fold_case, split_words
from surveygate.results import Measurements
from surveygate.stats.outcome import OutlierOutcome
from surveygate.support.text import truncate_text

_MAX_SHARED_WORDS = 5
_MIN_PROMPT_FRACTION = 0.2
_MIN_RATE_RATIO = 3
_FALSE_WORD_RATE = 0.05  # an upper bound on the probability of naming any word for randomly chosen prompts


def list_outlier_prompts(measurements: Measurements, outcome: OutlierOutcome) -> list[str]:
    return list(dict.fromkeys(filter(None, (measurements.all_pairing.head[row].prompt.text for row in outcome.rows))))


def describe_shared_words(measurements: Measurements, outcome: OutlierOutcome) -> str:
    """Name the words that are significantly more frequent in the prompts of `outcome`, or return "" if none is."""
    prompts = set(list_outlier_prompts(measurements, outcome))
    other_prompts = {sample.prompt.text for sample in measurements.all_pairing.head} - prompts - {""}
    counts, other_counts = _count_prompts_by_word(prompts), _count_prompts_by_word(other_prompts)
    scores = {}
    for word, count in counts.items() if other_prompts else ():
        rate, other_rate = count / len(prompts), other_counts[word] / len(other_prompts)
        if rate >= max(_MIN_PROMPT_FRACTION, _MIN_RATE_RATIO * other_rate):
            pooled_rate = (count + other_counts[word]) / (len(prompts) + len(other_prompts))
            scores[word] = len(prompts) * _compute_kl_divergence(rate, pooled_rate)
    # exp(-score) is the Chernoff bound on a word's p-value, to which a Bonferroni correction applies.
    vocabulary_size = len(counts.keys() | other_counts.keys())
    words = [word for word, score in scores.items() if score > math.log(vocabulary_size / _FALSE_WORD_RATE)]
    words.sort(key=lambda word: (-scores[word], word))
    quoted_words = ", ".join(f"“{truncate_text(word, 30)}”" for word in words[:_MAX_SHARED_WORDS])
    return f"Their prompts often say {quoted_words}." if words else ""


def _count_prompts_by_word(prompts: Iterable[str]) -> Counter[str]:
    return Counter(word for prompt in prompts for word in set(map(fold_case, split_words(prompt))))


def _compute_kl_divergence(rate: float, null_rate: float) -> float:
    return sum(p * math.log(p / q) for p, q in ((rate, null_rate), (1 - rate, 1 - null_rate)) if p)
