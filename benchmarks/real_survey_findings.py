"""Print the findings of the question rules on one half of each recording, for labelling.

python -m benchmarks.real_survey_findings {tuning,held-out,all} RECORDING...

A row's half depends only on its `source` column, or else its title, so translations of one survey stay together.
"""

import argparse
import json
import sys
from collections import Counter
from hashlib import sha256
from pathlib import Path
from random import Random

from surveygate.metrics.faults.questions import find_question_faults
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.recordings import read_recording
from surveygate.surveys.settings import SurveyMapping
from surveygate.surveys.survey import Survey

HALVES = ("tuning", "held-out")


def get_half(source: str) -> str:
    return HALVES[sha256(source.encode()).digest()[0] % 2]


def load_surveys(path: Path, half: str) -> list[Survey]:
    samples = read_recording(path, SurveyParser(SurveyMapping()), str(path), lambda note: print(note, file=sys.stderr))
    return [
        survey
        for sample in samples
        if isinstance(survey := sample.survey, Survey)
        and half in ("all", get_half(str(sample.prompt.columns.get("source", survey.title))))
    ]


def print_findings(path: Path, half: str, excluded_faults: list[str], sample_size: int) -> None:
    surveys = load_surveys(path, half)
    findings = [(survey, fault) for survey in surveys for fault in find_question_faults(survey)]
    question_count = sum(len(survey.questions) for survey in surveys)
    print(f"# {path.stem}: {question_count} questions, {dict(Counter(fault.fault for _, fault in findings))}")
    findings = [(survey, fault) for survey, fault in findings if fault.fault not in excluded_faults]
    for survey, fault in Random(0).sample(findings, min(sample_size, len(findings))):
        question = None if fault.question_index is None else survey.questions[fault.question_index]
        context = [question.text, *question.options] if question else [survey.title]
        print(fault.fault, json.dumps(fault.excerpt, ensure_ascii=False), " | ".join(context).split("\n"), sep="\t")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=(*HALVES, "all"))
    parser.add_argument("recordings", nargs="+", type=Path, help="recordings in the default survey format")
    parser.add_argument("--exclude", action="append", default=[], metavar="FAULT", help="count it, but do not print it")
    parser.add_argument("--sample-size", type=int, default=60, help="the maximum findings printed for each recording")
    arguments = parser.parse_args()
    for path in arguments.recordings:
        print_findings(path, arguments.half, arguments.exclude, arguments.sample_size)


if __name__ == "__main__":
    main()
