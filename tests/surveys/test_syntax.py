"""The cause that a report gives for malformed JSON. The replies are model-written."""

import json

import pytest

from surveygate.surveys.survey import InvalidReply
from tests.surveys.documents import PARSER

TEXT = """{
  "title": "Tea",
  "questions": [
    {"text": "Do you like tea?", "options": ["Yes", "No"], "type": "single_choice"},
    {"text": "Which size [in ml]?", "type": "single_choice", "required": true, "order": 2, "options": ["S", "L"]}
  ]
}"""
UNESCAPED_QUOTE = "A quotation mark in a string is not escaped"


@pytest.mark.parametrize("wrapper", ["{}", "Here it is:\n```json\n{}\n```\nEnjoy [it]!", "{}\nI hope that it helps."])
@pytest.mark.parametrize(
    ("original", "replacement", "expected_cause"),
    [
        ("  ]\n", "", "A list is never closed"),
        ('"No"]', '"No"', "A list is never closed"),
        ('"L"]}\n  ]', '"L"}', "A list is never closed"),
        ("}\n  ]\n}", "}\n}", "A list is never closed"),
        ('"L"]}\n  ]\n}', '"L"}', "A list is never closed, and neither is an object"),
        ('"single_choice"},', '"single_choice",', "An object is never closed"),
        ("]\n}", "]", "An object is never closed"),
        ('"No"]', '"No"}', "A list is closed with the wrong bracket"),
        ('"L"]}', '"L"}]', "The closing brackets are in the wrong order"),
        ('"L"]}', '"L"]}}', "There is an extra closing bracket"),
        ("]\n}", "]\n}}", "There is an extra closing bracket"),
        ("like tea", 'like "green" tea', UNESCAPED_QUOTE),
        ("like tea", 'say, "more", to tea', UNESCAPED_QUOTE),
        ("like tea", 'like "#1" tea', UNESCAPED_QUOTE),
        ('"S"', '"5""', UNESCAPED_QUOTE),
        ('"S"', '"A 5" cup"', UNESCAPED_QUOTE),
        ('tea?"', "tea?", "A string is never closed"),
        ('"Tea"', '"Tea', "A string is never closed"),
        ("like tea", "like\ntea", "A line break or tab in a string is not escaped"),
        ("like tea", r"like \(tea\)", "A backslash is not escaped"),
        ('"No"]', '"No",]', "There is a trailing comma"),
        ('"Tea",', '"Tea", // the title', "There is a comment"),
        ('"Yes"', '"Yes" /* first */', "There is a comment"),
        ('"Tea",', '"Tea", # the title', "There is a comment"),
        ('"No"]', '"No", ...]', "An ellipsis replaces part of the JSON"),
        ('"Tea"', "'Tea'", "It uses single quotes"),
        ('"title"', "'title'", "It uses single quotes"),
        ('"Tea"', "“Tea”", "It uses curly quotes"),
        ('"title"', "title", "A key has no quotes"),
        ('"Tea"', "Tea", "A value has no quotes"),
        ("true", "True", "It uses Python's True, False or None"),
        (": 2", ": 1-2", "A number is malformed"),
        ('"Yes",', '"Yes"', "A comma is missing"),
        ('"Tea",', '"Tea"', "A comma is missing"),
        ('choice"},', 'choice"}', "A comma is missing"),
        ('"title":', '"title"', "A colon is missing"),
    ],
)
def test_cause_names_the_defect(wrapper, original, replacement, expected_cause):
    reply = PARSER.parse_reply(wrapper.format(TEXT.replace(original, replacement, 1)))
    assert (reply.reason, reply.syntax_cause) == ("not JSON", expected_cause)


def test_every_truncation_is_reported_as_an_early_end():
    for length in range(20, len(TEXT)):
        cause = PARSER.parse_reply(TEXT[:length]).syntax_cause
        assert cause.startswith("The JSON ends") or "is never closed" in cause, TEXT[:length]


def test_no_single_edit_crashes_the_diagnosis():
    for offset in range(len(TEXT)):
        for replacement in ("", '"', "]", "}", "{", ":", "```"):
            reply = PARSER.parse_reply(TEXT[:offset] + replacement + TEXT[offset + 1 :])
            assert not isinstance(reply, InvalidReply) or "tea" not in reply.description.lower()


def test_description_adds_cause_to_reason():
    reply = PARSER.parse_reply(TEXT.replace("  ]\n", ""))
    assert reply.description == "not JSON: a list is never closed"
    assert reply.parser_message == "A list is never closed (line 6, column 1)"


@pytest.mark.parametrize("reply", ["No. " * 500, TEXT[:-1], {"notes": "None. " * 200}])
def test_invalid_reply_keeps_whole_text(reply):
    assert PARSER.parse_reply(reply).text == (reply if isinstance(reply, str) else json.dumps(reply))
