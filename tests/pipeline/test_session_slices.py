import json

import pytest

from surveygate.datasets.selection import shuffle_prompts
from surveygate.datasets.user_prompts import UserPrompt
from surveygate.errors import InputError
from surveygate.llm.options import RunOptions
from surveygate.pipeline.dry_run import estimate_check_cost
from surveygate.pipeline.prepare import prepare_check
from surveygate.pipeline.session import open_single_side_session
from surveygate.sources.project import Overrides, find_project

ROWS = [{"prompt": f"Write a survey about item {i:03}.", "topic": "hr" if i < 40 else "shop"} for i in range(400)]
SHUFFLED_TEXTS = [prompt.text for prompt in shuffle_prompts(UserPrompt(row["prompt"], {}) for row in ROWS)]


def create_project(app, tmp_path, rows=ROWS, config="", system_prompt="Write surveys."):
    (prompt_path := tmp_path / "users.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    app.edit_prompt(system_prompt, config)
    return find_project(app.path / "surveygate.toml", Overrides(user_prompts=prompt_path))


def load_session(app, project):
    with open_single_side_session(project, RunOptions(app.environment)) as (session, _):
        return session


def run_dry_run(app, project):
    return estimate_check_cost(
        prepare_check(project, *project.resolve_trees("main", None)), RunOptions(app.environment)
    )


def test_reserve_fills_slice_in_shuffle_order(app, tmp_path):
    session = load_session(app, create_project(app, tmp_path))
    hr_texts = [text for text in SHUFFLED_TEXTS if text < ROWS[40]["prompt"]][:32]
    assert [prompt.text for prompt in session.prompts] == SHUFFLED_TEXTS[:200]
    assert (
        [prompt.text for prompt in session.reserve_prompts] == [t for t in hr_texts if t in SHUFFLED_TEXTS[200:]] != []
    )


def test_reserve_omits_personal_data(app, tmp_path):
    rows = [*ROWS, *({"prompt": f"Send it to ann{index}@gmail.com", "topic": "mail"} for index in range(20))]
    session = load_session(app, create_project(app, tmp_path, rows))
    assert {prompt.columns["topic"] for prompt in session.reserve_prompts} == {"hr"}


def test_placeholder_of_reserve_prompt_is_validated(app, tmp_path):
    rows = [row | ({"topic": "rare"} if row["prompt"] == SHUFFLED_TEXTS[-1] else {"tone": "warm"}) for row in ROWS]
    with pytest.raises(InputError, match="tone"):
        load_session(app, create_project(app, tmp_path, rows, system_prompt="Write {{tone}} surveys."))


def test_dry_run_lists_slices(app, tmp_path):
    assert "Slices: topic=shop (360), topic=hr (40)." in run_dry_run(app, create_project(app, tmp_path))[1].notes


def test_dry_run_rejects_unknown_column(app, tmp_path):
    with pytest.raises(InputError, match="'topik'"):
        run_dry_run(app, create_project(app, tmp_path, config='[slices]\ncolumns = ["topik"]\n'))
