"""The excerpt of an invalid reply contains the error, and an ellipsis marks truncation."""

import json
from random import Random

import pytest

from surveygate.surveys.survey import InvalidReply
from tests.harness import corpus
from tests.surveys.documents import PARSER

DOCUMENT = corpus.load_surveys("v1")[0]["reply"]
TEXT = json.dumps(DOCUMENT)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("wrapper", ["{}", "Here it is:\n```json\n{}\n```\nEnjoy!"])
def test_error_offset_matches_json_module(indent, wrapper):
    text, invalid_count = json.dumps(DOCUMENT, indent=indent), 0
    separator_offsets = [offset for offset, character in enumerate(text[:-30]) if character in ",:" and offset > 100]
    for offset in Random(0).sample(separator_offsets, 40):
        malformed_text = text[:offset] + text[offset + 1 :]
        if isinstance(reply := PARSER.parse_reply(wrapper.format(malformed_text)), InvalidReply):
            with pytest.raises(json.JSONDecodeError) as error:
                json.loads(malformed_text)
            assert reply.reason == "not JSON"
            assert reply.text[reply.text_error_offset :].startswith(malformed_text[error.value.pos :])
            assert reply.excerpt[reply.error_offset :].startswith(malformed_text[error.value.pos :][:20])
            assert reply.excerpt.startswith("…") == (wrapper.index("{") + error.value.pos > 240)
            invalid_count += 1
    assert invalid_count > 20


def test_truncated_reply_excerpt_is_its_end():
    assert PARSER.parse_reply(TEXT[:900], "cut off").excerpt == f"…{TEXT[660:900]}"


def test_long_prose_excerpt_ends_with_ellipsis():
    assert PARSER.parse_reply("No. " * 200).excerpt.endswith("…")


def test_error_offset_points_to_invalid_number():
    reply = PARSER.parse_reply(TEXT[:-1] + ', "NaN": NaN}')
    assert reply.excerpt[reply.error_offset :] == "NaN}"


def test_invalid_question_is_numbered_and_excerpted():
    reply = PARSER.parse_reply(DOCUMENT | {"questions": [*DOCUMENT["questions"][:6], {"type": "nps"}]})
    assert reply.parser_message == "In question 7"
    assert reply.excerpt == '{"type": "nps"}'
