"""Seeded samples of the public labelled data, as states, questions and right answers."""

import base64
import csv
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SEED = 0
NLUPP_INTENTS = ["transfer_payment_deposit", "wrong_notworking_notshowing", "card"]
LEVELS = ["very negative", "negative", "neutral", "positive", "very positive"]
# The raters' mean runs from -4 to 4.
LEVEL_EDGES = [-2, -0.5, 0.5, 2]


@dataclass
class Example:
    # The request, less its questions.
    request: dict[str, Any]
    # For each question, the index of the right option.
    labels: dict[str, int]


@dataclass
class Sample:
    name: str
    questions: dict[str, Any]
    fit: list[Example]
    test: list[Example]


def banking(data: Path, *, fit: int, test: int, intents: int = 77) -> Sample:
    """`fit` and `test` count the rows of each intent, from BANKING77's own two files."""
    names = json.loads((data / "banking77/categories.json").read_text())
    if intents < len(names):
        names = random.Random(SEED).sample(names, intents)

    def draw(file: str, count: int) -> list[Example]:
        rows = _shuffled(_read_csv(data / "banking77" / file))
        texts = [[row["text"] for row in rows if row["category"] == name] for name in names]
        return [
            Example({"state": texts[label][turn]}, {"intent": label})
            for turn in range(count)
            for label in range(len(names))
        ]

    question = {
        "type": "choice",
        "instructions": "What is this message about?",
        "criteria": dict.fromkeys(name.replace("_", " ").lower() for name in names),
    }
    name = "BANKING77" if intents == 77 else f"{intents} intents"
    return Sample(name, {"intent": question}, draw("train.csv", fit), draw("test.csv", test))


def nlupp(data: Path, *, fit: int, test: int) -> Sample:
    ontology = json.loads((data / "nlupp/ontology.json").read_text())["intents"]
    questions = {
        name: {"type": "noul", "instructions": ontology[name]["description"].capitalize()}
        for name in NLUPP_INTENTS
    }
    lines = (data / "nlupp/banking.jsonl").read_text().splitlines()
    examples = [
        # True is a noul's first option.
        Example(
            {"state": row["text"]}, {q: int(q not in row.get("intents", ())) for q in questions}
        )
        for row in _shuffled(list(map(json.loads, lines)))
    ]
    return Sample("NLU++", questions, examples[:fit], examples[-test:])


def reviews(data: Path, *, fit: int, test: int) -> Sample:
    question = {"type": "score", "instructions": "How does the writer feel?", "criteria": LEVELS}
    examples = [
        Example(
            {"state": row["text"]},
            {"feeling": sum(float(row["mean_rating"]) > edge for edge in LEVEL_EDGES)},
        )
        for row in _shuffled(_read_csv(data / "vader/reviews.csv"))
    ]
    return Sample("Reviews", {"feeling": question}, examples[:fit], examples[-test:])


def clothes(data: Path) -> Sample:
    """The file takes the kinds in turn, so each half has three photos of each."""
    rows = _read_csv(data / "clothing/labels.csv")
    kinds = sorted({row["garment"] for row in rows})
    question = {
        "type": "choice",
        "instructions": "What kind of garment is this?",
        "criteria": dict.fromkeys(kinds),
    }
    examples = []
    for row in rows:
        photo = base64.b64encode((data / "clothing" / row["image"]).read_bytes()).decode()
        request = {"state": "", "images": [photo]}
        examples.append(Example(request, {"garment": kinds.index(row["garment"])}))
    return Sample("Clothes", {"garment": question}, examples[:30], examples[30:])


def _read_csv(path: Path) -> list[dict[str, Any]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _shuffled(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return random.Random(SEED).sample(rows, len(rows))
