"""Detect unfilled template placeholders, and distinguish them from annotations, code, formulas and piped answers."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from surveygate.metrics.faults.quizzes import find_quiz_indices
from surveygate.metrics.faults.search import TextPattern
from surveygate.surveys.survey import FaultInstance, Question, Survey

_MAX_CONTEXT_CHARACTERS = 600
_MAX_ACRONYM_CHARACTERS = 7
_MAX_FIELD_WORDS = 4
_FIELD_NAME = (
    r"(?:name|company|product|brand|service|event|organi[sz]ation|topic|date|feature|location|city|store|app"
    r"|option|item|title|team|department|course|school|restaurant|hotel|business|competitor"
    r"|month|year|number|amount|price|time|period|venue|client|customer|manager|program|programme|link|url|industry)"
)
_BRACKETED_TEXT = (
    r"(?i)\[[^\[\]]{1,60}\]|\{\{?[^{}]{1,60}\}\}?"
    rf"|<(?:[a-z]+[ _]){{0,3}}(?:insert|your|{_FIELD_NAME})(?:[ _][a-z]+){{0,3}}>"
)
_FILLER_TEXT = (
    r"[Ll]orem ipsum|(?i:\b(?:text|title|question|name|description|option) goes here)\b|\b[Ii]nsert [\w ]{1,30} here"
    r"|(?i:\((?:insert |your [a-z ]{1,20} here)[^()]{0,40}\))|\bINSERT[ _](?:[A-Z]+[ _])*(?:NAME|HERE|TEXT)\b"
    r"|^(?:TBD|TODO)$|\bTODO:"
    r"|(?i:^(?:(?:sample|example|untitled|your) (?:question|option|survey)(?: text| here| \d)?"
    r"|(?:survey|question|option|placeholder) (?:title|text)(?: here)?)$)"
)
_FILLER_WORD = r"(?i:^(?:placeholder|untitled|string)$)"
_DUMMY_NAME = r"\$XX?\b|\b(?:PLACEHOLDER|XYZ [A-Z]\w+|[A-Z]+_NAME|(?:Company|Product|Brand|Service) (?:XYZ|ABC|X))\b"
_FIELD_LABEL = r"\b(?:(?:Company|Product|Brand|Service)|Your [A-Z]\w+) Name\b"
_GENERIC_NOUN = (
    r"option|choice|answer|item|feature|product|brand|question|topic|service|competitor|speaker|session title"
    r"|opci[oó]n|opção|opzione|optie|opțiunea|antwort|choix|вариант|选项|選項|選択肢"
    r"|f[uo]n[ck][a-zçãóț]{2,12}|caracter[a-zí]{5,7}|recurso|fitur|özellik|функция|機能|功能|기능"
)
_NUMBERED_LABEL = rf"(?i:^(?:(?:{_GENERIC_NOUN}) ?#?\d\d?|(?:{_GENERIC_NOUN}) (?:[a-ex-z]|one|two|three))[.?]?$)"
_CANDIDATE = TextPattern(_NUMBERED_LABEL, _FILLER_WORD, _FILLER_TEXT, _BRACKETED_TEXT, _DUMMY_NAME, _FIELD_LABEL)

_ANNOTATION = re.compile(
    r"\W*(?:op[ct]ionn?[ae]l|facult|required|oblig|select|choose|check|tick|please|specify|if |open|free|multi|single"
    r"|rank|skip|show|ask|read\b|do not|randomi|rotate|scale|rating|text|sic\b|part\b|section|in |e\.g|[\d\W]+$|\d)",
    re.IGNORECASE,
)
_AUTHOR_INSTRUCTION = re.compile(r"(?<![a-z])(?:insert|add|specific|tbd|tbc|todo|placeholder)(?![a-z])", re.IGNORECASE)
_FIELD_DESCRIPTION = re.compile(
    rf"(?<![a-z])(?:{_FIELD_NAME}|nombre|nome?|название)(?![a-z])|(?:name|naam|namn|名称?|名稱|명)$", re.IGNORECASE
)
_WORDS = re.compile(r"[^\W\d][\w .,/'’&:-]*[\w.]")
_OPERAND_END = re.compile(r"[A-Za-z\d$)\]]$")
_ACRONYM_END = re.compile(r"[A-Z]{2}$")
_LABEL_OBJECT = re.compile(r"\b(?:about|at|to|with|from|by|rate|recommend|use|choose|visit) $", re.IGNORECASE)
# Inline code, LaTeX, an equation, or a question about a notation.
_CODE_CONTEXT = re.compile(
    r"`|\\[a-z(\[]|\$[^\s\d{][^$]*\S\$|\w\(\)|[a-z)] ?=+ ?\S|[\^_]\{"
    r"|\b(?:html|xml|css|json|sql|latex|regex|python|java(?:script)?|jinja|syntax|tags?|f-string)\b",
    re.IGNORECASE,
)
_HTML_ELEMENTS = frozenset({"title", "link", "option", "time"})  # those that match `_FIELD_NAME`
_ANSWER_REFERENCE = re.compile(
    r"^\w+:\S"  # Typeform's {{field:ref}} and Qualtrics's ${q://QID1/ChoiceTextEntryValue}
    r"|^(?:panel|row|composite|parentpanel)(?:\.|index$)|^page(?:no|count)$"  # SurveyJS
    r"|(?<![a-z])(?:q(?:id)?\d+|answer|response|selected|previous|piped?)(?![a-z])",
    re.IGNORECASE,
)
_REFERENCE_SEPARATOR = re.compile(r" ?[.\[|] ?|-comment$")


class _Candidate(NamedTuple):
    """A match of `_CANDIDATE`, with the text on each side of it."""

    match: str
    before: str
    after: str
    question_text: str | None  # set if the match is in an option
    is_quiz: bool

    @property
    def is_code(self) -> bool:
        return bool(_CODE_CONTEXT.search(f"{self.question_text or ''}\n{self.before}{self.match}{self.after}"))


def find_placeholders(survey: Survey, texts: list[str]) -> Iterator[FaultInstance]:
    """Yield the first placeholder of the title and of each question. `texts` are the truncated question texts."""
    questions = survey.questions
    options = [option for question in questions for option in question.options]
    all_texts = [survey.title[:_MAX_CONTEXT_CHARACTERS], *texts, *options]
    if not (matches := list(_CANDIDATE.find_matches(all_texts))):
        return
    owners = [None, *range(len(texts)), *(index for index, question in enumerate(questions) for _ in question.options)]
    quiz_indices = find_quiz_indices(survey)
    excerpts: dict[int | None, str] = {}
    for text_index, match in dict.fromkeys(matches):
        if (index := owners[text_index]) in excerpts:
            continue
        before, separator, after = all_texts[text_index][:_MAX_CONTEXT_CHARACTERS].partition(match)
        if not separator:  # the match is beyond the limit
            continue
        question_text = texts[index] if index is not None and text_index > len(texts) else None
        candidate = _Candidate(match, before, after, question_text, index in quiz_indices)
        if _is_placeholder(candidate) and not _is_reference(match, questions[: index or 0], survey.variable_names):
            excerpts[index] = match
    yield from (FaultInstance("placeholder", index, excerpt) for index, excerpt in excerpts.items())


def _is_placeholder(candidate: _Candidate) -> bool:
    match = candidate.match
    if match.startswith(("[", "{", "<")):
        return _is_bracketed_placeholder(candidate)
    if re.fullmatch(_FILLER_WORD, match):  # as an option, it is an ordinary word
        return candidate.question_text is None
    if re.fullmatch(_NUMBERED_LABEL, match):  # the question may define the series, as in "Option 1 costs $5"
        return not re.search(rf"\b{re.split(r'[ #\d]', match)[0]} #?[1a]\b", candidate.question_text or "", re.I)
    if re.fullmatch(_FIELD_LABEL, match):  # a form's label, unless it is the object of a sentence
        return bool(_LABEL_OBJECT.search(candidate.before))
    if re.fullmatch(_DUMMY_NAME, match):  # word problems and code use such names
        return not (candidate.is_quiz or candidate.is_code)
    return not (candidate.is_code or (candidate.is_quiz and (candidate.before or candidate.after)))


def _is_bracketed_placeholder(candidate: _Candidate) -> bool:
    match, content = candidate.match, candidate.match.strip("[]{}<> ")
    if not _WORDS.fullmatch(content) or _ANNOTATION.match(content) or candidate.is_code:
        return False
    if match.startswith("["):
        is_subscript_or_link = _OPERAND_END.search(candidate.before) or candidate.after.startswith("(")
        return not is_subscript_or_link and _is_unfilled_field(content, candidate)
    if match.startswith("<") and (content.lower() in _HTML_ELEMENTS or "</" in candidate.after):
        return False
    if candidate.is_quiz:
        return bool((candidate.before or candidate.after) and _FIELD_DESCRIPTION.search(content))
    return "," not in content  # {red, green} is a set


def _is_unfilled_field(content: str, candidate: _Candidate) -> bool:
    """Square brackets also enclose hints, tags, acronyms and editorial insertions."""
    before, after = candidate.before.rstrip(), candidate.after.lstrip()
    if _AUTHOR_INSTRUCTION.search(content):
        return True
    continues_sentence = after[:1].islower()
    if before.endswith(tuple(".?!。？！")) and not continues_sentence:
        return False
    if _FIELD_DESCRIPTION.search(content):
        return not (candidate.is_quiz and content.islower() and not content.endswith("name"))
    if candidate.is_quiz or "/" in content or _ACRONYM_END.search(before):
        return False
    # In any language, a capitalized phrase that fills a position in a sentence stands for a value.
    if content.upper() == content.lower():  # a script without case
        return before[-1:].isalpha() and after[:1].isalpha()
    is_capitalized = content[0].isupper() and len(content) > (_MAX_ACRONYM_CHARACTERS if content.isupper() else 3)
    is_short = len(content.split()) <= _MAX_FIELD_WORDS  # a stage direction is a whole clause
    return is_capitalized and is_short and (continues_sentence or bool(before and after))


def _is_reference(match: str, earlier_questions: Sequence[Question], variable_names: Sequence[str]) -> bool:
    content = match.strip("[]{}<> ")
    if content == match:
        return False
    path = {content.casefold(), *_REFERENCE_SEPARATOR.split(content.casefold())}
    names = map(str.casefold, chain(variable_names, *(question.names for question in earlier_questions)))
    return bool(_ANSWER_REFERENCE.search(content)) or not path.isdisjoint(names)
