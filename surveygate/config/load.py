"""Parse `surveygate.toml` into a `Config`."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

from surveygate.config.settings import ApplicationConfig, Config, Expectation, JudgeConfig, Rules
from surveygate.config.validation import validate_config
from surveygate.errors import InputError
from surveygate.llm.request import TokenPrice
from surveygate.metrics.slices import SliceSettings
from surveygate.support.decoding import decode_text
from surveygate.support.files import read_bytes
from surveygate.surveys.settings import CustomFeature, SurveyMapping


def load_config(path: str | PathLike[str] | None) -> Config:
    """Return the config in the file at `path`, or the defaults if `path` is None."""
    return Config() if path is None else parse_config(read_bytes(Path(path)), str(path))


@lru_cache(maxsize=8)  # base and head usually have the same file
def parse_config(data: bytes, name: str) -> Config:
    return build_config(parse_toml(data, name), name)


def parse_toml(data: bytes, name: str) -> dict[str, Any]:
    text = decode_text(data, name)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = " Use straight quotes, not curly ones." if any(quote in text for quote in "“”") else ""
        raise InputError(f"{name} is not valid TOML: {error}.{hint}") from None
    except RecursionError, ValueError:
        raise InputError(f"{name} is nested too deeply, or contains a number that is too long.") from None


def build_config(document: Mapping[str, Any], name: str) -> Config:
    """Validate a parsed TOML `document` and convert it. `name` is the file name for error messages."""
    validate_config(document, name)
    features = tuple(
        CustomFeature(feature_name, definition.get("jmespath"), definition.get("regex"))
        for feature_name, definition in document.get("features", {}).items()
    )
    judge = None
    if table := document.get("judge"):
        judge = JudgeConfig(table["model"], table.get("params", {}), table.get("rules", {}))
    prices = {model: TokenPrice(price["input"], price["output"]) for model, price in document.get("prices", {}).items()}
    slice_table = document.get("slices", {})
    slice_columns = tuple(slice_table["columns"]) if "columns" in slice_table else None
    mapping = SurveyMapping.from_dict(document.get("survey", {}))
    rules = Rules(
        features=features,
        slices=SliceSettings(slice_columns, slice_table.get("patterns", {})),
        judge=judge,
        prices=prices,
        mapped_keys=tuple(mapping.optional_expressions),
    )
    application = document.get("application")
    return Config(
        application=application
        and ApplicationConfig(application["command"], _convert_patterns(application.get("watch", []))),
        capture_commands=document.get("capture", {}),
        system_prompts=_convert_patterns(document.get("system_prompts", [])),
        requests=_convert_patterns(document.get("requests", [])),
        user_message=document.get("user_message"),
        response_schema=document.get("response_schema"),
        user_prompts=document.get("user_prompts"),
        prompt_column=document.get("prompt_column"),
        model=document.get("model"),
        api=document.get("api"),
        params=document.get("params", {}),
        placeholders=document.get("placeholders", {}),
        mapping=mapping,
        rules=_apply_gate_table(rules, document.get("gate", {})),
        expect=tuple(map(Expectation.from_dict, document.get("expect", ()))),
    )


def apply_gate_overrides(config: Config, gate: Mapping[str, Any]) -> Config:
    """Return `config` with the `[gate]` values from the command line or the workflow."""
    if gate:
        validate_config({"gate": gate}, "The options given")
    return replace(config, rules=_apply_gate_table(config.rules, gate))


def _convert_patterns(value: str | list[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _apply_gate_table(rules: Rules, gate: Mapping[str, Any]) -> Rules:
    return replace(
        rules,
        psi_threshold=gate.get("psi_threshold", rules.psi_threshold),
        fault_threshold=gate.get("fault_threshold", rules.fault_threshold),
        max_drifted=int(gate.get("max_drifted", rules.max_drifted)),  # JSON Schema accepts 2.0 as an integer
        false_alarm_rate=gate.get("false_alarm_rate", rules.false_alarm_rate),
        max_prompts=int(gate.get("max_prompts", rules.max_prompts)),
        max_cost=gate.get("max_cost", rules.max_cost),
        max_cost_increase=gate.get("max_cost_increase", rules.max_cost_increase),
        max_latency_increase=gate.get("max_latency_increase", rules.max_latency_increase),
        method=gate.get("method", rules.method),
        ignore=tuple(gate.get("ignore", rules.ignore)),
        quote=gate.get("quote", rules.quote),
        send_personal_data=gate.get("send_personal_data", rules.send_personal_data),
        explain=gate.get("explain", rules.explain),
        thresholds=gate.get("thresholds", rules.thresholds),
    )
