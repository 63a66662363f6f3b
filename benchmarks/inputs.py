"""Generate large, deterministic inputs from the bundled corpus."""

import csv
import json
import random
from pathlib import Path

from tests.harness import corpus


def write_recording(path: Path, corpus_name: str, row_count: int, has_unique_texts: bool = True) -> Path:
    """Write distinct raw replies: corpus questions resampled into new surveys, by default with most texts unique."""
    random_generator = random.Random(f"{corpus_name} {row_count}")
    surveys = [row["reply"] for row in corpus.load_surveys(corpus_name)]
    questions = [question for survey in surveys for question in survey["questions"]]
    words = sorted({word for question in questions for word in question["text"].split() if word.isalpha()})

    def prepend_word(text: str) -> str:
        return f"{random_generator.choice(words)} {text}" if has_unique_texts and len(text) > 12 else text

    def perturb_question(question: dict) -> dict:
        text = prepend_word(question["text"])
        return question | {"text": text, "options": list(map(prepend_word, question.get("options", ())))}

    with path.open("w") as file:
        for index in range(row_count):
            survey = random_generator.choice(surveys)
            new_questions = list(map(perturb_question, random_generator.sample(questions, len(survey["questions"]))))
            title = f"{survey['title']} w{random_generator.getrandbits(32):x}"
            reply = json.dumps({"title": title, "questions": new_questions})
            print(json.dumps({"id": index, "prompt": f"Prompt {index}", "reply": reply}), file=file)
    return path


def write_prompt_log(path: Path, row_count: int) -> Path:
    """Write a CSV of English prompts, nearly all distinct. That is the worst case, because they reach every filter."""
    random_generator, prompts = random.Random(row_count), list(corpus.load_replies("v1"))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "prompt", "n_questions"])
        for index in range(row_count):
            text = " ".join(random_generator.choice(prompts)[: random_generator.randrange(60, 260)] for _ in range(2))
            if index % 50 == 0:
                text += " Mail me@example.test"
            writer.writerow([index, text, random_generator.randrange(3, 15)])
    return path
