"""A request with placeholders, and the mapping that parses its replies."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from surveygate.config.expectations import CHANGE_FINGERPRINT_DIGITS
from surveygate.datasets.columns import normalize_key
from surveygate.datasets.user_prompts import UserPrompt, normalize_prompt
from surveygate.errors import InputError
from surveygate.llm.request import Request
from surveygate.sources.dates import DATE_PREFIX, format_date, get_run_date
from surveygate.sources.source import CAPTURE_HINT, Source
from surveygate.sources.template import Template
from surveygate.sources.text_request import USER_PROMPT_PLACEHOLDER, TextRequest
from surveygate.support.fingerprint import compute_fingerprint
from surveygate.surveys.settings import SurveyMapping

# The ways in which an application may escape the user prompt, by placeholder name.
PROMPT_ENCODERS: dict[str, Callable[[str], str]] = {
    USER_PROMPT_PLACEHOLDER: str,
    "prompt:json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "prompt:ascii": lambda text: json.dumps(text)[1:-1],
    "prompt:php": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
}


@dataclass(frozen=True)
class RequestTemplate:
    source: Source
    request: Request  # its body contains `Template` values, which `build_request` fills
    parts: Mapping[str, Any]  # the comparable parts of the request, keyed by their labels in reports
    mapping: SurveyMapping = SurveyMapping()
    line: int = 1
    commit: str = ""
    is_request_file: bool = False
    text: TextRequest | None = None  # set if the template was built from text sources
    files: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # the sources' texts, by path

    @classmethod
    def from_text(
        cls,
        source: Source,
        text: TextRequest,
        mapping: SurveyMapping = SurveyMapping(),
        line: int = 1,
        commit: str = "",
    ) -> Self:
        return cls(source, text.request, text.parts, mapping, line, commit, text=text)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of `parts` and, for a request file, of the whole body, including its key order.

        Users store it as `change` in `[[expect]]` entries, so it must be stable across releases.
        """
        body = map_templates(self.request.body, _serialize_template) if self.is_request_file else None
        return compute_fingerprint([self.parts, json.dumps(body)], CHANGE_FINGERPRINT_DIGITS)

    @cached_property
    def placeholder_names(self) -> list[str]:
        templates = (text for text in iter_texts(self.request.body) if isinstance(text, Template))
        return list(dict.fromkeys(name for template in templates for name in template.placeholder_names))

    @property
    def sent_columns(self) -> list[str]:
        """The user prompt columns whose values a request may contain."""
        names = [name for name in self.placeholder_names if not name.startswith(DATE_PREFIX)]
        return [column for name in names for column in _get_column_names(name)]

    def format_parts(self) -> str:
        """Return the nonempty parts and any non-default mapping as labelled sections, for a diff."""
        parts = {label: part for label, part in self.parts.items() if part and part != "null"}
        if self.mapping != SurveyMapping():
            parts["mapping"] = self.mapping.to_dict()
        texts = {label: part if isinstance(part, str) else json.dumps(part, indent=1) for label, part in parts.items()}
        return "\n\n".join(f"[{label}]\n{text}" for label, text in texts.items())

    def build_request(self, prompt: UserPrompt, replicate_index: int = 0) -> Request:
        """Return the request with every placeholder filled from the text or columns of `prompt`."""
        replicate = (replicate_index, prompt.occurrence_index)
        if not self.placeholder_names:
            raise InputError(
                f"user_message has no {{{USER_PROMPT_PLACEHOLDER}}} placeholder, so every request would be the same."
            )
        values = {name: self._get_placeholder_value(name, prompt) for name in self.placeholder_names}
        body = map_templates(self.request.body, lambda template: str(template.fill_placeholders(values)))
        return replace(self.request, body=body, replicate=replicate)

    def _get_placeholder_value(self, name: str, prompt: UserPrompt) -> str:
        if is_user_prompt_placeholder(name) or name in PROMPT_ENCODERS:
            return PROMPT_ENCODERS.get(name, str)(prompt.text)
        if name.startswith(DATE_PREFIX):
            return format_date(name, get_run_date())
        value = next((prompt.columns[column] for column in _get_column_names(name) if column in prompt.columns), None)
        if value is None:
            toml_key = name if name.isidentifier() else json.dumps(name)
            raise InputError(
                f"{self.source} ({self.commit}) has a placeholder, {{{name}}}, with no value. Give every user prompt "
                f'a column of that name, or add {toml_key} = "..." or {{ from = "FILE:NAME" }} under [placeholders]; '
                f'"{{{USER_PROMPT_PLACEHOLDER}}}" there means the user prompt, and "{{{name}}}" keeps it as text. '
                f"{CAPTURE_HINT}"
            )
        return normalize_prompt(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def is_user_prompt_placeholder(placeholder_name: str) -> bool:
    return normalize_key(placeholder_name) in (USER_PROMPT_PLACEHOLDER, "userprompt")


def iter_texts(value: Any) -> Iterator[str | Template]:
    """Yield every string and template in nested dicts and lists, excluding keys."""
    if isinstance(value, str | Template):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_texts(item)


def map_templates(value: Any, transform: Callable[[Template], Any]) -> Any:
    """Return a copy of nested dicts and lists with `transform` applied to every template."""
    if isinstance(value, dict):
        return {key: map_templates(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [map_templates(item, transform) for item in value]
    return transform(value) if isinstance(value, Template) else value


def _serialize_template(template: Template) -> list[str | list[str]]:
    return [part if isinstance(part, str) else [part.name] for part in template.parts]


def _get_column_names(placeholder_name: str) -> tuple[str, str]:
    """Return the columns to look up, in order: for `user.language`, that name and then `language`."""
    return normalize_key(placeholder_name), normalize_key(placeholder_name.rpartition(".")[2])
