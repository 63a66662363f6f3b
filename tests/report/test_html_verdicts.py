"""The page and the text reports agree with the verdict: what rose, what was accepted, and in which comparison."""

import json
import tomllib
from dataclasses import replace
from importlib.resources import files

import jsonschema
import pytest

import surveygate
from surveygate.config.expectations import METRIC_LIST_KEYS
from surveygate.config.load import load_config
from surveygate.pipeline.compare import compare_recordings
from surveygate.report.html import render_html
from surveygate.report.json_report import render_json
from surveygate.report.junit import render_junit
from surveygate.report.markdown import render_markdown
from surveygate.report.next_steps import format_expect_block
from surveygate.report.terminal import render_terminal
from tests.harness import corpus
from tests.harness.browser import CHROMIUM_PATH, open_browser
from tests.harness.rendering import INJECTION_PAYLOAD, find_active_markup
from tests.report.helpers import V1, V2, invalidate_replies

TEXT_RENDERERS = (render_terminal, render_markdown, render_junit, render_json)
COUNT_SENTENCE = "Overlapping ranges rose from 1.0 to 6.0 questions a survey"
EXPERIMENT_HEADLINE = "Failed: too many invalid replies (first → broken)"


@pytest.fixture(scope="module")
def open_report(tmp_path_factory):
    if not CHROMIUM_PATH:
        pytest.skip("needs Chromium on PATH")
    with open_browser() as browser:
        page = browser.new_page()

        def load_report(result):
            (path := tmp_path_factory.mktemp("html") / "report.html").write_text(render_html(result))
            page.goto(path.as_uri())
            return page

        yield load_report


def get_fault_row(page, name):
    return page.locator(f"tr:has(code:text-is('{name}'))").inner_text()


def add_range_questions(faulty_count):
    records = corpus.load_surveys("v1")[:40]
    for record in records:
        record["reply"]["questions"] += (
            {
                "text": f"How many units of product line {index} did you order?",
                "type": "single_choice",
                "options": ["1-5", "5-10" if index < faulty_count else "6-10", "11-20"],
            }
            for index in range(6)
        )
    return records


def add_placeholders(faulty_count, record_count):
    records = corpus.load_surveys("v1")[:record_count]
    for record in records[:faulty_count]:
        record["reply"]["questions"][0]["text"] += " at [Company name]"
    return records


@pytest.fixture(scope="module")
def count_result():
    return surveygate.compare(add_range_questions(1), add_range_questions(6))


@pytest.fixture(scope="module")
def accepted_result(tmp_path_factory):
    config_path = tmp_path_factory.mktemp("config") / "gate.toml"
    config_path.write_text('[[expect]]\nwhy = "Templates"\nfaults = ["placeholder"]\nup = ["any_special_character"]')
    return surveygate.compare(V1[:50], add_placeholders(9, 50), config_path)


@pytest.fixture(scope="module")
def small_rise_result():
    """Placeholders go from 0% to 5.1%, in surveys that also got longer, so that no trend shows."""
    head = add_placeholders(4, 79)
    for record in head[:4]:
        record["reply"]["questions"] += (
            {"text": f"What do you think of aisle {index}?", "type": "open_ended"} for index in range(60)
        )
    return surveygate.compare(V1[:79], head)


@pytest.fixture(scope="module")
def experiment_result(tmp_path_factory):
    """The first comparison drifts, and the second has invalid replies."""
    recordings = {"first": V1[:60], "second": V2[:60], "broken": invalidate_replies(V1[:60], 4)}
    paths = [tmp_path_factory.mktemp("recordings") / f"{name}.jsonl" for name in recordings]
    for path, records in zip(paths, recordings.values(), strict=True):
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return compare_recordings(paths, load_config(None), None, {}, ["first:second", "first:broken"])


@pytest.mark.parametrize("render", TEXT_RENDERERS)
def test_text_report_states_counts_that_rose(count_result, render):
    assert COUNT_SENTENCE in " ".join(render(count_result).split())


def test_page_states_counts_that_rose(open_report, count_result):
    page = open_report(count_result)
    assert COUNT_SENTENCE in page.inner_text("header")
    assert "worse: 1.0 to 6.0 questions a survey" in get_fault_row(page, "overlapping_ranges")


def test_comment_row_states_counts_that_rose(count_result):
    assert "| 100% | 100% | worse: 1.0 to 6.0 questions a survey |" in render_markdown(count_result)


def test_json_report_has_counts(count_result):
    report = count_result.to_dict()
    jsonschema.validate(report, json.loads(files("surveygate.report").joinpath("report.schema.json").read_text()))
    (fault,) = (fault for fault in report["comparisons"][0]["faults"] if fault["status"] == "worse")
    assert (fault["measure"], fault["base_count"], fault["head_count"]) == ("count", 1, 6)


def test_page_block_names_only_faults_shown_as_worse(open_report):
    head = add_range_questions(6)
    head[0]["reply"]["questions"][0]["text"] += " at [Company name]"
    page = open_report(surveygate.compare(add_range_questions(1), head))
    (entry,) = tomllib.loads(page.inner_text("#expect-block"))["expect"]
    assert [name for key in METRIC_LIST_KEYS for name in entry.get(key, ())] == ["overlapping_ranges"]
    assert "worse" in get_fault_row(page, "overlapping_ranges")
    assert "worse" not in get_fault_row(page, "placeholder")


def test_block_metric_that_fails_only_in_secondary_slice_is_named(open_report, drift_result):
    (comparison,) = drift_result.comparisons
    analysis = comparison.measurements.analysis
    feature = next(outcome for outcome in analysis.features if outcome.name == "n_contact_info_questions")
    slice_outcome = replace(
        analysis.slices[0], status="drifted", features=(replace(feature, status="drifted"),), is_specific=False
    )
    measurements = replace(comparison.measurements, analysis=replace(analysis, slices=(slice_outcome,)))
    result = replace(drift_result, comparisons=[replace(comparison, measurements=measurements)])
    assert feature.name in format_expect_block(result)
    for text in (render_terminal(result), render_markdown(result), open_report(result).inner_text("main")):
        assert f"Also failing, in slices: {feature.name}." in text.replace("`", "")


@pytest.mark.parametrize("render", TEXT_RENDERERS)
def test_text_report_says_that_accepted_fault_rose(accepted_result, render):
    assert "a placeholder left in rose from 0% to 18%" in " ".join(render(accepted_result).split())


def test_comment_row_says_that_accepted_fault_rose(accepted_result):
    assert "| 0% | 18% | rose, accepted |" in render_markdown(accepted_result)


def test_page_says_that_accepted_fault_rose(open_report, accepted_result):
    page = open_report(accepted_result)
    assert "only the accepted faults rose" in page.inner_text("h1")
    assert "rose, accepted" in get_fault_row(page, "placeholder")


def test_page_does_not_call_rise_past_threshold_same(open_report, small_rise_result):
    row = get_fault_row(open_report(small_rise_result), "placeholder")
    assert "5.1%" in row
    assert "not settled" in row


def test_comment_does_not_call_small_rise_same():
    assert "| 0% | 2% | within the limit |" in render_markdown(surveygate.compare(V1[:50], add_placeholders(1, 50)))


def test_terminal_opens_with_one_named_comparison(experiment_result):
    assert render_terminal(experiment_result).splitlines()[:2] == [
        EXPERIMENT_HEADLINE,
        "The recordings differ. Invalid replies rose from 0% to 75%.",
    ]


def test_comment_opens_with_one_named_comparison(experiment_result):
    comment = render_markdown(experiment_result)
    assert comment.startswith(f"## ❌ {EXPERIMENT_HEADLINE}")
    assert "**The recordings differ. Invalid replies rose from 0% to 75%.**" in comment


def test_page_opens_with_one_named_comparison(open_report, experiment_result):
    page = open_report(experiment_result)
    assert EXPERIMENT_HEADLINE in page.inner_text("h1")
    assert "Invalid replies rose from 0% to 75%" in page.inner_text("header .lead")


def test_page_tables_have_invalid_rate(open_report, experiment_result):
    page = open_report(experiment_result)
    assert "0% → 75%" in page.locator("tr:has(a[href='#comparison-2'])").inner_text()
    cells = page.locator("#recordings tr").last.inner_text().split()
    assert (cells[0], cells[1], cells[3]) == ("broken", "75%", "unknown")


def test_name_in_headline_is_escaped(experiment_result):
    comparisons = [replace(comparison, name=INJECTION_PAYLOAD) for comparison in experiment_result.comparisons]
    assert find_active_markup(render_markdown(replace(experiment_result, comparisons=comparisons))) == []
