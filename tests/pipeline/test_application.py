"""Application mode, with the driver run in process, the real meter, and a provider on loopback."""

import json
from contextlib import closing
from unittest.mock import Mock

import pytest

from surveygate.application import routing
from surveygate.application.http import HttpRequest
from surveygate.application.runner import ApplicationRunner, ProcessResult
from surveygate.errors import InputError
from surveygate.llm.client import LlmClient
from surveygate.llm.options import RunOptions
from surveygate.pipeline.calibrate import estimate_run_sensitivity, run_calibration
from surveygate.pipeline.generate import generate_records
from surveygate.pipeline.local_check import run_local_check
from surveygate.pipeline.smoke_test import generate_trial_replies
from surveygate.report.diff import build_numbered_diff
from surveygate.report.html import render_html
from surveygate.report.json_report import serialize_run_result
from surveygate.report.markdown import render_markdown
from surveygate.report.next_steps import format_expect_block
from surveygate.sources.project import Overrides, find_project
from tests.harness import corpus
from tests.harness.provider import FakeProvider, extract_messages, get_corpus_reply
from tests.harness.repository import fill_reason
from tests.harness.simulation import SimulatedRepository, join_notes

CONFIG = """user_prompts = "user-prompts.jsonl"
[application]
command = "run app/driver.py"
watch = ["app"]
[gate]
max_prompts = 48
"""
DRIVER = """
async def write_survey(prompt, call_model, instructions):
    outline = await call_model("Outline the topics.", prompt)
    survey = await call_model(f"{instructions}\\n{outline}", prompt)
    return survey
"""
RARE_BRANCH = '    if len(prompt) % 4 == 0:\n        instructions += "{}"\n    survey ='


def write_reply(body):
    system_prompt, user_prompt = extract_messages(body)
    return f"Topics: {user_prompt[:20]}" if system_prompt.startswith("Outline") else get_corpus_reply(body)


class Application(SimulatedRepository):
    def __init__(self, directory, provider, monkeypatch):
        super().__init__(directory)
        self.provider, self.process_count, provider.write_reply = provider, 0, write_reply
        self.environment |= provider.get_environment()
        self.commit_to_main({"surveygate.toml": CONFIG, "app/driver.py": DRIVER, "app/questions.txt": corpus.V1})
        monkeypatch.setattr(ApplicationRunner, "run_process", self._run_driver)

    async def _run_driver(self, command, prompt, handler, *, directory, environment, timeout_seconds):
        async def call_model(system_prompt, user_prompt):
            messages = [{"role": "system", "content": system_prompt}, {"role": "user", "content": user_prompt}]
            body = json.dumps({"model": "gpt-6-luna", "messages": messages}).encode()
            url, key = f"{environment['OPENAI_BASE_URL']}/chat/completions", environment["OPENAI_API_KEY"]
            response = await handler.handle_request(HttpRequest("POST", url, {"authorization": f"Bearer {key}"}, body))
            return json.loads(response.body)["choices"][0]["message"]["content"]

        self.process_count += 1
        exec((directory / command.split()[1]).read_text(), module := {})
        try:
            output = await module["write_survey"](prompt, call_model, (directory / "app/questions.txt").read_text())
        except ZeroDivisionError as error:
            return ProcessResult(1, False, "", repr(error), frozenset())
        return ProcessResult(0, False, output, "", frozenset())

    def edit_driver(self, old, new):
        self.write({"app/driver.py": DRIVER.replace(old, new)})

    def list_outline_prompts(self):
        return [
            extract_messages(body)[1] for body in self.provider.answered_bodies if "Outline the" in json.dumps(body)
        ]


@pytest.fixture
def application(tmp_path, provider, monkeypatch):
    return Application(tmp_path, provider, monkeypatch)


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """The application after an edit to its second step, and the result of the check."""
    with pytest.MonkeyPatch.context() as monkeypatch, closing(FakeProvider()) as provider:
        application = Application(tmp_path_factory.mktemp("application"), provider, monkeypatch)
        application.write({"app/questions.txt": corpus.V1 + "Good practice is brief.\n"})
        return application, application.run_check()


def test_edit_to_second_step_fails(edited):
    assert edited[1].verdict == "fail"


def test_first_step_is_paid_once_for_both_sides(edited):
    prompts = edited[0].list_outline_prompts()
    assert len(prompts) == len(set(prompts)) >= 24


def test_report_names_step_words_and_line(edited):
    line = corpus.V1.count("\n") + 1
    expected = (
        f"step 2 of 2 (openai/gpt-6-luna), line {line} of app/questions.txt, where “Good practice is brief.” was added"
    )
    assert edited[1].comparisons[0].causes[0].edit == expected


def test_diff_marks_edited_line_of_step(edited):
    lines = build_numbered_diff(edited[1].comparisons[0])
    assert [line.text for line in lines if line.is_cause] == ["Good practice is brief."]


def test_comment_has_diff_of_step(edited):
    assert "+Good practice is brief." in render_markdown(edited[1])


def test_calls_and_tokens_equal_the_providers(edited):
    application, result = edited
    assert result.usage.call_count == len(application.provider.answered_bodies)
    assert result.usage.output_tokens == 600 * result.usage.call_count


def test_report_has_calls_per_survey(edited):
    assert serialize_run_result(edited[1])["comparisons"][0]["usage"]["head"]["calls_per_survey"] == 2


def test_refactoring_against_baseline_makes_no_call(application):
    application.run_baseline()
    application.edit_driver("    return survey", "    return str(survey)")
    result = application.run_check()
    assert (result.verdict, result.usage.call_count) == ("pass", 0)


def test_edit_outside_watch_starts_no_process(application):
    application.commit_to_main({"notes.md": "one"})
    application.write({"notes.md": "two"})
    assert (run_local_check(application.prepare_check(), RunOptions({})).verdict, application.process_count) == (
        "skipped",
        0,
    )


def test_watch_that_matches_nothing_is_an_error(application):
    application.commit_to_main({"surveygate.toml": CONFIG.replace('"app"', '"ap/**"')})
    with pytest.raises(InputError, match=r"'ap/\*\*' matches no file"):
        application.run_check()


def test_command_is_read_from_base(application):
    application.write({"surveygate.toml": CONFIG.replace("driver.py", "absent.py"), "app/questions.txt": corpus.V2})
    assert application.run_check().verdict == "fail"


def test_change_cannot_introduce_a_command(app):
    app.write({"surveygate.toml": (app.path / "surveygate.toml").read_text() + '[application]\ncommand = "false"\n'})
    assert "cannot introduce a command" in join_notes(run_local_check(app.prepare_check(), RunOptions({})))


def test_interface_can_forbid_the_application(application):
    application.write({"app/questions.txt": corpus.V2})
    with pytest.raises(InputError, match="composite action"):
        application.run_check(may_run_application=False)


def test_fingerprint_outlasts_commit(application):
    application.write({"app/questions.txt": corpus.V2})
    fingerprint = application.prepare_check().changes[0].head.fingerprint
    application.git("checkout", "-qb", "topic")
    application.git("commit", "-qam", "Edit")
    assert application.prepare_check().changes[0].head.fingerprint == fingerprint


@pytest.mark.continuation
def test_rare_branch_fails_as_a_slice_and_can_be_accepted(application):
    config = CONFIG.replace("48", "120")
    application.commit_to_main({"surveygate.toml": config})
    application.edit_driver("    survey =", RARE_BRANCH.format("Good practice").replace("% 4", "% 5"))
    result = application.run_check()
    assert "changed" in [outcome.slice.name for outcome in result.analyses[0].slices if outcome.fails]
    assert "Prompts that the change reaches" in render_markdown(result)
    assert "Prompts that the change reaches" in render_html(result)
    application.write({"surveygate.toml": config + fill_reason(format_expect_block(result))})
    rerun = application.run_check()
    assert (rerun.verdict, rerun.usage.call_count) == ("pass", 0)


def test_harmless_edit_to_rare_branch_passes(application):
    application.commit_to_main({"surveygate.toml": CONFIG.replace("48", "80")})
    application.edit_driver("    survey =", RARE_BRANCH.format("Thank you."))
    assert application.run_check().verdict == "pass"


def test_edit_that_reaches_too_few_prompts_gives_no_verdict(application):
    application.edit_driver("    survey =", RARE_BRANCH.format("Good practice").replace("% 4", "% 12"))
    assert "Add prompts of that kind" in str(application.run_check().error)


def test_edit_after_last_call_is_blamed_on_code(application):
    application.edit_driver("return survey", 'return f"Here it is: {survey}"')
    assert "code that handles the replies" in join_notes(application.run_check())


def test_crash_after_model_calls_fails_and_shows_exception(application):
    application.edit_driver("return survey", "return 1 / 0")
    result = application.run_check()
    assert (result.verdict, "ZeroDivisionError" in join_notes(result)) == ("fail", True)


def test_added_step_fails_on_cost(application):
    application.edit_driver(
        "    return survey",
        "    for _ in range(2):\n        await call_model('Outline again.', prompt)\n    return survey",
    )
    (cause,) = application.run_check().comparisons[0].causes
    assert cause.edit == "step 3 of 4 (openai/gpt-6-luna), which is new, after the edit to app/driver.py"
    assert cause.features == ["cost_per_survey"]


def test_baseline_detects_merged_drift(application):
    application.run_baseline()
    application.commit_to_main({"app/questions.txt": corpus.V2})
    assert application.run_baseline().verdict == "fail"


def test_dry_run_opens_no_checkout(application, monkeypatch):
    opened_sides = []
    monkeypatch.setattr("surveygate.application.command.open_checkout", lambda _, side: opened_sides.append(side))
    application.write({"app/questions.txt": corpus.V2})
    application.estimate_cost()
    assert opened_sides == []


def test_dotenv_files_are_read_per_side_and_profile_is_stored_once(application, monkeypatch):
    read_dotenv = Mock(wraps=routing.read_dotenv_variables)
    monkeypatch.setattr(routing, "read_dotenv_variables", read_dotenv)
    stored_names = []
    monkeypatch.setattr(LlmClient, "store_value", lambda _, name, *values: stored_names.append(name[0]))
    application.write({"app/questions.txt": corpus.V2})
    assert application.run_check().verdict == "fail"
    assert read_dotenv.call_count == 2 * 2  # for each side's environment and router
    assert stored_names.count("application") == 1


def test_dry_run_estimates_from_last_run_without_a_process(application):
    application.run_baseline()
    application.write({"app/questions.txt": corpus.V2})
    process_count = application.process_count
    assert application.estimate_cost().expected.call_count == 2 * 2 * 48
    assert application.process_count == process_count


def test_generate_sums_usage_over_steps(application):
    project = find_project(application.path / "surveygate.toml", Overrides())
    records, _ = generate_records(project, RunOptions(application.environment), project.working_tree, None)
    assert [record["usage"]["output_tokens"] for record in records] == [1200] * 48


def test_calibration_generates_both_sides_independently(application):
    project = find_project(application.path / "surveygate.toml", Overrides())
    result = run_calibration(project, RunOptions(application.environment), None)
    assert (result.usage.call_count, estimate_run_sensitivity(result)[0].calls_per_survey) == (2 * 2 * 48, 2)


@pytest.mark.continuation
def test_only_runs_with_stale_calls_are_repeated(application):
    project = find_project(application.path / "surveygate.toml", Overrides())
    assert generate_trial_replies(project, RunOptions(application.environment)).models == ["openai/gpt-6-luna"]
    application.write({"app/questions.txt": corpus.V2})
    application.run_check()
    assert application.process_count == 5 + 2 * 48 + 5


def test_baseline_detects_merged_cost_rise_with_the_same_surveys(application):
    application.run_baseline()
    further_calls = "    for _ in range(2):\n        await call_model('Outline again.', prompt)\n    return survey"
    application.commit_to_main({"app/driver.py": DRIVER.replace("    return survey", further_calls)})
    assert application.run_baseline().verdict == "fail"


def test_removed_line_is_located(application):
    application.commit_to_main({"app/questions.txt": "Write a survey.\nAsk why.\nReply in JSON.\n"})
    application.write({"app/questions.txt": "Write a survey.\nReply in JSON.\n"})
    application.provider.write_reply = lambda body: write_reply(
        body if "Ask why." in str(body) else body | {"model": "sol"}
    )
    (cause,) = application.run_check().comparisons[0].causes
    assert cause.edit.endswith("line 2 of app/questions.txt, where “Ask why.” was removed")


def test_long_block_is_not_attributed_to_its_first_line(application):
    block = "".join(f"Rule {index}.\n" for index in range(199))
    application.write({"app/questions.txt": f"{corpus.V1}{block}Good practice is brief.\n"})
    result = application.run_check()
    assert ", from line " in result.comparisons[0].causes[0].edit
    assert "Any of the 200 edited lines of that step may be the cause" in join_notes(result)


def test_progress_counts_runs_and_model_calls(application, capsys):
    application.write({"app/questions.txt": corpus.V2})
    call_count = application.run_check().usage.call_count
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("Generated: ")
    assert " application runs" in last_line
    assert f", {call_count} of " in last_line
