from dataclasses import replace
from pathlib import Path

import pytest

from surveygate.config.load import build_config, load_config
from surveygate.errors import InputError
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.settings import SurveyMapping

SHAPES_DIRECTORY = Path(__file__).parents[2] / "docs/shapes"
MAPPING = SurveyMapping(id="id", jumps="rules[].goto", next="next", types={"layout": ["note"]})


def create_question(number, **fields):
    return {"id": f"q{number}", "text": "Which?", "type": "single_choice", "options": ["Yes", "No"], **fields}


def create_document(first_fields, **fields):
    questions = [create_question(1, **first_fields), create_question(2), create_question(3)]
    return {"title": "Survey", "questions": questions, **fields}


def list_faulty_indices(document, mapping=MAPPING, proposed=None):
    survey = SurveyParser(mapping, proposed=proposed).parse_reply(document)
    assert not survey.unmapped_parts
    return [fault.question_index for fault in survey.faults if fault.fault == "broken_logic"]


@pytest.mark.parametrize(
    "target", ["q3", "q1", "end", "END_SURVEY", "submit", "thank_you", "fin", "next", -1, 3, None, ""]
)
def test_valid_conditional_jump(target):
    assert list_faulty_indices(create_document({"rules": [{"goto": target}]})) == []


def test_target_can_be_reference_object():
    assert list_faulty_indices(create_document({"rules": [{"goto": {"type": "question", "id": "q3"}}]})) == []


@pytest.mark.parametrize("target", ["q9", "Q3", "weekend", "Yes", 4, 4.0, {"type": "question", "id": "q9"}])
def test_jump_to_no_question(target):
    assert list_faulty_indices(create_document({"rules": [{"goto": target}]})) == [0]


@pytest.mark.parametrize("fields", [{"endings": [{"id": "bye"}]}, {"screens": {"bye": {"text": "Bye"}}}])
def test_jump_to_end_screen(fields):
    assert list_faulty_indices(create_document({"rules": [{"goto": "bye"}]}, **fields)) == []


def test_jump_to_layout_item_reaches_following_question():
    document = create_document({"next": "intro"})
    document["questions"].insert(2, {"id": "intro", "type": "note", "text": "Part two"})
    assert list_faulty_indices(document) == [1]


def test_jump_to_page_reaches_its_first_question():
    questions = [create_question(1, next="p3"), create_question(2), create_question(3)]
    pages = [{"page_id": f"p{number}", "questions": [question]} for number, question in enumerate(questions, 1)]
    assert list_faulty_indices({"pages": pages}, replace(MAPPING, questions="pages[].questions[]")) == [1]


@pytest.mark.parametrize(
    ("fields", "expected_indices"),
    [
        ({"next": "q3"}, [1]),
        ({"next": "end"}, [1, 2]),
        ({"next": "q3", "rules": [{"goto": "q2"}]}, []),
        ({"next": {"Yes": "q3", "No": "end"}}, [1]),
        ({"next": {"Yes": "q3"}}, []),
        ({"next": ["q3", "next"]}, []),
        ({"rules": [{"goto": "q3"}, {"goto": "end"}]}, []),
        ({"next": "q9"}, [0]),
    ],
)
def test_reachability(fields, expected_indices):
    assert list_faulty_indices(create_document(fields)) == expected_indices


def test_number_is_no_position_where_ids_are_numbers():
    document = {"questions": [create_question(1, id=10, next=1), create_question(2, id=20)]}
    assert list_faulty_indices(document) == [0]


@pytest.mark.parametrize(
    ("mapping", "expected_parts"),
    [(replace(MAPPING, next="nxt"), ("jumps",)), (replace(MAPPING, id="qid"), ("id",)), (SurveyMapping(id="id"), ())],
)
def test_logic_that_mapping_misses_is_unmapped(mapping, expected_parts):
    assert SurveyParser(mapping).parse_reply(create_document({"next": "q3"})).unmapped_parts == expected_parts


@pytest.mark.parametrize(
    "proposed", [SurveyMapping(), replace(MAPPING, next="'next'"), replace(MAPPING, id="next", jumps="questions[].id")]
)
@pytest.mark.parametrize(("target", "expected_indices"), [("q9", [0]), ("q3", [1])])
def test_head_mapping_cannot_hide_broken_logic(proposed, target, expected_indices):
    assert list_faulty_indices(create_document({"next": target}), proposed=proposed) == expected_indices


def test_head_mapping_reads_renamed_jumps_without_its_filter():
    proposed = replace(MAPPING, jumps="branches[?to != 'q9'].to")
    assert list_faulty_indices(create_document({"branches": [{"to": "q9"}]}), proposed=proposed) == [0]


def test_jumps_require_id():
    with pytest.raises(InputError, match=r"survey\.jumps needs survey\.id"):
        build_config({"survey": {"jumps": "goto"}}, "surveygate.toml")


def create_formbricks_document(target):
    actions = [{"objective": "jumpToBlock", "target": target}, {"objective": "calculate", "target": "score"}]
    block = {"id": "b1", "elements": [{"id": "a", "type": "openText", "headline": "Why?"}]}
    return {"blocks": [block | {"logic": [{"actions": actions}]}], "endings": [{"id": "b"}]}


def create_heyform_document(target):
    fields = [{"id": "a", "kind": "short_text", "title": "Why?"}, {"id": "b", "kind": "thank_you", "title": "Bye"}]
    logic = {"fieldId": "a", "payloads": [{"action": {"kind": "navigate", "fieldId": target}}]}
    return {"fields": fields, "logics": [logic]}


def create_posthog_document(target):
    branching = {"type": "specific_question", "index": 1 if target == "b" else 7}
    return {
        "questions": [{"type": "open", "question": "Why?", "branching": branching}, {"type": "open", "question": "So?"}]
    }


def create_surveyjs_document(target):
    elements = [{"type": "text", "name": name} for name in "ab"]
    return {"pages": [{"elements": elements}], "triggers": [{"type": "skip", "gotoName": target}]}


@pytest.mark.parametrize(
    ("product", "create_product_document"),
    [
        ("formbricks", create_formbricks_document),
        ("heyform", create_heyform_document),
        ("posthog", create_posthog_document),
        ("surveyjs", create_surveyjs_document),
    ],
)
def test_shipped_mapping_reads_jumps(product, create_product_document):
    mapping = load_config(SHAPES_DIRECTORY / f"{product}.toml").mapping
    assert [len(list_faulty_indices(create_product_document(target), mapping)) for target in ("b", "z")] == [0, 1]


def create_rules(*answers, **fields):
    return [{"answer": answer, "goto": "q3", **fields} for answer in answers]


@pytest.mark.parametrize(
    ("jumps", "fields"),
    [
        ("next", {"next": "q3"}),
        ("skipTo", {"skipTo": "q3", "required": False}),
        ("logic.goto", {"logic": {"goto": "q3", "condition": None}}),
        ("rules[].goto", {"rules": [{"goto": "q3"}]}),
        ("rules[].goto", {"rules": create_rules("Yes", "No")}),
        ("rules", {"rules": create_rules("Yes", "No")}),
        ("rules[].goto", {"rules": create_rules(["yes", "no"], operator="in", question="q1")}),
        ("rules[].goto", {"rules": create_rules("answer == 'Yes'", "answer == 'No'")}),
        ("rules[].goto", {"rules": create_rules("Yes", "otherwise")}),
        ("branches", {"branches": {"Yes": "q3", "No": "end"}}),
        ("branches.*", {"branches": {"Yes": "q3", "default": "end"}}),
        ("branches", {"branches": ["q3", "end"]}),
        ("[next_if_yes, next_if_no]", {"next_if_yes": "q3", "next_if_no": "end"}),
        ("options[].goto", {"options": [{"label": "<5", "goto": "q3"}, {"label": "Not sure", "goto": "end"}]}),
        (
            "rules[].goto",
            {"options": [{"id": "a", "label": "Ja"}, {"id": "b", "label": "Nein"}], "rules": create_rules("a", "b")},
        ),
    ],
)
def test_jumps_alone_find_unreachable_question(jumps, fields):
    mapping = SurveyMapping(id="id", jumps=jumps, options="options[].not_null(label, @)")
    assert list_faulty_indices(create_document(fields), mapping) == [1]


@pytest.mark.parametrize(
    ("jumps", "fields"),
    [
        ("skip_to", {"skip_to": "q3", "skip_if": "answer is no"}),
        ("skip_to", {"skip_to": "q3", "skip_on": "No"}),
        ("next", {"next": "q3", "showIf": {"country": "FR"}}),
        ("next_if_no", {"next_if_no": "q3"}),
        ("logic.goto", {"logic": {"goto": "q3", "when": {"equals": False}}}),
        ("rules", {"rules": create_rules("No")}),
        ("rules[].goto", {"rules": create_rules("No", "No")}),
        ("rules[].goto", {"rules": create_rules("Yes", "No"), "required": False}),
        ("rules[].goto", {"rules": create_rules("Yes", "No", question="q3")}),
        ("rules[].goto", {"rules": create_rules("Yes") + create_rules("No", operator="not_equals")}),
        ("rules[].goto", {"rules": [*create_rules("Yes"), {"notEquals": "No", "goto": "q3"}]}),
        ("rules[].goto", {"options": ["Skip", "Go"], "rules": create_rules("Skip")}),
        ("branches", {"branches": {"No": "q3"}}),
        ("branches", {"options": ["Default", "Custom"], "branches": {"Default": "q3"}}),
        ("branches", {"branches": ["q3"]}),
        ("branches", {"branches": ["q3", None]}),
        ("options[].goto", {"options": [{"label": "Yes", "goto": None}, {"label": "No", "goto": "q3"}]}),
        ("options[].goto", {"options": [{"label": "Next", "goto": "q3"}, {"label": "Back"}]}),
    ],
)
def test_conditional_jump_leaves_following_question_reachable(jumps, fields):
    mapping = SurveyMapping(id="id", jumps=jumps, options="options[].not_null(label, @)")
    assert list_faulty_indices(create_document(fields), mapping) == []


def test_question_with_several_broken_jumps_has_one_fault():
    assert list_faulty_indices(create_document({"rules": [{"goto": "q8"}, {"goto": "q9"}]})) == [0]


@pytest.mark.parametrize(
    ("rules", "expected_indices"),
    [
        ([{"from": "q1", "goto": "q3"}], [1]),
        (create_rules("Yes", "No", question_id="q1"), [1]),
        (create_rules("No", question_id="q1"), []),
        (create_rules("No", question_id="q1") + create_rules("Yes", question_id="q2"), []),
        ([{"goto": "q3"}, None, "q1"], []),
    ],
)
def test_reachability_with_rules_outside_questions(rules, expected_indices):
    mapping = SurveyMapping(id="id", jumps="logic[].goto")
    assert list_faulty_indices(create_document({}, logic=rules), mapping) == expected_indices
