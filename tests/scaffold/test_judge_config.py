"""The `[judge]` that `init` writes."""

import tomllib

import pytest

from surveygate.scaffold.config_file import render_judge_config


@pytest.mark.parametrize(
    ("provider_name", "model", "judge_model"),
    [
        ("openai", "gpt-4o", "openai/gpt-6-luna"),
        ("anthropic", "claude-haiku-4-5", "anthropic/claude-haiku-5-5"),
        ("openai", "my-own-server", "openai/my-own-server"),
        ("azure", "surveys", "azure/surveys"),
    ],
)
def test_judge_needs_no_new_key(provider_name, model, judge_model):
    config = render_judge_config(f"{provider_name}/{model}")
    assert tomllib.loads(config) == {"judge": {"model": judge_model, "rules": {}}}
