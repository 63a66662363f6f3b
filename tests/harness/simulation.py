"""Run commands in process on a virtual clock: real git, cache and transports, and a fake in place of HTTP."""

import asyncio
import json
from functools import partial

import looptime

from surveygate.llm.client import LlmClient
from surveygate.llm.errors import ProviderError
from surveygate.llm.options import RunOptions
from surveygate.llm.request import Response, TokenCounts
from surveygate.pipeline import session
from surveygate.pipeline.baseline import run_baseline
from surveygate.pipeline.check import run_check
from surveygate.pipeline.dry_run import estimate_check_cost
from surveygate.pipeline.prepare import prepare_check
from surveygate.sources.project import Overrides, find_project
from tests.harness.provider import create_provider_environment, extract_judge_input, extract_messages, get_corpus_reply
from tests.harness.repository import CONFIG, PROMPT_PATH, Repository
from tests.harness.response_bodies import get_token_limit

_OUTPUT_TOKENS = 600


def create_provider_error(status, message="No.", headers=None, **details):
    return ProviderError(status, {"error": {"message": message, **details}}, headers)


def get_system_prompt(body):
    return extract_messages(body)[0]


def get_user_prompt(body):
    return extract_messages(body)[1]


class FakeModel:
    """A transport that answers surveys from the corpus, and the judge's checklist. Its hooks take the request body."""

    def __init__(self):
        self.write_reply = get_corpus_reply
        self.judge_survey = lambda judge_input: {}  # the checklist's items that are not empty, or the whole answer
        self.get_latency = lambda body: 1.0
        self.get_error = lambda body: None
        self.model_version = "2027-01-01"
        self.bodies, self.start_times, self.judge_inputs = [], [], []
        self.pending_count = self.max_pending_count = 0

    async def send_request(self, request):
        self.bodies.append(body := request.body)
        self.start_times.append(asyncio.get_running_loop().time())
        self.pending_count += 1
        self.max_pending_count = max(self.max_pending_count, self.pending_count)
        try:
            await asyncio.sleep(self.get_latency(body))
        finally:
            self.pending_count -= 1
        if error := self.get_error(body):
            raise error
        text = self._answer_checklist(body) if extract_judge_input(body) else self.write_reply(body)
        output_tokens = min(_OUTPUT_TOKENS, get_token_limit(body) or _OUTPUT_TOKENS)
        finish_reason = "cut off" if output_tokens < _OUTPUT_TOKENS else None
        return Response(text, finish_reason, f"{body['model']}-{self.model_version}", TokenCounts(250, output_tokens))

    def _answer_checklist(self, body):
        self.judge_inputs.append(judge_input := extract_judge_input(body))
        no_faults, answer = json.loads(get_system_prompt(body).rpartition("gets: ")[2]), self.judge_survey(judge_input)
        return answer if isinstance(answer, str) else json.dumps(no_faults | answer)


def install_fake_model(monkeypatch):
    """Return the model that every session now calls. Each session's event loop gets a virtual clock."""

    def create_loop():
        loop = looptime.new_event_loop(noop_cycles=0)
        loop.setup_looptime(noop_cycles=0, _enabled=True)
        return loop

    model = FakeModel()
    monkeypatch.setattr(session, "LlmClient", partial(LlmClient, network=model))
    monkeypatch.setattr(asyncio, "Runner", partial(asyncio.Runner, loop_factory=create_loop))
    return model


class SimulatedRepository(Repository):
    def __init__(self, directory):
        cache = {"SURVEYGATE_CACHE_DIR": str(directory / "cache")}
        super().__init__(directory, create_provider_environment("http://127.0.0.1:1") | cache)

    def edit_prompt(self, text, config=None):
        """Edit the prompt in the working tree, after appending `config` to the base's config."""
        if config is not None:
            self.git("checkout", ".")
            self.commit_to_main({"surveygate.toml": CONFIG + config})
        self.write({PROMPT_PATH: text})

    def run_check(self, base=None, on_verdict=lambda result: None, explain=False, environment=(), **options):
        check = self.prepare_check(base, options.get("command"))
        return run_check(check, self._create_options(environment, explain=explain, **options), on_verdict)

    def estimate_cost(self, explain=False, **options):
        return estimate_check_cost(self.prepare_check(None), self._create_options((), explain=explain, **options))[0]

    def run_baseline(self, verify=False, environment=(), **options):
        return run_baseline(self._find_project(), self._create_options(environment, **options), verify)

    def _find_project(self):
        return find_project(self.path / "surveygate.toml", Overrides())

    def prepare_check(self, base=None, command=None):
        project = self._find_project()
        return prepare_check(project, *project.resolve_trees(base or "main", None), command=command)

    def _create_options(self, environment, **options):
        return RunOptions(self.environment | dict(environment), **options)


def join_notes(result):
    """Return the notes of the run and of all its comparisons."""
    return " ".join([*result.notes, *(note for comparison in result.comparisons for note in comparison.notes)])


def get_pair_count(result):
    (analysis,) = result.analyses
    return analysis.sample_counts[0]


def list_features_with_status(result, status):
    (analysis,) = result.analyses
    return {outcome.name for outcome in analysis.features if outcome.status == status}
