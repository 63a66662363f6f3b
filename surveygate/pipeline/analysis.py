"""Turn paired samples into a decision: the statistical test, and the data that a pass requires besides."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

import numpy as np

from surveygate.config.settings import Policy
from surveygate.errors import GenerationError, InputError, NoVerdict, SurveygateError, TooFewPairsError
from surveygate.metrics.features import KEY_POSITION_FEATURE, list_features
from surveygate.metrics.respelling import RespellingTableBuilder
from surveygate.metrics.slices import Slice
from surveygate.metrics.table import MetricTableBuilder
from surveygate.metrics.usage import USAGE_METRICS
from surveygate.metrics.usage_column import describe_unknown_cost
from surveygate.pipeline.missing_data import (
    BROKEN_FRACTION,
    STANDALONE_FRACTION,
    WORKING_FRACTION,
    compute_valid_fraction,
    count_valid,
    describe_validity,
)
from surveygate.pipeline.result_builder import Decision
from surveygate.results import Measurements
from surveygate.stats.adaptive import AdaptiveTest
from surveygate.stats.plan import MIN_PAIRS_TO_PASS, AnalysisPlan
from surveygate.stats.rate_tests import compute_increase_p_value
from surveygate.surveys.mapping_validation import (
    describe_mapping_fit,
    has_excess_partial_surveys,
    invalidate_partial_surveys,
    validate_mapping_coverage,
    validate_mapping_fit,
)
from surveygate.surveys.pairing import Pairing
from surveygate.surveys.sample import BASE_SIDE, Sample
from surveygate.surveys.survey import InvalidReply, ParsedReply, Survey

_MAX_UNJUDGED_FRACTION = 0.2  # the surveys on which the judge fails may be the faulty ones
# One-sided p-values below which unusable answers count as more frequent on one side.
_INTERIM_IMBALANCE_P_VALUE = 0.15  # only delays a pass
_FINAL_IMBALANCE_P_VALUE = 0.005  # leaves no verdict
_MAX_INVALID_INCREASE, _SUSPECTED_INCREASE_P_VALUE = 0.1, 0.01  # together, they leave no verdict
_MIN_LOST_COUNT = 3  # of the requests of one slice; fewer fail by chance
_VALID_COUNT_MARGIN = 2  # added to a count of valid replies before it is extrapolated, for sampling error


class ComparisonAnalyzer:
    """Analyzes one comparison. Each call of `analyze_pairs` must pass the samples of the previous call, and more."""

    def __init__(
        self,
        policy: Policy,
        plan: AnalysisPlan,
        table_builder: MetricTableBuilder,
        members: Mapping[Slice, Sequence[int]] = frozendict(),
    ) -> None:
        """`policy.expectations` holds only the entries that apply. Analyzers of one pairing can share a builder."""
        rules = policy.rules
        self._policy, self._max_sample_size = policy, plan.interim_sample_sizes[-1]
        self._table_builder, self._members = table_builder, members
        self.test = AdaptiveTest(rules, plan, policy.expectations, members)
        self._keeps_partial_surveys: bool | None = None

    def analyze_pairs(
        self, pairing: Pairing, may_stop: bool = True, indices: Sequence[int] | None = None
    ) -> Decision | None:
        """Return the decision, or None if it needs the pairs that `test.sampler` now lists.

        `indices` are the prompt indices of the pairs. Without them, `pairing` is all that a single analysis gets.
        """
        validate_pairing_fit(pairing, self._policy)
        pairing = self._invalidate_partial_surveys(pairing)
        (base, head), tables = pairing.replies, self._table_builder.build_tables(pairing)
        is_final = self.test.is_final_analysis
        try:
            analysis = self.test.analyze_tables(*tables, None if indices is None else np.array(indices, int), may_stop)
        except TooFewPairsError as error:
            if repair := _decide_repair(base, head):
                return repair
            if compute_valid_fraction(base) < BROKEN_FRACTION < compute_valid_fraction(head):
                raise GenerationError(f"Only {describe_validity(base, 'old')}.", BASE_SIDE) from None
            raise TooFewPairsError(f"{error} {describe_validity([*base, *head], 'old and new')}.") from None
        if analysis and analysis.verdict == "fail":
            measurements = Measurements.from_samples(analysis, pairing, tables)
            blocker = self._find_acceptance_blocker(measurements)
            return Decision("fail", list(self._iter_notes(measurements)), measurements, blocker)
        if self._has_enough_judged_pairs(pairing, is_final) and analysis:
            if pass_blocker := self._find_pass_blocker(pairing):
                raise pass_blocker[1]
            measurements = Measurements.from_samples(analysis, pairing, tables)
            return Decision("pass", list(self._iter_notes(measurements)), measurements)
        if analysis:
            self.test.continue_sampling()
        max_valid_count = (count_valid(base) + _VALID_COUNT_MARGIN) / len(base) * self._max_sample_size
        return _decide_repair(base, head) if may_stop and max_valid_count < MIN_PAIRS_TO_PASS else None

    def measure_samples(self, samples: Sequence[Sample]) -> None:
        """Compute the metrics of `samples` now, so that a later `analyze_pairs` does not have to."""
        self._table_builder.build_tables(Pairing(samples, [], paired=False))

    def find_lost_slice(self, failed_indices: Set[int]) -> Slice | None:
        """Return a slice in which most of the sampled prompts, and several, are among `failed_indices`."""
        for slice_, indices in self._members.items():
            failed_count = len(failed_indices & set(indices))
            if failed_count >= _MIN_LOST_COUNT and 2 * failed_count > len(
                set(self.test.sampler.indices) & set(indices)
            ):
                return slice_
        return None

    def _invalidate_partial_surveys(self, pairing: Pairing) -> Pairing:
        """A few partly mapped surveys are invalid replies. Many are measured in part, which can fail but not pass."""
        if self._keeps_partial_surveys is None:  # decided once, because later tables must extend the first
            self._keeps_partial_surveys = any(map(has_excess_partial_surveys, pairing.replies))
        if self._keeps_partial_surveys:
            return pairing
        base, head = map(invalidate_partial_surveys, (pairing.base, pairing.head))
        return replace(pairing, base=base, head=head)

    def _find_pass_blocker(self, pairing: Pairing) -> tuple[str, SurveygateError] | None:
        """Return why these replies cannot pass even with no drift, as a clause and as an error."""
        base, head = pairing.replies
        try:
            validate_mapping_coverage(base, head, self._policy.include_excerpts)
        except InputError as error:
            return "[survey] does not read these replies whole", error
        if compute_valid_fraction(head) < BROKEN_FRACTION:
            message = f"No drift shows, but only {describe_validity(head, 'new')}, so most were not compared."
            return "most new replies are invalid", NoVerdict(message)
        if self.test.is_final_analysis and _has_suspected_invalid_rise(pairing):
            message = (
                f"No drift shows, but {describe_validity(base, 'old')} and only {describe_validity(head, 'new')}. "
                "That is too few rows to confirm the rise in invalid replies. Add user prompts, or fix those replies."
            )
            return "invalid replies may have risen", NoVerdict(message)
        return None

    def _find_acceptance_blocker(self, measurements: Measurements) -> str:
        """Return what would prevent a pass even if the failure were accepted, or an empty string."""
        analysis, pairing = measurements.analysis, measurements.pairing
        if any(outcome.feature.is_invalid_reply for outcome in analysis.list_failed_features()):
            return "more invalid replies never pass"
        if any(outcome.fails for outcome in analysis.means):
            return "the new side does not meet the mean of an [[expect]] entry"
        if min(analysis.valid_counts) * self._max_sample_size < MIN_PAIRS_TO_PASS * max(analysis.sample_counts):
            return f"a pass needs {MIN_PAIRS_TO_PASS} valid pairs, so add user prompts or fix the invalid replies"
        if pass_blocker := self._find_pass_blocker(pairing):
            return pass_blocker[0]
        if self._policy.rules.judge and (
            _compute_unjudged_fraction(pairing) > _MAX_UNJUDGED_FRACTION
            or self._describe_judge_imbalance(pairing, is_final=True)
        ):
            return "too many of the judge's answers could not be read"
        return ""

    def _has_enough_judged_pairs(self, pairing: Pairing, is_final: bool) -> bool:
        """Raises `NoVerdict` if more pairs cannot help. A missing answer never counts as "no fault"."""
        if not self._policy.rules.judge:
            return True
        base, head = ([sample.judge_faults is not None for sample in side] for side in (pairing.base, pairing.head))
        judged_count = sum(map(all, zip(base, head, strict=True))) if pairing.paired else min(sum(base), sum(head))
        unjudged_fraction = _compute_unjudged_fraction(pairing)
        if judged_count >= MIN_PAIRS_TO_PASS and unjudged_fraction <= _MAX_UNJUDGED_FRACTION:
            if not is_final:
                return not self._describe_judge_imbalance(pairing, is_final=False)
            if message := self._describe_judge_imbalance(pairing, is_final=True):
                raise NoVerdict(message)
            return True
        if is_final or (unjudged_fraction > BROKEN_FRACTION and len(base) >= MIN_PAIRS_TO_PASS):
            raise NoVerdict(
                f"The judge's answer could not be read or verified for {unjudged_fraction:.0%} of one side's surveys, "
                f"leaving {judged_count} pairs. Give [judge] a more capable model, or a higher token limit."
            )
        return False

    def _describe_judge_imbalance(self, pairing: Pairing, is_final: bool) -> str | None:
        """Return an error message if one side has so many more unusable answers that they could hide a fault."""
        sides = pairing.base, pairing.head
        is_valid = [np.array([isinstance(sample.survey, Survey) for sample in side], bool) for side in sides]
        if pairing.paired:
            is_valid = [is_valid[0] & is_valid[1]] * 2
        base, head = (
            np.array([sample.judge_faults is None for sample in side], bool)[mask]
            for side, mask in zip(sides, is_valid, strict=True)
        )
        if not (base.size and head.size):
            return None
        lower, higher = sorted((base, head), key=np.mean)
        is_large = higher.mean() - lower.mean() > self._policy.rules.fault_threshold / 2
        p_value = compute_increase_p_value(lower, higher, pairing.paired)
        is_suspect = p_value < _INTERIM_IMBALANCE_P_VALUE or not lower.any()
        if not (is_large and (p_value < _FINAL_IMBALANCE_P_VALUE if is_final else is_suspect)):
            return None
        return (
            f"The judge's unusable answers are unbalanced: {base.sum()} of {len(base)} on base and {head.sum()} of "
            f"{len(head)} on head, so they could hide a fault. Give [judge] a more capable model, or a higher token "
            "limit."
        )

    def _iter_notes(self, measurements: Measurements) -> Iterator[str]:
        pairing = measurements.pairing
        yield from _describe_answer_keys(measurements)
        yield from describe_mapping_fit(*pairing.replies, self._policy.include_excerpts)
        yield from describe_unknown_cost(pairing.base, pairing.head)
        if not pairing.paired:
            yield "The recordings share too few ids or prompts to be paired, so the weaker unpaired test was used."
        if pairing.unmatched_count:
            yield f"Rows with no partner on the other side were left out: {pairing.unmatched_count}."
        if pairing.duplicate_count:
            duplicated = "a prompt and its replies" if pairing.paired else "a prompt"
            yield f"Rows that repeat {duplicated} count once; {pairing.duplicate_count} were left out."
        for feature in self._policy.rules.features:
            if all(np.isnan(table.columns[feature.name]).all() for table in measurements.tables):
                yield f"The custom feature {feature.name} has no value in any reply. Check its expression."


def create_table_builder(policy: Policy, prompt_texts: Sequence[str]) -> MetricTableBuilder:
    rules = policy.rules
    features = list_features(rules.features, rules.uses_raw_psi, rules.mapped_keys)
    metrics = (*USAGE_METRICS, *features)  # a custom feature's name wins
    return RespellingTableBuilder(metrics, rules.fault_types, prompt_texts)


def validate_pairing_fit(pairing: Pairing, policy: Policy) -> None:
    """Raise unless `[survey]` fits base, or fits head where head repairs a broken base."""
    base, head = pairing.replies
    may_be_repair = _is_broken(base) and compute_valid_fraction(head) >= WORKING_FRACTION
    validate_mapping_fit(head if may_be_repair else base, head, policy.include_excerpts)


def _describe_answer_keys(measurements: Measurements) -> Iterator[str]:
    columns = [table.terms.get(KEY_POSITION_FEATURE.name) for table in measurements.tables]
    if all(column and not column.codes.any() for column in columns):
        yield "survey.answer finds no answer key in any reply, so none was checked."


def _has_suspected_invalid_rise(pairing: Pairing) -> bool:
    """A small sample can show a large rise that its test, with a fraction of alpha, does not find significant."""
    base, head = (np.array([isinstance(reply, InvalidReply) for reply in side], bool) for side in pairing.replies)
    is_large = head.mean() - base.mean() > _MAX_INVALID_INCREASE
    return bool(is_large and compute_increase_p_value(base, head, pairing.paired) <= _SUSPECTED_INCREASE_P_VALUE)


def _is_broken(replies: Sequence[ParsedReply]) -> bool:
    """Return whether most replies are not even JSON, so that no other mapping could read them."""
    broken_count = sum(isinstance(reply, InvalidReply) and not reply.is_unmapped for reply in replies)
    return broken_count > BROKEN_FRACTION * len(replies)


def _decide_repair(base: Sequence[ParsedReply], head: Sequence[ParsedReply]) -> Decision | None:
    """Return a pass if `head` works where `base` is broken."""
    head_works = compute_valid_fraction(head) >= STANDALONE_FRACTION and count_valid(head) >= MIN_PAIRS_TO_PASS
    if not (head_works and _is_broken(base)):
        return None
    counts = f"{describe_validity(base, 'old')}, and {describe_validity(head, 'new')}"
    return Decision("pass", [f"This change repairs a broken old side: {counts}.", "Nothing else was compared."])


def _compute_unjudged_fraction(pairing: Pairing) -> float:
    """Return the fraction of valid surveys that have no answer from the judge, on the side where it is larger."""
    sides = ([s.judge_faults for s in side if isinstance(s.survey, Survey)] for side in (pairing.base, pairing.head))
    return max(answers.count(None) / max(len(answers), 1) for answers in sides)
