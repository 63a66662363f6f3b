"""Question-level fault rules. The labelled questions are model-written and model-labelled."""

from random import Random
from statistics import mean

import pytest

from benchmarks.fault_rules import LABELLED_QUESTIONS_PATH, find_fault_names, read_json_lines
from benchmarks.question_fault_injection import QUESTION_FAULT_INJECTORS
from benchmarks.request_fault_injection import load_corpus_samples
from surveygate.metrics.faults.questions import find_question_faults
from surveygate.metrics.faults.wording import find_leading_questions
from surveygate.surveys.survey import FaultInstance, Question, Survey

LABELLED_QUESTIONS = read_json_lines(LABELLED_QUESTIONS_PATH)


def create_question(text, options="", kind="single_choice"):
    return Question(text, kind, kind, tuple(options.split("|")) if options else ())


def find_faults(*questions):
    return find_question_faults(Survey("Feedback", questions))


FOLLOW_UP = create_question("Why did you give that score?", kind="open_ended")
RATING = create_question("How was the food?", kind="rating")


def test_recall_on_labelled_questions():
    records = [record for record in LABELLED_QUESTIONS if record["fault"] in QUESTION_FAULT_INJECTORS]
    assert mean(record["fault"] in find_fault_names(record) for record in records) >= 0.9


def test_false_positive_rate_on_labelled_questions():
    assert mean(bool(find_fault_names(record)) for record in LABELLED_QUESTIONS if not record["fault"]) <= 0.02


@pytest.mark.parametrize(
    ("options", "fault", "excerpt"),
    [
        ("Under 18|18-25|25-34", "overlapping_ranges", "18-25 / 25-34"),
        ("30-60 minutes|1-2 hours", "overlapping_ranges", "30-60 minutes / 1-2 hours"),
        ("$10-20k|$20k or more", "overlapping_ranges", "$10-20k / $20k or more"),
        ("9-11am|10am-1pm", "overlapping_ranges", "9-11am / 10am-1pm"),
        ("One to three|Three to five", "overlapping_ranges", "One to three / Three to five"),
        ("de 18 a 25 años|de 25 a 34 años", "overlapping_ranges", "de 18 a 25 años / de 25 a 34 años"),
        ("Over 20|11-20|1-5", "gapped_ranges", "11-20 / 1-5"),
        ("1-6 months|1-2 years", "gapped_ranges", "1-6 months / 1-2 years"),
        ("1,0–1,4 kg|2,0–2,4 kg", "gapped_ranges", "1,0–1,4 kg / 2,0–2,4 kg"),
        ("1-3年|3-5年", "overlapping_ranges", "1-3年 / 3-5年"),
        ("Between 1 and 3|Between 3 and 5", "overlapping_ranges", "Between 1 and 3 / Between 3 and 5"),
        ("2015-2019|2019-2023", "overlapping_ranges", "2015-2019 / 2019-2023"),
        ("Under 5|Under 10|10 or more", "overlapping_ranges", "Under 5 / Under 10"),
        ("1-4|5+|10+", "overlapping_ranges", "5+ / 10+"),
        ("1-5 pupils|10-20 pupils|Over 20 pupils", "gapped_ranges", "1-5 pupils / 10-20 pupils"),
        ("A) 18-25|B) 25-35", "overlapping_ranges", "18-25 / 25-35"),
        ("1. 1-2 days|2. 5-6 days", "gapped_ranges", "1-2 days / 5-6 days"),
        ("(a) Danube|(b) Rhine|(c) Danube|Other", "duplicate_options", "Danube / Danube"),
        ("A. Good|B. Great|C. Amazing", "unbalanced_scale", "Good / Great / Amazing"),
        ("A: Option 1|B: Option 2", "placeholder", "Option 1"),
        ("Función 1|Función 2", "placeholder", "Función 1"),
        ("機能1|機能2", "placeholder", "機能1"),
        ("k|k!|k", "duplicate_options", "k / k"),
        ("Email|Post|E-mail", "duplicate_options", "Email / E-mail"),
        ("Good|Great|Amazing|N/A", "unbalanced_scale", "Good / Great / Amazing / N/A"),
        ("Tea|[Product name]", "placeholder", "[Product name]"),
        ("Tea", "too_few_options", "Which? Tea"),
    ],
)
def test_option_fault_has_index_and_excerpt(options, fault, excerpt):
    faults = find_faults(create_question("Your name?", kind="open_ended"), create_question("Which?", options))
    assert faults == [FaultInstance(fault, 1, excerpt)]


@pytest.mark.parametrize(
    "options",
    [
        "None|Less than 1 hour|1 to under 3 hours|3 hours or more",
        "Under $25,000|$25,000–$49,999|$50,000+",
        "£0–£9.99|£10–£19.99",
        "1-6 days|1-3 weeks|1-11 months|1-2 years",
        "1-2 times a month|1-2 times a week",
        "15 minutes|30 minutes|1 hour|More than 1 hour",
        "9am-12pm|12pm-3pm|6pm-9pm",
        "3–5 June|10–12 June",
        "Under 12s|Under 14s",
        "Within 1 day|Within 3 days",
        "C|C#|C++|A|A-",
        "I rent an attic with under 20 steps|I rent an attic with 20 to 99 steps",
        "2 hours or more, but less than 8 hours|8 hours or more, but less than 20 hours",
        "1년 이상~3년 미만|3년 이상~5년 미만",
        "1~3년 미만|3~5년 미만",
        "Свыше 1 до 3 лет|Свыше 3 до 5 лет",
        "Meer dan 1 tot 3 jaar|Meer dan 3 tot 5 jaar",
        "1 - alle 3 vuotta|3 - alle 5 vuotta",
        "1-3 (exclusive)|3-5 (exclusive)",
        "2022–2023|2023–2024",
        "9時～12時|12時～15時",
        "3-7 juillet|10-14 juillet",
        "1. Mai|2. Mai|3. Juni",
        "1 - Low|2 - Low|3 - High",
        "3x + C|6x + C",
        "k + 1|2k",
        "Ctrl+1|Ctrl+2",
        "x < 10|x > 10",
        "1 and 3|2 and 3",
        "Greater than 0|Greater than 1",
        "k|k!",
        "toString|tostring",
        "int|String|Placeholder",
        "<title>|<meta>",
        "Nada|Todo",
        "Excellent|Very good|Good|Fair|Poor",
        "Not at all satisfied|Slightly satisfied|Very satisfied|Extremely satisfied",
        "Very easy|Easy|Difficult|Very difficult|Other",
    ],
)
def test_valid_options_have_no_faults(options):
    assert find_faults(create_question("Which?", options)) == []


def test_repeated_follow_up_is_not_duplicate():
    assert find_faults(RATING, FOLLOW_UP, FOLLOW_UP) == []


def test_same_text_with_different_options_is_not_duplicate():
    assert find_faults(create_question("Pick one", "A|B"), create_question("Pick one", "C|D")) == []


def test_repeated_question_is_duplicate():
    assert find_faults(RATING, FOLLOW_UP, RATING) == [FaultInstance("duplicate_question", 2, RATING.text)]


def test_leading_word_followed_by_punctuation_is_detected():
    text = "Surely! you enjoyed the event?"
    assert find_faults(create_question(text, "Yes|No")) == [FaultInstance("leading", 0, text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Isn’t it time to expand?", True),
        ("Most of our customers love it. Do you?", True),
        ("You would come again, right?", True),
        ("How amazing was your visit?", True),
        ("Why isn't it working?", False),
        ("Was the walk leisurely?", False),
        ("When will you pay our outstanding invoice?", False),
        ("What do most people prefer?", False),
        ("Would any reasonable person refuse?", True),
        ("Were any reasonable adjustments made?", False),
        ("Should the absurd fee be abolished?", True),
        ("When did the Theatre of the Absurd emerge?", False),
        ("We worked hard on this. Do you like it?", True),
        ("Read this aloud. It was cold, right? So we left.", False),
        ("Who said this? It rained. Of course, we stayed.", False),
        ("Obviously, prices matter. Do they to you?", True),
        ("I worked hard this term.", False),
        ("The tutor speaks clearly, even online.", False),
        ("Everyone knows what is expected of them.", False),
    ],
)
def test_leading_phrase_depends_on_position(text, expected):
    assert find_leading_questions(["Why?", text, "Name"]) == ({1} if expected else set())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Option1", "Option1"),
        ("Rate COMPANY_NAME", "COMPANY_NAME"),
        ("Would you pay US$XX?", "$XX"),
        ("[optional] Rate [Product]", "[Product]"),
        ("Do you use MASTODON?", None),
        ("Company Name", None),
        ("Your Company Name", None),
        ("Welcome to Your Company Name", "Your Company Name"),
        ("Rate Company Name today", "Company Name"),
        ("Company Name (optional)", None),
        ("What is your Company Name?", None),
        ("Your phone number, as XXX-XXX-XXXX", None),
        ("Do you sell business-to-business [B2B] or by mail?", None),
        ("Did your GP [General Practitioner] refer you?", None),
        ("When were you born? [month and year]", None),
        ("Ann: [Tom walks into the room] Who says this?", None),
        ("Sind Sie Mitglied? [Pflichtfeld]", None),
        ("您的性别[单选题]", None),
        ("Wie wichtig ist [FUNKTION HINZUFÜGEN] für dich?", "[FUNKTION HINZUFÜGEN]"),
        ("¿Recomendaría [nombre de la tienda]?", "[nombre de la tienda]"),
        ("[製品名]に満足していますか？", "[製品名]"),
        ("Look at this. [Insert image]", "[Insert image]"),
        ("What is \\frac{a}{b}?", None),
        ("What does items[number] return?", None),
        ("What does `{{ name }}` render?", None),
        ("Is {red, green} a subset?", None),
        ("Why {{field:01HXYZ}}?", None),
        ("Why ${q://QID1/ChoiceGroup/SelectedChoices}?", None),
        ("Why #recall:dish/fallback:that#?", None),
        ("How old is {panel.child}?", None),
        ("Why did you choose [product selected in Q2]?", None),
        ("See [Product](https://example.test)", None),
        ("\ud800 {{name}}", "{{name}}"),
    ],
)
def test_find_placeholder_returns_matched_text(text, expected):
    questions = (create_question(question_text, kind="open_ended") for question_text in ("Été\n[", text, "Name]"))
    assert find_faults(*questions) == ([FaultInstance("placeholder", 1, expected)] if expected else [])


@pytest.mark.parametrize("reference", ["{dish}", "{{ dish }}", "{dish[0]}", "{answers.dish}", "[Dish]"])
def test_reference_to_earlier_answer_is_not_placeholder(reference):
    source = create_question("What did you order?", kind="open_ended")._replace(names=("dish",))
    assert find_faults(source, create_question(f"Was {reference} hot?", "Yes|No")) == []


def test_reference_to_no_earlier_question_is_placeholder():
    question = create_question("Was {dish} hot?", "Yes|No")._replace(names=("dish",))
    assert find_faults(RATING, question) == [FaultInstance("placeholder", 1, "{dish}")]


TRIVIA = (
    create_question("What is the capital of Peru?", "Lima|Quito"),
    create_question("Who wrote Emma?", "Austen|Eliot"),
)
OVERLAPPING_QUESTION = create_question("How long does the flight take?", "1-2 hours|2-4 hours")


@pytest.mark.parametrize(
    "question",
    [
        OVERLAPPING_QUESTION,
        create_question("Which grade is the highest?", "Good|Great|Excellent"),
        create_question("Which word is a nationality?", "Polish|polish"),
        create_question("Who led the disastrous retreat?", "Ney|Murat"),
        create_question("Company X sells 3 of 9 cars. How many remain?", "6|3"),
    ],
)
def test_questionnaire_rules_skip_quiz(question):
    assert find_faults(question) != []
    assert find_faults(*TRIVIA, question) == []


@pytest.mark.parametrize(("options", "fault"), [("Paris|Paris", "duplicate_options"), ("Option 1|Rome", "placeholder")])
def test_quiz_has_option_faults(options, fault):
    assert [instance.fault for instance in find_faults(*TRIVIA, create_question("Which?", options))] == [fault]


def test_answer_key_marks_only_its_own_question_as_quiz():
    keyed_question = create_question("How long do eggs keep?", "1-2 weeks|2-4 weeks")._replace(correct_indices=(1,))
    assert [fault.question_index for fault in find_faults(keyed_question, OVERLAPPING_QUESTION)] == [1]


@pytest.mark.parametrize("options", ["Good|Poor", "Always|Sometimes|Never", "Yes|No"])
def test_impersonal_questionnaire_is_not_quiz(options):
    questions = (create_question(f"The {subject} is clean", options) for subject in ("room", "pool", "lobby"))
    assert [fault.fault for fault in find_faults(*questions, OVERLAPPING_QUESTION)] == ["overlapping_ranges"]


@pytest.mark.parametrize(
    ("title", "text", "options"),
    [
        ("Clinic", "What is the age of the patient?", "18-30|30-45|46 or older"),
        ("Building census", "What is the age of the roof?", "0-10|10-20|Over 20"),
        ("Clinic", "What is the age group?", "18-30|30-45|Prefer not to say"),
    ],
)
def test_third_person_questionnaire_is_not_quiz(title, text, options):
    questions = (
        create_question(text, options),
        create_question("Which ward admitted the patient?" if "patient" in text else "Which region?", "North|South"),
        create_question("Who pays the bill?", "Insurer|Relative"),
    )
    assert [fault.fault for fault in find_question_faults(Survey(title, questions))] == ["overlapping_ranges"]
    assert find_question_faults(Survey("Geography quiz", questions)) == []


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Which is the plural?", "dog's|dogs"),
        ("Which unit is larger?", "MW|mW"),
        ("Welcher Satz ist richtig geschrieben?", "Das Essen ist gut|Das essen ist gut"),
        ("Hoe lang?", "1 tot 3 jaar|3 tot 5 jaar"),
        ("Did you attend our Outstanding Teacher awards?", "Yes|No"),
    ],
)
def test_symbol_exclusive_bound_or_proper_name_is_no_fault(text, options):
    assert find_faults(create_question(text, options)) == []


def test_roman_enumerators_do_not_hide_overlap():
    assert [fault.excerpt for fault in find_faults(create_question("Age?", "i) 18-25|ii) 25-35"))] == ["18-25 / 25-35"]


def test_options_that_differ_in_punctuation_under_test_are_not_duplicates():
    assert find_faults(create_question("Which is punctuated correctly?", "Its tail is long|It's tail is long")) == []


def test_title_placeholder_has_no_question_index():
    assert find_question_faults(Survey("{{brand}} feedback", ())) == [FaultInstance("placeholder", None, "{{brand}}")]


def test_unmapped_options_are_not_reported_as_too_few():
    assert find_question_faults(Survey("Feedback", (create_question("Which?"),), unmapped_parts=("options",))) == []


@pytest.mark.parametrize("fragment", ["[", "9", "1-", " ", "most ", "²", "٣", "{{", "1:"])
def test_excerpts_of_long_text_are_truncated(fragment):
    text = fragment * 100_000
    options = f"{text}|{text}|{fragment * 9}|1-2"
    faults = find_faults(*(create_question(text, options, kind) for kind in ("single_choice", "nps")))
    assert all(len(fault.excerpt) <= 600 for fault in faults)


@pytest.mark.parametrize("fault_name", QUESTION_FAULT_INJECTORS)
def test_recall_on_injected_faults(fault_name):
    random_generator = Random(0)
    surveys = [
        QUESTION_FAULT_INJECTORS[fault_name](sample.survey, random_generator) for sample in load_corpus_samples()
    ]
    assert mean(fault_name in {fault.fault for fault in find_question_faults(survey)} for survey in surveys) > 0.7
