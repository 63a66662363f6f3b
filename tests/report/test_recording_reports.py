"""The reports of `compare`: their wording, the change of mix, and recordings that are too small for a verdict."""

from dataclasses import replace

import pytest

import surveygate
from surveygate.config.settings import Config, Rules
from surveygate.pipeline.compare import compare_recordings
from surveygate.report.html import render_html
from surveygate.report.json_report import serialize_run_result
from surveygate.report.markdown import render_markdown
from surveygate.report.terminal import render_terminal
from surveygate.report.wording import summarize_comparison
from tests.harness.browser import CHROMIUM_PATH, open_browser
from tests.harness.rendering import INJECTION_PAYLOAD, extract_visible_text, find_active_markup
from tests.report.helpers import V1, V1_AGAIN, V2

MIX_SUMMARY = "Quizzes rose from 10% to 50% of requests."


@pytest.fixture(scope="module", params=["pass", "fail"])
def result(request):
    return surveygate.compare(V1[:44], (V1_AGAIN if request.param == "pass" else V2)[:44])


def add_mix_summary(result, mix_summary):
    return replace(result, comparisons=[replace(result.comparisons[0], mix_summary=mix_summary)])


@pytest.mark.parametrize("render", [render_markdown, render_terminal, render_html])
def test_report_speaks_of_recordings(result, render):
    text = render(result)
    assert "The recordings" in text
    assert ("[[expect]]\nwhy" in text) == (result.verdict == "fail")
    assert not any(phrase in text for phrase in ("be merged", "not merge", "undo "))


@pytest.mark.parametrize("render", [render_markdown, render_terminal, render_html])
def test_mix_follows_the_summary(result, render):
    text = extract_visible_text(render(add_mix_summary(result, MIX_SUMMARY)))
    assert f"{summarize_comparison(result.comparisons[0])} {MIX_SUMMARY}" in text


def test_json_has_mix(result):
    assert serialize_run_result(add_mix_summary(result, MIX_SUMMARY))["comparisons"][0]["mix"] == MIX_SUMMARY


def test_long_mix_is_text_within_the_word_limit(result):
    comment = render_markdown(add_mix_summary(result, INJECTION_PAYLOAD * 5))
    assert find_active_markup(comment) == []
    assert len(extract_visible_text(comment).split()) <= {"pass": 80, "fail": 200}[result.verdict]


@pytest.mark.parametrize("quote", [True, False])
def test_page_without_verdict_obeys_quote(quote):
    result = compare_recordings([V1[:25], V1_AGAIN[:25]], Config(rules=Rules(quote=quote)), None, {})
    assert result.exit_code == 3
    assert ('id="surveys-preview"' in render_html(result)) == quote


@pytest.mark.skipif(not CHROMIUM_PATH, reason="needs Chromium on PATH")
def test_page_shows_pairs_that_are_too_few_for_a_verdict():
    result = compare_recordings([V1[:3], V2[:3]], Config(), None, {})
    with open_browser() as browser:
        page = browser.new_page()
        page.set_content(render_html(result))
        assert "too few ever to fail" in page.inner_text("header")
        assert page.locator(".pairs .survey").count() == 6
        assert V1[0]["prompt"][:30] in page.inner_text(".pairs")
    assert result.exit_code == 2
