import pytest

from surveygate.config.validation import validate_config
from surveygate.datasets.user_prompts import UserPrompt, read_prompt_file
from surveygate.errors import InputError
from surveygate.metrics import slice_discovery
from surveygate.metrics.slice_discovery import find_slice_members, find_slices, index_slices, select_filling_indices
from surveygate.metrics.slices import SliceSettings

ENGLISH = "Please write a survey for our customers about the new shop, number {:03}."
SPANISH = "Necesito una encuesta para los clientes sobre la nueva tienda del barrio, número {:03}."


def create_prompts(**cells_by_column):
    """Return prompts of equal length, so that only their columns define slices."""
    rows = zip(*cells_by_column.values(), strict=True)
    return [UserPrompt(ENGLISH.format(i), dict(zip(cells_by_column, row, strict=True))) for i, row in enumerate(rows)]


def count_slices(prompts, include_values=True, **settings):
    return {s.name: s.prompt_count for s in find_slices(prompts, SliceSettings(**settings), include_values)}


@pytest.mark.parametrize(
    ("cells", "expected_counts"),
    [
        (["hr", "HR", " Hr\xa0", "quiz", "Quiz."], {"topic=hr": 3, "topic=quiz": 2}),
        ([1, 1.0, "1", "1.0", 2, "2"], {"topic=1": 4, "topic=2": 2}),
        ([True, "TRUE", "true", False, "False"], {"topic=true": 3, "topic=false": 2}),
        (["hr", "hr", None, "", " ", float("nan"), "NaN", "N/A", "#DIV/0!", {"a": 1}], {"topic=hr": 2}),
        ([["hr", "quiz"], '["HR"]', "['quiz']", "hr", []], {"topic=hr": 3, "topic=quiz": 2}),
        (["hr"] * 4, {}),
        (["a1", "a2", "a3", "a4"], {}),
        (list(range(21)) * 2, {}),
        (list(range(20)) * 2, {f"topic={value}": 2 for value in range(20)}),
    ],
    ids=["case", "numbers", "booleans", "blanks", "lists", "constant", "identifiers", "21 values", "20 values"],
)
def test_column_values_define_slices(cells, expected_counts):
    assert count_slices(create_prompts(topic=cells)) == expected_counts


@pytest.mark.parametrize("header", ["Use Case", "useCase", "use_case"])
def test_slice_name_keeps_words_of_column_name(header):
    prompts = list(read_prompt_file(f"prompt,{header}\nA,quiz\nB,quiz\nC,\n".encode(), "a.csv"))
    assert count_slices(prompts) == {"use_case=quiz": 2}


def test_label_has_column_name_only_if_value_is_ambiguous():
    prompts = create_prompts(topic=["hr", "hr", "other", "other"], country=["de", "us", "de", "us"])
    labels = [prompt_slice.label for prompt_slice in find_slices(prompts, SliceSettings(), True)]
    assert labels == ["Country “de”", "Country “us”", "HR", "Topic “other”"]


@pytest.mark.parametrize(("value", "include_values"), [("layoffs", False), ("ann.lee@gmail.com", True)])
def test_private_values_are_numbered_by_size(value, include_values):
    slices = find_slices(create_prompts(topic=[value] * 2 + ["shop"] * 3), SliceSettings(), include_values)
    expected = [("topic:1", "Topic group 1", 3), ("topic:2", "Topic group 2", 2)]
    assert [(s.name, s.label, s.prompt_count) for s in slices] == expected


def test_truncated_values_have_distinct_names():
    assert len(count_slices(create_prompts(topic=["x" * 80 + "a", "x" * 80 + "b"] * 2))) == 2


def test_slice_with_same_members_as_earlier_one_is_omitted():
    assert count_slices(create_prompts(team="aabb", topic="ccdd")) == {"team=a": 2, "team=b": 2}


def test_column_is_not_read_after_21_values():
    class UnreadableCell:
        def __str__(self):
            raise AssertionError("The cell was read.")

    assert count_slices(create_prompts(topic=[*range(21), UnreadableCell()])) == {}


def test_configured_columns_replace_automatic_ones():
    prompts = create_prompts(team="abab", metadata=[{"Topic": "hr"}, '{"topic": "hr"}', {}, None])
    assert count_slices(prompts, columns=("metadata.topic",)) == {"metadata.topic=hr": 2}


@pytest.mark.parametrize(
    ("column", "expected_message"), [("topik", "'topik'. Did you mean 'topic'"), ("topic", "'topic' has more than 20")]
)
def test_unusable_configured_column_is_named(column, expected_message):
    with pytest.raises(InputError, match=expected_message):
        count_slices(create_prompts(topic=range(21)), columns=(column,))


def test_pattern_without_matches_stays_as_empty_slice():
    counts = count_slices(create_prompts(topic="aaaa"), patterns={"first": "00[01]", "quizzes": "quiz"})
    assert counts == {"first": 2, "quizzes": 0}


@pytest.mark.parametrize(
    ("pattern", "expected_message"), [("(", "is not a regular"), ("\bquiz", "contains a backspace")]
)
def test_invalid_pattern_is_named(pattern, expected_message):
    with pytest.raises(InputError, match=f"slices.patterns.quizzes {expected_message}"):
        validate_config({"slices": {"patterns": {"quizzes": pattern}}}, "surveygate.toml")


def test_pattern_timeout_is_named(monkeypatch):
    monkeypatch.setattr(slice_discovery, "_REGEX_TIMEOUT_SECONDS", 0.01)
    with pytest.raises(InputError, match=r"slices\.patterns\.slow timed out"):
        count_slices([UserPrompt("a" * 60 + "!", {})], patterns={"slow": "(a|aa)+$"})


def test_text_slices_have_expected_members():
    texts = [SPANISH.format(0), "Write exactly 5 questions about the new shop for our customers and their friends."]
    texts += ["Shop survey", "A staff survey", *(ENGLISH.format(index) for index in range(14))]
    texts += [ENGLISH.format(0) * 2, ENGLISH.format(0) * 3]
    prompts = [UserPrompt(text, {}) for text in texts]
    members = index_slices(find_slices(prompts, SliceSettings(), True), prompts)
    assert {prompt_slice.name: indices for prompt_slice, indices in members.items()} == {
        "language:other": [0],
        "question_count:stated": [1],
        "length:shortest": [2, 3],
        "length:longest": [18, 19],
    }


def test_english_is_other_language_among_spanish_prompts():
    prompts = [UserPrompt(text.format(index), {}) for index, text in enumerate([SPANISH, SPANISH, ENGLISH])]
    assert list(find_slice_members(prompts, SliceSettings(), True).values()) == [[2]]


def test_slices_do_not_depend_on_row_order(monkeypatch):
    monkeypatch.setattr(slice_discovery, "_MAX_PARSED_PROMPTS", 20)
    prompts = [UserPrompt((ENGLISH if i % 2 else SPANISH).format(i), {"topic": i % 3}) for i in range(60)]
    assert find_slices(prompts, SliceSettings(), False) == find_slices(prompts[::-1], SliceSettings(), False)


def test_slice_with_estimated_count_is_filled_from_all_prompts(monkeypatch):
    monkeypatch.setattr(slice_discovery, "_MAX_PARSED_PROMPTS", 40)
    prompts = [UserPrompt(ENGLISH.format(i) + (" Ask 5 questions." if i % 4 == 0 else ""), {}) for i in range(200)]
    members = find_slice_members(prompts, SliceSettings(), True)
    assert select_filling_indices(members, prompts) == [list(range(0, 128, 4))]
