"""Time the surveygate that is installed in a virtual environment, alone or against promptfoo and evidently.

Run it through benchmarks/loopback-only, because promptfoo sends telemetry.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tabulate import tabulate

from benchmarks.inputs import write_prompt_log, write_recording
from benchmarks.peers import EVIDENTLY_SCRIPT, configure_promptfoo
from benchmarks.timing import Timing, compute_median_timing, time_process
from surveygate.datasets.log_reader import MAX_SAMPLE_ROWS
from tests.harness import corpus
from tests.harness.github import FakeGitHub
from tests.harness.provider import FakeProvider
from tests.harness.repository import PROMPT_PATH, Repository
from tests.harness.runner import Runner

# entrypoint.py would import the package from this checkout, and not from the virtual environment under test.
ACTION_SCRIPT = "from surveygate.github.action import main; main()"
API_SCRIPT = "import surveygate, sys; surveygate.compare(*sys.argv[1:]).to_dict()"
REPLAY_SCRIPT = "import surveygate, sys; sys.exit(surveygate.replay(sys.argv[1], fresh=True).exit_code)"
DRIVER_SCRIPT = """
import sys, openai
prompt = sys.argv[1] if sys.argv[1:] else sys.stdin.read()
openai.OpenAI().chat.completions.create(model="gpt-6-luna", messages=[{"role": "user", "content": prompt}])
"""
DRIFT_EXIT_CODE = 1

type Timer = Callable[[], Timing]
type NamedRow = tuple[str, Callable[[], list[str]]]


class Ratio(NamedTuple):
    name: str  # for --rows
    label: str
    time_work: Timer
    peer_name: str
    time_peer: Timer
    target: float


class SpeedBenchmark:
    def __init__(
        self, virtual_environment: Path, repository: Repository, runner: Runner, provider: FakeProvider
    ) -> None:
        self.provider = provider
        self.virtual_environment, self.repository, self.runner = virtual_environment, repository, runner
        self.python, self.cli = virtual_environment / "bin/python", virtual_environment / "bin/surveygate"

    def time_command(self, *command: object, exit_code: int = 0, run_count: int = 3) -> Timing:
        return compute_median_timing(
            time_process(command, self.repository.path, self.repository.environment, exit_code)
            for _ in range(run_count)
        )

    def time_cli(self, *arguments: object, exit_code: int = 0, run_count: int = 3) -> Timing:
        return self.time_command(self.cli, *arguments, exit_code=exit_code, run_count=run_count)

    def time_action(self, exit_code: int = 0, run_count: int = 3) -> Timing:
        """Time the Action's process only, excluding the checkout."""
        timings = []

        def launch_action(workspace: Path, environment: dict[str, str]) -> subprocess.CompletedProcess:
            timings.append(time_process([self.python, "-I", "-c", ACTION_SCRIPT], workspace, environment, exit_code))
            return subprocess.CompletedProcess([], exit_code, "", "")

        self.runner.launch = launch_action
        for _ in range(run_count):
            self.runner.run_pull_request()
        return compute_median_timing(timings)

    def list_ratios(self, promptfoo: Path | None, evidently: Path | None) -> Iterator[Ratio]:
        """Yield the rows that have a target, without those whose peer is not installed."""
        time_import = cache(partial(self.time_command, self.python, "-c", "import typer", run_count=15))
        for name, label, time_work in (
            ("help", "`--help`", partial(self.time_cli, "--help")),
            ("unchanged", "`check`, no prompt changed", partial(self.time_cli, "check")),
            ("action-unchanged", "The Action, no prompt changed", self._time_unchanged_action),
        ):
            yield Ratio(name, label, partial(time_work, run_count=15), "import typer", time_import, 5)
        if promptfoo:
            yield from self._list_promptfoo_ratios(promptfoo)
        if evidently:
            yield from self._list_evidently_ratios(evidently)

    def _time_unchanged_action(self, run_count: int) -> Timing:
        self.repository.commit({"README.md": "Hello"})
        return self.time_action(run_count=run_count)

    def _list_promptfoo_ratios(self, install_directory: Path) -> Iterator[Ratio]:
        self.repository.commit({PROMPT_PATH: corpus.V2})
        promptfoo_command = configure_promptfoo(install_directory, self.repository)
        check_command = self.cli, "check", "--full", "--no-explain"

        def time_requests(*command: object, exit_code: int = 0) -> Timing:
            if is_cached := not {"--fresh", "--no-cache"} & set(command):
                self.time_command(*command, exit_code=exit_code, run_count=1)  # populates the cache
            initial_request_count = len(self.provider.requests)
            timing = self.time_command(*command, exit_code=exit_code)
            request_count = len(self.provider.requests) - initial_request_count
            assert request_count == (0 if is_cached else 3 * 400), "each tool must send 400 requests per cold run"
            return timing

        for name, label, check_flags, promptfoo_flags, target in (
            ("full", "`check --full`, 2 × 200 prompts", ["--fresh"], ["--no-cache"], 0.125),
            ("full-64", "The same at concurrency 64", ["--fresh", "--concurrency=64"], ["--no-cache", "-j", "64"], 0.5),
            ("full-cached", "The same, all cached", [], [], 0.5),
        ):
            time_check = partial(time_requests, *check_command, *check_flags, exit_code=DRIFT_EXIT_CODE)
            time_promptfoo = partial(time_requests, *promptfoo_command, *promptfoo_flags)
            yield Ratio(name, label, time_check, "promptfoo", time_promptfoo, target)

    def _list_evidently_ratios(self, evidently_environment: Path) -> Iterator[Ratio]:
        @cache
        def time_compare(row_count: int, has_unique_texts: bool) -> Timing:
            paths = self._write_recordings(row_count, has_unique_texts)
            return self.time_cli("compare", *paths, "--json=r.json", "--markdown=r.md", exit_code=DRIFT_EXIT_CODE)

        def time_evidently(has_unique_texts: bool) -> Timing:
            paths = self._write_recordings(3185, has_unique_texts)
            for name, path in zip(("base.csv", "head.csv"), paths, strict=True):
                (self.repository.path / name).write_bytes(subprocess.check_output([self.cli, "features", path]))
            return self.time_command(evidently_environment / "bin/python", "-c", EVIDENTLY_SCRIPT)

        for name, label, is_unique in (
            ("compare-reshuffled", "`compare`, 2 × 3,185 raw replies, the corpus reshuffled", False),
            ("compare", "The same, with most texts unique", True),
        ):
            time_work = partial(time_compare, 3185, is_unique)
            yield Ratio(name, label, time_work, "evidently", partial(time_evidently, is_unique), 0.5)
        time_small, time_large = (partial(time_compare, row_count, True) for row_count in (3185, 31850))
        # The time must grow with the rows that are measured, plus a tenth.
        label = f"Ten times those rows, of which 2 × {MAX_SAMPLE_ROWS:,} are sampled"
        yield Ratio(
            "compare-10x", label, time_large, "the row above", time_small, round(1.1 * MAX_SAMPLE_ROWS / 3185, 2)
        )

    def compare_installed_size(self, *peer_directories: Path) -> list[str]:
        size, peer_size = _measure_mebibytes(self.virtual_environment), sum(map(_measure_mebibytes, peer_directories))
        return ["Installed size", f"{size} MiB", f"both peers: {peer_size:,} MiB", f"{size / peer_size:.2f}", "0.25"]

    def list_commands(self) -> Iterator[tuple[str, str, Timer]]:
        """Yield the name, the label and the timer of each row that has no peer."""

        def bind_cli(*arguments: object, exit_code: int = 0) -> Timer:
            return partial(self.time_cli, *arguments, exit_code=exit_code)

        def time_cached_action() -> Timing:
            time_cold_action()
            return self.time_action(DRIFT_EXIT_CODE)

        def time_prompts(row_count: int) -> Timing:
            return self.time_cli("prompts", write_prompt_log(self.repository.path / "log.csv", row_count), run_count=1)

        bind_failing_cli = partial(bind_cli, exit_code=DRIFT_EXIT_CODE)
        time_cold_action = cache(partial(self.time_action, DRIFT_EXIT_CODE, run_count=1))
        self.repository.commit({PROMPT_PATH: corpus.V2})
        yield "demo", "`demo`", bind_cli("demo")
        yield "init", "`init`", bind_cli("init")
        yield "dry-run", "`check --dry-run`", bind_cli("check", "--dry-run", "--fresh")
        yield "check", "`check`, v1 to v2", bind_failing_cli("check", "--fresh", "--no-explain")
        yield "check-explain", "The same, naming the edit", bind_failing_cli("check", "--fresh")
        self.repository.write({"driver.py": DRIVER_SCRIPT})
        driver, user_prompt = (self.python, "driver.py"), next(iter(corpus.load_replies("v1")))
        yield "driver", "The driver alone, on OpenAI's SDK", partial(self.time_command, *driver, user_prompt)
        yield "capture", "`capture` of it", bind_cli("capture", "survey.request.json", "--", *driver)
        yield "action", "The Action, v1 to v2", time_cold_action
        yield "action-cached", "The Action, v1 to v2, cached", time_cached_action
        yield "baseline", "`baseline`, 200 prompts", bind_cli("baseline", "--fresh")
        yield "generate", "`generate`, 200 prompts", bind_cli("generate", "--fresh")
        yield "calibrate", "`calibrate`, 2 × 200 prompts", bind_cli("calibrate", "--fresh")
        small_paths = [corpus.get_recording_path("v1"), corpus.get_recording_path("v2")]
        yield "replay", "`replay`, 240 logged rows", bind_failing_cli("replay", small_paths[0], "--fresh")
        replay_command = self.python, "-c", REPLAY_SCRIPT, small_paths[0]
        time_replay = partial(self.time_command, *replay_command, exit_code=DRIFT_EXIT_CODE)
        yield "api-replay", "`surveygate.replay()`, 240 logged rows", time_replay
        for size, paths in ((240, small_paths), (3185, self._write_recordings(3185))):
            yield f"features-{size}", f"`features`, {size:,} replies", bind_cli("features", paths[0])
            yield f"inspect-{size}", f"`inspect`, {size:,} replies", bind_cli("inspect", paths[0])
            yield (
                f"html-{size}",
                f"`compare --html`, 2 × {size:,}",
                bind_failing_cli("compare", *paths, "--html=r.html"),
            )
            time_api = partial(self.time_command, self.python, "-c", API_SCRIPT, *paths)
            yield f"api-{size}", f"`surveygate.compare()`, 2 × {size:,}", time_api
        for row_count in (10_000, 100_000, 1_000_000):
            yield f"prompts-{row_count}", f"`prompts`, {row_count:,} rows", partial(time_prompts, row_count)

    def _write_recordings(self, row_count: int, has_unique_texts: bool = True) -> list[Path]:
        directory = self.repository.path.parent
        return [
            write_recording(directory / f"{name}-{row_count}.jsonl", name, row_count, has_unique_texts)
            for name in ("v1", "v2")
        ]


def _measure_ratio(ratio: Ratio) -> list[str]:
    timing, peer_timing = ratio.time_work(), ratio.time_peer()
    value = timing.seconds / peer_timing.seconds
    return [ratio.label, str(timing), f"{ratio.peer_name}: {peer_timing}", f"{value:.3g}", str(ratio.target)]


def _list_rows(benchmark: SpeedBenchmark, promptfoo: Path | None, evidently: Path | None) -> Iterator[NamedRow]:
    """Yield each row once the repository is ready for it, so a row must be measured before the next is requested."""
    if not (promptfoo or evidently):
        for name, label, time_work in benchmark.list_commands():
            yield name, lambda label=label, time_work=time_work: [label, str(time_work())]
        return
    for ratio in benchmark.list_ratios(promptfoo, evidently):
        yield ratio.name, partial(_measure_ratio, ratio)
    if promptfoo and evidently:
        yield "size", partial(benchmark.compare_installed_size, promptfoo, evidently)


def _measure_mebibytes(directory: Path) -> int:
    return int(subprocess.check_output(["du", "-sm", directory]).split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("surveygate", type=Path, help="a virtual environment with only surveygate installed")
    parser.add_argument("--promptfoo", type=Path, help="a directory in which npm installed promptfoo")
    parser.add_argument("--evidently", type=Path, help="a virtual environment with evidently installed")
    parser.add_argument("--rows", nargs="+", default=[], metavar="NAME", help="measure only these rows")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary_directory, closing(FakeProvider()) as provider:
        provider.latency = 0.2
        repository = Repository(Path(temporary_directory), provider.get_environment())
        del repository.environment["OPENBLAS_NUM_THREADS"]
        repository.environment["DO_NOT_TRACK"] = "1"
        with closing(FakeGitHub(repository)) as github:
            benchmark = SpeedBenchmark(options.surveygate.absolute(), repository, Runner(repository, github), provider)
            names, rows = [], []
            for name, measure_row in _list_rows(benchmark, options.promptfoo, options.evidently):
                names.append(name)
                if not options.rows or name in options.rows:
                    rows.append(measure_row())
                    print(f"{name}:", *rows[-1], file=sys.stderr)  # as progress
    has_peer = options.promptfoo or options.evidently
    headers = ["Work", "surveygate", "Against", "Ratio", "Target"] if has_peer else ["Work", "Time and peak memory"]
    print(tabulate(rows, headers, "github", disable_numparse=True))
    if unknown_names := [name for name in options.rows if name not in names]:
        parser.error(f"--rows: unknown {', '.join(unknown_names)}. With these peers, the rows are {', '.join(names)}.")


if __name__ == "__main__":
    main()
