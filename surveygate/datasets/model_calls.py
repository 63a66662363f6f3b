"""Read the fields that describe a logged model call: its kind, trace, usage, latency, model and columns."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from surveygate.datasets.columns import is_call_column, is_outcome_column, normalize_key
from surveygate.datasets.log_formats import REQUEST_KEYS, RESPONSE_KEYS, deserialize_value

OTHER_STEP_KINDS = frozenset(
    "span event agent tool chain retriever evaluator embedding guardrail prompt parser".split()  # noqa: SIM905
)
# The normalized fields of a tracing tool that identify a row or a user, or describe the deployment or the call.
_TELEMETRY_FIELD = re.compile(
    r"id|(trace|span|parent|project|session|user|run|thread|prompt|request|observation|conversation|reference)\w*ids?"
    r"|type|runtype|(trace|user)?name|environment|\w*(version|release|commit|revision)\w*|system|extra|metadata|events"
    r"|(input|output|child|parent|feedback|usage|cost|score|tool|langgraph|checkpoint|ls(?=[a-z]{3}))\w*|\w*usage"
    r"|serialized|dottedorder|apppath|attachments|indataset|comments|bookmarked|public|manifest\w*|tracetier|\w*edat"
    r"|temperature|topp|stream|promptlabels|(resource)?attributes|scope|spans"
    r"|(completion)?(start|end)time|providedmodelname"
)
_USAGE_KEYS = ("usagedetails", "usage", "usagemetadata", "tokenusage")
_RESPONSE_WRAPPER_KEYS = ("body", "message", "llm_output", "kwargs", "response_metadata", "generations", "output")
_MODEL_KEYS = ("model", "providedmodelname", "modelname", "modelversion", "lsmodelname")
_TOKEN_KEYS = ("inputtokens", "prompttokens", "prompttokencount", "inputusage")


class Layout(NamedTuple):
    """The keys of a record's fields, which depend only on its set of keys. A field that is absent has None."""

    is_telemetry: bool  # the record is one step of a trace
    kind: str | None
    trace_id: str | None
    parent_id: str | None
    id: str | None
    request: str | None
    response: str | None
    metadata: str | None
    columns: tuple[tuple[str, str], ...]  # the name and key of each field that may describe the prompt


@lru_cache(maxsize=1024)
def get_layout(keys: tuple[Any, ...]) -> Layout:
    keys_by_name = {normalize_key(str(key)): key for key in keys}

    def find_key(*names: str) -> Any:
        return next((keys_by_name[name] for name in names if name in keys_by_name), None)

    kind, trace_id = find_key("runtype", "type"), find_key("traceid")
    request, response = find_key(*REQUEST_KEYS, "userprompt"), find_key("reply", *RESPONSE_KEYS)
    is_telemetry = bool(
        not find_key("reply", "prompt", "userprompt")
        and (find_key("input", "inputs") or (response and kind and trace_id))
        and (find_key("runtype") or (kind and trace_id) or (response and (kind or trace_id or find_key("bookmarked"))))
    )
    columns = tuple(
        ("tags" if name == "tracetags" else str(key), key)
        for name, key in keys_by_name.items()
        if name not in ("id", "customid", "reply", *REQUEST_KEYS, *RESPONSE_KEYS)
        and not (is_outcome_column(str(key)) or (is_telemetry and _TELEMETRY_FIELD.fullmatch(name)))
    )
    parent_id = find_key("parentobservationid", "parentrunid", "parentid")
    metadata = find_key("metadata", "extra") if is_telemetry else None
    return Layout(
        is_telemetry, kind, trace_id, parent_id, find_key("customid", "id"), request, response, metadata, columns
    )


@lru_cache(maxsize=4096)
def _is_prompt_metadata(name: str) -> bool:
    """A name that suggests an outcome passes: question_count may fill a placeholder, and slices have their own test."""
    return name == "type" or not (_TELEMETRY_FIELD.fullmatch(normalize_key(name)) or is_call_column(name))


def get_metadata(record: Mapping[str, Any], layout: Layout) -> Mapping[str, Any]:
    """Return Langfuse's `metadata`, or LangSmith's `extra.metadata`."""
    metadata = deserialize_value(record[layout.metadata]) if layout.metadata else None
    if isinstance(metadata, dict) and layout.metadata in ("extra", "Extra"):
        metadata = metadata.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def get_columns(record: Mapping[str, Any], layout: Layout) -> dict[str, Any]:
    """Return the fields of `record` and of its metadata that may describe the user's prompt."""
    columns = {name: record[key] for name, key in layout.columns}
    if layout.metadata:
        for key, cell in get_metadata(record, layout).items():
            if _is_prompt_metadata(key):
                columns[key] = cell
    return columns


def extract_usage(record: Mapping[str, Any], response: Any = None) -> dict[str, Any]:
    """Return those of a recording's `usage`, `model` and `latency_seconds` that `record` or `response` has."""
    fields = normalize_fields(record)
    metadata = normalize_fields(get_metadata(record, get_layout(tuple(record))))
    sources = [fields, *map(normalize_fields, _iterate_wrappers(response)), metadata]
    models = [source[key] for source in sources for key in _MODEL_KEYS if key in source]
    details = {
        "usage": next(filter(None, map(_find_token_counts, sources)), None),
        "model": next((model for model in models if model and isinstance(model, str)), None),
        "latency_seconds": _compute_latency_seconds(fields),
    }
    return {key: value for key, value in details.items() if value is not None}


def normalize_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    return {normalize_key(str(key)): value for key, value in record.items()}


def parse_timestamp(value: Any) -> float | None:
    """Return the Unix time of a datetime, an ISO 8601 string, or a number of seconds, ms, µs or ns."""
    if value is None:
        return None
    with suppress(TypeError, ValueError, OverflowError):
        number = float(value)
        return next((number / scale for scale in (1, 1e3, 1e6, 1e9) if 0 < number / scale < 1e11), None)
    with suppress(TypeError, ValueError, OverflowError):
        time = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None


def _iterate_wrappers(response: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield each object around the reply in `response`, from the outermost."""
    if depth > 6:
        return
    if isinstance(response, list) and response:
        yield from _iterate_wrappers(response[-1], depth + 1)
    elif isinstance(response, dict) and "questions" not in response:
        yield response
        for key in _RESPONSE_WRAPPER_KEYS:
            yield from _iterate_wrappers(response.get(key), depth + 1)


def _find_token_counts(fields: dict[str, Any]) -> dict[str, Any] | None:
    for usage in (*[deserialize_value(fields[key]) for key in _USAGE_KEYS if key in fields], fields):
        counts = usage if usage is fields else normalize_fields(usage) if isinstance(usage, Mapping) else {}
        if usage is not fields and all(counts.get(side) not in (None, "") for side in ("input", "output")):
            # Langfuse's counts are disjoint: "input" excludes "input_cached_tokens".
            with suppress(TypeError, ValueError, OverflowError):
                return {
                    f"{side}_tokens": sum(float(count or 0) for key, count in counts.items() if side in key)
                    for side in ("input", "output")
                } | {"total_tokens": counts.get("total")}
        if any(counts[key] not in (None, "") for key in counts.keys() & _TOKEN_KEYS):
            return {key: count for key, count in counts.items() if "token" in key or key.endswith("usage")}
    return None


def _compute_latency_seconds(fields: dict[str, Any]) -> Any:
    """A field named `latency` is ignored, because Langfuse writes it in seconds or in ms, depending on the export."""
    if fields.get("latencyseconds") not in (None, ""):
        return fields["latencyseconds"]
    start, end = parse_timestamp(fields.get("starttime")), parse_timestamp(fields.get("endtime"))
    if start and end:
        return round(end - start, 6)
    if (milliseconds := fields.get("latencyms") or fields.get("durationms")) is not None:
        with suppress(TypeError, ValueError, OverflowError):
            return float(milliseconds) / 1000
    return None
