"""What the offered `[[expect]]` block names, and whether it makes the rerun pass. Prints a table of docs/method.md."""

import argparse
import re
import tomllib
from collections.abc import Callable, Sequence
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import populations
from benchmarks.populations import DEFAULT_RULES, Population, RowIndices
from benchmarks.verdict import (
    CHANGES,
    SEQUENTIAL_PLAN,
    build_independent_population,
    count_pairs,
    run_analysis,
    run_test,
    sample_runs,
)
from surveygate.config.settings import Expectation, Policy
from surveygate.pipeline.continuation import continue_comparison
from surveygate.report.next_steps import format_expect_block
from surveygate.results import ComparisonResult, Measurements, RunResult
from surveygate.stats.adaptive import AdaptiveTest
from surveygate.stats.outcome import AnalysisResult
from surveygate.stats.plan import plan_check
from surveygate.stats.sequential import SequentialTest
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.survey import ParsedReply, Question, Survey

type AnalyzeRows = Callable[[Sequence[Expectation]], AnalysisResult]

FULL_PLAN = plan_check(DEFAULT_RULES, DEFAULT_RULES.max_prompts, full=True)
HEADERS = ["Case", "Rerun passes", "Side effect named", "Pairs to the verdict", "Pairs in all", "`baseline` passes"]
UNUSED_ENTRY = Expectation("", down=("n_open_ended_questions",), change="change", faults=("placeholder",))


class SideEffect(NamedTuple):
    mutate: Callable[[Survey], ParsedReply]
    rate: float
    metric_name: str


def add_email_question(survey: Survey) -> ParsedReply:
    question = Question("What is your email address?", "contact_info", "contact_info")
    return survey._replace(questions=(question, *survey.questions[1:]))


def add_placeholder(survey: Survey) -> ParsedReply:
    first, *others = survey.questions
    return survey._replace(questions=(first._replace(text=f"At [Company Name]: {first.text}"), *others))


SIDE_EFFECTS = {
    "30% gain an email question": SideEffect(add_email_question, 0.3, "n_contact_info_questions"),
    "15% gain a placeholder": SideEffect(add_placeholder, 0.15, "placeholder"),
}


@cache
def build_population(path: Path | None, is_edited: bool, side_effect: SideEffect | None = None) -> Population:
    """Use the corpus if `path` is None. With one seed, `is_edited` alters neither the base nor the mutated rows."""
    if path:
        samples = [sample for sample in populations.load_samples(path) if isinstance(sample.survey, Survey)]
        population = build_independent_population(path, *CHANGES["shift in a count"], psi=1.0 if is_edited else 0)
    else:
        head_name = "v2" if is_edited else "v1-again"
        samples = populations.load_corpus("v1") + populations.load_corpus(head_name)
        population = populations.build_paired_population("v1", head_name)
    return populations.inject_defect(population, samples, *side_effect[:2]) if side_effect else population


def create_analyzer(population: Population, rows: RowIndices) -> AnalyzeRows:
    """Return `run_analysis` for `rows`, memoizing the permutation tests, since they are the same in every rerun."""
    first_test = SequentialTest(DEFAULT_RULES, SEQUENTIAL_PLAN)
    drift_tests = {}
    members = populations.index_default_slices(rows)

    class MemoizedTest(SequentialTest):
        def _test_drift(self, *arguments):
            if self._analysis_index not in drift_tests:
                self._permutation_test = first_test._permutation_test  # it holds the alpha spent so far
                drift_tests[self._analysis_index] = super()._test_drift(*arguments)
            return drift_tests[self._analysis_index]

    def analyze_rows(expectations: Sequence[Expectation]) -> AnalysisResult:
        test = AdaptiveTest(DEFAULT_RULES, SEQUENTIAL_PLAN, expectations, members)
        test._whole_test = MemoizedTest(DEFAULT_RULES, SEQUENTIAL_PLAN, expectations)
        return run_test(test, population.table, rows)

    return analyze_rows


def simulate_check(analyze_rows: AnalyzeRows) -> tuple[list[Expectation], list[int]]:
    """Return the entries of the offered block, and the pairs that the verdict and each continuation used."""
    pair_counts = []

    def compare_rows(policy: Policy) -> ComparisonResult:
        analysis = analyze_rows(policy.expectations)
        pair_counts.append(count_pairs(analysis))
        measurements = Measurements(analysis, None, None, Pairing([], []), None)
        return ComparisonResult("", analysis.verdict, measurements=measurements, fingerprint="change")

    comparison, error = continue_comparison(compare_rows(Policy()), Policy(), compare_rows)
    if error:
        raise error
    block = format_expect_block(RunResult(comparisons=[comparison])) or ""
    return list(map(Expectation.from_dict, tomllib.loads(block).get("expect", []))), pair_counts


def measure_acceptance(name: str, path: Path | None, side_effect: SideEffect, run_count: int) -> str:
    edited, alone = (build_population(path, is_edited, side_effect) for is_edited in (True, False))
    runs = (sample_runs(name, population, DEFAULT_RULES.max_prompts, run_count) for population in (edited, alone))
    rerun_passes, is_named, pair_counts, baseline_passes = [], [], [], []
    for rows, alone_rows in zip(*runs, strict=True):
        analyze_rows = create_analyzer(edited, rows)
        entries, counts = simulate_check(analyze_rows)
        rerun = analyze_rows(entries)
        rerun_passes.append(rerun.verdict == "pass" and count_pairs(rerun) <= max(counts))
        pair_counts.append((counts[0], max(counts)))
        baseline_passes.append(run_analysis(edited, rows, FULL_PLAN, entries).verdict == "pass")
        if run_analysis(alone, alone_rows).verdict == "fail":
            names = [name for entry in entries for name in (*entry.up, *entry.may_move, *entry.faults)]
            is_named.append(side_effect.metric_name in names or rerun.verdict == "fail")
    rates = f"{np.mean(rerun_passes):.1%} | {np.mean(is_named):.1%} of {len(is_named)}"
    verdict_pairs, total_pairs = np.mean(pair_counts, axis=0)
    return f"| {name} | {rates} | {verdict_pairs:.0f} | {total_pairs:.0f} | {np.mean(baseline_passes):.1%} |"


def measure_false_alarms(name: str, path: Path | None, run_count: int) -> str:
    population = build_population(path, False) if path else populations.build_paired_population("v1", "v1-again", True)
    runs = sample_runs(name, population, DEFAULT_RULES.max_prompts, run_count)
    failure_count = sum(run_analysis(population, rows, expectations=[UNUSED_ENTRY]).verdict == "fail" for rows in runs)
    return f"{name}: {failure_count} of {run_count} runs fail"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", type=Path, help="a recording of 800 or more independent surveys, beside its config")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--case", default="", help="only the rows whose names match this regular expression")
    options = parser.parse_args()
    paths = {"Corpus": None, "Independent": options.surveys}
    jobs = [
        partial(measure_acceptance, f"{data_name}: {effect_name}", path, side_effect)
        for data_name, path in paths.items()
        for effect_name, side_effect in SIDE_EFFECTS.items()
    ] + [partial(measure_false_alarms, f"{data_name}: no change", path) for data_name, path in paths.items()]
    print(f"| {' | '.join(HEADERS)} |\n{'|---' * len(HEADERS)}|")
    with Pool() as pool:
        for task in [pool.apply_async(job, [options.runs]) for job in jobs if re.search(options.case, job.args[0])]:
            print(task.get(), flush=True)
