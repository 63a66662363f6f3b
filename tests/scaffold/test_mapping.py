"""The `[survey]` table that `init` proposes and writes."""

import json
import tomllib

import pytest

from surveygate.config.load import load_config
from surveygate.errors import InputError
from surveygate.scaffold.console import Console
from surveygate.scaffold.mapping import compute_mapping_stamp, parse_type_options, propose_mapping
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.settings import SurveyMapping
from tests.harness.repository import CONFIG, ROOT
from tests.scaffold.conftest import CONFIG_PATH

SHAPES_DIRECTORY = ROOT / "docs/shapes"
NON_INTERACTIVE_CONSOLE = Console(print, print)
USER_CONFIG = CONFIG + "# A comment by the user\n[gate]\nmax_cost = 1\n"
RELEASE_0_1_CONFIG = USER_CONFIG + '\n[survey]\ntext = "text"\n\n[survey.types]\n'


def test_stamp_matches_earlier_releases():
    mapping = SurveyMapping("name", "fields", "label", "kind", "choices", {"rating": ["pick", 3, True]})
    assert compute_mapping_stamp(mapping) == "1badbf13"


def propose_for_reply(reply, schema=None, known_kinds=None, console=NON_INTERACTIVE_CONSOLE):
    return propose_mapping([reply], schema or {}, known_kinds or {}, console, include_excerpts=True)


def create_reply(*type_names):
    return json.dumps({"questions": [{"text": "Which?", "type": name, "options": ["A", "B"]} for name in type_names]})


@pytest.mark.parametrize("name", sorted(path.stem for path in SHAPES_DIRECTORY.glob("*.toml")))
def test_proposal_parses_like_documented_mapping(name):
    reply = (SHAPES_DIRECTORY / f"{name}.json").read_text("utf-8")
    expected = SurveyParser(load_config(SHAPES_DIRECTORY / f"{name}.toml").mapping).parse_reply(reply)
    ambiguous_types = propose_for_reply(reply).ambiguous_types
    assert ambiguous_types == (["1", "2", "3", "4", "5", "8"] if name == "hrm" else [])
    known_kinds = {question.type: question.kind for question in expected.questions if question.type in ambiguous_types}
    survey = SurveyParser(propose_for_reply(reply, known_kinds=known_kinds).mapping).parse_reply(reply)
    assert survey.title == expected.title
    assert [(question.text, question.kind, question.options) for question in survey.questions] == [
        (question.text, question.kind, question.options) for question in expected.questions
    ]


@pytest.mark.parametrize(
    ("type_names", "expected_ambiguous_types"),
    [
        (["multiple choice", "checkbox", "dropdown"], ["multiple choice", "checkbox"]),
        (["multiple_choice", "dropdown"], ["multiple_choice"]),
        (["multiple_choice", "single_choice", "multi_select"], ["multiple_choice"]),
        (["multiple_choice", "multi_select"], []),
        (["paragraph"], ["paragraph"]),
    ],
)
def test_ambiguous_type_name_requires_evidence(type_names, expected_ambiguous_types):
    assert propose_for_reply(create_reply(*type_names)).ambiguous_types == expected_ambiguous_types


def test_schema_description_resolves_type_names():
    description = "One of 'multiple_choice' (select one option), 'checkbox' (select one or more) or 'budget'"
    schema = {"properties": {"text": {}, "type": {"description": description}}}
    proposal = propose_for_reply(create_reply("multiple_choice"), schema)
    assert proposal.mapping.types == {"single_choice": ["multiple_choice"], "multiple_selection": ["checkbox"]}
    assert proposal.ambiguous_types == ["budget"]


def test_schema_enum_adds_types_absent_from_replies():
    question_schema = {"properties": {"text": {"type": "string"}, "type": {"$ref": "#/$defs/Kind"}}}
    schema = {"$defs": {"Kind": {"enum": ["single_choice", "email", "dial"]}, "Question": question_schema}}
    messages = []
    console = Console(messages.append, messages.append, lambda prompt: "rating")
    types = propose_for_reply(create_reply("multiple_choice"), schema, console=console).mapping.types
    assert types == {"multiple_selection": ["multiple_choice"], "rating": ["dial"], "contact_info": ["email"]}
    assert messages[0] == 'What kind of question is "dial"?'


@pytest.mark.parametrize(
    "document",
    [
        [{"question": "A?", "type": "text"}, {"question": "B?", "type": "radio", "choices": [{"label": "X"}]}],
        {"quiz": {"items": [{"frage": "A?"}, {"frage": "B?", "options": ["X"], "correct_answers": ["X", "Y"]}]}},
        {"elements": [{"type": "text", "title": "A?"}, {"type": "panel", "elements": [
            {"type": "radio", "title": "B?", "choices": ["X"]}]}]},
    ],
    ids=["top-level list", "untyped", "nested panel"],
)  # fmt: skip
def test_layout_is_inferred(document):
    reply = f"Here:\n```json\n{json.dumps(document)}\n```"
    survey = SurveyParser(propose_for_reply(reply).mapping).parse_reply(reply)
    assert [(question.text, question.options) for question in survey.questions] == [("A?", ()), ("B?", ("X",))]


def test_unknown_kind_in_type_option_is_rejected():
    with pytest.raises(InputError, match="--type takes NAME=KIND"):
        parse_type_options(["pick=ratng"])


@pytest.fixture
def unmapped_project(repository, provider):
    """A config with no mapping, and a provider whose replies have two ambiguous type names."""
    questions = [{"label": "Which?", "kind": name, "choices": ["A", "B"]} for name in ("multiple_choice", "pick")]
    provider.write_reply = lambda body: json.dumps({"fields": questions})
    repository.write({CONFIG_PATH: RELEASE_0_1_CONFIG})


def test_missing_key_leaves_config_unchanged(unmapped_project, init_runner):
    del init_runner.environment["OPENAI_API_KEY"]
    assert "OPENAI_API_KEY" in init_runner.run_init(trial=True)
    assert init_runner.read_file(CONFIG_PATH) == RELEASE_0_1_CONFIG


def test_failed_trial_leaves_config_unchanged(unmapped_project, init_runner, provider):
    provider.write_reply = lambda body: "Sorry"
    assert "The trial failed" in init_runner.run_init(trial=True)
    assert init_runner.read_file(CONFIG_PATH) == RELEASE_0_1_CONFIG


def test_ambiguous_types_are_left_unmapped(unmapped_project, init_runner):
    assert "--type multiple_choice=KIND --type pick=KIND" in init_runner.run_init(trial=True)
    assert tomllib.loads(init_runner.read_file(CONFIG_PATH))["survey"]["types"] == {}


def test_type_options_accumulate_without_new_requests(unmapped_project, init_runner, repository, provider):
    init_runner.run_init(trial=True)
    init_runner.run_init(trial=True, types=["pick=rating"])
    assert repository.run("init", "--type", "multiple_choice=single_choice", **init_runner.environment).exit_code == 0
    config_text = init_runner.read_file(CONFIG_PATH)
    assert tomllib.loads(config_text)["survey"]["types"] == {"single_choice": ["multiple_choice"], "rating": ["pick"]}
    assert config_text.startswith(USER_CONFIG)
    assert len(provider.answered_bodies) == 5


def test_edited_mapping_is_not_overwritten(unmapped_project, init_runner, repository):
    init_runner.run_init(trial=True, types=["pick=rating"])
    repository.write({CONFIG_PATH: (edited_text := init_runner.read_file(CONFIG_PATH).replace('"pick"', '"custom"'))})
    with pytest.raises(InputError, match=r"\[survey\.types\]"):
        init_runner.run_init(trial=True, types=["a=rating"])
    assert init_runner.read_file(CONFIG_PATH) == edited_text


def test_init_writes_answer_and_jump_expressions(unmapped_project, init_runner, provider):
    question = {"text": "Which?", "type": "single_choice", "options": ["Paris", "Rome"], "answer": "B"}
    questions = [question | {"id": "a", "logic": [{"if": "Rome", "goto": "b"}]}, question | {"id": "b"}]
    provider.write_reply = lambda body: json.dumps({"questions": questions})
    init_runner.run_init(trial=True)
    table = tomllib.loads(init_runner.read_file(CONFIG_PATH))["survey"]
    assert (table["answer"], table["id"], table["jumps"]) == ("answer", "id", "logic[].goto")
