"""The search inside one block of 200 adjacent lines."""

import random

import pytest

from tests.harness import corpus
from tests.harness.repository import PROMPT_PATH
from tests.harness.simulation import get_system_prompt, get_user_prompt, join_notes

OLD_BLOCK, NEW_BLOCK = ([f"{words} {index}." for index in range(200)] for words in ("Keep to rule", "Obey law number"))
CONFIG = '[gate]\nignore = ["cost_per_survey"]\n'


def configure_change(app, model, base_lines, head_lines, has_drift):
    """The lines follow line 1 of the prompt. `has_drift` takes the set of a request's lines."""

    def write_reply(body):
        name = "v2" if has_drift(set(get_system_prompt(body).splitlines())) else "v1"
        return corpus.load_replies(name)[get_user_prompt(body)]

    base, head = ("\n".join(["You write surveys.", *lines, "Reply in JSON."]) for lines in (base_lines, head_lines))
    app.commit_to_main({PROMPT_PATH: base})
    app.edit_prompt(head, CONFIG)
    model.write_reply = write_reply


def list_edits(result):
    return [cause.edit for cause in result.comparisons[0].causes]


@pytest.mark.parametrize(
    ("base_lines", "head_lines", "expected"),
    [
        ([], NEW_BLOCK, f"line 139 of {PROMPT_PATH}, “Obey law number 137.”"),
        (OLD_BLOCK, NEW_BLOCK, f"line 139 of {PROMPT_PATH}, “Obey law number 137.”"),
        ([], ["Be kind.", "", *NEW_BLOCK], f"line 141 of {PROMPT_PATH}, “Obey law number 137.”"),
    ],
    ids=["added", "rewritten", "beside another edit"],
)
def test_added_line_is_named(app, model, base_lines, head_lines, expected):
    configure_change(app, model, base_lines, head_lines, lambda lines: NEW_BLOCK[137] in lines)
    result = app.run_check(explain=True)
    assert list_edits(result) == [expected]
    assert "no single one" not in join_notes(result)


def test_removed_line_is_named(app, model):
    configure_change(app, model, OLD_BLOCK, [], lambda lines: OLD_BLOCK[137] not in lines)
    expected = f"removing “Keep to rule 137.” at line 2 of {PROMPT_PATH} (line 139 before the change)"
    assert list_edits(app.run_check(explain=True)) == [expected]


def test_distant_lines_that_act_together_are_both_named(app, model):
    configure_change(app, model, [], NEW_BLOCK, lambda lines: {NEW_BLOCK[20], NEW_BLOCK[150]} <= lines)
    notes = join_notes(app.run_check(explain=True))
    assert f"only together: line 22 of {PROMPT_PATH}, “Obey law number 20.” and line 152 of" in notes


def test_spread_effect_names_block_and_next_step(app, model):
    random_generator = random.Random(0)
    configure_change(
        app, model, [], NEW_BLOCK, lambda lines: random_generator.random() < len(lines.intersection(NEW_BLOCK)) / 200
    )
    result = app.run_check(explain=True)
    assert list_edits(result) == [f"lines 2 to 201 of {PROMPT_PATH}, from “Obey law number 0.”"]
    assert f"to 200 edits in {PROMPT_PATH}, but to no single one: none stood out" in join_notes(result)
    assert "Undo half of them" in join_notes(result)


def test_exhausted_budget_keeps_range_found_so_far(app, model):
    configure_change(app, model, [], NEW_BLOCK, lambda lines: NEW_BLOCK[137] in lines)
    usage = app.run_check().usage
    max_cost = 38 * usage.cost / usage.call_count
    config = f"{CONFIG}max_cost = {max_cost:.9f}\n"
    app.edit_prompt((app.path / PROMPT_PATH).read_text(), config)
    result = app.run_check(explain=True)
    assert result.usage.cost <= max_cost
    assert list_edits(result) == [f"lines 127 to 139 of {PROMPT_PATH}, from “Obey law number 125.”"]
    assert "it stopped early. To find the line, undo half" in join_notes(result)


def test_dry_run_covers_calls(app, model):
    configure_change(app, model, [], NEW_BLOCK, lambda lines: set(NEW_BLOCK[30:36]) <= lines)
    app.run_check()
    estimate = app.estimate_cost(explain=True)
    assert 160 < app.run_check(explain=True).usage.call_count <= estimate.attribution.call_count == 320
