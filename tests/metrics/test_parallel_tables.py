from surveygate import compare
from surveygate.metrics import table
from surveygate.support import parallel
from surveygate.surveys import recordings
from tests.harness import corpus


def test_report_does_not_depend_on_process_count(monkeypatch):
    paths = corpus.get_recording_path("v1"), corpus.get_recording_path("v2")
    expected_report = compare(*paths).to_dict()
    monkeypatch.setattr(recordings, "_MIN_CHUNK_SIZE", 1)
    monkeypatch.setattr(table, "_MIN_CHUNK_SIZE", 1)
    monkeypatch.setattr(parallel, "count_cpus", lambda: 3)
    monkeypatch.setattr(parallel, "_can_fork", lambda: True)
    assert compare(*paths).to_dict() == expected_report
