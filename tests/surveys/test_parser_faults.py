"""Faults that the parser detects, because they depend on the mapping or the request's schema."""

import pytest

from surveygate.llm.request import Request
from surveygate.sources.request_parts import get_response_schema
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.settings import SurveyMapping

REPLY = {"title": "a" * 60 + "!", "questions": [{"text": "Why?", "type": "OPEN_ENDED"}]}
OBJECT_SCHEMA = {"type": "object"}
TWO_TOOLS = [{"name": "a", "input_schema": {"type": "array"}}, {"name": "b", "input_schema": OBJECT_SCHEMA}]


def parse_fault_names(reply=REPLY, mapping=SurveyMapping(), schema=None):
    return {fault.fault for fault in SurveyParser(mapping, schema=schema).parse_reply(reply).faults}


def test_type_name_in_wrong_case_is_type_spelling():
    assert parse_fault_names() == {"type_spelling"}


def test_type_name_listed_in_mapping_is_not_fault():
    assert not parse_fault_names(mapping=SurveyMapping(types={"open_ended": ["OPEN_ENDED"]}))


def test_type_name_in_schema_enum_is_not_fault():
    assert not parse_fault_names(schema={"properties": {"kind": {"enum": ["OPEN_ENDED"]}}})


def test_top_level_array_needs_no_title():
    assert not parse_fault_names([{"text": "Why?", "type": "open_ended"}], SurveyMapping(questions="@"))


@pytest.mark.parametrize(
    ("schema", "is_violated"),
    [
        ({"type": "OBJECT", "properties": {"questions": {"type": "ARRAY", "minItems": "2"}}}, True),
        ({"type": "OBJECT", "properties": {"title": {"type": "STRING", "nullable": True}}}, False),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"required": ["intro"]}}}, True),
        ({"properties": {"title": {"pattern": "^b"}}}, True),
        ({"properties": {"title": {"pattern": "^(a|aa)+$"}}}, False),
        ({"properties": {"title": {"pattern": "("}}}, False),
        ({"$ref": "other.json"}, False),
        ({"$ref": "#"}, False),
        ({"type": "nonsense", "properties": 3}, False),
    ],
)
def test_violation_is_reported_only_for_usable_schema(schema, is_violated):
    assert ("breaks_schema" in parse_fault_names(schema=schema)) == is_violated


@pytest.mark.parametrize(
    "body",
    [
        {"text": {"format": {"schema": OBJECT_SCHEMA}}},
        {"tools": [{"function": {"parameters": OBJECT_SCHEMA}}]},
        {"tools": [{"functionDeclarations": [{"parameters": OBJECT_SCHEMA}]}]},
        {"tools": TWO_TOOLS, "tool_choice": {"name": "b"}},
    ],
)
def test_get_schema_reads_each_api_format(body):
    assert get_response_schema(Request("", "", body)) == OBJECT_SCHEMA


def test_get_schema_returns_none_for_several_tools_without_choice():
    assert get_response_schema(Request("", "", {"tools": TWO_TOOLS})) is None


@pytest.mark.parametrize(
    ("type_names", "is_misspelt"),
    [
        (["SINGLE_CHOICE", "OPEN_ENDED", "NPS"], False),
        (["Single Choice", "Rating", "NPS"], False),
        (["singleChoice", "rating", "openEnded"], False),
        (["open-ended", "open-ended"], False),
        (["single_choice", "OPEN_ENDED"], True),
        (["single_choice", "openended"], True),
        (["SINGLE_CHOICE", "SINGLE CHOICE"], True),
    ],
)
def test_one_naming_convention_is_not_type_spelling(type_names, is_misspelt):
    reply = REPLY | {"questions": [{"text": "Why?", "type": name} for name in type_names]}
    assert ("type_spelling" in parse_fault_names(reply)) == is_misspelt


def test_naming_convention_that_schema_forbids_is_type_spelling():
    reply, schema = REPLY | {"questions": REPLY["questions"] * 2}, {"properties": {"kind": {"enum": ["open_ended"]}}}
    assert parse_fault_names(reply, schema=schema) == {"type_spelling"}
