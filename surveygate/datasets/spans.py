"""Convert an OpenTelemetry span, with GenAI or OpenInference attributes, to a record like Langfuse's."""

import re
from functools import lru_cache
from typing import Any

from surveygate.datasets.log_formats import deserialize_value
from surveygate.errors import InputError

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "completion")
_ERROR_STATUS_CODES = (2, "STATUS_CODE_ERROR", "ERROR")
_CONTAINER_KINDS = frozenset(("arrayValue", "array_value", "kvlistValue", "kvlist_value"))
_MESSAGE_PATH_NOISE = re.compile(r"\b(message|message_content|tool_call)\.")
_CONVENTION_PREFIX = re.compile(
    r"(gen_ai|llm|openinference|ai|input|output|http|url|server|error|exception|code|thread|otel|openai|anthropic|gcp"
    r"|traceloop|langfuse|langsmith|operation|resource|logfire|event|tag|network|rpc)\."
)
_PROPERTY_PREFIX = re.compile(
    r"^(traceloop\.association\.properties|ai\.telemetry\.metadata|lang\w+\.(\w+\.)?metadata|metadata|app)\."
)
# Field -> the attributes that can hold it, in order of precedence. A name that ends with "." is a flattened list.
_FIELD_ATTRIBUTES = {
    "input": (
        *("gen_ai.input.messages", "llm.input_messages.", "gen_ai.prompt.", "gen_ai.prompt", "ai.prompt.messages"),
        *("input.value", "langfuse.observation.input"),
    ),
    "output": (
        *("gen_ai.output.messages", "llm.output_messages.", "gen_ai.completion.", "gen_ai.completion"),
        *("ai.response.object", "ai.response.text", "output.value", "langfuse.observation.output"),
    ),
    "system": ("gen_ai.system_instructions",),
    "model": (
        *("gen_ai.response.model", "llm.response.model_name", "llm.model_name", "gen_ai.request.model"),
        *("llm.request.model_name", "ai.model.id"),
    ),
    "input_tokens": (
        *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
        "ai.usage.promptTokens",
    ),
    "output_tokens": (
        *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
        "ai.usage.completionTokens",
    ),
    "finish_reason": ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason"),
    "error": ("error.type",),
    "tags": ("tag.tags", "langfuse.trace.tags"),
    "metadata": ("metadata",),
}


def convert_span(span: dict[str, Any], location: str) -> dict[str, Any] | InputError:
    """Return the record for `span`, or an `InputError` if it is malformed."""
    try:
        return _convert_span(span)
    except AttributeError, LookupError, TypeError, ValueError, RecursionError:
        return InputError(f"{location}: the span's attributes are not valid OTLP JSON.")


def _convert_span(span: dict[str, Any]) -> dict[str, Any]:
    attributes = _decode_attributes(span.get("attributes"))
    for event in span.get("events") or ():
        if event.get("name") == "gen_ai.client.inference.operation.details":
            attributes |= _decode_attributes(event.get("attributes"))
    context = span.get("context") or span
    record: dict[str, Any] = {
        "type": "GENERATION" if _is_model_call(attributes) else "SPAN",
        "id": context.get("spanId") or context.get("span_id"),
        "traceId": context.get("traceId") or context.get("trace_id"),
        "parentId": span.get("parentSpanId") or span.get("parent_span_id") or span.get("parent_id"),
        "name": span.get("name"),
        "startTime": span.get("startTimeUnixNano") or span.get("start_time_unix_nano") or span.get("start_time"),
        "endTime": span.get("endTimeUnixNano") or span.get("end_time_unix_nano") or span.get("end_time"),
        "input": None,
    }
    properties, scalar_fields, list_fields = _map_attributes(tuple(attributes))
    for field, key in scalar_fields:
        record[field] = attributes[key]
    for field, paths in list_fields:
        record[field] = _unflatten_messages(paths, attributes)
    if properties:
        metadata = deserialize_value(record.get("metadata"))
        record["metadata"] = {name: attributes[key] for name, key in properties}
        record["metadata"] |= metadata if isinstance(metadata, dict) else {}
    status = span.get("status")
    if isinstance(status, dict) and status.get("code", status.get("status_code")) in _ERROR_STATUS_CODES:
        record["level"] = "ERROR"
    return record


def _is_model_call(attributes: dict[str, Any]) -> bool:
    if kind := attributes.get("openinference.span.kind") or attributes.get("langfuse.observation.type"):
        return kind.upper() in ("LLM", "GENERATION")
    if operation := attributes.get("gen_ai.operation.name") or attributes.get("llm.request.type"):
        return operation in _MODEL_OPERATIONS
    return not attributes.keys().isdisjoint(
        ("gen_ai.output.messages", "gen_ai.completion.0.content", "gen_ai.completion", "ai.prompt.messages")
    )


def _decode_attributes(attributes: Any) -> dict[str, Any]:
    if isinstance(attributes, dict):  # the SDK's console exporter writes plain values
        return dict(attributes)
    return {item["key"]: _decode_value(item.get("value")) for item in attributes or ()}


def _decode_value(value: dict[str, Any] | None) -> Any:
    for kind, content in value.items() if value else ():
        if kind not in _CONTAINER_KINDS:
            return content
        items = content.get("values", ())
        return list(map(_decode_value, items)) if kind.startswith("array") else _decode_attributes(items)
    return None


type _Names = list[tuple[str, str]]  # the name of each field, and of its attribute
type _Paths = list[tuple[list[str], str]]  # the nested keys of each flattened attribute, with its name


@lru_cache(maxsize=256)
def _map_attributes(keys: tuple[str, ...]) -> tuple[_Names, _Names, list[tuple[str, _Paths]]]:
    """Return the attributes of the application's own properties, of scalar fields, and of flattened lists."""
    properties = [
        (_PROPERTY_PREFIX.sub("", key), key)
        for key in keys
        if key != "metadata" and (_PROPERTY_PREFIX.match(key) or not _CONVENTION_PREFIX.match(key))
    ]
    scalar_fields, list_fields = [], []
    for field, names in _FIELD_ATTRIBUTES.items():
        for name in names:
            if name in keys:
                scalar_fields.append((field, name))
                break
            members = [key for key in keys if name.endswith(".") and re.match(rf"{re.escape(name)}\d+\.", key)]
            if members:
                paths = [(_MESSAGE_PATH_NOISE.sub("", key.removeprefix(name)).split("."), key) for key in members]
                list_fields.append((field, paths))
                break
    return properties, scalar_fields, list_fields


def _unflatten_messages(paths: _Paths, attributes: dict[str, Any]) -> list[dict[str, Any]]:
    root: dict[str, Any] = {}
    for (*parents, leaf), key in paths:
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = attributes[key]
    messages = _list_numbered_values(root)
    for message in messages:
        if "contents" in message:
            message["content"] = _list_numbered_values(message.pop("contents"))
        if "tool_calls" in message:
            message["tool_calls"] = _list_numbered_values(message["tool_calls"])
    return messages


def _list_numbered_values(values: dict[str, Any]) -> list[Any]:
    return [values[key] for key in sorted(values, key=int)]
