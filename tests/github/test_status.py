import json
from dataclasses import asdict, fields, replace
from types import SimpleNamespace

import pytest

from surveygate.config.settings import Expectation, JudgeConfig, MeanRange, Rules
from surveygate.github.status import VerdictStatus, compute_check_fingerprint
from surveygate.llm.request import TokenPrice
from surveygate.metrics.slices import SliceSettings
from surveygate.pipeline.prepare import prepare_check
from surveygate.results import ComparisonResult, RunResult
from surveygate.sources.project import Overrides, find_project
from surveygate.surveys.settings import CustomFeature, SurveyMapping
from tests.harness.repository import CONFIG, PROMPT_PATH, Repository

SETTINGS = """
[gate]
max_drifted = 1
ignore = ["dist_bigrams"]
thresholds.dist_unigrams = 0.5
[survey]
text = "label"
types.rating = ["stars"]
[features]
please.regex = "please"
[judge]
model = "openai/judge"
params.temperature = 0
rules.polite = "Be polite"
"""
EXPECTATION = '[[expect]]\nwhy = "Shorter"\ndown = ["n_open_ended_questions"]\n'


def create_result(verdict):
    return RunResult(comparisons=[ComparisonResult("a.txt", verdict)])


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("status"), {})
    files = {"surveygate.toml": CONFIG + SETTINGS, PROMPT_PATH: "Write a survey.", "user-prompts.jsonl": '"Tea"'}
    repository.commit_to_main(files)
    repository.commit({"surveygate.toml": CONFIG + SETTINGS + EXPECTATION, PROMPT_PATH: "Write a short survey."})
    project = find_project(repository.path / "surveygate.toml", Overrides())
    return prepare_check(project, project.get_tree("main"), project.get_tree("change"))


def test_latest_matching_verdict_is_found(client):
    status = VerdictStatus(client, "surveygate.toml", "abc")
    status.post_verdict("sha1", create_result("fail"), None)
    status.post_verdict("sha1", create_result("pass"), None)
    assert status.find_verdict("sha1") == "pass"


@pytest.mark.parametrize(("config_path", "fingerprint"), [("surveygate.toml", "def"), ("web/surveygate.toml", "abc")])
def test_verdict_of_other_check_is_ignored(client, config_path, fingerprint):
    VerdictStatus(client, "surveygate.toml", "abc").post_verdict("sha1", create_result("pass"), None)
    assert VerdictStatus(client, config_path, fingerprint).find_verdict("sha1") is None


def test_fingerprint_is_stable(check, monkeypatch):
    monkeypatch.setattr("surveygate.github.status.VERSION", "0.1.0")
    assert compute_check_fingerprint(check) == "37af855dac445b5a333a5a18c2c1dd25"


@pytest.mark.parametrize("name", [field.name for field in fields(Rules)])
def test_every_rule_changes_fingerprint(check, name):
    rules = check.base.config.rules
    default = getattr(Rules(), name)
    other_value = {"prices": {"a/b": TokenPrice(1, 2)}, "slices": SliceSettings(("topic",))}.get(name, "other")
    new_value = other_value if getattr(rules, name) == default else default
    config = replace(check.base.config, rules=replace(rules, **{name: new_value}))
    base = SimpleNamespace(config=config, tree=check.base.tree)
    assert compute_check_fingerprint(replace(check, base=base)) != compute_check_fingerprint(check)


@pytest.mark.parametrize(
    "settings",
    [  # an optional key is omitted while it is unset, so that earlier fingerprints stay valid
        Rules(features=(CustomFeature("a"),), judge=JudgeConfig("a/b"), mapped_keys=("answer",)),
        SurveyMapping(answer="a", id="b", jumps="c", next="d"),
    ],
    ids=lambda settings: type(settings).__name__,
)
def test_serializer_includes_every_nested_field(settings):
    """A field that `to_dict` omits would let a run adopt a verdict that was reached under other settings."""
    assert json.dumps(settings.to_dict(), sort_keys=True) == json.dumps(asdict(settings), sort_keys=True)


def test_expectation_serializer_includes_every_field():
    expectation = Expectation("Why", mean=(MeanRange("a", 1, 2),))
    expected = asdict(expectation) | {"mean": {"a": {"min": 1, "max": 2}}}
    assert json.dumps(expectation.to_dict(), sort_keys=True) == json.dumps(expected, sort_keys=True)
