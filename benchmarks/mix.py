"""Unpaired recordings whose mix of use cases changes. Prints the table of docs/logs.md."""

import argparse
import operator
import zlib
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import populations
from benchmarks.populations import DEFAULT_RULES
from surveygate.metrics.slices import Slice
from surveygate.stats.adaptive import AdaptiveTest
from surveygate.stats.mix import do_prompts_differ, match_mix
from surveygate.stats.plan import plan_compare

ROW_COUNT, QUIZ_FRACTIONS = 400, (0.1, 0.5)
# The surveys have no prompts, so these are made from their titles. Half of the quizzes' do not say that they are one.
OPENINGS = ("Write a survey:", "I need questions for", "Please draft", "Make a form about")
QUIZ_OPENINGS = (*OPENINGS, "Write a quiz:", "I need a test for", "Please draft an assessment:", "Make a quiz about")
HEADERS = ["Case", "Exit 1", "No verdict", "Names the mix"]


class Case(NamedTuple):
    has_column: bool
    psi: float = 0


CASES = {
    "The mix changes, and a column records it": Case(has_column=True),
    "The mix changes, and no column records it": Case(has_column=False),
    "The mix changes, and each use case shifts by PSI 0.5": Case(has_column=True, psi=0.5),
}


def measure_case(name: str, path: Path, run_count: int) -> list[str]:
    """The longest 30% of the surveys stand for quizzes."""
    case, samples = (
        CASES[name],
        sorted(populations.load_samples(path), key=lambda s: len("".join(s.survey.list_texts()))),
    )
    boundary = len(samples) * 7 // 10
    groups = [
        populations.build_reweighted_population(group, "avg_n_words_per_question", "shift", case.psi)
        for group in (samples[:boundary], samples[boundary:])
    ]

    def write_prompt(random_generator: np.random.Generator, is_quiz: bool) -> str:
        """Use the title of any survey of that use case, so that a shift in the surveys does not shift the prompts."""
        row = random_generator.integers(*((boundary, len(samples)) if is_quiz else (0, boundary)))
        return f"{random_generator.choice(QUIZ_OPENINGS if is_quiz else OPENINGS)} {samples[row].survey.title}"

    table, results = populations.build_table(samples), []
    for run in range(run_count):
        random_generator = np.random.default_rng([zlib.crc32(name.encode()), run])
        others, quizzes = (np.array(group.sample_rows(random_generator, ROW_COUNT)) for group in groups)
        is_quiz = random_generator.random((2, ROW_COUNT)) < np.array(QUIZ_FRACTIONS)[:, None]
        rows = np.where(is_quiz, quizzes + boundary, others)
        members = {
            Slice(value, value, 0, bool): np.flatnonzero(is_quiz == (value == "quiz")).tolist()
            for value in (("survey", "quiz") if case.has_column else ())
        }
        mix = match_mix(members, ROW_COUNT, ROW_COUNT)
        sides = [side[kept] for side, kept in zip(rows, mix.rows, strict=True)]
        plan = plan_compare(DEFAULT_RULES, *map(len, sides), paired=False)
        test = AdaptiveTest(DEFAULT_RULES, plan, members=mix.select_members(members))
        has_failed = test.analyze_tables(*map(table.take, sides)).verdict == "fail"
        prompts = ([write_prompt(random_generator, row >= boundary) for row in side] for side in sides)
        is_confounded = has_failed and do_prompts_differ(*prompts)
        results.append(
            [has_failed and not is_confounded, is_confounded, [change.slice.name for change in mix.changes] == ["quiz"]]
        )
    return [name, *(f"{rate:.1%}" for rate in np.mean(results, axis=0))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", type=Path, help="a recording of 800 or more independent surveys, beside its config")
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    print(f"| {' | '.join(HEADERS)} |\n{'|---' * len(HEADERS)}|")
    with Pool() as pool:
        for row in pool.imap(
            operator.call, [partial(measure_case, name, options.surveys, options.runs) for name in CASES]
        ):
            print(f"| {' | '.join(row)} |", flush=True)
