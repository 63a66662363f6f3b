"""Runs of `ModelCallMeter` over a real `LlmClient`, against the fake provider."""

import io
import json
import os
from contextlib import AsyncExitStack, asynccontextmanager, closing

from surveygate.application.http import HttpRequest
from surveygate.application.metering import ModelCallMeter
from surveygate.application.routing import Router, prepare_environment
from surveygate.application.runner import ApplicationRunner
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.llm.cache import ReplyCache
from surveygate.llm.client import LlmClient
from surveygate.llm.options import RunOptions
from surveygate.llm.request import RequestGroup
from surveygate.support.progress import Progress
from tests.harness.provider import API_KEY
from tests.harness.response_bodies import EMBEDDING, get_tool_name_until_result

PROMPT, REPLY = UserPrompt("A survey about tea", {}), '{"questions": ["Why?"]}'
TURNS = [{"role": "user", "content": PROMPT.text}]
CHAT_PATH, CHAT_BODY = "/v1/chat/completions", {"model": "gpt-6-luna", "messages": TURNS}
CALLS = {
    "chat": (CHAT_PATH, CHAT_BODY, "OPENAI_API_KEY"),
    "responses": ("/v1/responses", {"model": "gpt-6-luna", "input": TURNS}, "OPENAI_API_KEY"),
    "messages": (
        "/v1/messages",
        {"model": "claude-sonnet-5-6", "max_tokens": 2048, "messages": TURNS},
        "ANTHROPIC_API_KEY",
    ),
    "gemini": ("/v1beta/models/gemini-2.5-pro:generateContent", {"contents": TURNS}, "GEMINI_API_KEY"),
    "interactions": ("/v1/interactions", {"model": "gemini-2.5-pro", "input": TURNS}, "GEMINI_API_KEY"),
}


class Run:
    """One run of surveygate. All runs of a test share a cache file."""

    def __init__(self, provider, client, environment, directory):
        self.provider, self.client, self.environment, self.directory = provider, client, environment, directory
        self.dummy_keys = prepare_environment(environment, directory)

    def create_meter(self, prompt=PROMPT, replicate_index=0, side="head"):
        return ModelCallMeter(
            self.client, RequestGroup(side), prompt, replicate_index, Router(self.environment, self.directory)
        )

    def build_request(self, url=CHAT_PATH, body=CHAT_BODY, variable="OPENAI_API_KEY", method="POST", **headers):
        headers = {"authorization": f"Bearer {self.dummy_keys.get(variable)}"} | headers
        url = url if "://" in url else self.provider.url + url
        return HttpRequest(method, url, headers, json.dumps(body).encode())

    def build_api_request(self, api, is_streamed, **fields):
        path, body, variable = CALLS[api]
        if is_streamed:
            path = path.replace(":generateContent", ":streamGenerateContent?alt=sse")
            fields |= {} if api == "gemini" else {"stream": True}
        return self.build_request(path, body | fields, variable)

    async def run_program(self, *command):
        """Return the meter and the standard output of a process that succeeded."""
        runner, meter = ApplicationRunner(self.environment, self.directory), self.create_meter()
        environment = {"PATH": os.environ["PATH"]} | self.dummy_keys
        result = await runner.run_process(
            list(map(str, command)), PROMPT.text, meter, environment=environment, timeout_seconds=120
        )
        assert (result.exit_status, result.error_excerpt, result.passthrough_hosts) == (0, "", set())
        return meter, result.stdout


@asynccontextmanager
async def open_runs(tmp_path, provider):
    """Yield a function that starts a `Run`. Its keyword arguments are environment variables; None unsets one."""
    provider.write_reply = lambda body: REPLY
    async with AsyncExitStack() as stack:

        def start_run(max_cost=100.0, **variables):
            environment = {name: value for name, value in (provider.get_environment() | variables).items() if value}
            cache = stack.enter_context(closing(ReplyCache(tmp_path)))
            client = LlmClient(cache, Progress(io.StringIO()), RunOptions(environment), max_cost, True, False)
            stack.push_async_callback(client.close)
            return Run(provider, client, environment, tmp_path)

        yield start_run


async def assert_steps_are_metered(run, command, call_count, loop_count, embedding_count):
    """Run a `steps_` example, whose every reply is `REPLY`."""
    run.provider.select_tool = get_tool_name_until_result
    meter, stdout = await run.run_program(*command)
    assert json.loads(stdout) == {
        "texts": [REPLY] * (call_count - loop_count - embedding_count),
        "arguments": [json.loads(REPLY)] * loop_count,
        "vectors": [EMBEDDING] * embedding_count,
    }
    counts = len(meter.responses), len(run.provider.requests)
    assert counts == (call_count, call_count), counts
    assert sum(response.tokens.output_tokens for response in meter.responses) == sum(run.provider.billed_tokens)
    assert all(response.list_cost for response in meter.responses)
    assert all(API_KEY in str(request.headers) for request in run.provider.requests)
    assert (meter.failure, meter.unmetered_endpoints) == (None, set())
