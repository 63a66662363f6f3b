"""`surveygate compare`: compare recordings that already exist."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, zip_longest
from os import PathLike
from pathlib import Path
from zlib import crc32

from surveygate.config.expectations import CHANGE_FINGERPRINT_DIGITS, filter_expectations, validate_reasons
from surveygate.config.settings import DEFAULT_CONFIG_PATH, Config, Policy
from surveygate.datasets.recordings import FailureCounts, Recording
from surveygate.errors import InputError, TooFewPairsError, suggest_name
from surveygate.metrics.faults.detector import FaultDetector
from surveygate.metrics.pairing_slices import find_pairing_slices
from surveygate.metrics.usage import summarize_usage
from surveygate.pipeline.analysis import ComparisonAnalyzer, create_table_builder, validate_pairing_fit
from surveygate.pipeline.continuation import continue_comparison
from surveygate.pipeline.preview import create_preview
from surveygate.pipeline.recorded_failures import apply_failure_counts
from surveygate.pipeline.recording_judge import JudgeSamples, open_recording_judge
from surveygate.pipeline.result_builder import ComparisonSubject, ResultBuilder
from surveygate.pipeline.unpaired import compare_unpaired
from surveygate.results import ComparisonResult, RecordingSummary, RunResult, SampleOrigin
from surveygate.stats.mix import Members
from surveygate.stats.plan import AnalysisPlan, plan_compare
from surveygate.support.fingerprint import compute_fingerprint
from surveygate.surveys.mapping_validation import has_excess_partial_surveys, invalidate_partial_surveys
from surveygate.surveys.pairing import Pairing, pair_samples
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.recorded_usage import price_samples
from surveygate.surveys.recordings import read_recording
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import Survey


def compare_recordings(
    recordings: Sequence[Recording],
    config: Config,
    config_path: str | PathLike[str] | None,
    environment: Mapping[str, str],
    pairs: Sequence[str] = (),
) -> RunResult:
    """Compare each recording with every later one, or only `pairs`, each written BASE:HEAD by name or number."""
    if len(recordings) < 2:
        raise InputError("compare needs two recordings or more: the base, then the head.")
    policy = Policy(
        config.rules, config.expect, config.rules.quote is not False, str(config_path or DEFAULT_CONFIG_PATH)
    )
    names, builder = _list_recording_names(recordings), ResultBuilder(RunResult("compare"), policy)
    index_pairs = [_parse_pair(pair, names) for pair in pairs] or list(combinations(range(len(names)), 2))
    if any(not expectation.change for expectation in config.expect):
        builder.notes.append("compare has no base commit, so every [[expect]] entry without a change counts.")
    parser = SurveyParser(config.mapping, config.rules.features)
    failure_counts: list[FailureCounts] = []
    samples = [
        read_recording(
            recording,
            parser,
            str(recording) if isinstance(recording, str | PathLike) else name,
            builder.notes.append,
            failure_counts.append,
        )
        for recording, name in zip(recordings, names, strict=True)
    ]
    samples = [price_samples(side, config.rules.prices) for side in samples]
    with open_recording_judge(builder, environment) as judge_samples, builder.capture_error():
        for base, head in index_pairs:
            fingerprint = _compute_survey_fingerprint(samples[head])
            expectations = tuple(filter_expectations(fingerprint, policy.expectations))
            own_policy = replace(policy, expectations=expectations)
            origins = SampleOrigin(names[base]), SampleOrigin(names[head])
            subject = ComparisonSubject(f"{names[base]} → {names[head]}", "", *origins, fingerprint=fingerprint)
            sides = samples[base], samples[head]
            try:
                comparison = _compare_samples(*sides, subject, own_policy, len(index_pairs), judge_samples)
                builder.comparisons.append(apply_failure_counts(comparison, failure_counts[base], failure_counts[head]))
            except (InputError, TooFewPairsError) as error:
                builder.preview = create_preview(subject.name, *sides, policy, error)
                raise
    if len(recordings) == 2:
        return builder.build_result()
    head_indices = [head for _, head in index_pairs[: len(builder.comparisons)]]
    summaries = [
        _summarize_recording(name, samples[index], policy, head_indices.index(index) if index in head_indices else None)
        for index, name in enumerate(names)
    ]
    return replace(builder.build_result(), recordings=summaries)


def _summarize_recording(
    name: str, samples: Sequence[Sample], policy: Policy, comparison_index: int | None
) -> RecordingSummary:
    if not has_excess_partial_surveys([sample.survey for sample in samples]):  # as the analysis counts them
        samples = invalidate_partial_surveys(samples)
    detector = FaultDetector([sample.prompt.text for sample in samples if sample.prompt.text])
    valid_samples = [sample for sample in samples if isinstance(sample.survey, Survey)]
    faulty_count = sum(
        any(instance.fault not in policy.rules.ignore for instance in detector.detect_faults(sample).faults)
        for sample in valid_samples
    )
    invalid_count = len(samples) - len(valid_samples)
    return RecordingSummary(name, len(samples), invalid_count, faulty_count, summarize_usage(samples), comparison_index)


def _compare_samples(
    base: Sequence[Sample],
    head: Sequence[Sample],
    subject: ComparisonSubject,
    policy: Policy,
    comparison_count: int,
    judge_samples: JudgeSamples,
) -> ComparisonResult:
    pairing = pair_samples(base, head)

    def plan_analysis(pairing: Pairing) -> AnalysisPlan:
        return plan_compare(policy.rules, len(pairing.base), len(pairing.head), pairing.paired, comparison_count)

    plan_analysis(pairing)  # rejects too few rows before the judge is paid
    validate_reasons(entry for entry in policy.expectations if entry.change)  # the others may have merged long ago
    if policy.rules.judge:
        validate_pairing_fit(pairing, policy)  # before the judge is paid
        alternating = [sample for pair in zip_longest(pairing.base, pairing.head) for sample in pair if sample]
        pairing = pairing.replace_samples(judge_samples(alternating))
    table_builder = create_table_builder(
        policy, [sample.prompt.text for sample in (*base, *head) if sample.prompt.text]
    )
    members = find_pairing_slices(pairing, policy.rules.slices, policy.include_excerpts)

    def compare_rows(pairing: Pairing, members: Members) -> ComparisonResult:
        def analyze_samples(policy: Policy) -> ComparisonResult:
            decision = ComparisonAnalyzer(policy, plan_analysis(pairing), table_builder, members).analyze_pairs(pairing)
            assert decision, "The only analysis is final."
            return subject.create_result(decision)

        return continue_comparison(analyze_samples(policy), policy, analyze_samples)[0]

    return (
        compare_rows(pairing, members) if pairing.paired else compare_unpaired(pairing, members, policy, compare_rows)
    )


def _compute_survey_fingerprint(samples: Sequence[Sample]) -> str:
    """Return the `change` of an `[[expect]]` entry. A recording has no requests, so it hashes the unordered surveys."""
    replies = [sample.survey for sample in samples]
    texts = ("\0".join(reply.list_texts()) if isinstance(reply, Survey) else reply.reason for reply in replies)
    kind_counts = Counter(
        question.kind for reply in replies if isinstance(reply, Survey) for question in reply.questions
    )
    return compute_fingerprint(
        [sorted(crc32(text.encode(errors="replace")) for text in texts), kind_counts], CHANGE_FINGERPRINT_DIGITS
    )


def _list_recording_names(recordings: Sequence[Recording]) -> list[str]:
    paths = [Path(recording) for recording in recordings if isinstance(recording, str | PathLike)]
    if len(paths) < len(recordings):
        return ["base", "head"]
    stems = [path.stem for path in paths]
    return stems if len(set(stems)) == len(stems) else [path.with_suffix("").as_posix() for path in paths]


def _parse_pair(pair: str, names: list[str]) -> tuple[int, int]:
    indices = {str(index + 1): index for index in range(len(names))} | {name: index for index, name in enumerate(names)}
    base, _, head = pair.partition(":")
    for name in (base, head):
        if name not in indices:
            raise InputError(
                f"--pair {pair}: write BASE:HEAD, each one of {', '.join(indices)}.{suggest_name(name, names)}"
            )
    return indices[base], indices[head]
