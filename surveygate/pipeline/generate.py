"""`surveygate generate`: make a recording from one request template."""

from surveygate.datasets.columns import get_display_name
from surveygate.errors import InputError
from surveygate.llm.options import RunOptions
from surveygate.llm.request import Json, TokenCounts, Usage
from surveygate.pipeline.missing_data import count_failures, get_most_common_failure, validate_failure_rate
from surveygate.pipeline.result_builder import ResultBuilder
from surveygate.pipeline.session import open_single_side_session
from surveygate.repository.trees import Tree
from surveygate.results import RunResult
from surveygate.sources.project import Project
from surveygate.support.fingerprint import compute_fingerprint
from surveygate.support.text import truncate_list
from surveygate.surveys.recordings import RESERVED_KEYS
from surveygate.surveys.sample import Sample, list_samples


def generate_records(
    project: Project, options: RunOptions, tree: Tree, source: str | None
) -> tuple[list[Json], RunResult]:
    records: list[Json] = []

    async def add_records(builder: ResultBuilder) -> None:
        (results,) = await session.generate_samples([session.create_generator(templates[0])], session.prompts)
        validate_failure_rate(results)
        if failure_count := count_failures(results):
            reason = get_most_common_failure(results)
            builder.notes.append(f"Prompts left out because their request failed: {failure_count} ({reason}).")
        records.extend(map(_serialize_sample, list_samples(results)))

    with open_single_side_session(project, options, tree, source) as (session, templates):
        if len(templates) > 1:
            names = ", ".join(truncate_list([str(template.source) for template in templates], 10))
            raise InputError(f"The config has several sources ({names}). Choose one with --source.")
        return records, session.collect_results(RunResult("generate"), add_records)


def _serialize_sample(sample: Sample) -> Json:
    """Return one row of a recording."""
    prompt, response, record_id = sample.prompt, sample.response, sample.prompt.columns.get("id")
    assert response
    total = sample.usage or Usage()
    tokens, latency = total.tokens, total.latency_seconds
    models = sorted({call.model_version or (call.request.model if call.request else "") for call in sample.calls})
    usage = {"input_tokens": tokens.input_tokens, "output_tokens": tokens.output_tokens}
    return {
        "id": compute_fingerprint([prompt.text, prompt.occurrence_index], 12) if record_id in ("", None) else record_id,
        "prompt": prompt.text,
        "reply": response.text,
        "model": " + ".join(models),
        **({"stopped": response.finish_reason} if response.finish_reason else {}),
        **({} if tokens == TokenCounts() else {"usage": usage}),
        **({} if latency is None else {"latency_seconds": round(latency, 4)}),
        **{
            get_display_name(name): value for name, value in prompt.columns.items() if name.lower() not in RESERVED_KEYS
        },
    }
