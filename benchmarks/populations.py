"""Populations with a known drift, and random samples from them."""

import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.stats import rankdata

from surveygate.config.load import build_config
from surveygate.config.settings import Rules
from surveygate.metrics.features import BUILT_IN_FEATURES
from surveygate.metrics.slice_discovery import find_slices, index_slices
from surveygate.metrics.slices import Slice, SliceSettings
from surveygate.metrics.table import MetricTable, MetricTableBuilder
from surveygate.support.files import get_bundled_path
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.recordings import read_recording
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import UNSUPPORTED, InvalidReply, ParsedReply, Question, Survey

DEFAULT_RULES = Rules()
type RowIndices = tuple[np.ndarray, np.ndarray]  # of base and of head


@dataclass(frozen=True)
class Population:
    """The replies of both sides are rows of one table, from which `sample_rows` selects those of one run."""

    table: MetricTable
    sample_rows: Callable[[np.random.Generator, int], RowIndices]
    true_psi: dict[str, float] | None = None


def build_table(samples: Sequence[Sample], rules: Rules = DEFAULT_RULES) -> MetricTable:
    prompts = [sample.prompt.text for sample in samples]
    return MetricTableBuilder([*BUILT_IN_FEATURES, *rules.fault_types], prompts=prompts).add_samples(samples)


@cache
def load_samples(path: Path) -> list[Sample]:
    config_path = path.with_name("surveygate.toml")
    config = build_config(tomllib.loads(config_path.read_text()) if config_path.exists() else {}, str(config_path))
    return read_recording(path, SurveyParser(config.mapping), path.name, print)


def load_corpus(name: str) -> list[Sample]:
    return load_samples(get_bundled_path(f"recordings/{name}.jsonl"))


@cache
def build_corpus_table(*names: str) -> MetricTable:
    """Return the table of the bundled recordings `names`, in that order."""
    return build_table([sample for name in names for sample in load_corpus(name)])


@cache
def index_corpus_slices() -> dict[Slice, list[int]]:
    prompts = [sample.prompt for sample in load_corpus("v1")]
    return index_slices(find_slices(prompts, SliceSettings(), include_values=True), prompts)


def index_default_slices(rows: RowIndices, paired: bool = True) -> dict[Slice, list[int]]:
    """Return the positions in `rows` of each default slice. Rows that are not from the corpus get arbitrary prompts."""
    prompt_count = len(load_corpus("v1"))
    is_corpus = not ((rows[0] - rows[1]) % prompt_count).any()
    prompts = (rows[0] if is_corpus else np.arange(len(rows[0]) * (1 if paired else 2))) % prompt_count
    return {
        slice_: np.flatnonzero(np.isin(prompts, members)).tolist() for slice_, members in index_corpus_slices().items()
    }


def compute_population_psi(table: MetricTable, base_weights: np.ndarray, head_weights: np.ndarray) -> dict[str, float]:
    """Return each feature's exact PSI between two weightings of the rows, independently of `surveygate.stats`."""
    base, head = base_weights / base_weights.sum(), head_weights / head_weights.sum()
    psi_by_name = {}
    for name, values in table.columns.items():
        is_present = ~np.isnan(values)
        edges = np.unique(values[is_present])
        if len(edges) > 10:
            weights = (base + head)[is_present]
            edges = np.quantile(values[is_present], np.arange(1, 10) / 10, weights=weights, method="inverted_cdf")
        bins = np.where(is_present, np.searchsorted(edges, values), 11)
        psi_by_name[name] = _compute_floored_psi(np.bincount(bins, base), np.bincount(bins, head))
    for name, terms in table.terms.items():
        counts = [np.bincount(terms.codes, np.repeat(side, terms.lengths)) for side in (base, head)]
        codes = np.argsort(-(counts[0] + counts[1]))[:100]
        psi_by_name[name] = _compute_floored_psi(*(side[codes] / side[codes].sum() for side in counts), floor=0.0005)
    return psi_by_name


def _compute_floored_psi(base: np.ndarray, head: np.ndarray, floor: float = 0.005) -> float:
    base, head = np.maximum(base, floor), np.maximum(head, floor)
    return float(np.sum((head - base) * np.log(head / base)))


def build_paired_population(base_name: str, head_name: str, shuffle_sides: bool = False) -> Population:
    """Pair two bundled recordings. If `shuffle_sides`, each prompt's two replies go to random sides."""
    prompt_count = len(load_corpus(base_name))

    def sample_rows(random_generator: np.random.Generator, size: int) -> RowIndices:
        prompts = random_generator.choice(prompt_count, size, replace=size > prompt_count)
        is_swapped = random_generator.integers(2, size=size) * shuffle_sides
        return prompts + prompt_count * is_swapped, prompts + prompt_count * (1 - is_swapped)

    return Population(build_corpus_table(base_name, head_name), sample_rows)


def build_unpaired_population(samples: Sequence[Sample]) -> Population:
    def sample_rows(random_generator: np.random.Generator, size: int) -> RowIndices:
        rows = random_generator.choice(len(samples), 2 * size, replace=False)
        return rows[:size], rows[size:]

    return Population(build_table(samples), sample_rows)


def build_reweighted_population(samples: Sequence[Sample], feature: str, change: str, psi: float) -> Population:
    """Tilt the head's sampling weights along `feature` until the largest PSI of any feature is `psi`."""
    table = build_table([sample for sample in samples if isinstance(sample.survey, Survey)])
    ranks = rankdata(table.columns[feature]) / len(table) - 0.5
    tilt = {"shift": ranks, "spread": 4 * ranks**2, "pile-up": 1.0 * (np.abs(ranks - 0.15) < 0.05)}[change]

    def compute_true_psi(strength: float) -> dict[str, float]:
        return compute_population_psi(table, np.ones(len(table)), np.exp(strength * tilt))

    strength = brentq(lambda value: max(compute_true_psi(value).values()) - psi, 0, 12, xtol=1e-3) if psi else 0
    weights = np.exp(strength * tilt)

    def sample_rows(random_generator: np.random.Generator, size: int) -> RowIndices:
        base_rows = random_generator.choice(len(table), size)
        return base_rows, random_generator.choice(len(table), size, p=weights / weights.sum())

    return Population(table, sample_rows, compute_true_psi(strength))


def build_mixture_population(psi: float) -> Population:
    """Return highly correlated pairs, in which the head takes just enough replies from v2 to reach `psi`."""
    prompt_count, table = len(load_corpus("v1")), build_corpus_table("v1", "v1-again", "v2")

    def compute_true_psi(fraction: float) -> dict[str, float]:
        head_weights = np.repeat([1 - fraction, 1 - fraction, 2 * fraction], prompt_count)
        return compute_population_psi(table, np.repeat([1, 1, 0], prompt_count), head_weights)

    fraction = brentq(lambda value: max(compute_true_psi(value).values()) - psi, 0, 1, xtol=1e-4) if psi else 0

    def sample_rows(random_generator: np.random.Generator, size: int) -> RowIndices:
        prompts, is_swapped = random_generator.choice(prompt_count, size), random_generator.integers(2, size=size)
        head_recordings = np.where(random_generator.random(size) < fraction, 2, 1 - is_swapped)
        return prompts + prompt_count * is_swapped, prompts + prompt_count * head_recordings

    return Population(table, sample_rows, compute_true_psi(fraction))


def inject_defect(
    population: Population,
    samples: Sequence[Sample],
    mutate: Callable[[Survey], ParsedReply],
    head_rate: float,
    base_rate: float = 0,
) -> Population:
    """Apply `mutate` to each side's replies at its rate. `samples` are the rows of `population.table`."""
    mutated = [
        replace(sample, survey=mutate(sample.survey)) if isinstance(sample.survey, Survey) else sample
        for sample in samples
    ]

    def sample_rows(random_generator: np.random.Generator, size: int) -> RowIndices:
        base_rows, head_rows = population.sample_rows(random_generator, size)
        is_mutated = random_generator.random((2, size)) < [[base_rate], [head_rate]]
        return base_rows + len(samples) * is_mutated[0], head_rows + len(samples) * is_mutated[1]

    return Population(population.table.concatenate(build_table(mutated)), sample_rows)


def invalidate_reply(_: Survey) -> ParsedReply:
    return InvalidReply("not JSON")


def add_unsupported_question(survey: Survey) -> ParsedReply:
    return survey._replace(questions=(*survey.questions, Question("Where was this?", UNSUPPORTED, "map_pin")))


def add_opening_phrase(survey: Survey) -> ParsedReply:
    questions = (question._replace(text=f"In your view, {question.text}") for question in survey.questions)
    return survey._replace(questions=tuple(questions))
