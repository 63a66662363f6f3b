"""Find the model calls in a repository, and rank them by the evidence that they generate a survey."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from surveygate.errors import InputError
from surveygate.repository.trees import Tree
from surveygate.scaffold.discovery import MAX_SCANNED_FILE_BYTES, list_application_files
from surveygate.scaffold.functions import Function, find_enclosing_function
from surveygate.support.decoding import decode_text

RUNTIME_BY_SUFFIX = {
    ".py": "python",
    ".php": "php",
    **dict.fromkeys((".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts"), "node"),
}
_MEMBER_ACCESS = r"(?:\(\))?\s*(?:\??\.|->)\s*"
_MODEL_CALL = re.compile(
    r"\b(?:completions|responses|messages|ChatCompletion|chat(?=\(\)))"
    rf"{_MEMBER_ACCESS}(?:a?create|parse|stream)\w*\s*[(<]"
    r"|(?:\.|->)generate_?[cC]ontent\w*\(|\b(?<!function )(?:generate|stream)(?:Object|Text)\s*[(<]"
    r"|\blitellm\.a?completion\(|/chat/completions\b|/v1/(?:responses|messages)\b|:(?:streamG|g)enerateContent\b"
    r"|\b(?:define_?[pP]rompt|ai\.(?:generate(?:Stream|_stream)?|prompt))\s*[(<]"  # Genkit
    r"|\.kickoff(?:_async)?\("  # CrewAI
)
_LANGCHAIN_CALL = re.compile(r"\.a?(?:invoke|stream)\(")
_LLM_KEYWORD = re.compile(
    r"openai|anthropic|claude|gemini|gen_?ai|genkit|crewai|generative|llm|langchain|gpt|\bai\b|model", re.IGNORECASE
)
_STRUCTURED_REQUEST = re.compile(r"schema|response_format|text_format|\btools\b|structured_?output|\bresponses\b", re.I)
_COMMENT_PREFIX = re.compile(r"\s*(?:#|//|/?\*|>>>)")
_MAX_CALL_SITES = 20

_LEGACY_OR_TEST_PATH = re.compile(
    r"(?<![a-z])(?:legacy|deprecated|old|backups?|bak|orig|archived?|conftest|e2e|mocks|fixtures)(?![a-z])"
    r"|Legacy|Old\.|[ _.-]copy(?: \d+)?\.|_test\.py$|Test\.php$"
)
# These patterns apply to the result of `_split_words`.
_SURVEY_NOUN = r"(?:survey|questionnaire|quiz|poll|form|question)s?"
_SURVEY_WORD = re.compile(rf"\b{_SURVEY_NOUN}\b")
_GENERATION_VERB = re.compile(r"\b(?:generat|creat|writ|build|make|draft)")
_ANALYSIS_WORD = re.compile(r"\b(?:analy[sz]|summar|insight|answer|respon|submission|translat|grad|report)")
_GENERATOR_NAME = re.compile(rf"(?:generate|create|write|build|make|draft)(?: ai)?(?: {_SURVEY_NOUN})+(?: json)?")


@dataclass(frozen=True)
class CallSite:
    path: str
    line_number: int
    function: Function | None
    is_structured: bool = False  # the file uses a schema, a tool or an API that a system prompt alone does not cover

    def __str__(self) -> str:
        return f"{self.path}:{self.line_number}, " + (f"in {self.function}" if self.function else "at the top level")


def find_model_calls(tree: Tree, directory: str) -> tuple[list[CallSite], CallSite | None]:
    """Return the model calls, most relevant first, and a call in the survey generator if there is exactly one."""
    text_by_path = dict(_read_code_files(tree, directory))
    calls: list[CallSite] = []
    for path, text in text_by_path.items():
        if _LLM_KEYWORD.search(text):
            calls += _find_call_sites(path, text, _MODEL_CALL)
        if "langchain" in text:
            calls += _find_call_sites(path, text, _LANGCHAIN_CALL)
    calls.sort(key=lambda call: _score_relevance(call, text_by_path[call.path]), reverse=True)
    generator_calls = {
        (call.path, call.function): call
        for call in [*calls, *_find_callers(calls[:_MAX_CALL_SITES], text_by_path)]
        if call.function and _GENERATOR_NAME.fullmatch(_split_words(call.function.name))
    }
    return calls, next(iter(generator_calls.values())) if len(generator_calls) == 1 else None


def _find_callers(calls: Sequence[CallSite], text_by_path: Mapping[str, str]) -> Iterator[CallSite]:
    """Yield the calls of the functions around `calls`: many applications send every request through one helper."""
    for name in {call.function.name for call in calls if call.function}:
        pattern = re.compile(rf"\b{re.escape(name)}\s*[(<]")
        for path, text in text_by_path.items():
            yield from _find_call_sites(path, text, pattern) if name in text else ()


def _split_words(text: str) -> str:
    """Return the words of identifiers and paths, in lower case and separated by spaces."""
    return " ".join(re.findall(r"[A-Z]?[a-z\d]+|[A-Z]+(?![a-z])", text)).lower()


def _score_relevance(call: CallSite, source_text: str) -> tuple[int, ...]:
    names = _split_words(f"{call.function or ''} {call.path}")
    mentions_survey = bool(_SURVEY_WORD.search(names))
    survey_word_count = len(_SURVEY_WORD.findall(_split_words(source_text)))
    return (
        mentions_survey or survey_word_count > 0,
        not _ANALYSIS_WORD.search(names),
        mentions_survey,
        bool(_GENERATION_VERB.search(names)),
        survey_word_count,
    )


def _find_call_sites(path: str, text: str, pattern: re.Pattern[str]) -> list[CallSite]:
    offsets = [match.start() for match in pattern.finditer(text)][:_MAX_CALL_SITES]
    line_numbers = dict.fromkeys(
        text.count("\n", 0, offset) + 1
        for offset in offsets
        if not _COMMENT_PREFIX.match(text, text.rfind("\n", 0, offset) + 1)
    )
    if not line_numbers:
        return []
    functions, is_structured = find_enclosing_function(path, text, line_numbers), bool(_STRUCTURED_REQUEST.search(text))
    return [CallSite(path, line_number, function, is_structured) for line_number, function in functions.items()]


def _read_code_files(tree: Tree, directory: str) -> Iterator[tuple[str, str]]:
    for path in list_application_files(tree, directory):
        is_code = posixpath.splitext(path)[1] in RUNTIME_BY_SUFFIX
        if is_code and not _LEGACY_OR_TEST_PATH.search(path[len(directory) :]):
            try:
                yield path, decode_text(tree.read_file(path, MAX_SCANNED_FILE_BYTES) or b"", path)
            except InputError:
                continue
