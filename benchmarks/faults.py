"""Detection and false alarm rates of faults, on seeded samples. Prints a table of docs/faults.md."""

import argparse
import math
import operator
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing import Pool

import numpy as np

from benchmarks import question_fault_injection, request_fault_injection
from benchmarks.populations import DEFAULT_RULES, Population, RowIndices, build_table, load_corpus
from benchmarks.verdict import PopulationFactory, run_analysis, sample_runs
from surveygate.config.settings import JudgeConfig, Rules
from surveygate.metrics.faults.requested_count import parse_requested_count
from surveygate.metrics.features import BUILT_IN_FEATURES
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import FaultInstance

JUDGE_RULES = replace(DEFAULT_RULES, judge=JudgeConfig("simulated/judge"))
_SATURATED_FAULT = "overlapping_ranges"
# Longer surveys drift, which would end each run at its first analysis.
_SATURATED_FAULT_RULES = replace(
    DEFAULT_RULES,
    ignore=tuple(
        metric.name for metric in (*BUILT_IN_FEATURES, *DEFAULT_RULES.fault_types) if metric.name != _SATURATED_FAULT
    ),
)
_COPY_COUNT = 4  # of each survey, so that a fault takes varied forms and the judge's errors are independent
INJECTORS: dict[str, Callable[[Sample, random.Random], Sample]] = {
    **{
        name: lambda sample, generator, inject=inject: replace(sample, survey=inject(sample.survey, generator))
        for name, inject in question_fault_injection.QUESTION_FAULT_INJECTORS.items()
    },
    **request_fault_injection.REQUEST_FAULT_INJECTORS,
}


def build_population(
    clean: Sequence[Sample],
    faulty: Sequence[Sample],
    fault_rate: float,
    is_reversed: bool,
    rules: Rules = DEFAULT_RULES,
) -> Population:
    """Take head replies (base replies if `is_reversed`) from `faulty` at `fault_rate`, and all others from `clean`.

    Both lists have the layout of `list_corpus_samples`.
    """
    prompt_count = len(load_corpus("v1"))

    def sample_rows(random_generator: np.random.Generator, size: int) -> RowIndices:
        prompts = random_generator.choice(prompt_count, size, replace=False)
        is_swapped = random_generator.integers(2, size=size)
        copy_offsets = 2 * prompt_count * random_generator.integers(_COPY_COUNT, size=size)
        is_faulty = random_generator.random(size) < fault_rate
        base = prompts + prompt_count * is_swapped + copy_offsets
        head = prompts + prompt_count * (1 - is_swapped) + copy_offsets + len(clean) * is_faulty
        return (head, base) if is_reversed else (base, head)

    return Population(build_table([*clean, *faulty], rules), sample_rows)


def list_corpus_samples() -> list[Sample]:
    return [*load_corpus("v1"), *load_corpus("v1-again")] * _COPY_COUNT


def inject_fault(name: str, is_reversed: bool) -> Population:
    random_generator, samples = random.Random(name), list_corpus_samples()
    return build_population(
        samples, [INJECTORS[name](sample, random_generator) for sample in samples], 0.2, is_reversed
    )


def inject_wrong_counts(is_reversed: bool) -> Population:
    """Give each prompt that states a question count one question too many or too few."""

    def violate_count(sample: Sample) -> Sample:
        if not (requested := parse_requested_count(sample.prompt.text)):
            return sample
        wrong_count = requested.maximum + 1 if requested.maximum else requested.minimum - 1
        questions = (*sample.survey.questions, *extra_questions)[:wrong_count]
        return replace(sample, survey=sample.survey._replace(questions=questions))

    extra_questions = [question for sample in load_corpus("v2")[:9] for question in sample.survey.questions]
    return build_population(list_corpus_samples(), list(map(violate_count, list_corpus_samples())), 1, is_reversed)


def inject_wrong_languages(is_reversed: bool) -> Population:
    """Translate one prompt in ten, and give those prompts surveys in the wrong language."""
    prompt_count = len(load_corpus("v1"))
    pairs = [
        request_fault_injection.create_language_pair(sample, random.Random(index % prompt_count))
        if index % 10 == 0
        else (sample, sample)
        for index, sample in enumerate(list_corpus_samples())
    ]
    return build_population(*map(list, zip(*pairs, strict=True)), 1, is_reversed)


def saturate_fault(count_factor: int, length_factor: int) -> Population:
    """Flag one question of every survey, and each other question with a probability that varies by survey.

    A head survey concatenates `length_factor` such surveys, each with `count_factor` times as many flags.
    """
    random_generator = random.Random(0)

    def flag_questions(sample: Sample, count_factor: int, length_factor: int) -> Sample:
        length, instances = len(sample.survey.questions), list(sample.survey.faults)
        for offset in range(0, length_factor * length, length):
            count = count_factor * (1 + random_generator.binomialvariate(length - 1, random_generator.uniform(0, 0.3)))
            instances += (FaultInstance(_SATURATED_FAULT, offset + index, "") for index in range(min(count, length)))
        questions = sample.survey.questions * length_factor
        return replace(sample, survey=sample.survey._replace(questions=questions, faults=tuple(instances)))

    base, head = (
        [flag_questions(sample, *factors) for sample in list_corpus_samples()]
        for factors in ((1, 1), (count_factor, length_factor))
    )
    return build_population(base, head, count_factor * length_factor > 1, False)


def simulate_judge(fault_rate: float) -> Population:
    """Simulate a judge with a 25% false negative rate and a 10% false positive rate."""
    random_generator, instances = random.Random(0), (FaultInstance("assumption", 0, ""),)

    def flag_samples(probability: float) -> list[Sample]:
        return [
            replace(sample, judge_faults=instances if random_generator.random() < probability else ())
            for sample in list_corpus_samples()
        ]

    return build_population(flag_samples(0.1), flag_samples(0.75), fault_rate, False, JUDGE_RULES)


def measure_detection_rate(
    name: str, factories: Sequence[PopulationFactory], fault_name: str | None, rules: Rules, run_count: int
) -> list[str]:
    """If `fault_name` is None, any failed fault counts as a detection."""
    results = []
    for population in (build() for build in factories):
        for rows in sample_runs(name, population, rules.max_prompts, math.ceil(run_count / len(factories))):
            analysis = run_analysis(population, rows, rules=rules)
            faults = [outcome for scope in (analysis, *analysis.slices) for outcome in scope.faults]
            is_detected = any(outcome.fails and fault_name in (outcome.name, None) for outcome in faults)
            results.append([is_detected, analysis.verdict == "fail", analysis.sample_counts[0]])
    detection_rate, failure_rate, pair_count = np.mean(results, axis=0)
    return [name, f"{detection_rate:.1%}", f"{failure_rate:.1%}", f"{pair_count:.1f}"]


# Each case's name is also its random seed.
CASES: dict[str, tuple[Sequence[PopulationFactory], str | None, Rules]] = {
    "Only stated counts stop being obeyed": ([partial(inject_wrong_counts, False)], "wrong_count", DEFAULT_RULES),
    "Only the tenth of prompts not in English do": (
        [partial(inject_wrong_languages, False)],
        "wrong_language",
        DEFAULT_RULES,
    ),
    **{
        f"`{name}` in one survey in five": ([partial(inject_fault, name, False)], name, DEFAULT_RULES)
        for name in INJECTORS
    },
    "Simulated judge, no change": ([partial(simulate_judge, 0)], None, JUDGE_RULES),
    "Simulated judge, a fault in one survey in three": ([partial(simulate_judge, 1 / 3)], "assumption", JUDGE_RULES),
    "Saturated fault, no change": ([partial(saturate_fault, 1, 1)], None, DEFAULT_RULES),
    "Saturated fault that doubles": ([partial(saturate_fault, 2, 1)], _SATURATED_FAULT, DEFAULT_RULES),
    "Saturated fault, surveys twice as long at the same rate": (
        [partial(saturate_fault, 1, 2)],
        _SATURATED_FAULT,
        _SATURATED_FAULT_RULES,
    ),
    "Undone: each rule fault in turn": ([partial(inject_fault, name, True) for name in INJECTORS], None, DEFAULT_RULES),
    "Undone: counts and languages": (
        [partial(inject_wrong_counts, True), partial(inject_wrong_languages, True)],
        None,
        DEFAULT_RULES,
    ),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--case", default="", help="only the rows whose names match this regular expression")
    options = parser.parse_args()
    print("| Case | Fail, naming the fault | Fail | Mean pairs |\n|---|---|---|---|")
    with Pool() as pool:
        names = [name for name in CASES if re.search(options.case, name)]
        jobs = [partial(measure_detection_rate, name, *CASES[name], options.runs) for name in names]
        for row in pool.imap(operator.call, jobs):
            print(f"| {' | '.join(row)} |", flush=True)
