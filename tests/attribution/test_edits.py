"""Splitting a change into edits, and building request templates from subsets of them."""

import json
import random

import pytest

from surveygate.attribution.edits import EditSet
from surveygate.config.settings import Config
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.repository.trees import DirectoryTree
from surveygate.sources.request_file import parse_request_file, serialize_request_file
from surveygate.sources.request_parts import extract_request_parts
from surveygate.sources.request_template import RequestTemplate
from surveygate.sources.side import Side
from surveygate.sources.source import Source
from surveygate.sources.template import parse_template
from surveygate.sources.text_request import TextRequest
from tests.harness.repository import write_files

A, B, C, D = "Write a survey.", "Keep it short", "Use plain words", "Always end by asking for an email"
LONG_LINE = "You write surveys for small shops. Ask five questions. Never ask for a name. Reply in JSON only."


def build_text(*lines, user="{prompt}", model="openai/m", **fields):
    """Return the template of a text source whose system prompt is `lines`."""
    request = TextRequest(model, parse_template("\n".join(lines)), parse_template(user), **fields)
    return RequestTemplate.from_text(Source("p.txt"), request)


def build_file(*lines, user="<<prompt>>", provider="openai", history=(), **body):
    """Return the template of a request file whose system prompt is `lines`."""
    messages = [{"role": "system", "content": "\n".join(lines)}, *history, {"role": "user", "content": user}]
    document = {"version": 1, "provider": provider, "api": "chat", "body": {"model": "m", "messages": messages, **body}}
    request = parse_request_file(json.dumps(document), "r.json")
    return RequestTemplate(Source("r.json"), request, extract_request_parts(request), is_request_file=True)


def build_schema(*names):
    return {"type": "object", "required": list(names), "properties": {name: {"type": "string"} for name in names}}


def render_request(template):
    request = template.build_request(UserPrompt("Tea?", {}))
    return request.provider, request.api, json.dumps(request.body)


def count_user_prompts(template):
    return json.dumps(template.build_request(UserPrompt("Tea?", {})).body).count("Tea?")


USER_PLACEHOLDERS = {build_text: "{prompt}", build_file: "<<prompt>>"}
TOOL = {"type": "function", "function": {"name": "save"}}
REF_SCHEMA = {"type": "object", "properties": {"a": {"$ref": "#/$defs/Q"}}, "$defs": {"Q": {"type": "string"}}}
DESCRIPTION_CASES = [
    (build_text(A), build_text(A, user="{user_prompt}"), []),
    (build_text(A), build_text(A, B, "", D), [f"line 2 of p.txt, “{B}”", f"line 4 of p.txt, “{D}”"]),
    (build_text(A, B, C), build_text(A + "  ", C, ""), [f"removing “{B}” at line 2 of p.txt"]),
    (
        build_text(A, B),
        build_text(A, D, "Keep it very short"),
        [f"line 2 of p.txt, “{D}”", "line 3 of p.txt, now “Keep it very short”"],
    ),
    (build_text(A, B, C), build_text(B, C, A), [f"moving “{A}” to line 3 of p.txt"]),
    (build_text(A), build_text(A, "x" * 99), [f"line 2 of p.txt, “{'x' * 79}…”"]),
    (build_text(A, B), build_text(A, "", B), ["the spacing or the order of keys in p.txt"]),
    (
        build_text(LONG_LINE),
        build_text(LONG_LINE.replace("five", "ten").replace(" Never ask for a name.", "")),
        ["line 1 of p.txt, now “Ask ten questions.”", "removing “Never ask for a name.” at line 1 of p.txt"],
    ),
    (
        build_text(A),
        build_text(A, model="anthropic/c", params={"temperature": 1.2}),
        ["the model, now anthropic/c (line 1 of p.txt)", "temperature, now 1.2 (line 1 of p.txt)"],
    ),
    (
        build_text(A, api="responses"),
        build_text(A, model="anthropic/c"),
        ["the model, now anthropic/c (line 1 of p.txt), with the API, now chat"],
    ),
    (
        build_text(A, schema=build_schema("a")),
        build_text(A, schema=build_schema("a", "type")),
        ["the schema field type (line 1 of p.txt)"],
    ),
    (
        build_text(A, schema=build_schema("a", "b")),
        build_text(A, schema=build_schema("b", "a")),
        ["the order of the schema fields (line 1 of p.txt)"],
    ),
    (
        build_text(A, schema={"type": "object", "properties": {}}),
        build_text(A, schema=REF_SCHEMA),
        ["the schema field a (line 1 of p.txt), with the schema field $defs"],
    ),
    (
        build_file(A, tools=[TOOL]),
        build_file(A, tools=[], history=[{"role": "assistant", "content": "Hi"}]),
        ["adding the message “Hi” (line 1 of r.json)", "removing the tool save (line 1 of r.json)"],
    ),
    (build_text(A), build_file(B, C), ["the whole change to r.json"]),
    (build_file(A), build_file(B, C, provider="azure"), ["the whole change to r.json"]),
]


@pytest.mark.parametrize(("base", "head", "expected"), DESCRIPTION_CASES)
def test_edit_descriptions(base, head, expected):
    assert [edit.description for edit in EditSet(base, head).edits] == expected


@pytest.mark.parametrize(
    ("edit_indices", "expected"),
    [({0}, build_text(A, "", D, B, C)), ({1, 2}, build_text(A, "", B, model="anthropic/c"))],
)
def test_partial_template_applies_only_selected_edits(edit_indices, expected):
    edit_set = EditSet(build_text(A, "", B, C), build_text(A, "", D, B, model="anthropic/c"))
    template = edit_set.build_template(edit_indices)
    assert render_request(template) == render_request(expected)
    assert template.fingerprint == expected.fingerprint


@pytest.mark.parametrize(("build", "placeholder"), USER_PLACEHOLDERS.items())
def test_user_prompt_removed_by_partial_edit_is_appended(build, placeholder):
    edit_set = EditSet(build(A, user=f"Go\n{placeholder}"), build(A, placeholder, user="Go"))
    assert count_user_prompts(edit_set.build_template({1})) == 1


def test_edits_over_limit_are_grouped_by_paragraph():
    lines = [line for paragraph in range(3) for line in ["", *(f"Rule {paragraph}.{index}" for index in range(6))]]
    assert (
        EditSet(build_text(A), build_text(A, *lines)).edits[0].description == "lines 3 to 8 of p.txt, from “Rule 0.0”"
    )


def test_paragraphs_over_limit_are_merged_into_16_edits():
    base_lines, head_lines = ([f"{word} number {index}\n" for index in range(5000)] for word in ("Rule", "Law"))
    assert len(EditSet(build_text(*base_lines), build_text(*head_lines)).edits) == 16


def generate_template(build, random_generator):
    placeholder = USER_PLACEHOLDERS[build]
    names = random_generator.sample(["a", "b", "type", "required", "properties"], random_generator.randrange(4))
    schema = build_schema(*names)
    params = dict(
        random_generator.sample([("temperature", random_generator.random()), ("seed", 1), ("stop", ["x"])], 2)
    )
    fields = {"params": params, "schema": schema, "model": random_generator.choice(["openai/m", "anthropic/c"])}
    if build is build_file:
        fields = params | {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    line_pool = [A, B, C, D, B + " please ", LONG_LINE, LONG_LINE.replace("five", "six"), "", " ", "a\0b"]
    lines = random_generator.choices([*line_pool, f"About {placeholder}"], k=random_generator.randrange(14))
    user_message = random_generator.choice([placeholder, f"Go\n{placeholder}", f"{placeholder}\nNow"])
    return build(*lines, user=user_message, **fields)


@pytest.fixture(scope="module", params=[build_text, build_file])
def random_cases(request):
    """Return 150 seeded edit sets, each with 4 templates built from random subsets of its edits."""
    build, cases = request.param, []
    for random_generator in map(random.Random, range(150)):
        edit_set = EditSet(generate_template(build, random_generator), generate_template(build, random_generator))
        subsets = [[index for index in range(len(edit_set.edits)) if random_generator.random() < 0.5] for _ in range(4)]
        cases.append((edit_set, list(map(edit_set.build_template, subsets))))
    return cases


class TestRandomChanges:
    def test_edit_count_does_not_exceed_16(self, random_cases):
        for edit_set, _ in random_cases:
            assert len(edit_set.edits) <= 16

    def test_no_edits_reproduce_base(self, random_cases):
        for edit_set, _ in random_cases:
            assert render_request(edit_set.build_template(())) == render_request(edit_set.base)

    def test_all_edits_reproduce_head(self, random_cases):
        for edit_set, _ in random_cases:
            assert render_request(edit_set.build_template(range(len(edit_set.edits)))) == render_request(edit_set.head)

    def test_partial_template_sends_user_prompt(self, random_cases):
        for _, templates in random_cases:
            for template in templates:
                assert count_user_prompts(template) >= 1

    def test_partial_schema_requires_exactly_its_properties(self, random_cases):
        for _, templates in random_cases:
            for template in templates:
                schema = json.loads(template.parts["response schema"])
                schema = schema.get("json_schema", schema)
                schema = schema.get("schema", schema)
                assert sorted(schema["required"]) == sorted(schema["properties"])

    def test_partial_system_prompt_has_only_words_of_base_or_head(self, random_cases):
        def get_words(template):
            return set(template.parts["system prompt"].split())

        for edit_set, templates in random_cases:
            for template in templates:
                assert get_words(template) <= get_words(edit_set.base) | get_words(edit_set.head)


def test_edits_are_located_in_their_defining_files(tmp_path):
    files = {
        "a.py": f'MODEL = "new"\n\nP = (\n    "{A}\\n"\n    # why\n    "{D}\\n"\n    "{{rules}}"\n)\n',
        "rules.txt": f"{B}\n{C}",
        "user.txt": "{prompt}\nThanks",
        "s.json": json.dumps(build_schema("a", "b"), indent=1),
        "surveygate.toml": "# temperature\n[params]\ntemperature = 1",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    config = Config(
        system_prompts=("a.py:P",),
        user_message="user.txt",
        response_schema="s.json",
        model={"from": "a.py:MODEL", "provider": "openai"},
        params={"temperature": 1},
        placeholders={"rules": {"from": "rules.txt"}},
    )
    side = Side(DirectoryTree(tmp_path), config, "")
    edit_set = EditSet(build_text(A, B, schema=build_schema("a")), side.build_template(Source("a.py", "P")), side)
    expected = [("a.py", 6), ("rules.txt", 2), ("user.txt", 2), ("a.py", 1), ("surveygate.toml", 3), ("s.json", 11)]
    assert [(edit.path, edit.line) for edit in edit_set.edits] == expected
    for edit in edit_set.edits:
        assert f"line {edit.line} of {edit.path}" in edit.description


def test_edits_are_located_on_request_file_lines(tmp_path):
    file_text = serialize_request_file(build_file(A, D, A, temperature=1).request)
    (tmp_path / "r.json").write_text(file_text)
    side = Side(DirectoryTree(tmp_path), Config(requests=("r.json",)), "")
    edit_set = EditSet(build_file(A, A), side.build_template(Source("r.json")), side)
    edited_lines = [file_text.split("\n")[edit.line - 1].strip(" ,") for edit in edit_set.edits]
    assert edited_lines == [f'"{D}"', '"temperature": 1']


def test_spacing_edit_names_its_own_file(tmp_path):
    (tmp_path / "p.txt").write_text(A)
    (tmp_path / "user.txt").write_text("Go\n\n{prompt}")
    side = Side(DirectoryTree(tmp_path), Config(system_prompts=("p.txt",), user_message="user.txt"), "")
    edit_set = EditSet(build_text(A, user="Go\n{prompt}"), build_text(A, user="Go\n\n{prompt}"), side)
    assert [edit.description for edit in edit_set.edits] == ["the spacing or the order of keys in user.txt"]


OLD_BLOCK, NEW_BLOCK = ([f"{words} {index}." for index in range(200)] for words in ("Keep to rule", "Obey law number"))


def test_part_of_rewritten_block_has_old_lines_and_their_replacements():
    edit_set = EditSet(build_text(A, *OLD_BLOCK), build_text(A, *NEW_BLOCK))
    lines = edit_set.build_template(range(8)).parts["system prompt"].split("\n")
    assert lines == [A, *NEW_BLOCK[:100], *OLD_BLOCK[100:]]


def test_split_edit_keeps_rest_of_change_applied():
    edit_set = EditSet(build_text(A), build_text(A, *NEW_BLOCK))
    template = edit_set.split_edits(edit_set.edits[:1]).build_template({1})
    assert template.parts["system prompt"].split("\n") == [A, NEW_BLOCK[1], *NEW_BLOCK[13:]]


@pytest.mark.parametrize("is_added", [True, False])
def test_long_added_or_removed_message_is_split_by_line(is_added):
    sides = [build_file(A), build_file(A, history=[{"role": "developer", "content": "\n".join(NEW_BLOCK)}])]
    edit_set = EditSet(*(sides if is_added else sides[::-1]))
    messages = edit_set.build_template({0}).request.body["messages"]
    assert messages[1]["content"].split("\n") == (NEW_BLOCK[:13] if is_added else NEW_BLOCK[13:])


def test_long_example_reply_is_one_edit():
    head = build_file(A, history=[{"role": "assistant", "content": "\n".join(NEW_BLOCK)}])
    assert len(EditSet(build_file(A), head).edits) == 1


@pytest.mark.parametrize(("line_count", "expected"), [(1, 0), (3, 1), (32, 1), (33, 2), (512, 2), (513, 3), (9000, 3)])
def test_max_search_count_grows_with_block_length(line_count, expected):
    head = build_text(A, *(f"Rule {index}" for index in range(line_count)))
    assert EditSet(build_text(A), head).max_search_count == expected


@pytest.mark.parametrize(
    ("path", "line", "expected_location"),
    [
        ("a.py", f'    "{B}\\n"\n', "line 3 of a.py"),
        ("rules.txt", f"\n{D}", "line 1 of rules.txt (line 2 before the change)"),
        ("user.txt", "Thanks\n", "line 1 of user.txt (the user message)"),
    ],
)
def test_removed_line_is_located_in_file_that_had_it(tmp_path, path, line, expected_location):
    files = {
        "a.py": f'P = (\n    "{A}\\n"\n    "{B}\\n"\n    "Be kind.\\n"\n    "{{rules}}\\n"\n    "End."\n)\n',
        "rules.txt": f"{C}\n{D}",
        "user.txt": "Thanks\nTopic: {prompt}",
    }
    write_files(tmp_path / "base", files)
    write_files(tmp_path / "head", files | {path: files[path].replace(line, "")})
    config = Config(
        model="openai/m",
        system_prompts=("a.py:P",),
        user_message="user.txt",
        placeholders={"rules": {"from": "rules.txt"}},
    )
    base, head = (Side(DirectoryTree(tmp_path / name), config, "") for name in ("base", "head"))
    (edit,) = EditSet(*(side.build_template(Source("a.py", "P")) for side in (base, head)), head, base).edits
    assert edit.description.endswith(f"” at {expected_location}")
    assert edit.path == path
