"""Convert the bodies of `response_bodies.py` to each API's server-sent events."""

import json

STREAM_HEADERS = {"content-type": "text/event-stream"}


def render_stream(api, body, request_body):
    includes_usage = (request_body.get("stream_options") or {}).get("include_usage")
    events = _list_chat_events(body, includes_usage) if api == "chat" else _EVENT_BUILDERS[api](body)
    return "".join(map(render_event, events)) + ("data: [DONE]\n\n" if api == "chat" else "")


def render_event(event):
    name = event.get("type") or event.get("event_type")
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(event)}\n\n"


def _split_text(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _list_chat_events(body, includes_usage):
    choice = body["choices"][0]
    deltas = [{"role": "assistant"}, *({"content": text} for text in _split_text(choice["message"]["content"]))]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        first, second = _split_text(call["function"]["arguments"])
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": first}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
    head = {"id": body["id"], "object": "chat.completion.chunk", "model": body["model"]}
    for delta, finish_reason in [*((delta, None) for delta in deltas), ({}, choice["finish_reason"])]:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        yield head | {"choices": choices} | ({"usage": None} if includes_usage else {})
    if includes_usage:
        yield head | {"choices": [], "usage": body["usage"]}


def _list_responses_events(body):
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        location = {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty_fields = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty_fields}
        for part in item.get("content", []):
            yield {"type": "response.content_part.added", **location, "part": part | {"text": ""}}
            for text in _split_text(part["text"]):
                yield {"type": "response.output_text.delta", **location, "delta": text, "logprobs": []}
        if "arguments" in item:
            yield {"type": "response.function_call_arguments.delta", **location, "delta": item["arguments"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item | {"status": "completed"}}
    yield {"type": f"response.{body['status']}", "response": body}


def _list_messages_events(body):
    initial_fields = {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": body | initial_fields}
    for index, block in enumerate(body["content"]):
        if block["type"] == "tool_use":
            empty_fields = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": t} for t in _split_text(json.dumps(block["input"]))]
        else:
            empty_fields = {(key := block["type"]): ""}
            deltas = [{"type": f"{key}_delta", key: text} for text in _split_text(block[key])]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty_fields}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": body["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def _list_gemini_events(body):
    candidate = body["candidates"][0]
    *parts, last_part = candidate["content"]["parts"]
    for part in parts:
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}}], "modelVersion": body["modelVersion"]}
    yield body | {"candidates": [candidate | {"content": {"role": "model", "parts": [last_part]}}]}


def _list_interactions_events(body):
    summary = {key: value for key, value in body.items() if key != "steps"}
    yield {"event_type": "interaction.created", "interaction": summary | {"status": "in_progress", "usage": None}}
    for index, step in enumerate(body["steps"]):
        yield {"event_type": "step.start", "index": index, "step": {k: v for k, v in step.items() if k != "content"}}
        for text in (text for part in step.get("content", []) for text in _split_text(part["text"])):
            yield {"event_type": "step.delta", "index": index, "delta": {"type": "text", "text": text}}
        yield {"event_type": "step.stop", "index": index}
    yield {"event_type": "interaction.completed", "interaction": summary}


_EVENT_BUILDERS = {
    "responses": _list_responses_events,
    "messages": _list_messages_events,
    "gemini": _list_gemini_events,
    "interactions": _list_interactions_events,
}
