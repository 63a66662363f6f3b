"""Detection and ranking of model calls, and the driver generated for each language."""

import subprocess
import sys

import pytest

from surveygate.repository.trees import DirectoryTree
from surveygate.scaffold.calls import find_model_calls
from surveygate.scaffold.drivers import generate_driver
from tests.harness.repository import write_files

PYTHON_BODY = "\n    return openai.responses.create(input=topic)\n"
NODE_BODY = "{\n  return generateText({ model })\n}"


def find_calls_and_driver(directory, files):
    write_files(directory, files | {"sms.py": "twilio.messages.create(body)"})
    tree = DirectoryTree(directory)
    calls, generator_call = find_model_calls(tree, "")
    return list(map(str, calls)), generate_driver(tree, "", generator_call or calls[0], bool(generator_call))


@pytest.mark.parametrize(
    ("files", "expected_location", "expected_import"),
    [
        (
            {"api/requirements.txt": "", "api/app/llm.py": f"def generate_survey(topic: str, n=5):{PYTHON_BODY}"},
            "api/app/llm.py:2, in generate_survey",
            "from app.llm import generate_survey",
        ),
        (
            {
                "run.ts": "// generateText(old)\nexport const run = async (s) => {\n await generateObject({ model }) }",
                "form.ts": "export const makeForm = (description: string, user?: User) => run(description)",
            },
            "run.ts:3, in run",
            'import { makeForm } from "./form";',
        ),
        (
            {"ask.mjs": "export default function writeQuiz(prompt) {\n fetch(`${OPENAI}/chat/completions`) }"},
            "ask.mjs:2, in writeQuiz",
            'import writeQuiz from "./ask.mjs";',
        ),
    ],
)
def test_driver_calls_exported_generator_that_takes_only_prompt(tmp_path, files, expected_location, expected_import):
    locations, driver = find_calls_and_driver(tmp_path, files)
    assert locations == [expected_location]
    assert expected_import in driver.lines
    assert not driver.is_skeleton


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("a.py", f"def generate_survey(request: SurveyRequest):{PYTHON_BODY}"),
        ("a.py", f"def generate_survey(request):{PYTHON_BODY}"),
        ("a.py", f"def generate_survey(topic: list[str]):{PYTHON_BODY}"),
        ("a.py", f"def generate_survey(user, topic):{PYTHON_BODY}"),
        ("a.py", f"def generate_survey(*, topic):{PYTHON_BODY}"),
        ("a.py", f"@celery.task\ndef generate_survey(topic):{PYTHON_BODY}"),
        ("a.py", f"class A:\n  def generate_survey(self, topic):{PYTHON_BODY}"),
        ("a.py", f"def generate_survey_outline(topic):{PYTHON_BODY}"),
        ("a.py", f"def summarize_survey(text: str):{PYTHON_BODY}"),
        ("a.py", f"def write_questions(topic):{PYTHON_BODY}def make_form(spec: Spec):\n write_questions(spec.topic)"),
        ("a.ts", f"export function generateSurvey(state: State, formData: FormData) {NODE_BODY}"),
        ("a.ts", f"export function generateSurvey({{ topic }}: Input) {NODE_BODY}"),
        ("a.ts", f"function generateSurvey(prompt: string) {NODE_BODY}"),
        ("a.ts", f"export const route = define(() => {{ const generateSurvey = (prompt: string) => {NODE_BODY} }})"),
        ("a.ts", f"export namespace A {{ export function generateSurvey(prompt: string) {NODE_BODY} }}"),
        ("a.ts", f"export class A {{ generateSurvey(prompt: string) {NODE_BODY} }}"),
    ],
)
def test_uncertain_signature_gets_skeleton(tmp_path, path, code):
    _, driver = find_calls_and_driver(tmp_path, {path: code})
    assert driver.is_skeleton
    assert "survey(" not in "\n".join(driver.lines).lower()


def test_php_skeleton_loads_autoloader_of_application(tmp_path):
    code = "<?php\nclass W { protected function go() {\n $openai->chat()->create([]); } }"
    locations, driver = find_calls_and_driver(tmp_path, {"api/composer.json": "{}", "api/app/W.php": code})
    assert locations == ["api/app/W.php:3, in W.go"]
    assert "require __DIR__ . '/api/vendor/autoload.php';" in driver.lines
    assert "$prompt = stream_get_contents(STDIN);" in driver.lines


def test_calls_are_ranked_by_evidence_of_survey_generation(tmp_path):
    files = {
        "a/sales.ts": f"export function createPitch(rows: string) {NODE_BODY}",
        "b/analyze-form.ts": f"export function analyzeForm(rows: string) {NODE_BODY}",
        "c/flow.ts": "const flow = ai.definePrompt({ prompt: 'Write a form' })",
        "d/chain.py": "from langchain import x\nclass Forms:\n async def make(self):\n  await x.ainvoke(1)",
    }
    locations, _ = find_calls_and_driver(tmp_path, files)
    assert [location[0] for location in locations] == ["d", "c", "b", "a"]


@pytest.mark.parametrize("path", ["form.legacy.ts", "old/form.ts", "form copy.ts", "formLegacy.ts", "e2e/form.ts"])
def test_legacy_copies_and_tests_are_not_listed(tmp_path, path):
    locations, _ = find_calls_and_driver(tmp_path, dict.fromkeys([path, "folder/form.ts"], f"() => {NODE_BODY}"))
    assert locations == ["folder/form.ts:2, at the top level"]


def test_python_driver_prints_result_of_coroutine_as_json(tmp_path):
    code = (
        "from types import SimpleNamespace\nasync def generate_survey(topic):\n"
        "    return SimpleNamespace(title=topic) or openai.responses.create()"
    )
    _, driver = find_calls_and_driver(tmp_path, {"src/shop.py": code})
    command = [sys.executable, "-c", "\n".join(driver.lines)]
    assert subprocess.check_output(command, cwd=tmp_path, input=b"Tea") == b'{"title": "Tea"}\n'
