"""`surveygate replay`: compare logged replies with those that head generates for the same prompts."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from surveygate.config.expectations import CHANGE_FINGERPRINT_DIGITS, validate_reasons
from surveygate.config.settings import Policy
from surveygate.datasets.recordings import Recording
from surveygate.errors import InputError, RunAbortedError, TooFewPairsError
from surveygate.llm.options import RunOptions
from surveygate.pipeline.comparison import run_comparison
from surveygate.pipeline.comparison_cache import ComparisonCache
from surveygate.pipeline.continuation import continue_comparison, mark_incomplete, needs_continuation
from surveygate.pipeline.generators import create_parser
from surveygate.pipeline.missing_data import BROKEN_FRACTION, compute_valid_fraction, describe_validity
from surveygate.pipeline.prepare import PreparedCheck
from surveygate.pipeline.replay_log import ReplayLog, extract_logged_prompt
from surveygate.pipeline.replay_prompts import infer_message_template, list_message_templates, unwrap_prompts
from surveygate.pipeline.result_builder import ComparisonSubject, ResultBuilder
from surveygate.pipeline.session import Session, open_session
from surveygate.repository.trees import CommitTree
from surveygate.results import ComparisonResult, RunResult, SampleOrigin
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.changes import Change
from surveygate.stats.plan import MIN_PAIRS_TO_PASS, AnalysisPlan, plan_check
from surveygate.support.fingerprint import compute_fingerprint
from surveygate.support.process import print_message
from surveygate.surveys.mapping_validation import validate_mapping_coverage, validate_mapping_fit
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.recorded_usage import price_samples
from surveygate.surveys.recordings import read_recording

_DATA_PATHSPECS = tuple(f":!*.{suffix}" for suffix in ("jsonl", "ndjson", "json", "csv", "tsv", "log"))


class Replay(NamedTuple):
    session: Session
    log: ReplayLog
    parser: SurveyParser
    plan: AnalysisPlan
    subject: ComparisonSubject
    initial_result: RunResult


@contextmanager
def open_replay(check: PreparedCheck, recording: Recording, options: RunOptions) -> Iterator[Replay]:
    """Yield the replay of the one change of `check`. Raises `InputError` for an unusable log, before any call."""
    (change,), config, notes = check.changes_to_generate, check.base.config, list(check.notes)
    template = change.subject
    parser = create_parser(template, replace(template, mapping=config.mapping), template, Policy(config.rules))
    log = _read_log(check, change, recording, parser, notes.append)
    subject = replace(
        ComparisonSubject.from_templates(None, template, f"against {log.name}"),
        base=SampleOrigin(log.name),
        fingerprint=_compute_change_fingerprint(check, change),
    )
    # A merged entry still accepts its own change, which the log may predate.
    own_entries = validate_reasons(entry for entry in check.head.config.expect if entry.change == subject.fingerprint)
    expectations = tuple(dict.fromkeys([*check.expectations, *own_entries]))
    sides = check.base, check.head
    with open_session(check.project, sides, [template], options, expectations, uses_judge=True, log=log) as session:
        _validate_logged_replies(log, session.policy.include_excerpts)
        yield Replay(session, log, parser, _plan_replay(session, log), subject, RunResult("replay", notes=notes))


def run_replay(
    check: PreparedCheck,
    recording: Recording,
    options: RunOptions,
    on_verdict: Callable[[RunResult], None] = lambda _: None,
) -> RunResult:
    """Replay the one change of `check`, under the rules of `check.base`. `on_verdict` is as in `run_check`."""
    with open_replay(check, recording, options) as (session, log, parser, plan, subject, initial_result):
        template = check.changes_to_generate[0].subject
        head, cache = session.create_generator(template, parser=parser), ComparisonCache()

        async def compare_sides(policy: Policy) -> ComparisonResult:
            prompts = [*session.prompts, *session.reserve_prompts]
            return await run_comparison(
                log,
                head,
                prompts,
                policy,
                plan=plan,
                subject=subject,
                context=session,
                slices=session.slices,
                cache=cache,
            )

        async def add_comparison(builder: ResultBuilder) -> None:
            if isinstance(template, ApplicationTemplate) and session.judge:  # its calls may bypass the transport
                await session.judge.verify_model()
            try:
                builder.comparisons.append(await compare_sides(session.policy))
            except TooFewPairsError as error:
                if len(session.prompts) >= min(MIN_PAIRS_TO_PASS, session.policy.rules.max_prompts):
                    raise TooFewPairsError(str(error).replace("to user_prompts", "to the log")) from None
                raise TooFewPairsError(f"No drift shows, but {_describe_small_log(session, log)}") from None

        result = session.collect_results(initial_result, add_comparison)
        if result.comparisons and needs_continuation(failure := result.comparisons[0]):
            on_verdict(replace(result, comparisons=[mark_incomplete(failure, "The replay is still running.")]))
            comparison, error = continue_comparison(
                failure, session.policy, lambda policy: session.run_coroutine(compare_sides(policy))
            )
            result = replace(result, comparisons=[comparison])
            if isinstance(error, RunAbortedError):
                return session.add_usage(result)
        return session.drain_requests(result)


def _read_log(
    check: PreparedCheck, change: Change, recording: Recording, parser: SurveyParser, add_note: Callable[[str], None]
) -> ReplayLog:
    config = check.base.config
    name = Path(recording).name if isinstance(recording, str | PathLike) else "the log"
    samples = price_samples(read_recording(recording, parser, name, add_note), config.rules.prices)
    logged_prompts = [extract_logged_prompt(sample, config.prompt_column) for sample in samples]
    templates = list_message_templates(filter(None, [change.base, change.head]))
    prompts, is_application = unwrap_prompts(logged_prompts, templates), isinstance(change.head, ApplicationTemplate)

    # An application's template is unknown, and some or all of the log may have an older one than base.
    if is_application or list_message_templates([change.subject]):
        unmatched = {index: new for index, new in enumerate(prompts) if new.text and new == logged_prompts[index]}
        if inferred := infer_message_template(list(unmatched.values()), partial(_is_in_source, check, change)):
            unwrapped = dict(zip(unmatched, unwrap_prompts(list(unmatched.values()), [inferred]), strict=True))
            prompts = [unwrapped.get(index, prompt) for index, prompt in enumerate(prompts)]
    if unwrapped_count := sum(new.text != old.text for new, old in zip(prompts, logged_prompts, strict=True)):
        add_note(f"The user prompt was taken out of a filled template in {unwrapped_count:,} logged rows.")
    return ReplayLog.from_samples(name, samples, prompts, add_note)


def _is_in_source(check: PreparedCheck, change: Change, text: str) -> bool:
    """Return whether either side has `text` in its user message, or in a tracked file of its application but data."""
    templates = list(filter(None, [change.head, change.base]))
    for template in templates:
        if isinstance(template, ApplicationTemplate):
            tree = template.side.tree
            git, revisions = (tree.git, [tree.sha]) if isinstance(tree, CommitTree) else (check.project.git, [])
            pattern = text[:200].replace("\0", "")
            if git and git.try_command("grep", "-lIF", "-e", pattern, *revisions, "--", *_DATA_PATHSPECS):
                return True
    return any(text in str(message) for message in list_message_templates(templates))


def _compute_change_fingerprint(check: PreparedCheck, change: Change) -> str:
    """Return the `change` of `check`. An application with no edit would have a constant one, so hash its files."""
    template = change.subject
    if not isinstance(template, ApplicationTemplate) or template.edits:
        return template.fingerprint
    object_ids = dict(check.project.get_tree("HEAD").object_ids)
    object_ids.pop(check.project.config_path, None)  # adding the entry must not change the hash
    return compute_fingerprint(object_ids, CHANGE_FINGERPRINT_DIGITS)


def _validate_logged_replies(log: ReplayLog, include_excerpts: bool) -> None:
    """Raise `InputError` before any call. With few surveys in base, any working head would pass as a repair."""
    replies = [sample.survey for sample in log.samples.values()]
    try:
        validate_mapping_fit(replies, (), include_excerpts)
        validate_mapping_coverage(replies, replies, include_excerpts)
    except InputError as error:
        raise InputError(f"[survey] does not fit {log.name}. {error}") from None
    if compute_valid_fraction(replies) < BROKEN_FRACTION:
        raise InputError(
            f"{log.name}: only {describe_validity(replies, 'logged')}. Export only the calls that write a survey."
        )


def _plan_replay(session: Session, log: ReplayLog) -> AnalysisPlan:
    rules, prompt_count = session.policy.rules, len(session.prompts)
    try:
        plan = plan_check(rules, prompt_count, full=session.options.full or session.options.batch)
    except InputError:
        if prompt_count == rules.max_prompts:
            raise
        raise InputError(f"Too few rows ever to fail: {_describe_small_log(session, log)}") from None
    if prompt_count < MIN_PAIRS_TO_PASS:
        print_message(f"With under {MIN_PAIRS_TO_PASS} prompts, this replay can fail but cannot pass.", sys.stderr)
    return plan


def _describe_small_log(session: Session, log: ReplayLog) -> str:
    return (
        f"{len(session.prompts)} distinct rows of {log.name} can be replayed, and a pass needs {MIN_PAIRS_TO_PASS}. "
        "Export a longer log."
    )
