"""One side of a comparison: a tree, its config, and the request templates that they define."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from surveygate.config.settings import DEFAULT_CONFIG_PATH, Config
from surveygate.errors import InputError
from surveygate.llm.request import Request
from surveygate.repository.trees import Tree
from surveygate.sources.prompt_parser import PromptParser, validate_json_value
from surveygate.sources.request_file import is_request_file, parse_request_file
from surveygate.sources.request_parts import extract_request_parts
from surveygate.sources.request_template import RequestTemplate
from surveygate.sources.source import Source, SourceNotFoundError, SourceValue, read_source
from surveygate.sources.template import Template
from surveygate.sources.text_request import USER_PROMPT_TEMPLATE, TextRequest
from surveygate.support.decoding import decode_text

_INLINE_USER_MESSAGE = Source("user_message")  # `user_message = { text = "..." }` has no file


@dataclass(frozen=True)
class Side:
    tree: Tree
    config: Config
    config_directory: str
    # On the base side, the head's `[placeholders]`, so that a change can fix a base that is otherwise rejected.
    fallback_placeholders: Mapping[str, Any] = field(default_factory=dict)
    config_name: str = DEFAULT_CONFIG_PATH  # the file name in `config_directory`

    @property
    def patterns(self) -> tuple[str, ...]:
        """The patterns of the sources. With no system prompts or request files, the user message file is the source."""
        config = self.config
        if config.system_prompts or config.requests:
            return (*config.system_prompts, *config.requests)
        return (config.user_message,) if isinstance(config.user_message, str) else ()

    @cached_property
    def sources(self) -> list[Source]:
        """The sources that each define one request template."""
        if not self.patterns and self.config.user_message:
            return [_INLINE_USER_MESSAGE]
        return sorted({source for pattern in self.patterns for source in self.match_sources(pattern)})

    @property
    def referenced_sources(self) -> list[Source]:
        return [self._parse_reference(reference) for reference in list_referenced_files(self.config)]

    def match_sources(self, pattern: str) -> list[Source]:
        """Return the existing sources that match `GLOB` or `GLOB:NAME`."""
        return list(filter(self.has_source, self._expand_pattern(pattern)))

    def has_source(self, source: Source) -> bool:
        try:
            return self.tree.has_file(source.path) and bool(not source.name or read_source(self.tree, source))
        except SourceNotFoundError:
            return False

    def describe_unmatched_pattern(self, pattern: str) -> str:
        """Return an error message that says whether the file, or the key or constant, is missing."""
        try:
            for source in self._expand_pattern(pattern):
                read_source(self.tree, source)
        except SourceNotFoundError as error:
            return str(error)
        return f"{pattern!r} matches no file. Paths are relative to the config file."

    def build_template(self, source: Source) -> RequestTemplate:
        """Build the template for `source`, which need not be in `sources`."""
        template = self._parse_template(source)
        files = {}
        with suppress(InputError):  # the files only number the diff, and the template may not need all of them
            for path in (source.path, *(item.path for item in self.referenced_sources)):
                files[path] = decode_text(self.tree.read_file(path) or b"", path)
        return replace(template, files=files)

    def _parse_template(self, source: Source) -> RequestTemplate:
        config, commit = self.config, self.tree.label
        content = read_source(self.tree, source) if self.patterns else SourceValue("")
        if source in self._request_files or (source not in self.sources and is_request_file(source, content.value)):
            request = self._apply_forced_model(parse_request_file(str(content.value), str(source)), source)
            return RequestTemplate(
                source, request, extract_request_parts(request), config.mapping, 1, commit, is_request_file=True
            )
        system = self._parse_prompt(content.value, source) if config.system_prompts else Template()
        text = TextRequest(
            self._model, system, self._user_message, schema=self._response_schema, params=self._params, api=config.api
        )
        return RequestTemplate.from_text(source, text, config.mapping, content.line, commit)

    def resolve_placeholder(self, name: str) -> str | Template | None:
        """Return the value that `[placeholders]` gives `name`, if any."""
        values = self.config.placeholders
        return self._prompt_parser.resolve_value(values[name]) if name in values else None

    @property
    def _prompt_parser(self) -> PromptParser:
        return PromptParser(self.config.placeholders, self.fallback_placeholders, self._read_reference)

    @cached_property
    def _request_files(self) -> set[Source]:
        return {source for pattern in self.config.requests for source in self.match_sources(pattern)}

    @cached_property
    def _model(self) -> str:
        """The configured model as `provider/name`, with the provider in lowercase."""
        setting = self.config.model
        if setting is None:
            raise InputError('No model is set. Add model = "openai/NAME" or "anthropic/NAME" to the config.')
        if isinstance(setting, str):
            model = setting.strip()
        else:
            name = self._resolve_references({"from": setting["from"]})
            if not isinstance(name, str):
                raise InputError(f"model: {setting['from']} must be text.")
            model = f"{setting['provider']}/{name}" if "provider" in setting else name
        if not (match := re.fullmatch(r"([A-Za-z][\w-]*)/(\S+)", model)):
            raise InputError(f'model {model!r} needs a provider and a name, as in "openai/NAME" or "anthropic/NAME".')
        return f"{match[1].lower()}/{match[2]}"

    @cached_property
    def _user_message(self) -> Template:
        setting = self.config.user_message
        if isinstance(setting, str):
            return self._parse_prompt(self._read_reference(setting), self._parse_reference(setting))
        return self._parse_prompt(setting["text"], _INLINE_USER_MESSAGE) if setting else USER_PROMPT_TEMPLATE

    @cached_property
    def _response_schema(self) -> Mapping[str, Any] | None:
        if not (reference := self.config.response_schema):
            return None
        schema = validate_json_value(self._read_reference(reference, structured=True), reference)
        if not isinstance(schema, dict):
            raise InputError(f"response_schema: {reference} must contain a JSON object.")
        return schema

    @cached_property
    def _params(self) -> Any:
        return self._resolve_references(self.config.params)

    def _apply_forced_model(self, request: Request, source: Source) -> Request:
        if not self.config.forced_model:
            return request
        provider, _, name = self._model.partition("/")
        if provider != request.provider:
            raise InputError(f"{source} is a request to {request.provider}, so it cannot be sent to {self._model}.")
        route = replace(request.route, model=name if request.route.model else "")
        return replace(request, body=request.body | ({"model": name} if "model" in request.body else {}), route=route)

    def _expand_pattern(self, pattern: str) -> list[Source]:
        glob = self._parse_reference(pattern)
        return [Source(path, glob.name) for path in self.tree.match_files(glob.path)]

    def _parse_prompt(self, value: Any, source: Source) -> Template:
        return self._prompt_parser.parse_prompt(value, source)

    def _resolve_references(self, value: Any) -> Any:
        """Replace each `{ from = "FILE:NAME" }` in nested tables with the value that it refers to."""
        if not isinstance(value, Mapping):
            return value
        if list(value) == ["from"] and isinstance(reference := value["from"], str):
            resolved = validate_json_value(self._read_reference(reference), reference)
            return resolved.strip() if isinstance(resolved, str) else resolved
        return {key: self._resolve_references(item) for key, item in value.items()}

    def _read_reference(self, reference: str, structured: bool = False) -> Any:
        return read_source(self.tree, self._parse_reference(reference), structured).value

    def _parse_reference(self, reference: str) -> Source:
        return Source.parse(self.config_directory, reference)


def list_referenced_files(config: Config) -> list[str]:
    """Return the `FILE` or `FILE:NAME` of `user_message`, `response_schema` and each `from` key."""
    references = _iter_from_references([config.model, config.params, *config.placeholders.values()])
    return [value for value in (config.user_message, config.response_schema, *references) if isinstance(value, str)]


def _iter_from_references(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, Mapping):
            yield from [value["from"]] if isinstance(value.get("from"), str) else _iter_from_references(value.values())
