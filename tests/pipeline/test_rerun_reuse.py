from surveygate import compare
from surveygate.stats.permutation import PermutationTest
from tests.harness import corpus


def test_continuation_of_compare_reuses_permutation_test(monkeypatch):
    calls, analyze_bins = [], PermutationTest.analyze_bins

    def record_call(*arguments):
        calls.append(arguments)
        return analyze_bins(*arguments)

    monkeypatch.setattr(PermutationTest, "analyze_bins", record_call)
    result = compare(corpus.get_recording_path("v1"), corpus.get_recording_path("v2"))
    assert (result.exit_code, len(calls)) == (1, 1)
