"""Parse the words that make a number a minimum, a maximum or an estimate. Every pattern matches lower-case text."""

import re
from typing import NamedTuple

_NEGATION = r"(?:no|not|never|nothing|[a-z]+n't|(?:do|does|should|ca|wo)nt|cannot|without|avoid)(?: [a-z]+){0,4}?"
_AT = r"at (?:the |an? )?(?:very |absolute |bare )?"
# The leftmost match wins, so "no more than" is a maximum although it ends with "more than".
_QUALIFIER_PREFIX = re.compile(
    rf"(?<![a-zà-ÿ])(?:(?P<maximum>{_NEGATION} (?:more th[ae]n|longer than|over|above|beyond|past|exceed(?:ing)?)"
    r"|at ?(?:the )?most|up ?to|within|<=|≤|(?:a |un )?m[aá]x(?:imum|im[oa]|imaa?l)?\.?(?: of| de| van| is)?"
    r"|(?:limit|cap|restrict|keep|stick)(?:ped|ed)?(?: [a-z]+){0,2} (?:to|at|of|is)|limit|allows(?: only)?"
    r"|cap(?=:)|ceiling of|(?:room|space) for"
    r"|(?:no|não|pas|non) (?:m[aá]s|mais|plus|più) d[ei]|hasta|até|au plus|jusqu'à|höchstens|bis zu|högst|fino a"
    r"|nicht mehr als|massimo(?: di)?|hoogstens|niet meer dan|не бол\w+|максимум|maksymalnie|maksimal"
    r"|en fazla|nie więcej niż|не більше|højst|enintään|nejvýše|legfeljebb|cel mult|tối đa|最多|不超过|最大|최대)"
    rf"|(?P<minimum>{_NEGATION} (?:(?:fewer|less|shorter) th[ae]n|under|below)|at ?least|upwards of|>=|≥"
    r"|(?:al|por lo|pelo) menos"
    r"|(?:a |un )?(?<!\d )m[ií]n(?:imum|imo|imaal)?\.?(?: of| de| di)?|au moins|mindestens|wenigstens|almeno|minstens"
    r"|ten minste|не мен\w+|минимум|(?:no|pas) (?:menos|moins) de|co najmniej|en az|minst|minimal|至少|최소"
    r"|przynajmniej|щонайменше|mindst|vähintään|alespoň|legalább|cel puțin|ít nhất|setidaknya)"
    r"|(?P<less>under|below|(?:fewer|less|shorter) th[ae]n|<|menos de|moins de|weniger als|unter|meno di|minder dan)"
    r"|(?P<more>over|more th[ae]n|>|m[aá]s de|mais de|plus de|mehr als|più di|meer dan)"
    r"|(?P<estimate>about|abt|around|roughly|approx\w*\.?|maybe|perhaps|like(?<!d like)|say|some|circa|ca\.?|~|\+/?-"
    r"|near(?:ly)?|almost|close to|more or less|[io]n the (?:region|ballpark|order) of"
    r"|unas|aproximadamente|alrededor de|cerca de|umas|environ|etwa"
    r"|ungefähr|rund|ongeveer|zo'n|ungefär|cirka|omkring|około|asi|noin|körülbelül|aproximativ|yaklaşık|sekitar"
    r"|khoảng|около|примерно|близько|приблизно|حوالي|लगभग|大概|[约約]|약))[\s:]*$"
)
_QUALIFIER_SUFFIX = re.compile(
    r"[\s,(]*(?:(?:in )?total|long|overall)?[\s,]*(?:"
    rf"(?P<maximum>(?:(?:{_AT})?max(?:imum|imal)?|{_AT}most|(?:como |no )?m[aá]ximo|au (?:plus|maximum)"
    r"|al massimo)(?!\.? (?:of )?\d)|tops|limit(?![ :]+\w)|is (?:plenty|enough)|or (?:fewer|less|under)|or below"
    r"|(?:is|as) (?:the|an?|my|our) (?:\w+ )?(?:limit|max\w*|cap|ceiling|most)"
    r"|o menos|ou moins|oder weniger|以内|以下|이하|이내)"
    rf"|(?P<minimum>(?:(?:{_AT})?min(?:imum)?|{_AT}least|como mínimo)(?!\.? (?:of )?(?:\d|an? |half|some))"
    r"|or more|以上|이상|(?:is|as) (?:the|an?|my|our) (?:\w+ )?min(?:imum)?|o más|ou (?:plus|mais)|oder mehr)"
    r"|(?P<estimate>or so|would be (?:ideal|nice|lovely|good)|or thereabouts|give or take|more or less"
    r"|(?:is|as) (?:just |only )?a (?:rough )?guide\w*|-?ish|roughly"
    r"|ap+rox\w*|más o menos|environ|左右|程度|[くぐ]らい|정도))(?![a-z])"
)
# The other bound of "at least 5 and at most 8 questions", and of "at least 5 questions but no more than 8".
_CONJUNCTION = r",? (?:(?:and|but|y|et|und|aber|e|en|/) )?"
_PRECEDING_BOUND = re.compile(rf"(?s)(?P<prefix>.*\D)(?P<number>\d+){_CONJUNCTION}")
_FOLLOWING_BOUND = re.compile(rf"{_CONJUNCTION}(?P<prefix>\D{{3,20}})(?P<number>\d+)(?:[.,;)]|$| (?:on|about|for) )")


class RequestedCount(NamedTuple):
    """Inclusive bounds on the number of questions. None means unbounded."""

    minimum: int | None
    maximum: int | None

    def is_satisfied_by(self, count: int) -> bool:
        return (self.minimum or 0) <= count and (self.maximum is None or count <= self.maximum)

    def __str__(self) -> str:
        minimum, maximum = self
        if minimum is None or maximum is None:
            amount = f"at most {maximum}" if minimum is None else f"at least {minimum}"
        else:
            amount = f"exactly {maximum}" if minimum == maximum else f"{minimum} to {maximum}"
        return f"{amount} question{'' if (maximum or minimum) == 1 else 's'}"


def split_qualifier(prefix: str) -> tuple[str, str | None]:
    """Return `prefix` without a final qualifier such as "at most", and the qualifier's group name."""
    match = _QUALIFIER_PREFIX.search(prefix)
    return (prefix[: match.start()], match.lastgroup) if match else (prefix, None)


def _parse_other_bound(match: re.Match[str] | None, expected_qualifier: str) -> int | None:
    return int(match["number"]) if match and split_qualifier(match["prefix"])[1] == expected_qualifier else None


def parse_bounds(
    low: int | None, number: int, prefix: str, qualifier: str | None, suffix: str
) -> RequestedCount | None:
    """Return the bounds of `number`, or of `low` to `number`. `prefix` and `qualifier` are from `split_qualifier`."""
    suffix_match = _QUALIFIER_SUFFIX.match(suffix)
    qualifiers = {qualifier, suffix_match and suffix_match.lastgroup}
    if "estimate" in qualifiers or (low and low >= number):
        return None
    if "minimum" in qualifiers:
        return RequestedCount(low or number, _parse_other_bound(_FOLLOWING_BOUND.match(suffix), "maximum"))
    if "maximum" in qualifiers:
        return RequestedCount(_parse_other_bound(_PRECEDING_BOUND.fullmatch(prefix), "minimum"), number)
    if qualifier == "less":
        return RequestedCount(None, number - 1)
    return RequestedCount((low or number) + 1, None) if qualifier == "more" else RequestedCount(low or number, number)
