"""Parse the total number of questions that a user prompt requests.

A number of questions is classified by its grammatical position: the object of "write", the complement of "a survey
with", or a part after "include". In a description, an edit or a heading it requires nothing. Every pattern matches
lower-case text, with number words as digits.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple
from unicodedata import normalize

from surveygate.metrics.faults.count_bounds import RequestedCount, parse_bounds, split_qualifier
from surveygate.metrics.faults.number_words import replace_number_words

# Character classes compile several times faster without these.
_ASCII_PUNCTUATION = str.maketrans(
    {"’": "'", "“": '"', "”": '"', "€": "$", "—": " - ", "。": ". ", "、": ", "} | dict.fromkeys("–〜", "-")
)
_NOUN_STEM = re.compile(
    r"q(?:u?e?s|uet|eu|ns|\b)|mcq|item|statem|problem|p[re]{2}gunta|reactivo|[fv]r[aå]g|domand|spør|pyta|вопрос|питан"
    r"|soru|soal|pertany|tanong|întreb|kérd|câu|otáz|kysym|سؤال|أسئل|प्रश्न|[题題問문]"
)
_NOUN = (  # the first alternative is "question", with its usual misspellings
    r"(?:(?P<english_noun>q[ue]{1,3}[sti]{1,4}(?:on|no?)s?|ques|qn?'?s|(?<=\d)q|mcq'?s?"
    r"|(?P<ambiguous_noun>items?|statements|problems))|p(?:re|er)guntas?|quest[õo]es|reactivos|\w*fragen?|domand[ae]"
    r"|\w*vragen|frågor|spørgsmål|spørsmål|pyta[ńn]\w*|вопрос\w*|(?:за)?питан(?:ь|ня)|soru\w*|soal|pertanyaan|tanong"
    r"|întrebări|kérdés\w*|câu|otáz\w+|kysymy\w+|سؤال\w*|أسئلة|प्रश्न)\b|(?:[个個](?:关于\w{1,12}?的)?\w{0,3}?)?(?:问题|問題)|道"
    r"|[题題問]|[つ個]の質問|개?의? ?(?:문항|질문|문제)|(?:(?<=(?:질문|문항|문제) \d)|(?<=(?:질문|문항|문제) \d\d))개"
)
# The lookahead rejects most offsets before the slower lookbehinds run.
_NUMBER = r"(?=\d)(?<![\d$£#/])(?<!\d[.,])(?<![a-z]-)(?<!\b0-)(?<!\b0 to )[1-9]\d?\d?(?![\d%])"
_RANGE_SEPARATOR = r"\s?[-~到至]\s?|[ -](?:(?:up )?to|or|a|à|bis|tot|ou|o|oder|до)[ -]"
_MODIFIER = (  # any word but a function word, a unit or a plural
    r"(?!(?:of|to|for|with|and|or|in|on|the|an?|per|who|that|about|ask\w*|answer\w*|ha[sv]e?|are|is|were|was|some|no"
    r"|few|con|mit|avec|de|min(?:ute)?|second|hour|day|week|month|year|point|star|page|people|staff"
    r"|\w++(?<=\w[^chisu\W]s))(?![\w/-]))[^\W\d][\w/-]*"
)
_MENTION = re.compile(
    r"(?:(?=\d)|\b(?P<between>between|entre|zwischen|tra|fra|tussen|from|от) )"
    rf"(?:(?P<low>{_NUMBER})(?:{_RANGE_SEPARATOR}|(?(between) (?:and|&|y|et|und|e|en) |(?!))))?"
    rf"(?P<number>{_NUMBER})(?P<bound>\+| or (?:fewer|less|more)| max\b)?"
    rf"(?:-|\s?|(?P<modifiers>(?:,? (?:(?<=[a-z,] )(?:and|or) )?{_MODIFIER}){{1,5}}?"
    rf"|(?: {_MODIFIER})?(?P<plural> [a-z]{{4,}}s){{1,2}}(?= questions))[ -])(?:{_NOUN})"
)
_FIELD = re.compile(  # "Number of questions: 8", "questionCount=8"
    r"(?:(?:n[uú]m(?:ber|ero)?|no\.?|n(?<![a-z]n)|#|total|nombre|anzahl|cantidad|aantal|количество|how many)"
    r"[ _]?(?:of|de|der|di)?[ _]?(?:questions|p(?:re|er)guntas|fragen|domande|vragen|вопросов)"
    r"|question[ _]?(?:count|(?P<maximum>limit))|(?:^|[\n.,;|\"] ?)q(?:uestion)?s(?: needed| required| wanted)?)"
    r"\"?(?: ?[:=?-]| should be| must be| is|(?<=of questions)(?: to)?|(?= [a-z])(?<!questions)) ?\"?"
    rf"(?P<prefix>(?:[a-z]+ ){{0,3}}?)(?:(?P<low>{_NUMBER})(?:{_RANGE_SEPARATOR}))?"
    rf"(?P<number>{_NUMBER})(?=\"?\s*(?:$|and [a-z]|[\n,;|}}]|\.(?! [^\n]*\b2\. )))"
)
# A quoted passage or title, quotation marks, Markdown emphasis, and the repetition in "ten (10)".
_NOISE = re.compile(r"\"(?<=\s\")(?:[^\"\n]{80,}|\d+ questions)\"|\*|\"| \((?<=\d \()\d+\)")
# Question types whose names contain a number or a function word.
_COMPOUND_TYPE = re.compile(
    r"fill in (?:the )?(?:blank|gap)s?|select all that apply|\d++[ -](?:point|star)\b"
    r"|[01] ?(?:-|to) ?(?:5|10)(?= (?:rating|scale))"
)
# The noun is omitted after an earlier count: "It had 25 questions. This time write 6."
_ELLIPSIS = re.compile(
    r"question(?<=\d[ -]question)s?\b(?:(?!scale|option|responses|minute).){,120}?"  # no other antecedent
    r"\b(?:(?:this time|now|let'?s),?(?: (?!have|are)\w+){1,2}?|(?:agreed|settled|decided) on|go (?:with|for)"
    r"|(?:stay|stick|(?:cut|trim|reduce|shorten|bring|get|keep) (?:it|this|that))(?: down| back)? (?:to|at)"
    r"|(?:i|we) (?:only |just )?(?:want|need)|give me|make (?:it|this 1))"
    r" (?P<count>(?:(?:just|only|under|at most|at least|no more than|about|around) )?\d\d?)"
    r"(?=[.,!](?!\d)|$| (?:this time|instead|now|max|please|or [a-z]+(?! \w)))"
)

_SURVEY = (
    r"(?:surveys?|question+aire|poll|quiz+|form|scale|test|exam|assessment|check-?in|checklist|worksheet|screener"
    r"|instrument|evaluation|qcm|sondage|encuesta|cuestionario|umfrage|pesquisa)"
)
_SURVEY_NOUN = re.compile(rf"\b{_SURVEY}\b")
_SURVEY_SUFFIX = re.compile(rf"(?:,? (?!(?:on|about|in|for|to|and|at) )[\w/-]+){{0,4}} {_SURVEY}\b")
_GROUP = r"(?:sections?|rounds?|pages?|parts?|blocks?|topics?|themes?|categor\w+|secci\w+|chapters?)"
_CLAUSE_BOUNDARY = re.compile(r"[.!?;:,](?:\s|$)|[\n(\[|]|\s(?:[-/]|so)\s")
_FILLER = re.compile(
    r"(?:\b(?:exactly|precisely|(?:some|any)(?:where|thing)|so|now|just|only|please|pls|an?|top|me|us|like|all"
    r"|total(?: of)?|s[oó]lo|solamente|apenas|só|soltanto|seulement|juste|nur|genau|precies|slechts"
    r"|e[xs]a\w+mente?) )+$"
)
_REQUEST_VERB = re.compile(
    r"\b(?:write(?: down| up)?|creat?e?|gen[ea]?rate|make(?: it| up)?|gi(?:v|mm)e|need|want|draft|design|develop"
    r"|prepare|produce|build|compose|construct|craft|devise|formulate|brainstorm|suggest|provide|list|set|frame|pick"
    r"|put|output|return|compile|assemble|get|show|do|use|would|come up with|put together|what(?: are)?"
    r"|(?:looking|hoping|ask\w*|aim\w*|go|time) for"
    r"|(?:ask|give|send|(?:quiz|test)(?= me| us))(?: \w+){0,2}(?<! to)|(?:list|set|series) of|cr[ée]+[rz]?"
    r"|g[ée]n[èée]re[rz]?|r[ée]dige[rz]?|propose[rz]?|pose[rz]?|[ée]cris|fais|moi|veux|voudrais|faut|crea|genera"
    r"|haz(?:me)?|dame|quiero|necesito|crie|gere|faça|erstelle|brauche|maak) $"
)
_COMPLEMENT = re.compile(  # words that link the new survey to its length
    r"(?:\b(?:with|w/|of|in|using|containing|having|comprising|featuring|consists|be|have|contain|(?:that|which"
    r"|^it) (?:has|contains|asks)"
    rf"|(?:it|this|that|down|{_SURVEY}) (?:to|at)|(?:it|length|limit) is|(?:keep|want|need) (?:it|this|the \w+)|into"
    rf"|{_SURVEY}|length"
    r"|avec|de|en|con|com|di|mit|met|med|contenant|comportant) |=)$"
)
# A past participle, a verb in the third person, or a preposition before a topic.
_DESCRIPTIVE_WORD = re.compile(r"\b(?:\w{2,}ed|has|is|are|asks|gets|for|on) $")
_SUBJECT = re.compile(rf"(?:our|the|my|their|i|we|there) (?!.*{_SURVEY} with $)")
_DESCRIPTION_MARKER = re.compile(  # a subject with a finite verb, the past tense, or a habit
    r"\b(?<!could )(?<!can )(?:i|we|they|s?he)(?:'ve)? (?:\w+ $|\w+(?<!e)ed\b)"
    r"|\b(?:had|was|were|got|took|ran|sent|did|wrote|gave|saw|made(?! up)|used to|you \w+(?<!e)ed"
    r"|(?:\w{4,}s|people)(?<!always) (?:have|ask|answer|get|see)"
    r"|currently|already|usually|often|typically|normally|ten[ií]a|tinha|aveva|hatten?|hadden"
    r"|(?:av|compt|conten|comport)ait)\b"
)
_REQUEST_MARKER = re.compile(  # a modal verb, a verb of volition or creation, or a limit
    r"(?:'(?:d|m|re)|\b(?:am|(?:would|should|must|could)(?:n'?t)?|can(?:not)?|will|let|ha(?:s|ve) to|please|like|max\w*"
    r"|we are|is to|length|limit(?:ed)?|(?<!to )(?:asked|asking|room|time) for"
    r"|(?:need|want|prefer|expect|think|requir|allow|mak|creat|generat|writ|giv|build|look)(?:e?s?|ing)))\b"
)
_NAME_PREFIX = re.compile(r"(?:^|[.!?:\n] ?|\b(?:on|about|for|of|the|some) )[a-z]+ $")  # "Windows 11 questions"
_DITRANSITIVE_VERB = re.compile(r"\b(?:ask|give|send)\w* $")  # "ask 40 parents questions", not "10 sports questions"
_PARTITIVE = re.compile(r"\b(?:inclu\w+|and|but|also(?: ask| have| put)?|plus|then|dont|davon|y|et|und|e) $")
_NOT_A_REQUEST = re.compile(
    # An existing survey, what respondents do, or a negation.
    r"\b(?:(?:old|previous|current|existing|last|original)(?: [\w']+){0,2} (?:of|with|is|contains)"
    r"|(?<!in )(?:can|may) (?!(?:you|u|i|we|it|be|have|contain) )\w+(?: \w+){0,2}|(?:them|people|users|ents|ees) to \w+"
    r"|(?:not|do(?:es)?n'?t|never|no(?= need))(?: just| \w+ly)?(?: (?:have|need) to(?: \w+)?)?(?: \w+)?"
    r"|my|our|these|those|their|the|(?:our|my|the|from an?) (?:\w+ )?(?:bank|pool) of|instead of|out of"
    r"|where|which|if|whether"
    # An edit, a position in the survey, or a numbered heading.
    r"|add|another|añad\w+|agreg\w+|ajoute\w*|noch|adicion\w+|aggiungi|добав\w+|elimin\w+|first|last|final|next"
    rf"|(?:end|finish|start|begin|open|clos|replace|swap)\w*(?: \w+)? with|followed by|every|(?:each|every"
    rf"|per)(?: \w+){{1,3}}|{_GROUP} (?:of|with|de|con|mit|\w (?:\w+s|should \w+))|section|chapter|unit|lesson|module"
    r"|grade|class|year|level|week|day|part) $"
    r"|(?:增加|添加|再[加出来]|每\w{0,4})$"
)
_PER_GROUP_SUFFIX = re.compile(
    r" (?:each(?! with| having| worth| on a)|(?:for|on|about|in|from) (?:each|every|any 1)|at a time|in a row"
    rf"|cada|por(?! favor)|par|per(?! (?:i|il|la|le|gli|un[ao]?|\w+[aei]re) | {_SURVEY})|pro|je"
    r"|(?:an?|every) (?:page|hour|day|week|month)|(?:on|to) a (?:page|screen)(?! \w))\b"
)
_NOT_A_TOTAL_SUFFIX = re.compile(  # an edit, a score, an alternative count, or a verb in the past tense
    r" (?:more|m[aá]s|de plus|in più|in addition|to (?:go with|add|replace)|at the (?:end|start|beginning)"
    r"|(?:required|optional|mandatory|shorter|longer|easier|harder)(?! \w)|right|correct\w*|wrong|out of|or \d+"
    r"|(?:\w+ )?(?:was|were|came|went|got|had|is too|last (?:year|time)))\b|.{0,3}(?:追加|추가|ずつ|씩)"
)
_INCREMENT = re.compile(r"\b(?:more|extra|additional|further|other|bonus|follow-?up|weitere|zusätzliche)\b")
_GENERIC_MODIFIERS = re.compile(
    r"(?:,? (?:very|short|quick|simple|easy|brief|clear|good|survey|quiz|total|concise|fun|friendly|neutral|and"
    r"|different|kurze\w*))*"
)
_SUBSET_SUFFIX = re.compile(
    r" (?:abiertas?|ouvertes?|abertas?|apert[ae]|fermées?|cerradas?|(?:should|must|can)(?! do))\b"
)
# "Write a survey, and have 3 questions on pay"
_COORDINATED_CLAUSE = re.compile(rf"{_SURVEY}\b.*\b(?:and|but|also|sure)\b[^.!?,]*$")
_QUIZ_PREFIX = re.compile(r"\b(?:quiz|test) (?:with|of|containing) $")  # a quiz often has one question type
_TOPIC_SUFFIX = re.compile(r" (?:about|on|asking|for|that|where|to|sobre|sur|zu[mr]?|über|over|om|su(?:l\w*)?)\b")
_OPEN_ENDED_SUFFIX = re.compile(  # further questions that have no count
    r"(?![^.!?\n]* (?:of them|of which|1 for each)\b)"  # a breakdown of the same count
    r"[^.!?:\n]*?(?:\b(?:plus|then(?= (?:\d+|an?|some|ask|add|end|finish)\b)|followed by|as well as|luego|puis|dann"
    r"|the rest|(?:too|as well)(?=[.!]|$)|(?:near|towards?) the end)\b|\+"
    r"|(?:\b(?:and|y|et|und|e)|,) (?:\d+|a few|some|several|a couple(?: of)?|an?) (?:more|on|about|for"
    r"|sobre|sur|zu\w?|open|comment|question))|[^.!?\n]*[.!?\n] ?(?:then|plus|after that|also add)\b"
)
# "10 questions, 2 on pay": with no topic or type of its own, the first count is not a sibling of the second.
_BREAKDOWN_SUFFIX = re.compile(r"(?![^.!?\n]*(?:plus|then|\+))(?:,[^.!?\n]*)?[,:] \d+ (?!more|questions)")
_TOTAL_WORD = re.compile(r"\b(?:total\w*|altogether|in all|overall(?! \w)|insgesamt|in totaal|in tutto)\b")
_BARE_TOTAL = re.compile(r"[^.\n]*[,(] ?(?:so )?(\d+) (?:in )?total\b")
_GROUP_COUNT = re.compile(
    rf"\b(\d+) {_GROUP}(?:,? (?P<distributive>of|de|x|each(?: with| has| having)?)|,? (?:with|con|avec|having)|[,:]) $"
)
_ADDEND = rf"[1-9](?<![\w-].)\d?(?! (?:in )?{_TOTAL_WORD.pattern})(?: (?!and |plus )[^\W\d][\w/-]*+){{1,5}}"
_CONJUNCTION = r"(?:,? (?:and|plus|y|et|und|e|followed by|then|[+&]) |, )"
_SUM = re.compile(rf"{_ADDEND}(?:{_CONJUNCTION}{_ADDEND})+")
_QUESTION_TYPE = re.compile(
    r"\d+ (?:mc|multi|single|true|t/f|yes|open|clos|short|long|essay|free|text|rating|likert|scale|nps|rank|match|typed"
    r"|easy|medium|hard|difficult|(?:questions? )?(?:on|about) |(?:preguntas |de )?(?:abiert|cerrad|opci))"
)

_MIN_QUALIFIED_TOTAL = 5  # a lower count of "open questions", or of questions on one topic, is probably a subset
_MIN_QUALIFIED_BOUND = 10  # the same for "at least 5 open questions"
_PREFIX_CHARACTERS = 80
_SUFFIX_CHARACTERS = 240

type Position = Literal["object", "complement", "partitive", "unknown"]


class Mention(NamedTuple):
    """A number of questions in the position of a request."""

    match: re.Match[str]
    position: Position
    bounds: RequestedCount | None  # None for an estimate
    suffix: str


@lru_cache(maxsize=8192)  # slices and fault detection parse the same prompts
def parse_requested_count(prompt: str) -> RequestedCount | None:
    """Return the bounds that `prompt` sets on the whole survey, or None if it sets none or is ambiguous."""
    if not _NOUN_STEM.search(text := prompt.lower()):
        return None
    if not text.isascii():
        text = normalize("NFKC", text).translate(_ASCII_PUNCTUATION)
    text = replace_number_words(text)
    if not re.search(r"\d", text):
        return None
    if field := _FIELD.search(text):
        prefix, qualifier = split_qualifier(field["prefix"])
        if not _FILLER.sub("", prefix):
            qualifier = qualifier or (field["maximum"] and "maximum") or split_qualifier(_get_prefix(field))[1]
            return _parse_number_bounds(field, "", qualifier, "")
    text = _COMPOUND_TYPE.sub("typed", _NOISE.sub("", text))
    return _parse_mentions(text) or _parse_ellipsis(text)


def _parse_ellipsis(text: str) -> RequestedCount | None:
    match = _ELLIPSIS.search(text)
    return match and _parse_mentions(f"{match['count']} questions{text[match.end() :]}")


def _parse_mentions(text: str) -> RequestedCount | None:
    if not (matches := list(_MENTION.finditer(text))):
        return None
    mentions = list(filter(None, map(_parse_mention, matches)))
    if totals := list(filter(_is_explicit_total, mentions)):
        return _merge_bounds(totals)
    first_match, *other_matches = matches
    product = None if other_matches else _compute_product(first_match)
    if total := _parse_bare_total(first_match) or product or _compute_sum(matches):
        return RequestedCount(total, total)
    return _merge_bounds([mention for mention in mentions if _is_implicit_total(mention, len(mentions) == 1)])


def _get_prefix(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - _PREFIX_CHARACTERS) : match.start()]


def _get_suffix(match: re.Match[str]) -> str:
    return match.string[match.end() : match.end() + _SUFFIX_CHARACTERS]


def _parse_number_bounds(
    match: re.Match[str], prefix: str, qualifier: str | None, suffix: str
) -> RequestedCount | None:
    return parse_bounds(int(match["low"] or 0) or None, int(match["number"]), prefix, qualifier, suffix)


def _parse_mention(match: re.Match[str]) -> Mention | None:
    """Return None if `match` is not a request: a scale, an increment, a count for each section or a description."""
    suffix = _get_suffix(match)
    is_attributive = _is_attributive(match)
    is_scale = match["low"] and match["english_noun"] == "question" and not is_attributive  # "the 1-10 question"
    is_increment = _INCREMENT.search(match["modifiers"] or "")
    if is_scale or is_increment or _PER_GROUP_SUFFIX.match(suffix) or _NOT_A_TOTAL_SUFFIX.match(suffix):
        return None
    prefix, qualifier = split_qualifier(_get_prefix(match))
    if match["bound"]:
        qualifier = "minimum" if match["bound"] in ("+", " or more") else "maximum"
    position = _classify_position(match, prefix)
    if match["plural"] and (position not in ("object", "complement") or _DITRANSITIVE_VERB.search(prefix)):
        return None
    if position == "unknown":
        # Verbs are an open class. After an unknown one, a low count is probably an edit: "drop 2 questions".
        is_plausible_total = int(match["number"]) >= _MIN_QUALIFIED_TOTAL or not _get_prefix(match).endswith(" ")
        is_clause_end = not match["modifiers"] and (not suffix or _CLAUSE_BOUNDARY.match(suffix))
        is_name = match["english_noun"] and not is_clause_end and _NAME_PREFIX.search(prefix)
        is_unrelated = is_name or match["ambiguous_noun"]
        if not is_attributive and ((is_unrelated and not qualifier) or not is_plausible_total):
            return None
    return position and Mention(match, position, _parse_number_bounds(match, prefix, qualifier, suffix), suffix)


def _classify_position(match: re.Match[str], prefix: str) -> Position | None:
    """Return the grammatical position of `match`, or None if it cannot be a request. `prefix` has no qualifier."""
    clause = _FILLER.sub("", _CLAUSE_BOUNDARY.split(prefix)[-1].lstrip(" -•\"'"))
    if _NOT_A_REQUEST.search(clause) or _is_description(clause, _get_prefix(match)[len(prefix) :]):
        return None
    if _PARTITIVE.search(clause):
        return "partitive"
    if not clause or _REQUEST_VERB.search(clause):
        return "object"
    if _COMPLEMENT.search(clause):
        return "complement"
    return None if _DESCRIPTIVE_WORD.search(clause) else "unknown"


def _is_description(clause: str, qualifier_text: str) -> bool:
    """Return whether `clause` states a fact, as in "we sell 12 items" but not in "we need 12 items"."""
    offsets = [marker.start() for marker in _DESCRIPTION_MARKER.finditer(clause)]
    is_declarative = offsets or (_SUBJECT.match(clause) and not _REQUEST_VERB.search(clause))
    return bool(is_declarative) and not _REQUEST_MARKER.search(clause + qualifier_text, max(offsets, default=0))


def _is_attributive(match: re.Match[str]) -> bool:
    """Return whether `match` modifies a noun such as "survey", as in "a 10-question survey"."""
    return match["english_noun"] in ("question", "item", "q") and bool(_SURVEY_SUFFIX.match(_get_suffix(match)))


def _is_explicit_total(mention: Mention) -> bool:
    match = mention.match
    context = _get_prefix(match)[-11:].rpartition(".")[2] + match[0] + re.split("[.,;]", mention.suffix[:14])[0]
    is_survey_length = not match["modifiers"] and _is_attributive(match) and " plus " not in mention.suffix
    return is_survey_length or bool(_TOTAL_WORD.search(context))


def _parse_bare_total(match: re.Match[str]) -> int | None:
    """Return the total that follows a count for each group, as in "5 questions each on a and b, 10 in total"."""
    total = _PER_GROUP_SUFFIX.match(suffix := _get_suffix(match)) and _BARE_TOTAL.match(suffix)
    return int(total[1]) if total else None


def _compute_product(match: re.Match[str]) -> int | None:
    """Return the total of "3 sections of 4 questions" or "3 sections, 4 questions each"."""
    suffix = _get_suffix(match)
    if match["low"] or match["bound"] or not (groups := _GROUP_COUNT.search(_get_prefix(match))):
        return None
    is_per_group = groups["distributive"] or _PER_GROUP_SUFFIX.match(suffix)
    return int(groups[1]) * int(match["number"]) if is_per_group and _is_exact_request(groups, suffix) else None


def _compute_sum(matches: list[re.Match[str]]) -> int | None:
    """Return the total of "6 rating and 4 open questions", if that sum includes all `matches`."""
    terms = _SUM.search(text := matches[0].string)
    if not terms or " each" in terms[0] or not all(terms.start() <= match.start() < terms.end() for match in matches):
        return None
    addends = re.split(rf"{_CONJUNCTION}(?=\d)", terms[0])
    if all(map(_QUESTION_TYPE.match, addends)) and _is_exact_request(terms, text[terms.end() - len(addends[-1]) :]):
        return sum(int(addend.split()[0]) for addend in addends)
    return None


def _is_exact_request(expression: re.Match[str], suffix: str) -> bool:
    """Return whether a sum or product is requested with no qualifier, and with no further questions in `suffix`."""
    prefix, qualifier = split_qualifier(_get_prefix(expression))
    is_requested = _classify_position(expression, prefix) in ("object", "complement")
    return is_requested and not (qualifier or _has_further_questions(suffix))


def _has_further_questions(suffix: str, *, has_modifiers: bool = False) -> bool:
    """Return whether `suffix` adds questions to the count before it, rather than breaking that count down."""
    return bool(_OPEN_ENDED_SUFFIX.match(suffix)) and (has_modifiers or not _BREAKDOWN_SUFFIX.match(suffix))


def _is_implicit_total(mention: Mention, is_only_mention: bool) -> bool:
    """Return whether `mention` counts the whole survey, rather than a subset of its questions."""
    match, position, bounds, suffix = mention
    if _has_further_questions(suffix, has_modifiers=bool(match["modifiers"])):
        return False
    number = int(match["number"])
    is_plausible_total = is_only_mention and number >= _MIN_QUALIFIED_TOTAL
    is_one_sided = bounds is not None and None in bounds
    # In "Write 3 open questions", no survey is named for them to be a subset of.
    is_whole_request = (
        is_only_mention and position == "object" and not _SURVEY_NOUN.search(match.string, 0, match.start())
    )
    if is_only_mention and number > 2 and _QUIZ_PREFIX.search(_get_prefix(match)):
        return True
    if position == "partitive" or match["ambiguous_noun"]:
        return is_plausible_total and not (match["modifiers"] and is_one_sided)
    if not _GENERIC_MODIFIERS.fullmatch(match["modifiers"] or "") or _SUBSET_SUFFIX.match(suffix):
        is_type_quota = is_one_sided and number < _MIN_QUALIFIED_BOUND
        return (is_whole_request and number > 1) or (is_plausible_total and not is_type_quota)
    if number == 1:
        is_exclusive = re.search(r"\b(?:just|only|exactly)\b", _get_prefix(match)[-16:] + suffix[:6])
        return is_only_mention and bool(is_exclusive) and (is_whole_request or not _TOPIC_SUFFIX.match(suffix))
    if _TOPIC_SUFFIX.match(suffix):
        is_total = is_whole_request or number >= _MIN_QUALIFIED_TOTAL
        return is_total or (is_only_mention and number > 2 and not _COORDINATED_CLAUSE.search(_get_prefix(match)))
    return True


def _merge_bounds(mentions: list[Mention]) -> RequestedCount | None:
    """Return the bounds if all `mentions` agree, or if they give one minimum and one maximum."""
    counts = {mention.bounds for mention in mentions}
    if len(counts) == 1:
        return counts.pop()
    minima = [count.minimum for count in counts if count and count.minimum and count.maximum is None]
    maxima = [count.maximum for count in counts if count and count.maximum and count.minimum is None]
    is_range = len(counts) == 2 and minima and maxima and minima[0] <= maxima[0]
    return RequestedCount(minima[0], maxima[0]) if is_range else None
