"""A prompt with several added lines, one of which harms only some surveys, or only their cost or latency."""

import json
import random
import re
from dataclasses import replace

from surveygate.llm.request import TokenCounts
from tests.harness import corpus
from tests.harness.repository import CONFIG, PROMPT_PATH
from tests.harness.simulation import get_system_prompt, get_user_prompt

BASE_PROMPT = "You write surveys.\nReply in JSON.\n"
CAUSE, CAUSE_LINE = "Be brief.", 4
HR_PATTERN = re.compile(r"(?i)employee|staff|\bHR\b|onboarding|manager")


def get_topic(prompt):
    return "hr" if HR_PATTERN.search(prompt) else "other"


def halve_questions(survey):
    return survey | {"questions": survey["questions"][: len(survey["questions"]) // 2]}


def configure_harm(app, model, harm, seed=0, config=""):
    """Add three lines. `CAUSE` causes `harm`: "slice", "prompt outliers", "random outliers", "cost" or "latency"."""
    prompts, random_generator = list(corpus.load_replies("v1")), random.Random(seed)
    rows = "".join(f"{json.dumps({'prompt': prompt, 'topic': get_topic(prompt)})}\n" for prompt in prompts)
    app.commit_to_main({PROMPT_PATH: BASE_PROMPT, "user-prompts.jsonl": rows, "surveygate.toml": CONFIG + config})
    app.edit_prompt(f"{BASE_PROMPT}Be kind {seed}.\n{CAUSE}\nBe clear.\n")  # the fingerprint seeds the search
    outlier_prompts = set(random_generator.sample(prompts, len(prompts) // 10))
    is_halved = {
        "slice": HR_PATTERN.search,
        "prompt outliers": outlier_prompts.__contains__,
        "random outliers": lambda prompt: random_generator.random() < 0.1,
    }.get(harm, lambda prompt: False)

    def has_cause(body):
        return CAUSE in get_system_prompt(body)

    def write_reply(body):
        prompt = get_user_prompt(body)
        name = "v1" if get_system_prompt(body).strip() == BASE_PROMPT.strip() else "v1-again"
        reply = corpus.load_replies(name)[prompt]
        return json.dumps(halve_questions(json.loads(reply))) if has_cause(body) and is_halved(prompt) else reply

    def draw_factor(body, harmed_metric):
        return random_generator.lognormvariate(0, 0.3) * (3 if harm == harmed_metric and has_cause(body) else 1)

    async def send_request(request):
        response = await type(model).send_request(model, request)
        return replace(response, tokens=TokenCounts(250, round(200 * draw_factor(request.body, "cost"))))

    model.write_reply, model.send_request = write_reply, send_request
    model.get_latency = lambda body: draw_factor(body, "latency")
