"""Prompt text with placeholders."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from string import Formatter

from surveygate.errors import InputError
from surveygate.support.files import MAX_SOURCE_BYTES

_NAME = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
_PLACEHOLDER = re.compile(rf"\{{\{{ *\$?({_NAME}) *\}}\}}|\$?\{{\$?({_NAME})\}}|%\(({_NAME})\)s")


@dataclass(frozen=True)
class Placeholder:
    name: str
    is_computed: bool = False  # True if the repository's code computes the value, False for a run-time input


@dataclass(frozen=True)
class Template:
    parts: tuple[str | Placeholder, ...] = ()

    @classmethod
    def join(cls, items: Iterable[str | Placeholder | Template]) -> Template:
        """Concatenate `items`, merging adjacent strings and dropping empty ones."""
        parts: list[str | Placeholder] = []
        pending_strings: list[str] = []
        for item in items:
            for part in item.parts if isinstance(item, Template) else [item]:
                if isinstance(part, str):
                    pending_strings.append(part)
                else:
                    parts += ["".join(pending_strings), part]
                    pending_strings = []
        return cls(tuple(filter(None, [*parts, "".join(pending_strings)])))

    @property
    def placeholder_names(self) -> list[str]:
        """The distinct placeholder names, in order of appearance."""
        return list(dict.fromkeys(part.name for part in self.parts if isinstance(part, Placeholder)))

    @property
    def computed_placeholder_names(self) -> list[str]:
        return list(
            dict.fromkeys(part.name for part in self.parts if isinstance(part, Placeholder) and part.is_computed)
        )

    @property
    def simplified(self) -> str | Template:
        """A plain string if there are no placeholders, and otherwise this template."""
        return self if self.placeholder_names else str(self)

    def fill_placeholders(self, values: Mapping[str, str | Template]) -> Template:
        """Replace each placeholder that has an entry in `values`. Inserted strings are not parsed for placeholders."""
        lengths = {name: len(str(value)) for name, value in values.items()}
        validate_prompt_length(
            sum(len(part) if isinstance(part, str) else lengths.get(part.name, 0) for part in self.parts)
        )
        return Template.join(
            values.get(part.name, part) if isinstance(part, Placeholder) else part for part in self.parts
        )

    @property
    def longest_literal(self) -> str:
        """The longest text between placeholders, stripped, or the whole template if it has none."""
        return max((part.strip() for part in self.parts if isinstance(part, str)), key=len, default="") or str(self)

    def __str__(self) -> str:
        return "".join(part if isinstance(part, str) else f"{{{part.name}}}" for part in self.parts)


def validate_prompt_length(character_count: int) -> None:
    if character_count > MAX_SOURCE_BYTES:
        raise InputError(
            f"With its placeholders filled, a prompt is over the limit of {MAX_SOURCE_BYTES:,} characters. "
            "Use shorter values, or fewer occurrences of them."
        )


def mark_verbatim_text(template: Template, values: Mapping[str, object]) -> Template:
    """Turn each text that `values` maps to itself into a placeholder, which exempts it from further parsing."""
    verbatim_texts = [
        text for text, value in values.items() if text == value and text and not re.fullmatch(_NAME, text)
    ]
    if not verbatim_texts:
        return template
    pattern = re.compile(f"({'|'.join(map(re.escape, sorted(verbatim_texts, key=len, reverse=True)))})")
    parts: list[str | Placeholder] = []
    for part in template.parts:
        if isinstance(part, Placeholder):
            parts.append(part)
        else:
            parts += [Placeholder(text) if index % 2 else text for index, text in enumerate(pattern.split(part))]
    return Template.join(parts)


def parse_template(text: str) -> Template:
    """Parse `{name}`, `{{ name }}`, `${name}` and `%(name)s` as placeholders. JSON braces stay literal."""
    if "{{" in text and (template := _parse_format_string(text)):
        return template
    parts: list[str | Placeholder] = []
    offset = 0
    for match in _PLACEHOLDER.finditer(text):
        parts += [text[offset : match.start()], Placeholder(match.group(match.lastindex or 0))]
        offset = match.end()
    return Template.join([*parts, text[offset:]])


def _parse_format_string(text: str) -> Template | None:
    """Parse `str.format` syntax, in which literal braces are doubled. Return None unless all fields are plain names."""
    try:
        tokens = list(Formatter().parse(text))
    except ValueError:
        return None
    fields = [(name, spec) for _, name, spec, _ in tokens if name is not None]
    if not fields or not all(re.fullmatch(_NAME, name) and not spec for name, spec in fields):
        return None
    return Template.join(
        part for literal, name, _, _ in tokens for part in (literal, Placeholder(name) if name else "")
    )
