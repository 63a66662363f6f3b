"""The sentence that names a cause."""

from dataclasses import replace

import pytest

from surveygate.report.causes import describe_causes
from surveygate.results import AttributedEdit


@pytest.mark.parametrize("path", ["my  prompt.txt", "my\nprompt.txt"])
def test_path_with_irregular_whitespace_is_named_once(drift_result, path):
    cause = AttributedEdit(f"line 2 of {path}, “Be brief.”", path, 2, [])
    comparison = replace(drift_result.comparisons[0], causes=[cause])
    assert describe_causes(comparison) == ["The cause is line 2 of my prompt.txt, “Be brief.”."]
