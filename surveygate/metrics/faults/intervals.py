"""Parse an option, such as "1 to under 3 hours", as a numeric interval."""

import re
from functools import lru_cache
from math import inf
from typing import NamedTuple

TIME_OF_DAY_UNITS = frozenset({"o'clock"})

_MAX_CHARACTERS = 60
_NUMBER = r"\d+(?:[,.'’ ]\d{3}(?!\d)|,\d\d(?=,\d{3}))*(?:[.,]\d+)?"
_TOKEN = re.compile(r"以[下上]|未満|[^\W\d以未]+|[<>]=?|[-–—−~〜～%$€£¥₹≤≥+&]")
_DECIMALS = re.compile(r"[.,](\d\d?|\d{4,})$")
_WORDS_FROM_0_TO_15 = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_DIGITS_BY_WORD = {word: str(value) for value, word in enumerate(_WORDS_FROM_0_TO_15.split())}
_DIGITS_BY_WORD |= {"twenty": "20", "thirty": "30", "forty": "40", "fifty": "50", "once": "1", "twice": "2"}
_AMOUNT = re.compile(rf"({_NUMBER}|\b(?:{'|'.join(_DIGITS_BY_WORD)})\b)")
# An operator, or a plus sign with a right operand, which "5+ years" does not have.
_FORMULA = re.compile(r"[\^*×÷√_\\]|(?<![<>])=|\+\w| \+ \S|/\d")
_CALENDAR_YEARS = range(1900, 2100)
_ARTICLE_AS_ONE = re.compile(r"\b(than|under|over|to) an? (?=minute|hour|day|week|month|year|mile)")
_PARENTHESIZED_AMOUNT = re.compile(r"\(([^()]*\d[^()]*)\)")
_TIME_OF_DAY = re.compile(r"(\d\d?)(?:[:.h](\d\d))? ?(?:([ap])\.?m\b\.?)?")
# An ordinal or a decade is not an amount.
_NUMBER_SUFFIX = re.compile(r"\d(?:(?P<time> ?[ap]\.?m\b|[:h]\d\d| ?(?:h|uhr)\b)|(?:st|nd|rd|th|s)\b)")
_NON_AMOUNT_WORDS = frozenset(
    str.split(
        "jan january feb february mar march apr april may jun june jul july aug august sep sept september oct october "
        "nov november dec december question questions excluding"
    )
)
_RANGE_SEPARATORS = frozenset(str.split("- – — − ~ 〜 ～ to through or a à bis até до"))  # Dutch "tot" may be exclusive
_CONJUNCTIONS = frozenset({"and", "y", "e", "et", "und"})  # range separators only after one of `_BETWEEN_WORDS`
_BETWEEN_WORDS = frozenset({"between", "entre", "tra", "zwischen"})
_COMPARATORS = {
    tuple(f"{conjunction} {phrase}".split()): comparator
    for comparator, conjunctions, phrases in (
        ("at_most", "", "≤|<=|以下|up to|at most|no more than|within|hasta|bis zu|jusqu à|o menos|ou moins"),
        ("at_most", "or|and|&|oder", "less|fewer|under|below|younger|earlier|before|lower|weniger"),
        ("at_least", "", "+|≥|>=|以上|at least|plus|o más|ou mais|ou plus|et plus|und älter"),
        ("at_least", "or|and|&|oder", "more|over|above|older|later|after|up|higher|longer|greater|mehr|älter"),
        ("under", "", "<|未満|under|below|before|menos de|moins de|meno di|weniger als|unter"),
        ("under", "less|fewer|younger|shorter|lower|earlier", "than"),
        ("over", "", ">|over|above|after|más de|mais de|plus de|più di|mehr als|über"),
        ("over", "more|greater|older|longer|higher|later", "than"),
    )
    for conjunction in conjunctions.split("|")
    for phrase in phrases.split("|")
}
_COMPARATOR_STARTS = frozenset(phrase[0] for phrase in _COMPARATORS)
_STOP_WORDS = _BETWEEN_WORDS | frozenset(
    str.split("from old age aged of ago but yes about around approximately de da von van от - – — − ~ 〜 ～ &")
)
_MULTIPLIERS = {"k": 1e3, "thousand": 1e3, "lakh": 1e5, "million": 1e6, "billion": 1e9}
_UNITS = {
    name: (dimension, size)
    for dimension, names, size in (
        ("time", "second sec", 1 / 60),
        ("time", "minute min minuto minuten минут 分 分钟 분", 1),
        ("time", "hour hr hora heure stunde stunden час часа часов 時間 小时 小時 시간", 60),
        ("time", "day día jour tag tage 天", 1440),
        ("time", "week semana semaine woche wochen 週間 周", 10080),
        ("time", "month mes meses mois monat monate месяца месяцев ヶ月 か月 个月 個月 개월", 43800),
        ("time", "year yr año ano ans jahr jahre год года лет 年 歳 岁 歲 년 세", 525600),
        ("length", "metre meter", 1),
        ("length", "km kilometre kilometer", 1000),
        ("weight", "g gram", 1),
        ("weight", "kg kilogram", 1000),
        ("data", "mb", 1),
        ("data", "gb", 1000),
    )
    for name in names.split()
}
_DIMENSIONS = frozenset(dimension for dimension, _ in _UNITS.values())
_CURRENCIES = frozenset(str.split("$ € £ ¥ ₹ usd eur gbp chf inr rs us 円 元 원"))
KNOWN_UNITS = _DIMENSIONS | _CURRENCIES | frozenset(str.split("% times per day week month year 人 名 回 次 명 회"))
_LAST_LATIN_CHARACTER = "ɏ"
_RATE_WORDS = {"per": "per", "a": "per", "an": "per", "time": "times"}

type _Words = tuple[str, ...]


class _Affix(NamedTuple):
    """The text before or after the numbers of an option."""

    words: _Words
    comparators: _Words  # values of `_COMPARATORS`, whose phrases are not in `words`


class Bound(NamedTuple):
    value: float  # in the base unit of its dimension
    step: float = 0  # the distance to the next value, at the precision of the option's text
    scale: float = 1  # base units in the unit that the option uses
    is_exclusive: bool = False


class Interval(NamedTuple):
    low: Bound
    high: Bound
    units: frozenset[str]  # the dimension and other words that say what is counted

    @property
    def is_point(self) -> bool:
        return self.low.value == self.high.value

    @property
    def is_zero(self) -> bool:
        return self.low.value == self.high.value == 0


_NO_LOWER_BOUND, _NO_UPPER_BOUND = Bound(-inf), Bound(inf)
_ZERO = Interval(Bound(0, 1), Bound(0, 1), frozenset())


@lru_cache(maxsize=1 << 12)
def parse_interval(option: str) -> Interval | None:
    """Return None unless `option` is one amount or one range. A date, an example or a signed number is neither."""
    if len(option) > _MAX_CHARACTERS:
        return None
    text = " ".join(option.lower().split())
    if text in ("none", "never"):
        return _ZERO
    if "e.g" in text or "clusive" in text:  # "inclusive" and "exclusive" change the bounds
        return None
    text = _extract_amount_text(text)
    parts = _AMOUNT.split(text)  # numbers alternate with the text around them
    if len(parts) == 1:
        return None
    if suffix := _NUMBER_SUFFIX.search(text):
        return _parse_time_slot(text) if suffix["time"] else None
    if len(parts) > 5 or not (prefix := _parse_prefix(parts[0])) or _FORMULA.search(text):
        return None
    numbers = [_DIGITS_BY_WORD.get(number, number) for number in parts[1::2]]
    last_text = f"time {parts[-1]}" if parts[-2] in ("once", "twice") else parts[-1]
    if not (last := _parse_suffix(last_text)):
        return None
    if len(numbers) == 1:
        return _parse_one_number(numbers[0], prefix, last)
    return _parse_two_numbers(numbers, prefix, _tokenize_text(parts[2]), last)


def _extract_amount_text(text: str) -> str:
    """Return the part of `text` that has the amount, with digits in place of "noon" and of "a" in "over a week"."""
    if "(" in text:
        parenthesized = _PARENTHESIZED_AMOUNT.search(text)
        text = parenthesized[1] if parenthesized else text.partition("(")[0] if text.isascii() else text
    if " a" in text:
        text = _ARTICLE_AS_ONE.sub(r"\1 1 ", text)
    return text.replace("12 noon", "noon").replace("noon", "12pm").replace("midnight", "12am")


def _tokenize_text(text: str) -> _Words:
    return tuple(_TOKEN.findall(text))


@lru_cache(maxsize=1 << 11)  # the words around numbers repeat far more often than whole options do
def _parse_prefix(text: str) -> _Affix | None:
    """Return None if `text` has a sign or an unknown word, which may be a bound in another language or a variable."""
    tokens = _tokenize_text(text)
    affix = _Affix(*_extract_comparators(tokens))
    is_signed = tokens[-1:] in (("-",), ("−",), ("+",))
    return affix if _parse_units(affix.words)[1] <= KNOWN_UNITS and not is_signed else None


@lru_cache(maxsize=1 << 11)
def _parse_suffix(text: str) -> _Affix | None:
    """Return None for a date, or for an unknown word in a non-Latin script, where a bound often follows its number."""
    affix = _Affix(*_extract_comparators(tokens := _tokenize_text(text)))
    if tokens[-1:] in (("before",), ("after",)) and "or" not in tokens:  # "2 days before" is a point in time
        return None
    unknown_words = _parse_units(affix.words)[1] - KNOWN_UNITS
    if any(word[:1] > _LAST_LATIN_CHARACTER for word in unknown_words) or not _NON_AMOUNT_WORDS.isdisjoint(tokens):
        return None
    return affix


def _parse_one_number(number: str, prefix: _Affix, suffix: _Affix) -> Interval | None:
    comparators = prefix.comparators + suffix.comparators
    if len(comparators) > 1:  # "over a week, but within the month"
        return None
    scale, units = _parse_units(prefix.words + suffix.words)
    bound = _create_bound(number, scale, comparators in (("under",), ("over",)))
    low = _NO_LOWER_BOUND if comparators in (("under",), ("at_most",)) else bound
    high = _NO_UPPER_BOUND if comparators in (("over",), ("at_least",)) else bound
    return Interval(low, high, units)


def _parse_two_numbers(numbers: list[str], prefix: _Affix, separator: _Words, suffix: _Affix) -> Interval | None:
    words, comparators = _extract_comparators(separator)
    separators = _RANGE_SEPARATORS if _BETWEEN_WORDS.isdisjoint(prefix.words) else _RANGE_SEPARATORS | _CONJUNCTIONS
    if suffix.comparators or (separators.isdisjoint(words) and not comparators):
        return None
    high_scale, high_units = _parse_units(prefix.words + suffix.words)
    low_scale, low_units = _parse_units(
        tuple(word for word in words if word not in separators and word not in _CONJUNCTIONS)
    )
    if not low_units - high_units <= KNOWN_UNITS:  # an unknown word between the numbers may be a bound
        return None
    high = _create_bound(numbers[1], high_scale, comparators[-1:] == ("under",))
    if low_scale == 1 and low_units.isdisjoint(_DIMENSIONS):
        shared_scale, _ = _parse_units(suffix.words)  # it applies to both numbers in "1-2 hours", not in "500-2k"
        low_scale = shared_scale if round(_parse_number(numbers[0])[0] * shared_scale, 6) <= high.value else 1
    low = _create_bound(numbers[0], low_scale, "over" in prefix.comparators + comparators)
    is_academic_year = high.value == low.value + 1 and int(low.value) in _CALENDAR_YEARS  # "2023-2024"
    return Interval(low, high, high_units | low_units) if low.value < high.value and not is_academic_year else None


@lru_cache(maxsize=1 << 11)
def _extract_comparators(words: _Words) -> tuple[_Words, _Words]:
    """Return `words` without phrases such as "up to", and the value in `_COMPARATORS` of each phrase."""
    for start, word in enumerate(words):
        if word in _COMPARATOR_STARTS:
            for end in (start + 3, start + 2, start + 1):
                if comparator := _COMPARATORS.get(words[start:end]):
                    later_words, later_comparators = _extract_comparators(words[end:])
                    return words[:start] + later_words, (comparator, *later_comparators)
    return words, ()


@lru_cache(maxsize=1 << 11)
def _create_bound(number: str, scale: float, is_exclusive: bool) -> Bound:
    value, step = _parse_number(number)
    return Bound(round(value * scale, 6), step * scale, scale, is_exclusive)


@lru_cache(maxsize=1 << 11)
def _parse_number(number: str) -> tuple[float, float]:
    """Return the value of `number`, and the distance to the next value at its precision."""
    decimals = match[1] if (match := _DECIMALS.search(number)) else ""
    integer_part = "".join(filter(str.isdecimal, number.removesuffix(decimals)))
    # "6,000-10,000" is contiguous with "11,000-15,000".
    step = 1000 if not decimals and integer_part.endswith("000") else 10 ** -len(decimals)
    return float(f"{integer_part}.{decimals}"), step


@lru_cache(maxsize=1 << 11)
def _parse_units(words: _Words) -> tuple[float, frozenset[str]]:
    """Return the factor by which `words` scale a number, and the words for `Interval.units`."""
    scale, units, is_denominator = 1.0, [], False
    for token in words:
        word = token if token in _UNITS else token.removesuffix("s")
        if word in _MULTIPLIERS:
            scale *= _MULTIPLIERS[word]
        elif word in _UNITS and not is_denominator:  # in "hours a week", only "hours" scales the number
            dimension, size = _UNITS[word]
            scale *= size
            units.append(dimension)
            is_denominator = True
        elif word not in _STOP_WORDS:
            is_denominator = is_denominator or word in _RATE_WORDS
            units.append(_RATE_WORDS.get(word, word))
    return scale, frozenset(units)


def _parse_time_slot(text: str) -> Interval | None:
    """Return an interval in minutes since midnight. In "9-11am", the start takes the meridiem of the end."""
    times = _TIME_OF_DAY.findall(text)
    if len(times) != 2:
        return None
    start, end = (_convert_to_minutes(hour, minute, meridiem or times[1][2]) for hour, minute, meridiem in times)
    return Interval(Bound(start), Bound(end, is_exclusive=True), TIME_OF_DAY_UNITS) if start < end else None


def _convert_to_minutes(hour: str, minute: str, meridiem: str) -> int:
    hours = int(hour) % 12 + 12 * (meridiem == "p") if meridiem else int(hour)
    return 60 * hours + int(minute or 0)
