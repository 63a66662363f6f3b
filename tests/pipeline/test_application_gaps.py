"""Application mode must not pass a change that it did not examine, nor quote private data."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from surveygate.application.keys import KeyDetector
from surveygate.application.metering import ModelCallMeter
from surveygate.application.runner import ApplicationRunner, ProcessResult
from surveygate.errors import InputError, NoVerdict
from surveygate.llm.options import RunOptions
from surveygate.pipeline.smoke_test import generate_trial_replies
from surveygate.report.html import render_html
from surveygate.report.json_report import render_json
from surveygate.report.markdown import render_markdown
from surveygate.sources.project import Overrides, find_project
from tests.harness import corpus
from tests.harness.provider import create_error_response
from tests.pipeline.test_application import CONFIG, DRIVER, Application

FALLBACK_DRIVER = """
async def write_survey(prompt, call_model, instructions):
    try:
        return await call_model(instructions, prompt)
    except KeyError:
        return '{"questions": [{"text": "How was it?", "type": "open_ended"}]}'
"""


@pytest.fixture
def application(tmp_path, provider, monkeypatch):
    return Application(tmp_path, provider, monkeypatch)


def test_watched_directory_includes_its_submodule(application):
    for revision, branch in (("1", "main"), ("2", "change")):
        application.git("checkout", "-B", branch)
        (application.path / "app/prompts").mkdir(exist_ok=True)
        application.git("update-index", "--add", "--cacheinfo", f"160000,{revision * 40},app/prompts")
        application.git("commit", "-m", "Update the submodule")
    assert [change.summary for change in application.prepare_check().changes] == ["app/prompts changed"]


def test_watched_directory_includes_target_of_its_directory_symlink(application):
    application.commit_to_main({"shared/outline.txt": "One", "app/shared": Path("../shared")})
    application.write({"shared/outline.txt": "Two"})
    assert [change.summary for change in application.prepare_check().changes] == ["shared/outline.txt changed"]


def test_watch_that_matches_only_ignored_files_is_an_error(application):
    application.commit_to_main({"surveygate.toml": CONFIG.replace('"app"', '"dist"'), ".gitignore": "dist"})
    application.write({"dist/main.js": ""})
    with pytest.raises(InputError, match="'dist' matches only files that git ignores"):
        application.prepare_check()


def test_fallback_survey_after_rejected_call_is_missing_data(application, provider, monkeypatch):
    monkeypatch.setattr(provider, "handle_request", lambda _: create_error_response(400, "Unsupported parameter"))
    application.commit_to_main({"app/driver.py": FALLBACK_DRIVER})
    application.write({"app/questions.txt": corpus.V2})
    assert "Unsupported parameter" in str(application.run_check().error)


def test_new_crash_before_model_calls_on_one_prompt_gives_no_verdict(application):
    application.commit_to_main({"surveygate.toml": CONFIG.replace("48", "60")})
    application.write({"app/questions.txt": corpus.V1 + "Thank you."})
    prompt = application.run_check().comparisons[0].generated_pairs[0][0].prompt.text
    application.edit_driver("    outline =", f"    1 / (prompt != {prompt!r})\n    outline =")
    assert "ZeroDivisionError" in str(application.run_check().error)


def test_missing_module_on_old_side_is_not_a_repair(application, monkeypatch):
    async def run_process(_, *arguments, directory, **options):
        result = await application._run_driver(*arguments, directory=directory, **options)
        crash = ProcessResult(1, False, "", "ModuleNotFoundError: No module named 'json_repair'", frozenset())
        return result if directory == application.path else crash

    monkeypatch.setattr(ApplicationRunner, "run_process", run_process)
    application.write({"app/questions.txt": corpus.V2})
    assert "json_repair" in str(application.run_check().error)


def test_changed_prompts_with_too_few_valid_surveys_give_no_verdict(application):
    condition = "if len(prompt) % 3 == 0"
    driver = DRIVER.replace("return survey", f"return 'None' {condition} and len(prompt) % 15 else survey")
    application.commit_to_main({"app/driver.py": driver, "surveygate.toml": CONFIG.replace("48", "80")})
    application.write(
        {
            "app/driver.py": driver.replace(
                "    survey =", f"    instructions += 'Good practice' {condition} else ''\n    survey ="
            )
        }
    )
    assert "too few distinct, valid surveys" in str(application.run_check().error)


def test_step_diff_omits_private_column_value(application):
    rows = [json.loads(line) for line in (application.path / "user-prompts.jsonl").read_text().splitlines()]
    prompts = "\n".join(json.dumps(row | {"customer": "Initech"}) for row in rows)
    application.commit_to_main({"surveygate.toml": CONFIG + "quote = false\n", "user-prompts.jsonl": prompts})
    # The reversed literal replaces a read of SURVEYGATE_ROW, so that no edited file contains the value.
    application.edit_driver("    survey =", "    instructions += 'Good practice at ' + 'hcetinI'[::-1]\n    survey =")
    result = application.run_check()
    reports = render_markdown(result) + render_json(result) + render_html(result)
    assert ("Good practice at" in reports, "Initech" in reports) == (True, False)


def test_step_diff_masks_credential_in_request(application, monkeypatch):
    handle_request = ModelCallMeter.handle_request

    def add_tool(meter, request):
        tools = [{"name": "search", "authorization": "Bearer 0123456789"}] if b"Good practice" in request.body else []
        body = json.dumps(json.loads(request.body) | {"tools": tools}).encode()
        return handle_request(meter, replace(request, body=body))

    monkeypatch.setattr(ModelCallMeter, "handle_request", add_tool)
    application.write({"app/questions.txt": corpus.V1 + "Good practice is brief.\n"})
    comment = render_markdown(application.run_check())
    assert ("+authorization: ***" in comment, "0123456789" in comment) == (True, False)


def test_crash_output_omits_password_in_url():
    assert KeyDetector([]).redact_text("postgres://app:hunter2@db/surveys") == "postgres://app:***@db/surveys"


def test_trial_rejects_driver_that_crashes_on_some_prompts(application):
    application.edit_driver("return survey", "return survey if len(prompt) % 2 else 1 / 0")
    project = find_project(application.path / "surveygate.toml", Overrides())
    with pytest.raises(NoVerdict, match=r"crashed on [1-4] of 5 trial prompts.*ZeroDivisionError"):
        generate_trial_replies(project, RunOptions(application.environment))
