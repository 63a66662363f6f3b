"""`surveygate prompts`: curate user prompts from a log."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from tabulate import tabulate

from surveygate.config.settings import Config, Rules
from surveygate.datasets.column_values import get_cell
from surveygate.datasets.columns import create_column_key, get_display_name, is_outcome_column, normalize_key
from surveygate.datasets.selection import PromptCurator, PromptFilters, SampleCutoff, shuffle_prompts
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import InputError
from surveygate.metrics.column_slices import select_columns
from surveygate.metrics.slice_discovery import find_slice_members, index_slices, select_filling_indices
from surveygate.pipeline.user_prompts import load_prompt_files
from surveygate.support.text import escape_log_commands
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.survey import Survey

_IDENTITY_COLUMN = re.compile(
    r"(^|_)(user|customer|client|account|author|owner|by|company|org|organi[sz]ation|tenant|session|e?mail|phone|ip"
    r"|address|key|u?uid|first|last|full|sur)(_?(id|name|number))?$|^name$"
)


def curate_log(
    log: Path,
    config: Config,
    column: str | None,
    filters: PromptFilters,
    sample_size: int | None,
    seed: int,
    kept_columns: Sequence[str],
    is_stratified: bool = False,
) -> tuple[list[dict[str, Any]], str]:
    """Return the sampled records and a table of counts.

    Other columns may be personal, so a record has only `id`, `kept_columns` and, if `is_stratified`, those of slices.
    """
    parser, settings = SurveyParser(config.mapping), config.rules.slices

    def count_questions(reply: Any) -> int | None:
        return len(survey.questions) if isinstance(survey := parser.parse_reply(reply), Survey) else None

    curator = PromptCurator(filters, count_questions)
    names = ["id", *kept_columns, *((settings.columns or ()) if is_stratified else ())]
    # Slices are defined over every prompt that passes the filters, so a stratified sample has no cutoff.
    cutoff = SampleCutoff(sample_size, seed) if sample_size and not is_stratified else None
    logged_prompts = load_prompt_files(log).read_prompts(column or config.prompt_column)
    filtered_prompts = curator.filter_prompts(_validate_kept_columns(logged_prompts, kept_columns, log), cutoff)
    prompts = shuffle_prompts((_keep_columns(prompt, names, is_stratified) for prompt in filtered_prompts), seed)
    if not curator.read_count:
        raise InputError(f"{log} holds no prompts.")
    sampled = prompts[:sample_size]
    table = _format_counts(curator, len(prompts), len(sampled))
    if not sampled:
        raise InputError(
            f"No prompt of {log} is left. `surveygate prompts --help` shows how to adjust each filter.\n{table}"
        )
    if is_stratified:
        if settings.columns is None:
            names += _list_slice_columns(prompts, filters.keep_personal_data)
        prompts = [_keep_columns(prompt, names) for prompt in prompts]
        sampled, slice_table = _sample_slices(prompts, config.rules, len(sampled))
        table += f"\n\n{slice_table}"
    names_by_key = {normalize_key(name): name for name in reversed(names)}
    return [{**{names_by_key[k]: v for k, v in p.columns.items()}, "prompt": p.text} for p in sampled], table


def _validate_kept_columns(prompts: Iterable[UserPrompt], names: Sequence[str], log: Path) -> Iterator[UserPrompt]:
    """Yield `prompts`, then raise `InputError` if there were some and none had one of the columns `names`."""
    missing_names, prompt = names, None
    for prompt in prompts:
        if missing_names:
            columns = _keep_columns(prompt, missing_names).columns
            missing_names = [name for name in missing_names if normalize_key(name) not in columns]
        yield prompt
    if prompt and missing_names:
        raise InputError(f"--keep {missing_names[0]}: {log} has no such column.")


def _format_counts(curator: PromptCurator, kept_count: int, sampled_count: int) -> str:
    rows = [("read", curator.read_count), *((f"dropped: {name}", count) for name, count in curator.drop_counts.items())]
    rows += [("kept", kept_count), ("sampled", sampled_count)]
    if not curator.unexamined_count:
        return tabulate(rows, tablefmt="plain", intfmt=",")
    rows.insert(2, ("not examined", curator.unexamined_count))
    examined_count = curator.read_count - curator.drop_counts["duplicates"] - curator.unexamined_count
    return (
        f"{tabulate(rows, tablefmt='plain', intfmt=',')}\n"
        f"The filters after duplicates examined {examined_count:,} prompts. The others could not enter the sample.\n"
        "--sample 0 examines and counts every prompt."
    )


def _keep_columns(prompt: UserPrompt, names: Sequence[str], keeps_slice_candidates: bool = False) -> UserPrompt:
    columns = {
        create_column_key(name): cell
        for name in names
        if (cell := get_cell(prompt.columns, name)) is not None or normalize_key(name) in prompt.columns
    }
    if keeps_slice_candidates:
        columns |= {key: cell for key, cell in prompt.columns.items() if _is_slice_candidate(get_display_name(key))}
    return prompt._replace(columns=columns)


@lru_cache(maxsize=4096)
def _is_slice_candidate(name: str) -> bool:
    return not (is_outcome_column(name) or _IDENTITY_COLUMN.search(name))


def _list_slice_columns(prompts: Sequence[UserPrompt], keep_personal_data: bool) -> list[str]:
    return [
        column.name
        for column in select_columns(prompts, None)
        if min(map(len, column.indices_by_value.values())) < len(prompts)
        and (keep_personal_data or not column.has_personal_data)
    ]


def _sample_slices(prompts: Sequence[UserPrompt], rules: Rules, sample_size: int) -> tuple[list[UserPrompt], str]:
    """Fill the slices in rotation, then the rest of `sample_size` in order. Return that sample and its counts."""
    members = find_slice_members(prompts, rules.slices, rules.quote is not False)
    rotation = chain.from_iterable(zip_longest(*select_filling_indices(members, prompts)))
    filling_indices = dict.fromkeys(index for index in rotation if index is not None)
    indices = list(filling_indices | dict.fromkeys(range(sample_size)))[:sample_size]
    sampled = [prompts[index] for index in sorted(indices)]
    rows = [
        (s.name, s.prompt_count, len(index_slices([s], sampled)[s]) if sample_size < len(prompts) else s.prompt_count)
        for s in members
    ]
    table = tabulate(rows, ["slice", "kept", "sampled"], tablefmt="plain", intfmt=",") if rows else "No slices."
    if len(filling_indices) > sample_size:
        table += f"\nFilling every slice requires --sample {len(filling_indices)}."
    return sampled, escape_log_commands(table)
