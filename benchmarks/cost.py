"""How often a rise in cost fails a check. Prints the table of docs/cost.md.

Neither data set has token counts, so a reply counts one token for each four bytes of its text.
"""

import argparse
import operator
import re
from dataclasses import replace
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from benchmarks import populations
from benchmarks.populations import DEFAULT_RULES, Population, RowIndices
from benchmarks.verdict import (
    build_independent_population,
    build_unchanged_corpus,
    count_pairs,
    run_analysis,
    sample_runs,
)
from surveygate.datasets.recordings import read_recorded_rows
from surveygate.llm.prices import estimate_text_tokens
from surveygate.llm.request import TokenCounts, TokenPrice, Usage
from surveygate.metrics.table import MetricTable, MetricTableBuilder
from surveygate.metrics.usage import USAGE_METRICS
from surveygate.support.files import get_bundled_path
from surveygate.surveys.sample import Sample

HEADERS = ["Case", "Data", "Runs that fail", "Fail on cost", "Mean pairs", "Mean pairs with cost ignored"]
PRICE, INPUT_TOKENS = TokenPrice(1, 5), 250
# Head's cost as a multiple of base's, and the standard deviation of a log-normal factor on each reply's output tokens.
CASES = {
    "No change": (1.0, 0.0),
    "Cost rises by a fifth": (1.2, 0.0),
    "Cost doubles": (2.0, 0.0),
    "No change, heavy tails": (1.0, 1.0),
    "Cost rises by a fifth, heavy tails": (1.2, 1.0),
    "Cost doubles, heavy tails": (2.0, 1.0),
}


def count_output_tokens(*paths: Path) -> np.ndarray:
    rows = (row for path in paths for row in read_recorded_rows(path, path.name, print))
    return np.array([estimate_text_tokens(str(row["reply"])) for row in rows])


def add_costs(table: MetricTable, samples: list[Sample], output_tokens: np.ndarray, factor: float) -> MetricTable:
    """Return `table`, whose rows are `samples`, with usage columns at `factor` times `PRICE`."""
    counts = (TokenCounts(INPUT_TOKENS, int(count)) for count in output_tokens)
    usages = (Usage(tokens, factor * PRICE.compute_cost(tokens)) for tokens in counts)
    priced_samples = [replace(sample, usage=usage) for sample, usage in zip(samples, usages, strict=True)]
    usage_table = MetricTableBuilder(USAGE_METRICS).add_samples(priced_samples)
    return replace(table, metric_columns={**usage_table.metric_columns, **table.metric_columns})


def build_population(path: Path | None, factor: float, log_deviation: float) -> Population:
    """Return surveys that do not drift, from the recording at `path` or else from the corpus."""
    paths = [path] if path else [get_bundled_path(f"recordings/{name}.jsonl") for name in ("v1", "v1-again")]
    unchanged = build_independent_population(path) if path else build_unchanged_corpus()
    samples = [sample for path in paths for sample in populations.load_samples(path)]
    tokens = count_output_tokens(*paths) * np.random.default_rng(0).lognormal(0, log_deviation, len(samples))
    base, head = (add_costs(unchanged.table, samples, tokens, side_factor) for side_factor in (1, factor))

    def sample_rows(random_generator: np.random.Generator, size: int) -> RowIndices:
        base_rows, head_rows = unchanged.sample_rows(random_generator, size)
        return base_rows, head_rows + len(samples)

    return Population(base.concatenate(head), sample_rows)


def measure_case(name: str, path: Path | None, run_count: int) -> list[str]:
    population, data_name = build_population(path, *CASES[name]), "independent" if path else "corpus"
    runs = sample_runs(f"{name}: {data_name}", population, DEFAULT_RULES.max_prompts, run_count)
    analyses = [run_analysis(population, rows) for rows in runs]
    ungated_count = ""
    if CASES[name][0] == 1:
        rules = replace(DEFAULT_RULES, ignore=tuple(metric.name for metric in USAGE_METRICS))
        ungated_count = f"{np.mean([count_pairs(run_analysis(population, rows, rules=rules)) for rows in runs]):.1f}"
    return [
        name,
        data_name,
        f"{np.mean([analysis.verdict == 'fail' for analysis in analyses]):.1%}",
        f"{np.mean([any(outcome.fails for outcome in analysis.ratios) for analysis in analyses]):.1%}",
        f"{np.mean(list(map(count_pairs, analyses))):.1f}",
        ungated_count,
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveys", type=Path, help="a recording of 800 or more independent surveys, beside its config")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--processes", type=int)
    parser.add_argument("--case", default="", help="only the rows whose names match this regular expression")
    options = parser.parse_args()
    names = [name for name in CASES if re.search(options.case, name)]
    jobs = [partial(measure_case, name, path, options.runs) for name in names for path in (None, options.surveys)]
    print(f"| {' | '.join(HEADERS)} |\n{'| --- ' * len(HEADERS)}|")
    with Pool(options.processes) as pool:
        for row in pool.imap(operator.call, jobs):
            print(f"| {' | '.join(row)} |", flush=True)
