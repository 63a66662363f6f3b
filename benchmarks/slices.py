"""False alarms, detection and sample sizes with slices. Prints the table of docs/slices.md."""

import argparse
import operator
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from benchmarks import populations
from benchmarks.verdict import SEQUENTIAL_PLAN, count_pairs, run_test
from surveygate.metrics.slices import Slice
from surveygate.metrics.table import MetricTable
from surveygate.stats.adaptive import AdaptiveTest
from surveygate.surveys.survey import Survey

PROMPT_COUNT, TOPIC_COUNT = 240, 10
HEADERS = ["Case", "Data", "Runs that fail", "Names the slice", "Names another", "Mean pairs"]


def halve_questions(survey: Survey) -> Survey:
    return survey._replace(questions=survey.questions[: len(survey.questions) // 2])


def keep_one_question(survey: Survey) -> Survey:
    return survey._replace(questions=survey.questions[:1])


def drop_open_questions(survey: Survey) -> Survey:
    return survey._replace(questions=tuple(question for question in survey.questions if question.kind != "open_ended"))


def add_placeholder(survey: Survey) -> Survey:
    first, *others = survey.questions
    return survey._replace(questions=(first._replace(text=f"At [Company name]: {first.text}"), *others))


@dataclass(frozen=True)
class Case:
    mutate: Callable[[Survey], Survey] | None = None
    has_topics: bool = True  # if not, a random tenth of the surveys is mutated


CASES = {
    "No change, ten slices and the default ones": Case(),
    "No change, default slices": Case(has_topics=False),
    "One slice loses half its questions": Case(halve_questions),
    "One slice loses its open questions": Case(drop_open_questions),
    "One slice gains a placeholder": Case(add_placeholder),
    "A random tenth is halved": Case(halve_questions, has_topics=False),
    "A random tenth is cut to one question": Case(keep_one_question, has_topics=False),
}


@cache
def build_table(path: Path | None, mutate: Callable[[Survey], Survey] | None) -> MetricTable:
    """Return the table of all surveys, followed by their mutations."""
    samples = (
        populations.load_samples(path) if path else populations.load_corpus("v1") + populations.load_corpus("v1-again")
    )
    mutated = [replace(sample, survey=mutate(sample.survey)) for sample in samples] if mutate else []
    return populations.build_table([*samples, *mutated])


def simulate_check(case: Case, path: Path | None, random_generator: np.random.Generator) -> list[float]:
    """Return whether the check failed, named the mutated slice and named another, and its number of pairs."""
    table, prompts = build_table(path, case.mutate), random_generator.permutation(PROMPT_COUNT)
    survey_count = len(table) // (2 if case.mutate else 1)
    if path:
        base_rows, head_rows = random_generator.choice(survey_count, (2, PROMPT_COUNT), replace=False)
    else:
        is_swapped = random_generator.integers(2, size=PROMPT_COUNT)
        base_rows, head_rows = prompts + PROMPT_COUNT * is_swapped, prompts + PROMPT_COUNT * (1 - is_swapped)
    members = populations.index_default_slices((base_rows, head_rows))
    topics = random_generator.permutation(PROMPT_COUNT) % TOPIC_COUNT
    for topic in range(TOPIC_COUNT if case.has_topics else 0):
        members[Slice(f"topic={topic}", "", PROMPT_COUNT // TOPIC_COUNT, bool)] = np.flatnonzero(
            topics == topic
        ).tolist()
    if case.mutate:
        is_mutated = topics == 0 if case.has_topics else random_generator.random(PROMPT_COUNT) < 1 / TOPIC_COUNT
        head_rows = head_rows + survey_count * is_mutated
    test = AdaptiveTest(populations.DEFAULT_RULES, SEQUENTIAL_PLAN, members=members)
    analysis = run_test(test, table, (base_rows, head_rows))
    names = {outcome.slice.name for outcome in analysis.slices if outcome.fails}
    return [analysis.verdict == "fail", "topic=0" in names, bool(names - {"topic=0"}), count_pairs(analysis)]


def measure_case(name: str, path: Path | None, run_count: int, seed: int) -> list[str]:
    case, data_name = CASES[name], "independent" if path else "corpus"
    seeds = ([seed, zlib.crc32(f"{name} {data_name}".encode()), run] for run in range(run_count))
    fails, names_slice, names_other, pair_count = np.mean(
        [simulate_check(case, path, np.random.default_rng(seed)) for seed in seeds], axis=0
    )
    named = (
        [f"{names_slice:.1%}", f"{names_other:.1%}"]
        if case.mutate and case.has_topics
        else ["", f"{names_slice + names_other:.1%}"]
    )
    return [name, data_name, f"{fails:.1%}", *named, f"{pair_count:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", type=Path, help="a recording of 800 or more independent surveys, beside its config")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", default="", help="only the rows whose names match this regular expression")
    options = parser.parse_args()
    jobs = [
        partial(measure_case, name, path, options.runs, options.seed)
        for name in CASES
        for path in (None, options.surveys)
        if re.search(options.case, f"{name}: {'independent' if path else 'corpus'}")
    ]
    print(f"| {' | '.join(HEADERS)} |\n{'|---' * len(HEADERS)}|")
    with Pool() as pool:
        for row in pool.imap(operator.call, jobs):
            print(f"| {' | '.join(row)} |", flush=True)
