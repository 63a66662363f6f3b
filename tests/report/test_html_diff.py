"""The diff in the HTML report, in Chromium."""

import pytest

from surveygate.report.diff import diff_comparison_requests
from surveygate.results import AttributedEdit, ComparisonResult, EditedLine, RunResult, SampleOrigin
from tests.report.test_html import browser, open_report, pytestmark, shared_page

__all__ = ["browser", "open_report", "pytestmark", "shared_page"]
BASE_LINES = ["Write a survey.", "Be formal.", "Be exact.", "Be neutral.", "Reply in JSON."]
HEAD_LINES = ["Write a survey.", "Be brief.", "Be kind.", "", "Be upbeat.", "Reply in JSON.", "Be brief."]


def create_result(base_lines, head_lines, *causes):
    base, head = (
        SampleOrigin("commit", request_text="\n".join(["[system prompt]", *lines]))
        for lines in (base_lines, head_lines)
    )
    return RunResult(comparisons=[ComparisonResult("prompt.txt", "fail", base=base, head=head, causes=causes)])


def list_rows(page, selector):
    return page.locator(selector).evaluate_all("rows => rows.map(row => [...row.children].map(c => c.textContent))")


def test_lines_have_old_and_new_numbers(open_report):
    rows = list_rows(open_report(create_result(BASE_LINES, HEAD_LINES)), ".diff > div")
    assert [row for row in rows if row[2][1:] in ("Be formal.", "Be upbeat.", "Reply in JSON.")] == [
        ["2", "", "-Be formal."],
        ["", "5", "+Be upbeat."],
        ["5", "6", " Reply in JSON."],
    ]


@pytest.mark.parametrize(
    ("edited_lines", "expected_numbers"),
    [
        ([EditedLine("Be brief.", 7)], [["", "7"]]),
        ([EditedLine("Be brief.", 2)], [["", "2"]]),
        ([EditedLine("Be brief.", 2)] * 2, [["", "2"], ["", "7"]]),
        ([EditedLine("upbeat", 1)], [["", "5"]]),
        ([EditedLine("Be kind.", 3), EditedLine("Be upbeat.", 5)], [["", "3"], ["", "4"], ["", "5"]]),
        ([EditedLine("Be exact.", 2, True)], [["3", ""]]),
        ([EditedLine("Be formal.", 2, True), EditedLine("Be exact.", 2, True)], [["2", ""], ["3", ""]]),
        ([], []),
    ],
)
def test_only_lines_of_cause_are_marked(open_report, edited_lines, expected_numbers):
    cause = AttributedEdit("an edit", "prompt.txt", 1, [], edited_lines)
    page = open_report(create_result(BASE_LINES, HEAD_LINES, cause))
    assert [row[:2] for row in list_rows(page, ".cause")] == expected_numbers


def test_long_diff_starts_at_cause(open_report):
    cause = AttributedEdit("an edit", "prompt.txt", 150, [], [EditedLine("Rule 150.", 150)])
    page = open_report(create_result([], [f"Rule {number}." for number in range(1, 201)], cause))
    diff_box, cause_box = (page.locator(selector).bounding_box() for selector in (".diff", ".cause"))
    assert diff_box["y"] < cause_box["y"] < diff_box["y"] + diff_box["height"]


@pytest.mark.parametrize(("number", "first_line"), [(5, "@@ [system prompt]"), (150, "… 136 earlier lines")])
def test_truncated_diff_of_comment_contains_cause(number, first_line):
    cause = AttributedEdit("an edit", "prompt.txt", number, [], [EditedLine(f"Rule {number}.", number)])
    (comparison,) = create_result([], [f"Rule {index}." for index in range(1, 201)], cause).comparisons
    lines = diff_comparison_requests(comparison, 60)
    assert f"+Rule {number}." in lines
    assert (lines[0], len(lines)) == (first_line, 61)
