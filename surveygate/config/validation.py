"""Validate a config against config.schema.json and the rules that a schema cannot express."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

lazy import jmespath
lazy import regex
lazy from jsonschema import Draft202012Validator
lazy from jsonschema.exceptions import best_match

from surveygate.errors import InputError, suggest_name
from surveygate.metrics.faults.catalog import list_fault_types
from surveygate.metrics.features import ALL_FEATURES, BUILT_IN_FEATURES, list_features
from surveygate.metrics.slices import find_slice_pattern_errors
from surveygate.metrics.usage import COST_METRIC_NAME, LATENCY_METRIC_NAME
from surveygate.surveys.survey import KINDS, LAYOUT, normalize_type_name
lazy from surveygate.surveys.expressions import ExtendedFunctions

# These parameters change the structure or the destination of a request, not only the reply.
_RESERVED_PARAMS = ("messages", "model", "n", "stream", "stream_options", "tools", "functions", "system", "timeout")
_RESERVED_RESPONSES_API_PARAMS = ("input", "instructions", "background")
_TOML_TYPE_NAMES = {"object": "a table", "array": "a list", "string": "a quoted string", "integer": "an integer"}


@cache
def get_config_schema() -> dict[str, Any]:
    return dict(json.loads((Path(__file__).parents[1] / "config.schema.json").read_bytes()))


def validate_config(document: Mapping[str, Any], name: str) -> None:
    """Raise InputError for the first error in `document`. The message has `name`, the key and the fix."""
    if error := best_match(Draft202012Validator(get_config_schema()).iter_errors(dict(document))):
        raise InputError(f"{name}: {_describe_schema_error(error)}")
    for find_errors in (
        _find_non_json_values,
        _find_reserved_params,
        _find_metric_name_errors,
        _find_mean_errors,
        _find_question_type_errors,
        _find_expression_errors,
        _find_logic_errors,
        find_slice_pattern_errors,
    ):
        if message := next(find_errors(document), None):
            raise InputError(f"{name}: {message}")


def _describe_schema_error(error: Any) -> str:
    key_path = ".".join(str(part) for part in error.absolute_path)
    if error.validator == "additionalProperties":
        valid_keys = error.schema["properties"]
        key = next(key for key in error.instance if key not in valid_keys)
        return f"unknown key {f'{key_path}.{key}'.lstrip('.')}.{_suggest_key(key, valid_keys)}"
    if error.validator == "type":
        expected_types = [error.validator_value] if isinstance(error.validator_value, str) else error.validator_value
        type_names = " or ".join(_TOML_TYPE_NAMES.get(name, f"a {name}") for name in expected_types)
        hint = " Write each entry under [[expect]], with two brackets." if key_path == "expect" else ""
        return f"{key_path} must be {type_names}, not {str(error.instance)[:60]!r}.{hint}"
    return f"{key_path}: {error.message[:200]}."


def _suggest_key(key: str, valid_keys: Iterable[str]) -> str:
    top_level_keys = get_config_schema()["properties"]
    if key in top_level_keys:
        return " It belongs at the top of the file, above every [section]."
    for section in ("gate", "survey"):
        if key in top_level_keys[section]["properties"]:
            return f" It belongs under [{section}]."
    return suggest_name(key, valid_keys) or f" The keys are {', '.join(valid_keys)}."


def _find_non_json_values(document: Mapping[str, Any]) -> Iterator[str]:
    for key, value in document.items():
        try:
            json.dumps(value, allow_nan=False)
        except TypeError, ValueError:
            yield f"{key} contains a date, inf or nan. Use a finite number, or put the value in quotes."


def _find_reserved_params(document: Mapping[str, Any]) -> Iterator[str]:
    for key in document.get("judge", {}).get("params", {}):
        if key in _RESERVED_PARAMS:
            yield f"judge.params.{key} cannot be set, because surveygate builds that part of the request. Remove it."
    reserved_params = _RESERVED_PARAMS + (_RESERVED_RESPONSES_API_PARAMS if document.get("api") == "responses" else ())
    for key in document.get("params", {}):
        if key in reserved_params or key.startswith("extra_"):
            yield f"params.{key} cannot be set, because surveygate builds that part of the request. Remove it."
        elif key in get_config_schema()["properties"]:
            yield f"params.{key} is not a request parameter.{_suggest_key(key, ())}"


def _find_metric_name_errors(document: Mapping[str, Any]) -> Iterator[str]:
    gate, expectations = document.get("gate", {}), document.get("expect", ())
    judge_rules, custom_features = document.get("judge", {}).get("rules", {}), document.get("features", {})
    mapped_keys = document.get("survey", {}).keys()
    built_in_features = [feature.name for feature in list_features(mapped_keys=mapped_keys)]
    # A name stays valid without its key in [survey], because a pull request that removes the key is judged with it.
    features = [*(feature.name for feature in ALL_FEATURES), *custom_features]
    faults = [fault.name for fault in list_fault_types(judge_rules)]
    usage_names = [COST_METRIC_NAME, LATENCY_METRIC_NAME]

    for name in custom_features:
        if name in built_in_features:
            yield f"features.{name} is built in. Choose another name."
    active_names = [*built_in_features, *custom_features]
    active_names += [fault.name for fault in list_fault_types(judge_rules, mapped_keys)]
    for name in judge_rules:
        if active_names.count(name) > 1:
            yield f"judge.rules.{name} is already the name of a feature or a fault. Choose another name."
    for entry in expectations:
        for name in entry.get("faults", ()):
            if name not in faults:
                yield f"expect: unknown fault {name!r}.{suggest_name(name, faults)}"

    references = [("gate.ignore", name) for name in gate.get("ignore", ()) if name not in faults]
    references += [("gate.thresholds", name) for name in gate.get("thresholds", ())]
    for entry in expectations:
        names = [name for direction in ("up", "down", "may_move") for name in set(entry.get(direction, ()))]
        references += [("expect", name) for name in names]
        for feature in BUILT_IN_FEATURES:
            if feature.is_invalid_reply and feature.name in names:
                yield f"expect: {feature.name} cannot be accepted. A decrease never fails; an increase must be fixed."
        yield from (f"expect: {name} is in two lists. Keep one." for name in names if names.count(name) > 1)
    for key_path, name in references:
        if name not in features + usage_names:
            yield f"{key_path}: unknown feature {name!r}.{suggest_name(name, features + faults + usage_names)}"
        elif name not in features and key_path == "gate.thresholds":
            yield f"{key_path}: {name} has no PSI. Set gate.max_cost_increase or gate.max_latency_increase."


def _find_mean_errors(document: Mapping[str, Any]) -> Iterator[str]:
    built_in_features = list_features(mapped_keys=document.get("survey", {}).keys())
    term_features = [feature.name for feature in built_in_features if feature.scale == "terms"]
    features = [*(feature.name for feature in built_in_features), *document.get("features", {})]
    for entry in document.get("expect", ()):
        if entry.get("mean") == {}:
            yield "expect.mean is empty. Write mean = { feature = { min = 0.5, max = 1 } }, or remove it."
        for name, bounds in entry.get("mean", {}).items():
            if name not in features:
                hint = suggest_name(name, features) or " Faults, cost and latency cannot have a mean."
                yield f"expect.mean: unknown feature {name!r}.{hint}"
            elif name in term_features:
                yield f"expect.mean.{name}: this feature is a distribution of terms, and has no mean."
            elif not bounds:
                yield f"expect.mean.{name} is empty. Set min, max or both."
            elif len(bounds) == 2 and bounds["min"] > bounds["max"]:
                yield f"expect.mean.{name}: min ({bounds['min']}) is above max ({bounds['max']})."


def _find_question_type_errors(document: Mapping[str, Any]) -> Iterator[str]:
    kinds = (*KINDS, LAYOUT)
    kind_by_type_name = {normalize_type_name(kind): kind for kind in KINDS}
    for kind, type_names in document.get("survey", {}).get("types", {}).items():
        if kind not in kinds:
            yield f"unknown key survey.types.{kind}.{suggest_name(kind, kinds)} The kinds are {', '.join(kinds)}."
        for name in type_names:
            if (other_kind := kind_by_type_name.setdefault(normalize_type_name(name), kind)) != kind:
                yield f"survey.types.{kind}: {name!r} already maps to {other_kind}. A type has one kind."


def _find_logic_errors(document: Mapping[str, Any]) -> Iterator[str]:
    table = document.get("survey", {})
    for key in ("jumps", "next"):
        if key in table and "id" not in table:
            yield f'survey.{key} needs survey.id, by which a jump names a question. Add id = "id", or your own field.'


def _find_expression_errors(document: Mapping[str, Any]) -> Iterator[str]:
    expressions = {f"survey.{key}": value for key, value in document.get("survey", {}).items() if key != "types"}
    for name, definition in document.get("features", {}).items():
        if "jmespath" in definition:
            expressions[f"features.{name}.jmespath"] = definition["jmespath"]
            continue
        try:
            regex.compile(definition["regex"])
        except (regex.error, RecursionError) as error:
            yield f"features.{name}.regex is not a regular expression: {error}."
    for key_path, expression in expressions.items():
        if message := _find_jmespath_error(expression):
            yield f"{key_path} is not valid JMESPath: {message}"


def _find_jmespath_error(expression: str) -> str | None:
    try:
        nodes: list[Any] = [jmespath.compile(expression).parsed]
    except (ValueError, RecursionError) as error:
        return str(error).splitlines()[0]
    # jmespath reports an unknown function only when it evaluates the call.
    functions = ExtendedFunctions.FUNCTION_TABLE
    for node in nodes:
        if isinstance(node, dict):
            nodes += node["children"]
            if node["type"] == "function_expression" and node["value"] not in functions:
                return f"unknown function {node['value']}().{suggest_name(node['value'], functions)}"
    return None
