"""Measure how often the question count of a labelled request is misread.

python -m benchmarks.requested_counts [FILE ...]     each line of FILE is {"prompt": "...", "min": 5, "max": null}

The default files are model-written and model-labelled. The parser is tuned on all but the last, the held-out set,
which estimates the error rate on new requests only while no test or parser change uses it.
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.fault_rules import LABELLED_QUESTIONS_PATH, read_json_lines
from surveygate.metrics.faults.requested_count import parse_requested_count

TUNING_REQUEST_PATHS = sorted(LABELLED_QUESTIONS_PATH.parent.glob("requests*.jsonl"))
HELD_OUT_REQUEST_PATH = LABELLED_QUESTIONS_PATH.with_name("held-out-requests.jsonl")


def classify_result(record: dict[str, Any]) -> str:
    """Return "correct", "missed" (no count is parsed), "invented" (no count is labelled) or "wrong"."""
    expected_bounds = (record["min"], record["max"]) if record["min"] or record["max"] else None
    bounds = parse_requested_count(record["prompt"])
    if bounds == expected_bounds:
        return "correct"
    return "missed" if bounds is None else "invented" if expected_bounds is None else "wrong"


def main(paths: list[Path]) -> None:
    print("| File | Requests | Missed | Wrong | Invented | Misread |\n|---|---|---|---|---|---|")
    for path in paths:
        counts = Counter(map(classify_result, read_json_lines(path)))
        errors = " | ".join(str(counts[result]) for result in ("missed", "wrong", "invented"))
        print(f"| {path.name} | {counts.total()} | {errors} | {1 - counts['correct'] / counts.total():.1%} |")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument(
        "paths", metavar="FILE", nargs="*", type=Path, default=[*TUNING_REQUEST_PATHS, HELD_OUT_REQUEST_PATH]
    )
    main(parser.parse_args().paths)
