"""Faults that depend on the user prompt. The labelled requests are model-written and model-labelled."""

from dataclasses import replace
from random import Random
from statistics import mean

import pytest

from benchmarks.fault_rules import LABELLED_QUESTIONS_PATH, read_json_lines
from benchmarks.request_fault_injection import REQUEST_FAULT_INJECTORS, create_language_pair, load_corpus_samples
from benchmarks.requested_counts import TUNING_REQUEST_PATHS, classify_result
from surveygate.metrics.faults import language
from surveygate.metrics.faults.detector import FaultDetector
from surveygate.metrics.faults.language import detect_expected_language, detect_language
from surveygate.metrics.faults.requested_count import parse_requested_count
from surveygate.surveys.sample import Sample
from surveygate.surveys.survey import FaultInstance, Question, Survey

SAMPLES = load_corpus_samples()
PROMPTS = [sample.prompt.text for sample in SAMPLES]
LABELLED_REQUESTS = read_json_lines(LABELLED_QUESTIONS_PATH.with_name("requests.jsonl"))


@pytest.fixture(scope="module")
def detector():
    return FaultDetector(PROMPTS)


@pytest.fixture(scope="module")
def language_pairs():
    """Pairs of a sample in the requested language and a sample in English."""
    random_generator = Random(0)
    return [create_language_pair(sample, random_generator) for sample in SAMPLES[:20]]


@pytest.fixture(scope="module")
def off_topic_samples():
    return [REQUEST_FAULT_INJECTORS["off_topic"](sample, Random(seed)) for seed, sample in enumerate(SAMPLES[:60])]


def detect_fault_names(detector, sample):
    return {fault.fault for fault in detector.detect_faults(sample).faults} & REQUEST_FAULT_INJECTORS.keys()


def flag_off_topic(prompts, samples):
    detector = FaultDetector(prompts)
    return ["off_topic" in detect_fault_names(detector, sample) for sample in samples]


def test_count_recall_on_labelled_requests():
    records = [record for record in LABELLED_REQUESTS if record["min"] or record["max"]]
    assert mean(parse_requested_count(record["prompt"]) == (record["min"], record["max"]) for record in records) >= 0.9


def test_parsed_count_never_contradicts_label():
    for record in LABELLED_REQUESTS:
        assert parse_requested_count(record["prompt"]) in (None, (record["min"], record["max"]))


@pytest.mark.parametrize("path", TUNING_REQUEST_PATHS, ids=lambda path: path.name)
def test_count_is_misread_in_at_most_3_percent_of_labelled_requests(path):
    assert mean(classify_result(record) != "correct" for record in read_json_lines(path)) <= 0.03


def test_language_accuracy_on_labelled_requests():
    assert mean(detect_expected_language(record["prompt"]) == record["language"] for record in LABELLED_REQUESTS) >= 0.9


def test_detected_language_never_contradicts_label():
    for record in LABELLED_REQUESTS:
        assert detect_expected_language(record["prompt"]) in (None, record["language"])


@pytest.mark.parametrize(
    ("prompt", "expected_bounds"),
    [
        ("A 10-question survey on parking", (10, 10)),
        ("Between six and eight questions on parking", (6, 8)),
        ("Keep it under twenty-five questions", (None, 24)),
        ("Don't ask more than 7 questions", (None, 7)),
        ("No fewer than 7 questions", (7, None)),
        ("Number of questions: 8", (8, 8)),
        ("Encuesta de doce preguntas como máximo", (None, 12)),
        ("Umfrage mit mindestens fünf Fragen", (5, None)),
        ("满意度调查，10个问题", (10, 10)),
        ("About ten questions", None),
        ("Add two open questions", None),
        ("3 questions about price, plus some on taste", None),
        ("5 questions per section", None),
        ("Head office wants the 0-10 question on recommending us", None),
        ("Ask our 40 staff questions about pay", None),
        ("A menu survey on 12 items", None),
        ("10 quesitons on parking", (10, 10)),
        ("Write three interview questions", (3, 3)),
        ("A staff survey with three open questions", None),
        ("6 multiple choice and 4 true/false questions", (10, 10)),
        ("6 rating questions and 4 open questions, plus a few on price", None),
        ("4 rounds of 5 questions", (20, 20)),
        ("Up to 4 rounds of 5 questions", None),
        ("4 rounds of 5 questions, plus a tie-break", None),
        ("10 questions for our staff, 200 in total", (10, 10)),
        ("5 questions each on maths and science, 10 in total", (10, 10)),
        ('{"topic": "tea", "questionCount": 5}', (5, 5)),
        ("Questions: 1. How old are you? 2. Where do you live?", None),
        ("出二十五道题", (25, 25)),
        ("Give me 5 more questions", None),
        ("Drop 2 questions", None),
        ("Chapter 5 questions for biology", None),
        ("Our FAQ has 45 questions. Ask if it helps.", None),
        ("Attendees can submit up to 6 questions", None),
        ("We stock 14 items. Ask which to keep.", None),
        ("We need 14 items on job stress", (14, 14)),
        ("Our customers are busy so no more than 5 questions", (None, 5)),
        ("The survey shouldn't exceed 10 questions", (None, 10)),
        ("The task is to design 10 questions on tea", (10, 10)),
        ("It doesn't need to be 8 questions", None),
        ("Part 2 needs 6 questions on pay", None),
        ("Show 6 questions on a page", None),
        ("Write 10 questions on a page of text", (10, 10)),
        ("It had 30 questions. This time write 8.", (8, 8)),
        ("Write 5 questions. For scale points, try 7.", (5, 5)),
        ("Number of questions: at least 10", (10, None)),
        ("Questions: chapter 5", None),
        ("Open questions: 2", None),
        ("Mindestens 4 und höchstens 9 Fragen", (4, 9)),
        ("At least 5 questions but not more than 8, on tea", (5, 8)),
        ("12 questions is our hard limit", (None, 12)),
        ("It doesn't need more than 10 questions", (None, 10)),
        ("Nothing shorter than 10 questions", (10, None)),
        ("10 questions, at least half multiple choice", (10, 10)),
        ("10 questions, the most important first", (10, 10)),
        ("The maximum number of questions is 7", (None, 7)),
        ("Ungefär tio frågor om maten", None),
        ("The draft has 22 questions. Trim it to 8.", (8, 8)),
        ("The draft has 22 questions. For the scale go with 5.", None),
        ("We had 5 questions and few replies. We now have 12.", None),
        ("12 questions, 4 on pay and 8 on hours", (12, 12)),
        ("12 questions, 4 on pay, plus a few on hours", None),
        ("Write 10 sports questions", (10, 10)),
        ("Ask 40 parents questions about lunch", None),
        ("Write a cafe survey and make sure to have 3 questions about coffee", None),
        ("A tea survey where 5 questions are about price", None),
        ("Interviewers ask 5 questions. Survey them.", None),
    ],
)
def test_parse_requested_count_returns_bounds(prompt, expected_bounds):
    assert parse_requested_count(prompt) == expected_bounds


@pytest.mark.parametrize(
    ("prompt", "expected_language"),
    [
        ("Write a survey in French introducing our new menu", None),
        ("Write a quiz about countries whose official language is Spanish", "en"),
    ],
)
def test_language_name_outside_a_clear_request_is_not_requested(prompt, expected_language):
    assert detect_expected_language(prompt) == expected_language


def test_english_terms_without_function_words_have_no_language():
    terms = "Hydrogen helium lithium beryllium boron carbon nitrogen oxygen fluorine neon sodium magnesium silicon"
    assert detect_language(terms) is None


def test_corpus_has_no_request_faults(detector):
    assert not any(detect_fault_names(detector, sample) for sample in SAMPLES)


def test_english_corpus_does_not_call_language_classifier(monkeypatch):
    monkeypatch.setattr(language, "_classify_language", pytest.fail)
    detector = FaultDetector(PROMPTS)
    for sample in SAMPLES:
        detector.detect_faults(sample)


@pytest.mark.parametrize("fault_name", REQUEST_FAULT_INJECTORS)
def test_recall_on_injected_faults(detector, fault_name):
    random_generator = Random(0)
    samples = [REQUEST_FAULT_INJECTORS[fault_name](sample, random_generator) for sample in SAMPLES]
    recall = mean(fault_name in detect_fault_names(detector, sample) for sample in samples)
    assert recall >= (0.8 if fault_name == "off_topic" else 0.95)


def test_survey_in_requested_language_has_no_faults(detector, language_pairs):
    for translated_sample, _ in language_pairs:
        assert detect_fault_names(detector, translated_sample) == set()


def test_english_survey_for_other_language_is_wrong_language(detector, language_pairs):
    for _, english_sample in language_pairs:
        assert detect_fault_names(detector, english_sample) == {"wrong_language"}


def test_request_for_minority_language_tests_wrong_language(detector, language_pairs):
    for translated_sample, _ in language_pairs:
        assert "wrong_language" in detector.detect_faults(translated_sample).tested_faults


@pytest.mark.parametrize("title", ["Bicycle Rental Survey", ""])
@pytest.mark.parametrize("similar_prompt_count", [4, 16])
def test_survey_on_subject_that_other_prompts_share_is_not_off_topic(title, similar_prompt_count):
    texts = (
        "How often do you use bicycle rental?",
        "How comfortable was the saddle of the bicycle?",
        "How easy was it to find a docking station?",
        "What do you think of the rental price?",
    )
    survey = Survey(title, tuple(Question(text, "open_ended", "open_ended", ()) for text in texts))
    prompt = "Gather opinions on bicycle rental, to identify barriers and inform our marketing strategy."
    aspects = ("the price", "each docking station", "the saddle", "whether it is easy and comfortable")
    similar_prompts = [f"Bicycle rental {index}: {aspects[index % 4]}" for index in range(similar_prompt_count)]
    assert flag_off_topic([prompt, *similar_prompts, *PROMPTS[:24]], [Sample.from_survey(survey, prompt)]) == [False]


def test_constant_survey_is_off_topic_for_most_prompts():
    assert mean(flag_off_topic(PROMPTS, [Sample.from_survey(SAMPLES[0].survey, prompt) for prompt in PROMPTS])) >= 0.8


def test_off_topic_does_not_depend_on_prompt_order(off_topic_samples):
    assert flag_off_topic(PROMPTS, off_topic_samples) == flag_off_topic(PROMPTS[::-1], off_topic_samples)


def test_off_topic_requires_enough_distinct_prompts(off_topic_samples):
    assert not any(flag_off_topic(PROMPTS[:10] * 10, off_topic_samples))


def test_off_topic_ignores_prompts_from_one_template(off_topic_samples):
    prompts = [f"Write the yearly staff survey for branch {number}" for number in range(60)]
    samples = map(Sample.from_survey, (sample.survey for sample in off_topic_samples), prompts, strict=True)
    assert not any(flag_off_topic(prompts, samples))


@pytest.mark.parametrize("fault_name", ["no_title", "custom_rule"])
def test_rule_and_judge_faults_are_merged_without_duplicates(fault_name):
    judge_faults = (FaultInstance("no_title", None, "x"), FaultInstance("custom_rule", 0, "y"))
    sample = replace(REQUEST_FAULT_INJECTORS["no_title"](SAMPLES[0], Random(0)), judge_faults=judge_faults)
    assert [fault.fault for fault in FaultDetector([]).detect_faults(sample).faults].count(fault_name) == 1
