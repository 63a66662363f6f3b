"""Propose the `[survey]` table from trial replies and the request's schema, and write it to the config."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from surveygate.config.load import parse_config
from surveygate.config.settings import Config
from surveygate.errors import InputError, MissingKeyError, SurveygateError, suggest_name
from surveygate.scaffold.config_edits import write_config_text
from surveygate.scaffold.config_file import format_init_command
from surveygate.scaffold.console import Console, InitOptions
from surveygate.scaffold.kinds import (
    TrialQuestion,
    find_described_kinds,
    get_spelled_kind,
    infer_kinds,
    list_kind_spellings,
    refine_type_expression,
)
from surveygate.scaffold.layout import infer_layout
from surveygate.scaffold.optional_keys import add_optional_keys
from surveygate.scaffold.options import create_options_error, infer_options_expression, validate_options_found
from surveygate.scaffold.rendering import render_template
from surveygate.sources.project import Project
from surveygate.sources.request_template import iter_texts
from surveygate.support.decoding import decode_text
from surveygate.support.files import read_bytes
from surveygate.support.fingerprint import compute_fingerprint
from surveygate.support.text import collapse_whitespace
from surveygate.surveys.expressions import compile_expression, list_expression_keys, try_search
from surveygate.surveys.extract import extract_json_blocks
from surveygate.surveys.mapping import CompiledMapping, convert_to_text, ensure_list
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.settings import SurveyMapping
from surveygate.surveys.survey import KINDS, LAYOUT, Survey, normalize_type_name
lazy from surveygate.pipeline.smoke_test import TrialReplies

RERUN_HINT = "run `surveygate init` again: it generates five trial replies, and proposes [survey] from them."
_ASSIGNABLE_KINDS = (*KINDS, LAYOUT)
_QUOTED_NAME = re.compile(r"""['"`]([\w-]+)['"`]""")
# Users' configs contain these comments, from this release and earlier ones.
_AMBIGUOUS_TYPE_COMMENT = "# Which kind? "
_GENERATED_COMMENTS = (
    "# Proposed by `surveygate init`",
    _AMBIGUOUS_TYPE_COMMENT,
    "# JMESPath into the",
    "# Your own type names, by kind",
)


@dataclass(frozen=True)
class MappingProposal:
    mapping: SurveyMapping
    ambiguous_types: Sequence[str]
    parsed_reply_count: int  # the replies that the mapping parses with no unmapped parts


def parse_type_options(assignments: Sequence[str]) -> dict[str, str]:
    """Return the kind of each type name, from the NAME=KIND values of --type."""
    kinds = {}
    for assignment in assignments:
        name, _, kind = map(str.strip, assignment.rpartition("="))
        if not name or kind not in _ASSIGNABLE_KINDS:
            suggestion = suggest_name(kind, _ASSIGNABLE_KINDS)
            raise InputError(f"--type takes NAME=KIND, with one of {', '.join(_ASSIGNABLE_KINDS)}.{suggestion}")
        if get_spelled_kind(name) not in (None, kind):
            raise InputError(f"--type {assignment}: {name} is itself a kind, and cannot be mapped to another.")
        kinds[name] = kind
    return kinds


def needs_survey_table(project: Project, options: InitOptions) -> bool:
    """Return False if the user has edited `[survey]`, or if it is complete and no new driver could invalidate it."""
    text, config = _read_config_file(project)
    is_generated = f"({compute_mapping_stamp(config.mapping)})" in text
    if config.mapping != SurveyMapping() and not is_generated:
        if options.types:
            raise InputError(
                f"You wrote or edited [survey] in {project.config_path}. List the names in [survey.types] there."
            )
        return False
    return not is_generated or _AMBIGUOUS_TYPE_COMMENT in text or bool(options.types or options.command)


def _read_config_file(project: Project) -> tuple[str, Config]:
    data = read_bytes(project.root / project.config_path)
    return decode_text(data, project.config_path), parse_config(data, project.config_path)


def describe_trial_error(error: SurveygateError) -> str:
    if isinstance(error, MissingKeyError):
        return f"{error} Set it, and {RERUN_HINT}"
    return f"The trial failed, so no [survey] was written. {error} Once that is fixed, {RERUN_HINT}"


def update_survey_table(project: Project, options: InitOptions, trial: TrialReplies, console: Console) -> None:
    """Write the `[survey]` that is inferred from `trial`, or print why none can be."""
    config_path, (text, config) = project.config_path, _read_config_file(project)
    known_kinds = {str(name): kind for kind, names in config.mapping.types.items() for name in names}
    known_kinds |= parse_type_options(options.types)
    try:
        proposal = propose_mapping(trial.texts, trial.request_bodies, known_kinds, console, trial.include_excerpts)
    except SurveygateError as error:
        console.print_paragraph(describe_trial_error(error))
        return
    stamp = compute_mapping_stamp(proposal.mapping)
    new_text = _remove_survey_table(text) + render_template("survey.toml", proposal=proposal, stamp=stamp)
    rules = replace(config.rules, mapped_keys=tuple(proposal.mapping.optional_expressions))
    expected_config = replace(config, mapping=proposal.mapping, rules=rules)
    if parse_config(new_text.encode(), "The config with [survey] added") != expected_config:
        raise InputError(f"Remove [survey] from {config_path}, and {RERUN_HINT}")
    write_config_text(project, new_text)
    console.print_paragraph(
        f"Added [survey] to {config_path}. It reads {proposal.parsed_reply_count} trial replies completely."
    )
    if proposal.ambiguous_types:
        console.print_paragraph(
            f"The type names marked in it are ambiguous. Give each a KIND ({', '.join(_ASSIGNABLE_KINDS)}):"
        )
        names = proposal.ambiguous_types if trial.include_excerpts else ["NAME"]
        arguments = (argument for name in names for argument in ("--type", f"{name}=KIND"))
        console.print_verbatim(f"    {format_init_command(project, *arguments)}")


def compute_mapping_stamp(mapping: SurveyMapping) -> str:
    """Return the fingerprint that a config stores above a generated `[survey]`, by which edits are detected."""
    return compute_fingerprint(mapping.to_dict(), 8)


def extract_documents(replies: Sequence[str]) -> list[Any]:
    """Return the longest JSON document of each reply that has one."""
    documents = []
    for reply in replies:
        if blocks := [block for block in extract_json_blocks(reply) or () if block.document is not None]:
            documents.append(max(blocks, key=lambda block: len(block.text)).document)
    return documents


def propose_mapping(
    replies: Sequence[str], request_body: Any, known_kinds: Mapping[str, str], console: Console, include_excerpts: bool
) -> MappingProposal:
    """Return a mapping for `replies`, asking on a terminal about ambiguous type names that are not in `known_kinds`.

    Raise `InputError` unless the mapping parses at least 80% of the replies that contain JSON, and reads
    the text of all their options.
    """
    documents = extract_documents(replies)
    if not (mapping := infer_layout(documents)):
        raise InputError("No reply contains a list of questions in JSON. Check that the prompt asks for one.")
    mapping = _add_options_expression(mapping, documents)
    questions_by_type = _group_questions_by_type(mapping, documents)
    observed_names = set(map(normalize_type_name, questions_by_type))
    assigned_names = [name for name in known_kinds if not get_spelled_kind(name)]
    for name in [*_iter_schema_type_names(request_body, mapping), *assigned_names]:
        if normalize_type_name(name) not in observed_names:
            questions_by_type[name] = []
    unresolved_names = [name for name, kind in infer_kinds(questions_by_type, {}).items() if not kind]
    described_kinds = find_described_kinds(unresolved_names, "\n".join(map(str, iter_texts(request_body))))
    kinds = infer_kinds(
        questions_by_type, described_kinds | {normalize_type_name(name): kind for name, kind in known_kinds.items()}
    )
    validate_options_found(documents, questions_by_type, kinds)
    for name in [name for name, kind in kinds.items() if not kind]:
        questions = questions_by_type[name]
        example = f', as in "{collapse_whitespace(questions[0].text, 80)}"' if include_excerpts and questions else ""
        kinds[name] = console.select_option(
            f'What kind of question is "{collapse_whitespace(name, 40)}"{example}?', _ASSIGNABLE_KINDS
        )
    # Of several spellings of a name, only the most frequent is listed, so the others remain type_spelling faults.
    names_by_frequency = sorted(kinds, key=lambda name: len(questions_by_type[name]))
    spellings = {normalize_type_name(name): name for name in names_by_frequency}.values()
    kind_spellings = list_kind_spellings(spellings)
    names_by_kind: dict[str, list[str | int | bool]] = {}
    for kind in _ASSIGNABLE_KINDS:
        names = [name for name in kinds if kinds[name] == kind and name in spellings] + kind_spellings.get(kind, [])
        names_by_kind[kind] = [name for name in dict.fromkeys(names) if name != kind]
    mapping = replace(
        mapping,
        type=refine_type_expression(mapping.type, questions_by_type, kinds),
        types={kind: names for kind, names in names_by_kind.items() if names},
    )
    surveys = [survey for survey in map(SurveyParser(mapping).parse_reply, replies) if isinstance(survey, Survey)]
    if partial_count := sum("options" in survey.unmapped_parts for survey in surveys):
        raise create_options_error(f"The best one misses options in {partial_count} of {len(replies)} replies.")
    parsed_count = sum(not survey.unmapped_parts for survey in surveys)
    if 5 * parsed_count < 4 * len(documents):
        raise InputError(f"The best inferred mapping reads only {parsed_count} of {len(replies)} replies completely.")
    mapping = add_optional_keys(mapping, documents)
    return MappingProposal(mapping, [name for name, kind in kinds.items() if not kind], parsed_count)


def _add_options_expression(mapping: SurveyMapping, documents: Sequence[Any]) -> SurveyMapping:
    """Return `mapping` with `options`, and with a `type` that depends on them if the questions have no type key."""
    find_items, find_type = compile_expression(mapping.questions), compile_expression(mapping.type or "`null`")
    items = [item for document in documents for item in ensure_list(try_search(find_items, document))]
    items = [item for item in items if isinstance(item, dict)]
    options = infer_options_expression(items, [try_search(find_type, item) for item in items])
    return replace(mapping, options=options, type=mapping.type or f"({options}) && 'choice' || 'open_ended'")


def _group_questions_by_type(mapping: SurveyMapping, documents: Sequence[Any]) -> dict[str, list[TrialQuestion]]:
    compiled, questions_by_type = CompiledMapping(mapping), defaultdict(list)
    for item in (item for document in documents for item in ensure_list(try_search(compiled.find_items, document))):
        if isinstance(type_name := convert_to_text(try_search(compiled.find_type, item)), str):
            text = str(convert_to_text(try_search(compiled.find_text, item)) or "")
            options = ensure_list(try_search(compiled.find_options, item))
            questions_by_type[type_name].append(TrialQuestion(item, text, options))
    return dict(questions_by_type)


def _iter_schema_type_names(request_body: Any, mapping: SurveyMapping) -> Iterator[str]:
    """Yield the type names that a JSON Schema in `request_body` allows for an object that has question text."""
    nodes = list(_iter_objects(request_body))
    definitions = {
        name: schema
        for node in nodes
        for key in ("$defs", "definitions")
        for name, schema in _get_object(node, key).items()
    }
    for properties in (_get_object(node, "properties") for node in nodes):
        if properties.keys() & list_expression_keys(mapping.text):
            schemas = list(_iter_objects([properties.get(key) for key in list_expression_keys(mapping.type)]))
            schemas += _iter_objects(
                [definitions.get(str(schema.get("$ref")).rpartition("/")[2]) for schema in schemas]
            )
            names = (name for schema in schemas for name in [*ensure_list(schema.get("enum")), schema.get("const")])
            yield from (convert_to_text(name) for name in names if isinstance(name, str | int))
            if not any("enum" in schema or "const" in schema for schema in schemas):
                yield from (name for schema in schemas for name in _QUOTED_NAME.findall(str(schema.get("description"))))


def _get_object(node: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := node.get(key), dict) else {}


def _iter_objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else ensure_list(value):
        yield from _iter_objects(child)


def _remove_survey_table(config_text: str) -> str:
    """Return `config_text` without `[survey]` and the generated comments. The user's comments stay, even inside it."""
    remaining_lines, is_in_table = [], False
    for line in config_text.splitlines():
        if header := re.match(r"\s*\[+\s*([\w.]+)\s*\]+\s*(#|$)", line):
            is_in_table = header[1] in ("survey", "survey.types")
        if not line.startswith(_GENERATED_COMMENTS) and (not is_in_table or line.lstrip().startswith("#")):
            remaining_lines.append(line)
    return "\n".join(remaining_lines).rstrip() + "\n"
