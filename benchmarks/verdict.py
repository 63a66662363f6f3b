"""False alarm rates, power and sample sizes on seeded samples. Prints the tables of docs/method.md."""

import argparse
import operator
import re
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from benchmarks import populations
from benchmarks.populations import DEFAULT_RULES, Population, RowIndices
from surveygate.config.settings import Expectation, Rules
from surveygate.errors import TooFewPairsError
from surveygate.metrics.table import MetricTable
from surveygate.stats.adaptive import AdaptiveTest
from surveygate.stats.drift import DriftStatistics
from surveygate.stats.outcome import AnalysisResult
from surveygate.stats.plan import AnalysisPlan, plan_check, plan_compare
lazy from benchmarks.rivals import RIVALS

type PopulationFactory = Callable[[], Population]

SEQUENTIAL_PLAN = plan_check(DEFAULT_RULES, DEFAULT_RULES.max_prompts)
CHANGES = {
    "shift in a count": ("n_generated_questions", "shift"),
    "shift in a length": ("n_characters_in_survey", "shift"),
    "change of spread": ("n_characters_in_survey", "spread"),
}


def run_analysis(
    population: Population,
    rows: RowIndices,
    plan: AnalysisPlan = SEQUENTIAL_PLAN,
    expectations: Sequence[Expectation] = (),
    rules: Rules = DEFAULT_RULES,
) -> AnalysisResult:
    """Return the result on `rows`, with the default slices."""
    members = populations.index_default_slices(rows, plan.paired)
    return run_test(AdaptiveTest(rules, plan, expectations, members), population.table, rows, plan)


def run_test(
    test: AdaptiveTest, table: MetricTable, rows: RowIndices, plan: AnalysisPlan = SEQUENTIAL_PLAN
) -> AnalysisResult:
    return (test.analyze_population if plan.is_sequential else test.analyze_tables)(*map(table.take, rows))


def count_pairs(analysis: AnalysisResult) -> int:
    """Return the size of the random sample, plus the pairs that were added for slices."""
    return len(set(range(analysis.sample_counts[0])).union(*(outcome.rows[0] for outcome in analysis.slices)))


def sample_runs(seed_name: str, population: Population, size: int, run_count: int) -> list[RowIndices]:
    seed = zlib.crc32(seed_name.encode())
    return [population.sample_rows(np.random.default_rng([seed, run]), size) for run in range(run_count)]


def build_unchanged_corpus() -> Population:
    return populations.build_paired_population("v1", "v1-again", shuffle_sides=True)


def build_edited_corpus() -> Population:
    return populations.build_paired_population("v1", "v2")


def build_defective_corpus(mutate: Callable, head_rate: float, base_rate: float = 0) -> Population:
    samples = populations.load_corpus("v1") + populations.load_corpus("v1-again")
    return populations.inject_defect(build_unchanged_corpus(), samples, mutate, head_rate, base_rate)


def build_independent_population(path: Path, *change: str, psi: float = 0) -> Population:
    samples = populations.load_samples(path)
    if change:
        return populations.build_reweighted_population(samples, *change, psi)
    return populations.build_unpaired_population(samples)


def measure_failure_rate(name: str, build: PopulationFactory, plan: AnalysisPlan, run_count: int) -> list[str]:
    population, results = build(), []
    for rows in sample_runs(name, population, plan.interim_sample_sizes[-1], run_count):
        try:
            analysis = run_analysis(population, rows, plan)
            result = analysis.verdict == "fail", count_pairs(analysis)
        except TooFewPairsError:  # enough pairs to fail, but not to pass
            result = False, plan.interim_sample_sizes[-1]
        results.append([*result, *(apply_rule(*map(population.table.take, rows)) for apply_rule in RIVALS.values())])
    failure_rate, pair_count, *rival_rates = np.mean(results, axis=0)
    return [name, f"{failure_rate:.1%}", f"{pair_count:.1f}", *(f"{rate:.1%}" for rate in rival_rates)]


def measure_accuracy(name: str, build: PopulationFactory, run_count: int) -> list[str]:
    """Return the mean error and coverage at 100 pairs, for the most drifted numeric feature and for the worst one."""
    population, errors, is_covered = build(), [], []
    true_values = [population.true_psi[feature] for feature in population.table.columns]
    for rows in sample_runs(name, population, 100, run_count):
        base, head = map(population.table.take, rows)
        estimates = [DriftStatistics(feature, base, head, paired=True).estimate for feature in base.columns]
        pairs = list(zip(estimates, true_values, strict=True))
        errors.append([estimate.psi - truth for estimate, truth in pairs])
        is_covered.append([estimate.lower_bound <= truth <= estimate.upper_bound for estimate, truth in pairs])
    error, coverage, index = np.mean(errors, axis=0), np.mean(is_covered, axis=0), np.argmax(true_values)
    worst = f"{max(error, key=abs):+.3f}", f"{coverage.min():.1%}"
    return [name, f"{error[index]:+.3f}", f"{coverage[index]:.1%}", *worst]


def list_check_cases(path: Path) -> dict[str, PopulationFactory]:
    """Each case's name is also its random seed."""
    independent, mixture = partial(build_independent_population, path), populations.build_mixture_population
    invalid = partial(build_defective_corpus, populations.invalidate_reply)
    return {
        "No change: corpus": build_unchanged_corpus,
        "No change: independent": independent,
        "PSI 0.05: corpus": partial(mixture, 0.05),
        "PSI 0.05: independent": partial(independent, *CHANGES["shift in a count"], psi=0.05),
        "Corpus v1 to v2": build_edited_corpus,
        **{
            f"PSI {psi}: {name}": partial(independent, *change, psi=psi)
            for psi in (0.5, 0.3)
            for name, change in CHANGES.items()
        },
        "PSI 0.3: corpus": partial(mixture, 0.3),
        "PSI 0.5: pile-up": partial(independent, "avg_word_length", "pile-up", psi=0.5),
        "Invalid replies, 0% to 10%": partial(invalid, 0.1),
        "Invalid replies, 5% to 15%": partial(invalid, 0.15, 0.05),
        "Invalid replies, 5% to 5%": partial(invalid, 0.05, 0.05),
        "One survey in five gains an unsupported question": partial(
            build_defective_corpus, populations.add_unsupported_question, 0.2
        ),
        "Every question gains an opening phrase": partial(build_defective_corpus, populations.add_opening_phrase, 1),
    }


def list_tables(path: Path, run_count: int) -> dict[str, tuple[list[str], list[Callable[[], list[str]]]]]:
    """Return each table's headers, and a job for each of its rows."""
    independent = partial(build_independent_population, path)
    unchanged_cases = {"paired": build_unchanged_corpus, "unpaired": independent}
    accuracy_cases = {"No change": partial(independent, *CHANGES["shift in a count"])}
    for psi in (0.1, 0.3, 0.5):
        for name, change in CHANGES.items():
            accuracy_cases[f"PSI {psi}: {name}"] = partial(independent, *change, psi=psi)
        accuracy_cases[f"PSI {psi}: corpus"] = partial(populations.build_mixture_population, psi)
    measure = partial(measure_failure_rate, run_count=run_count)
    return {
        "check": (
            ["Case", "Runs that fail", "Mean pairs", *RIVALS],
            [partial(measure, name, build, SEQUENTIAL_PLAN) for name, build in list_check_cases(path).items()],
        ),
        "compare": (
            ["No change", "Runs that fail", "Rows", *RIVALS],
            [
                partial(
                    measure, f"{name}, {size} rows", build, plan_compare(DEFAULT_RULES, size, size, name == "paired")
                )
                for name, build in unchanged_cases.items()
                for size in (20, 50, 100, 400)
            ],
        ),
        "accuracy": (
            ["Case", "Mean error", "Coverage", "Worst error", "Worst coverage"],
            [partial(measure_accuracy, name, build, run_count) for name, build in accuracy_cases.items()],
        ),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", type=Path, help="a recording of 800 or more independent surveys, beside its config")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--table", action="append", choices=["check", "compare", "accuracy"])
    parser.add_argument("--case", default="", help="only the rows whose names match this regular expression")
    options = parser.parse_args()
    with Pool() as pool:
        for title, (headers, jobs) in list_tables(options.surveys, options.runs).items():
            if title in (options.table or [title]):
                selected_jobs = [job for job in jobs if re.search(options.case, str(job.args[0]))]
                for row in chain([headers, ["---"] * len(headers)], pool.imap(operator.call, selected_jobs)):
                    print(f"| {' | '.join(row)} |", flush=True)
