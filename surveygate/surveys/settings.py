"""The config settings that control how a reply is parsed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

lazy from surveygate.surveys.expressions import list_expression_keys


@dataclass(frozen=True)
class SurveyMapping:
    """The `[survey]` table: JMESPath expressions that locate each part of a survey in the model's JSON."""

    title: str = "title"
    questions: str = "questions"
    text: str = "text"
    type: str = "type"
    options: str = "options"
    types: Mapping[str, list[str | int | bool]] = field(default_factory=dict)  # kind -> type names or glob patterns
    # Each of these is empty if it is not set.
    answer: str = ""
    id: str = ""
    jumps: str = ""
    next: str = ""

    @property
    def has_logic(self) -> bool:
        return bool(self.jumps or self.next)

    @property
    def optional_expressions(self) -> dict[str, str]:
        """The expressions that have no default and are set, by key."""
        expressions = {"answer": self.answer, "id": self.id, "jumps": self.jumps, "next": self.next}
        return {key: expression for key, expression in expressions.items() if expression}

    def list_new_fields(self, expression: str) -> list[str]:
        """Return the fields that `expression` reads and this mapping does not."""
        expressions = (self.title, self.questions, self.text, self.type, self.options)
        known_fields = {
            name
            for known in (*expressions, *self.optional_expressions.values())
            for name in list_expression_keys(known)
        }
        return [name for name in list_expression_keys(expression) if name not in known_fields] if expression else []

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form. Fingerprints and reference baselines depend on these keys."""
        return {
            "title": self.title,
            "questions": self.questions,
            "text": self.text,
            "type": self.type,
            "options": self.options,
            "types": {kind: list(patterns) for kind, patterns in self.types.items()},
            **self.optional_expressions,
        }

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> Self:
        """Return the mapping for a result of `to_dict` or a `[survey]` table. A missing key gets its default."""
        return cls(
            title=table.get("title", cls.title),
            questions=table.get("questions", cls.questions),
            text=table.get("text", cls.text),
            type=table.get("type", cls.type),
            options=table.get("options", cls.options),
            types=table.get("types", {}),
            **{key: table.get(key, "") for key in ("answer", "id", "jumps", "next")},
        )


@dataclass(frozen=True)
class CustomFeature:
    """A feature defined in the config, by either a JMESPath expression or a regular expression."""

    name: str
    jmespath: str | None = None
    regex: str | None = None
