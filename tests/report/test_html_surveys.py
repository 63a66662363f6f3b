"""Searching, sorting and filtering the surveys of the HTML report, in Chromium. All data is model-written."""

import json
from dataclasses import replace

import pytest

import surveygate
from surveygate.report import html
from surveygate.report.markdown import render_markdown
from tests.harness.rendering import INJECTION_PAYLOAD, extract_visible_text
from tests.report.helpers import V1, V1_AGAIN, V2
from tests.report.test_html import (
    DESKTOP_VIEWPORT,
    PHONE_VIEWPORT,
    browser,
    get_card_values,
    get_luminance,
    get_match_count,
    get_top_offset,
    open_report,
    pytestmark,
    shared_page,
)

__all__ = ["browser", "open_report", "pytestmark", "shared_page"]
OVERLAPPING_OPTIONS = ["Under 1", "1-5", "5-10", "11 or more"]
VALID_OPTIONS = ["Under 1", "1-5", "6-10", "11 or more"]
PROMPTS = [
    "A survey about tea with 5 questions, for a survey team",
    "With 5 questions about tea, a survey",
    "A survey about tea with 5 questions",
    'Ask about our 27" screens (and C++), call it “Staff’s view”',
    "Is your team happy?",
    "Straßenfest 您的满意度",
]
QUESTIONS = [
    "What is your role?",
    "Is this your team?",
    "What is yourself?",
    "Why don’t you?",
    "Why don't we?",
    "您的满意度 an der Straße?",
]


def create_record(prompt, *questions):
    questions = [{"text": text, "type": "single_choice", "options": options} for text, options in questions]
    return {"prompt": prompt, "reply": {"title": "Survey", "questions": questions}}


def add_question(record, text, options):
    questions = [*record["reply"]["questions"], {"text": text, "type": "single_choice", "options": options}]
    return record | {"reply": record["reply"] | {"questions": questions}}


@pytest.fixture(scope="module")
def search_result():
    pairs = [*zip(PROMPTS, QUESTIONS, strict=True), *((f"Topic {index}", "How so?") for index in range(100, 140))]
    base = [create_record(prompt, (text, ["It is", "Your call"])) for prompt, text in pairs]
    head = [*base[:6], *(add_question(record, "Anything more to add?", ["Much", "Little"]) for record in base[6:])]
    return surveygate.compare(base, head)


def list_prompts(page):
    return page.locator("blockquote").all_inner_texts()


def test_pasted_prompt_is_first_and_marked(open_report, search_result):
    page = open_report(search_result)
    for prompt in PROMPTS:
        page.fill(".search", prompt)
        assert list_prompts(page)[0] == prompt
        assert page.locator("blockquote").first.locator("mark").all_inner_texts() == [prompt]


def test_search_matches_phrases_in_any_quotation_marks(open_report, search_result):
    page = open_report(search_result)
    expected_rows_by_query = {
        '"is your"': [0, 4],
        "“IS your”": [0, 4],
        "'is your'": [0, 4],
        'survey:"is your"': [0],
        '"is your" happy': [4],
        "don't": [3, 4],
        "don’t": [3, 4],
        "staff's c++": [3],
        'survey:"strasse"': [5],
        'survey:"满 意"': [5],
        '"your is"': [],
    }
    for query, expected_rows in expected_rows_by_query.items():
        page.fill(".search", query)
        assert sorted(map(PROMPTS.index, list_prompts(page))) == expected_rows, query
    page.fill(".search", 'survey:"strasse"')
    assert page.locator("mark").all_inner_texts() == ["Straße"] * 2


def test_phrase_link_lists_pairs_whose_surveys_have_phrase(open_report):
    def add_tea_question(index, record):
        return add_question(record, "Some green tea?" if index < 40 else "Evergreen tea, or green teas?", ["A", "B"])

    records = [record | {"prompt": f"{record['prompt']} Green tea."} for record in V1[:60]]
    page = open_report(surveygate.compare(records, [add_tea_question(*item) for item in enumerate(records)]))
    page.click("summary:has-text('Words and phrases')")
    page.get_by_role("link", name="green tea", exact=True).click()
    assert get_match_count(page) == 40
    assert set(page.locator(".survey mark").all_inner_texts()) == {"green tea"}


@pytest.mark.parametrize("viewport", [DESKTOP_VIEWPORT, PHONE_VIEWPORT])
def test_first_result_is_visible_after_sorting_or_searching(open_report, drift_result, viewport):
    page = open_report(drift_result, viewport)
    for change_view in (lambda: page.select_option(".order", "highest"), lambda: page.fill(".search", "service")):
        page.locator("article li").last.scroll_into_view_if_needed()
        assert get_top_offset(page, "article") < 0
        change_view()
        controls = page.locator(".controls").bounding_box()
        assert controls["y"] + controls["height"] <= get_top_offset(page, "article") < 250


def test_back_focuses_link_on_screen(open_report, drift_result):
    page = open_report(drift_result)
    page.click("figure a")
    page.go_back()
    page.wait_for_selector("figure a:focus")
    assert 0 <= get_top_offset(page, ":focus") < DESKTOP_VIEWPORT["height"]
    page.go_forward()
    page.wait_for_selector(".browser:focus")
    assert abs(get_top_offset(page, ":focus")) < 2


def test_sort_menus_have_label_and_fit_every_option(open_report, drift_result):
    page = open_report(drift_result)
    assert page.locator("label:has(.feature)").inner_text().startswith("Sort by")
    measure_spare_width = """select => {
        const context = document.createElement("canvas").getContext("2d");
        context.font = getComputedStyle(select).font;
        return select.clientWidth - Math.max(...[...select.options].map(({ text }) => context.measureText(text).width));
    }"""
    assert min(page.locator(selector).evaluate(measure_spare_width) for selector in (".feature", ".order")) > 30


def test_search_placeholder_has_sufficient_contrast(open_report, search_result):
    page = open_report(search_result)
    for color_scheme in ("dark", "light"):
        page.emulate_media(color_scheme=color_scheme)
        text_luminance = get_luminance(page, ".search", "color", "::placeholder")
        darker, lighter = sorted([text_luminance, get_luminance(page, ".search", "backgroundColor")])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, color_scheme


def test_long_expect_block_is_not_clipped(open_report, drift_result):
    comparisons = [replace(drift_result.comparisons[0], fingerprint=f"{index:012}") for index in range(3)]
    block = open_report(replace(drift_result, comparisons=comparisons)).locator("#expect-block")
    assert block.inner_text().count("\n") > 15
    assert block.evaluate("node => node.scrollHeight - node.clientHeight") == 0


@pytest.mark.parametrize("is_reversed", [False, True])
def test_unpaired_chart_links_to_surveys_that_show_change(open_report, is_reversed):
    sides = [[{"reply": record["reply"]} for record in records] for records in (V1[:70], V2[70:200])]
    page = open_report(surveygate.compare(*(sides[::-1] if is_reversed else sides)))
    page.click("figure.drifted:has-text('Open-ended') svg")
    differences = [new - old for old, new in zip(get_card_values(page, "Old"), get_card_values(page), strict=True)]
    assert len(differences) == 3
    assert all(difference > 0 if is_reversed else difference < 0 for difference in differences)


@pytest.fixture(scope="module")
def overlap_result():
    """30 new surveys have overlapping ranges, and 5 of those have an invalid partner."""
    head = [
        add_question(record, f"How many cups on day {index}?", OVERLAPPING_OPTIONS) if index < 30 else record
        for index, record in enumerate(V1[:80])
    ]
    return surveygate.compare([*(record | {"reply": "Sorry."} for record in V1[:5]), *V1[5:80]], head)


def test_fault_rate_and_list_have_same_count(open_report, overlap_result):
    page = open_report(overlap_result)
    expected_count = round(75 * next(f for f in overlap_result.analyses[0].faults if f.status == "worse").head_rate)
    cell = page.locator("tr:has(code:text-is('overlapping_ranges')) td").nth(2)
    assert f"{expected_count} of 75" in cell.inner_text()
    cell.locator("a").click()
    assert get_match_count(page) == expected_count
    assert page.inner_text(".fault option:checked").endswith(f"({expected_count})")
    page.check(".uncounted input")
    assert get_match_count(page) == expected_count + 5


def test_fault_example_shows_overlapping_options_and_no_unrelated_question(open_report, overlap_result):
    example = open_report(overlap_result).locator("h3:has-text('overlapping') + .example")
    assert example.locator("dt").all_inner_texts() == ["Request", "New", "Fault"]
    assert example.locator("dd").last.inner_text() == "these options overlap: 1-5 / 5-10"
    assert "these options overlap: 1-5 / 5-10" in extract_visible_text(render_markdown(overlap_result))


def test_fault_in_every_survey_has_example_of_newly_faulty_question(open_report):
    def create_records(faulty_count):
        drinks = enumerate(["tea", "coffee", "milk", "juice", "water", "cocoa"])
        questions = [
            (f"Cups of {drink}?", OVERLAPPING_OPTIONS if index < faulty_count else VALID_OPTIONS)
            for index, drink in drinks
        ]
        return [create_record(f"Drinks {index}", *questions) for index in range(60)]

    page = open_report(surveygate.compare(create_records(1), create_records(4)))
    _, old, new, fault = page.locator("h3:has-text('overlapping') + .example dd").all_inner_texts()
    assert old.replace("6-10", "5-10") == new != old
    assert fault == "these options overlap: 1-5 / 5-10 (in 4 questions of this survey; 1 before)"


def create_unclosed_records():
    """The first 30 replies never close their list of questions, and start with markup."""
    texts = (json.dumps({"title": INJECTION_PAYLOAD, "questions": item["reply"]["questions"]}) for item in V1_AGAIN)
    invalid_records = [record | {"reply": f"{text[:-2]}}}"} for record, text in zip(V1_AGAIN[:30], texts, strict=False)]
    return [*invalid_records, *V1_AGAIN[30:60]]


def test_invalid_reply_states_cause_and_opens_whole(open_report):
    head = create_unclosed_records()
    result = surveygate.compare(V1[:60], head)
    page = open_report(result)
    page.click(".reasons a:text-is('not JSON: a list is never closed')")
    assert get_match_count(page) == 30
    page.click(".whole-reply summary")
    assert page.text_content(".whole-reply pre").replace("▶", "") in [record["reply"] for record in head]
    assert page.text_content(".whole-reply pre").endswith("▶}")
    assert "not JSON: a list is never closed" in render_markdown(result)


def test_whole_replies_are_within_size_limit(open_report, monkeypatch):
    monkeypatch.setattr(html, "MAX_PAIRS", 60)
    page = open_report(surveygate.compare(V1[:60], create_unclosed_records()))
    replies = [
        row["invalid"]
        for row in json.loads(page.text_content(".browser script"))["sides"][1]["rows"][:60]
        if "invalid" in row
    ]
    assert 0 < sum(len("".join(reply.get("whole", ""))) for reply in replies) <= 60 * 200
    assert all(("whole" in reply) != ("isWholeOmitted" in reply) for reply in replies)


def test_private_report_states_cause_without_reply(open_report, compare_with_config):
    page = open_report(compare_with_config("[gate]\nquote = false", V1[:60], create_unclosed_records()))
    assert "a list is never closed" in page.inner_text(".reasons")
    assert "alert(" not in page.content()


def test_quiz_marks_correct_option_and_charts_positions_in_order(open_report, compare_with_config):
    def create_quiz(index, positions):
        options = ["Rome", "Oslo", "Bern", "Riga"]
        record = create_record(f"Quiz {index}", *((f"Which city is number {number}?", options) for number in range(4)))
        for question, position in zip(record["reply"]["questions"], positions, strict=True):
            question["answer"] = options[position]
        return record

    base, head = ([create_quiz(index, positions) for index in range(60)] for positions in (range(4), [1] * 4))
    page = open_report(compare_with_config('[survey]\nanswer = "answer"', base, head))
    chart = page.locator("figure:has-text('correct_option_position')")
    assert chart.locator("g text").all_text_contents() == ["no key", "A", "B", "C", "D"]
    chart.locator("a").click()
    assert get_match_count(page) == 60
    assert page.locator(".survey").nth(1).locator(".correct").all_inner_texts() == ["Oslo ✓ correct"] * 4
