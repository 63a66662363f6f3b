"""Remove the prefixes that enumerate options, such as "A) ", so that rules read the options themselves."""

import re

from surveygate.surveys.survey import Survey

# "1 - " and "1 = " are scale points, not enumerators.
_ENUMERATOR = re.compile(r"[(\[]?([A-Za-z]|[ivxIVX]{2,4}|\d\d?(?=[.)\]]))(?:[)\]] ?|[.:] | [-–] |．|）|、)\s*(?=\S)")
_ROMAN_NUMERALS = dict(enumerate(str.split("i ii iii iv v vi vii viii ix x")))


def strip_enumerators(survey: Survey) -> Survey:
    if not any(_ENUMERATOR.match(question.options[0]) for question in survey.questions if question.options):
        return survey
    questions = (question._replace(options=_strip_options(question.options)) for question in survey.questions)
    return survey._replace(questions=tuple(questions))


def _strip_options(options: tuple[str, ...]) -> tuple[str, ...]:
    """Return `options` without their prefixes if those count up from A, 1 or i. Trailing options may have none."""
    labels: list[str] = []
    for index, option in enumerate(options):
        match = _ENUMERATOR.match(option)
        if not match or match[1].lower() not in (chr(ord("a") + index), str(index + 1), _ROMAN_NUMERALS.get(index)):
            break
        labels.append(option[match.end() :])
    if len(labels) < 2 or (options[0].startswith("1.") and labels[0] == labels[1]):  # ordinals: "1. Mai", "2. Mai"
        return options
    return (*labels, *options[len(labels) :])
