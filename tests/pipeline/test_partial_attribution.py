"""Attribution of a failure in one slice, among outliers, or in cost or latency."""

import pytest

from surveygate.attribution.search import MAX_SEARCH_CALLS
from surveygate.report.causes import describe_causes
from tests.harness.partial_harm import CAUSE_LINE, configure_harm, get_topic
from tests.harness.simulation import get_system_prompt, get_user_prompt


def run_attribution(app):
    (comparison,) = app.run_check(explain=True).comparisons
    (cause,) = comparison.causes
    assert cause.line == CAUSE_LINE
    return comparison, cause


def test_edit_that_halves_one_slice_is_named_from_that_slice(app, model):
    configure_harm(app, model, "slice")
    comparison, cause = run_attribution(app)
    assert "n_generated_questions" in cause.features
    assert "HR (30 prompts)" in describe_causes(comparison)[0]
    line_counts = [len(get_system_prompt(body).strip().splitlines()) for body in model.bodies]
    variants = [body for body, line_count in zip(model.bodies, line_counts, strict=True) if line_count in (3, 4)]
    assert 0 < len(variants) <= MAX_SEARCH_CALLS
    assert {get_topic(get_user_prompt(body)) for body in variants} == {"hr"}


def test_edit_that_halves_outliers_is_named(app, model):
    configure_harm(app, model, "prompt outliers")
    comparison, cause = run_attribution(app)
    assert comparison.measurements.analysis.outliers[0].name in cause.features


@pytest.mark.parametrize(("harm", "metric_name"), [("cost", "cost_per_survey"), ("latency", "latency_seconds")])
def test_edit_that_raises_usage_is_named(app, model, harm, metric_name):
    configure_harm(app, model, harm, config="[gate]\nmax_latency_increase = 0.5\n")
    assert run_attribution(app)[1].features == [metric_name]


def test_edit_that_raises_tokens_of_free_model_is_named(app, model):
    configure_harm(app, model, "cost", config='[prices]\n"openai/gpt-6-luna" = { input = 0, output = 0 }\n')
    assert run_attribution(app)[1].features == ["cost_per_survey"]


def test_failed_mean_alone_is_not_attributed(app, model):
    configure_harm(app, model, "none")
    config = (app.path / "surveygate.toml").read_text()
    app.write(
        {"surveygate.toml": config + '[[expect]]\nwhy = "Long"\nmean = { n_generated_questions = { min = 30 } }\n'}
    )
    (comparison,) = app.run_check(explain=True).comparisons
    assert (comparison.verdict, list(comparison.causes)) == ("fail", [])
    assert {len(get_system_prompt(body).strip().splitlines()) for body in model.bodies} == {2, 5}
