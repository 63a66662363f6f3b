"""A fake of OpenAI, Azure, Anthropic and Gemini that responds from the corpus, with streams, embeddings and batches."""

import json
import random
import re
import time
from datetime import UTC, datetime

from tests.harness import corpus
from tests.harness.response_bodies import RESPONSE_BUILDERS, build_embeddings_body, get_token_limit, get_tool_name
from tests.harness.response_streams import STREAM_HEADERS, render_stream
from tests.harness.server import Server

API_KEY = "sk-test-0123456789abcdefghij"
_API_BY_PATH_SUFFIX = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "messages",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
    "/interactions": "interactions",
    "/embeddings": "embeddings",
    ":embedContent": "embeddings",
    ":batchEmbedContents": "embeddings",
}
_METADATA_KEYS = ("type", "role", "cache_control")
_PROMPT_ENCODERS = (
    str,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
)


def extract_texts(value):
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in _METADATA_KEYS]
    if isinstance(value, list):
        return [text for item in value for text in extract_texts(item)]
    return [value] if isinstance(value, str) else []


def extract_messages(body):
    """Return the system text and the last user text of a request to any API."""
    turns = body.get("messages") or body.get("contents") or body["input"]
    turns = turns if isinstance(turns, list) else [turns]
    turn_by_role = {turn.get("role", "user") if isinstance(turn, dict) else "user": turn for turn in turns}
    system_parts = [body.get(key) for key in ("system", "instructions", "systemInstruction", "system_instruction")]
    system_parts += [turn_by_role.get("system"), turn_by_role.get("developer")]
    return "".join(extract_texts(system_parts)), "".join(extract_texts(turn_by_role.get("user")))


def get_corpus_reply(body):
    full_text, user_text = " ".join(extract_texts(body)), extract_messages(body)[1]
    has_drift = "Good practice" in full_text or "sol" in body["model"]
    replies = corpus.load_replies("v2" if has_drift else "v1-again" if "Thank you." in full_text else "v1")
    if reply := replies.get(user_text):
        return reply
    for text in (user_text, full_text):  # in this order, because a few-shot example may hold another corpus prompt
        for encode_prompt in _PROMPT_ENCODERS:
            if matches := [prompt for prompt in replies if encode_prompt(prompt) in text]:
                return replies[max(matches, key=len)]
    raise LookupError("The request holds no prompt of the corpus.")


def extract_judge_input(body):
    """Return the user prompt and survey in a request to the judge, or None for any other request."""
    system_text, user_text = extract_messages(body)
    return json.loads(user_text) if system_text.startswith("You are a survey methodologist. You review") else None


def is_batch_creation(request):
    return request.method == "POST" and request.path.endswith("/batches")


def create_error_response(status, message, headers=(), **details):
    return status, {"error": {"message": message, **details}}, headers


def create_provider_environment(url):
    urls = dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AZURE_OPENAI_ENDPOINT"), url)
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AZURE_OPENAI_API_KEY"), API_KEY)
    return {"OPENAI_BASE_URL": f"{url}/v1"} | urls | keys


def _detect_api(path):
    return next((api for suffix, api in _API_BY_PATH_SUFFIX.items() if path.endswith(suffix)), None)


class FakeProvider(Server):
    def __init__(self, ssl_context=None):
        super().__init__(ssl_context)
        self.write_reply = get_corpus_reply
        self.judge_survey = lambda judge_input: {}  # returns the checklist items with faults, or the raw reply text
        self.select_tool = get_tool_name  # returns the name of the tool to call, or None
        self.judge_inputs = []
        self.latency = 0.0  # seconds, or a function of the request
        self.model_version = "2027-01-01"
        self.output_tokens = 600  # or a function of the body
        self.billed_tokens = []
        self.headers = {}
        self.answered_bodies = []
        self.batches = {}
        self.finishes_batches = True
        self.inject_row_fault = lambda body: None  # may return "expired" or "errored"
        self._files = {}
        self._batch_listing = []

    def get_environment(self):
        return create_provider_environment(self.url)

    def handle_request(self, request):
        if api := _detect_api(request.path):
            headers, model_match = self.headers, re.search(r"/(?:models|deployments)/([^/:]+)", request.path)
            time.sleep(self.latency(request) if callable(self.latency) else self.latency)
            if api == "embeddings":
                return 200, build_embeddings_body(request.path, request.json), headers
            body = self.create_completion(request.json, api, model_match and model_match[1])
            if request.json.get("stream") or ":stream" in request.path:
                return 200, render_stream(api, body, request.json), headers | STREAM_HEADERS
            return 200, body, headers
        segments = request.path.removeprefix("/openai").removeprefix("/v1").strip("/").split("/")
        if request.method == "GET" and segments[-1] == "batches":
            return 200, {"data": self._batch_listing[::-1], "has_more": False}
        if segments[0] == "messages":
            return 200, self._handle_anthropic_batch(request, segments[2:])
        return 200, self._handle_openai_batch(request, segments)

    def create_completion(self, body, api="chat", path_model=None):
        full_body = {"model": path_model} | body
        judge_input = extract_judge_input(full_body)
        text = self._write_judge_reply(full_body, judge_input) if judge_input else self.write_reply(full_body)
        full_length = self.output_tokens(full_body) if callable(self.output_tokens) else self.output_tokens
        length = min(full_length, get_token_limit(body) or full_length)
        self.answered_bodies.append(body)
        self.billed_tokens.append(length)
        model, is_truncated = f"{full_body['model']}-{self.model_version}", length < full_length
        text = text[:50] if is_truncated else text
        return RESPONSE_BUILDERS[api](model, text, self.select_tool(body), length, is_truncated)

    def _write_judge_reply(self, body, judge_input):
        self.judge_inputs.append(judge_input)
        default_answers = json.loads(extract_messages(body)[0].rpartition("gets: ")[2])
        answers = self.judge_survey(judge_input)
        return answers if isinstance(answers, str) else json.dumps(default_answers | answers)

    def _create_batch(self, rows, **listing_fields):
        batch_id = f"batch{len(self.batches)}"
        self._batch_listing.append({"id": batch_id, **listing_fields})
        self.batches[batch_id] = random.Random(0).sample(rows, len(rows))
        return batch_id

    def _handle_openai_batch(self, request, segments):
        if segments == ["files"]:
            rows = [json.loads(line) for line in request.data.splitlines() if line.startswith(b'{"custom_id"')]
            self._files[file_id := f"file{len(self._files)}"] = rows
            return {"id": file_id}
        if segments == ["batches"]:
            file_id = request.json["input_file_id"]
            return {"id": self._create_batch(self._files[file_id], input_file_id=file_id), "status": "validating"}
        if segments[0] == "files":
            return "\n".join(map(json.dumps, self._files[segments[1]]))
        batch_id = segments[1]
        if not self.finishes_batches:
            return {"id": batch_id, "status": "in_progress"}
        output_file_id, error_file_id = f"{batch_id}-out", f"{batch_id}-err"
        if output_file_id not in self._files:
            self._files[output_file_id], self._files[error_file_id] = [], []
            for row in self.batches[batch_id]:
                fault = self.inject_row_fault(row["body"])
                if fault == "expired":
                    result = {"response": None, "error": {"code": "batch_expired", "message": "Expired."}}
                elif fault:
                    result = {"response": {"status_code": 500, "body": {"error": {"message": "Server error."}}}}
                else:
                    body = self.create_completion(row["body"], _detect_api(row["url"]))
                    result = {"response": {"status_code": 200, "body": body}}
                self._files[error_file_id if fault else output_file_id].append(
                    {"custom_id": row["custom_id"], **result}
                )
        status = "expired" if self._files[error_file_id] else "completed"
        return {"id": batch_id, "status": status, "output_file_id": output_file_id, "error_file_id": error_file_id}

    def _handle_anthropic_batch(self, request, segments):
        if not segments:
            rows, now = request.json["requests"], datetime.now(UTC).isoformat()
            batch_id = self._create_batch(rows, created_at=now, request_counts={"processing": len(rows), "errored": 0})
            return {"id": batch_id, "processing_status": "in_progress"}
        if len(segments) == 1:
            status = "ended" if self.finishes_batches else "in_progress"
            return {"id": segments[0], "processing_status": status, "results_url": f"{self.url}{request.path}/results"}
        lines = []
        for row in self.batches[segments[0]]:
            result = {"type": self.inject_row_fault(row["params"]) or "succeeded"}
            if result["type"] == "succeeded":
                result["message"] = self.create_completion(row["params"], "messages")
            elif result["type"] == "errored":
                result["error"] = {"type": "error", "error": {"type": "api_error", "message": "Server error."}}
            lines.append(json.dumps({"custom_id": row["custom_id"], "result": result}))
        return "\n".join(lines)


class RateLimit:
    """An `inject_fault` function that accepts `rate` requests per second, as a token bucket or in fixed windows."""

    def __init__(self, provider, rate, is_fixed_window=False, sends_headers=False):
        self._provider, self._rate = provider, rate
        self._is_fixed_window, self._sends_headers = is_fixed_window, sends_headers
        self._remaining, self._refill_time = rate, 0.0
        self.accepted_times, self.rejection_count = [], 0

    def __call__(self, request):
        now, refill_time = request.time, self._refill_time
        elapsed_seconds = int(now) - int(refill_time) if self._is_fixed_window else max(now - refill_time, 0)
        self._remaining = min(self._rate, self._remaining + elapsed_seconds * self._rate)
        self._refill_time = max(now, refill_time)
        is_accepted = self._remaining >= 1
        self._remaining -= is_accepted
        if self._sends_headers:
            reset_seconds = 1 - now % 1 if self._is_fixed_window else 1 - self._remaining / self._rate
            quota = {
                "limit": self._rate,
                "remaining": int(self._remaining),
                "reset": f"{round(1000 * reset_seconds)}ms",
            }
            self._provider.headers = {f"x-ratelimit-{name}-requests": str(value) for name, value in quota.items()}
        if is_accepted:
            self.accepted_times.append(now)
            return None
        self.rejection_count += 1
        headers = {"retry-after": 1, **self._provider.headers}
        return create_error_response(429, "Slow down.", headers, code="rate_limit_exceeded")
