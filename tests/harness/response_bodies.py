"""Response bodies in each API's format. With `tool_name`, `text` is the argument of a tool call that follows prose."""

import base64
import json
import struct

PROSE = "Here is the survey."
_INPUT_TOKENS = 250
EMBEDDING, EMBEDDING_TOKENS = [0.5, -0.25, 1.0], 40


def get_token_limit(body):
    fields = body | (body.get("generationConfig") or body.get("generation_config") or {})
    names = ("max_completion_tokens", "max_tokens", "max_output_tokens", "maxOutputTokens")
    return next(filter(None, map(fields.get, names)), None)


def get_tool_name(body):
    """Return the name of the first tool that the request offers, if any."""
    for tool in body.get("tools") or body.get("functions") or []:
        declarations = tool.get("functionDeclarations") or tool.get("function_declarations")
        return (declarations[0] if declarations else tool.get("function", tool))["name"]
    return None


def get_tool_name_until_result(body):
    """End a tool loop after one step: return no tool once the request holds a tool's result."""
    markers = ("tool_call_id", "function_call_output", "tool_result", "functionResponse", "function_result")
    return None if any(f'"{marker}"' in json.dumps(body) for marker in markers) else get_tool_name(body)


def _parse_arguments(text):
    try:
        return json.loads(text)
    except ValueError:
        return {}


def _build_chat_body(model, text, tool_name, output_tokens, is_truncated):
    message = {"role": "assistant", "content": PROSE if tool_name else text}
    if tool_name:
        message["tool_calls"] = [{"id": "1", "type": "function", "function": {"name": tool_name, "arguments": text}}]
    finish_reason = "length" if is_truncated else "tool_calls" if tool_name else "stop"
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    usage = {"prompt_tokens": _INPUT_TOKENS, "completion_tokens": output_tokens}
    return {"id": "1", "object": "chat.completion", "model": model, "choices": [choice], "usage": usage}


def _build_responses_body(model, text, tool_name, output_tokens, is_truncated):
    content = [{"type": "output_text", "text": PROSE if tool_name else text, "annotations": []}]
    output = [
        {"id": "rs_1", "type": "reasoning", "summary": []},
        {"id": "msg_1", "type": "message", "role": "assistant", "content": content},
    ]
    if tool_name:
        output.append({"id": "fc_1", "type": "function_call", "call_id": "1", "name": tool_name, "arguments": text})
    usage = {"input_tokens": _INPUT_TOKENS, "output_tokens": output_tokens}
    body = {"id": "1", "object": "response", "model": model, "status": "completed", "output": output, "usage": usage}
    body["created_at"] = 0
    if is_truncated:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return body


def _build_messages_body(model, text, tool_name, output_tokens, is_truncated):
    content = [
        {"type": "thinking", "thinking": "Hm.", "signature": ""},
        {"type": "text", "text": PROSE if tool_name else text},
    ]
    if tool_name:
        content.append({"type": "tool_use", "id": "1", "name": tool_name, "input": _parse_arguments(text)})
    stop_reason = "max_tokens" if is_truncated else "tool_use" if tool_name else "end_turn"
    usage = {"input_tokens": _INPUT_TOKENS, "output_tokens": output_tokens}
    head = {"id": "1", "type": "message", "role": "assistant", "model": model}
    return head | {"content": content, "stop_reason": stop_reason, "usage": usage}


def _build_gemini_body(model, text, tool_name, output_tokens, is_truncated):
    parts = [{"text": "Hm.", "thought": True}, {"text": PROSE if tool_name else text}]
    if tool_name:
        parts.append({"functionCall": {"name": tool_name, "args": _parse_arguments(text)}})
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "MAX_TOKENS" if is_truncated else "STOP"}
    thinking_tokens = output_tokens // 3
    usage = {
        "promptTokenCount": _INPUT_TOKENS,
        "candidatesTokenCount": output_tokens - thinking_tokens,
        "thoughtsTokenCount": thinking_tokens,
    }
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}


def _build_interactions_body(model, text, tool_name, output_tokens, is_truncated):
    content = [{"type": "text", "text": PROSE if tool_name else text}]
    steps = [{"type": "thought", "signature": ""}, {"type": "model_output", "content": content}]
    if tool_name:
        steps.append({"type": "function_call", "id": "1", "name": tool_name, "arguments": _parse_arguments(text)})
    status = "incomplete" if is_truncated else "requires_action" if tool_name else "completed"
    thinking_tokens = output_tokens // 3
    usage = {
        "total_input_tokens": _INPUT_TOKENS,
        "total_output_tokens": output_tokens - thinking_tokens,
        "total_thought_tokens": thinking_tokens,
    }
    return {"id": "1", "model": model, "status": status, "steps": steps, "usage": usage}


def build_embeddings_body(path, body):
    if path.endswith(":embedContent"):
        return {"embedding": {"values": EMBEDDING}}
    if path.endswith(":batchEmbedContents"):
        return {"embeddings": [{"values": EMBEDDING} for _ in body["requests"]]}
    is_base64 = body.get("encoding_format") == "base64"
    vector = base64.b64encode(struct.pack("<3f", *EMBEDDING)).decode() if is_base64 else EMBEDDING
    input_count = len(body["input"]) if isinstance(body["input"], list) else 1
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(input_count)]
    usage = {"prompt_tokens": EMBEDDING_TOKENS, "total_tokens": EMBEDDING_TOKENS}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}


RESPONSE_BUILDERS = {
    "chat": _build_chat_body,
    "responses": _build_responses_body,
    "messages": _build_messages_body,
    "gemini": _build_gemini_body,
    "interactions": _build_interactions_body,
}
