"""Measure how often `compare` fails on `correct_option_position`, on synthetic quizzes.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.answer_keys [RUN_COUNT]
"""

import sys
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from surveygate.config.load import build_config
from surveygate.metrics.features import ALL_FEATURES, KEY_POSITION_FEATURE
from surveygate.metrics.table import MetricTableBuilder
from surveygate.stats.plan import plan_compare
from surveygate.stats.sequential import SequentialTest
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.sample import Sample

type Side = tuple[Sequence[int], str, int]  # the weight of each position, the convention, and the question count

OPTIONS = ["Paris", "Rome", "Oslo", "Bern"]
UNIFORM, MOSTLY_B, MOSTLY_C, HALF_B = (1, 1, 1, 1), (2, 9, 2, 2), (2, 2, 9, 2), (1, 3, 1, 1)
CONVENTIONS: dict[str, Callable[[int], Any]] = {
    "text": OPTIONS.__getitem__,
    "letter": "ABCD".__getitem__,
    "from 0": int,
    "from 1": lambda index: index + 1,
}
_CONFIG = build_config({"survey": {"answer": "answer"}}, "benchmark")
_PAIR_COUNT, _POPULATION_SIZE = 60, 4000
_CASES: dict[str, tuple[Side, Side]] = {
    "No change": ((UNIFORM, "letter", 5), (UNIFORM, "letter", 5)),
    "Letters to indices from 1": ((UNIFORM, "letter", 5), (UNIFORM, "from 1", 5)),
    "Indices from 0 to from 1, both 60% B": ((MOSTLY_B, "from 0", 5), (MOSTLY_B, "from 1", 5)),
    "Five questions to two": ((UNIFORM, "letter", 5), (UNIFORM, "letter", 2)),
    "To 60% B": ((UNIFORM, "letter", 5), (MOSTLY_B, "letter", 5)),
    "To 60% C, and to indices from 1": ((UNIFORM, "text", 5), (MOSTLY_C, "from 1", 5)),
    "To 50% B": ((UNIFORM, "letter", 5), (HALF_B, "letter", 5)),
    "To 60% B, one question a quiz": ((UNIFORM, "letter", 1), (MOSTLY_B, "letter", 1)),
}


def create_quiz(side: Side, random_generator: Random) -> dict[str, Any]:
    weights, convention, question_count = side
    questions = [
        {"text": f"Which city hosted meeting {number}?", "type": "single_choice", "options": OPTIONS}
        | {"answer": CONVENTIONS[convention](index)}
        for number, index in enumerate(random_generator.choices(range(len(OPTIONS)), weights, k=question_count), 1)
    ]
    return {"title": "Cities", "questions": questions}


def measure_failure_rate(sides: Sequence[Side], run_count: int) -> float:
    parser, random_generator = SurveyParser(_CONFIG.mapping), Random(0)
    populations = [
        [Sample.from_survey(parser.parse_reply(create_quiz(side, random_generator))) for _ in range(_POPULATION_SIZE)]
        for side in sides
    ]
    plan, failure_count = plan_compare(_CONFIG.rules, _PAIR_COUNT, _PAIR_COUNT, True, 1), 0
    for _ in range(run_count):
        base, head = (random_generator.sample(population, _PAIR_COUNT) for population in populations)
        tables = MetricTableBuilder(ALL_FEATURES).build_tables(Pairing(base, head, paired=True))
        analysis = SequentialTest(_CONFIG.rules, plan).analyze_tables(*tables)
        assert analysis
        failure_count += any(outcome.name == KEY_POSITION_FEATURE.name for outcome in analysis.list_failed_features())
    return failure_count / run_count


if __name__ == "__main__":
    for name, case_sides in _CASES.items():
        print(f"| {name} | {measure_failure_rate(case_sides, int(sys.argv[1]) if sys.argv[1:] else 300):.1%} |")
