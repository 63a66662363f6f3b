"""Tell a naming convention for type names, such as UPPER_CASE, from a misspelling."""

from collections import Counter
from collections.abc import Iterable, Set
from functools import lru_cache
from itertools import product
from re import findall

from surveygate.surveys.survey import KINDS, Survey, normalize_type_name

_SEPARATORS = ("_", "-", " ", "")
_CASES = (str.lower, str.upper, str.title, str.capitalize, lambda name: name[:1].lower() + name.title()[1:])
_KIND_BY_NORMALIZED_NAME = {normalize_type_name(kind): kind for kind in KINDS}


def has_naming_convention(type_names: Set[str]) -> bool:
    """Return whether one case and one word separator produce all of `type_names`."""
    if len(set(map(normalize_type_name, type_names))) < len(type_names):
        return False
    return bool(frozenset.intersection(*map(_list_conventions, type_names)))


def find_usual_spellings(surveys: Iterable[Survey]) -> dict[str, str]:
    """Return the commonest spelling of each type name in `surveys`, by its normalized form."""
    counts = Counter(question.type for survey in surveys for question in survey.questions)
    return {normalize_type_name(name): name for name, _ in reversed(counts.most_common())}


@lru_cache(maxsize=1024)
def _list_conventions(type_name: str) -> frozenset[tuple[int, str]]:
    """Return each case, as an index, and separator that produces `type_name`. An acronym fits any capitalized case."""
    source_name = _KIND_BY_NORMALIZED_NAME.get(normalize_type_name(type_name), type_name)
    words = " ".join(findall(r"[A-Z]+(?![a-z])|[A-Z]?[^A-Z\s_-]+", source_name))
    return frozenset(
        (index, separator)
        for (index, convert_case), separator in product(enumerate(_CASES), _SEPARATORS)
        if convert_case(words).replace(" ", separator) == type_name or (type_name == "NPS" and index > 0)
    )
