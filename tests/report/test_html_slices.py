"""Slices, outliers, cost and latency in the HTML report, in Chromium."""

from dataclasses import replace

import pytest

import surveygate
from surveygate.config.settings import Config
from surveygate.pipeline.compare import compare_recordings
from surveygate.report import html
from tests.harness import corpus
from tests.harness.partial_harm import get_topic, halve_questions
from tests.report.helpers import V1, V1_AGAIN
from tests.report.test_html import PHONE_VIEWPORT, browser, get_match_count, open_report, pytestmark, shared_page

__all__ = ["browser", "open_report", "pytestmark", "shared_page"]
HR_ROW = ".slice-grid tbody tr:first-child"


def create_records(records, is_halved=lambda index, record: False, **columns):
    return [
        record
        | {"topic": get_topic(record["prompt"]), **columns}
        | ({"reply": halve_questions(record["reply"])} if is_halved(index, record) else {})
        for index, record in enumerate(records)
    ]


def is_hr(index, record):
    return get_topic(record["prompt"]) == "hr"


def replace_analysis(result, **changes):
    (comparison,) = result.comparisons
    measurements = replace(comparison.measurements, analysis=replace(result.analyses[0], **changes))
    return replace(result, comparisons=[replace(comparison, measurements=measurements)])


def relabel_slice(outcome, label):
    return replace(outcome, slice=replace(outcome.slice, name=label, label=label))


@pytest.fixture(scope="module")
def slice_result():
    return surveygate.compare(create_records(V1), create_records(V1_AGAIN, is_hr))


def test_grid_marks_drifted_cell_with_means_and_text(open_report, slice_result):
    page = open_report(slice_result)
    change = next(item for item in slice_result.analyses[0].slices[0].features if item.name == "n_generated_questions")
    assert page.inner_text(f"{HR_ROW} th").split() == ["HR", "✗", "drifted", "30", "pairs"]
    assert f"{change.base_mean:.1f} → {change.head_mean:.1f}\n✗ drifted" in page.inner_text(HR_ROW)


def test_keyboard_selects_slice_and_back_restores_all_pairs(open_report, slice_result):
    page = open_report(slice_result)
    page.press(f"{HR_ROW} th a", "Enter")
    assert get_match_count(page) == 30
    assert {get_topic(text) for text in page.locator("blockquote").all_inner_texts()} == {"hr"}
    page.go_back()
    page.wait_for_selector("output:has-text('of 240')")


def test_truncated_page_embeds_affected_slice(open_report, slice_result, monkeypatch):
    monkeypatch.setattr(html, "MAX_PAIRS", 12)
    page = open_report(slice_result)
    page.click(f"{HR_ROW} th a")
    assert get_match_count(page) >= 3  # an even sample would hold 1 or 2
    assert page.inner_text(".limit").endswith("of the 60 surveys.")


def test_200_untrusted_labels_stay_text_at_phone_width(open_report, slice_result):
    label, (first, *_, last) = "</script><img src=x onerror=alert(1)>'\"" + "x" * 50, slice_result.analyses[0].slices
    untested = replace(last, status="untested", rows=([], []))
    slices = [relabel_slice(first, label), *(relabel_slice(untested, f"{label}{index}") for index in range(199))]
    page = open_report(replace_analysis(slice_result, slices=tuple(slices)), PHONE_VIEWPORT)
    page.click("summary:has-text('180 more slices')")
    assert page.inner_text(f"{HR_ROW} th a") == label
    assert page.locator(".badge.untested:visible").count() == 199
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_VIEWPORT["width"]


def test_outlier_link_filters_pairs(open_report):
    result = surveygate.compare(V1, create_records(V1_AGAIN, lambda index, _: index % 10 == 0))
    page = open_report(result)
    page.click(".outliers a")
    assert get_match_count(page) == len(result.analyses[0].outliers[0].rows)


def test_private_report_has_grid_without_values_or_prompts(tmp_path):
    (config_path := tmp_path / "surveygate.toml").write_text("[gate]\nquote = false\n")
    sides = create_records(V1), create_records(V1_AGAIN, is_hr)
    base, head = ([record | {"topic": f"secret-{record['topic']}"} for record in side] for side in sides)
    text = surveygate.compare(base, head, config_path).to_html()
    assert 'class="moved drifted"' in text
    assert "secret-" not in text.lower()
    assert not any(record["prompt"][:40] in text for record in base)


def test_page_shows_usage_and_required_mean(open_report, tmp_path):
    config_path = tmp_path / "surveygate.toml"
    config_path.write_text('[[expect]]\nwhy = "Long"\nmean = { n_generated_questions = { min = 30 } }\n')
    base, head = create_records(V1[:60], latency_seconds=2), create_records(V1_AGAIN[:60], latency_seconds=3)
    page = open_report(surveygate.compare(base, head, config_path))
    assert "Median latency 2.0s 3.0s" in " ".join(page.inner_text(".usage").split())
    assert "at least 30. ✗ not met" in page.inner_text(".means")


def test_three_recordings_open_with_one_row_each(open_report):
    paths = [corpus.get_recording_path(name) for name in ("v1", "v1-again", "v2")]
    page = open_report(compare_recordings(paths, Config(), None, {}, ["1:3"]))
    assert page.locator("main > section:first-child td:first-child").all_inner_texts() == ["v1", "v1-again", "v2"]
