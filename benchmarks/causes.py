"""The accuracy and cost of attribution, on seeded samples. Prints the tables of docs/causes.md."""

import argparse
import operator
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, islice
from multiprocessing import Pool
from pathlib import Path
from statistics import NormalDist
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.stats import rankdata

from benchmarks import question_fault_injection
from benchmarks.populations import (
    DEFAULT_RULES,
    build_table,
    compute_population_psi,
    index_default_slices,
    load_samples,
)
from benchmarks.verdict import SEQUENTIAL_PLAN, run_test
from surveygate.attribution.edits import EditSet
from surveygate.attribution.likelihood import AttributionTarget, compute_log_odds, list_attribution_targets
from surveygate.attribution.narrowing import Narrowing
from surveygate.attribution.search import AttributionSearch
from surveygate.metrics.table import MetricTable
from surveygate.sources.request_template import RequestTemplate
from surveygate.sources.source import Source
from surveygate.sources.template import parse_template
from surveygate.sources.text_request import USER_PROMPT_TEMPLATE, TextRequest
from surveygate.stats.adaptive import AdaptiveTest
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import Survey

QUESTION_COUNT, WORD_LENGTH = "n_generated_questions", "avg_word_length"
BLOCK_LENGTH = 200


@dataclass(frozen=True)
class Scenario:
    """A simulated model. Each cause multiplies the sampling weight of each row of `table` by a factor."""

    table: MetricTable
    base_weights: np.ndarray
    cause_factors: Sequence[np.ndarray]
    requires_all_causes: bool = False
    features: Sequence[str] = ()

    def sample_rows(self, random_generator: np.random.Generator, design: np.ndarray) -> np.ndarray:
        """Return a row index for each row of `design`, whose leading columns say which causes are applied."""
        if not self.cause_factors:
            return random_generator.choice(len(self.table), len(design), p=self.base_weights / self.base_weights.sum())
        design = design[:, : len(self.cause_factors)]
        design = design & design.all(axis=1, keepdims=True) if self.requires_all_causes else design
        rows = np.zeros(len(design), dtype=int)
        for pattern in np.unique(design, axis=0):
            weights = self.base_weights * np.prod(np.array(self.cause_factors)[pattern], axis=0)
            has_pattern = (design == pattern).all(axis=1)
            rows[has_pattern] = random_generator.choice(len(weights), has_pattern.sum(), p=weights / weights.sum())
        return rows


def load_valid_samples(path: Path) -> list[Sample]:
    return [sample for sample in load_samples(path) if isinstance(sample.survey, Survey)]


def build_shift_scenario(path: Path, psi: float, features: Sequence[str]) -> Scenario:
    table = build_table(load_valid_samples(path))
    weights, cause_factors = np.ones(len(table)), []

    def compute_excess_psi(strength: float, ranks: np.ndarray) -> float:
        return max(compute_population_psi(table, weights, np.exp(strength * ranks)).values()) - psi

    for feature in features:
        ranks = rankdata(table.columns[feature]) / len(table) - 0.5
        cause_factors.append(np.exp(brentq(compute_excess_psi, 0, 12, args=(ranks,)) * ranks))
    return Scenario(table, weights, cause_factors, features=features)


def build_fault_scenario(path: Path) -> Scenario:
    random_generator, clean, inject = (
        random.Random(0),
        load_valid_samples(path),
        question_fault_injection.QUESTION_FAULT_INJECTORS["placeholder"],
    )
    faulty = [replace(sample, survey=inject(sample.survey, random_generator)) for sample in clean]
    epsilon = 1e-9
    base_weights, factors = np.repeat([1, epsilon], len(clean)), np.repeat([1, 1 / epsilon], len(clean))
    return Scenario(build_table([*clean, *faulty]), base_weights, [factors])


def run_leave_one_out(
    scenario: Scenario,
    random_generator: np.random.Generator,
    edit_count: int,
    call_count: int,
    tables: Sequence[MetricTable],
    targets: Sequence[AttributionTarget],
) -> set[int]:
    """The baseline method: split `call_count` among variants that each omit one edit, and test each against head."""
    base, head = tables
    design = np.repeat(~np.eye(edit_count, dtype=bool), max(call_count // edit_count, 1), axis=0)
    variants, attributed_edits = scenario.table.take(scenario.sample_rows(random_generator, design)), set()
    for target in targets:
        log_odds = compute_log_odds(target, base, head, variants, np.arange(len(design)) % len(base))[0]
        log_odds = log_odds.reshape(edit_count, -1)
        head_log_odds = compute_log_odds(target, base, head, head, np.roll(np.arange(len(head)), 1))[0]
        standard_error = head_log_odds.std() * np.sqrt(1 / log_odds.shape[1] + 1 / len(head_log_odds))
        z_scores = (head_log_odds.mean() - log_odds.mean(axis=1)) / (standard_error + 1e-9)
        if z_scores.max() > NormalDist().inv_cdf(1 - 0.05 / edit_count / len(targets)):
            attributed_edits.add(int(z_scores.argmax()))
    return attributed_edits


def generate_failed_checks(
    seed_name: str, scenario: Scenario
) -> Iterator[tuple[int, list[np.ndarray], list[AttributionTarget]]]:
    """Yield the seed, rows and targets of each check that fails. With two causes, both their features must fail."""
    shape = DEFAULT_RULES.max_prompts, len(scenario.cause_factors)
    for seed in count():
        random_generator = np.random.default_rng([zlib.crc32(seed_name.encode()), seed])
        rows = [scenario.sample_rows(random_generator, np.full(shape, is_head)) for is_head in (False, True)]
        test = AdaptiveTest(DEFAULT_RULES, SEQUENTIAL_PLAN, (), index_default_slices(rows, SEQUENTIAL_PLAN.paired))
        analysis = run_test(test, scenario.table, rows)
        targets = list_attribution_targets(analysis)
        has_all_targets = len(scenario.features) < 2 or set(scenario.features) <= {target.name for target in targets}
        if analysis.verdict == "fail" and has_all_targets:
            yield seed, [side[test.sampler.indices] for side in rows], targets


def run_search(
    scenario: Scenario, edit_count: int, seed: int, rows: list[np.ndarray], targets: list[AttributionTarget]
) -> list[float]:
    """Return whether it is correct, whether it has a false positive, its calls, and whether the baseline is correct."""
    random_generator, tables = np.random.default_rng([seed, 1]), list(map(scenario.table.take, rows))
    search = AttributionSearch(edit_count, targets, *tables, seed, False)
    variant_rows = scenario.sample_rows(random_generator, search.design_matrix)
    for call_count in search.interim_sample_sizes:
        if result := search.analyze_samples(*tables, scenario.table.take(variant_rows[:call_count])):
            break
    true_edits, attributed_edits = set(range(len(scenario.cause_factors))), set(result.causes.values())
    return [
        not attributed_edits if scenario.requires_all_causes else attributed_edits >= true_edits,
        bool({*attributed_edits, *result.interacting_edits} - true_edits),
        call_count,
        run_leave_one_out(scenario, random_generator, edit_count, call_count, tables, targets) >= true_edits,
    ]


def measure_cases(
    build: Callable[[], Scenario], cases: dict[str, tuple[int, Callable[[Scenario], Scenario] | None]], run_count: int
) -> str:
    """Return table rows. Each case has an edit count and may modify the scenario; all use the same failed checks."""
    scenario, lines = build(), []
    checks = list(islice(generate_failed_checks(next(iter(cases)), scenario), run_count))
    for name, (edit_count, modify) in cases.items():
        case_scenario, salt = modify(scenario) if modify else scenario, zlib.crc32(name.encode())
        results = np.array([run_search(case_scenario, edit_count, salt + seed, *check) for seed, *check in checks])
        accuracy, false_positive_rate, call_count, baseline_accuracy = results.mean(axis=0)
        figures = f"{accuracy:.1%} | {false_positive_rate:.1%} | {call_count:.1f} | {results[:, 2].max():.0f}"
        lines.append(f"| {name} | {figures} | {'' if modify else f'{baseline_accuracy:.1%}'} |")
    return "\n".join(lines)


@dataclass(frozen=True)
class BlockCase:
    """A change with one block of `BLOCK_LENGTH` lines, of which `cause_count` at random are the cause."""

    kind: Literal["added", "removed", "rewritten", "among others"] = "added"
    cause_count: int = 1
    combine_causes: Callable[..., np.ndarray] = np.all  # the probability that a variant resembles head
    are_adjacent: bool = False

    def build_edit_set(self) -> EditSet:
        old_lines, new_lines = (
            [f"{words} {index}." for index in range(BLOCK_LENGTH)] for words in ("Keep to rule", "Obey law number")
        )
        base = old_lines if self.kind in ("removed", "rewritten") else []
        head = [] if self.kind == "removed" else new_lines
        head += [f"\nBe polite {index}." for index in range(4)] if self.kind == "among others" else []
        texts = ("\n".join(["Write a survey.", *lines]) for lines in (base, head))
        requests = (TextRequest("openai/m", parse_template(text), USER_PROMPT_TEMPLATE) for text in texts)
        return EditSet(*(RequestTemplate.from_text(Source("prompt.txt"), request) for request in requests))


def run_block_search(
    scenario: Scenario,
    case: BlockCase,
    edit_set: EditSet,
    seed: int,
    rows: list[np.ndarray],
    targets: list[AttributionTarget],
) -> list[float]:
    """Return whether it names the right lines, wrong lines, or a range (with the cause or without), and its calls."""
    random_generator, tables = np.random.default_rng([seed, 1]), list(map(scenario.table.take, rows))
    deltas = [delta for edit in edit_set.edits for (delta,) in edit.parts if "polite" not in delta.value]
    indices = random_generator.choice(len(deltas) - case.cause_count + 1, case.cause_count, replace=False)
    causes = [deltas[index] for index in (indices[0] + np.arange(case.cause_count) if case.are_adjacent else indices)]
    narrowing, total_calls = Narrowing(edit_set, targets), 0
    while not narrowing.is_finished:
        search = narrowing.create_search(*tables, seed, False)
        membership = np.array([[cause in edit.deltas for cause in causes] for edit in narrowing.edit_set.edits])
        probabilities = case.combine_causes(~(~search.design_matrix @ membership), axis=1)
        resembles_head = random_generator.random(len(probabilities)) < probabilities
        variant_rows = scenario.sample_rows(random_generator, resembles_head[:, None])
        for call_count in search.interim_sample_sizes:
            if result := search.analyze_samples(*tables, scenario.table.take(variant_rows[:call_count])):
                break
        narrowing.record_result(result)
        total_calls += call_count
    edits = [*narrowing.causes.values(), *chain.from_iterable(narrowing.interactions.values())]
    lines, ranges = [edit for edit in edits if edit.part_count == 1], [edit for edit in edits if edit.part_count > 1]
    is_wrong_line, is_wrong_range = (any(edit.deltas.isdisjoint(causes) for edit in group) for group in (lines, ranges))
    is_wrong_line |= bool(lines) and case.combine_causes is np.mean  # no one line explains a spread effect
    return [bool(lines) and not is_wrong_line, is_wrong_line, not lines, is_wrong_range, total_calls]


def measure_block_cases(build: Callable[[], Scenario], cases: dict[str, BlockCase], run_count: int) -> str:
    scenario, lines = build(), []
    checks = list(islice(generate_failed_checks(next(iter(cases)), scenario), run_count))
    for name, case in cases.items():
        run_case, salt = partial(run_block_search, scenario, case, case.build_edit_set()), zlib.crc32(name.encode())
        results = np.array([run_case(salt + seed, *check) for seed, *check in checks])
        *rates, call_count = results.mean(axis=0)
        figures = " | ".join(f"{rate:.0%}" for rate in rates)
        lines.append(f"| {name} | {figures} | {call_count:.0f} | {results[:, -1].max():.0f} |")
    return "\n".join(lines)


def add_interaction(scenario: Scenario) -> Scenario:
    return replace(scenario, cause_factors=[*scenario.cause_factors, scenario.base_weights], requires_all_causes=True)


def remove_causes(scenario: Scenario) -> Scenario:
    return replace(scenario, cause_factors=[], requires_all_causes=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", type=Path, help="a recording of 800 or more independent surveys, beside its config")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--blocks", action="store_true", help=f"search inside one block of {BLOCK_LENGTH} lines")
    options = parser.parse_args()
    # Each case's name is also its random seed.
    cases = {f"One cause of PSI 1 among {edit_count}": (edit_count, None) for edit_count in (3, 8, 16)}
    cases |= {"Two of 8 work only together": (8, add_interaction), "None of 8 is the cause": (8, remove_causes)}
    build_shift = partial(build_shift_scenario, options.surveys)
    groups = [
        (partial(build_shift, 1, [QUESTION_COUNT]), cases),
        (
            partial(build_shift, 1, [QUESTION_COUNT, WORD_LENGTH]),
            {"Two causes of PSI 1 in different features, among 8": (8, None)},
        ),
        (partial(build_shift, 0.5, [QUESTION_COUNT]), {"One cause of PSI 0.5 among 8": (8, None)}),
        (
            partial(build_fault_scenario, options.surveys),
            {"A fault in one survey in two, one cause among 8": (8, None)},
        ),
    ]
    block_cases = {
        "One line of an added block": BlockCase(),
        "One line of a removed block": BlockCase("removed"),
        "One line of a rewritten block": BlockCase("rewritten"),
        "One line of a block, beside 4 other edits": BlockCase("among others"),
        "Two lines, only together": BlockCase(cause_count=2),
        "Three adjacent lines, only together": BlockCase(cause_count=3, are_adjacent=True),
        "Either of two lines": BlockCase(cause_count=2, combine_causes=np.any),
        "Spread over 20 lines": BlockCase(cause_count=20, combine_causes=np.mean),
    }
    block_groups = [
        (partial(build_shift, 1, [QUESTION_COUNT]), block_cases),
        (partial(build_shift, 0.5, [QUESTION_COUNT]), {"One added line of PSI 0.5": BlockCase()}),
        (partial(build_fault_scenario, options.surveys), {"One added line, a fault in one survey in two": BlockCase()}),
    ]
    if options.blocks:
        headers = "Right line", "Wrong line", "Not narrowed to a line", "Wrong range", "Mean calls", "Most"
        jobs = [partial(measure_block_cases, *group, options.runs) for group in block_groups]
    else:
        headers = "Right", "An innocent edit named", "Mean calls", "Most", "Undoing one at a time"
        jobs = [partial(measure_cases, *group, options.runs) for group in groups]
    print(f"| Case | {' | '.join(headers)} |\n{'|---' * (len(headers) + 1)}|")
    with Pool() as pool:
        for lines in pool.imap(operator.call, jobs):
            print(lines, flush=True)
