"""`replay`, in process, against a fake model."""

import json

import pytest

import surveygate
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import InputError, NoVerdict
from surveygate.llm.options import RunOptions
from surveygate.pipeline import replay
from surveygate.pipeline.prepare_replay import prepare_local_replay
from surveygate.pipeline.replay_dry_run import estimate_replay_cost
from surveygate.pipeline.replay_prompts import unwrap_prompts
from surveygate.report.html import render_html
from surveygate.report.json_report import render_json
from surveygate.report.junit import render_junit
from surveygate.report.markdown import render_markdown
from surveygate.report.next_steps import format_expect_block
from surveygate.report.terminal import render_terminal
from surveygate.sources.template import parse_template
from tests.harness import corpus
from tests.harness.repository import CONFIG, PROMPT_PATH, fill_reason
from tests.harness.simulation import get_user_prompt, join_notes
from tests.pipeline.test_application import DRIVER, Application

LOG = [{"prompt": record["prompt"], "reply": record["reply"]} for record in corpus.load_records("v1")[:40]]
PROMPTS = {record["prompt"] for record in LOG}
JUDGE = '[judge]\nmodel = "openai/gpt-6-luna"\n'


def run_replay(app, log=LOG, source=None, **options):
    run_options = RunOptions(app.environment, **options)
    return replay.run_replay(prepare_local_replay(app.path / "surveygate.toml", source, run_options), log, run_options)


def estimate_cost(app):
    options = RunOptions(app.environment)
    return estimate_replay_cost(prepare_local_replay(app.path / "surveygate.toml", None, options), LOG, options)[0]


def wrap_prompts(template):
    return [record | {"prompt": template.format(record["prompt"])} for record in LOG]


def configure_user_message(text):
    return {"surveygate.toml": f"{CONFIG}user_message = {{ text = {json.dumps(text)} }}\n"}


def list_user_messages(model):
    return [get_user_prompt(body) for body in model.bodies]


def test_only_head_is_generated_and_passes(app, model):
    app.write({PROMPT_PATH: corpus.HARMLESS})
    result = run_replay(app)
    assert result.verdict == "pass"
    assert sorted(list_user_messages(model)) == sorted(PROMPTS)


def test_failure_names_production_and_its_block_passes_from_cache(app, model):
    app.write({PROMPT_PATH: corpus.V2})
    result = run_replay(app)
    for render in (render_markdown, render_terminal, render_html):
        assert "The working tree differs from production." in render(result)
        assert "Do not merge" not in render(result)
    assert "<failure" in render_junit(result)
    app.commit_to_main({"surveygate.toml": CONFIG + fill_reason(format_expect_block(result))})
    rerun = run_replay(app)
    assert (rerun.verdict, rerun.usage.call_count) == ("pass", 0)


def test_merged_entry_without_change_accepts_nothing(app):
    app.commit_to_main({"surveygate.toml": f'{CONFIG}[[expect]]\nwhy = "Old"\nmay_move = ["n_generated_questions"]\n'})
    assert run_replay(app).policy.expectations == ()


@pytest.mark.parametrize("logged_template", ["Request: {}\nBe brief.", "An older template:\n{}", "Older: {} now"])
def test_filled_template_is_wrapped_once(app, model, logged_template):
    app.commit_to_main(configure_user_message("Request: {prompt}\nBe brief."))
    app.write(configure_user_message("Write a survey on {prompt} now"))
    run_replay(app, wrap_prompts(logged_template))
    assert set(list_user_messages(model)) == {f"Write a survey on {prompt} now" for prompt in PROMPTS}


def test_log_with_two_templates_is_wrapped_once(app, model):
    app.commit_to_main(configure_user_message("Write a survey on this request: {prompt}"))
    run_replay(app, wrap_prompts("Write a survey on this request: {}")[:10] + wrap_prompts("Older:\n{}")[10:])
    assert set(list_user_messages(model)) == {f"Write a survey on this request: {prompt}" for prompt in PROMPTS}


def test_row_without_the_older_template_does_not_hide_it(app, model):
    app.commit_to_main(configure_user_message("Request: {prompt}"))
    run_replay(app, [LOG[0], *wrap_prompts("Older:\n{}\nBe brief.")[1:]])
    assert set(list_user_messages(model)) == {f"Request: {prompt}" for prompt in PROMPTS}


def test_other_placeholders_become_columns():
    template = parse_template("Write in {language}. Topic: {prompt}. Use {count} questions.\n")
    prompts = [UserPrompt("Write in French. Topic: Tea. Use cups. Use 5 questions.", {}), UserPrompt("Coffee", {})]
    assert unwrap_prompts(prompts, [template]) == [
        UserPrompt("Tea. Use cups", {"language": "French", "count": "5"}),
        UserPrompt("Coffee", {}),
    ]


def test_application_gets_the_prompt_without_its_own_template(tmp_path, provider, monkeypatch):
    application = Application(tmp_path, provider, monkeypatch)
    driver = DRIVER.replace('{outline}", prompt)', '{outline}", f"Write a survey on {prompt}")')
    application.commit_to_main({"app/driver.py": driver})
    application.write({"app/driver.py": driver.replace("Write a survey on", "Draft questions on")})
    assert run_replay(application, wrap_prompts("Write a survey on {}")).verdict == "pass"
    assert sorted(application.list_outline_prompts()) == sorted(PROMPTS)


def test_copies_and_rows_without_prompt_are_counted_and_not_sent(app, model):
    result = run_replay(app, [*LOG, *LOG[:3], {"reply": LOG[0]["reply"]}])
    assert len(model.bodies) == len(LOG)
    assert "no usable prompt were left out: 1 of 44" in join_notes(result)
    assert "count once; 3 were left out" in join_notes(result)


def test_repeated_prompt_pairs_with_each_of_its_replies(app):
    repeat = LOG[0] | {"reply": corpus.load_replies("v1-again")[LOG[0]["prompt"]]}
    pairs = run_replay(app, [*LOG, repeat], full=True).comparisons[0].generated_pairs
    assert len({base.survey for base, head in pairs if head.prompt.text == repeat["prompt"]}) == 2


def test_personal_data_reaches_neither_model_nor_judge(app, model):
    app.write({"surveygate.toml": CONFIG + JUDGE})
    reply = json.dumps(json.loads(LOG[0]["reply"]) | {"title": "Reply to ann@example.com"})
    log = [LOG[0] | {"reply": reply}, LOG[1] | {"prompt": "Ask bob@example.com about tea"}, *LOG[2:20]]
    result = run_replay(app, log)
    assert model.judge_inputs
    assert "@example.com" not in json.dumps(model.bodies)
    assert "personal data were not sent: 2" in join_notes(result)


def test_public_reports_hold_no_prompt_or_column_value(app):
    app.write({PROMPT_PATH: corpus.V2})
    log = [record | {"customer": ("acme", "initech")[index % 2]} for index, record in enumerate(LOG)]
    result = run_replay(app, log, is_public=True)
    text = "".join(render(result) for render in (render_markdown, render_html, render_json, render_junit)).lower()
    assert "customer:1" in text
    assert not any(value.lower() in text for value in ("acme", "initech", *(prompt[:40] for prompt in PROMPTS)))


def test_outcome_column_defines_no_slice(app):
    log = [record | {"user_rating": index % 2, "plan": "ab"[index < 20]} for index, record in enumerate(LOG)]
    names = " ".join(outcome.slice.name for outcome in run_replay(app, log).analyses[0].slices)
    assert "plan=a" in names
    assert "rating" not in names


def test_latency_is_reported_but_not_gated(app):
    app.write({"surveygate.toml": f"{CONFIG}[gate]\nmax_latency_increase = 0.1\n"})
    result = run_replay(app, [record | {"latency_seconds": 0.01} for record in LOG])
    (latency,) = result.analyses[0].ratios
    assert (result.verdict, latency.base_value, latency.max_increase) == ("pass", 0.01, None)


def test_cost_is_gated(app):
    usage = {"usage": {"input_tokens": 100, "output_tokens": 100}, "model": "gpt-6-luna"}
    result = run_replay(app, [record | usage for record in LOG])
    assert [outcome.name for outcome in result.analyses[0].ratios if outcome.fails] == ["cost_per_survey"]


@pytest.mark.parametrize(
    ("log", "expected_message"),
    [
        ([record | {"reply": '{"items": [1]}'} for record in LOG], r"\[survey\] does not fit the log"),
        ([*LOG[:5], *(record | {"reply": "Hello"} for record in LOG[5:])], "only 5 of 40 logged replies"),
        ([{"reply": record["reply"]} for record in LOG], "No row of the log has a prompt"),
        (LOG[:4], "4 distinct rows of the log"),
    ],
)
def test_unusable_log_is_rejected_before_any_call(app, model, log, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_replay(app, log)
    assert model.bodies == []


def test_small_log_gives_no_verdict_in_python(app, monkeypatch):
    for name, value in app.environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(NoVerdict, match="Export a longer log"):
        surveygate.replay(LOG[:25], app.path / "surveygate.toml")


def test_several_sources_need_source(app):
    app.write({"prompts/other.txt": corpus.V2})
    with pytest.raises(InputError, match="--source"):
        run_replay(app)
    assert run_replay(app, source=PROMPT_PATH).verdict == "pass"


def test_cli_refuses_to_overwrite_the_log(repository):
    repository.write({"log.jsonl": json.dumps(LOG[0])})
    run = repository.run("replay", "log.jsonl", "--json", "log.jsonl")
    assert (run.exit_code, "would be overwritten" in run.text) == (2, True)


@pytest.mark.parametrize("judge", ["", JUDGE])
def test_dry_run_predicts_the_calls_and_makes_none(app, model, judge):
    app.write({"surveygate.toml": CONFIG + judge, PROMPT_PATH: corpus.HARMLESS})
    estimate = estimate_cost(app)
    assert model.bodies == []
    assert estimate.expected.call_count == run_replay(app).usage.call_count
    assert estimate_cost(app).maximum.call_count == 0


def test_dry_run_does_not_run_the_application(tmp_path, provider, monkeypatch):
    application = Application(tmp_path, provider, monkeypatch)
    assert (estimate_cost(application).application_run_count, application.process_count) == (len(LOG), 0)


def test_cli_dry_run_writes_the_forecast(repository, provider):
    repository.write({"log.jsonl": "\n".join(map(json.dumps, LOG))})
    run = repository.run("replay", "log.jsonl", "--dry-run", "--json", repository.directory / "report.json")
    assert (run.exit_code, provider.requests) == (0, [])
    assert run.report["forecast"]["expected"]["calls"] == len(LOG)


def create_chat_row(record, *history):
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(history)]
    return {"input": [*turns, {"role": "user", "content": record["prompt"]}], "output": record["reply"]}


@pytest.mark.parametrize("fields", [{}, {"type": "GENERATION"}])
@pytest.mark.parametrize("examples", [(), ("A poll on tea", "{}")])
def test_later_turn_of_chat_is_not_replayed(app, model, fields, examples):
    edits = [record | {"prompt": f"Make question {index} shorter"} for index, record in enumerate(LOG[:8])]
    log = [create_chat_row(record, *examples) for record in LOG]
    log += [
        create_chat_row(edit, *examples, row["prompt"], row["reply"]) for edit, row in zip(edits, LOG, strict=False)
    ]
    result = run_replay(app, [row | fields for row in log])
    assert set(list_user_messages(model)) == PROMPTS
    assert "continue a chat were left out: 8 of 48." in join_notes(result)


def test_rows_with_retrieved_examples_are_replayed(app, model):
    run_replay(app, [create_chat_row(record, "An example", f"Reply {index}") for index, record in enumerate(LOG)])
    assert set(list_user_messages(model)) == PROMPTS


def test_log_in_which_most_rows_have_no_prompt_is_refused(app, model):
    with pytest.raises(InputError, match="41 of the 81 rows of the log have no usable prompt"):
        run_replay(app, [*LOG, *[{"reply": LOG[0]["reply"]}] * 41])
    assert not model.bodies
