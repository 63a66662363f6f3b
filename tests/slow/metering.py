"""`make test-examples`: programs with several steps run on real SDKs through the proxy, and then from the cache."""

import shutil

import pytest

from tests.harness.metering import REPLY, assert_steps_are_metered, open_runs
from tests.harness.provider import API_KEY
from tests.slow.examples import INSTALL_DIRECTORY, SOURCE_DIRECTORY, get_command, require_loopback_only  # noqa: F401

# The numbers of calls, of tool loops and of embeddings.
COUNTS_BY_NAME = {
    "steps_openai.py": (9, 1, 2),
    "steps_anthropic.py": (5, 1, 0),
    "steps_genai.py": (8, 1, 1),
    "steps_langchain.py": (16, 3, 1),
    "steps_ai.mjs": (27, 5, 2),
}
SHORT_TIMEOUT_PROGRAMS = {
    "timeout_openai.py": """
import openai
print(openai.OpenAI(timeout=0.4, max_retries=9).responses.create(model="gpt-6-luna", input="Tea").output_text)""",
    "timeout_anthropic.mjs": """
import Anthropic from "@anthropic-ai/sdk";
const body = { model: "claude-haiku-4-5", max_tokens: 999, messages: [{ role: "user", content: "Tea" }] };
console.log((await new Anthropic({ timeout: 400, maxRetries: 9 }).messages.create(body)).content.at(-1).text);""",
    "timeout_ai.mjs": """
import { generateText } from "ai";
import { openai } from "@ai-sdk/openai";
const model = openai("gpt-6-luna");
const generate = () => generateText({ model, prompt: "Tea", abortSignal: AbortSignal.timeout(400) });
let result;
while (!(result = await generate().catch(() => null)));
console.log(result.text);""",
}


@pytest.mark.parametrize("name", COUNTS_BY_NAME)
async def test_steps_are_metered_and_then_cached(tmp_path, provider, name):
    shutil.copy(SOURCE_DIRECTORY / name, INSTALL_DIRECTORY)
    variables = {
        "ANTHROPIC_BASE_URL": f"{provider.url}/v1" if name == "steps_ai.mjs" else provider.url,
        "SURVEYGATE_OPENROUTER_BASE_URL": f"{provider.url}/v1",
        "OPENROUTER_API_KEY": API_KEY,
        "GOOGLE_GENERATIVE_AI_API_KEY": API_KEY,
    }
    async with open_runs(tmp_path, provider) as start_run:
        for expected_call_count in (COUNTS_BY_NAME[name][0], 0):
            await assert_steps_are_metered(run := start_run(**variables), get_command(name), *COUNTS_BY_NAME[name])
            assert run.client.usage.call_count == expected_call_count


@pytest.mark.parametrize("name", SHORT_TIMEOUT_PROGRAMS)
async def test_retries_after_client_timeout_are_billed_once(tmp_path, provider, name):
    (INSTALL_DIRECTORY / name).write_text(SHORT_TIMEOUT_PROGRAMS[name])
    provider.latency = 1.5
    async with open_runs(tmp_path, provider) as start_run:
        meter, stdout = await (run := start_run()).run_program(*get_command(name))
        assert stdout.strip() == REPLY
        assert len(meter.responses) == len(provider.requests) == run.client.usage.call_count == 1
