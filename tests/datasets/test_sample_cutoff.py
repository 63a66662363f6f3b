"""`surveygate prompts` skips the filters for prompts that cannot enter the sample, without changing the sample."""

import json
import re
from dataclasses import replace

import pytest

from surveygate.cli.execution import load_optional_config
from surveygate.datasets import selection
from surveygate.errors import InputError
from surveygate.pipeline.curate import curate_log

ROW_COUNT = 600
# Each text occurs three times. Its first occurrence is an outlier for a fifth of the texts.
LOG_RECORDS = [
    {
        "id": index,
        "prompt": f"Survey on topic {index % 200}" + " for me@example.test" * (index % 4 == 0),
        "n_questions": 20 if index < 200 and index % 5 == 0 else 8,
    }
    for index in range(ROW_COUNT)
]


@pytest.fixture
def curate_records(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "_BATCH_SIZE", 20)
    monkeypatch.chdir(tmp_path)
    log_path, config = tmp_path / "log.jsonl", load_optional_config(None)

    def run_curation(sample_size, records=LOG_RECORDS, seed=0, kept_columns=(), is_stratified=False, **overrides):
        log_path.write_text("\n".join(map(json.dumps, records)))
        filters = replace(selection.STRATIFIED_FILTERS, **overrides)
        return curate_log(log_path, config, None, filters, sample_size, seed, kept_columns, is_stratified)

    return run_curation


def parse_counts(summary):
    return {name: int(count) for name, count in re.findall(r"(?m)^([a-z: ]+?) +(\d+)$", summary)}


@pytest.mark.parametrize("options", [{}, {"seed": 7}, {"keep_duplicates": True}])
@pytest.mark.parametrize("sample_size", [1, 30, 200])
def test_sample_is_prefix_of_complete_output(curate_records, options, sample_size):
    all_records, _ = curate_records(None, **options)
    sampled_records, _ = curate_records(sample_size, **options)
    assert sampled_records == all_records[:sample_size]


def test_counts_add_up_to_rows_read(curate_records):
    _, summary = curate_records(5)
    counts = parse_counts(summary)
    assert (counts.pop("read"), counts.pop("sampled"), counts["dropped: duplicates"]) == (ROW_COUNT, 5, 400)
    assert sum(counts.values()) == ROW_COUNT
    assert counts["not examined"] > 100
    assert f"examined {200 - counts['not examined']} prompts" in summary


@pytest.mark.parametrize(("sample_size", "is_stratified"), [(None, False), (5, True)])
def test_complete_counts_without_cutoff(curate_records, sample_size, is_stratified):
    counts = parse_counts(curate_records(sample_size, is_stratified=is_stratified)[1])
    assert (counts["dropped: personal data"], counts["dropped: outliers"], counts["kept"]) == (50, 30, 120)


def test_small_log_has_complete_counts(curate_records, monkeypatch):
    monkeypatch.setattr(selection, "_BATCH_SIZE", ROW_COUNT)
    assert parse_counts(curate_records(1)[1])["kept"] == 120


def test_kept_column_outside_sample_is_accepted(curate_records):
    [record], _ = curate_records(1, [*LOG_RECORDS, {"prompt": "Last", "team": "hr"}], kept_columns=["team"])
    assert list(record) == ["id", "prompt"]


def test_kept_column_in_no_row_is_rejected(curate_records):
    with pytest.raises(InputError, match=r"--keep team: .* has no such column"):
        curate_records(1, kept_columns=["n_questions", "team"])


def test_result_is_independent_of_process_count(curate_records, monkeypatch):
    monkeypatch.setattr(selection, "_BATCH_SIZE", 100)
    expected_result = curate_records(30)
    monkeypatch.setattr(selection, "_MIN_PROMPTS_PER_PROCESS", 10)
    assert curate_records(30) == expected_result
