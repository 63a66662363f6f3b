"""The split of a recording into a tuning half and a held-out half."""

import json

from benchmarks.real_survey_findings import HALVES, load_surveys


def test_halves_partition_recording_by_source(tmp_path):
    questions = [{"text": "Why?", "type": "open_ended"}]
    rows = [
        {"source": f"file-{index}", "reply": {"title": f"{index} {locale}", "questions": questions}}
        for index in range(20)
        for locale in ("en", "de")
    ]
    path = tmp_path / "recording.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    tuning, held_out = ([survey.title.split()[0] for survey in load_surveys(path, half)] for half in HALVES)
    assert set(tuning).isdisjoint(held_out)
    assert 0 < len(tuning) == len(rows) - len(held_out) < len(rows)
