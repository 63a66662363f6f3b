"""Replace real API keys in the application's environment, and detect keys in its request and output.

This is stricter than `support.redaction`, which only covers surveygate's own keys: an application may hold any secret.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from surveygate.errors import InputError
from surveygate.support.files import read_bytes
from surveygate.support.text import redact_secrets

DUMMY_API_KEY = "sk-surveygate-dummy-0000000000000000"
_PROVIDER_PREFIXES = (
    *("OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE", "GOOGLE_GENERATIVE_AI", "AZURE", "AZURE_OPENAI"),
    *("ANTHROPIC_FOUNDRY", "OPENROUTER", "GROQ", "MISTRAL", "DEEPSEEK", "TOGETHER", "XAI"),
)
_API_KEY_NAME = re.compile(r"API_?KEYS?(_\d+)?$", re.IGNORECASE)
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET)(_\d+)?$", re.IGNORECASE)
_SECRET_VALUE = re.compile(r"\w[\w+/=:.|~-]{7,}")  # excludes paths, sentences and <|endoftext|>
_IDENTIFIER_VALUE = re.compile(r"[A-Za-z]{1,15}([_.-]([A-Za-z]{1,15}\d{0,2}|\d{1,4}))*")  # PROMPT_KEY=survey_v2
_VENDOR_KEY = re.compile(r"\b(AIza[\w-]{30,}|(gsk_|xai-|hf_|gh[pos]_)[A-Za-z0-9]{30,})")
_LABELLED_SECRET = re.compile(r"(?i)((?:key|token|secret|bearer)[\"']?[ :=]+[\"']?)(?=[\w+/=-]{0,99}\d)[\w+/=-]{12,}")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/@]+(?=@)")
_DOTENV_TEMPLATE_SUFFIXES = (".example", ".sample", ".template", ".dist")
# A strict dotenv parser would skip the lines that only a shell accepts, as in .envrc, and miss their keys.
_DOTENV_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*["']?([^\s"']+)""")


def substitute_dummy_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` with a dummy value for each secret, and for each common provider's API key."""
    dummy_values = {
        name: _create_dummy_value(name, value) for name, value in environment.items() if _is_secret(name, value)
    }
    return {**environment, **dummy_values, **{f"{prefix}_API_KEY": DUMMY_API_KEY for prefix in _PROVIDER_PREFIXES}}


def read_dotenv_variables(directory: Path, include_templates: bool = True) -> Iterator[tuple[str, str]]:
    """Yield the names and values in each `.env*` file in `directory` or above it, which applications may load."""
    for ancestor in (directory, *directory.parents):
        with suppress(OSError):
            for path in filter(Path.is_file, ancestor.glob(".env*")):
                if not include_templates and path.suffix in _DOTENV_TEMPLATE_SUFFIXES:
                    continue
                with suppress(InputError):
                    yield from _DOTENV_ASSIGNMENT.findall(read_bytes(path).decode("utf-8-sig", "replace"))


class KeyDetector:
    """Finds the secrets among `variables`, their dummy values, and any text in a vendor's key format."""

    def __init__(self, variables: Iterable[tuple[str, str]]) -> None:
        self._keys = {DUMMY_API_KEY}
        for name, value in variables:
            if _is_secret(name, value):
                self.add_keys([value.strip(), _create_dummy_value(name, value)])

    def add_keys(self, keys: Iterable[str]) -> None:
        """Add `keys`, except short ones such as "none" or "placeholder", which would match ordinary words."""
        long_keys = [key for key in keys if len(key) >= (16 if key.isalpha() else 8)]
        self._keys.update(long_keys, (json.dumps(key)[1:-1] for key in long_keys))

    def contains_key(self, text: str) -> bool:
        return self._mask_keys(text) != text

    def redact_text(self, text: str) -> str:
        """Mask keys, and also any value labelled as a secret: in displayed text a false positive is harmless."""
        return _LABELLED_SECRET.sub(r"\1***", _URL_PASSWORD.sub(r"\1***", self._mask_keys(text)))

    def _mask_keys(self, text: str) -> str:
        for key in sorted(self._keys, key=len, reverse=True):
            text = text.replace(key, "***")
        return _VENDOR_KEY.sub("***", redact_secrets(text, {}))


def _is_secret(name: str, value: str) -> bool:
    value = value.strip()
    if _API_KEY_NAME.search(name) or _VENDOR_KEY.fullmatch(value) or redact_secrets(value, {}) == "***":
        return True
    is_identifier = name.upper().endswith("KEY") and _IDENTIFIER_VALUE.fullmatch(value)
    return bool(_SECRET_NAME.search(name) and _SECRET_VALUE.fullmatch(value) and not is_identifier)


def _create_dummy_value(name: str, value: str) -> str:
    """Keep the format of a secret other than an API key, such as `base64:` and 44 characters: it may be validated."""
    if _API_KEY_NAME.search(name) or value.startswith("sk-"):
        return DUMMY_API_KEY
    return re.sub(r"^(base64:)|[A-Za-z0-9]", lambda match: match[1] or "a", value)
