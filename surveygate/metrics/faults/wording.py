"""Detect leading phrases."""

from collections.abc import Sequence

from surveygate.metrics.faults.search import TextPattern

_PRAISE = (
    r"(?:amazing|award-winning|fantastic|wonderful|excellent|world-class|incredible|delicious|superb"
    r"|brilliant|exceptional|awesome|beloved|stunning|industry-leading|best-in-class|top-rated|unbeatable|renowned"
    r"|acclaimed|much-loved|hard-?working|fabulous|terrific|much-improved|exciting|beautiful|generous|friendly)"
)
_LEADING_OPENINGS = (
    r"as an? (?:[^,]{0,40}who (?:cares|loves|values)|(?:loyal|responsible|caring|good|true)\b)",
    r"(?:given|considering) (?:how (?:well|hard|popular|successful)|the (?:\w+ )?(?:harm|damage|dangers?|success))\b",
    r"how (?:amazing|fantastic|wonderful|awesome|great|terrible|awful) (?:was|is|were)",
    r"how much (?:do|did) you (?:love|hate)\b",
)
_NEGATIVE_QUESTION = (
    r"(?:^|[,.:;—–] ?)(?:do|would|is|are|does|was|were|should|did|has|have|could|wo)n['’]t "
    r"(?:you|it|we|they|the|our|this|that|there|your|he|she)\b"
)
_CERTAINTY_ADVERB = r"^(?:surely\b|(?:obviously|clearly|of course),)|\bsurely (?:you|we|it)\b"
_TAG_QUESTION = r", (?:right|correct)\?[^?.]{0,30}$"  # earlier in a text, it is part of a passage or a quotation
_APPEAL_TO_MAJORITY = (
    r"(?:^|(?:[.,]|given that|since|as|like) )(?:most|many|the majority|nearly all|almost all|\d\d% ?|\d out of \d+)"
    r"(?: of)?(?: our)? (?:[a-z-]+ ){1,2}(?:agree|love|prefer|say|recommend|rate|think|believe|find|consider)\b"
)
_LOADED_PHRASES = (
    r"(?:do|would)(?:n['’]t you| you not) (?:also )?(?:agree|think|say|feel|believe|love)",
    r"(?:everyone|everybody|we all) (?:else )?(?:knows?|agrees?|loves?|says)(?:,| (?:that|the|our|it|this)\b)",
    r"(?:experts|scientists|doctors|studies|research) (?:agree|shows?|proves?|recommend|say)\b.*[,.] ",
    r"(?:keep|stop|continue) (?:wasting|pouring)\b",
    r"(?:wast(?:e|ing)|squander(?:ing)?) (?:more )?taxpayer\b",
    r"(?:we|our [\w ]{1,20})(?: have| has|['’]ve)? work(?:ed|s)? (?:so |very |really )?(?:hard|tirelessly)\b",
    r"(?:just|only) a tiny\b",
    r"any (?:reasonable|sensible|responsible|decent) (?:person|people|adult|citizen|parent|customer|voter)",
    # In upper case, the adjective is part of a proper name.
    rf"our (?:new,? )?(?-i:{_PRAISE})\b",
    r"the (?-i:(?:ridiculous|outrageous|wasteful|disastrous|reckless|dreadful|terrible|awful|absurd) \w)",
)
_LEADING_PHRASE = TextPattern(
    rf"(?i)^(?:{'|'.join(_LEADING_OPENINGS)})|\b(?:{'|'.join(_LOADED_PHRASES)})"
    rf"|{_NEGATIVE_QUESTION}|{_CERTAINTY_ADVERB}|{_TAG_QUESTION}|{_APPEAL_TO_MAJORITY}"
)


def find_leading_questions(texts: Sequence[str]) -> set[int]:
    """Return the indices of the leading `texts`."""
    return {index for index, _ in _LEADING_PHRASE.find_matches(texts)}
