import pytest

from surveygate.config.load import build_config, parse_toml
from surveygate.config.settings import Expectation, Rules
from surveygate.config.validation import get_config_schema
from surveygate.errors import InputError


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[gate]\npsi_treshold = 1", "gate.psi_treshold. Did you mean 'psi_threshold'"),
        ("max_prompts = 50", r"belongs under \[gate\]"),
        ('[gate]\nmodel = "a/b"', "top of the file"),
        ('[params]\nuser_prompts = "a"', "top of the file"),
        ('gate.psi_threshold = "0.2"', "gate.psi_threshold must be a number"),
        ("gate.psi_threshold = nan", "inf or nan"),
        ("gate.false_alarm_rate = 5", "gate.false_alarm_rate: 5 is greater"),
        ('gate.ignore = ["n_open_questions"]', "Did you mean 'n_open_ended_questions'"),
        ("gate.thresholds.dist_bigram = 1", "Did you mean 'dist_bigrams'"),
        ("params.stream = true", "params.stream cannot be set"),
        ("params.extra_headers = {}", "params.extra_headers cannot be set"),
        ('base_url = "http://127.0.0.1"', "unknown key base_url"),
        ('command = "true"', "unknown key command"),
        ('survey.text = "a["', "survey.text is not valid JMESPath"),
        ('survey.text = "lenght(a)"', "Did you mean 'length'"),
        ('survey.types.open = ["a"]', "unknown key survey.types.open"),
        ('survey.types = { rating = ["a"], nps = ["A"] }', "already maps to rating"),
        ('features.x.regex = "("', "not a regular expression"),
        ('features.invalid_reply.regex = "a"', "built in"),
        ('judge = { model = "a/b", rules.dist_bigrams = "a" }', "judge.rules.dist_bigrams is already the name"),
        ('[expect]\nwhy = "a"', "two brackets"),
        ('[[expect]]\nup = ["dist_bigrams"]', "'why' is a required"),
        ('[[expect]]\nwhy = "a"\nup = ["invalid_reply"]', "cannot be accepted"),
        ("\nmodel = “a/b”", "line 2.*straight quotes"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_config_error_names_key_and_fix(text, expected_message):
    with pytest.raises(InputError, match=f"my.toml.*{expected_message}"):
        build_config(parse_toml(text.encode(), "my.toml"), "my.toml")


GATE = {
    "psi_threshold": 0.3,
    "fault_threshold": 0.1,
    "max_drifted": 2,
    "false_alarm_rate": 0.02,
    "max_prompts": 50,
    "max_cost": 1.5,
    "max_cost_increase": 1.0,
    "max_latency_increase": 0.25,
    "method": "paper",
    "ignore": ["dist_bigrams"],
    "quote": False,
    "send_personal_data": True,
    "explain": False,
    "thresholds": {"dist_unigrams": 0.5},
}
STORED_EXPECTATION = {
    "why": "Shorter",
    "up": ["a"],
    "down": ["b"],
    "may_move": ["c"],
    "new_baseline": True,
    "change": "0123456789ab",
    "faults": ["d"],
}
EXPECTATION = Expectation("Shorter", ("a",), ("b",), ("c",), True, "0123456789ab", ("d",))


@pytest.mark.parametrize("key", get_config_schema()["properties"]["gate"]["properties"])
def test_every_gate_key_is_loaded_and_serialized(key):
    rules = build_config({"gate": {key: GATE[key]}}, "my.toml").rules
    assert rules.to_dict() == Rules().to_dict() | {key: GATE[key]}


def test_integral_float_is_loaded_as_integer():
    assert type(build_config({"gate": {"max_prompts": 200.0}}, "my.toml").rules.max_prompts) is int


def test_expectation_serializes_to_stored_format():
    assert EXPECTATION.to_dict() == STORED_EXPECTATION


def test_expectation_deserializes_from_stored_format():
    assert Expectation.from_dict(STORED_EXPECTATION) == EXPECTATION
