"""Time `compare` and `replay` on large logs, against one `json.loads` pass over the same files.

Usage: python -m benchmarks.logs DIRECTORY [--rows 1000000] [--format langfuse] [--gzip] [--runs 1]

The logs repeat the bundled model-written surveys under distinct prompts. A million rows take 2 to 3 GB a side, and are
reused if DIRECTORY has them. `replay` calls a fake provider on loopback, without latency or a cache. CPU time includes
forked workers, and peak memory is that of the largest process.
"""

import argparse
import gzip
import json
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tabulate import tabulate

from benchmarks.timing import Timing, compute_median_timing, time_process
from surveygate.support.files import get_bundled_path
from tests.harness.provider import FakeProvider
from tests.harness.repository import Repository

_PARSE_PROGRAM = """
import gzip, json, sys
for path in sys.argv[1:]:
    for line in gzip.open(path, "rt") if path.endswith(".gz") else open(path):
        json.loads(line)
"""
_SYSTEM_PROMPT = "Write a survey as JSON."


def create_recording_row(row_id: str, prompt: str, reply: str, use_case: str) -> dict[str, Any]:
    usage = {"input_tokens": 400, "output_tokens": len(reply) // 4}
    return {"id": row_id, "prompt": prompt, "reply": reply, "use_case": use_case, "usage": usage}


def create_langfuse_row(row_id: str, prompt: str, reply: str, use_case: str) -> dict[str, Any]:
    messages = [{"role": "system", "content": _SYSTEM_PROMPT}, {"role": "user", "content": prompt}]
    return {
        "id": row_id,
        "traceId": f"trace-{row_id}",
        "type": "GENERATION",
        "name": "write_survey",
        "startTime": "2027-01-05T10:00:00.000Z",
        "endTime": "2027-01-05T10:00:02.500Z",
        "level": "DEFAULT",
        "input": json.dumps(messages),
        "output": json.dumps({"role": "assistant", "content": reply}),
        "metadata": {"use_case": use_case},
        "providedModelName": "gpt-4o-mini",
        "usageDetails": {"input": 400, "output": len(reply) // 4},
    }


def create_trace_rows(row_id: str, prompt: str, reply: str, use_case: str) -> list[dict[str, Any]]:
    """Return a Langfuse trace: a root span, a call that plans, and a call that writes the survey from the plan."""
    plan = f"Start with overall satisfaction, and end with one open question. The request is: {prompt}"
    common_fields = {"traceId": f"trace-{row_id}", "parentObservationId": f"{row_id}-root"}
    root_fields = {"id": f"{row_id}-root", "type": "SPAN", "name": "request", "input": prompt, "output": reply}
    return [
        create_langfuse_row(row_id, prompt, reply, use_case) | root_fields,
        create_langfuse_row(f"{row_id}-plan", prompt, plan, use_case) | common_fields | {"name": "plan_survey"},
        create_langfuse_row(row_id, plan, reply, use_case) | common_fields | {"startTime": "2027-01-05T10:00:01.000Z"},
    ]


def create_otlp_row(row_id: str, prompt: str, reply: str, use_case: str) -> dict[str, Any]:
    """Return an OTLP document of one GenAI span, as the Collector's file exporter writes without batching."""

    def encode_messages(**texts: str) -> str:
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": texts[role]}]} for role in texts])

    values = {
        "gen_ai.operation.name": {"stringValue": "chat"},
        "gen_ai.request.model": {"stringValue": "gpt-4o-mini"},
        "gen_ai.input.messages": {"stringValue": encode_messages(system=_SYSTEM_PROMPT, user=prompt)},
        "gen_ai.output.messages": {"stringValue": encode_messages(assistant=reply)},
        "gen_ai.usage.input_tokens": {"intValue": "400"},
        "gen_ai.usage.output_tokens": {"intValue": str(len(reply) // 4)},
        "app.use_case": {"stringValue": use_case},
    }
    span = {
        "traceId": f"trace-{row_id}",
        "spanId": row_id,
        "name": "chat gpt-4o-mini",
        "startTimeUnixNano": "1799143200000000000",
        "endTimeUnixNano": "1799143202500000000",
        "attributes": [{"key": key, "value": value} for key, value in values.items()],
    }
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {"name": "app"}, "spans": [span]}]}]}


def create_langsmith_row(row_id: str, prompt: str, reply: str, use_case: str) -> dict[str, Any]:
    def serialize_message(class_name: str, content: str) -> dict[str, Any]:
        class_path = ["langchain", "schema", "messages", class_name]
        return {"lc": 1, "type": "constructor", "id": class_path, "kwargs": {"content": content}}

    messages = [serialize_message("SystemMessage", _SYSTEM_PROMPT), serialize_message("HumanMessage", prompt)]
    return {
        "id": row_id,
        "trace_id": f"trace-{row_id}",
        "run_type": "llm",
        "name": "ChatOpenAI",
        "start_time": "2027-01-05 10:00:00",
        "end_time": "2027-01-05 10:00:02.500",
        "inputs": {"messages": [messages]},
        "outputs": {"generations": [[{"text": reply}]]},
        "extra": {"metadata": {"ls_model_name": "gpt-4o-mini", "use_case": use_case}},
        "prompt_tokens": 400,
        "completion_tokens": len(reply) // 4,
    }


_FORMATS: dict[str, Callable[[str, str, str, str], dict[str, Any] | list[dict[str, Any]]]] = {
    "recording": create_recording_row,
    "langfuse": create_langfuse_row,
    "langsmith": create_langsmith_row,
    "traces": create_trace_rows,
    "otlp": create_otlp_row,
}


def generate_rows(side: str, log_format: str) -> Iterator[dict[str, Any]]:
    """Yield rows without end. Both sides have the same prompts, and draw each reply from the same two recordings."""
    recordings = [get_bundled_path(f"recordings/{name}.jsonl").read_text() for name in ("v1", "v1-again")]
    sides = (sorted(map(json.loads, text.splitlines()), key=lambda row: row["id"]) for text in recordings)
    pairs = list(zip(*sides, strict=True))
    prompt_generator, reply_generator = random.Random(0), random.Random(side)
    for index in count():
        row = reply_generator.choice(prompt_generator.choice(pairs))
        (use_case,) = prompt_generator.choices(("feedback", "quiz", "intake"), (900, 99, 1))
        rows = _FORMATS[log_format](f"{side}-{index}", f"{row['prompt']} (request {index})", row["reply"], use_case)
        yield from rows if isinstance(rows, list) else [rows]


def write_log(directory: Path, side: str, row_count: int, log_format: str, is_gzipped: bool) -> Path:
    path = directory / f"{log_format}-{row_count}-{side}.jsonl{'.gz' if is_gzipped else ''}"
    if not path.exists():
        partial_path = path.with_suffix(".partial")  # so that an interrupted run leaves no short log to reuse
        with gzip.open(partial_path, "wt", compresslevel=1) if is_gzipped else partial_path.open("w") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in islice(generate_rows(side, log_format), row_count))
        partial_path.rename(path)
    return path


def measure_command(command: list[object], repository: Repository, run_count: int) -> tuple[Timing, float]:
    """Return the median timing and the mean CPU seconds of `command`, which must exit with code 0."""
    start = os.times()
    timings = [time_process(command, repository.path, repository.environment) for _ in range(run_count)]
    end = os.times()
    cpu_seconds = end.children_user + end.children_system - start.children_user - start.children_system
    return compute_median_timing(timings), cpu_seconds / run_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--format", choices=_FORMATS, default="langfuse")
    parser.add_argument("--gzip", action="store_true")
    parser.add_argument("--runs", type=int, default=1)
    options = parser.parse_args()
    directory = options.directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    paths = [write_log(directory, side, options.rows, options.format, options.gzip) for side in ("base", "head")]
    surveygate, rows = Path(sys.executable).with_name("surveygate"), []
    with TemporaryDirectory() as temporary_directory, closing(FakeProvider()) as provider:
        repository = Repository(Path(temporary_directory), provider.get_environment())
        for name, logs, flags in (("compare", paths, []), ("replay", paths[:1], ["--fresh"])):
            commands = [sys.executable, "-c", _PARSE_PROGRAM, *logs], [surveygate, name, *logs, *flags]
            (parse_timing, _), (timing, cpu_seconds) = (
                measure_command(command, repository, options.runs) for command in commands
            )
            ratio = timing.seconds / parse_timing.seconds
            rows.append([f"`{name}`", timing, f"{cpu_seconds:.2f} s", f"{parse_timing.seconds:.2f} s", f"{ratio:.2f}"])
    headers = ["Command", "Wall time and peak memory", "CPU time", "`json.loads`, wall time", "Ratio"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
