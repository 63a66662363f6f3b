"""Measure application mode on a two-call generator in Python and in Node.js, with lognormal response times.

With --promptfoo, run it through benchmarks/loopback-only, because promptfoo sends telemetry.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import genai_prices

from benchmarks.waiting import LATENCY_SIGMA
from tests.harness import corpus
from tests.harness.provider import FakeProvider, extract_messages, get_corpus_reply
from tests.harness.repository import Repository

APPLICATIONS = {"Python": (sys.executable, "generate.py"), "Node.js": ("node", "generate.mjs")}
OUTLINE_PROMPT = "Outline the topics of a survey for this request."
CONFIG = """user_prompts = "user-prompts.jsonl"
[application]
command = "echo >> %s; exec %s app/%s"
watch = ["app/**"]
"""


class Measurement(NamedTuple):
    verdict_seconds: float
    exit_seconds: float
    process_count: int
    report: dict[str, Any]
    output: str
    outline_counts: Counter[str]  # the server's first-step calls, by user prompt
    server_call_count: int
    server_cost: float


def compute_cost(usage: dict[str, int]) -> float:
    """Return the list price of the `usage` in one of the server's responses."""
    tokens = genai_prices.Usage(input_tokens=usage["prompt_tokens"], output_tokens=usage["completion_tokens"])
    return float(genai_prices.calc_price(tokens, "gpt-6-luna", provider_id="openai").total_price)


class Fixture:
    """A repository with one application on `main`, and the fake provider that it calls."""

    def __init__(self, directory: Path, provider: FakeProvider, language: str, median_seconds: float) -> None:
        random_generator = Random(0)
        self.provider, self.repository = provider, Repository(directory, provider.get_environment())
        self.interpreter, self.script_name = APPLICATIONS[language]
        self.script = Path(__file__).with_name("applications").joinpath(self.script_name).read_text()
        self._process_log, self._usages = directory / "processes.log", []
        provider.latency = lambda _: median_seconds * random_generator.lognormvariate(0, LATENCY_SIGMA)
        provider.write_reply = lambda body: (
            f"Topic {random_generator.random()}" if OUTLINE_PROMPT in extract_messages(body) else get_corpus_reply(body)
        )
        create_completion = provider.create_completion

        def record_usage(*arguments: Any) -> dict[str, Any]:
            completion = create_completion(*arguments)
            self._usages.append(completion["usage"])
            return completion

        provider.create_completion = record_usage
        del self.repository.environment["OPENBLAS_NUM_THREADS"]
        config = CONFIG % (self._process_log, self.interpreter, self.script_name)
        self.repository.commit_to_main({"surveygate.toml": config} | self.create_files("app", corpus.V1))

    def create_files(self, directory: str, questions_prompt: str) -> dict[str, str]:
        files = {self.script_name: self.script, "outline.txt": OUTLINE_PROMPT, "questions.txt": questions_prompt}
        return {f"{directory}/{name}": content for name, content in files.items()}

    def measure_command(self, *command: str | Path) -> Measurement:
        repository, report_path = self.repository, self.repository.directory / "report.json"
        self._process_log.write_text("")
        self.provider.requests.clear()
        self._usages.clear()
        pipe_options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        start_time = time.perf_counter()
        with subprocess.Popen(command, cwd=repository.path, env=repository.environment, **pipe_options) as process:
            lines = [(time.perf_counter() - start_time, line) for line in process.stdout]
        exit_seconds, output = time.perf_counter() - start_time, "".join(line for _, line in lines)
        assert process.returncode in (0, 1), output
        messages = [extract_messages(request.json) for request in self.provider.requests]
        return Measurement(
            next((seconds for seconds, line in lines if line.startswith(("Passed", "Failed"))), exit_seconds),
            exit_seconds,
            len(self._process_log.read_text()),
            json.loads(report_path.read_text()) if "--json" in command else {},
            output,
            Counter(user_text for system_text, user_text in messages if system_text == OUTLINE_PROMPT),
            len(messages),
            sum(map(compute_cost, self._usages)),
        )


@contextmanager
def open_fixture(language: str, median_seconds: float) -> Iterator[Fixture]:
    with TemporaryDirectory() as directory, closing(FakeProvider()) as provider:
        yield Fixture(Path(directory), provider, language, median_seconds)


def iter_surveygate_rows(language: str, options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    cli_path = options.surveygate.absolute() / "bin/surveygate"
    check_command = (cli_path, "check", "--json", "../report.json")
    with open_fixture(language, options.median) as fixture:
        fixture.repository.commit({"README.md": "Not watched."})
        run = fixture.measure_command(*check_command)
        yield "An edit outside `watch`", f"{run.process_count} processes, {run.exit_seconds:.2f} s"

        fixture.repository.commit({"app/questions.txt": corpus.V2})
        run = fixture.measure_command(*check_command)
        step_name = re.search(r"(?i)\b(step|call) \d+", run.output)
        yield (
            "An edit to the second step",
            (
                f"{run.report['verdict']}; {run.outline_counts.total()} first-step calls for {len(run.outline_counts)} "
                f"prompts; names {step_name[0] if step_name else 'no step'}"
            ),
        )
        yield "Its verdict, and its exit", f"{run.verdict_seconds:.1f} s, {run.exit_seconds:.1f} s"
        yield "Calls, reported and served", f"{run.report['calls']}, {run.server_call_count}"
        yield "Cost, reported and served", f"${run.report['spend']['cost']:.5f}, ${run.server_cost:.5f}"

        fixture.repository.git("reset", "--hard", "main")
        fixture.measure_command(cli_path, "baseline")
        fixture.repository.commit({f"app/{fixture.script_name}": fixture.script.replace("outline =", "outline  =")})
        run = fixture.measure_command(*check_command)
        yield (
            "A refactoring, against a cached baseline",
            (
                f"{run.report['verdict']}; {run.server_call_count} calls, {run.process_count} processes, "
                f"{run.exit_seconds:.1f} s"
            ),
        )


def measure_promptfoo(language: str, concurrency: int, options: argparse.Namespace) -> Measurement:
    """Run both versions of the application for 200 user prompts each, through promptfoo's script provider."""
    with open_fixture(language, options.median) as fixture:
        config = {
            "prompts": ["{{prompt}}"],
            "providers": [f"exec: {fixture.interpreter} {side}/{fixture.script_name}" for side in ("app", "head")],
            "tests": [{"vars": {"prompt": prompt}} for prompt in list(corpus.load_replies("v1"))[:200]],
        }
        fixture.repository.write({"promptfoo.json": json.dumps(config)} | fixture.create_files("head", corpus.V2))
        fixture.repository.environment |= {"DO_NOT_TRACK": "1", "PROMPTFOO_DISABLE_TELEMETRY": "1"}
        cli_path = options.promptfoo.absolute() / "node_modules/.bin/promptfoo"
        return fixture.measure_command(cli_path, "eval", "-c", "promptfoo.json", "--no-cache", "-j", str(concurrency))


def iter_promptfoo_rows(language: str, options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    for concurrency in options.concurrency:
        run = measure_promptfoo(language, concurrency, options)
        yield f"promptfoo at concurrency {concurrency}", f"{run.exit_seconds:.1f} s, {run.server_call_count} calls"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--surveygate", type=Path, help="a virtual environment with surveygate installed")
    parser.add_argument("--promptfoo", type=Path, help="a directory in which npm installed promptfoo")
    parser.add_argument("--concurrency", type=int, nargs="+", default=(64, 128, 256), help="for promptfoo")
    parser.add_argument("--median", type=float, default=2.0, help="the median response time in seconds")
    parser.add_argument("--language", choices=APPLICATIONS, nargs="+", default=APPLICATIONS)
    options = parser.parse_args()
    print("| Application | Work | Result | Load average |\n|---|---|---|---|")
    for language in options.language:
        for path, iter_rows in ((options.surveygate, iter_surveygate_rows), (options.promptfoo, iter_promptfoo_rows)):
            for label, result in iter_rows(language, options) if path else ():
                print(f"| {language} | {label} | {result} | {os.getloadavg()[0]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
