"""The definition of every fault type. The config imports this module, so it must not load numpy."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from surveygate.metrics.metric import ColumnFunction, Metric, RateIncreaseRule, compute_shared
lazy from surveygate.metrics.faults.fault_counts import FaultCounts

type DetectionMethod = Literal["rule", "rule and judge", "judge"]
type EnglishRequirement = Literal["", "partly", "yes"]


@dataclass(frozen=True, kw_only=True)
class FaultType(Metric):
    """A metric that counts a survey's instances of one fault. Reports show the proportion of surveys that have any."""

    label: str  # completes "Surveys with ..."
    definition: str
    found_by: DetectionMethod = "rule"
    needs_english: EnglishRequirement = ""


def _use_fault_counts(name: str, requires_judge: bool) -> ColumnFunction:
    return lambda samples: compute_shared(FaultCounts, samples).build_column(name, requires_judge)


def _define_fault(
    name: str,
    label: str,
    definition: str,
    found_by: DetectionMethod = "rule",
    needs_english: EnglishRequirement = "",
    is_per_question: bool = True,
) -> FaultType:
    return FaultType(
        name,
        _use_fault_counts(name, requires_judge=found_by == "judge"),
        RateIncreaseRule(is_per_question=is_per_question),
        label=label,
        definition=definition,
        found_by=found_by,
        needs_english=needs_english,
    )


_define_survey_fault = partial(_define_fault, is_per_question=False)

RULE_FAULTS = (
    _define_fault(
        "too_few_options",
        "a choice that has under two options",
        "A choice question has under two options",
        needs_english="partly",
    ),
    _define_fault("duplicate_options", "a repeated option", "A question has one option twice"),
    _define_fault("overlapping_ranges", "overlapping ranges", "Numeric options overlap", needs_english="partly"),
    _define_fault("gapped_ranges", "a gap between ranges", "Numeric options skip values", needs_english="partly"),
    _define_fault(
        "unbalanced_scale", "a one-sided scale", "A two-sided scale lacks one end, or leans", needs_english="yes"
    ),
    _define_fault(
        "wrong_type",
        "a question of the wrong type",
        '"Select all" on a pick-one, yes/no under a "how" stem, or an NPS that is not 0 to 10',
        needs_english="partly",
    ),
    _define_fault(
        "placeholder", "a placeholder left in", '"[Company name]" or "Option 1" is left in', needs_english="partly"
    ),
    _define_fault("duplicate_question", "a repeated question", "A question comes twice", needs_english="partly"),
    _define_fault(
        "leading", "a leading question", "The wording pushes an answer", found_by="rule and judge", needs_english="yes"
    ),
    _define_fault(
        "type_spelling",
        "a misspelt type",
        "A type's case, spaces or hyphens differ from the survey's other types, or from the old side",
    ),
    _define_survey_fault("no_title", "no title", "The survey has no title"),
    _define_survey_fault("not_bare_json", "text around the JSON", "The JSON stands in prose or a code fence"),
    _define_survey_fault(
        "breaks_schema", "JSON that breaks the schema", "The reply breaks the request's own JSON Schema"
    ),
    _define_survey_fault(
        "wrong_count",
        "the wrong number of questions",
        "The prompt demands a number, and gets another",
        needs_english="partly",
    ),
    _define_survey_fault(
        "wrong_language",
        "the wrong language",
        "It is not in the language asked for, or else the prompt's",
        needs_english="partly",
    ),
    _define_survey_fault(
        "off_topic", "the wrong topic", "It lacks its prompt's subject, and fits other user prompts better"
    ),
)
# A run has each of these only if `[survey]` sets one of its keys.
_MAPPED_FAULTS = {
    ("answer",): _define_fault(
        "invalid_answer_key",
        "an invalid answer key",
        "With `survey.answer`: a key is missing, names no option, or names several on a pick-one",
    ),
    ("jumps", "next"): _define_fault(
        "broken_logic",
        "broken skip logic",
        "With `survey.jumps` or `survey.next`: a jump leads nowhere, or a question cannot be reached",
    ),
}
MAPPED_KEYS = tuple(key for keys in _MAPPED_FAULTS for key in keys)
JUDGE_FAULTS = (
    _define_fault("double_barrelled", "a double-barrelled question", "One question asks two things", found_by="judge"),
    _define_fault(
        "assumption", "a question that assumes something", "It presumes what may be untrue", found_by="judge"
    ),
    _define_fault(
        "mismatched_options", "options that do not fit", "The options do not answer the question", found_by="judge"
    ),
    _define_survey_fault(
        "ignores_request", "an ignored request", "It disobeys or leaves out what the user asked for", found_by="judge"
    ),
)


def list_fault_types(
    judge_rules: Mapping[str, str] | None, mapped_keys: Collection[str] = MAPPED_KEYS
) -> tuple[FaultType, ...]:
    """Return the fault types of a run. `judge_rules` is `[judge.rules]`, or None if there is no judge.

    `mapped_keys` are the optional keys of `[survey]` that are set.
    """
    mapped_faults = [fault for keys, fault in _MAPPED_FAULTS.items() if not set(keys).isdisjoint(mapped_keys)]
    if judge_rules is None:
        return (*RULE_FAULTS, *mapped_faults)
    # With a judge, a count from the rule alone would be incomplete.
    rule_faults = (
        fault
        if fault.found_by == "rule"
        else replace(fault, compute_values=_use_fault_counts(fault.name, requires_judge=True))
        for fault in RULE_FAULTS
    )
    custom_faults = (_define_fault(name, f"a breach of {name}", rule, "judge") for name, rule in judge_rules.items())
    return (*rule_faults, *mapped_faults, *JUDGE_FAULTS, *custom_faults)
