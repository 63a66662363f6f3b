"""Detect a bipolar scale that lacks one pole, or has more options on one side."""

import re
from collections import Counter
from functools import lru_cache

# Each entry is "positive words:negative words".
_ANTONYMS = (
    "satisfied:dissatisfied,unsatisfied agree:disagree likely:unlikely easy:difficult,hard happy,pleased,delighted:"
    "unhappy,displeased,disappointed comfortable:uncomfortable clear:unclear,confusing positive:negative "
    "positively:negatively support,favor,favour:oppose approve:disapprove better:worse,worsened "
    "improved:declined increased:decreased effective:ineffective helpful:unhelpful important:unimportant "
    "useful:useless safe:unsafe friendly:unfriendly,rude convenient:inconvenient reliable:unreliable clean:dirty "
    "favorable,favourable:unfavorable,unfavourable relevant:irrelevant confident:unconfident fast,quick:slow "
    "professional:unprofessional enjoyable:unenjoyable,boring like,love,liked,loved:dislike,hate,disliked,hated "
    "valuable:worthless exceeded,exceeds,above:below,short optimistic:pessimistic responsive:unresponsive"
)
_HIGH_QUALITY_WORDS = (
    "good|great|excellent|outstanding|exceptional|amazing|fantastic|superb|perfect|wonderful|awesome|brilliant"
)
_POLARITIES = {
    word: polarity
    for pair in _ANTONYMS.split()
    for polarity, words in zip(("positive", "negative"), pair.split(":"), strict=True)
    for word in words.split(",")
}
_POLARITIES |= dict.fromkeys(_HIGH_QUALITY_WORDS.split("|"), "high_quality")
_POLARITIES |= dict.fromkeys(("poor", "bad", "terrible", "awful", "horrible", "unacceptable"), "low_quality")
_POLARITIES |= dict.fromkeys(
    ("fair", "average", "ok", "okay", "satisfactory", "acceptable", "adequate"), "medium_quality"
)
_POLARITIES |= dict.fromkeys(
    ("neutral", "same", "undecided", "met", "meets", "unchanged", "change", "mixed"), "neutral"
)
_POLARITIES |= {"above average": "high_quality", "below average": "low_quality"}
_MODIFIER_WORDS = (
    "very|extremely|somewhat|slightly|moderately|fairly|quite|mostly|completely|totally|strongly|highly|rather|much|a"
    "|little|bit|lot|really|absolutely|entirely|fully|mildly|tend|to|about|the|it|i|expectations|far|significantly"
    "|greatly|no|stayed|generally|pretty|super|incredibly|partly|partially|reasonably|use|understand|fell|my|them|s"
    "|effect|impact|difference|than|expected|at|all"
)
_MODIFIERS = frozenset(_MODIFIER_WORDS.split("|"))
_NON_RESPONSE = re.compile(
    r"other\b|n/?a\b|not (?:applicable|sure)|unsure|(?:i )?(?:don.t|do not) know|prefer not|no opin"
)
_NOT_APPLICABLE = re.compile(r"(?:i )?(?:did|have|do)(?: not|n.t) (?:use|attend|tr|visit|contact)|does not apply")
_NEUTRAL_PHRASE = re.compile(r"no (?:effect|impact|difference)|(?:just |about |just about )right|as expected")
_TOO_MUCH = re.compile(r"(?<!not )too (?:fast|long|much|many|high|hard|difficult|big|large|expensive|hot|loud|often)")
_TOO_LITTLE = re.compile(r"(?<!not )too (?:slow|short|little|few|low|easy|small|cheap|cold|quiet|rarely)")
_WORD = re.compile(r"[^\W\d]+")
_POLAR_WORDS = frozenset({*_POLARITIES, "too"})


def is_unbalanced_scale(options: tuple[str, ...], words: list[str]) -> bool:
    """`words` are the normalized words of all `options`."""
    if _POLAR_WORDS.isdisjoint(words):
        return False
    # An unclassified option, such as "Not at all", may be the other pole.
    if not 3 <= len(options) <= 12 or not all(map(_classify_polarity, options)):
        return False
    counts = Counter(map(_classify_polarity, options))
    positive_count = counts["positive"] + counts["high_quality"]
    negative_count = counts["negative"] + counts["low_quality"]
    neutral_count = counts["neutral"] + counts["medium_quality"]
    if positive_count + negative_count + neutral_count < 3 or max(positive_count, negative_count) < 2:
        return False
    if not (positive_count and negative_count):
        has_repeated_term = len(set(map(_strip_modifiers, options))) < len(options)
        return has_repeated_term or bool(counts["high_quality"] or neutral_count)
    if counts["high_quality"] or counts["low_quality"]:  # "Excellent, Very good, Good, Fair, Poor" is a standard scale
        return abs(positive_count - negative_count) > (2 if counts["medium_quality"] else 1)
    return positive_count != negative_count


def has_scale_labels(options: tuple[str, ...]) -> bool:
    """Return whether at least two of `options` are scale points or non-responses."""
    return sum(_classify_polarity(option) is not None for option in options) >= 2


@lru_cache(maxsize=1 << 11)
def _classify_polarity(option: str) -> str | None:
    """Return a value of `_POLARITIES`, "off_scale" for a non-response, or None if `option` is not recognized."""
    text = option[:80].lower()
    if _NON_RESPONSE.match(text) or _NOT_APPLICABLE.match(text):
        return "off_scale"
    if "neither" in text or _NEUTRAL_PHRASE.fullmatch(text):
        return "neutral"
    if "too " in text:
        is_too_much, is_too_little = bool(_TOO_MUCH.search(text)), bool(_TOO_LITTLE.search(text))
        return None if is_too_much == is_too_little else "positive" if is_too_much else "negative"
    return _POLARITIES.get(_strip_modifiers(text))


def _strip_modifiers(option: str) -> str:
    return " ".join(word for word in _WORD.findall(option[:80].lower()) if word not in _MODIFIERS)
