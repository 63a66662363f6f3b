"""Recover the user prompts from logged messages that are a filled template, so that none is wrapped twice."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from surveygate.datasets.columns import create_column_key
from surveygate.datasets.user_prompts import UserPrompt, normalize_prompt
from surveygate.sources.dates import DATE_PREFIX
from surveygate.sources.request_template import PROMPT_ENCODERS, RequestTemplate, is_user_prompt_placeholder, iter_texts
from surveygate.sources.template import Placeholder, Template
from surveygate.sources.text_request import USER_PROMPT_PLACEHOLDER
from surveygate.surveys.pairing import strip_template

_MIN_DISTINCTIVE_CHARACTERS = 20  # a template with less literal text can match a user's own words by chance
_MIN_TEXTS_TO_INFER = 10
_MAX_EXCEPTION_FRACTION = 0.05
_DELIMITED_PREFIX = re.compile(r""".*[\n:>"`]\s*""", re.DOTALL)
_DELIMITED_SUFFIX = re.compile(r"""[\n<"`].*""", re.DOTALL)


def list_message_templates(templates: Iterable[RequestTemplate]) -> list[Template]:
    """Return the texts of `templates` that put other text around the user prompt."""
    texts = (text for template in templates for text in iter_texts(template.request.body))
    return [
        text
        for text in dict.fromkeys(texts)
        if isinstance(text, Template) and any(map(_is_prompt, text.parts)) and _count_literal_characters(text)
    ]


def infer_message_template(prompts: Sequence[UserPrompt], is_in_code: Callable[[str], bool]) -> Template | None:
    """Return the prefix and suffix that all `prompts` share, or else all but a few, such as a chat's later turns."""
    texts = sorted({prompt.text for prompt in prompts})
    if len(texts) < _MIN_TEXTS_TO_INFER:
        return None
    # Texts with a common prefix are adjacent when sorted, so the exceptions are at the ends.
    count = math.ceil(_MAX_EXCEPTION_FRACTION * len(texts))
    typical_texts = sorted(texts[count:-count], key=lambda text: text[::-1])[count:-count]
    return _find_common_template(texts, is_in_code) or _find_common_template(typical_texts, is_in_code)


def _find_common_template(texts: Sequence[str], is_in_code: Callable[[str], bool]) -> Template | None:
    """Return the prefix and suffix of all `texts`: whole if `is_in_code`, and otherwise up to a delimiter."""
    texts = sorted(texts, key=len, reverse=True)
    prefix, _, suffix = texts[0].partition(strip_template(texts)[0])
    longest_line = max(map(str.strip, f"{prefix}\n{suffix}".split("\n")), key=len)
    if " " not in longest_line or not is_in_code(longest_line):
        if not _is_known_phrase(prefix, is_in_code):
            prefix = match[0] if (match := _DELIMITED_PREFIX.match(prefix)) else ""
        if not _is_known_phrase(suffix, is_in_code):
            suffix = match[0] if (match := _DELIMITED_SUFFIX.search(suffix)) else ""
    return Template.join([prefix, Placeholder(USER_PROMPT_PLACEHOLDER), suffix]) if prefix or suffix else None


def unwrap_prompts(prompts: Sequence[UserPrompt], templates: Iterable[Template]) -> list[UserPrompt]:
    """Replace each prompt that is one of `templates`, filled, with its user prompt. Other values become columns."""
    unwrapped: dict[int, UserPrompt] = {}
    for template in sorted(templates, key=_count_literal_characters, reverse=True):
        parts = _normalize_parts(template)
        matches = {index: match for index, prompt in enumerate(prompts) if (match := _match_parts(parts, prompt))}
        if _count_literal_characters(template) >= _MIN_DISTINCTIVE_CHARACTERS or 2 * len(matches) > len(prompts):
            unwrapped = matches | unwrapped
    return [unwrapped.get(index, prompt) for index, prompt in enumerate(prompts)]


def _is_known_phrase(text: str, is_in_code: Callable[[str], bool]) -> bool:
    return " " in text and "\n" not in text and is_in_code(text)


def _is_prompt(part: str | Placeholder) -> bool:
    return isinstance(part, Placeholder) and (part.name in PROMPT_ENCODERS or is_user_prompt_placeholder(part.name))


def _count_literal_characters(template: Template) -> int:
    return sum(len(part.strip()) for part in template.parts if isinstance(part, str))


def _normalize_parts(template: Template) -> list[str | Placeholder]:
    """Apply `normalize_prompt` as the log's reader does, which strips only the ends of the whole text."""
    last_index = len(template.parts) - 1
    parts = (
        normalize_prompt(f"{'|' * (index > 0)}{part}{'|' * (index < last_index)}")[
            index > 0 : -1 if index < last_index else None
        ]
        if isinstance(part, str)
        else part
        for index, part in enumerate(template.parts)
    )
    return list(filter(None, parts))


def _match_parts(parts: Sequence[str | Placeholder], prompt: UserPrompt) -> UserPrompt | None:
    """Consume `parts` from both ends towards the user prompt. A regular expression could backtrack without bound."""
    prompt_index, text, values = list(map(_is_prompt, parts)).index(True), prompt.text, {}
    for side_parts, step in ((parts[:prompt_index], 1), (parts[:prompt_index:-1], -1)):
        text, name = text[::step], ""
        for part in side_parts:
            if isinstance(part, Placeholder):
                name = part.name
                continue
            value, separator, text = text.partition(part[::step])
            if not separator or (value and not name):
                return None
            if name and not name.startswith(DATE_PREFIX) and not _is_prompt(Placeholder(name)):
                values[create_column_key(name)] = value[::step]
            name = ""
        if name:  # it adjoins the user prompt, so their boundary is unknown
            return None
        text = text[::step]
    if isinstance(placeholder := parts[prompt_index], Placeholder) and ":" in placeholder.name:
        with suppress(ValueError):
            text = json.loads(f'"{text}"')
    return UserPrompt(normalize_prompt(text), {**prompt.columns, **values})
