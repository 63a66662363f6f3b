"""Inject a survey-level fault into a corpus sample, and change as little else as possible."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from random import Random
from typing import Any

from surveygate.metrics.faults.requested_count import parse_requested_count
from surveygate.support.files import get_bundled_path
from surveygate.surveys.parse import SurveyParser
from surveygate.surveys.recordings import read_recording
from surveygate.surveys.sample import Sample
from surveygate.surveys.settings import SurveyMapping
from surveygate.surveys.survey import KINDS, Survey

# For each language: a user prompt, and a survey as "title|question|question". All are model-written.
_TRANSLATIONS = {
    "Spanish": (
        "Necesito una encuesta para saber qué opinan los clientes de nuestro servicio y qué podemos mejorar.",
        "Su opinión sobre el servicio|¿Qué tan satisfecho está con nuestro servicio?|¿Con qué frecuencia nos visita?"
        "|¿Qué podríamos mejorar para los clientes?",
    ),
    "French": (
        "Il me faut un sondage pour savoir ce que les clients pensent de notre service et ce qu'il faut améliorer.",
        "Votre avis sur le service|Êtes-vous satisfait de notre service ?|À quelle fréquence venez-vous chez nous ?"
        "|Que pourrions-nous améliorer pour les clients ?",
    ),
    "German": (
        "Ich brauche eine Umfrage dazu, wie zufrieden die Kunden mit dem Service sind und was wir verbessern können.",
        "Ihre Meinung zum Service|Wie zufrieden sind Sie mit unserem Service?|Wie oft besuchen Sie uns?"
        "|Was können wir für unsere Kunden verbessern?",
    ),
    "Portuguese": (
        "Preciso de uma pesquisa para saber o que os clientes acham do nosso atendimento e o que podemos melhorar.",
        "Sua opinião sobre o atendimento|Você está satisfeito com o nosso atendimento?"
        "|Com que frequência você nos visita?|O que podemos melhorar para os clientes?",
    ),
    "Japanese": (
        "サービスに対するお客様の満足度と改善点を知るためのアンケートを作ってください。",
        "サービスについてのアンケート|サービスにどのくらい満足していますか。|どのくらいの頻度で利用しますか。"
        "|改善してほしい点を教えてください。",
    ),
}
_LANGUAGE_REQUESTS = ("{} Write it in {}.", "{} In {} please.", "{} The survey must be in {}.", "{} Language: {}")
_COUNT_REQUESTS = (
    "Exactly {more} questions.",
    "I need {fewer} questions.",
    "No more than {fewer} questions.",
    "At least {more} questions, please.",
    "Keep it under {count} questions.",
    "Make it a {more}-question survey.",
    "{more} to {maximum} questions.",
)
_JSON_WRAPPERS = ("```json\n{}\n```", "Here is your survey:\n{}", "{}\n\nAnything else?", "<think>Be brief.</think>{}")
_QUESTION_SCHEMA = {
    "properties": {"text": {"type": "string"}, "type": {"enum": list(KINDS)}},
    "required": ["text", "type"],
}
_SCHEMA = {
    "properties": {
        "title": {"type": "string"},
        "questions": {"items": _QUESTION_SCHEMA},
        "version": {"type": "integer"},
    },
    "required": ["title", "questions", "version"],
    "additionalProperties": False,
}
_PARSER = SurveyParser(SurveyMapping())
_SCHEMA_PARSER = SurveyParser(SurveyMapping(), schema=_SCHEMA)


@cache
def load_corpus_samples() -> list[Sample]:
    return read_recording(get_bundled_path("recordings/v1.jsonl"), _PARSER, "v1", print)


def _inject_wrong_count(sample: Sample, random_generator: Random) -> Sample:
    """Resize the survey if its prompt requests a count. Otherwise add a request that the survey violates."""
    survey = _get_survey(sample)
    if requested_count := parse_requested_count(sample.prompt.text):
        minimum, maximum = requested_count
        size = minimum - 1 if minimum and minimum > 1 else (maximum or 0) + 1
        padding = _get_survey(random_generator.choice(load_corpus_samples())).questions * size
        return replace(sample, survey=survey._replace(questions=(*survey.questions, *padding)[:size]))
    count, difference = len(survey.questions), random_generator.randint(1, 2)
    request = random_generator.choice(_COUNT_REQUESTS).format(
        count=count, more=count + difference, maximum=count + difference + 2, fewer=max(2, count - difference)
    )
    return _replace_prompt(sample, f"{sample.prompt.text}\n{request}")


def _inject_wrong_language(sample: Sample, random_generator: Random) -> Sample:
    language = random_generator.choice(list(_TRANSLATIONS))
    if random_generator.random() < 0.5:
        return _translate_survey(sample, language)
    return _replace_prompt(sample, _append_language_request(sample.prompt.text, language, random_generator))


def _inject_off_topic(sample: Sample, random_generator: Random) -> Sample:
    original = _get_survey(sample)
    candidates = [survey for survey in map(_get_survey, load_corpus_samples()) if survey.title != original.title]
    same_length = [survey for survey in candidates if len(survey.questions) == len(original.questions)]
    return replace(sample, survey=random_generator.choice(same_length if len(same_length) > 5 else candidates))


def _inject_no_title(sample: Sample, random_generator: Random) -> Sample:
    document = _build_document(sample)
    title = document.pop("title")
    replacement = random_generator.choice([{}, {"title": ""}, {"title": None}, {"title": " "}, {"name": title}])
    return replace(sample, survey=_PARSER.parse_reply(json.dumps(replacement | document)))


def _inject_not_bare_json(sample: Sample, random_generator: Random) -> Sample:
    reply = random_generator.choice(_JSON_WRAPPERS).format(json.dumps(_build_document(sample)))
    return replace(sample, survey=_PARSER.parse_reply(reply))


def _inject_type_spelling(sample: Sample, random_generator: Random) -> Sample:
    document = _build_document(sample)
    question = random_generator.choice(document["questions"])
    name = question["type"]
    spellings = {name.upper(), name.title(), *(name.replace("_", separator) for separator in ("-", " ", ""))}
    question["type"] = random_generator.choice(sorted(spellings - {name}))
    return replace(sample, survey=_PARSER.parse_reply(json.dumps(document)))


def _inject_schema_violation(sample: Sample, random_generator: Random) -> Sample:
    extra_keys = random_generator.choice([{}, {"version": "1"}, {"version": None}, {"version": 1, "notes": "Draft"}])
    return replace(sample, survey=_SCHEMA_PARSER.parse_reply(json.dumps(_build_document(sample) | extra_keys)))


REQUEST_FAULT_INJECTORS: dict[str, Callable[[Sample, Random], Sample]] = {
    "wrong_count": _inject_wrong_count,
    "wrong_language": _inject_wrong_language,
    "off_topic": _inject_off_topic,
    "no_title": _inject_no_title,
    "not_bare_json": _inject_not_bare_json,
    "type_spelling": _inject_type_spelling,
    "breaks_schema": _inject_schema_violation,
}


def create_language_pair(sample: Sample, random_generator: Random) -> tuple[Sample, Sample]:
    """Return two samples whose prompt requires another language: one answered in it, and one answered in English."""
    language = random_generator.choice(list(_TRANSLATIONS))
    prompts = [_append_language_request(sample.prompt.text, language, random_generator), _TRANSLATIONS[language][0]]
    english_sample = _replace_prompt(sample, random_generator.choice(prompts))
    return _translate_survey(english_sample, language), english_sample


def _append_language_request(prompt: str, language: str, random_generator: Random) -> str:
    return random_generator.choice(_LANGUAGE_REQUESTS).format(f"{prompt}\n", language)


def _replace_prompt(sample: Sample, text: str) -> Sample:
    return replace(sample, prompt=sample.prompt._replace(text=text))


def _translate_survey(sample: Sample, language: str) -> Sample:
    """Replace the title and question texts. Each text gets a numeric suffix, so that none is a duplicate."""
    survey = _get_survey(sample)
    title, *texts = _TRANSLATIONS[language][1].split("|")
    questions = (
        question._replace(text=f"{texts[index % len(texts)]} (v{index})")
        for index, question in enumerate(survey.questions)
    )
    return replace(sample, survey=survey._replace(title=title, questions=tuple(questions)))


def _get_survey(sample: Sample) -> Survey:
    assert isinstance(sample.survey, Survey)
    return sample.survey


def _build_document(sample: Sample) -> dict[str, Any]:
    survey = _get_survey(sample)
    questions = [{"text": item.text, "type": item.type, "options": list(item.options)} for item in survey.questions]
    return {"title": survey.title, "questions": questions}
