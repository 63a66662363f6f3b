"""After a failure, generate with subsets of the edits to find which one moved each metric. The verdict is final."""

from dataclasses import replace
from functools import partial

import numpy as np

from surveygate.attribution.edited_lines import list_edited_lines
from surveygate.attribution.edits import EditSet
from surveygate.attribution.likelihood import list_attribution_targets
from surveygate.attribution.narrowing import Narrowing
from surveygate.attribution.notes import describe_unresolved_metrics
from surveygate.attribution.search import MAX_SEARCH_CALLS, AttributionResult
from surveygate.errors import GenerationError, RunAbortedError
from surveygate.llm.request import RequestGroup
from surveygate.pipeline.analysis import create_table_builder
from surveygate.pipeline.generators import TemplateSampleGenerator, create_parser
from surveygate.pipeline.result_builder import prepend_notes
from surveygate.pipeline.session import Session
from surveygate.results import AttributedEdit, ComparisonResult, Measurements
from surveygate.sources.application import ApplicationTemplate
from surveygate.sources.changes import Change
from surveygate.sources.side import Side
from surveygate.support.process import HANDLED_EXCEPTIONS, convert_exception
from surveygate.surveys.sample import GenerationResult, Sample
from surveygate.surveys.survey import InvalidReply

_SUBJECT = "a part of the change"
_FIRST_REPLICATE_INDEX = 2  # the comparison uses 0 and 1


def has_attribution_targets(comparison: ComparisonResult) -> bool:
    measurements = comparison.measurements
    return bool(comparison.verdict == "fail" and measurements and list_attribution_targets(measurements.analysis))


def find_edits(session: Session, change: Change, head_side: Side) -> EditSet | None:
    """Return the edits of `change`, or None if attribution is turned off or has nothing to choose from."""
    is_enabled = (
        session.options.explain and session.policy.rules.explain and not isinstance(change.head, ApplicationTemplate)
    )
    if not (is_enabled and change.base and change.head):
        return None
    edit_set = EditSet(change.base, change.head, head_side, session.rules_side)
    return edit_set if edit_set.edits else None


def attribute_drift(
    session: Session, comparison: ComparisonResult, edit_set: EditSet, abort_error: RunAbortedError | None
) -> ComparisonResult:
    """Return `comparison` with its `causes`. An error or an interrupt only adds a note, as does `abort_error`."""
    assert comparison.measurements
    analysis = comparison.measurements.analysis
    targets = list_attribution_targets(analysis)
    metric_names, narrowing = [target.name for target in targets], Narrowing(edit_set, targets)
    seed, stop_notes = int(comparison.fingerprint, 16), []
    try:
        while not narrowing.is_finished:
            if abort_error:
                raise abort_error
            narrowing.record_result(
                session.run_coroutine(_run_search(session, comparison.measurements, narrowing, seed))
            )
    except GenerationError:
        narrowing.record_result(AttributionResult(has_invalid_variants=True))
    except HANDLED_EXCEPTIONS as exception:
        error = convert_exception(exception, session.policy.include_excerpts)
        stop_notes.append(f"The search for the edit that did it stopped. {error}")
    causes = [
        AttributedEdit(
            edit.description,
            edit.path,
            edit.line,
            [name for name in metric_names if narrowing.causes.get(name) is edit],
            list_edited_lines(edit, edit_set.head.request.model),
        )
        for edit in dict.fromkeys(narrowing.causes[name] for name in metric_names if name in narrowing.causes)
    ]
    notes = describe_unresolved_metrics(narrowing, analysis, metric_names, edit_set)
    return prepend_notes(replace(comparison, causes=causes, notes=[*comparison.notes, *stop_notes]), *notes)


async def _run_search(
    session: Session, measurements: Measurements, narrowing: Narrowing, seed: int
) -> AttributionResult:
    pairing, group = measurements.all_pairing, RequestGroup(_SUBJECT, cache_policy=session.cache_policy)
    table_builder = create_table_builder(session.policy, [prompt.text for prompt in session.prompts])
    search = narrowing.create_search(*table_builder.build_tables(pairing), seed, session.options.batch)
    edit_set, targets = narrowing.edit_set, narrowing.targets
    first_replicate_index = _FIRST_REPLICATE_INDEX + narrowing.search_count * MAX_SEARCH_CALLS
    prompts = [pairing.head[index].prompt._replace(occurrence_index=0) for index in search.pair_indices.tolist()]

    async def generate_variant(offset: int, index: int) -> GenerationResult:
        call_index = offset + index
        template = edit_set.build_template(np.flatnonzero(search.design_matrix[call_index]).tolist())
        parser = create_parser(template, edit_set.base, edit_set.head, session.policy)
        generator = TemplateSampleGenerator(session.client, template, parser, group)
        return await generator.generate_sample(prompts[call_index], first_replicate_index + call_index)

    pair_count, is_judged = len(pairing.base), any(target.fault is not None for target in targets)
    for start, stop in zip((0, *search.interim_sample_sizes), search.interim_sample_sizes, strict=False):
        (results,) = await session.run_tasks([partial(generate_variant, start)], stop - start, is_judged)
        # A subset of the edits may make an invalid request, so a failure counts as an invalid reply.
        table = table_builder.add_samples(
            [
                result if isinstance(result, Sample) else Sample(prompt, InvalidReply("empty"))
                for prompt, result in zip(prompts[start:stop], results, strict=True)
            ]
        )
        base, head, variants = map(table.take, np.split(np.arange(len(table)), [pair_count, 2 * pair_count]))
        if attribution := search.analyze_samples(base, head, variants):
            return attribution
    raise AssertionError("The final analysis always decides.")
