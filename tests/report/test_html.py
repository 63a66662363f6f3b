"""The HTML report, loaded from a file in Chromium."""

import json
import re
from dataclasses import replace

import pytest

import surveygate
from surveygate.pipeline.demo import remove_negative_options
from surveygate.report import html
from tests.harness import corpus
from tests.harness.browser import CHROMIUM_PATH, open_browser
from tests.report.helpers import V1, V1_AGAIN, V2

pytestmark = [
    pytest.mark.skipif(not CHROMIUM_PATH, reason="needs Chromium on PATH"),
]
DESKTOP_VIEWPORT = {"width": 1280, "height": 720}
PHONE_VIEWPORT = {"width": 390, "height": 700}


@pytest.fixture(scope="module")  # not the session: Playwright's event loop would break later asyncio tests
def browser():
    with open_browser() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def shared_page(browser):
    return browser.new_page()


@pytest.fixture
def open_report(shared_page, tmp_path_factory):
    """Return a function that loads a result's report. A dialog, error, log line or network request fails the test."""
    unexpected_events, observed_pages = [], set()

    def record_event(event):
        unexpected_events.append(event)

    def record_request(request):
        if not request.url.startswith("file:"):
            unexpected_events.append(request)

    listeners = {"dialog": record_event, "pageerror": record_event, "console": record_event, "request": record_request}

    def load_report(result, viewport=DESKTOP_VIEWPORT, page=shared_page):
        path = tmp_path_factory.mktemp("html") / "report.html"
        path.write_text(html.render_html(result), errors="replace")
        if page not in observed_pages:
            observed_pages.add(page)
            for name, listener in listeners.items():
                page.on(name, listener)
        page.set_viewport_size(viewport)
        page.goto(path.as_uri())
        return page

    yield load_report
    for page in observed_pages:
        for name, listener in listeners.items():
            page.remove_listener(name, listener)
    assert unexpected_events == []


@pytest.fixture(scope="module")
def drift_and_fault_result():
    head = [record | {"reply": remove_negative_options(record["reply"])} for record in corpus.load_records("v2")]
    return surveygate.compare(V1[:200], head[:200])


@pytest.fixture
def page(open_report, drift_and_fault_result):
    return open_report(drift_and_fault_result)


def get_top_offset(page, selector):
    return page.locator(selector).first.bounding_box()["y"]


def get_match_count(page):
    return int(page.inner_text("output").split()[-1])


def get_card_values(page, side_label="New"):
    headings = page.locator(".side").all_inner_texts()
    return [float(heading.rpartition(" ")[2]) for heading in headings if heading.startswith(side_label)]


def filter_and_sort(page):
    page.select_option(".fault", "head:unbalanced_scale")
    page.select_option(".feature", "n_generated_questions")
    page.select_option(".order", "highest")


def test_search_matches_all_words_ignoring_case(page):
    assert page.inner_text("output") == "1–3 of 200"
    page.fill(".search", "LAPTOP  refresh")
    assert page.inner_text("output") == "1–1 of 1"
    assert "Laptop refresh request" in page.inner_text("blockquote")
    page.fill(".search", "no such words anywhere qq")
    assert page.inner_text("output") == "No survey matches"


def test_search_filter_sorting_and_pagination_combine(page):
    page.fill(".search", "service")
    search_match_count = get_match_count(page)
    filter_and_sort(page)
    first_page_values = get_card_values(page)
    assert 3 < get_match_count(page) < search_match_count < 200
    assert first_page_values == [card.locator("li").count() for card in page.locator(".survey").all()[1::2]]
    for text in page.locator("article").all_inner_texts():
        assert "service" in text.lower()
        assert "one-sided" in text

    page.locator("article").last.scroll_into_view_if_needed()
    page.click(".next")
    values = first_page_values + get_card_values(page)
    assert values == sorted(values, reverse=True)
    assert page.inner_text("output").startswith("4–")
    assert 0 <= get_top_offset(page, "article") < 150, "pagination must scroll to the first pair"


def test_reload_and_back_restore_view(page):
    page.fill(".search", "service")
    filter_and_sort(page)
    first_page_values = get_card_values(page)
    page.click(".next")
    second_page_values = get_card_values(page)

    page.reload()
    assert page.input_value(".search") == "service"
    assert get_card_values(page) == second_page_values
    page.goto("about:blank")
    page.go_back()
    assert page.input_value(".feature") == "n_generated_questions"
    assert get_card_values(page) == second_page_values
    page.go_back()
    assert get_card_values(page) == first_page_values
    page.go_back()
    page.go_back()
    assert page.input_value(".feature") == "n_open_ended_questions"
    assert "Open-ended questions per survey" in page.inner_text(".side")


def test_expect_block_in_header_can_be_copied(page):
    assert get_top_offset(page, ".copy") < 400
    assert "surveygate.toml" in page.inner_text("header")
    page.click(".copy")
    page.wait_for_selector(".copy:has-text('Copied')")
    page.focus(".search")
    page.keyboard.press("Control+V")
    assert '[[expect]] why = "Say why' in page.input_value(".search")


def test_chart_links_to_surveys_sorted_by_its_feature(page):
    page.fill(".search", "service")
    page.click("figure:has-text('Pick-many') svg")
    assert page.input_value(".search") == ""
    assert page.input_value(".feature") == "n_multiple_selection_questions"
    assert page.input_value(".order") == "rise"
    assert get_card_values(page)[0] > get_card_values(page, "Old")[0]
    assert abs(get_top_offset(page, ".browser")) < 2


def test_fault_heading_links_to_surveys_with_that_fault(page):
    percentage = int(re.search(r"to (\d+)%", page.inner_text("h3 a"))[1])
    page.click("h3 a")
    assert abs(get_match_count(page) / 2 - percentage) <= 0.5


def test_disabled_pagination_button_keeps_focus(open_report, drift_result):
    page = open_report(drift_result)
    page.click(".next")
    page.focus(".previous")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert page.inner_text("output") == "1–3 of 240"
    assert page.is_disabled(".previous")
    assert page.evaluate("() => document.activeElement.className") == "previous"


def test_invalid_reply_shows_parser_message_and_error_position(open_report):
    def remove_last_comma(record):
        prefix, _, suffix = json.dumps(record["reply"]).rpartition(', "type"')
        return record | {"reply": f'{prefix} "type"{suffix}'}

    page = open_report(surveygate.compare(V1[:60], [*V1_AGAIN[:30], *map(remove_last_comma, V1_AGAIN[30:60])]))
    page.click("h3 a:has-text('Invalid replies')")
    card_text = page.locator(".survey").nth(1).inner_text()
    assert re.search(r"(?s)not JSON\s+A comma is missing \(line 1, column \d{3,}\)\s+….* ▶\"type\"", card_text)
    assert page.inner_text("output") == "1–3 of 30"
    assert page.locator(".copy").count() == 0
    assert "30 valid (of 60) pairs" in page.inner_text("main")


@pytest.fixture(scope="module")
def unpaired_result():
    base, head = ([{"reply": record["reply"]} for record in records] for records in (V1[:60], V2[60:200]))
    return surveygate.compare(base, [*head, *({"reply": f"Sorry {index}."} for index in range(40))])


def test_unpaired_sides_are_listed_completely(open_report, unpaired_result):
    page = open_report(unpaired_result)
    assert page.inner_text("output") == "1–3 of 60 old and 180 new"
    assert page.inner_text(".limit") == ""
    last_title = V2[199]["reply"]["title"]
    page.fill(".search", last_title)
    assert last_title in page.inner_text(".pairs")


def test_surveys_beyond_limit_are_sampled_evenly(open_report, unpaired_result, monkeypatch):
    monkeypatch.setattr(html, "MAX_PAIRS", 90)
    page = open_report(unpaired_result)
    assert "150 of the 240 surveys" in page.inner_text(".limit")
    assert "New: an invalid reply (20)" in page.inner_text(".fault")


def test_page_reflects_ignored_features_and_thresholds(open_report, compare_with_config):
    config = '[gate]\nmax_drifted = 9\nignore = ["n_open_ended_questions"]\n[gate.thresholds]\nn_nps_questions = 0.7'
    result = compare_with_config(config, V1[:60], V2[:60])
    page = open_report(replace(result, comparisons=result.comparisons * 2))
    assert result.verdict == "pass"
    assert [outcome.status for outcome in result.analyses[0].features if not outcome.gated] == ["drifted"]
    assert not re.search(r"\d ✗|✗ drifted(?!,)", page.text_content("main"))
    assert "limit 0.7" in page.locator("figure:has-text('NPS')").first.text_content()


def test_comparison_tables_are_usable_at_phone_width(open_report, drift_result, monkeypatch):
    monkeypatch.setattr(html, "MAX_PAIRS", 27)  # one page of surveys per comparison
    comparison = replace(drift_result.comparisons[0], name="prompts/" + "long-name-" * 9)
    page = open_report(replace(drift_result, comparisons=[comparison] * 9), PHONE_VIEWPORT)
    right_edges = page.locator(".comparisons td").evaluate_all(
        "cells => cells.map(c => c.getBoundingClientRect().right)"
    )
    assert max(right_edges) <= 390
    page.wait_for_selector(".no-overflow")
    assert page.locator(".slice-grid .scroll-hint:visible").count() == 9
    assert page.locator(".table:not(.slice-grid) .scroll-hint:visible").count() == 1
    page.locator(".comparisons tbody tr").nth(2).click()
    assert abs(get_top_offset(page, "#comparison-3")) < 2


def get_luminance(page, selector, css_property, pseudo_element=""):
    color = page.locator(selector).first.evaluate(f"node => getComputedStyle(node, '{pseudo_element}').{css_property}")
    channels = (((int(value) / 255 + 0.055) / 1.055) ** 2.4 for value in re.findall(r"\d+", color))
    return sum(weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), channels, strict=True))


def test_bars_have_sufficient_contrast_in_both_color_schemes(page):
    for color_scheme in ("dark", "light"):
        page.emulate_media(color_scheme=color_scheme)
        background = get_luminance(page, "body", "backgroundColor")
        for selector in ("rect.base", "rect.head"):
            darker, lighter = sorted([get_luminance(page, selector, "fill"), background])
            assert (lighter + 0.05) / (darker + 0.05) >= 3, f"{selector}, {color_scheme}"


def test_arabic_and_hebrew_are_right_to_left(open_report):
    def translate_first_question(questions):
        questions[0] |= {"text": "ما مدى رضاك عن الخدمة؟", "type": "single_choice", "options": ["כן", "לא"]}

    page = open_report(surveygate.compare(V1[:80], corpus.edit_surveys("v1-again", translate_first_question)))
    lines = page.locator(".survey").nth(1).locator("li, li div").all()[:3]
    assert [line.evaluate("node => getComputedStyle(node).direction") for line in lines] == ["rtl", "rtl", "ltr"]


def test_script_notice_is_shown_only_without_javascript(page, open_report, browser, drift_and_fault_result):
    assert "needs scripts" not in page.inner_text("main")
    with browser.new_context(java_script_enabled=False) as context:
        assert "needs scripts" in open_report(drift_and_fault_result, page=context.new_page()).inner_text("main")


def test_quote_false_omits_surveys_and_explains_why(open_report, compare_with_config):
    assert "department" in json.dumps(V2[:60])
    page = open_report(compare_with_config("[gate]\nquote = false", V1[:60], V2[:60]))
    assert "gate.quote is false" in page.inner_text("main")
    assert page.locator("a").count() == 0
    assert "department" not in page.content()


def test_untrusted_text_is_escaped_and_wrapped(open_report, injection_result):
    page = open_report(replace(injection_result, comparisons=injection_result.comparisons * 2), PHONE_VIEWPORT)
    assert page.locator("img, a:not([href^='#'])").count() == 0
    assert "<script>alert(2)</script>" in page.locator(".pairs").first.inner_text()
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
