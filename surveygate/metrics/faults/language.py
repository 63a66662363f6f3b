"""Detect the language of a text, and the language that a user prompt requests. Uncertain cases return None."""

import re
from functools import lru_cache
from string import ascii_lowercase

lazy import py3langid  # slow and large, and not needed for English text

from surveygate.metrics.words import split_words

_NAMES_BY_CODE = {
    "en": "english inglés ingles anglais englisch inglês inglese engels английском angielsku",
    "es": "spanish español espanol castellano espagnol spanisch espanhol spagnolo spaans",
    "fr": "french français francais francés französisch francês francese frans",
    "de": "german deutsch alemán allemand alemão tedesco duits",
    "pt": "portuguese português portugués portugais portugiesisch portoghese",
    "it": "italian italiano italien italienisch",
    "nl": "dutch nederlands flemish néerlandais niederländisch",
    "zh": "chinese mandarin cantonese chino chinois chinesisch",
    "ja": "japanese japonés japonais japanisch",
    "ar": "arabic árabe arabe arabisch",
    "pl": "polish polski polsku polnisch",
    "ru": "russian русском russisch ruso russe",
    "tr": "turkish türkisch",
    "tl": "tagalog filipino",
    "fa": "persian farsi",
    **{"ko": "korean", "hi": "hindi", "sv": "swedish", "da": "danish", "no": "norwegian", "fi": "finnish"},
    **{"uk": "ukrainian", "el": "greek", "he": "hebrew", "vi": "vietnamese", "th": "thai", "id": "indonesian"},
    **{"cs": "czech", "ro": "romanian", "hu": "hungarian", "cy": "welsh", "sw": "swahili", "ur": "urdu"},
    **{"bn": "bengali", "ta": "tamil", "pa": "punjabi", "ca": "catalan", "ms": "malay", "bg": "bulgarian"},
    **{"hr": "croatian", "sr": "serbian", "sk": "slovak", "lt": "lithuanian", "ga": "irish", "af": "afrikaans"},
    "": "somali creole hmong maori zulu yoruba amharic pashto dari nepali gujarati telugu marathi khmer burmese "
    "latvian estonian slovenian albanian icelandic basque gaelic spanglish hinglish",  # not identified reliably
}
_CODES_BY_NAME = {name: code for code, names in _NAMES_BY_CODE.items() for name in names.split()}
_NAME = "|".join(_CODES_BY_NAME)
_VARIETY = (
    r"(?:(?:plain|simple|easy|clear|formal|informal|casual|basic|brazilian|european|mexican|latin american"
    r"|canadian|swiss|british|american|uk|us|simplified|traditional|mandarin|modern standard|het|langue),? ){0,2}"
)
_REQUEST_END = (
    r"(?= ?(?:[^\w\s-]|- |$|\n)| (?:please|pls|for|as|since|because|so|with|about|on|only|and|but|to|that|using|asking"
    r"|covering|not|thanks|language|too|this|para|por|sobre|con|pour|sur|avec|für|über|bitte|zu[mr]?|per|voor|over|y|et"
    r"|und|sein|erstellen|schreiben|verfassen|porque|car|s'il)\b)"
)
# The patterns that contain `_NAME` are slow to compile and seldom used, so `re` compiles them on first use.
_LANGUAGE_REQUEST = (
    rf"\b(?:(?:in|into|en|auf|em|на|po|translated?(?: \w+){{0,2}} to|language ?[:=]|language (?:is|should be)"
    rf"|use|needs?) "
    rf"{_VARIETY}(?P<name>{_NAME})\b(?P<end>{_REQUEST_END})?"
    rf"|(?P<attribute>{_NAME})(?:[ -]language (?:\w+ )?(?:survey|questionnaire|form|poll)| version| only| please)\b)"
)
# "Fluent in French", or "whether they want the newsletter in French", is a topic, not a request.
_TOPIC_PREFIX = re.compile(
    r"\b(?:(?:fluen|proficien|confiden|interest|degree|major|lesson|class|course|skill|progress|level|taught|teach"
    r"|speak|read|grade|result|clase|curso|cours|comfortable|conversation|book|film|sign|menu|service|support)\w*"
    r"|(?:whether|if they|how \w+|prefer\w*|who|whose|not|don't|never)\b[^.,;:!?\n]*) $"
)
_MULTILINGUAL = re.compile(
    r"bilingu|biling[üu]e|multilingu|zweisprachig|(?:both|two|three|several|multiple) languages|translations?\b"
    r"|(?:their|native|local|own|home) language\b|[英中日韩韓法德][语語文]|영어"
)
_LANGUAGE_PAIR = rf"\b(?:{_NAME})(?:,? (?:and|or|y|et|und|e|&)(?: also)? |, | ?[/+] ?)(?:in |en |auf )?(?:{_NAME})\b"
_AUDIENCE_LANGUAGE = rf"\b(?:(?:{_NAME})[ -]speak|(?:speaks?|reads?|understands?) (?:only )?(?:{_NAME})\b)"
_USE_THAT_LANGUAGE = re.compile(r"\b(?:use|in) (?:that(?: language)?|their (?:own )?language) ?(?:[.,;!]|$)")
_MULTILINGUAL_SUBSTRINGS = ("lingu", "lingü", "language", "translat", "sprachig", "语", "語", "文", "영어")

# Neither set has a word that is common in the other's languages, such as "a", "in", "was" or "die".
ENGLISH_STOP_WORDS = frozenset(
    str.split(
        "the and you your our how what which who when where why would could should with that this these they their "
        "them from about have has does did are were been it its to of for if or not any each after before more most "
        "much many please want need ask asking whether make write create give keep like likely often rate satisfied "
        "overall other survey customer customers employee employees staff people new quick short my be at by out "
        "there can we is"
    )
)
_NON_ENGLISH_STOP_WORDS = frozenset(
    str.split(
        "el los las una para por que con del sobre encuesta preguntas de la en les des une pour sur vous nous votre "
        "est et du le der das und ist sie für eine ein mit wie zu zur den wir ich umfrage fragen het een voor van je "
        "uw wij ik di che il della sondaggio uma um não os em da pesquisa och att av og til på yang dan untuk anda "
        "dengan bir ve nie się na jak ng ang mga ya kwa"
    )
)
# py3langid confuses the languages of each group, so they are treated as one.
_LANGUAGE_GROUPS = ("es gl an ext", "no nb nn da", "id ms jv", "hr bs sr", "zh yue wuu", "nl af", "ar arz ary", "cs sk")
_GROUPS_BY_CODE = {code: group.split()[0] for group in _LANGUAGE_GROUPS for code in group.split()}
_MIN_ENGLISH_FRACTION = 0.12
_MIN_BYTES = 30
_MAX_CHARACTERS = 600
_MIN_LOG_LIKELIHOOD_MARGIN = 8.0  # over the most likely language of another group
_NON_LETTERS_TO_SPACES = bytes(code if chr(code) in ascii_lowercase or code > 127 else 32 for code in range(256))


@lru_cache(maxsize=8192)  # slices and fault detection parse the same prompts
def detect_expected_language(prompt: str) -> str | None:
    """Return the code of the language that `prompt` requests, or else is written in. None if it requests several."""
    text = prompt.lower().replace("’", "'")
    named_codes = {_CODES_BY_NAME[word] for word in extract_word_set(text) & _CODES_BY_NAME.keys()}
    if named_codes and _USE_THAT_LANGUAGE.search(text) and re.search(_AUDIENCE_LANGUAGE, text):
        return (named_codes.pop() or None) if len(named_codes) == 1 else None
    if (named_codes or any(part in text for part in _MULTILINGUAL_SUBSTRINGS)) and _MULTILINGUAL.search(text):
        return None
    if not named_codes:
        return detect_language(prompt)
    matches = list(re.finditer(_LANGUAGE_REQUEST, text))
    requests = [
        match for match in matches if not _TOPIC_PREFIX.search(text[max(0, match.start() - 80) : match.start()])
    ]
    requested_codes = {
        _CODES_BY_NAME[match["name"] or match["attribute"]]
        for match in requests
        if match["attribute"] or match["end"] is not None
    }
    if len(requested_codes) > 1 or (matches and re.search(_LANGUAGE_PAIR, text)):
        return None
    if requested_codes:
        return requested_codes.pop() or None
    # Before another word, the name may be a request ("in French introducing us") or an adjective ("in French schools").
    return None if requests or re.search(_AUDIENCE_LANGUAGE, text) else detect_language(prompt)


def detect_language(text: str) -> str | None:
    """Return the ISO 639 code of `text`, or None if it is too short, mixed or uncertain."""
    text = text[:_MAX_CHARACTERS]
    words = extract_word_set(text)
    english_count, foreign_count = len(words & ENGLISH_STOP_WORDS), len(words & _NON_ENGLISH_STOP_WORDS)
    non_ascii_count = 0 if text.isascii() else sum(not word.isascii() for word in words)
    min_english_count = _MIN_ENGLISH_FRACTION * len(words)
    if english_count and not (foreign_count or non_ascii_count) and english_count >= min_english_count / 2:
        return "en"
    if english_count >= min_english_count and english_count > foreign_count + non_ascii_count / 2:
        return "en" if english_count > 2 * foreign_count + non_ascii_count / 2 else None
    is_likely_foreign = (
        foreign_count + non_ascii_count > max(1, english_count)
        or (len(words) >= 12 and not english_count)
        or 2 * non_ascii_count > len(words)
    )
    if not is_likely_foreign or english_count > 4 or len(text.encode(errors="replace")) < _MIN_BYTES:
        return None
    code = _classify_language(text)
    # Without function words, a list of English labels or names is often classified as Latin or Nigerian Pidgin.
    return code if foreign_count or non_ascii_count or code in _NAMES_BY_CODE else None


def get_language_name(code: str) -> str:
    return _NAMES_BY_CODE[code].split()[0].title() if code in _NAMES_BY_CODE else f"the language {code!r}"


def is_same_language(first_code: str, second_code: str) -> bool:
    return _GROUPS_BY_CODE.get(first_code, first_code) == _GROUPS_BY_CODE.get(second_code, second_code)


def extract_word_set(text: str) -> set[str]:
    """Return the distinct lower-case words of `text`. ASCII words bypass the slower `split_words`."""
    encoded_text = text.lower().replace("’", " ").encode(errors="replace")
    words = set(encoded_text.translate(_NON_LETTERS_TO_SPACES).decode().split())
    if text.isascii():
        return words
    non_ascii_words = [word for word in words if not word.isascii()]
    return words.difference(non_ascii_words).union(split_words(" ".join(non_ascii_words)))


@lru_cache(maxsize=1024)
def _classify_language(text: str) -> str | None:
    (best_code, best_score), *ranking = py3langid.rank(text.encode(errors="replace").decode())
    second_score = next(score for code, score in ranking if not is_same_language(code, best_code))
    return str(best_code) if best_score - second_score >= _MIN_LOG_LIKELIHOOD_MARGIN else None
