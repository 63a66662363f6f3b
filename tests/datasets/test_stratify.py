import json
from collections import Counter

import pytest
from typer import Typer
from typer.testing import CliRunner

from surveygate.cli.dataset_commands import curate_prompts

SPANISH = "Necesito una encuesta para los clientes sobre la nueva tienda del barrio."
ROWS = [
    {
        "prompt": f"Write a survey about the item {index:03}.",
        "Use Case": "hr" if index < 40 else "quiz" if index < 45 else "shop",
        "customer": f"Customer {index % 3}",
        "contact": f"ann{index % 2}@gmail.com",
        "status": 200 + index % 4,
    }
    for index in range(300)
]


@pytest.fixture
def curate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    application = Typer()
    application.command()(curate_prompts)

    def run_command(*options, rows=ROWS):
        (tmp_path / "log.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        result = CliRunner().invoke(application, ["log.jsonl", "--stratify", *options])
        assert result.exit_code == 0, result.output
        return list(map(json.loads, result.stdout.splitlines())), " ".join(result.stderr.split())

    return run_command


def test_every_language_and_length_is_kept(curate):
    records, _ = curate(rows=["Quiz", SPANISH, "A long survey. " * 100])
    assert len(records) == 3


@pytest.mark.parametrize(("option", "value"), [("--min-length", "70"), ("--language", "es")])
def test_explicit_filter_applies(curate, option, value):
    assert curate(option, value, rows=[ROWS[0]["prompt"], SPANISH])[0] == [{"prompt": SPANISH}]


def test_each_slice_is_filled_and_reported(curate):
    records, summary = curate("--sample", "80")
    assert Counter(record["use_case"] for record in records) == {"hr": 32, "quiz": 5, "shop": 43}
    assert "use_case=hr 40 32" in summary


def test_small_sample_is_shared_among_slices(curate):
    records, summary = curate("--sample", "25")
    assert Counter(record["use_case"] for record in records) == {"hr": 10, "quiz": 5, "shop": 10}
    assert "--sample 69" in summary


def test_identity_and_outcome_columns_require_keep(curate):
    assert curate()[0][0].keys() == {"prompt", "use_case"}
    assert curate("--keep", "status")[0][0].keys() == {"prompt", "use_case", "status"}


def test_configured_slices_replace_automatic_columns(curate, tmp_path):
    (tmp_path / "surveygate.toml").write_text('[slices]\ncolumns = ["customer"]\npatterns = { first = "item 00" }\n')
    records, summary = curate("--sample", "60")
    assert records[0].keys() == {"prompt", "customer"}
    assert "first 10 10" in summary


def test_sample_does_not_depend_on_row_order(curate):
    assert curate("--sample", "80") == curate("--sample", "80", rows=ROWS[::-1])
