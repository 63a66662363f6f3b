"""Replace number words with digits, in lower-case text."""

import re

_WORDS_FROM_2_TO_20 = {
    "en": "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty",
    "es": "dos tres cuatro cinco seis siete ocho nueve diez once doce trece catorce quince dieciséis diecisiete "
    "dieciocho diecinueve veinte",
    "fr": "deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze quinze seize dix-sept dix-huit "
    "dix-neuf vingt",
    "de": "zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn sechzehn siebzehn "
    "achtzehn neunzehn zwanzig",
    "pt": "duas três quatro cinco seis sete oito nove dez onze doze treze catorze quinze dezesseis dezessete dezoito "
    "dezenove vinte",
    "it": "due tre quattro cinque sei sette otto nove dieci undici dodici tredici quattordici quindici sedici "
    "diciassette diciotto diciannove venti",
    "nl": "twee drie vier vijf zes zeven acht negen tien elf twaalf dertien veertien vijftien zestien zeventien "
    "achttien negentien twintig",
    "sv": "två tre fyra fem sex sju åtta nio tio elva tolv tretton fjorton femton sexton sjutton arton nitton tjugo",
}
_NUMBER_WORDS = {word: value for words in _WORDS_FROM_2_TO_20.values() for value, word in enumerate(words.split(), 2)}
_UNITS = {"one": 1} | {word: _NUMBER_WORDS[word] for word in _WORDS_FROM_2_TO_20["en"].split()[:8]}
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60}
_NUMBER_WORDS |= _UNITS | _TENS | {"a single": 1}
_NUMBER_WORDS |= {"a dozen": 12, "one dozen": 12, "half a dozen": 6, "a half dozen": 6, "two dozen": 24}
_NUMBER_WORDS |= {"treinta": 30, "trente": 30, "dreißig": 30, "trinta": 30, "trenta": 30, "dertig": 30}
_NUMBER_WORDS |= {"пять": 5, "пяти": 5, "десять": 10, "десяти": 10, "a hundred": 100, "one hundred": 100}
_NUMBER_WORDS |= {
    f"{ten}{separator}{unit}": _TENS[ten] + _UNITS[unit] for ten in _TENS for unit in _UNITS for separator in " -"
}
_ENGLISH_HOMOGRAPHS = frozenset(("once", "due", "seize", "sept", "elf", "dos", "otto", "sex"))
_FOREIGN_NOUN_START = re.compile(r" (?:pre|per|dom|fr[aå]|vra|questions)")
_WORD = re.compile(
    rf"(?:(?:{'|'.join(_TENS)}|dix)[ -](?:{'|'.join(_UNITS)}|sept|huit|neuf)\b"
    r"|(?:half a|a half|a|one|two) (?:dozen|hundred|single)\b|[^\W\d]{3,})"  # no number word is shorter
)
_CHINESE_DIGITS = "一二三四五六七八九"
_CHINESE_NUMBER = re.compile(
    rf"(?:([{_CHINESE_DIGITS}])?(十))?([{_CHINESE_DIGITS}])?(?<=[十{_CHINESE_DIGITS}])(?=[个個道题題問])"
)


def replace_number_words(text: str) -> str:
    if not text.isascii():
        text = _CHINESE_NUMBER.sub(_convert_chinese_number, text)
    return _WORD.sub(_convert_word, text)


def _convert_word(match: re.Match[str]) -> str:
    word = match[0]
    if word not in _NUMBER_WORDS or match.string.startswith((" choice", "-choice"), match.end()):
        return word
    if word in _ENGLISH_HOMOGRAPHS and not _FOREIGN_NOUN_START.match(match.string, match.end()):
        return word
    return str(_NUMBER_WORDS[word])


def _convert_chinese_number(match: re.Match[str]) -> str:
    tens, units = (_CHINESE_DIGITS.index(digit) + 1 if digit else 0 for digit in match.group(1, 3))
    return str((10 * (tens or 1) if match[2] else 0) + units) if match[0] else ""
