"""Plain-text sentences about a run or a comparison, shared by all report formats."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from surveygate.llm.request import UsageTotals
from surveygate.metrics.usage import COST_METRIC_NAME
from surveygate.report.changes import (
    Change,
    MetricChange,
    is_invalid_reply,
    list_changes,
    list_drifted_feature_names,
    list_metric_changes,
    list_slice_changes,
    select_primary_change,
)
from surveygate.report.detail_types import ComparisonDetails, LanguageShift, QuestionPair
from surveygate.report.outcomes import (
    describe_fault_change,
    describe_fault_with_status,
    describe_feature_change,
    describe_mean,
    describe_outliers,
    describe_ratio_change,
    format_question_count,
)
from surveygate.results import ComparisonResult, Measurements, RunResult, SampleOrigin
from surveygate.stats.outcome import (
    AnalysisResult,
    FaultOutcome,
    FeatureOutcome,
    MeanOutcome,
    OutlierOutcome,
    RatioOutcome,
    SliceOutcome,
)
from surveygate.support.text import collapse_whitespace, lowercase_initial, truncate_list, truncate_words
from surveygate.surveys.survey import KIND_LABELS, Question
lazy from surveygate.report.details import get_primary_details

_MAX_LABEL_WORDS = 8
_MAX_NAME_LENGTH = 200
VERDICT_LABELS = {"pass": "passed", "fail": "failed", "skipped": "skipped", "error": "no verdict"}
_ADVICE_BY_COMMAND: dict[str, dict[str, str]] = {
    "baseline": {},  # it runs after the merge
    "demo": {},
    "compare": {"pass": "The recordings pass.", "fail": "The recordings differ."},
    "replay": {
        "pass": "The working tree passes against production.",
        "fail": "The working tree differs from production.",
    },
}
NO_JUDGE_NOTE = (
    "With no [judge], nothing looked for double-barrelled questions, assumptions, ill-fitting options or ignored "
    "requests."
)


def format_headline(result: RunResult) -> str:
    """Return the run's verdict and its main reason, in one line. It can hold the untrusted names of recordings."""
    if subject := _select_headline_subject(result):
        headline = format_headline(replace(result, comparisons=[subject], recordings=()))
        return f"{headline} ({collapse_whitespace(subject.name, _MAX_NAME_LENGTH)})"
    verdicts = [comparison.verdict for comparison in result.comparisons]
    if result.command == "demo" and verdicts == ["pass", "fail", "fail"]:
        return "Demo: one change passes, one drifts, and one makes surveys worse"
    if result.verdict == "skipped" and result.command == "replay":  # another source may have changed
        return "Nothing to replay"
    if result.verdict == "skipped":
        return "Nothing to compare" if result.comparisons else "Nothing that makes a survey changed"
    if result.verdict == "error":
        return "No verdict"
    if result.command == "adopted":
        return f"{VERDICT_LABELS[result.verdict].capitalize()}: the verdict of an earlier run"
    if result.verdict == "fail":
        failed = (comparison.measurements for comparison in result.comparisons if comparison.verdict == "fail")
        return f"Failed: {_describe_failure([measurements.analysis for measurements in failed if measurements])}"
    # `max_drifted` applies to each comparison separately.
    if max_count := max((len(list_drifted_feature_names([analysis])) for analysis in result.analyses), default=0):
        limit = result.policy.rules.max_drifted
        return f"Passed: {format_count(max_count, 'feature')} drifted, within the limit of {limit}"
    accepted = [change for analysis in result.analyses for change in list_metric_changes(analysis)]
    if any(isinstance(change, FaultOutcome) for change in accepted):
        return "Passed: only the accepted faults rose"
    if accepted:
        is_usage_only = all(isinstance(change, RatioOutcome) for change in accepted)
        return f"Passed: only the expected {f'rise in {_format_ratio_names(accepted)}' if is_usage_only else 'drift'}"
    if result.comparisons and not result.analyses:
        return "The baseline is filled" if result.command == "baseline" else "Passed: the new configuration works"
    return "Passed: no drift found" if result.analyses else "Passed"


def _select_headline_subject(result: RunResult) -> ComparisonResult | None:
    """Return the one comparison that the headline describes, if three or more recordings show a change."""
    primary = select_primary_comparison(result) if result.recordings else None
    return primary if primary and primary.measurements and list_changes(primary.measurements.analysis) else None


def _describe_failure(analyses: Sequence[AnalysisResult]) -> str:
    """Name each kind of failure. A failure with no statistics is always due to invalid replies."""
    failures = [change for analysis in analyses for change in list_metric_changes(analysis) if change.fails]
    reported = [change for analysis in analyses for change in list_changes(analysis) if change.fails]
    is_in_slices = bool(reported) and all(isinstance(change, SliceOutcome) for change in reported)
    slice_names = {outcome.slice.name for analysis in analyses for outcome in analysis.slices if outcome.fails}
    scope = f" in {format_count(len(slice_names), 'slice')}" if is_in_slices else ""
    if any(map(is_invalid_reply, failures)) or not reported:
        return f"too many invalid replies{scope}"
    reasons = []
    if any(isinstance(change, FaultOutcome) for change in failures):
        reasons.append("the surveys got worse")
    if any(isinstance(change, FeatureOutcome) for change in failures):
        reasons.append(f"{format_count(len(list_drifted_feature_names(analyses)), 'feature')} drifted")
    elif any(isinstance(change, OutlierOutcome) for change in failures):
        reasons.append("some surveys changed sharply")
    if ratio_names := _format_ratio_names(failures):
        reasons.append(f"{ratio_names} rose")
    if any(isinstance(change, MeanOutcome) for change in reported):
        reasons.append("a required mean was not met")
    return ", and ".join(filter(None, [", ".join(reasons[:-1]), reasons[-1]])) + scope


def _format_ratio_names(changes: Sequence[Change]) -> str:
    names = {change.name for change in changes if isinstance(change, RatioOutcome)}
    return " and ".join("cost" if name == COST_METRIC_NAME else "latency" for name in sorted(names))


def format_advice(result: RunResult) -> str:
    """Return what the verdict means for the command: for a check, whether to merge."""
    advice = _ADVICE_BY_COMMAND.get(result.command, {"pass": "This can be merged.", "fail": "Do not merge yet."})
    return advice.get(result.verdict, "")


def select_primary_comparison(result: RunResult) -> ComparisonResult | None:
    """Return the comparison that a summary describes: the most important one with the run's verdict."""
    candidates = [comparison for comparison in result.comparisons if comparison.verdict == result.verdict]
    return max(candidates, key=_compute_priority, default=None)


def _compute_priority(comparison: ComparisonResult) -> tuple[bool, ...]:
    """Rank as the headline does: invalid replies, a fault that fails, any failure, a fault that rose, any change."""
    if not comparison.measurements:
        return ()
    changes = list_metric_changes(analysis := comparison.measurements.analysis)
    faults = [change for change in changes if isinstance(change, FaultOutcome)]
    return (
        any(map(is_invalid_reply, changes)),
        any(fault.fails for fault in faults),
        any(change.fails for change in changes),
        bool(faults),
        bool(list_changes(analysis)),
    )


def summarize_comparison(comparison: ComparisonResult) -> str:
    """Describe the most noticeable change, or its absence. Return "" if nothing was measured."""
    if not comparison.measurements:
        return ""
    analysis = comparison.measurements.analysis
    if primary := select_primary_change(analysis):
        language = details.language if (details := get_primary_details(comparison)) else None
        if isinstance(primary, SliceOutcome):
            return f"{describe_slice(primary, language)} {_describe_other_slices(primary, analysis)}".strip()
        if language and isinstance(primary, FaultOutcome | FeatureOutcome):
            return f"{_describe_language_shift(language)}."
        return f"{describe_change(primary)}."
    sample_size = format_examined_sample_size(comparison.measurements)
    if suspected := max(filter(_is_suspected, analysis.features), key=lambda outcome: outcome.salience, default=None):
        return (
            f"No feature clearly drifted in {sample_size}. {describe_feature_change(suspected)}, which may be chance."
        )
    return f"No feature drifted in {sample_size}."


def describe_change(change: Change) -> str:
    """Return a sentence without its final period."""
    match change:
        case FeatureOutcome():
            return describe_feature_change(change)
        case FaultOutcome():
            return describe_fault_change(change)
        case OutlierOutcome():
            return describe_outliers(change)
        case RatioOutcome():
            return describe_ratio_change(change)
        case MeanOutcome():
            return describe_mean(change)
        case SliceOutcome():
            return describe_slice(change).removesuffix(".")


def _describe_language_shift(language: LanguageShift) -> str:
    return f"Surveys in {language.name} rose from {language.base:.0%} to {language.head:.0%}"


def describe_slice(outcome: SliceOutcome, language: LanguageShift | None = None) -> str:
    """Return a sentence such as "HR (30 prompts): questions fell from 9.5 to 4.5." It holds untrusted text."""
    if changes := list_slice_changes(outcome):
        clause = _describe_language_shift(language) if language else describe_change(changes[0])
    else:
        clause = describe_slice_status(outcome)
    return f"{format_slice_subject(outcome)}: {lowercase_initial(clause).removesuffix(' a survey')}."


def format_slice_subject(outcome: SliceOutcome) -> str:
    label = truncate_words(outcome.slice.label, _MAX_LABEL_WORDS)
    return f"{label} ({format_count(outcome.slice.prompt_count, 'prompt')})"


def describe_slice_status(outcome: SliceOutcome) -> str:
    if outcome.status == "untested":
        return "untested, too few pairs" if outcome.pair_count else "untested, not sampled"
    return "accepted" if outcome.status == "expected" else outcome.status


def _describe_other_slices(primary: SliceOutcome, analysis: AnalysisResult) -> str:
    statuses = [outcome.status for outcome in analysis.slices if outcome.slice.name != primary.slice.name]
    if moved_count := sum(status in ("drifted", "expected") for status in statuses):
        return f"{format_count(moved_count, 'other slice')} moved too."
    has_general_change = any(isinstance(change, FaultOutcome | FeatureOutcome) for change in list_changes(analysis))
    if has_general_change or "stable" not in statuses:
        return ""
    return f"Other {'tested ' if 'untested' in statuses else ''}slices are stable."


def describe_secondary_changes(analysis: AnalysisResult) -> list[str]:
    """Return a sentence for each change that is neither in the summary nor in `get_primary_details`."""
    changes, sentences = list_changes(analysis), []
    for change in changes[1:]:
        sentence = f"{describe_change(change)}."
        if isinstance(change, FaultOutcome | FeatureOutcome):
            if isinstance(changes[0], SliceOutcome):
                sentence = f"Over all prompts, {lowercase_initial(sentence)}"
            elif not (isinstance(change, FeatureOutcome) and change.description):  # a table cannot show a description
                continue
        elif isinstance(changes[0], FeatureOutcome) and _is_unspecific_drift(change):
            continue  # the general change explains it
        sentences.append(sentence if change.fails else f"Accepted: {lowercase_initial(sentence)}")
    return sentences


def _is_unspecific_drift(change: Change) -> bool:
    if not isinstance(change, SliceOutcome) or change.is_specific or not change.fails:
        return False
    return not change.faults and not any(map(is_invalid_reply, change.features))


def _is_suspected(outcome: FeatureOutcome) -> bool:
    """Return whether an undecided feature has a PSI above its threshold and an interval that excludes 0."""
    is_large = outcome.psi > outcome.threshold and outcome.psi_interval[0] > 0
    return outcome.gated and outcome.status == "unclear" and bool(outcome.direction) and is_large


def describe_secondary_faults(details: ComparisonDetails) -> list[str]:
    """Return a sentence for each increased fault, except the one in the comparison's summary."""
    primary = None if details.language else select_primary_change(details.analysis)
    increased = details.analysis.filter_faults("worse", "expected")
    return [describe_fault_with_status(outcome) for outcome in increased if outcome is not primary]


def select_primary_example(details: ComparisonDetails) -> QuestionPair | None:
    """Return a pair of questions that illustrates the comparison's summary. `details` is `get_primary_details`."""
    primary = select_primary_change(details.analysis)
    if not isinstance(primary, FaultOutcome | FeatureOutcome | OutlierOutcome):
        return None
    is_language_fault = details.language and isinstance(primary, FaultOutcome) and "wrong_language" in details.excerpts
    return next(iter(details.excerpts.get("wrong_language" if is_language_fault else primary.name, ())), None)


def format_question_pair(
    pair: QuestionPair, max_words: int = 80, *, include_prompt: bool = True
) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for the prompt, each side's question, and the fault if the question omits it."""
    is_whole_survey = not pair.head.kind  # such a fault only makes sense next to its prompt
    if pair.prompt and (include_prompt or is_whole_survey):
        yield "Request", truncate_words(pair.prompt, max_words)
    sides = [(label, question) for label, question in (("Old", pair.base), ("New", pair.head)) if question]
    kinds_differ = len({question.kind for _, question in sides}) > 1
    for label, question in sides:
        kind = f", {KIND_LABELS[question.kind]}" if kinds_differ and question.kind else ""
        yield label + kind, _format_question(question, max_words)
    head_text = _format_question(pair.head, max_words)
    if any(word not in head_text for word in pair.excerpt.split() if any(map(str.isalnum, word))):
        yield "Fault", truncate_words(pair.excerpt, max_words)


def _format_question(question: Question, max_words: int) -> str:
    """Truncate the text to `max_words`, and the options to 1.5 times `max_words`."""
    options = truncate_words("; ".join(question.options), max_words * 3 // 2)
    return truncate_words(question.text, max_words) + (f" ({options})" if options else "")


def describe_undetected_shift(details: ComparisonDetails) -> str:
    """For a pass, state the largest shift in a mean question count that the sample does not rule out."""
    shifts = details.max_shifts
    candidates = [
        outcome
        for outcome in details.analysis.features
        if outcome.name in shifts and outcome.gated and not outcome.expected and not outcome.fails
    ]
    if details.analysis.verdict != "pass" or not candidates:
        return ""
    largest = max(candidates, key=lambda outcome: shifts[outcome.name])
    return f"It could have missed a change of about {format_question_count(largest, shifts[largest.name])}."


def list_uncertainty_notes(analysis: AnalysisResult) -> list[str]:
    """Return the notes under the full feature table: undecided features, and the largest PSI not ruled out."""
    notes = []
    undecided = [
        outcome
        for outcome in analysis.features
        if outcome.gated and outcome.status == "unclear" and not outcome.expected
    ]
    if undecided:
        prompt_counts = sorted(outcome.more_prompts for outcome in undecided if outcome.more_prompts)
        has_median = 2 * len(prompt_counts) > len(undecided)
        quantity = f"About {prompt_counts[len(undecided) // 2]:,} more" if has_median else "No practical number of"
        notes.append(
            "Not settled: drift is neither shown nor ruled out, which does not fail the check. "
            f"{quantity} prompts would settle {'it' if len(undecided) == 1 else 'most of them'}."
        )
    all_accepted = all(outcome.expected for outcome in analysis.features if not outcome.feature.is_invalid_reply)
    if analysis.verdict == "pass" and not analysis.uses_raw_psi and not all_accepted:
        notes.append(f"The sample leaves a PSI of up to {analysis.max_undetected_psi:.2f} possible.")
    return notes


def list_comparison_notes(comparison: ComparisonResult) -> list[str]:
    """Return `comparison.notes`, accepted metrics, failures in slices, means that were met, and improved faults."""
    notes = list(comparison.notes)
    if comparison.measurements:
        analysis = comparison.measurements.analysis
        changes = list_metric_changes(analysis)
        # A feature or fault that moved in all surveys has its own table row or sentence.
        general_analysis = replace(analysis, slices=(), outliers=(), ratios=())
        general_names = {change.name for change in list_metric_changes(general_analysis)}
        if names := [change.name for change in changes if not change.fails and change.name not in general_names]:
            notes.append(f"Accepted, and moved: {_format_code_spans(names)}.")
        if slice_names := _list_undescribed_failures(analysis):
            notes.append(f"Also failing, in slices: {_format_code_spans(slice_names)}.")
        notes += (f"{describe_mean(outcome)}." for outcome in analysis.means if not outcome.fails)
        notes += map(describe_fault_with_status, analysis.filter_faults("better"))
        notes += (
            _describe_expectation(outcome)
            for outcome in analysis.sort_features()
            if outcome.expected and outcome.status != "expected" and outcome.name not in names
        )
    return notes


def _format_code_spans(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names))


def _list_undescribed_failures(analysis: AnalysisResult) -> list[str]:
    """Return the metrics of the `[[expect]]` block that fail only in slices other than the one in the summary."""
    primary = select_primary_change(analysis)
    described: list[MetricChange] = [*analysis.features, *analysis.faults, *analysis.outliers]
    described += list_slice_changes(primary) if isinstance(primary, SliceOutcome) else []
    described_names = {outcome.name for outcome in described if outcome.fails}
    failures: list[MetricChange] = [*analysis.list_failed_faults(), *analysis.list_failed_features()]
    return [outcome.name for outcome in failures if outcome.name not in described_names]


def _describe_expectation(outcome: FeatureOutcome) -> str:
    if outcome.expected == "may_move":
        movement = "it did, though not clearly past the threshold" if outcome.direction else "no clear change shows"
        return f"{outcome.feature.title}: allowed to move, and {movement}."
    prefix = f"{outcome.feature.title}: expected to go {outcome.expected}"
    if outcome.direction == outcome.expected:
        return f"{prefix}, and it did{'' if outcome.fails else ', though not clearly past the threshold'}."
    return f"{prefix}, but it {'went the other way' if outcome.direction in ('up', 'down') else 'did not'}."


def list_run_notes(result: RunResult) -> list[str]:
    """Return a note for each `[[expect]]` entry, one for a pass without a judge, and `result.notes`."""
    fingerprints = {None, *(comparison.fingerprint for comparison in result.comparisons)}
    expectation_notes = [
        f"Expected, because: {entry.why}"
        if entry.change in fingerprints
        else f"The [[expect]] entry for change {entry.change} does not count: the new side is no longer that change."
        for entry in result.policy.expectations
    ]
    passed_without_judge = result.verdict == "pass" and result.analyses and not result.policy.rules.judge
    return [*dict.fromkeys(expectation_notes), *([NO_JUDGE_NOTE] if passed_without_judge else []), *result.notes]


def format_sample_size(analysis: AnalysisResult) -> str:
    """State the valid counts first, because every statistic except the invalid-reply rate uses only those."""
    base, head = (
        f"{valid_count:,}" if valid_count == sample_count else f"{valid_count:,} valid (of {sample_count:,})"
        for valid_count, sample_count in zip(analysis.valid_counts, analysis.sample_counts, strict=True)
    )
    return f"{base} pairs of surveys" if analysis.paired else f"{base} old and {head} new surveys"


def format_examined_sample_size(measurements: Measurements) -> str:
    return format_sample_size(count_examined_samples(measurements))


def count_examined_samples(measurements: Measurements) -> AnalysisResult:
    """Return an analysis whose sample counts include the pairs that were added for slices."""
    pairing = measurements.all_pairing
    if pairing is measurements.pairing:
        return measurements.analysis
    return measurements.select_rows((range(len(pairing.base)), range(len(pairing.head)))).analysis


def format_origin(origin: SampleOrigin) -> str:
    versions = truncate_list([name for name in origin.model_versions if name != origin.model.partition("/")[2]], 3)
    served_as = f"served as {' and '.join(versions)}" if versions else ""
    return ", ".join(filter(None, [origin.label, origin.model, served_as]))


def format_rules(result: RunResult) -> str:
    rules = result.policy.rules
    method = "raw PSI, as in the paper" if rules.uses_raw_psi else f"false-alarm rate {100 * rules.false_alarm_rate:g}%"
    allowed = format_count(rules.max_drifted, "drifted feature")
    return f"PSI threshold {rules.psi_threshold:g}; {allowed} allowed; {method}."


def format_usage(usage: UsageTotals) -> str:
    text = "No model calls"
    if usage.call_count:
        text = format_count(usage.call_count, "model call")
        if token_count := usage.input_tokens + usage.output_tokens:
            text += f", {token_count:,} tokens"
        text += ", no known price" if usage.unpriced_call_count == usage.call_count else f", {format_cost(usage.cost)}"
        if 0 < usage.unpriced_call_count < usage.call_count:
            text += f" and {usage.unpriced_call_count} with no known price"
    if usage.retry_count:
        text += f", after {usage.retry_count:,} failed {'try' if usage.retry_count == 1 else 'tries'}"
    if usage.call_count or usage.cache_hit_count:
        text += f"; the cache saved {format_count(usage.cache_hit_count, 'call')}"
        if usage.saved_cost:
            text += f" ({format_cost(usage.saved_cost)})"
    return f"{text}."


def format_cost(dollars: float) -> str:
    return f"${dollars:,.2f}" if dollars >= 0.1 or not dollars else f"${dollars:.4f}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
