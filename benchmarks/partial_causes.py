"""Attribution of harm to a slice, to outliers, or to cost or latency, in whole checks on a fake model."""

import io
import sys
from contextlib import redirect_stderr
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from pytest import MonkeyPatch

from tests.harness.partial_harm import CAUSE_LINE, configure_harm
from tests.harness.simulation import SimulatedRepository, install_fake_model

HARMS = ("slice", "prompt outliers", "random outliers", "cost", "latency")


def run_trial(harm: str, seed: int) -> tuple[set[int], int] | None:
    """Return the lines that attribution names and its call count, or None if the check passes."""
    with TemporaryDirectory() as directory, MonkeyPatch.context() as monkeypatch, redirect_stderr(io.StringIO()):
        app, model = SimulatedRepository(Path(directory)), install_fake_model(monkeypatch)
        configure_harm(app, model, harm, seed, "[gate]\nmax_latency_increase = 0.5\n" if harm == "latency" else "")
        if app.run_check().verdict != "fail":
            return None
        result = app.run_check(explain=True)  # the comparison is cached, so only attribution makes calls
    return {cause.line for cause in result.comparisons[0].causes}, result.usage.call_count


def main(run_count: int, *harms: str) -> None:
    print("| Harm | Failed checks | Right | An innocent edit named | Mean calls |\n|---|---|---|---|---|")
    for harm in harms or HARMS:
        trials = [trial for seed in range(run_count) if (trial := run_trial(harm, seed))]
        correct_count = sum(lines == {CAUSE_LINE} for lines, _ in trials)
        false_positive_count = sum(bool(lines - {CAUSE_LINE}) for lines, _ in trials)
        mean_calls = fmean([call_count for _, call_count in trials] or [0])
        print(f"| {harm} | {len(trials)} | {correct_count} | {false_positive_count} | {mean_calls:.0f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
