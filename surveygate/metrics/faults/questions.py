"""Detect the faults that need only a survey's title and questions. A rule reports nothing when it is uncertain."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache

from surveygate.metrics.faults.enumerators import strip_enumerators
from surveygate.metrics.faults.placeholders import find_placeholders
from surveygate.metrics.faults.quizzes import find_quiz_indices
from surveygate.metrics.faults.ranges import find_range_faults
from surveygate.metrics.faults.scales import is_unbalanced_scale
from surveygate.metrics.faults.search import TextPattern, join_lines
from surveygate.metrics.faults.wording import find_leading_questions
from surveygate.support.text import truncate_text
from surveygate.surveys.survey import CHOICE_KINDS, FaultInstance, Question, Survey

_MAX_TEXT_CHARACTERS = 600  # the limit on both the text that rules search and the excerpts
_END_PUNCTUATION = ".?!:。？ "
_CONSENT = re.compile(
    r"\b(?:i (?:agree|accept|confirm|understand|have read)|consent|acknowledge|(?:the|this) box|(?:un)?(?:check|tick)ed"
    r"|(?:tick|check) (?:here|if)|opt.in|sign me up|yes, )",
    re.IGNORECASE,
)
_WORD_SEPARATOR = re.compile(r"(?<=[^\W\d])[ '-](?=[^\W\d])")  # "E-mail" equals "Email"
# A quiz's distractors are not a scale, and its wording has no opinion to influence.
_QUESTIONNAIRE_FAULTS = frozenset({"overlapping_ranges", "gapped_ranges", "unbalanced_scale", "leading"})
_ORTHOGRAPHY = re.compile(
    r"\b(?:spel[lt]|punctuat|capitali|(?:upper|lower).?case|gramma|sentence|syntax|symbol|abbreviat|correct"
    r"|orth?ogra|(?:recht)?schreib|geschrieben|puntua|ponctua)",
    re.IGNORECASE,
)
_CODE_OR_SYMBOL = re.compile(r"[=^_(){}<>]|[a-z][A-Z][a-z]{2}|^\W*\w\W*$|^(?!NO)[A-Za-z][A-Z]$|^\w+['’]\w*$")
# A follow-up refers to the preceding question, so repeating it is not a duplicate.
_FOLLOW_UP = re.compile(
    r"^why\b|\b(?:explain|elaborate|specify|above|previous|comments?|tell us more|tell us why)\b"
    r"|\b(?:this|that|your) (?:answer|rating|score|choice|response|one|item|statement)\b|\b(?:it|this|that|them)$"
)
_QUESTION_PREFIX = re.compile(r"\n(?:q?\d{1,3}[.):] |(?:finally|lastly|overall|again|and) )")
_SELECT_MANY = TextPattern(
    r"(?i)\ball (?:those )?(?:that|which) appl"
    r"|\bmultiple (?:answers|selections|responses) (?:are )?(?:allowed|possible)"
    r"|(?:^|[.?:(,] ?|please |may |can )(?:select|choose|pick|check|tick|mark) (?:all\b|as many|every|each"
    r"|more than one"
    r"|(?:up to|at least|(?:your |the )?top) (?:[2-9]|two|three|four|five)\b|multiple|several|one or more|any that)"
    r"|\btodas las que|\btoutes les réponses|mehrfach(?:auswahl|nennung)|\balle zutreffenden"
)
_SELECT_ONE = TextPattern(
    r"(?i)\b(?:select|choose|pick|check|tick) (?:only |just )?one(?: only| option| answer)?(?:[.):?]|$)"
)
_WH_QUESTION = re.compile(
    r"(?:(?:overall|thinking|in|on|during|over|roughly)[^,?]{0,60}, )?(?:about |roughly )?"
    r"(?:how (?!about)|what (?!if|about)|which |why |where |to what extent)"
)
_SCALE_RANGE = re.compile(r"\b(\d)(?: \([^()]{1,40}\))? ?(?:to|-|–) ?(\d{1,3})\b")
_SCALE_POINT = re.compile(r"\d{1,3}\b")
_YES_NO = frozenset({"yes", "no"})
_YES_NO_OR_UNSURE = _YES_NO | {
    "maybe",
    "not sure",
    "unsure",
    "don't know",
    "n/a",
    "not applicable",
    "prefer not to say",
}


def find_question_faults(survey: Survey) -> list[FaultInstance]:
    """Return each fault type at most once for each question, in the order of the questions."""
    survey = strip_enumerators(survey)
    questions = survey.questions
    texts = [question.text[:_MAX_TEXT_CHARACTERS] for question in questions]
    faults = [
        *_find_option_faults(survey),
        *_find_type_mismatches(questions, texts),
        *find_placeholders(survey, texts),
        *(FaultInstance("leading", index, questions[index].text) for index in find_leading_questions(texts)),
        *_find_duplicate_questions(questions),
    ]
    if not faults:
        return faults
    quiz_indices = find_quiz_indices(survey)
    faults = [fault for fault in faults if _is_applicable(fault, questions, fault.question_index in quiz_indices)]
    faults.sort(key=lambda fault: -1 if fault.question_index is None else fault.question_index)
    return [fault._replace(excerpt=truncate_text(fault.excerpt, _MAX_TEXT_CHARACTERS)) for fault in faults]


def _is_applicable(fault: FaultInstance, questions: Sequence[Question], is_quiz: bool) -> bool:
    if fault.fault != "duplicate_options" or fault.question_index is None:
        return not (is_quiz and fault.fault in _QUESTIONNAIRE_FAULTS)
    question = questions[fault.question_index]
    if _find_duplicate_options(question.options, str.strip):
        return True
    # The options differ in case or punctuation, which may be the subject of the question.
    has_symbol = any(map(_CODE_OR_SYMBOL.search, fault.excerpt.split(" / ")))
    return not (is_quiz or has_symbol or _ORTHOGRAPHY.search(question.text))


def _find_option_faults(survey: Survey) -> Iterator[FaultInstance]:
    for index, question in enumerate(survey.questions):
        if len(options := question.options) > 1:
            for name, excerpt in _analyze_options(options).items():
                yield FaultInstance(name, index, excerpt)
        elif question.kind in CHOICE_KINDS and not (
            "options" in survey.unmapped_parts or _allows_single_option(question)
        ):
            yield FaultInstance("too_few_options", index, " ".join((question.text, *options)))


@lru_cache(maxsize=1 << 11)  # surveys share standard option lists, such as scales and demographics
def _analyze_options(options: tuple[str, ...]) -> Mapping[str, str]:
    """Return the excerpt of each fault in `options`, by fault name."""
    lines = _normalize_lines(join_lines(options))  # one call is faster than one for each option
    words = lines.split()
    excerpts = find_range_faults(options, lines, words)
    if len(_get_option_keys(lines)) < len(options):
        if excerpt := _find_duplicate_options(options, str.strip) or _find_duplicate_options(options, _get_loose_key):
            excerpts["duplicate_options"] = excerpt
    elif is_unbalanced_scale(options, words):
        excerpts["unbalanced_scale"] = " / ".join(options)
    return excerpts


def _get_option_keys(lines: str) -> frozenset[bytes]:
    """Return each of the normalized `lines` without its spaces and punctuation."""
    return frozenset(lines.encode("utf-8", "surrogatepass").translate(None, b" -'.!\t\r").split(b"\n"))


def _find_duplicate_questions(questions: Sequence[Question]) -> Iterator[FaultInstance]:
    lines = _normalize_lines(f"\n{join_lines([question.text for question in questions])}")
    texts = [text.strip(_END_PUNCTUATION) for text in _QUESTION_PREFIX.sub("\n", lines).split("\n")[1:]]
    text_keys = ["".join(text.split()) for text in texts]
    if len(set(text_keys)) == len(text_keys):
        return
    earlier_questions = set()
    for index, question in enumerate(questions):
        key = text_keys[index], _get_option_keys(_normalize_lines(join_lines(question.options)))
        if key in earlier_questions and _is_self_contained(texts[index], question):
            yield FaultInstance("duplicate_question", index, question.text)
        earlier_questions.add(key)


def _find_duplicate_options(options: tuple[str, ...], get_key: Callable[[str], str]) -> str | None:
    """Return the first two options that have the same key."""
    options_by_key: dict[str, str] = {}
    for option in options:
        if (key := get_key(option)) and key in options_by_key:  # a scale may leave its inner points blank
            return f"{options_by_key[key]} / {option}"
        options_by_key[key] = option
    return None


def _get_loose_key(option: str) -> str:
    """Ignore case, whitespace, commas, hyphens and final punctuation. Other symbols distinguish "C" and "C#"."""
    return _WORD_SEPARATOR.sub("", " ".join(_normalize_lines(option).split()).rstrip(_END_PUNCTUATION))


def _find_type_mismatches(questions: Sequence[Question], texts: list[str]) -> Iterator[FaultInstance]:
    """Yield each question whose text or options contradict its kind."""
    contradictions = {
        index
        for pattern, kinds in ((_SELECT_MANY, ("single_choice", "rating")), (_SELECT_ONE, ("multiple_selection",)))
        for index, _ in pattern.find_matches(
            [text if question.kind in kinds else "" for text, question in zip(texts, questions, strict=True)]
        )
    }
    for index, (text, question) in enumerate(zip(texts, questions, strict=True)):
        kind, options, excerpt = question.kind, question.options, None
        if kind == "nps":
            excerpt = _find_invalid_nps_scale(text, options)
        elif index in contradictions:
            excerpt = text
        elif 2 <= len(options) <= 4 and _YES_NO <= set(map(str.lower, options)) <= _YES_NO_OR_UNSURE:
            is_wh_question = _WH_QUESTION.match(text.lower()) and "?" not in text.rstrip("? ")
            if is_wh_question or kind == "multiple_selection":
                excerpt = f"{text} {' / '.join(options)}"
        if excerpt:
            yield FaultInstance("wrong_type", index, excerpt)


def _find_invalid_nps_scale(text: str, options: tuple[str, ...]) -> str | None:
    """Return the text or the options if they describe a scale other than 0 to 10."""
    scale = _SCALE_RANGE.search(text)
    if scale and scale.groups() != ("0", "10") and int(scale[1]) < 2 and re.search("scale|from|rate", text, re.I):
        return text
    points = sorted(int(match[0]) for option in options if (match := _SCALE_POINT.match(option)))
    if len(options) < 3 and len(points) < 2:  # endpoint labels
        is_valid = {option.lower() for option in options} != _YES_NO
    elif not points:
        is_valid = not 3 < len(options) < 11
    else:
        is_valid = points[0] == 0 and (points[-1] == 10 or "10" in options[-1] + options[0])
    return None if is_valid else " / ".join(options)


def _normalize_lines(lines: str) -> str:
    if not lines.isascii():
        lines = lines.replace("’", "'").replace("–", "-").replace("\xa0", " ")
    return lines.casefold().replace(",", " ")


def _allows_single_option(question: Question) -> bool:
    """Return whether `question` is a consent checkbox, or has a type with implicit options, such as yes/no."""
    if re.search(r"yes|bool|true|consent|toggle|switch|legal", question.type, re.I):
        return True
    if question.kind == "multiple_selection" and question.options and question.options[0].startswith(("I ", "I'")):
        return True
    return bool(question.options and _CONSENT.search(" ".join((question.text, *question.options))))


def _is_self_contained(normalized_text: str, question: Question) -> bool:
    """Return False for a conditional, a follow-up or a short label, which a survey can validly repeat."""
    if not normalized_text or normalized_text.startswith("if "):
        return False
    if question.options:
        return True
    is_sentence = len(normalized_text.split()) > 3 or (not normalized_text.isascii() and len(normalized_text) > 12)
    return is_sentence and not _FOLLOW_UP.search(normalized_text)
