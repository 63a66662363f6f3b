"""The manual's examples run, its generated parts are current, and the workflows are valid."""

import re
import subprocess
import sys

import pytest

from surveygate.config.load import build_config, parse_toml
from tests.harness import corpus
from tests.harness.generated import render_generated_files
from tests.harness.repository import CONFIG, GUARDED_PYTHON, PROMPT_PATH, ROOT, fill_reason

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_examples(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))]


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def run_shell(repository, script):
    function = f'surveygate() {{ {" ".join(GUARDED_PYTHON)} surveygate "$@"; }}\n'
    options = {"cwd": repository.path, "env": repository.environment, "capture_output": True, "text": True}
    return subprocess.run(["bash", "-ec", function + script], **options)


def test_generated_text_is_current():
    stale_files = [path.name for path, text in render_generated_files().items() if path.read_text("utf-8") != text]
    assert stale_files == [], "run `make docs`"


@pytest.mark.parametrize("example", list_examples("toml"), ids=lambda example: example[:20])
def test_toml_example_is_valid_config(example):
    assert build_config(parse_toml(example.encode(), "example"), "example") != build_config({}, "defaults")


def test_python_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    _, example = list_examples("python", [ROOT / "docs/python.md"])  # tests/test_api.py runs the first
    exec(example, namespace := {})
    assert namespace["result"].exit_code == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target_path = page.parent / target if target else page
        assert target_path.exists()
        if anchor:
            assert anchor in list_anchors(target_path)


@pytest.mark.continuation
def test_readme_steps_initialize_gate_and_accept_change(repository):
    prompt_rows = (repository.path / "user-prompts.jsonl").read_text("utf-8").splitlines(keepends=True)
    repository.commit_to_main({"surveygate.toml": None, "user-prompts.jsonl": "".join(prompt_rows[:48])})
    assert repository.run("init", "--model", "openai/gpt-6-luna").exit_code == 0
    assert repository.run("check").report["spend"]["cached"] == 5  # the trial replies of `init`
    repository.commit_to_main({})
    repository.write({PROMPT_PATH: corpus.V2})
    failed_run = repository.run("check")
    assert failed_run.exit_code == 1
    expect_block = re.search(r"(?s)\[\[expect\]\].*?\n\n", failed_run.stdout).group()
    config = (repository.path / "surveygate.toml").read_text()
    repository.write({"surveygate.toml": config + fill_reason(expect_block)})
    assert repository.run("check").exit_code == 0


def test_paper_experiment_runs_as_written(repository):
    pages = [ROOT / "docs/paper.md"]
    prompt_rows = (repository.path / "user-prompts.jsonl").read_text("utf-8").splitlines(keepends=True)
    repository.write(
        {
            "surveygate.toml": list_examples("toml", pages)[0],
            "user-prompts.jsonl": "".join(prompt_rows[:40]),
            "v1.txt": corpus.V1,
            "v2.txt": corpus.V2,
        }
    )
    process = run_shell(repository, list_examples("sh", pages)[0])
    assert process.returncode == 1, process.stderr
    assert re.search(r"4 +v2-small → v2-large", process.stdout)


def test_other_ci_example_runs_as_written(repository):
    repository.commit_to_main({"surveygate.toml": f"{CONFIG}[gate]\nmax_prompts = 24"})
    repository.commit({PROMPT_PATH: corpus.V2})
    repository.git("remote", "add", "origin", repository.path.as_uri())
    process = run_shell(repository, list_examples("sh", [ROOT / "docs/setup.md"])[-1])
    assert process.returncode == 1, process.stderr
    assert (repository.path / "surveygate.xml").exists()


@pytest.mark.parametrize(
    ("schema", "pattern"),
    [("actions", "action.yml"), ("actions", ".github/actions/*/action.yml"), ("workflows", ".github/workflows/*.yml")],
)
def test_github_files_match_schema(schema, pattern):
    command = [sys.executable, "-m", "check_jsonschema", f"--builtin-schema=vendor.github-{schema}"]
    assert subprocess.run([*command, *ROOT.glob(pattern)]).returncode == 0
