"""The lines that the diff marks for each kind of edit."""

import pytest

from surveygate.attribution.edited_lines import list_edited_lines
from surveygate.attribution.edits import EditSet
from surveygate.report.diff import build_numbered_diff
from surveygate.results import AttributedEdit, ComparisonResult, SampleOrigin
from tests.attribution.test_edits import LONG_LINE, TOOL, A, B, C, D, build_file, build_schema, build_text

CASES = {
    "quotation marks": (build_text(A), build_text(A, f"“{B}”", "", B), [[f"+“{B}”"], [f"+{B}"]]),
    "equal starts": (
        build_text(A),
        build_text(A, f"{'x' * 90} a", "", f"{'x' * 90} b"),
        [[f"+{'x' * 90} a"], [f"+{'x' * 90} b"]],
    ),
    "removal": (build_text(A, B, C), build_text(A, C, "", D), [[f"-{B}"], [f"+{D}"]]),
    "move": (build_text(A, B, C), build_text(B, C, A), [[f"+{A}"]]),
    "sentence": (
        build_text(LONG_LINE),
        build_text(LONG_LINE.replace("five", "ten")),
        [["+" + LONG_LINE.replace("five", "ten")]],
    ),
    "placeholder": (build_text(A), build_text(A, user="Topic: {user_prompt}"), [["+Topic: {user_prompt}"]]),
    "settings with equal values": (
        build_text(A),
        build_text(A, "", "Ask 1 question.", model="openai/n", params={"temperature": 1, "top_p": 1}),
        [["+Ask 1 question."], ["+openai/n"], ['+ "temperature": 1,'], ['+ "top_p": 1']],
    ),
    "schema field": (
        build_text(A, schema=build_schema("title")),
        build_text(A, schema=build_schema("title", "intro")),
        [['+  "intro": {']],
    ),
    "message": (build_file(A), build_file(A, history=[{"role": "user", "content": B}]), [[f"+{B}"]]),
    "tool": (build_file(A, tools=[]), build_file(A, tools=[TOOL]), [['+   "name": "save"']]),
}


@pytest.mark.parametrize(("base", "head", "expected_lines"), CASES.values(), ids=CASES)
def test_diff_marks_lines_of_each_edit(base, head, expected_lines):
    origins = {
        name: SampleOrigin(name, request_text=template.format_parts())
        for name, template in {"base": base, "head": head}.items()
    }

    def list_marked_lines(edit):
        cause = AttributedEdit("an edit", edit.path, edit.line, [], list_edited_lines(edit, head.request.model))
        lines = build_numbered_diff(ComparisonResult("p.txt", "fail", causes=[cause], **origins))
        return [line.sign + line.text for line in lines if line.is_cause]

    assert list(map(list_marked_lines, EditSet(base, head).edits)) == expected_lines
