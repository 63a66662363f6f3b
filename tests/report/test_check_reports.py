"""End to end: the reports that `surveygate check` writes."""

import re

import pytest

from tests.harness import corpus, scenarios
from tests.harness.rendering import extract_visible_text
from tests.harness.repository import PROMPT_PATH

EXPECTED_PHRASES = {
    "drift": ["Do not merge", "Open-ended questions fell", "What moved", "↓ fell", "The cause is line 16",
              "Old, open-ended:", "New, pick-one:", "; Other)", "To fix it", "surveygate.toml"],
    "fault": ["Do not merge", "a one-sided scale rose", "The cause is line 15", "Old:", "New:", "To accept"],
    "pass": ["This can be merged", "could have missed a change of about a third of a pick-one question a survey",
             "With no [judge]"],
}  # fmt: skip


@pytest.mark.parametrize(
    ("scenario", "max_words", "exit_code"), [("drift", 200, 1), ("fault", 200, 1), ("pass", 80, 0)]
)
def test_comment_and_terminal_report_share_content_and_order(
    repository, provider, tmp_path, scenario, max_words, exit_code
):
    scenarios.configure_provider(provider)
    repository.commit({PROMPT_PATH: corpus.V1 + scenarios.PROMPT_EDITS[scenario]})
    run = repository.run(
        "check", "--markdown", tmp_path / "comment.md", "--html", tmp_path / "report.html", explain=True
    )
    comment = extract_visible_text((tmp_path / "comment.md").read_text())
    terminal_without_expect_block = run.text.partition("[[expect]]")[0] + run.text.rpartition("]\n")[0]
    assert run.exit_code == exit_code
    assert len(comment.split()) <= max_words
    assert EXPECTED_PHRASES[scenario][1] in (tmp_path / "report.html").read_text()
    for text in (comment, terminal_without_expect_block):
        assert sorted(EXPECTED_PHRASES[scenario], key=text.index) == EXPECTED_PHRASES[scenario]
        assert not re.search(r"unclear|\w_\w", text), "internal status names and identifiers must not be visible"


def test_pass_lists_source_that_was_not_compared(repository, tmp_path):
    repository.commit({PROMPT_PATH: corpus.HARMLESS, "prompts/quiz.txt": "Make a quiz, as JSON."})
    run = repository.run("check", "--markdown", tmp_path / "comment.md")
    comment = extract_visible_text((tmp_path / "comment.md").read_text())
    assert run.exit_code == 0
    assert "1 of 2 were compared" in comment
    assert "Not compared: prompts/quiz.txt" in comment
    assert len(comment.split()) <= 80
